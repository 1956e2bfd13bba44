"""Covariates in any of their accepted forms, as one numeric matrix."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.errors import DataError, DroppedCovariatesWarning, Remarks
from gapdecomp.inputs import coding
from gapdecomp.inputs.arguments import listing
from gapdecomp.inputs.frames import as_frame, check_aligned, column, is_frame, is_missing
from gapdecomp.inputs.terms import Terms, check_size, parse_terms
from gapdecomp.inputs.vectors import Embeddings, match_vectors


@dataclass(frozen=True)
class Matrix:
    """Coded covariates behind a column of ones.

    Each is shifted to near its mean (``shift``), which keeps cross-products accurate.
    ``terms`` gives the variable that each column came from.
    """

    values: Array
    names: list[str]
    terms: list[str]
    shift: Array

    def select(self, keep: Array) -> Matrix:
        """The matrix with only the covariates flagged in ``keep``."""
        if keep.all():
            return self
        kept = np.flatnonzero(keep)
        return Matrix(
            self.values.take(np.r_[0, kept + 1], axis=1),
            [self.names[i] for i in kept],
            [self.terms[i] for i in kept],
            self.shift[kept],
        )


@dataclass(frozen=True)
class _Block:
    source: Array
    rows: Array


class Covariates:
    """Covariates located in the data. They are coded once the rows to use are known."""

    def __init__(
        self, spec: Any, frame: pd.DataFrame, *, id: str = "id", roles: Mapping[str, str]
    ) -> None:
        self._parts: list[pd.Series | Terms | _Block] = []
        self._add(spec, frame, id)
        for values in self._columns():
            if values.name in roles:
                raise DataError(
                    f"{values.name!r} is the {roles[values.name]}, so it cannot also be a "
                    "covariate. Remove it from the covariates."
                )

    def _add(self, spec: Any, frame: pd.DataFrame, id: str) -> None:
        if spec is None:
            return
        if isinstance(spec, str):
            self._add_text(spec, frame)
        elif isinstance(spec, pd.Series):
            check_aligned(spec, frame, "covariates")
            self._parts.append(spec.rename(str(spec.name or "x")))
        elif is_frame(spec):
            table = as_frame(spec, "covariates")
            check_aligned(
                table if isinstance(spec, pd.DataFrame) else range(len(table)), frame, "covariates"
            )
            self._parts += [column(table, name) for name in table.columns]
        elif _is_collection(spec):
            for item in sorted(spec) if isinstance(spec, set | frozenset) else spec:
                if isinstance(item, str) and (
                    item in frame.columns or not re.search("[(:*+,`]", item)
                ):
                    self._add_column(column(frame, item))
                else:
                    self._add(item, frame, id)
        else:
            flat = isinstance(spec, list) and np.isscalar(spec[0])
            if flat or len(getattr(spec, "shape", ())) == 1:
                spec = np.asarray(spec)[:, None]
            block = _Block(*match_vectors(spec, frame, id, "covariates"))
            check_size(len(frame), block.source.shape[1])
            self._parts.append(block)

    def _add_text(self, text: str, frame: pd.DataFrame) -> None:
        if names := plain_names(text, frame):
            self._add(names, frame, "id")
            return
        listed = (
            re.split(r",(?![^()]*\))(?=(?:[^`]*`[^`]*`)*[^`]*$)", text)
            if len(text) < 5000
            else [text]
        )
        if len(listed) > 1:
            self._add([piece.strip() for piece in listed], frame, "id")
        elif text.strip() != "1":
            self._parts.append(parse_terms(text, frame))

    def _add_column(self, values: pd.Series) -> None:
        if not any(isinstance(p, pd.Series) and p.name == values.name for p in self._parts):
            self._parts.append(values)

    def _columns(self) -> list[pd.Series]:
        found = [part for part in self._parts if isinstance(part, pd.Series)]
        return found + [c for p in self._parts if isinstance(p, Terms) for c in p.columns.values()]

    def __bool__(self) -> bool:
        return bool(self._parts)

    @property
    def variables(self) -> dict[str, pd.Series]:
        """The named columns that the covariates read."""
        return {str(values.name): values for values in self._columns()}

    def missing(self) -> dict[str, Array]:
        """For each variable, the rows in which it is missing."""
        masks = {name: is_missing(values) for name, values in self.variables.items()}
        for part in self._parts:
            if isinstance(part, _Block):
                with np.errstate(all="ignore"):
                    sums = part.source @ np.ones(part.source.shape[1], part.source.dtype)
                suspects = np.flatnonzero(~np.isfinite(sums[part.rows]))
                values = part.source[part.rows[suspects]]
                if np.isinf(values).any():
                    row, position = np.argwhere(np.isinf(values))[0]
                    raise DataError(
                        f"The covariates have an infinite value (row {suspects[row]}, column "
                        f"{position}). Correct it or make it missing."
                    )
                mask = masks.setdefault("covariates", np.zeros(len(part.rows), bool))
                mask[suspects] |= np.isnan(values).any(axis=1)
        return masks

    def matrix(self, rows: Array, *, also: Covariates | None = None) -> Matrix:
        """Code the covariates (and any of ``also`` that they lack) for ``rows``, in that order."""
        blocks: list[_Block] = []
        names: list[str] = []
        terms: list[str] = []
        vectors = 0
        for part in self._parts + (also._parts if also else []):
            if isinstance(part, _Block):
                block = _Block(part.source, part.rows[rows])
                labels = owners = [f"x{vectors + j}" for j in range(part.source.shape[1])]
                vectors += len(labels)
            else:
                values, labels, owners = _code(part, np.sort(rows))
                if not any(part is own for own in self._parts):
                    new = [j for j, owner in enumerate(owners) if owner not in terms]
                    values = values[:, new]
                    labels, owners = [labels[j] for j in new], [owners[j] for j in new]
                block = _Block(values, _ranks(rows))
            blocks.append(block)
            names += labels
            terms += owners
            check_size(len(rows), len(names))
        values, shift = _gather(blocks, len(rows), len(names))
        return Matrix(values, names, terms, shift)


def plain_names(text: str, frame: pd.DataFrame) -> list[str] | None:
    """The columns in ``text``, if it only lists them, with commas or plus signs."""
    for pieces in ([text], *([p.strip() for p in text.split(mark)] for mark in ",+")):
        if all(piece in frame.columns for piece in pieces):
            return pieces
    return None


def _is_collection(spec: Any) -> bool:
    """Whether ``spec`` lists covariates, as opposed to being the rows of a matrix."""
    if isinstance(spec, pd.Index | set | frozenset):
        return True
    if isinstance(spec, np.ndarray):
        return spec.ndim == 1 and all(isinstance(item, str) for item in spec)
    return isinstance(spec, Sequence) and all(
        isinstance(item, str | Embeddings | pd.Series) or getattr(item, "ndim", 0) == 2
        for item in spec
    )


def _ranks(rows: Array) -> Array:
    present = np.zeros(rows.max() + 1, dtype=np.intp)
    present[rows] = 1
    return np.asarray(np.cumsum(present)[rows] - 1)


def _code(part: pd.Series | Terms, rows: Array) -> tuple[Array, list[str], list[str]]:
    if isinstance(part, Terms):
        return part.expand(rows)
    values, name = part.iloc[rows], str(part.name)
    if not coding.is_categorical(values):
        return coding.numbers(values)[:, None], [name], [name]
    levels = coding.categories(values)
    others = np.arange(min(1, len(levels.categories) - 1), len(levels.categories))
    check_size(len(rows), len(others))
    labels = [f"{name}[{levels.categories[i]}]" for i in others]
    return levels.codes[:, None] == others, labels, [name] * len(labels)


def _gather(blocks: list[_Block], height: int, width: int) -> tuple[Array, Array]:
    """Copy the blocks side by side, a cache-sized strip at a time, with no other large array."""
    out = np.empty((height, width + 1))
    sample = slice(None, None, max(1, height // 256))
    centres = [np.median(b.source[b.rows[sample]].astype(float), axis=0) for b in blocks]
    step = max(256, 2**14 // (width + 1))
    for start in range(0, height, step):
        strip, left = out[start : start + step], 1
        strip[:, 0] = 1
        for block, centre in zip(blocks, centres, strict=True):
            right = left + len(centre)
            np.subtract(
                _take(block.source, block.rows[start : start + step]), centre, strip[:, left:right]
            )
            left = right
    return out, np.concatenate([np.zeros(0), *centres])


def report_dropped(names: Sequence[str], why: str, remarks: Remarks) -> None:
    if len(names):
        remarks.warn(DroppedCovariatesWarning(f"Dropped {why} covariates: {listing(names, 10)}."))


def _take(source: Array, rows: Array) -> Array:
    # take() is the faster, but would first copy the whole of an array in any other layout.
    return source.take(rows, axis=0) if source.flags.c_contiguous else source[rows]
