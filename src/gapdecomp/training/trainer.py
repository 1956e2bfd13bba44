"""Training a classifier on one draw of each design, and predicting the test set."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.errors import DataError, GapDecompError, listing
from gapdecomp.inference.jobs import stream
from gapdecomp.inference.learners import fit_clone
from gapdecomp.inputs import coding
from gapdecomp.inputs.frames import as_frame, column
from gapdecomp.inputs.ids import id_keys
from gapdecomp.inputs.vectors import Embeddings

Draw = Callable[[int], Any]


def default_classifier() -> Any:
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    return make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))


@dataclass(frozen=True, eq=False)
class Reserved:
    """The test set's ids and clusters, which nothing may be trained on."""

    taken: dict[str, set[str]]

    @classmethod
    def of(cls, test: pd.DataFrame, id: str, cluster: str | None) -> Reserved:
        if cluster is not None and not isinstance(cluster, str):
            raise GapDecompError("cluster must name a column of both the pool and the test set.")
        return cls({key: _values(test, key) for key in filter(None, (id, cluster))})

    def check(self, table: pd.DataFrame) -> None:
        for key, taken in self.taken.items():
            if common := sorted(_values(table, key) & taken):
                raise DataError(
                    f"The test set overlaps the pool: they share {len(common):,} value(s) of "
                    f"{key!r} ({listing(common, 3)}). Separate them first, with "
                    "split(..., cluster=...)."
                )


def _values(table: pd.DataFrame, key: str) -> set[str]:
    return set(id_keys(column(table, key).dropna()))


@dataclass(frozen=True, eq=False)
class Trainer:
    draws: dict[str, Draw]
    models: dict[str, Embeddings]
    classifier: Any
    name: str
    untreated: Any
    id: str
    test_ids: Array
    reserved: Reserved
    seed: np.random.SeedSequence

    def __call__(self, repeat: int) -> Array:
        """The predictions, by model, design and test image."""
        state = int(stream(self.seed, repeat).integers(2**31))
        examples = [self._examples(design, draw(state)) for design, draw in self.draws.items()]
        predictions = np.empty((len(self.models), len(examples), len(self.test_ids)), bool)
        for by_design, vectors in zip(predictions, self.models.values(), strict=True):
            held = _finite(vectors.align(self.test_ids))
            for predicted, (ids, labels) in zip(by_design, examples, strict=True):
                _check_apart(vectors, ids, self.test_ids)
                fitted = fit_clone(
                    self.classifier, _finite(vectors.align(ids)), labels, None, state
                )
                predicted[:] = fitted.predict(held) > 0.5
        return predictions

    def _examples(self, design: str, drawn: Any) -> tuple[pd.Series, Array]:
        """A training set's ids and labels. It is trained on whole, so no row may be dropped."""
        table = as_frame(drawn, design)
        self.reserved.check(table)
        labels = coding.membership(column(table, self.name), self.untreated)
        if set(labels) != {0, 1}:
            raise DataError(
                f"The training set {design!r} needs images with and without {self.name}, and no "
                "unlabelled ones."
            )
        return column(table, self.id), labels


def _check_apart(vectors: Embeddings, ids: pd.Series, test_ids: Array) -> None:
    """A path in one table and a file's name in the other can be one image."""
    common = np.intersect1d(vectors.positions(ids), vectors.positions(test_ids))
    if len(common):
        raise DataError(
            f"The test set overlaps the pool: {listing(vectors.ids[common], 3)} are in "
            "both, under two spellings. Write the ids in one way, and separate them."
        )


def _finite(vectors: Array) -> Array:
    if not np.isfinite(vectors).all():
        raise DataError("Some vectors are not finite. Embed those images again, or drop them.")
    return vectors
