"""``gapdecomp zero-shot``."""

from __future__ import annotations

from typing import Any

import click

from gapdecomp.cli import reading, shared


@shared.command("zero-shot")
@reading.optional_table
@shared.embeddings(required=True)
@shared.repeatable(
    "--prompt prompts",
    "LABEL=TEXT",
    shared.assignments,
    "Repeat it for each label, and for several prompts per label.",
    required=True,
)
@shared.choice("--combine", ["mean", "max"], "Average a label's prompts, or score by the nearest.")
@shared.column("--truth", "TABLE's true labels; adds the column 'correct'.")
@shared.repeatable(
    "--concept concepts", "NAME=TEXT", shared.assignments, "Add a score for decompose's --settings."
)
@shared.model
@shared.table_out("Save the table, in place of printing CSV")
def command(out: str | None, **options: Any) -> None:
    """Classify embedded images by prompts, and write a table ready for decompose.

    TABLE, if given, has a row per image; its columns are carried over.
    """
    from gapdecomp.embed.scores import outcome_table

    shared.save_table(outcome_table(**options), out)
    if names := ",".join(options["concepts"]):
        click.echo(
            f"Give the scores to decompose as --settings {names}, not as covariates.", err=True
        )
