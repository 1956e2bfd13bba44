"""``repair``: the map, the file, and keeping repaired vectors apart."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from faces import PROMPTS, encoder, faces
from helpers import ROOT, shared
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

import gapdecomp
from gapdecomp import Repair, embed, repair
from gapdecomp.errors import (
    DataError,
    GapDecompError,
    GapDecompWarning,
    IdentificationError,
    ModelError,
)

METHODS = ["geometry", "tangent", "whitened", "projection"]
FIXTURE = ROOT / "tests" / "fixtures" / "repair_v1.npz"


def unit(x):
    return x / np.linalg.norm(x, axis=1, keepdims=True)


@pytest.mark.parametrize("groups", [2, 3])
def test_groups_that_are_plain_to_see_get_the_formula_with_their_true_means(groups):
    vectors, df = faces(groups=groups, shift=12)
    new, truth = faces(300, seed=1, groups=groups, shift=12)
    x = vectors.vectors
    means = {name: x[df["gender"] == name].mean(axis=0) for name in set(df["gender"])}
    radius = np.mean([np.linalg.norm(v - means[g]) for v, g in zip(x, df["gender"], strict=True)])
    own = np.array([means[name] for name in truth["gender"]])
    expected = unit(x.mean(axis=0) + radius * unit(new.vectors - own))
    fitted = repair(vectors, df, group="gender", cluster="person")
    np.testing.assert_allclose(fitted.transform(new).vectors, expected, atol=2e-3)
    assert fitted.group_accuracy == 1


@pytest.mark.parametrize("method", METHODS)
def test_new_people_get_the_same_centre_and_spread(method):
    fitted = repair(*faces(3000, shift=3, spread=1.5), group="gender", method=method)
    new, df = faces(3000, seed=1, shift=3, spread=1.5)

    def gaps(vectors):
        one, two = (vectors[df["gender"] == name] for name in ("male", "female"))
        return np.linalg.norm(one.mean(0) - two.mean(0)), one.var(0).sum() - two.var(0).sum()

    before, after = np.array(gaps(new.vectors)), np.abs(gaps(fitted.transform(new).vectors))
    assert (after < 0.2 * before).all()


def test_the_inferred_chances_are_calibrated_where_the_model_is_wrong(tmp_path):
    """The groups' spreads differ, and dimensions of noise invite overfitting."""

    def padded(count, seed):
        vectors, df = faces(count, seed, shift=0.5, spread=1.3)
        noise = np.random.default_rng(seed).normal(size=(count, 300)) / 12
        return np.c_[vectors.vectors, noise], df

    repair(*padded(900, 0), group="gender", cluster="person").save(tmp_path / "r.npz")
    x, df = padded(9000, 1)
    with np.load(tmp_path / "r.npz") as file:
        odds = np.diff(unit(x) @ file["weights"] + file["intercepts"])[:, 0]
    chance, male = 1 / (1 + np.exp(-odds)), df["gender"] == "male"
    for side in (chance > 0.5, chance <= 0.5):
        assert male[side].mean() == pytest.approx(chance[side].mean(), abs=0.04)


def test_groups_that_mean_nothing_leave_the_scores_alone():
    vectors, df = faces(shift=0)
    repaired = repair(vectors, df, group="gender").transform(vectors)
    assert np.corrcoef(repaired.vectors[:, 0], vectors.vectors[:, 0])[0, 1] > 0.96


