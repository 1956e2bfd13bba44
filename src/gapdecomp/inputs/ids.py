"""Ids and clusters: they keep their spelling, and match rows across tables and analyses."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.diagnostics import COLUMN_READ, Diagnostics, note
from gapdecomp.errors import DataError, listing, quoted
from gapdecomp.inputs.frames import fold
from gapdecomp.inputs.places import Places

# In ``info``, or a frame's ``attrs``: the ids are whole paths. A store's own ids start below its
# folder, and there a name that is absent from the top must not be given a subfolder's file.
PATH_IDS = "path_ids"
_NO_MATCH = (
    "The rows of these estimates cannot be matched{}. Give both tables a column that identifies "
    "each row, and name it with id=."
)
_FEWEST_RUNS = 10


def id_text(ids: Any) -> Array:
    """Ids as text, so that 7, 7.0 and "7" are one id."""
    values = np.asarray(ids, dtype=object if isinstance(ids, pd.Series | pd.Index) else None)
    if values.ndim != 1:
        raise DataError("ids must be a flat sequence.")
    return np.array([v if type(v) is str else _spell(v) for v in values.tolist()], dtype=object)


def _spell(value: Any) -> str:
    value = value.decode() if isinstance(value, bytes) else value
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def id_keys(ids: Any) -> Array:
    """Ids without what differs between systems: backslashes, how an accent is stored, a ".0"."""
    return np.array(list(map(_key, id_text(ids))), dtype=object)


def _key(text: str) -> str:
    if text.endswith(".0") and text[:-2].isdigit():
        return text[:-2]
    return unicodedata.normalize("NFC", text).replace("\\", "/")


def lookalike_notes(name: str, levels: list[Any]) -> Diagnostics:
    """Of clusters or fixed effects, whose spellings are not merged as a category's are."""
    words = [level for level in levels if isinstance(level, str)]
    if len({word.strip().casefold() for word in words}) == len(words):
        return ()
    folded = pd.Index(list(map(fold, words)))
    alike = np.array(words)[folded == folded[folded.duplicated()][0]].tolist()
    wording = (
        "Column {column!r} has values that differ only in case or spaces ({alike:3}). As ids, they "
        "count as different."
    )
    return (note(COLUMN_READ, wording, column=name, alike=alike),)


def find(ids: Any, known: pd.Index, *, paths: bool = False) -> Array:
    """Where each id is among ``known``, which are text and do not repeat; -1 if it is not.

    If ``known`` are whole ``paths``, and none is asked for whole, a file's name finds its path.
    """
    wanted = id_text(ids)
    values = np.asarray(ids)
    if values.dtype.kind == "f" and (values[np.isfinite(values)] % 1).any():
        return _find_fractions(values, known, getattr(ids, "name", "id"))
    found = known.get_indexer(pd.Index(wanted, dtype=object))
    if (found < 0).any():
        found[found < 0] = _among_unique(id_keys(wanted[found < 0]), id_keys(known))
    if paths and len(found) and (found < 0).all():
        return _find_endings(id_keys(wanted), known)
    return np.asarray(found)


def _find_endings(wanted: Array, known: pd.Index) -> Array:
    """The one path that ends in each of ``wanted``: a file's name, with or without its folders."""
    matches: dict[str, list[int]] = {key: [] for key in wanted}
    for row, path in enumerate(id_keys(known)):
        while "/" in path:
            path = path.partition("/")[2]
            if path in matches:
                matches[path].append(row)
    if shared := [key for key, rows in matches.items() if len(rows) > 1]:
        raise DataError(
            f"{len(shared):,} id(s) name more than one file ({listing(shared, 3)}): "
            f"{quoted(shared[0])} could be {listing(known[matches[shared[0]]], 3)}. Write them "
            "with enough of their folders to tell the files apart."
        )
    owners: dict[int, str] = {}
    for key, rows in matches.items():
        if rows and owners.setdefault(rows[0], key) != key:
            raise DataError(
                f"The ids {quoted(key)} and {quoted(owners[rows[0]])} would both be the file "
                f"{quoted(known[rows[0]])}. Write each file's id in one way."
            )
    return np.array([matches[key][0] if matches[key] else -1 for key in wanted])


def _among_unique(wanted: Array, known: Array) -> Array:
    index = pd.Index(known, dtype=known.dtype)
    usable = np.flatnonzero(~index.duplicated(keep=False) & index.notna())
    return np.r_[usable, -1][index[usable].get_indexer(pd.Index(wanted, dtype=known.dtype))]


