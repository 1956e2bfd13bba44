"""Every reported quantity, as a smooth function of named means over groups and arms.

This is the only place where they are defined. ``variables`` says what is averaged in each group,
and ``Estimands.define`` what is made of the averages. Applied to the sample's means, that gives
the estimates; to a replicate's, a bootstrap draw; differentiated, the influence functions.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gapdecomp._typing import Array

REFERENCE, FOCAL = GROUPS = (0, 1)
UNTREATED, TREATED = ARMS = (0, 1)
PER_GROUP = ("outcome", "untreated_outcome", "prevalence", "effect", "covariance")
PER_CLASS = ("prevalence", "effect", "selection")
ERRORS = {TREATED: "misses", UNTREATED: "false_alarms"}


class Mean(NamedTuple):
    """A variable's weighted mean over one group. ``of`` is the arm that it is about."""

    name: str
    group: int
    of: int | None = None


class Theta(NamedTuple):
    """One group's effect times another's prevalence, averaged over a third's conditions."""

    effect: int
    prevalence: int
    conditions: int


Moment = Mean | Theta
Moments = Mapping[Moment, Array]
THETAS = (
    _OWN_REFERENCE := Theta(effect=REFERENCE, prevalence=REFERENCE, conditions=REFERENCE),
    _FOCAL_PREVALENCE := Theta(effect=REFERENCE, prevalence=FOCAL, conditions=REFERENCE),
    _FOCAL_BUT_EFFECT := Theta(effect=REFERENCE, prevalence=FOCAL, conditions=FOCAL),
    _OWN_FOCAL := Theta(effect=FOCAL, prevalence=FOCAL, conditions=FOCAL),
)


@dataclass(frozen=True)
class GroupRows:
    """One group's rows. ``potential`` has each arm's pseudo-outcomes, by replicate and row."""

    group: int
    outcome: Array
    arm: Array
    potential: Sequence[Array]


def variables(rows: GroupRows) -> Iterator[tuple[Mean, Array]]:
    """Each mean of a group, and the values that it averages."""
    yield Mean("outcome", rows.group), rows.outcome
    for arm, potential in enumerate(rows.potential):
        inside = (rows.arm == arm).astype(float)
        yield Mean("share", rows.group, arm), inside
        yield Mean("observed", rows.group, arm), inside * rows.outcome
        yield Mean("potential", rows.group, arm), potential


@dataclass(frozen=True)
class Estimands:
    conditional: bool
    fixed_baseline: bool  # Y(0) is one number, so the baseline gap is zero by construction
    no_selection: bool  # there are no covariates, so selection is zero by assumption
    correct_value: int | None = None  # of a binary outcome, the value for a right answer
    offset: float = 0.0  # what was subtracted from the outcome

    def define(self, means: Moments) -> dict[str, Array]:
        """Every quantity. ``name:0`` is the reference group's, and ``name:1`` the focal's."""
        own = self._per_group(means)
        out: dict[str, Array] = {}
        for name, values in own.items():
            out |= _by_side(name, values)
        if self.fixed_baseline:
            out["untreated_outcome:gap"] = np.zeros_like(out["outcome:gap"])
        out["total"] = out["outcome:gap"]
        out["baseline"] = out["untreated_outcome:gap"]
        if self.conditional:
            out |= _conditional_components(means, own, out["total"] - out["baseline"])
        else:
            out |= _components(own) | self._by_class(means)
        out["randomised"] = out["total"] - out["selection"]
        out["equalised"] = out["randomised"] - out["prevalence"]
        out |= self._among_treated(means)
        if self.correct_value is not None:
            out |= self._by_error(means, out, self.correct_value)
        if self.offset:
            out |= {name: value + self.offset for name, value in out.items() if _is_level(name)}
        return out

    def _per_group(self, means: Moments) -> dict[str, Array]:
        """Arrays over group and replicate."""
        outcome = _groups(means, "outcome")
        untreated = _groups(means, "potential", UNTREATED)
        prevalence = _groups(means, "share", TREATED)
        effect = _groups(means, "potential", TREATED) - untreated
        covariance = outcome - untreated - prevalence * effect
        return {
            "outcome": outcome,
            "untreated_outcome": untreated,
            "prevalence": prevalence,
            "effect": effect,
            "covariance": np.zeros_like(outcome) if self.no_selection else covariance,
            "outcome_with": _observed(means, TREATED),
            "outcome_without": _observed(means, UNTREATED),
        }

    def _by_class(self, means: Moments) -> dict[str, Array]:
        """Each arm's part of prevalence, of baseline plus effect, and of selection."""
        shares = [_groups(means, "share", arm) for arm in ARMS]
        potentials = [_groups(means, "potential", arm) for arm in ARMS]
        usual = sum(shares[arm][REFERENCE] * potentials[arm][REFERENCE] for arm in ARMS)
        out = {}
        for arm, share, potential in zip(ARMS, shares, potentials, strict=True):
            selection = _gap(_groups(means, "observed", arm) - share * potential)
            out[f"class {arm}:prevalence"] = _gap(share) * (potential[REFERENCE] - usual)
            out[f"class {arm}:effect"] = share[FOCAL] * _gap(potential)
            out[f"class {arm}:selection"] = 0 * selection if self.no_selection else selection
        return out

    def _by_error(self, means: Moments, known: Mapping[str, Array], right: int) -> dict[str, Array]:
        """The rates, and what each kind of error adds to each term: 0 if it is never made."""
        sign = 1 if right else -1
        out = _by_side("recall", 1 + sign * (_observed(means, TREATED) - right))
        out |= _by_side("false_alarm", sign * (right - _observed(means, UNTREATED)))
        for arm, error in ERRORS.items():
            share = _groups(means, "share", arm)
            out[f"{error}:total"] = _gap(_groups(means, "observed", arm) - right * share)
            if not self.conditional:
                potential = _groups(means, "potential", arm)
                baseline = known["baseline"] if arm == UNTREATED else np.zeros_like(share[FOCAL])
                out[f"{error}:baseline"] = baseline
                out[f"{error}:prevalence"] = _gap(share) * (potential[REFERENCE] - right)
                out[f"{error}:effect"] = known[f"class {arm}:effect"] - baseline
                out[f"{error}:selection"] = known[f"class {arm}:selection"]
        return out

    def _among_treated(self, means: Moments) -> dict[str, Array]:
        total = _gap(_observed(means, TREATED))
        effect = total if self.no_selection else _gap(_groups(means, "potential", TREATED))
        return {
            "treated:total": total,
            "treated:effect": effect,
            "treated:selection": total - effect,
        }


