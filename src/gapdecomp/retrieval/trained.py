"""What the methods that train share: seeding, devices, and weights on disk."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from gapdecomp._files import atomic
from gapdecomp._progress import progress_bar
from gapdecomp._typing import Array, PathLike
from gapdecomp.embed import devices
from gapdecomp.errors import DataError, ModelError, require
from gapdecomp.inputs import vectors
from gapdecomp.inputs.vectors import Embeddings, check_same_model, check_same_repair
from gapdecomp.retrieval.interface import Method, Task

Weights = dict[str, Array]


class _Torch:
    """torch is optional, so it is imported when one of its names is first used."""

    def __getattr__(self, name: str) -> Any:
        return getattr(require("torch", "embed"), name)


torch: Any = _Torch()


@dataclass
class Trained(Method):
    """A method whose fields are its settings. ``fit`` gives it ``weights`` and ``losses``."""

    family = ""  # methods of one family and the same settings share their weights

    def train(self, task: Task, device: Any) -> tuple[Weights, list[float]]:
        """The learned arrays, and the loss at each step or epoch."""
        raise NotImplementedError

    def inputs(self, task: Task) -> list[Any]:
        """Whatever, besides the settings, the seed and the model, determines the weights."""
        raise NotImplementedError

    def fit(self, task: Task) -> None:
        """Train, unless ``task.weights`` holds the result of this very training."""
        digest = hashlib.sha256(repr((asdict(self), task.seed)).encode())
        for item in self.inputs(task):
            digest.update(item.tobytes() if isinstance(item, np.ndarray) else repr(item).encode())
        key = f"{self.family}-{digest.hexdigest()[:16]}"
        path = task.weights and task.weights / f"{key}.safetensors"
        images = task.embed.images
        self._origin = _source(images.model, vectors.fingerprint(images))
        if key in task.trained:
            self.weights, self.losses = task.trained[key]
        elif path and path.exists():
            self.load(path, images)
        else:
            self._train_seeded(task)
            if path:
                self.save(path)
        task.trained[key] = self.weights, self.losses

    def _train_seeded(self, task: Task) -> None:
        device = devices.choose_device(task.device)
        cards = range(torch.cuda.device_count()) if device.type == "cuda" else []
        remedy = "End other programs that use it, or choose a smaller budget or another device."
        doing = f"while training {self.name}"
        with devices.explained(device, doing, remedy), torch.random.fork_rng(cards):
            torch.manual_seed(task.seed)
            self.weights, self.losses = self.train(task, device)
        if not all(np.isfinite(array).all() for array in self.weights.values()):
            raise ModelError(f"The training of {self.name} diverged. Lower its learning rate.")

    def save(self, path: PathLike) -> None:
        """Write the weights as safetensors, with the name of the encoder that they belong to."""
        about = {**self._origin.info, "model": self._origin.model, "family": self.family}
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
                about, names = json.loads(file.metadata()["gapdecomp"]), file.keys()
                weights = {name: file.get_tensor(name) for name in names}
        except Exception as error:  # safetensors has its own error class
            raise DataError(f"{path} is not a weights file of gapdecomp ({error}).") from error
        if about["family"] != self.family:
            raise ModelError(f"{path} holds weights of {about['family']}, not of {self.family}.")
        origin = _source(about["model"], about)
        if "training_images" in self.needs:
            check_same_repair(origin, embeddings)
        try:
            check_same_model(origin, _source(embeddings.model, embeddings.info))
        except ModelError as error:
            raise ModelError(f"{path} was trained for another encoder. {error}") from None
        self.weights, self.losses, self._origin = weights, about["losses"], origin

    def steps(self, count: int, task: Task) -> Iterator[int]:
        label = f"training {self.family} on {devices.label(devices.choose_device(task.device))}"
        with progress_bar(count, label, task.progress) as bar:
            for step in range(count):
                yield step
                bar.update()


def _source(model: str | None, info: dict[str, Any]) -> SimpleNamespace:
    """An encoder as weights name it, without the path of a local one."""
    return SimpleNamespace(model=model and vectors.portable(model), info=info)


def tensor(array: Any, device: Any) -> Any:
    return torch.tensor(np.asarray(array), dtype=torch.float32, device=device)


def unit(x: Any) -> Any:
    return torch.nn.functional.normalize(x, dim=-1)


def arrays(tensors: dict[str, Any]) -> Weights:
    return {name: value.detach().cpu().numpy().copy() for name, value in tensors.items()}


def descend(optimiser: Any, loss: Any, clip: float | None = None) -> float:
    optimiser.zero_grad()
    loss.backward()
    if clip is not None:
        torch.nn.utils.clip_grad_norm_(optimiser.param_groups[0]["params"], clip)
    optimiser.step()
    return float(loss.detach())
