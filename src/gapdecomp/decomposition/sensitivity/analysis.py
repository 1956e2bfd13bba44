"""From a fitted decomposition to its sensitivity."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.decomposition.fit import OLD_PICKLE, Fit
from gapdecomp.decomposition.sensitivity import wording
from gapdecomp.decomposition.sensitivity.benchmarks import Yardstick, columns_to_drop
from gapdecomp.decomposition.sensitivity.bias import AVERAGE_EFFECTS, Bias, Means
from gapdecomp.decomposition.sensitivity.bounds import Bound, Scenario
from gapdecomp.decomposition.sensitivity.means import Predicted
from gapdecomp.decomposition.sensitivity.refit import Refitter
from gapdecomp.decomposition.sensitivity.result import Sensitivity
from gapdecomp.diagnostics import warnings_in
from gapdecomp.errors import GapDecompError, ModelWarning
from gapdecomp.inference.jobs import check_jobs, gather
from gapdecomp.inputs import arguments


def analyse(
    fit: Fit,
    title: str,
    facts: Mapping[str, str],
    remarks: Remarks,
    cf_y: float,
    cf_d: float,
    rho: float,
    benchmark: Any,
    n_jobs: int | None,
) -> Sensitivity:
    """``title``, ``facts`` and ``remarks`` are the decomposition's, and are left unchanged."""
    check_jobs(n_jobs)
    scenario = Scenario(
        _share(cf_y, "cf_y"), _share(cf_d, "cf_d"), arguments.number(rho, "rho", -1, 1, closed=True)
    )
    if fit.names.conditions:
        raise GapDecompError(
            "sensitivity() bounds the unconditional components. Decompose without conditional_on."
        )
    if fit.basis is None or fit.nuisance is None or fit.estimates.influence is None:
        raise GapDecompError(OLD_PICKLE)
    basis = fit.basis
    nuisance = fit.nuisance
    # An arm that is constant in the rows at hand need not be so for the rows that are not in it.
    fixed = basis.constant_arms if fit.untreated_was_set else ()
    terms = [term for term in fit.terms if term != "total"]
    if not fit.names.classes:
        terms += AVERAGE_EFFECTS
    bias = Bias(tuple(terms), basis.cells.arms, fixed, fit.binary)
    predicted = Predicted(
        basis, fit.names, fixed, nuisance.kept, nuisance.propensities, nuisance.outcomes
    )

    own = Remarks()
    means = predicted.estimates(fit.estimates.influence.keys, own)
    derived = means.derive(bias.define, jackknife=basis.clustering.jackknife)
    bounds = {term: Bound.of(term, fit.estimates, derived) for term in terms}
    measured = () if benchmark is None else _measure(benchmark, fit, predicted, bias, n_jobs, own)
    yardsticks = tuple(measured)
    for caution in own.cautions:
        warnings.warn(caution, stacklevel=3)
    said = Remarks(warnings_in([*remarks, *own]))
    for text in wording.notes(fit, bounds, scenario, yardsticks):
        said.note(text)
    return Sensitivity(
        nobs=fit.nobs,
        _title=f"Sensitivity of the {title[:1].lower()}{title[1:]}",
        _facts={**facts, **wording.facts(fit, scenario)},
        diagnosed=said,
        _names=fit.names,
        _scenario=scenario,
        _bounds=bounds,
        _yardsticks=yardsticks,
    )


def _share(value: Any, name: str) -> float:
    share = arguments.number(value, name, 0, 1, closed=True)
    if share == 1:
        raise GapDecompError(f"{name} is a share and must be under 1; 0.03 means 3%.")
    return share


def _measure(
    benchmark: Any, fit: Fit, predicted: Predicted, bias: Bias, n_jobs: int | None, remarks: Remarks
) -> Iterator[Yardstick]:
    refitter = predicted.basis.refitter
    if isinstance(refitter, str):
        raise GapDecompError(f"benchmark= refits without a covariate, but {refitter}.")
    full = predicted.means(remarks)
    dropped = columns_to_drop(benchmark, refitter, set(fit.treated.columns))
    work = partial(_without, refitter, predicted)
    refits = gather(work, list(dropped.values()), n_jobs, label="benchmarks", progress=False)
    for name, (values, short, said) in zip(dropped, refits, strict=True):
        for caution in said.cautions:
            if isinstance(caution, ModelWarning):
                remarks.warn(ModelWarning(f"In the refit without {name}: {caution}"))
        for term in bias.terms:
            change = values[term] - fit.estimates[term]
            yield Yardstick.of(name, term, change, bias, full, short)


def _without(
    refitter: Refitter, predicted: Predicted, dropped: Array
) -> tuple[dict[str, float], Means, Remarks]:
    """The estimands and the means of one refit, and what it had to say."""
    said = Remarks()
    refitted = refitter.without(dropped, predicted.kept, said)
    again = replace(predicted, propensities=refitted.propensities, outcomes=refitted.outcomes)
    return refitted.values, again.means(said), said
