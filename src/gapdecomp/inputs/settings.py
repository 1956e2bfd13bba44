"""Settings, coded as one matrix. They are read off the image, so the class may move them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from gapdecomp import limits
from gapdecomp._typing import Array
from gapdecomp.diagnostics import note
from gapdecomp.errors import DataError
from gapdecomp.inputs import coding
from gapdecomp.inputs.coding import ordered_levels
from gapdecomp.inputs.covariates import Covariates, Part, are_vectors
from gapdecomp.inputs.frames import is_missing
from gapdecomp.inputs.matrix import Block, Indicators, Matrix, check_size
from gapdecomp.inputs.terms import Terms

VECTORS = "(vectors)"
POOLED = "(pooled)"
MISSING = "(missing)"
_MOST_CODES = 20
_NAMED = 64  # the columns of a wider array are not reported one by one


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
                own = [_kinds(part.iloc[positions], group, arm, fewest)]
                kinds.append(str(part.name))
            else:
                own = _numbers(part, positions, arm)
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
    coded = coding.covariate(present)
    if isinstance(coded, pd.Categorical):
        return True
    return bool((coded % 1 == 0).all()) and 2 < len(np.unique(coded)) <= _MOST_CODES


def _kinds(values: pd.Series, group: Array, arm: Array, fewest: int) -> Indicators:
    """Kinds that are rare in every group and class are pooled."""
    name = str(values.name)
    codes, found = ordered_levels(values)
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
    notes = coding.spelling_notes(values)
    return Indicators(columns, np.arange(len(codes)), names, [name] * len(names), False, notes)


def _unrecorded(absent: Array, arm: Array) -> Array:
    """Flag the missing values, but for those of a class that never has the setting."""
    return np.asarray(absent & np.isin(arm, arm[~absent]))


def _numbers(part: Part, positions: Array, arm: Array) -> list[Block]:
    own = Covariates((part,))
    absent = np.any([missing[positions] for _, missing in own.missing()], axis=0)
    name = part.text if isinstance(part, Terms) else str(getattr(part, "name", VECTORS))
    if absent.all():
        raise DataError(f"The setting {name} is missing in every row.")
    blocks = own.blocks(positions[~absent])
    if isinstance(part, Block) and (are_vectors(part) or len(part.names) > _NAMED):
        blocks = [replace(block, terms=[VECTORS] * len(block.names)) for block in blocks]
    if not absent.any():
        return blocks
    blocks = [_filled(block, absent, arm) for block in blocks]
    if not (partly := _unrecorded(absent, arm)).any():
        return blocks
    wording = "{name} is missing in {rows:,} rows, which count as a setting too."
    said = (note("missing_setting", wording, name=name, rows=int(partly.sum())),)
    flag = [f"{name} {MISSING}"]
    return [*blocks, Block(partly[:, None] * 1.0, np.arange(len(absent)), flag, flag, False, said)]


def _filled(block: Block, absent: Array, arm: Array) -> Block:
    """With a row for each that is ``absent``: zero in a 0/1 column, and else its class's mean."""
    values = np.zeros((len(absent), len(block.names)))
    values[~absent] = block.take(slice(None))
    for own in np.intersect1d(arm[absent], arm[~absent]):
        means = values[~absent & (arm == own)].mean(axis=0)
        values[absent & (arm == own)] = np.where(_flags(block), 0, means)
    return Block(values, np.arange(len(absent)), block.names, block.terms, False, block.diagnostics)
