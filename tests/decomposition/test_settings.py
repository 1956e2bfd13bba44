"""``by_setting()``, and what counts as a setting."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from helpers import assert_same, table
from models import WordEncoder

import gapdecomp
from gapdecomp import GapDecompError, decompose, embed

F = "hit ~ d | g"
SPLITS = ["total", "composition", "within", "general", "class_specific"]


def terms(result):
    return result.by_setting().query("group == 'difference'").set_index("term")


def by_hand(df, names):
    """The groups' differences, valued at the mean of their own slopes from statsmodels."""
    df = df if "weight" in df else df.assign(weight=1.0)
    cells = dict(list(df.groupby(["d", "g"])))
    fits = [
        sm.WLS(own["hit"], sm.add_constant(own[names].to_numpy(float)), own["weight"]).fit()
        for own in (cells[1, 0], cells[1, 1])
    ]
    slopes = (fits[0].params + fits[1].params).to_numpy()[1:] / 2

    def gap(columns, arm):
        low, high = (
            np.average(cells[arm, g][columns], axis=0, weights=cells[arm, g].weight) for g in (0, 1)
        )
        return high - low

    total = gap("hit", 1)
    parts = slopes * gap(names, 1)
    general = slopes @ gap(names, 0)
    return [total, parts.sum(), total - parts.sum(), general, parts.sum() - general, *parts]


@pytest.mark.parametrize("weighted", [False, True])
def test_the_terms_are_those_of_each_groups_regression(df, weighted):
    if weighted:
        df = df.assign(weight=df.w)
    result = decompose(F, df, settings=["x", "q"], weights="w" if weighted else None)
    ours = terms(result)
    assert list(ours.index) == [*SPLITS, "composition[x]", "composition[q]"]
    np.testing.assert_allclose(ours.estimate, by_hand(df, ["x", "q"]), atol=1e-6)
    total = result.among_treated().iloc[0]
    assert ours.loc["total", "std_error"] == pytest.approx(total.std_error)


@pytest.mark.parametrize(
    "ways", [[{}, {"bootstrap": 2000, "refit": False}], [{"cluster": "unit"}]], ids=str
)
def test_the_errors_are_near_the_jackknifes(ways):
    df, clustered = table(1500).assign(unit=lambda df: df.index % 100), "cluster" in ways[0]
    if clustered:
        df["hit"] = np.where(df.unit % 4 == 0, df.g, df.hit)
    whole = np.array(by_hand(df, ["x", "q"]))
    without = np.array([by_hand(df[df.unit != k], ["x", "q"]) for k in range(100)])
    expected = np.sqrt(((without - whole) ** 2).sum(axis=0))
    for options in ways:
        ours = terms(decompose(F, df, settings=["x", "q"], **options)).std_error
        # The jackknife over 100 arbitrary blocks has an error of 7% itself.
        np.testing.assert_allclose(ours, expected, rtol=0.03 if clustered else 0.25)


def with_kinds(n=4000, seed=0):
    rng = np.random.default_rng(seed)
    g = rng.integers(2, size=n)
    d = rng.random(n) < 0.4 - 0.15 * g
    k = np.where(rng.random(n) < 0.4 * g, 0, rng.choice(3, n, p=[0.15, 0.6, 0.25]))
    hit = rng.random(n) < np.where(d, np.array([0.4, 0.9, 0.7])[k] - 0.1 * g * (k == 1), 0.9)
    kind = np.where(d, np.array(["grill", "stove", "wok"])[k], None)
    return pd.DataFrame({"g": g, "d": 1 * d, "hit": 1 * hit, "kind": kind})


def test_kinds_give_kitagawas_split_with_each_measured_against_the_mean():
    df = with_kinds()
    own = df[df.d == 1]
    share = pd.crosstab(own.kind, own.g, normalize="columns")
    recall = own.pivot_table("hit", "kind", "g").mean(axis=1)
    parts = (share[1] - share[0]) * (recall - recall @ share.mean(axis=1))
    result = decompose(F, df, settings="kind")
    ours = terms(result).estimate
    assert "general" not in ours
    assert ours["composition"] == pytest.approx(parts.sum(), abs=1e-6)
    assert ours["composition[kind]"] == pytest.approx(parts.sum(), abs=1e-6)
    np.testing.assert_allclose(ours["composition[kind=" + parts.index + "]"], parts, atol=1e-6)
    rates = result.by_setting().set_index(["term", "group"])
    hits = own.query("kind == 'grill' and g == 1")["hit"]
    row = rates.loc["recall[kind=grill]", "g=1"]
    assert (row.estimate, row.std_error) == pytest.approx((hits.mean(), hits.sem(ddof=0)))
    assert rates.estimate["share[kind=wok]", "g=0"] == pytest.approx(share[0]["wok"])


@pytest.mark.parametrize("codes", [(1, 2, 3), (7, 30, 2)])
def test_kinds_in_codes_are_kinds(codes):
    df = with_kinds()
    coded = df.kind.map(dict(zip(["grill", "stove", "wok"], codes, strict=True)))
    for kind in (coded, coded.fillna(0)):
        result = decompose(F, df.assign(kind=kind), settings="kind")
        assert_same(result, decompose(F, df, settings="kind"), 1e-7)


