"""Typicality's effect on the floor gap through the similarity gap; and a placebo for its paths."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from gapdecomp._typing import Array, Axes
from gapdecomp.diagnostics import Diagnostics, note
from gapdecomp.errors import GapDecompError, IdentificationError
from gapdecomp.geometry.measures import CENTROIDS
from gapdecomp.geometry.regressions import TWO_WAY, Across, AcrossEstimates
from gapdecomp.geometry.study import Study
from gapdecomp.inference.bootstrap import Bootstrap, Resampler, inference_fact
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.folds import fixed_stream
from gapdecomp.inference.influence import as_matrix, by_name
from gapdecomp.inference.intervals import two_sided_p
from gapdecomp.inference.jobs import batches, gather, stream
from gapdecomp.inputs import arguments
from gapdecomp.inputs.groups import Contrast
from gapdecomp.inputs.ids import RowKeys
from gapdecomp.mediation import linear
from gapdecomp.mediation.result import Mediation, with_intervals
from gapdecomp.mediation.system import Chain, System
from gapdecomp.results import plots
from gapdecomp.results.base import Contrasted, Estimated, Result
from gapdecomp.results.blocks import Block, Findings

_SERVED = "the gap in how well one prompt serves the least typical images"
WORDS = Chain("typicality", ("the gap in how alike the images are",), _SERVED)
_PATHS = ("b", "direct", "indirect")
_TESTED = ("a", *(f"{path}_{centroid}" for centroid in CENTROIDS for path in _PATHS))
_IS_B = np.array([term.startswith("b") for term in _TESTED])
_SCHEMES = {
    "attributes": "approximate bootstrap of attributes, as if they shared no images",
    "images": "approximate bootstrap of images or clusters, with the attributes held fixed",
}


def fit_paths(across: Across) -> AcrossEstimates:
    """``a``, and ``b_*``, ``direct_*`` and ``total_*`` for each centroid."""
    terms = {}
    for centroid in CENTROIDS:
        floor = {f"floor_gap_{centroid}": 1}
        both = across.equation(floor, "typicality", "similarity_gap").terms
        terms[f"b_{centroid}"] = both["similarity_gap"]
        terms[f"direct_{centroid}"] = both["typicality"]
        terms[f"total_{centroid}"] = across.equation(floor, "typicality").terms["typicality"]
    a = across.equation({"similarity_gap": 1}, "typicality").terms["typicality"]
    return across.estimates({"a": a, **terms})


def _effects(centroid: str, paths: Mapping[str, Array]) -> dict[str, Array]:
    """The total is its own regression's, so that it has the same error as in ``steps()``."""
    a, b, direct = paths["a"], paths[f"b_{centroid}"], paths[f"direct_{centroid}"]
    effects = linear.products(WORDS, a[:, None], b[:, None], direct)
    return linear.with_proportion(effects | {"total": paths[f"total_{centroid}"]})


def _system(table: pd.DataFrame, centroid: str, cov_type: str = "HC0") -> System:
    values = table[["typicality", "similarity_gap", f"floor_gap_{centroid}"]].to_numpy()
    ones = np.ones(len(table))
    return System(np.c_[ones, values - values.mean(axis=0)], 1, 1, ones, cov_type)


def mediate(across: Across, centroid: str, resample: str | None, plan: Bootstrap) -> Mediation:
    paths, effects = fit_paths(across), partial(_effects, centroid)
    chain = Chain("typicality", ("similarity_gap",), f"floor_gap_{centroid}")
    system, steps = _system(across.table, centroid, across.cov_type), None
    if across.cov_type == TWO_WAY:
        slopes = paths.select([f"total_{centroid}", "a", f"direct_{centroid}", f"b_{centroid}"])
        steps = linear.step_labels(chain), [slopes]
        terms = replace(paths.derive(effects), df=float(paths.dfs.min()))
    else:
        # Attributes share images, so they are not rows by which results could be combined.
        keys = RowKeys(across.table.index, None, None, None)
        terms = linear.LinearModel(chain, system).terms(keys).without_rows()
    terms = analytic = linear.without_empty_proportion(terms, system)
    drawn, scheme, failed = _draw(across, paths, resample, plan)
    if plan.draws:
        terms = linear.with_draws(terms, effects(drawn), "percentile")
    if steps and not resample:  # draws from a known covariance do not improve on it
        withheld = np.isnan(terms.covariance)
        terms = replace(terms, covariance=np.where(withheld, np.nan, analytic.covariance))
    facts = {"Inference": inference_fact(terms, f"delta method on {across.errors}", scheme, None)}
    if steps and resample and plan.draws:
        facts["Steps"] = across.errors
    geometry = (
        "Part of the mediation is geometry: b > 0, and balancing erasing the direct effect but not "
        "the indirect one, are expected of any data. The empirical finding is the slope a."
    )
    title = f"Mediation of typicality's effect, with the {centroid} centroid as the prompt"
    about = across.about(title, facts, note("geometry", geometry), *failed)
    about |= {"_chain": chain, "_words": WORDS, "_cov_type": across.cov_type}
    return Mediation(**about, _estimates=paths.behind(terms, effects), _system=system, _steps=steps)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ErasedShares(Estimated):
    """How much of each effect a balanced centroid removes. See ``Dispersion.erased``.

    The terms are ``direct_share`` and ``indirect_share``, and ``nobs`` counts attributes.
    """

    def _answer(self, level: float) -> list[str]:
        share = with_intervals(self._estimates, level, ".0%")
        return [
            f"Of typicality's effect on {_SERVED}, weighting the groups equally in that prompt "
            f"erases {share['direct_share']} of the direct part, and {share['indirect_share']} of "
            f"the part that runs through {WORDS.mediators[0]}."
        ]


