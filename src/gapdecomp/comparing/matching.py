"""Whether fits answer one question about the same rows, so that they can be subtracted."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.decomposition.fit import Fit
from gapdecomp.decomposition.score import ARMS
from gapdecomp.errors import DataError, GapDecompError, GapDecompWarning, listing, quoted
from gapdecomp.inputs.ids import RowKeys, id_text, union

_UNKNOWN = -1
_MOSTLY = 2 / 3  # a mean outcome above this in one fit, and as far below a half in another


@dataclass(frozen=True)
class Sharing:
    """How many rows a fit has in common with the first, and how many each has alone."""

    shared: int
    only_first: int
    only_own: int

    @property
    def complete(self) -> bool:
        return self.only_first == self.only_own == 0


def match(fits: Mapping[str, Fit], remarks: Remarks) -> tuple[int, dict[str, Sharing]]:
    """The number of rows in any fit, and what each later fit shares with the first."""
    first, *others = fits
    for label in others:
        pair = f"{quoted(first)} and {quoted(label)}"
        _check_question(pair, fits[first], fits[label])
        _warn_of_differences(pair, fits[first], fits[label], remarks)

    try:
        keys, slots = union([row_keys(fit) for fit in fits.values()])
    except DataError as error:
        raise DataError(f"Cannot compare {listing(fits)}. {error}") from None
    used = {}
    arms = {}
    for (label, fit), at in zip(fits.items(), slots, strict=True):
        used[label], arms[label] = _placed(fit, at, len(keys))

    sharing = {}
    for label in others:
        pair = f"{quoted(first)} and {quoted(label)}"
        known = (arms[first] != _UNKNOWN) & (arms[label] != _UNKNOWN)
        if (clash := known & (arms[first] != arms[label])).any():
            raise DataError(
                f"Cannot compare {pair}: their class {fits[first].names.treatment} differs in "
                f"{clash.sum():,} shared row(s), such as {listing(keys.ids[clash], 3)}. Give both "
                "the same labels, and an id= that identifies each row."
            )
        sharing[label] = Sharing(
            int((used[first] & used[label]).sum()),
            int((used[first] & ~used[label]).sum()),
            int((~used[first] & used[label]).sum()),
        )
        _check_sharing(pair, sharing[label], fits[first], fits[label], remarks)
    return int(np.any(list(used.values()), axis=0).sum()), sharing


def row_keys(fit: Fit) -> RowKeys:
    return fit.table.keys


def _placed(fit: Fit, slots: Array, total: int) -> tuple[Array, Array]:
    """Which of all the rows a fit uses, and the arm that it has each of them in."""
    kept = slots[fit.table.kept]
    used = np.zeros(total, bool)
    used[kept] = True
    arms = np.full(total, _UNKNOWN)
    codes = np.unique(_class_levels(fit) or ARMS, return_inverse=True)[1]  # in one order
    arms[kept] = codes[fit.table.arm[fit.table.kept]]
    return used, arms


def _levels(fit: Fit) -> list[str]:
    contrast = fit.names.contrast
    return list(id_text(np.array([contrast.focal, contrast.reference], dtype=object)))


def _class_levels(fit: Fit) -> list[str]:
    return list(id_text(np.array(fit.names.classes, dtype=object)))


def _class(fit: Fit) -> str:
    text = quoted(fit.names.treatment)
    if levels := _class_levels(fit):
        text += f" with the levels {', '.join(sorted(levels))}"
        if fit.names.has_untreated:
            text += f", of which {levels[0]} is untreated"
    return text


def _coding(fit: Fit) -> str:
    if fit.correct_value is None:
        return "an outcome that is not 0/1"
    return f"correct_value={fit.correct_value}"


# What must agree: its name, how to describe it in a fit, and the remedy.
_QUESTION: tuple[tuple[str, Callable[[Fit], str], str], ...] = (
    (
        "groups",
        lambda fit: f"{listing(sorted(_levels(fit)))} of {fit.names.contrast.column}",
        "Fit both to the same two levels of the same column.",
    ),
    (
        "directions",
        lambda fit: " - ".join(_levels(fit)),
        "Fit both with the same focal and reference.",
    ),
    ("classes", _class, "Fit both to the same class, with the same levels."),
    (
        "terms",
        lambda fit: ", ".join(fit.terms),
        "Give both the same untreated, untreated_outcome and conditional_on.",
    ),
    (
        "conditions",
        lambda fit: ", ".join(sorted(fit.names.conditions)),
        "Give both the same conditional_on.",
    ),
    (
        "outcomes' codings",
        _coding,
        "Code both outcomes alike. If they are, give both the same correct_value.",
    ),
)


def _check_question(pair: str, first: Fit, other: Fit) -> None:
    for what, describe, remedy in _QUESTION:
        if describe(first) != describe(other):
            raise GapDecompError(
                f"Cannot compare {pair}: their {what} differ ({describe(first)} against "
                f"{describe(other)}). {remedy}"
            )


def _covariates(fit: Fit) -> set[str]:
    """The columns that the user gave. Those that the search added follow from the outcome."""
    return set(fit.overlap.value.balance["covariate"]) - set(fit.added)


def _reweighted(first: Fit, other: Fit) -> bool:
    """Whether cells of the same sizes have other weights, whatever those are called."""
    ours, theirs = first.table, other.table
    same_rows = np.array_equal(
        ours.cells.sums(ours.weights > 0), theirs.cells.sums(theirs.weights > 0)
    )
    return same_rows and not np.allclose(
        ours.cells.sums(ours.weights), theirs.cells.sums(theirs.weights)
    )


def _warn_of_differences(pair: str, first: Fit, other: Fit, remarks: Remarks) -> None:
    """What can be subtracted, but is then more than the difference between two classifiers."""
    if first.names.weights != other.names.weights or _reweighted(first, other):
        weights = " against ".join(fit.names.weights or "none" for fit in (first, other))
        remarks.warn(
            GapDecompWarning(
                f"{pair} have different weights ({weights}), so they describe different "
                "populations, and every change includes that difference."
            )
        )
    if unshared := _covariates(first) ^ _covariates(other):
        remarks.warn(
            GapDecompWarning(
                f"{pair} have different covariates (only one has {listing(sorted(unshared))}). "
                "That moves the components, though not the total, even for one classifier."
            )
        )
    low, high = sorted(
        (fit.estimates["outcome:0"] + fit.estimates["outcome:1"]) / 2 for fit in (first, other)
    )
    if first.binary and low < 1 - _MOSTLY and high > _MOSTLY:
        remarks.warn(
            GapDecompWarning(
                f"Of {pair}, one has a mean outcome of {high:.2f} and the other of {low:.2f}. If "
                "one marks right answers and the other errors, recode it: the changes mean nothing."
            )
        )


def _check_sharing(pair: str, sharing: Sharing, first: Fit, other: Fit, remarks: Remarks) -> None:
    if sharing.shared >= min(sharing.only_first, sharing.only_own) and sharing.shared:
        return
    examples = " against ".join(listing(row_keys(fit).ids[:2]) for fit in (first, other))
    if not sharing.shared:
        raise DataError(
            f"Cannot compare {pair}: they share no row. Their ids look like {examples}. If these "
            "are the same images, spell the ids alike. If not, subtract the results' .estimates, "
            "which treats them as separate samples."
        )
    remarks.warn(
        GapDecompWarning(
            f"{pair} share only {sharing.shared:,} rows, under half of either. If they are the "
            f"same images, spell the ids alike: they look like {examples}."
        )
    )
