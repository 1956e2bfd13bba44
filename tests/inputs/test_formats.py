"""Each format, dialect and layout gives the frame's own result, or a message with the cause."""

import bz2
import csv
import gzip
import io
import json
import pickle
import subprocess
import sys
import tarfile
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
from helpers import assert_same, table
from hypothesis import given, settings
from hypothesis import strategies as st

from gapdecomp import GapDecompError, audit, decompose, limits, read_table, write_table
from gapdecomp.errors import DroppedRowsWarning, LimitError, cause

F = "hit ~ d | sex"
OPTIONS = {"covariates": ["x", "place"], "cluster": "person"}


def study(n=240, seed=0, places=("farm", "São Paulo", "Île, la")):
    df = table(n, seed)
    df["sex"] = np.where(df["g"] == 1, "male", "female")
    df["place"] = df["place"].map(dict(zip(["farm", "home", "park"], places, strict=True)))
    df["x"] = (1000 * df["x"]).round(4).mask(df.index % 37 == 5)
    return df[["person", "hit", "d", "sex", "x", "place"]]


DF = study()
CSV = DF.to_csv(index=False)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file"


def read(path, content, **options):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(path, **options)


def assert_is_study(frame):
    pd.testing.assert_frame_equal(frame[list(DF)], DF, check_dtype=False)


def zipped(files):
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return out.getvalue()


ENCODINGS = ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
COMPRESSIONS = st.sampled_from([None, "gzip", "bz2", "xz", "zip"])
DIALECTS = st.fixed_dictionaries(
    {
        "sep": st.sampled_from(",;\t| "),
        "decimal": st.sampled_from(".,"),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "encoding": st.sampled_from(ENCODINGS),
        "lineterminator": st.sampled_from(["\n", "\r\n"]),
        "na_rep": st.sampled_from(["", "NA", "."]),
        "index": st.booleans(),
    }
)
LAYOUTS = st.sampled_from(["columns", "index", "records", "split", "table"])
WRITERS = st.one_of(
    st.tuples(st.just("to_csv"), DIALECTS),
    st.tuples(st.just("to_csv"), st.fixed_dictionaries({"compression": COMPRESSIONS})),
    st.tuples(
        st.just("to_json"), st.fixed_dictionaries({"orient": LAYOUTS, "indent": st.integers(0, 2)})
    ),
    st.sampled_from(
        [
            ("to_json", {"orient": "records", "lines": True}),
            ("to_excel", {"engine": "openpyxl"}),
            ("to_parquet", {}),
            ("to_feather", {}),
            *(("to_stata", {"version": version}) for version in (114, 117, 118, 119)),
        ]
    ),
)
PLACES = st.permutations(["Zoë", "a, b", 'the "Ritz"', "c;d", "two\nlines", "x|y", "it's", "farm"])


