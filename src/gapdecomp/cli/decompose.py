"""``gapdecomp decompose``."""

from __future__ import annotations

from typing import Any

import click

import gapdecomp
from gapdecomp.cli import decomposing, reading, shared, showing

_PLOTS = ("components", "waterfall", "overlap", "settings", "drivers", "classes", "rates", "total")


@shared.command("decompose")
@click.argument("formula")
@showing.output
@reading.table
@decomposing.options
@click.option(
    "--plot-kind",
    type=click.Choice(_PLOTS),
    help="What --plot draws: classes and rates need many classes, and total needs --all-groups. "
    "Default: settings if there are any, or else components.",
)
@click.option(
    "--all-groups", is_flag=True, help="Compare every group with the reference (the largest)."
)
def command(all_groups: bool, **options: Any) -> Any:
    """Split a group gap into baseline, prevalence, effect and selection.

    FORMULA is "outcome ~ treatment | group". A treatment in three or more words, or C(treatment),
    makes each level a class, and "gender * race" crosses groups. TABLE is a CSV, Excel, JSON,
    Parquet, Feather, Stata, SPSS or SAS file, or - for standard input.
    """
    if not all_groups:
        return gapdecomp.decompose(**options)
    if options.pop("focal") is not None:
        raise click.UsageError("--all-groups compares every group, so it takes no --focal.")
    return gapdecomp.decompose_groups(**options)
