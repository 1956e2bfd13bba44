"""The smallest gaps that a class could show: from its counts alone, or from its estimates."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import special

from gapdecomp._typing import Array
from gapdecomp.decomposition.score import FOCAL, REFERENCE, TREATED, UNTREATED
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.intervals import critical_value
from gapdecomp.inference.rare_events import Guard, Proportion, RareEvents

_SMALLEST = 1e-6
_HALVINGS = 16  # of the ratio of 1 to the smallest gap, which leaves 0.02%


def planned(sizes: Array, accuracy: float, false_alarms: bool) -> Estimates:
    """Terms with errors but no values, from the cells' ``sizes`` by group and arm.

    Without ``false_alarms``, the outcome is fixed where the class is absent.
    """
    if not sizes.all():
        return Estimates(("total",), np.array([np.nan]), np.array([[np.nan]]))
    spread = accuracy * (1 - accuracy)
    of_mean = spread / sizes
    of_mean[:, UNTREATED] *= false_alarms
    totals = sizes.sum(axis=1)
    shares = sizes[:, TREATED] / totals
    mixes = shares * (1 - shares)
    # The class's effect is unknown, so this takes the largest that the accuracy allows.
    from_shares = max(accuracy, 1 - accuracy) ** 2 * (mixes / totals).sum()
    from_effect = (shares[FOCAL] - shares[REFERENCE]) ** 2 * of_mean[REFERENCE].sum()
    # Selection is a multiple of a double difference, by group and class, in the class's effect.
    # That varies most if the settings decide the outcome outright, and those that help the class
    # to be found bring false alarms too.
    multiple = (1 + false_alarms) * mixes.prod() * totals.sum() / (mixes @ totals)
    variances = {
        "total": spread * (1 / totals).sum(),
        "baseline": of_mean[:, UNTREATED].sum(),
        "prevalence": from_effect + from_shares,
        "effect": shares[FOCAL] ** 2 * of_mean.sum(),
        "selection": multiple**2 * spread * (1 / sizes).sum(),
        "recall_gap": of_mean[:, TREATED].sum(),
    }
    terms = tuple(term for term, variance in variances.items() if variance)
    found = Estimates(terms, np.full(len(terms), np.nan), np.diag([variances[t] for t in terms]))
    if accuracy == 0.5:  # the error is then the largest that any gap can bring
        return found
    recalls = tuple(map(Proportion, (-1, 1), (accuracy, accuracy), sizes[:, TREATED]))
    return found.guarded({"recall_gap": Guard(recalls)})


def detectable(classes: Sequence[Estimates], power: float, alpha: float) -> Array:
    """For each class's terms in turn, the smallest true value that a two-sided test finds."""
    errors = np.concatenate([terms.errors for terms in classes])
    dfs = np.concatenate([terms.dfs for terms in classes])
    guards = [terms.guards.get(name, Guard()) for terms in classes for name in terms.names]
    of_gaps = [name != "prevalence" for terms in classes for name in terms.names]
    gaps = (critical_value(dfs, alpha / 2) - critical_value(dfs, power)) * errors
    if at := [i for i, guard in enumerate(guards) if guard.rates and of_gaps[i]]:
        own = (errors[at], dfs[at], [guards[i] for i in at], power, alpha)
        gaps[at] = np.maximum(_planted(-1, *own), _planted(1, *own))
    return np.asarray(gaps)


def _planted(
    sign: int, errors: Array, dfs: Array, guards: Sequence[Guard], power: float, alpha: float
) -> Array:
    """The observed error would not do: near a perfect rate, any real gap brings a larger one.

    So a gap of this ``sign`` is planted about the pooled value of each guard's first two rates. It
    has the power if the test still rejects once chance has shrunk it by that quantile of its error,
    and by half a count.
    """
    coefficients, rates, sizes = np.transpose([guard.rates[:2] for guard in guards], (2, 1, 0))
    scale = np.abs(coefficients[0])
    upward = sign * np.sign(coefficients)  # how each rate moves with the gap
    pooled = np.average(rates, axis=0, weights=sizes)

    def variances(rates: Array) -> Array:
        return np.asarray(scale**2 * rates * (1 - rates) / sizes)

    rest = np.maximum(errors**2 - variances(rates).sum(axis=0), 0)

    def found(gap: Array) -> Array:
        half = np.minimum(gap / scale, 1) / 2
        true = np.clip(pooled, half, 1 - half) + upward * half
        variance = np.maximum(rest + variances(true).sum(axis=0), np.finfo(float).tiny)
        luck = special.ndtri(power) * np.sqrt(variance) + scale / (2 * sizes.sum(axis=0))
        seen = np.clip(true - upward * luck * variances(true) / variance / scale, 0, 1)
        pairs = np.transpose([coefficients, seen, sizes]).tolist()
        moved = [
            Guard((Proportion(*first), Proportion(*second), *own.rates[2:]))
            for (first, second), own in zip(pairs, guards, strict=True)
        ]
        test = RareEvents(np.sqrt(rest + variances(seen).sum(axis=0)), dfs, moved)
        return np.asarray(gap - luck > test.reach(alpha / 2, -sign))

    low, high = np.full(len(guards), _SMALLEST), np.ones(len(guards))
    for _ in range(_HALVINGS):
        middle = np.sqrt(low * high)
        enough = found(middle)
        low, high = np.where(enough, low, middle), np.where(enough, middle, high)
    return np.where(high < 1, high, np.inf)
