"""A fit for each group beside the reference, and the covariance that their shared rows give."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from gapdecomp._typing import Array
from gapdecomp.decomposition.estimator import Options
from gapdecomp.decomposition.fit import Fit, fit_rows
from gapdecomp.decomposition.groups.result import GroupDecompositions
from gapdecomp.decomposition.result import Decomposition
from gapdecomp.decomposition.sample import Question
from gapdecomp.decomposition.score import ARMS, TREATED
from gapdecomp.diagnostics import Diagnostic, note
from gapdecomp.errors import IdentificationError, LimitError
from gapdecomp.inference.bootstrap import Bootstrap
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.simultaneous import Family, collect
from gapdecomp.inputs.rows import Rows
from gapdecomp.results.groups import Parts, not_identified
from gapdecomp.results.trends import trends


def decompose_each(
    samples: Mapping[str, Rows],
    question: Question,
    reference: Any,
    options: Options,
    resampling: Bootstrap,
) -> Parts[GroupDecompositions]:
    """By model, every group against the reference. The ``samples`` differ only in their outcome."""
    try:
        pairs = fit_groups(samples, question, reference, options, resampling)
    except (IdentificationError, LimitError) as error:
        return Parts(("model",), {}, dict.fromkeys(samples, not_identified(error)))
    return Parts.run(
        ("model",),
        list(samples),
        lambda model: joined(samples[model], question, reference, pairs.within(model)),
    )


def fit_groups(
    samples: Mapping[str, Rows],
    question: Question,
    reference: Any,
    options: Options,
    resampling: Bootstrap,
) -> Parts[Decomposition]:
    """The fits by model and group, all shared out at once."""
    rows = next(iter(samples.values()))
    others, zero = rows.against(reference)
    if shortage := _shortage(rows, question, zero):
        raise IdentificationError(
            f"The reference {rows.levels[zero]} is too thin. {shortage} Choose another."
        )
    keys = [(model, rows.levels[code]) for model in samples for code in others]
    fit = partial(_fit_pair, samples, question, zero, options, resampling)
    sent: Parts[Any] = Parts.run(("model", "group"), keys, fit, resampling)
    return sent.map(lambda own: _refittable(*own))


def _refittable(result: Decomposition, refit: Any) -> Decomposition:
    return Decomposition.of(replace(result.fit, refit=refit), result.diagnosed)


def _fit_pair(
    samples: Mapping[str, Rows],
    question: Question,
    zero: int,
    options: Options,
    resampling: Bootstrap,
    key: tuple[str, Any],
) -> tuple[Decomposition, Any] | Diagnostic:
    """The result and, beside it, what refits it, which a result loses when a worker pickles it."""
    model, group = key
    rows = samples[model]
    code = rows.levels.index(group)
    if shortage := _shortage(rows, question, code):
        return shortage
    pair = rows.pair(code, zero)
    fit = fit_rows(pair, question, resampling.seed, options, resampling)
    result = Decomposition.of(fit, pair.diagnostics)
    return result, result.fit.refit


def _shortage(rows: Rows, question: Question, code: int) -> Diagnostic | None:
    own = rows.take(rows.group == code)
    counts = own.count(own[question.treatment].astype(np.intp), len(ARMS))
    count, needed = counts.min(), question.min_cell
    which = f"{'with' if counts.argmin() == TREATED else 'without'} {question.treatment}"
    if question.classes:
        count, needed, which = counts.sum(), len(ARMS) * needed, "in all"
    wording = "It has {count} row(s) {which}, and needs {needed}."
    found = note("too_thin", wording, count=int(count), which=which, needed=needed)
    return found if count < needed else None


def joined(
    rows: Rows, question: Question, reference: Any, parts: Parts[Decomposition]
) -> GroupDecompositions:
    """One result from the groups' own."""
    fits = [part.fit for part in parts.fitted.values()]
    facts = {"Weights": rows.weights_name} if rows.weights_name else {}
    for name in ("Models", "Inference"):  # the clip or the degrees of freedom may differ
        texts = list(dict.fromkeys(fit.facts[name] for fit in fits))
        facts[name] = f"{texts[0]} (for the first group)" if texts[1:] else "".join(texts)
    facts["Intervals"] = f"simultaneous over the {len(fits)} group(s), for each term"
    found = []
    if pooled := [group for group, part in parts.fitted.items() if part.fit.names.pooled]:
        wording = (
            "Thin classes were pooled for {groups}, in each pair of groups separately. A group's "
            "own summary names them."
        )
        found.append(note("pooled_in_pairs", wording, groups=pooled))
    if not all(fit.table.kept.all() for fit in fits):
        found.append(
            note("trimmed", "Each group's terms describe the rows that its trimming left.")
        )
    seen, kept = np.zeros((2, len(rows.frame)), bool)
    for fit in fits:
        seen[fit.table.positions] = True
        kept[fit.table.positions[fit.table.kept]] = True
    trimmed = int((seen & ~kept).sum())
    formula = f"{question.outcome} ~ {question.treatment} | {rows.crossing.values.name}"
    families = _families(rows, fits) if fits else {}
    codes = [str(rows.levels.index(group)) for group in parts.fitted]
    by_bin = {
        (term,): own.estimates.select(dict(zip(own.estimates.names, codes, strict=True)))
        for term, own in families.items()
    }
    found += trends(rows, ["term"], by_bin, rows.against(reference)[1])
    title = f"Decompositions of {formula}"
    return GroupDecompositions.of(
        rows, reference, parts, title, facts, found, trimmed, _families=families
    )


def _families(rows: Rows, fits: Sequence[Fit]) -> dict[str, Family]:
    """Each term in every group: the fits' own errors, with their influence values' correlations."""
    influence = sparse.vstack([_influence(rows, fit) for fit in fits], format="csr")
    families = {}
    for at, term in enumerate(fits[0].terms):
        own = {str(i): fit.estimates.select([term]) for i, fit in enumerate(fits)}
        lines = influence[at :: len(fits[0].terms)]
        errors = np.concatenate([one.errors for one in own.values()])
        analytic = np.array([_analytic_variance(one) for one in own.values()])
        scale = errors / np.sqrt(np.where(analytic > 0, analytic, np.inf))
        covariance = (lines @ lines.T).toarray() * np.outer(scale, scale)
        np.fill_diagonal(covariance, errors**2)
        families[term] = Family(collect(own, covariance), rows.clusters is not None)
    return families


def _analytic_variance(one: Estimates) -> float:
    assert one.influence is not None
    return float((one.influence.covariance() + one.unshared_covariance)[0, 0])


def _influence(rows: Rows, fit: Fit) -> Any:
    """Of every group's units on a fit's terms. It is sparse, as most are in neither of its two."""
    units = np.empty(len(rows.frame), np.intp)
    units[rows.positions] = own = rows.keys.joined.units
    influence = fit.estimates.select(fit.terms).influence
    assert influence is not None
    positions = fit.table.positions[influence.keys.first_rows]
    values: Array = influence.values
    if fit.outside is not None:
        positions = np.r_[positions, fit.outside.positions]
        values = np.hstack([values, fit.outside.influence])
    places = (np.ones(len(positions)), (np.arange(len(positions)), units[positions]))
    placing = sparse.csr_array(places, shape=(len(positions), own.max() + 1))
    keys = replace(rows.keys.joined, places=influence.keys.places)
    return keys.independent(sparse.csr_array(values) @ placing)
