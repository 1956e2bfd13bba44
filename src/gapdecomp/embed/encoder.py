"""A pretrained model that turns images and texts into unit vectors."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from gapdecomp._typing import PathLike
from gapdecomp.embed import images, pipeline
from gapdecomp.embed.backends import DEFAULT_MODEL
from gapdecomp.embed.runner import Runner, choose_device
from gapdecomp.inputs.vectors import Embeddings

__all__ = ["DEFAULT_MODEL", "Encoder", "choose_device"]


class Encoder(Runner):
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
    workers : int, optional
        How many images are decoded at a time. The default depends on the device and its cores.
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
    setup : str
        The device and precision in use.
    """

    def __repr__(self) -> str:
        return f"<Encoder {self.model!r} on {self.setup}>"

    def images(
        self,
        source: Any,
        *,
        out: PathLike | None = None,
        shard: tuple[int, int] = (1, 1),
        refresh: bool = False,
        progress: bool = False,
    ) -> Embeddings:
        """Embed a folder of images, a list of paths, or a mapping of id to path.

        In a folder, an image's id is its path within it. With ``out``, vectors are saved to that
        store as they come and those already there are reused. ``shard=(i, n)`` takes the i-th of n
        disjoint parts. Unreadable images are skipped, and listed in ``info["skipped"]``.

        A damaged store is repaired, with a warning. An image that differs from the one stored under
        its id is an error, unless ``refresh`` is set: then its vector is replaced. ``refresh`` also
        moves a store of format 1 to format 2, which embeds these images again once.
        """
        return pipeline.collect(self, "image", images.find(source), out, shard, progress, refresh)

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
        """Embed captions or prompts, in order. Ids default to positions; see ``images``."""
        return pipeline.collect(
            self, "text", pipeline.texts_by_id(texts, ids), out, shard, progress, refresh
        )
