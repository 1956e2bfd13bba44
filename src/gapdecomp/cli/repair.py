"""``gapdecomp repair``."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

import gapdecomp
from gapdecomp.cli import reading, shared, sparing

_FOR_FITTING = ("group", "method", "cluster", "id", "rng", "save")


def _npz_path(context: Any, parameter: Any, path: str | None) -> str | None:
    if path is not None and Path(path).suffix.lower() != ".npz":
        raise click.BadParameter(f"{path!r} must end in .npz.")
    return shared.writable(context, parameter, path)


@shared.command("repair")
@reading.optional_table
@shared.embeddings(required=True)
@shared.name_list("--group", "TABLE's group, or several columns to cross.")
@click.option(
    "--method",
    type=click.Choice(["geometry", "tangent", "whitened", "projection"]),
    default="geometry",
    show_default=True,
    help="All but projection infer each image's group.",
)
@shared.cluster
@click.option("--save", metavar="FILE", callback=_npz_path, help="Save the repair (.npz).")
@click.option("--load", metavar="FILE", help="Apply a saved repair, in place of fitting one.")
@click.option(
    "--out", metavar="FILE", callback=_npz_path, help="Save all the vectors, repaired (.npz)."
)
@shared.seed
def command(
    embeddings: Any, data: Any, save: str | None, load: str | None, out: str | None, **options: Any
) -> None:
    """Give every group's vectors the same centre and spread.

    Fit on the images in TABLE, which needs only their ids and groups, or --load a saved repair.
    The file from --out serves as --embeddings in every other command.
    """
    sparing.check([load])
    if load is not None:
        _check_loading(data, out)
        fitted = gapdecomp.Repair.load(load)
    elif data is None or options["group"] is None:
        raise click.UsageError("Give a TABLE and its --group to fit a repair, or --load one.")
    elif save is None and out is None:
        raise click.UsageError("Give --save for the repair, --out for the vectors, or both.")
    elif save and out and Path(save).resolve() == Path(out).resolve():
        raise click.UsageError("--save and --out name the same file.")
    else:
        fitted = gapdecomp.repair(embeddings, data, **options)
    repaired = fitted.transform(embeddings) if out else None
    click.echo(repr(fitted))
    if save:
        fitted.save(save)
    if out and repaired is not None:
        repaired.save(out)
        click.echo(f"{out}: {len(repaired):,} repaired vectors.")


def _check_loading(data: Any, out: str | None) -> None:
    source = click.get_current_context().get_parameter_source
    if data is not None or any(source(n) is ParameterSource.COMMANDLINE for n in _FOR_FITTING):
        raise click.UsageError("--load takes only --embeddings and --out: the repair is fitted.")
    if out is None:
        raise click.UsageError("--load needs --out, the file for the repaired vectors.")
