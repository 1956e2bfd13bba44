"""Simulated tables with many classes or groups, whose true components are known exactly."""

import numpy as np
import pandas as pd
from scipy.special import softmax


class World:
    """Groups, classes, and one setting with three levels that moves both class and accuracy."""

    def __init__(self, classes=3, groups=2, seed=0, selection=1.0, alike=False):
        rng = np.random.default_rng(seed)
        own = 1 if alike else groups
        shape = (groups, 3, classes)
        self.settings = np.broadcast_to(rng.dirichlet([8, 8, 8], own), (groups, 3))
        scores = 0.4 * rng.normal(size=(own, 1, classes))
        scores = scores + selection * 0.5 * rng.normal(size=(own, 3, classes))
        self.chances = np.broadcast_to(softmax(scores, axis=2), shape)
        self.accuracy = np.broadcast_to(rng.uniform(0.25, 0.85, size=(own, 3, classes)), shape)

    def draw(self, n, seed=0, people=None):
        """With ``people``, each has one group and a lasting ease or difficulty."""
        rng = np.random.default_rng(seed)
        person = rng.integers(people, size=n) if people else np.arange(n)
        count = people or n
        g = rng.integers(len(self.settings), size=count)[person]
        x = (rng.random((n, 1)) > self.settings[g].cumsum(axis=1)[:, :-1]).sum(axis=1)
        k = (rng.random((n, 1)) > self.chances[g, x].cumsum(axis=1)[:, :-1]).sum(axis=1)
        ease = rng.choice([-0.14, 0.14], count)[person] if people else 0
        return pd.DataFrame(
            {
                "id": np.arange(n),
                "y": (rng.random(n) < self.accuracy[g, x, k] + ease) * 1,
                "k": np.char.mod("c%02d", k),
                "d": (k > 0) * 1,
                "g": np.char.mod("g%02d", g),
                "place": np.array(["farm", "home", "park"])[x],
                "z": rng.normal(size=n),
                "w": rng.uniform(0.3, 2, size=n),
                "person": person,
            }
        )

    def truth(self, focal=1, reference=0, untreated=False):
        joint = self.settings[..., None] * self.chances
        share = joint.sum(axis=1)
        potential = (self.settings[..., None] * self.accuracy).sum(axis=1)
        mean = (joint * self.accuracy).sum(axis=(1, 2))
        selected = mean - (share * potential).sum(axis=1)
        gap = potential[focal] - potential[reference]
        baseline = {"baseline": gap[0]} if untreated else {}
        return pd.Series(
            {
                "total": mean[focal] - mean[reference],
                **baseline,
                "prevalence": (share[focal] - share[reference]) @ potential[reference],
                "effect": share[focal] @ gap - untreated * gap[0],
                "selection": selected[focal] - selected[reference],
            }
        )


def kitagawa(frame, y, k, g, focal, reference, weights=None):
    """Prevalence at the reference's rates and effect at the focal mix, by a plain group-by."""
    w = frame[weights] if weights else pd.Series(1.0, frame.index)
    size = w.groupby([frame[k], frame[g]], observed=True).sum().unstack()
    rate = (w * frame[y]).groupby([frame[k], frame[g]], observed=True).sum().unstack() / size
    share = size / size.sum()
    return {
        "prevalence": ((share[focal] - share[reference]) * rate[reference]).sum(),
        "effect": (share[focal] * (rate[focal] - rate[reference])).sum(),
    }
