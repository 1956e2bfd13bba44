"""Printing and saving the result that a command returns."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

import click

from gapdecomp._files import atomic
from gapdecomp.cli.shared import Command, writable

_IMAGE_KINDS = ("png", "svg", "pdf")


def _image_kind(path: str) -> str:
    return Path(path).suffix.lower().removeprefix(".")


def _image_path(context: Any, parameter: Any, path: str | None) -> str | None:
    if path is not None and _image_kind(path) not in _IMAGE_KINDS:
        raise click.BadParameter(f"{path!r} must end in .png, .svg or .pdf.")
    return writable(context, parameter, path)


def _figure(options: dict[str, Any], path: str | None) -> dict[str, str]:
    """The arguments of the result's ``plot``, for a command that has --plot-kind."""
    kind = options.pop("plot_kind", None)
    if kind and not path:
        raise click.UsageError("--plot-kind needs --plot, the file to draw in.")
    sources = ("covariates", "settings", "annotations", "embeddings")
    described = any(options.get(name) for name in sources)
    if kind in ("settings", "drivers") and not described:
        raise click.UsageError(f"--plot-kind {kind} needs --covariates or --settings.")
    other_result = any(options.get(name) for name in ("all_groups", "sensitivity", "truth"))
    if kind is None and options.get("settings") and not other_result:
        kind = "settings"
    return {"kind": kind} if kind else {}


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

        figure = _figure(options, plot)
        result = function(**options)
        if kind == "csv":
            text = formats.to_csv(result.tidy(level=level))
        else:
            renderers = {"text": result.summary, "json": result.to_json, "latex": result.to_latex}
            text = str(renderers[kind](level=level))
        click.echo(text.rstrip("\n"))
        if plot:
            image = plots.render(functools.partial(result.plot, **figure), _image_kind(plot))
            with atomic(plot) as stream:
                stream.write(image)
        if report:
            result.report(report, level=level)

    return showing
