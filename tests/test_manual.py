"""The manual's examples run, its links lead somewhere, and its names and limits are the code's."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from models import CLIP, SIGLIP, needs, save_images

import gapdecomp
from gapdecomp import limits
from gapdecomp.cli import program

BLOCK = re.compile(r"```(python|sh|toml)\n(.*?)```", re.DOTALL)
NEED_A_MODEL = (CLIP, SIGLIP, "leaderboard")
LINK = re.compile(r"(!?)\[([^]]*)\]\((?!https?:)([^)#\s]*)(?:#([^)]+))?\)")
DOCS = sorted(ROOT.glob("docs/*.md"))
MANUAL = [ROOT / "README.md", *DOCS]
PAGES = [page for page in MANUAL if BLOCK.search(page.read_text(encoding="utf-8"))]
# How the row for each limit begins, in docs/inputs.md.
LIMIT_ROWS = {
    "FORMULA_CHARACTERS": "Characters in a formula",
    "FORMULA_NESTING": "Nested brackets",
    "FORMULA_TERMS": "Terms in an expanded",
    "DESIGN_COLUMNS": "Columns in a design",
    "DESIGN_CELLS": "Cells in a design",
    "DRAWS": "Bootstrap draws",
    "FOLDS": "Folds",
    "REPEATS": "Repeats",
    "CLASSES": "Classes in",
    "CLASS_CELLS": "Rows times",
    "CLASS_COLUMNS": "Those classes times",
    "GROUPS": "Groups compared",
    "LABELS": "Labels",
    "MODELS": "Models",
    "COMPARISONS": "Pairs of groups",
    "SETTINGS": "Named columns of settings",
    "RETRIEVAL_GROUPS": "Groups on a leaderboard",
    "IMAGE_PIXELS": "Pixels",
    "IMAGE_ASPECT": "Ratio",
    "ARRAY_BYTES": "Bytes in an `.npz`",
    "CONSTRUCT_BYTES": "Bytes in a construct",
    "TABLE_BYTES": "Bytes in a table",
    "TABLE_COLUMNS": "Columns in a table",
    "TABLE_CELLS": "Cells in a table",
}


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def write_files(model):
    """The files that the examples speak of."""
    rng = np.random.default_rng(0)
    results, vectors = gapdecomp.datasets.simulate_cooking(8000, vectors=True)
    results.to_csv("results.csv", index=False)
    results.rename(columns={"cooking": "housework"}).to_csv("chores.csv", index=False)
    vectors.save("chores.npz")
    gapdecomp.datasets.simulate_predictions(4000).to_csv("predictions.csv", index=False)
    area = rng.integers(200, size=8000)
    results.rename(columns={"cooking": "playground"}).assign(
        lon=area % 20 / 10, lat=area // 20 / 10, income=rng.permutation(200)[area] * 300
    ).to_csv("tiles.csv", index=False)
    attributes = ["hat", "glasses", "smiling", "beard", "earrings"]
    faces = pd.DataFrame(rng.random((400, 5)) < 0.4, columns=attributes).assign(
        id=range(400), person=np.arange(400) // 4, age=rng.integers(80, size=400)
    )
    faces["gender"] = np.where(faces["person"] % 2, "male", "female")
    faces.to_csv("faces.csv", index=False)
    np.savez("faces.npz", ids=np.arange(400), vectors=1 + rng.normal(size=(400, 16)), model=model)
    labels = results.head(80).assign(
        id=[f"{i:03d}.png" for i in range(80)], cooking=np.arange(80) % 2
    )[["id", "cooking", "gender"]]
    labels.to_csv("labels.csv", index=False)
    labels.assign(caption=["a cook", "a grill"] * 40).to_csv("captions.csv", index=False)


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
        text = text.replace(SIGLIP, model).replace(CLIP, model)
        if language == "python":
            exec(compile(text, page.name, "exec"), names)
        elif language == "toml":
            (tmp_path / "construct.toml").write_text(text)
            assert gapdecomp.Construct.load("construct.toml").features
        else:
            for line in text.replace("\\\n", "").splitlines():
                command, _, status = line.partition("# exits with")
                words = shlex.split(command)
                run = cli(*words[1:])
                assert (words[0], run.status) == ("gapdecomp", int(status or 0)), run.err


def test_the_manual_is_short():
    pages = [page for page in MANUAL if page.name != "api.md"]
    assert sum(len(page.read_text(encoding="utf-8").split()) for page in pages) <= 18_000


def test_the_reference_lists_every_public_function_and_class():
    listed = (ROOT / "docs" / "api.md").read_text().split()
    for module in (gapdecomp, gapdecomp.embed, gapdecomp.datasets):
        for name in module.__all__:
            if callable(getattr(module, name)) and not name.endswith(("Error", "Warning")):
                assert f"{module.__name__}.{name}" in listed


@pytest.mark.parametrize(
    "page",
    [*MANUAL, ROOT / "CHANGELOG.md", *sorted(ROOT.glob("paper/**/*.md"))],
    ids=lambda p: str(p.relative_to(ROOT)),
)
def test_links_lead_somewhere_and_images_are_described(page):
    for image, text, path, anchor in LINK.findall(prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
        assert not image or len(text.split()) > 3, path


@pytest.mark.parametrize("contents", ["mkdocs.yml", "docs/index.md", "README.md"])
def test_every_page_is_in_each_table_of_contents(contents):
    listed = set(re.findall(r"\w+\.md", (ROOT / contents).read_text(encoding="utf-8")))
    assert {page.name for page in DOCS} - listed - {"index.md"} == set()


def test_every_figure_follows_the_example_that_draws_it():
    pictured = re.compile(r"\.plot\(.*\)\n```\s+!\[[^]]*\]\(figures/([^)]+)\)")
    shown = [name for page in DOCS for name in pictured.findall(page.read_text(encoding="utf-8"))]
    assert sorted(shown) == sorted(path.name for path in ROOT.glob("docs/figures/*.png"))


def test_every_flag_that_the_manual_names_exists():
    flags = {"--help"}
    for command in program.commands.values():
        for option in command.params:
            flags.update(option.opts, option.secondary_opts)
    for page in MANUAL:
        named = set(re.findall(r"`(--[a-z-]+)", prose(page)))
        assert named <= flags, page.name


def test_the_table_of_limits_is_the_codes():
    rows = re.findall(r"^\| (.+) \| ([\d,]+) \|$", prose(ROOT / "docs" / "inputs.md"), re.MULTILINE)
    assert set(LIMIT_ROWS) == set(filter(str.isupper, dir(limits)))
    assert len(rows) == len(LIMIT_ROWS)
    for name, start in LIMIT_ROWS.items():
        stated = [size for what, size in rows if what.startswith(start)]
        assert stated == [f"{getattr(limits, name):,}"], name


def test_every_error_class_is_explained():
    page = prose(ROOT / "docs" / "inputs.md")
    assert [n for n in gapdecomp.__all__ if n.endswith("Error") and f"`{n}`" not in page] == []
