"""A pretrained model that turns images and texts into unit vectors."""

from __future__ import annotations

import copy
from collections.abc import Generator, Iterable
from contextlib import closing
from typing import Any, Self

import numpy as np

from gapdecomp._typing import Array, PathLike
from gapdecomp.diagnostics import issue, warning
from gapdecomp.embed import devices, feeding, filling, images, stamps
from gapdecomp.embed.backends import DEFAULT_MODEL, OpenClip, naming_advice
from gapdecomp.embed.feeding import Staged, Tensors
from gapdecomp.embed.huggingface import HuggingFace
from gapdecomp.errors import MissingExtraError, ModelError, TruncatedTextWarning, cause
from gapdecomp.inputs import arguments
from gapdecomp.inputs.vectors import Embeddings

_FREE_MEMORY = "End other programs that use it, or choose a smaller model or another device."


class NoTextModel(ModelError):
    """There is no model that embeds text as these images were embedded."""

    @classmethod
    def image_only(cls, model: str) -> Self:
        return cls(
            f"{model} is an image-only model and cannot embed text. Use a CLIP or SigLIP model."
        )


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
        ``"auto"`` takes the precision of the store that is being added to; otherwise it is float16
        on a GPU. Vectors are always normalised and stored in float32.
    batch_size : int, optional
        The default is 256 on a GPU and 16 on a CPU. It halves whenever memory runs out.
    reduced_jpeg : bool
        Decode a large JPEG at a fraction of its size, which is faster and changes its vector
        slightly. A store records this, and does not mix the two kinds.

    Attributes
    ----------
    model : str
        The full name, as stores record it.
    info : dict
        Fingerprints of the weights and the architecture, the preprocessing, the precision, and the
        logit scale and bias.

    Examples
    --------
    >>> import gapdecomp
    >>> encoder = gapdecomp.embed.Encoder("hf:google/siglip-base-patch16-224")
    >>> encoder.images("photos", out="store").ids[:2].tolist()
    ['000.png', '001.png']
    """

    def __init__(
        self,
        name: str = DEFAULT_MODEL,
        device: str = "auto",
        *,
        precision: str = "auto",
        batch_size: int | None = None,
        reduced_jpeg: bool = False,
    ) -> None:
        arguments.choice(precision, "precision", ("auto", "float32", "float16"))
        self.device = devices.choose_device(device)
        on_gpu = self.device.type != "cpu"
        self.automatic_precision = precision == "auto"
        if self.automatic_precision:
            precision = "float16" if on_gpu else "float32"
        if batch_size is None:
            batch_size = 256 if on_gpu else 16
        self.batch_size = arguments.count(batch_size, "batch_size", low=1)
        self.reduced_jpeg = reduced_jpeg
        self.backend = _loaded(name)
        self.model = self.backend.name
        self.info = {**self.backend.info, "precision": precision}
        if reduced_jpeg:
            self.info["preprocessing"]["reduced_jpeg"] = True
        with devices.explained(self.device, f"while loading {self.model}", _FREE_MEMORY):
            self.backend.module.eval().requires_grad_(False).to(self.device)
            self._check_repeatable()

    def __repr__(self) -> str:
        return f"<Encoder {self.model!r} on {self.setup}>"

    @property
    def setup(self) -> str:
        """The device and precision in use, such as ``"cuda:0 (NVIDIA A100), float16"``."""
        return f"{devices.label(self.device)}, {self.info['precision']}"

    def at_precision(self, precision: str) -> Self:
        """This encoder in ``"float32"`` or ``"float16"``. The two share one model."""
        arguments.choice(precision, "precision", ("float32", "float16"))
        other = copy.copy(self)
        other.automatic_precision = False
        other.info = {**copy.deepcopy(self.info), "precision": precision}
        return other

    def images(
        self,
        source: Any,
        *,
        out: PathLike | None = None,
        shard: tuple[int, int] = (1, 1),
        refresh: bool = False,
        progress: bool = False,
    ) -> Embeddings:
        """Embed images. Unreadable ones are listed in ``info["skipped"]``, with a warning.

        Parameters
        ----------
        source : folder, list of paths, or mapping of id to path
            In a folder, an image's id is its path within it.
        out : folder, optional
            A store. Vectors are saved to it as they come, and those already there are reused.
        shard : (int, int)
            ``(i, n)`` takes the i-th of n disjoint parts, counting from 1.
        refresh : bool
            Replace the vector of an image that differs from the one stored under its id, which is
            otherwise an error. It also moves a store of format 1 to format 2.
        progress : bool
            Show a bar on stderr.
        """
        job = filling.Job("image", images.find(source), out, shard, refresh)
        embeddings, found = filling.collect(self, job, progress)
        issue(found)
        return embeddings

    def texts(
        self,
        texts: Iterable[str],
        *,
        ids: Any = None,
        out: PathLike | None = None,
        shard: tuple[int, int] = (1, 1),
        refresh: bool = False,
        progress: bool = False,
    ) -> Embeddings:
        """Embed texts, with the options of ``images``. By default ``ids`` are their positions."""
        job = filling.Job("text", filling.texts_by_id(texts, ids), out, shard, refresh)
        embeddings, found = filling.collect(self, job, progress)
        issue(found)
        return embeddings

    def check_reads_text(self) -> None:
        if not self.backend.reads_text:
            raise NoTextModel.image_only(self.model)

    def tokens(self, texts: list[str]) -> Tensors:
        """The model's input for ``texts``, with a warning if any is cut short."""
        self.check_reads_text()
        batch, cut = self.backend.tokenize(texts)
        if cut:
            wording = "{cut} text(s) are longer than {model} reads; their ends were ignored."
            issue([warning(TruncatedTextWarning, "texts_cut", wording, cut=cut, model=self.model)])
        return batch

    def batches(self, modality: str, items: dict[str, str]) -> Generator[filling.Batch]:
        """The vectors of some paths or texts by id, in order."""
        keys, step = list(items), self.batch_size
        starts = range(0, len(keys), step)
        chunks = ({key: items[key] for key in keys[start : start + step]} for start in starts)
        if modality == "image":
            staged = feeding.staged_images(chunks, self.backend.preprocessor, self.reduced_jpeg)
        else:
            staged = (self._staged_texts(chunk) for chunk in chunks)
        with closing(staged):
            for stamped, inputs, skipped in staged:
                blocks = [block for own in inputs for block in self._forward(modality, own)]
                raw = np.concatenate(blocks) if blocks else np.empty((0, 0), np.float32)
                norms = np.linalg.norm(raw, axis=1)
                if not (good := np.isfinite(norms) & (norms > 0)).all():
                    raise ModelError(
                        f"{self.model} gave a zero or non-finite vector for "
                        f"{list(stamped)[good.argmin()]!r}. If it ran in float16, set the "
                        "precision to float32."
                    )
                yield filling.Batch(stamped, raw / norms[:, None], norms, skipped)

    def _staged_texts(self, texts: dict[str, str]) -> Staged:
        stamped = {key: stamps.of_text(text) for key, text in texts.items()}
        return Staged(stamped, [self.tokens(list(texts.values()))], {})

    def _forward(self, modality: str, batch: Tensors) -> list[Array]:
        """A batch's raw vectors, in as many blocks as the device's memory calls for."""
        blocks = []
        with devices.explained(self.device, f"on a single {modality}", _FREE_MEMORY):
            while step := min(self.batch_size, *map(len, batch.values())):
                try:
                    blocks.append(self._encoded(modality, {k: v[:step] for k, v in batch.items()}))
                    batch = {key: value[step:] for key, value in batch.items()}
                    continue
                except (RuntimeError, MemoryError) as error:
                    if step == 1 or not devices.out_of_memory(error):
                        raise
                # Only now has the traceback let go of the failed step's tensors.
                devices.release(self.device)
                self.batch_size = step // 2
        return blocks

    def _encoded(self, modality: str, batch: Tensors) -> Array:
        import torch

        encode = self.backend.encode_images if modality == "image" else self.backend.encode_texts
        half = self.info["precision"] == "float16"
        with torch.inference_mode(), torch.autocast(self.device.type, torch.float16, half):
            moved = {key: torch.as_tensor(own, device=self.device) for key, own in batch.items()}
            return np.asarray(encode(moved).float().cpu().numpy())

    def _check_repeatable(self) -> None:
        """Embed one image twice. This also tries the model's own kernels on the device."""
        (batch,) = feeding.stacked([self.backend.preprocessor.prepare(feeding.trial_images()[0])])
        first, second = (self._encoded("image", batch) for _ in range(2))
        rounding = 1e-2 if self.info["precision"] == "float16" else 1e-5
        if np.linalg.norm(first - second) > rounding * np.linalg.norm(first):
            raise ModelError(
                f"{self.model} gave two different vectors for the same image, so no result from "
                "it could be repeated. Choose another model."
            )


def _loaded(name: str) -> OpenClip | HuggingFace:
    try:
        return HuggingFace(name) if name.startswith("hf:") else OpenClip(name)
    except MissingExtraError:
        raise
    except ModelError as error:
        raise ModelError(f"{error}{naming_advice(name)}") from error
    except Exception as error:  # the hub, the file and the model's code each fail differently
        if devices.out_of_memory(error):
            advice = " This machine ran out of memory: close programs, or choose a smaller model."
        else:
            advice = naming_advice(name) or " Check the name and the connection."
        raise ModelError(f"Cannot load the model {name!r}: {cause(error)}.{advice}") from error
