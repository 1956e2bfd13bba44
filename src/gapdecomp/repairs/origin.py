"""Which vectors something was fitted on, so that it is applied to no others."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from gapdecomp.errors import DataError, GapDecompWarning, ModelError
from gapdecomp.inputs.vectors import (
    BY_POSITION,
    Embeddings,
    as_matrix,
    check_same_model,
    check_same_repair,
    fingerprint,
)


def as_embeddings(source: Any) -> Embeddings:
    """An array stands for vectors that have no ids and no model."""
    if isinstance(source, Embeddings):
        return source
    if isinstance(source, str) or hasattr(source, "__fspath__"):
        raise DataError(f"Open the vectors first: gapdecomp.embed.load({str(source)!r}).")
    vectors = as_matrix(source, "embeddings")
    return Embeddings(np.arange(len(vectors)), vectors, info={BY_POSITION: True})


@dataclass(frozen=True)
class VectorSpace:
    model: str | None
    info: dict[str, Any]
    dimension: int

    @classmethod
    def of(cls, embeddings: Embeddings) -> VectorSpace:
        return cls(embeddings.model, fingerprint(embeddings), embeddings.vectors.shape[1])

    def check(self, embeddings: Embeddings, fitted: str) -> None:
        """``fitted`` is what a message calls the thing that was fitted."""
        try:
            check_same_model(self, embeddings)
            check_same_repair(self, embeddings)
        except ModelError as error:
            raise ModelError(f"The {fitted} was fitted on other vectors. {error}") from None
        if embeddings.vectors.shape[1] != self.dimension:
            raise ModelError(
                f"The {fitted} was fitted on vectors of {self.dimension} dimensions, and these "
                f"have {embeddings.vectors.shape[1]}, so they come from another model."
            )
        if (self.model is None) != (embeddings.model is None):
            warnings.warn(
                f"Only one side records its model ({self.model or embeddings.model}), so nothing "
                f"confirms that the {fitted} was fitted on vectors like these.",
                GapDecompWarning,
                stacklevel=3,
            )
