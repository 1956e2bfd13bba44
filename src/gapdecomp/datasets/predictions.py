"""A simulated file of predictions, whose gap has a known cause."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy import special

from gapdecomp._typing import Seed
from gapdecomp.inference.jobs import root_seed, stream
from gapdecomp.inputs import arguments
from gapdecomp.inputs.matrix import check_size

_COOKING = np.array([0.45, 0.25])  # women, then men
_GRILLING = np.array([0.05, 0.55])  # of those who cook
_ELSEWHERE = np.array(["in a park", "at a desk", "on a street", "in a garden", "in a shop"])
_DETAILS = np.array(["at night", "with a dog", "wearing a hat", "with friends", "alone", "smiling"])


def simulate_predictions(n: int, *, rng: Seed = 0) -> pd.DataFrame:
    """Simulate a classifier of cooking that seldom recognises a grill, where most men cook.

    It is equally good for men and women in the same setting. Its recall is 80% at a stove and 15%
    at a grill, and it has 4% false alarms. So the true recall is 76.75% for women, and 44.25%
    for men.

    Parameters
    ----------
    n : int
        The number of images.
    rng : int, Generator or None

    Returns
    -------
    DataFrame
        Columns ``id, gender, cooking, score, prediction, caption``.

    Raises
    ------
    LimitError
        If the table would be too large.
    GapDecompError
        If ``n`` is not a positive whole number.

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
