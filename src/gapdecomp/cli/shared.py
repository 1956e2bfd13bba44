"""The options that several commands share, and what is done with them."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from gapdecomp._files import atomic
from gapdecomp.errors import GapDecompError

Command = Callable[..., Any]
_IMAGE_KINDS = ("png", "svg", "pdf")
INTERVALS = click.Choice(["percentile", "basic", "normal", "bca"])


def stack(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda function: functools.reduce(lambda f, add: add(f), reversed(decorators), function)


def comma_list(_context: Any, _parameter: Any, text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",") if name.strip()]


def writable(_context: Any, _parameter: Any, path: str | None) -> str | None:
    """Refuse an output path that cannot work, before any time is spent."""
    if path is not None and (Path(path).is_dir() or not Path(path).absolute().parent.is_dir()):
        raise click.BadParameter(f"{path!r} is a folder, or lies in a folder that does not exist.")
    return path


def _image_path(context: Any, parameter: Any, path: str | None) -> str | None:
    if path is not None and Path(path).suffix.lower()[1:] not in _IMAGE_KINDS:
        raise click.BadParameter(f"{path!r} must end in .png, .svg or .pdf.")
    return writable(context, parameter, path)


groups = stack(
    click.option(
        "--focal", metavar="LEVEL", help="The group whose gap is reported: focal - reference."
    ),
    click.option(
        "--reference", metavar="LEVEL", help="The group to compare with. Default: the first level."
    ),
)
covariates = click.option(
    "--covariates",
    metavar="NAMES",
    help="Columns separated by commas, or terms such as 'age + C(region)'.",
)
cluster = click.option(
    "--cluster", metavar="COLUMN", help="Rows that share a value may be dependent."
)
weights = click.option("--weights", metavar="COLUMN", help="Survey weights.")
seed = click.option(
    "--seed", "rng", type=int, default=0, show_default=True, help="Seed of every random choice."
)
interval = click.option("--interval", type=INTERVALS, default="percentile", show_default=True)


def bootstrap(default: int) -> Callable[[Command], Command]:
    return click.option(
        "--bootstrap", type=int, default=default, show_default=True, help="Bootstrap draws."
    )


def _shown(_context: Any, _parameter: Any, choice: bool | None) -> bool:
    return sys.stderr.isatty() if choice is None else choice


progress = click.option(
    "--progress/--no-progress",
    default=None,
    callback=_shown,
    help="Default: show it on a terminal.",
)
jobs = stack(
    click.option("--jobs", "n_jobs", type=int, help="Worker processes; -1 uses every core."),
    progress,
)


def table(function: Command) -> Command:
    """Add the TABLE argument, and pass the command the frame as ``data``."""

    @click.argument("table")
    @click.option("--sheet", metavar="NAME", help="The sheet, if TABLE is a workbook with several.")
    @click.option(
        "--decimal", type=click.Choice([".", ","]), help="TABLE's decimal mark, if in doubt."
    )
    @functools.wraps(function)
    def reading(table: str, sheet: str | None, decimal: str | None, **options: Any) -> Any:
        from gapdecomp.inputs.tables import read_table

        for key in ("plot", "report", "out"):
            path = click.get_current_context().params.get(key)
            if (
                path
                and os.path.exists(path)
                and os.path.exists(table)
                and os.path.samefile(path, table)
            ):
                raise GapDecompError(
                    f"--{key} would overwrite the input {table}. Choose another name."
                )
        return function(data=read_table(table, sheet=sheet, decimal=decimal), **options)

    return reading


def output(function: Command) -> Command:
    """Add the output options, and print and save the result that the command returns."""

    @click.option(
        "--format",
        "kind",
        type=click.Choice(["text", "csv", "json", "latex"]),
        default="text",
        show_default=True,
    )
    @click.option(
        "--level",
        type=click.FloatRange(0, 1, min_open=True, max_open=True),
        default=0.95,
        show_default=True,
        help="Confidence level.",
    )
    @click.option(
        "--plot", metavar="FILE", callback=_image_path, help="Save the figure (.png, .svg or .pdf)."
    )
    @click.option(
        "--report", metavar="FILE", callback=writable, help="Save a self-contained HTML report."
    )
    @functools.wraps(function)
    def showing(
        kind: str, level: float, plot: str | None, report: str | None, **options: Any
    ) -> None:
        from gapdecomp.results import formats, plots

        result = function(**options)
        if kind == "csv":
            text = formats.to_csv(result.tidy(level=level))
        else:
            render = {"text": result.summary, "json": result.to_json, "latex": result.to_latex}[
                kind
            ]
            text = str(render(level=level))
        click.echo(text.rstrip("\n"))
        if plot:
            image = plots.render(result.plot, Path(plot).suffix.lower()[1:])
            with atomic(plot) as stream:
                stream.write(image)
        if report:
            result.report(report, level=level)

    return showing
