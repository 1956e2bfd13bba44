"""The result of ``dispersion``, and the analyses that start from its table."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from gapdecomp import limits
from gapdecomp._remarks import Remarks
from gapdecomp._typing import Seed
from gapdecomp.diagnostics import warnings_in
from gapdecomp.errors import GapDecompError, IdentificationError
from gapdecomp.geometry import mediations, placebo, regressions
from gapdecomp.geometry.jackknife import Jackknife
from gapdecomp.geometry.measures import CENTROIDS
from gapdecomp.geometry.prototypes import prototype_floors
from gapdecomp.geometry.regressions import Across, Regression
from gapdecomp.geometry.study import Study
from gapdecomp.geometry.two_way import TWO_WAY
from gapdecomp.inference.bootstrap import Bootstrap
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.jobs import root_seed
from gapdecomp.inference.regression import COV_TYPES as REGRESSION_ERRORS
from gapdecomp.inference.regression import STATSMODELS_CLUSTER
from gapdecomp.inputs import arguments
from gapdecomp.inputs.groups import Contrast
from gapdecomp.mediation.fit import COV_TYPES
from gapdecomp.mediation.result import Mediation
from gapdecomp.results.base import Contrasted, Inferred, Result
from gapdecomp.results.blocks import Block, Findings, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GAPS = ["similarity_gap", "floor_gap_pooled", "floor_gap_balanced"]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Dispersion(Inferred, Contrasted):
    """Within-group similarity by attribute. See ``dispersion``.

    ``tidy()`` and ``params`` are those of ``regress()``; ``nobs`` counts images.
    """

    _study: Study
    _contrast: Contrast
    _table: pd.DataFrame
    _skipped: pd.DataFrame
    _cov_type: str = "HC3"  # a pickle that lacks this keeps the released errors and placebo

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        state.pop("_jackknife", None)
        return state

    @cached_property
    def _jackknife(self) -> Jackknife:
        return Jackknife(self._study)

    def _across(self) -> Across:
        """Each analysis repeats the table's warnings in its summary."""
        remarks = Remarks(warnings_in(self.diagnosed))
        return Across(self.table, self._jackknife, self._contrast, self._facts, remarks)

    def _errors(self, cov_type: str | None, others: Sequence[str], released: str = "HC3") -> str:
        if cov_type is None:
            return TWO_WAY if self._cov_type == TWO_WAY else released
        arguments.choice(cov_type, "cov_type", (TWO_WAY, *others))
        return cov_type

    def _emit(self, result: Result) -> None:
        """Issue the warnings that ``dispersion`` has not issued already."""
        for caution in result.warnings:
            if caution not in self.warnings:
                warnings.warn(caution, stacklevel=3)

    @property
    def table(self) -> pd.DataFrame:
        """One row per usable attribute: cell sizes, typicality, similarities and floors."""
        return self._table.copy()

    @property
    def skipped(self) -> pd.DataFrame:
        """The attributes left out, each with its reason."""
        return self._skipped.copy()

    @property
    def estimates(self) -> Estimates:
        """The terms of ``tidy()``."""
        return self.regress().estimates

    @property
    def _labels(self) -> dict[str, str]:
        focal = self._contrast.labels[1]
        gap = self._contrast.gap
        labels = {"similarity_gap": f"similarity gap: {gap}", "typicality": "typicality"}
        if self._study.typicality is None:
            labels["typicality"] += f": P({focal} | attribute) \N{MINUS SIGN} P({focal})"
        return labels | {f"floor_gap_{c}": f"floor gap, {c}: {gap}" for c in CENTROIDS}

    def regress(
        self, formula: str = "similarity_gap ~ typicality", cov_type: str | None = None
    ) -> Regression:
        """Least squares on ``table``.

        Parameters
        ----------
        formula : str
            In the columns of ``table``.
        cov_type : str, optional
            The default errors, ``"two_way"``, allow for the clusters (or images) that attributes
            share. ``"HC3"`` and the paper's ``"nonrobust"`` take the attributes to be independent.

        Returns
        -------
        Regression

        Raises
        ------
        FormulaError
            If the formula lacks a side.
        DataError
            If it names a column that the table lacks.
        IdentificationError
            If there are too few attributes, or a predictor is constant or collinear across them.
        GapDecompError
            If ``cov_type`` is unknown.

        Examples
        --------
        >>> import gapdecomp
        >>> df, vectors = gapdecomp.datasets.simulate_cooking(4000, vectors=True)
        >>> df = df.assign(stove=df["kind"] == "stove", grill=df["kind"] == "grill")
        >>> names = ["cooking", "outdoors", "kitchen", "stove", "grill"]
        >>> result = gapdecomp.dispersion(vectors, df, group="gender", attributes=names)
        >>> result.regress("floor_gap_pooled ~ typicality").params.round(2).to_dict()
        {'Intercept': -0.05, 'typicality': 0.34}
        """
        cov_type = self._errors(cov_type, REGRESSION_ERRORS)
        return regressions.regress(self._across(), formula, cov_type, self._labels)

    def stacked(self, *, cov_type: str | None = None) -> Regression:
        """The floor regression under both centroids, with interactions.

        Parameters
        ----------
        cov_type : {"two_way", "cluster"}, optional
            ``"two_way"`` by default. The paper's ``"cluster"`` is by attribute alone.

        Returns
        -------
        Regression
            An interaction with ``balanced`` is the balanced centroid's slope minus the pooled
            one's.

        Raises
        ------
        IdentificationError
            If there are too few attributes, or a predictor is constant or collinear across them.
        GapDecompError
            If ``cov_type`` is unknown.

        Examples
        --------
        >>> import gapdecomp
        >>> df, vectors = gapdecomp.datasets.simulate_cooking(4000, vectors=True)
        >>> df = df.assign(stove=df["kind"] == "stove", grill=df["kind"] == "grill")
        >>> names = ["cooking", "outdoors", "kitchen", "stove", "grill"]
        >>> result = gapdecomp.dispersion(vectors, df, group="gender", attributes=names)
        >>> result.stacked().params.index[-2:].tolist()
        ['typicality:balanced', 'similarity_gap:balanced']
        """
        cov_type = self._errors(cov_type, [STATSMODELS_CLUSTER], STATSMODELS_CLUSTER)
        return regressions.stacked(self._across(), cov_type)

    def tradeoff(self, *, cov_type: str | None = None) -> Regression:
        """Each group's change in floor under balancing, against typicality.

        Parameters
        ----------
        cov_type : {"two_way", "cluster"}, optional
            ``"two_way"`` by default. The paper's ``"cluster"`` is by attribute alone.

        Returns
        -------
        Regression
            A line for each group. Its ``table`` has the changes.

        Raises
        ------
        IdentificationError
            If there are too few attributes, or a predictor is constant or collinear across them.
        GapDecompError
            If ``cov_type`` is unknown.

        Examples
        --------
        >>> import gapdecomp
        >>> df, vectors = gapdecomp.datasets.simulate_cooking(4000, vectors=True)
        >>> df = df.assign(stove=df["kind"] == "stove", grill=df["kind"] == "grill")
        >>> names = ["cooking", "outdoors", "kitchen", "stove", "grill"]
        >>> result = gapdecomp.dispersion(vectors, df, group="gender", attributes=names)
        >>> result.tradeoff().table.columns.tolist()
        ['attribute', 'typicality', 'change_reference', 'change_focal']
        """
        cov_type = self._errors(cov_type, [STATSMODELS_CLUSTER], STATSMODELS_CLUSTER)
        axis = self._labels["typicality"]
        return regressions.tradeoff(self._across(), cov_type, self._contrast.labels, axis)

    def mediate(
        self,
        centroid: str = "pooled",
        bootstrap: int = 1000,
        resample: str | None = None,
        rng: Seed = 0,
        n_jobs: int | None = None,
        *,
        cov_type: str | None = None,
        progress: bool = False,
    ) -> Mediation:
        """How much of typicality's effect on the floor gap runs through the similarity gap.

        Parameters
        ----------
        centroid : {"pooled", "balanced"}
        bootstrap : int
            The number of draws, for percentile intervals; 0 gives the delta method's errors.
        resample : {"attributes", "images"}, optional
            By default the draws come from the paths' joint distribution under two-way errors.
            ``"attributes"`` redraws the table's rows, as the paper does; ``"images"`` redraws
            images (or clusters) and rebuilds the table.
        rng : int, Generator or None
        n_jobs : int, optional
            Workers, as in joblib. It does not change the result.
        cov_type : str, optional
            As in ``regress``. It serves ``steps()`` and ``bootstrap=0``. Any but ``"two_way"``
            takes the attributes to be independent, and so makes ``resample="attributes"`` the
            default.
        progress : bool
            Show a bar on stderr.

        Returns
        -------
        Mediation

        Raises
        ------
        IdentificationError
            If there are too few attributes, or too few draws succeed.
        GapDecompError
            If an option is unknown or out of range.

        References
        ----------
        Baron and Kenny's linear equations, as Vachuska applies them.

        Examples
        --------
        >>> import gapdecomp
        >>> df, vectors = gapdecomp.datasets.simulate_cooking(4000, vectors=True)
        >>> df = df.assign(stove=df["kind"] == "stove", grill=df["kind"] == "grill")
        >>> names = ["cooking", "outdoors", "kitchen", "stove", "grill"]
        >>> result = gapdecomp.dispersion(vectors, df, group="gender", attributes=names)
        >>> result.mediate("balanced").params.index.tolist()
        ['a', 'b', 'direct', 'indirect', 'total', 'proportion_mediated']
        """
        arguments.choice(centroid, "centroid", CENTROIDS)
        cov_type = self._errors(cov_type, COV_TYPES)
        resampling = Bootstrap.read(bootstrap, "percentile", rng, n_jobs, progress)
        scheme = _scheme(resample, cov_type)
        result = mediations.mediate(self._across(), centroid, cov_type, scheme, resampling)
        self._emit(result)
        return result

    def erased(
        self,
        bootstrap: int = 1000,
        resample: str | None = None,
        rng: Seed = 0,
        n_jobs: int | None = None,
        *,
        cov_type: str | None = None,
        progress: bool = False,
    ) -> mediations.ErasedShares:
        """The share of the direct and of the indirect effect that balancing removes.

        Each is 1 - balanced / pooled, and may lie outside [0, 1]. The draws are those of
        ``mediate`` with the same arguments.

        Parameters
        ----------
        bootstrap, resample, rng, n_jobs, cov_type, progress
            As in ``mediate``. Give at most one of ``resample`` and ``cov_type``.

        Returns
        -------
        ErasedShares

        Raises
        ------
        IdentificationError
            If there are too few attributes, or too few draws succeed.
        GapDecompError
            If ``bootstrap`` is 0, both ``resample`` and ``cov_type`` are given, or an option is
            unknown.

        Examples
        --------
        >>> import gapdecomp
        >>> df, vectors = gapdecomp.datasets.simulate_cooking(4000, vectors=True)
        >>> df = df.assign(stove=df["kind"] == "stove", grill=df["kind"] == "grill")
        >>> names = ["cooking", "outdoors", "kitchen", "stove", "grill"]
        >>> result = gapdecomp.dispersion(vectors, df, group="gender", attributes=names)
        >>> result.erased().params.index.tolist()
        ['direct_share', 'indirect_share']
        """
        scheme = _scheme(resample, self._errors(cov_type, COV_TYPES))
        if resample and cov_type:
            raise GapDecompError("erased() takes resample or cov_type: each chooses the draws.")
        resampling = Bootstrap.read(bootstrap, "percentile", rng, n_jobs, progress)
        result = mediations.erased(self._across(), scheme, resampling)
        self._emit(result)
        return result

    def placebo(
        self,
        shuffles: int = 200,
        rng: Seed = 0,
        n_jobs: int | None = None,
        *,
        shuffle: str | None = None,
        cov_type: str | None = None,
        progress: bool = False,
    ) -> placebo.Placebo:
        """Repeat the regressions with the groups shuffled, and typicality at its real values.

        Parameters
        ----------
        shuffles : int
        rng : int, Generator or None
        n_jobs : int, optional
            Workers, as in joblib. It does not change the result.
        shuffle : {"people", "within"}, optional
            By default, ``"people"``, clusters (or images) swap groups once for all attributes.
            ``"within"`` shuffles each attribute's afresh.
        cov_type : str, optional
            As in ``regress``.
        progress : bool
            Show a bar on stderr.

        Returns
        -------
        Placebo

        Raises
        ------
        IdentificationError
            If there are too few attributes, or under two shuffles can be used.
        GapDecompError
            If an option is unknown or out of range.

        Examples
        --------
        >>> import gapdecomp
        >>> df, vectors = gapdecomp.datasets.simulate_cooking(4000, vectors=True)
        >>> df = df.assign(stove=df["kind"] == "stove", grill=df["kind"] == "grill")
        >>> names = ["cooking", "outdoors", "kitchen", "stove", "grill"]
        >>> result = gapdecomp.dispersion(vectors, df, group="gender", attributes=names)
        >>> result.placebo(shuffles=5).draws.shape
        (5, 7)
        """
        count = arguments.count(shuffles, "shuffles", low=2, high=limits.DRAWS)
        if shuffle is None:
            shuffle = "people" if self._cov_type == TWO_WAY else "within"
        arguments.choice(shuffle, "shuffle", list(placebo.SHUFFLES))
        cov_type = self._errors(cov_type, REGRESSION_ERRORS)
        typicality = self._table["typicality"].to_numpy()
        work = placebo.Shuffles(self._study, typicality, shuffle, root_seed(rng), cov_type)
        return placebo.run(self._across(), work, count, n_jobs, progress)

    def prototypes(self, k: int | Sequence[int] = (1, 2, 4), *, rng: Seed = 0) -> pd.DataFrame:
        """Held-out floors with k prototypes per attribute, from spherical k-means.

        Parameters
        ----------
        k : int or list of int
        rng : int, Generator or None

        Returns
        -------
        DataFrame
            Columns ``attribute, k, floor_focal, floor_reference, floor_gap``.

        Raises
        ------
        IdentificationError
            If an attribute has too few images for ``k`` prototypes.
        GapDecompError
            If a ``k`` is not a positive whole number.

        Examples
        --------
        >>> import gapdecomp
        >>> df, vectors = gapdecomp.datasets.simulate_cooking(4000, vectors=True)
        >>> df = df.assign(stove=df["kind"] == "stove", grill=df["kind"] == "grill")
        >>> names = ["cooking", "outdoors", "kitchen", "stove", "grill"]
        >>> result = gapdecomp.dispersion(vectors, df, group="gender", attributes=names)
        >>> result.prototypes(k=2)["attribute"].tolist()
        ['cooking', 'outdoors', 'kitchen', 'stove', 'grill']
        """
        sizes = [
            arguments.count(size, "k", low=1) for size in (k if isinstance(k, Sequence) else [k])
        ]
        return prototype_floors(self._study, sizes, root_seed(rng))

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the similarity gap against typicality, with the attributes named.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default, a new figure that is sized to fit the labels.

        Returns
        -------
        matplotlib Axes

        Raises
        ------
        IdentificationError
            If there are under four attributes, or typicality is constant.

        Examples
        --------
        >>> import gapdecomp
        >>> df, vectors = gapdecomp.datasets.simulate_cooking(4000, vectors=True)
        >>> df = df.assign(stove=df["kind"] == "stove", grill=df["kind"] == "grill")
        >>> names = ["cooking", "outdoors", "kitchen", "stove", "grill"]
        >>> result = gapdecomp.dispersion(vectors, df, group="gender", attributes=names)
        >>> ax = result.plot()
        """
        return self.regress().plot(ax)

    def _brief(self, level: float) -> list[Block]:
        try:
            fit = self.regress()
        except IdentificationError as error:
            shown = self._table[["attribute", "typicality", *_GAPS]]
            return [Table(f"No regression. {error}", shown)]
        reference, focal = self._contrast.labels
        meaning = (
            f"A positive slope means that the more typical an attribute is of {focal}, the more "
            f"alike its {focal} images are, compared with its {reference} images. Adjusted R² is "
            f"{fit.rsquared_adj:.3f}."
        )
        errors = regressions.describe_errors(self._cov_type, self._jackknife)
        return [
            Table(f"similarity_gap ~ typicality, {errors}", fit.tidy(level=level)),
            Findings([meaning]),
        ]

    def _details(self, level: float) -> list[Table]:
        tables = [Table("By attribute", self.table)]
        if len(self._skipped):
            tables.append(Table("Skipped", self.skipped))
        return tables


def _scheme(resample: str | None, cov_type: str) -> str | None:
    """What to resample; None for draws from the two-way distribution."""
    if resample is None:
        return None if cov_type == TWO_WAY else "attributes"
    arguments.choice(resample, "resample", list(mediations.SCHEMES))
    return resample
