"""From ``leaderboard``'s arguments to methods, group names and labelled queries."""

from __future__ import annotations

import copy
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.errors import DataError, GapDecompError, GapDecompWarning, listing
from gapdecomp.inputs import arguments
from gapdecomp.inputs.coding import as_number, find_level
from gapdecomp.inputs.frames import factorize, has_column
from gapdecomp.inputs.rows import Rows, Variable
from gapdecomp.retrieval.interface import Method
from gapdecomp.retrieval.methods import METHODS
from gapdecomp.retrieval.methods.calibrated import Calibrated
from gapdecomp.retrieval.queries import AGES, Query

_CORPORA = {"captions": "vectors of a text corpus (captions)", "pairs": "captioned images (pairs)"}


def choose_methods(
    wanted: Any, budget: str, strength: float, given: Mapping[str, Any], remarks: Remarks
) -> list[Method]:
    """``base`` and ``random``, then the methods asked for. ``given`` holds the corpora."""
    arguments.choice(budget, "budget", ("small", "published"))
    if wanted is None:
        wanted = [name for name, method in METHODS.items() if "training" not in method.needs]
    if isinstance(wanted, str):
        wanted = wanted.split(",")
    items = [wanted] if isinstance(wanted, Method) else list(wanted)
    optional = [name for name in METHODS if name not in items] if "all" in items else []
    chosen: dict[str, Method] = {}
    for item in ["base", "random", *optional, *(item for item in items if item != "all")]:
        if isinstance(item, str):
            method = _by_name(item, budget, strength)
        elif isinstance(item, Method) and item.name and item.name not in chosen:
            method = copy.deepcopy(item)
        else:
            raise GapDecompError(
                "A method must be a name, or a Method instance with a name of its own, not "
                f"{item!r}."
            )
        lacking = [
            text for need, text in _CORPORA.items() if need in method.needs and given[need] is None
        ]
        if not lacking:
            chosen.setdefault(method.name, method)
        elif item in optional:
            remarks.warn(GapDecompWarning(f"Left out {method.name}, which needs {lacking[0]}."))
        else:
            raise GapDecompError(f"{method.name} needs {lacking[0]} from the same model.")
    return list(chosen.values())


def _by_name(name: str, budget: str, strength: float) -> Method:
    spelt = name.strip().lower().replace("_", "-")
    kind = METHODS[arguments.choice(spelt, "A method", list(METHODS))]
    if kind is Calibrated:
        return Calibrated(strength)
    return kind.small() if budget == "small" else kind()


def name_groups(
    levels: list[Any], given: Mapping[Any, str] | None, group: str, prompted: bool
) -> list[str]:
    names = [str(level).replace("_", " ") for level in levels]
    for level, name in (given or {}).items():
        names[find_level(level, levels, group)] = name
    if prompted and (codes := [name for name in names if not np.isnan(as_number(name))]):
        raise DataError(
            f"The levels {listing(codes)} of {group!r} cannot go into a prompt. Give "
            "them words with group_names (--group-name 1=male)."
        )
    return names


def as_queries(queries: Sequence[Query | str]) -> list[Query]:
    asked = [as_query(query) for query in ([queries] if isinstance(queries, str) else queries)]
    if not asked:
        raise GapDecompError("Give at least one query.")
    return asked


def as_query(item: Query | str) -> Query:
    return item if isinstance(item, Query) else Query(str(item))


def answer_variables(frame: pd.DataFrame, relevant: Mapping[Any, str] | None) -> list[Variable]:
    """The columns that say which images are right answers."""
    if relevant:
        return [Variable(name, "binary") for name in relevant.values()]
    if not has_column(frame, "age"):
        raise DataError(
            "Skew means nothing without precision, which needs queries with known answers. Give "
            "the table an 'age' column, or name binary columns with relevant (--relevant "
            "'smiling person=Smiling')."
        )
    return [Variable("age", "label")]


def answers(rows: Rows, relevant: Mapping[Any, str] | None) -> dict[Query, Array]:
    """For each query that has right answers, which rows they are."""
    if relevant:
        return {as_query(query): rows[name] for query, name in relevant.items()}
    codes, levels = factorize(rows.column("age"))
    ages = np.array([_age(level) for level in levels])[codes]
    return {query: (ages >= low) & (ages < high + 1) for query, (low, high) in AGES.items()}


def _age(value: Any) -> float:
    """An age in years, or the middle of a band such as 3-9."""
    if not re.fullmatch(r"(more than )?\d+(\.\d+)?(-\d+|\+)?", str(value)):
        raise DataError(
            f"Column 'age' has {value!r}, which is no age in years. Correct it, or pass relevant."
        )
    return float(np.mean([float(part) for part in re.findall(r"\d+(?:\.\d+)?", str(value))]))
