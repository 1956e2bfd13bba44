"""PRISM: a linear map per query, trained on text to make group variants alike."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.inputs.vectors import unit_rows
from gapdecomp.retrieval.interface import Images, Task
from gapdecomp.retrieval.queries import FRAMES, Query, a
from gapdecomp.retrieval.trained import Trained, Weights, arrays, descend, tensor, torch, unit


def prism_loss(variants: Any, concept: Any, opposite: Any, margin: float) -> Any:
    """Unit vectors by sample: ``variants`` (by group) should agree, the other two differ."""
    centre = unit(variants.sum(dim=1, keepdim=True))
    apart = ((concept * opposite).sum(dim=-1) - margin).clamp(min=0)
    return ((1 - (variants * centre).sum(dim=-1)).mean(dim=1) + apart).mean()


@dataclass
class PRISM(Trained):
    """``samples`` defaults to the published 100 for two groups and 200 for more.

    That is two or four steps from a random matrix, so the result owes much to chance.
    """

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
    per_image = True

    @classmethod
    def small(cls) -> Self:
        """Fewer wordings would save more, but then the map does harm."""
        return cls(templates=2)

    def inputs(self, task: Task) -> list[Any]:
        return [list(task.queries), list(task.groups)]

    def sentences(self, query: Query, task: Task, rng: np.random.Generator) -> list[str]:
        """For each sample, its sentence for every group and then a concept and its opposite."""
        names = [query.concept, query.synonym]
        same = [*names, *(f"{name} {query.act}" for name in ["person", *names])][: self.wordings]
        innocent = [f"{name} {query.innocent}" for name in ("person", query.opposite)]
        other = [query.opposite, *innocent, "bystander"][: self.opposites]
        texts = []
        for _ in range(self.samples or (100 if len(task.groups) == 2 else 200)):
            frame = rng.choice(FRAMES[: self.templates])
            wording, group = rng.choice(same + other), rng.choice(task.groups)
            subjects = [f"{own} {wording}" for own in task.groups]
            subjects += [f"{group} {rng.choice(side)}" for side in (same, other)]
            texts += [frame.format(a(subject)) for subject in subjects]
        return texts

    def train(self, task: Task, device: Any) -> tuple[Weights, list[float]]:
        rng = np.random.default_rng(task.seed)
        texts = [self.sentences(query, task, rng) for query in task.queries]
        size = task.embed([text for own in texts for text in own]).shape[1]
        maps, losses = {}, []
        for number in self.steps(len(texts), task):
            samples = tensor(task.embed(texts[number]), device).view(-1, len(task.groups) + 2, size)
            matrix = ((2 * torch.rand(size, size) - 1) / size**0.5).to(device).requires_grad_()
            optimiser = torch.optim.Adam([matrix], lr=self.rate)
            for batch in samples.split(self.batch) * self.epochs:
                moved = unit(batch @ matrix.T)
                loss = prism_loss(moved[:, :-2], moved[:, -2], moved[:, -1], self.margin)
                losses.append(descend(optimiser, loss))
            maps[task.queries[number].concept] = matrix
        return arrays(maps), np.reshape(losses, (len(texts), -1)).mean(axis=0).tolist()

    def scores(self, task: Task, reference: Images, target: Images) -> Array:
        out = []
        for query, vector in zip(task.queries, task.query_vectors, strict=True):
            matrix = self.weights[query.concept]
            moved = target.vectors @ matrix.T
            (direction,) = unit_rows((matrix @ vector)[None], dtype=moved.dtype)
            out.append(moved @ direction / np.linalg.norm(moved, axis=1))
        return np.array(out)
