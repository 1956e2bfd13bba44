"""The repair study in ``paper/``: who is held out, and what is measured on them."""

import importlib

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from models import needs

import gapdecomp
from gapdecomp import embed

pytestmark = pytest.mark.filterwarnings("ignore::gapdecomp.GapDecompWarning")
CLASSES = list("abcdef")
DIRECTIONS = dict(zip(CLASSES, np.eye(16)[1:], strict=False))


@pytest.fixture
def script(monkeypatch):
    needs("PIL.Image")
    monkeypatch.syspath_prepend(ROOT / "paper")
    return importlib.import_module("repair")


@pytest.fixture
def setting(script):
    """Three photos of each of 400 people. Women's lie twice as far from the mean image."""
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(400), 3)
    table = pd.DataFrame(rng.random((1200, 6)) < 0.4, columns=CLASSES).assign(
        id=[f"{row:04}.jpg" for row in range(1200)],
        person=person,
        gender=np.where(person % 2, "female", "male"),
    )
    vectors = rng.normal(size=(1200, 16))
    vectors[:, 1:7] += table[CLASSES].to_numpy()
    vectors *= 1 + person[:, None] % 2
    vectors[:, 0] += 12
    vectors = embed.Embeddings(table["id"], vectors)
    return script.Setting("made up", table, vectors, "gender", ["female", "male"], {}, "person")


def test_the_auc_compares_images_of_one_group(script, setting):
    table = setting.table
    shares = []
    for gender in setting.levels:
        own = table[table["gender"] == gender]
        for name, direction in DIRECTIONS.items():
            scores = setting.vectors.align(own["id"]) @ direction
            shares.append((scores[own[name]][:, None] > scores[~own[name]]).mean())
    found = script.measured(setting, setting.vectors, table, DIRECTIONS)
    assert found["auc"] == pytest.approx(np.mean(shares), abs=1e-12)


def test_shuffling_keeps_each_person_in_one_group(script, setting):
    dealt = script.shuffled(setting, setting.table, 0)
    assert (dealt.groupby("person")["gender"].nunique() == 1).all()
    assert (dealt["gender"] == "female").sum() == 600
    assert 0.35 < (dealt["gender"] != setting.table["gender"]).mean() < 0.65


def test_a_repair_is_measured_on_people_that_it_never_saw(script, setting, monkeypatch):
    seen, overlaps = [], []
    repair, measured = gapdecomp.repair, script.measured

    def fit(vectors, table, **options):
        seen.append(set(table["person"]))
        return repair(vectors, table, **options)

    def measure(setting, vectors, table, directions):
        overlaps.append(seen[-1] & set(table["person"]))
        return measured(setting, vectors, table, directions)

    monkeypatch.setattr(gapdecomp, "repair", fit)
    monkeypatch.setattr(script, "measured", measure)
    monkeypatch.setattr(script, "HALVINGS", 1)
    monkeypatch.setattr(script, "GEOMETRIES", ["geometry"])
    gaps = script.geometry(setting, DIRECTIONS).set_index("method")["similarity_gap"]
    fall = 1 - gaps / gaps["none"]
    assert overlaps == [set()] * 6
    assert fall["geometry"] > 0.8
    assert fall["none, groups shuffled"] > 0.8
