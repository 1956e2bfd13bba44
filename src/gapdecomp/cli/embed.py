"""``gapdecomp embed``."""

from __future__ import annotations

import re
from functools import partial
from pathlib import Path
from typing import Any

import click

import gapdecomp
from gapdecomp.cli import reading, shared


def _shard(_context: Any, _parameter: Any, text: str) -> tuple[int, int]:
    if match := re.fullmatch(r"(\d{1,6})/([1-9]\d{0,5})", text):
        index, count = map(int, match.groups())
        if index <= count:
            return index, count
    raise click.BadParameter(f"{text!r} is not I/N with I from 1 to N, such as 2/4.")


def _announce(setup: str) -> None:
    click.echo(f"Embedding on {setup}.", err=True)


@shared.command("embed")
@click.argument("source")
@shared.flag("--out", "The store to create or add to.", metavar="STORE", required=True)
@shared.flag(
    "--model name",
    "open_clip's ARCHITECTURE:WEIGHTS, or hf:NAME.",
    default="ViT-B-32:laion2b_s34b_b79k",
)
@shared.column("--text", "Embed this column of the table SOURCE, not images.")
@shared.id_column
@reading.hints
@shared.flag("--shard", "Do only the I-th of N.", metavar="I/N", default="1/1", callback=_shard)
@shared.flag("--refresh", "Replace the vectors of changed items, and of format 1.", is_flag=True)
@shared.device
@shared.choice(
    "--precision",
    ["auto", "float32", "float16"],
    "auto follows an existing store; a new one gets float16 on a GPU.",
)
@shared.flag("--batch-size", "Default: 256 on a GPU, 16 on a CPU.", type=int)
@shared.flag("--reduced-jpeg", "Decode large JPEGs faster, at less than full size.", is_flag=True)
@shared.scheduler
@shared.progress
def command(
    source: str,
    out: str,
    text: str | None,
    id: str,
    shard: tuple[int, int],
    refresh: bool,
    progress: bool,
    **model: Any,
) -> None:
    """Embed a folder of images, or a table's captions, into a store.

    Run it again to resume, to add new images, or to repair a damaged store. An image's id is its
    path within SOURCE.
    """
    from gapdecomp.diagnostics import issue, notes_in
    from gapdecomp.embed import filling, images, store
    from gapdecomp.inputs.frames import column

    hints = reading.pop_hints(model)
    if text is None:
        if given := [name for name, value in hints.items() if value is not None]:
            raise click.UsageError(f"--{given[0]} describes a table, and so needs --text.")
        job = filling.Job("image", images.find(source), out, shard, refresh)
    elif model["reduced_jpeg"]:
        raise click.UsageError("--reduced-jpeg is for decoding images, so not for --text.")
    else:
        table = reading.main_table(source, hints)
        texts = filling.texts_by_id(column(table, text), column(table, id))
        job = filling.Job("text", texts, out, shard, refresh)
    store.check_destination(Path(out))
    load = partial(gapdecomp.embed.Encoder, **model)
    if (client := click.get_current_context().meta.get(shared.CLIENT)) is None:
        tally = filling.fill(load(), job, progress, _announce)
    elif shard != (1, 1):
        raise click.UsageError("--scheduler makes its own shards; leave out --shard.")
    else:
        tally = filling.fill_on_dask(client, load, job, progress, _announce)
    issue(tally.diagnostics())
    replaced = f"{tally.replaced:,} replaced, " if refresh else ""
    listed = f" (listed in {Path(out) / 'skipped'})" if tally.skipped else ""
    counts = (
        f"{out}: {tally.added:,} added, {replaced}{tally.reused:,} already there, "
        f"{len(tally.skipped):,} skipped{listed}."
    )
    click.echo(" ".join([counts, *notes_in(tally.found)]))
