"""Every analysis prepares its rows in one way, and so agrees with the others."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, table
from hypothesis import given
from hypothesis import strategies as st

import gapdecomp
from gapdecomp import audit, decompose, mediate
from gapdecomp.errors import UnusedOptionWarning
from gapdecomp.inputs.rows import Group, Variable, prepare

F = "y ~ d | g"


def vectors(df):
    """An image keeps its vector when others are dropped."""
    noise = np.random.default_rng(0).normal(size=(df["id"].max() + 1, 4))[df["id"]]
    return gapdecomp.embed.Embeddings(df["id"], 1 + np.outer(df["d"], [1, 0, 0, 0]) + noise)


def compare_training(df, **options):
    pool = table(seed=1).assign(id=1000 + np.arange(600), person=-1)
    df = df.assign(id=df.index)
    both = vectors(pd.concat([df, pool]))
    return gapdecomp.compare_training(
        {"all": pool}, both, test=df, formula="d | g", repeats=2, **options
    )


ADJUSTING = {
    "decompose": lambda df, **options: decompose(F, df, **options),
    "mediate": lambda df, **options: mediate("y ~ g", df, mediator="d", bootstrap=0, **options),
    "audit": lambda df, **options: audit("y | g", df, **options),
    "screen": lambda df, **options: gapdecomp.screen(
        df, classes="d", group="g", outcomes="y", **options
    ),
    "compare_training": compare_training,
}


def kinds(result):
    return [type(warning) for warning in result.warnings]


@pytest.mark.parametrize("name", ADJUSTING)
def test_covariates_that_share_a_name_are_all_used(df, name):
    run = ADJUSTING[name]
    expected = run(df.assign(square=df.x**2), covariates=["x", "square"])
    for covariates in (
        [df.x**2, "x"],
        ["x", df.x**2],
        [df[["x"]] ** 2, df[["x"]]],
        [df.x**2, "I(x)"],
        ["x", df.x**2, df.x, "x"],
    ):
        assert_same(run(df, covariates=covariates), expected, 1e-7)


@pytest.mark.parametrize("name", ADJUSTING)
@pytest.mark.parametrize("order", [1, -1])
def test_unnamed_series_each_keep_their_missing_values(df, name, order):
    df.loc[3, "x"] = np.nan
    unnamed = [df["x"].rename(None), df["z"].rename(None)][::order]
    result = ADJUSTING[name](df, covariates=unnamed)
    assert result.nobs == len(df) - 1
    assert_same(result, ADJUSTING[name](df.drop(index=3), covariates=["x", "z"]), 1e-7)


@pytest.mark.parametrize("name", ADJUSTING)
def test_an_array_among_names_follows_the_dropped_rows(df, name):
    df.loc[3, "g"] = np.nan
    argument = "covariates" if name in ("mediate", "audit") else "annotations"
    mixed = ADJUSTING[name](df, **{argument: ["x", df[["z", "q"]].to_numpy()]})
    assert_same(mixed, ADJUSTING[name](df.drop(index=3), covariates=["x", "z", "q"]), 1e-7)


@pytest.mark.parametrize("path", ["stores/clipp", "my-store", "../clip", "C:\\stores\\clip"])
def test_a_misspelt_store_is_named_whole(df, path):
    with pytest.raises(gapdecomp.GapDecompError, match="no store") as caught:
        decompose(F, df, covariates=f"x,{path}")
    assert repr(path) in str(caught.value)


def test_a_name_always_means_the_same_values(df):
    named = df.assign(square=df.x**2, x0=df.z)
    held = decompose(F, df, covariates="x", conditional_on=df.x**2)
    assert_same(held, decompose(F, named, covariates="x", conditional_on="square"))
    drivers = decompose(F, named, covariates=[df.x**2, df[["q"]].to_numpy(), "x", "x0"]).drivers()
    assert set(drivers["term"]) == {"x", "x (2)", "x0", "x0 (2)", "(remainder)"}
    unnamed = mediate("y ~ x", df, mediator="d", covariates=df.z.rename(None), bootstrap=0)
    assert_same(unnamed, mediate("y ~ x", df, mediator="d", covariates="z", bootstrap=0))


@pytest.mark.parametrize("name", ADJUSTING)
def test_a_cluster_named_like_a_covariate_keeps_its_missing_values(df, name):
    df["person"] = df["person"].mask(df.index < 4)
    if name == "compare_training":  # which takes only a column's name
        assert compare_training(df, covariates="x", cluster="person").nobs == len(df) - 4
    else:
        assert (
            ADJUSTING[name](df, covariates="x", cluster=df.person.rename("x")).nobs == len(df) - 4
        )


@pytest.mark.parametrize("name", ["decompose", "mediate", "audit", "screen"])
def test_every_analysis_takes_an_id_that_repeats_for_a_cluster(df, name):
    df = df.assign(id=df.person)
    named, unnamed = (ADJUSTING[name](df, **own).tidy() for own in ({"cluster": "id"}, {}))
    pd.testing.assert_frame_equal(named, unnamed)


def test_one_gap_has_one_clustered_error(df):
    df["person"] %= 8
    total = decompose(F, df, cluster="person").tidy().iloc[0]
    audited = audit("y | g", df, covariates="x", cluster="person")
    mediated = mediate("y ~ g", df, mediator="d", cluster="person", bootstrap=0, interaction=False)
    paths = mediated.tidy().set_index("term")
    steps = mediated.steps().set_index("term")
    columns = ["estimate", "std_error", "p_value", "conf_low", "conf_high"]
    for other in (audited.tidy().iloc[0], paths.loc["total"], steps.loc["total"]):
        assert other[columns].tolist() == pytest.approx(total[columns].tolist())
    np.testing.assert_allclose(steps[columns], paths.loc[steps.index, columns])
    assert set(audited.tests["df"].dropna()) == {6}


@pytest.mark.parametrize("name", ["decompose", "audit"])
def test_a_bad_value_in_a_third_group_is_not_read(df, name):
    data = df.assign(g=df.g.mask(df.index == 0, 2), y=df.y.astype(object).mask(df.index == 0, "?"))
    assert_same(ADJUSTING[name](data, focal=1, reference=0), ADJUSTING[name](df.iloc[1:]))


@pytest.mark.parametrize(
    ("name", "options", "ignored"),
    [
        ("decompose", {"clip": 0.1}, "clip"),
        ("decompose", {"repeats": 3, "folds": 4}, "folds and repeats"),
        ("decompose", {"method": "parametric"}, "method"),
        ("decompose", {"covariates": "x", "refit": False}, "refit"),
        ("mediate", {"cluster": "person", "cov_type": "HC3"}, "cov_type"),
    ],
)
def test_an_option_with_no_effect_is_named(df, name, options, ignored):
    with pytest.warns(UnusedOptionWarning, match=f"Ignored {ignored}:"):
        ADJUSTING[name](df, **options)
    assert UnusedOptionWarning not in kinds(decompose(F, df, covariates="x", clip=0.1, repeats=2))


@given(st.integers(0, 1000))
def test_a_pair_of_groups_is_what_naming_them_gives(seed):
    df = table(60, seed)
    df["y"] = df["y"].mask(df["z"] > 1)
    variables = [Variable("y", "number")]
    every = prepare(df, [], group=Group("place", every=True), cluster="person")
    pair = every.pair(0, 2).require(variables)
    named = prepare(df, variables, group=Group("place", "farm", "park"), cluster="person")
    expected = df.dropna(subset="y").query("place != 'home'")
    for rows in (pair, named):
        np.testing.assert_array_equal(rows["y"], expected["y"])
        np.testing.assert_array_equal(rows.group, expected["place"] == "farm")
        np.testing.assert_array_equal(rows.cluster_codes, expected["person"].factorize()[0])
    assert pair.describe() == named.describe()
