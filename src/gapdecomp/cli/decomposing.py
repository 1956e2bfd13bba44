"""The commands that decompose: one model, several models, or many classes."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

import gapdecomp
from gapdecomp.cli import reading, shared
from gapdecomp.cli.shared import choice, flag, name_list, repeatable
from gapdecomp.errors import GapDecompError, GapDecompWarning

_OUTCOMES = re.compile(r"((?:`[^`]*`|[^`~])*)(~.*)", re.DOTALL)
_SETTINGS_FIRST = "Default: settings if there are any, or else components."
_TABLE_FILES = (".txt", ".html", ".tex", ".docx", ".json", ".csv", ".tsv")

_fitting = shared.stack(
    shared.covariates_and_vectors,
    shared.settings,
    shared.groups,
    shared.untreated,
    shared.untreated_outcome,
    shared.correct_value,
    flag("--min-cell", "With fewer rows, a class is pooled, and a group left out.", default=10),
    shared.term_list("--conditional-on", "Variables to hold fixed."),
    choice("--method", ["crossfit", "parametric"], "How the annotations' models are fitted."),
    shared.search,
    flag("--folds", default=5, hidden=True),
    flag("--repeats", default=1, hidden=True),
    shared.weights,
    shared.cluster,
    repeatable("--trim", "P[,P]", shared.numbers, "Leave out extreme propensities.", default=["0"]),
    repeatable("--clip", "P", shared.numbers, "Bound propensities.", default=["auto"]),
    shared.bootstrap(0),
    shared.interval,
    click.option(
        "--refit/--no-refit",
        help="Refit the models in each draw. Default: where quick.",
        default=None,
        callback=lambda _context, _parameter, wanted: "auto" if wanted is None else wanted,
    ),
    shared.seed,
    shared.jobs,
)
_several = shared.stack(
    shared.formula,
    reading.shown,
    click.argument("tables", nargs=-1, required=True),
    name_list("--names", "What to call each model. Default: its file or column."),
    reading.hints,
    _fitting,
)


@shared.command("decompose")
@shared.formula
@reading.analysis
@_fitting
@shared.sampling
@flag("--nuisance", "Your own propensity, untreated and treated predictions.", metavar="FILE")
@reading.plot_kind(
    *("components", "waterfall", "overlap", "settings", "drivers", "classes", "rates", "total"),
    help="What --plot draws: classes and rates need many classes, and total needs --all-groups. "
    + _SETTINGS_FIRST,
)
@flag("--all-groups", "Compare every group with the reference.", is_flag=True)
@flag(
    "--sensitivity",
    "Bound the components against an unmeasured setting. Files and --format get the bounds.",
    is_flag=True,
)
@flag("--cf-y", "Its share of the outcome's residual variance. Default: 0.03.", type=float)
@flag("--cf-d", "Its strength in the model of the class. Default: 0.03.", type=float)
@flag("--rho", "How well its two effects line up. Default: 1, the worst.", type=float)
@name_list("--benchmark", "Covariates whose measured strength to show beside it.")
@flag("--group-error", "Bound them against this share of wrong groups instead.", type=float)
def decompose(all_groups: bool, sensitivity: bool, nuisance: str | None, **options: Any) -> Any:
    """Split a group gap into baseline, prevalence, effect and selection.

    FORMULA is "outcome ~ treatment | group". A treatment in three or more words, or C(treatment),
    makes each level a class, and "gender * race" crosses groups. TABLE is a CSV, Excel, JSON,
    Parquet, Feather, Stata, SPSS or SAS file, or - for standard input.
    """
    scenario = shared.given(options, "cf_y", "cf_d", "rho", "benchmark", "group_error")
    output = click.get_current_context().params
    sensitivity = sensitivity or "group_error" in scenario
    if all_groups and "group_error" in scenario:
        raise click.UsageError("--group-error is for two groups, so it takes no --all-groups.")
    if scenario and not sensitivity:
        raise click.UsageError("--cf-y, --cf-d, --rho and --benchmark need --sensitivity.")
    if sensitivity and output["plot_kind"]:
        raise click.UsageError("With --sensitivity, --plot draws the bounds: drop --plot-kind.")
    if all_groups and options.pop("focal") is not None:
        raise click.UsageError("--all-groups compares every group, so it takes no --focal.")
    if nuisance is not None:
        options["nuisance"] = reading.other_table(nuisance)
    result = (gapdecomp.decompose_groups if all_groups else gapdecomp.decompose)(**options)
    if not sensitivity:
        return result
    bounds = result.sensitivity(**scenario, n_jobs=options["n_jobs"])
    if output["form"] == "text":
        click.echo(f"{result.summary(level=output['level'])}\n\n")
    return bounds


@shared.command("compare")
@_several
@reading.plot_kind("components", "groups", "settings", help=f"What --plot draws. {_SETTINGS_FIRST}")
def compare(**options: Any) -> Any:
    """Test how a gap changes between models, on the same images.

    Give several TABLES with one FORMULA, "outcome ~ treatment | group", or one table with an
    outcome for each model: "before + after ~ treatment | group". Each model is set against the
    first. The rows of different files are matched by --id.
    """
    return gapdecomp.compare(_each_model(fewest=2, **options))


@shared.command("table")
@_several
@flag("--changes", "Add a column for each model minus the first.", is_flag=True)
@flag("--stars", "Mark p-values under 0.05, 0.01 and 0.001.", is_flag=True)
@repeatable("--labels", "TERM=TEXT", shared.single_assignments, "What to print for a term.")
@flag("--digits", "Decimals. Default: enough for the smallest error.", type=int)
@flag("--out", f"Save the table ({', '.join(_TABLE_FILES)}).", type=shared.Output(*_TABLE_FILES))
def table(changes: bool, out: str | None, **options: Any) -> Any:
    """Set several models' decompositions side by side, for a paper.

    Give several TABLES with one FORMULA, "outcome ~ treatment | group", or one table with an
    outcome for each model: "clip + siglip ~ treatment | group".
    """
    layout = shared.given(options, "stars", "labels", "digits")
    results = _each_model(fewest=2 if changes else 1, **options)
    first, *later = results
    with _quietly():
        for name in later if changes else ():
            pair = {first: results[first], name: results[name]}
            results[f"{name} - {first}"] = gapdecomp.compare(pair)
    result = gapdecomp.table(results, **layout)
    if out:
        result.save(out, level=click.get_current_context().params["level"])
    return result


def _each_model(
    formula: str, tables: Sequence[str], names: list[str] | None, fewest: int, **options: Any
) -> dict[str, Any]:
    """A decomposition for each file and each of the outcomes that are joined by +, by name."""
    from gapdecomp.inputs.formula import parse

    parts = _OUTCOMES.fullmatch(formula)
    if parts is None:
        raise click.UsageError('FORMULA is "outcome ~ class | group", or "a + b ~ class | group".')
    hints = reading.pop_hints(options)
    frames = [reading.main_table(path, hints) for path in tables]
    outcomes = list(parse(parts[1], "outcome + outcome", frames[0].columns).left)
    models = [(f"`{outcome}` {parts[2]}", frame) for frame in frames for outcome in outcomes]
    if len(models) < fewest:
        raise click.UsageError('Give several files, or several outcomes: "a + b ~ class | group".')
    names = names or _model_names(tables, outcomes)
    if len(set(names)) != len(names) or len(names) != len(models):
        raise click.UsageError(f"--names needs {len(models)} different names, one for each model.")
    lists = [value for value in options.values() if isinstance(value, list)]
    by_id = any(hasattr(item, "ids") for items in lists for item in items)
    if len(frames) == 1 and options["id"] not in frames[0] and not by_id:
        frames[0].index.name = options["id"]  # within one file, a row's number identifies it

    results = {}
    for name, model in zip(names, models, strict=True):
        try:
            with _quietly():
                results[name] = gapdecomp.decompose(*model, **options)
        except GapDecompError as error:
            raise type(error)(f"{name}: {error}") from None
    return results


def _quietly() -> warnings.catch_warnings[None]:
    """For a result whose warnings ``compare`` or ``table`` will issue, with its name."""
    return warnings.catch_warnings(action="ignore", category=GapDecompWarning)


def _model_names(tables: Sequence[str], outcomes: list[str]) -> list[str]:
    if len(tables) == 1:
        return outcomes
    files = [Path(path.removesuffix(".gz")).stem for path in tables]
    if len(set(files)) < len(files):
        files = list(tables)
    if len(outcomes) == 1:
        return files
    return [f"{file} {outcome}" for file in files for outcome in outcomes]


def _untreated(context: Any, parameter: Any, texts: tuple[str, ...]) -> Any:
    if len(texts) == 1 and "=" not in texts[0]:
        return texts[0]
    items = [item for text in texts for item in text.split(",")]
    return shared.single_assignments(context, parameter, items)


@shared.command("screen")
@reading.analysis
@name_list("--classes", "Binary columns, separated by commas.", required=True)
@shared.group
@name_list("--outcomes", "One column, one per class, or a pattern such as 'correct_{}'.")
@shared.covariates_and_vectors
@shared.settings
@shared.groups
@repeatable("--untreated", "[CLASS=]LEVEL", _untreated, "The level for no class, in all or in one.")
@shared.untreated_outcome
@shared.correct_value
@shared.search
@shared.cluster
@shared.sampling
@flag("--power", "The power that makes a gap detectable.", default=0.8)
@choice("--adjust", ["holm", "bh", "none"], "The allowance for many tests.")
@flag("--min-cell", "Fewer images in a cell is too thin.", default=50)
@flag("--accuracy", "Assumed where there is no outcome.", default=0.5)
@shared.table_out("Save the counts and detectable gaps")
@shared.seed
@shared.jobs
def screen(outcomes: list[str] | None, out: str | None, **options: Any) -> Any:
    """Find the classes with enough images for a decomposition, and decompose them.

    --group may cross columns: "gender * race".
    """
    named = outcomes[0] if outcomes and len(outcomes) == 1 else outcomes
    result = gapdecomp.screen(outcomes=named, **options)
    if out:
        shared.save_table(result.table, out)
    return result


@shared.command("sample-to-check")
@reading.table
@flag("--size", "How many rows to check.", type=int, required=True)
@name_list("--by", "Best the guessed group, the class and whether the answer was right.")
@shared.id_column
@shared.table_out("Save the rows")
@shared.seed
def sample_to_check(out: str | None, id: str, **options: Any) -> None:
    """Draw the rows whose guessed group someone should check, with their probabilities."""
    shared.save_table(gapdecomp.sample_to_check(**options), out)
