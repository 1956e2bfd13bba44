"""A result's main blocks, for printing or for a notebook."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from gapdecomp.results import html, text
from gapdecomp.results.blocks import Block, Cautions, Facts, Findings, Table


@dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """Print it, or let a notebook display it."""

    title: str
    facts: Mapping[str, str]
    tables: Mapping[str, pd.DataFrame]
    sentences: Sequence[str]
    warnings: Sequence[str]
    order: Sequence[Block] = ()  # the same content, if it is not to be shown in the usual order

    @classmethod
    def of(cls, facts: Facts, blocks: Sequence[Block], cautions: Cautions) -> Summary:
        tables = {block.heading: block.frame for block in blocks if isinstance(block, Table)}
        findings = [block for block in blocks if isinstance(block, Findings)]
        sentences = [sentence for block in findings for sentence in block.sentences]
        return cls(facts.title, facts.entries, tables, sentences, cautions.sentences)

    @classmethod
    def in_order(cls, title: str, facts: Mapping[str, str], blocks: Sequence[Block]) -> Summary:
        """A summary that shows just these blocks."""
        warnings = [
            text for block in blocks if isinstance(block, Cautions) for text in block.sentences
        ]
        return replace(cls.of(Facts(title, facts), blocks, Cautions(warnings)), order=blocks)

    @property
    def blocks(self) -> list[Block]:
        return list(self.order) or [
            Facts(self.title, self.facts),
            *(Table(heading, frame) for heading, frame in self.tables.items()),
            Findings(self.sentences),
            Cautions(self.warnings),
        ]

    def __str__(self) -> str:
        return text.render(self.blocks)

    __repr__ = __str__

    def __contains__(self, words: str) -> bool:
        return words in " ".join(str(self).split())

    def _repr_html_(self) -> str:
        return html.render(self.blocks, as_given=bool(self.order))
