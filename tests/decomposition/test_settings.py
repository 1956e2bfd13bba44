"""What is read off the image is a setting: ``by_setting()``, and the warning against covariates."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import assert_same, table
from models import WordEncoder
from scipy.special import expit

import gapdecomp
from gapdecomp import GapDecompError, ImageCovariatesWarning, decompose, embed

F = "hit ~ d | g"
SPLITS = ["total", "composition", "within", "general", "class_specific"]


def by_hand(df, names):
    """Oaxaca's pooled split among class images, with statsmodels."""
    df = df if "weight" in df else df.assign(weight=1.0)
    own = df[df.d == 1]
    fit = smf.wls(f"hit ~ g + {' + '.join(names)}", own, weights=own.weight).fit()

    def parts(arm):
        zero, one = (df[(df.d == arm) & (df.g == g)] for g in (0, 1))
        means = [np.average(side[names], axis=0, weights=side.weight) for side in (one, zero)]
        return fit.params[names].to_numpy() * (means[0] - means[1])

    composition = parts(1).sum()
    within = fit.params["g"]
    general = parts(0).sum()
    return [composition + within, composition, within, general, composition - general, *parts(1)]


@pytest.mark.parametrize("weighted", [False, True])
def test_the_terms_are_those_of_a_regression_among_class_images(df, weighted):
    if weighted:
        df = df.assign(weight=df.w)
    result = decompose(F, df, settings=["x", "q"], weights="w" if weighted else None)
    ours = result.by_setting()
    assert list(ours.term) == [*SPLITS, "composition[x]", "composition[q]"]
    np.testing.assert_allclose(ours.estimate, by_hand(df, ["x", "q"]), atol=1e-12)
    pd.testing.assert_series_equal(ours.iloc[0], result.among_treated().iloc[0])


@pytest.mark.parametrize("options", [{}, {"cluster": "unit"}, {"bootstrap": 2000}])
def test_the_errors_are_near_the_jackknifes(options):
    df = table(1500).assign(unit=lambda df: df.index % 100)
    if options.get("cluster"):
        df["hit"] = np.where(df.unit % 4 == 0, df.g, df.hit)
    whole = np.array(by_hand(df, ["x", "q"]))
    without = np.array([by_hand(df[df.unit != k], ["x", "q"]) for k in range(100)])
    expected = np.sqrt(((without - whole) ** 2).sum(axis=0))
    ours = decompose(F, df, settings=["x", "q"], **options).by_setting().std_error
    # The jackknife over 100 arbitrary blocks has an error of 7% itself.
    np.testing.assert_allclose(ours, expected, rtol=0.03 if options.get("cluster") else 0.25)


def test_settings_do_not_change_the_components(df):
    plain = decompose(F, df, covariates="x")
    result = decompose(F, df, covariates="x", settings=["x", "place", "kind"])
    assert_same(result, plain, 0)
    stored = pickle.loads(pickle.dumps(result))
    pd.testing.assert_frame_equal(stored.by_setting(), result.by_setting())
    assert "composition[place]" in stored.summary()
    with pytest.raises(GapDecompError, match="pass settings="):
        plain.by_setting()


def moved(rng, selecting):
    """Scores that the class shifts, equally in both groups, which have it at different rates."""
    g = rng.integers(2, size=1500)
    scores = rng.normal(size=(1500, 3)) + 0.5 * g[:, None]
    d = rng.random(1500) < expit(-0.5 - g + selecting * (2 * g - 1) * scores[:, 0])
    hit = rng.random(1500) < np.where(d, expit(1 - scores[:, 0]), 0.9)
    return pd.DataFrame({"g": g, "d": d, "hit": hit}), scores + 0.8 * d[:, None]


@pytest.mark.parametrize(("selecting", "fewest", "most"), [(0, 0, 16), (0.6, 190, 200)])
def test_class_specific_ignores_a_shift_and_finds_selection(selecting, fewest, most):
    rng = np.random.default_rng(0)
    rejected = 0
    for _ in range(200):
        df, scores = moved(rng, selecting)
        terms = decompose(F, df, settings=scores).by_setting().set_index("term")
        rejected += terms.p_value["class_specific"] < 0.05
    assert fewest <= rejected <= most


def test_overlapping_kinds_from_label_give_the_first_split_alone():
    rng = np.random.default_rng(0)
    words = ["a grill", "a stove", "a grill and a stove", "a chef", "a dog", "a park"]
    g = rng.integers(2, size=2000)
    caption = np.where(rng.random(2000) < 0.3 * g, words[0], rng.choice(words, 2000))
    df = pd.DataFrame({"g": g, "caption": caption})
    df = df.join(gapdecomp.label(df, "cooking", captions="caption")).rename(
        columns={"cooking": "d"}
    )
    df["hit"] = 1 * (rng.random(2000) < 0.9 - 0.4 * df.grilling)
    result = decompose(F, df, settings=["grilling", "kitchen"])
    ours = result.by_setting()
    assert list(ours.term) == [*SPLITS[:3], "composition[grilling]", "composition[kitchen]"]
    np.testing.assert_allclose(
        ours.estimate, np.delete(by_hand(df, ["grilling", "kitchen"]), [3, 4])
    )
    assert "but not general and class_specific" in result.summary()
    blank = df.assign(grilling=df.grilling.where(df.d == 1))
    again = decompose(F, blank, settings=["grilling", "kitchen"])
    pd.testing.assert_frame_equal(again.by_setting(), ours)


