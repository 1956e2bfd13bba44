"""Finding the settings in which a class is recognised least well."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.inputs import coding
from gapdecomp.inputs.coding import merged_levels
from gapdecomp.inputs.frames import fold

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
            codes, levels = merged_levels(values)
            return np.array([*(fold(level) == fold(self.value) for level in levels), False])[codes]
        x = coding.numbers(values)
        return np.asarray(
            {"=": x == self.value, ">": x > self.value, "<=": x <= self.value}[self.relation]
        )

    def __str__(self) -> str:
        return (
            f"{self.name} {self.relation} "
            f"{self.value if isinstance(self.value, str) else f'{self.value:.3g}'}"
        )


def settings_of(name: str, values: pd.Series) -> list[Setting]:
    if not pd.api.types.is_numeric_dtype(values):
        _, levels = merged_levels(values)
        declared = isinstance(values.dtype, pd.CategoricalDtype)
        if declared or len(levels) <= 2 or not coding.has_numbers(values):
            return [Setting(name, "=", str(level)) for level in levels]
        values = pd.Series(coding.numbers(values))
    if values.nunique() <= 10:
        return [Setting(name, "=", float(level)) for level in values.dropna().unique()]
    return [Setting(name, relation, float(values.median())) for relation in (">", "<=")]


@dataclass(frozen=True)
class Weak:
    """A setting's recall, that of the images outside it, and the z statistic of the difference."""

    setting: Setting
    inside: float
    outside: float
    z: float


def weakest_settings(treated: pd.DataFrame, recall: Array) -> list[Weak]:
    """Settings with clearly weak recall.

    Each is judged among the images outside the earlier ones, so a mere proxy is not chosen.
    """
    candidates = {
        s: s.holds(treated[name]) for name in treated for s in settings_of(name, treated[name])
    }
    left = np.ones(len(recall), bool)
    found: list[Weak] = []
    while len(found) < _MAX_SETTINGS and recall[left].std() > 0:
        scored = []
        for setting, inside in candidates.items():
            own = recall[left & inside]
            rest = recall[left & ~inside]
            if min(len(own), len(rest)) >= _MIN_IMAGES:
                error = recall[left].std() * np.sqrt(1 / len(own) + 1 / len(rest))
                z = (own.mean() - rest.mean()) / error
                scored.append(Weak(setting, own.mean(), rest.mean(), z))
        best = min(scored, key=lambda weak: weak.z, default=None)
        if best is None or best.z > -_WEAK_Z or best.inside >= recall.mean():
            break
        found.append(best)
        left &= ~candidates[best.setting]
    return found
