"""From a fit's predictions to its bounds, and to the strength of the covariates that it has."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.decomposition.estimator import Estimator, Options
from gapdecomp.decomposition.fit import Fit, FittedRows, fitted_rows
from gapdecomp.decomposition.sample import Names, Sample
from gapdecomp.decomposition.score import UNTREATED, Key, influence, shares_of
from gapdecomp.decomposition.sensitivity.bounds import AVERAGE_EFFECTS, Bias, Bound, Means, Scenario
from gapdecomp.diagnostics import Diagnostic, Diagnostics, note, warning
from gapdecomp.errors import GapDecompError, ModelWarning, listing, quoted, suggestion
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.influence import Clustering
from gapdecomp.inference.jobs import check_jobs, gather
from gapdecomp.inputs import arguments

# The mean of 1 / propensity is at least 1 / the arm's share. An estimate under this part of that
# is not noise, but the work of a few propensities that are far off.
_IMPLAUSIBLE = 0.5


@dataclass(frozen=True)
class Yardstick:
    """One covariate's strength for one term, and the term without it minus the term with it."""

    covariate: str
    term: str
    cf_y: float
    cf_d: float
    rho: float
    change: float

    @classmethod
    def of(
        cls, covariate: str, term: str, change: float, bias: Bias, full: Means, short: Means
    ) -> Yardstick:
        """DoubleML's gain statistics, each in whichever of the term's groups has it larger."""
        left = bias.residual_variances(full)
        explained = np.maximum(bias.residual_variances(short) - left, 0)
        squares = bias.weight_squares(term, short)
        gained = np.maximum(bias.weight_squares(term, full) - squares, 0)
        involved = squares > 0
        largest_change = np.sqrt(explained * gained).sum()
        return cls(
            covariate=covariate,
            term=term,
            cf_y=_largest_share(explained[involved], left[involved]),
            cf_d=_largest_share(gained[involved], squares[involved]),
            rho=float(np.sign(change)) * _largest_share(np.abs([change]), largest_change),
            change=change,
        )


def _largest_share(parts: Array, wholes: Array) -> float:
    """The largest ratio, held to 1."""
    return float((parts / np.where(parts > 0, np.maximum(parts, wholes), 1)).max(initial=0))


def analyse(
    fit: Fit, cf_y: float, cf_d: float, rho: float, benchmark: Any, n_jobs: int | None
) -> tuple[Scenario, dict[str, Bound], tuple[Yardstick, ...], Diagnostics]:
    check_jobs(n_jobs)
    rho = arguments.number(rho, "rho", -1, 1, closed=True)
    scenario = Scenario(_share(cf_y, "cf_y"), _share(cf_d, "cf_d"), rho)
    if fit.names.conditions:
        raise GapDecompError(
            "sensitivity() bounds the unconditional components. Decompose without conditional_on."
        )
    table = fit.table
    terms = (*fit.terms[1:], *(() if fit.names.classes else AVERAGE_EFFECTS))
    # An arm that is constant in the rows at hand need not be so for the rows that are not in it.
    fixed = (UNTREATED,) if fit.untreated_was_set else ()
    bias = Bias(terms, table.cells.arms, fixed, fit.binary)
    means, found = bias_means(table, fit.names, fixed)
    derived = means.derive(bias.define, jackknife=table.keys.clusters is not None)
    bounds = {term: Bound.of(term, fit.estimates, derived) for term in terms}

    yardsticks = []
    if benchmark is not None:
        if isinstance(fit.refit, str):
            raise GapDecompError(f"benchmark= refits without a covariate, but {fit.refit}.")
        sample, options = fit.refit
        dropped = _columns_to_drop(benchmark, sample, set(fit.treated.columns))
        work = partial(_without, sample, options, table, bias)
        refits = gather(work, list(dropped.values()), n_jobs, label="benchmarks", progress=False)
        for name, (values, short, said) in zip(dropped, refits, strict=True):
            wording = "In the refit without {name}: {found}"
            misfits = (one for one in said if one.severity is ModelWarning)
            found += tuple(
                warning(ModelWarning, o.code, wording, name=name, found=o) for o in misfits
            )
            for term in terms:
                change = values[term] - fit.estimates[term]
                yardsticks.append(Yardstick.of(name, term, change, bias, _at(means), short))
    return scenario, bounds, tuple(yardsticks), (*found, *_notes(fit, bounds, scenario, yardsticks))


