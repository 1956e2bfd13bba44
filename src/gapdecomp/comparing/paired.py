"""Each fit minus the first, with errors that allow for the rows that they share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.comparing.matching import Sharing, match, row_keys
from gapdecomp.decomposition.fit import Fit
from gapdecomp.decomposition.sample import Names
from gapdecomp.decomposition.score import GROUPS, TREATED, UNTREATED
from gapdecomp.decomposition.wording import assumed
from gapdecomp.diagnostics import FEW_ERRORS, effective_count
from gapdecomp.errors import SmallSampleWarning, UnusedOptionWarning, listing, quoted
from gapdecomp.inference.estimates import CANCELLED, Estimates


class GroupMeasure(NamedTuple):
    """Something that each group has a value of: its name, and its gap's, among the estimates."""

    name: str
    gap: str
    arm: int | None  # the rows that it is about, if not all

    def of(self, group: int) -> str:
        return f"{self.name}:{group}"


MEASURES = (
    GroupMeasure("outcome", "total", None),
    GroupMeasure("recall", "recall:gap", TREATED),
    GroupMeasure("false_alarm", "false_alarm:gap", UNTREATED),
)


@dataclass(frozen=True, eq=False)
class Changes:
    """Some quantities in each model, and how they differ from the first model's."""

    own: dict[str, Estimates]
    joint: Estimates  # of the changes; a name is the model's position and the quantity's name
    sums: Estimates  # the same for each model plus the first

    @classmethod
    def between(cls, parts: Mapping[str, Estimates], names: Sequence[str]) -> Changes:
        chosen = [part.select(names) for part in parts.values()]
        stacked = Estimates.stack({str(i): part for i, part in enumerate(chosen)})
        own = {label: part.without_rows() for label, part in zip(parts, chosen, strict=True)}
        return cls(own, _with_first(stacked, names, -1), _with_first(stacked, names, +1))

    @property
    def first(self) -> str:
        return next(iter(self.own))

    @property
    def later(self) -> list[str]:
        return list(self.own)[1:]

    @property
    def names(self) -> tuple[str, ...]:
        return self.own[self.first].names

    def _keys(self, rows: Sequence[tuple[str, str]]) -> list[str]:
        return [f"{list(self.own).index(model)}: {name}" for model, name in rows]

    def select(self, rows: Sequence[tuple[str, str]]) -> Estimates:
        """The changes in some pairs of model and quantity, named ``model: quantity``."""
        shown = [f"{model}: {name}" for model, name in rows]
        return self.joint.select(dict(zip(self._keys(rows), shown, strict=True)))

    def summed(self, rows: Sequence[tuple[str, str]]) -> Estimates:
        return self.sums.select(self._keys(rows))


def _with_first(stacked: Estimates, names: Sequence[str], sign: int) -> Estimates:
    """Each later part plus ``sign`` times the first."""
    count = len(names)
    firsts = stacked.names[:count]

    def define(given: Mapping[str, Array]) -> dict[str, Array]:
        later = enumerate(stacked.names[count:])
        return {name: given[name] + sign * given[firsts[i % count]] for i, name in later}

    errors = stacked.errors.reshape(-1, count)
    noise = CANCELLED * (errors[0] + errors[1:]).ravel()
    return stacked.derive(define).settled(noise, noise)


@dataclass(frozen=True, eq=False)
class Paired:
    """Several fits of one question, each set against the first."""

    names: Names  # the first fit's
    outcomes: tuple[str, ...]
    weights: tuple[str, ...]
    terms: tuple[str, ...]
    measures: tuple[GroupMeasure, ...]
    correct_value: int | None
    changes: Changes  # in the terms and the measures
    settings: Changes | None
    id: str | None  # the column that matched the rows
    nobs: int
    sharing: dict[str, Sharing]
    assumptions: tuple[str, ...] = ()


def pair_fits(fits: Mapping[str, Fit], remarks: Remarks) -> Paired:
    """Compare two or more labelled fits. Their own warnings are for the caller to pass on."""
    nobs, sharing = match(fits, remarks)
    first = next(iter(fits.values()))
    estimates = {label: fit.with_rates() for label, fit in fits.items()}
    measures = tuple(m for m in MEASURES if all(m.gap in own.names for own in estimates.values()))
    wanted = list(first.terms)
    for measure in measures:
        wanted += [*map(measure.of, GROUPS), measure.gap]
    changes = Changes.between(estimates, list(dict.fromkeys(wanted)))

    if drawn := [label for label, own in estimates.items() if own.draws is not None]:
        remarks.warn(
            UnusedOptionWarning(
                f"The bootstrap draws of {listing(drawn)} are not paired, so they serve only "
                "each model's own estimates. The changes have analytic errors."
            )
        )
    if first.binary:
        _warn_of_few_disagreements(fits, changes, measures, remarks)
    return Paired(
        names=first.names,
        outcomes=tuple(fit.names.outcome for fit in fits.values()),
        weights=tuple(filter(None, dict.fromkeys(fit.names.weights for fit in fits.values()))),
        assumptions=tuple(filter(None, dict.fromkeys(map(assumed, fits.values())))),
        terms=first.terms,
        measures=measures,
        correct_value=first.correct_value,
        changes=changes,
        settings=_settings(fits, remarks),
        id=row_keys(first).column,
        nobs=nobs,
        sharing=sharing,
    )


def _settings(fits: Mapping[str, Fit], remarks: Remarks) -> Changes | None:
    parts = {label: own.terms for label, fit in fits.items() if (own := fit.by_setting.value)}
    if not parts:
        return None
    if len(parts) < len(fits) or len({frozenset(part.names) for part in parts.values()}) > 1:
        remarks.note("The fits do not have the same settings, so those are not compared.")
        return None
    return Changes.between(parts, next(iter(parts.values())).names)


def _warn_of_few_disagreements(
    fits: Mapping[str, Fit], changes: Changes, measures: Sequence[GroupMeasure], remarks: Remarks
) -> None:
    """A paired change rests on the rows where two models disagree, as McNemar's test does.

    Each such row adds 1 to the sum of squared differences, so the change's error counts them.
    """
    first = fits[changes.first]
    cells, weights = first.table.cells, first.table.weights
    for model in changes.later:
        thin = []
        for measure in measures:
            for group, label in enumerate(first.names.contrast.labels):
                sizes = np.array([effective_count(weights[cells[group, k]]) for k in cells.arms])
                size = sizes.sum() if measure.arm is None else sizes[measure.arm]
                change = changes.select([(model, measure.of(group))])
                count = round(size**2 * change.errors[0] ** 2 + size * change.values[0] ** 2)
                if count < FEW_ERRORS and _varies(changes, measure.of(group)):
                    thin.append(f"{measure.name} of {label} ({count})")
        if thin:
            remarks.warn(
                SmallSampleWarning(
                    f"{quoted(changes.first)} and {quoted(model)} disagree on under "
                    f"{FEW_ERRORS} rows for {', '.join(thin)}. Intervals for those changes may "
                    "be too narrow."
                )
            )


def _varies(changes: Changes, name: str) -> bool:
    return bool(np.any([own.select([name]).errors > 0 for own in changes.own.values()]))
