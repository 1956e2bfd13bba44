"""Where the linear models are wrong: the search, weighted fits, and the warnings."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, said
from scipy.special import expit
from sklearn.linear_model import Ridge

from gapdecomp import GapDecompError, decompose
from gapdecomp.errors import ModelWarning, OverlapWarning

F = "y ~ d | g"
NAMES = ["x", "z", "a", "b"]
SETTINGS = {
    "step": lambda df: df.x > 10.5,
    "product": lambda df: df.a * df.b,
    "square": lambda df: np.minimum((df.x - 10) ** 2, 4) / 2,
    "linear": lambda df: 0.3 * (df.x - 10) + 0.5 * df.a,
    "none": lambda df: 0 * df.x,
}


def world(kind, n=3000, seed=0):
    """One group has the class more in a setting, the other less, and it does harm there."""
    rng = np.random.default_rng(seed)
    df = pd.DataFrame(rng.integers(2, size=(n, 3)), columns=["g", "a", "b"])
    df = df.assign(x=10 + rng.normal(size=n), z=rng.normal(size=n))
    df["effect"] = -1.0 * SETTINGS[kind](df)
    df["p"] = expit(-0.7 - 1.2 * (2 * df.g - 1) * df.effect)
    df["d"] = 1 * (rng.random(n) < df.p)
    return df.assign(y=df.d * df.effect + rng.normal(size=n))


def truth(kind):
    zero, one = (own.p.cov(own.effect) for _, own in world(kind, 500_000).groupby("g"))
    return one - zero


@pytest.mark.parametrize("kind", ["product", "square"])
def test_the_search_removes_the_bias_of_linear_models(kind):
    df, value = world(kind, 30_000), truth(kind)
    searched, plain = (decompose(F, df, covariates=NAMES, search=on) for on in (True, False))
    assert abs(searched.params["selection"] - value) < 3 * searched.estimates.errors[-1]
    assert abs(plain.params["selection"] - value) > 3 * plain.estimates.errors[-1]


def test_it_seldom_adds_to_models_that_are_right():
    added = [
        decompose(F, world("linear", 1000, seed), covariates=NAMES).added_terms
        for seed in range(60)
    ]
    assert sum(map(bool, added)) <= 6


def test_an_added_term_is_named_and_acts_as_a_covariate():
    df = world("step", 20_000)
    result = decompose(F, df, covariates=NAMES)
    (name,) = result.added_terms
    assert name.startswith("x > ")
    assert float(name.removeprefix("x > ")) == pytest.approx(10.5, abs=0.03)
    assert name in result.summary()
    assert result.drivers().term[0] == name

    df = world("product").assign(id=lambda df: df.index)
    result = decompose(F, df, covariates=NAMES)
    assert result.added_terms == ("a:b",)
    product = (df.a - df.a.mean()) * (df.b - df.b.mean())
    assert_same(result, decompose(F, df, covariates=[*NAMES, product], search=False))


@pytest.mark.parametrize(
    "setting", ["a > 0 and b > 0 and c > 0", "a > 0 or b > 0 or c > 0", "x - y + z > 0.8"]
)
def test_a_step_in_a_sum_gives_the_answer_of_the_true_setting(setting):
    """The class also leans on a covariate that has no part in it."""
    rng = np.random.default_rng(0)
    df = pd.DataFrame(rng.normal(size=(6000, 7)), columns=list("abcwxyz"))
    df[list("abc")] = 1 * (df[list("abc")] > 0)
    names, inside = list(df), 1 * df.eval(setting)
    df["g"] = rng.integers(2, size=6000)
    df["d"] = rng.random(6000) < expit(-0.5 + 1.5 * (2 * df.g - 1) * inside + 0.7 * df.w)
    df["hit"] = rng.random(6000) < 0.9 - 0.5 * df.d * inside
    found = decompose("hit ~ d | g", df, covariates=names)
    told = decompose("hit ~ d | g", df.assign(s=inside), covariates=[*names, "s"], search=False)
    chief = ", ".join(name for name in names if f"{name} " in setting.replace("and", ""))
    assert found.added_terms[0] == f"a step in a sum of {chief}"
    error = told.tidy().set_index("term").std_error["selection"]
    assert found.params["selection"] == pytest.approx(told.params["selection"], abs=error / 2)


def test_it_is_blind_to_units_and_to_noise_covariates():
    df = world("step")
    result = decompose(F, df, covariates=NAMES)
    assert_same(decompose(F, df.assign(x=1e6 * df.x + 3, z=df.z / 1e6), covariates=NAMES), result)
    noise = np.random.default_rng(1).normal(size=(len(df), 60))
    assert decompose(F, df, covariates=[noise, *NAMES]).added_terms[0].startswith("x > 10.")


def test_only_the_default_models_search():
    df = world("step")
    for options in ({"search": False}, {"method": "parametric"}, {"outcome_model": Ridge()}):
        assert decompose(F, df, covariates=NAMES, **options).added_terms == ()
    with pytest.raises(GapDecompError, match="search must be True or False"):
        decompose(F, df, search="no")


def test_a_misfit_that_outlasts_the_search_is_warned_of():
    rng = np.random.default_rng(0)
    df = world("none", 20_000)
    stripes = np.floor(4 * df.x) % 2
    df["d"] = rng.random(len(df)) < 0.2 + 0.5 * stripes
    df["y"] += df.d * stripes
    with pytest.warns(ModelWarning, match="After 8 added terms.*boosted trees"):
        decompose(F, df, covariates="x")


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        (
            lambda df: df.rare == 1,
            r"g=1 has no row with d = 1 among the {share:.0%} of its rows where rare = 1",
        ),
        (lambda df: df.z < -1.2, r"g=1 has no row with d = 1 among .* where .*z"),
    ],
)
def test_a_setting_that_lacks_the_class_is_named(setting, words):
    df = world("none").assign(rare=lambda df: 1 * (df.index % 9 == 0))
    assert "widened" not in decompose(F, df, covariates=[*NAMES, "rare"]).summary()
    df.loc[setting(df) & (df.g == 1), "d"] = 0
    words = words.format(share=setting(df)[df.g == 1].mean())
    assert re.search(f"{words}.*widened", said(decompose(F, df, covariates=[*NAMES, "rare"])))
    if "rare" in words:
        assert "widened" not in decompose(F, df, covariates=[*NAMES, "rare"], trim=0.05).summary()


def test_sampling_on_the_outcome_weights_the_models_or_warns():
    population = world("linear", 200_000)
    chance = np.where(population.d, 0.25, 0.1) * np.where(population.y < 0, 3, 1)
    chosen = np.random.default_rng(1).random(len(chance)) < chance
    df = population.assign(w=1 / chance)[chosen]
    result = decompose(F, df, covariates=NAMES, weights="w")
    assert "depend on d and y" in result.summary()
    row = result.tidy().set_index("term").loc["selection"]
    assert abs(row.estimate - truth("linear")) < 3 * row.std_error
    with pytest.warns(ModelWarning, match="These models ignore the weights"):
        decompose(F, df, covariates=NAMES, weights="w", search=False)
    on_covariates = decompose(F, population.head(5000), covariates=NAMES, weights="x")
    assert "depend on" not in on_covariates.summary()


def test_the_drivers_errors_match_their_spread_over_samples():
    tables = [
        decompose(F, world("linear", 1500, seed), covariates=["x", "a"], search=False).drivers()
        for seed in range(120)
    ]
    by_term = pd.concat(tables).groupby("term")
    ratio = by_term.std_error.mean() / by_term.estimate.std()
    assert ratio[["x", "a"]].between(0.8, 1.25).all()


def test_a_pickle_holds_the_drivers_and_not_the_covariates():
    df = world("linear")
    noise = np.random.default_rng(1).normal(size=(len(df), 60))
    result = decompose(F, df, annotations=["x", noise])
    stored = pickle.dumps(result)
    assert len(stored) < noise.nbytes
    drivers = pickle.loads(stored).drivers()
    pd.testing.assert_frame_equal(drivers, result.drivers())
    assert drivers.std_error[:50].notna().all()
    assert drivers.estimate.sum() == pytest.approx(result.params["selection"])


def test_a_small_level_with_no_class_row_is_named():
    df = world("none").assign(rare=lambda df: 1 * (df.index % 25 == 0))
    df.loc[(df.rare == 1) & (df.g == 1), "d"] = 0
    summary = decompose(F, df, covariates=["rare", "z"]).summary()
    assert re.search("g=1 has no row with d .* where rare = 1", " ".join(summary.sentences))


def test_trimming_most_of_one_group_is_warned_of():
    df = world("none")
    df.loc[(df.g == 1) & (df.a == 1), "d"] = 0
    share = df.a[df.g == 1].mean()
    with pytest.warns(OverlapWarning, match=f"trimming left out 0% of g=0 and {share:.0%} of g=1"):
        decompose(F, df, covariates="a", trim=0.05)