def _find_fractions(values: Array, known: pd.Index, name: str) -> Array:
    """A fraction has lost its spelling, so it matches by value, if only one id has that value."""
    numbers = np.array([float(k) if re.fullmatch(r"-?\d*\.?\d+", k) else np.nan for k in known])
    shared = np.isin(numbers, values) & pd.Index(numbers).duplicated(keep=False)
    if shared.any():
        twins = known[numbers == numbers[shared][0]]
        raise DataError(
            f"The ids in {name!r} are numbers, which cannot tell {listing(twins)} apart. "
            f"Read the column as text, with read_table(..., ids={name!r})."
        )
    return _among_unique(values, numbers)


def unmatched(ids: Any, found: Array, known: pd.Index) -> str:
    """The ids that were not found, beside the nearest miss or else some of the known ones."""
    lost = id_text(ids)[found < 0]
    blank = np.asarray(pd.isna(np.asarray(ids, dtype=object)))[found < 0] | (lost == "")
    if blank.all():
        first = np.argmax(found < 0) + 1
        return f"the id is blank or missing in {blank.sum():,} row(s), first in row {first:,}"
    lost = lost[~blank]
    stems = {_stem(key): key for key in known}
    for key in lost[:1000]:
        if near := stems.get(_stem(key)):
            return f"{listing(lost, 3)}. A near miss: {quoted(key)} against {quoted(near)}"
    return f"{listing(lost, 3)}. The ids there look like {listing(known[:2])}"


def _stem(text: str) -> str:
    """An id without its folder, suffix, case and leading zeros."""
    name = fold(_key(text)).rpartition("/")[2]
    return re.sub(r"\.[a-z]\w{1,3}$", "", name).lstrip("0")


@dataclass(frozen=True, eq=False)
class Labels:
    """A column of labels, as a code for each row and the levels that the codes stand for."""

    name: str
    codes: Array
    levels: pd.Index

    def take(self, rows: Array) -> Self:
        """Some rows, with their levels renumbered in order of first appearance."""
        codes, used = pd.factorize(self.codes[rows], size_hint=len(self.levels))
        return replace(self, codes=codes, levels=self.levels[used])

    @cached_property
    def first_rows(self) -> Array:
        return np.unique(self.codes, return_index=True)[1]

    @property
    def text(self) -> Array:
        return np.asarray(id_text(self.levels.infer_objects())[self.codes])


@dataclass(frozen=True, eq=False)
class Copies:
    """Where groups are guessed, each row is the share of an image that may be in one group."""

    images: Array
    shares: Array
    corrections: Array  # its weight by the checked sample, over that share
    probabilities: Array  # that the image would be checked
    clusters: Labels  # the images, or theirs

    def take(self, rows: Array) -> Self:
        by_row = (self.images, self.shares, self.corrections, self.probabilities)
        images, shares, corrections, probabilities = (own[rows] for own in by_row)
        return type(self)(images, shares, corrections, probabilities, self.clusters.take(rows))


@dataclass(frozen=True, eq=False)
class RowKeys:
    """Each row's id, group and cluster. Without an id ``column``, ids are the table's index."""

    ids: pd.Index
    column: str | None
    groups: Labels | None
    clusters: Labels | None
    copies: Copies | None = None  # each a unit until influence is corrected; then ``joined``
    places: Places | None = None  # which are then the clusters

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def joined(self) -> Self:
        return replace(self, clusters=self.copies.clusters, copies=None) if self.copies else self

    @property
    def cluster_codes(self) -> Array | None:
        return None if self.clusters is None else self.clusters.codes

    @property
    def units(self) -> Array:
        """Each row's independent unit: its cluster, or else itself."""
        return np.arange(len(self)) if self.clusters is None else self.clusters.codes

    @property
    def first_rows(self) -> Array:
        return self.units if self.clusters is None else self.clusters.first_rows

    @property
    def most_df(self) -> float:
        return np.inf if self.places is None else self.places.df

    def independent(self, by_unit: Any) -> Any:
        """Influence values, as columns that are independent. Those of near places are not."""
        if self.places is None or self.clusters is None:
            return by_unit
        return self.places.project(by_unit, self.clusters.levels)

    def ranked_units(self, *content: Array) -> Array:
        """``units``, numbered in an order that the table's own does not affect. Splits use these.

        That is the order of a hash of the cluster's label, or else of the id. Rows with neither are
        ordered by ``content``: columns, or matrices, that hold all that the analysis reads of them.
        """
        if self.clusters is not None:
            key = _hashes(self.clusters.levels)
        elif self.column is not None and not self.ids.hasnans:
            key = _hashes(self.ids)
        else:
            key = np.sum([_fingerprint(part, turn) for turn, part in enumerate(content)], axis=0)
        return np.asarray(np.argsort(np.argsort(key, kind="stable"))[self.units])


