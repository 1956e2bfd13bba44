"""Simulated classifiers of cooking, whose gaps have known causes."""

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

    45% of women and 15% of men cook; without ``prevalence``, 30% of both. 2% of women's cooking is
    outdoors and 30% of men's; without ``selection``, 30% of both, as of all images.

    The table is drawn with the seed or Generator ``rng``. Its ``attrs["truth"]`` holds the true
    components of ``correct ~ cooking | gender``, male minus female, with ``outdoors`` and
    ``kitchen`` as covariates. With ``vectors``, it comes in a pair with 64-dimensional
    ``Embeddings``. Those show the class itself, so the truth does not hold with them as covariates.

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
    columns = {
        "id": [f"image{i:07d}" for i in range(n)],
        "correct": correct.astype(int),
        "cooking": cooking.astype(int),
        "gender": pd.Categorical.from_codes(male, ["female", "male"]),
        "outdoors": outdoors.astype(int),
        "kitchen": (setting == 1).astype(int),
        "kind": pd.Categorical.from_codes(np.where(cooking, outdoors, -1), ["stove", "grill"]),
    }
    table = pd.DataFrame(columns)
    table.attrs["truth"] = _truth(propensity)
    if not vectors:
        return table
    x = stream(seed, 1).standard_normal((n, _DIMENSIONS))
    kinds = np.c_[cooking & ~outdoors, cooking & outdoors]
    signal = np.c_[2 * male - 1, 2 * outdoors - 1, cooking, 3 * kinds]
    x[:, : signal.shape[1]] += signal
    return table, Embeddings(table["id"].to_numpy(), unit_rows(x, dtype=np.float32), "simulated")


def _truth(propensity: Array) -> dict[str, float]:
    """Each array has the women's value, and then the men's."""
    effects = _WITH - _WITHOUT
    share, average = propensity @ _SETTINGS, effects @ _SETTINGS
    gain = (propensity * effects) @ _SETTINGS
    parts = {
        "total": _WITHOUT @ _SETTINGS + gain,
        "baseline": _WITHOUT @ _SETTINGS,
        "prevalence": average[0] * share,
        "effect": share[1] * average,
        "selection": gain - share * average,
    }
    return {name: float(men - women) for name, (women, men) in parts.items()}


def simulate_predictions(n: int, *, rng: Seed = 0) -> pd.DataFrame:
    """Simulate a classifier of cooking that seldom recognises a grill, where most men cook.

    It is equally good for men and women in the same setting. Its recall is 80% at a stove and 15%
    at a grill, and it has 4% false alarms. So the true recall is 76.75% for women, and 44.25%
    for men. The ``n`` rows are drawn with the seed or Generator ``rng``.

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
    columns = {
        "id": [f"image{i:07d}" for i in range(n)],
        "gender": pd.Categorical.from_codes(male, ["female", "male"]),
        "cooking": cooking.astype(int),
        "score": score,
        "prediction": (score >= 0.5).astype(int),
        "caption": [f"someone {a} {b}" for a, b in zip(places, details, strict=True)],
    }
    return pd.DataFrame(columns)
