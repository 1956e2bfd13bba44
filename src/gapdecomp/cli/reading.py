"""Reading a command's tables."""

from __future__ import annotations

import functools
from typing import Any

import click

import gapdecomp
from gapdecomp.cli import sparing
from gapdecomp.cli.shared import Command, stack
from gapdecomp.errors import GapDecompError

_HINTS = ("sheet", "decimal", "encoding", "sep", "header")


def _lines(_context: Any, _parameter: Any, texts: tuple[str, ...]) -> list[int] | None:
    try:
        return [int(line) for text in texts for line in text.split(",")] or None
    except ValueError:
        raise click.BadParameter("it takes line numbers, such as 2 or 0,1,2.") from None


hints = stack(
    click.option("--sheet", metavar="NAME", help="The sheet, if the table's workbook has several."),
    click.option("--decimal", type=click.Choice([".", ","]), help="Its decimal mark, if in doubt."),
    click.option("--encoding", metavar="NAME", help="Its encoding, if in doubt."),
    click.option("--sep", metavar="CHARACTER", help="What parts its cells, if in doubt; or tab."),
    click.option(
        "--header",
        metavar="LINE[,LINE]",
        multiple=True,
        callback=_lines,
        help="The line of its column names, counting from 0, then any lines to skip below it.",
    ),
)


def pop_hints(options: dict[str, Any]) -> dict[str, Any]:
    return {name: options.pop(name) for name in _HINTS}


def _ids() -> list[str]:
    """The columns that the running command uses to identify things."""
    given = click.get_current_context().params
    names = [given.get("id"), given.get("cluster"), *(given.get("absorb") or ())]
    return [name for name in names if name]


def main_table(path: str, given: dict[str, Any]) -> Any:
    return gapdecomp.read_table(path, ids=_ids(), **given)


def other_table(path: str) -> Any:
    """A table given by a flag, which the flags for reading TABLE do not describe."""
    try:
        return gapdecomp.read_table(path, ids=_ids())
    except GapDecompError as error:
        if not any(f"--{name}" in str(error) for name in _HINTS):
            raise
        raise type(error)(f"{error} Flags describe TABLE only, so mend this file.") from None


def table(function: Command, *, required: bool = True) -> Command:
    """Add the TABLE argument, and pass the command the frame as ``data``."""

    @click.argument("table", required=required)
    @hints
    @functools.wraps(function)
    def reading(table: str | None, **options: Any) -> Any:
        given = pop_hints(options)
        if table is None:
            return function(data=None, **options)
        sparing.check([table])
        return function(data=main_table(table, given), **options)

    return reading


optional_table = functools.partial(table, required=False)