def _share(value: Any, name: str) -> float:
    share = arguments.number(value, name, 0, 1, closed=True)
    if share == 1:
        raise GapDecompError(f"{name} is a share and must be under 1; 0.03 means 3%.")
    return share


def _at(means: Estimates) -> Means:
    return dict(zip(means.names, means.values[:, None], strict=True))


def bias_means(
    table: FittedRows, names: Names, fixed: Collection[int]
) -> tuple[Estimates, Diagnostics]:
    """The means that ``Bias`` takes. Scores are averaged over the splits."""
    cells, arms = table.cells, table.arm
    bound = max(table.clip, 1e-15)
    clustering = Clustering.of(table.rows)
    predicted = [np.concatenate([own[k][cells[g, k]] for g, k in cells]) for own in table.outcomes]
    squares = ((table.outcome - np.array(predicted)) ** 2).mean(axis=0)
    by_row = np.zeros((len(cells.groups), 3 * len(cells.arms) + 1, len(arms)))
    means: dict[str, float] = {}
    found = []
    for group, rows in enumerate(cells.groups):
        shares = shares_of(table.weights[rows])
        variables = {Key("residual", group): squares[rows]}
        for arm in cells.arms:
            inside = 1.0 * (arms[rows] == arm)
            inverse = 1 / np.clip([own[arm][rows] for own in table.propensities], bound, 1 - bound)
            plain = inside * (inverse**2).mean(axis=0)
            # Scores for the mean of 1 / propensity, on which a model's error has no first effect.
            scores = 2 * inverse.mean(axis=0) - plain
            least = 1 / (shares @ inside)
            if arm not in fixed and shares @ scores < _IMPLAUSIBLE * least:
                found.append(_impossible(names, group, shares @ scores, least))
                scores = plain if shares @ plain > least else 2 * least - inside * least**2
            variables[Key("share", group, arm)] = inside
            variables[Key("observed", group, arm)] = inside * table.outcome[rows]
            variables[Key("inverse", group, arm)] = scores * (arm not in fixed)
        for line, (key, values) in zip(by_row[group], variables.items(), strict=True):
            means[key] = shares @ values
            line[rows] = influence(values, shares)
    by_row *= clustering.in_means(table.rows.group, table.weights)
    df = clustering.df(table.weights)
    values, lines = np.array(list(means.values())), by_row.reshape(len(means), -1)
    return Estimates.of_rows(list(means), values, lines, table.keys, df), tuple(found)


def _impossible(names: Names, group: int, estimate: float, least: float) -> Diagnostic:
    return warning(
        ModelWarning,
        "impossible_weights",
        "In {group}, the mean square of the inverse weights for {treatment} (nu squared) is "
        "estimated at {estimate:.3g} in one arm, where it must be at least {least:.3g}: some "
        "propensities are far off. The weights' own mean square, or that minimum if it is larger, "
        "is used instead, so the bounds are rough. Set clip or trim, or use fewer covariates.",
        group=names.contrast.labels[group],
        treatment=names.treatment,
        estimate=estimate,
        least=least,
    )