@pytest.mark.parametrize("among", ["any", "with", "without"])
def test_a_missing_setting_drops_rows_from_by_setting_alone(df, among):
    chosen = {"any": True, "with": df.d == 1, "without": df.d == 0}[among]
    holes = df.assign(x=df.x.mask((df.index < 90) & chosen))
    with pytest.warns(gapdecomp.DroppedRowsWarning, match=r"by_setting\(\) leaves out"):
        result = decompose(F, holes, settings="x")
    assert_same(result, decompose(F, df), 0)
    np.testing.assert_allclose(
        result.by_setting().estimate, by_hand(holes.dropna(subset="x"), ["x"])
    )


def test_a_missing_kind_is_a_kind_and_a_stray_one_does_no_harm(df):
    holes = df.assign(kind=df.kind.mask(df.index < 30))
    result = decompose(F, holes, settings="kind")
    assert "form the kind (missing)" in result.summary()
    assert result.by_setting().estimate[0] == pytest.approx(result.among_treated().estimate[0])
    holes.loc[holes.index[holes.d == 0][0], "kind"] = "grill"
    pd.testing.assert_frame_equal(
        decompose(F, holes, settings="kind").by_setting(), result.by_setting()
    )


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("hit", "is the outcome, so it cannot also be a setting"),
        ("d", "is the treatment, so it cannot also be a setting"),
        ("copy", "The groups share no setting"),
        ("C(copy):C(q)", "The groups share no setting"),
        ("I(0 * x)", "they are constant"),
        ("I(x + blank)", "under two rows with d = 1"),
        (np.random.default_rng(0).normal(size=(600, 190)), "too few for 190 columns"),
        (np.random.default_rng(0).normal(size=(600, 201)), "past the limit of 200"),
    ],
)
def test_settings_that_cannot_be_compared_are_refused(df, settings, cause):
    with pytest.raises(GapDecompError, match=cause):
        decompose(F, df.assign(copy=df.g, blank=np.nan), settings=settings)


def test_a_redundant_or_rare_setting_is_named(df):
    df = df.assign(twice=2 * df.x, rare=df.index.isin(df.index[df.d == 1][:3]))
    result = decompose(F, df, settings=["x", "twice", "rare"])
    assert "Dropped the settings 'twice'" in result.summary()
    assert "rare (3)" in result.summary()


@pytest.fixture
def embedded(df):
    encoder = WordEncoder(8)
    raw = np.random.default_rng(0).normal(size=(len(df), 8))
    ids = [f"{number}.jpg" for number in df.index]
    vectors = embed.Embeddings(ids, raw / np.linalg.norm(raw, axis=1)[:, None], encoder.model)
    scores = embed.concept_scores(vectors, ["outdoors", "night"], encoder=encoder)
    return df.assign(id=ids).sample(frac=1, random_state=0), vectors, scores


def test_a_frame_of_scores_joins_on_id(embedded):
    df, _, scores = embedded
    result = decompose(F, df, settings=scores)
    joined = decompose(F, df.join(scores, on="id"), settings=list(scores))
    pd.testing.assert_frame_equal(result.by_setting(), joined.by_setting())
    assert not any(isinstance(w, ImageCovariatesWarning) for w in result.warnings)
    one = decompose(F, df, settings=scores["night"]).by_setting()
    pd.testing.assert_frame_equal(one, decompose(F, df, settings=scores[["night"]]).by_setting())
    with pytest.raises(GapDecompError, match="The length of settings"):
        decompose(F, df, settings=df.x[1:])
    with pytest.raises(GapDecompError, match="1 of 600 ids are not in the table.*'0.jpg'"):
        decompose(F, df, settings=scores.iloc[1:])


def test_scores_and_vectors_as_covariates_are_warned_of(embedded):
    df, vectors, scores = embedded
    for covariates in (scores, ["x", scores[["night"]]], vectors, vectors.align(df.id)):
        with pytest.warns(ImageCovariatesWarning, match="passes for 'selection'.*settings="):
            decompose(F, df, covariates=covariates)
    with pytest.warns(ImageCovariatesWarning):
        decompose(F, df, conditional_on=scores)
    with pytest.warns(ImageCovariatesWarning):
        gapdecomp.screen(df, classes="d", group="g", outcomes="hit", covariates=scores)
    plain = decompose("y ~ d | g", df, covariates=df[["x", "z"]].to_numpy())
    assert not plain.warnings
    assert "that the class does not change them" in plain.summary()
