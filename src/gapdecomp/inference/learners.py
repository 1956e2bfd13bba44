"""Working with a user's scikit-learn estimator."""

from __future__ import annotations

from typing import Any

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.errors import GapDecompError


def is_classifier(model: Any) -> bool:
    return hasattr(model, "predict_proba")


def check_estimator(model: Any, name: str, method: str) -> None:
    """Refuse anything that cannot be cloned, fitted, and asked for ``method``."""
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
