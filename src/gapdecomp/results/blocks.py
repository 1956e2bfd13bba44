"""The parts of a result's output. They hold plain text; each renderer escapes it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd


@dataclass(frozen=True, eq=False)
class Facts:
    """What was analysed, and how."""

    title: str
    entries: Mapping[str, str]


@dataclass(frozen=True, eq=False)
class Findings:
    """What the numbers mean, a sentence at a time."""

    sentences: Sequence[str]


@dataclass(frozen=True, eq=False)
class Cautions:
    sentences: Sequence[str]


@dataclass(frozen=True, eq=False)
class Table:
    heading: str
    frame: pd.DataFrame


@dataclass(frozen=True, eq=False)
class Figure:
    """``draw`` takes an Axes. A renderer that cannot show a figure leaves it out."""

    description: str
    draw: Callable[[Any], Any]
    narrow: bool = False  # drawn at a width that a phone can show whole


@dataclass(frozen=True, eq=False)
class Heading:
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
    caption: str
    tiles: Sequence[Tile]


@dataclass(frozen=True, eq=False)
class Folded:
    """Blocks that a page shows only when the reader asks."""

    heading: str
    blocks: Sequence["Block"]


Block = Facts | Findings | Cautions | Table | Figure | Heading | Thumbnails | Folded