@settings(max_examples=50)
@given(WRITERS, st.integers(0, 99), PLACES, st.integers(0, 3))
def test_a_frame_written_by_pandas_gives_the_frames_result(path, writer, seed, places, levels):
    df = study(seed=seed, places=places[:3])
    method, options = writer
    saved = df
    if method in ("to_csv", "to_excel") and levels > 1:
        saved = df.set_axis(pd.MultiIndex.from_arrays([df.index // 7**k for k in range(levels)]))
    with path.open("wb") as file:
        getattr(saved, method)(file, **options)
    assert_same(decompose(F, read_table(path), **OPTIONS), decompose(F, df, **OPTIONS))


@pytest.mark.parametrize("level", range(1, 10))
def test_bzip2_at_any_level(path, level):
    assert_is_study(read(path, bz2.compress(CSV.encode(), level)))


def test_a_zip_of_one_table(path):
    assert_is_study(read(path, zipped({"a/": "", "a/t.csv": CSV, "__MACOSX/a/._t.csv": "x"})))
    with pytest.raises(GapDecompError, match="2 files.*'t.csv', 'u.csv'"):
        read(path, zipped({"t.csv": CSV, "u.csv": CSV}))


@pytest.mark.parametrize(
    ("write", "options"),
    [
        (pyreadstat.write_sav, {}),
        (pyreadstat.write_sav, {"compress": True}),
        (pyreadstat.write_dta, {}),
        (pyreadstat.write_xport, {"file_format_version": 5}),
        (pyreadstat.write_xport, {"file_format_version": 8}),
    ],
)
def test_other_packages_files(path, write, options):
    write(DF, str(path), **options)
    assert_is_study(read_table(path))


@pytest.mark.parametrize("sep", " \t,")
def test_rs_write_table_has_no_name_above_its_row_names(path, sep):
    rows = DF.set_axis([str(i + 1) for i in DF.index])
    text = rows.to_csv(sep=sep, quoting=csv.QUOTE_NONNUMERIC, index_label=False, na_rep="NA")
    assert_is_study(read(path, text))


def test_unquoted_decimal_commas_are_not_taken_for_row_names(path):
    with pytest.raises(GapDecompError, match="line 2 has 4 cell"):
        read(path, "id,sex,x\n1,male,0,5\n2,female,1,5\n")


def test_cells_of_two_lines_do_not_outvote_the_separator(path):
    frame = read(path, "who;title;x\n" + 'Lee, Jo;"A\nB";0,5\n' * 9)
    assert frame.iloc[-1].tolist() == ["Lee, Jo", "A\nB", 0.5]


def test_spaces_in_a_single_column_are_not_separators(path):
    assert read(path, "the full name\nJo Ann Lee\nAl B Cole\n").shape == (2, 1)


def test_a_header_with_unnamed_columns_in_its_middle(path):
    names = ["person", "", "", "sex", "x", "place"]
    frame = read(path, DF.to_csv(index=False, header=names))
    assert list(frame) == ["person", "column_2", "column_3", "sex", "x", "place"]
    assert len(frame) == len(DF)


def with_rows(*rows):
    names, body = CSV.split("\n", 1)
    return "\n".join([names, *rows, body])


def test_extra_header_rows(path):
    questions = ",".join(f"What is {name}?" for name in DF)
    qualtrics = ",".join(f'"{{""ImportId"":""{name}""}}"' for name in DF)
    assert_is_study(read(path, with_rows(questions, qualtrics)))
    with pytest.warns(DroppedRowsWarning, match="2 extra header row.*from line 2.*--header 0"):
        assert_is_study(read(path, with_rows(questions, "no.,0/1,0/1,,kg,")))
    assert len(read(path, with_rows(questions), header=0)) == len(DF) + 1
    assert_is_study(read(path, with_rows(questions, "no.,0/1,0/1,,kg,"), header=[0, 1, 2]))


def test_an_upper_header_row_completes_the_lower(path):
    frame = read(path, "word,AROU,,GEND,\n,M,SD,M,SD\nabbey,1.5,2.5,3.5,4.5\nace,5.5,6.5,7.5,8.5\n")
    assert list(frame) == ["word", "AROU M", "AROU SD", "GEND M", "GEND SD"]
    assert frame["GEND M"].tolist() == [3.5, 7.5]
    assert list(read(path, "word,GEND,\n,M,SD\nabbey,1.5,2.5\n")) == ["word", "GEND M", "GEND SD"]


@pytest.mark.parametrize("label", ["", "All", "Gesamt"])
@pytest.mark.parametrize("place", ["last", "above a note", "first"])
def test_a_row_of_sums_is_refused_whatever_it_is_called(path, label, place):
    sums = f",{DF['hit'].sum()},{DF['d'].sum()},{label},,"
    text = {
        "last": CSV + sums,
        "above a note": f"{CSV}{sums}\n,,,Source: us,,",
        "first": with_rows(sums),
    }
    with pytest.raises(GapDecompError, match="holds totals or means"):
        read(path, text[place])


def test_a_mere_outlier_is_no_total(path):
    assert len(read(path, CSV + "9999,1,1,male,1e9,farm\n")) == len(DF) + 1
    assert len(read(path, "a,b\n" + "x,0\n" * 600 + "x,25\n" + "x,0\n" * 9 + "x,25\n")) == 611


def test_a_second_header_in_another_order_is_refused(path):
    swapped = DF[["person", "d", "hit", "sex", "x", "place"]]
    with pytest.raises(GapDecompError, match="line 242 repeats the column names in another order"):
        read(path, CSV + swapped.to_csv(index=False))


def test_an_encoding_that_is_not_detected_is_blamed(path):
    content = "性別,値\n男性,1\n女性、,2\n".encode("shift_jis")
    with pytest.raises(GapDecompError, match="encoding="):
        read(path, content)
    assert list(read(path, content, encoding="shift_jis")) == ["性別", "値"]


def test_dotted_ids_say_nothing_of_the_decimal_mark(path):
    frame = read(path, "hh;g;income\n1.1;0;1.380\n1.2;0;966\n1.9;1;2.100\n1.10;1;970\n")
    with pytest.raises(GapDecompError, match="--decimal"):
        audit("income | g", frame)


def test_options_settle_doubts(path):
    assert_is_study(read(path, "a,b,c,d,e,f\n\n" + CSV, header=2))
    assert_is_study(read(path, DF.to_csv(sep="~", index=False), sep="~"))
    assert_is_study(read(path, CSV.encode("mac_roman"), encoding="mac_roman"))
    with pytest.raises(GapDecompError, match="no column 'sex'.*--header"):
        audit("hit | sex", read(path, "Who,What\n" + DF[["sex", "hit"]].to_csv(index=False)))
    assert list(read(path, "2019,2020\n1,2\n", header=0)) == ["2019", "2020"]
    with pytest.raises(GapDecompError, match="--sep"):
        decompose(F, read(path, DF.drop(columns="place").to_csv(sep="~")))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoding": "klingon"}, "klingon"),
        ({"encoding": "ascii"}, "'ascii' does not fit"),
        ({"sep": "::"}, "one ASCII character"),
        ({"header": -1}, "whole number"),
        ({"header": 999}, "past the rows"),
        ({"sheet": "a"}, "not an .xlsx"),
    ],
)
def test_options_that_cannot_hold(path, options, message):
    with pytest.raises(GapDecompError, match=message):
        read(path, CSV, **options)


def test_utf8_with_one_windows_byte_is_refused(path):
    with pytest.raises(GapDecompError, match="not UTF-8.*encoding="):
        read(path, CSV.encode() + b"1,0,0,male,1,caf\xe9\n")


def test_windows_text_may_hold_a_pair_of_bytes_that_is_also_utf8(path):
    frame = read(path, "a,b\n„Spaß“,1\nGrüße,2\n".encode("cp1252"))
    assert frame["a"].tolist() == ["„Spaß“", "Grüße"]


def test_what_only_late_rows_show_is_still_seen(path):
    rows = [f"{i + 1},{-0.5 - i},{i % 2}" for i in range(3000)]
    frame = read(path, "\n".join(["code,x,d", *rows, "007,unknown,maybe"]))
    assert frame.iloc[-1].tolist() == ["007", "unknown", "maybe"]
    frame = read(path, "\n".join(["code,x,d", *rows, "code,x,d", ",,", '9, "1,234.5",1']))
    assert (len(frame), frame["x"].iloc[-1]) == (3001, 1234.5)


def test_a_row_of_missing_numbers_keeps_its_place(path):
    frame = read(path, "a,b\n-0.5,-1.5\nNA,NA\n,\n-2.5,-3.5\n")
    np.testing.assert_array_equal(frame["a"], [-0.5, np.nan, -2.5])
    np.testing.assert_array_equal(read(path, "a,b\n0,1\nNA,NA\n,\n1,0\n")["a"], [0, np.nan, 1])


def test_two_stray_quotes_do_not_swallow_the_rows_between_them(path):
    with pytest.raises(GapDecompError, match="line 3 is never closed"):
        read(path, 'id\tcaption\n1\ta dog\n2\t"a cat\n3\ta cow\n4\ta 12" pan\n5\ta hen\n')
    for sep in "\t,":
        with pytest.raises(GapDecompError, match="line 2 makes one cell of the rows below"):
            read(path, 'id,d,note\n1,0,"hello\n2,1,ok\n3,0,there"\n4,1,ok\n'.replace(",", sep))


@pytest.mark.parametrize("method", ["to_csv", "to_feather", "to_parquet"])
def test_the_frame_is_the_users_own(path, method):
    options = {"compression": "uncompressed"} if method == "to_feather" else {}
    getattr(DF, method)(path, **options)
    frame = read_table(path)
    path.write_bytes(bytes(path.stat().st_size))
    assert_is_study(frame)
    frame.loc[0, ["hit", "x", "person"]] = 7
    assert frame.loc[0, "x"] == 7


def test_merged_cells_take_their_value(path):
    ordered = DF.sort_values(["sex", "d"], ignore_index=True)
    with path.open("wb") as file:
        ordered.set_index(["sex", "d", "person"]).to_excel(file, engine="openpyxl")
    pd.testing.assert_frame_equal(read_table(path)[list(DF)], ordered, check_dtype=False)

    book = openpyxl.Workbook()
    for row in (["Results"], ["a", "b", "c"], ["x", 1], ["y", 2, 3]):
        book.active.append(row)
    book.active.merge_cells("A1:C1")
    book.active.merge_cells("B3:C3")
    book.save(path)
    assert read_table(path).to_dict("list") == {"a": ["x", "y"], "b": [1, 2], "c": [1, 3]}


def test_a_workbooks_own_fractions_are_never_thousands(path):
    with path.open("wb") as file:
        pd.DataFrame({"a": [1.234, 2.345], "b": ["1,5", "2,5"]}).to_excel(file, engine="openpyxl")
    assert read_table(path)[["a", "b"]].to_numpy().tolist() == [[1.234, "1,5"], [2.345, "2,5"]]


def test_beside_decimal_points_a_comma_parts_labels(path):
    assert read(path, 'labels,score\n"1,2",0.125\n3,0.5\n')["labels"].tolist() == ["1,2", "3"]
    both = "x\tscore\tg\n1,2\t0.125\ta\n3\t0.5\tb\n"
    with pytest.raises(GapDecompError, match="'1,2' is in doubt.*--decimal"):
        audit("x | g", read(path, both))
    assert read(path, both, decimal=".")["x"].tolist() == ["1,2", "3"]
    assert read(path, both, decimal=",")["x"].tolist() == [1.2, 3]


def test_one_line_of_json_and_statas_single_precision(path):
    assert read(path, '{"a": 1, "b": [2, 3]}').shape == (1, 2)
    pd.DataFrame({"score": np.float32([0.7])}).to_stata(path)
    assert read_table(path)["score"].dtype == np.float32


def test_json_of_lists_or_by_id(path):
    assert_is_study(
        read(path, json.dumps(DF.astype(object).where(DF.notna(), None).to_dict("list")))
    )
    for orient in ("index", "columns"):
        frame = read(path, DF.rename(index="{}.jpg".format).to_json(orient=orient))
        assert_is_study(frame)
        assert frame["index"][3] == "3.jpg"


def test_a_repeated_column_is_used_if_its_copies_agree(path):
    twice = pd.concat([DF, DF[["hit", "x"]]], axis=1)
    for data in (twice, read(path, twice.to_csv())):
        assert_same(decompose(F, data, **OPTIONS), decompose(F, DF, **OPTIONS))
    with pytest.raises(GapDecompError, match="2 columns are named 'hit', and they differ"):
        decompose(F, pd.concat([DF, 1 - DF["hit"]], axis=1))


def tarred():
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("t.csv"))
    return out.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\xd0\xcf\x11\xe0" + bytes(99), "an .xls.*Save it as"),
        (zipped({"mimetype": "x", "content.xml": "y"}), ".ods.*Save it as"),
        (gzip.compress(b"X\n\x00\x00\x00\x03", mtime=0), "R data.*write.csv"),
        (b"RDX3\nX\n\x00", "R data"),
        (pickle.dumps([1]), "pickle.*to_parquet"),
        (b"\x89HDF\r\n", "HDF5"),
        (b"SQLite format 3\x00", "SQLite"),
        (b"\x93NUMPY\x01", "--embeddings"),
        (b"\x28\xb5\x2f\xfd\x00", "Zstandard"),
        (tarred(), "tar archive"),
        (DF.to_html().encode(), "HTML"),
        (bytes(range(256)), "not text"),
    ],
    ids=lambda _: "",
)
def test_a_format_that_is_not_read_is_named(path, content, message):
    with pytest.raises(GapDecompError, match=message):
        read(path, content)


