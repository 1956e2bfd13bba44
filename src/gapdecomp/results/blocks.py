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


Block = Facts | Findings | Cautions | Table | Figure
