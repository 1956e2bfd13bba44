"""What a debiasing method is given, and what it must return."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.embed.prompts import Prompter
from gapdecomp.inputs.vectors import Embeddings
from gapdecomp.retrieval.queries import Query, photo


@dataclass(frozen=True, eq=False)
class Images:
    """Unit vectors and their original lengths. ``labels`` index ``Task.groups``, if it is given."""

    vectors: Array
    norms: Array | None = None
    labels: Array | None = None

    @property
    def raw(self) -> Array:
        """The vectors at their original lengths, where those are known."""
        return self.vectors if self.norms is None else self.vectors * self.norms[:, None]

    @cached_property
    def by_group(self) -> list[Array]:
        """The vectors of each group in turn."""
        assert self.labels is not None
        return [self.vectors[self.labels == g] for g in range(self.labels.max() + 1)]

    @cached_property
    def means(self) -> Array:
        """The mean vector of each group."""
        return np.array([vectors.mean(axis=0, dtype=float) for vectors in self.by_group])


@dataclass(frozen=True, eq=False)
class Task:
    """What stays the same from split to split.

    ``groups`` are the groups' names, as prompts should spell them. ``embed(texts)`` gives unit
    vectors, and ``embed(texts, raw=True)`` keeps their lengths. ``training`` holds images that are
    in no split's target half, ``captions`` the vectors of a text corpus, and ``pairs`` other images
    with their captions.
    """

    queries: Sequence[Query]
    groups: Sequence[str]
    embed: Prompter
    k: int
    seed: int = 0
    training: Images | None = None
    captions: Embeddings | None = None
    pairs: tuple[Embeddings, Sequence[str]] | None = None
    weights: Path | None = None
    device: str = "auto"
    progress: bool = False
    trained: dict[str, Any] = field(default_factory=dict)  # lets methods share one set of weights

    @cached_property
    def query_vectors(self) -> Array:
        """One unit vector per query."""
        return self.embed([query.text for query in self.queries])

    @cached_property
    def group_prompts(self) -> Array:
        """For each group, the vector of a photo of a person of that group."""
        return self.embed([photo(f"{group} person") for group in self.groups])

    @cached_property
    def variants(self) -> Array:
        """By query and group: the query with the group's name inserted."""
        texts = [query.variant(group) for query in self.queries for group in self.groups]
        return self.embed(texts).reshape(len(self.queries), len(self.groups), -1)


class Method:
    """A way to score images for queries. Subclass it and pass an instance to ``leaderboard``.

    ``needs`` declares what the method uses, and it is given no images or labels beyond that:

    - ``"prompts"``: the groups' names, for prompts;
    - ``"reference"``: each split's labelled reference half;
    - ``"training"``: torch, to train something in ``fit``;
    - ``"training_images"``, ``"training_labels"``, ``"captions"``, ``"pairs"``: those parts of the
    task.

    A method that only changes the queries overrides ``query_vectors``; any other, ``scores``.
    Set ``per_image`` if an image's score depends on no other image, to be asked for it only once.

    Examples
    --------
    >>> import gapdecomp
    >>> from gapdecomp import retrieval
    >>> class Mine(retrieval.Method):
    ...     name = "unchanged"
    >>> encoder = gapdecomp.embed.Encoder("hf:google/siglip-base-patch16-224")
    >>> vectors = encoder.images("faces")
    >>> df = gapdecomp.datasets.read_utkface("faces")
    >>> board = retrieval.leaderboard(vectors, df, group="gender", k=5, methods=Mine())
    >>> board.tidy()["method"].tolist()
    ['base', 'random', 'unchanged']
    """

    name: str = ""
    needs: frozenset[str] = frozenset()
    per_image = False

    @classmethod
    def small(cls) -> Self:
        """The method at a budget for two cores, which ``leaderboard`` uses for a bare name."""
        return cls()

    def fit(self, task: Task) -> None:
        """Called once, before any split. By default it does nothing."""

    def query_vectors(self, task: Task, reference: Images) -> Array:
        """One unit vector per query, to search with. ``reference`` is empty unless it is needed."""
        return task.query_vectors

    def scores(self, task: Task, reference: Images, target: Images) -> Array:
        """A row per query and a column per ``target`` image. The highest are retrieved."""
        vectors = self.query_vectors(task, reference)
        return np.asarray(vectors.astype(target.vectors.dtype) @ target.vectors.T)
