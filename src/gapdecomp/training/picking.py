"""Drawing a supplement's images from the pool, with a reason for each."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.decomposition.fit import Fit
from gapdecomp.decomposition.score import GAP, TREATED, Key
from gapdecomp.errors import GapDecompWarning
from gapdecomp.inputs.rows import Rows
from gapdecomp.training.discovered import Target
from gapdecomp.training.splitting import apportion
from gapdecomp.training.weakness import Setting, settings_of, weakest_settings


class Picker:
    """Draws pool rows without replacement, and records why."""

    def __init__(self, pool: Rows, free: Array, rng: np.random.Generator) -> None:
        self.pool = pool
        self.free = free
        self._rng = rng
        self.reasons: dict[int, str] = {}

    def take(self, wanted: Array, count: int, reason: str) -> Array:
        rows = self._rng.permutation(np.flatnonzero(wanted & self.free))[:count]
        self.free[rows] = False
        self.reasons |= dict.fromkeys(rows.tolist(), reason)
        return np.asarray(rows)


@dataclass(frozen=True)
class Shortfall:
    """The group that has the class less often in training, and the images that would even it."""

    group: int
    count: int
    wanted: Array
    reason: str

    @classmethod
    def of(cls, train: Rows, pool: Rows, name: str) -> Shortfall:
        having = np.bincount(train.group[train[name] == 1], minlength=2)
        lacking = np.bincount(train.group[train[name] == 0], minlength=2)
        prevalence = having / np.maximum(having + lacking, 1)
        lower = int(prevalence.argmin())
        higher = 1 - lower
        count = int(lacking[lower] * having[higher] / max(lacking[higher], 1) - having[lower])
        reason = (
            f"{train.contrast.labels[lower]} has {name} less often in training "
            f"({prevalence[lower]:.1%} against {prevalence[higher]:.1%})"
        )
        return cls(lower, count, (pool.group == lower) & (pool[name] == 1), reason)


def pick_by_fit(picker: Picker, fit: Fit, shortfall: Shortfall, budget: int, sign: int) -> None:
    """Share the budget between the two remedies. ``sign`` makes a higher outcome the better."""
    key = Key("potential", GAP, TREATED)
    effect = fit.estimates[key]
    selection = fit.estimates[Key("treated_selection")]
    weak = weakest_settings(fit.treated, sign * fit.treated_outcome)
    clear = fit.estimates.select([key]).tidy()["p_value"].item() < 0.05
    disfavoured = int(sign * effect < 0)
    if clear and disfavoured == shortfall.group:
        share = abs(effect) / (abs(effect) + abs(selection)) if weak else 1
        count = min(round(budget * share), shortfall.count)
        picker.take(shortfall.wanted, count, f"{shortfall.reason}, and a worse recall")
    if not weak:
        return
    deficits = np.array([found.outside - found.inside for found in weak])
    pairs = apportion((budget - len(picker.reasons)) // 2, deficits)
    for found, count in zip(weak, pairs, strict=True):
        reason = (
            f"{fit.names.outcome} is {sign * found.inside:.2f} where {found.setting}, and "
            f"{sign * found.outside:.2f} elsewhere"
        )
        _add_pairs(picker, fit, found.setting, int(count), reason)


def _add_pairs(picker: Picker, fit: Fit, setting: Setting, count: int, reason: str) -> None:
    """Class images from a setting, and as many non-class images from the same one."""
    pool = picker.pool
    member = pool[fit.names.treatment] == 1
    inside = setting.holds(pool.column(setting.name))
    alike = inside & ~member
    if (
        not alike.any()
    ):  # a kind of the class: use the settings in which most of its images were taken
        alike = ~member
        for name in fit.treated.columns:
            values = pool.column(name)
            for other in settings_of(name, values.dropna()):
                holds = other.holds(values)
                if inside.any() and holds[inside].mean() > 0.8 and (alike & holds).any():
                    alike = alike & holds
    taken = picker.take(inside & member, min(count, int((alike & picker.free).sum())), reason)
    picker.take(alike, len(taken), f"without the class, to keep false alarms down where {setting}")


def pick_by_targets(
    picker: Picker, targets: list[Target], member: Array, budget: int, remarks: Remarks
) -> None:
    """From each target, class images (``member``) and as many others."""
    if not targets:
        return
    pairs = apportion(budget // 2, np.array([target.weight for target in targets]))
    for target, count in zip(targets, pairs, strict=True):
        alike = target.inside & ~member
        why = f"without the class, to keep false alarms down {target.where}"
        if not alike.any():  # such as a kind of the class
            alike = ~member
            why = f"without the class, at random: the pool has none {target.where}"
        wanted = target.inside & member
        reason = target.reason
        if not wanted.any() and target.inside.any():  # such as a lookalike of the class
            wanted = member
            reason = f"with the class, at random: the pool has none {target.where}"
            why = target.reason
        having = int((wanted & picker.free).sum())
        lacking = int((alike & picker.free).sum())
        taken = picker.take(wanted, min(count, lacking), reason)
        picker.take(alike, len(taken), why)
        if len(taken) < count:
            remarks.warn(
                GapDecompWarning(
                    f"Chose {len(taken):,} of the {count:,} pairs of images wanted {target.where}: "
                    f"the pool had {having:,} left with the class and {lacking:,} without."
                )
            )
