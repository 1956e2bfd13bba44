"""``gapdecomp embed``."""

from __future__ import annotations

import re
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
@click.option("--out", metavar="STORE", required=True, help="The store to create or add to.")
@click.option(
    "--model",
    "name",
    default="ViT-B-32:laion2b_s34b_b79k",
    show_default=True,
    help="open_clip's ARCHITECTURE:WEIGHTS, or hf:NAME.",
)
@click.option("--text", metavar="COLUMN", help="Embed this column of the table SOURCE, not images.")
@shared.id_column
@reading.hints
@click.option(
    "--shard", metavar="I/N", default="1/1", callback=_shard, help="Do only the I-th of N parts."
)
@click.option(
    "--refresh",
    is_flag=True,
    help="Replace the vectors of changed images or texts. Moves a format 1 store to format 2.",
)
@shared.device
@click.option(
    "--precision",
    type=click.Choice(["auto", "float32", "float16"]),
    default="auto",
    show_default=True,
    help="auto follows an existing store; a new one gets float16 on a GPU.",
)
@click.option("--batch-size", type=int, help="Default: 256 on a GPU, 16 on a CPU.")
@click.option(
    "--workers", type=click.IntRange(min=1), metavar="N", help="Images to decode at a time."
)
@click.option(
    "--reduced-jpeg",
    is_flag=True,
    help="Decode large JPEGs at a fraction of their size: faster, with slightly different vectors.",
)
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
    from gapdecomp.embed import filling, images, pipeline, store, workers
    from gapdecomp.inputs.frames import column

    hints = reading.pop_hints(model)
    if text is None:
        if given := [name for name, value in hints.items() if value is not None]:
            raise click.UsageError(f"--{given[0]} describes a table, and so needs --text.")
        modality = "image"
        items = images.find(source)
    else:
        if given := [name for name in ("workers", "reduced_jpeg") if model[name]]:
            flag = given[0].replace("_", "-")
            raise click.UsageError(f"--{flag} is for decoding images, so leave it out with --text.")
        table = reading.main_table(source, hints)
        modality = "text"
        items = pipeline.texts_by_id(column(table, text), column(table, id))
    store.check_destination(Path(out))
    options: dict[str, Any] = {
        "progress": progress,
        "refresh": refresh,
        "announce": _announce,
    }
    if (client := click.get_current_context().meta.get(shared.CLIENT)) is None:
        own = pipeline.in_shard(items, shard)
        tally = filling.fill(gapdecomp.embed.Encoder(**model), modality, own, out, shard, **options)
    elif shard != (1, 1):
        raise click.UsageError("--scheduler makes its own shards; leave out --shard.")
    else:
        tally = workers.fill(client, model, modality, items, out, **options)
    pipeline.report(tally, out)
    replaced = f"{tally.replaced:,} replaced, " if refresh else ""
    listed = f" (listed in {Path(out) / 'skipped'})" if tally.skipped else ""
    upgraded = " The store now has format 2." if tally.upgraded else ""
    click.echo(
        f"{out}: {tally.added:,} added, {replaced}{tally.reused:,} already there, "
        f"{len(tally.skipped):,} skipped{listed}.{upgraded}"
    )
