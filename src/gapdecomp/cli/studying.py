"""The command that runs the whole study."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import click

import gapdecomp
from gapdecomp.cli import reading, shared, training
from gapdecomp.cli.shared import flag, name_list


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


@shared.command("study")
@click.argument("constructs")
@reading.analysis
@shared.repeatable(
    "--embeddings", "[NAME=]STORE", _models, "A model's vectors. Repeat it for each.", required=True
)
@shared.id_column
@shared.group
@shared.groups
@shared.column("--captions", "Text, for the keyword rules.")
@name_list("--objects", "For the object rules: a column that lists them, or 0/1 columns.")
@shared.cluster
@flag("--splits", "How often the images are halved.", default=10)
@flag("--size", "Images in a training set. Default: about 1,000, or the most possible.", type=int)
@flag("--min-cell", "A construct with fewer images in a group is too thin.", default=50)
@shared.table_out("Save the table of training sets")
@shared.seed
@shared.jobs
def study(constructs: str, data: Any, objects: Any, out: str | None, **options: Any) -> Any:
    """For each construct and model: is there a gap, why, and which training set narrows it?

    CONSTRUCTS are TOML files or shipped names, separated by commas; or all, for the shipped nine.
    """
    names = [name.strip() for name in constructs.split(",")]
    chosen = gapdecomp.Construct.shipped() if names == ["all"] else names
    result = gapdecomp.study(
        chosen, data, objects=training.object_columns(data, objects), **options
    )
    if out:
        shared.save_table(result.training(level=click.get_current_context().params["level"]), out)
    return result
