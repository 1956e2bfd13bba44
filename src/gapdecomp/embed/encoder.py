"""A pretrained model that turns images and texts into unit vectors."""

import copy
import time
from collections.abc import Generator, Iterable
from contextlib import closing
from itertools import cycle, islice
from typing import Any, Self

import numpy as np

from gapdecomp._typing import Array, PathLike
from gapdecomp.diagnostics import issue, warning
from gapdecomp.embed import backends, devices, feeding, filling, images, stamps
from gapdecomp.embed.feeding import Tensors
from gapdecomp.errors import ModelError, TruncatedTextWarning, require
from gapdecomp.inputs import arguments
from gapdecomp.inputs.vectors import Embeddings, portable, unit_rows

_FREE_MEMORY = "End other programs that use it, or choose a smaller model or another device."
_COMPARED_IMAGES = 8
_AGREEMENT = 0.999  # the least cosine with float32 on the CPU


class NoTextModel(ModelError):
    """There is no model that embeds text as these images were embedded."""

    @classmethod
    def image_only(cls, model: str) -> Self:
        return cls(f"{portable(model)} is an image-only model. For text, use CLIP or SigLIP.")


class Encoder:
    """A CLIP-like or image-only model, in evaluation mode, with its own preprocessing.

    ``name`` is open_clip's ``"ARCHITECTURE:WEIGHTS"`` (a published tag or a checkpoint file),
    ``"hf-hub:NAME"`` or ``"local-dir:FOLDER"``; or ``"hf:NAME"`` for a transformers model.

    ``device="auto"`` takes CUDA, then MPS, then the CPU. ``precision="auto"`` is that of the store
    being added to, or else float16 on a GPU unless the model overflows; vectors are always stored
    in float32. ``batch_size`` (256 on a GPU, 16 on a CPU) halves whenever memory runs out.
    ``reduced_jpeg`` decodes large JPEGs faster, which changes their vectors slightly.

    ``model`` is the name that stores record, and ``info`` has the model's fingerprints.

    Examples
    --------
    >>> import gapdecomp
    >>> encoder = gapdecomp.embed.Encoder("hf:google/siglip-base-patch16-224")
    >>> encoder.images("photos", out="store").ids[:2].tolist()
    ['000.png', '001.png']
    """

    def __init__(
        self,
        name: str = backends.DEFAULT_MODEL,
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
        self.backend = backends.load(name)
        self.model = self.backend.name
        self.info = {**self.backend.info, "precision": precision}
        if reduced_jpeg:
            self.info["preprocessing"]["reduced_jpeg"] = True
        with devices.explained(self.device, f"while loading {self.model}", _FREE_MEMORY):
            self.backend.module.eval().requires_grad_(False).to(self.device)
            self._try_out()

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

        ``source`` is a folder, where an id is a path within it; a list of paths; a mapping of id
        to path; or WebDataset tars, such as ``"data-{000..099}.tar"``, where an id is a key.

        Vectors are saved to the store ``out`` as they come, and those already there are reused. An
        image that differs from the one stored under its id is an error, unless ``refresh`` is set.
        ``shard=(i, n)`` takes the i-th of n disjoint parts. ``progress`` goes to stderr.
        """
        job = filling.Job("image", images.find(source), out, shard, refresh, progress)
        embeddings, found = filling.collect(self, job)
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
        job = filling.Job("text", filling.texts_by_id(texts, ids), out, shard, refresh, progress)
        embeddings, found = filling.collect(self, job)
        issue(found)
        return embeddings

    def check_reads_text(self) -> None:
        if not self.backend.reads_text:
            raise NoTextModel.image_only(self.model)

    def tokens(self, texts: list[str], spare: int | None = None) -> Tensors:
        """The model's input for ``texts``, with a warning if any is cut short.

        Padding cannot reach the end token of a causal model. So with ``spare``, such a model's
        input ends that many positions after the first one that is padding in every text.
        """
        self.check_reads_text()
        batch, cut = self.backend.tokenize(texts)
        if cut:
            wording = "{cut} of the texts ran past what {model} reads, and lost their ends."
            name = portable(self.model)
            issue([warning(TruncatedTextWarning, "texts_cut", wording, cut=cut, model=name)])
        if spare is None or not self.backend.causal:
            return batch
        ((key, ids),) = batch.items()
        words = (ids != ids[:, -1:]).any(dim=0).nonzero()
        return {key: ids[:, : int(words.max()) + 2 + spare]}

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
                    bad = list(stamped)[good.argmin()]
                    raise ModelError(f"{self.model} gave a zero or non-finite vector for {bad!r}.")
                yield filling.Batch(stamped, raw / norms[:, None], norms, skipped)

    def _staged_texts(self, texts: dict[str, str]) -> feeding.Staged:
        stamped = {key: stamps.of_text(text) for key, text in texts.items()}
        return stamped, [self.tokens(list(texts.values()), spare=0)], {}

    def _forward(self, modality: str, batch: Tensors) -> list[Array]:
        """A batch's raw vectors, in as many blocks as the device's memory calls for."""
        blocks = []
        with devices.explained(self.device, f"on a single {modality}", _FREE_MEMORY):
            while step := min(self.batch_size, *map(len, batch.values())):
                try:
                    first = {key: value[:step] for key, value in batch.items()}
                    block = self._encoded(modality, first, self.info["precision"])
                    if not np.isfinite(block).all():  # float16 may overflow on only some items
                        block = self._encoded(modality, first, "float32")
                    blocks.append(block)
                    batch = {key: value[step:] for key, value in batch.items()}
                    continue
                except (RuntimeError, MemoryError) as error:
                    if step == 1 or not devices.out_of_memory(error):
                        raise
                # Only now has the traceback let go of the failed step's tensors.
                devices.release(self.device)
                self.batch_size = step // 2
        return blocks

    def _encoded(self, modality: str, batch: Tensors, precision: str) -> Array:
        torch, backend = require("torch", "embed"), self.backend
        with devices.arithmetic(self.device, precision):
            moved = {key: torch.as_tensor(own, device=self.device) for key, own in batch.items()}
            if modality == "text":
                return _fetched(backend.encode_texts(moved))
            return _fetched(backend.encode_images(backend.preprocessor.finish(moved)))

    def _try_out(self) -> None:
        """Embed one image twice, and once more if float16 is to be used."""
        (batch,) = feeding.stacked([self.backend.preprocessor.prepare(feeding.trial_images()[0])])
        exact = self._encoded("image", batch, "float32")

        def agrees(precision: str, tolerance: float) -> bool:
            error = np.linalg.norm(self._encoded("image", batch, precision) - exact)
            return bool(error <= tolerance * np.linalg.norm(exact))

        if not agrees("float32", 1e-5):
            raise ModelError(
                f"{self.model} gave two different vectors for the same image, or none that is "
                "finite, so no result from it could be repeated. Choose another model."
            )
        if self.info["precision"] == "float16" and not agrees("float16", 0.1):
            if not self.automatic_precision:
                raise ModelError(f"{self.model} overflows in float16. Leave the precision at auto.")
            self.info["precision"] = "float32"


def _fetched(vectors: Any) -> Array:
    return np.asarray(vectors.float().cpu().numpy())


def check(encoder: Encoder, paths: dict[str, str]) -> str:
    """A report on the encoder's agreement with the library's own calls, and on its speed."""
    few = encoder.images(dict(islice(paths.items(), _COMPARED_IMAGES)))
    cpu = Encoder(encoder.model, "cpu", precision="float32").backend
    wholes = (cpu.preprocessor.whole(images.decode(paths[key])) for key in few.ids)
    inputs = [{key: value[None] for key, value in whole.items()} for whole in wholes]
    exact = unit_rows(np.concatenate([_fetched(cpu.encode_images(own)) for own in inputs]))
    least = float((exact * unit_rows(few.vectors)).sum(axis=1).min())
    agreement = f"the least cosine with float32 on the CPU is {least:.6f}, over {len(few)} images"
    if not least >= _AGREEMENT:
        raise ModelError(
            f"On {encoder.setup}, {agreement}, and should reach {_AGREEMENT}. Use float32, full "
            "JPEG decoding, or another device."
        )

    size, rounds = encoder.batch_size, 2 if encoder.device.type == "cpu" else 16
    for count in (size, size * rounds):  # the first run warms up, and may halve the batch
        start = time.perf_counter()
        embedded = encoder.images(dict(enumerate(islice(cycle(paths.values()), count))))
    whole, size = len(embedded) / (time.perf_counter() - start), encoder.batch_size
    batch = {k: own.repeat_interleave(size, 0).to(encoder.device) for k, own in inputs[0].items()}
    with devices.arithmetic(encoder.device, encoder.info["precision"]):
        start = time.perf_counter()
        count = sum(len(_fetched(encoder.backend.encode_images(batch))) for _ in range(rounds))
    bare = count / (time.perf_counter() - start)
    return (
        f"On {encoder.setup}, the vectors agree: {agreement}.\n{whole:,.1f} images a second "
        f"from the files, and {bare:,.1f} for the model's bare forward pass, in batches of {size}."
    )
