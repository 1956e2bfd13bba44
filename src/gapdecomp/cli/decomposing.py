"""The options of every command that fits a decomposition."""

from __future__ import annotations

import functools
from typing import Any

import click

from gapdecomp.cli import reading, shared


def options(function: shared.Command) -> shared.Command:
    """Add the options, and pass them to the command as ``decompose`` takes them."""

    @shared.covariates_and_vectors
    @shared.settings
    @shared.groups
    @shared.untreated
    @shared.untreated_outcome
    @shared.correct_value
    @click.option(
        "--min-cell",
        type=int,
        default=10,
        show_default=True,
        help="With fewer rows, one of many classes is pooled, and one of many groups left out.",
    )
    @shared.term_list("--conditional-on", "Variables to hold fixed.")
    @click.option(
        "--method",
        type=click.Choice(["crossfit", "parametric"]),
        default="crossfit",
        show_default=True,
    )
    @shared.search
    @click.option(
        "--nuisance", metavar="FILE", help="Your own propensity, untreated and treated predictions."
    )
    @click.option("--folds", type=int, default=5, show_default=True)
    @click.option(
        "--repeats",
        type=int,
        default=1,
        show_default=True,
        help="Splits into folds to average over.",
    )
    @shared.weights
    @shared.cluster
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
        "--refit/--no-refit",
        default=None,
        help="Refit the models in each draw. Default: where quick.",
    )
    @click.option(
        "--refit-exact",
        is_flag=True,
        help="Refit each draw to full precision, not to a thousandth of a standard error.",
    )
    @shared.seed
    @shared.jobs
    @functools.wraps(function)
    def fitting(nuisance: str | None, refit: bool | None, refit_exact: bool, **given: Any) -> Any:
        if refit_exact and refit is False:
            raise click.UsageError("--refit-exact cannot be combined with --no-refit.")
        return function(
            nuisance=reading.other_table(nuisance) if nuisance else None,
            refit="exact" if refit_exact else "auto" if refit is None else refit,
            **given,
        )

    return fitting
