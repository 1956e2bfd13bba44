"""Arrow's readers get no Python object to hold, since that can abort the process as it exits.

The abort is a rare race, so these tests check its precondition, which is the same in every run.
"""

import gzip
import os
import shutil
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import STORE_V1
from pyarrow import csv, parquet

from gapdecomp import GapDecompError, embed, read_table
from gapdecomp.inputs.files import arrow


@pytest.fixture
def sources(monkeypatch):
    """What Arrow's readers were given to read."""
    seen = []

    def watch(module, name):
        original = getattr(module, name)

        def reader(source, *args, **kwargs):
            seen.append(source)
            return original(source, *args, **kwargs)

        monkeypatch.setattr(module, name, reader)

    watch(parquet, "read_table")
    watch(parquet, "ParquetFile")
    watch(csv, "read_csv")
    return seen


@pytest.mark.parametrize("route", ["file", "gzip", "utf-16"])
@pytest.mark.parametrize("writer", ["to_csv", "to_parquet"])
def test_a_table_is_read_from_arrows_memory(tmp_path, sources, monkeypatch, writer, route):
    own = []

    def watch(name):
        original = getattr(arrow, name)
        monkeypatch.setattr(arrow, name, lambda *given: own.append(original(*given)) or own[-1])

    watch("copied")
    watch("read_file")
    path = tmp_path / "table"
    getattr(pd.DataFrame({"a": [1, 3], "b": [2, 4]}), writer)(path, index=False)
    if route == "gzip":
        path.write_bytes(gzip.compress(path.read_bytes()))
    elif route == "utf-16" and writer == "to_csv":
        path.write_text(path.read_text(), encoding="utf-16")
    assert read_table(path).to_numpy().tolist() == [[1, 2], [3, 4]]
    (source,) = sources
    source.seek(0)
    assert 0 <= source.read_buffer().address - own[-1].address < own[-1].size


def test_a_copy_holds_no_reference_to_the_original():
    content = bytes(range(256))
    before = sys.getrefcount(content)
    copy = arrow.copied(content)
    after = sys.getrefcount(content)
    assert after == before
    assert copy.to_pybytes() == content


def test_saved_vectors_are_read_through_arrows_own_files(tmp_path, sources):
    for name in ("img_emb", "metadata"):
        (tmp_path / name).mkdir()
    np.save(tmp_path / "img_emb/img_emb_0.npy", np.eye(1))
    pd.DataFrame({"image_path": ["a.jpg"]}).to_parquet(tmp_path / "metadata/metadata_0.parquet")
    assert len(embed.load(tmp_path)) == 1
    assert {type(source) for source in sources} == {pa.OSFile}
    assert all(source.closed for source in sources)


def test_a_store_is_read_from_arrows_memory(sources, monkeypatch):
    own = []
    copied = arrow.copied
    monkeypatch.setattr(arrow, "copied", lambda *given: own.append(copied(*given)) or own[-1])
    assert len(embed.load(STORE_V1)) == 3
    assert own
    assert [source.address for source in sources] == [copy.address for copy in own]


@pytest.mark.parametrize("name", ["é 数据", "a=b%20#c", b"caf\xe9"])
def test_a_store_opens_whatever_its_folder_is_called(tmp_path, name):
    if isinstance(name, bytes) and sys.platform != "linux":
        pytest.skip("only Linux allows a name that is not Unicode")
    folder = shutil.copytree(STORE_V1, tmp_path / os.fsdecode(name))
    assert list(embed.load(folder).ids) == ["a.jpg", "b/c.png", "é.webp"]


def test_a_part_that_lacks_a_column_is_called_damaged(tmp_path):
    folder = shutil.copytree(STORE_V1, tmp_path / "store")
    part = next(folder.glob("parts/*.parquet"))
    arrow.read_columns(part, ["id", "norm"]).to_parquet(part)
    with pytest.raises(GapDecompError, match="is damaged.*stamp"):
        embed.load(folder)
