"""Covariates in any of their accepted forms: found, named, told from settings, and coded."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.errors import DataError, quoted
from gapdecomp.inputs import coding, frames
from gapdecomp.inputs.frames import READ_OFF_IMAGE, column, has_column, is_frame
from gapdecomp.inputs.joining import aligned
from gapdecomp.inputs.matrix import Block, Indicators, Matrix, check_size
from gapdecomp.inputs.terms import Terms, parse_terms
from gapdecomp.inputs.vectors import Embeddings, match_vectors

Part: TypeAlias = pd.Series | Terms | Block
_OUTER_COMMA = re.compile(r",(?![^()]*\))(?=(?:[^`]*`[^`]*`)*[^`]*$)")
_OPERATOR = re.compile(r"[(*+,`^]|:(?![/\\])|\s-\s")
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
        found += [own for p in self.parts if isinstance(p, Terms) for own in p.columns.values()]
        return {str(values.name): values for values in found}

    def without(self, name: str) -> Self:
        others = [p for p in self.parts if not (isinstance(p, pd.Series) and p.name == name)]
        return self if len(others) == len(self.parts) else type(self)(tuple(others))

    def beside(self, others: Self) -> Self:
        """With any of ``others`` that are not among these already."""
        return type(self)(tuple({id(part): part for part in (*self.parts, *others.parts)}.values()))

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
            yield name, frames.is_missing(values)
        for part in self.parts:
            if isinstance(part, Block):
                yield "covariates", _missing_vectors(part)

    def matrix(self, rows: Array, *, also: Self | None = None) -> Matrix:
        """Code the covariates (and any of ``also`` that they lack) for ``rows``, in that order."""
        return Matrix.gather(self.blocks(rows, also=also), len(rows))

    def blocks(self, rows: Array, *, also: Self | None = None) -> list[Block]:
        """The parts of ``matrix``, in which categories are still codes."""
        blocks: list[Block] = []
        # Columns are coded in the table's order, so that the order of the rows changes no coding.
        used = np.bincount(rows) > 0
        in_order, places = np.flatnonzero(used), np.cumsum(used)[rows] - 1
        for number, part in enumerate((*self.parts, *(also.parts if also else ()))):
            if isinstance(part, Block):
                coded = [replace(part, rows=part.rows[rows])]
            else:
                own = part.blocks(in_order) if isinstance(part, Terms) else [_code(part, in_order)]
                coded = [replace(block, rows=places) for block in own]
            if number >= len(self.parts):
                present = {term for block in blocks for term in block.terms}
                coded = [block for block in coded if present.isdisjoint(block.terms)]
            blocks += coded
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
    known: dict[str, pd.Series | None] = {}
    for part in chain(*found):
        if isinstance(part, Terms):
            known |= Covariates((part,)).variables
        elif isinstance(part, str):
            known[part] = column(frame, part)
    numbers = count()

    def claim(wanted: str, values: pd.Series | None, reserved: Collection[str]) -> str:
        """``wanted``, or the first numbered form of it that is free or means these values."""
        for name in chain([wanted], (f"{wanted} ({number})" for number in count(2))):
            holder = known.get(name)
            same = values is not None and holder is not None and values.array.equals(holder.array)
            if same or not (name in reserved or name in known):
                break
        known.setdefault(name, None if values is None else values.rename(name))
        return name

    def named(part: Part | str) -> Part:
        if isinstance(part, Block):
            names = [claim(f"x{next(numbers)}", None, reserved) for _ in part.source.T]
            return replace(part, names=names, terms=names)
        if isinstance(part, pd.Series):
            wanted, taken = ("x", reserved) if part.name is None else (str(part.name), ())
            part = claim(wanted, part, taken)
        return known[part] if isinstance(part, str) else part

    return [Covariates().beside(Covariates(tuple(map(named, parts)))) for parts in found]


def _parts(spec: Any, frame: pd.DataFrame, id: str, argument: str) -> Iterator[Part | str]:
    """The parts of an argument. A column of ``frame`` comes as its name."""
    if spec is None:
        return
    if isinstance(spec, Mapping):
        raise DataError(f"{argument} cannot be a dict. Make a DataFrame of it.")
    if isinstance(spec, str):
        yield from _parts_of_text(spec, frame)
    elif isinstance(spec, pd.Series):
        yield aligned(spec, frame, id, argument)
    elif is_frame(spec):
        table = aligned(spec, frame, id, argument)
        yield from (column(table, name) for name in table.columns)
    elif _is_collection(spec):
        for item in sorted(spec) if isinstance(spec, set | frozenset) else spec:
            yield from _parts(item, frame, id, argument)
    elif (coded := _categories(spec)) is not None:
        frames.check_aligned(coded, frame, argument)
        yield pd.Series(coded, frame.index, name=getattr(spec, "name", None) or None)
    else:
        flat = isinstance(spec, list) and np.isscalar(spec[0])
        if flat or len(getattr(spec, "shape", ())) == 1:
            spec = frames.as_array(spec)[:, None]
        source, rows = match_vectors(spec, frame, id, argument)
        check_size(len(frame), source.shape[1])
        yield Block(source, rows, [], [], embedded=isinstance(spec, Embeddings))


def _categories(spec: Any) -> Any:
    """A bare column that is declared to hold categories or text, as a pandas array."""
    if isinstance(spec, pd.Categorical):
        return spec
    if hasattr(spec, "to_frame") and not spec.dtype.is_numeric():  # a polars Series
        values = frames.as_frame(spec.to_frame()).iloc[:, 0]
        return None if pd.api.types.is_numeric_dtype(values) else values.array
    return None


def _parts_of_text(text: str, frame: pd.DataFrame) -> Iterator[Part | str]:
    for pieces in ([text], *([p.strip() for p in text.split(mark)] for mark in ",+")):
        if all(has_column(frame, piece) or piece in frame.index.names for piece in pieces):
            yield from (frames.resolve(str(piece), frame.columns) for piece in pieces)
            return
    listed = _OUTER_COMMA.split(text) if len(text) < _LONGEST_LIST else [text]
    words = (word.strip() for word in re.split("[-/]", text))
    if len(listed) > 1:
        for piece in filter(None, map(str.strip, listed)):
            yield from _parts_of_text(piece, frame)
    elif not (_OPERATOR.search(text) or all(w == "1" or has_column(frame, w) for w in words)):
        hint = frames.column_hint(text, frame)
        raise DataError(f"There is no column {quoted(text)}, and no store was opened there.{hint}")
    elif text.strip() != "1":
        yield parse_terms(text, frame)


def _is_collection(spec: Any) -> bool:
    """Whether ``spec`` lists covariates, as opposed to being the rows of a matrix."""
    if isinstance(spec, pd.Index | set | frozenset):
        return True
    if isinstance(spec, np.ndarray):
        return spec.ndim == 1 and all(isinstance(item, str) for item in spec)
    if not isinstance(spec, Sequence):
        return False
    kinds = str | Embeddings | pd.Series
    whole = [isinstance(v, kinds) or is_frame(v) or getattr(v, "ndim", 0) == 2 for v in spec]
    flat = [len(getattr(item, "shape", ())) == 1 or isinstance(item, list) for item in spec]
    return all(whole) or (any(whole) and all(np.logical_or(whole, flat)))


def _missing_vectors(block: Block) -> Array:
    with np.errstate(all="ignore"):
        sums = block.source @ np.ones(block.source.shape[1], block.source.dtype)
    mask = ~np.isfinite(sums[block.rows])
    values = block.source[block.rows[mask]]
    if (infinite := np.isinf(values).any(axis=1)).any():
        row = np.flatnonzero(mask)[infinite][0]
        raise DataError(f"The covariates have an infinite value (row {row}). Make it missing.")
    mask[mask] = np.isnan(values).any(axis=1)
    return mask


def _code(values: pd.Series, in_order: Array) -> Block:
    values = values if len(in_order) == len(values) else values.iloc[in_order]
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


def separate(covariates: Covariates, settings: Covariates) -> tuple[Covariates, Covariates]:
    """The annotations among ``covariates``, and ``settings`` with the rest of them.

    Nothing in an array's numbers says whether they were read off the image. It is taken for a
    setting, since that reading cannot invent selection.
    """
    annotations: list[Part] = []
    moved: list[Part] = []
    for part in _with_vectors(covariates):
        flags = isinstance(part, Block) and coding.is_binary(np.nan_to_num(part.source[:1000]))
        unnamed = isinstance(part, Block) and (part.embedded or not flags)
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
    """The parts, with a run of columns (``e0`` to ``e511``) as one array if it holds vectors."""
    runs: dict[str, list[pd.Series]] = defaultdict(list)
    columns = (part for part in covariates.parts if isinstance(part, pd.Series))
    for values in filter(pd.api.types.is_float_dtype, columns):
        if numbered := re.fullmatch(r"(\D*)\d+", str(values.name)):
            runs[numbered[1]].append(values)
    parts = list(covariates.parts)
    for stem, run in runs.items():  # a frame that was made from an array has no stem
        if not stem or are_vectors(_as_block([column.head(100) for column in run])):
            members = set(map(id, run))
            parts = [part for part in parts if id(part) not in members] + [_as_block(run)]
    return parts


def _as_block(columns: list[pd.Series]) -> Block:
    names = [str(column.name) for column in columns]
    values = np.column_stack([column.to_numpy(float, na_value=np.nan) for column in columns])
    return Block(values, np.arange(len(values)), names, names)
