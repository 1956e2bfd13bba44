"""From images and prompts to vectors, predictions and scores. torch loads only with a model."""

from gapdecomp.embed.backends import DEFAULT_MODEL
from gapdecomp.embed.encoder import Encoder
from gapdecomp.embed.loading import load
from gapdecomp.embed.scores import concept_scores, contrast, zero_shot
from gapdecomp.inputs.vectors import Embeddings

__all__ = [
    "DEFAULT_MODEL",
    "Embeddings",
    "Encoder",
    "concept_scores",
    "contrast",
    "load",
    "zero_shot",
]
