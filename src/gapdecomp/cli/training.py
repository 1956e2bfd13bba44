"""The commands that label images, choose them for training, and study the result."""

import os
from pathlib import Path
from typing import Any

import click

import gapdecomp
from gapdecomp.cli import explaining, reading, shared
from gapdecomp.cli.shared import choice, flag, name_list
from gapdecomp.errors import listing

_SOURCES = "--embeddings --captions --candidates"
_COVARIATES = ("covariates", "settings", "annotations")


@shared.command(
    "--captions --objects --embeddings --sample --out",
    "cooking captioned.csv --captions caption --out labelled.csv",
)
@click.argument("construct")
@reading.table
@shared.column("--captions", "Text, for the keyword rules.")
@name_list("--objects", "For the object rules: a column that lists them, or 0/1 columns.")
@shared.embeddings(required=False, purpose="Vectors, for the prompt rules")
@shared.model
@flag("--prefix", "Start each new column's name with it.")
@flag("--sample", "Print this many matches of each rule, in place of the table.", type=int)
@shared.table_out("Save the labelled table, in place of printing CSV")
@shared.seed
def label(data: Any, out: str | None, prefix: str | None, **options: Any) -> None:
    """Find a construct and its features in captions or objects.

    CONSTRUCT is a TOML file, or the name of a shipped one.
    """
    from gapdecomp.inputs.frames import has_column

    shared.needs("--model", "--embeddings")
    sampling = options["sample"] is not None
    if prefix and sampling and out is None:
        raise click.UsageError("--prefix names a table's columns, so with --sample it needs --out.")
    options["objects"] = _object_columns(data, options["objects"])
    labels = gapdecomp.label(data, **options)
    if sampling:
        _print_matches(labels)
        if out is None:
            return
        options["sample"] = None
        labels = gapdecomp.label(data, **options)
    labels = labels.add_prefix(prefix or "").astype("Int64")
    if taken := [name for name in labels if has_column(data, name)]:
        raise click.UsageError(
            f"TABLE already has {listing(taken)}. Set the new columns apart with --prefix."
        )
    shared.save_table(data.assign(**{name: labels[name].array for name in labels}), out)


def _object_columns(data: Any, names: list[str] | None) -> str | list[str] | None:
    """One column that lists each row's objects, or else the names of 0/1 columns."""
    from gapdecomp.inputs import coding
    from gapdecomp.inputs.frames import column

    columns = [column(data, name) for name in names or ()]
    if names is None or len(names) > 1:
        return names
    lists = any(hasattr(cell, "__len__") and not isinstance(cell, str) for cell in columns[0])
    return names[0] if lists or not coding.has_numbers(columns[0]) else names


def _print_matches(seen: Any) -> None:
    from gapdecomp.results.formats import printable

    terms = seen.groupby(["feature", "rule", "term", "matches"], sort=False)
    for (feature, rule, term, matches), rows in terms:
        click.echo(printable(f'{feature}, {rule} "{term}": {matches:,} row(s)'))
        for row in rows.head(matches).itertuples():
            parts = [str(row.id), row.words and f"[{row.words}]", row.caption]
            click.echo("    " + "  ".join(map(printable, filter(None, parts))))


def _target(context: Any, parameter: Any, texts: tuple[str, ...]) -> Any:
    text = ",".join(texts)
    if "=" not in text:
        return text
    named = shared.single_assignments(context, parameter, text.split(",")) or {}
    return {name: shared.numbers(context, parameter, [value]) for name, value in named.items()}


@shared.command(
    "--out --test --embeddings",
    '"cooking | gender" results.csv\n--features outdoors --size 100 --out sets.csv',
)
@reading.analysis_by_formula
@name_list("--features", "Columns to balance, separated by commas.", required=True)
@flag("--size", "Images in each set.", type=int, required=True)
@shared.repeatable(
    "--feature-target",
    "TARGET",
    "uniform, pooled, or shares such as stove=0.6,grill=0.4.",
    _target,
    default=["uniform"],
)
@shared.untreated
@shared.groups
@shared.table_out("Save the four sets' rows, with a design column")
@flag("--test", "With --embeddings: train on each set, and test on this table.", metavar="FILE")
@shared.embeddings(required=False)
@shared.covariates_and_settings
@flag("--repeats", "Training draws to compare over.", default=20)
@shared.inference
def training_sets(data: Any, out: str, test: str, embeddings: Any, **options: Any) -> Any:
    """Draw training sets that balance a class and its features.

    FORMULA is "class | group", and TABLE is the pool.
    """
    import pandas as pd

    shared.needs("--test", "--embeddings")
    shared.needs("--embeddings --covariates --settings --annotations --cluster", "--test")
    comparing = (*_COVARIATES, "cluster", "repeats", "n_jobs", "progress")
    of_test = {name: options.pop(name) for name in comparing}
    if out and "design" in data:
        raise click.UsageError("TABLE already has a column 'design'. Rename it.")
    result: Any = gapdecomp.training_sets(pool=data, **options)
    rows = pd.concat([table.assign(design=design) for design, table in result.items()])
    if test is not None:
        of_test |= {"test": reading.other_table(test), "id": options["id"], "rng": options["rng"]}
        result = gapdecomp.compare_training(result, embeddings, **of_test)
    if out:
        shared.save_table(rows, out)
    return result


