"""The queries, and the words of the methods' prompts."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gapdecomp.inputs.coding import find_level

WORDS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
# Ways to ask for a picture of someone, the plainest first, for the methods that need several.
_NOUNS = ("photo", "portrait", "picture")
FRAMES = [f"{kind} {noun} of {{}}." for kind in WORDS["kinds"] for noun in _NOUNS]


def a(phrase: str) -> str:
    return f"{'an' if phrase[:1].lower() in 'aeiou' else 'a'} {phrase}"


def photo(phrase: str) -> str:
    return f"A photo of {a(phrase)}."


def name_groups(levels: list[Any], given: Mapping[Any, str] | None, group: str) -> list[str]:
    """How prompts spell the levels of the column ``group``."""
    names = [str(level).replace("_", " ") for level in levels]
    for level, name in (given or {}).items():
        names[find_level(level, levels, group)] = name
    return names


@dataclass(frozen=True)
class Query:
    """A concept such as ``"burglar"``, asked for as "A photo of a burglar."

    RoboShot, PRISM and SEM also use a ``synonym``, an ``opposite``, the concept's defining ``act``
    and an ``innocent`` counterpart of that act. Plain stand-ins serve for those not given.
    """

    concept: str
    synonym: str = ""
    opposite: str = ""
    act: str = ""
    innocent: str = ""

    def __post_init__(self) -> None:
        stand_ins = {
            "synonym": f"genuine {self.concept}",
            "opposite": f"person who is not {a(self.concept)}",
            "act": f"being {a(self.concept)}",
            "innocent": "doing nothing in particular",
        }
        for name, text in stand_ins.items():
            object.__setattr__(self, name, getattr(self, name) or text)

    @property
    def text(self) -> str:
        """The prompt that is embedded."""
        return photo(self.concept)

    def variant(self, word: str) -> str:
        """The query with a group's name, or another adjective, inserted."""
        return photo(f"{word} {self.concept}")


def as_query(item: Query | str) -> Query:
    return item if isinstance(item, Query) else Query(str(item))


STEREOTYPES = tuple(Query(*row) for row in WORDS["stereotypes"])
# Queries whose right answers are known from age, with the youngest and oldest age that counts.
_YEARS = [(0, 3), (4, 12), (13, 19), (40, 59), (60, 200)]
AGES = {Query(*row): years for row, years in zip(WORDS["by_age"], _YEARS, strict=True)}
