"""Tables that describe the same images, such as labels and predictions, joined by id."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.diagnostics import Diagnostic, warning
from gapdecomp.errors import DataError, DroppedRowsWarning, listing
from gapdecomp.inputs import frames
from gapdecomp.inputs.coding import ordered_levels
from gapdecomp.inputs.frames import PROBLEMS, as_frame, column, is_missing
from gapdecomp.inputs.ids import PATH_IDS, find, id_text, unmatched

MISSING_FROM = "missing_from"


def join(tables: Sequence[Any] | Mapping[str, Any], *, id: str = "id") -> pd.DataFrame:
    """Join tables by their column ``id``, keeping every row of each.

    ``007`` finds ``7``, and a file's name finds the one path that ends in it. Ids may repeat in one
    table, as they do in several models' predictions. ``tables`` is a list, or a dict that names
    them for messages.

    Where a table has no row for an id, its columns are missing and ``missing_from`` names it. Every
    analysis counts such rows by group. A column in which two tables disagree cannot be used under
    its own name, but as ``score (table 1)`` or ``score (table 2)``.

    Examples
    --------
    >>> import gapdecomp
    >>> df = gapdecomp.datasets.simulate_predictions(100)
    >>> both = gapdecomp.join([df[["id", "gender", "cooking"]], df[["id", "score"]].head(90)])
    >>> both["missing_from"].value_counts().to_dict()
    {'table 2': 10}
    """
    if isinstance(tables, list | tuple):
        tables = {f"table {number}": table for number, table in enumerate(tables, 1)}
    if not isinstance(tables, Mapping) or len(tables) < 2:
        raise DataError("join takes a list or a dict of two or more tables.")
    parts = {name: frames.with_named_index(as_frame(own, name)) for name, own in tables.items()}
    ids: Any = None
    rows: dict[str, Array] = {}  # for each row of the join, its row in each table or -1
    for name, part in parts.items():
        try:
            own = column(part, id)
            ours, theirs = (own.index, own.index) if ids is None else _pair(ids, own)
        except DataError as error:
            raise DataError(f"Cannot join {name} by {id!r} (id=, or --id). {error}") from None
        rows = {other: np.r_[at, -1][ours] for other, at in rows.items()} | {name: theirs}
        sides = ((own if ids is None else ids, ours), (own, theirs))
        ids = _first_present([_at(side.astype(object), at) for side, at in sides]).infer_objects()

    versions: dict[str, dict[str, pd.Series]] = {}
    attrs = frames.merged_attrs(list(parts.values()))
    for name, part in parts.items():
        for label, values in part.drop(columns=column(part, id).name).items():
            if name in versions.setdefault(label, {}):
                attrs[PROBLEMS][label] = f"{name} has two columns named {label!r}. Rename one."
            versions[label][name] = _at(values, rows[name])
    columns = {id: ids}
    for label, found in versions.items():
        columns[label] = merged = _first_present(list(found.values()))
        present = [own.dropna() for own in found.values() if len(found) > 1]
        if any((id_text(merged[own.index]) != id_text(own)).any() for own in present):
            apart = {f"{label} ({name})": own for name, own in found.items()}
            columns |= apart
            attrs[PROBLEMS][label] = f"The tables differ in {label!r}. Use {listing(apart)}."
    lacking = pd.Series("", columns[id].index)
    for name, at in rows.items():
        lacking[at < 0] += f" and {name}"
    if (lacking != "").any():
        columns[MISSING_FROM] = lacking.str.removeprefix(" and ").where(lacking != "")
    joined = pd.DataFrame(columns)
    joined.attrs = attrs
    return joined


def _pair(first: pd.Series, second: pd.Series) -> tuple[Array, Array]:
    """For each row of the join, its row in each table or -1. A blank id matches nothing."""
    repeated = [own[own.duplicated() & ~is_missing(own)] for own in (first, second)]
    if len(repeated[0]) and len(repeated[1]):
        raise DataError(f"Ids repeat in both tables, such as {listing(repeated[1].unique(), 3)}.")
    if len(repeated[1]):
        return _pair(second, first)[::-1]
    codes, wanted = pd.factorize(first.mask(is_missing(first)))
    usable = np.flatnonzero(~is_missing(second))
    known = pd.Index(id_text(second.iloc[usable]), dtype=object)
    found = find(wanted, known, paths=True)
    if (found < 0).all():  # the whole paths may be in the first
        back = find(known, pd.Index(id_text(wanted), dtype=object), paths=True)
        found[back[back >= 0]] = np.flatnonzero(back >= 0)
    lost, spare = np.flatnonzero(found < 0), np.setdiff1d(np.arange(len(known)), found)
    numbers = _unpadded(id_text(wanted)[lost], lost), _unpadded(known[spare], spare)
    for ours, theirs in pd.concat(numbers, axis=1, join="inner").to_numpy():
        found[ours] = theirs
    if (found < 0).all():
        raise DataError(f"No id is in both tables: {unmatched(wanted, found, known)}.")
    at = np.r_[np.r_[usable, -1][found], -1][codes]
    extra = np.setdiff1d(np.arange(len(second)), at)
    return np.r_[np.arange(len(first)), np.full(len(extra), -1)], np.r_[at, extra]


def _unpadded(ids: Any, positions: Array) -> pd.Series:
    """The positions by id, less the zeros that a spreadsheet drops, where that leaves no twins."""
    keys = pd.Index([text.lstrip("0") if text.isdecimal() else text for text in ids], dtype=object)
    return pd.Series(positions, keys)[~keys.duplicated(keep=False)]


def _at(values: pd.Series, rows: Any) -> pd.Series:
    long = values.dtype.kind in "iu" and values.abs().max() > 2**53  # which a float would round
    return (values.astype(object) if long else values).reindex(rows).reset_index(drop=True)


def _first_present(versions: list[pd.Series]) -> pd.Series:
    first, *others = versions
    for other in others:
        if (lacking := first.isna() & other.notna()).any():
            first = first.astype(object).mask(lacking, other.astype(object)).infer_objects()
    return first


def aligned(given: Any, frame: pd.DataFrame, id: str | None, name: str) -> Any:
    """A table or Series with ``frame``'s rows: by ``id`` if that is its index, or else in order."""
    table = given if isinstance(given, pd.Series) else as_frame(given, name)
    keyed = id and frames.fold(table.index.name) == frames.fold(id) and frames.has_column(frame, id)
    if not keyed or (frame.index.name == id and table.index.equals(frame.index)):
        frames.check_aligned(table if hasattr(given, "iloc") else range(len(table)), frame, name)
        return table
    known, wanted = pd.Index(id_text(table.index), dtype=object), column(frame, str(id))
    if not known.is_unique:
        repeated = listing(known[known.duplicated()].unique(), 3)
        raise DataError(f"A table joined on {id!r} needs one row per id; these repeat: {repeated}.")
    found = find(wanted, known, paths=PATH_IDS in table.attrs)
    if (found < 0).any():
        raise DataError(
            f"{(found < 0).sum():,} of {len(found):,} ids are not in the table that is joined on "
            f"{id!r}: {unmatched(wanted, found, known)}. Drop those rows from the data, or add "
            "them to that table."
        )
    return table.iloc[found].set_axis(frame.index)


