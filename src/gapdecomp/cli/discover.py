"""``gapdecomp discover``."""

from __future__ import annotations

from typing import Any

import click

import gapdecomp
from gapdecomp.cli import reading, shared, showing


@shared.command("discover")
@click.argument("formula")
@showing.output
@reading.table
@shared.embeddings(required=False, purpose="Vectors on which to score the vocabulary")
@shared.vocabulary
@click.option("--captions", metavar="COLUMN", help="Text whose words are candidates.")
@shared.term_list("--candidates", "Your own columns to search, separated by commas.")
@click.option("--top", type=int, default=5, show_default=True, help="The most settings to test.")
@click.option(
    "--among",
    type=click.Choice(["class", "others", "all"]),
    help="The rows to search: class for misses, others for false alarms. Default: class, if any.",
)
@shared.name_list("--exclude", "Words to leave out, besides those for the group and the class.")
@shared.groups
@shared.untreated
@shared.correct_value
@shared.weights
@shared.cluster
@click.option("--model", "encoder", help="The model, for vectors that do not record theirs.")
@shared.table_out("Save the ids of each setting's images")
@shared.seed
@shared.progress
def command(out: str | None, **options: Any) -> Any:
    """Search for the settings behind a gap, and confirm them on held-out rows.

    FORMULA is "outcome ~ class | group", or "outcome | group" for all rows of TABLE. Give at least
    one of --embeddings, --captions and --candidates.
    """
    import pandas as pd

    result = gapdecomp.discover(**options)
    if out:
        names = dict.fromkeys([*result.table["setting"], *result.equally_common["setting"]])
        pairs = [(name, member) for name in names for member in result.members(name)]
        shared.save_table(pd.DataFrame(pairs, columns=["setting", options["id"]]), out)
    return result
