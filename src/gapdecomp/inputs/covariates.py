"""Covariates in any of their accepted forms: found, named, told from settings, and coded."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.errors import DataError
from gapdecomp.inputs import coding
from gapdecomp.inputs.frames import (
    READ_OFF_IMAGE,
    as_array,
    as_frame,
    check_aligned,
    column,
    has_column,
    is_frame,
    is_missing,
    resolve,
)
from gapdecomp.inputs.matrix import Block, Indicators, Matrix, check_size
from gapdecomp.inputs.terms import Terms, parse_terms
from gapdecomp.inputs.vectors import Embeddings, is_keyed, joined, match_vectors

Part: TypeAlias = pd.Series | Terms | Block
_OUTER_COMMA = re.compile(r",(?![^()]*\))(?=(?:[^`]*`[^`]*`)*[^`]*$)")
_OPERATOR = re.compile("[(:*+,`^]")
_FEWEST_DIMENSIONS = 8
_WIDE = 256  # this many numbered columns are taken for vectors, whatever the rows' lengths
_LONGEST_LIST = 5000  # past this many characters, that pattern would be slow


@dataclass(frozen=True, eq=False)
class Covariates:
    """Covariates located in the data. They are coded once the rows to use are known."""

    parts: tuple[Part, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.parts)

    @property
    def variables(self) -> dict[str, pd.Series]:
        """The named columns that the covariates read."""
        found = [part for part in self.parts if isinstance(part, pd.Series)]
        for part in self.parts:
            if isinstance(part, Terms):
                found += part.columns.values()
        return {str(values.name): values for values in found}

    def without(self, name: str) -> Covariates:
        """The covariates other than the column ``name``."""
        others = [p for p in self.parts if not (isinstance(p, pd.Series) and p.name == name)]
        return self if len(others) == len(self.parts) else Covariates(tuple(others))

    def beside(self, others: Covariates) -> Covariates:
        """With any of ``others`` that are not among these already."""
        new = [part for part in others.parts if not any(part is own for own in self.parts)]
        return Covariates((*self.parts, *new))

    def check_roles(self, roles: Mapping[str, str], noun: str = "covariate") -> None:
        """Refuse a covariate that already has another part in the analysis."""
        for name in self.variables:
            if name in roles:
                raise DataError(
                    f"{name!r} is the {roles[name]}, so it cannot also be a {noun}. Remove it "
                    f"from the {noun}s."
                )

    def missing(self) -> Iterator[tuple[str, Array]]:
        """Each variable's name, and the rows of the table in which it is missing."""
        for name, values in self.variables.items():
            yield name, is_missing(values)
        for part in self.parts:
            if isinstance(part, Block):
                yield "covariates", _missing_vectors(part)

    def matrix(self, rows: Array, *, also: Covariates | None = None) -> Matrix:
        """Code the covariates (and any of ``also`` that they lack) for ``rows``, in that order."""
        return Matrix.gather(self.blocks(rows, also=also), len(rows))

    def blocks(self, rows: Array, *, also: Covariates | None = None) -> list[Block]:
        """The parts of ``matrix``, in which categories are still codes."""
        blocks: list[Block] = []
        wanted = _Wanted(rows)
        for part in self.parts:
            blocks += _code(part, wanted)
            check_size(len(rows), sum(len(block.names) for block in blocks))
        for part in also.parts if also else ():
            present = {term for block in blocks for term in block.terms}
            new = (block for block in _code(part, wanted) if set(block.terms) - present)
            blocks += [_other_than(block, present) for block in new]
            check_size(len(rows), sum(len(block.names) for block in blocks))
        return blocks


def locate(
    specs: Mapping[str, Any], frame: pd.DataFrame, id: str, reserved: Collection[str]
) -> list[Covariates]:
    """The covariates of each argument, named so that one name always means the same values.

    The table's own columns keep their names. Anything else that would share one becomes
    ``name (2)``, and no unnamed covariate takes a ``reserved`` name.
    """
    found = [list(_parts(spec, frame, id, argument)) for argument, spec in specs.items()]
    namer = _Namer(reserved)
    for part in (part for parts in found for part in parts):
        if isinstance(part, Terms):
            namer.known |= Covariates((part,)).variables
        elif isinstance(part, str):
            namer.known[part] = column(frame, part)
    return [namer.covariates(parts) for parts in found]


