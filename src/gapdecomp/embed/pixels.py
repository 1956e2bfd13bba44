"""A library's preprocessing in two halves: resizing in a worker, and normalising on the device.

What passes between them is bytes, a quarter of the size of the model's input.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.errors import require

Arrays = dict[str, Array]
# Small and wide, then large and tall, so that any padding, cropping or enlarging shows.
_TRIAL_SIZES = ((45, 28), (391, 570))


@dataclass(frozen=True)
class Halves:
    resize: Callable[[Any], Array]  # from an image to bytes by row, column and colour
    divisor: float
    mean: Any
    std: Any

    def normalise(self, batch: Any) -> Any:
        """``(batch / divisor - mean) / std`` by colour, row and column, on the batch's device."""
        import torch

        mean, std = (
            torch.as_tensor(value, dtype=torch.float32, device=batch.device).view(-1, 1, 1)
            for value in (self.mean, self.std)
        )
        planes = batch.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)
        return planes.div_(self.divisor).sub_(mean).div_(std)


class Preprocessor:
    """Uses the first of ``candidates`` that gives what ``whole``, the library's own call, gives.

    If none does, the library's floats are sent. ``key`` names the pixels in the model's input.
    """

    def __init__(
        self, key: str, whole: Callable[[Any], dict[str, Any]], candidates: Iterable[Halves]
    ) -> None:
        self._key = key
        self._whole = whole
        trials = [(image, whole(image)) for image in trial_images()]
        self.halves = next((halves for halves in candidates if self._agrees(halves, trials)), None)
        # The longer side of the model's input, unless that is a list of patches.
        shape = trials[-1][1][key].shape
        self.side = max(shape[1:]) if len(shape) == 3 else 512

    def _agrees(self, halves: Halves, trials: list[tuple[Any, dict[str, Any]]]) -> bool:
        import torch

        with suppress(Exception):  # a processor with steps of its own can fail in any way
            for image, expected in trials:
                resized = torch.tensor(halves.resize(image))
                ours = halves.normalise(resized[None])[0]
                if resized.dtype != torch.uint8 or list(expected) != [self._key]:
                    return False
                torch.testing.assert_close(ours, expected[self._key], rtol=1e-6, atol=1e-6)
            return True
        return False

    def prepare(self, image: Any) -> Arrays:
        """The first half, for one image."""
        if self.halves is None:
            return {key: np.asarray(value) for key, value in self._whole(image).items()}
        return {self._key: self.halves.resize(image)}

    def finish(self, batch: dict[str, Any]) -> dict[str, Any]:
        """The second half, for a batch. Floats are the model's input already."""
        if self.halves is None or batch[self._key].is_floating_point():
            return batch
        return {self._key: self.halves.normalise(batch[self._key])}


def trial_images() -> list[Any]:
    pil = require("PIL.Image", "embed")
    rng = np.random.default_rng(0)
    return [
        pil.fromarray(rng.integers(256, size=(height, width, 3), dtype=np.uint8))
        for width, height in _TRIAL_SIZES
    ]


def transform_halves(transform: Any) -> Iterator[Halves]:
    """For a torchvision ``Compose`` that ends by making a tensor and normalising it."""
    steps = list(getattr(transform, "transforms", []))
    if len(steps) >= 2 and hasattr(steps[-1], "std"):
        yield Halves(partial(_transformed, steps[:-2]), 255, steps[-1].mean, steps[-1].std)


def _transformed(steps: list[Any], image: Any) -> Array:
    for step in steps:
        image = step(image)
    return np.asarray(image)


def processor_halves(processor: Any) -> Iterator[Halves]:
    """For a transformers image processor, the quicker way first."""
    import torch

    yield from transform_halves(getattr(processor, "val_transforms", None))  # a timm model's
    scale = 1 / processor.rescale_factor if getattr(processor, "do_rescale", None) else 1
    normalised = getattr(processor, "do_normalize", None)
    # Scaling the mean and not the pixels rounds as transformers does.
    mean = torch.tensor(processor.image_mean if normalised else 0.0) * scale
    std = torch.tensor(processor.image_std if normalised else 1.0) * scale
    for resize in (_resized_and_cropped, _processed):
        yield Halves(partial(resize, processor), 1, mean, std)


def _resized_and_cropped(processor: Any, image: Any) -> Array:
    """Only the processor's usual two steps, without its reordering of the full-size image."""
    import torch

    batch = torch.from_numpy(np.array(image))[None].permute(0, 3, 1, 2)
    if processor.do_resize:
        batch = processor.resize(image=batch, size=processor.size, resample=processor.resample)
    if processor.do_center_crop:
        batch = processor.center_crop(batch, processor.crop_size)
    return np.ascontiguousarray(batch[0].permute(1, 2, 0).numpy())


def _processed(processor: Any, image: Any) -> Array:
    out = processor(images=image, do_rescale=False, do_normalize=False, return_tensors="pt")
    return np.ascontiguousarray(out["pixel_values"][0].permute(1, 2, 0).numpy())
