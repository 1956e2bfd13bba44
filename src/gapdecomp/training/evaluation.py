"""A classifier's measures on a fixed test set, and their errors from that set's sampling."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.decomposition.api import decompose
from gapdecomp.errors import quietly
from gapdecomp.inference import influence
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inputs.groups import Contrast

TERMS = (
    "accuracy",
    "recall_focal",
    "recall_reference",
    "recall_gap",
    "false_alarm_focal",
    "false_alarm_reference",
    "false_alarm_gap",
    "total",
    "baseline",
    "prevalence",
    "effect",
    "selection",
)
_OUTCOME = "correct (this classifier)"


@dataclass(frozen=True, eq=False)
class HeldOut:
    frame: pd.DataFrame
    name: str
    contrast: Contrast
    member: Array
    group: Array
    clusters: Array | None
    covariates: Any
    id: str
    seed: np.random.SeedSequence

    def measure(
        self, correct: Array, *, difference: bool = False
    ) -> tuple[Array, Array, tuple[Any, ...]]:
        """``TERMS``, their variances, and the decomposition's warnings.

        ``correct`` may be averaged over classifiers, or be the ``difference`` of two such averages:
        every term is linear in it.
        """
        means, values = [], []
        cells = [
            np.ones(len(correct), bool),
            *((self.member == d) & (self.group == g) for d in (1, 0) for g in (1, 0)),
        ]
        for cell in cells:
            means.append(correct[cell].mean())
            values.append(cell * (correct - means[-1]) / cell.sum())
        rates = np.array(
            [
                [1, 0, 0, 0, 0],
                [0, 1, 0, 0, 0],
                [0, 0, 1, 0, 0],
                [0, 1, -1, 0, 0],
                [0, 0, 0, -1, 0],
                [0, 0, 0, 0, -1],
                [0, 0, 0, -1, 1],
            ]
        )
        estimates = rates @ means + np.array([0, 0, 0, 0, 1, 1, 0]) * (not difference)
        variances = np.diag(influence.covariance(rates @ np.array(values), self.clusters)[0])
        if np.ptp(correct) == 0:
            return np.r_[estimates, np.zeros(5)], np.r_[variances, np.zeros(5)], ()
        with quietly():
            result = decompose(
                f"{_OUTCOME} ~ `{self.name}` | `{self.contrast.column}`",
                self.frame.assign(**{_OUTCOME: correct + 2}),  # so as not to be clipped as binary
                covariates=self.covariates,
                focal=self.contrast.focal,
                reference=self.contrast.reference,
                cluster=self.clusters,
                id=self.id,
                rng=self.seed,
            )
        return (
            np.r_[estimates, result.params],
            np.r_[variances, np.diag(result.cov_params())],
            result.warnings,
        )

    def combine(self, by_repeat: Array, variances: Array) -> Estimates:
        """Means over training draws, with the test sample's variance and the draws' added."""
        between = by_repeat.var(axis=0, ddof=1) / len(by_repeat)
        total, test_df = (
            variances + between,
            np.inf if self.clusters is None else self.clusters.max() - 1,
        )
        inverse = (between**2 / (len(by_repeat) - 1) + variances**2 / test_df) / np.maximum(
            total**2, 1e-300
        )
        return Estimates(
            TERMS, by_repeat.mean(axis=0), np.diag(total), 1 / np.maximum(inverse, 1e-9)
        )  # Satterthwaite
