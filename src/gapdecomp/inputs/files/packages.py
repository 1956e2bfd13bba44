"""Stata's, SPSS's and SAS's files, with their value labels."""

from __future__ import annotations

import io

import pandas as pd
import pyarrow as pa

from gapdecomp import limits
from gapdecomp.inputs.files.cells import check_shape
from gapdecomp.inputs.frames import with_labels


def read_stata(content: pa.Buffer) -> pd.DataFrame:
    """pandas keeps Stata's types and dates, but only pyreadstat says whose labels are whose."""
    import pyreadstat

    _, about = pyreadstat.read_dta(io.BytesIO(content), metadataonly=True, encoding="latin1")
    check_shape(about.number_rows or 0, len(about.column_names))
    with pd.read_stata(io.BytesIO(content), convert_categoricals=False, iterator=True) as reader:
        frame = reader.read()
        sets = reader.value_labels()
    named = zip(frame.columns, map(about.variable_to_label.get, about.column_names), strict=True)
    return with_labels(frame, {name: sets[key] for name, key in named if key in sets})


def read_other(kind: str, content: pa.Buffer) -> pd.DataFrame:
    """A ``sav``, ``sas7bdat`` or ``xport`` file. Values declared missing are missing."""
    import pyreadstat

    read = getattr(pyreadstat, f"read_{kind}")
    _, about = read(io.BytesIO(content), metadataonly=True)
    check_shape(about.number_rows or 0, about.number_columns)
    most = limits.TABLE_CELLS // about.number_columns + 1  # a file need not state its rows
    frame, about = read(io.BytesIO(content), row_limit=0 if about.number_rows else most)
    check_shape(*frame.shape)
    return with_labels(frame, about.variable_value_labels)
