"""The commands for scores and vectors: mediation, dispersion and audits."""

from __future__ import annotations

import inspect
from typing import Any

import click

import gapdecomp
from gapdecomp.cli import reading, shared
from gapdecomp.cli.shared import choice, flag, name_list, repeatable

_ANALYSES = ("regress", "mediate", "erased", "stacked", "tradeoff", "placebo")


@shared.command("mediate")
@shared.formula
@reading.analysis
@name_list("--mediator", "One column, or several separated by commas.", required=True)
@shared.column("--moderator", "Let every path change with it, and compare its values.")
@shared.covariates_and_vectors
@flag("--focal", "The level of x to code as 1.", metavar="LEVEL")
@flag("--reference", "The level of x to code as 0.", metavar="LEVEL")
@flag(
    "--interaction/--no-interaction",
    "List both versions of each effect; or assume, as Baron and Kenny do, that y's slope on a "
    "mediator does not change with x. Default: it may.",
    default=None,
)
@choice("--link", ["identity", "logit"], "With logit, effects are differences in probability.")
@repeatable(
    "--x-values",
    "FROM,TO",
    shared.numbers,
    "With --interaction or --link logit, the two values of a numeric x to compare.",
)
@shared.weights
@shared.cluster
@shared.bootstrap(1000)
@shared.interval
@choice("--cov-type", ["auto", "nonrobust", "HC0", "HC3"], "The analytic errors; auto is HC3.")
@shared.seed
@shared.jobs
def mediate(**options: Any) -> Any:
    """Split an effect into its direct and indirect parts.

    FORMULA is "y ~ x".
    """
    return gapdecomp.mediate(**options)


@shared.command("dispersion")
@reading.analysis
@shared.embeddings(required=True)
@shared.group
@name_list("--attributes", "Binary columns, separated by commas.", required=True)
@shared.groups
@shared.cluster
@choice("--statistic", ["mean", "median"], "Of the similarities within a cell.")
@flag("--quantile", "The floor's quantile.", default=0.1)
@choice("--floors", ["held_out", "in_sample"], "Whether an image is left out of its centroid.")
@flag("--min-cell", "An attribute with fewer images in a group is left out.", default=10)
@flag("--typicality", "A table with the columns attribute and typicality.", metavar="FILE")
@choice("--analysis", _ANALYSES, "What to do with the per-attribute table.")
@flag("--formula", "For regress. Default: 'similarity_gap ~ typicality'.")
@flag("--cov-type", "Default: two_way, which alone allows for the people whom attributes share.")
@flag("--centroid", "For mediate. Default: pooled.", type=click.Choice(["pooled", "balanced"]))
@flag(
    "--resample",
    "For mediate and erased. Default: neither, but draws from the two-way errors.",
    type=click.Choice(["attributes", "images"]),
)
@flag("--bootstrap", "For mediate and erased. Default: 1000.", type=int)
@flag("--shuffles", "For placebo. Default: 200.", type=int)
@shared.table_out("Save the per-attribute table")
@shared.seed
@shared.jobs
def dispersion(analysis: str, typicality: str | None, out: str | None, **options: Any) -> Any:
    """Relate how alike each group's images are to how typical an attribute is of the group."""
    from gapdecomp.inputs.frames import column

    workers = shared.given(options, "n_jobs", "progress")
    given = shared.given(
        options, "formula", "cov_type", "centroid", "resample", "bootstrap", "shuffles"
    )
    accepted = inspect.signature(getattr(gapdecomp.Dispersion, analysis)).parameters
    if unused := [name.replace("_", "-") for name in given if name not in accepted]:
        raise click.UsageError(f"--{unused[0]} does not apply to --analysis {analysis}.")
    if typicality is not None:
        norms = reading.other_table(typicality)
        names = column(norms, "attribute").astype(str)
        options["typicality"] = column(norms, "typicality").set_axis(names)
    result = gapdecomp.dispersion(**options)
    if out:
        shared.save_table(result.table, out)
    if "n_jobs" in accepted:
        given |= {"rng": options["rng"], **workers}
    return result if analysis == "regress" and not given else getattr(result, analysis)(**given)


@shared.command("decompose-recall")
@reading.analysis
@shared.group
@repeatable(
    "--score scores",
    "CLASS=COLUMN",
    shared.single_assignments,
    "A 0/1 column and its column of scores. Repeat it for each class.",
    required=True,
)
@flag("--threshold", "Default: at each class's true prevalence.", type=float)
@shared.groups
@shared.cluster
@shared.bootstrap(1000)
@shared.seed
@shared.jobs
def decompose_recall(**options: Any) -> Any:
    """Split recall gaps into the location, the spread and the shape of the scores."""
    return gapdecomp.decompose_recall(**options)


@shared.command("audit")
@shared.formula
@reading.analysis
@shared.covariates_and_vectors
@name_list("--absorb", "Many-level fixed effects.")
@shared.groups
@flag("--margin-sd", "The equivalence margin in pooled SDs. Default: 0.25.", type=float)
@repeatable("--margin", "M|LOW,HIGH", shared.numbers, "The margin in score units.")
@flag("--equal-var", "Pool the variances, in place of Welch's test.", is_flag=True)
@shared.cluster
@shared.sampling
@shared.bootstrap(0)
@shared.interval
@shared.seed
@shared.jobs
def audit(**options: Any) -> Any:
    """Test a score for a group gap, and for equivalence.

    FORMULA is "score | group", or "s1 + s2 | group" for several scores. With "a * b" as the
    group, or many levels and only --reference, every group is compared with the reference.
    """
    return gapdecomp.audit(**options)
