"""Whether fits answer one question about the same rows, so that they can be subtracted."""

from collections.abc import Iterator, Mapping

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.decomposition.fit import Fit
from gapdecomp.decomposition.score import ARMS, UNTREATED
from gapdecomp.diagnostics import Diagnostic, note, warning
from gapdecomp.errors import DataError, GapDecompError, GapDecompWarning, counted, listing, quoted
from gapdecomp.inputs.ids import id_text, union

_FAR_BELOW = 2 / 3  # of the accuracy of a guess


def used_rows(fits: Mapping[str, Fit]) -> Array:
    """By fit, flags for the rows that it has among those of any. It refuses fits that differ."""
    for label, fit in fits.items():
        _check_alone(label, fit)
    first, *later = fits
    refusals = {label: f"Cannot compare {quoted(first)} and {quoted(label)}" for label in later}
    ours = _question(fits[first])
    for label in later:
        for what, (theirs, remedy) in _question(fits[label]).items():
            if theirs != ours[what][0]:
                raise GapDecompError(
                    f"{refusals[label]}: their {what} differ ({ours[what][0]} against {theirs}). "
                    f"Fit both with the same {remedy}."
                )
    try:
        keys, slots = union([fit.table.keys for fit in fits.values()])
    except DataError as error:
        raise DataError(f"Cannot compare {listing(fits)}. {error}") from None
    arms = np.full((len(fits), len(keys)), -1)
    for own, fit, at in zip(arms, fits.values(), slots, strict=True):
        codes = np.unique(_texts(fit.names.classes) or ARMS, return_inverse=True)[1]
        own[at[fit.table.kept]] = codes[fit.table.arm[fit.table.kept]]
    used = (arms >= 0).any(axis=0)
    for label, own in zip(later, arms[1:], strict=True):
        if not (both := (arms[0] >= 0) & (own >= 0)).any():
            ids = " against ".join(listing(fits[k].table.keys.ids[:2]) for k in (first, label))
            raise DataError(
                f"{refusals[label]}: they share no row. Their ids look like {ids}. If these are "
                "the same images, spell the ids alike. If not, subtract the results' .estimates, "
                "which treats them as separate samples."
            )
        if (clash := both & (arms[0] != own)).any():
            raise DataError(
                f"{refusals[label]}: their class {fits[first].names.treatment} differs in "
                f"{counted(clash.sum(), 'shared row')}, such as {listing(keys.ids[clash], 3)}. "
                "Give both the same labels, and an id= that identifies each row."
            )
    return arms[:, used] >= 0


def _check_alone(label: str, fit: Fit) -> None:
    """An outcome that marks errors, or is the prediction, is mostly wrong without the class."""
    names, table = fit.names, fit.table
    if table.keys.copies is not None:
        raise GapDecompError(
            f"compare takes no results with checked groups, as {quoted(label)} has. Subtract "
            "their .estimates, or give explain both models."
        )
    judged = table.weights * (True if names.classes else table.arm == UNTREATED)
    right = np.average(table.outcome == fit.correct_value, weights=judged)
    if fit.binary and not names.correct_value_given and right < _FAR_BELOW / len(table.cells.arms):
        among = "" if names.classes else f" with {names.where(UNTREATED)}"
        raise DataError(
            f"If {names.outcome} = {fit.correct_value} is a right answer, {quoted(label)} is right "
            f"on {right:.0%} of the rows{among}, far below chance. If the outcome marks errors, "
            "fit it with correct_value=0. If it is the prediction itself, decompose whether that "
            "equals the class. If the model is that poor, say so with correct_value=1."
        )


def _question(fit: Fit) -> dict[str, tuple[str, str]]:
    """What must agree, each with the arguments that set it."""
    names = fit.names
    sides = _texts([names.contrast.focal, names.contrast.reference])
    treatment = quoted(names.treatment)
    if levels := _texts(names.classes):
        treatment += f" with the levels {', '.join(sorted(levels))}"
        treatment += f", of which {levels[0]} is untreated" if names.has_untreated else ""
    coding = f"correct_value={fit.correct_value}" if fit.binary else "an outcome that is not 0/1"
    return {
        "groups": (f"{listing(sorted(sides))} of {names.contrast.column}", "column and two levels"),
        "directions": (" - ".join(sides), "focal and reference"),
        "classes": (treatment, "class and levels"),
        "terms": (", ".join(fit.terms), "untreated, untreated_outcome and conditional_on"),
        "conditions": (", ".join(sorted(names.conditions)), "conditional_on"),
        "outcomes' codings": (coding, "coding of the outcome, and the same correct_value"),
    }


def _texts(levels: object) -> list[str]:
    return list(id_text(np.array(levels, dtype=object)))


def confounded(fits: Mapping[str, Fit], used: Array) -> Iterator[Diagnostic]:
    """What can be subtracted, but is then more than the difference between two classifiers."""
    first, *later = fits
    for label in later:
        pair, both = f"{quoted(first)} and {quoted(label)}", (fits[first], fits[label])
        counts = [fit.table.cells.sums(fit.table.weights > 0) for fit in both]
        ours, theirs = [fit.table.cells.sums(fit.table.weights) for fit in both]
        a, b = (fit.names.weights or "none" for fit in both)
        if a != b or (np.array_equal(counts[0], counts[1]) and not np.allclose(ours, theirs)):
            wording = (
                "{pair} have different weights ({a} against {b}), so they describe different "
                "populations, and every change includes that difference."
            )
            yield warning(GapDecompWarning, "different_weights", wording, pair=pair, a=a, b=b)
        one, other = (set(f.overlap.value.balance["covariate"]) - set(f.added) for f in both)
        if lone := sorted(one ^ other):
            wording = (
                "{pair} have different covariates (only one has {lone}). That moves the "
                "components, though not the total, even for one classifier."
            )
            yield warning(GapDecompWarning, "different_covariates", wording, pair=pair, lone=lone)
    if not used.all():
        yield note(
            "unshared_rows",
            "Rows that only one fit has count for that fit alone. Unless they are missing at "
            "random, part of each change comes from the images and not from the classifier.",
        )
