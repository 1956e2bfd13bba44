"""What identifies an analysis's rows, so that two analyses' rows can be matched."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.errors import DataError
from gapdecomp.inputs.arguments import listing
from gapdecomp.inputs.ids import id_keys, id_text

_REMEDY = "Give both tables a column that identifies each row, and name it with id=."
_FEWEST_RUNS = 10


@dataclass(frozen=True, eq=False)
class Labels:
    """A column of labels, as a code for each row and the levels that the codes stand for."""

    name: str
    codes: Array
    levels: pd.Index

    def take(self, rows: Array) -> Labels:
        """Some rows, with their levels renumbered in order of first appearance."""
        codes, used = pd.factorize(self.codes[rows], size_hint=len(self.levels))
        return Labels(self.name, codes, self.levels[used])

    @cached_property
    def first_rows(self) -> Array:
        """The first row with each code."""
        return np.unique(self.codes, return_index=True)[1]

    @property
    def text(self) -> Array:
        return np.asarray(id_text(self.levels.infer_objects())[self.codes])


@dataclass(frozen=True, eq=False)
class RowKeys:
    """Each row's id, group and cluster. Without an id ``column``, ids are the table's index."""

    ids: pd.Index
    column: str | None
    groups: Labels | None
    clusters: Labels | None

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def cluster_codes(self) -> Array | None:
        return None if self.clusters is None else self.clusters.codes

    @property
    def ids_repeat_unclustered(self) -> bool:
        """Whether a column of ids has rows that may be one image, yet count as independent."""
        return self.column is not None and self.clusters is None and not self.ids.is_unique

    @property
    def units(self) -> Array:
        """Each row's independent unit: its cluster, or else itself."""
        return np.arange(len(self)) if self.clusters is None else self.clusters.codes

    @property
    def first_rows(self) -> Array:
        """The first row of each unit."""
        return self.units if self.clusters is None else self.clusters.first_rows


def union(parts: Sequence[RowKeys]) -> tuple[RowKeys, list[Array]]:
    """The keys of every row that any part has, and where each part's rows are among them."""
    first = parts[0]
    if all(part is first for part in parts):
        return first, [np.arange(len(first))] * len(parts)
    one_grouping = len({part.groups and part.groups.name for part in parts}) == 1
    groups = [part.groups for part in parts if part.groups and one_grouping]
    clusters = [part.clusters for part in parts if part.clusters]
    if 0 < len(clusters) < len(parts):
        raise DataError("Only some of these estimates are clustered. Give all the same cluster=.")
    # An index may be mere row numbers, so it is trusted only where the groups can confirm it.
    indexed = [part.column is None for part in parts]
    if any(indexed) and not (all(indexed) and groups and (clusters or _groups_are_mixed(first))):
        raise DataError(f"The rows of these estimates cannot be matched. {_REMEDY}")

    ids, slots = _match([part.ids for part in parts])
    merged = RowKeys(ids, first.column, _merge(groups, slots, ids), _merge(clusters, slots, ids))
    return merged, slots


def _groups_are_mixed(keys: RowKeys) -> bool:
    """Two tables that are each sorted by group agree on it, whatever rows they hold."""
    assert keys.groups is not None
    in_order = keys.groups.codes[keys.ids.argsort()]
    return bool(np.count_nonzero(np.diff(in_order)) >= _FEWEST_RUNS)


def _match(parts: list[pd.Index]) -> tuple[pd.Index, list[Array]]:
    if all(ids.equals(parts[0]) for ids in parts):
        return parts[0], [np.arange(len(parts[0]))] * len(parts)
    spelt = [pd.Index(id_keys(ids.to_flat_index()), dtype=object) for ids in parts]
    for ids, text in zip(parts, spelt, strict=True):
        if not text.is_unique or ids.to_flat_index().hasnans:
            raise DataError(
                f"The rows of these estimates cannot be matched: ids repeat or are missing. "
                f"{_REMEDY}"
            )
    every = spelt[0].append(spelt[1:]).unique()
    return every, [every.get_indexer(text) for text in spelt]


def _merge(parts: list[Labels], slots: list[Array], ids: pd.Index) -> Labels | None:
    """One label per row. A row that two parts label differently is not the same row."""
    if not parts:
        return None
    merged = np.full(len(ids), None, dtype=object)
    for labels, at in zip(parts, slots, strict=True):
        text = labels.text
        clash = pd.notna(merged[at]) & (merged[at] != text)
        if clash.any():
            raise DataError(
                f"The rows of these estimates cannot be matched: {labels.name} differs between "
                f"them for {listing(ids[at[clash]], 3)}. Use the same groups and clusters. "
                f"{_REMEDY}"
            )
        merged[at] = text
    codes, levels = pd.factorize(merged)
    return Labels(parts[0].name, codes, pd.Index(levels, dtype=object))
