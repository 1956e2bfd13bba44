"""``gapdecomp label``."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import Any

import click

import gapdecomp
from gapdecomp.cli import reading, shared, sparing
from gapdecomp.errors import GapDecompWarning


@shared.command("label")
@click.argument("construct")
@reading.table
@click.option("--captions", metavar="COLUMN", help="Text, for the keyword rules.")
@shared.name_list("--objects", "For the object rules: a column that lists them, or 0/1 columns.")
@click.option(
    "--embeddings",
    metavar="STORE",
    help="Vectors, for the prompt rules: a store, an .npz file, or an .npy in TABLE's order.",
)
@shared.id_column
@click.option("--model", "encoder", help="The model, for vectors that do not record theirs.")
@click.option("--prefix", metavar="TEXT", default="", help="Start each new column's name with it.")
@click.option(
    "--sample",
    metavar="N",
    type=int,
    help="Print N random matches of each keyword, object and prompt, in place of the table.",
)
@shared.table_out("Save the labelled table, in place of printing CSV")
@shared.seed
def command(
    data: Any, out: str | None, prefix: str, sample: int | None, rng: int, **options: Any
) -> None:
    """Add to TABLE a 0/1 column for a construct, for each of its features and for each rule.

    CONSTRUCT is a TOML file, or the name of a shipped one such as cooking. Give at least one of
    --captions, --objects and --embeddings.
    """
    store = options["embeddings"]
    sparing.check([options["construct"], store])
    if options["encoder"] and not store:
        raise click.UsageError("--model embeds the prompts, so it needs --embeddings.")
    if prefix and sample is not None and out is None:
        raise click.UsageError(
            "--prefix names the table's columns, so with --sample it needs --out."
        )
    options["embeddings"] = gapdecomp.embed.load(store) if store else None
    options["objects"] = _objects(data, options["objects"])
    if sample is None:
        shared.save_table(_joined(data, gapdecomp.label(data, rng=rng, **options), prefix), out)
        return
    seen = gapdecomp.label(data, sample=sample, rng=rng, **options)
    if out:
        with warnings.catch_warnings(action="ignore", category=GapDecompWarning):  # given above
            shared.save_table(_joined(data, gapdecomp.label(data, **options), prefix), out)
    click.echo("\n".join(_lines(seen)))


def _objects(data: Any, names: list[str] | None) -> str | list[str] | None:
    """One column that lists each row's objects, or else the names of 0/1 columns."""
    from gapdecomp.inputs import coding
    from gapdecomp.inputs.frames import column

    columns = [column(data, name) for name in names or ()]
    if names is None or len(names) > 1:
        return names
    lists = any(hasattr(cell, "__len__") and not isinstance(cell, str) for cell in columns[0])
    return names[0] if lists or not coding.has_numbers(columns[0]) else names


def _joined(data: Any, labels: Any, prefix: str) -> Any:
    from gapdecomp.errors import listing
    from gapdecomp.inputs.frames import has_column

    labels = labels.add_prefix(prefix).astype("Int64")
    if taken := [name for name in labels if has_column(data, name)]:
        raise click.UsageError(
            f"TABLE already has {listing(taken)}. Set the new columns apart with --prefix."
        )
    return data.assign(**{name: labels[name].array for name in labels})


def _lines(seen: Any) -> Iterator[str]:
    """A heading for each term, and below it a line for each sampled row."""
    from gapdecomp.results.formats import printable

    terms = seen.groupby(["feature", "rule", "term", "matches"], sort=False)
    for (feature, rule, term, matches), rows in terms:
        yield printable(f'{feature}, {rule} "{term}": {matches:,} row(s)')
        for row in rows.head(matches).itertuples():
            parts = [str(row.id), row.words and f"[{row.words}]", row.caption]
            yield "    " + "  ".join(map(printable, filter(None, parts)))
