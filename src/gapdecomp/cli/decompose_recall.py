"""``gapdecomp decompose-recall``."""

from __future__ import annotations

from typing import Any

import click

import gapdecomp
from gapdecomp.cli import reading, shared, showing


@shared.command("decompose-recall")
@showing.output
@reading.table
@shared.group
@click.option(
    "--score",
    "scores",
    metavar="CLASS=COLUMN",
    multiple=True,
    required=True,
    callback=shared.single_assignments,
    help="A 0/1 column and its column of scores. Repeat it for each class.",
)
@click.option("--threshold", type=float, help="Default: at each class's true prevalence.")
@shared.groups
@shared.cluster
@shared.bootstrap(1000)
@shared.seed
@shared.jobs
def command(**options: Any) -> Any:
    """Split recall gaps into the location, the spread and the shape of the scores."""
    return gapdecomp.decompose_recall(**options)
