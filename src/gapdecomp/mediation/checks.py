"""What the data say against a mediation's models, and against its errors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np
from scipy import special

from gapdecomp._typing import Array
from gapdecomp.diagnostics import Cell, Diagnostic, Weighting, note, thin_cells, warning
from gapdecomp.errors import ModelWarning, SmallSampleWarning
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.intervals import two_sided_p
from gapdecomp.inference.regression import check_support, least_squares
from gapdecomp.inputs.rows import Rows
from gapdecomp.mediation.linear import LinearModel
from gapdecomp.mediation.natural import Change, logistic_normal
from gapdecomp.mediation.natural_fit import NaturalModel
from gapdecomp.mediation.system import Chain, System

_LEVEL = 0.01
_TOO_NARROW = 1.1  # the ratio of robust to classical errors that costs 3 points of coverage
_MATERIAL = 0.4  # the bias, in standard errors, that costs 2 points of coverage
_MANY_COVARIATES = 0.1  # columns per row; there, unadjusted errors are 5% too small
_FEWEST_FREE = 5


def of_linear(
    rows: Rows, model: LinearModel, binary: list[str], cov_type: str, *, drawn: bool
) -> Iterator[Diagnostic]:
    yield from _thin_sides(rows, model.chain)
    if binary:
        wording = (
            "Binary variables ({names}) are fitted linearly, so that direct + indirect = total; "
            "effects on them are changes in probability."
        )
        yield note("binary_fitted_linearly", wording, names=", ".join(binary))
    if cov_type == "nonrobust":
        yield from _unequal_variances(model.system, model.chain.x, drawn=drawn)
    yield from _ignored_interactions(model.system, model.chain)


def of_natural(rows: Rows, model: NaturalModel, terms: Estimates) -> Iterator[Diagnostic]:
    effects = model.effects
    chain = effects.chain
    yield from model.change.extrapolation(rows, chain.x)
    binary = list(compress(chain.mediators, effects.binary))
    yield from _thin_sides(rows, chain, binary if effects.interaction else ())
    yield from _separating_covariates(model.system, chain)
    if not effects.interaction:
        yield from _ignored_interactions(model.system, chain)
    if effects.integrated:
        yield from _misshapen_mediators(model, terms)


def _thin_sides(rows: Rows, chain: Chain, by: Sequence[str] = ()) -> Iterator[Diagnostic]:
    """The rows at each value of x, if it has two; and within them, at each value of any ``by``."""
    x = rows[chain.x]

    def cell(owner: str, chosen: Array, where: str = "") -> Cell:
        weighting = None if rows.weights is None else Weighting(rows.weights[chosen])
        clusters = None if rows.clusters is None or chosen.all() else rows.clusters.codes[chosen]
        return Cell(owner, rows[chain.y][chosen], where, weighting, clusters)

    if len(np.unique(x)) > 2:
        return thin_cells([cell("the sample", np.ones(len(x), bool))], chain.y)
    change = Change.of(rows, chain.x, None)
    parts = {f"{m} = {level:g}": rows[m] == level for m in by for level in np.unique(rows[m])}
    cells = [
        cell(f"{chain.x} = {label}", (x == value) & part, where)
        for value, label in zip((change.start, change.end), change.labels, strict=True)
        for where, part in (parts or {"": True}).items()
    ]
    return thin_cells(cells, chain.y)


def many_covariates(system: System, x: str, *, allowed_for: bool) -> Iterator[Diagnostic]:
    """They can leave little of x, and few degrees of freedom. ``system`` is linear."""
    if not system.covariates:
        return
    values = system.matrix[:, system.x]
    centred = (values - np.average(values, weights=system.weights)) * np.sqrt(system.weights)
    left = system.fits[0].basis[:, system.x]
    yield from check_support(x, centred, left, system.clustering.codes)
    if not allowed_for and system.covariates > _MANY_COVARIATES * len(values):
        yield warning(
            SmallSampleWarning,
            "many_covariates",
            "These errors do not allow for fitting {columns:,} covariate columns to {rows:,} rows, "
            "and may be too small. Set cov_type='HC3', or use the bootstrap.",
            columns=system.covariates,
            rows=len(values),
        )


def _unequal_variances(system: System, x: str, *, drawn: bool) -> Iterator[Diagnostic]:
    """Whether the rows that decide some path are clearly, and materially, the noisier ones."""
    statistics = []
    for fit in system.fits:
        squares = fit.residuals**2
        for pulls in fit.pulls(system.x) ** 2:
            material = pulls @ squares > _TOO_NARROW**2 * pulls.sum() * squares.mean()
            correlation = np.corrcoef(pulls, squares)[0, 1] if material else 0.0
            statistics.append(np.sqrt(len(squares)) * correlation)
    if not max(statistics) > -special.ndtri(_LEVEL / len(statistics)):
        return
    cause = "The residuals' variance changes with {x} or a mediator, so the classical errors "
    if drawn:
        wording = cause + "of steps() and sobel are too small. Set cov_type='HC3'."
        yield note("unequal_variances", wording, x=x)
    else:
        wording = cause + "are too small. Set cov_type='HC3', or use the bootstrap."
        yield warning(ModelWarning, "unequal_variances", wording, x=x)


def _ignored_interactions(system: System, chain: Chain) -> Iterator[Diagnostic]:
    """The mediators whose product with x clearly belongs in y's equation."""
    if len(system.matrix) - system.size <= _FEWEST_FREE:
        return
    level = _LEVEL / system.mediators
    found = [name for k, name in enumerate(chain.mediators) if _product_p_value(system, k) < level]
    if not found:
        return
    if system.y in system.logits:
        wording = (
            "The slope of {y}'s log-odds on {found} changes with {x}, which this model ignores."
        )
    else:
        wording = (
            "The slope of {y} on {found} changes with {x}, which these equations ignore. 'total' "
            "holds, but 'direct' and 'indirect' are not the natural effects."
        )
    wording += " Set interaction=True (--interaction on the command line)."
    values = {"x": chain.x, "y": chain.y, "found": " and ".join(found)}
    yield warning(ModelWarning, "ignored_interaction", wording, **values)


