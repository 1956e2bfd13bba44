"""What ``explain`` makes of any vectors, of the table's own columns, of captions and of photos."""

import io
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import said
from PIL import Image
from stores import HashEncoder, write_files

import gapdecomp
from gapdecomp import explain
from gapdecomp.embed import Embeddings, prompts
from gapdecomp.errors import DataError, GapDecompWarning, MissingExtraError

ASK = {"truth": "truth", "prediction": "pred", "group": "group"}


def world(n=1600, seed=0):
    """The class is often missed in the rain, where half of b's images are and a tenth of a's."""
    rng = np.random.default_rng(seed)
    group, truth = rng.choice(["a", "b"], n), rng.integers(2, size=n)
    rain = rng.random(n) < np.where(group == "a", 0.1, 0.5)
    wrong = rng.random(n) < np.where(rain & (truth == 1), 0.6, 0.08)
    x = rng.normal(size=(n, 16))
    x[:, 0] += 4 * truth
    x[:, 1] += 5 * rain
    ids = [f"{i:02d}.bmp" for i in range(n)]
    return pd.DataFrame({"id": ids, "group": group, "truth": truth, "pred": truth ^ wrong}), rain, x


DF, RAIN, X = world()
DINO = Embeddings(DF["id"], X, "hf:facebook/dinov2-small", info={"architecture": "dinov2-0123"})


def confirmed(why):
    return [s.name for found in why.discoveries for s in found.search.confirmed]


def shelves(why):
    """The names of each gallery's photos."""
    parts = why.report().split('<div class="shelf">')[1:]
    return [re.findall('<figcaption title="(.*?)">', part) for part in parts]


def no_model(*_, **__):
    raise MissingExtraError("It needs torch.")


@pytest.mark.parametrize("vectors", [X, replace(DINO, model=None), DINO])
def test_vectors_without_words_give_repairs_and_a_set_of_images(vectors, monkeypatch):
    monkeypatch.setattr(prompts, "Encoder", no_model)
    why = explain(DF, embeddings=vectors, **ASK)
    assert confirmed(why)[0] == "unnamed 1" and not why.warnings
    members = why.discoveries[0].members("unnamed 1")
    inside = DF["id"].isin(members)
    assert np.corrcoef(inside[DF["truth"] == 1], RAIN[DF["truth"] == 1])[0, 1] > 0.8
    assert f"the clearest are {members[0]!r}" in said(why)
    assert (
        why.repairs.classifier().predict(vectors)["prediction"].array == DF["truth"]
    ).mean() > 0.9


def test_without_the_model_the_images_stand_in_for_words(monkeypatch):
    monkeypatch.setattr(prompts, "Encoder", no_model)
    with pytest.warns(GapDecompWarning, match="shown by their images.*needs torch"):
        why = explain(DF, embeddings=Embeddings(DF["id"], X, "clip"), **ASK)
    assert confirmed(why)[0] == "unnamed 1"


def test_clusters_do_not_depend_on_the_order_of_rows_and_can_be_found_in_a_pool():
    first, again = (
        gapdecomp.discover("pred ~ truth | group", df, embeddings=DINO, rng=seed)
        for seed, df in enumerate([DF, DF[::-1]])
    )
    pd.testing.assert_frame_equal(first.table, again.table)
    pool, rain, x = world(400, seed=1)
    chosen = gapdecomp.supplement(first, pool=pool.assign(id=pool.index), embeddings=x, budget=40)
    assert rain[chosen.query("reason.str.contains('unnamed 1')").index].mean() > 2 * rain.mean()


def test_a_skipped_image_costs_only_its_place_in_the_search_and_the_repairs():
    lost = DF.query("truth == 1").index[0]
    with pytest.warns(GapDecompWarning, match="vector: 1"):
        why = explain(DF, embeddings=DINO.select(DF["id"].drop(lost)), **ASK)
    without = explain(DF.drop(lost), embeddings=DINO, **ASK)
    assert why.rates().equals(explain(DF, **ASK).rates())
    assert why.settings().equals(without.settings())
    assert why.repairs.table.equals(without.repairs.table)


