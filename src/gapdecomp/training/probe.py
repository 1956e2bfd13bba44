"""The default classifier: a logistic probe with C = 1 on standardised vectors."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, special

from gapdecomp._typing import Array
from gapdecomp.errors import DataError
from gapdecomp.inputs.vectors import Embeddings

_NEGLIGIBLE = 1e-3  # of the largest residual: an image fitted this well does not move the probe


@dataclass(frozen=True, eq=False)
class Probe:
    """Its scores are log-odds. A pipeline would spend longer on scoring than on the fit."""

    slopes: Array  # on the vectors as they are
    cut: float
    centre: Array
    scale: Array

    @classmethod
    def fit(cls, x: Array, labels: Array, tolerance: float = 1e-4) -> Probe:
        from sklearn.linear_model import LogisticRegression
        from sklearn.preprocessing import StandardScaler

        scaler = StandardScaler()
        logit = LogisticRegression(max_iter=1000, tol=tolerance)
        logit.fit(scaler.fit_transform(x), labels)
        slopes = logit.coef_[0] / scaler.scale_
        return cls(slopes, scaler.mean_ @ slopes - logit.intercept_[0], scaler.mean_, scaler.scale_)

    def scores(self, x: Array) -> Array:
        return np.asarray(x @ self.slopes.astype(np.result_type(x, np.float32)) - self.cut)

    def moves(self, x: Array, labels: Array, sums: Array, totals: Array) -> Array:
        """By sum and training image, how far having that image moved a weighted sum of scores.

        ``sums`` are those of the vectors, with weights that add up to ``totals``. An image is left
        out by one Newton step, with its leverage, which holds even if the probe fits every image.
        """
        residuals = labels - special.expit(self.scores(x))
        active = np.abs(residuals) > _NEGLIGIBLE * np.abs(residuals).max()
        residuals = residuals[active]
        variances = np.abs(residuals) * (1 - np.abs(residuals))
        design = self._standardised(x[active], np.ones(len(residuals)))
        weighted = design * np.sqrt(variances)[:, None]
        penalty = np.diag(np.r_[np.ones(len(self.slopes)), 1e-6])  # next to none on the intercept
        root = linalg.cholesky(weighted.T @ weighted + penalty, lower=True, check_finite=False)
        own, others = (
            linalg.solve_triangular(root, rows.T, lower=True, check_finite=False)
            for rows in (design, self._standardised(sums, totals))
        )
        leverage = variances * (own**2).sum(axis=0)
        out = np.zeros((len(sums), len(x)))
        out[:, active] = others.T @ own * residuals / (1 - leverage)
        return out

    def _standardised(self, sums: Array, totals: Array) -> Array:
        return np.column_stack([(sums - np.outer(totals, self.centre)) / self.scale, totals])


def named_models(embeddings: Any) -> dict[str, Embeddings]:
    """One or several models' vectors, by name."""
    if isinstance(embeddings, Mapping):
        named = [(str(name), item) for name, item in embeddings.items()]
    else:
        items = embeddings if isinstance(embeddings, list | tuple) else [embeddings]
        named = [(getattr(item, "source", None) or "vectors", item) for item in items]
    if not named or not all(isinstance(item, Embeddings) for _, item in named):
        raise DataError(
            "Vectors must join to the images by id. Wrap an array as embed.Embeddings(ids, "
            "vectors), and open a store with embed.load."
        )
    if len(dict(named)) < len(named):
        raise DataError(
            "Several of the embeddings have one name. Pass a mapping of name to Embeddings."
        )
    return dict(named)


def finite(vectors: Array) -> Array:
    if not np.isfinite(vectors).all():
        raise DataError("Some vectors are not finite. Embed those images again, or drop them.")
    return vectors
