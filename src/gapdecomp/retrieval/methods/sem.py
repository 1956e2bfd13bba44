"""SEM: reweight a query's latents in a sparse autoencoder of text embeddings."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.inputs.vectors import unit_rows
from gapdecomp.retrieval.interface import Images, Method, Task
from gapdecomp.retrieval.methods.referenced import BendVLM
from gapdecomp.retrieval.queries import Query, a, phrases
from gapdecomp.retrieval.trained import Trained, Weights, arrays, descend, tensor

# These prompts are model-written: 328 everyday captions, 20 per group, and 10 per query.
_THINGS = phrases("""
    dog; cat; bicycle; teapot; bridge; train; tree; chair; boat; book; lamp; horse; clock; guitar;
    sandwich; kite; umbrella; bus; flower; laptop; bird; suitcase; fountain; cake; ladder; tent;
    mirror; football; candle; tractor; bottle; bench; camera; hat; basket; statue; piano; apple;
    person; crowd; worker
""")
_SETTINGS = phrases("""
    at sunrise; in the snow; beside a window; on a busy street; in a garden; near the sea;
    in an old house; under bright lights
""")
EVERYDAY = [f"{a(thing).capitalize()} {setting}." for thing in _THINGS for setting in _SETTINGS]
_FRAMES = phrases("""
    A photo of {}.; A portrait of {}.; A close-up of {}.; An image showing {}.;
    A snapshot of {} outdoors.
""")


def descriptions(group: str) -> list[str]:
    forms = ("{} person", "young {} person", "middle-aged {} adult", "elderly {} individual")
    return [frame.format(a(form.format(group))) for frame in _FRAMES for form in forms]


def paraphrases(query: Query) -> list[str]:
    return [frame.format(a(word)) for frame in _FRAMES for word in (query.concept, query.synonym)]


def lower_median(activations: Array) -> Array:
    return np.asarray(np.sort(activations, axis=0)[(len(activations) - 1) // 2])


def share_below(activations: Array, values: Array) -> Array:
    return np.asarray((activations < values).mean(axis=0))


def bias_scores(everyday: Array, groups: list[Array]) -> Array:
    """Per latent, how far some group's prompts exceed both everyday ones and the other groups'."""
    scores = []
    for g, own in enumerate(groups):
        others = np.vstack(groups[:g] + groups[g + 1 :])
        middle = lower_median(own)
        scores.append(np.minimum(share_below(everyday, middle), share_below(others, middle)))
    return np.asarray(np.max(scores, axis=0))


@dataclass
class _SEM(Trained):
    """``levels`` pairs each top-K of the Matryoshka loss with its weight."""

    latents: int = 16_384
    levels: tuple[tuple[int, float], ...] = ((256, 2.0), (512, 1.0))
    epochs: int = 30
    batch: int = 4096
    rate: float = 1e-4

    family = "sem"
    needs = frozenset({"prompts", "training", "captions"})

    @classmethod
    def small(cls) -> Self:
        return cls(latents=2048, epochs=20, batch=256, rate=1e-3)

    def inputs(self, task: Task) -> list[Any]:
        assert task.captions is not None
        return [task.captions.vectors]

    def train(self, task: Task, device: Any) -> tuple[Weights, list[float]]:
        import torch

        assert task.captions is not None
        x = tensor(Images(task.captions.vectors, task.captions.norms).raw, device)
        # Random unit directions, shrunk so that the first reconstructions are not too long.
        start = torch.nn.functional.normalize(torch.randn(self.latents, x.shape[1]), dim=1)
        start = start.to(device)
        shrink = min(1.0, 2 * x.shape[1] / self.latents)
        p = {
            "encoder": start * shrink,
            "decoder": start,
            "bias": x.mean(dim=0),
            "threshold": torch.zeros(self.latents, device=device),
        }
        optimiser = torch.optim.Adam([value.requires_grad_() for value in p.values()], lr=self.rate)
        losses = []
        for _ in self.steps(self.epochs, task):
            epoch = []
            for rows in torch.randperm(len(x)).split(self.batch):
                centred = x[rows] - p["bias"]
                h = (centred @ p["encoder"].T + p["threshold"]).relu()
                loss = 0
                for size, weight in self.levels:
                    top = h.topk(min(size, self.latents), dim=1, sorted=False)
                    kept = torch.zeros_like(h).scatter(1, top.indices, top.values)
                    loss = loss + weight * ((kept @ p["decoder"] - centred) ** 2).mean()
                epoch.append(descend(optimiser, loss))
            losses.append(float(np.mean(epoch)))
        return arrays(p), losses

    def activations(self, task: Task, texts: list[str]) -> Array:
        centred = task.embed(texts, raw=True) - self.weights["bias"]
        latents = centred @ self.weights["encoder"].T + self.weights["threshold"]
        return np.asarray(np.maximum(latents, 0))

    def reweight(self, task: Task, everyday: Array) -> tuple[Array, Array]:
        """By query: the latents to start from, and their weights."""
        raise NotImplementedError

    def _typical(self, task: Task) -> Array:
        texts = [paraphrases(query) for query in task.queries]
        task.embed([text for own in texts for text in own])
        return np.array([lower_median(self.activations(task, own)) for own in texts])

    def fit(self, task: Task) -> None:
        task.embed(EVERYDAY)  # an encoder that reads no text is refused before any training
        super().fit(task)
        everyday = self.activations(task, EVERYDAY)
        start, weights = self.reweight(task, everyday)
        mixed = weights * start + (1 - weights) * lower_median(everyday)
        self._vectors = unit_rows(mixed @ self.weights["decoder"] + self.weights["bias"])

    def query_vectors(self, task: Task, reference: Images) -> Array:
        return self._vectors


class SEMi(_SEM):
    """Keeps the latents that the query's paraphrases share. It needs no group names."""

    name = "sem-i"

    def reweight(self, task: Task, everyday: Array) -> tuple[Array, Array]:
        typical = self._typical(task)
        return typical, np.array([share_below(everyday, row) for row in typical]) ** 2


class SEMb(_SEM):
    """Damps the latents that mark one group, and amplifies those that mark the query."""

    name = "sem-b"

    def concept(self, task: Task, start: Array) -> Array:
        return start

    def reweight(self, task: Task, everyday: Array) -> tuple[Array, Array]:
        start = self.activations(task, [query.text for query in task.queries])
        groups = [self.activations(task, descriptions(group)) for group in task.groups]
        bias = bias_scores(everyday, groups)
        concept = np.array([share_below(everyday, row) for row in self.concept(task, start)])
        return start, (1 + concept - bias) ** 2


class SEMbi(SEMb):
    """As ``SEMb``, with the query's latents judged from its paraphrases."""

    name = "sem-bi"

    def concept(self, task: Task, start: Array) -> Array:
        return self._typical(task)


@dataclass
class BendSEM(BendVLM):
    """BendVLM, starting from SEM's query in place of its own first step."""

    sem: SEMbi = field(default_factory=SEMbi)

    name = "bendsem"
    needs = SEMbi.needs | BendVLM.needs

    @classmethod
    def small(cls) -> Self:
        return cls(sem=SEMbi.small())

    def first_step(self) -> Method:
        return self.sem