def test_the_advised_classifier_is_saved_in_one_step(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DF.to_csv("t.csv", index=False)
    DINO.save("v.npz")
    command = ["explain", "t.csv", "--truth", "truth", "--prediction", "pred", "--group", "group"]
    run = cli(*command, "--embeddings", "v.npz", "--save", "fix.npz")
    assert "weights the groups and classes equally" in " ".join(run.out.split())
    expected = explain(DF, embeddings=DINO, **ASK).repairs.classifier().predict(DINO)
    np.testing.assert_array_equal(
        pd.read_csv(io.StringIO(cli("predict", "fix.npz", "v.npz").out))["prediction"],
        expected["prediction"],
    )
    assert "none to --save" in cli(*command, "--save", "none.npz").err


def test_the_balanced_probes_figures_are_given_where_no_repair_is_advised():
    why = explain(DF, embeddings=X[:, 2:], **ASK)
    recall = why.repairs.rates().query("group == 'b'").set_index("method")["recall"]
    assert f"from {recall['pred']:.0%} to {recall['balanced-probe']:.0%} for b" in said(why)
    with pytest.raises(gapdecomp.GapDecompError, match="No method is clearly better than pred"):
        why.repairs.classifier()


def test_a_column_of_the_table_is_searched_unasked_and_a_models_output_is_not():
    right = DF["truth"] == DF["pred"]
    outputs = {
        "verdict": np.where(right, "fine", "mistaken"),
        "said": DF["pred"].map({0: "clear", 1: "defect"}),
        "older": np.where(DF["pred"] ^ (DF.index % 20 == 0), "yes", "no"),
        "confidence": right + np.random.default_rng(0).random(len(DF)),
        "taken": pd.Timestamp("2020-01-01") + pd.to_timedelta(RAIN * 1, "D"),
        "tags": [[1]] * len(DF),
    }
    site = pd.Series(["north", "south", None] * len(DF))[: len(DF)]
    df = DF.assign(site=site, **outputs)
    assert explain(df, **ASK).findings == explain(DF, **ASK).findings
    why = explain(df.assign(camera=np.where(RAIN, "old", "new")), **ASK)
    assert confirmed(why) == ["camera[old]"] and not why.warnings
    first = why.settings().iloc[0]
    assert first["conf_low"] < (0.5 - 0.1) * (0.08 - 0.6) < first["conf_high"]


@pytest.mark.parametrize("argument", ["settings", "covariates"])
def test_a_column_of_numbers_is_searched_if_it_is_named(argument):
    why = explain(DF.assign(wet=RAIN * 1), **ASK, **{argument: ["wet"]})
    assert confirmed(why) == ["wet"]


def test_a_caption_that_restates_the_prediction_is_left_out_with_the_reason():
    rng = np.random.default_rng(0)
    says = DF["pred"] ^ (rng.random(len(DF)) < 0.03)
    words = np.where(says, rng.choice(["damaged", "broken"], len(DF)), "intact")
    df = DF.assign(caption=np.char.add(words, np.where(RAIN, " in the rain", "")))
    why = explain(df, captions="caption", **ASK)
    assert confirmed(why) == ["rain"]
    assert "Left out 'broken', 'damaged', 'intact' of the captions" in said(why)
    df["correct"] = df["truth"] == df["pred"]
    found = gapdecomp.discover("correct ~ truth | group", df, captions="caption")
    assert list(found.table["setting"]) == ["rain"]


def test_a_setting_that_forces_the_prediction_and_a_word_for_the_truth_are_no_restatement():
    df = DF.assign(pred=np.where(RAIN, 0, DF["pred"]))
    df["caption"] = np.char.add(np.where(df["truth"], "dent", "panel"), np.where(RAIN, " dark", ""))
    why = explain(df, captions="caption", **ASK)
    assert confirmed(why) == ["dark"] and "restates" not in said(why)


def test_galleries_are_drawn_from_the_photos_that_can_be_read(tmp_path):
    kept = DF["id"][::25]
    for name in kept:
        Image.new("RGB", (8, 6)).save(tmp_path / name)
    for name in DF["id"][1::25]:
        (tmp_path / name).write_text("damaged")
    why = explain(DF, embeddings=X, images=tmp_path, **ASK)
    clearest, *drawn = shelves(why)
    members = why.discoveries[0].members("unnamed 1")
    assert clearest == [name for name in members if name in set(kept)][:6]
    assert drawn and all(names and set(names) <= set(kept) for names in drawn)
    assert 'class="absent"' not in why.report() and not why.warnings


def test_photos_that_differ_from_the_stores_are_refused(tmp_path):
    df = DF[:120]
    HashEncoder(batch_size=64).images(write_files(tmp_path / "a", range(120)), out=tmp_path / "s")
    store = replace(gapdecomp.embed.load(tmp_path / "s"), model=None).select(df["id"])
    copies = write_files(tmp_path / "copies", range(100))
    explain(df, embeddings=store, images=copies, **ASK)
    write_files(copies, [77], version="b")  # of the same size
    with pytest.raises(DataError, match=r"1 of the images differ .*'77\.bmp'"):
        explain(df, embeddings=store, images=copies, **ASK)
