"""The commands that repair vectors, classifiers and retrieval."""

from __future__ import annotations

import functools
import os
from typing import Any

import click
from click.core import ParameterSource

import gapdecomp
from gapdecomp.cli import reading, shared
from gapdecomp.cli.shared import assignments, choice, flag, name_list, repeatable

_FOR_FITTING = ("table", "group", "method", "cluster", "id", "rng", "save")


def saving(function: shared.Command) -> shared.Command:
    """Add --save, and pass the command ``save``, to call with its comparison of repairs."""

    @flag("--save", "Save a repaired classifier for predict (.npz).", type=shared.Output(".npz"))
    @flag("--save-method", "Which. Default: the one that is advised.", metavar="METHOD")
    @functools.wraps(function)
    def with_save(save: str | None, save_method: str | None, **options: Any) -> Any:
        if save is None and (save_method or options.get("save_class")):
            raise click.UsageError("Give --save, the file for that classifier.")
        name = options.pop("save_class", None)

        def write(repairs: Any) -> None:
            if save is None:
                return
            if repairs is None:
                raise click.UsageError(
                    "No repair was tried, so there is none to --save. That needs vectors, and a "
                    "gap in one class. Run it without --save to read why."
                )
            classifier = repairs.classifier(save_method, name)
            classifier.save(save)
            click.echo(f"{save}: {classifier.method} for {classifier.name}.", err=True)

        return function(save=write, **options)

    return with_save


@shared.command("repair")
@reading.optional_table
@shared.embeddings(required=True)
@name_list("--group", "TABLE's group, or several columns to cross.")
@choice(
    "--method",
    ["geometry", "tangent", "whitened", "projection"],
    "All but projection infer each image's group.",
)
@shared.cluster
@flag("--save", "Save the repair (.npz).", type=shared.Output(".npz"))
@flag("--load", "Apply a saved repair, in place of fitting one.", metavar="FILE")
@flag("--out", "Save all the vectors, repaired (.npz).", type=shared.Output(".npz"))
@shared.seed
def repair(embeddings: Any, data: Any, save: str, load: str, out: str, **options: Any) -> None:
    """Give every group's vectors the same centre and spread.

    Fit on the images in TABLE, which needs only their ids and groups, or --load a saved repair.
    The file from --out serves as --embeddings in every other command.
    """
    sources = map(click.get_current_context().get_parameter_source, _FOR_FITTING)
    if load is not None:
        if ParameterSource.COMMANDLINE in sources:
            raise click.UsageError("--load takes only --embeddings and --out: it is fitted.")
        if out is None:
            raise click.UsageError("--load needs --out, the file for the repaired vectors.")
        fitted = gapdecomp.Repair.load(load)
    elif data is None or options["group"] is None:
        raise click.UsageError("Give a TABLE and its --group to fit a repair, or --load one.")
    elif save is None and out is None:
        raise click.UsageError("Give --save for the repair, --out for the vectors, or both.")
    else:
        fitted = gapdecomp.repair(embeddings, data, **options)
    repaired = fitted.transform(embeddings) if out else None
    click.echo(repr(fitted))
    if save:
        fitted.save(save)
    if repaired is not None:
        repaired.save(out)
        click.echo(f"{out}: {len(repaired):,} repaired vectors.")


@shared.command("compare-repairs")
@reading.analysis
@shared.embeddings(required=True)
@shared.crossed_group
@repeatable("--for inside", "CLASS=TEXT", assignments, "A 0/1 column and a prompt; repeatable.")
@repeatable("--against outside", "CLASS=TEXT", assignments, "A prompt for the images without it.")
@name_list("--classes", "0/1 columns, in place of prompts: only the probes are tried.")
@name_list("--methods", "Default: all that can run.")
@shared.group_names
@shared.cluster
@shared.model
@reading.plot_kind("changes", "tradeoff")
@shared.table_out("Save each method's measures and verdicts")
@shared.seed
@shared.jobs
@shared.column("--save-class", "The class to --save, if there are several.")
@saving
def compare_repairs(
    inside: Any, outside: Any, classes: Any, out: str, save: Any, **options: Any
) -> Any:
    """Try ways to close a classifier's gaps, and score each on held-out images."""
    if bool(classes) == bool(inside or outside):
        raise click.UsageError("Give --for and --against, or else --classes.")
    if lone := sorted(inside.keys() ^ outside.keys()):
        raise click.UsageError(f"{lone[0]!r} needs both --for and --against.")
    classes = classes or {name: (inside[name], outside[name]) for name in inside}
    result = gapdecomp.compare_repairs(classes=classes, **options)
    if out:
        shared.save_table(result.table, out)
    save(result)
    return result


