"""Precision follows the store, on one device or several, and keys the cache of prompts."""

import threading
import warnings
from dataclasses import replace

import numpy as np
import pytest
from models import needs
from stores import HashEncoder, assert_holds, contents, true_vector, write_files

from gapdecomp import GapDecompWarning, embed
from gapdecomp.embed import filling, prompts, store
from gapdecomp.embed.prompts import Prompter
from gapdecomp.errors import ModelError

pytestmark = pytest.mark.usefixtures("small_parts")
IMAGES = embed.Embeddings(["a"], np.ones((1, 4)), "hash", info=HashEncoder().info)


def precisions(encoder):
    return {precision for _, precision in encoder.seen}


@pytest.mark.parametrize(
    ("first", "second", "precision"), [("cuda", "cpu", "float16"), ("cpu", "cuda", "float32")]
)
def test_a_run_ends_on_another_kind_of_device(tmp_path, first, second, precision):
    photos, out = write_files(tmp_path / "photos", range(3)), tmp_path / "store"
    HashEncoder(device=first).images(photos, out=out)
    encoder = HashEncoder(device=second)
    result = encoder.images(write_files(photos, [3]), out=out)
    assert encoder.seen == [("03.bmp", precision)]
    assert result.info["precision"] == precision != encoder.info["precision"]


def test_a_shard_follows_a_rival_that_began_the_store_meanwhile(tmp_path):
    photos, out = write_files(tmp_path / "photos", range(12)), tmp_path / "store"
    slow = HashEncoder()
    slow.after_batch = lambda: HashEncoder(device="cuda").images(photos, out=out, shard=(2, 2))
    own = slow.images(photos, out=out, shard=(1, 2))
    assert precisions(slow) == {"float32", "float16"}
    assert slow.seen[-len(own) :] == [(key, "float16") for key in own.ids]
    assert_holds(out, contents(photos))


BOTH_BEGAN = threading.Barrier(2, timeout=60)


def load():
    encoder = HashEncoder(device=["cpu", "cuda"][needs("distributed").get_worker().name])
    encoder.after_batch = lambda: len(encoder.seen) > 2 or BOTH_BEGAN.wait()
    return encoder


def test_dask_workers_of_two_kinds_fill_and_refresh_one_store(tmp_path):
    distributed = needs("distributed")
    photos, out = write_files(tmp_path / "photos", range(12)), tmp_path / "store"
    items, said = {p.name: str(p) for p in sorted(photos.iterdir())}, []
    job = filling.Job("image", items, out, announce=said.append)
    local = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(n_workers=2, threads_per_worker=1, processes=False, **local) as client:
        assert filling.fill_on_dask(client, load, job).added == 12
        assert {line.partition(", at the worker ")[0] for line in said[:2]} == {
            "cpu, float32",
            "cuda, float16",
        }
        assert f"{embed.load(out).info['precision']} (the store's precision)" in said[2]
        write_files(photos, range(12), "b")
        assert filling.fill_on_dask(client, load, job._replace(refresh=True)).replaced == 12
    assert_holds(out, contents(photos))


@pytest.fixture
def loaded(monkeypatch):
    """The encoders that were loaded by name, on a machine with a GPU."""
    encoders = []

    def load(name, _, **options):
        encoders.append(HashEncoder(name, "cuda", **options))
        return encoders[-1]

    monkeypatch.setattr(prompts, "Encoder", load)
    return encoders


def ask(cache, texts=("a cat", "a dog"), images=IMAGES, encoder=None):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        found = Prompter(images, encoder, cache=cache)(texts)
    np.testing.assert_allclose(found, [true_vector(text.encode()) for text in texts], atol=1e-6)


def test_each_precision_and_architecture_has_its_own_prompts(tmp_path):
    bare = replace(IMAGES, info={})
    for expected in (2, 0):
        for options in ({}, {"precision": "float16"}, {"architecture": "quick"}):
            ask(tmp_path, images=bare, encoder=(encoder := HashEncoder(**options)))
            assert len(encoder.seen) == expected


def test_a_named_model_embeds_prompts_in_float32_and_a_warm_cache_does_not_load_it(
    tmp_path, loaded
):
    ask(tmp_path)
    ask(tmp_path, images=replace(IMAGES, info=IMAGES.info | {"precision": "float16"}))
    ask(tmp_path, encoder=(given := HashEncoder()))
    assert ([precisions(encoder) for encoder in loaded], given.seen) == ([{"float32"}], [])
    quick = replace(IMAGES, info=IMAGES.info | {"architecture": "quick"})
    with pytest.raises(ModelError, match="another architecture"):
        ask(tmp_path, images=quick)


@pytest.mark.parametrize("pattern", ["parts/*.npy", "parts/*.parquet", "manifest.json"])
@pytest.mark.parametrize("damage", ["overwritten", "deleted"])
def test_a_damaged_cache_heals_itself(tmp_path, loaded, pattern, damage):
    ask(tmp_path)
    (path,) = tmp_path.glob(f"prompts/*/{pattern}")
    path.unlink() if damage == "deleted" else path.write_bytes(path.read_bytes()[:-4] + b"oops")
    ask(tmp_path)
    ask(tmp_path)
    assert len(loaded) == 2


def test_prompts_of_a_replaced_checkpoint_are_not_mixed_with_new_ones(tmp_path, monkeypatch):
    bare = replace(IMAGES, info={})
    for weights, texts in (("old", ["a cat"]), ("new", ["a cat", "a dog"])):
        encoder = HashEncoder(weights=weights)
        monkeypatch.setattr(prompts, "Encoder", lambda *_, encoder=encoder, **__: encoder)
        ask(tmp_path, texts, bare)
        assert [key for key, _ in encoder.seen] == texts
    monkeypatch.setattr(prompts, "Encoder", None)
    ask(tmp_path, images=bare)


def test_a_cache_that_cannot_be_written_stops_no_analysis(tmp_path, loaded):
    ask(tmp_path / "cache")
    (folder,) = tmp_path.glob("cache/prompts/*")
    rival = store.Writer(folder, HashEncoder().info | {"modality": "text"}, (1, 1))
    with rival, pytest.warns(GapDecompWarning, match="not cached. Another process"):
        assert len(Prompter(IMAGES, cache=tmp_path / "cache")(["a bird"])) == 1
    (tmp_path / "file").touch()
    with pytest.warns(GapDecompWarning, match="not cached. Cannot write"):
        assert len(Prompter(IMAGES, cache=tmp_path / "file")(["a bird"])) == 1