def test_a_kind_among_the_annotations_is_refused_by_name():
    with pytest.raises(GapDecompError, match="lack 'kind'.*belongs in settings"):
        decompose(F, with_kinds(), covariates="kind")


def test_a_few_images_in_no_kind_do_not_decide_the_parts():
    df = with_kinds()
    names = ["grill", "stove", "wok"]
    flags = df.assign(**{name: 1 * (df.kind == name) for name in names})
    parts = [f"composition[{name}]" for name in names]
    clean = terms(decompose(F, flags, settings=names)).loc[parts]
    as_column = terms(decompose(F, df, settings="kind"))
    as_column = as_column.loc[[f"composition[kind={name}]" for name in names]]
    np.testing.assert_allclose(clean.estimate, as_column.estimate, atol=1e-6)
    flags.loc[flags.index[flags.d == 1][:8], [*names, "hit"]] = 0
    result = terms(decompose(F, flags, settings=names))
    assert (abs(result.estimate[parts] - clean.estimate) < clean.std_error / 2).all()
    each = result.estimate[result.index.str.startswith("composition[")]
    assert each.sum() == pytest.approx(result.estimate["composition"])


def test_kinds_that_are_rare_in_both_groups_are_pooled():
    df = with_kinds()
    rare = df.index[df.d == 1][:30]
    result = decompose(
        F, df.assign(kind=df.kind.mask(df.index.isin(rare), "other")), settings="kind"
    )
    df.loc[rare, "kind"] = [f"odd{number % 10}" for number in range(30)]
    pooled = decompose(F, df, settings="kind")
    assert_same(pooled, result)
    assert terms(pooled).estimate["composition[kind=(pooled)]"] == pytest.approx(
        terms(result).estimate["composition[kind=other]"]
    )
    assert "odd" not in pooled.by_setting().to_string()


@pytest.mark.parametrize("draws", [0, 50])
def test_a_kind_that_one_group_lacks_is_named_and_takes_the_others_recall(draws):
    df = with_kinds().query("not (kind == 'grill' and g == 0)")
    df = df.assign(hit=np.where(df.kind == "grill", 0, 1))
    df.loc[df.index[df.d == 0][:50], "hit"] = 0
    result = decompose(F, df, settings="kind", bootstrap=draws)
    assert "g=0 has no row with d in 'kind=grill'" in result.summary()
    ours = terms(result).estimate
    assert ours["composition"] == pytest.approx(ours["total"], rel=0.01)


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
    ours = terms(result)
    assert list(ours.index) == [*SPLITS[:3], "composition[grilling]", "composition[kitchen]"]
    expected = np.delete(by_hand(df, ["grilling", "kitchen"]), [3, 4])
    np.testing.assert_allclose(ours.estimate, expected, atol=1e-6)
    blank = df.assign(grilling=df.grilling.where(df.d == 1))
    again = decompose(F, blank, settings=["grilling", "kitchen"])
    assert_same(again, result)
    pd.testing.assert_frame_equal(again.by_setting(), result.by_setting())


@pytest.mark.parametrize("among", ["any", "with", "without"])
def test_a_missing_setting_drops_no_row(df, among):
    chosen = {"any": True, "with": df.d == 1, "without": df.d == 0}[among]
    absent = (df.index < 90) & chosen
    result = decompose(F, df.assign(x=df.x.mask(absent)), settings="x")
    assert result.nobs == len(df)
    assert f"x is missing in {absent.sum()} rows" in result.summary()
    marked = decompose(F, df.assign(x=df.x.mask(absent) + 5 * df.d), settings="x")
    assert_same(marked, result, 1e-7)
    means = df.x.mask(absent).groupby(df.d).transform("mean")
    filled = df.assign(x=df.x.mask(absent, means), unknown=1 * absent)
    assert_same(result, decompose(F, filled, settings=["x", "unknown"]), 1e-5)


def test_a_missing_kind_is_a_kind(df):
    holes = df.assign(kind=df.kind.mask(df.index < 90))
    named = df.assign(kind=df.kind.mask((df.index < 90) & (df.d == 1), "(missing)"))
    result = decompose(F, holes, settings="kind")
    assert_same(result, decompose(F, named, settings="kind"))
    assert "composition[kind=(missing)]" in terms(result).index


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("hit", "is the outcome, so it cannot also be a setting"),
        ("d", "is the treatment, so it cannot also be a setting"),
        ("copy", "The groups share no setting"),
        ("C(copy):C(q)", "The groups share no setting"),
        ("I(x + blank)", "missing in every row"),
        ("blank", "missing in every row"),
        ("of_one_group", "The groups share no setting"),
        ("I(0 * x)", "can show no selection"),
        ("I(1e200 * x)", "too large to square"),
        ([f"score_{j}_of" for j in range(201)], "past the limit of 200"),
    ],
)
def test_settings_that_cannot_be_compared_are_refused(df, settings, cause):
    scores = pd.DataFrame({f"score_{j}_of": df.x + j * df.z for j in range(201)})
    df = df.assign(of_one_group=df.x.where(df.g == 0))
    with pytest.raises(GapDecompError, match=cause):
        decompose(F, df.assign(copy=df.g, blank=np.nan).join(scores), settings=settings)


