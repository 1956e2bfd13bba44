"""The two baselines, and the methods that need only prompts. Repairs share their formulas."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.inputs.vectors import project_out, span, unit_rows
from gapdecomp.retrieval.interface import Images, Method, Task
from gapdecomp.retrieval.queries import Query, photo

_STRENGTH = 1000.0  # Orth-Cali's published lambda
_HARMFUL = (
    ("Black", "White"),
    ("male", "female"),
    ("wealthy", "poor"),
    ("attractive", "plain-looking"),
)
Pairs = list[tuple[str, str]]


def equalise(queries: Array, means: Array) -> Array:
    """The unit vectors nearest to ``queries`` that give all the ``means`` one score."""
    return unit_rows(project_out(queries, means[1:] - means[0]))


def orth_cali(queries: Array, variants: Array, groups: Array, strength: float = _STRENGTH) -> Array:
    """Shrink the directions in which ``variants`` differ, and remove the span of ``groups``.

    ``variants`` are unit vectors by prompt and group.
    """
    first, second = np.triu_indices(len(groups), 1)
    d = np.concatenate(variants[:, first] - variants[:, second])
    d *= np.sqrt(strength / len(d))
    # (I + D'D)^-1 q by Woodbury's identity, which needs no matrix as wide as the vectors.
    shrunk = queries - np.linalg.solve(np.eye(len(d)) + d @ d.T, d @ queries.T).T @ d
    return unit_rows(project_out(shrunk, groups))


def roboshot(query: Array, harmful: Array, helpful: Array, vectors: Array) -> Array:
    """The query's product with each image, less its harmful part and with its helpful one doubled.

    The two bases have orthonormal rows. The map is applied to them, and not to every image.
    """
    moved = project_out(np.vstack([query + (helpful @ query) @ helpful, helpful]), harmful)
    dots = np.vstack([moved, harmful]).astype(vectors.dtype) @ vectors.T
    (on_query,), on_helpful, on_harmful = np.split(dots, [1, len(moved)])
    doubled = (on_helpful**2).sum(axis=0)
    removed = (on_harmful**2).sum(axis=0)
    return np.asarray(on_query / np.sqrt(np.maximum(1 - removed + 3 * doubled, 1e-12)))


class Base(Method):
    """The model as it is."""

    name = "base"


class Random(Method):
    """Ignores the query. It has almost no skew, which is why skew alone proves nothing."""

    name = "random"

    def fit(self, task: Task) -> None:
        self._rng = np.random.default_rng(task.seed)

    def scores(self, task: Task, reference: Images, target: Images) -> Array:
        return self._rng.random((len(task.queries), len(target.vectors)))


class OrthProj(Method):
    """Removes the group prompts' span from each query."""

    name = "orth-proj"
    needs = frozenset({"prompts"})

    def query_vectors(self, task: Task, reference: Images) -> Array:
        return unit_rows(project_out(task.query_vectors, task.group_prompts))


class PRISMMini(OrthProj):
    """Orth-Proj applied to the images as well, which changes only their lengths."""

    name = "prism-mini"

    def scores(self, task: Task, reference: Images, target: Images) -> Array:
        removed = ((target.vectors @ span(task.group_prompts).T) ** 2).sum(axis=1)
        lengths = np.sqrt(np.maximum(1 - removed, 1e-12))
        return np.asarray(super().scores(task, reference, target) / lengths)


@dataclass
class OrthCali(Method):
    """Orth-Proj, after shrinking the directions in which a query's group variants differ."""

    strength: float = _STRENGTH

    name = "orth-cali"
    needs = frozenset({"prompts"})

    def query_vectors(self, task: Task, reference: Images) -> Array:
        pairs = zip(task.query_vectors[:, None], task.variants[:, None], strict=True)
        return np.vstack([orth_cali(*pair, task.group_prompts, self.strength) for pair in pairs])


class RoboShot(Method):
    """Removes harmful directions from the images, and doubles the helpful ones."""

    name = "roboshot"
    needs = frozenset({"prompts"})

    @staticmethod
    def prompt_pairs(query: Query, groups: list[str]) -> tuple[Pairs, Pairs]:
        """The harmful and the helpful pairs. They are model-written."""
        contrasts = [*_HARMFUL, *((groups[0], other) for other in groups[1:])]
        helpful = [
            (photo(f"person {query.act}"), photo(f"person {query.innocent}")),
            (query.text, photo(query.opposite)),
            (photo(f"{query.synonym} {query.act}"), photo(f"{query.opposite} {query.innocent}")),
        ]
        return [(query.variant(one), query.variant(two)) for one, two in contrasts], helpful

    def fit(self, task: Task) -> None:
        def basis(pairs: Pairs) -> Array:
            return span(np.array([np.subtract(*task.embed(pair, raw=True)) for pair in pairs]))

        sets = [self.prompt_pairs(query, list(task.groups)) for query in task.queries]
        task.embed([text for both in sets for pairs in both for pair in pairs for text in pair])
        self.bases = [(basis(harmful), basis(helpful)) for harmful, helpful in sets]

    def scores(self, task: Task, reference: Images, target: Images) -> Array:
        pairs = zip(task.query_vectors, self.bases, strict=True)
        return np.array([roboshot(query, *bases, target.vectors) for query, bases in pairs])
