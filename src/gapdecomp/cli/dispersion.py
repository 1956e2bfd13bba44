"""``gapdecomp dispersion``."""

from __future__ import annotations

from typing import Any

import click

import gapdecomp
from gapdecomp.cli import reading, shared, showing

_ANALYSES = ("regress", "mediate", "erased", "stacked", "tradeoff", "placebo")


@shared.command("dispersion")
@showing.output
@reading.table
@shared.embeddings(required=True)
@shared.group
@shared.name_list("--attributes", "Binary columns, separated by commas.", required=True)
@shared.groups
@shared.cluster
@click.option(
    "--statistic", type=click.Choice(["mean", "median"]), default="mean", show_default=True
)
@click.option(
    "--quantile", type=float, default=0.1, show_default=True, help="The floor's quantile."
)
@click.option(
    "--floors", type=click.Choice(["held_out", "in_sample"]), default="held_out", show_default=True
)
@click.option("--min-cell", type=int, default=10, show_default=True)
@click.option(
    "--typicality", metavar="FILE", help="A table with the columns attribute and typicality."
)
@click.option("--analysis", type=click.Choice(_ANALYSES), default="regress", show_default=True)
@click.option("--formula", help="For regress. Default: 'similarity_gap ~ typicality'.")
@click.option(
    "--cov-type",
    type=click.Choice(["two_way", "nonrobust", "HC0", "HC3", "cluster"]),
    help="Default: two_way, which allows for the people whom attributes share. The others do not; "
    "stacked and tradeoff take cluster (by attribute), and the other analyses the rest.",
)
@click.option(
    "--centroid", type=click.Choice(["pooled", "balanced"]), help="For mediate. Default: pooled."
)
@click.option(
    "--resample",
    type=click.Choice(["attributes", "images"]),
    help="For mediate and erased. Default: neither, but draws from the two-way errors.",
)
@click.option("--bootstrap", type=int, help="For mediate and erased. Default: 1000.")
@click.option("--shuffles", type=int, help="For placebo. Default: 200.")
@click.option(
    "--shuffle",
    type=click.Choice(["people", "within"]),
    help="For placebo: once for all attributes, or within each. Default: people.",
)
@shared.table_out("Save the per-attribute table")
@shared.seed
@shared.jobs
def command(
    analysis: str,
    typicality: str | None,
    out: str | None,
    n_jobs: int | None,
    progress: bool,
    **options: Any,
) -> Any:
    """Relate how alike each group's images are to how typical an attribute is of the group."""
    import inspect

    from gapdecomp.inputs.frames import column

    flags = ("formula", "cov_type", "centroid", "resample", "bootstrap", "shuffles", "shuffle")
    given = {name: value for name in flags if (value := options.pop(name)) is not None}
    accepted = inspect.signature(getattr(gapdecomp.Dispersion, analysis)).parameters
    if unused := [name for name in given if name not in accepted]:
        raise click.UsageError(
            f"--{unused[0].replace('_', '-')} does not apply to --analysis {analysis}."
        )
    if typicality is not None:
        norms = reading.other_table(typicality)
        options["typicality"] = column(norms, "typicality").set_axis(
            column(norms, "attribute").astype(str)
        )
    result = gapdecomp.dispersion(**options)
    if out:
        shared.save_table(result.table, out)
    if "n_jobs" in accepted:
        given |= {"rng": options["rng"], "n_jobs": n_jobs, "progress": progress}
    return result if analysis == "regress" and not given else getattr(result, analysis)(**given)