@settings(max_examples=10)
@given(st.sampled_from(METHODS), st.integers(0, 99), st.floats(0.01, 100))
def test_an_image_is_repaired_alike_in_any_company_and_at_any_length(method, seed, scale):
    vectors, df = faces(300, seed)
    fitted = repair(vectors, df, group="gender", method=method)
    whole = fitted.transform(vectors)
    some = vectors.select(df["id"].sample(7, random_state=seed))
    alone = fitted.transform(replace(some, vectors=some.vectors * scale))
    np.testing.assert_allclose(alone.vectors, whole.align(alone.ids), atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(whole.vectors, axis=1), 1, atol=1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_a_saved_repair_is_the_same_repair(method, tmp_path):
    vectors, df = faces(300, groups=3)
    fitted = repair(vectors, df, group="gender", method=method)
    fitted.save(tmp_path / "r.npz")
    assert b"0_1.jpg" not in (tmp_path / "r.npz").read_bytes()
    for copy in (Repair.load(tmp_path / "r.npz"), pickle.loads(pickle.dumps(fitted))):
        np.testing.assert_array_equal(
            copy.transform(vectors).vectors, fitted.transform(vectors).vectors
        )
        assert copy.transform(vectors).info == fitted.transform(vectors).info
        assert repr(copy) == repr(fitted)
    assert ("should disclose" in repr(fitted)) == (method != "projection")


def test_format_1_still_opens():
    """It is applied as the manual describes its arrays."""
    vectors, _ = faces(300)
    with np.load(FIXTURE) as file:
        q = softmax(vectors.vectors @ file["weights"] + file["intercepts"], axis=1)
        residuals = (vectors.vectors - q @ file["means"]) @ file["reshape"]
        expected = unit(file["centre"] + file["radius"] * unit(residuals))
    np.testing.assert_allclose(Repair.load(FIXTURE).transform(vectors).vectors, expected, atol=1e-5)


def test_a_repair_does_not_depend_on_the_seed_or_the_order_of_rows():
    vectors, df = faces(300)
    first = repair(vectors, df, group="gender").transform(vectors)
    second = repair(vectors, df[::-1], group="gender", rng=1).transform(vectors)
    np.testing.assert_allclose(first.vectors, second.vectors, atol=1e-5)


def test_a_damaged_foreign_or_newer_file_is_refused(tmp_path):
    path = tmp_path / "r.npz"
    whole = FIXTURE.read_bytes()
    at = whole.rindex(b"\x93NUMPY") + 200
    for content in (
        whole[:-100],
        whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :],
        b"",
        b"a,b\n",
    ):
        path.write_bytes(content)
        with pytest.raises(DataError, match="Cannot read a repair"):
            Repair.load(path)
    faces(30)[0].save(path)
    with pytest.raises(DataError, match="is not a saved repair"):
        Repair.load(path)
    np.savez(path, gapdecomp_repair=json.dumps({"format_version": 2}))
    with pytest.raises(DataError, match="Upgrade gapdecomp"):
        Repair.load(path)
    np.savez(path, gapdecomp_repair=np.array([{}]))
    with pytest.raises(DataError, match="allow_pickle"):
        Repair.load(path)


def test_it_is_tied_to_its_model():
    vectors, df = faces(300)
    vectors = replace(vectors, info={"weights": "a", "architecture": "gelu"})
    fitted = repair(vectors, df, group="gender")
    for other, cause in (
        (replace(vectors, model="other", info={}), "those of other"),
        (replace(vectors, info={"weights": "b"}), "the weights differ"),
        (replace(vectors, info={"weights": "a", "architecture": "quick"}), "another architecture"),
        (replace(vectors, vectors=vectors.vectors[:, :5]), "12 dimensions"),
    ):
        with pytest.raises(ModelError, match=cause):
            fitted.transform(other)
    with pytest.warns(GapDecompWarning, match="Only one side records its model"):
        fitted.transform(vectors.vectors)


