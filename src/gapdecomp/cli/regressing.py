"""The commands for scores and vectors: mediation, dispersion and audits."""

import inspect
from typing import Any

import click

import gapdecomp
from gapdecomp.cli import reading, shared
from gapdecomp.cli.shared import choice, flag, name_list, number_list

_ANALYSES = ("regress", "mediate", "erased", "stacked", "tradeoff", "placebo")


@shared.command(
    "--covariates --cluster --report",
    '"correct ~ gender" results.csv --mediator cooking',
)
@reading.analysis_by_formula
@name_list("--mediator", "One column, or several separated by commas.", required=True)
@shared.column("--moderator", "Let every path change with it, and compare its values.")
@shared.covariates_and_vectors
@shared.level("--focal", "The level of x to code as 1.")
@shared.level("--reference", "The level of x to code as 0.")
@flag(
    "--interaction/--no-interaction",
    "List both versions of each effect; or assume, as Baron and Kenny do, that y's slope on a "
    "mediator does not change with x. Default: it may.",
    default=None,
)
@choice("--link", ["identity", "logit"], "With logit, effects are differences in probability.")
@number_list(
    "--x-values",
    "FROM,TO",
    "With --interaction or --link logit, the two values of a numeric x to compare.",
)
@shared.weights
@shared.bootstrap(1000)
@choice("--cov-type", ["auto", "nonrobust", "HC0", "HC3"], "The analytic errors; auto is HC3.")
@shared.inference
def mediate(**options: Any) -> Any:
    """Split an effect into its direct and indirect parts.

    FORMULA is "y ~ x".
    """
    return gapdecomp.mediate(**options)


@shared.command(
    "--cluster --report",
    "faces.csv --embeddings faces.npz --group gender\n"
    "--attributes hat,glasses,smiling,beard,earrings --cluster person",
)
@reading.analysis
@shared.embeddings(required=True)
@shared.two_groups
@name_list("--attributes", "Binary columns, separated by commas.", required=True)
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
@shared.inference
def dispersion(analysis: str, typicality: str | None, out: str | None, **options: Any) -> Any:
    """Test whether images that defy a stereotype lie further apart."""
    from gapdecomp.inputs.frames import column

    n_jobs = options.pop("n_jobs")
    of_analyses = ("formula", "cov_type", "centroid", "resample", "bootstrap", "shuffles")
    given = shared.given(options, *of_analyses)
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
        given |= {"n_jobs": n_jobs, "progress": options["progress"]}
    return result if analysis == "regress" and not given else getattr(result, analysis)(**given)


@shared.command(
    "--threshold --cluster --report",
    "predictions.csv --group gender\n--score cooking=score --threshold 0.5",
)
@reading.analysis
@shared.two_groups
@shared.mapping(
    "--score scores",
    "CLASS=COLUMN",
    "A 0/1 column and its column of scores. Repeat it for each class.",
    required=True,
)
@flag("--threshold", "Default: at each class's true prevalence.", type=float)
@flag("--bootstrap", "Bootstrap draws.", default=1000)
@shared.inference
def decompose_recall(**options: Any) -> Any:
    """Split a recall gap into the scores' location, spread and shape."""
    return gapdecomp.decompose_recall(**options)


@shared.command(
    "--margin --covariates --cluster --report",
    '"correct | gender" results.csv --margin 0.05',
)
@reading.analysis_by_formula
@shared.covariates_and_vectors
@name_list("--absorb", "Many-level fixed effects.")
@shared.groups
@flag("--margin-sd", "The equivalence margin in pooled SDs. Default: 0.25.", type=float)
@number_list("--margin", "M|LOW,HIGH", "The margin in score units.")
@flag("--equal-var", "Pool the variances, in place of Welch's test.", is_flag=True)
@shared.sampling
@shared.bootstrap(0)
@shared.inference
def audit(**options: Any) -> Any:
    """Test a score for a gap, and for equivalence.

    FORMULA is "score | group", or "a + b | group" for several scores.
    """
    return gapdecomp.audit(**options)
