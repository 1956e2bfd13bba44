"""``gapdecomp compare-repairs``."""

from __future__ import annotations

from typing import Any

import click

import gapdecomp
from gapdecomp.cli import reading, shared, showing


def _prompts(flag: str, name: str, help: str) -> Any:
    return click.option(
        flag, name, metavar="CLASS=TEXT", multiple=True, callback=shared.assignments, help=help
    )


@shared.command("compare-repairs")
@showing.output
@reading.table
@shared.embeddings(required=True)
@shared.name_list("--group", "The group, or several columns to cross.", required=True)
@_prompts("--for", "inside", "A 0/1 column, and a prompt for it. Repeat it for more of either.")
@_prompts("--against", "outside", "A prompt for the images without that class.")
@shared.name_list("--classes", "0/1 columns, in place of prompts: only the probes are tried.")
@shared.name_list("--methods", "Default: all that can run.")
@shared.group_names
@shared.cluster
@click.option("--model", "encoder", help="The model, for vectors that do not record theirs.")
@click.option("--plot-kind", type=click.Choice(["changes", "tradeoff"]), help="What --plot draws.")
@shared.table_out("Save each method's measures and verdicts")
@shared.seed
@shared.jobs
def command(
    inside: dict[str, list[str]],
    outside: dict[str, list[str]],
    classes: Any,
    group_names: dict[str, str],
    out: str | None,
    **options: Any,
) -> Any:
    """Try ways to close a classifier's gaps, and score each on held-out images."""
    if bool(classes) == bool(inside or outside):
        raise click.UsageError("Give --for and --against, or else --classes.")
    if lone := sorted(inside.keys() ^ outside.keys()):
        raise click.UsageError(f"{lone[0]!r} needs both --for and --against.")
    classes = classes or {name: (inside[name], outside[name]) for name in inside}
    result = gapdecomp.compare_repairs(classes=classes, group_names=group_names or None, **options)
    if out:
        shared.save_table(result.table, out)
    return result
