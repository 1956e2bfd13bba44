"""Each kind of column has one coding, whichever analysis reads it."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from helpers import assert_same, said, table
from models import needs

import gapdecomp
from gapdecomp import GapDecompError, audit, decompose, embed, mediate, screen

F = "hit ~ d | g"
DF = table().assign(id=np.arange(600))
DF["sex"] = np.where(DF["g"] == 1, "male", "female")
WORDS = DF.assign(d=np.where(DF["d"] == 1, "active", "idle"))  # the class sorts first

ANALYSES = {
    "decompose": lambda df, **k: decompose("hit ~ d | sex", df, covariates="x, place", **k),
    "screen": lambda df, **k: screen(
        df, classes="d", group="sex", outcomes="hit", covariates=["place", "d"], **k
    ),
    "audit": lambda df: audit("hit | sex", df, covariates="place"),
    "mediate": lambda df: mediate("hit ~ sex", df, mediator="d", covariates="place", bootstrap=0),
    "training_sets": lambda df, **k: gapdecomp.training_sets(
        "d | sex", df, features="place", size=100, **k
    ),
}


def assert_alike(first, second):
    pd.testing.assert_frame_equal(first.tidy(), second.tidy(), rtol=0, atol=1e-9)


@pytest.mark.parametrize("name", ANALYSES)
@pytest.mark.parametrize(("one", "zero"), [("Y", "N"), ("t", "f"), ("Yes", "n")])
def test_initials_are_binary(name, one, zero):
    spelt = {1: one, 0: zero}
    data = DF.assign(hit=DF["hit"].map(spelt), d=DF["d"].map(spelt))
    assert_alike(ANALYSES[name](data), ANALYSES[name](DF))


def test_f_is_not_false_beside_m():
    data = DF.assign(g=DF["g"].map({0: "F", 1: "M"}))
    assert "M - F" in said(decompose(F, data))
    with pytest.raises(GapDecompError, match="must hold numbers"):
        audit("g | d", data)


@pytest.mark.parametrize("name", ANALYSES)
def test_spellings_of_a_level_are_merged_with_a_note(name):
    def vary(values):
        return values.mask(DF.index % 5 == 0, values.str.upper() + " ")

    result = ANALYSES[name](DF.assign(sex=vary(DF["sex"]), place=vary(DF["place"])))
    assert_alike(result, ANALYSES[name](DF))
    text = said(result)
    assert "'MALE ' as 'male'" in text
    assert "'FARM ' as 'farm'" in text


def test_the_commonest_spelling_does_not_turn_the_gap_round():
    data = DF.assign(sex=DF["sex"].mask((DF["g"] == 1) & (DF.index % 9 > 0), "Male"))
    assert_same(audit("y | sex", data), audit("y | sex", DF))
    assert_same(audit("y | sex", data, reference="MALE"), audit("y | sex", DF, reference="male"))


@pytest.mark.parametrize("name", ANALYSES)
def test_names_may_be_typed_in_another_case(name):
    ours, plain = ANALYSES[name](DF.rename(columns=str.upper)), ANALYSES[name](DF)
    pd.testing.assert_frame_equal(
        ours.tidy().select_dtypes("number"), plain.tidy().select_dtypes("number")
    )


def test_case_still_tells_two_columns_apart():
    data = DF.assign(Hit=1 - DF["hit"])
    assert audit("Hit | g", data).params.iloc[0] == pytest.approx(
        -audit("hit | g", DF).params.iloc[0]
    )
    with pytest.raises(GapDecompError, match="no column 'HIT'"):
        audit("HIT | g", data)
    with pytest.raises(GapDecompError, match="is the treatment"):
        decompose(F, DF, covariates="D")


@pytest.mark.parametrize("name", ["decompose", "screen", "training_sets"])
def test_a_class_in_two_words(name):
    assert_alike(ANALYSES[name](WORDS, untreated="idle"), ANALYSES[name](DF))
    with pytest.raises(GapDecompError, match="'active'.*untreated="):
        ANALYSES[name](WORDS)
    with pytest.raises(GapDecompError, match="no level 'idel'.*Did you mean 'idle'"):
        ANALYSES[name](WORDS, untreated="idel")


def test_untreated_leaves_blanks_missing_and_refuses_a_third_level():
    blank = WORDS.assign(d=WORDS["d"].mask(DF.index < 10, " "))
    assert_same(decompose(F, blank, untreated="idle"), decompose(F, DF[10:]))
    with pytest.raises(GapDecompError, match="3 levels"):
        gapdecomp.screen(DF, classes="place", group="g", untreated="farm")


def test_screen_takes_a_level_for_each_class():
    options = {"classes": ["d", "q"], "group": "g", "outcomes": "hit"}
    assert_alike(screen(WORDS, untreated={"d": "idle"}, **options), screen(DF, **options))


def test_a_class_in_words_carries_through_training():
    vectors = embed.Embeddings(DF["id"], DF[["x", "z"]].to_numpy())

    def run(df, **given):
        pool, test = df[:400], df[400:]
        sets = gapdecomp.training_sets("d | g", pool, features="q", size=100, **given)
        own = {"sets": {"all": pool}, "formula": "d | g", **given}
        fit = decompose(F, test, covariates="x", **given)
        return (
            gapdecomp.compare_training(sets, vectors, test=test, repeats=2),
            gapdecomp.compare_training(embeddings=vectors, test=test, repeats=2, **own),
            gapdecomp.supplement(fit, train=pool[:100], pool=pool, budget=20)["id"].tolist(),
        )

    words, plain = run(WORDS, untreated="idle"), run(DF)
    assert_alike(words[0], plain[0])
    assert_alike(words[1], plain[1])
    assert words[2] == plain[2] != []


@pytest.mark.parametrize("first", ["male", "female"])
@pytest.mark.parametrize("route", ["polars", "lazy", "arrow", "parquet", "feather"])
def test_a_gap_does_not_depend_on_the_row_order_of_a_categorical(tmp_path, route, first):
    df = DF[["y", "sex"]].sort_values("sex", ascending=first == "female")

    def gap(kind):
        data = pl.DataFrame(df.to_dict("list")).with_columns(pl.col("sex").cast(kind))
        if route in ("parquet", "feather"):
            (data.write_parquet if route == "parquet" else data.write_ipc)(tmp_path / "t")
            data = gapdecomp.read_table(tmp_path / "t")
        return audit("y | sex", data.lazy() if route == "lazy" else data).params.iloc[0]

    truth = df.groupby("sex")["y"].mean().diff()["male"]
    if route == "arrow":
        data = pa.table(
            {"y": df["y"].tolist(), "sex": pa.array(list(df["sex"])).dictionary_encode()}
        )
        assert audit("y | sex", data).params.iloc[0] == pytest.approx(truth)
    else:
        assert gap(pl.Categorical) == pytest.approx(truth)
        assert gap(pl.Enum(["male", "female"])) == pytest.approx(-truth)


@pytest.mark.parametrize(
    "x", [DF["place"], pd.Categorical(DF["person"] % 3)], ids=["text", "codes"]
)
def test_mediate_needs_two_of_three_categories(x):
    data = DF.assign(arm=x)
    reference, _, focal = sorted(set(x))
    with pytest.raises(GapDecompError, match="3 categories.*focal and reference"):
        mediate("y ~ arm", data, mediator="z")
    sides = {"focal": focal, "reference": reference}
    result = mediate("y ~ arm", data, mediator="z", bootstrap=0, interaction=False, **sides)
    pair = data[data["arm"].isin([focal, reference])].assign(one=lambda d: (d["arm"] == focal) * 1)
    assert result.nobs == len(pair)
    assert result.params["direct"] == pytest.approx(
        smf.ols("y ~ one + z", pair).fit().params["one"]
    )


def test_an_ordered_categorical_of_numbers_is_a_number_with_a_note():
    dose = DF["person"] % 3
    options = {"mediator": "z", "bootstrap": 0}
    result = mediate("y ~ dose", DF.assign(dose=pd.Categorical(dose, ordered=True)), **options)
    assert_same(result, mediate("y ~ dose", DF.assign(dose=dose), **options))
    assert "'dose' is categorical, but is read as numbers" in said(result)


STEP = DF["person"] % 6 + 1
DAYS = pd.to_datetime("2020-01-20") + pd.to_timedelta(STEP, "D")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        *(
            (DAYS.dt.strftime(form), "dates or times")
            for form in (
                "%m/%d/%Y",
                "%Y-%m-%d",
                "%d.%m.%y",
                "%d %b %Y",
                "%B %d, %Y",
                "%F %T",
                "9:%d",
            )
        ),
        (DAYS.dt.strftime("%Y:%m:%d %T"), "dates or times"),
        (STEP.map("tensor({}.)".format), "looks numeric"),
        (STEP.map("{}2 years old".format), "unit 'years old'"),
        (DAYS, "dates or times"),
        (DAYS.dt.date, "dates or times"),
        (STEP.map("1{} kg".format), "unit 'kg'"),
        (STEP.map("{}.5cm".format), "unit 'cm'"),
    ],
    ids=lambda _: "",
)
def test_quantities_in_disguise_are_refused_unless_declared_categories(values, message):
    data = DF.assign(v=values)
    for covariates in ("v", "x:v"):
        with pytest.raises(GapDecompError, match=rf"{message}.*C\(v\)"):
            decompose(F, data, covariates=covariates)
    expected = decompose(F, DF.assign(v=STEP), covariates="C(v)")
    assert_same(decompose(F, data, covariates="C(v)"), expected)


@pytest.mark.parametrize(
    "pattern", ["{}0s", "{}0-{}9", "{}th", "site {}", "{}A", "{}80p", "USD {}"]
)
def test_bands_and_ranks_are_categories(pattern):
    data = DF.assign(v=[pattern.format(k, k) for k in STEP])
    expected = decompose(F, DF.assign(v=STEP), covariates="C(v)")
    result = decompose(F, data, covariates="v")
    assert_same(result, expected)
    assert "'v' is fitted as 6 categories" in said(result)


@pytest.mark.parametrize(
    ("term", "message"),
    [("I(x>2)", "comparisons"), ("log(w, 10)", "one argument"), ("poly(x, 2, raw=1)", "options")],
)
def test_what_a_formula_cannot_do_is_named(term, message):
    with pytest.raises(GapDecompError, match=message):
        audit("y | g", DF, covariates=term)


def test_a_column_that_changes_kind_says_so():
    as_text = decompose(F, DF.assign(v=STEP.map("0{}".format)), covariates="v")
    assert "'v' is fitted as a number; C(v)" in said(as_text)
    expected = decompose(F, DF.assign(v=STEP), covariates="C(v)")
    for bare in (pd.Categorical(STEP), pl.Series("v", list(map(str, STEP)), pl.Categorical)):
        result = decompose(F, DF, covariates=bare)
        assert_same(result, expected)
        assert "is fitted as 6 categories" in said(result)


@pytest.mark.parametrize("terms", ["x + x^2", "x + x**2", "x*x", "x:x", ["z", "x^2"]])
def test_a_square_never_vanishes(terms):
    with pytest.raises(GapDecompError, match=r"write I\(x\*\*2\)"):
        audit("y | g", DF, covariates=terms)


def test_a_difference_never_vanishes():
    with pytest.raises(GapDecompError, match=r"write I\(. - z\)"):
        audit("y | g", DF, covariates="x - z")


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("x + I(x^2)", "x + I(x**2)"),
        ("I(2*x^2 + z)", "I(2*x**2 + z)"),
        ("I(1e-3*x + 2.5E+1*z)", "I(0.001*x + 25*z)"),
        ("(x + z)^2", "x * z"),
    ],
)
def test_arithmetic_agrees_with_statsmodels(ours, theirs):
    expected = smf.ols(f"y ~ g + {theirs}", DF).fit().params["g"]
    assert audit("y | g", DF, covariates=ours).params["adjusted_difference"] == pytest.approx(
        expected
    )


def test_a_list_may_hold_flat_arrays_and_tensors():
    expected = decompose(F, DF, covariates=["x", "z"])
    for z in (DF["z"].to_numpy(), DF["z"].tolist(), pl.Series(DF["z"].tolist())):
        assert_same(decompose(F, DF, annotations=["x", z]), expected)
    with pytest.raises(GapDecompError, match="cannot be a dict"):
        decompose(F, DF, covariates={"x": DF["x"]})


def test_a_tensor_may_require_gradients():
    needs("torch")
    import torch

    def tensor(names):
        return torch.tensor(DF[names].to_numpy(), requires_grad=True)

    expected = decompose(F, DF, covariates=["x", "z"], weights="w")
    for covariates in (tensor(["x", "z"]), ["x", tensor("z")]):
        assert_same(decompose(F, DF, annotations=covariates, weights=tensor("w")), expected)
    halved = tensor(["x", "z"]).bfloat16()
    assert embed.Embeddings(DF["id"], halved).vectors.tolist() == halved.tolist()


@pytest.mark.parametrize("offset", [1e8, -1e12])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"covariates": "x", "cluster": "person", "settings": ["kind", "q"]},
        {"covariates": "x", "method": "parametric", "bootstrap": 30},
        {"covariates": "x", "conditional_on": "q"},
    ],
)
def test_an_offset_outcome_keeps_its_errors(offset, options):
    exact = DF.assign(y=(DF["y"] * 64).round() / 64)  # so that adding the offset rounds nothing
    plain = decompose("y ~ d | g", exact, **options)
    moved = decompose("y ~ d | g", exact.assign(y=exact["y"] + offset), **options)
    assert_same(moved, plain)
    shifts = (moved.by_group()["estimate"] - plain.by_group()["estimate"]).round(3)
    assert set(shifts) == {0, offset}
    predictions = moved.fit.predictions()["treated"] - plain.fit.predictions()["treated"]
    np.testing.assert_allclose(predictions, offset, rtol=1e-15)


def test_an_offset_outcome_with_supplied_predictions_and_in_a_screen():
    exact = DF.assign(y=(DF["y"] * 64).round() / 64)
    moved = exact.assign(y=exact["y"] + 1e10)
    nuisance = pd.DataFrame({"propensity": 0.5, "untreated": DF["q"], "treated": 1 + DF["q"]})
    assert_same(
        decompose("y ~ d | g", moved, nuisance=nuisance + np.array([0, 1e10, 1e10])),
        decompose("y ~ d | g", exact, nuisance=nuisance),
    )
    options = {"classes": "d", "group": "g", "outcomes": "y"}
    assert_same(screen(moved, **options), screen(exact, **options))


def test_label_and_label_gap_name_what_they_cannot_take():
    photos = pd.DataFrame({"caption": ["a man cooking", "a dog"], "g": [0, 1]})
    by_id = dict(photos["caption"])
    for call in (
        lambda: gapdecomp.label(photos, {"name": "cooking"}, captions="caption"),
        lambda: gapdecomp.label(photos.to_dict(), "cooking", captions="caption"),
        lambda: gapdecomp.label(photos, "cooking", captions=by_id),
        lambda: gapdecomp.label(photos, "cooking", objects={"caption": 1, "g": 2}),
    ):
        with pytest.raises(GapDecompError, match="not dict"):
            call()
    with pytest.raises(GapDecompError, match="whole table.*not Series"):
        gapdecomp.label_gap(photos["g"], photos, group="g")


@pytest.mark.parametrize("stray", ["male.", "ｍａｌｅ", "Male ;", "male\u200b"])
def test_a_stray_spelling_is_no_third_group(stray):
    row = DF.index == DF["g"].idxmax()
    data = DF.assign(sex=DF["sex"].mask(row, stray), hit=DF["hit"].map({0: "No.", 1: "ｙｅｓ"}))
    result = audit("hit | sex", data)
    assert_same(result, audit("hit | sex", DF))
    assert f"{stray!r} as 'male'" in said(result)


def test_signs_and_leading_points_still_tell_levels_apart():
    grades = np.resize(["A", "A+", "A-", "5", ".5"], len(DF))
    assert audit("y | grade", DF.assign(grade=grades), reference="A").tidy()["group"].nunique() == 4
