"""From image files to a model's input, in threads that work ahead of the model.

Workers only decode and resize. They hand on bytes, a quarter of the size of the model's input,
which the device normalises. That halves a worker's time for a small photo.
"""

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from joblib import cpu_count

from gapdecomp._typing import Array
from gapdecomp.embed import images, stamps
from gapdecomp.errors import cause, require

Tensors = dict[str, Any]
# Stamps by id, the model's inputs, and why other ids were passed over.
Staged = tuple[dict[str, stamps.Stamp], list[Tensors], dict[str, str]]
# Small and wide, then large and tall, so that any padding, cropping or enlarging shows.
_TRIAL_SHAPES = ((28, 45, 3), (570, 391, 3))
_REDUCING_GAP = 2  # a reduced JPEG keeps twice the model's size, as in Pillow's thumbnails
_MOST_WORKERS = 16
_BATCHES_AHEAD = 2


class PixelSteps(NamedTuple):
    """Preprocessing as ``(resize(image) / divisor - mean) / std``."""

    resize: Callable[[Any], Array]  # to bytes by row, column and colour
    divisor: float
    mean: Any
    std: Any


def transform_steps(transform: Any) -> PixelSteps:
    """Of a torchvision ``Compose`` that ends by making a tensor and normalising it."""
    *first, _, last = transform.transforms
    resize = type(transform)([*first, np.asarray])
    return PixelSteps(resize, 255, last.mean, last.std)


def processor_steps(processor: Any) -> PixelSteps:
    """Of a transformers image processor, without its reordering of the full-size image."""
    torch = require("torch", "embed")
    if hasattr(processor, "val_transforms"):  # a timm model's
        return transform_steps(processor.val_transforms)

    def resize(image: Any) -> Array:
        batch = torch.from_numpy(np.array(image))[None].permute(0, 3, 1, 2)
        if processor.do_resize:
            batch = processor.resize(image=batch, size=processor.size, resample=processor.resample)
        if processor.do_center_crop:
            batch = processor.center_crop(batch, processor.crop_size)
        return np.ascontiguousarray(batch[0].permute(1, 2, 0).numpy())

    # Scaling the mean and not the pixels rounds as transformers does.
    scale = 1 / processor.rescale_factor
    mean, std = (torch.tensor(own) * scale for own in (processor.image_mean, processor.image_std))
    return PixelSteps(resize, 1, mean, std)


class Preprocessor:
    """Takes ``steps()`` if they give what ``whole``, the library's own call, gives.

    Otherwise it sends the library's floats. ``key`` names the pixels in the model's input.
    """

    def __init__(
        self, key: str, whole: Callable[[Any], Tensors], steps: Callable[[], PixelSteps]
    ) -> None:
        torch = require("torch", "embed")
        self._key, self.whole = key, whole
        self._steps: PixelSteps | None = None
        trials = [(image, whole(image)) for image in trial_images()]
        with suppress(Exception):  # a processor with steps of its own can fail in any way
            own = steps()
            for image, expected in trials:
                ours = _normalised(torch.tensor(own.resize(image))[None], own)[0]
                torch.testing.assert_close({key: ours}, expected, rtol=1e-6, atol=1e-6)
            self._steps = own
        # The longer side of the model's input, unless that is a list of patches.
        shape = trials[-1][1][key].shape
        self.side = max(shape[1:]) if len(shape) == 3 else 512

    def prepare(self, image: Any) -> dict[str, Array]:
        """A worker's share, for one image."""
        if self._steps is None:
            return {key: np.asarray(value) for key, value in self.whole(image).items()}
        return {self._key: self._steps.resize(image)}

    def finish(self, batch: Tensors) -> Tensors:
        """The device's share, for a batch."""
        if self._steps is None:
            return batch
        return {self._key: _normalised(batch[self._key], self._steps)}


def _normalised(batch: Any, steps: PixelSteps) -> Any:
    torch = require("torch", "embed")
    moments = (torch.as_tensor(own, dtype=torch.float32) for own in (steps.mean, steps.std))
    mean, std = (own.to(batch.device).view(-1, 1, 1) for own in moments)
    planes = batch.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)
    return planes.div_(steps.divisor).sub_(mean).div_(std)


def trial_images() -> list[Any]:
    pil = require("PIL.Image", "embed")
    rng = np.random.default_rng(0)
    return [pil.fromarray(rng.integers(256, size=shape, dtype=np.uint8)) for shape in _TRIAL_SHAPES]


def stacked(rows: Iterable[dict[str, Array]]) -> list[Tensors]:
    """One batch for each run of images of one shape, since some processors keep proportions."""
    runs = itertools.groupby(rows, lambda row: [value.shape for value in row.values()])
    lists = (list(run) for _, run in runs)
    return [{key: np.stack([row[key] for row in run]) for key in run[0]} for run in lists]


def staged_images(
    chunks: Iterable[dict[str, str]], preprocessor: Preprocessor, reduced_jpeg: bool
) -> Generator[Staged]:
    """Each chunk of paths by id, in order. The next ones are decoded while the caller has this."""
    least = _REDUCING_GAP * preprocessor.side if reduced_jpeg else None
    workers = ThreadPoolExecutor(min(_MOST_WORKERS, cpu_count()), "gapdecomp-decode")
    stagers = ThreadPoolExecutor(_BATCHES_AHEAD, "gapdecomp-stage")

    def prepared(path: str) -> tuple[stamps.Stamp, dict[str, Array]] | str:
        try:
            content, stamp = stamps.read_file(path)
            image = images.decode(content, least)
        except Exception as error:  # a damaged file can raise nearly anything
            return cause(error)
        return stamp, preprocessor.prepare(image)

    def staged(paths: dict[str, str]) -> Staged:
        found = dict(zip(paths, workers.map(prepared, paths.values()), strict=True))
        read = {key: own for key, own in found.items() if not isinstance(own, str)}
        stamped = {key: stamp for key, (stamp, _) in read.items()}
        skipped = {key: why for key, why in found.items() if isinstance(why, str)}
        return stamped, stacked(row for _, row in read.values()), skipped

    try:
        submitted = (stagers.submit(staged, chunk) for chunk in chunks)
        coming = deque(itertools.islice(submitted, _BATCHES_AHEAD))
        while coming:
            coming.extend(itertools.islice(submitted, 1))
            yield coming.popleft().result()
    finally:
        workers.shutdown(cancel_futures=True)  # first, since this ends the stagers' wait
        stagers.shutdown(cancel_futures=True)