@shared.command("predict")
@click.argument("classifier")
@click.argument("source")
@reading.optional_table
@shared.id_column
@flag("--model", "The model that embeds the photos. Default: the classifier's.")
@shared.device
@shared.table_out("Save the predictions, in place of printing CSV")
@shared.progress
def predict(
    classifier: str, source: str, data: Any, id: str, out: str | None, **embedding: Any
) -> None:
    """Apply a saved classifier to a store of vectors, or to a folder of photos.

    CLASSIFIER is from --save of explain or compare-repairs. With a TABLE, only its rows are
    classified. A classifier with a threshold for each group reads the groups there.
    """
    from gapdecomp.embed import images, loading
    from gapdecomp.inputs.frames import column, has_column

    fitted = gapdecomp.RepairedClassifier.load(classifier)
    if os.path.isdir(source) and not loading.holds_vectors(source):
        photos = images.find(source)
        encoder = fitted.encoder(embedding["model"], embedding["device"])
        vectors = encoder.images(photos, progress=embedding["progress"])
    elif embedding["model"]:
        raise click.UsageError("--model embeds photos, and SOURCE is no folder of them.")
    else:
        vectors = gapdecomp.embed.load(source)
    table = fitted.predict(vectors, data, id=id)
    if data is not None and has_column(data, id):
        table.index = column(data, id)[table.index]
    shared.save_table(table.reset_index(drop=table.index.name is None), out)


@shared.command("leaderboard")
@reading.analysis
@shared.embeddings(required=True)
@shared.group
@flag("--k", "Images to retrieve.", default=500)
@name_list("--methods", "Names separated by commas, or all. Default: those that train nothing.")
@flag("--splits", "Random splits of the images.", default=10)
@flag("--query queries", "Repeat it. Default: the 25 published stereotype words.", multiple=True)
@repeatable(
    "--relevant",
    "CONCEPT=COLUMN",
    shared.single_assignments,
    "A query with known answers. Default: five on the column age.",
)
@shared.group_names
@flag("--strength", "Of calibrated.", default=1.0)
@choice("--budget", ["small", "published"], "Of the trained methods.")
@shared.store("--captions", "Vectors of a text corpus, for SEM.")
@flag(
    "--pairs",
    "The columns id and caption, and those images' vectors, for DebiasCLIP.",
    metavar="TABLE STORE",
    nargs=2,
)
@flag("--weights-folder", "Save trained weights here, and reuse them.", metavar="FOLDER")
@shared.model
@shared.device
@shared.seed
@shared.progress
def leaderboard(queries: Any, methods: Any, pairs: tuple[str, str] | None, **options: Any) -> Any:
    """Compare debiasing methods on retrieval skew and quality.

    TABLE has a row per image, with its id and its group.
    """
    from gapdecomp.inputs.frames import column

    if pairs:
        table = reading.other_table(pairs[0])
        table = table[column(table, "caption").notna() & ~column(table, "id").duplicated()]
        images = gapdecomp.embed.load(pairs[1]).select(column(table, "id"))
        options["pairs"] = images, column(table, "caption").astype(str).tolist()
    return gapdecomp.retrieval.leaderboard(
        queries=queries or gapdecomp.retrieval.STEREOTYPES,
        methods=methods and ",".join(methods),
        **options,
    )
