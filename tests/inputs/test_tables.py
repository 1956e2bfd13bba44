"""The table reader: every ordinary way of saving a file gives the same frame."""

import gzip

import numpy as np
import pandas as pd
import pytest
from helpers import table

from gapdecomp import GapDecompError, decompose, limits, read_table
from gapdecomp.results.formats import to_csv

CLEAN = pd.DataFrame(
    {
        "name": ["Zoë", "a, b", "c;d", "e"],
        "x": [1.5, np.nan, -0.25, 1234.125],
        "n": [1, 0, 1, 20],
        "code": ["007", "010", "2", "3"],
    }
)
CSV = CLEAN.to_csv(index=False, lineterminator="\n")
EUROPEAN = CLEAN.to_csv(index=False, sep=";", decimal=",", lineterminator="\n")


@pytest.fixture
def read(tmp_path):
    def run(content, **options):
        (tmp_path / "file").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / "file", **options)

    return run


@pytest.mark.parametrize(
    "content",
    [
        CSV,
        EUROPEAN,
        CLEAN.to_csv(index=False, sep="\t"),
        CLEAN.to_csv(index=False, quoting=1),
        CLEAN.to_csv(index=False, na_rep="NA"),
        CLEAN.to_csv(index=False, na_rep="."),
        CLEAN.to_json(orient="records", lines=True),
        *(CSV.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")),
        gzip.compress(CSV.encode(), mtime=0),
        CSV.replace("\n", "\r\n"),
        CSV.replace("\n", "\r"),
        CSV.replace("\n", "\n\n"),
        CSV.replace("\n", ",,\n") + ",,,,,\n",
        "Results\nrun on Monday, twice\n\n" + CSV,
        "Results,,,\nBy:,someone,,\n,,,\n" + CSV,
        "sep=;\n" + EUROPEAN,
        EUROPEAN.replace("1234,125", "1.234,125").replace("-", "−"),
        CSV.replace("1234.125", '"1,234.125"'),
        CSV.replace(",1,", ", 1 ,").replace("name,x", " name , x"),
    ],
    ids=lambda _: "",
)
def test_text_files(read, content):
    pd.testing.assert_frame_equal(read(content), CLEAN)


def test_binary_files(tmp_path):
    CLEAN.to_parquet(tmp_path / "a")
    CLEAN.to_stata(tmp_path / "b", write_index=False, version=118)
    CLEAN.to_stata(tmp_path / "c", write_index=False)
    CLEAN.to_excel(tmp_path / "d.xlsx", index=False, startrow=2, startcol=1)
    for name in ("a", "b", "c", "d.xlsx"):
        pd.testing.assert_frame_equal(read_table(tmp_path / name), CLEAN, check_dtype=False)


def test_a_workbook_with_two_tables_needs_a_sheet(tmp_path):
    with pd.ExcelWriter(tmp_path / "two.xlsx") as writer:
        CLEAN.to_excel(writer, sheet_name="old", index=False)
        CLEAN.head(2).to_excel(writer, sheet_name="new", index=False)
    with pytest.raises(GapDecompError, match="'old', 'new'.*--sheet"):
        read_table(tmp_path / "two.xlsx")
    assert len(read_table(tmp_path / "two.xlsx", sheet="new")) == 2


def test_floats_survive_exactly(read):
    df = table()[["y", "x"]] * [1e-9, 1e9]
    pd.testing.assert_frame_equal(read(df.to_csv(index=False)), df, check_exact=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        ("1,2\n3,4\n", "header"),
        ("a,b\n1,2\n3,4\n5,6,7\n8,9\n", "line 4 has 3"),
        ("a,b\n1,2\n3,4\n5\n", "line 4 has 1"),
        ('a,b\n1,2\n3,"4\n5,6\n', "line 3 is never closed"),
        ("a,b\nx,2\ny,4\nTotal,6\n", "totals"),
        ('{"a": 1}\n{"a": \n', "line 2"),
        ('// a note\n{"a": 1, "b": 2}\n', "not valid JSON.*line 1"),
        (gzip.compress(CSV.encode(), mtime=0)[:-9], "Cannot read"),
        (b"PK\x03\x04junk", "damaged"),
    ],
    ids=lambda _: "",
)
def test_broken_files(read, content, message):
    with pytest.raises(GapDecompError, match=message):
        read(content)


def test_ambiguous_numbers_are_refused_only_when_used(read):
    df = table().assign(big=[f"{1 + i % 9},{100 + i}" for i in range(600)])
    text = df[["hit", "d", "g", "big"]].to_csv(index=False, sep=";")
    assert decompose("hit ~ d | g", read(text)).nobs == 600
    with pytest.raises(GapDecompError, match="'1,100'.*--decimal"):
        decompose("hit ~ d | g", read(text), covariates="big")
    assert read(text, decimal=",")["big"][0] == 1.1
    assert read(text, decimal=".")["big"][0] == 1100


def test_a_decompression_bomb_is_refused(read, monkeypatch):
    monkeypatch.setattr(limits, "TABLE_BYTES", 10_000)
    with pytest.raises(GapDecompError, match="decompressed.*limit"):
        read(gzip.compress(b"a,b\n" + b"1,2\n" * 100_000))


def test_our_csv_is_inert_in_a_spreadsheet_and_reads_back(read):
    df = pd.DataFrame({"=id": ["=1+1", "@a", "-x.jpg", "'=b"], "v": [-1.5, 2, 3, 4]})
    assert to_csv(df).splitlines()[:2] == ["'=id,v", "'=1+1,-1.5"]
    pd.testing.assert_frame_equal(read(to_csv(df)), df)
