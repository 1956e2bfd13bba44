"""Every reported quantity, as a smooth function of a few means.

This is the only place where they are defined. Applied to the sample's means it gives the
estimates; to a replicate's, a bootstrap draw; differentiated, the influence functions.

The means, in order: for the reference and then the focal group, of Y, Y(0), D, Y(1) - Y(0) and
YD, and of each subtype's indicator and that indicator times Y; then the Thetas.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gapdecomp._typing import Array

THETAS = ((0, 1, 0), (0, 0, 0), (1, 1, 1), (0, 1, 1))
PER_GROUP = ("outcome", "untreated_outcome", "prevalence", "effect", "covariance")


@dataclass(frozen=True)
class Estimands:
    conditional: bool
    kinds: int
    repeats: int
    fixed_baseline: bool  # Y(0) is one number, so the baseline gap is zero by construction
    no_selection: bool  # there are no covariates, so selection is zero by assumption

    @property
    def names(self) -> tuple[str, ...]:
        width = 2 * (5 + 2 * self.kinds) + len(THETAS) * self.conditional
        return tuple(self._define(np.ones((width, 1))))

    def each_repeat(self, means: Array) -> Array:
        """Quantities by replicate and repeat, from means that hold the repeats side by side."""
        flat = means.reshape(len(means) * self.repeats, -1)
        with np.errstate(all="ignore"):
            values = np.stack(list(self._define(flat.T).values()), axis=1)
        return values.reshape(len(means), self.repeats, -1)

    def __call__(self, means: Array) -> Array:
        return np.asarray(self.each_repeat(means).mean(axis=1))

    def _define(self, means: Array) -> dict[str, Array]:
        width = 5 + 2 * self.kinds
        by_group = np.stack([means[:width], means[width : 2 * width]], axis=1)
        y, y0, d, tau, yd = by_group[:5]
        zero = np.zeros_like(y[0])
        covariance = np.zeros_like(y) if self.no_selection else y - y0 - d * tau

        total = y[1] - y[0]
        baseline = zero if self.fixed_baseline else y0[1] - y0[0]
        out = {"total": total, "baseline": baseline}
        if self.conditional:
            t010, t000, t111, t011 = means[2 * width :]
            out["prevalence"], out["effect"] = t010 - t000, t111 - t011
            out["selection"] = total - baseline - (t111 - t000)
            out["distribution"] = t011 - t010
            out["jackson_reduction"] = y0[0] + t010 - y[0]
        else:
            out["prevalence"], out["effect"] = tau[0] * (d[1] - d[0]), d[1] * (tau[1] - tau[0])
            out["selection"] = covariance[1] - covariance[0]
            out["jackson_reduction"] = out["prevalence"] - covariance[0]
        out["randomised"] = total - out["selection"]
        out["equalised"] = out["randomised"] - out["prevalence"]

        for name, pair in zip(PER_GROUP, (y, y0, d, tau, covariance), strict=True):
            out[f"{name}:0"], out[f"{name}:1"] = pair
            out[f"{name}:gap"] = baseline if name == "untreated_outcome" else pair[1] - pair[0]

        recall = yd / d
        out["treated:total"] = gap = recall[1] - recall[0]
        out["treated:effect"] = gap if self.no_selection else (y0 + tau)[1] - (y0 + tau)[0]
        out["treated:selection"] = gap - out["treated:effect"]
        if self.kinds:
            out |= _kitagawa(by_group[5::2], by_group[6::2], d, gap)
        return out


def _kitagawa(present: Array, hits: Array, prevalence: Array, gap: Array) -> dict[str, Array]:
    """Split the recall gap by subtype. Arrays run over subtype, group and replicate."""
    seen = present.real > 0
    share = present / prevalence
    recall = np.where(seen, hits / np.where(seen, present, 1), np.nan)
    # A kind that one group lacks has no within-kind gap; all that it contributes is composition.
    difference = np.where(seen.all(axis=1), recall[:, 1] - recall[:, 0], 0)
    within = (share.mean(axis=1) * difference).sum(axis=0)
    out = {"kinds:composition": gap - within, "kinds:within": within}
    for k in range(len(present)):
        for g in (0, 1):
            out[f"share:{k}:{g}"], out[f"recall:{k}:{g}"] = share[k, g], recall[k, g]
    return out