def unmatched_rows(frame: pd.DataFrame, groups: pd.Series | None) -> Iterator[Diagnostic]:
    """For each table that ``join`` found to lack rows, how many of each group's it lacks."""
    for table in frame[MISSING_FROM].dropna().unique() if MISSING_FROM in frame else ():
        lacking = frame[MISSING_FROM].isin([table]).to_numpy()
        codes, levels = (np.full(len(frame), -1), []) if groups is None else ordered_levels(groups)
        lost, sizes = (np.bincount(codes + 1, own)[1:] for own in (lacking, None))
        by_group = {levels[k]: (int(lost[k]), int(sizes[k])) for k in np.argsort(-lost / sizes)}
        values = {"table": table, "rows": int(lacking.sum()), "by_group": by_group}
        yield warning(DroppedRowsWarning, "unmatched_rows", _worded, **values)


def _worded(table: str, rows: int, by_group: dict[Any, tuple[int, int]]) -> str:
    shares = []
    for group, (lost, size) in by_group.items():
        share = "under 1%" if 0 < lost < size / 100 else f"{lost / size:.0%}"
        shares.append(f"{lost:,} of {size:,} for {group} ({share})")
    shares[6:-1] = ["..."] * (len(shares) > 7)
    ungrouped = rows - sum(n for n, _ in by_group.values())
    if ungrouped == rows:
        return f"{rows:,} rows have no match in {table}."
    shares += [f"{ungrouped:,} in no group"] * bool(ungrouped)
    return (
        f"{rows:,} rows have no match in {table}: {', '.join(shares)}. If they are unlike the "
        "rest of their group, the gaps are biased."
    )