def test_a_redundant_or_constant_setting_changes_nothing(df):
    plain = decompose(F, df, settings="x")
    result = decompose(F, df.assign(twice=2 * df.x, one=1), settings=["x", "twice", "one"])
    assert_same(result, plain, 1e-5)


def test_an_annotation_that_is_a_setting_too_stays_an_annotation(df):
    df["id"] = df.index
    result = decompose(F, df, covariates="x", settings="x")
    assert_same(result, decompose(F, df, covariates="x"), 1e-7)
    stored = pickle.loads(pickle.dumps(result))
    pd.testing.assert_frame_equal(stored.by_setting(), decompose(F, df, settings="x").by_setting())
    with pytest.raises(GapDecompError, match="pass settings="):
        decompose(F, df, covariates="x").by_setting()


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
    one = decompose(F, df, settings=scores["night"]).by_setting()
    pd.testing.assert_frame_equal(one, decompose(F, df, settings=scores[["night"]]).by_setting())
    with pytest.raises(GapDecompError, match="The length of settings"):
        decompose(F, df, settings=df.x[1:])
    with pytest.raises(GapDecompError, match="1 of 600 ids are not in the table.*'0.jpg'"):
        decompose(F, df, settings=scores.iloc[1:])


def test_vectors_in_any_form_are_settings(embedded):
    df, vectors, _ = embedded
    expected = decompose(F, df, covariates="x", settings=vectors)
    array = vectors.align(df.id)
    unnamed = pd.DataFrame(array, df.index)
    numbered = unnamed.add_prefix("clip_")
    for form in (vectors, array, 30 * array + 1, unnamed, numbered):
        assert_same(decompose(F, df, covariates=["x", form]), expected, 1e-6)
    assert_same(decompose(F, df.join(numbered), covariates=["x", *numbered]), expected, 1e-6)
    assert not decompose("y ~ d | g", df, covariates=vectors).warnings


def test_scores_are_settings_and_named_columns_or_flags_are_not(embedded):
    df, _, scores = embedded
    assert_same(decompose(F, df, covariates=scores), decompose(F, df, settings=scores))
    numbers = df[["x", "z"]].to_numpy()
    assert_same(decompose(F, df, covariates=numbers), decompose(F, df, settings=["x", "z"]))
    assert_same(decompose(F, df, annotations=numbers), decompose(F, df, covariates=["x", "z"]))
    assert_same(decompose(F, df, covariates=df[["q"]].to_numpy()), decompose(F, df, covariates="q"))
    declared = decompose(F, df, annotations=scores)
    assert_same(declared, decompose(F, df.join(scores, on="id"), covariates=list(scores)))


def test_nothing_read_off_the_image_can_be_held_fixed(embedded):
    df, vectors, scores = embedded
    for conditions in (scores, vectors):
        with pytest.raises(GapDecompError, match="Give them as settings"):
            decompose(F, df, conditional_on=conditions)


def test_with_no_miss_the_parts_of_the_recall_gap_are_not_known_to_be_zero():
    rng = np.random.default_rng(0)
    g, d = np.arange(200) % 2, np.arange(200) < 80
    df = pd.DataFrame({"g": g, "d": d, "correct": d | (rng.random(200) < 0.8)})
    found = decompose("correct ~ d | g", df, covariates=rng.normal(size=(200, 5))).by_setting()
    wilson = 1.96**2 / (40 + 1.96**2)  # how far below 1 the recall of 40 in 40 may be
    assert (found["estimate"] == 0).all()
    assert (found["conf_low"] < -0.99 * wilson).all() and (found["conf_high"] > 0.99 * wilson).all()


@pytest.mark.parametrize(
    ("images", "shares", "misses"),
    [(300, (0.3, 0.05), (0.08, 0.02)), (150, (0.17, 0.08), (0.1, 0.005))],
)
def test_composition_is_covered_where_an_uncommon_setting_has_few_misses(images, shares, misses):
    truth, covered = -np.subtract(*shares) * np.subtract(*misses), []
    g, d = np.repeat([1, 0], 2 * images), np.resize([0, 1], 4 * images)
    for rng in map(np.random.default_rng, range(80)):
        x = rng.random(len(g)) < np.where(g, *shares)
        hit = rng.random(len(g)) > np.where(d, np.where(x, *misses), 0.3)
        df = pd.DataFrame({"g": g, "d": d, "x": x, "hit": hit})
        row = terms(decompose(F, df, settings="x", focal=1)).loc["composition"]
        covered.append(row["conf_low"] <= truth <= row["conf_high"])
    assert np.mean(covered) >= 0.92


def test_a_mix_that_is_not_shown_names_its_settings(df):
    df = df.assign(outdoors=np.random.default_rng(0).normal(size=len(df)))
    text = " ".join(str(decompose(F, df, settings="outdoors").summary()).split())
    assert "mix of settings could make it" in text
    assert "higher, through 'outdoors'." in text
