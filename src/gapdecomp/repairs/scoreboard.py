"""Each method's results, gathered a class at a time."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.inference.extremes import Bracketed
from gapdecomp.inputs.rows import Rows
from gapdecomp.repairs.scoring import MEASURES, ClassScorer


@dataclass
class Scoreboard:
    rows: Rows
    measures: dict[str, list[dict[str, Bracketed]]] = field(default_factory=dict)
    predicted: dict[str, dict[str, Array]] = field(default_factory=dict)
    by_class: list[tuple[Any, ...]] = field(default_factory=list)
    rates: list[pd.DataFrame] = field(default_factory=list)

    def add(
        self,
        method: str,
        name: str,
        predicted: Array,
        scores: Array | None,
        scorer: ClassScorer,
        rng: np.random.Generator,
    ) -> None:
        right, measures = scorer(predicted, scores, rng)
        self.measures.setdefault(method, []).append(measures)
        self.predicted.setdefault(method, {})[name] = predicted.astype(bool)
        self.by_class.append((name, method, *(measures[key].value for key in MEASURES)))
        about = {"class": name, "method": method, "group": self.rows.levels}
        rates = {"recall": right[1::2], "false_alarm": 1 - right[::2]}
        counts = {"n_with": scorer.sizes[1::2], "n_without": scorer.sizes[::2]}
        self.rates.append(pd.DataFrame(about | rates | counts))

    def means(self) -> dict[str, dict[str, Bracketed]]:
        return {
            method: {key: Bracketed.mean([own[key] for own in classes]) for key in MEASURES}
            for method, classes in self.measures.items()
        }

    def false_alarms(self) -> dict[str, float]:
        return {
            method: float(
                np.mean([own[self.rows[name] == 0].mean() for name, own in found.items()])
            )
            for method, found in self.predicted.items()
        }

    def predictions(self) -> dict[str, pd.DataFrame]:
        index = self.rows.frame.index[self.rows.positions]
        return {method: pd.DataFrame(own, index) for method, own in self.predicted.items()}
