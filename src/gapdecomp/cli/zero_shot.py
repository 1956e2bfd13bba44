"""``gapdecomp zero-shot``."""

from __future__ import annotations

from typing import Any

import click

from gapdecomp.cli import shared


def _named(_context: Any, _parameter: Any, items: tuple[str, ...]) -> dict[str, list[str]]:
    named: dict[str, list[str]] = {}
    for item in items:
        name, _, text = (part.strip() for part in item.partition("="))
        if not (name and text):
            raise click.BadParameter(f"{item!r} is not NAME=TEXT.")
        named.setdefault(name, []).append(text)
    return named


@click.command("zero-shot")
@shared.optional_table
@shared.embeddings(required=True)
@click.option(
    "--prompt",
    "prompts",
    metavar="LABEL=TEXT",
    multiple=True,
    required=True,
    callback=_named,
    help="Repeat it for each label, and for several prompts per label.",
)
@click.option("--truth", metavar="COLUMN", help="TABLE's true labels; adds the column 'correct'.")
@click.option(
    "--concept",
    "concepts",
    metavar="NAME=TEXT",
    multiple=True,
    callback=_named,
    help="Add a context score, with the labels' directions removed.",
)
@click.option("--model", help="The model, for vectors that do not record theirs.")
@shared.table_out
def command(out: str | None, **options: Any) -> None:
    """Classify embedded images by prompts, and write a table ready for decompose.

    TABLE, if given, has a row per image; its columns are carried over.
    """
    from gapdecomp.embed.outcomes import outcome_table

    shared.save_table(outcome_table(**options), out)
