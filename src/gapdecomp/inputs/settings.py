"""Settings: whatever is read off the image, and so may be moved by the class.

They are told apart from annotations here, and coded as one matrix.
"""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from gapdecomp import limits
from gapdecomp._typing import Array
from gapdecomp.errors import DataError, Remarks
from gapdecomp.inputs import coding
from gapdecomp.inputs.covariates import Covariates, Part
from gapdecomp.inputs.frames import READ_OFF_IMAGE, is_missing
from gapdecomp.inputs.levels import ordered_levels
from gapdecomp.inputs.matrix import Block, Indicators, Matrix
from gapdecomp.inputs.terms import Terms, check_size

VECTORS = "(vectors)"
POOLED = "(pooled)"
MISSING = "(missing)"
_FEWEST_DIMENSIONS = 8
_WIDE = 256  # this many numbered columns are taken for vectors, whatever the rows' lengths
_MOST_CODES = 20
_NAMED = 64  # the columns of a wider array are not reported one by one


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
        if _is_score(part) or (isinstance(part, Block) and _are_vectors(part)):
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


def _are_vectors(block: Block) -> bool:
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
        if not stem or _are_vectors(_as_block([column.head(100) for column in run])):
            members = set(map(id, run))
            parts = [part for part in parts if id(part) not in members] + [_as_block(run)]
    return parts


def _as_block(columns: list[pd.Series]) -> Block:
    names = [str(column.name) for column in columns]
    values = np.column_stack([column.to_numpy(float, na_value=np.nan) for column in columns])
    return Block(values, np.arange(len(values)), names, names)


@dataclass(frozen=True, eq=False)
class CodedSettings:
    """Every kind has a column, so that none is a reference for the others."""

    matrix: Matrix
    widths: Array  # for each column, how many like it share the work of predicting
    flags: Array  # which columns are 0 or 1
    kinds: list[str]  # the settings that are in categories

    @property
    def in_vectors(self) -> Array:
        return np.array(self.matrix.terms) == VECTORS

    @classmethod
    def of(
        cls,
        settings: Covariates,
        positions: Array,
        group: Array,
        arm: Array,
        fewest: int,
        remarks: Remarks,
    ) -> CodedSettings:
        """For the table's rows ``positions``. ``arm`` numbers each one's class.

        No row is dropped: kinds are missing wherever the class is absent, so that would change
        its prevalence. To be missing is a value like any other.
        """
        blocks: list[Block] = []
        kinds = []
        widths = []
        for part in settings.parts:
            own: list[Block]
            if isinstance(part, pd.Series) and _has_kinds(part.iloc[positions]):
                own = [_kinds(part.iloc[positions], group, arm, fewest, remarks)]
                kinds.append(str(part.name))
            else:
                own = _numbers(part, positions, arm, remarks)
            blocks += own
            widths += [len(block.names) for block in own for _ in block.names]
        check_size(len(positions), len(widths))
        named = sum(len(block.names) for block in blocks if block.terms[0] != VECTORS)
        limits.check(named, limits.SETTINGS, "Named columns of settings", "Give them as an array.")
        alone = np.array(widths) == 1
        flags = [flag for block in blocks for flag in _flags(block)]
        return cls(
            Matrix.gather(blocks, len(positions)),
            np.where(alone, alone.sum(), widths),
            np.array(flags, bool),
            kinds,
        )


def _flags(block: Block) -> Array:
    if isinstance(block, Indicators) or block.terms[0] == VECTORS:
        return np.full(len(block.names), isinstance(block, Indicators))
    return np.asarray(np.isin(block.take(slice(None)), (0, 1)).all(axis=0))


def _has_kinds(values: pd.Series) -> bool:
    """Whole numbers with a few values may be codes, and as kinds they need not be in any order."""
    present = values[~is_missing(values)]
    if present.empty:
        return False
    coded = coding.covariate(present, Remarks())
    if isinstance(coded, pd.Categorical):
        return True
    return bool((coded % 1 == 0).all()) and 2 < len(np.unique(coded)) <= _MOST_CODES


def _kinds(
    values: pd.Series, group: Array, arm: Array, fewest: int, remarks: Remarks
) -> Indicators:
    """Kinds that are rare in every group and class are pooled."""
    name = str(values.name)
    codes, found = ordered_levels(values, remarks)
    levels = [*map(str, found), MISSING]
    codes = np.where(_unrecorded(codes < 0, arm), len(found), codes)
    known = pd.DataFrame({"code": codes, "group": group, "arm": arm})[codes >= 0]
    most = known.value_counts().groupby("code").max()
    rare = most.index[most < fewest]
    if len(rare) > 1:
        codes[np.isin(codes, rare)] = len(levels)
        levels.append(POOLED)
    used = np.unique(codes[codes >= 0])
    names = [f"{name}={levels[k]}" for k in used]
    columns = np.searchsorted(used, codes, side="right")
    return Indicators(columns, np.arange(len(codes)), names, [name] * len(names))


def _unrecorded(absent: Array, arm: Array) -> Array:
    """Flag the missing values, but for those of a class that never has the setting."""
    return np.asarray(absent & np.isin(arm, arm[~absent]))


def _numbers(part: Part, positions: Array, arm: Array, remarks: Remarks) -> list[Block]:
    own = Covariates((part,))
    absent = np.any([missing[positions] for _, missing in own.missing()], axis=0)
    name = part.text if isinstance(part, Terms) else str(getattr(part, "name", VECTORS))
    if absent.all():
        raise DataError(f"The setting {name} is missing in every row.")
    blocks = own.blocks(positions[~absent], remarks)
    if isinstance(part, Block) and (_are_vectors(part) or len(part.names) > _NAMED):
        blocks = [replace(block, terms=[VECTORS] * len(block.names)) for block in blocks]
    if not absent.any():
        return blocks
    blocks = [_filled(block, absent, arm) for block in blocks]
    if not (partly := _unrecorded(absent, arm)).any():
        return blocks
    remarks.note(f"{name} is missing in {partly.sum():,} rows, which count as a setting too.")
    flag = [f"{name} {MISSING}"]
    return [*blocks, Block(partly[:, None] * 1.0, np.arange(len(absent)), flag, flag)]


def _filled(block: Block, absent: Array, arm: Array) -> Block:
    """With a row for each that is ``absent``: zero in a 0/1 column, and else its class's mean."""
    values = np.zeros((len(absent), len(block.names)))
    values[~absent] = block.take(slice(None))
    for own in np.intersect1d(arm[absent], arm[~absent]):
        means = values[~absent & (arm == own)].mean(axis=0)
        values[absent & (arm == own)] = np.where(_flags(block), 0, means)
    return Block(values, np.arange(len(absent)), block.names, block.terms)
