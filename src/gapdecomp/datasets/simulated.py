"""Simulated classifiers of cooking, whose gaps have known causes."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from gapdecomp._typing import Array, Seed
from gapdecomp.inference.jobs import root_seed, stream
from gapdecomp.inputs import arguments
from gapdecomp.inputs.matrix import check_size
from gapdecomp.inputs.vectors import Embeddings, unit_rows

_OUTDOORS = 0.3
_DIMENSIONS = 64
# The three settings (outdoors, in a kitchen, elsewhere indoors), and the accuracy in each.
_SETTINGS = np.array([_OUTDOORS, (1 - _OUTDOORS) / 2, (1 - _OUTDOORS) / 2])
_WOMEN = 0
_MEN = 1
_WITHOUT = np.array([[0.95, 0.85, 0.95], [0.92, 0.82, 0.92]])  # women, then men
_WITH = np.array([[0.45, 0.90, 0.82], [0.35, 0.80, 0.72]])

_COOKING = np.array([0.45, 0.25])  # women, then men
_GRILLING = np.array([0.05, 0.55])  # of those who cook
_ELSEWHERE = np.array(["in a park", "at a desk", "on a street", "in a garden", "in a shop"])
_DETAILS = np.array(["at night", "with a dog", "wearing a hat", "with friends", "alone", "smiling"])


def simulate_cooking(
    n: int, *, rng: Seed = 0, prevalence: bool = True, selection: bool = True, vectors: bool = False
) -> Any:
    """Simulate ``n`` images and a classifier that often misses outdoor cooking.

    Parameters
    ----------
    rng : int, Generator or None
    prevalence : bool
        45% of women and 15% of men are pictured cooking; if False, 30% of both.
    selection : bool
        2% of women's cooking is outdoors and 30% of men's; if False, 30% of both, which is the
        share of all images that are outdoors.
    vectors : bool
        Also return 64-dimensional embedding-like vectors, in which indoor and outdoor cooking
        lie along different axes.

    Returns
    -------
    DataFrame, or (DataFrame, Embeddings)
        Columns ``id, correct, cooking, gender, outdoors, kitchen, kind``. ``attrs["truth"]`` holds
        the true components of ``correct ~ cooking | gender``, male minus female.

    Examples
    --------
    >>> import gapdecomp
    >>> df = gapdecomp.datasets.simulate_cooking(100)
    >>> round(df.attrs["truth"]["selection"], 4)
    -0.058
    """
    check_size(arguments.count(n, "n", low=1), _DIMENSIONS if vectors else 8)
    seed = root_seed(rng)
    random = stream(seed, 0)
    shares = np.array([0.45, 0.15] if prevalence else [0.3, 0.3])
    outside = np.array([0.02, _OUTDOORS] if selection else [_OUTDOORS, _OUTDOORS])
    inside = (1 - outside) / (1 - _OUTDOORS)
    propensity = shares[:, None] * np.c_[outside / _OUTDOORS, inside, inside]

    male = random.integers(2, size=n)
    setting = random.choice(3, size=n, p=_SETTINGS)
    cooking = random.random(n) < propensity[male, setting]
    correct = random.random(n) < np.where(cooking, _WITH[male, setting], _WITHOUT[male, setting])
    outdoors = setting == 0
    table = pd.DataFrame(
        {
            "id": [f"image{i:07d}" for i in range(n)],
            "correct": correct.astype(int),
            "cooking": cooking.astype(int),
            "gender": pd.Categorical.from_codes(male, ["female", "male"]),
            "outdoors": outdoors.astype(int),
            "kitchen": (setting == 1).astype(int),
            "kind": pd.Categorical.from_codes(np.where(cooking, outdoors, -1), ["stove", "grill"]),
        }
    )
    table.attrs["truth"] = _truth(propensity)
    if not vectors:
        return table
    x = stream(seed, 1).standard_normal((n, _DIMENSIONS))
    signal = np.c_[
        2 * male - 1, 2 * outdoors - 1, cooking, 3 * (cooking & ~outdoors), 3 * (cooking & outdoors)
    ]
    x[:, : signal.shape[1]] += signal
    return table, Embeddings(table["id"].to_numpy(), unit_rows(x, dtype=np.float32), "simulated")


def _truth(propensity: Array) -> dict[str, float]:
    effects = _WITH - _WITHOUT
    share = propensity @ _SETTINGS
    average = effects @ _SETTINGS
    gain = (propensity * effects) @ _SETTINGS
    covariance = gain - share * average
    baseline = (_WITHOUT[_MEN] - _WITHOUT[_WOMEN]) @ _SETTINGS
    return {
        "total": float(baseline + gain[_MEN] - gain[_WOMEN]),
        "baseline": float(baseline),
        "prevalence": float(average[_WOMEN] * (share[_MEN] - share[_WOMEN])),
        "effect": float(share[_MEN] * (average[_MEN] - average[_WOMEN])),
        "selection": float(covariance[_MEN] - covariance[_WOMEN]),
    }


def simulate_predictions(n: int, *, rng: Seed = 0) -> pd.DataFrame:
    """Simulate a classifier of cooking that seldom recognises a grill, where most men cook.

    It is equally good for men and women in the same setting. Its recall is 80% at a stove and 15%
    at a grill, and it has 4% false alarms. So the true recall is 76.75% for women, and 44.25%
    for men.

    The ``n`` rows have the columns ``id, gender, cooking, score, prediction, caption``, and are
    drawn with the seed or Generator ``rng``.

    Examples
    --------
    >>> import gapdecomp
    >>> df = gapdecomp.datasets.simulate_predictions(5000)
    >>> recall = df.query("cooking == 1").groupby("gender", observed=True)["prediction"].mean()
    >>> recall.round(2).to_dict()
    {'female': 0.76, 'male': 0.47}
    """
    check_size(arguments.count(n, "n", low=1), 8)
    random = stream(root_seed(rng))
    male = random.integers(2, size=n)
    cooking = random.random(n) < _COOKING[male]
    grill = cooking & (random.random(n) < _GRILLING[male])
    said = np.select([grill, cooking], [0.15, 0.8], 0.04)
    score = special.ndtr(special.ndtri(said) + random.standard_normal(n))
    places = np.select([grill, cooking], ["at a grill", "at a stove"], random.choice(_ELSEWHERE, n))
    details = random.choice(_DETAILS, n)
    return pd.DataFrame(
        {
            "id": [f"image{i:07d}" for i in range(n)],
            "gender": pd.Categorical.from_codes(male, ["female", "male"]),
            "cooking": cooking.astype(int),
            "score": score,
            "prediction": (score >= 0.5).astype(int),
            "caption": [f"someone {a} {b}" for a, b in zip(places, details, strict=True)],
        }
    )
