"""Vectors with ids, and matching them to the rows of a table."""

import json
import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PureWindowsPath
from typing import Any, Self

import numpy as np
import pandas as pd

from gapdecomp._files import atomic
from gapdecomp._typing import Array, PathLike
from gapdecomp.errors import DataError, ModelError, cause, listing
from gapdecomp.inputs.frames import as_array, as_frame, check_aligned, column, is_frame
from gapdecomp.inputs.ids import PATH_IDS, find, id_text, unmatched

BY_POSITION = "by_position"  # in ``info``: the vectors had no ids, and were given row numbers
REPAIR = "repair"  # in ``info``: the repair that the vectors have been through
LOCAL = " (local)"


@dataclass(frozen=True, eq=False, repr=False)
class Embeddings:
    """One row of ``vectors`` for each of ``ids``, which are kept as text and may not repeat.

    ``model`` is None if the source did not record it. ``norms`` are the vectors' lengths before
    they were scaled to one. ``info`` holds a store's manifest, and any ``"repair"``.

    Examples
    --------
    >>> import gapdecomp
    >>> gapdecomp.embed.Embeddings(["a.jpg", "b.jpg"], [[1, 0], [0, 1]], "mine")
    <Embeddings: 2 x 2, model mine>
    """

    ids: Array
    vectors: Array
    model: str | None = None
    norms: Array | None = None
    info: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "ids", id_text(self.ids))
        object.__setattr__(self, "vectors", as_matrix(self.vectors, "vectors"))
        for name, values in (("vectors", self.vectors), ("norms", self.norms)):
            if values is not None and len(values) != len(self.ids):
                raise DataError(f"There are {len(self.ids):,} ids but {len(values):,} {name}.")
        if not self._index.is_unique:
            repeated = self._index[self._index.duplicated()].unique()
            raise DataError(f"Each id needs one vector, but these repeat: {listing(repeated)}.")

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.ids, dtype=object)

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"<Embeddings: {len(self):,} x {self.vectors.shape[1]}, model {self.source}>"

    @property
    def source(self) -> str | None:
        """The model and any repair, as summaries name them."""
        name, done = self.model and portable(self.model), self.info.get(REPAIR)
        if name and name.endswith(LOCAL) and self.info.get("weights"):
            name += f", weights {self.info['weights'][:8]}"
        return f"{name or 'unrecorded'}, repaired: {done}" if done else name

    def save(self, path: PathLike) -> None:
        """Write an ``.npz`` file that ``embed.load`` opens, with the model and any repair."""
        about = {key: value for key, value in self.info.items() if key != "skipped"}
        arrays: dict[str, Any] = {
            "ids": self.ids.astype(str),
            "vectors": self.vectors,
            "model": self.model,
            "norms": self.norms,
            "gapdecomp": json.dumps(about, default=str),
        }
        with atomic(path) as stream:
            np.savez(stream, **{key: own for key, own in arrays.items() if own is not None})

    def rows_of(self, ids: Any) -> Array:
        """The row of each id, or -1 if it has no vector."""
        return find(ids, self._index, paths=PATH_IDS in self.info)

    def positions(self, ids: Any) -> Array:
        """The row of each id."""
        if self.info.get(BY_POSITION):
            raise DataError(
                "These vectors come from a .npy file and have no ids, so they match the rows of "
                "one table by position only. Save an .npz file with 'ids' and 'vectors'."
            )
        if ((found := self.rows_of(ids)) < 0).any():
            raise DataError(
                f"{(found < 0).sum():,} of {len(found):,} ids have no vector: "
                f"{unmatched(ids, found, self._index)}. Embed the missing images, or drop their "
                "rows."
            )
        return np.asarray(found)

    def select(self, ids: Any) -> Self:
        """The embeddings of ``ids``, in that order."""
        at = self.positions(ids)
        norms = None if self.norms is None else self.norms[at]
        return replace(self, ids=self.ids[at], vectors=self.vectors[at], norms=norms)

    def align(self, ids: Any) -> Array:
        """The vectors of ``ids``, in that order. An id may be asked for more than once."""
        return np.asarray(self.vectors[self.positions(ids)])


def portable(name: str) -> str:
    """A model's name as others may see it: of a path on this machine, only the last part."""
    path = re.sub(r"^[\w.-]{2,}:", "", name)
    is_path = PureWindowsPath(path).root or path.startswith((".", "~"))
    return PureWindowsPath(path).name + LOCAL if is_path else name


