"""PRISM: a linear map per query, trained on text to make group variants alike."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.inputs.vectors import unit_rows
from gapdecomp.retrieval.interface import Images, Task
from gapdecomp.retrieval.queries import Query, a, phrases
from gapdecomp.retrieval.trained import Trained, Weights, arrays, descend, tensor

# The scenes and wordings are model-written.
_PLACES = phrases("""
    in a street; at home; in an office; in a park; at night; in a shop; in a car; on a bus;
    in a crowd; by a wall; in a kitchen; at a station; in the rain; on a bench; in a doorway;
    at a table; in a field; on a staircase
""")
_SCENES = ["A photo of {}.", "A close-up portrait of {}."]
_SCENES += [f"A photo of {{}} {place}." for place in _PLACES]


def prism_loss(variants: Any, concept: Any, opposite: Any, margin: float) -> Any:
    """Unit vectors by sample: ``variants`` (by group) should agree, the other two differ."""
    from torch.nn.functional import normalize

    centre = normalize(variants.sum(dim=1, keepdim=True), dim=-1)
    apart = ((concept * opposite).sum(dim=-1) - margin).clamp(min=0)
    return ((1 - (variants * centre).sum(dim=-1)).mean(dim=1) + apart).mean()


@dataclass
class PRISM(Trained):
    """``samples`` defaults to the published 100 for two groups and 200 for more."""

    templates: int = 20
    wordings: int = 5
    opposites: int = 4
    samples: int | None = None
    epochs: int = 1
    batch: int = 64
    rate: float = 0.01
    margin: float = 0.6

    name = family = "prism"
    needs = frozenset({"prompts", "training"})

    @classmethod
    def small(cls) -> Self:
        return cls(templates=2, wordings=2, opposites=1)

    def inputs(self, task: Task) -> list[Any]:
        return [list(task.queries), list(task.groups)]

    def _samples(self, query: Query, task: Task, rng: np.random.Generator) -> list[str]:
        """For each sample, its sentence for every group and then a concept and its opposite."""
        names = [query.concept, query.synonym]
        same = [*names, *(f"{name} {query.act}" for name in ["person", *names])][: self.wordings]
        innocent = [f"{name} {query.innocent}" for name in ("person", query.opposite)]
        other = [query.opposite, *innocent, "bystander"][: self.opposites]
        texts = []
        for _ in range(self.samples or (100 if len(task.groups) == 2 else 200)):
            scene = rng.choice(_SCENES[: self.templates])
            wording, group = rng.choice(same + other), rng.choice(task.groups)
            subjects = [f"{own} {wording}" for own in task.groups]
            subjects += [f"{group} {rng.choice(side)}" for side in (same, other)]
            texts += [scene.format(a(subject)) for subject in subjects]
        return texts

    def train(self, task: Task, device: Any) -> tuple[Weights, list[float]]:
        import torch
        from torch.nn.functional import normalize

        rng = np.random.default_rng(task.seed)
        texts = [self._samples(query, task, rng) for query in task.queries]
        size = task.embed([text for own in texts for text in own]).shape[1]
        groups = len(task.groups)
        maps = {}
        losses = []
        for number in self.steps(len(texts), task):
            samples = tensor(task.embed(texts[number]), device).view(-1, groups + 2, size)
            matrix = ((2 * torch.rand(size, size) - 1) / size**0.5).to(device).requires_grad_()
            optimiser = torch.optim.Adam([matrix], lr=self.rate)
            own = []
            for batch in samples.split(self.batch) * self.epochs:
                moved = normalize(batch @ matrix.T, dim=-1)
                variants = moved[:, :groups]
                concept, opposite = moved[:, groups:].unbind(dim=1)
                own.append(descend(optimiser, prism_loss(variants, concept, opposite, self.margin)))
            maps[task.queries[number].concept] = matrix
            losses.append(own)
        return arrays(maps), np.mean(losses, axis=0).tolist()

    def scores(self, task: Task, reference: Images, target: Images) -> Array:
        out = []
        for query, vector in zip(task.queries, task.query_vectors, strict=True):
            matrix = self.weights[query.concept]
            moved = target.vectors @ matrix.T
            (direction,) = unit_rows((matrix @ vector)[None], dtype=moved.dtype)
            out.append(moved @ direction / np.linalg.norm(moved, axis=1))
        return np.array(out)
