"""The parts of a result's output. They hold plain text; each renderer escapes it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import pandas as pd


@dataclass(frozen=True, eq=False)
class Facts:
    """What was analysed, and how."""

    kind: ClassVar[str] = "facts"
    title: str
    entries: Mapping[str, str]


@dataclass(frozen=True, eq=False)
class Findings:
    """What the numbers mean, a sentence at a time."""

    kind: ClassVar[str] = "findings"
    sentences: Sequence[str]


@dataclass(frozen=True, eq=False)
class Cautions:
    """The warnings that an analysis issued."""

    kind: ClassVar[str] = "cautions"
    sentences: Sequence[str]


@dataclass(frozen=True, eq=False)
class Table:
    kind: ClassVar[str] = "table"
    heading: str
    frame: pd.DataFrame


@dataclass(frozen=True, eq=False)
class Figure:
    """``draw`` takes an Axes. A renderer that cannot show a figure leaves it out."""

    kind: ClassVar[str] = "figure"
    description: str
    draw: Callable[[Any], Any]
    narrow: bool = False  # drawn at a width that a phone can show whole


@dataclass(frozen=True, eq=False)
class Heading:
    kind: ClassVar[str] = "heading"
    text: str
    rank: int = 2


@dataclass(frozen=True)
class Tile:
    """A thumbnail, or the reason why there is none."""

    name: str
    jpeg: bytes = b""
    problem: str = ""


@dataclass(frozen=True, eq=False)
class Thumbnails:
    kind: ClassVar[str] = "gallery"
    caption: str
    tiles: Sequence[Tile]


@dataclass(frozen=True, eq=False)
class Folded:
    """Blocks that a page shows only when the reader asks."""

    kind: ClassVar[str] = "folded"
    heading: str
    blocks: Sequence[Block]


Block = Facts | Findings | Cautions | Table | Figure | Heading | Thumbnails | Folded
