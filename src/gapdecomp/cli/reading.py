"""A command's way in and way out: reading its tables, and showing the result that it returns."""

from __future__ import annotations

import functools
import sys
from pathlib import Path
from typing import Any

import click

import gapdecomp
from gapdecomp._files import atomic
from gapdecomp.cli import shared
from gapdecomp.cli.shared import Command, Output, flag
from gapdecomp.errors import DataError

_HINTS = ("sheet", "decimal", "encoding", "sep", "header")
_GATE_STATUS = {"passed": 0, "failed": 3, "unsettled": 4}


def _lines(_context: Any, _parameter: Any, texts: tuple[str, ...]) -> list[int] | None:
    try:
        return [int(line) for text in texts for line in text.split(",")] or None
    except ValueError:
        raise click.BadParameter("it takes line numbers, such as 2 or 0,1,2.") from None


hints = shared.stack(
    flag("--sheet", "The sheet, if TABLE's workbook has several.", metavar="NAME"),
    flag("--decimal", "Its decimal mark, if in doubt.", type=click.Choice([".", ","])),
    flag("--encoding", "Its encoding, if in doubt.", metavar="NAME"),
    flag("--sep", "What parts its cells, if in doubt; or tab.", metavar="CHARACTER"),
    shared.repeatable(
        "--header",
        "LINE[,LINE]",
        _lines,
        "The line of its column names, counting from 0, then any lines to skip below it.",
    ),
)


def pop_hints(options: dict[str, Any]) -> dict[str, Any]:
    return {name: options.pop(name) for name in _HINTS}


def main_table(path: str, given: dict[str, Any]) -> Any:
    """The columns that the running command uses to identify things keep their spelling."""
    flags = click.get_current_context().params
    ids = [flags.get("id"), flags.get("cluster"), *(flags.get("absorb") or ())]
    return gapdecomp.read_table(path, ids=[name for name in ids if name], **given)


def other_table(path: str) -> Any:
    """A table given by a flag, which the flags for reading TABLE do not describe."""
    try:
        return main_table(path, {})
    except DataError as error:
        caveat = " (Flags such as --sep describe TABLE only.)" if Path(path).is_file() else ""
        raise DataError(f"{error}{caveat}") from None


def table(function: Command, *, required: bool = True) -> Command:
    """Add the TABLE argument, and pass the command the frame as ``data``."""

    @click.argument("table", required=required)
    @hints
    @functools.wraps(function)
    def reading(table: str | None, **options: Any) -> Any:
        given = pop_hints(options)
        return function(data=None if table is None else main_table(table, given), **options)

    return reading


optional_table = functools.partial(table, required=False)


def shown(function: Command) -> Command:
    """Add the output options, and print and save the result that the command returns."""
    between = click.FloatRange(0, 1, min_open=True, max_open=True)

    @shared.choice("--format form", ["text", "csv", "json", "latex"], "How to print the result.")
    @flag("--level", "Confidence level.", type=between, default=0.95)
    @flag("--plot", "Save the figure (.png, .svg or .pdf).", type=Output(".png", ".svg", ".pdf"))
    @flag("--report", "Save a self-contained HTML report.", type=Output())
    @functools.wraps(function)
    def showing(form: str, level: float, plot: str, report: str, **options: Any) -> None:
        from gapdecomp.results import formats, plots

        kind = options.pop("plot_kind", None)
        if kind and not plot:
            raise click.UsageError("--plot-kind needs --plot, the file to draw in.")
        other_result = any(options.get(name) for name in ("all_groups", "sensitivity", "truth"))
        if kind is None and options.get("settings") and not other_result:
            kind = "settings" if "plot_kind" in click.get_current_context().params else None
        limits = shared.given(options, "max_gap", "max_drop") if "max_gap" in options else {}
        result = function(**options)
        gate = result.gate(**limits, level=level) if limits else None
        judged = {} if gate is None else {"gate": gate}
        if form == "csv":
            text = formats.to_csv(result.tidy(level=level))
        elif form == "json":
            text = result.to_json(level=level, **judged)
        else:
            renderers = {"text": result.summary, "latex": result.to_latex}
            text = str(renderers[form](level=level))
        click.echo(text.rstrip("\n"))
        if plot:
            draw = functools.partial(result.plot, kind=kind) if kind else result.plot
            image = plots.render(draw, Path(plot).suffix.lower().removeprefix("."))
            with atomic(plot) as stream:
                stream.write(image)
        if report:
            result.report(report, level=level, **judged)
        if gate is not None:
            click.echo(formats.printable(str(gate)), err=form != "text")
            sys.exit(_GATE_STATUS[gate.status])

    return showing


def plot_kind(*kinds: str, help: str = "What --plot draws.") -> shared.Decorator:
    return flag("--plot-kind", help, type=click.Choice(kinds))


analysis = shared.stack(shown, table)
