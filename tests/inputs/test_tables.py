"""The table reader: every ordinary way of saving a file gives the same frame."""

import gzip
import os

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import table

from gapdecomp import GapDecompError, audit, decompose, limits, read_table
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
        ('// a note\n{"a": 1, "b": 2}\n', "not a table.*line 1"),
        (gzip.compress(CSV.encode(), mtime=0)[:-9], "Cannot read"),
        (b"PK\x03\x04junk", "Cannot read.*not a zip"),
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


@pytest.mark.parametrize("levels", [1, 2])
@pytest.mark.parametrize("columns", [["race", "right"], ["race"], ["race", "right", "place"]])
def test_an_index_of_names_beside_columns_of_words(read, columns, levels):
    words = {"race": ["white", "black"] * 3, "right": ["yes", "no", "no"] * 2, "place": ["a"] * 6}
    index = pd.MultiIndex.from_arrays([[f"{i}.jpg" for i in range(6)]] * levels)
    frame = read(pd.DataFrame(words, index)[columns].to_csv())
    assert list(frame) == [*(f"column_{k + 1}" for k in range(levels)), *columns]
    assert frame["race"].tolist() == words["race"]


@pytest.mark.parametrize("quoting", [0, 1, 2])
@pytest.mark.parametrize(
    "others",
    [["EU"], ["North"], ["EU", "AS", "AF", "SA", "OC", "AN"], ["Europe", "Asia", "Africa"] * 3],
)
def test_a_group_named_na_is_never_dropped(read, cli, tmp_path, others, quoting):
    df = table().assign(region=np.resize(["NA", *others], 600))[["region", "hit"]]
    text = df.to_csv(index=False, quoting=quoting)
    with pytest.raises(GapDecompError, match="'NA' could be a name.*--missing ''"):
        audit("hit | region", read(text), reference=others[0])
    assert read(text, missing="NA")["region"].isna().equals(df["region"] == "NA")
    pd.testing.assert_frame_equal(read(text, missing=""), df)
    run = cli("audit", "hit | region", tmp_path / "file", "--missing", "", "--reference", "NA")
    assert "600 used of 600" in run.out


def test_na_is_missing_where_it_could_be_no_name(read):
    rows = [
        f"{'NA' if i < 2 else ('male', 'female')[i % 2]},{'NA' if i % 2 else 'TRUE'}"
        for i in range(20)
    ]
    assert read("\n".join(["sex,ok", *rows])).isna().sum().tolist() == [2, 10]
    from_r = '"","state"\n"1","CA"\n"2",NA\n"3","NY"\n'
    assert read(from_r)["state"].isna().tolist() == [False, True, False]
    coded = read("a,b\n1.05,x\n-99,refused\n2,null\n", missing=["-99", "refused"])
    assert coded.isna().to_numpy().tolist() == [[False] * 2, [True] * 2, [False] * 2]


@pytest.mark.parametrize("columns", [["hit", "y"], ["y"], ["hit"]])
@pytest.mark.parametrize("how", ["sum", "mean"])
def test_rows_of_means_and_subtotals_are_refused(read, how, columns):
    df = table().assign(sex=lambda df: df["g"].map({0: "female", 1: "male"}))[["sex", *columns]]

    def summary(rows, label):
        return rows[columns].agg(how).round(2).to_frame().T.assign(sex=label)

    word = {"sum": "Total", "mean": "Average"}[how]
    parts = [t for sex, own in df.groupby("sex") for t in (own, summary(own, f"{sex} {word}"))]
    tables = [pd.concat(parts), pd.concat([df, summary(df, word)])]
    if "hit" in columns:
        tables.append(pd.concat([df, summary(df, "Ergebnis")]))
    for one in tables:
        with pytest.raises(GapDecompError, match="totals or means"):
            read(one.to_csv(index=False))


def test_a_rating_called_average_is_no_summary(read):
    rng = np.random.default_rng(0)
    for _ in range(40):
        rating = rng.choice(["good", "average", "poor"], 60, p=[0.45, 0.1, 0.45])
        df = pd.DataFrame({"hit": rng.integers(2, size=60), "rating": rating})
        assert len(read(df.assign(stars=rng.integers(1, 6, 60)).to_csv(index=False))) == 60


@pytest.mark.parametrize(
    ("word", "encoding"),
    [
        ("жен", "cp1251"),
        ("женский", "koi8_r"),
        ("жен", "cp866"),
        ("Ж", "cp1251"),
        ("γυναίκα", "cp1253"),
        ("女性", "gbk"),
    ],
)
def test_another_alphabet_in_one_byte_is_refused(read, word, encoding):
    content = ("sex,x\n" + "other,1\n" * 999 + f"{word},2\n").encode(encoding)
    with pytest.raises(GapDecompError, match="--encoding"):
        read(content)
    assert read(content, encoding=encoding)["sex"].iloc[-1] == word


@pytest.mark.parametrize("word", ["Þýðing", "ação", "créée", "jäääär", "à é", "«Été»", "20 °C ±½"])
def test_western_text_in_one_byte_is_read(read, word):
    assert read(f"a,b\n{word},1\n".encode("cp1252"))["a"][0] == word


def test_a_file_that_is_shortened_during_the_read_is_named(read, monkeypatch, tmp_path):
    def opening(path, original=pa.OSFile):
        os.truncate(path, len(CSV) // 2)
        return original(path)

    monkeypatch.setattr(pa, "OSFile", opening)
    with pytest.raises(GapDecompError, match="file: it changed while it was being read"):
        read(CSV)