def _without(
    sample: Sample, options: Options, table: FittedRows, bias: Bias, dropped: Array
) -> tuple[dict[str, float], Means, Diagnostics]:
    """The terms and the means of a refit on the same rows. The search runs anew."""
    annotations, settings = np.split(~dropped, [len(sample.covariates.names)])
    covariates = sample.covariates.select(annotations)
    features = None
    if sample.features is not None and settings.any():
        features = sample.features.select(settings, set(covariates.terms))
    variances = sample.variances[annotations]
    sample = replace(sample, covariates=covariates, variances=variances, features=features)
    estimator = Estimator.of(sample, options)
    counts = np.bincount(sample.spread(np.arange(len(sample))), table.kept)
    with np.errstate(all="ignore"):  # a failed fit is NaN, which the estimator refuses
        splits = [split for split, _ in estimator.splits(counts)]
    by_split = [estimator.estimands(split.means) for split in splits]
    values = {term: float(np.mean([own[term] for own in by_split])) for term in bias.terms}
    short = replace(fitted_rows(estimator, splits, table.positions), clip=table.clip)
    means, found = bias_means(short, sample.names, bias.fixed)
    return values, _at(means), estimator.diagnostics + found


def _columns_to_drop(
    benchmark: Any, sample: Sample, variables: Collection[str]
) -> dict[str, Array]:
    """Each benchmark's name, and which columns are built on it. An inner list is one benchmark."""
    longest_first = "|".join(map(re.escape, sorted(variables, key=len, reverse=True)))
    pattern = re.compile(rf"(?<![\w.])(?:{longest_first})(?![\w.(=])")
    terms = sample.covariates.terms + (
        [] if sample.features is None else sample.features.matrix.terms
    )
    sources = [
        {term} if term in variables or not variables else {term, *pattern.findall(term)}
        for term in terms
    ]
    known = sorted(set().union(*sources))
    found = {}
    for item in [benchmark] if isinstance(benchmark, str) else _listed(benchmark):
        names = [item] if isinstance(item, str) else _listed(item)
        for name in names:
            if not isinstance(name, str) or name not in known:
                raise GapDecompError(
                    f"benchmark names {quoted(name)}, which is not among the covariates "
                    f"in the models: {listing(known, 10)}." + suggestion(str(name), known)
                )
        found[" + ".join(names)] = np.array([not own.isdisjoint(names) for own in sources])
    return found


def _listed(names: Any) -> list[Any]:
    if isinstance(names, Iterable) and (listed := list(names)):
        return sorted(listed, key=str) if isinstance(names, set | frozenset) else listed
    raise GapDecompError(
        f"benchmark takes a covariate's name or a list of names, not {quoted(names)}."
    )


def _notes(
    fit: Fit, bounds: dict[str, Bound], scenario: Scenario, yardsticks: list[Yardstick]
) -> Iterator[Diagnostic]:
    names = fit.names
    if bounds["selection"].estimate == bounds["selection"].error == 0:
        yield note(
            "selection_assumed",
            "selection is zero by assumption here, not by evidence, so its robustness value is 0. "
            "Its bounds show how much of it could be hidden.",
        )
    if fit.table.constant and not fit.untreated_was_set:
        yield note(
            "constant_arm",
            "{outcome} never varies among the untreated rows, but the bounds allow that it might "
            "for others. If it is fixed by definition, set untreated_outcome in decompose.",
            outcome=names.outcome,
        )
    labels = {
        k: f"average effect for {names.contrast.labels[g]}" for k, g in AVERAGE_EFFECTS.items()
    }
    if cut := [labels.get(t, t) for t, bound in bounds.items() if bound.is_cut(scenario.strength)]:
        yield note(
            "bounds_cut",
            "The bounds of {terms} stop at what a 0/1 outcome allows, whatever the outcomes that "
            "were not seen. The formula alone would go further.",
            terms=cut,
        )
    if not fit.table.kept.all():
        yield note("trimmed", "Every bound describes the rows left after trimming.")
    if strong := dict.fromkeys(own.covariate for own in yardsticks if own.cf_d == 1):
        yield note(
            "benchmark_unbounded",
            "cf_d is 1 for {covariates}, which at least doubles the mean square of the inverse "
            "weights. The formula sets no limit on what another such setting could do.",
            covariates=list(strong),
        )