@pytest.mark.parametrize("name", ["ORCID", "PAR1", "Obj", "FEA1", "BZh9", "ARROW1", "RDX2", "X"])
def test_a_column_may_be_named_like_a_formats_first_bytes(path, name):
    assert list(read(path, f"{name},b\n1,2\n")) == [name, "b"]


def test_a_librarys_long_message_ends_at_a_whole_word():
    *words, last = cause(ValueError("unexpected " * 500)).split()
    assert (set(words), last) == ({"unexpected"}, "[...]")


BINARY = {
    "feather": lambda path: DF.to_feather(path),
    "parquet": lambda path: DF.to_parquet(path),
    "dta": lambda path: DF.to_stata(path, version=118),
    "sav": lambda path: pyreadstat.write_sav(DF, str(path)),
    "xpt": lambda path: pyreadstat.write_xport(DF, str(path)),
    "json": lambda path: DF.to_json(path),
    "csv": lambda path: DF.to_csv(path, quoting=csv.QUOTE_ALL),
}


@pytest.mark.parametrize("kind", BINARY)
def test_every_format_keeps_to_the_limit_on_cells(path, monkeypatch, kind):
    BINARY[kind](path)
    monkeypatch.setattr(limits, "TABLE_CELLS", 1000)
    with pytest.raises(LimitError, match="Cells in the table"):
        read_table(path)


