"""The groups' fits as one result, with the joint covariance that comes from their shared rows."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from gapdecomp._remarks import Remarks
from gapdecomp.decomposition.fit import Fit
from gapdecomp.decomposition.groups.pairs import Attempt, Request, fit_pairs
from gapdecomp.decomposition.groups.result import GroupDecompositions
from gapdecomp.decomposition.groups.terms import GroupTerm, guarded_terms
from gapdecomp.decomposition.result import Decomposition
from gapdecomp.decomposition.score import ARMS
from gapdecomp.decomposition.wording import OUR_EXTENSION, assumed
from gapdecomp.errors import IdentificationError, LimitError, listing
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inputs.rows import Rows
from gapdecomp.results.groups import Parts


def fit_groups(request: Request, reference: Any, remarks: Remarks) -> GroupDecompositions:
    """Compare every group of ``request.rows`` with the reference."""
    [pairs] = fit_pairs([request], reference, remarks)
    return join_pairs(request, reference, pairs, remarks)


def join_pairs(
    request: Request, reference: Any, pairs: dict[Any, Attempt], remarks: Remarks
) -> GroupDecompositions:
    """One result from what ``fit_pairs`` gave for this request."""
    rows = request.rows
    _, zero = rows.against(reference)
    fitted: dict[Any, Decomposition] = {}
    reasons = {}
    for group, attempt in pairs.items():
        if isinstance(attempt, LimitError):
            raise attempt
        if isinstance(attempt, IdentificationError):
            reasons[group] = str(attempt)
        else:
            fitted[group] = attempt
    parts = Parts.of(rows, zero, fitted, reasons)
    fits = [part.fit for part in fitted.values()]
    guarded = [guarded_terms(fit) for fit in fits]
    if len(fits) == 1:  # nothing is picked from many, so only a very scarce event needs a guard
        guarded = [{term: own.scarce for term, own in guarded[0].items()}]
    joint = _joint(rows, fits)
    terms = fits[0].terms
    by_term = {term: joint.select(joint.names[i :: len(terms)]) for i, term in enumerate(terms)}
    _remark(request, parts, remarks)
    facts = parts.facts(rows, named=reference is not None)
    if rows.weights_name:
        facts["Weights"] = rows.weights_name
    # What differs between the groups, such as the clip or the degrees of freedom, is in their own.
    facts["Models"] = _shared([fit.facts["Models"] for fit in fits])
    facts["Inference"] = _shared([fit.facts["Inference"] for fit in fits])
    facts["Intervals"] = f"simultaneous over the {len(fits)} group(s), for each term"
    return GroupDecompositions(
        nobs=parts.nobs - _trimmed(rows, fits),
        _title=f"Decompositions of {request.formula}",
        _facts=facts,
        diagnosed=tuple(remarks),
        _parts=parts,
        _terms={
            term: GroupTerm.of(term, by_term[term], [own[term] for own in guarded])
            for term in terms
        },
    )


def _joint(rows: Rows, fits: list[Fit]) -> Estimates:
    """Each fit's own errors, with the correlations of the influence values.

    A fit has values only for its own two groups, so their matrix is kept sparse.
    """
    units = np.empty(len(rows.frame), np.intp)
    units[rows.positions] = rows.keys.units
    parts = [fit.estimates.select(fit.terms) for fit in fits]
    blocks = []
    for fit, part in zip(fits, parts, strict=True):
        assert part.influence is not None
        own = units[fit.table.positions[part.influence.keys.first_rows]]
        values = part.influence.values
        if fit.outside is not None:
            own = np.r_[own, units[fit.outside.positions]]
            values = np.hstack([values, fit.outside.influence])
        places = (np.ones(len(own)), (np.arange(len(own)), own))
        placing = sparse.csr_array(places, shape=(len(own), rows.keys.units.max() + 1))
        blocks.append(sparse.csr_array(values) @ placing)
    influence = sparse.vstack(blocks)
    shared = (influence @ influence.T).toarray()
    analytic = np.concatenate(
        [np.diag(p.influence.covariance() + p.unshared_covariance) for p in parts if p.influence]
    )
    errors = np.concatenate([part.errors for part in parts])
    scale = errors / np.sqrt(np.where(analytic > 0, analytic, np.inf))
    covariance = shared * np.outer(scale, scale)
    np.fill_diagonal(covariance, errors**2)
    return Estimates(
        tuple(f"{i}: {term}" for i, part in enumerate(parts) for term in part.names),
        np.concatenate([part.values for part in parts]),
        covariance,
        np.concatenate([part.dfs for part in parts]),
    )


def _trimmed(rows: Rows, fits: list[Fit]) -> int:
    """How many rows were left out by every fit that has them."""
    seen = np.zeros(len(rows.frame), bool)
    kept = seen.copy()
    for fit in fits:
        seen[fit.table.positions] = True
        kept[fit.table.positions[fit.table.kept]] = True
    return int((seen & ~kept).sum())


def _shared(texts: list[str]) -> str:
    return texts[0] if len(set(texts)) == 1 else f"{texts[0]} (for the first group)"


def _remark(request: Request, parts: Parts[Decomposition], remarks: Remarks) -> None:
    question = request.question
    remarks.note(assumed(next(iter(parts.fitted.values())).fit))
    if len(question.classes) > len(ARMS):
        remarks.note(OUR_EXTENSION)
    if pooled := [group for group, part in parts.fitted.items() if part.fit.names.pooled]:
        remarks.note(
            f"Thin classes were pooled for {listing(pooled)}, in each pair of groups separately. "
            "A group's own summary names them."
        )
    if any(request.options.trims):
        remarks.note("Each group's terms describe the rows that its own trimming left.")
    parts.pass_on(remarks)
