"""Choosing which images to add to a training set."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array, Seed
from gapdecomp.decomposition.fit import Fit
from gapdecomp.decomposition.result import Decomposition
from gapdecomp.errors import GapDecompError, GapDecompWarning, Remarks
from gapdecomp.inference.seeds import root_seed, stream
from gapdecomp.inputs import arguments
from gapdecomp.inputs.frames import as_frame, column
from gapdecomp.inputs.ids import id_keys
from gapdecomp.inputs.rows import Group, Rows, prepare
from gapdecomp.inputs.variables import Variable
from gapdecomp.training.splitting import apportion
from gapdecomp.training.weakness import Setting, settings_of, weakest_settings


class _Picker:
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


def supplement(
    result: Decomposition,
    *,
    train: Any,
    pool: Any,
    budget: int,
    strategy: str = "targeted",
    higher_is_better: bool = True,
    id: str = "id",
    rng: Seed = 0,
) -> pd.DataFrame:
    """Choose up to ``budget`` pool images to add to a training set, and say why.

    Two remedies share the budget, in proportion to the parts of the recall gap that they address:

    - from the settings or subtypes with the weakest recall, class and non-class images in equal
      numbers (class images alone overshoot, and raise false alarms);
    - a group's class images, if ``among_treated()``'s effect disfavours it and the training set has
      the class less often for it.

    Parameters
    ----------
    result : Decomposition
        Of the trained classifier's errors on validation images, never on the test set. Its named
        covariates and subtypes are the settings considered.
    train, pool : tables
        Pool images that are already in ``train`` are not chosen.
    budget : int
    strategy : {"targeted", "random", "class"}
        The last two are yardsticks: as many random images, or as many that even out prevalence.
    higher_is_better : bool
        False if the decomposed outcome counts errors.
    id, rng

    Returns
    -------
    DataFrame
        The chosen rows of the pool, with a ``reason`` column.
    """
    if not isinstance(result, Decomposition):
        raise GapDecompError(
            f"supplement needs the result of decompose, not {type(result).__name__}."
        )
    arguments.count(budget, "budget", low=1)
    arguments.choice(strategy, "strategy", ("targeted", "random", "class"))
    fit = result.fit
    remarks = Remarks()
    trained = _labelled(as_frame(train, "train"), fit, id, remarks)
    offered = _labelled(as_frame(pool, "pool"), fit, id, remarks)
    ids = pd.Index(id_keys(offered.column(id)))
    free = ~ids.isin(id_keys(column(trained.frame, id))) & ~ids.duplicated()
    picker = _Picker(offered, np.array(free), stream(root_seed(rng)))
    shortfall = _Shortfall.of(trained, offered, fit.names.treatment)

    if strategy == "targeted":
        _target(picker, fit, shortfall, budget, sign=1 if higher_is_better else -1)
    else:
        evening = min(budget, shortfall.count) if strategy == "class" else 0
        picker.take(shortfall.wanted, evening, shortfall.reason)
        picker.take(picker.free.copy(), budget - len(picker.reasons), "at random")
    if not picker.reasons and strategy == "targeted":
        remarks.warn(
            GapDecompWarning(
                "The decomposition points to no weak setting that the pool has, and no "
                "prevalence to correct, so nothing was chosen."
            )
        )
    if 0 < len(picker.reasons) < budget - 1:
        remarks.warn(
            GapDecompWarning(
                f"Chose {len(picker.reasons):,} of the {budget:,} images allowed: the pool has no "
                "more of the kinds needed, or no more are needed."
            )
        )
    remarks.emit()
    chosen = offered.frame.iloc[offered.positions[list(picker.reasons)]]
    return chosen.assign(reason=list(picker.reasons.values()))


def _labelled(table: pd.DataFrame, fit: Fit, id: str, remarks: Remarks) -> Rows:
    variables = [Variable(fit.names.treatment, "class", untreated=fit.names.untreated)]
    return prepare(table, variables, remarks, group=Group.of(fit.names.contrast), id=id)


@dataclass(frozen=True)
class _Shortfall:
    """The group that has the class less often in training, and the images that would even it."""

    group: int
    count: int
    wanted: Array
    reason: str

    @classmethod
    def of(cls, train: Rows, pool: Rows, name: str) -> _Shortfall:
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


def _target(picker: _Picker, fit: Fit, shortfall: _Shortfall, budget: int, sign: int) -> None:
    """Share the budget between the two remedies. ``sign`` makes a higher outcome the better."""
    effect = fit.estimates["treated:effect"]
    selection = fit.estimates["treated:selection"]
    weak = weakest_settings(fit.treated, sign * fit.treated_outcome)
    clear = fit.estimates.select(["treated:effect"]).tidy()["p_value"].item() < 0.05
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


def _add_pairs(picker: _Picker, fit: Fit, setting: Setting, count: int, reason: str) -> None:
    """Class images from a setting, and as many non-class images from the same one."""
    pool = picker.pool
    member = pool[fit.names.treatment] == 1
    inside = setting.holds(pool.column(setting.name))
    alike = inside & ~member
    if not alike.any():  # a subtype: use the settings in which most of its images were taken
        alike = ~member
        for name in fit.treated.columns:
            values = pool.column(name)
            for other in settings_of(name, values.dropna()):
                holds = other.holds(values)
                if inside.any() and holds[inside].mean() > 0.8 and (alike & holds).any():
                    alike = alike & holds
    taken = picker.take(inside & member, min(count, int((alike & picker.free).sum())), reason)
    picker.take(alike, len(taken), f"without the class, to keep false alarms down where {setting}")
