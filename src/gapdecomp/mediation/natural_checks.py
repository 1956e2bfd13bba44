"""What the data say against the models behind natural effects."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import special

from gapdecomp._remarks import Remarks
from gapdecomp.diagnostics import Cell, thin_cells
from gapdecomp.errors import ModelWarning
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.regression import least_squares
from gapdecomp.mediation import checks
from gapdecomp.mediation.change import Change
from gapdecomp.mediation.natural import logistic_normal
from gapdecomp.mediation.natural_fit import NaturalFit

_MATERIAL = 0.4  # the bias, in standard errors, that costs 2 points of coverage


def check(fit: NaturalFit, change: Change, remarks: Remarks) -> None:
    chain = fit.chain
    remarks.extend(thin_cells(_cells(fit, change), chain.y))
    models = (*fit.models.mediators, fit.models.outcome)
    for name, model in zip((*chain.mediators, chain.y), models, strict=True):
        if not model.determined.all():
            remarks.note(
                f"The covariates predict {name} without error in some rows (separation), so "
                f"{chain.x} is taken to have no effect on it there."
            )
    if not fit.models.effects.interaction and (found := _interacting(fit)):
        remarks.warn(
            ModelWarning(
                f"The slope of {chain.y}'s log-odds on {' and '.join(found)} changes with "
                f"{chain.x}, which this model ignores. {checks.FIT_THE_INTERACTION}"
            )
        )
    if fit.models.integrated and _misshapen(fit):
        remarks.warn(
            ModelWarning(
                f"The residuals of {' and '.join(chain.mediators)} are not normal with one "
                f"variance at every {chain.x}, and the effects are biased by that. Transform the "
                "mediator, or use link='identity', which needs only its mean."
            )
        )


def _cells(fit: NaturalFit, change: Change) -> list[Cell]:
    """The rows at each of two values of x; with an interaction, also by each binary mediator."""
    rows = fit.rows
    chain = fit.chain
    effects = fit.models.effects
    cell = partial(checks.cell, rows, chain.y)
    if len(np.unique(rows[chain.x])) > 2:
        return [cell("the sample", np.ones(len(rows), bool))]
    pairs = [name for name, binary in zip(chain.mediators, effects.binary, strict=True) if binary]
    cells = []
    for value, label in zip((change.start, change.end), change.labels, strict=True):
        owner = f"{chain.x} = {label}"
        side = rows[chain.x] == value
        if not (effects.interaction and pairs):
            cells.append(cell(owner, side))
            continue
        for name in pairs:
            for level in np.unique(rows[name]):
                cells.append(cell(owner, side & (rows[name] == level), f"{name} = {level:g}"))
    return cells


def _interacting(fit: NaturalFit) -> list[str]:
    """The linear equations' test, on the least-squares problem that the logit solves."""
    outcome = fit.models.outcome
    weights, residuals = outcome.linearised()
    matrix = np.column_stack([outcome.design.matrix, residuals])
    found = checks.interacting(replace(fit.system, matrix=matrix, weights=weights))
    return [fit.chain.mediators[k] for k in found]


def _misshapen(fit: NaturalFit) -> bool:
    """Whether taking the mediators as normal clearly, and materially, moves an indirect effect."""
    for x, term in enumerate(("indirect_pure", "indirect_total")):
        bias = _bias(fit, x)
        material = abs(bias["bias"]) > _MATERIAL * fit.terms.select([term]).errors[0]
        if material and bias.tidy()["p_value"].iloc[0] < checks.LEVEL / 2:
            return True
    return False


def _bias(fit: NaturalFit, x: int) -> Estimates:
    """Of the indirect effect at ``x``.

    Each row's probability at ``x`` is taken with normal residuals and with its own. The bias is
    how much that difference changes with the row's own x.
    """
    models = fit.models
    outcome = models.outcome
    assert models.effects.nodes is not None
    parameters = models.effects.unpack(models.fitted())
    covariates = outcome.design.matrix[:, : outcome.x]
    own_x = outcome.design.matrix[:, outcome.x]
    mediators = np.column_stack([model.response for model in models.mediators])
    residuals = np.column_stack([model.linearised()[1] for model in models.mediators])
    (coefficients,) = parameters.outcome
    (slopes,) = parameters.slopes + x * parameters.products
    observed = covariates @ coefficients[:-1] + x * coefficients[-1] + mediators @ slopes
    centre = observed - residuals @ slopes
    normal = logistic_normal(centre, parameters.spread(x), models.effects.nodes)

    regressors = np.column_stack([np.ones(len(own_x)), residuals, own_x])
    return least_squares(
        normal - special.expit(observed),
        regressors,
        [""] * (regressors.shape[1] - 1) + ["bias"],
        "HC0",
        weights=fit.system.weights,
        clusters=fit.system.clusters,
        jackknife=fit.system.cluster_jackknife,
    ).estimates.select(["bias"])