def check_same_model(first: Any, second: Any) -> None:
    """Refuse to compare two sources of vectors (each has ``model`` and ``info``) that differ."""
    weights = first.info.get("weights"), second.info.get("weights")
    known = weights if all(weights) else (first.model, second.model)
    built = first.info.get("architecture"), second.info.get("architecture")
    if all(known) and known[0] != known[1]:
        detail = " (the weights differ)" if first.model == second.model else ""
    elif all(built) and built[0] != built[1]:
        detail = " (the same weights in another architecture)"
    else:
        return
    raise ModelError(
        f"Vectors of {first.model} cannot be compared with those of {second.model}{detail}. "
        "Use one model for both."
    )


def check_same_repair(first: Any, second: Any) -> None:
    """Refuse to mix two sources of image vectors that have not been through the same repair."""
    done = [source.info.get(REPAIR) for source in (first, second)]
    if done[0] != done[1]:
        one, two = (f"repaired vectors ({own})" if own else "unrepaired vectors" for own in done)
        raise ModelError(f"{one[0].upper()}{one[1:]} cannot be mixed with {two}.")


def fingerprint(embeddings: Embeddings) -> dict[str, Any]:
    """The part of ``info`` that those two checks read."""
    keys = ("weights", "architecture", REPAIR)
    return {key: embeddings.info[key] for key in keys if embeddings.info.get(key)}


def project_out(vectors: Array, directions: Array) -> Array:
    """Remove from each row its part in the span of the rows of ``directions``."""
    basis = span(directions)
    return np.asarray(vectors - (vectors @ basis.T) @ basis)


def span(directions: Array) -> Array:
    """Orthonormal rows with the same span, at its true rank."""
    _, sizes, rows = np.linalg.svd(np.asarray(directions, dtype=float), full_matrices=False)
    return np.asarray(rows[sizes > 1e-6 * sizes[0]])


def as_matrix(values: Any, name: str) -> Array:
    """A real 2-D array, not copied if it already is one."""
    try:
        if np.ma.isMaskedArray(values):
            values = np.ma.filled(values.astype(float), np.nan)
        matrix = as_array(values.toarray() if hasattr(values, "toarray") else values)
        if matrix.dtype.kind not in "fc":
            matrix = matrix.astype(float)
    except (TypeError, ValueError) as error:
        raise DataError(f"{name} must be a 2-D array of numbers ({cause(error)}).") from None
    if matrix.ndim != 2 or matrix.dtype.kind == "c":
        raise DataError(f"{name} must be a real 2-D array, not {matrix.dtype} {matrix.shape}.")
    return matrix


def match_vectors(source: Any, frame: pd.DataFrame, id: str, name: str) -> tuple[Array, Array]:
    """A matrix and, for each row of ``frame``, its row in that matrix. Nothing is copied."""
    if isinstance(source, Embeddings):
        return source.vectors, vector_rows(source, frame, np.arange(len(frame)), id)
    if is_frame(source) and not isinstance(source, pd.DataFrame):
        source = as_frame(source, name).to_numpy()
    matrix = as_matrix(source, name)
    check_aligned(source if isinstance(source, pd.DataFrame) else matrix, frame, name)
    return matrix, np.arange(len(frame))


def vector_rows(source: Embeddings, frame: pd.DataFrame, rows: Array, id: str) -> Array:
    """The vector of each of some rows of ``frame``: by id, or by position if it has none."""
    if not source.info.get(BY_POSITION):
        return source.positions(column(frame, id).iloc[rows])
    if len(source) != len(frame):
        raise DataError(
            f"The .npy file has {len(source):,} vectors, but the table has {len(frame):,} rows. "
            "They are matched by position, so the counts must agree."
        )
    return rows


def unit_vectors(source: Any, frame: pd.DataFrame, rows: Array, id: str) -> Array:
    """Unit vectors for some rows of ``frame``, in float32 unless they came in float64."""
    if isinstance(source, Embeddings):
        at = vector_rows(source, frame, rows, id)
        vectors, labels = source.vectors[at], source.ids[at]
    else:
        vectors, labels = match_vectors(source, frame, id, "embeddings")[0][rows], None
    vectors = vectors.astype(np.promote_types(vectors.dtype, np.float32), copy=False)
    return np.divide(vectors, _norms(vectors, labels), out=vectors)


def unit_rows(vectors: Array, labels: Any = None, dtype: Any = np.float64) -> Array:
    """A copy scaled to unit length. Zero and non-finite vectors have no direction: an error."""
    out = np.array(vectors, dtype=dtype)
    return np.divide(out, _norms(out, labels), out=out)


def _norms(vectors: Array, labels: Any) -> Array:
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    for bad, what in ((~np.isfinite(norms), "not finite"), (norms == 0, "all zero")):
        if bad.any():
            which = np.flatnonzero(bad) if labels is None else np.asarray(labels)[bad]
            raise DataError(
                f"{bad.sum():,} vector(s) are {what} ({'row' if labels is None else 'id'} "
                f"{listing(which, 3)}). Embed those items again, or drop them."
            )
    return np.asarray(norms[:, None])
