"""The recall gap, split by the settings in which each group has the class.

It compares class images with class images, so the settings may be read off the image.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from gapdecomp import limits
from gapdecomp._typing import Array
from gapdecomp.decomposition.estimands import FOCAL, GROUPS, REFERENCE, TREATED, UNTREATED
from gapdecomp.decomposition.sample import Sample
from gapdecomp.decomposition.uncertainty import resampler
from gapdecomp.errors import (
    DroppedCovariatesWarning,
    IdentificationError,
    Remarks,
    SmallSampleWarning,
)
from gapdecomp.inference.bootstrap import Bootstrap, Multiplier
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.linear import independent
from gapdecomp.inputs.arguments import listing
from gapdecomp.inputs.matrix import Matrix
from gapdecomp.inputs.rows import Rows
from gapdecomp.inputs.settings import recorded
from gapdecomp.inputs.small_samples import FEW_ERRORS, FEW_ROWS

_GAP = "gap"


@dataclass(frozen=True)
class Composition:
    """The terms of ``by_setting()``, from the slopes and the groups' differences in means."""

    terms: tuple[str, ...]  # the setting that each column belongs to
    general: bool  # whether the rows without the class have every setting too

    def __call__(self, given: Mapping[str, Array]) -> dict[str, Array]:
        by_term = dict.fromkeys(self.terms, np.zeros_like(given[_GAP]))
        for j, term in enumerate(self.terms):
            by_term[term] = by_term[term] + given[f"slope:{j}"] * given[f"with:{j}"]
        composition = np.sum(list(by_term.values()), axis=0)
        out = {"total": given[_GAP], "composition": composition}
        out["within"] = given[_GAP] - composition
        if self.general:
            columns = range(len(self.terms))
            parts = [given[f"slope:{j}"] * given[f"without:{j}"] for j in columns]
            out["general"] = np.sum(parts, axis=0)
            out["class_specific"] = composition - out["general"]
        return out | {f"composition[{term}]": part for term, part in by_term.items()}


def fit_settings(
    rows: Rows, sample: Sample, kept: Array, bootstrap: Bootstrap | None, remarks: Remarks
) -> Estimates:
    """The terms of ``by_setting()``. A bootstrap perturbs the slopes and the means."""
    inputs, composition = _inputs(rows, sample, kept, remarks)
    if bootstrap is not None:
        assert inputs.influence is not None
        perturbed = Multiplier(inputs.values, inputs.influence)
        draws = bootstrap.run(perturbed, resampler(sample), remarks, cause="it was not finite")
        inputs = inputs.with_draws(draws, bootstrap.interval, widen=sample.clustering.jackknife)
    terms = inputs.derive(composition, jackknife=sample.clustering.jackknife)
    noise = np.full(len(terms.names), 1e-12 * np.ptp(sample.outcome))
    return terms.settled(noise, noise)


def _inputs(
    rows: Rows, sample: Sample, kept: Array, remarks: Remarks
) -> tuple[Estimates, Composition]:
    """The slopes and the differences in means, and what makes them into the terms."""
    member = sample.treatment == TREATED
    known = recorded(rows.settings, sample.positions, member, remarks)
    weights = sample.weighted(kept.astype(float))
    coded = known.complete & (weights > 0)
    with_class = coded & member
    without = coded & ~member
    _check_rows(sample, coded, [TREATED] if known.only_with_class else [TREATED, UNTREATED])
    matrix = known.settings.matrix(sample.positions[coded], remarks)
    limits.check(len(matrix.names), limits.SETTINGS, "Columns of settings", "Use a few scores.")
    matrix = _usable(matrix, sample, with_class[coded], sample.group[coded], remarks)
    x = np.zeros((len(sample), len(matrix.names)))
    x[coded] = matrix.columns
    _warn_of_rare(matrix, x[with_class], remarks)

    own = known.only_with_class or _only_with_class(matrix, x[without])
    if own:
        remarks.note(
            f"Only rows with {sample.names.treatment} have {listing(own)}, so by_setting() gives "
            "composition and within, but not general and class_specific."
        )
    parts = {
        _GAP: _difference(sample, sample.outcome[:, None], weights * with_class),
        "slope": _slopes(sample, x, weights * with_class),
        "with": _difference(sample, x, weights * with_class),
    }
    if not own:
        parts["without"] = _difference(sample, x, weights * without)
    names = [f"{name}:{j}" for name in parts if name != _GAP for j in range(x.shape[1])]
    estimates = Estimates.of_rows(
        [_GAP, *names],
        np.concatenate([values for values, _ in parts.values()]),
        np.vstack([influence for _, influence in parts.values()]),
        sample.keys,
        sample.clustering.correction(weights),
    )
    return estimates, Composition(tuple(matrix.terms), general=not own)


