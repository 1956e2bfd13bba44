"""What users stored with the release still opens whole, and can be used further."""

import gzip
import json
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import STORE_V1
from models import needs

from gapdecomp import Construct, embed, retrieval
from tests.released import RECORDED, calls, comparing, second, views

WEIGHTS = RECORDED / "weights"


def pairs(prefix, cases):
    return comparing.pairs(f"{prefix}/{case}" for case in cases)


@pytest.mark.parametrize(("case", "view"), pairs("stored", calls.PICKLED))
def test_a_pickle_has_its_released_views(case, view):
    comparing.assert_as_released(calls.stored(case.removeprefix("stored/")), case, view)


@pytest.mark.parametrize(("case", "view"), pairs("continued", calls.SEQUELS))
def test_a_pickle_can_be_used_further(case, view):
    comparing.assert_as_released(calls.continued(case.removeprefix("continued/")), case, view)


@pytest.mark.parametrize("case", calls.PICKLED)
def test_a_pickle_can_be_pickled_again(case):
    first = calls.stored(case)
    again = pickle.loads(pickle.dumps(first))
    assert type(again) is type(first)
    for view in comparing.recorded(case):
        assert views.take(again, view) == views.take(first, view), view


@pytest.mark.parametrize("case", calls.PICKLED_RESULTS)
def test_a_pickled_result_prints_and_draws(case):
    result = calls.stored(case)
    summary = result.summary()
    assert summary.title in summary
    assert summary.title in repr(result)
    assert "<table" in result.report()
    assert r"\toprule" in result.to_latex()
    assert len(json.loads(result.to_json())["terms"]) == len(result.tidy())
    axes = result.plot()
    assert axes.has_data() or axes.texts


def test_a_pickled_summary_prints():
    summary = calls.stored("summary")
    assert "selection" in str(summary)
    assert summary.warnings[0] in summary
    assert "<table" in summary._repr_html_()


def test_pickled_embeddings_find_their_ids():
    vectors = calls.stored("embeddings")
    np.testing.assert_array_equal(vectors.align([5, 7]), vectors.vectors[[3, 0]])
    assert list(vectors.select([11]).ids) == ["11"]


def test_weights_load_and_give_the_released_scores():
    needs("safetensors")
    (path,) = WEIGHTS.glob("*.safetensors")
    comparing.assert_as_released(calls.trained_scores(path), "stored/trained_scores", "itself")


def test_an_identical_run_finds_the_weights_and_does_not_train(tmp_path, monkeypatch):
    needs("safetensors")
    folder = shutil.copytree(WEIGHTS, tmp_path / "weights")
    monkeypatch.setattr(retrieval.METHODS["prism"], "train", lambda *_: pytest.fail("It trained."))
    result = calls.trained_leaderboard(folder)
    for case, view in pairs("stored", ["trained_leaderboard"]):
        comparing.assert_as_released(result, case, view)


def test_a_released_store_loads():
    vectors = embed.load(STORE_V1)
    assert list(vectors.ids) == ["a.jpg", "b/c.png", "é.webp"]
    np.testing.assert_allclose(vectors.vectors, [[0.6, 0.8], [0, 1], [1, 0]])
    np.testing.assert_array_equal(vectors.norms, [5, 2, 3])
    assert vectors.model == "fixture"
    assert list(vectors.info["skipped"]) == ["broken.jpg"]


def test_a_released_construct_file_loads_as_it_was_pickled():
    construct = Construct.load(calls.CONSTRUCT_V1)
    assert [feature.name for feature in construct.features] == ["kitchen", "grilling"]
    assert construct == calls.stored("construct")


SECOND = pickle.loads(gzip.decompress(second.PATH.read_bytes()))


@pytest.mark.parametrize("case", SECOND)
def test_a_pickle_of_the_second_format_keeps_every_number(case):
    content, tables = SECOND[case]
    result = pickle.loads(pickle.dumps(pickle.loads(content)))
    numbers = ["estimate", "std_error", "conf_low", "conf_high"]
    for view, columns in tables.items():
        released = pd.DataFrame(columns)
        now = getattr(result, view.replace("subtype", "setting"))()
        if view in ("by_setting", "by_subtype"):
            for row in released[numbers].to_numpy():
                assert np.isclose(now[numbers], row, rtol=1e-9).all(axis=1).any(), row
        else:
            pd.testing.assert_frame_equal(now, released, check_dtype=False)
    assert "<table" in result.report()
    assert all(str(warning) in result.summary() for warning in result.warnings)
    assert (case == "vectors") == ("what look like image vectors" in result.summary())
