"""Decomposing several models' outcomes, from several files or several columns of one."""

from __future__ import annotations

import functools
import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

import gapdecomp
from gapdecomp.cli import decomposing, reading, shared, sparing
from gapdecomp.errors import GapDecompError, GapDecompWarning

_OUTCOMES = re.compile(r"((?:`[^`]*`|[^`~])*)(~.*)", re.DOTALL)


def fits(*, fewest: int) -> Any:
    """Add TABLES and decompose's options, and pass the command its ``results`` by name."""

    def add(function: shared.Command) -> shared.Command:
        own = [option.name for option in getattr(function, "__click_params__", [])]

        @click.argument("tables", nargs=-1, required=True)
        @shared.name_list("--names", "What to call each model. Default: its file or column.")
        @reading.hints
        @decomposing.options
        @functools.wraps(function)
        def fitting(formula: str, tables: Sequence[str], names: Any, **options: Any) -> Any:
            given = {name: options.pop(name) for name in own}
            _check_paths(tables)
            if options["nuisance"] is not None:
                raise click.UsageError(
                    "--nuisance predicts one model's outcome. Give each its own, in Python."
                )
            hints = reading.pop_hints(options)
            frames = [reading.main_table(path, hints) for path in tables]
            return function(_decompose(formula, tables, frames, names, fewest, options), **given)

        return fitting

    return add


def _decompose(
    formula: str,
    tables: Sequence[str],
    frames: list[Any],
    names: list[str] | None,
    fewest: int,
    options: dict[str, Any],
) -> dict[str, Any]:
    formulas = _formulas(formula, frames[0].columns)
    models = [(frame, text) for frame in frames for text in formulas.values()]
    if len(models) < fewest:
        raise click.UsageError('Give several files, or several outcomes: "a + b ~ class | group".')
    names = names or _names(tables, list(formulas))
    if len(set(names)) != len(names) or len(names) != len(models):
        raise click.UsageError(f"--names needs {len(models)} different names, one for each model.")
    stores = click.get_current_context().meta.get(shared.STORES)
    if len(frames) == 1 and options["id"] not in frames[0] and not stores:
        frames[0].index.name = options["id"]  # within one file, a row's number identifies it

    results = {}
    for name, (frame, text) in zip(names, models, strict=True):
        try:
            with quietly():
                results[name] = gapdecomp.decompose(text, frame, **options)
        except GapDecompError as error:
            raise type(error)(f"{name}: {error}") from None
    return results


def quietly() -> warnings.catch_warnings[None]:
    """For a result whose warnings ``compare`` or ``table`` will issue, with its name."""
    return warnings.catch_warnings(action="ignore", category=GapDecompWarning)


def _formulas(formula: str, columns: Any) -> dict[str, str]:
    """A formula for each of the outcomes that are joined by +."""
    from gapdecomp.inputs.formula import parse

    parts = _OUTCOMES.fullmatch(formula)
    if parts is None:
        raise click.UsageError('FORMULA is "outcome ~ class | group", or "a + b ~ class | group".')
    outcomes = parse(parts[1], "outcome + outcome", columns).left
    return {outcome: f"`{outcome}` {parts[2]}" for outcome in outcomes}


def _names(tables: Sequence[str], outcomes: list[str]) -> list[str]:
    if len(tables) == 1:
        return outcomes
    files = [Path(path.removesuffix(".gz")).stem for path in tables]
    if len(set(files)) < len(files):
        files = list(tables)
    if len(outcomes) == 1:
        return files
    return [f"{file} {outcome}" for file in files for outcome in outcomes]


def _check_paths(tables: Sequence[str]) -> None:
    """No output may be an input, lie in the store, or be another output."""
    sparing.check(tables)
    taken: dict[str, str] = {}
    for flag, path in sparing.outputs().items():
        if (other := taken.setdefault(os.path.realpath(path), flag)) != flag:
            raise GapDecompError(f"--{other} and --{flag} are both {path}. Choose another name.")
