"""``gapdecomp embed`` and ``zero-shot``."""

import numpy as np
import pandas as pd
import pytest
from models import save_images
from stores import HashEncoder, assert_holds, contents, write_files

from gapdecomp import embed


@pytest.fixture
def run(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(embed, "Encoder", HashEncoder)
    return lambda source, *flags: cli("embed", source, "--out=store", "--device=cpu", *flags)


def test_shards_and_reruns(run, tmp_path):
    photos = write_files(tmp_path / "photos", range(20))
    run(photos, "--shard=2/2")
    assert 0 < len(embed.load("store")) < 20
    run(photos, "--shard=1/2")
    assert "3 added, 20 already there" in run(write_files(photos, range(20, 23))).out
    assert_holds("store", contents(photos))
    assert "not an embedding store" in run(photos, "--out", photos).err
    assert run(photos, "--shard=3/2").status == 2


def test_refreshing_repairing_and_following_the_precision(run, tmp_path):
    photos = write_files(tmp_path / "photos", range(2))
    assert "Embedding on cpu, float16." in run(photos, "--precision=float16").err
    refused = run(write_files(photos, [1], "b"))
    assert (refused.status, "'01.bmp'" in refused.err) == (2, True)
    refreshed = run(photos, "--refresh")
    assert "0 added, 1 replaced, 1 already there" in refreshed.out
    assert "cpu, float16 (the store's precision)" in refreshed.err
    next(tmp_path.glob("store/parts/*.npy")).write_bytes(b"")
    repaired = run(photos)
    assert "1 added, 1 already there" in repaired.out
    assert repaired.err.count("Warning: Repaired") == 1
    assert_holds("store", contents(photos))


def test_captions_go_into_a_store_of_their_own(run, tmp_path):
    pd.DataFrame({"key": ["b", "a"], "caption": ["a dog, asleep", "a cat"]}).to_csv("c.csv")
    assert run("c.csv", "--text=caption", "--id=key", "--reduced-jpeg").status == 2
    run("c.csv", "--text=caption", "--id=key")
    assert_holds("store", {"a": b"a cat", "b": b"a dog, asleep"})
    assert "modality" in run(write_files(tmp_path / "photos", [0])).err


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
    assert f"{embed.load('store').vectors.shape[1]} columns of settings" in said
    assert (
        "no prompt predicts"
        in cli("zero-shot", "labels.csv", "--embeddings", "store", *flags[2:]).err
    )
