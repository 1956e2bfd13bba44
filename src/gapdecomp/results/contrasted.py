"""The two groups of a result, under the same names in every analysis."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from gapdecomp.inputs.groups import Contrast
from gapdecomp.inputs.levels import all_numbers


class Contrasted:
    """A result whose gaps are ``focal`` minus ``reference``."""

    if TYPE_CHECKING:  # each result has this as a field or as a property

        @property
        def _contrast(self) -> Contrast | None: ...

    @property
    def focal(self) -> Any:
        """The focal group's level. Every gap is focal minus reference."""
        return None if self._contrast is None else self._contrast.focal

    @property
    def reference(self) -> Any:
        """The reference group's level."""
        return None if self._contrast is None else self._contrast.reference


def printed_level(text: str) -> Any:
    """A level from its printed form, which is all that some pickles of the first format keep."""
    for kind in (int, float):
        with suppress(ValueError):
            if str(kind(text)) == text and all_numbers([text]):
                return kind(text)
    return {"True": True, "False": False}.get(text, text)


def printed_contrast(gap: str) -> Contrast | None:
    """The groups in a summary's ``Gap``; None if their names leave in doubt where each ends."""
    labels, inferred, _ = gap.partition(" (inferred from the order of the levels")
    if labels.count(" - ") != 1:
        return None
    column = ""
    levels = labels.split(" - ")
    named = re.fullmatch(r"(.+)=(.*) - \1=(.*)", labels)
    if named and any(all_numbers([level]) for level in named.groups()[1:]):
        column, *levels = named.groups()
    focal, reference = map(printed_level, levels)
    return Contrast(column, focal, reference, bool(inferred))
