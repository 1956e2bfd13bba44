"""A population with a known truth, and one run on a sample of it."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

import gapdecomp

FORMULA = "correct ~ d | g"


class Run(NamedTuple):
    """Whether each interval held the truth. The first is the one that the design aims at."""

    covered: dict
    warnings: int


def judge(result, truth, table=None):
    table = (result.tidy() if table is None else table).set_index("term")
    covered = {
        term: bool(table["conf_low"][term] - 1e-12 <= value <= table["conf_high"][term] + 1e-12)
        for term, value in truth.items()
    }
    return Run(covered, len(result.warnings))


def zipf_sizes(count):
    shares = 1 / np.arange(1, count + 1)
    return shares / shares.sum()


@dataclass
class World:
    """Rows, each with its chance of the class and of a right answer without and with it."""

    rows: pd.DataFrame
    covariates: list
    propensity: np.ndarray
    without: np.ndarray
    having: np.ndarray
    n: int = 4000
    options: dict = field(default_factory=dict)

    def __post_init__(self):
        for name in ("propensity", "without", "having"):
            values = np.broadcast_to(np.asarray(getattr(self, name), float), len(self.rows))
            assert ((values >= 0) & (values <= 1)).all(), name
            setattr(self, name, values)
        self.truth = self._truth()

    def _truth(self):
        """From the definitions, over the whole population."""
        effect = self.having - self.without
        table = pd.DataFrame(
            {
                "d": self.propensity,
                "y0": self.without,
                "t": effect,
                "gain": self.propensity * effect,
            }
        )
        zero, one = (table[self.rows["g"].to_numpy() == g].mean() for g in (0, 1))
        return {
            "selection": (one.gain - one.d * one.t) - (zero.gain - zero.d * zero.t),
            "total": (one.y0 + one.gain) - (zero.y0 + zero.gain),
            "baseline": one.y0 - zero.y0,
            "prevalence": zero.t * (one.d - zero.d),
            "effect": one.d * (one.t - zero.t),
        }

    def realise(self, at, for_class, for_outcome):
        """The rows ``at``, given two uniform numbers for each."""
        d = for_class < self.propensity[at]
        correct = for_outcome < np.where(d, self.having[at], self.without[at])
        return self.rows.iloc[at].reset_index(drop=True).assign(d=d * 1, correct=correct * 1)

    def draw(self, rng, n=None):
        n = n or self.n
        return self.realise(rng.integers(len(self.rows), size=n), rng.random(n), rng.random(n))

    def fit(self, data, rng, **options):
        options = self.options | options
        return gapdecomp.decompose(FORMULA, data, covariates=self.covariates, rng=rng, **options)

    def __call__(self, rng):
        return judge(self.fit(self.draw(rng), rng), self.truth)

    def clustered(self, rng, shares, class_share=0.0):
        """Clusters of one group each. ``class_share`` of the class's noise is the cluster's."""
        count = len(shares)
        person = rng.choice(count, self.n, p=shares)
        group = (np.arange(count) % 2)[person]
        pools = [np.flatnonzero(self.rows["g"] == g) for g in (0, 1)]
        at = np.where(group, rng.choice(pools[1], self.n), rng.choice(pools[0], self.n))

        def uniform(share):
            own = np.sqrt(1 - share) * rng.normal(size=self.n)
            return special.ndtr(np.sqrt(share) * rng.normal(size=count)[person] + own)

        return self.realise(at, uniform(class_share), uniform(0.3)).assign(person=person)


def hard_setting(rows, covariates, setting, **options):
    """Men have the class more in the setting and women less, and it is missed more there."""
    setting = np.asarray(setting, float)
    g = rows["g"].to_numpy()
    propensity = special.expit(-1 + 1.2 * (2 * g - 1) * setting)
    having = np.clip(0.85 - 0.4 * setting - 0.05 * g, 0.02, 0.98)
    return World(rows, covariates, propensity, 0.92 - 0.02 * g, having, **options)
