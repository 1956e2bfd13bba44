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

    Raises
    ------
    MissingExtraError
        If the ``embed`` extra is not installed.
    ModelError
        If the model cannot be loaded, or the device cannot run it.
    GapDecompError
        If an option is unknown or out of range.

    Attributes
    ----------
    model : str
        The full name, as stores record it.
    info : dict
        Fingerprints of the weights and the architecture, the preprocessing, the precision, and the
        logit scale and bias.
    setup : str
        The device and precision in use.

    Examples
    --------
    >>> import gapdecomp
    >>> encoder = gapdecomp.embed.Encoder("hf:google/siglip-base-patch16-224")
    >>> len(encoder.images("photos"))
    4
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
        """Embed images. Those that cannot be read are skipped, with a warning.

        Parameters
        ----------
        source : folder, list of paths, or mapping of id to path
            In a folder, an image's id is its path within it.
        out : folder, optional
            A store. Vectors are saved to it as they come, and those already there are reused. A
            damaged store is repaired, with a warning.
        shard : (int, int)
            ``(i, n)`` takes the i-th of n disjoint parts, counting from 1.
        refresh : bool
            Replace the vector of an image that differs from the one stored under its id, which is
            otherwise an error. It also moves a store of format 1 to format 2, which embeds these
            images again once.
        progress : bool
            Show a bar on stderr.

        Returns
        -------
        Embeddings
            ``info["skipped"]`` lists the images that were skipped.

        Raises
        ------
        DataError
            If there are no images, or none can be read.
        StoreError
            If the store belongs to another model or other settings, or has another image under an
            id.
        ModelError
            If the device runs out of memory on a single image.
        GapDecompError
            If there is no such shard, or ``refresh`` is set without ``out``.

        Examples
        --------
        >>> import gapdecomp
        >>> encoder = gapdecomp.embed.Encoder("hf:google/siglip-base-patch16-224")
        >>> encoder.images("photos", out="store").ids[:2].tolist()
        ['000.png', '001.png']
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
        """Embed captions or prompts, in order.

        Parameters
        ----------
        texts : list of str
        ids : list, optional
            One for each text. By default, their positions.
        out, shard, refresh, progress
            As in ``images``.

        Returns
        -------
        Embeddings

        Raises
        ------
        DataError
            If an item is not text, or the ids do not match the texts.
        StoreError
            If the store belongs to another model, or has another text under an id.
        ModelError
            If the model reads only images.

        Examples
        --------
        >>> import gapdecomp
        >>> encoder = gapdecomp.embed.Encoder("hf:google/siglip-base-patch16-224")
        >>> encoder.texts(["a photo of a grill", "a photo of a stove"]).ids.tolist()
        ['0', '1']
        """
        return pipeline.collect(
            self, "text", pipeline.texts_by_id(texts, ids), out, shard, progress, refresh
        )
