"""Settings, and how the class's mark is taken out: "Image features" in docs/methods.md."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from gapdecomp import limits
from gapdecomp._typing import Array
from gapdecomp.decomposition.score import GROUPS
from gapdecomp.diagnostics import note
from gapdecomp.errors import DataError, IdentificationError, listing
from gapdecomp.inference.linear import independent
from gapdecomp.inputs import coding
from gapdecomp.inputs.covariates import Part, are_vectors
from gapdecomp.inputs.frames import is_missing
from gapdecomp.inputs.matrix import Block, Indicators, Matrix, check_size
from gapdecomp.inputs.rows import Rows
from gapdecomp.inputs.terms import Terms

VECTORS = "(vectors)"
POOLED = "(pooled)"
MISSING = "(missing)"
_MOST_CODES = 20
_NAMED = 64  # the columns of a wider array are not reported one by one


@dataclass(frozen=True, eq=False)
class ImageFeatures:
    """The settings of a sample's rows, in its order, and then those of any other groups' rows.

    The other groups serve only to estimate the mark, which all groups share. Every kind has a
    column, so that none is a reference for the others.
    """

    matrix: Matrix
    widths: Array  # for each column, how many like it share the work of predicting
    flags: Array  # which columns are 0 or 1
    annotations: Matrix
    group: Array
    arm: Array
    weights: Array
    units: Array  # each row's cluster, or itself. The sample's own have the first numbers.
    together: Array  # likewise, what is left out of a fit as one: copies of an image are
    fewest: int  # a kind is thin in a group that has fewer rows of it
    kinds: Sequence[str] = ()  # the settings that are in categories
    unnamed: Sequence[str] = ()  # those that came as columns of an array
    positions: Array | None = None  # in the user's table
    overwritten: Array | None = None  # the outcome as it was, if it is now fixed without the class

    @classmethod
    def of(cls, rows: Rows, treatment: str, annotations: Matrix, fewest: int) -> Self:
        """``rows`` are in cell order. None is dropped: to be missing is a value like any other."""
        parts = [rows] if rows.others is None else [rows, rows.others]
        positions = np.concatenate([part.positions for part in parts])
        arm = np.concatenate([part[treatment] for part in parts]).astype(np.intp)
        group, units = rows.group, rows.keys.units
        if rows.others is not None:
            group = np.r_[group, len(GROUPS) + rows.others.group]
            units = np.r_[units, _other_units(rows, rows.others)]
            annotations = rows.covariates.matrix(positions, also=rows.conditions)

        blocks: list[Block] = []
        kinds = []
        for part in rows.settings.parts:
            if isinstance(part, pd.Series) and _has_kinds(part.iloc[positions]):
                blocks.append(_kinds(part.iloc[positions], group, arm, fewest))
                kinds.append(str(part.name))
            else:
                blocks += _numbers(rows, part, positions, arm)
        widths = np.array([len(block.names) for block in blocks for _ in block.names])
        check_size(len(positions), len(widths))
        named = sum(len(block.names) for block in blocks if block.terms[0] != VECTORS)
        limits.check(named, limits.SETTINGS, "Named columns of settings", "Give them as an array.")
        matrix = Matrix.gather(blocks, len(positions))
        _check_values(matrix, arm, treatment)
        widths = np.where(widths == 1, (widths == 1).sum(), widths)
        flags = np.concatenate([_flags(block) for block in blocks])
        weights = np.concatenate([part.weights_or_ones for part in parts])
        together = rows.keys.joined.units if rows.copies else units
        own = cls(matrix, widths, flags, annotations, group, arm, weights, units, together, fewest)
        unnamed = [t for part in rows.settings.parts if isinstance(part, Block) for t in part.terms]
        return replace(own, kinds=kinds, unnamed=unnamed, positions=positions)

    def __len__(self) -> int:
        return len(self.arm)

    @property
    def values(self) -> Array:
        return self.matrix.columns

    @property
    def in_vectors(self) -> Array:
        return np.array(self.matrix.terms) == VECTORS

    @cached_property
    def variances(self) -> Array:
        """Within classes, so that the mark is no part of them; and never zero."""
        x = self.values
        sizes = np.bincount(self.arm)
        members = sparse.csr_array((np.ones(len(x)), (self.arm, np.arange(len(x)))))
        sums = members @ self.matrix.values
        squares = np.einsum("ij,ij->j", x, x)
        within = np.maximum(squares - (1 / sizes) @ sums[:, 1:] ** 2, 1e-8 * squares) / len(x)
        return np.where(within > (1e-12 * self.matrix.shift) ** 2, within, 1)

    def select(self, keep: Array, annotations: Collection[str]) -> Self:
        wanted = np.array([term in annotations for term in self.annotations.terms], bool)
        kept = self.annotations.select(wanted)
        matrix, widths, flags = self.matrix.select(keep), self.widths[keep], self.flags[keep]
        return replace(self, matrix=matrix, widths=widths, flags=flags, annotations=kept)

    def check_shared(self, cells: list[slice], where: str) -> None:
        """Refuse named settings that tell, within one class, exactly which group a row is in."""
        named = np.flatnonzero(~self.in_vectors)
        rows = np.r_[cells[0], cells[1]]
        rows = rows[self.weights[rows] > 0]
        if not 0 < 2 * len(named) < len(rows):
            return
        x = self.values[np.ix_(rows, named)]
        x = np.column_stack([np.ones(len(x)), x - x[0], self.group[rows]])
        if not independent(x.T @ x)[-1]:
            terms = dict.fromkeys(self.matrix.terms[j] for j in named)
            raise IdentificationError(
                f"Among rows with {where}, the settings {listing(terms)} tell exactly which group "
                "a row is in. The groups share no setting, so what is due to the settings cannot "
                "be told from what is due to the group. Use coarser settings that both groups have."
            )


class MarkRegression:
    """Weighted least squares on the group, and on the annotations within each class.

    The features themselves are never residualised. Their residuals enter only through sums, such
    as ``contrast @ residuals @ slopes``, and either side of that can be residualised instead.
    """

    def __init__(self, features: ImageFeatures, weights: Array, arms: Sequence[int]) -> None:
        self._weights = weights
        self._arms = []
        for arm in arms:
            rows = np.flatnonzero(features.arm == arm)
            design = features.annotations.values[rows]
            self._arms.append((rows, design, inverse_gram(design, weights[rows])))
        groups = 1.0 * (features.group[:, None] == np.unique(features.group)[1:])
        self._groups = self._within_arms(groups)
        self._inverse = inverse_gram(self._groups, weights, weights @ groups)

    def _within_arms(self, columns: Array) -> Array:
        out = columns.copy()
        for rows, design, inverse in self._arms:
            sums = design.T @ (columns[rows] * self._weights[rows, None])
            out[rows] -= design @ (inverse @ sums)
        return out

    def residuals(self, values: Array) -> Array:
        left = self._within_arms(values.reshape(len(values), -1))
        left -= self._groups @ (self._inverse @ ((self._groups.T * self._weights) @ left))
        return left.reshape(values.shape)

    def contrasts(self, of_residuals: Array) -> Array:
        """The rows' weights that give, from the features, what these give from their residuals."""
        weights = self._weights.reshape(-1, *[1] * (of_residuals.ndim - 1))
        return weights * self.residuals(of_residuals / np.where(weights > 0, weights, 1))


