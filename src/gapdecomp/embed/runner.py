"""A model on a device, run one batch at a time."""

from __future__ import annotations

import copy
import os
import warnings
from typing import Any, Self

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.embed.backends import DEFAULT_MODEL, Backend, HuggingFace, OpenClip, Tensors
from gapdecomp.errors import GapDecompError, ModelError, TruncatedTextWarning, cause, require
from gapdecomp.inputs import arguments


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
            (min(16, os.cpu_count() or 1) if on_gpu else 1)
            if workers is None
            else arguments.count(workers, "workers", low=1)
        )
        self.reduced_jpeg = reduced_jpeg
        try:
            self.backend: Backend = HuggingFace(name) if name.startswith("hf:") else OpenClip(name)
        except GapDecompError:
            raise
        except Exception as error:  # the hub, the file and the model's code each fail differently
            raise ModelError(
                f"Cannot load the model {name!r}: {cause(error)}. "
                "Check the name and the connection, or choose another model or local weights."
            ) from error
        self.model = self.backend.name
        self.info = {**self.backend.describe(), "precision": precision}
        if reduced_jpeg:
            self.info["preprocessing"]["reduced_jpeg"] = True
        self.backend.module.eval().requires_grad_(False).to(self.device)

    @property
    def setup(self) -> str:
        """The device and precision in use, such as ``"cuda:0 (NVIDIA A100), float16"``."""
        import torch

        card = f" ({torch.cuda.get_device_name(self.device)})" if self.device.type == "cuda" else ""
        return f"{self.device}{card}, {self.info['precision']}"

    def at_precision(self, precision: str) -> Self:
        """This encoder at another precision. The two share one model."""
        arguments.choice(precision, "precision", ("float32", "float16"))
        other = copy.copy(self)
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
        """Raw float32 vectors for a prepared batch."""
        import torch

        encode = self.backend.encode_images if modality == "image" else self.backend.encode_texts
        size = len(next(iter(batch.values())))
        half = self.info["precision"] == "float16"
        parts = []
        done = 0
        while done < size:
            step = min(self.batch_size, size - done)
            try:
                with (
                    torch.inference_mode(),
                    torch.autocast(self.device.type, torch.float16, half),
                ):
                    moved = {
                        k: v[done : done + step].to(self.device, non_blocking=True)
                        for k, v in batch.items()
                    }
                    parts.append(encode(moved).float().cpu().numpy())
                done += step
            except RuntimeError as error:
                if not any(
                    sign in str(error).lower() for sign in ("out of memory", "can't allocate")
                ):
                    raise
                if step == 1:
                    raise ModelError(
                        f"{self.device} ran out of memory on a single {modality}."
                    ) from error
                self.batch_size = step // 2
        return np.concatenate(parts)


def choose_device(name: str) -> Any:
    torch = require("torch", "embed")
    if name == "auto":
        if torch.cuda.is_available():
            return torch.device("cuda")
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    try:
        return torch.empty(1, device=name).device
    except Exception as error:  # torch raises three different kinds here
        raise ModelError(f"The device {name!r} is not available: {cause(error)}.") from None