def _check_rows(sample: Sample, coded: Array, arms: list[int]) -> None:
    for group, label in enumerate(sample.names.contrast.labels):
        for arm in arms:
            if coded[sample.cells[group, arm]].sum() < 2:
                raise IdentificationError(
                    f"Group {label} has under two rows with {sample.names.treatment} = {arm} in "
                    "which every setting is present. Fill in the settings, or use fewer."
                )


def _usable(
    matrix: Matrix, sample: Sample, with_class: Array, group: Array, remarks: Remarks
) -> Matrix:
    """The settings that vary, and differently from the others, within a group's class images."""
    treatment = sample.names.treatment
    if with_class.sum() <= 2 * len(matrix.names) + len(GROUPS):
        raise IdentificationError(
            f"The {with_class.sum():,} rows with {treatment} are too few for "
            f"{len(matrix.names):,} columns of settings. Use fewer settings."
        )
    x = np.column_stack([matrix.values[:, :1], group, matrix.columns])[with_class]
    keep = independent(x.T @ x)[len(GROUPS) :]
    lost = listing([name for name, kept in zip(matrix.names, keep, strict=True) if not kept], 10)
    cause = f"among rows with {treatment}, they are constant or follow from the others"
    pooled = np.delete(x, 1, axis=1)
    if independent(pooled.T @ pooled)[1:].sum() > keep.sum():
        raise IdentificationError(
            f"Among rows with {treatment}, the settings (such as {lost}) tell exactly which group "
            "a row is in. The groups share no setting, so the gap cannot be split into composition "
            "and within. Use coarser settings that both groups have."
        )
    if not keep.any():
        raise IdentificationError(f"The settings ({lost}) cannot be compared: {cause}.")
    if not keep.all():
        remarks.warn(
            DroppedCovariatesWarning(
                f"Dropped the settings {lost}: {cause}. That changes only "
                "the rows of single settings in by_setting()."
            )
        )
    return matrix.select(keep)


def _only_with_class(matrix: Matrix, without: Array) -> list[str]:
    varying = {term for term, x in zip(matrix.terms, without.T, strict=True) if np.ptp(x) > 0}
    return [term for term in dict.fromkeys(matrix.terms) if term not in varying]


def _warn_of_rare(matrix: Matrix, with_class: Array, remarks: Remarks) -> None:
    rare = []
    for name, x in zip(matrix.names, with_class.T, strict=True):
        others = int((x != np.median(x)).sum())
        if others < FEW_ERRORS and len(x) >= FEW_ROWS:
            rare.append(f"{name} ({others})")
    if rare:
        remarks.warn(
            SmallSampleWarning(
                f"Rare settings, each with under {FEW_ERRORS} rows of the class on one side: "
                f"{', '.join(rare[:10])}. The intervals of by_setting() may be too narrow. Merge "
                "them with others."
            )
        )


def _difference(sample: Sample, x: Array, weights: Array) -> tuple[Array, Array]:
    """Focal minus reference in each column's weighted mean, and the rows' influence on that."""
    means = {}
    influence = np.empty(x.T.shape)
    for group, sign in ((REFERENCE, -1), (FOCAL, 1)):
        rows = sample.groups[group]
        shares = weights[rows] / weights[rows].sum()
        means[group] = shares @ x[rows]
        influence[:, rows] = sign * shares * (x[rows] - means[group]).T
    influence *= sample.clustering.in_means(sample.group, weights)
    return means[FOCAL] - means[REFERENCE], influence


def _slopes(sample: Sample, x: Array, weights: Array) -> tuple[Array, Array]:
    """The outcome's slopes within groups, with each row's influence as in HC3, or the jackknife."""
    used = np.flatnonzero(weights)
    root = np.sqrt(weights[used])
    design = np.column_stack([np.ones(len(used)), sample.group[used], x[used]])
    q, r = np.linalg.qr(design * root[:, None])
    y = (sample.outcome[used] - sample.outcome[used[0]]) * root
    residuals = y - q @ (q.T @ y)
    if sample.clusters is None:
        left = 1 - (q * q).sum(axis=1)
        residuals = np.where(left > 1e-9, residuals / np.maximum(left, 1e-9), 0)
    else:
        among = replace(sample.clustering, codes=sample.clusters[used])
        residuals = among.in_regression(q, residuals)
    to_slopes = np.linalg.inv(r)[len(GROUPS) :] @ q.T
    influence = np.zeros(x.T.shape)
    influence[:, used] = to_slopes * residuals
    return to_slopes @ y, influence
