"""Whether a gap narrowed, widened or reversed, and at whose cost."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.comparing.paired import GroupMeasure, Paired
from gapdecomp.decomposition.score import FOCAL, GROUPS, REFERENCE
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.intervals import adjust_p_values
from gapdecomp.inputs import arguments


@dataclass(frozen=True)
class Verdict:
    """What became of one measure's gap in one model. The pairs are by group."""

    model: str
    measure: GroupMeasure
    before: float
    after: float
    p_adjusted: float
    verdict: str
    changes: tuple[float, ...]
    gains: tuple[int, ...]  # 1 if the group is shown to do better, -1 if worse, and otherwise 0
    ahead: int  # the group that did better in the first model

    @property
    def levelling_down(self) -> bool:
        """The gap closed, or was overturned, and the group that was ahead is worse off."""
        smaller = self.verdict == "shifted" and abs(self.after) < abs(self.before)
        closed = smaller or self.verdict in ("narrowed", "reversed")
        return closed and self.gains[self.ahead] < 0


def judge(paired: Paired, level: float) -> list[Verdict]:
    """By model, then measure. Each test is adjusted, by Holm's method, for the other models'."""
    alpha = 1 - arguments.number(level, "level", 0, 1)
    by_measure = [_judge(paired, measure, alpha) for measure in paired.measures]
    return [verdict for of_model in zip(*by_measure, strict=True) for verdict in of_model]


def _judge(paired: Paired, measure: GroupMeasure, alpha: float) -> list[Verdict]:
    changes = paired.changes
    models = changes.later
    rows = [(model, measure.gap) for model in models]
    gaps = {model: own.select([measure.gap]) for model, own in changes.own.items()}
    before = gaps[changes.first][measure.gap]
    p_change = _adjusted(changes.select(rows))
    p_sum = _adjusted(changes.summed(rows))
    p_before = _p_values(gaps[changes.first])[0]
    p_after = adjust_p_values(np.concatenate([_p_values(gaps[model]) for model in models]), "holm")

    better = -1 if _lower_is_better(paired, measure) else 1
    groups = [changes.select([(model, measure.of(group)) for model in models]) for group in GROUPS]
    gains = [better * np.sign(group.values) * (_adjusted(group) < alpha) for group in groups]
    verdicts = []
    for i, model in enumerate(models):
        after = gaps[model][measure.gap]
        if p_change[i] >= alpha:
            verdict = "unclear"
        elif before * after < 0 and max(p_before, p_after[i]) < alpha:
            verdict = "reversed"
        elif p_sum[i] < alpha:  # after² - before² is the change times the sum
            verdict = "narrowed" if abs(after) < abs(before) else "widened"
        else:
            verdict = "shifted"
        verdicts.append(
            Verdict(
                model=model,
                measure=measure,
                before=before,
                after=after,
                p_adjusted=float(p_change[i]),
                verdict=verdict,
                changes=tuple(float(group.values[i]) for group in groups),
                gains=tuple(int(gain[i]) for gain in gains),
                ahead=FOCAL if better * before > 0 else REFERENCE,
            )
        )
    return verdicts


def _lower_is_better(paired: Paired, measure: GroupMeasure) -> bool:
    if measure.name == "outcome":
        return paired.correct_value == 0
    return measure.name == "false_alarm"


def _p_values(estimates: Estimates) -> Array:
    """What has no sampling error is taken at its value: zero, or certainly not."""
    p_values = estimates.tidy()["p_value"].to_numpy()
    return np.where(np.isnan(p_values), estimates.values == 0, p_values)


def _adjusted(estimates: Estimates) -> Array:
    return adjust_p_values(_p_values(estimates), "holm")
