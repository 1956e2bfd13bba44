"""The store survives kills, full disks and rival writers; saved vectors open without torch."""

import errno
import json
import os
import shutil
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from helpers import STORE_V1
from models import TINY, WordEncoder, needs, save_images, save_tiny_clip

from gapdecomp import GapDecompError, embed
from gapdecomp.embed import manifest, store


def assert_whole(path, expected):
    stored = embed.load(path)
    assert list(stored.ids) == list(expected.ids)
    np.testing.assert_allclose(stored.vectors, expected.vectors, atol=1e-6)
    assert sum(len(pd.read_parquet(part)) for part in path.glob("parts/*.parquet")) == len(expected)
    assert len(list(path.glob("parts/*"))) == 2 * len(list(path.glob("parts/*.parquet")))


def test_a_version_1_store_opens_whole_and_without_torch():
    stored = embed.load(STORE_V1)
    assert list(stored.ids) == ["a.jpg", "b/c.png", "é.webp"]
    np.testing.assert_allclose(stored.vectors, [[0.6, 0.8], [0, 1], [1, 0]])
    np.testing.assert_array_equal(stored.norms, [5, 2, 3])
    assert (stored.model, stored.info["logit_scale"]) == ("fixture", 100)
    assert stored.info["skipped"] == {"broken.jpg": "cannot identify image file"}
    code = (
        f"import sys, gapdecomp; gapdecomp.embed.load({str(STORE_V1)!r}); sys.exit('torch' in "
        "sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_run_killed_at_random_moments_resumes(tiny, tmp_path):
    folder, out = save_images(tmp_path / "images", 400), tmp_path / "store"
    code = (
        "import sys; from gapdecomp import embed; embed.store.PART_ROWS = 1;"
        "embed.Encoder(sys.argv[1], batch_size=2).images(sys.argv[2], out=sys.argv[3])"
    )
    for delay in np.random.default_rng(0).uniform(0, 0.05, size=2):
        before = len(list(out.glob("parts/*.parquet")))
        with subprocess.Popen([sys.executable, "-c", code, tiny, folder, out]) as process:
            while len(list(out.glob("parts/*.parquet"))) == before:
                assert process.poll() is None
                time.sleep(0.005)
            time.sleep(delay)
            process.kill()
        assert 0 < len(embed.load(out)) < 400
    encoder = embed.Encoder(tiny)
    encoder.images(folder, out=out)
    assert_whole(out, encoder.images(folder))


@pytest.mark.parametrize("failing_write", [1, 2, 3, 4, 5])
def test_a_full_disk_loses_nothing(tiny, tmp_path, monkeypatch, failing_write):
    folder, encoder = save_images(tmp_path / "images", 6), embed.Encoder(tiny, batch_size=2)
    calls = []

    def fsync(_):
        calls.append(1)
        if len(calls) >= failing_write:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(store, "PART_ROWS", 1)
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(GapDecompError, match="No space left"):
            encoder.images(folder, out=tmp_path / "store")
    encoder.images(folder, out=tmp_path / "store")
    assert_whole(tmp_path / "store", encoder.images(folder))


def test_shards_reruns_and_rivals(tiny, tmp_path, cli):
    folder, out, encoder = (
        save_images(tmp_path / "images", 20),
        tmp_path / "store",
        embed.Encoder(tiny),
    )
    command = ["embed", folder, "--out", out, "--model", tiny]
    with store.Writer(out, {**encoder.info, "modality": "image"}, (1, 2)):
        assert "Another process" in cli(*command, "--shard", "1/2").err
        assert cli(*command, "--shard", "2/2").status == 0
    assert 0 < len(embed.load(out)) < 20
    cli(*command, "--shard", "1/2")
    save_images(folder, 3, start=20)
    assert "3 added, 20 already there" in cli(*command).out

    other = save_tiny_clip(tmp_path / "other", seed=1)[0]
    assert "holds vectors of the model" in cli(*command[:-1], other).err
    with pytest.raises(GapDecompError, match="modality"):
        encoder.texts(["a caption"], out=out)
    with pytest.raises(GapDecompError, match="cannot be compared"):
        embed.zero_shot(embed.load(out), {0: "a", 1: "b"}, encoder=other)
    with pytest.raises(GapDecompError, match="different files"):
        encoder.images({"000.png": folder / "001.png"}, out=out)
    with pytest.raises(GapDecompError, match="not an embedding store"):
        encoder.images(folder, out=folder)
    assert_whole(out, encoder.images(folder))


def test_captions_go_into_a_store(tiny, tmp_path, cli):
    pd.DataFrame({"key": ["b", "a"], "caption": ["a dog, asleep", "a cat"]}).to_csv(
        tmp_path / "c.csv"
    )
    cli(
        "embed",
        tmp_path / "c.csv",
        "--text",
        "caption",
        "--id",
        "key",
        "--out",
        tmp_path / "s",
        "--model",
        tiny,
    )
    assert_whole(
        tmp_path / "s", embed.Encoder(tiny).texts(["a cat", "a dog, asleep"], ids=["a", "b"])
    )


def test_damage_and_newer_formats_are_named(tmp_path):
    copy = shutil.copytree(STORE_V1, tmp_path / "store")
    part = next(copy.glob("parts/*.npy"))
    part.write_bytes(part.read_bytes()[:-4])
    with pytest.raises(GapDecompError, match=f"{part.stem}.*damaged"):
        embed.load(copy)
    fields = json.loads((copy / "manifest.json").read_text())
    (copy / "manifest.json").write_text(json.dumps(fields | {"format_version": 3}))
    with pytest.raises(GapDecompError, match="Upgrade"):
        embed.load(copy)


def test_npz_and_clip_retrieval(tmp_path):
    np.savez(tmp_path / "a.npz", ids=[7, 3], vectors=np.eye(2, dtype=np.float16))
    np.testing.assert_array_equal(
        embed.load(tmp_path / "a.npz").align([3.0, 7.0]), [[0, 1], [1, 0]]
    )
    np.savez(tmp_path / "b.npz", ids=np.array(["a", "b"], dtype=object), vectors=np.eye(2))
    with pytest.raises(GapDecompError, match="Save ids as text"):
        embed.load(tmp_path / "b.npz")
    for name in ("img_emb", "metadata"):
        (tmp_path / name).mkdir()
    for i in (2, 10):
        np.save(tmp_path / f"img_emb/img_emb_{i}.npy", np.array([[i, 0.0]]))
        pd.DataFrame({"image_path": [f"{i}.jpg"]}).to_parquet(
            tmp_path / f"metadata/metadata_{i}.parquet"
        )
    np.testing.assert_array_equal(embed.load(tmp_path).align(["2.jpg", "10.jpg"])[:, 0], [2, 10])


def test_scores_by_hand():
    encoder = WordEncoder(3, zip("xyz", np.eye(3), strict=True))
    vectors = embed.Embeddings(["a", "b"], np.array([[3.0, 0, 4], [0, 1, 0]]), "words")
    table = embed.zero_shot(vectors, {"first": ["x", "z z"], "second": "y"}, encoder=encoder)
    assert list(table["prediction"]) == ["first", "second"]
    assert table.loc["a", "score_first"] == pytest.approx(1.4 / np.sqrt(2))
    assert table.loc["b", "probability_second"] == pytest.approx(1 / (1 + np.exp(-10)))
    pairs = {"pair": ("z", "x")}
    assert embed.contrast(vectors, pairs, encoder=encoder)["pair"].tolist() == pytest.approx([2, 0])
    chance = embed.contrast(vectors, pairs, scale="probability", others=["y"], encoder=encoder)
    assert chance["pair"]["a"] == pytest.approx(
        (np.exp(8) - np.exp(6)) / (np.exp(8) + np.exp(6) + 1)
    )
    assert embed.concept_scores(vectors, ["x z"], remove="x", encoder=encoder)[
        "x z"
    ].tolist() == pytest.approx([0.8, 0])
    with pytest.raises(GapDecompError, match="Nothing is left"):
        embed.concept_scores(vectors, ["x"], remove="x", encoder=encoder)


def test_three_commands_lead_from_images_to_a_decomposition(tiny, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_images(tmp_path / "photos", 80)
    labels = pd.DataFrame(
        {
            "id": [f"{i:03d}.png" for i in range(81)],
            "cooking": np.arange(81) % 2,
            "g": np.arange(81) // 41,
        }
    )
    labels.iloc[::-1].to_csv("labels.csv", index=False)
    cli("embed", "photos", "--out", "store", "--model", tiny)
    flags = [
        "--prompt",
        "1=cooking",
        "--prompt",
        "0=resting",
        "--concept",
        "outdoors=a park",
        "--truth",
        "cooking",
    ]
    assert (
        "Left out 1 of 81"
        in cli("zero-shot", "labels.csv", "--embeddings", "store", *flags, "--out", "t.csv").err
    )
    table = pd.read_csv("t.csv").set_index("id").sort_index()
    predicted = embed.zero_shot(embed.load("store"), {1: "cooking", 0: "resting"})["prediction"]
    assert list(table["correct"]) == list(predicted == table["cooking"])
    run = cli(
        "decompose",
        "score_1 ~ cooking | g",
        "t.csv",
        "--covariates",
        "outdoors",
        "--embeddings",
        "store",
    )
    assert run.status == 0
    said = " ".join(run.out.split())
    assert "1 covariate column " in said
    assert f"{embed.load('store').vectors.shape[1]} column(s) of settings" in said
    assert (
        "no prompt predicts"
        in cli("zero-shot", "labels.csv", "--embeddings", "store", *flags[2:]).err
    )


def test_batches_of_any_size_keep_their_rows_across_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "PART_ROWS", 5)
    vectors = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
    description = {"model": "m"} | dict.fromkeys(manifest.MUST_MATCH, "same")
    with store.Writer(tmp_path, description, (1, 1)) as writer:
        for rows in np.split(np.arange(40), [1, 3, 7, 8, 25, 27, 29, 31, 38]):
            writer.add([f"{i:02d}" for i in rows], vectors[rows], rows + 0.5, rows.tolist())
    found = embed.load(tmp_path)
    assert len(list(tmp_path.glob("parts/*.npy"))) > 3
    np.testing.assert_array_equal(found.vectors, vectors)
    np.testing.assert_array_equal(found.norms, np.arange(40) + 0.5)


def test_the_command_refreshes_repairs_and_names_its_device(tiny, tmp_path, cli):
    image = needs("PIL.Image")
    for name, colours in (("first", ["red", "blue"]), ("second", ["red", "green"])):
        (tmp_path / name).mkdir()
        for i, colour in enumerate(colours):
            image.new("RGB", (40, 40), colour).save(tmp_path / name / f"{i}.bmp")
            os.utime(tmp_path / name / f"{i}.bmp", (0, 0))
    out = tmp_path / "store"
    flags = ["--out", out, "--model", tiny, "--device", "cpu"]
    run = cli("embed", tmp_path / "first", *flags, "--precision", "float16", "--workers", 2)
    assert "Embedding on cpu, float16." in run.err
    run = cli("embed", tmp_path / "second", *flags)
    assert (run.status, "'1.bmp'" in run.err, "add --refresh" in run.err) == (2, True, True)
    run = cli("embed", tmp_path / "second", *flags, "--refresh")
    assert "0 added, 1 replaced, 1 already there" in run.out
    assert "cpu, float16 (the store's precision)" in run.err
    next(out.glob("parts/*.npy")).write_bytes(b"")
    run = cli("embed", tmp_path / "second", *flags)
    assert ("1 added, 1 already there" in run.out, "Warning: Repaired" in run.err) == (True, True)
    encoder = embed.Encoder(tiny, "cpu", precision="float16", batch_size=1)
    assert repr(encoder) == f"<Encoder {tiny!r} on cpu, float16>"
    np.testing.assert_allclose(
        embed.load(out).vectors, encoder.images(tmp_path / "second").vectors, atol=2e-3
    )
    run = cli("embed", tmp_path / "second", *flags, "--reduced-jpeg")
    assert "Leave out --reduced-jpeg" in run.err


def test_gelu_and_quickgelu_with_the_same_weights_do_not_share_a_store(tiny, tmp_path):
    quick = shutil.copytree(tiny.removeprefix("local-dir:"), tmp_path / "quick")
    config = {"model_cfg": TINY | {"quick_gelu": True}}
    (quick / "open_clip_config.json").write_text(json.dumps(config))
    folder = save_images(tmp_path / "images", 1)
    embed.Encoder(tiny).images(folder, out=tmp_path / "store")
    with pytest.raises(GapDecompError, match="same weights in another architecture"):
        embed.Encoder(f"local-dir:{quick}").images(folder, out=tmp_path / "store")


@pytest.mark.parametrize("flag", ["--workers=2", "--reduced-jpeg"])
def test_flags_for_decoding_are_refused_with_texts(tmp_path, cli, flag):
    run = cli("embed", "captions.csv", "--text", "caption", "--out", tmp_path, flag)
    assert (run.status, "is for decoding images" in run.err) == (2, True)


@pytest.mark.parametrize("model", ["hf:facebook/ijepa_vith14_1k", "hf:facebook/vit-mae-base"])
def test_a_released_store_of_wrongly_pooled_vectors_warns(tmp_path, model):
    folder = shutil.copytree(STORE_V1, tmp_path / "store")
    held = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps(held | {"model": model}))
    with pytest.warns(UserWarning, match="pooled I-JEPA and ViT-MAE wrongly"):
        np.testing.assert_array_equal(embed.load(folder).vectors, embed.load(STORE_V1).vectors)
