"""``gapdecomp decompose``."""

from __future__ import annotations

from typing import Any

import click

import gapdecomp
from gapdecomp.cli import decomposing, reading, shared, showing


@shared.command("decompose")
@click.argument("formula")
@showing.output
@reading.table
@decomposing.options
@click.option(
    "--plot-kind",
    type=click.Choice(["components", "waterfall", "overlap", "settings", "drivers"]),
    help="What --plot draws. Default: settings if there are any, or else components.",
)
def command(**options: Any) -> Any:
    """Split a group gap into baseline, prevalence, effect and selection.

    FORMULA is "outcome ~ treatment | group". TABLE is a CSV, Excel, JSON, Parquet, Feather, Stata,
    SPSS or SAS file, or - for standard input.
    """
    return gapdecomp.decompose(**options)