def inverse_gram(columns: Array, weights: Array, squares: Array | None = None) -> Array:
    """The pseudo-inverse of weighted cross-products, whatever the columns' units.

    If something has been projected out of the columns, ``squares`` are from before that.
    """
    gram = (columns.T * weights) @ columns
    squares = np.diag(gram) if squares is None else squares
    scale = 1 / np.sqrt(np.where(squares > 0, squares, np.inf))
    sizes, directions = np.linalg.eigh(gram * np.outer(scale, scale))
    used = sizes > 1e-10
    directions = directions[:, used] * scale[:, None]
    return (directions / sizes[used]) @ directions.T


def _check_values(matrix: Matrix, arm: Array, treatment: str) -> None:
    x = matrix.columns
    terms = dict.fromkeys(matrix.terms)
    if max(x.max(), -x.min()) > 1e100:
        raise DataError(f"The settings {listing(terms)} are too large to square. Rescale them.")
    first = np.unique(arm, return_index=True)[1][arm]
    if all((column == column[first]).all() for column in x.T):
        raise IdentificationError(
            f"The settings {listing(terms)} are the same in all rows with one value of "
            f"{treatment}, so they can show no selection."
        )


def _other_units(rows: Rows, others: Rows) -> Array:
    """A cluster that the pair has too keeps its number there."""
    if rows.clusters is None or others.clusters is None:
        return len(rows) + np.arange(len(others))
    known = rows.clusters.levels
    every = known.append(others.clusters.levels).unique()
    return every.get_indexer(others.clusters.levels)[others.clusters.codes]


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
    codes, found = coding.ordered_levels(values)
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
    return absent & np.isin(arm, arm[~absent])


def _numbers(rows: Rows, part: Part, positions: Array, arm: Array) -> list[Block]:
    own = replace(rows.settings, parts=(part,))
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
