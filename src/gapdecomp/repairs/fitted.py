"""A fitted repair, and its file. See ``docs/repair.md`` for the format."""

from __future__ import annotations

import hashlib
import json
import warnings
from dataclasses import asdict, dataclass, replace
from typing import Any
from zipfile import ZipFile

import numpy as np

from gapdecomp import limits
from gapdecomp._files import atomic
from gapdecomp._typing import Array, PathLike
from gapdecomp.errors import DataError, GapDecompError, GapDecompWarning, cause, listing
from gapdecomp.inputs.vectors import REPAIR, Embeddings
from gapdecomp.repairs.mapping import VectorMap
from gapdecomp.repairs.origin import VectorSpace, as_embeddings

FORMAT_VERSION = 1
INFERS = "It infers each image's group from its vector, which you should disclose."
_REMOTE = 1.3  # other faces lie at 1.1 from CelebA's, and photos of scenes at 1.5 or more
_HEADER = "gapdecomp_repair"
_ABOUT = ("method", "group", "counts", "group_accuracy")


@dataclass(frozen=True, eq=False, repr=False)
class Repair:
    """A change of geometry that was fitted once, for any images of one model. See ``repair``.

    Attributes
    ----------
    method, group : str
    counts : dict
        The number of reference images in each group.
    group_accuracy : float or None
        How often it inferred the right group of a held-out image; None if it infers no group.

    Examples
    --------
    >>> import gapdecomp
    >>> df, vectors = gapdecomp.datasets.simulate_cooking(1000, vectors=True)
    >>> fitted = gapdecomp.repair(vectors, df, group="gender")
    >>> fitted.counts
    {'female': 496, 'male': 504}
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
        """Repair any images' vectors. No labels are needed, and prompts do not change.

        Parameters
        ----------
        embeddings : Embeddings or 2-D array

        Returns
        -------
        Embeddings
            With the same ids, and marked as repaired.

        Raises
        ------
        DataError
            If ``embeddings`` is not a matrix of usable vectors.
        ModelError
            If the vectors are from another model, or are already repaired.

        Examples
        --------
        >>> import gapdecomp
        >>> df, vectors = gapdecomp.datasets.simulate_cooking(1000, vectors=True)
        >>> fitted = gapdecomp.repair(vectors, df, group="gender")
        >>> fitted.transform(vectors).vectors.shape
        (1000, 64)
        """
        given = as_embeddings(embeddings)
        self._space.check(given, "repair")
        mark = f"{self.method} by {self.group} ({_digest(self._arrays)[:12]})"
        vectors = self._map(given.vectors, given.ids)
        if len(given) and (times := self._map.remoteness(given.vectors)) > _REMOTE:
            warnings.warn(
                f"These images lie {times:.1f} times as far from the groups' means as the "
                "reference images did. The repair pulls them toward those, which can change what "
                "they seem to show. Fit it on images of this kind.",
                GapDecompWarning,
                stacklevel=2,
            )
        return replace(given, vectors=vectors, info={**given.info, REPAIR: mark})

    def save(self, path: PathLike) -> None:
        """Write one ``.npz`` file, which holds no pickle and none of the reference's ids.

        Parameters
        ----------
        path : str or Path

        Raises
        ------
        DataError
            If the file cannot be written.

        Examples
        --------
        >>> import gapdecomp
        >>> df, vectors = gapdecomp.datasets.simulate_cooking(1000, vectors=True)
        >>> fitted = gapdecomp.repair(vectors, df, group="gender")
        >>> fitted.save("repair.npz")
        """
        header = {
            "format_version": FORMAT_VERSION,
            **{key: getattr(self, key) for key in _ABOUT},
            "vectors": asdict(self._space),
        }
        arrays: dict[str, Any] = {_HEADER: json.dumps(header), **self._arrays}
        with atomic(path) as stream:
            np.savez(stream, **arrays)

    @classmethod
    def load(cls, path: PathLike) -> Repair:
        """Open a file that ``save`` wrote.

        Parameters
        ----------
        path : str or Path

        Returns
        -------
        Repair

        Raises
        ------
        DataError
            If the file is missing, damaged, not a repair, or in another version of the format.
        LimitError
            If its arrays are too large.

        Examples
        --------
        >>> import gapdecomp
        >>> df, vectors = gapdecomp.datasets.simulate_cooking(1000, vectors=True)
        >>> gapdecomp.repair(vectors, df, group="gender").save("repair.npz")
        >>> gapdecomp.Repair.load("repair.npz").method
        'geometry'
        """
        try:
            header, arrays = _read(path)
            about = {key: header[key] for key in _ABOUT}
            return cls(**about, _space=VectorSpace(**header["vectors"]), _map=VectorMap(**arrays))
        except GapDecompError:
            raise
        except Exception as error:  # the file, zip, numpy and JSON each have their own errors
            raise DataError(f"Cannot read a repair from {path}: {cause(error)}.") from error

    @property
    def _arrays(self) -> dict[str, Array]:
        return {name: array for name, array in asdict(self._map).items() if array is not None}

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


def _digest(arrays: dict[str, Array]) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays.values())).hexdigest()


def _read(path: PathLike) -> tuple[dict[str, Any], dict[str, Array]]:
    """The archive's own checksums catch any change to its bytes."""
    with open(path, "rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
        size = sum(member.file_size for member in ZipFile(stream).infolist())
        limits.check(size, limits.ARRAY_BYTES, f"Bytes in {path}")
        if _HEADER not in file:
            raise DataError(f"{path} is not a saved repair: it holds {listing(file)}.")
        header = json.loads(file[_HEADER].item())
        if header["format_version"] != FORMAT_VERSION:
            raise DataError(
                f"{path} has format version {header['format_version']}, and this gapdecomp reads "
                f"version {FORMAT_VERSION}. Upgrade gapdecomp."
            )
        return header, {name: file[name] for name in file if name != _HEADER}
