"""Cross-fitting: folds that keep units whole, and a user's scikit-learn estimator.

The same table gets the same folds, whatever its order and the user's seed, if the units are
``RowKeys.ranked_units`` and the generator is ``fixed_stream``.
"""

from typing import Any

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.errors import GapDecompError


def fixed_stream(*key: int) -> np.random.Generator:
    return np.random.default_rng([0, *key])


def assign_folds(units: Array, strata: Array, count: int, rng: np.random.Generator) -> Array:
    """Each row's fold. A unit is a cluster or a row, and goes with its rarest stratum.

    ``strata`` has a code for each row, or a line of codes for each way of sorting the rows.
    """
    _, units = np.unique(units, return_inverse=True)
    lines = np.atleast_2d(strata)
    rarest = np.full(units.max() + 1, np.iinfo(np.int64).max)
    for line, codes in enumerate(lines):
        # Ordered by how common the stratum is, and then by which one it is.
        rank = (np.bincount(codes)[codes] * len(lines) + line) * (lines.max() + 1) + codes
        np.minimum.at(rarest, units, rank)
    return deal(rarest, np.arange(len(rarest)) % count, rng)[units]


def deal(strata: Array, turns: Array, rng: np.random.Generator) -> Array:
    """Each unit's part. Units are shuffled within ``strata``, and dealt out in these ``turns``."""
    order = rng.permutation(len(strata))
    parts = np.empty_like(turns)
    parts[order[np.argsort(strata[order], kind="stable")]] = turns
    return parts


def units_in(codes: Array, units: Array, count: int) -> Array:
    """How many independent units have a row with each of ``count`` codes."""
    return np.bincount(np.unique(units * count + codes) % count, minlength=count)


def is_classifier(model: Any) -> bool:
    return hasattr(model, "predict_proba")


def check_estimator(model: Any, name: str, method: str) -> None:
    if isinstance(model, type) or not (hasattr(model, "fit") and hasattr(model, "get_params")):
        raise GapDecompError(
            f"{name} must be a scikit-learn estimator instance, such as LogisticRegression(), "
            f"not {model!r}."
        )
    if not hasattr(model, method):
        raise GapDecompError(
            f"{name} needs a {method} method, which {type(model).__name__} lacks. Use an estimator "
            "that has one (CalibratedClassifierCV gives any classifier probabilities)."
        )


def fit_clone(model: Any, x: Array, y: Array, counts: Array | None, seed: int) -> Any:
    """Fit a seeded copy. Whole-number ``counts`` become weights, or else repeated rows."""
    from sklearn.base import clone
    from sklearn.utils.validation import has_fit_parameter

    copy = clone(model)
    unseeded = [k for k, v in copy.get_params().items() if k.endswith("random_state") and v is None]
    copy.set_params(**dict.fromkeys(unseeded, seed))
    if counts is None or (counts == 1).all():
        return copy.fit(x, y)
    if has_fit_parameter(copy, "sample_weight"):
        return copy.fit(x, y, sample_weight=counts)
    rows = np.repeat(np.arange(len(y)), counts.astype(np.intp))
    return copy.fit(x[rows], y[rows])
