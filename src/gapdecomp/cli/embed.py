"""``gapdecomp embed`` and ``zero-shot``."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import click

import gapdecomp
from gapdecomp.cli import reading, shared
from gapdecomp.cli.shared import flag


def _shard(_context: Any, _parameter: Any, text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,6})/([1-9]\d{0,5})", text)
    if not match or int(match[1]) > int(match[2]):
        raise click.BadParameter(f"{text!r} is not I/N with I from 1 to N, such as 2/4.")
    return int(match[1]), int(match[2])


@shared.command("--out --model --text --device --check", "photos --out store")
@click.argument("source")
@flag("--out", "The store to create or add to.", metavar="STORE")
@flag("--model name", "ARCHITECTURE:WEIGHTS or hf:NAME.", default="ViT-B-32:laion2b_s34b_b79k")
@shared.column("--text", "Embed this column of the table SOURCE, not images.")
@shared.id_column
@reading.hints
@flag("--shard", "Do only the I-th of N.", metavar="I/N", default="1/1", callback=_shard)
@flag("--refresh", "Replace the vectors of changed items, and of format 1.", is_flag=True)
@shared.device
@flag("--check", "Only test this device's accuracy and speed.", is_flag=True)
@shared.choice(
    "--precision", ["auto", "float32", "float16"], "auto: the store's; float16 on a GPU."
)
@flag("--batch-size", "Default: 256 on a GPU, 16 on a CPU.", type=int)
@flag("--reduced-jpeg", "Decode large JPEGs faster, at less than full size.", is_flag=True)
@shared.scheduler
@shared.progress
def embed(source: str, out: str, text: str | None, id: str, check: bool, **options: Any) -> None:
    """Embed images, or a table's captions, into a store. Run it again to resume.

    SOURCE is a folder, where ids are paths within it; or WebDataset tars, where ids are keys: a
    file, a folder, or a quoted pattern such as "data-{000..099}.tar".
    """
    from gapdecomp.diagnostics import issue
    from gapdecomp.embed import encoder, filling, images, store
    from gapdecomp.inputs.frames import column

    shared.needs("--join --sheet --decimal --encoding --sep --missing --header", "--text")
    shared.excludes("--text", "--reduced-jpeg --check")
    shared.excludes("--scheduler", "--shard --check")
    client = click.get_current_context().meta.get(shared.CLIENT)
    hints = reading.pop_hints(options)
    how = {name: options.pop(name) for name in ("shard", "refresh", "progress")}
    how["announce"] = lambda setup: click.echo(f"Embedding on {setup}.", err=True)
    load = partial(gapdecomp.embed.Encoder, **options)
    if text is None:
        job = filling.Job("image", images.find(source), out, **how)
    else:
        table = reading.main_table(source, hints)
        texts = filling.texts_by_id(column(table, text), column(table, id))
        job = filling.Job("text", texts, out, **how)
    if check:
        return click.echo(encoder.check(load(), job.items))
    if out is None:
        raise click.UsageError("Name the store with --out.")
    store.check_destination(Path(out))
    tally = filling.fill_on_dask(client, load, job) if client else filling.fill(load(), job)
    issue(tally.diagnostics())
    replaced = f"{tally.replaced:,} replaced, " if job.refresh else ""
    listed = f" (listed in {Path(out) / 'skipped'})" if tally.skipped else ""
    click.echo(
        f"{out}: {tally.added:,} added, {replaced}{tally.reused:,} already there, "
        f"{len(tally.skipped):,} skipped{listed}."
    )


@shared.command(
    "--truth --out",
    "labels.csv --embeddings store --truth cooking\n"
    '--prompt "1=a person cooking" --prompt "0=a person cleaning"',
)
@reading.optional_table
@shared.embeddings(required=True)
@shared.prompts(
    "--prompt prompts",
    "LABEL=TEXT",
    "Repeat it for each label, and for several prompts per label.",
    required=True,
)
@shared.choice("--combine", ["mean", "max"], "Average a label's prompts, or score by the nearest.")
@shared.column("--truth", "TABLE's true labels; adds the column 'correct'.")
@shared.prompts("--concept concepts", "NAME=TEXT", "Add a score for decompose's --settings.")
@shared.model
@shared.table_out("Save the table, in place of printing CSV")
def zero_shot(out: str | None, **options: Any) -> None:
    """Classify embedded images by prompts, and write a table ready for decompose.

    TABLE, if given, has a row per image; its columns are carried over.
    """
    from gapdecomp.embed.scores import outcome_table

    shared.save_table(outcome_table(**options), out)
    if names := ",".join(options["concepts"]):
        click.echo(
            f"Give the scores to decompose as --settings {names}, not as covariates.", err=True
        )
