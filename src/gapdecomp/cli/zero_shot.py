"""``gapdecomp zero-shot``."""

from __future__ import annotations

from typing import Any

import click

from gapdecomp.cli import reading, shared


@shared.command("zero-shot")
@reading.optional_table
@shared.embeddings(required=True)
@click.option(
    "--prompt",
    "prompts",
    metavar="LABEL=TEXT",
    multiple=True,
    required=True,
    callback=shared.assignments,
    help="Repeat it for each label, and for several prompts per label.",
)
@click.option(
    "--combine",
    type=click.Choice(["mean", "max"]),
    default="mean",
    show_default=True,
    help="Average a label's prompts, or score by the nearest.",
)
@click.option("--truth", metavar="COLUMN", help="TABLE's true labels; adds the column 'correct'.")
@click.option(
    "--concept",
    "concepts",
    metavar="NAME=TEXT",
    multiple=True,
    callback=shared.assignments,
    help="Add a context score, for decompose's --settings.",
)
@click.option("--model", help="The model, for vectors that do not record theirs.")
@shared.table_out("Save the table, in place of printing CSV")
def command(out: str | None, **options: Any) -> None:
    """Classify embedded images by prompts, and write a table ready for decompose.

    TABLE, if given, has a row per image; its columns are carried over.
    """
    from gapdecomp.embed.outcomes import outcome_table

    shared.save_table(outcome_table(**options), out)
    if names := ",".join(options["concepts"]):
        click.echo(
            f"Give the scores to decompose as --settings {names}, not as covariates.", err=True
        )
