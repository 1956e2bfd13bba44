"""The result of ``compare``."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from gapdecomp.comparing import wording
from gapdecomp.comparing.paired import Changes, Paired
from gapdecomp.comparing.verdicts import judge
from gapdecomp.decomposition.score import FOCAL, REFERENCE
from gapdecomp.errors import GapDecompError
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inputs import arguments
from gapdecomp.inputs.groups import Contrast
from gapdecomp.results import plots
from gapdecomp.results.base import Contrasted, Inferred
from gapdecomp.results.blocks import Block, Figure, Findings, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PLOTS = ("components", "groups", "settings")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FitComparison(Inferred, Contrasted):
    """How a gap and its components differ between models. See ``compare``.

    Every change is a model minus the first, and every gap is focal minus reference.

    Examples
    --------
    >>> import gapdecomp
    >>> df = gapdecomp.datasets.simulate_cooking(2000)
    >>> df["fixed"] = df["correct"].where(df["outdoors"] == 0, 1)
    >>> before = gapdecomp.decompose("correct ~ cooking | gender", df)
    >>> after = gapdecomp.decompose("fixed ~ cooking | gender", df)
    >>> change = gapdecomp.compare({"before": before, "after": after})
    >>> change.focal, change.reference
    ('male', 'female')
    """

    _paired: Paired

    @property
    def _contrast(self) -> Contrast:
        return self._paired.names.contrast

    @property
    def estimates(self) -> Estimates:
        """The rows of ``tidy()``, named ``model: term``, with their joint covariance."""
        changes = self._paired.changes
        return changes.select([(m, term) for m in changes.later for term in self._paired.terms])

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """The change in each term since the first model.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            ``model``, then the usual columns.

        Raises
        ------
        GapDecompError
            If ``level`` is not between 0 and 1.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(2000)
        >>> df["fixed"] = df["correct"].where(df["outdoors"] == 0, 1)
        >>> before = gapdecomp.decompose("correct ~ cooking | gender", df)
        >>> after = gapdecomp.decompose("fixed ~ cooking | gender", df)
        >>> change = gapdecomp.compare({"before": before, "after": after})
        >>> change.tidy().columns[:4].tolist()
        ['model', 'term', 'estimate', 'std_error']
        """
        return _table(self._paired.changes, self._paired.terms, level)

    def conf_int(self, *, level: float = 0.95) -> pd.DataFrame:
        """The intervals of the changes.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            Columns ``conf_low`` and ``conf_high``, by ``model: term``.

        Raises
        ------
        GapDecompError
            If ``level`` is not between 0 and 1.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(2000)
        >>> df["fixed"] = df["correct"].where(df["outdoors"] == 0, 1)
        >>> before = gapdecomp.decompose("correct ~ cooking | gender", df)
        >>> after = gapdecomp.decompose("fixed ~ cooking | gender", df)
        >>> change = gapdecomp.compare({"before": before, "after": after})
        >>> change.conf_int().loc["after: total"].round(2).tolist()
        [0.03, 0.06]
        """
        return self.estimates.tidy(level=level).set_index("term")[["conf_low", "conf_high"]]

    def by_group(self, *, level: float = 0.95) -> pd.DataFrame:
        """The change in each group's mean ``outcome``, ``recall`` and ``false_alarm``, and gaps.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            ``model, group``, the usual columns, and the values ``before`` (in the first model) and
            ``after``. The rates are there if the fits have them.

        Raises
        ------
        GapDecompError
            If ``level`` is not between 0 and 1.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(2000)
        >>> df["fixed"] = df["correct"].where(df["outdoors"] == 0, 1)
        >>> before = gapdecomp.decompose("correct ~ cooking | gender", df)
        >>> after = gapdecomp.decompose("fixed ~ cooking | gender", df)
        >>> change = gapdecomp.compare({"before": before, "after": after})
        >>> recall = change.by_group().query("term == 'recall'")
        >>> recall.set_index("group")["estimate"].round(2).to_dict()
        {'male': 0.24, 'female': 0.01, 'difference': 0.23}
        """
        changes = self._paired.changes
        reference, focal = self._paired.names.contrast.labels
        rows = [
            (name, measure.name, group)
            for measure in self._paired.measures
            for name, group in (
                (measure.of(FOCAL), focal),
                (measure.of(REFERENCE), reference),
                (measure.gap, "difference"),
            )
        ]
        names, terms, groups = map(list, zip(*rows, strict=True))
        table = _table(changes, names, level)
        table.insert(1, "group", groups * len(changes.later))
        table["term"] = terms * len(changes.later)
        table["before"] = [changes.own[changes.first][n] for _ in changes.later for n in names]
        table["after"] = [changes.own[model][n] for model in changes.later for n in names]
        return table

    def by_model(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each model's own decomposition, the first included.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            ``model``, then the usual columns.

        Raises
        ------
        GapDecompError
            If ``level`` is not between 0 and 1.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(2000)
        >>> df["fixed"] = df["correct"].where(df["outdoors"] == 0, 1)
        >>> before = gapdecomp.decompose("correct ~ cooking | gender", df)
        >>> after = gapdecomp.decompose("fixed ~ cooking | gender", df)
        >>> change = gapdecomp.compare({"before": before, "after": after})
        >>> change.by_model().query("term == 'total'")["estimate"].round(2).tolist()
        [-0.06, -0.02]
        """
        parts = {
            model: own.select(self._paired.terms).tidy(level=level)
            for model, own in self._paired.changes.own.items()
        }
        return pd.concat(parts, names=["model"]).reset_index("model").reset_index(drop=True)

    def by_setting(self, *, level: float = 0.95) -> pd.DataFrame:
        """The change in each term of the fits' ``by_setting()``.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            ``model``, then the usual columns.

        Raises
        ------
        GapDecompError
            If ``level`` is not between 0 and 1, or the decompositions lack the same ``settings``.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(2000)
        >>> df["fixed"] = df["correct"].where(df["outdoors"] == 0, 1)
        >>> before = gapdecomp.decompose("correct ~ cooking | gender", df, settings="outdoors")
        >>> after = gapdecomp.decompose("fixed ~ cooking | gender", df, settings="outdoors")
        >>> change = gapdecomp.compare({"before": before, "after": after})
        >>> change.by_setting()["term"].tolist()[:3]
        ['total', 'composition', 'within']
        """
        settings = self._paired.settings
        if settings is None:
            raise GapDecompError("by_setting() needs the same settings= in every decomposition.")
        return _table(settings, settings.names, level)

    def verdicts(self, *, level: float = 0.95) -> pd.DataFrame:
        """Say whether each gap narrowed in each model, and whether by levelling down.

        A gap has ``narrowed`` or ``widened`` if its size is shown to differ, and ``reversed`` if it
        is shown to have had both signs. One that changed but is shown to do none of these has
        ``shifted``; otherwise the verdict is ``unclear``.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            Columns ``model, term, before, after, p_adjusted, verdict, levelling_down``.
            ``p_adjusted`` is the change's p-value, by Holm's method over the models.

        Raises
        ------
        GapDecompError
            If ``level`` is not between 0 and 1.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(2000)
        >>> df["fixed"] = df["correct"].where(df["outdoors"] == 0, 1)
        >>> before = gapdecomp.decompose("correct ~ cooking | gender", df)
        >>> after = gapdecomp.decompose("fixed ~ cooking | gender", df)
        >>> change = gapdecomp.compare({"before": before, "after": after})
        >>> change.verdicts().set_index("term").loc["recall", "verdict"]
        'narrowed'
        """
        records = [
            (v.model, v.measure.name, v.before, v.after, v.p_adjusted, v.verdict, v.levelling_down)
            for v in judge(self._paired, level)
        ]
        columns = ["model", "term", "before", "after", "p_adjusted", "verdict", "levelling_down"]
        return pd.DataFrame(records, columns=columns)

    def plot(self, ax: Axes | None = None, *, kind: str = "components") -> Axes:
        """Draw the changes since the first model, with 95% intervals.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default, a new figure.
        kind : {"components", "groups", "settings"}
            The rows of ``tidy()``, ``by_group()`` or ``by_setting()``.

        Returns
        -------
        matplotlib Axes

        Raises
        ------
        GapDecompError
            If ``kind`` is unknown, or needs settings that the decompositions lack.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(2000)
        >>> df["fixed"] = df["correct"].where(df["outdoors"] == 0, 1)
        >>> before = gapdecomp.decompose("correct ~ cooking | gender", df)
        >>> after = gapdecomp.decompose("fixed ~ cooking | gender", df)
        >>> change = gapdecomp.compare({"before": before, "after": after})
        >>> ax = change.plot(kind="groups")
        """
        arguments.choice(kind, "kind", PLOTS)
        views = {"components": self.tidy, "groups": self.by_group, "settings": self.by_setting}
        table = views[kind]()
        rows = table["term"] + ", " + table["group"] if kind == "groups" else table["term"]
        lines, names = pd.factorize(rows)
        ax = plots.axes(ax)
        plots.zero_line(ax)
        plots.dodged(ax, table, "model", lines, list(names))
        what = "each group, and in the gap" if kind == "groups" else "the gap"
        title = f"Change in {what} ({self._paired.names.contrast.gap})"
        axis = f"model \N{MINUS SIGN} {self._paired.changes.first}, with 95% interval"
        return plots.label(ax, title, axis)

    def _brief(self, level: float) -> list[Block]:
        groups = self.by_group(level=level)
        shown = ["model", "group", "term", "before", "after", "estimate", "conf_low", "conf_high"]
        blocks: list[Block] = [
            Table("Change in the gap", self.tidy(level=level)),
            Table("Change in each group", groups[shown].rename(columns={"estimate": "change"})),
        ]
        if self._paired.settings is not None:
            blocks.append(Table("By setting", self.by_setting(level=level)))
        verdicts = judge(self._paired, level)
        return [*blocks, Findings([wording.finding(self._paired, v) for v in verdicts])]

    def _figures(self) -> list[Figure]:
        kinds = [kind for kind in PLOTS if kind != "settings" or self._paired.settings]
        return [Figure(kind, partial(self.plot, kind=kind)) for kind in kinds]

    def _details(self, level: float) -> list[Table]:
        tables = [
            Table("Change in each group", self.by_group(level=level)),
            Table("Verdicts", self.verdicts(level=level)),
            Table("By model", self.by_model(level=level)),
        ]
        if self._paired.settings is not None:
            tables.append(Table("By setting", self.by_setting(level=level)))
        return tables


def _table(changes: Changes, names: Sequence[str], level: float) -> pd.DataFrame:
    rows = [(model, name) for model in changes.later for name in names]
    table = changes.select(rows).tidy(level=level)
    table["term"] = [name for _, name in rows]
    table.insert(0, "model", [model for model, _ in rows])
    return table
