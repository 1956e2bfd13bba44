"""``gapdecomp mediate``."""

from __future__ import annotations

from typing import Any

import click

import gapdecomp
from gapdecomp.cli import reading, shared, showing


@shared.command("mediate")
@click.argument("formula")
@showing.output
@reading.table
@shared.name_list("--mediator", "One column, or several separated by commas.", required=True)
@shared.covariates_and_vectors
@click.option("--focal", metavar="LEVEL", help="The level of x to code as 1.")
@click.option("--reference", metavar="LEVEL", help="The level of x to code as 0.")
@click.option("--interaction", is_flag=True, help="Let y's slope on each mediator change with x.")
@click.option(
    "--link",
    type=click.Choice(["identity", "logit"]),
    default="identity",
    show_default=True,
    help="The model of y. With logit, effects are differences in probability.",
)
@click.option(
    "--x-values",
    metavar="FROM,TO",
    multiple=True,
    callback=shared.number_list,
    help="With --interaction or --link logit, the two values of a numeric x to compare.",
)
@shared.weights
@shared.cluster
@shared.bootstrap(1000)
@shared.interval
@click.option(
    "--cov-type",
    type=click.Choice(["auto", "nonrobust", "HC0", "HC3"]),
    default="auto",
    show_default=True,
)
@shared.seed
@shared.jobs
def command(**options: Any) -> Any:
    """Split an effect into its direct and indirect parts.

    FORMULA is "y ~ x".
    """
    return gapdecomp.mediate(**options)
