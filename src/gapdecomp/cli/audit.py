"""``gapdecomp audit``."""

from __future__ import annotations

from typing import Any

import click

import gapdecomp
from gapdecomp.cli import reading, shared, showing


@shared.command("audit")
@click.argument("formula")
@showing.output
@reading.table
@shared.covariates_and_vectors
@shared.name_list("--absorb", "Many-level fixed effects.")
@shared.groups
@click.option(
    "--margin-sd", type=float, help="The equivalence margin in pooled SDs. Default: 0.25."
)
@click.option(
    "--margin",
    metavar="M|LOW,HIGH",
    multiple=True,
    callback=shared.number_list,
    help="The margin in score units.",
)
@click.option("--equal-var", is_flag=True, help="Pool the variances, in place of Welch's test.")
@shared.cluster
@shared.bootstrap(0)
@shared.interval
@shared.seed
@shared.jobs
def command(**options: Any) -> Any:
    """Test a score for a group gap, and for equivalence.

    FORMULA is "score | group", or "s1 + s2 | group" for several scores. With "a * b" as the
    group, or many levels and only --reference, every group is compared with the reference.
    """
    return gapdecomp.audit(**options)
