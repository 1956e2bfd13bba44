"""``gapdecomp screen``."""

from __future__ import annotations

from typing import Any

import click

import gapdecomp
from gapdecomp.cli import reading, shared, showing


def _untreated(context: Any, parameter: Any, texts: tuple[str, ...]) -> Any:
    if len(texts) == 1 and "=" not in texts[0]:
        return texts[0]
    items = tuple(item for text in texts for item in text.split(","))
    return shared.single_assignments(context, parameter, items) or None


@shared.command("screen")
@showing.output
@reading.table
@shared.name_list("--classes", "Binary columns, separated by commas.", required=True)
@shared.group
@shared.name_list("--outcomes", "One column, one per class, or a pattern such as 'correct_{}'.")
@shared.covariates_and_vectors
@shared.settings
@shared.groups
@click.option(
    "--untreated",
    metavar="[CLASS=]LEVEL",
    multiple=True,
    callback=_untreated,
    help="The level that means no class, for classes in words: one for all, or one for each.",
)
@shared.untreated_outcome
@shared.correct_value
@shared.search
@shared.cluster
@click.option("--power", type=float, default=0.8, show_default=True)
@click.option(
    "--adjust", type=click.Choice(["holm", "bh", "none"]), default="holm", show_default=True
)
@click.option(
    "--min-cell",
    type=int,
    default=50,
    show_default=True,
    help="Fewer images in a cell is too thin.",
)
@click.option(
    "--accuracy",
    type=float,
    default=0.5,
    show_default=True,
    help="Assumed where there is no outcome.",
)
@shared.table_out("Save the counts and detectable gaps")
@shared.seed
@shared.jobs
def command(outcomes: list[str] | None, out: str | None, **options: Any) -> Any:
    """Find the classes with enough images for a decomposition, and decompose them.

    --group may cross columns: "gender * race".
    """
    result = gapdecomp.screen(
        outcomes=outcomes[0] if outcomes and len(outcomes) == 1 else outcomes,
        **options,
    )
    if out:
        shared.save_table(result.table, out)
    return result