def _hashes(labels: pd.Index) -> Array:
    """The same for 7, 7.0 and "7", and however a system spells a file's name."""
    with suppress(TypeError, ValueError):
        if (numbers := labels.astype(float)).is_unique:
            return np.asarray(pd.util.hash_array(np.asarray(numbers)))
    return np.asarray(pd.util.hash_array(id_keys(labels)))


def _fingerprint(values: Array, turn: int) -> Array:
    """A number for each row that neither the columns' order nor their units affect."""
    x = values.reshape(len(values), -1)
    means = x.mean(axis=0, dtype=float)
    variances = np.einsum("ij,ij->j", x, x, dtype=float) / len(x) - means**2
    precision = 1 / np.where(variances > 1e-12 * means**2, variances, np.inf)
    tilt = 1e-6 * np.random.default_rng(turn).uniform(1, 2, x.shape[1]) * np.sqrt(precision)
    squares = np.einsum("ij,ij,j->i", x, x, precision)
    # The standardised row's squared length, and a little of a projection, to break ties.
    return np.asarray((squares + x @ (tilt - 2 * means * precision)) / np.sqrt(2 + turn))


def union(parts: Sequence[RowKeys]) -> tuple[RowKeys, list[Array]]:
    """The keys of every row that any part has, and where each part's rows are among them."""
    parts = [part.joined for part in parts]
    first = parts[0]
    if all(part is first for part in parts):
        return first, [np.arange(len(first))] * len(parts)
    if any(own.places and not own.places.matches(part.places) for own in parts for part in parts):
        raise DataError(
            "Estimates with spatial errors can be combined only if they have the same coordinates, "
            "rows, groups, class and weights."
        )
    one_grouping = len({part.groups and part.groups.name for part in parts}) == 1
    groups = [part.groups for part in parts if part.groups and one_grouping]
    clusters = [part.clusters for part in parts if part.clusters]
    if 0 < len(clusters) < len(parts):
        raise DataError("Only some of these estimates are clustered. Give all the same cluster=.")
    # An index may be mere row numbers, so it is trusted only where the groups can confirm it.
    indexed = [part.column is None for part in parts]
    if any(indexed) and not (all(indexed) and groups and (clusters or _mixed(groups[0], first))):
        raise DataError(_NO_MATCH.format(""))

    ids, slots = _match([part.ids for part in parts])
    labels = _merge(groups, slots, ids), _merge(clusters, slots, ids)
    return RowKeys(ids, first.column, *labels, places=first.places), slots


def _mixed(groups: Labels, keys: RowKeys) -> bool:
    """Two tables that are each sorted by group agree on it, whatever rows they hold."""
    in_order = groups.codes[keys.ids.argsort()]
    return bool(np.count_nonzero(np.diff(in_order)) >= _FEWEST_RUNS)


def _match(parts: list[pd.Index]) -> tuple[pd.Index, list[Array]]:
    if all(ids.equals(parts[0]) for ids in parts):
        return parts[0], [np.arange(len(parts[0]))] * len(parts)
    spelt = [pd.Index(id_keys(ids.to_flat_index()), dtype=object) for ids in parts]
    for ids, text in zip(parts, spelt, strict=True):
        if not text.is_unique or ids.to_flat_index().hasnans:
            raise DataError(_NO_MATCH.format(": ids repeat or are missing"))
    every = spelt[0].append(spelt[1:]).unique()
    return every, [every.get_indexer(text) for text in spelt]


def _merge(parts: list[Labels], slots: list[Array], ids: pd.Index) -> Labels | None:
    """One label per row. A row that two parts label differently is not the same row."""
    if not parts:
        return None
    merged = np.full(len(ids), None, dtype=object)
    for labels, at in zip(parts, slots, strict=True):
        text = labels.text
        if (clash := pd.notna(merged[at]) & (merged[at] != text)).any():
            why = f": {labels.name} differs between them for {listing(ids[at[clash]], 3)}"
            raise DataError(_NO_MATCH.format(f"{why}. Use the same groups and clusters"))
        merged[at] = text
    codes, levels = pd.factorize(merged)
    return Labels(parts[0].name, codes, pd.Index(levels, dtype=object))
