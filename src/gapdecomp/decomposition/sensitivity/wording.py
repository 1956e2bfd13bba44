"""What the bounds say, and what they do not."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from gapdecomp.decomposition.fit import Fit
from gapdecomp.decomposition.sample import Names
from gapdecomp.decomposition.sensitivity.benchmarks import Yardstick
from gapdecomp.decomposition.sensitivity.bias import AVERAGE_EFFECTS
from gapdecomp.decomposition.sensitivity.bounds import SIDES, Bound, Scenario

LIMITS = (
    "The bounds are what a setting of that strength could do, not evidence that there is none "
    "stronger: the data cannot say how strong it is. They say nothing of covariates that the class "
    "itself changes, of wrong labels or of wrong models. The total is not affected, and the "
    "components cannot all be at their lower, or their upper, bounds at once.",
    "conf_low and conf_high are each one-sided, so with no unmeasured setting they are narrower "
    "than the decomposition's own interval.",
)


def facts(fit: Fit, scenario: Scenario) -> dict[str, str]:
    how = fit.inference
    if fit.estimates.draws is not None:
        how = (
            f"standard errors from {len(fit.estimates.draws):,} bootstrap draws for the estimates, "
            "and influence functions for the bias"
        )
        if fit.names.cluster:
            how += f"; clustered by {fit.names.cluster}"
    return {
        "Inference": f"{how}; one-sided at each end",
        "Scenario": f"cf_y = {scenario.cf_y:g}, cf_d = {scenario.cf_d:g}, rho = {scenario.rho:g}",
    }


def statement(bound: Bound, scenario: Scenario, names: Names, level: float) -> str:
    """Selection's bounds and robustness values, in one sentence."""
    lower, upper = (bound.end(side, scenario.strength) for side in SIDES)
    low, high = (bound.end(side, scenario.strength, level) for side in SIDES)
    aligned = "" if abs(scenario.rho) == 1 else f", with |rho| = {abs(scenario.rho):g}"
    return (
        f"An unmeasured setting that accounted for up to {_percent(scenario.cf_y)} of the residual "
        f"variance of {names.outcome} and {_percent(scenario.cf_d)} of the mean square of the "
        f"inverse weights for {names.treatment} in each group{aligned} could move selection from "
        f"{bound.estimate:.3g} to between {lower:.3g} and {upper:.3g} (one-sided "
        f"{100 * level:g}% limits {low:.3g} and {high:.3g}){_robustness(bound, scenario, level)}."
    )


def _robustness(bound: Bound, scenario: Scenario, level: float) -> str:
    point = bound.robustness(scenario.rho)
    limit = bound.robustness(scenario.rho, level)
    if point == 0:
        return ""
    if point == 1:
        text = "; no such setting could bring selection to zero"
    else:
        text = f"; it would need {_percent(point)} of both to bring selection to zero"
    if limit == 0:
        return f"{text}, though the limits include zero with no such setting at all"
    if limit < 1:
        return f"{text}, and at {_percent(limit)} of both the limits would include zero"
    return text


def _percent(share: float) -> str:
    return f"{np.format_float_positional(100 * share, 3, fractional=False, trim='-')}%"


def compared(yardstick: Yardstick, bound: Bound, rho: float) -> str:
    """What a setting as strong as a measured one could do to selection."""
    strength = Scenario(yardstick.cf_y, yardstick.cf_d, rho).strength
    lower, upper = (bound.end(side, strength) for side in SIDES)
    reach = f"between {lower:.3g} and {upper:.3g}" if np.isfinite(lower) else "at all"
    return (
        f"Leaving out {yardstick.covariate} changes selection by {yardstick.change:+.3g}. Another "
        f"setting as strong (cf_y = {yardstick.cf_y:.2g}, cf_d = {yardstick.cf_d:.2g}) could put "
        f"it anywhere {reach}."
    )


def notes(
    fit: Fit, bounds: Mapping[str, Bound], scenario: Scenario, yardsticks: Sequence[Yardstick]
) -> Iterator[str]:
    assert fit.basis is not None
    assert fit.nuisance is not None
    names = fit.names
    if bounds["selection"].estimate == bounds["selection"].error == 0:
        yield (
            "selection is zero by assumption here, not by evidence, so its robustness value is 0. "
            "Its bounds show how much of it could be hidden."
        )
    if fit.basis.constant_arms and not fit.untreated_was_set:
        yield (
            f"{names.outcome} never varies among the untreated rows, but the bounds allow that it "
            "might for others. If it is fixed by definition, set untreated_outcome in decompose."
        )
    if cut := [_label(t, names) for t, bound in bounds.items() if bound.is_cut(scenario.strength)]:
        yield (
            f"The bounds of {', '.join(cut)} stop at what a 0/1 outcome allows, whatever the "
            "outcomes that were not seen. The formula alone would go further."
        )
    if not fit.nuisance.kept.all():
        yield "Every bound describes the rows left after trimming."
    if strong := dict.fromkeys(own.covariate for own in yardsticks if own.cf_d == 1):
        yield (
            f"cf_d is 1 for {', '.join(strong)}, which at least doubles the mean square of the "
            "inverse weights. The formula sets no limit on what another such setting could do."
        )
    if yardsticks:
        yield (
            "A benchmark's strength is itself an estimate, and is only what the covariate adds to "
            "the others. Its bounds use the scenario's rho, not its own."
        )
    yield from LIMITS


def _label(term: str, names: Names) -> str:
    if term in AVERAGE_EFFECTS:
        return f"the average effect for {names.contrast.labels[AVERAGE_EFFECTS[term]]}"
    return term
