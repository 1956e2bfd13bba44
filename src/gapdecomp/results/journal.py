"""A table as a journal sets it, which ``latex.journal`` and ``word.journal`` render."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class JournalTable:
    """Cells of plain text, with a rule below the header, the body and the footer.

    The first ``stubs`` columns name the rows, and the others hold numbers.
    """

    title: str
    header: list[str]
    body: list[list[str]]
    footer: list[list[str]]
    stubs: int
    notes: Sequence[str]
    warnings: Sequence[str]

    @property
    def small_print(self) -> list[str]:
        return [*self.notes, *(f"Warning: {text}" for text in self.warnings)]
