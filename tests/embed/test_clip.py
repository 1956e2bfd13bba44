"""OpenAI's CLIP on real photos, from the files to the decomposition."""

import io
import zipfile

import numpy as np
import pandas as pd
import pytest
from helpers import shared
from models import CLIP, pretrained

import gapdecomp
from gapdecomp import embed


@pytest.mark.slow
def test_three_commands_go_from_photos_to_intervals(cli, tmp_path, monkeypatch):
    pretrained(CLIP)
    stored = embed.load(shared("data/stanford40/clip.npz"))
    with zipfile.ZipFile(shared("data/stanford40/housework.zip")) as archive:
        names = sorted(archive.namelist())[::8]
        archive.extractall(tmp_path / "photos", names)
    monkeypatch.chdir(tmp_path)
    labels = pd.DataFrame({"id": names, "half": np.resize(["even", "odd"], len(names))})
    labels["cooking"] = 1 * labels["id"].str.startswith(("cooking", "cutting_vegetables"))
    labels.to_csv("labels.csv", index=False)

    assert cli("embed", "photos", "--out", "store", "--model", CLIP).status == 0
    vectors = embed.load("store")
    # The stored vectors are of the same photos before they were shrunk.
    cosines = vectors.align(names) @ stored.align(names).T
    assert (cosines.argmax(axis=1) == np.arange(len(names))).all()
    assert np.median(np.diag(cosines)) > 0.95

    prompts = ["--prompt=1=a photo of a person cooking", "--prompt=0=a photo of a person cleaning"]
    words = ["labels.csv", "--embeddings=store", "--truth=cooking", "--out=outcomes.csv"]
    assert cli("zero-shot", *words, *prompts).status == 0
    outcomes = gapdecomp.read_table("outcomes.csv")
    assert outcomes.groupby("cooking")["correct"].mean().min() > 0.7

    formula = "correct ~ cooking | half"
    run = cli(
        "decompose",
        formula,
        "outcomes.csv",
        "--covariates=store",
        "--bootstrap=500",
        "--format=csv",
    )
    table = pd.read_csv(io.StringIO(run.out))
    assert list(table["term"]) == ["total", "baseline", "prevalence", "effect", "selection"]
    assert (table["conf_low"] < table["conf_high"]).all()
    expected = gapdecomp.decompose(formula, outcomes, covariates=vectors.align(outcomes["id"]))
    np.testing.assert_allclose(table["estimate"], expected.params, atol=1e-9)
    assert (table["statistic"].abs() < 3).all()  # the halves are arbitrary
