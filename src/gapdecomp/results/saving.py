"""Saving a table."""

from pathlib import Path
from typing import Any

import pandas as pd

from gapdecomp._files import atomic
from gapdecomp._typing import PathLike
from gapdecomp.errors import DataError, GapDecompError, cause
from gapdecomp.inputs.frames import to_pandas, with_named_index
from gapdecomp.results import formats, latex
from gapdecomp.results.blocks import Findings, Table


def write_table(frame: Any, path: PathLike, *, note: str = "") -> None:
    """Write a table as ``.csv``, ``.tsv``, ``.parquet`` or ``.tex``.

    The file is written whole or not at all, and labels stay text. An index is written only if it
    has a name. A ``note`` goes below a LaTeX table.

    Examples
    --------
    >>> import gapdecomp
    >>> df = gapdecomp.datasets.simulate_cooking(5000)
    >>> result = gapdecomp.decompose("correct ~ cooking | gender", df, covariates="outdoors")
    >>> gapdecomp.write_table(result.tidy(), "components.tex", note="Simulated images.")
    """
    suffix = Path(path).suffix.lower()
    if suffix not in (".csv", ".tsv", ".parquet", ".tex"):
        raise GapDecompError(f"{path} must end in .csv, .tsv, .parquet or .tex.")
    frame = frame.to_frame() if isinstance(frame, pd.Series) else to_pandas(frame, "frame")
    frame = with_named_index(frame)
    with atomic(path) as stream:
        if suffix == ".parquet":
            try:
                frame.to_parquet(stream, index=False)
            except (TypeError, ValueError, NotImplementedError) as error:  # Arrow's are among these
                raise DataError(
                    f"Parquet needs one type in each column, and distinct names: {cause(error)}."
                ) from None
        elif suffix == ".tex":
            notes = Findings([note] if note else [])
            stream.write(latex.render([Table("", frame), notes]).encode())
        else:
            stream.write(formats.to_csv(frame, "\t" if suffix == ".tsv" else ",").encode())
