"""The features that a design balances, and the means that it balances them to."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.errors import DataError, listing
from gapdecomp.inputs import arguments, coding
from gapdecomp.inputs.coding import merged_levels, ordered_levels
from gapdecomp.inputs.frames import is_missing


def is_kind(values: pd.Series, member: Array) -> bool:
    """Whether only the images of the class have the feature."""
    return bool(is_missing(values)[member == 0].all())


def varies_without(values: pd.Series, member: Array) -> bool:
    """Whether the feature varies outside the class. One that does not would reveal the class."""
    return len(merged_levels(values[member == 0])[1]) > 1


@dataclass(frozen=True, eq=False)
class Features:
    """A column per binary or continuous feature, and per level of a categorical one."""

    values: Array
    names: list[str]
    kinds: list[str]  # "binary", "continuous", or for a level the name of its feature in brackets

    @classmethod
    def code(cls, columns: list[pd.Series], remarks: Remarks) -> Features:
        """A feature that only class images have, such as its kind, is zero elsewhere."""
        values = []
        names = []
        kinds = []
        for series in columns:
            present = series[~is_missing(series)]
            coded = coding.covariate(present)
            remarks.extend(coding.covariate_notes(present, coded, in_formula=False))
            if isinstance(coded, pd.Categorical):
                codes, levels = ordered_levels(series)
                values += [codes == k for k in range(len(levels))]
                names += [f"{series.name}[{level}]" for level in levels]
                kinds += [f"[{series.name}]"] * len(levels)
            else:
                values.append(np.nan_to_num(coding.measure(series)))
                remarks.extend(coding.measure_notes(series))
                names.append(str(series.name))
                kinds.append("binary" if coding.is_binary(values[-1]) else "continuous")
        return cls(np.column_stack(values).astype(float), names, kinds)

    def targets(self, wanted: Any, members: Array, remarks: Remarks) -> dict[int, float]:
        """The mean of each constrained column among the class images, ``members``."""
        pooled = self.values[members].mean(axis=0)
        kinds = np.array(self.kinds)
        if isinstance(wanted, Mapping):
            return {self._find(key): self._share(key, value) for key, value in wanted.items()}
        if arguments.choice(wanted, "feature_target", ("uniform", "pooled")) == "pooled":
            return {}
        targets: dict[int, float] = {}
        for kind in dict.fromkeys(self.kinds):
            at = np.flatnonzero(kinds == kind)
            if kind == "continuous":
                remarks.note(
                    "A continuous feature has no uniform share; it is balanced to its pooled mean."
                )
            else:
                targets |= dict.fromkeys(
                    at.tolist(), 0.5 if kind == "binary" and len(at) == 1 else pooled[at].mean()
                )
        return targets

    def _find(self, key: Any) -> int:
        found = [j for j, name in enumerate(self.names) if name == str(key)]
        found = found or [j for j, name in enumerate(self.names) if name.endswith(f"[{key}]")]
        if len(found) != 1:
            raise DataError(
                f"feature_target names {key!r}, but the features are {listing(self.names, 20)}."
            )
        return found[0]

    def _share(self, key: Any, value: Any) -> float:
        if self.kinds[self._find(key)] == "continuous":
            return arguments.number(value, f"The target of {key!r}")
        return arguments.number(value, f"The share of {key!r}", 0, 1, closed=True)

    def describe(self, row: Array) -> str:
        pairs = zip(self.names, self.kinds, row, strict=True)
        return ", ".join(
            f"{n}={v:g}" if k == "binary" else n for n, k, v in pairs if k == "binary" or v
        )
