"""The base classes of every result."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gapdecomp._files import write_text
from gapdecomp._typing import Array, PathLike
from gapdecomp.errors import GapDecompWarning, Remarks
from gapdecomp.inference.estimates import Estimates
from gapdecomp.results import formats, plots, report
from gapdecomp.results.summary import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result:
    """A finished analysis: frozen, picklable, and printable in several formats.

    Attributes
    ----------
    nobs : int
        The number of rows that the analysis used.
    """

    nobs: int
    _title: str
    _facts: dict[str, str]
    _remarks: Remarks

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """The main table, with intervals at the confidence ``level``."""
        raise NotImplementedError

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the main figure on ``ax`` (or on a new figure) and return the axes."""
        raise NotImplementedError

    @property
    def warnings(self) -> tuple[GapDecompWarning, ...]:
        """The warnings that the analysis issued."""
        return tuple(self._remarks.cautions)

    def _sentences(self, level: float) -> list[str]:
        """What the numbers mean, in words."""
        return []

    def _summary_tables(self, level: float) -> dict[str, pd.DataFrame]:
        return {"": self.tidy(level=level)}

    def _details(self, level: float) -> dict[str, pd.DataFrame]:
        """Further tables, for the report and for JSON."""
        return {}

    def _figures(self) -> dict[str, Callable[[Any], Any]]:
        return {self._title: self.plot}

    def summary(self, *, level: float = 0.95) -> Summary:
        """The table, what it means, the rows used, and any warnings."""
        return Summary(
            self._title,
            {**self._facts, "Confidence": f"{100 * level:g}%"},
            self._summary_tables(level),
            [*self._sentences(level), *self._remarks.notes],
            [str(caution) for caution in self._remarks.cautions],
        )

    def to_latex(self, *, level: float = 0.95) -> str:
        """``tidy()`` as a booktabs table with escaped labels."""
        facts = [f"{key}: {value}" for key, value in self._facts.items()]
        return formats.to_latex(self.tidy(level=level), ". ".join([self._title, *facts]))

    def to_json(self, *, level: float = 0.95) -> str:
        """``tidy()`` under ``"terms"``, with the other tables, the notes and the warnings."""
        content = {
            "title": self._title,
            "nobs": self.nobs,
            "level": level,
            "facts": self._facts,
            "terms": formats.to_records(self.tidy(level=level)),
            "tables": {name: formats.to_records(t) for name, t in self._details(level).items()},
            "notes": self._remarks.notes,
            "warnings": [str(caution) for caution in self._remarks.cautions],
        }
        return json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False, default=str)

    def report(self, path: PathLike | None = None, *, level: float = 0.95) -> str:
        """One self-contained HTML page with every table and figure, also written to ``path``."""
        text = report.page(self.summary(level=level), self._figures(), self._details(level))
        if path is not None:
            write_text(path, text)
        return text

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Inferred(Result):
    """A result whose main table is a set of estimates with a joint covariance."""

    @property
    def _main(self) -> Estimates:
        raise NotImplementedError

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """Columns ``term, estimate, std_error, statistic, p_value, conf_low, conf_high``."""
        return self._main.tidy(level)

    @property
    def params(self) -> pd.Series:
        """The estimates, by term."""
        return pd.Series(self._main.values.copy(), self._terms, name="estimate")

    @property
    def draws(self) -> pd.DataFrame | None:
        """One row per successful bootstrap replicate, or None without a bootstrap."""
        draws = self._main.draws
        return None if draws is None else pd.DataFrame(draws.copy(), columns=self._terms)

    @property
    def _terms(self) -> pd.Index:
        return pd.Index(self._main.names, name="term")

    def cov_params(self) -> pd.DataFrame:
        """The joint covariance of the estimates."""
        return pd.DataFrame(self._main.covariance.copy(), self._terms, self._terms)

    def conf_int(self, *, level: float = 0.95) -> pd.DataFrame:
        """Columns ``conf_low`` and ``conf_high``, by term."""
        return self.tidy(level=level).set_index("term")[["conf_low", "conf_high"]]

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the estimates with their 95% intervals, and return the axes."""
        ax, table = plots.axes(ax), self.tidy()
        plots.forest(ax, table, table["term"])
        return plots.label(ax, self._title, "estimate with 95% interval")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Estimated(Inferred):
    """A result whose estimates are known when it is made."""

    _estimates: Estimates

    @property
    def _main(self) -> Estimates:
        return self._estimates


def rows_fact(used: int, total: int, **left_out: int) -> str:
    """The summary's line on the rows used and the rows left out, by reason."""
    reasons = [f"{count:,} {why.replace('_', ' ')}" for why, count in left_out.items() if count]
    return f"{used:,} used of {total:,}" + (f" ({', '.join(reasons)})" if reasons else "")


def grouped_rows_fact(used: int, eligible: Array, trimmed: int = 0) -> str:
    """``rows_fact`` where ``eligible`` flags the rows that are not in some third group."""
    others = int((~eligible).sum())
    dropped = len(eligible) - others - trimmed - used
    return rows_fact(used, len(eligible), dropped=dropped, in_other_groups=others, trimmed=trimmed)


def inference_fact(estimates: Estimates, analytic: str, scheme: str, cluster: str | None) -> str:
    """The summary's line on how errors and intervals were computed."""
    if estimates.draws is None:
        finite = np.ndim(estimates.df) == 0 and np.isfinite(estimates.df)
        how = analytic + (f", t({estimates.df:g})" if finite else "")
    else:
        how = f"{scheme}, {len(estimates.draws):,} draws, {estimates.interval} intervals"
        if estimates.interval != "normal":
            how += f" (no p-value can be under {2 / (len(estimates.draws) + 1):.2g})"
    return how + (f"; clustered by {cluster}" if cluster else "")
