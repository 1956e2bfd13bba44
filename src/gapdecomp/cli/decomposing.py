"""The commands that decompose: one model, several models, or many classes."""

import re
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

import gapdecomp
from gapdecomp.cli import reading, shared
from gapdecomp.cli.shared import choice, flag, name_list, number_list, repeatable
from gapdecomp.errors import DataError, GapDecompError, GapDecompWarning, listing

_OUTCOMES = re.compile(r"((?:`[^`]*`|[^`~])*)(~.*)", re.DOTALL)
_SETTINGS_FIRST = "Default: settings with --settings, or else components."
_DEMO = """In these simulated photos, 30% of men's cooking is outdoors and 2% of women's.
The classifier often misses outdoor cooking. Can its vectors alone show that?

    df, features = gapdecomp.datasets.simulate_cooking(20_000, vectors=True)
    gapdecomp.decompose("correct ~ cooking | gender", df, covariates=features)
"""
_TABLE_FILES = (".txt", ".html", ".tex", ".docx", ".json", ".csv", ".tsv")
# For a result whose warnings ``compare`` or ``table`` will issue, with its name.
_quietly = partial(warnings.catch_warnings, action="ignore", category=GapDecompWarning)

_decomposing = shared.stack(
    shared.covariates_and_vectors,
    shared.settings,
    shared.groups,
    flag("--untreated-outcome", "Give 1 to count only misses of the class.", type=float),
    shared.correct_value,
    flag("--search/--no-search", "Add the steps and products that models miss.", default=True),
    shared.inference,
)
_fitting = shared.stack(
    _decomposing,
    shared.untreated,
    flag("--min-cell", "With fewer rows, a class is pooled, and a group left out.", default=10),
    shared.term_list("--conditional-on", "Variables to hold fixed."),
    choice("--method", ["crossfit", "parametric"], "How the annotations' models are fitted."),
    shared.weights,
    number_list("--trim", "P[,P]", "Leave out extreme propensities.", default=["0"]),
    number_list("--clip", "P", "Bound propensities.", default=["auto"]),
    shared.bootstrap(0),
    click.option(
        "--refit/--no-refit",
        help="Refit the models in each draw. Default: where quick.",
        default=None,
        callback=lambda _context, _parameter, wanted: "auto" if wanted is None else wanted,
    ),
)
_several = shared.stack(
    shared.formula,
    reading.shown,
    click.argument("tables", nargs=-1, required=True),
    name_list("--names", "What to call each model. Default: its file or column."),
    reading.hints,
    _fitting,
)


@shared.command("--report", "--report gap.html")
@flag("--report", "Save a self-contained HTML report.", type=shared.Output())
def demo(report: str | None) -> None:
    """Decompose a gap in simulated images, with no downloads."""
    df, features = gapdecomp.datasets.simulate_cooking(20_000, vectors=True)
    result = gapdecomp.decompose("correct ~ cooking | gender", df, covariates=features)
    click.echo(f"{_DEMO}\n{result.summary()}")
    if report:
        result.report(report)


@shared.command(
    "--images --id --prompt --concept --model --covariates --cluster --report",
    '"correct ~ cooking | gender" labels.csv --images photos\n'
    '--prompt "1=a person cooking" --prompt "0=a person cleaning"',
)
@reading.analysis_by_formula
@flag("--images", "Photos to embed, as the covariates.", metavar="FOLDER")
@shared.prompts("--prompt prompts", "CLASS=TEXT", "Make the outcome zero-shot.")
@shared.prompts("--concept concepts", "NAME=TEXT", "Add a setting, by its prompt.")
@flag("--model", "The model that embeds them. Default: as in embed.")
@flag("--store", "Where to keep their vectors. Default: the folder's name plus -vectors.")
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
    """Split a gap into baseline, prevalence, effect and selection.

    FORMULA is "outcome ~ class | group", and TABLE has a row for each image.
    """
    shared.needs("--prompt --concept --model --store", "--images")
    shared.needs("--cf-y --cf-d --rho --benchmark", "--sensitivity --group-error")
    shared.excludes("--images", "--embeddings")
    shared.excludes("--all-groups", "--focal --group-error")
    shared.excludes("--sensitivity --group-error", "--plot-kind")
    scenario = shared.given(options, "cf_y", "cf_d", "rho", "benchmark", "group_error")
    photos = shared.given(options, "images", "prompts", "concepts", "model", "store")
    if "images" in photos:
        options |= _from_photos(options, photos)
    if all_groups:
        del options["focal"]
    if nuisance is not None:
        options["nuisance"] = reading.other_table(nuisance)
    result = (gapdecomp.decompose_groups if all_groups else gapdecomp.decompose)(**options)
    if not (sensitivity or scenario):
        return result
    bounds = result.sensitivity(**scenario, n_jobs=options["n_jobs"])
    output = click.get_current_context().params
    if output["form"] == "text":
        reading.show(result.summary(level=output["level"]))
        click.echo("\n")
    return bounds