class _Namer:
    def __init__(self, reserved: Collection[str]) -> None:
        self.known: dict[str, pd.Series | None] = {}
        self._reserved = reserved
        self._vector_columns = 0

    def covariates(self, parts: list[Part | str]) -> Covariates:
        named: list[Part] = []
        listed = set()
        for part in map(self._named, parts):
            if isinstance(part, pd.Series):
                if part.name in listed:
                    continue
                listed.add(part.name)
            named.append(part)
        return Covariates(tuple(named))

    def _named(self, part: Part | str) -> Part:
        if isinstance(part, str):
            return self.known[part]
        if isinstance(part, Terms):
            return part
        if isinstance(part, Block):
            numbers = self._vector_columns + np.arange(part.source.shape[1])
            self._vector_columns += len(numbers)
            names = [self._claim(f"x{number}", None, self._reserved) for number in numbers]
            return replace(part, names=names, terms=names)
        if part.name is None:
            return part.rename(self._claim("x", part, self._reserved))
        return part.rename(self._claim(str(part.name), part, ()))

    def _claim(self, wanted: str, values: pd.Series | None, reserved: Collection[str]) -> str:
        """``wanted``, or the first numbered form of it that is free or means these values."""
        name = wanted
        number = 1
        while name in reserved or name in self.known:
            holder = self.known.get(name)
            if values is not None and holder is not None and values.array.equals(holder.array):
                return name
            number += 1
            name = f"{wanted} ({number})"
        self.known[name] = values
        return name


def _parts(
    spec: Any, frame: pd.DataFrame, id: str, argument: str = "covariates"
) -> Iterator[Part | str]:
    """The parts of an argument. A column of ``frame`` comes as its name."""
    if spec is None:
        return
    if isinstance(spec, Mapping):
        raise DataError(f"{argument} cannot be a dict. Make a DataFrame of it.")
    if isinstance(spec, str):
        yield from _parts_of_text(spec, frame)
    elif isinstance(spec, pd.Series):
        if is_keyed(spec, frame, id):
            spec = joined(spec, frame, id)
        check_aligned(spec, frame, argument)
        yield spec
    elif is_frame(spec):
        table = as_frame(spec, argument)
        indexed = isinstance(spec, pd.DataFrame)
        if indexed and is_keyed(table, frame, id):
            table = joined(table, frame, id)
        check_aligned(table if indexed else range(len(table)), frame, argument)
        yield from (column(table, name) for name in table.columns)
    elif _is_collection(spec):
        for item in sorted(spec) if isinstance(spec, set | frozenset) else spec:
            if isinstance(item, str) and (has_column(frame, item) or not _OPERATOR.search(item)):
                yield resolve(str(item), frame.columns)
            else:
                yield from _parts(item, frame, id, argument)
    elif (coded := _categories(spec)) is not None:
        check_aligned(coded, frame, argument)
        yield pd.Series(coded, frame.index, name=getattr(spec, "name", None) or None)
    else:
        flat = isinstance(spec, list) and np.isscalar(spec[0])
        if flat or len(getattr(spec, "shape", ())) == 1:
            spec = as_array(spec)[:, None]
        source, rows = match_vectors(spec, frame, id, argument)
        check_size(len(frame), source.shape[1])
        yield Block(source, rows, [], [], embedded=isinstance(spec, Embeddings))


def _categories(spec: Any) -> Any:
    """A bare column that is declared to hold categories or text, as a pandas array."""
    if isinstance(spec, pd.Categorical):
        return spec
    if hasattr(spec, "to_frame") and not spec.dtype.is_numeric():  # a polars Series
        values = as_frame(spec.to_frame()).iloc[:, 0]
        return None if pd.api.types.is_numeric_dtype(values) else values.array
    return None


def _parts_of_text(text: str, frame: pd.DataFrame) -> Iterator[Part | str]:
    if names := _plain_names(text, frame):
        yield from names
        return
    listed = _OUTER_COMMA.split(text) if len(text) < _LONGEST_LIST else [text]
    if len(listed) > 1:
        yield from _parts([piece.strip() for piece in listed if piece.strip()], frame, "id")
    elif text.strip() != "1":
        yield parse_terms(text, frame)


def _plain_names(text: str, frame: pd.DataFrame) -> list[str] | None:
    """The columns in ``text``, if it only lists them, with commas or plus signs."""
    for pieces in ([text], *([p.strip() for p in text.split(mark)] for mark in ",+")):
        if all(has_column(frame, piece) for piece in pieces):
            return [resolve(piece, frame.columns) for piece in pieces]
    return None


def _is_collection(spec: Any) -> bool:
    """Whether ``spec`` lists covariates, as opposed to being the rows of a matrix."""
    if isinstance(spec, pd.Index | set | frozenset):
        return True
    if isinstance(spec, np.ndarray):
        return spec.ndim == 1 and all(isinstance(item, str) for item in spec)
    if not isinstance(spec, Sequence):
        return False
    whole = [
        isinstance(item, str | Embeddings | pd.Series)
        or is_frame(item)
        or getattr(item, "ndim", 0) == 2
        for item in spec
    ]
    flat = [len(getattr(item, "shape", ())) == 1 or isinstance(item, list) for item in spec]
    return all(whole) or (any(whole) and all(np.logical_or(whole, flat)))


def _missing_vectors(block: Block) -> Array:
    with np.errstate(all="ignore"):
        sums = block.source @ np.ones(block.source.shape[1], block.source.dtype)
    suspects = np.flatnonzero(~np.isfinite(sums[block.rows]))
    values = block.source[block.rows[suspects]]
    if np.isinf(values).any():
        row, position = np.argwhere(np.isinf(values))[0]
        raise DataError(
            f"The covariates have an infinite value (row {suspects[row]}, column {position}). "
            "Correct it or make it missing."
        )
    mask = np.zeros(len(block.rows), bool)
    mask[suspects] = np.isnan(values).any(axis=1)
    return mask


