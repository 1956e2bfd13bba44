"""Every Python and shell example in the README and the manual runs."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from models import SIGLIP, needs, save_images

import gapdecomp

BLOCK = re.compile(r"```(python|sh|toml)\n(.*?)```", re.DOTALL)
NEED_A_MODEL = (SIGLIP, "leaderboard", "compare_repairs")
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(page.read_text(encoding="utf-8"))
]


def write_files(model):
    """The files that the examples speak of."""
    rng = np.random.default_rng(0)
    results, vectors = gapdecomp.datasets.simulate_cooking(8000, vectors=True)
    results.to_csv("results.csv", index=False)
    gapdecomp.datasets.simulate_predictions(4000).to_csv("predictions.csv", index=False)
    tiles = results.rename(columns={"cooking": "playground", "kitchen": "wooded"}).assign(
        area=rng.integers(200, size=8000)
    )
    tiles.to_csv("tiles.csv", index=False)
    pd.DataFrame({"area": range(200), "income": ["high", "low"] * 100}).to_csv(
        "areas.csv", index=False
    )
    np.savez("tiles.npz", ids=vectors.ids.astype(str), vectors=vectors.vectors)
    faces = (
        pd.DataFrame(rng.random((400, 8)) < 0.4)
        .add_prefix("has_")
        .assign(id=range(400), person=np.arange(400) // 4, age=rng.integers(80, size=400))
    )
    faces.assign(gender=np.where(faces["person"] % 2, "male", "female")).to_csv(
        "faces.csv", index=False
    )
    np.savez("faces.npz", ids=np.arange(400), vectors=1 + rng.normal(size=(400, 16)), model=model)
    labels = results.head(80).assign(
        id=[f"{i:03d}.png" for i in range(80)], cooking=np.arange(80) % 2
    )[["id", "cooking", "gender"]]
    labels.to_csv("labels.csv", index=False)
    labels.assign(caption=["a cook", "a grill"] * 40, objects="oven; cat").to_csv(
        "captions.csv", index=False
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, request, tmp_path, monkeypatch, cli):
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    code, model = "".join(text for _, text in blocks), "none"
    monkeypatch.chdir(tmp_path)
    if any(word in code for word in NEED_A_MODEL):  # a small one stands in, to keep this quick
        model = request.getfixturevalue("tiny")
        save_images(tmp_path / "photos", 80)
    if "distributed" in code:
        needs("distributed")
    write_files(model)
    names = {}
    for language, text in blocks:
        text = text.replace(SIGLIP, model)
        if language == "python":
            exec(compile(text, page.name, "exec"), names)
        elif language == "toml":
            (tmp_path / "construct.toml").write_text(text)
            assert gapdecomp.Construct.load("construct.toml").features
        else:
            for words in map(shlex.split, text.replace("\\\n", "").splitlines()):
                run = cli(*words[1:])
                assert (words[0], run.status) == ("gapdecomp", 0), run.err


def test_the_reference_lists_every_public_function_and_class():
    listed = (ROOT / "docs" / "api.md").read_text().split()
    for module in (gapdecomp, gapdecomp.embed, gapdecomp.datasets):
        for name in module.__all__:
            if callable(getattr(module, name)) and not name.endswith(("Error", "Warning")):
                assert f"{module.__name__}.{name}" in listed
