"""The user's own predictions, in place of nuisance models."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.decomposition.estimands import TREATED, UNTREATED
from gapdecomp.decomposition.nuisance import Fitted, two_ways
from gapdecomp.decomposition.sample import Sample
from gapdecomp.errors import DataError
from gapdecomp.inputs import coding
from gapdecomp.inputs.frames import as_frame, check_aligned, column
from gapdecomp.inputs.vectors import is_keyed, joined

# Our name for each supplied prediction, and cdgd's.
_FIRST_STAGE = {"propensity": "pi", "untreated": "mu0", "treated": "mu1"}
_SECOND_STAGE = {
    "focal_probability": "r1",
    "prevalence_reference": "e_g0",
    "prevalence_focal": "e_g1",
    "untreated_reference": "m_d0_g0",
    "untreated_focal": "m_d0_g1",
    "treated_reference": "m_d1_g0",
    "treated_focal": "m_d1_g1",
}
_OUTCOMES = {UNTREATED: "untreated", TREATED: "treated"}


@dataclass(frozen=True)
class Supplied:
    columns: dict[str, Array]

    @classmethod
    def read(cls, nuisance: Any, frame: pd.DataFrame, sample: Sample) -> Supplied:
        table = as_frame(nuisance, "nuisance")
        if (id := sample.keys.column) and is_keyed(table, frame, id):
            table = joined(table, frame, id)
        check_aligned(table if hasattr(nuisance, "index") else range(len(table)), frame, "nuisance")
        ours = {old: new for new, old in (_FIRST_STAGE | _SECOND_STAGE).items()}
        table = table.rename(columns=ours).set_axis(frame.index)
        wanted = ["propensity", *(_OUTCOMES[arm] for arm in sample.modelled_arms)]
        if sample.conditions is not None and any(name in table for name in _SECOND_STAGE):
            wanted += _SECOND_STAGE
        columns = {name: _read(table, name, sample.positions)[None] for name in wanted}
        for name in columns:
            if name.startswith(tuple(_OUTCOMES.values())):
                columns[name] = columns[name] - sample.offset
        return cls(columns)

    def propensities(self, counts: Array | None) -> list[Array]:
        return two_ways(self.columns["propensity"].copy())

    def outcome(self, counts: Array | None, arm: int) -> Fitted:
        return Fitted(self.columns[_OUTCOMES[arm]].copy())


def _read(table: pd.DataFrame, name: str, positions: Array) -> Array:
    try:
        values = coding.numbers(column(table, name).iloc[positions])
    except DataError as error:
        raise DataError(f"In nuisance: {error}") from None
    if name in ("propensity", "focal_probability"):
        bad = ~((values > 0) & (values < 1))
        need = "strictly between 0 and 1"
    else:
        bad = np.isnan(values)
        need = "present in every row used"
    if bad.any():
        raise DataError(
            f"The nuisance column {name!r} must be {need}, but is {values[bad][0]:g} in row "
            f"{table.index[positions[bad][0]]}."
        )
    return values
