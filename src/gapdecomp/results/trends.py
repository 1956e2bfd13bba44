"""The test of a trend across the bins of a continuous group."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.diagnostics import Diagnostic, note
from gapdecomp.errors import GapDecompError
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.intervals import adjust_p_values
from gapdecomp.inference.moments import as_matrix
from gapdecomp.inference.rare_events import Guard
from gapdecomp.inference.simultaneous import collect
from gapdecomp.inputs.rows import Rows

TREND = "trend"
_NAMED = 5


def trends(
    rows: Rows, columns: Sequence[str], by_bin: Mapping[Any, Estimates], zero: int | None = None
) -> Iterator[Diagnostic]:
    """Each of ``by_bin`` is named by the groups' codes, and has means or gaps from ``zero``."""
    if len(rows.bins) < 3:
        return
    centres = np.array([rows.bins[level] for level in rows.levels])
    slopes = {}
    for key, own in by_bin.items():
        own = own.select([n for n, error in zip(own.names, own.errors, strict=True) if error >= 0])
        x = centres[[*map(int, own.names), *([] if zero is None else [zero])]]
        if len(x) > 1 and own.errors.any():
            slopes[key] = _slope(own, (x - x.mean())[: len(own.names)] / (len(x) * x.var()))
    if slopes:
        about = pd.DataFrame(list(slopes), columns=columns)
        found = collect({str(at): own for at, own in enumerate(slopes.values())})
        yield note(
            TREND,
            _worded,
            name=rows.crossing.values.name,
            about=about,
            slopes=found,
            span=np.ptp(centres),
        )


def _slope(by_bin: Estimates, weights: Array) -> Estimates:
    pairs = dict(zip(by_bin.names, weights, strict=True))
    slope = by_bin.derive(lambda given: {TREND: as_matrix(given) @ weights})
    own = ((pairs[name], guard.rates[:1]) for name, guard in by_bin.guards.items())
    rates = (one._replace(coefficient=w * one.coefficient) for w, first in own for one in first)
    return slope.guarded({TREND: Guard(tuple(rates))})


def _table(about: pd.DataFrame, slopes: Estimates, level: float) -> pd.DataFrame:
    table = about.join(slopes.tidy(level=level).drop(columns="term"))
    return table.assign(p_adjusted=adjust_p_values(slopes.p_values, "holm"))


def _worded(name: str, about: pd.DataFrame, slopes: Estimates, span: float) -> str:
    table = _table(about, slopes, 0.95).nsmallest(_NAMED, "p_value")
    telling = [name for name in about if about[name].nunique() > 1] or about.columns
    each = (
        f"{' '.join(filter(None, map(str, row[telling])))} {span * row['estimate']:+.3g} "
        f"(adjusted p = {row['p_adjusted']:.2g})"
        for _, row in table.iterrows()
    )
    more = f" trend() has all {len(about):,}." * (len(about) > _NAMED)
    return f"Linear trend from the lowest bin of {name} to the highest: {'; '.join(each)}.{more}"


class Trended:
    """A result that may compare the bins of a continuous group."""

    diagnosed: Sequence[Diagnostic]

    def trend(self, *, level: float = 0.95) -> pd.DataFrame:
        """With three or more ``bins``: each quantity's slope on the bins' means of the group.

        It has the columns of ``tidy()``, and ``p_adjusted`` is Holm's over the table.
        """
        for found in (one.values for one in self.diagnosed if one.code == TREND):
            return _table(found["about"], found["slopes"], level)
        raise GapDecompError("trend() needs a group that is cut into three or more bins.")
