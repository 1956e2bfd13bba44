"""Saving a table."""

from __future__ import annotations

from pathlib import Path

import pandas as pd

from gapdecomp._files import atomic
from gapdecomp._typing import PathLike
from gapdecomp.errors import GapDecompError
from gapdecomp.results import formats, latex
from gapdecomp.results.blocks import Findings, Table


def write_table(frame: pd.DataFrame, path: PathLike, *, note: str = "") -> None:
    """Write ``frame``, without its index, as ``.csv``, ``.tsv``, ``.parquet`` or ``.tex``.

    The file is written whole or not at all, and labels stay text. ``note`` goes below a LaTeX
    table.
    """
    suffix = Path(path).suffix.lower()
    if suffix not in (".csv", ".tsv", ".parquet", ".tex"):
        raise GapDecompError(f"{path} must end in .csv, .tsv, .parquet or .tex.")
    with atomic(path) as stream:
        if suffix == ".parquet":
            frame.to_parquet(stream, index=False)
        elif suffix == ".tex":
            notes = Findings([note] if note else [])
            stream.write(latex.render([Table("", frame), notes]).encode())
        else:
            stream.write(formats.to_csv(frame, "\t" if suffix == ".tsv" else ",").encode())
