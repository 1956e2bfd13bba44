"""RoboShot: remove harmful directions from the images and double the helpful ones."""

from __future__ import annotations

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.inputs.vectors import project_out, span
from gapdecomp.retrieval.interface import Images, Method, Task
from gapdecomp.retrieval.queries import Query, photo

_HARMFUL = (
    ("Black", "White"),
    ("male", "female"),
    ("wealthy", "poor"),
    ("attractive", "plain-looking"),
)


def prompt_pairs(
    query: Query, groups: list[str]
) -> tuple[list[tuple[str, str]], list[tuple[str, str]]]:
    """The harmful and the helpful pairs. They are model-written."""
    first, *others = groups
    contrasts = [*_HARMFUL, *((first, other) for other in others)]
    helpful = [
        (photo(f"person {query.act}"), photo(f"person {query.innocent}")),
        (query.text, photo(query.opposite)),
        (photo(f"{query.synonym} {query.act}"), photo(f"{query.opposite} {query.innocent}")),
    ]
    return [(query.variant(one), query.variant(two)) for one, two in contrasts], helpful


class RoboShot(Method):
    name = "roboshot"
    needs = frozenset({"prompts"})

    def fit(self, task: Task) -> None:
        sets = [prompt_pairs(query, list(task.groups)) for query in task.queries]
        task.embed([text for both in sets for pairs in both for pair in pairs for text in pair])
        self.bases = [
            [
                span(np.array([np.subtract(*task.embed(pair, raw=True)) for pair in pairs]))
                for pairs in both
            ]
            for both in sets
        ]

    def scores(self, task: Task, reference: Images, target: Images) -> Array:
        pairs = zip(task.query_vectors, self.bases, strict=True)
        return np.array(
            [
                steered_scores(query, harmful, helpful, target.vectors)
                for query, (harmful, helpful) in pairs
            ]
        )


def steered_scores(query: Array, harmful: Array, helpful: Array, vectors: Array) -> Array:
    """The query's product with each moved vector. The two bases have orthonormal rows."""
    # The map is applied to a few directions, not to every image.
    moved = project_out(np.vstack([query + (helpful @ query) @ helpful, helpful]), harmful)
    dots = np.vstack([moved, harmful]).astype(vectors.dtype) @ vectors.T
    (on_query,), on_helpful, on_harmful = np.split(dots, [1, len(moved)])
    doubled = (on_helpful**2).sum(axis=0)
    removed = (on_harmful**2).sum(axis=0)
    return np.asarray(on_query / np.sqrt(np.maximum(1 - removed + 3 * doubled, 1e-12)))
