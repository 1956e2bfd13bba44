"""What ``decompose`` refuses, and the awkward input that it handles."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, table
from sklearn.linear_model import Ridge
from sklearn.svm import SVC

import gapdecomp
from gapdecomp import GapDecompError, decompose

F = "y ~ d | g"
DF = table()


def first(name, value):
    column = DF[name].astype(object if isinstance(value, str) else float)
    column.iloc[0] = value
    return {name: column}


def predictions(**changes):
    return pd.DataFrame({"propensity": 0.4, "untreated": DF.x, "treated": DF.x} | changes)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"d": DF.d * DF.g}, {}, "g=0 has no rows with d = 1"),
        ({"d": DF.d | DF.g}, {}, "g=1 has no rows with d = 0"),
        ({"w": DF.w * (1 - DF.d * DF.g)}, {"weights": "w"}, "d = 1 and a positive weight"),
        ({"person": DF.person * (1 - DF.g)}, {"cluster": "person"}, "one cluster with d = 1"),
        (first("g", 2), {}, "3 levels.*focal and reference"),
        ({}, {"focal": 7}, "no level 7"),
        ({}, {"focal": 1, "reference": "1"}, "both 1"),
        (first("d", 2), {}, "'d' must be binary.*2"),
        (first("d", -1), {}, "'d' must be binary"),
        (first("w", -1), {"weights": "w"}, "'w' are negative"),
        (first("w", np.nan), {"weights": "w"}, "'w' are missing"),
        (first("w", np.inf), {"weights": "w"}, "'w' has an infinite"),
        (first("y", np.inf), {}, "'y' has an infinite"),
        (first("y", "oops"), {}, "'y' must hold numbers.*'oops'"),
        ({"y": 1}, {}, "constant"),
        ({"y": np.nan}, {}, "Every row has a missing"),
        (first("x", -np.inf), {"covariates": ["x"]}, "'x' has an infinite"),
        (first("x", 1e200), {"covariates": ["x"]}, "too large"),
        (first("x", "n/a?"), {"covariates": ["x"]}, r"looks numeric but has 'n/a\?'"),
        ({}, {"covariates": np.full((600, 2), np.inf)}, "infinite"),
        ({}, {"covariates": np.ones((599, 2))}, "599 rows.*600"),
        ({}, {"covariates": DF[["x"]].iloc[::-1]}, "index of covariates differs"),
        ({}, {"weights": DF.w.iloc[::-1]}, "index of weights differs"),
        ({}, {"covariates": ["x", "y"]}, "'y' is the outcome"),
        ({}, {"covariates": "x + x:d"}, "'d' is the treatment"),
        ({}, {"covariates": DF[["g"]]}, "'g' is the group"),
        ({}, {"annotations": np.c_[DF.x, 3 - 2 * DF.d]}, "'x1' is a copy of the treatment"),
        ({"file": [f"{i}.jpg" for i in range(600)]}, {"covariates": ["file"]}, "looks like an id"),
        ({"row": range(600)}, {"covariates": "C(row)"}, "looks like an id"),
        ({}, {"covariates": ["plaec"]}, "Did you mean 'place'"),
        ({}, {"covariates": "x + plaec"}, "Did you mean 'place'"),
        ({}, {"covariates": "x +"}, "Cannot read the covariates"),
        ({}, {"covariates": "log(x)"}, "infinite or undefined"),
        ({}, {"covariates": "__import__(os)"}, "not among the functions"),
        ({}, {"covariates": "I(9**9**9)"}, "only a column"),
        ({}, {"covariates": "*".join(["x", "z"] * 20)}, "limit"),
        ({}, {"bootstrap": True}, "number of draws"),
        ({}, {"bootstrap": 10**9}, "limit"),
        ({}, {"interval": "bca"}, "needs draws"),
        ({}, {"trim": 0.6}, "trim"),
        ({}, {"rng": -1}, "rng"),
        ({}, {"refit": "exact"}, "refit must be"),
        (
            {},
            {"method": "parametric", "outcome_model": Ridge()},
            "outcome_model cannot be combined",
        ),
        ({}, {"covariates": "x", "propensity_model": SVC()}, "predict_proba"),
        ({}, {"nuisance": predictions(), "refit": True}, "refit cannot be combined"),
        ({}, {"nuisance": predictions(propensity=1.2)}, "between 0 and 1"),
        ({}, {"nuisance": predictions().head(9)}, "9 rows"),
        ({}, {"nuisance": predictions().drop(columns="treated")}, "no column 'treated'"),
        ({"x": DF.d + DF.w / 9}, {"covariates": "x", "method": "parametric"}, "separat"),
        (
            {"q": DF.g + DF.w / 9},
            {"covariates": "x", "conditional_on": "q"},
            "separate the two groups",
        ),
        ({"q": DF.q * (1 - DF.d)}, {"covariates": ["q"], "method": "parametric"}, "separat"),
    ],
)
def test_refusals_name_their_cause(changes, options, message):
    with pytest.raises(GapDecompError, match=message):
        decompose(F, DF.assign(**changes), **options)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ d",
        "y | g",
        "~ d | g",
        "y ~ d |",
        "y ~ d + x | g",
        "y | d ~ g",
        "y ~ d | g | q",
        "y ~ `d | g",
        "y ~ d | d",
        "log(y) ~ d | g",
        "",
    ],
)
def test_malformed_formulas(formula):
    with pytest.raises(gapdecomp.errors.FormulaError, match=r"outcome ~ treatment \| group"):
        decompose(formula, DF)


def test_awkward_column_names():
    names = {"y": "top-1 acc. (%)", "d": "料理[a]", "g": "sex|लिंग", "x": "x.1 + b", "z": "class"}
    renamed, expected = DF.rename(columns=names), decompose(F, DF, covariates="x + z")
    for covariates in (["x.1 + b", "class"], "`x.1 + b` + class"):
        assert_same(
            decompose("top-1 acc. (%) ~ 料理[a] | `sex|लिंग`", renamed, covariates=covariates),
            expected,
        )


def test_missing_rows_are_dropped_under_one_mask():
    holes = DF.assign(
        y=DF.y.mask(DF.index < 3),
        place=DF.place.mask(DF.index == 5, " "),
        g=DF.g.mask(DF.index == 2),
    )
    array = np.c_[DF.x.mask(DF.index == 7)]
    with pytest.warns(gapdecomp.errors.DroppedRowsWarning, match="Dropped 5 of 600"):
        result = decompose(F, holes, covariates="place", annotations=array)
    assert_same(result, decompose(F, DF.drop([0, 1, 2, 5, 7]), covariates=["place", "x"]))
    assert "595 used of 600 (5 dropped)" in result.summary()


def test_other_groups_are_set_aside():
    three = DF.assign(g=DF.g.mask(DF.index < 50, 2))
    result = decompose(F, three, covariates="x", focal=0, reference=1)
    assert_same(result, decompose(F, DF.iloc[50:], covariates="x", reference=1))
    assert "50 in other groups" in result.summary()
    assert "inferred" not in result.summary()


def test_categorical_order_sets_the_direction():
    ordered = DF.assign(g=pd.Categorical(DF.g, categories=[1, 5, 0]))
    assert decompose(F, ordered).params["total"] == pytest.approx(-decompose(F, DF).params["total"])


@pytest.mark.parametrize("method", ["crossfit", "parametric"])
def test_redundant_covariates_are_dropped_and_named(method):
    wide = DF.assign(one=0.1, both=DF.x - 2 * DF.z + DF.g)
    with pytest.warns(gapdecomp.errors.DroppedCovariatesWarning) as caught:
        result = decompose(F, wide, covariates=["x", "one", "z", "both"], method=method)
    assert [str(w.message) for w in caught] == [
        "Dropped constant covariates: 'one'.",
        "Dropped collinear covariates: 'both'.",
    ]
    assert_same(result, decompose(F, DF, covariates=["x", "z"], method=method))


def test_a_category_missing_from_a_fold():
    df = DF.assign(id=DF.index)
    moved = df.assign(place=df.place.mask(df.index == 0, "moon"))
    rare, usual = (decompose(F, own, covariates=["x", "place"]) for own in (moved, df))
    assert (abs(rare.params - usual.params) < usual.tidy()["std_error"].to_numpy() / 2).all()


def test_more_covariates_than_rows():
    wide = np.random.default_rng(0).normal(size=(100, 400))
    result = decompose(F, DF.head(100), annotations=wide)
    assert np.isfinite(result.tidy().iloc[:, 1:]).all().all()
    assert len(result.drivers()) == 401
    with pytest.raises(GapDecompError, match="402 coefficients"):
        decompose(F, DF.head(100), annotations=wide, method="parametric")


def test_perfect_separation_warns_under_the_default():
    with pytest.warns(gapdecomp.errors.OverlapWarning, match="reveal the class"):
        result = decompose(F, DF.assign(x=DF.d + DF.w / 9), covariates="x")
    assert np.isfinite(result.params).all()


def thin(treated):
    rows = DF.query("g == 0 and d == 1").index
    return DF.drop(rows[treated:])


def test_failed_replicates_are_counted():
    with pytest.warns(gapdecomp.errors.BootstrapWarning, match="of 1,000"):
        result = decompose(F, thin(4), bootstrap=1000)
    assert 1000 - len(result.draws) == pytest.approx(1000 * np.exp(-4), abs=15)
    with pytest.raises(GapDecompError, match="more than the 10% allowed"):
        decompose(F, thin(2), covariates="x", bootstrap=500)


def test_a_rare_class_is_not_taken_for_a_revealed_one():
    rare = thin(4)
    result = decompose(F, rare.assign(x=rare.x + 6 * rare.d * (1 - rare.g)), covariates="x")
    assert not result.warnings


def test_both_encodings_of_an_accent_are_one_level():
    def spelt(values):
        return values.mask((values == "caf\u00e9") & (DF.index % 2 == 0), "cafe\u0301")

    clean = DF.assign(
        g=DF.g.map({0: "bar", 1: "caf\u00e9"}), place=DF.place.replace("home", "caf\u00e9")
    )
    mixed = clean.assign(g=spelt(clean.g), place=spelt(clean.place))
    assert_same(decompose(F, mixed, covariates="place"), decompose(F, clean, covariates="place"))
