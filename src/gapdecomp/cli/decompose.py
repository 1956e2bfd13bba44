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
@click.option(
    "--sensitivity",
    is_flag=True,
    help="Bound the components against an unmeasured setting. Files and --format get the bounds.",
)
@click.option(
    "--cf-y", type=float, help="Its share of the outcome's residual variance. Default: 0.03."
)
@click.option("--cf-d", type=float, help="Its strength in the model of the class. Default: 0.03.")
@click.option("--rho", type=float, help="How well its two effects line up. Default: 1, the worst.")
@shared.name_list("--benchmark", "Covariates whose measured strength to show beside it.")
def command(all_groups: bool, sensitivity: bool, **options: Any) -> Any:
    """Split a group gap into baseline, prevalence, effect and selection.

    FORMULA is "outcome ~ treatment | group". A treatment in three or more words, or C(treatment),
    makes each level a class, and "gender * race" crosses groups. TABLE is a CSV, Excel, JSON,
    Parquet, Feather, Stata, SPSS or SAS file, or - for standard input.
    """
    given = {name: options.pop(name) for name in ("cf_y", "cf_d", "rho", "benchmark")}
    scenario = {name: value for name, value in given.items() if value is not None}
    output = click.get_current_context().params
    if scenario and not sensitivity:
        raise click.UsageError("--cf-y, --cf-d, --rho and --benchmark need --sensitivity.")
    if sensitivity and output["plot_kind"]:
        raise click.UsageError("With --sensitivity, --plot draws the bounds: drop --plot-kind.")
    if all_groups and options.pop("focal") is not None:
        raise click.UsageError("--all-groups compares every group, so it takes no --focal.")
    result = (gapdecomp.decompose_groups if all_groups else gapdecomp.decompose)(**options)
    if not sensitivity:
        return result
    bounds = result.sensitivity(**scenario, n_jobs=options["n_jobs"])
    if output["kind"] == "text":
        click.echo(f"{result.summary(level=output['level'])}\n\n")
    return bounds