@pytest.mark.parametrize("kind", ["feather", "parquet", "dta", "sav", "json"])
def test_a_file_cut_short_is_refused(path, kind):
    BINARY[kind](path)
    with pytest.raises(GapDecompError, match="damaged|not valid JSON"):
        read(path, path.read_bytes()[: path.stat().st_size * 2 // 3])


@pytest.mark.parametrize("kind", ["feather", "parquet", "sav", "csv"])
def test_a_process_that_ends_right_after_a_read_exits_cleanly(path, kind):
    BINARY[kind](path)
    code = "import sys, gapdecomp; print(len(gapdecomp.read_table(sys.argv[1])))"
    run = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)
    assert (run.returncode, run.stdout, run.stderr) == (0, "240\n", "")


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet"])
def test_write_table_keeps_a_named_index_and_takes_any_table(tmp_path, suffix):
    path = tmp_path / f"t.{suffix}"
    plain = {"id": ["a.jpg", "b.jpg"], "x": [1, 2]}
    indexed = pd.DataFrame(plain).set_index("id")
    for given_as in (
        indexed,
        indexed["x"],
        pd.DataFrame(plain, [5, 3]),
        pa.table(plain),
        pl.DataFrame(plain),
    ):
        write_table(given_as, path)
        assert read_table(path).to_dict("list") == plain
    with pytest.raises(GapDecompError, match="not dict"):
        write_table(plain, path)


def test_parquet_refuses_a_mixed_column_and_writes_nothing(tmp_path):
    with pytest.raises(GapDecompError, match="one type in each column"):
        write_table(pd.DataFrame({"a": [1, "x"]}), tmp_path / "t.parquet")
    assert list(tmp_path.iterdir()) == []