@shared.command(
    "--train --candidates --embeddings --out",
    '"correct ~ cooking | gender" results.csv\n'
    "--candidates outdoors --pool pool.csv --budget 50 --out extra.csv",
)
@shared.formula
@reading.table
@flag("--pool", "The images to choose from.", metavar="FILE", required=True)
@flag("--train", "The training set, which is not chosen. A decomposition needs it.", metavar="FILE")
@flag("--budget", "The most images to choose.", type=click.IntRange(1), required=True)
@choice("--strategy", ["targeted", "random", "class"], "The last two are yardsticks.")
@shared.covariates_and_settings
@shared.embeddings(required=False, purpose="Vectors on which to discover settings")
@shared.store("--pool-embeddings", "The pool's vectors, if --embeddings lacks them.")
@explaining.searching
@flag("--higher-is-better/--lower-is-better", "Lower, if the outcome is errors.", default=True)
@shared.table_out("Save the chosen images, in place of printing CSV")
def supplement(pool: str, train: str, pool_embeddings: Any, out: str, **options: Any) -> None:
    """Choose images to add to a training set, and say why.

    FORMULA is "outcome ~ class | group". TABLE has the outcomes on validation images.
    """
    from gapdecomp.inputs.vectors import BY_POSITION

    shared.needs("--pool-embeddings", "--embeddings")
    shared.needs("--vocabulary --model --exclude --top", _SOURCES)
    shared.excludes(_SOURCES, "--covariates --settings --annotations")
    vectors = options["embeddings"]
    if pool_embeddings is None and vectors is not None and vectors.info.get(BY_POSITION):
        raise click.UsageError(
            "An .npy file has vectors for TABLE's rows only. Give the pool's as --pool-embeddings."
        )
    choosing = shared.given(options, "budget", "strategy", "higher_is_better")
    searching = ("embeddings", "captions", "candidates", "vocabulary", "exclude", "encoder", "top")
    discovering = shared.given(options, *searching)
    decomposing = shared.given(options, *_COVARIATES)
    offered = reading.other_table(pool)
    if "reason" in offered:
        raise click.UsageError("The pool already has a column 'reason'. Rename it.")
    trained = reading.other_table(train) if train else None
    find: Any = gapdecomp.discover if discovering else gapdecomp.decompose
    found = find(**options, **discovering, **decomposing)
    choosing |= {"train": trained, "pool": offered, "id": options["id"], "rng": options["rng"]}
    vectors = vectors if pool_embeddings is None else pool_embeddings
    shared.save_table(gapdecomp.supplement(found, embeddings=vectors, **choosing), out)


def _models(_context: Any, _parameter: Any, texts: tuple[str, ...]) -> dict[str, Any]:
    """A store is named by what comes before an equals sign, or else by its file's name."""
    models = {}
    for text in texts:
        bare = "=" not in text or os.path.exists(text)
        name, path = (Path(text).resolve().stem, text) if bare else text.split("=", 1)
        if name in models:
            raise click.BadParameter(f"{name!r} names more than one model. Write NAME=STORE.")
        models[name] = gapdecomp.embed.load(path)
    return models


@shared.command(
    "--captions --objects --report",
    "cooking captioned.csv --embeddings results.npz\n--group gender --captions caption --splits 2",
)
@click.argument("constructs")
@reading.analysis
@shared.repeatable(
    "--embeddings", "[NAME=]STORE", "A model's vectors. Repeat it for each.", _models, required=True
)
@shared.id_column
@shared.two_groups
@shared.column("--captions", "Text, for the keyword rules.")
@name_list("--objects", "For the object rules: a column that lists them, or 0/1 columns.")
@shared.cluster
@flag("--splits", "How often the images are halved.", default=10)
@flag("--size", "Images in a training set. Default: about 1,000, or the most possible.", type=int)
@flag("--min-cell", "A construct with fewer images in a group is too thin.", default=50)
@shared.table_out("Save the table of training sets")
@shared.jobs
def study(constructs: str, data: Any, objects: Any, out: str | None, **options: Any) -> Any:
    """Test constructs for gaps, causes and the training that helps.

    CONSTRUCTS are TOML files or shipped names, separated by commas; or all.
    """
    names = [name.strip() for name in constructs.split(",")]
    chosen = gapdecomp.Construct.shipped() if names == ["all"] else names
    result = gapdecomp.study(chosen, data, objects=_object_columns(data, objects), **options)
    if out:
        shared.save_table(result.training(level=click.get_current_context().params["level"]), out)
    return result
