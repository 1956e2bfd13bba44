"""A pretrained model that turns images and texts into unit vectors."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from gapdecomp._typing import Array, PathLike
from gapdecomp.embed import images, pipeline
from gapdecomp.embed.backends import DEFAULT_MODEL, Backend, HuggingFace, OpenClip, Tensors
from gapdecomp.errors import GapDecompError, ModelError, TruncatedTextWarning, require
from gapdecomp.inputs import arguments
from gapdecomp.inputs.vectors import Embeddings

__all__ = ["DEFAULT_MODEL", "Encoder"]


class Encoder:
    """A CLIP-like or image-only model, in evaluation mode, with its own preprocessing.

    Parameters
    ----------
    name : str
        open_clip's ``"ARCHITECTURE:WEIGHTS"``, where the weights are a published tag or a
        checkpoint file; its ``"hf-hub:NAME"`` or ``"local-dir:FOLDER"``; or ``"hf:NAME"`` for a
        transformers model or folder (CLIP, SigLIP, DINOv2 and the like).
    device : str
        ``"auto"`` takes CUDA, then MPS, then the CPU.
    precision : {"auto", "float32", "float16"}
        ``"auto"`` is float16 on a GPU. Vectors are always normalised and stored in float32.
    batch_size : int, optional
        The default is 256 on a GPU and 16 on a CPU. It halves whenever memory runs out.

    Attributes
    ----------
    model : str
        The full name, as stores record it.
    info : dict
        The weights' fingerprint, the preprocessing, the precision, and the logit scale and bias.
    """

    def __init__(
        self,
        name: str = DEFAULT_MODEL,
        device: str = "auto",
        *,
        precision: str = "auto",
        batch_size: int | None = None,
    ) -> None:
        torch = require("torch", "embed")
        self.device = choose_device(device)
        on_gpu = self.device.type != "cpu"
        if arguments.choice(precision, "precision", ("auto", "float32", "float16")) == "auto":
            precision = "float16" if on_gpu else "float32"
        default = 256 if on_gpu else 16
        self.batch_size = (
            default if batch_size is None else arguments.count(batch_size, "batch_size", low=1)
        )
        try:
            self.backend: Backend = HuggingFace(name) if name.startswith("hf:") else OpenClip(name)
        except GapDecompError:
            raise
        except Exception as error:  # the hub, the file and the model's code each fail differently
            raise ModelError(
                f"Cannot load the model {name!r}: {' '.join(str(error).split())[:400]} "
                "Check the name and the connection, or choose another model or local weights."
            ) from error
        self.model, self._dtype = self.backend.name, getattr(torch, precision)
        self.info = {**self.backend.describe(), "precision": precision}
        self.backend.module.eval().requires_grad_(False).to(self.device)

    def __repr__(self) -> str:
        return f"Encoder({self.model!r}, device={str(self.device)!r})"

    def images(
        self,
        source: Any,
        *,
        out: PathLike | None = None,
        shard: tuple[int, int] = (1, 1),
        progress: bool = False,
    ) -> Embeddings:
        """Embed a folder of images, a list of paths, or a mapping of id to path.

        In a folder, an image's id is its path within it. With ``out``, vectors are saved to that
        store as they come and those already there are reused. ``shard=(i, n)`` takes the i-th of n
        disjoint parts. Unreadable images are skipped, and listed in ``info["skipped"]``.
        """
        return pipeline.collect(self, "image", images.find(source), out, shard, progress)

    def texts(
        self,
        texts: Iterable[str],
        *,
        ids: Any = None,
        out: PathLike | None = None,
        shard: tuple[int, int] = (1, 1),
        progress: bool = False,
    ) -> Embeddings:
        """Embed captions or prompts, in order. Ids default to positions; see ``images``."""
        return pipeline.collect(
            self, "text", pipeline.texts_by_id(texts, ids), out, shard, progress
        )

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
        size, parts, done = len(next(iter(batch.values()))), [], 0
        while done < size:
            step = min(self.batch_size, size - done)
            try:
                with (
                    torch.inference_mode(),
                    torch.autocast(self.device.type, torch.float16, self._dtype == torch.float16),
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
        name = (
            "cuda"
            if torch.cuda.is_available()
            else "mps"
            if torch.backends.mps.is_available()
            else "cpu"
        )
        return torch.device(name)
    try:
        return torch.empty(1, device=name).device
    except Exception as error:  # torch raises three different kinds here
        raise ModelError(
            f"The device {name!r} is not available: {str(error).splitlines()[0][:200]}"
        ) from None