def _from_photos(options: dict[str, Any], photos: dict[str, Any]) -> dict[str, Any]:
    """The table, with any outcome from the prompts; and its photos' vectors and concept scores."""
    import pandas as pd

    from gapdecomp.embed.images import find
    from gapdecomp.embed.scores import outcome_table
    from gapdecomp.inputs import ids, terms
    from gapdecomp.inputs.frames import column, column_hint, has_column

    images, prompts, model = photos["images"], photos["prompts"], photos.get("model")
    data, id, shape = options["data"], options["id"], "outcome ~ class | group"
    names = terms.parse(options["formula"], shape, data.columns, classes=True, crossed=True)
    (outcome,), (truth,) = names.left, names.right
    for name in (truth, *terms.crossed_names(names.group, data.columns)):
        column(data, name)  # a mistake shows before the slow step
    if bool(prompts) == (outcome in data):
        raise click.UsageError(
            f"The outcome {outcome!r} comes either from TABLE, or from a --prompt for each "
            f"value of {truth!r}. You gave {'both' if prompts else 'neither'}."
        )
    if not has_column(data, id):
        raise DataError(f"Name the column of file names with --id.{column_hint(id, data)}")
    wanted, files = column(data, id), pd.Series(find(images), dtype=object)
    id, found = wanted.name, ids.find(wanted, files.index)
    if (found < 0).all():
        which = ids.unmatched(wanted, found, files.index)
        raise DataError(f"No value of {id!r} is a path within {images}: {which}.")
    store = photos.get("store") or f"{Path(images).resolve().name}-vectors"
    encoder = gapdecomp.embed.Encoder(model) if model else gapdecomp.embed.Encoder()
    named = files.iloc[found[found >= 0]].to_dict()
    vectors = encoder.images(named, out=store, progress=options["progress"])
    click.echo(f"{store}: {len(vectors):,} vectors, kept for the next run.", err=True)
    lacking = vectors.rows_of(wanted) < 0
    if lost := list(wanted[lacking]):
        message = f"Left out {len(lost):,} of {len(data):,} rows with no photo: {listing(lost, 3)}."
        warnings.warn(message, GapDecompWarning, stacklevel=1)
    data = data[~lacking]
    if prompts:
        given = {"truth": truth, "id": id, "encoder": encoder, "concepts": {}}
        scored = outcome_table(vectors, data.filter([id, truth]), prompts=prompts, **given)
        data = data.assign(**{outcome: scored["correct"].array})
    scores = None
    if concepts := photos["concepts"]:
        how = {"remove": prompts or None, "encoder": encoder}
        scores = gapdecomp.embed.concept_scores(vectors, concepts, **how).rename_axis(id)
    settings = [own for own in (options["settings"], scores, vectors) if own is not None]
    return {"data": data, "settings": settings}


@shared.command(
    "--names --covariates --cluster --report",
    '"correct + fixed ~ cooking | gender" results.csv',
)
@_several
@reading.plot_kind("components", "groups", "settings", help=f"What --plot draws. {_SETTINGS_FIRST}")
def compare(**options: Any) -> Any:
    """Test how a gap changes between models, on the same images.

    Give an outcome for each model in FORMULA, or a table for each, matched by --id.
    """
    return gapdecomp.compare(_each_model(fewest=2, **options))


@shared.command(
    "--changes --stars --covariates --out",
    '"correct + fixed ~ cooking | gender" results.csv\n--changes --out table.tex',
)
@_several
@flag("--changes", "Add a column for each model minus the first.", is_flag=True)
@flag("--stars", "Mark p-values under 0.05, 0.01 and 0.001.", is_flag=True)
@shared.mapping("--labels", "TERM=TEXT", "What to print for a term.")
@flag("--digits", "Decimals. Default: enough for the smallest error.", type=int)
@flag("--out", f"Save the table ({', '.join(_TABLE_FILES)}).", type=shared.Output(*_TABLE_FILES))
def table(changes: bool, out: str | None, **options: Any) -> Any:
    """Set decompositions side by side, for a paper.

    Give an outcome for each model in FORMULA, or a table for each, matched by --id.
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
    from gapdecomp.inputs.terms import parse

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


@shared.command(
    "--outcomes --covariates --cluster --report",
    "results.csv --classes cooking,kitchen --group gender\n--outcomes correct",
)
@reading.analysis
@name_list("--classes", "Binary columns, separated by commas.", required=True)
@shared.group
@name_list("--outcomes", "One column, one per class, or a pattern such as 'correct_{}'.")
@_decomposing
@repeatable("--untreated", "[CLASS=]LEVEL", "The level for no class, in all or in one.", _untreated)
@shared.sampling
@flag("--power", "The power that makes a gap detectable.", default=0.8)
@choice("--adjust", ["holm", "bh", "none"], "The allowance for many tests.")
@flag("--min-cell", "Fewer images in a cell is too thin.", default=50)
@flag("--accuracy", "Assumed where there is no outcome.", default=0.5)
@shared.table_out("Save the counts and detectable gaps")
def screen(outcomes: list[str] | None, out: str | None, **options: Any) -> Any:
    """Find the classes with enough images, and decompose them."""
    named = outcomes[0] if outcomes and len(outcomes) == 1 else outcomes
    result = gapdecomp.screen(outcomes=named, **options)
    if out:
        shared.save_table(result.table, out)
    return result


@shared.command(
    "--by --out",
    "results.csv --size 400\n--by gender,cooking,correct --out to_check.csv",
)
@reading.table
@flag("--size", "How many rows to check.", type=int, required=True)
@name_list("--by", "Best the guessed group, the class and whether the answer was right.")
@shared.id_column
@shared.table_out("Save the rows")
@shared.seed
def sample_to_check(out: str | None, id: str, **options: Any) -> None:
    """Draw the rows whose guessed group someone should check."""
    shared.save_table(gapdecomp.sample_to_check(**options), out)
