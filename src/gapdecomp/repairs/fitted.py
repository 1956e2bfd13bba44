"""What users keep: a fitted repair and a repaired classifier. Both hold only arrays and names.

Each is saved as one ``.npz`` of arrays and a JSON header. The archive's own checksums catch any
change to its bytes, and nothing in it is unpickled.
"""

import hashlib
import json
from dataclasses import asdict, dataclass, replace
from typing import Any, Self, cast
from zipfile import ZipFile

import numpy as np
import pandas as pd

from gapdecomp import limits
from gapdecomp._files import atomic
from gapdecomp._typing import PathLike
from gapdecomp.diagnostics import Diagnostic, issue, warning
from gapdecomp.embed.encoder import Encoder
from gapdecomp.embed.scores import with_vectors
from gapdecomp.errors import DataError, GapDecompError, GapDecompWarning, ModelError, cause, listing
from gapdecomp.inputs import vectors
from gapdecomp.inputs.coding import find_level
from gapdecomp.inputs.frames import as_frame
from gapdecomp.inputs.rows import Group, prepare
from gapdecomp.inputs.vectors import BY_POSITION, LOCAL, REPAIR, Embeddings, portable
from gapdecomp.repairs.geometry import VectorMap
from gapdecomp.repairs.methods import GROUP_IN_USE, INFERS, DecisionRule

Named = dict[str, Any]
_VERSION = 1
_ABOUT = ("method", "group", "counts", "group_accuracy")
_REMOTE = 1.3  # other faces lie at 1.1 from CelebA's, and photos of scenes at 1.5 or more


def as_embeddings(source: Any) -> Embeddings:
    """An array stands for vectors that have no ids and no model."""
    if isinstance(source, Embeddings):
        return source
    if isinstance(source, str) or hasattr(source, "__fspath__"):
        raise DataError(f"Open the vectors first: gapdecomp.embed.load({str(source)!r}).")
    matrix = vectors.as_matrix(source, "embeddings")
    return Embeddings(np.arange(len(matrix)), matrix, info={BY_POSITION: True})


@dataclass(frozen=True)
class VectorSpace:
    """Which vectors something was fitted on, so that it is applied to no others."""

    model: str | None
    info: dict[str, Any]
    dimension: int

    @classmethod
    def of(cls, given: Embeddings) -> Self:
        return cls(given.model, vectors.fingerprint(given), given.vectors.shape[1])

    @property
    def portable(self) -> Self:
        """As it is saved, shown and compared: without the path of a local model."""
        return replace(self, model=self.model and portable(self.model))

    def check(self, source: Embeddings | Encoder, fitted: str) -> list[Diagnostic]:
        """Refuse another model or width. ``fitted`` is what a message calls what was fitted."""
        ours, theirs = self.portable, replace(self, model=source.model, info=source.info).portable
        width = source.vectors.shape[1] if isinstance(source, Embeddings) else self.dimension
        try:
            vectors.check_same_model(ours, theirs)
            vectors.check_same_repair(ours, theirs)
            if width != self.dimension:
                raise ModelError(f"Those had {self.dimension} dimensions, and these have {width}.")
        except ModelError as error:
            raise ModelError(f"The {fitted} was fitted on other vectors. {error}") from None
        if (ours.model is None) == (theirs.model is None):
            return []
        wording = "Only one side records its model ({model}), so the {fitted} may be for another."
        model = ours.model or theirs.model
        return [warning(GapDecompWarning, "unknown_model", wording, model=model, fitted=fitted)]


