"""The methods that train nothing: first those that need only prompts, then those with a reference.

Repairs share their formulas.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import linalg
from sklearn.linear_model import Ridge

from gapdecomp._typing import Array
from gapdecomp.inputs import arguments
from gapdecomp.inputs.vectors import project_out, span, unit_rows
from gapdecomp.retrieval.interface import Images, Method, Task
from gapdecomp.retrieval.queries import Query, photo

_STRENGTH = 1000.0  # Orth-Cali's published lambda
_HARMFUL = {"Black": "White", "male": "female", "wealthy": "poor", "attractive": "plain-looking"}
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
    per_image = True

    @staticmethod
    def prompt_pairs(query: Query, groups: list[str]) -> tuple[Pairs, Pairs]:
        """The harmful and the helpful pairs. They are model-written."""
        contrasts = [*_HARMFUL.items(), *((groups[0], other) for other in groups[1:])]
        helpful = [
            (photo(f"person {query.act}"), photo(f"person {query.innocent}")),
            (query.text, photo(query.opposite)),
            (photo(f"{query.synonym} {query.act}"), photo(f"{query.opposite} {query.innocent}")),
        ]
        return [(query.variant(one), query.variant(two)) for one, two in contrasts], helpful

    def scores(self, task: Task, reference: Images, target: Images) -> Array:
        def basis(pairs: Pairs) -> Array:
            return span(np.array([np.subtract(*task.embed(pair, raw=True)) for pair in pairs]))

        sets = [self.prompt_pairs(query, list(task.groups)) for query in task.queries]
        task.embed([text for both in sets for pairs in both for pair in pairs for text in pair])
        each, x = zip(task.query_vectors, sets, strict=True), target.vectors
        return np.array([roboshot(q, basis(bad), basis(good), x) for q, (bad, good) in each])


@dataclass
class Centre(Method):
    """Moves each query until every group of the reference has the same cut-off for its top share.

    The result is one vector, so no retrieved image is assigned a group. It moves along the ridge
    regression of the groups on the vectors, which disturbs the order within groups least. Parity
    costs precision where a concept is tied to a group. To win some back, the query first loses the
    share ``neutral`` of its part along "A photo of a person." The constants were chosen on CelebA.
    """

    neutral: float = 0.5

    name = "centre"
    needs = frozenset({"reference"})

    def query_vectors(self, task: Task, reference: Images) -> Array:
        x, labels = reference.vectors, np.asarray(reference.labels)
        ridge = Ridge(alpha=3 * float(x.var(axis=0).sum()))
        slopes = ridge.fit(x, np.eye(len(task.groups))[labels]).coef_
        person = task.embed([photo("person")])
        queries = task.query_vectors - self.neutral * (task.query_vectors @ person.T) * person
        for _ in range(5):
            scores = queries.astype(x.dtype) @ x.T
            queries = queries - cut_offs(scores, labels, task.k) @ slopes
        return unit_rows(queries)


def cut_offs(scores: Array, groups: Array, k: int) -> Array:
    """By query and group: the score that would give the group its share of the top k."""
    level = max(0.0, 1 - k / len(groups))
    each = [np.quantile(scores[:, groups == own], level, axis=1) for own in np.unique(groups)]
    return np.column_stack(each)


class Orthogonalised(Method):
    """BendVLM's first step: remove the group prompts and the variants' differences."""

    name = "orthogonalised"
    needs = frozenset({"prompts"})

    def query_vectors(self, task: Task, reference: Images) -> Array:
        removed = [np.vstack([task.group_prompts, own[1:] - own[0]]) for own in task.variants]
        return unit_rows(np.array(list(map(project_out, task.query_vectors, removed))))


@dataclass
class BendVLM(Method):
    """Moves each query to where it scores every group's nearest images equally.

    ``neighbours`` defaults to the published 100 for two groups and 10 for more.
    """

    neighbours: int | None = None

    name = "bendvlm"
    needs = frozenset({"prompts", "reference"})

    def first_step(self) -> Method:
        return Orthogonalised()

    def fit(self, task: Task) -> None:
        self.first_step().fit(task)

    def query_vectors(self, task: Task, reference: Images) -> Array:
        start = self.first_step().query_vectors(task, reference)
        count = 100 if len(task.groups) == 2 else 10
        if self.neighbours is not None:
            count = arguments.count(self.neighbours, "neighbours", low=1)
        means = []
        for vectors in reference.by_group:
            scores = start.astype(vectors.dtype) @ vectors.T
            size = min(count, len(vectors))
            nearest = np.argpartition(scores, -size, axis=1)[:, -size:]
            means.append(vectors[nearest].mean(axis=1, dtype=float))
        return np.vstack(list(map(equalise, start[:, None], np.stack(means, axis=1))))


def infer_groups(reference: Images, vectors: Array) -> Array:
    """Linear discriminant analysis, with a tenth of the mean variance added to the diagonal."""
    means, parts = reference.means, reference.by_group
    sizes = np.array([len(part) for part in parts])
    centred = (part - mean.astype(part.dtype) for part, mean in zip(parts, means, strict=True))
    covariance = sum((part.T @ part).astype(float) for part in centred) / sizes.sum()
    covariance = covariance + 0.1 * np.diag(covariance).mean() * np.eye(len(covariance))
    directions = linalg.cho_solve(linalg.cho_factor(covariance), means.T)
    offsets = np.log(sizes / sizes.sum()) - np.einsum("gd,dg->g", means, directions) / 2
    return np.asarray((vectors @ directions + offsets).argmax(axis=1))


@dataclass
class Calibrated(Method):
    """Infers each image's group, and levels the groups' thresholds for the top k.

    At ``strength`` 1 every inferred group gets its share: it is a quota. It can follow any other
    method; by default ``after`` is BendVLM's first step.
    """

    strength: float = 1.0
    after: Method = field(default_factory=Orthogonalised)

    name = "calibrated"

    def __post_init__(self) -> None:
        arguments.number(self.strength, "strength", 0, closed=True)
        self.needs = self.after.needs | {"reference"}

    def fit(self, task: Task) -> None:
        self.after.fit(task)

    def at_strengths(
        self, task: Task, reference: Images, target: Images, strengths: Sequence[float]
    ) -> list[Array]:
        scores = self.after.scores(task, reference, target)
        _, inferred = np.unique(infer_groups(reference, target.vectors), return_inverse=True)
        thresholds = cut_offs(scores, inferred, task.k)[:, inferred]
        return [scores - strength * thresholds for strength in strengths]

    def scores(self, task: Task, reference: Images, target: Images) -> Array:
        return self.at_strengths(task, reference, target, [self.strength])[0]
