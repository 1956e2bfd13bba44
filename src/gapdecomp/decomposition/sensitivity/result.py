"""The result of ``Decomposition.sensitivity``."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from gapdecomp.decomposition.sample import Names
from gapdecomp.decomposition.sensitivity import figures, wording
from gapdecomp.decomposition.sensitivity.benchmarks import Yardstick
from gapdecomp.decomposition.sensitivity.bias import AVERAGE_EFFECTS
from gapdecomp.decomposition.sensitivity.bounds import LOWER, UPPER, Bound, Scenario
from gapdecomp.errors import GapDecompError
from gapdecomp.inputs import arguments
from gapdecomp.inputs.groups import Contrast
from gapdecomp.results import plots
from gapdecomp.results.base import Contrasted, Result
from gapdecomp.results.blocks import Block, Findings, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BENCHMARKS = ["covariate", "term", "group", "cf_y", "cf_d", "rho", "change", "lower", "upper"]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Sensitivity(Result, Contrasted):
    """How far an unmeasured setting could move each component. See ``Decomposition.sensitivity``.

    References
    ----------
    The omitted-variable bound of Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis. Its extension
    to the components is this package's.

    Examples
    --------
    >>> import gapdecomp
    >>> df = gapdecomp.datasets.simulate_cooking(5000)
    >>> result = gapdecomp.decompose("correct ~ cooking | gender", df, covariates="outdoors")
    >>> selection = result.sensitivity().tidy().set_index("term").loc["selection"]
    >>> bool(selection["lower"] < selection["estimate"] < selection["upper"] < 0)
    True
    """

    _names: Names
    _scenario: Scenario
    _bounds: dict[str, Bound]
    _yardsticks: tuple[Yardstick, ...]

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """One row for each component. The total is not affected, and has none.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            ``lower`` and ``upper`` are the bounds on each ``term``'s ``estimate``, and ``conf_low``
            and ``conf_high`` their one-sided limits. ``robustness_value`` is the ``cf_y = cf_d`` at
            which a bound reaches zero, and ``robustness_value_conf`` that at which a limit does; 1
            means that none does.

        Raises
        ------
        GapDecompError
            If ``level`` is not between 0.5 and 1.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(5000)
        >>> result = gapdecomp.decompose("correct ~ cooking | gender", df, covariates="outdoors")
        >>> result.sensitivity().tidy()["term"].tolist()
        ['baseline', 'prevalence', 'effect', 'selection']
        """
        return self._table(self._components, level).drop(columns="group")

    def by_group(self, *, level: float = 0.95) -> pd.DataFrame:
        """The bounds on each group's average effect of the class.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            The columns of ``tidy()``, and ``group``.

        Raises
        ------
        GapDecompError
            If ``level`` is not between 0.5 and 1, or the class has many levels.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(5000)
        >>> result = gapdecomp.decompose("correct ~ cooking | gender", df, covariates="outdoors")
        >>> result.sensitivity().by_group()["group"].tolist()
        ['male', 'female']
        """
        if not self._has_groups:
            raise GapDecompError(
                f"by_group() bounds the average effect of one class, and {self._names.treatment} "
                "has several. Decompose one class against the rest."
            )
        return self._table(list(AVERAGE_EFFECTS), level)

    @property
    def benchmarks(self) -> pd.DataFrame:
        """The strength of each covariate in ``benchmark=``, for each term and average effect.

        ``cf_y``, ``cf_d`` and ``rho`` are as in DoubleML's ``sensitivity_benchmark``; a component
        has the larger of its groups' shares. ``change`` is the term without the covariate minus
        the term with it. ``lower`` and ``upper`` are the bounds at those shares and the scenario's
        ``rho``.
        """
        rows = []
        for own in self._yardsticks:
            strength = Scenario(own.cf_y, own.cf_d, self._scenario.rho).strength
            ends = [self._bounds[own.term].end(side, strength) for side in (LOWER, UPPER)]
            labels = self._labels(own.term).values()
            rows.append([own.covariate, *labels, own.cf_y, own.cf_d, own.rho, own.change, *ends])
        return pd.DataFrame(rows, columns=_BENCHMARKS)

    @property
    def statement(self) -> str:
        """A sentence to quote: selection's bounds, 95% limits and robustness values."""
        return self._statement(0.95)

    def plot(self, ax: Axes | None = None, *, term: str = "selection") -> Axes:
        """Draw the contours of the bound nearer to zero, with the scenario and any benchmarks.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default, a new figure.
        term : str
            A component.

        Returns
        -------
        matplotlib Axes

        Raises
        ------
        GapDecompError
            If there is no such component.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(5000)
        >>> result = gapdecomp.decompose("correct ~ cooking | gender", df, covariates="outdoors")
        >>> ax = result.sensitivity(benchmark="outdoors").plot()
        """
        arguments.choice(term, "term", self._components)
        if isinstance(ax, str):
            raise GapDecompError(f"The first argument is an Axes. Did you mean term={ax!r}?")
        return figures.contours(
            plots.axes(ax), term, self._bounds[term], self._scenario, self._measured(term)
        )

    @property
    def _contrast(self) -> Contrast:
        return self._names.contrast

    @property
    def _components(self) -> list[str]:
        return [term for term in self._bounds if term not in AVERAGE_EFFECTS]

    @property
    def _has_groups(self) -> bool:
        return AVERAGE_EFFECTS.keys() <= self._bounds.keys()

    def _measured(self, term: str) -> list[Yardstick]:
        return [own for own in self._yardsticks if own.term == term]

    def _labels(self, term: str) -> dict[str, Any]:
        if term in AVERAGE_EFFECTS:
            group = self._names.contrast.labels[AVERAGE_EFFECTS[term]]
            return {"term": "average_effect", "group": group}
        return {"term": term, "group": "difference"}

    def _table(self, terms: list[str], level: float) -> pd.DataFrame:
        arguments.number(level, "level", 0.5, 1)
        strength = self._scenario.strength
        rows = []
        for term in terms:
            bound = self._bounds[term]
            rows.append(
                {
                    **self._labels(term),
                    "estimate": bound.estimate,
                    "lower": bound.end(LOWER, strength),
                    "upper": bound.end(UPPER, strength),
                    "conf_low": bound.end(LOWER, strength, level),
                    "conf_high": bound.end(UPPER, strength, level),
                    "robustness_value": bound.robustness(self._scenario.rho),
                    "robustness_value_conf": bound.robustness(self._scenario.rho, level),
                }
            )
        return pd.DataFrame(rows)

    def _statement(self, level: float) -> str:
        return wording.statement(self._bounds["selection"], self._scenario, self._names, level)

    def _brief(self, level: float) -> list[Block]:
        blocks: list[Block] = [Table("", self.tidy(level=level))]
        sentences = [self._statement(level)]
        if self._yardsticks:
            blocks.append(Table("Benchmarks", self.benchmarks))
        for own in self._measured("selection"):
            sentences.append(wording.compared(own, self._bounds["selection"], self._scenario.rho))
        return [*blocks, Findings(sentences)]

    def _details(self, level: float) -> list[Table]:
        tables = [Table("By group", self.by_group(level=level))] if self._has_groups else []
        return tables + ([Table("Benchmarks", self.benchmarks)] if self._yardsticks else [])
