"""Past a limit, or on arbitrary input, only ``GapDecompError`` comes out."""

import contextlib
import gzip
import io
import struct
import subprocess
import sys
import zipfile
import zlib

import numpy as np
import pyarrow as pa
import pytest
from helpers import ROOT, table
from hypothesis import given, settings
from hypothesis import strategies as st
from models import needs

import gapdecomp
from gapdecomp import Construct, GapDecompError

DF = table(80)
many = settings(max_examples=150)


def soup(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=14).map("".join)


def survives(function, *arguments, **options):
    """Whether the call returned; any error but the package's own fails the test."""
    with contextlib.suppress(GapDecompError):
        function(*arguments, **options)
        return True
    return False


@many
@given(soup("y", "d", "g", " ~ ", " | ", "+", "`", "y ~ d | g", "(", ")", "kind"))
def test_arbitrary_formulas(text):
    if survives(gapdecomp.decompose, text, DF):
        assert text.count("~") == text.count("|") == 1


@many
@given(
    st.lists(
        st.sampled_from(
            [
                *[
                    "x",
                    "z",
                    "place",
                    "+",
                    "+",
                    "-",
                    "*",
                    ":",
                    "/",
                    "(",
                    ")",
                    "**",
                    "^",
                    "2",
                    "0",
                    "1",
                    ",",
                    "C(",
                    "I(",
                    "log(",
                    "poly(",
                    "bs(",
                    "df=",
                    "`",
                    ".",
                    "%in%",
                    "{",
                ],
                " ",
            ]
        ),
        max_size=9,
    ).map("".join)
    | st.text(max_size=9)
)
def test_arbitrary_covariates(text):
    with contextlib.suppress(GapDecompError):
        assert gapdecomp.audit("y | g", DF, covariates=text).params.notna().all()


def damaged(content):
    edits = st.lists(
        st.tuples(st.integers(0, len(content)), st.integers(0, 9), st.binary(max_size=4)),
        max_size=3,
    )

    def apply(changes):
        out = content
        for at, cut, new in changes:
            out = out[:at] + new + out[at + cut :]
        return out

    return edits.map(apply)


def saved(method, **options):
    getattr(DF.head(4), method)(out := io.BytesIO(), **options)
    return out.getvalue()


CSV = saved("to_csv")
FILES = [
    CSV,
    gzip.compress(CSV, mtime=0),
    saved("to_parquet"),
    saved("to_feather"),
    saved("to_json"),
    saved("to_json", orient="records", lines=True),
]


@many
@given(
    st.one_of(
        st.binary(max_size=60),
        soup("a", "1", ",", ";", "\n", "\r", '"', "\t", ".", "-", "e", "{", " ").map(
            lambda t: t.encode(errors="replace")
        ),
        *map(damaged, FILES),
    )
)
def test_arbitrary_tables(tmp_path, content):
    (tmp_path / "t").write_bytes(content)
    with contextlib.suppress(GapDecompError):
        assert len(gapdecomp.read_table(tmp_path / "t")) > 0


TOML = (
    "name",
    "features",
    "keywords",
    "threshold",
    "format_version",
    " = ",
    "[",
    "]",
    "{",
    "}",
    '"a"',
    "1",
    "nan",
    "true",
    "\n",
    ".",
    "[features.a]\n",
)


@many
@given(
    damaged((ROOT / "tests/fixtures/construct_v1.toml").read_bytes())
    | soup(*TOML).map(lambda t: t.encode(errors="replace"))
)
def test_arbitrary_constructs(tmp_path, content):
    (tmp_path / "c.toml").write_bytes(content)
    with contextlib.suppress(GapDecompError):
        assert Construct.load(tmp_path / "c.toml").features
        gapdecomp.label(DF.assign(caption="a grill"), tmp_path / "c.toml", captions="caption")


CAPPED = """
import resource, sys
import numpy as np, pandas as pd, formulaic, gapdecomp
from gapdecomp.embed.images import decode
n = 500_000
df = pd.DataFrame({"y": np.arange(n) % 7, "d": np.arange(n) % 2, "g": np.arange(n) // 2 % 2})
df = df.assign(**{name: np.arange(n) % k for name, k in zip("abc", (97, 89, 83))})
run = lambda **options: gapdecomp.decompose("y ~ d | g", df, **options)
run()
held = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (held + 500 * 2**20,) * 2)
for call in (
    lambda: gapdecomp.decompose("y" * 10**6 + " ~ d | g", df),
    lambda: run(covariates="(" * 50 + "a" + ")" * 50),
    lambda: run(covariates="(a + b + c + a:b + b:c)**15"),
    lambda: run(covariates="C(a):C(b):C(c)"),
    lambda: run(covariates=np.broadcast_to(np.float32(1), (n, 4500))),
    lambda: run(bootstrap=10**12),
    lambda: gapdecomp.read_table(sys.argv[1]),
    lambda: gapdecomp.Construct.load(sys.argv[1]),
    lambda: decode(sys.argv[2]),
    *(lambda path=path: gapdecomp.read_table(path) for path in sys.argv[3:]),
):
    try:
        call()
    except gapdecomp.errors.LimitError as error:
        print(error)
"""


def oversized_tables(folder):
    paths = [folder / name for name in ("bomb.zip", "wide.csv", "long.feather", "sparse.csv")]
    archive = zipfile.ZipFile(paths[0], "w", zipfile.ZIP_DEFLATED, compresslevel=1)
    with archive, archive.open("t.csv", "w") as member:
        for _ in range(80):
            member.write(bytes(2**24))
    paths[1].write_text("a," * 30_000 + "\n" + ("1," * 30_000 + "\n") * 300)
    batch = pa.record_batch({"a": np.zeros(10**7, np.int8)})
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_file(paths[2], batch.schema, options=options) as writer:
        for _ in range(60):
            writer.write(batch)
    with paths[3].open("wb") as file:
        file.truncate(2**31)
    return paths


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory through Linux's rlimits")
def test_limits_hold_under_a_memory_cap(tmp_path):
    needs("PIL")
    (tmp_path / "bomb.gz").write_bytes(gzip.compress(b"1,2\n" * 2**22) * 80)

    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 50_000, 50_000, 8, 2, 0, 0, 0))
    (tmp_path / "huge.png").write_bytes(
        b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(99)))
    )
    tables = oversized_tables(tmp_path)
    run = subprocess.run(
        [sys.executable, "-c", CAPPED, tmp_path / "bomb.gz", tmp_path / "huge.png", *tables],
        capture_output=True,
        text=True,
    )
    assert run.stderr == ""
    assert ["limit" in line for line in run.stdout.splitlines()] == [True] * (9 + len(tables))
