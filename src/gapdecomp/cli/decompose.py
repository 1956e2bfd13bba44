"""``gapdecomp decompose``."""

from __future__ import annotations

from typing import Any

import click

import gapdecomp
from gapdecomp.cli import reading, shared, showing


@shared.command("decompose")
@click.argument("formula")
@showing.output
@reading.table
@shared.covariates_and_vectors
@shared.term_list(
    "--settings",
    "Columns read off the image, or kinds of the class: splits the recall gap by them.",
)
@click.option(
    "--plot-kind",
    type=click.Choice(["components", "waterfall", "overlap", "settings", "drivers"]),
    help="What --plot draws. Default: settings if there are any, or else components.",
)
@shared.groups
@shared.untreated
@shared.untreated_outcome
@shared.correct_value
@click.option(
    "--subtypes", metavar="COLUMN", help="Kinds of the class; see the report or the JSON."
)
@shared.term_list("--conditional-on", "Variables to hold fixed.")
@click.option(
    "--method", type=click.Choice(["crossfit", "parametric"]), default="crossfit", show_default=True
)
@shared.search
@click.option(
    "--nuisance", metavar="FILE", help="Your own propensity, untreated and treated predictions."
)
@click.option("--folds", type=int, default=5, show_default=True)
@click.option(
    "--repeats", type=int, default=1, show_default=True, help="Splits into folds to average over."
)
@shared.weights
@shared.cluster
@shared.cluster_errors
@click.option(
    "--trim",
    metavar="P[,P]",
    default=["0"],
    multiple=True,
    callback=shared.number_list,
    help="Leave out extreme propensities.",
)
@click.option(
    "--clip",
    metavar="P",
    default="auto",
    callback=shared.numbers,
    show_default=True,
    help="Bound propensities.",
)
@shared.bootstrap(0)
@shared.interval
@click.option(
    "--refit/--no-refit", default=None, help="Refit the models in each draw. Default: where quick."
)
@shared.seed
@shared.jobs
def command(nuisance: str | None, refit: bool | None, **options: Any) -> Any:
    """Split a group gap into baseline, prevalence, effect and selection.

    FORMULA is "outcome ~ treatment | group". TABLE is a CSV, Excel, JSON, Parquet, Feather, Stata,
    SPSS or SAS file, or - for standard input.
    """
    return gapdecomp.decompose(
        nuisance=reading.other_table(nuisance) if nuisance else None,
        refit="auto" if refit is None else refit,
        **options,
    )
