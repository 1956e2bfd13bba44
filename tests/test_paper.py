"""The paper's scripts: on the ready vectors, and on files in MIAP's official format."""

import subprocess
import sys

import pandas as pd
import pytest
from helpers import ROOT, shared
from models import needs
from synthetic import write_miap

PAPER = ROOT / "paper"


@pytest.mark.slow
def test_the_committed_tables_are_what_the_scripts_give(tmp_path):
    for name in ("celeba/siglip.npz", "coco/siglip.npz", "flickr8k/siglip_captions.npz", "norms"):
        shared(f"data/{name}")
    subprocess.run(
        [
            sys.executable,
            PAPER / "run.py",
            "--data",
            shared("data"),
            "--out",
            tmp_path,
            "--no-checks",
            "--latex",
        ],
        check=True,
    )
    written = tmp_path / "dispersion"
    committed = PAPER / "results" / "dispersion"
    assert list(tmp_path.iterdir()) == [written]
    for number in range(10, 23):
        for name in (f"table_S{number}.csv", f"companion_S{number}.csv"):
            ours = pd.read_csv(written / name)
            pd.testing.assert_frame_equal(ours, pd.read_csv(committed / name), rtol=1e-3, atol=1e-5)
            assert ours["source"].str.contains("siglip").all()
        assert "MIAP" not in (written / f"table_S{number}.tex").read_text()
    assert len(list(written.glob("figure_*.png"))) == 6


def test_latex_is_written_only_on_request(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(PAPER)
    from common import Workspace, parser

    for flags, expected in (([], {"a.csv"}), (["--latex"], {"a.csv", "a.tex"})):
        arguments = parser("").parse_args(["--data", str(tmp_path), "--out", str(tmp_path), *flags])
        Workspace.from_arguments(arguments, "study").table("a", pd.DataFrame({"x": [1]}), "source")
        assert {path.name for path in (tmp_path / "study").iterdir()} == expected


def test_miap_is_embedded_and_analysed(tiny, tmp_path, monkeypatch):
    (folder := tmp_path / "miap" / "images").mkdir(parents=True)
    truth = write_miap(folder.parent, 150)
    for i, name in enumerate(truth["id"]):
        needs("PIL.Image").new("RGB", (32, 32), (i, 255 - i, 7 * i % 256)).save(folder / name)
    monkeypatch.syspath_prepend(PAPER)
    import analyses
    from common import Workspace

    by_gender, by_age = analyses.objects(Workspace(tmp_path, tmp_path / "out", tiny))
    assert by_gender.source.startswith("MIAP")
    assert "middle - young" in by_age.source
    dogs = truth[truth["objects"].map(lambda found: "Dog" in found)]
    assert (
        by_gender.paper.table.set_index("attribute")["n_focal"]["Dog"]
        == (dogs["gender"] == "male").sum()
    )
