"""A model on a device, run one batch at a time."""

from __future__ import annotations

import copy
import warnings
from typing import Self

import numpy as np
from joblib import cpu_count

from gapdecomp._typing import Array
from gapdecomp.embed import devices
from gapdecomp.embed.backends import DEFAULT_MODEL, Backend, OpenClip, Tensors
from gapdecomp.embed.checkpoints import wrong_kind
from gapdecomp.embed.devices import choose_device
from gapdecomp.embed.huggingface import HuggingFace
from gapdecomp.embed.pixels import trial_images
from gapdecomp.errors import (
    GapDecompError,
    MissingExtraError,
    ModelError,
    TruncatedTextWarning,
    cause,
)
from gapdecomp.inputs import arguments

_FREE_MEMORY = "End other programs that use it, or choose a smaller model or another device."


class Runner:
    """The part of an ``Encoder`` that the pipeline feeds. It knows nothing of files or stores."""

    def __init__(
        self,
        name: str = DEFAULT_MODEL,
        device: str = "auto",
        *,
        precision: str = "auto",
        batch_size: int | None = None,
        workers: int | None = None,
        reduced_jpeg: bool = False,
    ) -> None:
        self.device = choose_device(device)
        on_gpu = self.device.type != "cpu"
        arguments.choice(precision, "precision", ("auto", "float32", "float16"))
        self.automatic_precision = precision == "auto"
        if self.automatic_precision:
            precision = "float16" if on_gpu else "float32"
        default = 256 if on_gpu else 16
        self.batch_size = (
            default if batch_size is None else arguments.count(batch_size, "batch_size", low=1)
        )
        self.workers = (
            _default_workers(on_gpu)
            if workers is None
            else arguments.count(workers, "workers", low=1)
        )
        self.reduced_jpeg = reduced_jpeg
        self.backend = _loaded(name)
        self.model = self.backend.name
        self.info = {**self.backend.describe(), "precision": precision}
        if reduced_jpeg:
            self.info["preprocessing"]["reduced_jpeg"] = True
        with devices.explained(self.device, f"while loading {self.model}", _FREE_MEMORY):
            self.backend.module.eval().requires_grad_(False).to(self.device)
            self._check_repeatable()

    @property
    def setup(self) -> str:
        """The device and precision in use, such as ``"cuda:0 (NVIDIA A100), float16"``."""
        return f"{devices.label(self.device)}, {self.info['precision']}"

    def at_precision(self, precision: str) -> Self:
        """This encoder at another precision. The two share one model.

        Parameters
        ----------
        precision : {"float32", "float16"}

        Returns
        -------
        Encoder

        Raises
        ------
        GapDecompError
            If the precision is neither of those.

        Examples
        --------
        >>> import gapdecomp
        >>> encoder = gapdecomp.embed.Encoder("hf:google/siglip-base-patch16-224")
        >>> encoder.at_precision("float32").info["precision"]
        'float32'
        """
        arguments.choice(precision, "precision", ("float32", "float16"))
        other = copy.copy(self)
        other.automatic_precision = False
        other.info = {**copy.deepcopy(self.info), "precision": precision}
        return other

    def check_reads_text(self) -> None:
        if not self.backend.reads_text:
            raise ModelError(
                f"{self.model} is an image-only model and cannot embed text. Use a CLIP or SigLIP "
                "model."
            )

    def tokens(self, texts: list[str]) -> Tensors:
        """The model's input for ``texts``, with a warning if any is cut short."""
        self.check_reads_text()
        batch, cut = self.backend.tokenize(texts)
        if cut:
            message = f"{cut} text(s) are longer than {self.model} reads; their ends were ignored."
            warnings.warn(message, TruncatedTextWarning, stacklevel=2)
        return batch

    def forward(self, modality: str, batch: Tensors) -> Array:
        """Raw float32 vectors for a prepared batch, in smaller steps if memory runs out."""
        size = len(next(iter(batch.values())))
        parts = []
        done = 0
        with devices.explained(self.device, f"on a single {modality}", _FREE_MEMORY):
            while done < size:
                step = min(self.batch_size, size - done)
                part = {key: value[done : done + step] for key, value in batch.items()}
                try:
                    parts.append(self._encoded(modality, part))
                    done += step
                    continue
                except (RuntimeError, MemoryError) as error:
                    if step == 1 or not devices.out_of_memory(error):
                        raise
                # Only now has the traceback let go of the failed step's tensors.
                devices.release(self.device)
                self.batch_size = step // 2
        return np.concatenate(parts)

    def _encoded(self, modality: str, batch: Tensors) -> Array:
        import torch

        encode = self.backend.encode_images if modality == "image" else self.backend.encode_texts
        half = self.info["precision"] == "float16"
        with torch.inference_mode(), torch.autocast(self.device.type, torch.float16, half):
            moved = {key: value.to(self.device) for key, value in batch.items()}
            return np.asarray(encode(moved).float().cpu().numpy())

    def _check_repeatable(self) -> None:
        """Embed one image twice. This also tries the model's own kernels on the device."""
        import torch

        prepared = self.backend.prepare(trial_images()[0])
        batch = {key: torch.tensor(value)[None] for key, value in prepared.items()}
        first, second = (self._encoded("image", batch) for _ in range(2))
        rounding = 1e-2 if self.info["precision"] == "float16" else 1e-5
        if np.linalg.norm(first - second) > rounding * np.linalg.norm(first):
            raise ModelError(
                f"{self.model} gave two different vectors for the same image, so no result from "
                "it could be repeated. Choose another model."
            )


def _loaded(name: str) -> Backend:
    try:
        return HuggingFace(name) if name.startswith("hf:") else OpenClip(name)
    except MissingExtraError:
        raise
    except Exception as error:  # the hub, the file and the model's code each fail differently
        if devices.out_of_memory(error):
            raise ModelError(
                f"This machine ran out of memory while loading {name!r}. Close other programs, "
                "or choose a smaller model."
            ) from error
        if sentence := wrong_kind(name, error):
            raise ModelError(sentence) from error
        if isinstance(error, GapDecompError):
            raise
        raise ModelError(
            f"Cannot load the model {name!r}: {cause(error)}. "
            "Check the name and the connection, or choose another model or local weights."
        ) from error


def _default_workers(on_gpu: bool) -> int:
    """A model on the CPU needs the cores itself. joblib counts those that a job is allowed."""
    return min(16, cpu_count()) if on_gpu else 1
