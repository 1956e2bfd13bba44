"""Parts of a fit that need its covariates, and that few readers ask for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

KEPT_CELLS = 2**23  # covariates larger than this are not kept for later
Value = TypeVar("Value")


class Deferred(Generic[Value]):
    """Works out a value when it is first asked for, or pickled, and then lets go of the sample.

    ``size`` is the number of cells that ``source`` holds meanwhile.
    """

    def __init__(self, source: Callable[[], Value] | Value, size: int = 0) -> None:
        self._source: Any = source
        if size > KEPT_CELLS:
            self._source = self.value

    @property
    def value(self) -> Value:
        source = self._source
        if callable(source):
            self._source = source = source()
        return source

    def __getstate__(self) -> dict[str, Any]:
        return {"_source": self.value}
