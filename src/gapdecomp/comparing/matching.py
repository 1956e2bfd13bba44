"""Whether fits answer one question about the same rows, so that they can be subtracted."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.decomposition.fit import Fit
from gapdecomp.decomposition.score import ARMS, UNTREATED
from gapdecomp.diagnostics import Diagnostic, note, warning
from gapdecomp.errors import DataError, GapDecompError, GapDecompWarning, listing, quoted
from gapdecomp.inputs.ids import id_text, union

_ABSENT = -1
_FAR_BELOW = 2 / 3  # of the accuracy of a guess
_REMEDIES = {  # for what must agree
    "groups": "Fit both to the same two levels of the same column.",
    "directions": "Fit both with the same focal and reference.",
    "classes": "Fit both to the same class, with the same levels.",
    "terms": "Give both the same untreated, untreated_outcome and conditional_on.",
    "conditions": "Give both the same conditional_on.",
    "outcomes' codings": "Code both outcomes alike. If they are, give both the same correct_value.",
}


class Sharing(NamedTuple):
    """How many rows a fit has in common with the first, and how many each has alone."""

    shared: int
    only_first: int
    only_own: int


def match(fits: Mapping[str, Fit]) -> tuple[int, dict[str, Sharing]]:
    """The number of rows in any fit, and what each later fit shares with the first."""
    first, *later = fits
    for label, fit in fits.items():
        if fit.table.keys.copies is not None:
            raise GapDecompError(
                f"compare takes no results with checked groups, as {quoted(label)} has. Subtract "
                "their .estimates, or give explain both models."
            )
        _check_reading(label, fit)
    refusals = {label: f"Cannot compare {quoted(first)} and {quoted(label)}" for label in later}
    ours = _question(fits[first])
    for label in later:
        for what, theirs in _question(fits[label]).items():
            if theirs != ours[what]:
                raise GapDecompError(
                    f"{refusals[label]}: their {what} differ ({ours[what]} against {theirs}). "
                    f"{_REMEDIES[what]}"
                )
    row_keys = [fit.table.keys for fit in fits.values()]
    try:
        keys, slots = union(row_keys)
    except DataError as error:
        raise DataError(f"Cannot compare {listing(fits)}. {error}") from None
    arms = np.array(
        [_arms(fit, at, len(keys)) for fit, at in zip(fits.values(), slots, strict=True)]
    )
    used = arms != _ABSENT

    sharing = {}
    for at, label in enumerate(later, start=1):
        both = used[0] & used[at]
        if not (shared := int(both.sum())):
            ids = " against ".join(listing(fits[k].table.keys.ids[:2]) for k in (first, label))
            raise DataError(
                f"{refusals[label]}: they share no row. Their ids look like {ids}. If these are "
                "the same images, spell the ids alike. If not, subtract the results' .estimates, "
                "which treats them as separate samples."
            )
        if (clash := both & (arms[0] != arms[at])).any():
            raise DataError(
                f"{refusals[label]}: their class {fits[first].names.treatment} differs in "
                f"{clash.sum():,} shared row(s), such as {listing(keys.ids[clash], 3)}. Give both "
                "the same labels, and an id= that identifies each row."
            )
        sharing[label] = Sharing(shared, int(used[0].sum()) - shared, int(used[at].sum()) - shared)
    return int(used.any(axis=0).sum()), sharing


def _check_reading(label: str, fit: Fit) -> None:
    """An outcome that marks errors, or is the prediction, is mostly wrong without the class."""
    names, table = fit.names, fit.table
    if not fit.binary or names.correct_value_given:
        return
    judged = table.weights * (True if names.classes else table.arm == UNTREATED)
    right = np.average(table.outcome == fit.correct_value, weights=judged)
    if right < _FAR_BELOW / len(table.cells.arms):
        among = "" if names.classes else f" with {names.where(UNTREATED)}"
        raise DataError(
            f"If {names.outcome} = {fit.correct_value} is a right answer, {quoted(label)} is right "
            f"on {right:.0%} of the rows{among}, far below chance. If the outcome marks errors, "
            "fit it with correct_value=0. If it is the prediction itself, decompose whether that "
            "equals the class. If the model is that poor, say so with correct_value=1."
        )


def _question(fit: Fit) -> dict[str, str]:
    names = fit.names
    sides = _texts([names.contrast.focal, names.contrast.reference])
    treatment = quoted(names.treatment)
    if levels := _texts(names.classes):
        treatment += f" with the levels {', '.join(sorted(levels))}"
        treatment += f", of which {levels[0]} is untreated" if names.has_untreated else ""
    coding = f"correct_value={fit.correct_value}" if fit.binary else "an outcome that is not 0/1"
    return {
        "groups": f"{listing(sorted(sides))} of {names.contrast.column}",
        "directions": " - ".join(sides),
        "classes": treatment,
        "terms": ", ".join(fit.terms),
        "conditions": ", ".join(sorted(names.conditions)),
        "outcomes' codings": coding,
    }


def _texts(levels: object) -> list[str]:
    return list(id_text(np.array(levels, dtype=object)))


def _arms(fit: Fit, slots: Array, total: int) -> Array:
    """For every fit's rows, the arm that this one has each in, numbered as in any other fit."""
    codes = np.unique(_texts(fit.names.classes) or ARMS, return_inverse=True)[1]
    arms = np.full(total, _ABSENT)
    arms[slots[fit.table.kept]] = codes[fit.table.arm[fit.table.kept]]
    return arms


def differences(fits: Mapping[str, Fit], sharing: Mapping[str, Sharing]) -> Iterator[Diagnostic]:
    """What can be subtracted, but is then more than the difference between two classifiers."""
    label, first = next(iter(fits.items()))
    for model, shared in sharing.items():
        yield from _differences(f"{quoted(label)} and {quoted(model)}", first, fits[model], shared)


def _differences(pair: str, first: Fit, other: Fit, sharing: Sharing) -> Iterator[Diagnostic]:
    def caution(code: str, wording: str, **values: object) -> Diagnostic:
        return warning(GapDecompWarning, code, wording, pair=pair, **values)

    fits = (first, other)
    counts = [fit.table.cells.sums(fit.table.weights > 0) for fit in fits]
    weights = [fit.table.cells.sums(fit.table.weights) for fit in fits]
    reweighted = np.array_equal(counts[0], counts[1]) and not np.allclose(weights[0], weights[1])
    if reweighted or first.names.weights != other.names.weights:
        yield caution(
            "different_weights",
            "{pair} have different weights ({weights}), so they describe different populations, "
            "and every change includes that difference.",
            weights=" against ".join(fit.names.weights or "none" for fit in fits),
        )
    ours, theirs = (set(fit.overlap.value.balance["covariate"]) - set(fit.added) for fit in fits)
    if ours != theirs:
        yield caution(
            "different_covariates",
            "{pair} have different covariates (only one has {covariates}). That moves the "
            "components, though not the total, even for one classifier.",
            covariates=sorted(ours ^ theirs),
        )
    if sharing.only_first or sharing.only_own:
        yield note(
            "unshared_rows",
            "Rows that only one fit has count for that fit alone. Unless they are missing at "
            "random, part of each change comes from the images and not from the classifier.",
        )
