"""The commands that repair vectors, classifiers and retrieval."""

import os
from typing import Any

import click

import gapdecomp
from gapdecomp.cli import reading, shared
from gapdecomp.cli.shared import choice, flag, name_list

saving = shared.stack(
    flag("--save", "Save a repaired classifier for predict (.npz).", type=shared.Output(".npz")),
    flag("--save-method", "Which. Default: the one that is advised.", metavar="METHOD"),
)


def save_classifier(repairs: Any, path: str, method: str | None, name: str | None = None) -> None:
    classifier = repairs.classifier(method, name)
    classifier.save(path)
    click.echo(f"{path}: {classifier.method} for {classifier.name}.", err=True)


@shared.command(
    "--group --save --load --out",
    "faces.csv --embeddings faces.npz --group gender\n--save repair.npz --out repaired.npz",
)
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

    Fit on the images in TABLE, or --load a saved repair.
    """
    shared.excludes("--load", "table --group --method --cluster --id --seed --save")
    shared.needs("--load", "--out")
    if load is None and (data is None or options["group"] is None):
        raise click.UsageError("Give a TABLE and its --group to fit a repair, or --load one.")
    if save is None and out is None:
        raise click.UsageError("Give --save for the repair, --out for the vectors, or both.")
    fitted = gapdecomp.Repair.load(load) if load else gapdecomp.repair(embeddings, data, **options)
    repaired = fitted.transform(embeddings) if out else None
    click.echo(repr(fitted))
    if save:
        fitted.save(save)
    if repaired is not None:
        repaired.save(out)
        click.echo(f"{out}: {len(repaired):,} repaired vectors.")


@shared.command(
    "--classes --for --against --cluster --save",
    "faces.csv --embeddings faces.npz\n--group gender --classes hat --cluster person",
)
@reading.analysis
@shared.embeddings(required=True)
@shared.crossed_group
@shared.prompts("--for inside", "CLASS=TEXT", "A 0/1 column and a prompt; repeatable.")
@shared.prompts("--against outside", "CLASS=TEXT", "A prompt for the images without it.")
@name_list("--classes", "0/1 columns, in place of prompts: only the probes are tried.")
@name_list("--methods", "Default: all that can run.")
@shared.group_names
@shared.model
@reading.plot_kind("changes", "tradeoff")
@shared.table_out("Save each method's measures and verdicts")
@shared.inference
@shared.column("--save-class", "The class to --save, if there are several.")
@saving
def compare_repairs(inside: Any, outside: Any, classes: Any, out: str, **options: Any) -> Any:
    """Try ways to close a classifier's gaps, on held-out images."""
    shared.needs("--save-method --save-class", "--save")
    save, method, name = map(options.pop, ("save", "save_method", "save_class"))
    if bool(classes) == bool(inside or outside):
        raise click.UsageError("Give --for and --against, or else --classes.")
    if lone := sorted(inside.keys() ^ outside.keys()):
        raise click.UsageError(f"{lone[0]!r} needs both --for and --against.")
    classes = classes or {name: (inside[name], outside[name]) for name in inside}
    result = gapdecomp.compare_repairs(classes=classes, **options)
    if out:
        shared.save_table(result.table, out)
    if save:
        save_classifier(result, save, method, name)
    return result


@shared.command("--out", "fix.npz faces.npz --out predicted.csv")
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
    """Apply a saved classifier to vectors, or to a folder of photos.

    CLASSIFIER is from --save of explain or compare-repairs. With a TABLE, only its rows are
    classified, and a threshold for each group goes by its groups.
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


@shared.command("--k --methods --plot", "faces.csv --embeddings faces.npz --group gender --k 20")
@reading.analysis
@shared.embeddings(required=True)
@shared.group
@flag("--k", "Images to retrieve.", default=500)
@name_list("--methods", "Names separated by commas, or all. Default: those that train nothing.")
@flag("--splits", "Random splits of the images.", default=10)
@flag("--query queries", "Repeat it. Default: the 25 published stereotype words.", multiple=True)
@shared.mapping(
    "--relevant", "CONCEPT=COLUMN", "A query with known answers. Default: five on the column age."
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

    TABLE has a row for each image, with its id and its group.
    """
    from gapdecomp.inputs.frames import column

    if pairs:
        table = reading.other_table(pairs[0])
        table = table[column(table, "caption").notna() & ~column(table, "id").duplicated()]
        images = gapdecomp.embed.load(pairs[1]).select(column(table, "id"))
        options["pairs"] = images, column(table, "caption").astype(str).tolist()
    options["queries"] = queries or gapdecomp.retrieval.STEREOTYPES
    return gapdecomp.retrieval.leaderboard(methods=methods and ",".join(methods), **options)
