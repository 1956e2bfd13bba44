"""``gapdecomp training-sets``."""

from __future__ import annotations

from typing import Any

import click

import gapdecomp
from gapdecomp.cli import reading, shared, showing


def _target(context: Any, parameter: Any, texts: tuple[str, ...]) -> Any:
    text = ",".join(texts)
    if "=" not in text:
        return text
    named = shared.single_assignments(context, parameter, tuple(text.split(",")))
    return {name: shared.numbers(context, parameter, value) for name, value in named.items()}


@shared.command("training-sets")
@click.argument("formula")
@showing.output
@reading.table
@shared.name_list("--features", "Columns to balance, separated by commas.", required=True)
@click.option("--size", type=int, required=True, help="Images in each set.")
@click.option(
    "--feature-target",
    default=["uniform"],
    multiple=True,
    show_default=True,
    callback=_target,
    help="uniform, pooled, or shares such as stove=0.6,grill=0.4.",
)
@shared.untreated
@shared.groups
@shared.table_out("Save the four sets' rows, with a design column")
@click.option(
    "--test",
    metavar="FILE",
    help="With --embeddings: train on each design and compare them on this table.",
)
@shared.embeddings(required=False)
@shared.covariates
@shared.settings
@shared.cluster
@click.option(
    "--repeats", type=int, default=20, show_default=True, help="Training draws to compare over."
)
@shared.seed
@shared.jobs
def command(data: Any, out: str | None, test: str | None, embeddings: Any, **options: Any) -> Any:
    """Draw random, class-balanced, feature-balanced and fully balanced training sets.

    FORMULA is "class | group", and TABLE is the pool.
    """
    import pandas as pd

    of_test = ("covariates", "settings", "annotations", "cluster")
    comparing = {name: options.pop(name) for name in (*of_test, "repeats", "n_jobs", "progress")}
    if (test is None) != (embeddings is None) or (
        test is None and any(comparing[name] for name in of_test)
    ):
        raise click.UsageError(
            "Comparing the designs (their covariates and --cluster too) needs both "
            "--test and --embeddings."
        )
    if out and "design" in data:
        raise click.UsageError("TABLE already has a column 'design'. Rename it.")
    result: Any = gapdecomp.training_sets(pool=data, **options)
    rows = pd.concat([table.assign(design=design) for design, table in result.items()])
    if test is not None:
        result = gapdecomp.compare_training(
            result,
            embeddings,
            test=reading.other_table(test),
            id=options["id"],
            rng=options["rng"],
            **comparing,
        )
    if out:
        shared.save_table(rows, out)
    return result
