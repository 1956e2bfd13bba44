"""Arrow's readers get no Python object to hold, since that can abort the process as it exits.

The abort is a rare race, so these tests check its precondition, which is the same in every run.
"""

import os
import shutil
import sys

import pandas as pd
import pytest
from helpers import STORE_V1

from gapdecomp import GapDecompError, embed
from gapdecomp.inputs.files.content import copied


def test_a_copy_holds_no_reference_to_the_original():
    content = bytes(range(256))
    before = sys.getrefcount(content)
    copy = copied(content)
    after = sys.getrefcount(content)
    assert after == before
    assert copy.to_pybytes() == content


@pytest.mark.parametrize("name", ["é 数据", "a=b%20#c", b"caf\xe9"])
def test_a_store_opens_whatever_its_folder_is_called(tmp_path, name):
    if isinstance(name, bytes) and sys.platform != "linux":
        pytest.skip("only Linux allows a name that is not Unicode")
    folder = shutil.copytree(STORE_V1, tmp_path / os.fsdecode(name))
    assert list(embed.load(folder).ids) == ["a.jpg", "b/c.png", "é.webp"]


def test_a_part_that_lacks_a_column_is_called_damaged(tmp_path):
    folder = shutil.copytree(STORE_V1, tmp_path / "store")
    part = next(folder.glob("parts/*.parquet"))
    pd.read_parquet(part, columns=["id", "norm"]).to_parquet(part)
    with pytest.raises(GapDecompError, match="is damaged.*stamp"):
        embed.load(folder)
