"""Parquet and Feather files."""

from __future__ import annotations

import pandas as pd
import pyarrow as pa

from gapdecomp import limits
from gapdecomp.inputs.files import arrow
from gapdecomp.inputs.files.cells import check_shape
from gapdecomp.inputs.files.content import TOO_BIG
from gapdecomp.inputs.frames import from_arrow, with_named_index


def read_parquet(content: pa.Buffer) -> pd.DataFrame:
    from pyarrow import parquet

    file = parquet.ParquetFile(pa.BufferReader(content))
    size = sum(file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups))
    limits.check(size, limits.TABLE_BYTES, "Decompressed bytes", TOO_BIG)
    check_shape(file.metadata.num_rows, file.metadata.num_columns)
    return with_named_index(from_arrow(file.read()))


def read_feather(content: pa.Buffer) -> pd.DataFrame:
    from pyarrow import dataset

    file = pa.ipc.open_file(arrow.copied(content))  # its columns may point into what it reads
    check_shape(dataset.IpcFileFormat().make_fragment(content).count_rows(), len(file.schema))
    size = 0
    for number in range(file.num_record_batches):  # only a batch itself tells its size
        size += file.get_batch(number).get_total_buffer_size()
        limits.check(size, limits.TABLE_BYTES, "Decompressed bytes", TOO_BIG)
    return with_named_index(from_arrow(file.read_all()))