@dataclass(frozen=True, eq=False, repr=False)
class Repair:
    """A change of geometry that was fitted once, for any images of one model. See ``repair``.

    ``counts`` has the number of reference images in each group. ``group_accuracy`` is how often
    it inferred the right group of a held-out image, or None if it infers no group.
    """

    method: str
    group: str
    counts: dict[str, int]
    group_accuracy: float | None
    _space: VectorSpace
    _map: VectorMap

    @property
    def model(self) -> str | None:
        """The model whose vectors it repairs."""
        return self._space.model

    def transform(self, embeddings: Any) -> Embeddings:
        """Any images' vectors, repaired and marked so. It needs no labels, and no new prompts."""
        given = as_embeddings(embeddings)
        issue(self._space.check(given, "repair"))
        repaired = self._map(given.vectors, given.ids)
        if len(given) and (times := self._map.remoteness(given.vectors)) > _REMOTE:
            wording = (
                "These images lie {times:.1f} times as far from the groups' means as the "
                "reference images did. The repair pulls them toward those, which can change what "
                "they seem to show. Fit it on images of this kind."
            )
            issue([warning(GapDecompWarning, "remote_images", wording, times=times)])
        arrays = (array for array in asdict(self._map).values() if array is not None)
        digest = hashlib.sha256(b"".join(array.tobytes() for array in arrays))
        mark = f"{self.method} by {self.group} ({digest.hexdigest()[:12]})"
        return replace(given, vectors=repaired, info={**given.info, REPAIR: mark})

    def save(self, path: PathLike) -> None:
        """Write one ``.npz`` file, which holds no pickle and none of the reference's ids."""
        about = {key: getattr(self, key) for key in _ABOUT}
        _write(path, "repair", about, self._space, asdict(self._map))

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Open a file that ``save`` wrote."""
        return cast(Self, read(path, "repair"))

    def __repr__(self) -> str:
        sizes, model = self.counts.values(), self._space.portable.model or "an unrecorded model"
        inferred = "It infers no image's group."
        if self.group_accuracy is not None:
            inferred = (
                f"{INFERS} It was right for {self.group_accuracy:.1%} of held-out reference "
                f"images; the largest group holds {max(sizes) / sum(sizes):.1%}."
            )
        images = f"{sum(sizes):,} images of {listing(self.counts)}"
        return f"Repair ({self.method}) by {self.group} for {model}, fitted on {images}. {inferred}"


@dataclass(frozen=True, eq=False, repr=False)
class RepairedClassifier:
    """One ``method`` of ``compare_repairs`` for the class ``name``, fitted on all the images.

    If its ``needs`` include ``"group in use"``, ``predict`` must be told each image's group.
    """

    method: str
    name: str
    needs: tuple[str, ...]
    _rule: DecisionRule
    _space: VectorSpace
    _group: str
    _levels: list[Any]

    def predict(self, embeddings: Any, data: Any = None, *, id: str = "id") -> pd.DataFrame:
        """Columns ``prediction`` (0 or 1) and ``score``, which is positive for the class.

        Give vectors like those that were compared: any repair of the geometry is applied here.
        With ``data``, only its rows are classified, joined on ``id``, and its index is kept.
        """
        given = as_embeddings(embeddings)
        issue(self._space.check(given, "classifier"))
        group = Group(self._group, every=True) if GROUP_IN_USE in self.needs else None
        codes = None
        if data is not None:
            rows = with_vectors(prepare(as_frame(data), [], group=group, id=id), given)
            if group:
                rows = rows.in_present_groups()
                known = [find_level(level, self._levels, self._group) for level in rows.levels]
                codes = np.array(known)[rows.group]
            x, index = rows.unit_vectors(embeddings), rows.frame.index[rows.positions]
            issue(rows.diagnostics)
        elif group:
            raise DataError(
                f"{self.method} has a threshold for each group, so give predict a table with the "
                f"images' {self._group}."
            )
        else:
            x = vectors.unit_rows(given.vectors, given.ids, np.float32)
            index = None if given.info.get(BY_POSITION) else pd.Index(given.ids, name="id")
        scores = self._rule(x, codes)
        return pd.DataFrame({"prediction": (scores > 0).astype(int), "score": scores}, index)

    def encoder(self, name: str | None = None, device: str = "auto") -> Encoder:
        """The model that embeds new photos for it. Give its ``name`` if it is a local one."""
        name = name or self._space.model
        if name is None or name.endswith(LOCAL):
            raise ModelError(
                f"The classifier was fitted on vectors of {name or 'an unrecorded model'}. To "
                "embed photos, name that model (--model on the command line)."
            )
        encoder = Encoder(name, device)
        self._space.check(encoder, "classifier")
        return encoder

    def save(self, path: PathLike) -> None:
        """Write one ``.npz`` file, which holds no pickle, no path and none of the images' ids."""
        about: Named = {"method": self.method, "class": self.name, "needs": self.needs}
        about |= {"group": self._group, "levels": tuple(map(str, self._levels))}
        arrays = asdict(self._rule)
        geometry = arrays.pop("geometry") or {}
        arrays["harmful"], arrays["helpful"] = arrays.pop("steering") or (None, None)
        _write(path, "classifier", about, self._space, arrays | geometry)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Open a file that ``save`` wrote. Unlike ``gapdecomp.load``, it opens no pickle."""
        return cast(Self, read(path, "classifier"))

    def __repr__(self) -> str:
        return f"<RepairedClassifier: {self.method} for {self.name}; {', '.join(self.needs)}>"


def _write(path: PathLike, kind: str, about: Named, space: VectorSpace, arrays: Named) -> None:
    kept = {name: array for name, array in arrays.items() if array is not None}
    header = {"format_version": _VERSION, **about, "vectors": asdict(space.portable)}
    with atomic(path) as stream:
        np.savez(stream, **{f"gapdecomp_{kind}": json.dumps(header | {"arrays": [*kept]}), **kept})


def read(path: PathLike, *kinds: str) -> Repair | RepairedClassifier:
    """Open a saved ``"repair"`` or ``"classifier"``, if it is of one of these ``kinds``."""
    wanted = " or ".join(kinds)
    try:
        with open(path, "rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
            size = sum(member.file_size for member in ZipFile(stream).infolist())
            limits.check(size, limits.ARRAY_BYTES, f"Bytes in {path}")
            arrays = dict(file)
        kind = next((own for own in ("repair", "classifier") if f"gapdecomp_{own}" in arrays), None)
        if kind not in kinds:
            held = f"a {kind}" if kind else listing(arrays) or "nothing"
            raise DataError(f"{path} is not a saved {wanted}: it holds {held}.")
        header = json.loads(arrays.pop(f"gapdecomp_{kind}").item())
        if (version := header["format_version"]) > _VERSION:
            raise DataError(f"{path} has the later format version {version}. Upgrade gapdecomp.")
        arrays = {name: arrays[name] for name in header.get("arrays", arrays)}
        space = VectorSpace(**header["vectors"])
        if kind == "repair":
            return Repair(**{k: header[k] for k in _ABOUT}, _space=space, _map=VectorMap(**arrays))
        return _classifier(header, space, arrays)
    except GapDecompError:
        raise
    except Exception as error:  # the file, zip, numpy and JSON each have their own errors
        raise DataError(
            f"Cannot read a {wanted} from {path}: it is missing, damaged, cut short or another "
            f"kind of file ({cause(error)})."
        ) from error


def _classifier(header: Named, space: VectorSpace, arrays: Named) -> RepairedClassifier:
    plane = arrays.pop("inside"), arrays.pop("outside", None), arrays.pop("threshold")
    steering = (arrays.pop("harmful"), arrays.pop("helpful")) if "harmful" in arrays else None
    rule = DecisionRule(*plane, VectorMap(**arrays) if arrays else None, steering)
    levels, width = header["levels"], rule.inside.shape[1]
    # Arrays that do not fit each other fail here, and not when the classifier is in use.
    tried = rule(np.ones((len(levels), width)), np.arange(len(levels)))
    if width != space.dimension or not np.isfinite(tried).all():
        raise ValueError("its arrays are not those of a classifier")
    method, name, needs = header["method"], header["class"], tuple(header["needs"])
    return RepairedClassifier(method, name, needs, rule, space, header["group"], levels)
