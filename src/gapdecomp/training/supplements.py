"""Choosing which images to add to a training set."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array, Seed
from gapdecomp.decomposition.result import Decomposition
from gapdecomp.errors import GapDecompError, GapDecompWarning, Remarks
from gapdecomp.inference.seeds import root_seed, stream
from gapdecomp.inputs import arguments, coding
from gapdecomp.inputs.frames import as_frame, column
from gapdecomp.inputs.groups import two_groups
from gapdecomp.inputs.vectors import id_text
from gapdecomp.training.splitting import apportion

_MAX_SETTINGS = 3
_MIN_IMAGES = 5
_WEAK_Z = 2.5


@dataclass(frozen=True)
class Setting:
    """A level of a discrete variable, or one side of a continuous variable's median."""

    name: str
    relation: str
    value: Any

    def holds(self, values: pd.Series) -> Array:
        if isinstance(self.value, str):
            return np.asarray(values.astype(str) == self.value)
        x = coding.numbers(values)
        return np.asarray(
            {"=": x == self.value, ">": x > self.value, "<=": x <= self.value}[self.relation]
        )

    def __str__(self) -> str:
        return (
            f"{self.name} {self.relation} "
            f"{self.value if isinstance(self.value, str) else f'{self.value:.3g}'}"
        )


def _settings(name: str, values: pd.Series) -> list[Setting]:
    if not pd.api.types.is_numeric_dtype(values):
        return [Setting(name, "=", level) for level in values.dropna().astype(str).unique()]
    if values.nunique() <= 10:
        return [Setting(name, "=", float(level)) for level in values.dropna().unique()]
    return [Setting(name, relation, float(values.median())) for relation in (">", "<=")]


def weakest_settings(treated: pd.DataFrame, recall: Array) -> list[tuple[Setting, float, float]]:
    """Settings with clearly weak recall, each with its recall and the rest's.

    Each is judged among the images outside the earlier ones, so a mere proxy is not chosen.
    """
    candidates = {
        s: s.holds(treated[name]) for name in treated for s in _settings(name, treated[name])
    }
    left = np.ones(len(recall), bool)
    found: list[tuple[Setting, float, float]] = []
    while len(found) < _MAX_SETTINGS and recall[left].std() > 0:
        scored = []
        for setting, inside in candidates.items():
            own, rest = recall[left & inside], recall[left & ~inside]
            if min(len(own), len(rest)) >= _MIN_IMAGES:
                z = (
                    (own.mean() - rest.mean())
                    / recall[left].std()
                    / np.sqrt(1 / len(own) + 1 / len(rest))
                )
                scored.append((z, setting, own.mean(), rest.mean()))
        best = min(scored, key=lambda item: item[0], default=None)
        if best is None or best[0] > -_WEAK_Z or best[2] >= recall.mean():
            break
        found.append(best[1:])
        left &= ~candidates[best[1]]
    return found


class _Picker:
    """Draws pool rows without replacement, and records why."""

    def __init__(self, free: Array, rng: np.random.Generator) -> None:
        self.free, self._rng = free, rng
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
    names, remarks, tables = (
        result._names,
        Remarks(),
        [as_frame(train, "train"), as_frame(pool, "pool")],
    )
    members = [coding.binary(column(table, names.treatment)) for table in tables]
    groups = []
    for table in tables:
        _, coded, eligible = two_groups(
            column(table, names.contrast.column), result.focal, result.reference, remarks
        )
        groups.append(np.where(eligible, coded, np.nan))
    frame, member, group = tables[1], members[1], groups[1]
    ids = pd.Index(id_text(column(frame, id)))
    free = ~ids.isin(id_text(column(tables[0], id))) & ~ids.duplicated() & ~np.isnan(member + group)
    picker = _Picker(np.array(free), stream(root_seed(rng)))

    counts = np.array(
        [[((groups[0] == g) & (members[0] == d)).sum() for d in (0, 1)] for g in (0, 1)]
    )
    prevalence = counts[:, 1] / np.maximum(counts.sum(axis=1), 1)
    lower = int(prevalence.argmin())
    shortfall = int(
        counts[lower, 0] * counts[1 - lower, 1] / max(counts[1 - lower, 0], 1) - counts[lower, 1]
    )
    rarer = (group == lower) & (member == 1)
    why = (
        f"{names.contrast.labels[lower]} has {names.treatment} less often in training "
        f"({prevalence[lower]:.1%} against {prevalence[1 - lower]:.1%})"
    )
    if strategy != "targeted":
        picker.take(rarer, min(budget, shortfall) if strategy == "class" else 0, why)
        picker.take(picker.free.copy(), budget - len(picker.reasons), "at random")
    else:
        sign, gap = 1 if higher_is_better else -1, result.among_treated().set_index("term")
        effect, selection = gap["estimate"][["effect", "selection"]]
        weak = weakest_settings(result._treated, sign * result._treated_outcome)
        if gap["p_value"]["effect"] < 0.05 and (sign * effect < 0) == (lower == 1):
            share = abs(effect) / (abs(effect) + abs(selection)) if weak else 1
            picker.take(rarer, min(round(budget * share), shortfall), f"{why}, and a worse recall")
        deficits = np.array([rest - own for _, own, rest in weak])
        pairs = apportion((budget - len(picker.reasons)) // 2, deficits) if weak else deficits
        for (setting, own, rest), count in zip(weak, pairs, strict=True):
            reason = (
                f"{names.outcome} is {sign * own:.2f} where {setting}, and {sign * rest:.2f} "
                "elsewhere"
            )
            _add_pairs(
                picker, frame, member, setting, list(result._treated.columns), int(count), reason
            )
        if not picker.reasons:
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
    return frame.iloc[list(picker.reasons)].assign(reason=list(picker.reasons.values()))


def _add_pairs(
    picker: _Picker,
    pool: pd.DataFrame,
    member: Array,
    setting: Setting,
    variables: list[str],
    count: int,
    reason: str,
) -> None:
    """Class images from a setting, and as many non-class images from the same one."""
    inside = setting.holds(column(pool, setting.name))
    alike = inside & (member == 0)
    if not alike.any():  # a subtype: use the settings in which most of its images were taken
        alike = member == 0
        for name in variables:
            values = column(pool, name)
            for other in _settings(name, values.dropna()):
                holds = other.holds(values)
                if inside.any() and holds[inside].mean() > 0.8 and (alike & holds).any():
                    alike = alike & holds
    taken = picker.take(
        inside & (member == 1), min(count, int((alike & picker.free).sum())), reason
    )
    picker.take(alike, len(taken), f"without the class, to keep false alarms down where {setting}")