def test_repaired_vectors_work_elsewhere_and_are_never_mixed(tmp_path):
    vectors, df = faces()
    fitted = repair(vectors, df, group="gender")
    fitted.transform(vectors).save(tmp_path / "v.npz")
    repaired = embed.load(tmp_path / "v.npz")
    prompts = dict(zip((1, 0), PROMPTS["hat"], strict=True))
    predicted = embed.zero_shot(repaired, prompts, encoder=encoder())["prediction"]
    assert (predicted.to_numpy() == df["hat"]).mean() > 0.8
    many = df.assign(**{f"a{k}": (df.index // (k + 2)) % 2 for k in range(4)})
    result = gapdecomp.dispersion(repaired, many, group="gender", attributes=list(many)[3:])
    assert "repaired: geometry by gender" in result.summary()

    with pytest.raises(ModelError, match="Unrepaired vectors cannot be mixed with repaired"):
        fitted.transform(repaired)
    with pytest.raises(ModelError, match="already repaired"):
        repair(repaired, df, group="gender")
    options = {"group": "gender", "classes": "hat", "methods": "prototypes"}
    classifier = gapdecomp.compare_repairs(repaired, df, **options).classifier("probe")
    another = repair(vectors, df[:600], group="gender").transform(vectors)
    for other in (vectors, another):
        with pytest.raises(ModelError, match="cannot be mixed"):
            classifier.predict(other)
    with pytest.raises(ModelError, match="cannot be mixed"):
        gapdecomp.retrieval.leaderboard(
            repaired, df, group="gender", encoder=encoder(), pairs=(vectors, list(df["id"]))
        )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", METHODS)
def test_images_of_another_kind_draw_a_warning(method):
    fitted = repair(*faces(shift=4), group="gender", method=method)
    new, _ = faces(300, seed=1, shift=4)
    fitted.transform(new)
    with pytest.warns(GapDecompWarning, match="Fit it on images of this kind"):
        fitted.transform(replace(new, vectors=new.vectors + 0.5 * np.eye(12)[7]))


def test_bad_input_is_named():
    vectors, df = faces(300)
    with pytest.raises(IdentificationError, match="male has 4 clusters"):
        repair(
            vectors,
            df[(df["gender"] == "female") | (df["person"] < 8)],
            group="gender",
            cluster="person",
        )
    with pytest.raises(DataError, match="gender"):
        repair(vectors, df[df["gender"] == "male"], group="gender")
    with pytest.raises(DataError, match="Open the vectors first"):
        repair("store", df, group="gender")
    with pytest.raises(IdentificationError, match="all the same"):
        repair(np.ones((300, 4)), df, group="gender")
    with pytest.raises(GapDecompError, match="Did you mean 'tangent'"):
        repair(vectors, df, group="gender", method="tangents")
    broken = replace(
        vectors, vectors=np.where(np.arange(300)[:, None] == 5, np.nan, vectors.vectors)
    )
    with pytest.raises(DataError, match="not finite .id '0_5.jpg'"):
        repair(vectors, df, group="gender").transform(broken)


def test_the_command_fits_saves_and_applies(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    vectors, df = faces(600)
    vectors.save("v.npz")
    df[:450].to_csv("t.csv", index=False)
    fit = ["repair", "t.csv", "--embeddings", "v.npz", "--group", "gender", "--cluster", "person"]
    assert "should disclose" in cli(*fit, "--save", "r.npz").out
    apply = ["repair", "--load", "r.npz", "--embeddings", "v.npz"]
    assert "600 repaired" in cli(*apply, "--out", "new.npz").out
    expected = repair(vectors, df[:450], group="gender", cluster="person").transform(vectors)
    np.testing.assert_array_equal(embed.load("new.npz").vectors, expected.vectors)
    for arguments, cause in (
        ([*fit, "--out", "v.npz"], "would overwrite the input"),
        ([*fit, "--save", "v.npz"], "would overwrite the input"),
        ([*apply, "--out", "r.npz"], "would overwrite the input"),
        ([*fit, "--save", "a.npz", "--out", "a.npz"], "the same file"),
        (fit, "Give --save"),
        (apply, "needs --out"),
        ([*apply, "--out", "a.npz", "--method", "tangent"], "--load takes no --method"),
        ([*apply[:-1], "new.npz", "--out", "a.npz"], "cannot be mixed"),
    ):
        run = cli(*arguments)
        assert (run.status, cause in run.err) == (2, True), run.err


def test_it_closes_most_of_the_floor_gap_on_real_people_that_it_never_saw():
    vectors = embed.load(shared("data/celeba/siglip.npz"))
    whole = gapdecomp.datasets.read_celeba(shared("data/celeba"))
    df = whole[whole["id"].isin(vectors.ids)]
    seen = gapdecomp.split(df, sizes=[0.5, 0.5], cluster="identity") == "train"
    options = {"group": "gender", "cluster": "identity"}
    repaired = repair(vectors, df[seen], **options).transform(vectors)
    before, after = (
        gapdecomp.dispersion(own, df[~seen], attributes=whole.attrs["attributes"], **options)
        .table["floor_gap_pooled"]
        .abs()
        .mean()
        for own in (vectors, repaired)
    )
    assert after < 0.2 * before
