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
        ],
        check=True,
    )
    for number in range(10, 23):
        ours = pd.read_csv(tmp_path / f"table_S{number}.csv")
        pd.testing.assert_frame_equal(
            ours, pd.read_csv(PAPER / "results" / f"table_S{number}.csv"), rtol=1e-3, atol=1e-5
        )
        assert ours["source"].str.contains("siglip").all()
        assert "MIAP" not in (tmp_path / f"table_S{number}.tex").read_text()
    assert len(list(tmp_path.glob("figure_*.png"))) == 6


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
