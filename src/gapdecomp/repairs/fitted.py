"""What users keep: a fitted repair and a repaired classifier. Both hold only arrays and names."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array, PathLike
from gapdecomp.diagnostics import Diagnostic, issue, warning
from gapdecomp.embed.backends import LOCAL, portable
from gapdecomp.embed.encoder import Encoder
from gapdecomp.embed.scores import with_vectors
from gapdecomp.errors import DataError, GapDecompWarning, ModelError, listing
from gapdecomp.inputs.coding import find_level
from gapdecomp.inputs.frames import as_frame
from gapdecomp.inputs.rows import Group, prepare
from gapdecomp.inputs.vectors import (
    BY_POSITION,
    REPAIR,
    Embeddings,
    as_matrix,
    check_same_model,
    check_same_repair,
    fingerprint,
    unit_rows,
)
from gapdecomp.repairs import files
from gapdecomp.repairs.geometry import VectorMap
from gapdecomp.repairs.methods import GROUP_IN_USE, INFERS, DecisionRule

_ABOUT = ("method", "group", "counts", "group_accuracy")
_REMOTE = 1.3  # other faces lie at 1.1 from CelebA's, and photos of scenes at 1.5 or more


def as_embeddings(source: Any) -> Embeddings:
    """An array stands for vectors that have no ids and no model."""
    if isinstance(source, Embeddings):
        return source
    if isinstance(source, str) or hasattr(source, "__fspath__"):
        raise DataError(f"Open the vectors first: gapdecomp.embed.load({str(source)!r}).")
    vectors = as_matrix(source, "embeddings")
    return Embeddings(np.arange(len(vectors)), vectors, info={BY_POSITION: True})


@dataclass(frozen=True)
class VectorSpace:
    """Which vectors something was fitted on, so that it is applied to no others."""

    model: str | None
    info: dict[str, Any]
    dimension: int

    @classmethod
    def of(cls, embeddings: Embeddings) -> VectorSpace:
        return cls(embeddings.model, fingerprint(embeddings), embeddings.vectors.shape[1])

    @property
    def portable(self) -> VectorSpace:
        """As it is saved and compared: without the path of a local model."""
        return replace(self, model=self.model and portable(self.model))

    def check_source(self, source: Embeddings | Encoder, fitted: str) -> None:
        """Refuse another model. ``fitted`` is what a message calls the thing that was fitted."""
        other = replace(self, model=source.model, info=source.info)
        try:
            check_same_model(self.portable, other.portable)
            check_same_repair(self, other)
        except ModelError as error:
            raise ModelError(f"The {fitted} was fitted on other vectors. {error}") from None

    def check(self, embeddings: Embeddings, fitted: str) -> list[Diagnostic]:
        """Refuse vectors of another model or width."""
        self.check_source(embeddings, fitted)
        if embeddings.vectors.shape[1] != self.dimension:
            raise ModelError(
                f"The {fitted} was fitted on vectors of {self.dimension} dimensions, and these "
                f"have {embeddings.vectors.shape[1]}, so they come from another model."
            )
        if (self.model is None) == (embeddings.model is None):
            return []
        wording = (
            "Only one side records its model ({model}), so nothing confirms that the {fitted} was "
            "fitted on vectors like these."
        )
        model = self.model or embeddings.model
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
        vectors = self._map(given.vectors, given.ids)
        issue(self._remote(given))
        arrays = (array for array in asdict(self._map).values() if array is not None)
        digest = hashlib.sha256(b"".join(array.tobytes() for array in arrays))
        mark = f"{self.method} by {self.group} ({digest.hexdigest()[:12]})"
        return replace(given, vectors=vectors, info={**given.info, REPAIR: mark})

    def _remote(self, given: Embeddings) -> Iterator[Diagnostic]:
        if len(given) and (times := self._map.remoteness(given.vectors)) > _REMOTE:
            wording = (
                "These images lie {times:.1f} times as far from the groups' means as the "
                "reference images did. The repair pulls them toward those, which can change what "
                "they seem to show. Fit it on images of this kind."
            )
            yield warning(GapDecompWarning, "remote_images", wording, times=times)

    def save(self, path: PathLike) -> None:
        """Write one ``.npz`` file, which holds no pickle and none of the reference's ids."""
        about = {key: getattr(self, key) for key in _ABOUT}
        header = {**about, "vectors": asdict(self._space.portable)}
        files.write(path, "repair", header, asdict(self._map))

    @classmethod
    def load(cls, path: PathLike) -> Repair:
        """Open a file that ``save`` wrote."""
        return files.read(path, repair=saved_repair)

    def __repr__(self) -> str:
        sizes = self.counts.values()
        text = (
            f"Repair ({self.method}) by {self.group} for {self.model or 'an unrecorded model'}, "
            f"fitted on {sum(sizes):,} images of {listing(self.counts)}."
        )
        if self.group_accuracy is None:
            return f"{text} It infers no image's group."
        return (
            f"{text} {INFERS} It was right for {self.group_accuracy:.1%} of held-out reference "
            f"images; the largest group holds {max(sizes) / sum(sizes):.1%}."
        )


def saved_repair(header: files.Header, arrays: dict[str, Array]) -> Repair:
    about = {key: header[key] for key in _ABOUT}
    return Repair(**about, _space=VectorSpace(**header["vectors"]), _map=VectorMap(**arrays))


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
            x = rows.unit_vectors(embeddings)
            index = rows.frame.index[rows.positions]
            issue(rows.diagnostics)
        elif group:
            raise DataError(
                f"{self.method} has a threshold for each group, so give predict a table with the "
                f"images' {self._group}."
            )
        else:
            x = unit_rows(given.vectors, given.ids, np.float32)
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
        self._space.check_source(encoder, "classifier")
        return encoder

    def save(self, path: PathLike) -> None:
        """Write one ``.npz`` file, which holds no pickle, no path and none of the images' ids."""
        header = {
            "method": self.method,
            "class": self.name,
            "needs": self.needs,
            "group": self._group,
            "levels": list(map(str, self._levels)),
            "vectors": asdict(self._space.portable),
        }
        arrays = asdict(self._rule)
        geometry = arrays.pop("geometry") or {}
        arrays["harmful"], arrays["helpful"] = arrays.pop("steering") or (None, None)
        files.write(path, "classifier", header, arrays | geometry)

    @classmethod
    def load(cls, path: PathLike) -> RepairedClassifier:
        """Open a file that ``save`` wrote. Unlike ``gapdecomp.load``, it opens no pickle."""
        return files.read(path, classifier=saved_classifier)

    def __repr__(self) -> str:
        return f"<RepairedClassifier: {self.method} for {self.name}; {', '.join(self.needs)}>"


def saved_classifier(header: files.Header, arrays: dict[str, Array]) -> RepairedClassifier:
    rule = DecisionRule(
        arrays.pop("inside"),
        arrays.pop("outside", None),
        arrays.pop("threshold"),
        steering=(arrays.pop("harmful"), arrays.pop("helpful")) if "harmful" in arrays else None,
        geometry=VectorMap(**arrays) if arrays else None,
    )
    space, levels = VectorSpace(**header["vectors"]), header["levels"]
    # Arrays that do not fit each other fail here, and not when the classifier is in use.
    tried = rule(np.ones((len(levels), rule.inside.shape[1])), np.arange(len(levels)))
    if rule.inside.shape[1] != space.dimension or not np.isfinite(tried).all():
        raise ValueError("its arrays are not those of a classifier")
    return RepairedClassifier(
        header["method"],
        header["class"],
        tuple(header["needs"]),
        rule,
        space,
        header["group"],
        levels,
    )
