"""``load``: a pickle is first read into stand-ins, which show what wrote it."""

import copy
import dataclasses
import io
import pickle
import pkgutil
from pathlib import Path
from typing import Any

import numpy as np

from gapdecomp._typing import PathLike
from gapdecomp.errors import DataError, GapDecompError, cause
from gapdecomp.repairs import fitted
from gapdecomp.results.base import FORMAT_VERSION
from gapdecomp.stored import core, decomposition, explanation, families, geometry, mitigation
from gapdecomp.stored.records import Converter, Record

CONVERTERS: dict[str, Converter] = {
    name: converter
    for area in (core, decomposition, families, explanation, geometry, mitigation)
    for name, converter in area.CONVERTERS.items()
}
# Converters go by the names of release 0.2.0. These had others in 0.1.0.
_RENAMED = {
    "gapdecomp.geometry.cells:Images": "MeasuredImages",
    "gapdecomp.results.base:Estimated": "ErasedShares",
    "gapdecomp.training.screen_result:Finding": "Screened",
}
_FUNCTIONS = {"gapdecomp.geometry.figures:scatter", "gapdecomp.geometry.figures:tradeoff"}
_ZIP = b"PK"
_PICKLE = pickle.PROTO


def load(path: PathLike) -> Any:
    """Open a saved classifier or repair, or what this or an earlier release pickled.

    It returns this version's classes, and a list or dict of results stays one.

    **A pickle can run any code as it opens, so open only your own.** ``RepairedClassifier.load``
    and ``Repair.load`` open none, so use them for a file from someone else.

    Examples
    --------
    >>> import pickle
    >>> import gapdecomp
    >>> df = gapdecomp.datasets.simulate_cooking(1000)
    >>> with open("audit.pickle", "wb") as file:
    ...     pickle.dump(gapdecomp.audit("correct | gender", df), file)
    >>> gapdecomp.load("audit.pickle").nobs
    1000
    """
    try:
        with Path(path).open("rb") as file:
            start = file.read(len(_ZIP))
            content = start + file.read() if start.startswith(_PICKLE) else b""
        if start == _ZIP:
            return fitted.read(path, "classifier", "repair")
        if b"gapdecomp." not in content:
            raise DataError(
                f"{path} is neither a saved classifier or repair "
                "nor a pickle of gapdecomp's objects."
            )
        return _unpickled(content, path)
    except GapDecompError:
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise DataError(f"Cannot open {path}: {cause(error)}.") from error


def _unpickled(content: bytes, path: PathLike) -> Any:
    reader = _Reader(io.BytesIO(content))
    stored = reader.load()
    if not reader.stand_ins:
        raise DataError(f"{path} is a pickle that holds none of gapdecomp's objects.")
    version = _format(reader.records)
    if version > FORMAT_VERSION:
        raise DataError(
            f"{path} was pickled in format {version}, and this gapdecomp reads formats up to "
            f"{FORMAT_VERSION}. Upgrade gapdecomp."
        )
    if version == FORMAT_VERSION or (not version and all(map(_is_current, reader.records))):
        return pickle.loads(content)
    reached: dict[int, Any] = {}
    converted = copy.deepcopy(stored, reached)
    left = [old for old in reader.records if id(old) not in reached] or _records_in(converted)
    if left:
        raise DataError(
            f"{path} holds a {type(left[0]).__name__} that this gapdecomp cannot convert. It opens "
            "results and classifiers, alone or in lists and dicts. If a later version wrote it, "
            "upgrade gapdecomp."
        )
    return converted


class _StandIn(Record):
    """A deep copy converts it, so the parts come first and what was shared stays shared."""

    __slots__ = ()
    origin: str

    def __call__(self) -> None:
        """A partial takes only a callable for its function."""
        raise NotImplementedError

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        name = type(self).__name__
        old = type(name, (Record,), {})(*copy.deepcopy(self.args, memo))
        vars(old).update(copy.deepcopy(vars(self), memo))
        return CONVERTERS[name](old) if name in CONVERTERS else old


class _Reader(pickle.Unpickler):
    """Imports nothing of gapdecomp's, and lists the ``records`` that stand in for its objects."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.stand_ins: dict[str, Any] = {}
        self.records: list[_StandIn] = []

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] != "gapdecomp":
            return super().find_class(module, name)
        origin = f"{module}:{name}"
        if origin not in self.stand_ins:
            body = {"origin": origin, "__new__": self._record}
            cls = type(_RENAMED.get(origin, name), (_StandIn,), body)
            self.stand_ins[origin] = cls() if origin in _FUNCTIONS else cls
        return self.stand_ins[origin]

    def _record(self, cls: type[_StandIn], *args: Any) -> Any:
        record: Any = Record.__new__(cls, *args)
        self.records.append(record)
        return record


def _records_in(converted: Any) -> list[Any]:
    found = []

    class Finder(pickle.Pickler):
        def persistent_id(self, thing: Any) -> str | None:
            if isinstance(thing, Record):
                found.append(thing)
            return "skipped" if isinstance(thing, Record | np.ndarray) else None

    Finder(io.BytesIO()).dump(converted)
    return found


def _format(records: list[_StandIn]) -> int:
    """The format that the results state, or 0 if there is no result to state one."""
    states = [vars(record) for record in records]
    results = [state for state in states if "format_version" in state or "_remarks" in state]
    return max((state.get("format_version", 1) for state in results), default=0)


def _is_current(record: _StandIn) -> bool:
    """Whether its class is still where it was, and has just the stored fields."""
    try:
        cls = pkgutil.resolve_name(record.origin)
    except (ImportError, AttributeError):
        return False
    if not dataclasses.is_dataclass(cls):
        return True
    names = {field.name for field in dataclasses.fields(cls)}
    stored = set(vars(record))
    return names <= stored and all(hasattr(cls, cached) for cached in stored - names)
