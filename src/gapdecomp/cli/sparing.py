"""Keeping a command's outputs from replacing its inputs."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import click

from gapdecomp.cli.shared import STORES
from gapdecomp.errors import GapDecompError


def outputs() -> dict[str, str]:
    """The files that the running command is to write, by flag."""
    given = click.get_current_context().params
    return {flag: given[flag] for flag in ("plot", "report", "out", "save") if given.get(flag)}


def check(inputs: Sequence[str | None]) -> None:
    """Refuse an existing output that is one of ``inputs``, or lies in one that is a folder.

    The command's stores always count among them.
    """
    stores = click.get_current_context().meta.get(STORES, [])
    sources = [path for path in (*inputs, *stores) if path and os.path.exists(path)]
    for flag, output in outputs().items():
        target = Path(output).resolve()
        if not os.path.exists(target):
            continue
        for source in sources:
            if any(own.samefile(source) for own in (target, *target.parents)):
                raise GapDecompError(
                    f"--{flag} would overwrite the input {source}. Choose another name."
                )
