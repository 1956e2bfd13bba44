"""The two groups of a result, under the same names in every analysis."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from gapdecomp.inputs.coding import all_numbers
from gapdecomp.inputs.groups import Contrast


class Contrasted:
    """A result whose gaps are ``focal`` minus ``reference``.

    Both are None for a mediation whose x is a quantity, and where a pickle of release 0.1 does not
    say what they were.
    """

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


def contrast_in_format_1(fields: dict[str, Any]) -> Contrast | None:
    """The groups of a result that names them only in its summary: as its gap, or as x's codes."""
    if "Gap" in fields["_facts"]:
        return _printed_gap(fields["_facts"]["Gap"])
    for note in fields["_remarks"].notes:
        coded = re.fullmatch(r"(.+) is coded 1 for (.+) and 0 for (.+)\.", note)
        if coded and coded[1] == fields.get("_x"):
            return Contrast(coded[1], coded[2], coded[3], inferred=True)
    return None


def _printed_gap(gap: str) -> Contrast | None:
    """None if the groups' names leave in doubt where each ends."""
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
