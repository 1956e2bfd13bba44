"""Taking stock of a store, repairing it, dropping stale rows, and moving it to format 2.

A part is replaced by adding the new one and then removing the old, so a kill between the two
leaves only repeated rows, which reading ignores.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gapdecomp._files import write_text
from gapdecomp.embed import manifest, parts, store
from gapdecomp.embed.parts import DamagedPart, StoredPart
from gapdecomp.embed.stamps import Stamp
from gapdecomp.errors import StoreError

Row = tuple[str, Stamp]


@dataclass
class Stock:
    """The stamps that whole parts hold for some ids, and the names of the damaged parts."""

    stamps: dict[str, list[Stamp]] = field(default_factory=lambda: defaultdict(list))
    damaged: list[str] = field(default_factory=list)


def _rows(part: StoredPart) -> list[Row]:
    ids, briefs, contents = (part.table[name].tolist() for name in ("id", "stamp", "content"))
    return list(zip(ids, map(Stamp, briefs, contents), strict=True))


def _whole(writer: store.Writer, name: str, held: dict[str, Any]) -> StoredPart:
    part = parts.read(writer.folder, name, held)
    parts.vectors(writer.folder, part, held["dimension"])
    return part


def take_stock(writer: store.Writer, ids: Collection[str]) -> Stock:
    """Check every part. It takes no lock, so that shards do not wait for each other."""
    stock = Stock()
    if (held := writer.held()) is None:
        return stock
    found: dict[str, StoredPart | None] = {}
    names = parts.names(writer.folder)
    while unread := [name for name in names if name not in found]:
        for name in unread:
            try:
                found[name] = _whole(writer, name, held)
            except DamagedPart:
                found[name] = None
        if any(found[name] is None for name in unread):  # it may only have been replaced
            names = parts.names(writer.folder)
    for name in names:
        if (part := found[name]) is None:
            stock.damaged.append(name)
            continue
        # In format 1, only the newer parts know the architecture.
        manifest.check_fits(writer.folder, held | part.made_by, writer.description)
        for key, stamp in _rows(part):
            if key in ids:
                stock.stamps[key].append(stamp)
    return stock


def repair(writer: store.Writer, damaged: list[str], ids: Collection[str]) -> list[str]:
    """Set damaged parts aside, so that their ids are embedded again. Returns what was wrong.

    The lost ids that are not among ``ids`` are recorded with the skipped ones.
    """
    folder = writer.folder
    repaired = []
    with store.editing(folder):
        parts.tidy(folder)
        for record in store.records(folder):
            try:
                store.read_record(record)
            except StoreError:
                record.unlink()
                repaired.append(f"skipped/{record.name}, a list of skipped ids, was unreadable")
        held = writer.held()
        if held is None:
            return repaired
        for name in sorted(set(damaged).intersection(parts.names(folder))):
            try:
                _whole(writer, name, held)  # another shard may have repaired it meanwhile
            except DamagedPart as damage:
                lost = _record_lost(writer, name, held, ids)
                parts.set_aside(folder, name)
                repaired.append(f"part {name[:20]}: {damage.why}{lost}")
    return repaired


def _record_lost(
    writer: store.Writer, name: str, held: dict[str, Any], ids: Collection[str]
) -> str:
    try:
        table = parts.read(writer.folder, name, held).table
    except DamagedPart:
        return ""
    lost = {key: "its part was damaged; embed it again" for key in table["id"] if key not in ids}
    if not lost:
        return ""
    write_text(writer.folder / "skipped" / f"{name}.json", json.dumps(lost, indent=1))
    return f", and {len(lost):,} of its ids are not in this run"


def drop(writer: store.Writer, stale: set[Row]) -> None:
    """Remove these rows, whichever shard wrote them."""
    if stale:
        _rewrite(writer, stale, seal=False)


def upgrade(writer: store.Writer) -> bool:
    """Give every part its checksums, and then the manifest its new version. No row changes."""
    held = writer.held()
    if held is None or held["format_version"] == manifest.FORMAT_VERSION:
        return False
    _rewrite(writer, set(), seal=True)
    with store.editing(writer.folder):
        manifest.write(writer.folder, held | {"architecture": writer.description["architecture"]})
    return True


def _rewrite(writer: store.Writer, stale: set[Row], *, seal: bool) -> None:
    folder = writer.folder
    with store.editing(folder):
        held = manifest.read(folder)
        for name in parts.names(folder):
            with suppress(DamagedPart):  # since the stock was taken; reading will still say so
                part = parts.read(folder, name, held)
                kept = np.array([row not in stale for row in _rows(part)], dtype=bool)
                if kept.all() and not (seal and part.checksum is None):
                    continue
                if kept.any():
                    block = parts.vectors(folder, part, held["dimension"])[kept]
                    parts.write(folder, writer.shard, part.table[kept], block, part.made_by)
                parts.remove(folder, name)
