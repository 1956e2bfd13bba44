"""``gapdecomp mediate``."""

from __future__ import annotations

from typing import Any

import click

import gapdecomp
from gapdecomp.cli import shared


@click.command("mediate")
@click.argument("formula")
@shared.output
@shared.table
@click.option(
    "--mediator",
    metavar="NAMES",
    required=True,
    multiple=True,
    callback=shared.comma_list,
    help="One column, or several separated by commas.",
)
@shared.covariates
@shared.embeddings(required=False, purpose="Vectors to add to the covariates")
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
def command(covariates: str | None, embeddings: Any, **options: Any) -> Any:
    """Split an effect into its direct and indirect parts.

    FORMULA is "y ~ x".
    """
    return gapdecomp.mediate(covariates=shared.with_vectors(covariates, embeddings), **options)
