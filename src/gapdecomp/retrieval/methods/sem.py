"""SEM: reweighting the latents of a sparse autoencoder of texts."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.inputs.vectors import unit_rows
from gapdecomp.retrieval.interface import Images, Method, Task
from gapdecomp.retrieval.methods.projections import BendVLM
from gapdecomp.retrieval.queries import FRAMES, WORDS, Query, a
from gapdecomp.retrieval.trained import Trained, Weights, arrays, descend, tensor, torch, unit

EVERYDAY = [f"{a(own).capitalize()} {at}." for own in WORDS["things"] for at in WORDS["places"]]


def descriptions(group: str) -> list[str]:
    forms = ("{} person", "young {} person", "middle-aged {} adult", "elderly {} individual")
    return [frame.format(a(form.format(group))) for frame in FRAMES[:5] for form in forms]


def paraphrases(query: Query) -> list[str]:
    return [own.format(a(word)) for own in FRAMES[:5] for word in (query.concept, query.synonym)]


def lower_median(activations: Array) -> Array:
    return np.asarray(np.sort(activations, axis=0)[(len(activations) - 1) // 2])


def share_below(activations: Array, values: Array) -> Array:
    return np.asarray((activations < values).mean(axis=0))


def bias_scores(everyday: Array, groups: list[Array]) -> Array:
    """Per latent, how far some group's prompts exceed both everyday ones and the other groups'."""
    scores = []
    for g, own in enumerate(groups):
        middle, others = lower_median(own), np.vstack(groups[:g] + groups[g + 1 :])
        scores.append(np.minimum(share_below(everyday, middle), share_below(others, middle)))
    return np.asarray(np.max(scores, axis=0))


@dataclass
class SEMbi(Trained):
    """SEM: damps the text latents that mark a group, and amplifies those of the paraphrases.

    ``levels`` pairs each top-K of the Matryoshka loss with its weight.
    """

    latents: int = 16_384
    levels: tuple[tuple[int, float], ...] = ((256, 2.0), (512, 1.0))
    epochs: int = 30
    batch: int = 4096
    rate: float = 1e-4

    name, family = "sem-bi", "sem"
    needs = frozenset({"prompts", "training", "captions"})
    uses_paraphrases = uses_groups = True

    @classmethod
    def small(cls) -> Self:
        return cls(latents=2048, epochs=20, batch=256, rate=1e-3)

    def inputs(self, task: Task) -> list[Any]:
        assert task.captions is not None
        return [task.captions.vectors]

    def train(self, task: Task, device: Any) -> tuple[Weights, list[float]]:
        assert task.captions is not None
        x = tensor(Images(task.captions.vectors, task.captions.norms).raw, device)
        # Random unit directions, shrunk so that the first reconstructions are not too long.
        start = unit(torch.randn(self.latents, x.shape[1])).to(device)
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
        own = typical = self.activations(task, [query.text for query in task.queries])
        if self.uses_paraphrases:
            each = (self.activations(task, paraphrases(query)) for query in task.queries)
            typical = np.array(list(map(lower_median, each)))
        concept = np.array([share_below(everyday, row) for row in typical])
        if not self.uses_groups:
            return typical, concept**2
        groups = [self.activations(task, descriptions(group)) for group in task.groups]
        return own, (1 + concept - bias_scores(everyday, groups)) ** 2

    def fit(self, task: Task) -> None:
        task.embed(EVERYDAY)  # an encoder that reads no text is refused before any training
        super().fit(task)

    def query_vectors(self, task: Task, reference: Images) -> Array:
        everyday = self.activations(task, EVERYDAY)
        start, weights = self.reweight(task, everyday)
        mixed = weights * start + (1 - weights) * lower_median(everyday)
        return unit_rows(mixed @ self.weights["decoder"] + self.weights["bias"])


class SEMi(SEMbi):
    """Keeps the latents that the query's paraphrases share. It needs no group names."""

    name, uses_groups = "sem-i", False


class SEMb(SEMbi):
    """As ``SEMbi``, with the query's latents judged from the query alone."""

    name, uses_paraphrases = "sem-b", False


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
