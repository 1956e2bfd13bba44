"""What the methods that train share: seeding, devices, and weights on disk."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from gapdecomp._files import atomic
from gapdecomp._progress import progress_bar
from gapdecomp._typing import Array, PathLike
from gapdecomp.embed import devices
from gapdecomp.errors import DataError, ModelError, require
from gapdecomp.inputs.vectors import REPAIR, Embeddings, check_same_model, check_same_repair
from gapdecomp.retrieval.interface import Method, Task

Weights = dict[str, Array]
_IDENTITY = ("weights", "architecture", REPAIR)  # with the model, of the vectors trained on
FREE_MEMORY = "End other programs that use it, or choose a smaller budget or another device."


@dataclass
class Trained(Method):
    """A method whose fields are its settings. ``fit`` gives it ``weights`` and ``losses``."""

    family = ""  # methods of one family and the same settings share their weights
    _place = "cpu"  # where it trains, for the progress bar

    def train(self, task: Task, device: Any) -> tuple[Weights, list[float]]:
        """The learned arrays, and the loss at each step or epoch."""
        raise NotImplementedError

    def inputs(self, task: Task) -> list[Any]:
        """Whatever, besides the settings, the seed and the model, determines the weights."""
        raise NotImplementedError

    def fit(self, task: Task) -> None:
        """Train, unless ``task.weights`` holds the result of this very training."""
        key = f"{self.family}-{self._digest(task)}"
        path = None if task.weights is None else task.weights / f"{key}.safetensors"
        images = task.embed.images
        self._origin = {"model": images.model} | {key: images.info.get(key) for key in _IDENTITY}
        if key in task.trained:
            self.weights, self.losses = task.trained[key]
        elif path is not None and path.exists():
            self.load(path, images)
        else:
            self._train_seeded(task)
            if path is not None:
                self.save(path)
        task.trained[key] = self.weights, self.losses

    def _digest(self, task: Task) -> str:
        digest = hashlib.sha256(repr((asdict(self), task.seed)).encode())
        for item in self.inputs(task):
            digest.update(item.tobytes() if isinstance(item, np.ndarray) else repr(item).encode())
        return digest.hexdigest()[:16]

    def _train_seeded(self, task: Task) -> None:
        torch = require("torch", "embed")
        device = devices.choose_device(task.device)
        self._place = devices.label(device)
        cards = range(torch.cuda.device_count()) if device.type == "cuda" else []
        with (
            devices.explained(device, f"while training {self.name}", FREE_MEMORY),
            torch.random.fork_rng(cards),
        ):
            torch.manual_seed(task.seed)
            self.weights, self.losses = self.train(task, device)
        if not all(np.isfinite(array).all() for array in self.weights.values()):
            raise ModelError(f"The training of {self.name} diverged. Lower its learning rate.")

    def save(self, path: PathLike) -> None:
        """Write the weights as safetensors, with the name of the encoder that they belong to."""
        about = {"family": self.family, **self._origin}
        about |= {"settings": asdict(self), "losses": self.losses}
        library = require("safetensors.numpy", "embed")
        weights = {name: np.ascontiguousarray(array) for name, array in self.weights.items()}
        with atomic(path) as stream:
            stream.write(library.save(weights, {"gapdecomp": json.dumps(about)}))

    def load(self, path: PathLike, embeddings: Embeddings) -> None:
        """Read this method's saved weights, if they are from the encoder of ``embeddings``."""
        library = require("safetensors", "embed")
        try:
            with library.safe_open(path, "np") as file:
                about = json.loads(file.metadata()["gapdecomp"])
                names = file.keys()
                weights = {name: file.get_tensor(name) for name in names}
        except Exception as error:  # safetensors has its own error class
            raise DataError(f"{path} is not a weights file of gapdecomp ({error}).") from error
        if about["family"] != self.family:
            raise ModelError(f"{path} holds weights of {about['family']}, not of {self.family}.")
        trained_on = Embeddings(np.empty(0), np.empty((0, 0)), about["model"], info=about)
        if "training_images" in self.needs:
            check_same_repair(trained_on, embeddings)
        try:
            check_same_model(trained_on, embeddings)
        except ModelError as error:
            raise ModelError(f"{path} was trained for another encoder. {error}") from None
        self.weights, self.losses = weights, about["losses"]
        self._origin = {key: about.get(key) for key in ("model", *_IDENTITY)}

    def steps(self, count: int, task: Task) -> Iterator[int]:
        label = f"training {self.family} on {self._place}"
        with progress_bar(count, label, task.progress) as bar:
            for step in range(count):
                yield step
                bar.update()


def tensor(array: Any, device: Any) -> Any:
    import torch

    return torch.tensor(np.asarray(array), dtype=torch.float32, device=device)


def arrays(tensors: dict[str, Any]) -> Weights:
    return {name: value.detach().cpu().numpy().copy() for name, value in tensors.items()}


def descend(optimiser: Any, loss: Any, clip: float | None = None) -> float:
    import torch

    optimiser.zero_grad()
    loss.backward()
    if clip is not None:
        torch.nn.utils.clip_grad_norm_(optimiser.param_groups[0]["params"], clip)
    optimiser.step()
    return float(loss.detach())