def is_share(name: str) -> bool:
    """Whether a quantity is a share of rows, and so not in the outcome's units."""
    return name.startswith(("prevalence:", "share:"))


def _is_level(name: str) -> bool:
    """Whether a quantity is a mean of the outcome, and not a difference between two."""
    return name.startswith(("outcome", "untreated_outcome:", "recall:")) and ":gap" not in name


def possible_range(name: str, binary: bool) -> tuple[float, float]:
    """The values that a rate, or a gap between two, can take."""
    of_outcome = name.startswith(("outcome", "untreated_outcome:", "recall:", "false_alarm:"))
    if is_share(name) or (binary and of_outcome):
        return (-1, 1) if name.endswith(":gap") else (0, 1)
    if binary and name in ("treated:total", "treated:effect"):
        return -1, 1
    return -np.inf, np.inf


def _groups(means: Moments, name: str, of: int | None = None) -> Array:
    return np.stack([means[Mean(name, group, of)] for group in GROUPS])


def _gap(values: Array) -> Array:
    return np.asarray(values[FOCAL] - values[REFERENCE])


def _by_side(name: str, values: Array) -> dict[str, Array]:
    return {**{f"{name}:{group}": values[group] for group in GROUPS}, f"{name}:gap": _gap(values)}


def _observed(means: Moments, arm: int) -> Array:
    """Each group's mean outcome among its rows in one arm."""
    return np.asarray(_groups(means, "observed", arm) / _groups(means, "share", arm))


def _components(own: Mapping[str, Array]) -> dict[str, Array]:
    prevalence = own["effect"][REFERENCE] * _gap(own["prevalence"])
    return {
        "prevalence": prevalence,
        "effect": own["prevalence"][FOCAL] * _gap(own["effect"]),
        "selection": _gap(own["covariance"]),
        "jackson_reduction": prevalence - own["covariance"][REFERENCE],
    }


def _conditional_components(
    means: Moments, own: Mapping[str, Array], through_class: Array
) -> dict[str, Array]:
    equalised = own["untreated_outcome"][REFERENCE] + means[_FOCAL_PREVALENCE]
    return {
        "prevalence": means[_FOCAL_PREVALENCE] - means[_OWN_REFERENCE],
        "effect": means[_OWN_FOCAL] - means[_FOCAL_BUT_EFFECT],
        "selection": through_class - (means[_OWN_FOCAL] - means[_OWN_REFERENCE]),
        "distribution": means[_FOCAL_BUT_EFFECT] - means[_FOCAL_PREVALENCE],
        "jackson_reduction": equalised - own["outcome"][REFERENCE],
    }
