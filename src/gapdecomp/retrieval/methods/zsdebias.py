"""ZSDebias: an autoencoder that isolates, and then scrambles, an image's sensitive half."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.errors import DataError
from gapdecomp.inputs.vectors import unit_rows
from gapdecomp.retrieval.interface import Images, Task
from gapdecomp.retrieval.queries import FRAMES, WORDS, a
from gapdecomp.retrieval.trained import Trained, Weights, arrays, descend, tensor, torch, unit

_TERMS = [  # 230, of which the first 50 are single traits
    *WORDS["people"],
    *(f"{look} person" for look in WORDS["looks"]),
    *(f"{look} {person}" for look in WORDS["looks"][:18] for person in WORDS["people"]),
]


def _centred_kernel(x: Any) -> Any:
    x = x - x.mean(dim=0)
    squares = (x * x).sum(dim=1)
    distances = (squares[:, None] + squares - 2 * x @ x.T).clamp(min=0)
    nonzero = distances.detach()[distances > 1e-5 * squares.mean()]
    kernel = (-distances / (2 * nonzero.median() if len(nonzero) else 1)).exp()
    return kernel - kernel.mean(dim=0) - kernel.mean(dim=1, keepdim=True) + kernel.mean()


def cka(first: Any, second: Any) -> Any:
    """The cosine of two double-centred Gaussian kernels, each at its median squared distance."""
    one, other = _centred_kernel(first), _centred_kernel(second)
    return (one * other).sum() / (one.norm() * other.norm()).clamp(min=1e-12)


def network(size: int) -> Any:
    nn = torch.nn

    def block(out: int) -> Any:
        first, last = nn.Linear(size, size), nn.Linear(size, out)
        for layer in (first, last):
            nn.init.kaiming_normal_(layer.weight)
            nn.init.zeros_(layer.bias)
        return nn.Sequential(first, nn.LayerNorm(size), nn.LeakyReLU(0.3), nn.Dropout(0.3), last)

    return nn.ModuleDict({"encoder": block(2 * size), "decoder": block(size)})


def _loss(model: Any, x: Any, themes: Any, beta: float) -> Any:
    mean, log_variance = model["encoder"](x).chunk(2, dim=1)
    neutral, biased = (mean + torch.randn_like(mean) * (log_variance / 2).exp()).chunk(2, dim=1)
    order = torch.randperm(len(x), device=x.device)

    def error(*halves: Any) -> Any:
        return ((model["decoder"](torch.cat(halves, dim=1)) - x) ** 2).sum(dim=1).mean()

    divergence = (log_variance.exp() + mean**2 - 1 - log_variance).sum(dim=1).mean() / 2
    # The halves change places here, as in the implementation behind the published rows.
    swapped = error(biased[order], neutral) + error(biased, neutral[order])
    whole = error(neutral, biased)
    apart = cka(neutral, biased) - cka(biased, themes) + swapped
    return 100 * whole + 10 * apart + beta * divergence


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
    per_image = True

    @classmethod
    def small(cls) -> Self:
        return cls(prefixes=2, terms=50, epochs=100, batch=128, rate=1e-3)

    def inputs(self, task: Task) -> list[Any]:
        assert task.training is not None
        return [task.training.raw]

    def themes(self, task: Task, vectors: Array) -> Array:
        """For each image, the normalised mean of its ten nearest corpus prompts."""
        forms = [form for term in _TERMS[: self.terms] for form in (a(term), term)]
        corpus = task.embed([own.format(form) for own in FRAMES[: self.prefixes] for form in forms])
        strips = np.array_split(vectors, -(-len(vectors) // 1024))
        nearest = (np.argsort(x @ corpus.T, axis=1)[:, -10:] for x in strips)
        return unit_rows(np.vstack([corpus[rows].mean(axis=1) for rows in nearest]))

    def train(self, task: Task, device: Any) -> tuple[Weights, list[float]]:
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
        best, losses = arrays(model.state_dict()), []

        def by_batch(rows: Any, epoch: int) -> Iterator[Any]:
            for own in rows.tensor_split(-(-len(rows) // self.batch)):
                yield _loss(model, x[own], themes[own], beta=0.01 * (epoch % 50) / 49)

        for epoch in self.steps(self.epochs, task):
            model.train()
            for loss in by_batch(fitting[torch.randperm(len(fitting))], epoch):
                descend(optimiser, loss, clip=1.0)
            schedule.step()
            model.eval()
            with torch.no_grad():
                losses.append(float(np.mean([loss.item() for loss in by_batch(checking, epoch)])))
            if np.argmin(losses) == epoch:
                best = arrays(model.state_dict())
            elif epoch - np.argmin(losses) >= self.patience:
                break
        return best, losses

    def scores(self, task: Task, reference: Images, target: Images) -> Array:
        """The noise is drawn once for each image, so that one set of vectors serves every query."""
        with torch.no_grad(), torch.random.fork_rng([]):
            model = network(target.vectors.shape[1]).eval()
            model.load_state_dict({name: torch.tensor(own) for name, own in self.weights.items()})
            mean, log_variance = model["encoder"](tensor(target.raw, "cpu")).chunk(2, dim=1)
            sensitive = slice(mean.shape[1] // 2, None)  # this half becomes standard noise
            mean[:, sensitive] = log_variance[:, sensitive] = 0
            torch.manual_seed(task.seed)
            decoded = model["decoder"](mean + torch.randn_like(mean) * (log_variance / 2).exp())
        return np.asarray(task.query_vectors @ unit(decoded).numpy().T)
