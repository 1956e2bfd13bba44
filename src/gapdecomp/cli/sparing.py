"""Keeping a command's output from replacing an input that a flag names."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from gapdecomp.errors import GapDecompError


def check_out(out: str | None, inputs: Iterable[str | None]) -> None:
    """Refuse an existing ``out`` that is one of ``inputs``, or lies in one that is a folder."""
    if out is None or not Path(out).exists():
        return
    target = Path(out).resolve()
    for path in filter(None, inputs):
        if Path(path).exists() and any(own.samefile(path) for own in (target, *target.parents)):
            raise GapDecompError(f"--out would overwrite the input {path}. Choose another name.")
