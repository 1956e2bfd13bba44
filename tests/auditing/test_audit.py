"""The audit against statsmodels, scipy and the published Met figures."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import REFERENCE, shared, table
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.proportion import confint_proportions_2indep

from gapdecomp import GapDecompError, audit
from gapdecomp.inference.rates import rate_gap
from gapdecomp.inputs.rows import Group, prepare

TOST = pd.read_csv(REFERENCE / "jobs_tost_results.csv").query("test.str.startswith('ttost_ind')")


@pytest.mark.parametrize("case", list(TOST.itertuples()), ids=lambda case: str(case.Index))
def test_tost_equals_statsmodels(case):
    data = pd.read_csv(shared("reference/jobs.csv")).head(case.first_n_rows)
    result = audit(
        "depress2 | treat",
        data,
        margin=(case.low, case.upp),
        equal_var=case.test.endswith("pooled"),
    )
    ours = result.tests.loc["tost"]
    statistic = case.stat_lower if case.p_lower > case.p_upper else case.stat_upper
    assert abs(case.p_lower - case.p_upper) > 1e-5  # so that taking the wrong one would show
    assert [
        result.params["difference"],
        ours.p_value,
        ours.p_lower,
        ours.p_upper,
        ours.df,
        ours.statistic,
    ] == pytest.approx(
        [case.difference, case.p_value, case.p_lower, case.p_upper, case.df, statistic], abs=1e-10
    )


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("clip", [-0.0035, -0.0067, 0.1829, 0.0220, 0.0042]),
        ("openclip", [0.0237, 0.0171, 0.1224, 0.0143, 0.0025]),
    ],
)
def test_the_met_audit(name, expected):
    data, formula = (
        pd.read_csv(shared(f"data/met/{name}_scores.csv")),
        "mean_value_score | inferred_gender",
    )
    groups = {"focal": "male", "reference": "female"}
    result = audit(
        formula, data, covariates=["medium_category", "century", "aspect_ratio"], **groups
    )
    wider = audit(formula, data, margin_sd=0.3, **groups)
    ours = [
        *result.by_group()["mean"],
        *result.tests["p_value"][["mann_whitney", "tost"]],
        wider.tests["p_value"]["tost"],
    ]
    assert result.by_group()["n"].tolist() == [534, 209]
    assert np.round(ours, 4).tolist() == expected
    assert result.verdict == "equivalent"
    if name == "clip":
        assert round(result.params["adjusted_difference"], 4) == 0.0037
        assert np.round(
            [result.tests["p_value"]["adjusted_t"], result.verdicts()["r_squared"][1]], 3
        ).tolist() == [0.202, 0.018]
        assert "too coarse" in result.summary()


def test_the_terms_equal_scipy_and_statsmodels(df):
    result, one, zero = audit("y | g", df, covariates="x + place"), df.y[df.g == 1], df.y[df.g == 0]
    welch, tidy = stats.ttest_ind(one, zero, equal_var=False), result.tidy().set_index("term")
    assert tidy.loc["difference", ["conf_low", "conf_high", "p_value"]].tolist() == pytest.approx(
        [*welch.confidence_interval(), welch.pvalue]
    )
    assert result.params["cohens_d"] == pytest.approx(
        stats.ttest_ind(one, zero).statistic * np.sqrt(1 / len(one) + 1 / len(zero))
    )
    assert result.tests["rank_biserial"]["mann_whitney"] == pytest.approx(
        np.sign(np.subtract.outer(one.to_numpy(), zero.to_numpy())).mean()
    )
    theirs = smf.ols("y ~ g + x + place", df).fit(cov_type="HC3")
    assert tidy.loc["adjusted_difference"].iloc[:2].tolist() == pytest.approx(
        [theirs.params.g, theirs.bse.g]
    )


@pytest.mark.parametrize("absorb", [["person"], ["person", "place"]])
def test_absorbed_effects_equal_dummies(df, absorb):
    result = audit(
        "y | g", df.assign(level=df.person % 3), covariates=["x", "level"], absorb=absorb
    )
    theirs = smf.ols("y ~ g + x + " + " + ".join(f"C({name})" for name in absorb), df).fit(
        cov_type="HC1"
    )
    assert [*result.tidy().iloc[2, 1:3], result.verdicts()["r_squared"][1]] == pytest.approx(
        [theirs.params.g, theirs.bse.g, theirs.rsquared]
    )
    with pytest.raises(GapDecompError, match="determine the group"):
        audit("y | g", df.assign(g=df.person % 2), absorb=absorb)


def test_a_category_of_one_row_leaves_hc3_errors_as_they_are(df):
    lone = audit("y | g", df.assign(place=df.place.mask(df.index == 0, "moon")), covariates="place")
    np.testing.assert_allclose(
        lone.tidy().iloc[2, 1:3].tolist(),
        audit("y | g", df.iloc[1:], covariates="place").tidy().iloc[2, 1:3].tolist(),
    )


def test_clusters_stop_copies_from_counting_as_evidence(df):
    once = audit("z | g", df, covariates="x").tests["p_value"]
    copied = audit(
        "z | g", pd.concat([df] * 5).reset_index(), covariates="x", cluster="index"
    ).tests["p_value"]
    np.testing.assert_allclose(stats.norm.isf(copied), stats.norm.isf(once), atol=0.05)


def test_a_group_of_few_rows_or_clusters_sets_the_degrees_of_freedom():
    df = table(2000).assign(site=lambda df: df.index // 25)
    clustered = audit("y | g", df.assign(g=df.site < 3), covariates="z", cluster="site")
    assert clustered.estimates.dfs.tolist() == [2, 2, 2]
    few = audit("y | g", df.assign(g=df.index < 8), covariates="z")
    assert few.tests["df"]["adjusted_t"] == 7
    assert not few.diagnosed + clustered.diagnosed


def test_bootstrap_errors_agree_with_analytic_ones():
    df = table(2000)
    analytic, drawn = (audit("y + z | d", df, covariates="x", bootstrap=b) for b in (0, 2000))
    np.testing.assert_allclose(drawn.tidy()["std_error"], analytic.tidy()["std_error"], rtol=0.07)
    np.testing.assert_allclose(drawn.draws.mean(), analytic.params, atol=0.01)


@pytest.mark.parametrize("cluster", [None, "person"])
def test_the_draws_do_not_depend_on_the_order_of_the_rows(df, cluster):
    shuffled = df.sample(frac=1, random_state=0).reset_index(drop=True)
    options = {"covariates": "place", "cluster": cluster, "bootstrap": 20}
    np.testing.assert_allclose(*(audit("hit | g", own, **options).draws for own in (df, shuffled)))


def test_the_summary_opens_with_each_gap_and_its_verdict(df):
    result = audit("y + z | g", df, covariates="x")
    gaps = result.params.filter(like="difference")
    sentences = [one for one in result.summary().sentences if one.startswith("The ")]
    for said, gap, verdict in zip(sentences, gaps, result.verdicts().verdict, strict=True):
        assert f"is {gap:+.3g} (95% interval" in said
        assert f"(verdict: {verdict})" in said


def test_a_bootstrap_allows_for_the_fixed_effects_that_were_fitted():
    df = table(1000).assign(pair=lambda df: df.index // 2)
    analytic, drawn = (audit("y | g", df, absorb="pair", bootstrap=b).tidy() for b in (0, 2000))
    assert drawn["std_error"][2] == pytest.approx(analytic["std_error"][2], rel=0.07)


@settings(max_examples=10)
@given(st.integers(0, 1000), st.sampled_from(["y | g", "hit | g"]))
def test_the_smallest_margin_is_where_the_tost_just_passes(seed, formula):
    df = table(50, seed)
    smallest = audit(formula, df).verdicts()["smallest_margin"][0]
    assert audit(formula, df, margin=smallest).tests["p_value"]["tost"] == pytest.approx(0.05)


@pytest.mark.parametrize("cluster", [None, "person"])
def test_a_score_of_0_and_1_has_the_gap_between_rates(df, cluster):
    rows = prepare(df, [], group=Group("g"), cluster=cluster)
    recall = rate_gap(rows, df.hit.to_numpy(float), df.d.to_numpy() == 1, "difference").tidy()
    result = audit("hit | g", df[df.d == 1], covariates="x", cluster=cluster)
    pd.testing.assert_frame_equal(result.tidy().head(1), recall, rtol=1e-12)
    assert result.tests["p_value"]["welch"] == pytest.approx(recall["p_value"][0])
    assert audit("hit | g", df, equal_var=True).warnings[0].code == "unused_options"


def test_a_small_group_with_no_mistakes_is_not_known_exactly():
    df = table(2020).assign(g=lambda df: df.index < 20)
    df["hit"] = (df.index % 25 > 0) | df.g
    result = audit("hit | g", df, covariates="x", margin=0.05)
    low, _ = confint_proportions_2indep(20, 20, df.hit[20:].sum(), 2000, "newcomb")
    lows = result.conf_int()["conf_low"][["difference", "adjusted_difference"]]
    assert lows.tolist() == pytest.approx([low, low], abs=0.005)
    assert (result.tidy()["p_value"] > 0.2).all()
    assert result.verdicts()["verdict"].tolist() == ["inconclusive"] * 2
    assert audit("hit | g", df, bootstrap=400).conf_int().iloc[0, 0] == pytest.approx(low, abs=0.03)


@pytest.mark.parametrize(
    ("n", "shift", "verdict"),
    [
        (20, 0, "inconclusive"),
        (2000, 0, "equivalent"),
        (2000, 0.1, "both"),
        (2000, 0.5, "different"),
    ],
)
def test_verdicts(n, shift, verdict):
    z = stats.norm.ppf((np.arange(n) + 0.5) / n)
    assert (
        audit("s | g", pd.DataFrame({"s": np.r_[z, z + shift], "g": [0] * n + [1] * n})).verdict
        == verdict
    )


def test_several_scores_get_holms_adjustment(df, cli, tmp_path):
    df.to_csv(tmp_path / "t.csv")
    run = cli(
        "audit", "y + z | g", tmp_path / "t.csv", "--format", "json", "--plot", tmp_path / "p.svg"
    )
    welch = pd.DataFrame(json.loads(run.out)["tables"]["Tests"]).query("test == 'welch'")
    np.testing.assert_allclose(welch["p_adjusted"], welch["p_value"] * [2, 1])


def test_unlabelled_rows_constant_scores_and_a_group_of_one(df):
    result = audit("y | g", df.assign(g=df.g.mask(df.y > 2)), covariates=["place"])
    assert f"{(df.y > 2).sum()} rows ({(df.y > 2).mean():.1%}) have no g" in result.summary()
    assert result.unlabelled().iloc[0, 2:4].tolist() == pytest.approx(
        [df.y[df.y > 2].mean(), df.y[df.y <= 2].mean()]
    )
    for data, options, message in (
        (df.assign(y=3), {}, "constant"),
        (df.assign(g=df.index == 0), {}, "has 1 row"),
        (df, {"margin": 1, "margin_sd": 1}, "not both"),
        (df, {"margin": -1}, "margin"),
    ):
        with pytest.raises(GapDecompError, match=message):
            audit("y | g", data, **options)