@dataclass(frozen=True, eq=False)
class _Wanted:
    """Some of the table's rows, in an analysis's own order."""

    rows: Array

    @cached_property
    def in_order(self) -> Array:
        return np.flatnonzero(np.bincount(self.rows))

    @cached_property
    def places(self) -> Array:
        """Where each is among ``in_order``."""
        return np.asarray(np.cumsum(np.bincount(self.rows) > 0)[self.rows] - 1)


def _code(part: Part, wanted: _Wanted) -> list[Block]:
    """Columns are coded in the table's order, so that the order of the rows changes no coding."""
    if isinstance(part, Block):
        return [replace(part, rows=part.rows[wanted.rows])]
    if isinstance(part, Terms):
        blocks = part.blocks(wanted.in_order)
    else:
        whole = len(wanted.in_order) == len(part)
        blocks = [_code_column(part if whole else part.iloc[wanted.in_order])]
    return [replace(block, rows=wanted.places) for block in blocks]


def _code_column(values: pd.Series) -> Block:
    name = str(values.name)
    rows = np.arange(len(values))
    levels = coding.covariate(values)
    notes = coding.covariate_notes(values, levels)
    if not isinstance(levels, pd.Categorical):
        return Block(levels[:, None], rows, [name], [name], diagnostics=notes)
    reference = int(len(levels.categories) > 1)  # a lone level stays, to be reported as constant
    names = [f"{name}[{level}]" for level in levels.categories[reference:]]
    check_size(len(values), len(names))
    codes = levels.codes + (1 - reference)
    return Indicators(codes, rows, names, [name] * len(names), diagnostics=notes)


def _other_than(block: Block, terms: set[str]) -> Block:
    new = [j for j, term in enumerate(block.terms) if term not in terms]
    if len(new) == len(block.terms):
        return block
    names = [block.names[j] for j in new]
    return Block(block.source[:, new], block.rows, names, [block.terms[j] for j in new])


def separate(covariates: Covariates, settings: Covariates) -> tuple[Covariates, Covariates]:
    """The annotations among ``covariates``, and ``settings`` with the rest of them.

    Nothing in an array's numbers says whether they were read off the image. It is taken for a
    setting, since that reading cannot invent selection.
    """
    annotations: list[Part] = []
    moved: list[Part] = []
    for part in _with_vectors(covariates):
        unnamed = isinstance(part, Block) and (part.embedded or not _only_flags(part))
        (moved if unnamed or _is_score(part) else annotations).append(part)
    own = Covariates(tuple(_with_vectors(settings)))
    return Covariates(tuple(annotations)), own.beside(Covariates(tuple(moved)))


def refuse_read_off_image(conditions: Covariates) -> None:
    for part in _with_vectors(conditions):
        if _is_score(part) or (isinstance(part, Block) and are_vectors(part)):
            raise DataError(
                "conditional_on holds fixed what the class cannot change, and these scores or "
                "vectors were read off the image. Give them as settings."
            )


def _is_score(part: Part) -> bool:
    """Whether it reads a column that still bears the mark of ``concept_scores``."""
    variables = Covariates((part,)).variables
    return any(name in own.attrs.get(READ_OFF_IMAGE, ()) for name, own in variables.items())


def _only_flags(block: Block) -> bool:
    return coding.is_binary(np.nan_to_num(block.source[:1000]))


def are_vectors(block: Block) -> bool:
    if block.embedded:
        return True
    first = block.source[:100].astype(float)
    first = first[~np.isnan(first).any(axis=1)]
    if first.shape[1] < _FEWEST_DIMENSIONS or coding.is_binary(first):
        return False
    lengths = np.hypot.reduce(first, axis=1)
    return first.shape[1] >= _WIDE or bool(np.allclose(lengths, 1, atol=0.01))


def _with_vectors(covariates: Covariates) -> list[Part]:
    """The parts, with a numbered run of columns as one array if it holds vectors.

    Such are ``e0`` to ``e511``, and the columns of a frame that was made from an array.
    """
    runs: dict[str, list[pd.Series]] = defaultdict(list)
    for part in covariates.parts:
        if not isinstance(part, pd.Series) or not pd.api.types.is_float_dtype(part):
            continue
        if numbered := re.fullmatch(r"(\D*)\d+", str(part.name)):
            runs[numbered[1]].append(part)
    parts = list(covariates.parts)
    for stem, run in runs.items():
        if not stem or are_vectors(_as_block([column.head(100) for column in run])):
            members = set(map(id, run))
            parts = [part for part in parts if id(part) not in members] + [_as_block(run)]
    return parts


def _as_block(columns: list[pd.Series]) -> Block:
    names = [str(column.name) for column in columns]
    values = np.column_stack([column.to_numpy(float, na_value=np.nan) for column in columns])
    return Block(values, np.arange(len(values)), names, names)
