"""``gapdecomp explain``."""

from __future__ import annotations

from typing import Any

import click

import gapdecomp
from gapdecomp.cli import reading, shared, showing


@shared.command("explain")
@showing.output
@reading.table
@click.option("--truth", metavar="COLUMN", required=True, help="The true class.")
@shared.name_list("--prediction", "Each model's predicted label.")
@shared.name_list("--score", "Each model's score, or a pattern such as 'p_{}' for many classes.")
@shared.name_list("--group", "The group, or several columns to cross.", required=True)
@click.option(
    "--threshold", type=float, default=0.5, show_default=True, help="Where a score is cut."
)
@click.option("--positive", metavar="LEVEL", help="The class to hold against all the others.")
@click.option(
    "--reference", metavar="LEVEL", help="The group to compare with. Default: the largest."
)
@shared.covariates
@shared.settings
@shared.embeddings(required=False, purpose="Vectors in which to search for settings")
@shared.vocabulary
@click.option("--captions", metavar="COLUMN", help="Text in which to search for settings.")
@click.option(
    "--images",
    metavar="FOLDER",
    help="Put thumbnails in the report. Without --embeddings, they are embedded first.",
)
@click.option("--no-embed", is_flag=True, help="Show the --images, but do not embed them.")
@click.option("--model", "encoder", help="The model that embeds the images and the vocabulary.")
@shared.weights
@shared.cluster
@click.option("--plot-kind", type=click.Choice(["rates", "components"]), help="What --plot draws.")
@shared.table_out("Save every rate")
@shared.seed
@shared.jobs
def command(out: str | None, no_embed: bool, **options: Any) -> Any:
    """Say who a classifier serves worse, why, and what to try.

    TABLE has a row for each image, with its true class, its group, and a --prediction or a --score.
    Start here.
    """
    if no_embed and options["embeddings"] is None:
        options["embeddings"] = False
    result = gapdecomp.explain(**options)
    if out:
        shared.save_table(result.rates(), out)
    return result
