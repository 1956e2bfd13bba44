"""The other files that release 0.1.0 wrote: trained weights, a store and a construct."""

import json
import shutil
from functools import partial

import numpy as np
import pytest
from helpers import ROOT, STORE_V1
from models import needs

from gapdecomp import Construct, embed, retrieval
from gapdecomp.inference.jobs import root_seed, stream
from gapdecomp.inputs.ids import RowKeys
from gapdecomp.retrieval import protocol
from gapdecomp.retrieval.result import MEASURES
from tests.golden import data, views
from tests.stored import RECORDED
from tests.stored.test_stored import stored

WEIGHTS = RECORDED / "0.1.0" / "weights"
GAVE = json.loads(WEIGHTS.with_suffix(".json").read_text(encoding="utf-8"))


def test_weights_load_and_give_the_released_scores():
    needs("safetensors")
    (path,) = WEIGHTS.glob("*.safetensors")
    images = data.gallery()[0].select([7, 3, 11, 5])
    method = retrieval.METHODS["prism"].small()
    method.load(path, images)
    task = retrieval.Task(
        [data.QUERIES[0], retrieval.Query("baby")],
        data.COLOURS,
        lambda texts: data.encoder().texts(texts, ids=texts).vectors,
        2,
    )
    nothing = retrieval.Images(images.vectors[:0])
    scores = method.scores(task, nothing, retrieval.Images(images.vectors))
    assert views.differences(GAVE["scores"], views.table(scores, "r"), same_rows=True) == []


def test_an_identical_run_finds_the_weights_and_gives_the_released_leaderboard(
    tmp_path, monkeypatch
):
    needs("safetensors")
    monkeypatch.setattr(retrieval.METHODS["prism"], "train", lambda *_: pytest.fail("It trained."))
    # That release split the rows, in their own order, by its seed.
    monkeypatch.setattr(protocol, "fixed_stream", partial(stream, root_seed(0)))
    monkeypatch.setattr(RowKeys, "ranked_units", lambda keys, *_: np.arange(len(keys)))
    result = retrieval.leaderboard(
        *data.gallery(),
        group="colour",
        k=25,
        splits=3,
        queries=data.QUERIES,
        relevant={"baby": "baby"},
        encoder=data.encoder(),
        cache=False,
        methods=[retrieval.METHODS["prism"](templates=2, wordings=2, opposites=1)],  # as released
        weights_folder=shutil.copytree(WEIGHTS, tmp_path / "weights"),
        device="cpu",
    )
    estimates = {name: GAVE["leaderboard"][name] for name in ["method", *MEASURES]}
    assert views.differences(estimates, views.table(result, "r.tidy()"), same_rows=True) == []


def test_a_released_store_loads():
    vectors = embed.load(STORE_V1)
    assert list(vectors.ids) == ["a.jpg", "b/c.png", "é.webp"]
    np.testing.assert_allclose(vectors.vectors, [[0.6, 0.8], [0, 1], [1, 0]])
    np.testing.assert_array_equal(vectors.norms, [5, 2, 3])
    assert vectors.model == "fixture"
    assert list(vectors.info["skipped"]) == ["broken.jpg"]


def test_a_released_construct_file_loads_as_it_was_pickled():
    construct = Construct.load(ROOT / "tests" / "fixtures" / "construct_v1.toml")
    assert [feature.name for feature in construct.features] == ["kitchen", "grilling"]
    assert construct == stored("0.1.0-core-construct") == stored("0.2.0-core-construct")
