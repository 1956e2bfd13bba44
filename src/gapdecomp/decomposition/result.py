"""The result of ``decompose``."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from gapdecomp._remarks import Remarks
from gapdecomp.decomposition import figures, views, wording
from gapdecomp.decomposition.drivers import shortened
from gapdecomp.decomposition.fit import Fit
from gapdecomp.decomposition.headline import headline
from gapdecomp.decomposition.sample import Names
from gapdecomp.decomposition.sensitivity.analysis import analyse
from gapdecomp.decomposition.sensitivity.result import Sensitivity
from gapdecomp.diagnostics import notes_in
from gapdecomp.errors import GapDecompError
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inputs import arguments
from gapdecomp.inputs.groups import Contrast
from gapdecomp.results import plots
from gapdecomp.results.base import Contrasted, Inferred
from gapdecomp.results.blocks import Block, Facts, Figure, Findings, Heading, Table
from gapdecomp.results.summary import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PLOTS = ("components", "waterfall", "overlap", "settings", "drivers")
_SPLITS = ("total", "composition", "within")
_MOST_PARTS = 8


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Decomposition(Inferred, Contrasted):
    """A gap split into baseline, prevalence, effect and selection. See ``decompose``.

    The views return data frames; those with errors have the columns of ``tidy()``.
    """

    _fit: Fit

    @property
    def fit(self) -> Fit:
        """What other analyses build on. Only its ``predictions()`` is public."""
        return self._fit

    @property
    def estimates(self) -> Estimates:
        """The terms of ``tidy()``. Those of two results can be subtracted and stacked."""
        return self._fit.estimates.select(self._fit.terms)

    @property
    def _names(self) -> Names:
        return self._fit.names

    @property
    def _contrast(self) -> Contrast:
        return self._names.contrast

    @property
    def added_terms(self) -> tuple[str, ...]:
        """The steps and products that the search added to the models, in the order found."""
        return self._fit.added

    def rates(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each group's recall and false-alarm rate, with Wilson's intervals.

        With ``untreated_outcome`` no false alarms are counted, and their rows are left out.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            Columns ``group, class, rate, n, estimate, conf_low, conf_high``. For an outcome that is
            not 0/1, ``rate`` is ``"mean"``.

        Raises
        ------
        GapDecompError
            If ``level`` is not between 0 and 1, or release 0.1 pickled the result.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(5000)
        >>> result = gapdecomp.decompose("correct ~ cooking | gender", df, covariates="outdoors")
        >>> result.rates()[["group", "rate", "estimate"]].round(2)
            group         rate  estimate
        0    male       recall      0.64
        1  female       recall      0.87
        2    male  false_alarm      0.12
        3  female  false_alarm      0.07
        """
        return views.rates(self._fit, level)

    def by_class(self, *, level: float = 0.95) -> pd.DataFrame:
        """What the rows without the class (0) and with it (1) add to each component.

        The ``effect`` rows sum to baseline plus effect. A ``prevalence`` row measures its class
        against the reference group's average, so it is not zero even for a class that is never
        missed. ``by_error()`` gives the parts due to misses.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            ``class``, then the columns of ``tidy()``.

        Raises
        ------
        GapDecompError
            If the decomposition is conditional, or release 0.1 pickled it.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(5000)
        >>> result = gapdecomp.decompose("correct ~ cooking | gender", df, covariates="outdoors")
        >>> result.by_class().query("term == 'selection'")["estimate"].round(2).tolist()
        [-0.01, -0.08]
        """
        return views.by_class(self._fit, level)

    def by_error(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each term of a binary outcome, as a part from misses plus a part from false alarms.

        A conditional decomposition has this for the total only.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            ``error``, then the columns of ``tidy()``.

        Raises
        ------
        GapDecompError
            If the outcome is not 0/1, or release 0.1 pickled the result.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(5000)
        >>> result = gapdecomp.decompose("correct ~ cooking | gender", df, covariates="outdoors")
        >>> result.by_error().query("term == 'selection'")[["error", "estimate"]].round(2)
                  error  estimate
        4        misses     -0.08
        9  false_alarms     -0.01
        """
        return views.by_error(self._fit, level)

    def by_setting(self, *, level: float = 0.95) -> pd.DataFrame:
        """The recall gap, as ``composition`` (different settings) plus ``within`` (the rest).

        This is Kitagawa's symmetric decomposition, and is descriptive: a setting may merely reveal
        the group. ``composition[NAME]`` is one setting's part. Each kind has a part too, measured
        against the mean of the kinds, and its ``share`` and ``recall`` in each group. ``general``
        is the composition that the groups' images without the class would give, and
        ``class_specific`` what is left of it.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            The columns of ``tidy()``, and ``group``: either group, or ``"difference"``.

        Raises
        ------
        GapDecompError
            If ``decompose`` was given no settings.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(5000)
        >>> result = gapdecomp.decompose("correct ~ cooking | gender", df, settings="kind")
        >>> result.by_setting()[["term", "estimate"]].round(2).head(3)
                  term  estimate
        0        total     -0.23
        1  composition     -0.12
        2       within     -0.11
        """
        return views.by_setting(self._fit, level)

    def interventions(self, *, level: float = 0.95) -> pd.DataFrame:
        """The gap left after each step in turn; the classifier itself is held fixed.

        ``random_assignment`` assigns the class at random within each group, ``equal_prevalence``
        then gives the reference group the focal group's prevalence, and under ``no_class`` nobody
        has it. In a conditional decomposition the first two act within levels of the conditions.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            The columns of ``tidy()``, and the component that each step ``removes``.

        Raises
        ------
        GapDecompError
            If ``level`` is not between 0 and 1.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(5000)
        >>> result = gapdecomp.decompose("correct ~ cooking | gender", df, covariates="outdoors")
        >>> result.interventions()[["term", "estimate"]].round(2)
                        term  estimate
        0           observed     -0.06
        1  random_assignment      0.03
        2   equal_prevalence     -0.03
        3           no_class     -0.03
        """
        return views.interventions(self._fit, level)

    def by_group(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each group's mean outcome, untreated mean, prevalence, average effect and Cov(D, effect).

        The last row is the Jackson reduction: how much of the gap goes if the reference group
        draws its treatments at random from the focal group's.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            The columns of ``tidy()``, and ``group``: either group, or ``"difference"``.

        Raises
        ------
        GapDecompError
            If ``level`` is not between 0 and 1.

        References
        ----------
        Yu and Elwert (2025), doi:10.1214/24-AOAS1990.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(5000)
        >>> result = gapdecomp.decompose("correct ~ cooking | gender", df, covariates="outdoors")
        >>> result.by_group().query("term == 'prevalence'")[["group", "estimate"]].round(2)
                group  estimate
        6        male      0.16
        7      female      0.45
        8  difference     -0.29
        """
        return views.by_group(self._fit, level)

    def among_treated(self, *, level: float = 0.95) -> pd.DataFrame:
        """The gap among rows that have the class (the recall gap): effect plus selection.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            The columns of ``tidy()``, for ``total``, ``effect`` and ``selection``.

        Raises
        ------
        GapDecompError
            If ``level`` is not between 0 and 1.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(5000)
        >>> result = gapdecomp.decompose("correct ~ cooking | gender", df, covariates="outdoors")
        >>> result.among_treated()["estimate"].round(2).tolist()
        [-0.23, -0.05, -0.18]
        """
        terms = {f"treated:{name}": name for name in ("total", "effect", "selection")}
        return views.view(self._fit, terms, level)

    def drivers(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each covariate's part in each group's Cov(D, effect), largest difference first.

        ``estimate`` is focal minus reference, and sums to the unconditional selection component.
        The parts come from a linear model; ``(remainder)`` is what it misses. A setting's part is
        what it adds to the annotations'. The 50 largest annotations have analytic errors, unless
        they have over 200 columns, or the outcome model or its predictions are your own.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            A row for each covariate column: its ``focal`` and ``reference`` parts, and the columns
            of ``tidy()`` for their difference.

        Raises
        ------
        GapDecompError
            If ``decompose`` was given no covariates.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(5000)
        >>> result = gapdecomp.decompose("correct ~ cooking | gender", df, covariates="outdoors")
        >>> result.drivers()["term"].tolist()
        ['outdoors', '(remainder)']
        """
        if self._fit.attribution is None:
            raise GapDecompError(
                "drivers() attributes selection to covariates, and there are none."
            )
        return self._fit.attribution.value.tidy(level)

    def sensitivity(
        self,
        *,
        cf_y: float = 0.03,
        cf_d: float = 0.03,
        rho: float = 1.0,
        benchmark: Any = None,
        n_jobs: int | None = None,
    ) -> Sensitivity:
        """How far a setting that was not measured could move each component.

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

        Returns
        -------
        Sensitivity

        Raises
        ------
        GapDecompError
            If a share is outside [0, 1), the decomposition is conditional or from a pickle of
            release 0.1, or ``benchmark`` names no covariate or needs models that cannot be
            refitted.

        References
        ----------
        Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis's bound on omitted-variable bias.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(5000)
        >>> result = gapdecomp.decompose("correct ~ cooking | gender", df, covariates="outdoors")
        >>> bounds = result.sensitivity(cf_y=0.03, cf_d=0.03).tidy().set_index("term")
        >>> bounds.loc["selection", ["lower", "upper"]].round(2).tolist()
        [-0.12, -0.06]
        """
        return analyse(
            self._fit,
            self._title,
            self._facts,
            Remarks(self.diagnosed),
            cf_y,
            cf_d,
            rho,
            benchmark,
            n_jobs,
        )

    @property
    def diagnostics(self) -> pd.DataFrame:
        """Per group: cell sizes, the models' fit, clipping, effective sample sizes and balance."""
        return self._fit.diagnostics.table.copy()

    def balance(self) -> pd.DataFrame:
        """Treated minus untreated covariate means in SDs, before and after inverse weighting.

        Returns
        -------
        DataFrame
            A row for each group and covariate column.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(5000)
        >>> result = gapdecomp.decompose("correct ~ cooking | gender", df, covariates="outdoors")
        >>> result.balance().columns.tolist()
        ['group', 'covariate', 'before', 'after']
        """
        return self._fit.diagnostics.balance.copy()

    def plot(self, ax: Axes | None = None, *, kind: str = "components") -> Axes:
        """Draw one kind of figure, with 95% intervals.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default, a new figure that is sized to fit the labels.
        kind : {"components", "waterfall", "overlap", "settings", "drivers"}
            ``"waterfall"`` draws the interventions, and ``"overlap"`` the propensities.

        Returns
        -------
        matplotlib Axes

        Raises
        ------
        GapDecompError
            If ``kind`` is unknown, or needs settings or covariates that were not given.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(5000)
        >>> result = gapdecomp.decompose("correct ~ cooking | gender", df, covariates="outdoors")
        >>> ax = result.plot(kind="waterfall")
        """
        arguments.choice(kind, "kind", PLOTS)
        if kind == "waterfall":
            return figures.waterfall(plots.axes(ax), self.interventions(), self._names)
        if kind == "overlap":
            return figures.overlap(plots.axes(ax), self._fit.diagnostics.histograms, self._names)
        if kind == "settings":
            table = self.by_setting()
            return figures.settings(plots.axes(ax), table, self._names)
        if kind == "drivers":
            table = shortened(self.drivers())
            return figures.drivers(plots.axes(ax), table, self._names)
        return figures.components(plots.axes(ax), self.tidy(), self._names)

    @property
    def _has_rates(self) -> bool:
        return self._fit.correct_value is not None

    def _brief(self, level: float) -> list[Block]:
        table = self.tidy(level=level)
        blocks: list[Block] = []
        errors = None
        if self._has_rates:
            rates = self.rates(level=level)
            errors = self.by_error(level=level)
            blocks += [Table("Rates", rates), Findings(wording.rates(rates, self._fit))]
        blocks += [Table("", table), Findings(wording.components(table, errors, self._fit))]
        if self._fit.settings is not None:
            settings = self.by_setting(level=level)
            shown = settings[settings["term"].isin(_SPLITS)]
            if len(parts := views.single_settings(settings)) > 1:
                largest = parts.loc[parts["estimate"].abs().nlargest(_MOST_PARTS).index]
                shown = pd.concat([shown, settings.loc[largest.index]])
            heading = f"The gap among rows with {self._names.treatment}"
            blocks.append(Table(heading, shown.drop(columns="group")))
            blocks.append(Findings(wording.settings(settings, self._names)))
        return blocks

    def _summary(self, facts: Facts, level: float) -> Summary:
        opening = headline(self._fit, level)
        brief = self._brief(level)
        said = [text for block in brief if isinstance(block, Findings) for text in block.sentences]
        blocks: list[Block] = [
            Heading(facts.title),
            Findings(opening),
            self._cautions,
            Facts("", facts.entries),
            *(block for block in brief if isinstance(block, Table)),
            Findings([text for text in (*said, *notes_in(self.diagnosed)) if text not in opening]),
        ]
        return Summary.in_order(facts.title, facts.entries, blocks)

    def _page(self, level: float) -> list[Block]:
        return self._findings_first(headline(self._fit, level), level)

    def _figures(self) -> list[Figure]:
        absent = {"settings": self._fit.settings is None, "drivers": self._fit.attribution is None}
        kinds = [kind for kind in PLOTS if not absent.get(kind)]
        return [Figure(kind, partial(self.plot, kind=kind)) for kind in kinds]

    def _details(self, level: float) -> list[Table]:
        fit = self._fit
        recent = fit.counts is not None
        available: dict[str, tuple[Callable[..., pd.DataFrame], bool]] = {
            "Rates": (self.rates, recent),
            "Misses and false alarms": (self.by_error, self._has_rates),
            "By class": (self.by_class, recent and not fit.names.conditions),
            "Interventions": (self.interventions, True),
            "By group": (self.by_group, True),
            "Among the treated": (self.among_treated, True),
            "By setting": (self.by_setting, fit.settings is not None),
        }
        tables = [Table(name, view(level=level)) for name, (view, has) in available.items() if has]
        if fit.attribution is not None:
            tables.append(Table("Drivers of selection", shortened(self.drivers(level=level))))
        return [*tables, self._diagnostics_table]

    @property
    def _diagnostics_table(self) -> Table:
        turned = self.diagnostics.astype(object).T.rename_axis("(measure)").reset_index()
        return Table("Diagnostics", turned)
