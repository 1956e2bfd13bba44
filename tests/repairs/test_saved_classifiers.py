"""A repaired classifier's file, and ``gapdecomp predict``."""

import io
import json
import pickle
import zipfile
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from faces import PROMPTS, encoder, faces
from helpers import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from stores import HashEncoder, write_files

import gapdecomp
from gapdecomp import RepairedClassifier, compare_repairs
from gapdecomp.errors import DataError, DroppedRowsWarning, GapDecompError, ModelError
from gapdecomp.repairs import fitted
from gapdecomp.repairs.methods import METHODS

FIXTURE = ROOT / "tests" / "fixtures" / "classifier_v1.npz"
VECTORS, DF = faces(360, groups=3)
NEW, PEOPLE = faces(90, seed=1, groups=3)


@cache
def compared():
    return compare_repairs(VECTORS, DF, group="gender", classes=PROMPTS, encoder=encoder())


def probe(vectors, df=DF, method="probe", **options):
    options = {"group": "gender", "classes": "hat", "methods": ["probe-thresholds"], **options}
    return compare_repairs(vectors, df, **options).classifier(method)


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


@pytest.mark.parametrize("method", METHODS)
def test_the_file_gives_exactly_the_predictions_of_the_classifier(method, tmp_path):
    classifier = compared().classifier(method)
    classifier.save(tmp_path / "fix.npz")
    loaded = gapdecomp.load(tmp_path / "fix.npz")
    assert loaded.predict(NEW, PEOPLE).equals(classifier.predict(NEW, PEOPLE))
    assert repr(loaded) == repr(classifier)
    with np.load(tmp_path / "fix.npz", allow_pickle=False) as file:
        texts = " ".join(str(array) for array in file.values() if array.dtype.kind != "f")
    assert [word for word in ("gapdecomp.", "Classifier", "Rule", ".jpg") if word in texts] == []


@pytest.mark.parametrize("levels", [(0, 1, 2), (0.5, 1.0, 2.0), (True, False, False)])
def test_groups_that_are_not_text_keep_their_thresholds(levels, tmp_path):
    df, people = (own.assign(gender=np.take(levels, own["person"] % 3)) for own in (DF, PEOPLE))
    classifier = probe(VECTORS, df, "probe-thresholds")
    classifier.save(tmp_path / "fix.npz")
    loaded = gapdecomp.load(tmp_path / "fix.npz")
    assert loaded.predict(NEW, people[::-1]).equals(classifier.predict(NEW, people[::-1]))


def test_format_1_still_opens():
    """It is applied as the manual describes its arrays."""
    with np.load(FIXTURE) as file:
        q = softmax(NEW.vectors @ file["weights"] + file["intercepts"], axis=1)
        x = unit(file["centre"] + file["radius"] * unit(NEW.vectors - q @ file["means"]))
        expected = (x @ file["inside"].T).max(axis=1) - file["threshold"]
    loaded = gapdecomp.load(FIXTURE)
    np.testing.assert_allclose(loaded.predict(NEW)["score"], expected, atol=1e-5)
    assert (loaded.method, loaded.name) == ("geometry-midpoint", "hat")


@pytest.mark.parametrize(
    "model", ["hf:/home/ann/tuned", "ViT-B-32:/home/ann/tuned", r"local-dir:C:\ann\tuned"]
)
def test_a_local_model_is_saved_without_its_path(model, tmp_path):
    vectors = replace(VECTORS, model=model)
    for kept in (gapdecomp.repair(vectors, DF, group="gender"), probe(vectors)):
        kept.save(tmp_path / "fix.npz")
        with np.load(tmp_path / "fix.npz") as file:
            header = str(next(iter(file.values())))
        assert "tuned" in header and "ann" not in header + repr(kept)
    loaded = gapdecomp.load(tmp_path / "fix.npz")
    assert loaded.predict(vectors).equals(kept.predict(vectors))
    with pytest.raises(ModelError, match="name that model"):
        loaded.encoder()


@settings(max_examples=150)
@given(st.integers(0, FIXTURE.stat().st_size - 1), st.integers(0, 8))
def test_a_changed_bit_or_a_cut_is_refused_or_changes_nothing(tmp_path, at, bit):
    content = bytearray(FIXTURE.read_bytes())
    content[at:] = b"" if bit == 8 else bytes([content[at] ^ 1 << bit]) + content[at + 1 :]
    (tmp_path / "fix.npz").write_bytes(content)
    try:
        loaded = gapdecomp.load(tmp_path / "fix.npz")
    except GapDecompError as error:
        assert "fix.npz" in str(error)
    else:
        assert loaded.predict(NEW).equals(gapdecomp.load(FIXTURE).predict(NEW))


