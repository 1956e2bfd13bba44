"""``gapdecomp leaderboard``."""

from __future__ import annotations

from typing import Any

import click

import gapdecomp
from gapdecomp.cli import reading, shared, showing


@shared.command("leaderboard")
@showing.output
@reading.table
@shared.embeddings(required=True)
@shared.group
@click.option("--k", type=int, default=500, show_default=True, help="Images to retrieve.")
@click.option(
    "--methods",
    metavar="NAMES",
    multiple=True,
    help="Names separated by commas, or all. Default: those that train nothing.",
)
@click.option("--splits", type=int, default=10, show_default=True)
@click.option(
    "--query",
    "queries",
    metavar="CONCEPT",
    multiple=True,
    help="Repeat it. Default: the 25 published stereotype words.",
)
@click.option(
    "--relevant",
    metavar="CONCEPT=COLUMN",
    multiple=True,
    callback=shared.single_assignments,
    help="A query with known answers. Default: five on the column age.",
)
@shared.group_names
@click.option("--strength", type=float, default=1.0, show_default=True, help="Of calibrated.")
@click.option(
    "--budget",
    type=click.Choice(["small", "published"]),
    default="small",
    show_default=True,
    help="Of the trained methods.",
)
@click.option("--captions", metavar="STORE", help="Vectors of a text corpus, for SEM.")
@click.option(
    "--pairs",
    metavar="TABLE STORE",
    nargs=2,
    help="The columns id and caption, and those images' vectors, for DebiasCLIP.",
)
@click.option(
    "--weights-folder", metavar="FOLDER", help="Save trained weights here, and reuse them."
)
@click.option("--weights", metavar="FOLDER", help="The old name of --weights-folder.")
@click.option("--model", "encoder", help="The model, for vectors that do not record theirs.")
@shared.device
@shared.seed
@shared.progress
def command(
    queries: tuple[str, ...], captions: str | None, pairs: tuple[str, str] | None, **options: Any
) -> Any:
    """Compare debiasing methods on retrieval skew and quality.

    TABLE has a row per image, with its id and its group.
    """
    from gapdecomp.inputs.frames import column

    options["methods"] = ",".join(options["methods"]) or None
    if pairs:
        table_path, store = pairs
        table = reading.other_table(table_path)
        images = gapdecomp.embed.load(store)
        table = table[column(table, "caption").notna() & ~column(table, "id").duplicated()]
        captioned = column(table, "caption").astype(str).tolist()
        options["pairs"] = images.select(column(table, "id")), captioned
    return gapdecomp.retrieval.leaderboard(
        queries=queries or gapdecomp.retrieval.STEREOTYPES,
        captions=gapdecomp.embed.load(captions) if captions else None,
        **options,
    )