def _product_p_value(system: System, mediator: int) -> float:
    """Of one further regressor, under the larger of its classical and its robust error."""
    fit = system.fits[-1]
    root = np.sqrt(fit.weights)
    product = system.matrix[:, system.x] * system.matrix[:, system.x + 1 + mediator]
    new = system.absorption.within(product) * root
    new -= fit.basis @ (fit.basis.T @ new)
    if new @ new <= 1e-12 * np.sum((product * root) ** 2):
        return 1.0
    new /= np.linalg.norm(new)
    slope = new @ fit.residuals
    residuals = fit.residuals - slope * new
    free = len(new) - system.size - 1
    values = new * residuals / np.maximum(1 - fit.leverage - new**2, 1e-8)
    covariance, df = system.clustering.covariance(values[None], fit.weights)
    error = np.sqrt(max(covariance[0, 0], residuals @ residuals / free, 1e-300))
    return float(two_sided_p(slope / error, min(df, free)))


def _separating_covariates(system: System, chain: Chain) -> Iterator[Diagnostic]:
    wording = (
        "The covariates predict {name} without error in some rows (separation), so {x} is taken to "
        "have no effect on it there."
    )
    for name, kept in zip((*chain.mediators, chain.y), system.determined, strict=True):
        if not kept.all():
            yield note("separation", wording, name=name, x=chain.x)


def _misshapen_mediators(model: NaturalModel, terms: Estimates) -> Iterator[Diagnostic]:
    """Whether taking the mediators as normal clearly, and materially, moves an indirect effect."""
    chain = model.effects.chain
    for x, error in enumerate(terms.select(["indirect_pure", "indirect_total"]).errors):
        bias = _bias(model, x)
        if abs(bias["bias"]) > _MATERIAL * error and bias.p_values[0] < _LEVEL / 2:
            yield warning(
                ModelWarning,
                "misshapen_mediators",
                "The residuals of {mediators} are not normal with one variance at every {x}, and "
                "the effects are biased by that. Transform the mediator, or use link='identity', "
                "which needs only its mean.",
                mediators=" and ".join(chain.mediators),
                x=chain.x,
            )
            return


def _bias(model: NaturalModel, x: int) -> Estimates:
    """Of the indirect effect at ``x``.

    Each row's probability at ``x`` is taken with normal residuals and with its own. The bias is
    how much that difference changes with the row's own x.
    """
    system = model.system
    assert model.effects.nodes is not None
    parameters = model.effects.unpack(model.fitted)
    covariates, own_x, mediators, _ = np.split(
        system.matrix, np.cumsum([system.x, 1, system.mediators]), axis=1
    )
    residuals = model.residuals(system.coefficients)[0].T
    (coefficients,) = parameters.outcome
    (slopes,) = parameters.slopes + x * parameters.products
    observed = covariates @ coefficients[:-1] + x * coefficients[-1] + mediators @ slopes
    centre = observed - residuals @ slopes
    normal = logistic_normal(centre, parameters.spread(x), model.effects.nodes)
    regressors = np.column_stack([np.ones(len(own_x)), residuals, own_x])
    return least_squares(
        normal - special.expit(observed),
        regressors,
        [""] * (regressors.shape[1] - 1) + ["bias"],
        "HC0",
        weights=system.weights,
        clusters=system.clustering.codes,
    ).estimates.select(["bias"])
