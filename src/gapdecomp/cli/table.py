"""``gapdecomp table``."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import gapdecomp
from gapdecomp.cli import several, shared, showing
from gapdecomp.errors import require

_SUFFIXES = (".txt", ".html", ".tex", ".docx", ".json", ".csv", ".tsv")


def _out_path(context: Any, parameter: Any, path: str | None) -> str | None:
    if path is not None:
        suffix = Path(path).suffix.lower()
        if suffix not in _SUFFIXES:
            raise click.BadParameter(f"{path!r} must end in one of {', '.join(_SUFFIXES)}.")
        if suffix == ".docx":
            require("docx", "word")
    return shared.writable(context, parameter, path)


@shared.command("table")
@click.argument("formula")
@showing.output
@several.fits(fewest=1)
@click.option("--changes", is_flag=True, help="Add a column for each model minus the first.")
@click.option("--stars", is_flag=True, help="Mark p-values under 0.05, 0.01 and 0.001.")
@click.option(
    "--labels",
    metavar="TERM=TEXT",
    multiple=True,
    callback=shared.single_assignments,
    help="What to print for a term. May be repeated.",
)
@click.option("--digits", type=int, help="Decimals. Default: enough for the smallest error.")
@click.option(
    "--out", metavar="FILE", callback=_out_path, help=f"Save the table ({', '.join(_SUFFIXES)})."
)
def command(results: dict[str, Any], changes: bool, out: str | None, **options: Any) -> Any:
    """Set several models' decompositions side by side, for a paper.

    Give several TABLES with one FORMULA, "outcome ~ treatment | group", or one table with an
    outcome for each model: "clip + siglip ~ treatment | group".
    """
    given = click.get_current_context().params
    result = gapdecomp.table(results | _changes(results) if changes else results, **options)
    if out:
        result.save(out, level=given["level"])
    return result


def _changes(results: dict[str, Any]) -> dict[str, Any]:
    first, *later = results
    if not later:
        raise click.UsageError("--changes needs several files, or several outcomes.")
    with several.quietly():
        return {
            f"{name} - {first}": gapdecomp.compare({first: results[first], name: results[name]})
            for name in later
        }