def erased(across: Across, resample: str | None, plan: Bootstrap) -> ErasedShares:
    paths = fit_paths(across)
    if not plan.draws:
        raise GapDecompError("erased() has no analytic errors; set bootstrap, say to 1000.")
    drawn, scheme, failed = _draw(across, paths, resample, plan)
    shares = paths.derive(_shares).with_draws(as_matrix(_shares(drawn)), "percentile")
    for effect in ("direct", "indirect"):
        shares = shares.as_ratio(f"{effect}_share", _effects("pooled", drawn)[effect])
    uncertain = np.compress(np.isnan(shares.errors), shares.names).tolist()
    said = "A direct_share near 1 and an indirect_share near 0 are geometry, and no finding."
    if uncertain:
        said += " No error is given for {names}, whose pooled effect changes sign between draws."
    title = "Shares of the effects erased by a balanced centroid"
    facts = {"Inference": inference_fact(shares, "", scheme, None)}
    about = across.about(title, facts, note("geometry", said, names=uncertain), *failed)
    return ErasedShares(**about, _estimates=shares)


def _shares(paths: Mapping[str, Array]) -> dict[str, Array]:
    pooled, balanced = (_effects(centroid, paths) for centroid in CENTROIDS)
    return {f"{name}_share": 1 - balanced[name] / pooled[name] for name in ("direct", "indirect")}


def _draw(
    across: Across, paths: Estimates, resample: str | None, plan: Bootstrap
) -> tuple[dict[str, Array], str, Diagnostics]:
    """The ``paths`` in each replicate; how those were drawn; and a warning if any failed."""
    if resample is None and across.cov_type == TWO_WAY:
        return by_name(paths.names, _simulated(paths, plan)), f"simulation from {across.errors}", ()
    resample = arguments.choice(resample or "attributes", "resample", list(_SCHEMES))
    if not plan.draws:
        return {}, "", ()
    study = across.study
    statistic, resampler = partial(_refitted, across.table), Resampler(len(across.table))
    if resample == "images":
        if not study.images.held_out:
            raise GapDecompError(
                "resample='images' needs floors='held_out': an image's copies would pull an "
                "in-sample centroid toward it."
            )
        statistic = partial(_remeasured, study)
        resampler = Resampler(len(study.group), study.images.units, study.group)
    cause = "too few distinct attributes, or a cell with fewer than two clusters"
    draws, failed = plan.run(statistic, resampler, cause=cause)
    return by_name(paths.names, draws), _SCHEMES[resample], failed


def _simulated(paths: Estimates, plan: Bootstrap) -> Array:
    """Correlated normal draws give the ranks, and each path takes evenly spaced quantiles of its
    own t distribution. So its percentile interval is its regression's, whatever the seed."""
    scale = np.where(paths.errors > 0, paths.errors, 1)
    roots, axes = np.linalg.eigh(paths.covariance / np.outer(scale, scale))
    root = (axes * np.sqrt(np.maximum(roots, 0))) @ axes.T
    normal = stream(plan.seed).standard_normal((plan.draws, len(scale))) @ root
    levels = (normal.argsort(axis=0).argsort(axis=0) + 0.5) / plan.draws
    return np.asarray(paths.values + paths.errors * special.stdtrit(paths.dfs, levels))


def _refitted(table: pd.DataFrame, counts: Array) -> Array:
    """The paths, in the order of ``fit_paths``, with each attribute counted so many times."""
    slopes = []
    for centroid in CENTROIDS:
        (_, a), (_, direct, b) = (own.T for own in _system(table, centroid).coefficients(counts))
        slopes += [b, direct, direct + a * b]
    return np.column_stack([a, *slopes])