def test_a_foreign_newer_or_edited_file_is_refused(tmp_path):
    path = tmp_path / "fix.npz"
    with np.load(FIXTURE) as file:
        arrays = dict(file)
    header = json.loads(arrays["gapdecomp_classifier"].item())
    newer = json.dumps(header | {"format_version": 2})
    for content, message in (
        (arrays | {"gapdecomp_classifier": newer}, "version 2.*Upgrade gapdecomp"),
        (arrays | {"inside": arrays["inside"][:, :5]}, "damaged"),
        (arrays | {"threshold": np.nan}, "damaged"),
        ({name: own for name, own in arrays.items() if name != "centre"}, "damaged"),
        ({"ids": [1], "vectors": [[1]]}, "not a saved classifier: it holds 'ids', 'vectors'"),
    ):
        np.savez(path, **content)
        with pytest.raises(DataError, match=message):
            RepairedClassifier.load(path)
    with pytest.raises(DataError, match="not a saved classifier: it holds a repair"):
        RepairedClassifier.load(FIXTURE.with_name("repair_v1.npz"))
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model/data.pkl", b"weights")
    with pytest.raises(DataError, match="not a saved classifier or repair"):
        gapdecomp.load(path)


def test_rng_is_accepted_and_changes_nothing():
    assert probe(VECTORS, rng=7).predict(NEW).equals(probe(VECTORS).predict(NEW))


def test_an_image_without_a_vector_costs_its_row():
    with pytest.warns(DroppedRowsWarning, match="vector: 1"):
        classifier = probe(VECTORS.select(VECTORS.ids[1:]))
    assert classifier.predict(NEW).equals(probe(VECTORS, DF[1:]).predict(NEW))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    VECTORS.save("v.npz")
    NEW.save("new.npz")
    DF.to_csv("t.csv", index=False)
    return tmp_path


def printed(run):
    assert run.status == 0, run.err
    return pd.read_csv(io.StringIO(run.out), index_col="id")


def test_the_commands_save_a_classifier_and_apply_it(cli, folder):
    fit = ["compare-repairs", "t.csv", "--embeddings", "v.npz", "--group", "gender"]
    fit += ["--classes", "smile,hat", "--methods", "probe-thresholds", "--save-class", "hat"]
    assert cli(*fit, "--save", "fix.npz", "--save-method", "probe-thresholds").status == 0
    PEOPLE[::-2].to_csv("people.csv", index=False)
    found = printed(cli("predict", "fix.npz", "new.npz", "people.csv"))
    expected = probe(VECTORS, method="probe-thresholds").predict(NEW, PEOPLE[::-2])
    assert list(found.index) == list(PEOPLE["id"][::-2])
    np.testing.assert_allclose(found, expected)
    found = printed(cli("predict", FIXTURE, "new.npz"))
    pd.testing.assert_frame_equal(
        found, gapdecomp.load(FIXTURE).predict(NEW), check_index_type=False
    )

    replace(NEW, model="other").save("other.npz")
    np.save("narrow.npy", NEW.vectors[:, :5])
    (folder / "old.pickle").write_bytes(pickle.dumps(gapdecomp.load(FIXTURE)))
    for command, message in (
        (["predict", FIXTURE, "other.npz"], "fitted on other vectors"),
        (["predict", FIXTURE, "narrow.npy"], "12 dimensions, and these have 5"),
        (["predict", "fix.npz", "new.npz"], "a threshold for each group"),
        (["predict", "old.pickle", "new.npz"], "Cannot read a classifier"),
        (["predict", FIXTURE, "new.npz", "--model", "m"], "no folder of them"),
        (fit, "--save-class needs --save"),
    ):
        run = cli(*command)
        assert (run.status, message in run.err) == (2, True), run.err


def test_a_folder_of_photos_is_embedded_by_the_classifiers_model(cli, folder, monkeypatch):
    photos = write_files(folder / "photos", range(80))
    vectors = HashEncoder().images(photos, out="store")
    df = pd.DataFrame({"id": vectors.ids, "gender": [0, 1] * 40, "hat": vectors.vectors[:, 0] > 0})
    probe(vectors, df).save("fix.npz")
    made = {"hash": HashEncoder(), "other": HashEncoder("other", weights="1" * 32)}
    monkeypatch.setattr(fitted, "Encoder", lambda name, device: made[name])
    found = printed(cli("predict", "fix.npz", "photos"))
    pd.testing.assert_frame_equal(found, printed(cli("predict", "fix.npz", "store")))
    assert (found["prediction"].to_numpy() == df["hat"]).mean() > 0.85
    run = cli("predict", "fix.npz", "photos", "--model", "other")
    assert (run.status, "other vectors" in run.err, made["other"].seen) == (2, True, [])
