"""Bringing one shard of a store up to date with its items."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from gapdecomp._typing import PathLike
from gapdecomp.embed import manifest, upkeep
from gapdecomp.embed.feeding import Batch, embedded
from gapdecomp.embed.runner import Runner
from gapdecomp.embed.stamps import FileStamps, Stamp, TextStamps
from gapdecomp.embed.store import Writer
from gapdecomp.errors import StoreError, listing


@dataclass(frozen=True)
class Tally:
    """What a run did. ``unproven`` and ``absent`` are among the ``reused``."""

    added: int = 0
    replaced: int = 0
    reused: int = 0
    skipped: dict[str, str] = field(default_factory=dict)
    repaired: tuple[str, ...] = ()
    unproven: int = 0
    absent: tuple[str, ...] = ()
    upgraded: bool = False

    def __add__(self, other: Tally) -> Tally:
        return Tally(
            self.added + other.added,
            self.replaced + other.replaced,
            self.reused + other.reused,
            self.skipped | other.skipped,
            self.repaired + other.repaired,
            self.unproven + other.unproven,
            self.absent + other.absent,
            self.upgraded or other.upgraded,
        )


@dataclass
class _Verdicts:
    """The ids that a store holds, by how their stamps compare with today's."""

    changed: set[str] = field(default_factory=set)
    unproven: set[str] = field(default_factory=set)  # no difference shows, but only format 1 looked
    absent: list[str] = field(default_factory=list)
    stale: set[upkeep.Row] = field(default_factory=set)  # rows of something else
    weak: set[upkeep.Row] = field(default_factory=set)  # rows with no content stamp
    current: set[str] = field(default_factory=set)  # ids with a row that is known to be right

    @classmethod
    def of(cls, held: dict[str, list[Stamp]], today: dict[str, Stamp | None]) -> _Verdicts:
        found = cls()
        for key, stamps in held.items():
            if (now := today[key]) is None:
                found.absent.append(key)
                continue
            for stamp in stamps:
                if stamp.brief != now.brief or stamp.content not in ("", now.content):
                    found.changed.add(key)
                    found.stale.add((key, stamp))
                elif stamp.content:
                    found.current.add(key)
                else:
                    found.weak.add((key, stamp))
        found.stale |= {row for row in found.weak if row[0] in found.changed}
        found.unproven = {key for key, _ in found.weak} - found.current - found.changed
        return found


def fill(
    encoder: Runner,
    modality: str,
    items: dict[str, str],
    out: PathLike,
    shard: tuple[int, int],
    *,
    progress: bool = False,
    refresh: bool = False,
    watch: Callable[[int], None] = lambda _: None,
    announce: Callable[[str], None] = lambda _: None,
) -> Tally:
    """Add to a store what it lacks of one shard's items. Only one part is held in memory.

    ``watch`` is told how many more items are done, and ``announce`` the device and precision.
    """
    if modality == "text":
        encoder.check_reads_text()
    used = _following(encoder, Path(out))
    while True:
        announce(used.setup if used is encoder else f"{used.setup} (the store's precision)")
        try:
            with Writer(out, {**used.info, "modality": modality}, shard) as writer:
                return _update(writer, used, items, progress, refresh, watch)
        except StoreError:
            # On another kind of device, a rival shard may have begun the store first.
            tried = used.info["precision"]
            used = _following(encoder, Path(out))
            if used.info["precision"] == tried:
                raise


def _following(encoder: Runner, folder: Path) -> Runner:
    """The encoder at the store's precision, unless the user chose one."""
    if encoder.automatic_precision and (folder / manifest.MANIFEST).is_file():
        precision = manifest.read(folder).get("precision")
        if precision in ("float16", "float32") and precision != encoder.info["precision"]:
            return encoder.at_precision(precision)
    return encoder


def _update(
    writer: Writer,
    encoder: Runner,
    items: dict[str, str],
    progress: bool,
    refresh: bool,
    watch: Callable[[int], None],
) -> Tally:
    stamps: FileStamps | TextStamps = TextStamps(items)
    if writer.description["modality"] == "image":
        record = writer.folder / "checked" / writer.shard
        stamps = FileStamps(items, record, trust_record=not refresh)
    stock = upkeep.take_stock(writer, items)
    found = _Verdicts.of(stock.stamps, stamps.compare(stock.stamps, progress))
    if found.changed and not refresh:
        raise StoreError(
            f"{writer.folder} already has vectors for {listing(sorted(found.changed), 3)}, made "
            "from different files or texts. To replace them, add --refresh (refresh=True in "
            "Python). To keep them, use another store or new ids."
        )
    repaired = upkeep.repair(writer, stock.damaged, items)
    # Stale rows go first, so that a killed run leaves an id with no vector, not with a wrong one.
    upkeep.drop(writer, found.stale)
    upgraded = refresh and upkeep.upgrade(writer)
    again = (found.changed - found.current) | (found.unproven if refresh else set())
    todo = {key: item for key, item in items.items() if key in again or key not in stock.stamps}
    watch(len(items) - len(todo))
    try:
        touched = _embed(writer, encoder, todo, stamps, progress, watch) if todo else {}
        if touched:  # as a cloud drive does to a file when it is first read
            touched = _embed(writer, encoder, touched, stamps, progress, lambda _: None)
        writer.skipped.update(dict.fromkeys(touched, "the file keeps changing"))
    finally:
        stamps.save()
    writer.flush()
    # Format 1's rows may well be right, so they stay until their successors are saved.
    done = todo.keys() - writer.skipped.keys()
    upkeep.drop(writer, {row for row in found.weak if row[0] in done or row[0] in found.current})
    return Tally(
        added=len(done - again),
        replaced=len(done & again),
        reused=len(items) - len(todo),
        skipped=writer.skipped,
        repaired=tuple(repaired),
        unproven=0 if refresh else len(found.unproven),
        absent=tuple(found.absent),
        upgraded=upgraded,
    )


def _embed(
    writer: Writer,
    encoder: Runner,
    items: dict[str, str],
    stamps: FileStamps | TextStamps,
    progress: bool,
    watch: Callable[[int], None],
) -> dict[str, str]:
    """Embed and save items. Returns those left out because their files were touched meanwhile.

    A thread stamps each batch, whose files are still in memory, while the next is embedded.
    """
    waiting: deque[tuple[Batch, Future[list[Stamp | None]]]] = deque()
    touched: list[str] = []
    batches = embedded(encoder, writer.description["modality"], items, writer.skipped, progress)
    with ThreadPoolExecutor(1) as pool, closing(batches):
        try:
            for batch in batches:
                waiting.append((batch, pool.submit(list, map(stamps.of, batch[0]))))
                if len(waiting) > 1:
                    touched += _save(writer, *waiting.popleft())
                watch(len(batch[0]))
        finally:
            while waiting:
                touched += _save(writer, *waiting.popleft())
    return {key: items[key] for key in touched}


def _save(writer: Writer, batch: Batch, stamping: Future[list[Stamp | None]]) -> list[str]:
    ids, vectors, norms = batch
    steady = {row: stamp for row, stamp in enumerate(stamping.result()) if stamp is not None}
    rows = list(steady)
    writer.add(
        [ids[row] for row in rows],
        vectors[rows],
        norms[rows],
        [stamp.brief for stamp in steady.values()],
        [stamp.content for stamp in steady.values()],
    )
    return [key for row, key in enumerate(ids) if row not in steady]