def _remeasured(study: Study, counts: Array) -> Array:
    once = np.ones((1, len(study.attributes)))
    return np.vstack([_refitted(study.table(row), once) for row in counts])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Placebo(Result, Contrasted):
    """Each estimate beside its spread when the groups do not differ. See ``Dispersion.placebo``."""

    _contrast: Contrast | None
    _observed: Array
    _p_values: Array
    _shuffled: Array  # by shuffle, then estimates and their own tests' p-values, then term

    @property
    def draws(self) -> pd.DataFrame:
        """The estimates of each shuffle."""
        return pd.DataFrame(self._shuffled[:, 0].copy(), columns=list(_TESTED))

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """Columns ``term, estimate, placebo_mean, placebo_low, placebo_high, p_value``, and
        ``rejection_rate``: how often the usual test rejects at ``1 - level`` among the shuffles.

        Shuffling changes the cells' sizes, and so the estimates' spread. ``p_value`` therefore
        ranks an effect's t statistic among the shuffles', and not its estimate.
        """
        arguments.number(level, "level", 0, 1)
        values, p_values = self._shuffled.transpose(1, 0, 2)
        low, high = np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=0)
        spread = {"placebo_mean": values.mean(axis=0), "placebo_low": low, "placebo_high": high}
        tests = {"p_value": self._p_values, "rejection_rate": (p_values < 1 - level).mean(axis=0)}
        return pd.DataFrame({"term": _TESTED, "estimate": self._observed, **spread, **tests})

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the effects of typicality beside the range of their shuffles."""
        names = {"placebo_low": "conf_low", "placebo_high": "conf_high"}
        ax, table = plots.axes(ax), self.tidy()[~_IS_B].rename(columns=names)
        plots.forest(ax, table, table["term"])
        title = "Estimates (points) and 95% of their shuffles (lines)"
        return plots.label(ax, title, "per unit of typicality")

    def _answer(self, level: float) -> list[str]:
        a = self.tidy(level=level).iloc[0]
        return [
            "The gap in how alike each group's images are has a slope on typicality of "
            f"{a.estimate:+.3g}. Against {len(self._shuffled):,} shuffles of the groups, p is "
            f"{a.p_value:.2g}; the usual test finds a slope in {a.rejection_rate:.0%} of them."
        ]

    def _brief(self, level: float) -> list[Block]:
        reading = [
            "The terms are those of mediate(), and a is that slope. b_pooled and b_balanced are "
            "positive by geometry; the others should reject at about the nominal rate.",
            "Typicality keeps its real values. Shuffled cells can be more even than the real ones, "
            "and their range then narrow: judge by p_value.",
        ]
        return [*super()._brief(level), Findings(reading)]


def placebo(across: Across, count: int, n_jobs: int | None, progress: bool) -> Placebo:
    observed, work = _tested(across), partial(_shuffles, across)
    parts = gather(work, batches(count), n_jobs, label="shuffles", progress=progress)
    shuffled = np.array([one for part in parts for one in part if np.isfinite(one).all()])
    if len(shuffled) < 2:
        raise IdentificationError("Too few shuffles left two clusters in a cell. Raise min_cell.")
    facts = {"Shuffles": f"{len(shuffled):,} usable of {count:,}", "Inference": across.errors}
    title = "Placebo: groups shuffled between people, once for all attributes"
    p_values = permutation_p(evidence(*observed), evidence(*shuffled.transpose(1, 0, 2)))
    about = across.about(title, facts)
    return Placebo(**about, _observed=observed[0], _p_values=p_values, _shuffled=shuffled)


def _tested(across: Across) -> Array:
    """The estimates of ``_TESTED``, above their p-values. The indirect effect has Sobel's test."""
    paths = fit_paths(across)
    found = dict(zip(paths.names, np.c_[paths.values, paths.errors, paths.dfs], strict=True))
    a, of_a, _ = found["a"]
    for centroid in CENTROIDS:
        b, of_b, _ = found[f"b_{centroid}"]
        found[f"indirect_{centroid}"] = np.array([a * b, np.hypot(a * of_b, b * of_a), np.inf])
    values, errors, df = np.array([found[term] for term in _TESTED]).T
    return np.array([values, two_sided_p(values / errors, df)])


def _shuffles(real: Across, numbers: range) -> list[Array]:
    """Those that can be analysed. The cells change, and each attribute keeps its typicality."""
    usable, typicality = [], real.table["typicality"].to_numpy()
    for number in numbers:
        study = real.study.shuffled(fixed_stream(number), typicality)
        if study.attributes and (table := study.table()).notna().all(axis=None):
            with suppress(IdentificationError):
                usable.append(_tested(replace(real, table=table, study=study)))
    return usable


def evidence(values: Array, p_values: Array) -> Array:
    """A score that orders effects as their t statistics do. b is not zero, so it stays itself."""
    signed = -np.sign(values) * np.log(np.maximum(p_values, np.finfo(float).tiny))
    return np.where(_IS_B, values, signed)


def permutation_p(observed: Array, shuffled: Array) -> Array:
    tail = np.minimum((shuffled >= observed).sum(axis=0), (shuffled <= observed).sum(axis=0))
    return np.asarray(np.minimum(1, 2 * (tail + 1) / (len(shuffled) + 1)))
