"""The commands that label images, and choose them for training."""

from __future__ import annotations

import warnings
from typing import Any

import click

import gapdecomp
from gapdecomp.cli import explaining, reading, shared
from gapdecomp.cli.shared import choice, flag, name_list
from gapdecomp.errors import GapDecompWarning, listing

_SOURCES = ("embeddings", "captions", "candidates")
_COVARIATES = ("covariates", "settings", "annotations")


@shared.command("label")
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
    """Add to TABLE a 0/1 column for a construct, for each of its features and for each rule.

    CONSTRUCT is a TOML file, or the name of a shipped one such as cooking. Give at least one of
    --captions, --objects and --embeddings.
    """
    from gapdecomp.inputs.frames import has_column

    sampling = options["sample"] is not None
    if options["encoder"] and options["embeddings"] is None:
        raise click.UsageError("--model embeds the prompts, so it needs --embeddings.")
    if prefix and sampling and out is None:
        raise click.UsageError("--prefix names a table's columns, so with --sample it needs --out.")
    options["objects"] = object_columns(data, options["objects"])
    labels = gapdecomp.label(data, **options)
    if sampling:
        _print_matches(labels)
        if out is None:
            return
        with warnings.catch_warnings(action="ignore", category=GapDecompWarning):  # given above
            options["sample"] = None
            labels = gapdecomp.label(data, **options)
    labels = labels.add_prefix(prefix or "").astype("Int64")
    if taken := [name for name in labels if has_column(data, name)]:
        raise click.UsageError(
            f"TABLE already has {listing(taken)}. Set the new columns apart with --prefix."
        )
    shared.save_table(data.assign(**{name: labels[name].array for name in labels}), out)


def object_columns(data: Any, names: list[str] | None) -> str | list[str] | None:
    """One column that lists each row's objects, or else the names of 0/1 columns."""
    from gapdecomp.inputs import coding
    from gapdecomp.inputs.frames import column

    columns = [column(data, name) for name in names or ()]
    if names is None or len(names) > 1:
        return names
    lists = any(hasattr(cell, "__len__") and not isinstance(cell, str) for cell in columns[0])
    return names[0] if lists or not coding.has_numbers(columns[0]) else names


def _print_matches(seen: Any) -> None:
    """A heading for each term, and below it a line for each sampled row."""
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


@shared.command("training-sets")
@shared.formula
@reading.analysis
@name_list("--features", "Columns to balance, separated by commas.", required=True)
@flag("--size", "Images in each set.", type=int, required=True)
@shared.repeatable(
    "--feature-target",
    "TARGET",
    _target,
    "uniform, pooled, or shares such as stove=0.6,grill=0.4.",
    default=["uniform"],
)
@shared.untreated
@shared.groups
@shared.table_out("Save the four sets' rows, with a design column")
@flag("--test", "With --embeddings: train on each set, and test on this table.", metavar="FILE")
@shared.embeddings(required=False)
@shared.covariates
@shared.settings
@shared.cluster
@flag("--repeats", "Training draws to compare over.", default=20)
@shared.seed
@shared.jobs
def training_sets(data: Any, out: str, test: str, embeddings: Any, **options: Any) -> Any:
    """Draw random, class-balanced, feature-balanced and fully balanced training sets.

    FORMULA is "class | group", and TABLE is the pool.
    """
    import pandas as pd

    of_test = shared.given(options, *_COVARIATES, "cluster")
    running = shared.given(options, "repeats", "n_jobs", "progress")
    if (test is None) != (embeddings is None) or (test is None and of_test):
        raise click.UsageError(
            "Comparing the designs (their covariates and --cluster too) needs both "
            "--test and --embeddings."
        )
    if out and "design" in data:
        raise click.UsageError("TABLE already has a column 'design'. Rename it.")
    result: Any = gapdecomp.training_sets(pool=data, **options)
    rows = pd.concat([table.assign(design=design) for design, table in result.items()])
    if test is not None:
        running |= {"test": reading.other_table(test), "id": options["id"], "rng": options["rng"]}
        result = gapdecomp.compare_training(result, embeddings, **of_test, **running)
    if out:
        shared.save_table(rows, out)
    return result


@shared.command("supplement")
@shared.formula
@reading.table
@flag("--pool", "The images to choose from.", metavar="FILE", required=True)
@flag("--train", "The training set, which is not chosen. A decomposition needs it.", metavar="FILE")
@flag("--budget", "The most images to choose.", type=click.IntRange(1), required=True)
@choice("--strategy", ["targeted", "random", "class"], "The last two are yardsticks.")
@shared.covariates
@shared.settings
@shared.embeddings(required=False, purpose="Vectors on which to discover settings")
@shared.store("--pool-embeddings", "The pool's vectors, if --embeddings lacks them.")
@explaining.searching
@shared.groups
@shared.untreated
@flag("--higher-is-better/--lower-is-better", "Lower, if the outcome is errors.", default=True)
@shared.weights
@shared.cluster
@shared.table_out("Save the chosen images, in place of printing CSV")
@shared.seed
def supplement(pool: str, train: str, pool_embeddings: Any, out: str, **options: Any) -> None:
    """Choose pool images to add to a training set, and give the reason for each.

    FORMULA is "outcome ~ class | group", and TABLE has the trained classifier's outcomes on
    validation images. Weak spots are found by decompose (--covariates, --settings) or
    by discover (--embeddings, --captions, --candidates). The pool needs the same columns.
    """
    choosing = shared.given(options, "budget", "strategy", "higher_is_better")
    discovering = shared.given(options, *_SOURCES, "vocabulary", "exclude", "encoder", "top")
    decomposing = shared.given(options, *_COVARIATES)
    _check_sources(discovering, decomposing, pool_embeddings)
    offered = reading.other_table(pool)
    if "reason" in offered:
        raise click.UsageError("The pool already has a column 'reason'. Rename it.")
    trained = reading.other_table(train) if train else None
    find: Any = gapdecomp.discover if discovering else gapdecomp.decompose
    chosen = gapdecomp.supplement(
        find(**options, **discovering, **decomposing),
        train=trained,
        pool=offered,
        embeddings=discovering.get("embeddings") if pool_embeddings is None else pool_embeddings,
        id=options["id"],
        rng=options["rng"],
        **choosing,
    )
    shared.save_table(chosen, out)


def _check_sources(discovering: dict[str, Any], decomposing: dict[str, Any], pool: Any) -> None:
    from gapdecomp.inputs.vectors import BY_POSITION

    own = discovering.get("embeddings")
    if pool is not None and own is None:
        raise click.UsageError("--pool-embeddings needs --embeddings, the vectors of TABLE.")
    if pool is None and own is not None and own.info.get(BY_POSITION):
        raise click.UsageError(
            "An .npy file has vectors for TABLE's rows only. Give the pool's as --pool-embeddings."
        )
    if discovering and discovering.keys().isdisjoint(_SOURCES):
        raise click.UsageError(
            "--vocabulary, --model, --exclude and --top belong to a discovery, which needs "
            "--embeddings, --captions or --candidates."
        )
    if discovering and decomposing:
        raise click.UsageError(
            f"--{next(iter(decomposing))} belongs to a decomposition, and "
            f"--{next(iter(discovering))} to a discovery. To search columns too, give them as "
            "--candidates."
        )
