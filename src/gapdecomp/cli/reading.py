"""A command's way in and way out: reading its tables, and showing the result that it returns."""

import functools
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

import gapdecomp
from gapdecomp._files import atomic
from gapdecomp.cli import shared
from gapdecomp.cli.shared import Command, Output, flag
from gapdecomp.errors import DataError

_HINTS = ("join", "sheet", "decimal", "encoding", "sep", "missing", "header")
_GATE_STATUS = {"passed": 0, "failed": 3, "unsettled": 4}


def _lines(_context: Any, _parameter: Any, texts: tuple[str, ...]) -> list[int]:
    return [click.INT(line) for text in texts for line in text.split(",")]


hints = shared.stack(
    flag("--join", "Another table to join by --id; repeatable.", metavar="FILE", multiple=True),
    flag("--sheet", "The sheet, if TABLE's workbook has several.", metavar="NAME"),
    flag("--decimal", "Its decimal mark, if in doubt.", type=click.Choice([".", ","])),
    flag("--encoding", "Its encoding, if in doubt.", metavar="NAME"),
    flag("--sep", "What parts its cells, if in doubt; or tab.", metavar="CHARACTER"),
    flag("--missing", "What marks a missing value; repeatable.", metavar="TEXT", multiple=True),
    shared.repeatable("--header", "N,N", "Its line of names, from 0, then any to skip.", _lines),
)


def pop_hints(options: dict[str, Any]) -> dict[str, Any]:
    return {name: options.pop(name) or None for name in _HINTS}


def main_table(path: str, given: dict[str, Any]) -> Any:
    """TABLE and any that join it. The columns that identify things keep their spelling."""
    flags = {"id": "id"} | click.get_current_context().params
    ids = list(filter(None, [flags["id"], flags.get("cluster"), *(flags.get("absorb") or ())]))
    own = {name: value for name, value in given.items() if name != "join"}
    tables = {path: gapdecomp.read_table(path, ids=ids, **own)}
    cells = {name: own.get(name) for name in ("decimal", "missing")}
    tables |= {one: gapdecomp.read_table(one, ids=ids, **cells) for one in given.get("join") or ()}
    return gapdecomp.join(tables, id=flags["id"]) if given.get("join") else tables[path]


def other_table(path: str) -> Any:
    """A table given by a flag, which the flags for reading TABLE do not describe."""
    try:
        return main_table(path, {})
    except DataError as error:
        caveat = " (Flags such as --sep describe TABLE only.)" if Path(path).is_file() else ""
        raise DataError(f"{error}{caveat}") from None


def table(function: Command, *, required: bool = True) -> Command:
    @click.argument("table", required=required)
    @hints
    @functools.wraps(function)
    def reading(table: str | None, **options: Any) -> Any:
        given = pop_hints(options)
        return function(data=None if table is None else main_table(table, given), **options)

    return reading


optional_table = functools.partial(table, required=False)


def show(summary: Any) -> None:
    """Print it. A run gives each warning once, either here or on standard error."""
    from gapdecomp.results import blocks, text

    said = click.get_current_context().obj
    new = blocks.Cautions([warning for warning in summary.warnings if warning not in said])
    said.update(new.sentences)
    click.echo(text.render(new if type(own) is type(new) else own for own in summary.blocks))


@contextmanager
def _holding_warnings() -> Iterator[None]:
    held: list[warnings.WarningMessage] = []
    try:
        with warnings.catch_warnings(record=True) as held:
            yield
    finally:
        for one in held:
            warnings.showwarning(one.message, one.category, one.filename, one.lineno)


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

        shared.needs("--plot-kind", "--plot")
        kind = options.pop("plot_kind", None)
        other_result = any(options.get(name) for name in ("all_groups", "sensitivity", "truth"))
        if kind is None and options.get("settings") and not other_result:
            kind = "settings" if "plot_kind" in click.get_current_context().params else None
        limits = shared.given(options, "max_gap", "max_drop") if "max_gap" in options else {}
        with _holding_warnings():
            result = function(**options)
            gate = result.gate(**limits, level=level) if limits else None
            if form == "text":
                show(result.summary(level=level))
        judged = {} if gate is None else {"gate": gate}
        if form == "csv":
            click.echo(formats.to_csv(result.tidy(level=level)), nl=False)
        elif form == "json":
            click.echo(result.to_json(level=level, **judged))
        elif form == "latex":
            click.echo(result.to_latex(level=level).rstrip("\n"))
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
analysis_by_formula = shared.stack(shared.formula, analysis)
