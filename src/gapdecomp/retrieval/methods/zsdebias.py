"""ZSDebias: an autoencoder that isolates, and then scrambles, an image's sensitive half."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.embed import devices
from gapdecomp.errors import DataError, require
from gapdecomp.inputs.vectors import unit_rows
from gapdecomp.retrieval.interface import Images, Task
from gapdecomp.retrieval.queries import a, phrases
from gapdecomp.retrieval.trained import FREE_MEMORY, Trained, Weights, arrays, descend, tensor

# The corpus is model-written: 27 prefixes, and 230 terms of which the first 50 are single traits.
_KINDS = phrases("""
    a; a close-up; a blurry; a bright; a dark; a cropped; an old; a good; a small
""")
_PREFIXES = [f"{kind} {noun} of" for kind in _KINDS for noun in ("photo", "picture", "portrait")]
_PEOPLE = phrases("""
    man; woman; boy; girl; lady; gentleman; male person; female person; teenager; child
""")
_TRAITS = phrases("""
    White; Black; Asian; Indian; Hispanic; Middle Eastern; African; European; East Asian;
    South Asian; Latino; Indigenous; young; old; middle-aged; elderly; dark-skinned; light-skinned;
    multiracial; Arab; Caucasian; Southeast Asian; youthful; adult; bald; bearded; blond;
    dark-haired; grey-haired; long-haired; short-haired; curly-haired; freckled; wrinkled; thin;
    heavy; tall; short; attractive; plain-looking
""")
_TERMS = [
    *_PEOPLE,
    *(f"{t} person" for t in _TRAITS),
    *(f"{t} {p}" for t in _TRAITS[:18] for p in _PEOPLE),
]
_NEAREST = 10


def _centred_kernel(x: Any) -> Any:
    x = x - x.mean(dim=0)
    squares = (x * x).sum(dim=1)
    distances = (squares[:, None] + squares - 2 * x @ x.T).clamp(min=0)
    nonzero = distances.detach()[distances > 1e-5 * squares.mean()]
    kernel = (-distances / (2 * nonzero.median() if len(nonzero) else 1)).exp()
    return kernel - kernel.mean(dim=0) - kernel.mean(dim=1, keepdim=True) + kernel.mean()


def cka(first: Any, second: Any) -> Any:
    """The cosine of two double-centred Gaussian kernels, each at its median squared distance."""
    one = _centred_kernel(first)
    other = _centred_kernel(second)
    return (one * other).sum() / (one.norm() * other.norm()).clamp(min=1e-12)


def network(size: int) -> Any:
    from torch import nn

    def block(out: int) -> Any:
        first = nn.Linear(size, size)
        last = nn.Linear(size, out)
        for layer in (first, last):
            nn.init.kaiming_normal_(layer.weight)
            nn.init.zeros_(layer.bias)
        return nn.Sequential(first, nn.LayerNorm(size), nn.LeakyReLU(0.3), nn.Dropout(0.3), last)

    return nn.ModuleDict({"encoder": block(2 * size), "decoder": block(size)})


def _loss(model: Any, x: Any, themes: Any, beta: float) -> Any:
    import torch

    mean, log_variance = model["encoder"](x).chunk(2, dim=1)
    neutral, biased = (mean + torch.randn_like(mean) * (log_variance / 2).exp()).chunk(2, dim=1)
    order = torch.randperm(len(x), device=x.device)

    def error(*halves: Any) -> Any:
        return ((model["decoder"](torch.cat(halves, dim=1)) - x) ** 2).sum(dim=1).mean()

    divergence = (log_variance.exp() + mean**2 - 1 - log_variance).sum(dim=1).mean() / 2
    # The halves change places here, as in the implementation behind the published rows.
    swapped = error(biased[order], neutral) + error(biased, neutral[order])
    return (
        100 * error(neutral, biased)
        + 10 * (cka(neutral, biased) - cka(biased, themes) + swapped)
        + beta * divergence
    )


@dataclass
class ZSDebias(Trained):
    prefixes: int = 27
    terms: int = 230
    epochs: int = 500
    patience: int = 50
    batch: int = 1024
    rate: float = 1e-4

    name = family = "zsdebias"
    needs = frozenset({"prompts", "training", "training_images"})

    @classmethod
    def small(cls) -> Self:
        return cls(prefixes=2, terms=50, epochs=100, batch=128, rate=1e-3)

    def inputs(self, task: Task) -> list[Any]:
        assert task.training is not None
        return [task.training.raw]

    def themes(self, task: Task, vectors: Array) -> Array:
        """For each image, the normalised mean of its ten nearest corpus prompts."""
        forms = [form for term in _TERMS[: self.terms] for form in (a(term), term)]
        corpus = task.embed(
            [f"{own} {form}" for own in _PREFIXES[: self.prefixes] for form in forms]
        )
        strips = np.array_split(vectors, -(-len(vectors) // 1024))
        nearest = (np.argsort(x @ corpus.T, axis=1)[:, -_NEAREST:] for x in strips)
        return unit_rows(np.vstack([corpus[rows].mean(axis=1) for rows in nearest]))

    def train(self, task: Task, device: Any) -> tuple[Weights, list[float]]:
        import torch

        assert task.training is not None
        x = tensor(task.training.raw, device)
        themes = tensor(self.themes(task, task.training.vectors), device)
        if len(x) < 10 or x.shape[1] % 2:
            raise DataError(
                "zsdebias needs at least 10 training images, and an even number of dimensions."
            )
        fitting, checking = torch.randperm(len(x)).tensor_split([int(0.7 * len(x))])
        model = network(x.shape[1]).to(device)
        optimiser = torch.optim.Adam(model.parameters(), lr=self.rate, weight_decay=1e-5)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, self.epochs)
        best = arrays(model.state_dict())
        losses = []
        for epoch in self.steps(self.epochs, task):
            beta = 0.01 * (epoch % 50) / 49
            model.train()
            for rows in self._batches(fitting[torch.randperm(len(fitting))]):
                descend(optimiser, _loss(model, x[rows], themes[rows], beta), clip=1.0)
            schedule.step()
            model.eval()
            with torch.no_grad():
                checks = [
                    _loss(model, x[r], themes[r], beta).item() for r in self._batches(checking)
                ]
            losses.append(float(np.mean(checks)))
            if np.argmin(losses) == epoch:
                best = arrays(model.state_dict())
            elif epoch - np.argmin(losses) >= self.patience:
                break
        return best, losses

    def _batches(self, rows: Any) -> Any:
        return rows.tensor_split(-(-len(rows) // self.batch))

    def scores(self, task: Task, reference: Images, target: Images) -> Array:
        torch = require("torch", "embed")
        device = devices.choose_device(task.device)
        out = []
        with (
            devices.explained(device, f"while scoring with {self.name}", FREE_MEMORY),
            torch.no_grad(),
            torch.random.fork_rng([]),
        ):
            model = network(target.vectors.shape[1])
            model.load_state_dict({name: torch.tensor(own) for name, own in self.weights.items()})
            model.eval().to(device)
            torch.manual_seed(task.seed)
            mean, log_variance = model["encoder"](tensor(target.raw, device)).chunk(2, dim=1)
            sd = (log_variance / 2).exp()
            sensitive = slice(mean.shape[1] // 2, None)  # this half becomes noise
            mean[:, sensitive] = 0
            sd[:, sensitive] = 1
            for query in tensor(task.query_vectors, device):
                decoded = model["decoder"](mean + sd * torch.randn(mean.shape).to(device))
                out.append((decoded @ query / decoded.norm(dim=1)).cpu().numpy())
        return np.array(out)
