"""The result of ``decompose``."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import starmap
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array, Axes
from gapdecomp.decomposition import figures
from gapdecomp.decomposition.estimator import error_key
from gapdecomp.decomposition.fit import Fit
from gapdecomp.decomposition.recall import part_of
from gapdecomp.decomposition.score import FOCAL, GAP, REFERENCE, TREATED, UNTREATED, Key
from gapdecomp.decomposition.sensitivity import Sensitivity, to_confounding, to_wrong_groups
from gapdecomp.decomposition.wording import Phrases, in_words
from gapdecomp.diagnostics import Diagnostic, distinct, issue, warnings_in
from gapdecomp.errors import GapDecompError
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.rates import GroupMeans, rate_gap, rate_intervals
from gapdecomp.inputs import arguments
from gapdecomp.inputs.groups import Contrast
from gapdecomp.results import plots
from gapdecomp.results.base import Contrasted, Inferred
from gapdecomp.results.blocks import Block, Figure, Findings, Heading, Table

AMONG_TREATED = {
    "total": Key("cell_mean", GAP, TREATED),
    "effect": Key("potential", GAP, TREATED),
    "selection": Key("treated_selection"),
}
OF_GROUPS = {
    "outcome": ("outcome", None),
    "untreated_outcome": ("potential", UNTREATED),
    "prevalence": ("share", TREATED),
    "effect": ("average_effect", None),
    "covariance": ("covariance", None),
}
_SIDES = (FOCAL, REFERENCE)
_LIMITS = ["conf_low", "conf_high"]
_MOST_SHOWN = 12
_MOST_DRIVERS = 15


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Decomposition(Inferred, Contrasted):
    """A gap split into baseline, prevalence, effect and selection. See ``decompose``.

    The views return data frames; those with errors have the columns of ``tidy()``.
    """

    _fit: Fit

    @staticmethod
    def of(fit: Fit, of_rows: Iterable[Diagnostic] = ()) -> "Decomposition":
        names = fit.names
        formula = f"{names.outcome} ~ {names.treatment} | {names.contrast.column}"
        return (ClassDecomposition if names.classes else Decomposition)(
            nobs=fit.nobs,
            _title=f"Decomposition of {formula}",
            _facts=fit.facts,
            diagnosed=distinct(of_rows, fit.diagnostics),
            _fit=fit.lightened(),
        )

    @property
    def fit(self) -> Fit:
        """What other analyses build on. Only its ``predictions()`` is public."""
        return self._fit

    @property
    def estimates(self) -> Estimates:
        """The terms of ``tidy()``. Those of two results can be subtracted and stacked."""
        return self._fit.estimates.select(self._fit.terms)

    @property
    def added_terms(self) -> tuple[str, ...]:
        """The steps and products that the search added to the models, in the order found."""
        return self._fit.added

    @property
    def diagnostics(self) -> pd.DataFrame:
        """Per group: cell sizes, the models' fit, clipping, effective sample sizes and balance."""
        return self._fit.overlap.value.table.copy()

    def balance(self) -> pd.DataFrame:
        """Treated minus untreated covariate means in SDs, before and after inverse weighting.

        Of many classes, each one's means less its group's.
        """
        return self._fit.overlap.value.balance.copy()

    def rates(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each group's recall and false-alarm rate, with Wilson's intervals; or its mean outcome.

        The columns are ``group, class, rate, n, estimate, conf_low, conf_high``. With
        ``untreated_outcome`` no false alarms are counted, and their rows are left out.
        """
        fit, table = self._fit, self._fit.table
        sizes = table.sizes
        records = []
        for arm in table.cells.arms if fit.names.classes else (TREATED, UNTREATED):
            found = {}
            for rate, a, b in fit.rates_in(arm):
                means = GroupMeans.of(table.rows, a + b * table.outcome, table.arm == arm)
                found[rate.name] = (means.values, *means.intervals(level))
            if not fit.binary and not (arm == UNTREATED and fit.untreated_was_set):
                own = fit.by_arm.select([Key("cell_mean", g, arm) for g in (REFERENCE, FOCAL)])
                found["mean"] = (own.values, *own.intervals(level))
            for name, columns in found.items():
                for g in _SIDES:
                    about = (self._groups[g], fit.names.levels[arm], name, sizes[g, arm])
                    records.append((*about, *(column[g] for column in columns)))
        return pd.DataFrame(records, columns=["group", "class", "rate", "n", "estimate", *_LIMITS])

    def by_class(self, *, level: float = 0.95) -> pd.DataFrame:
        """What each ``class`` adds to each component; or the rows without it (0) and with it (1).

        The ``effect`` rows sum to baseline plus effect. A ``prevalence`` row measures its class
        against the reference group's average, so it is not zero even for a class that is never
        missed. ``by_error()`` gives the parts due to misses.
        """
        fit = self._fit
        arguments.refuse({"by_class()": fit.names.conditions}, "conditional_on")
        terms = ("prevalence", "effect", "selection")
        keys = [Key(term, GAP, arm) for arm in fit.table.cells.arms for term in terms]
        table = fit.by_arm.listed({key: key.quantity for key in keys}, level)
        table.insert(0, "class", [own for own in fit.names.levels for _ in terms])
        return table

    def by_error(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each term of a 0/1 outcome, by ``error``: misses and false alarms.

        A conditional decomposition has this for the total only.
        """
        fit = self._for_one_class("by_error()")
        if not fit.binary:
            raise GapDecompError("Misses and false alarms need a 0/1 outcome. See by_class().")
        terms = ("total",) if fit.names.conditions else fit.terms
        keys = {error_key(term, arm): term for arm in fit.table.cells.arms[::-1] for term in terms}
        table = fit.estimates.listed(keys, level)
        table.insert(0, "error", [error for error in ("misses", "false_alarms") for _ in terms])
        return table

    def by_setting(self, *, level: float = 0.95) -> pd.DataFrame:
        """The recall gap, as the mix of settings (``composition``) plus the rest (``within``).

        This is Kitagawa's symmetric decomposition, and is descriptive: a setting may merely reveal
        the group. Vectors do, and count only if none is named. ``composition[NAME]`` is one
        setting's part. Each kind has a part too, measured against the mean of the kinds, and its
        ``share`` and ``recall`` in each ``group``. ``general`` is the composition that the groups'
        images without the class would give, and ``class_specific`` what is left of it.
        """
        fit = self._for_one_class("by_setting()")
        if (split := fit.by_setting.value) is None:
            raise GapDecompError("by_setting() needs the settings: pass settings= to decompose.")
        table = self._with_recall_gap(split.terms.tidy(level=level), [0], level)
        table.insert(1, "group", self._groups[GAP])
        if not split.kinds:
            return table
        sizes = [own.size if fit.binary or own.rate == "share" else np.nan for own in split.kinds]
        rates = _with_wilsons(split.rates, np.array(sizes), level)
        rates.insert(1, "group", [self._groups[own.group] for own in split.kinds])
        return pd.concat([table, rates], ignore_index=True)

    def among_treated(self, *, level: float = 0.95) -> pd.DataFrame:
        """The gap among rows that have the class (the recall gap): effect plus selection."""
        estimates = self._for_one_class("among_treated()").estimates
        table = estimates.listed({key: term for term, key in AMONG_TREATED.items()}, level)
        all_effect = (table.loc[2, ["estimate", "std_error"]] == 0).all()
        return self._with_recall_gap(table, [0, 1] if all_effect else [0], level)

    def interventions(self, *, level: float = 0.95) -> pd.DataFrame:
        """The gap left after each step, and what it ``removes``. The classifier is held fixed.

        ``random_assignment`` assigns the class at random within each group, ``equal_prevalence``
        then gives the reference group the focal group's prevalence, and under ``no_class`` nobody
        has it. In a conditional decomposition the first two act within levels of the conditions.
        """
        names = self._fit.names
        steps = {"total": "observed", "randomised": "random_assignment"}
        steps["equalised"] = "equal_prevalence"
        removes = ["", "selection", "prevalence"]
        if names.has_untreated:
            steps["baseline"] = "no_class"
            removes.append("effect + distribution" if names.conditions else "effect")
        table = self._fit.estimates.listed(steps, level)
        table.insert(1, "removes", removes)
        return table

    def by_group(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each group's mean outcome, untreated mean, prevalence, average effect and Cov(D, effect).

        The last row is the Jackson reduction: how much of the gap goes if the reference group
        draws its treatments at random from the focal group's. Of many classes, each has its
        ``share`` and its ``potential_outcome``: the group's mean if every row had that class.
        """
        fit, classes = self._fit, self._fit.names.classes
        keys = {
            Key(quantity, g, arm): name
            for name, (quantity, arm) in OF_GROUPS.items()
            for g in (*_SIDES, GAP)
            if not classes or name == quantity
        }
        keys |= {} if classes else {Key("jackson_reduction"): "jackson_reduction"}
        table = fit.estimates.listed(keys, level)
        if classes:
            shown, counts = {"share": "share", "potential": "potential_outcome"}, fit.table.sizes
            each = [Key(q, g, k) for k in range(len(classes)) for q in shown for g in _SIDES]
            sizes = [counts[key.group].sum() if key.quantity == "share" else np.nan for key in each]
            keys |= {key: shown[key.quantity] for key in each}
            by_class = _with_wilsons(fit.by_arm.select(each), np.array(sizes), level)
            table = pd.concat([table, by_class], ignore_index=True).assign(term=[*keys.values()])
        table.insert(1, "group", [self._groups[GAP if k.group is None else k.group] for k in keys])
        if classes:
            table.insert(0, "class", ["" if key.arm is None else classes[key.arm] for key in keys])
        return table

    def drivers(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each covariate's part in each group's Cov(D, effect), largest difference first.

        ``estimate`` is ``focal`` minus ``reference``, and sums to the unconditional selection. The
        parts come from a linear model; ``(remainder)`` is what it misses. A setting's part is what
        it adds to the annotations'. The 50 largest annotations have analytic errors, unless they
        have over 200 columns, or the outcome model or its predictions are your own.
        """
        if (drivers := self._for_one_class("drivers()").drivers.value) is None:
            raise GapDecompError(
                "drivers() attributes selection to covariates, and there are none."
                if self._fit.fitted is None or self._fit.table.keys.copies is None
                else "drivers() is not corrected by the checked rows. See by_setting()."
            )
        return drivers.tidy(level)

    def sensitivity(
        self,
        *,
        cf_y: float = 0.03,
        cf_d: float = 0.03,
        rho: float = 1.0,
        benchmark: Any = None,
        n_jobs: int | None = None,
        group_error: float | None = None,
    ) -> Sensitivity:
        """How far a setting that was not measured, or wrong groups, could move each component.

        This is Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis's bound on omitted-variable bias.

        Parameters
        ----------
        cf_y : float
            The share of the outcome's residual variance that the missing setting explains.
        cf_d : float
            The share of the inverse weights' true mean square that is lost without it.
        rho : float
            How well its two effects line up; 1 is the worst case.
        benchmark : names of covariates, optional
            Refit without each of these, to say how strong a measured setting is.
        n_jobs : int, optional
            Workers for those refits, as in joblib. It does not change the result.
        group_error : float, optional
            Bound wrong groups instead: the most that a guess errs, in either true group and any
            cell of class and outcome. Rows with no group count too, even at 0.
        """
        known = warnings_in(self.diagnosed)
        if group_error is not None:
            setting = (cf_y, cf_d, rho) != (0.03, 0.03, 1) or benchmark is not None
            arguments.refuse({"cf_y, cf_d, rho and benchmark": setting}, "group_error")
            return to_wrong_groups(self._fit, self._title, known, group_error)
        found = to_confounding(self._fit, self._title, known, (cf_y, cf_d, rho), benchmark, n_jobs)
        issue(found.diagnosed[len(known) :])
        return found

    def plot(self, ax: Axes | None = None, *, kind: str = "components") -> Axes:
        """Draw one ``kind`` of figure, with 95% intervals.

        The kinds are ``"components"``, ``"waterfall"`` (the interventions), ``"overlap"`` (the
        propensities), ``"settings"`` and ``"drivers"``. In place of the last three, many classes
        have ``"classes"`` and ``"rates"``, which draw the 12 with the largest parts.
        """
        names = self._fit.names
        arguments.choice(kind, "With many classes, kind" if names.classes else "kind", self._plots)
        ax, say = plots.axes(ax), Phrases(self._fit)
        if kind == "waterfall":
            return figures.waterfall(ax, say, self.interventions())
        if kind == "overlap":
            return figures.overlap(ax, names, self._fit.overlap.value.histograms)
        if kind == "settings":
            return figures.settings(ax, say, *self._splits(0.95))
        if kind == "drivers":
            return figures.drivers(ax, say, _shortened(self.drivers()))
        if kind == "classes":
            return figures.classes(ax, say, *self._largest(_MOST_SHOWN))
        if kind == "rates":
            return figures.rates(ax, names, self.rates(), self._largest(_MOST_SHOWN)[1])
        return figures.components(ax, say)

    @property
    def _contrast(self) -> Contrast:
        return self._fit.names.contrast

    @property
    def _groups(self) -> tuple[str, ...]:
        return (*self._contrast.labels, "difference")

    @property
    def _plots(self) -> tuple[str, ...]:
        if self._fit.names.classes:
            return ("components", "classes", "rates", "waterfall")
        return ("components", "waterfall", "overlap", "settings", "drivers")

    def _for_one_class(self, view: str) -> Fit:
        if self._fit.names.classes:
            raise GapDecompError(
                f"{view} is for a class that is present or absent, and each level of "
                f"{self._fit.names.treatment} is a class here. See by_class() and rates(), or "
                "decompose by a 0/1 column for one level."
            )
        return self._fit

    def _with_recall_gap(self, table: pd.DataFrame, rows: list[int], level: float) -> pd.DataFrame:
        """Without a bootstrap, the ``rows`` that hold a gap in a rate take the one engine's."""
        fit, own = self._fit, self._fit.fitted
        if fit.binary and own is not None and fit.estimates.draws is None:
            gap = rate_gap(own.rows, own.outcome, own.arm == TREATED, "total").tidy(level=level)
            table.iloc[rows, 1:] = gap.iloc[[0] * len(rows), 1:].to_numpy()
        return table

    def _splits(self, level: float) -> tuple[pd.DataFrame, pd.DataFrame]:
        """From ``by_setting()``: its first split and, of several, each setting's part by size."""
        table = self.by_setting(level=level).drop(columns="group")
        split = self._fit.by_setting.value
        settings = split.settings if split and len(split.settings) > 1 else []
        at = [list(table["term"]).index(part_of(name)) for name in settings]
        parts = table.iloc[at].assign(setting=settings)
        return table.head(3), parts.sort_values("estimate", key=lambda v: -abs(v), kind="stable")

    def _largest(self, most: int) -> tuple[pd.DataFrame, list[Any]]:
        """The parts of all the classes if they are few, or else of the ``most`` that add most."""
        shown = list(self._fit.names.classes)
        effect = "baseline + effect" if "baseline" in self._fit.terms else "effect"
        parts = self.by_class().replace({"term": {"effect": effect}})
        if len(shown) > _MOST_SHOWN:
            sizes = parts["estimate"].abs().to_numpy().reshape(len(shown), -1).sum(axis=1)
            shown = [shown[arm] for arm in np.argsort(-sizes, kind="stable")[:most]]
        return parts[parts["class"].isin(shown)], shown

    def _in_class(self, level: float) -> tuple[pd.DataFrame | None, pd.DataFrame | None]:
        """With settings, the recall gap as effect plus selection; and by any that are named."""
        if (split := self._fit.by_setting.value) is None:
            return None, None
        mix = None
        if split.named:
            first, parts = self._splits(level)
            mix = pd.concat([first[1:], parts.head(8)[first.columns]])
        return self.among_treated(level=level), mix

    def _answer(self, level: float) -> list[str]:
        return Phrases(self._fit, level).answer(*self._in_class(level))

    def _brief(self, level: float) -> list[Block]:
        fit, names = self._fit, self._fit.names
        tables = {"": self.tidy(level=level)}
        if names.classes:
            (parts, shown), rates = self._largest(_MOST_SHOWN // 2), self.rates(level=level)
            some = f" of the {len(shown)} classes that add most" * (len(shown) < len(names.classes))
            heading = f"Parts{some}, which may be chance (by_class() has their intervals)"
            tables[heading] = _across(parts)
            tables[f"Rates{some}"] = rates[rates["class"].isin(shown)]
        elif fit.binary and fit.fitted is not None:
            if not fit.fitted.constant:
                heading = "Parts from each kind of error (by_error() has their intervals)"
                tables[heading] = _across(self.by_error())
            tables["Rates"] = self.rates(level=level)
        say = Phrases(fit, level)
        headings = f"The gap in {say.in_class}", "The same gap, described by settings"
        for heading, split in zip(headings, self._in_class(level), strict=True):
            if split is not None:
                tables[heading] = split.assign(term=split["term"].map(in_words))
        direction = Heading(f"The gap, {names.contrast.gap}, and its components", 3)
        return [direction, *starmap(Table, tables.items()), Findings(list(say.reading()))]

    def _figures(self) -> list[Figure]:
        split = self._fit.by_setting.value
        has = {"settings": split and split.named, "drivers": self._fit.drivers.value}
        return [Figure(k, partial(self.plot, kind=k)) for k in self._plots if has.get(k, True)]

    def _details(self, level: float) -> dict[str, pd.DataFrame]:
        fit, names, split = self._fit, self._fit.names, self._fit.by_setting.value
        one, has_rows = not names.classes, fit.fitted is not None
        views = {
            "Rates": (self.rates, has_rows),
            "Misses and false alarms": (self.by_error, has_rows and one and fit.binary),
            "By class": (self.by_class, has_rows and not names.conditions),
            "Interventions": (self.interventions, True),
            "By group": (self.by_group, True),
            "Among the treated": (self.among_treated, one),
            "By setting": (self.by_setting, split and split.named),
        }
        tables = {name: view(level=level) for name, (view, has) in views.items() if has}
        if fit.drivers.value:
            tables["Drivers of selection"] = _shortened(self.drivers(level=level))
        tables["Pooled classes"] = pd.DataFrame({"class": list(names.pooled)})
        turned = self.diagnostics.astype(object).T.rename_axis("(measure)").reset_index()
        return tables | {"Diagnostics": turned}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ClassDecomposition(Decomposition):
    """A gap split into prevalence, effect and selection over many classes. See ``decompose``.

    This is the package's extension of Yu and Elwert's. Without covariates it is Kitagawa's.
    """

    @property
    def pooled(self) -> tuple[Any, ...]:
        """The thin levels that share the class ``(pooled)``."""
        return self._fit.names.pooled


def _with_wilsons(estimates: Estimates, sizes: Array, level: float) -> pd.DataFrame:
    """``tidy()``, in which each estimate that has a size is a rate: not tested, and in range."""
    table = estimates.tidy(level=level)
    at = ~np.isnan(sizes)
    own = (estimates.values[at], estimates.errors[at] ** 2, sizes[at], estimates.dfs[at])
    table.loc[at, _LIMITS] = np.transpose(rate_intervals(*own, level))
    table.loc[at, ["statistic", "p_value"]] = np.nan
    return table


def _across(parts: pd.DataFrame) -> pd.DataFrame:
    lines = pd.Index(parts.iloc[:, 0]).unique()
    values = parts["estimate"].to_numpy().reshape(len(lines), -1)
    return pd.DataFrame(values, lines, parts["term"].unique()).reset_index()


def _shortened(drivers: pd.DataFrame) -> pd.DataFrame:
    if len(drivers) <= _MOST_DRIVERS + 2:
        return drivers
    rest = drivers.iloc[_MOST_DRIVERS:-1]
    others = {"term": f"({len(rest):,} others)", **rest[["focal", "reference", "estimate"]].sum()}
    return pd.concat([drivers.head(_MOST_DRIVERS), pd.DataFrame([others]), drivers.tail(1)])
