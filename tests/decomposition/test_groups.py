"""Every group against one reference, and crossed groups wherever a group is taken."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import assert_same, said, shared
from many import World, kitagawa
from matplotlib.figure import Figure
from scipy import stats
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import confint_proportions_2indep

import gapdecomp
from gapdecomp import GapDecompError, audit, decompose, decompose_groups, screen
from gapdecomp.errors import IdentificationError, LimitError

F = "y ~ d | g"
DF = World(3, 4).draw(4000, people=800)
DF["sex"] = np.where(DF["person"] % 3 == 0, "f", "m")
DF["both"] = DF["g"] + " * " + DF["sex"]
LARGEST = DF["g"].value_counts().index[0]
CROSSED = decompose_groups("y ~ d | g * sex", DF, reference=("g01", "m"))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (F, {}),
        (F, {"covariates": "place", "weights": "w", "cluster": "person"}),
        (F, {"covariates": "z", "conditional_on": "place", "trim": 0.1, "repeats": 2}),
        ("y ~ k | g", {"covariates": "place", "bootstrap": 20, "untreated": "c00"}),
    ],
)
def test_each_group_is_its_own_decomposition(formula, options):
    result = decompose_groups(formula, DF, **options)
    assert result.reference == LARGEST
    assert list(result) == sorted(set(DF["g"]) - {LARGEST})
    table = result.tidy(simultaneous=False).set_index("group")
    assert list(table.columns[:-1]) == list(result[next(iter(result))].tidy().columns)
    for group in result:
        alone = decompose(formula, DF, focal=group, reference=LARGEST, **options)
        assert_same(result[group], alone)
        np.testing.assert_allclose(table.loc[group, "conf_low"], alone.tidy()["conf_low"])


def test_the_totals_covariance_and_joint_test_are_a_regressions():
    df = DF.drop(columns="id").sample(frac=1, random_state=0)
    result = decompose_groups(F, df, reference="g00")
    peer = smf.ols("y ~ g", df).fit(cov_type="HC0")
    np.testing.assert_allclose(result.cov_params(), peer.cov_params().iloc[1:, 1:], rtol=1e-9)
    wald = peer.wald_test(np.eye(4)[1:], scalar=True, use_f=False)
    test = result.tests.set_index("term").loc["total"]
    assert (test["statistic"], test["df"]) == (pytest.approx(wald.statistic, rel=1e-9), 3)
    assert test["p_value"] == pytest.approx(wald.pvalue)


def test_with_clusters_the_totals_covariance_is_the_jackknifes():
    def gaps(own):
        means = own.groupby("g")["y"].mean().to_numpy()
        return means[1:] - means[0]

    df = DF.assign(site=DF["id"] % 60)
    changes = np.array([gaps(df[df["site"] != site]) - gaps(df) for site in range(60)])
    result = decompose_groups(F, df, reference="g00", cluster="site")
    np.testing.assert_allclose(result.cov_params(), changes.T @ changes, rtol=1e-9)


def test_the_joint_covariance_is_that_of_stacked_estimates():
    result = decompose_groups(F, DF, covariates="place", cluster="person")
    stacked = gapdecomp.Estimates.stack({group: result[group].estimates for group in result})
    selection = stacked.select([f"{group}: selection" for group in result])
    np.testing.assert_allclose(result.cov_params("selection"), selection.covariance)


def test_simultaneous_intervals_are_dunnetts():
    df = DF.assign(y=np.random.default_rng(0).normal(size=len(DF)))
    found = decompose_groups(F, df, reference="g00").tidy().query("term == 'total'")
    control, *others = (own["y"] for _, own in df.groupby("g"))
    peer = stats.dunnett(*others, control=control, random_state=0)
    # Dunnett pools the variances, which here are equal but for chance.
    np.testing.assert_allclose(found["conf_low"], peer.confidence_interval().low, atol=0.003)
    np.testing.assert_allclose(found["p_adjusted"], peer.pvalue, atol=0.03)


@pytest.mark.parametrize("level", [0.5, 0.8, 0.95])
def test_an_interval_excludes_zero_just_where_the_adjusted_p_is_small(level):
    table = CROSSED.tidy(level=level).query("std_error > 0")
    assert list(table["conf_low"] * table["conf_high"] > 0) == list(table["p_adjusted"] < 1 - level)
    assert (table["p_adjusted"] >= table["p_value"]).all()


def test_a_small_group_with_no_errors_is_no_discovery():
    counts = {"large": (640, 22), "perfect": (22, 0), "poor": (40, 12)}
    df = pd.concat(
        pd.DataFrame({"g": group, "y": np.arange(n) >= wrong, "d": np.arange(n) % 2})
        for group, (n, wrong) in counts.items()
    )
    result = decompose_groups("y ~ C(d) | g", df)
    table = result.tidy().set_index(["term", "group"])
    assert table.loc[("total", "perfect"), "statistic"] > 4
    assert table.loc[("total", "perfect"), "p_value"] > 0.3
    assert (table.loc[[("total", "perfect"), ("effect", "perfect")], "p_adjusted"] > 0.3).all()
    assert table.loc[("total", "poor"), "p_adjusted"] < 0.01
    alone = decompose_groups("y ~ C(d) | g", df[df["g"] != "poor"]).tidy().set_index("term")
    assert alone.loc["total", "conf_low"] < 0
    assert alone.loc["total", "p_adjusted"] > 0.3
    # It is as wide as Newcombe's for that group alone, and need not reach Sidak's level.
    alone, sidak = (
        confint_proportions_2indep(22, 22, 618, 640, "newcomb", alpha=alpha)[0]
        for alpha in (0.05, 1 - 0.95**0.5)
    )
    assert sidak < table.loc[("total", "perfect"), "conf_low"] <= alone


def test_screen_does_not_certify_a_group_with_no_errors_either():
    df = pd.DataFrame({"g": np.repeat(["large", "perfect"], [2000, 100]), "d": np.arange(2100) % 2})
    df["y"] = (df.index // 2 % 40 > 0) | (df["g"] == "perfect")
    assert stats.fisher_exact(pd.crosstab(df["g"], df["y"])).pvalue > 0.1
    assert (screen(df, classes="d", group="g", outcomes="y").tidy()["p_value"].dropna() > 0.1).all()


def test_the_joint_test_of_prevalence_agrees_with_its_intervals():
    rng = np.random.default_rng(0)
    g = rng.integers(14, size=14_000)
    d = rng.random(len(g)) < 0.1 + 0.06 * g
    df = pd.DataFrame({"g": g, "d": d, "y": rng.normal(0.4 * d)})
    result = decompose_groups(F, df, reference=0)
    assert result.tests.set_index("term").loc["prevalence", "p_value"] < 0.01


def test_a_term_that_is_zero_by_construction_is_not_tested():
    assert CROSSED.tests.set_index("term").loc["selection", "df"] == 0
    assert "have d) is zero in every group by construction" in said(CROSSED)


@pytest.mark.parametrize("name", ["g01 * m", "G01*M", "g01, m", ("g01", "m"), ["G01", "M"]])
def test_crossing_equals_a_column_made_by_hand(name):
    by_hand = decompose_groups("y ~ d | both", DF, reference="g01 * m")
    crossed = decompose_groups("y ~ d | g*sex", DF, reference=name)
    pd.testing.assert_frame_equal(crossed.tidy(), by_hand.tidy())
    pair = decompose("y ~ d | g * sex", DF, focal=("g02", "f"), reference=name)
    assert_same(pair, crossed["g02", "f"])


def test_a_row_that_lacks_one_crossed_column_has_no_group():
    df = DF.assign(sex=DF["sex"].where(DF.index >= 30), old=DF["person"] % 2)
    result = decompose_groups("y ~ d | sex * old", df, reference=("m", 1))
    assert list(result) == ["f * old=0", "f * old=1", "m * old=0"]
    assert "Dropped 30 of 4,000 rows" in said(result)
    assert result["m", 0] is result["m * old=0"]


def test_a_column_whose_name_holds_a_star_is_one_column():
    result = decompose_groups("y ~ d | a*b", DF.rename(columns={"g": "a*b"}))
    assert list(result) == list(decompose_groups(F, DF))
    assert len(decompose_groups("y ~ d | `a*b` * sex", DF.rename(columns={"g": "a*b"}))) == 7


def test_a_thin_group_is_listed_and_the_others_go_on():
    df = DF.assign(g=DF["g"].mask((DF.index < 40) & ((DF["d"] == 1) | (DF.index < 9)), "rare"))
    result = decompose_groups(F, df)
    assert list(result.skipped["group"]) == ["rare"]
    assert "without d, and needs 10" in result.skipped["reason"][0]
    assert "rare is left out" in said(result)
    assert result.nobs == (df["g"] != "rare").sum()
    pd.testing.assert_frame_equal(result.tidy(), decompose_groups(F, df[df["g"] != "rare"]).tidy())
    with pytest.raises(GapDecompError, match="rare has no result of its own. It has"):
        result["rare"]
    with pytest.raises(IdentificationError, match="The reference rare is too thin"):
        decompose_groups(F, df, reference="rare")


def test_the_groups_warnings_reach_the_whole_result():
    result = decompose_groups("y ~ d | g", DF.assign(leak=4 * DF.d + DF.z), covariates="leak")
    assert "reveal the class" in said(result)
    assert "Likewise for" in said(result)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: decompose(F, DF), "use decompose_groups"),
        (lambda: decompose("y ~ d | g * sex", DF), "use decompose_groups"),
        (lambda: audit("y | g", DF), "give audit only the reference"),
        (lambda: decompose_groups("y ~ d | g * sx", DF), "no column 'sx'"),
        (lambda: decompose_groups("y ~ d | g * g", DF), "appears twice"),
        (lambda: decompose_groups("y ~ d | g * d", DF), "appears twice"),
        (lambda: decompose_groups("y ~ d | g * sex", DF, covariates="sex"), "'sex' is the group"),
        (lambda: decompose_groups("y ~ d | g * sex", DF, reference="g01"), "one level of each"),
        (lambda: decompose_groups("y ~ d | g * sex", DF, reference=("m", "g01")), "no level 'm'"),
        (lambda: decompose_groups(F, DF[DF["g"] == "g00"]), "needs two levels"),
        (lambda: CROSSED["g01", "m"], "It is the reference"),
        (lambda: screen(DF, classes="d", group="g * d"), "a class other than it"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(GapDecompError, match=message):
        call()


def test_too_many_groups_are_refused():
    with pytest.raises(LimitError, match="Groups in 'many': 101"):
        decompose_groups("y ~ d | many", DF.assign(many=DF["id"] % 101))


def test_rates_cover_every_group_once():
    rates = CROSSED.rates().query("rate == 'recall'").set_index("group")
    expected = DF[DF["d"] == 1].groupby("both")["y"].mean()
    assert sorted(rates.index) == list(expected.index)
    np.testing.assert_allclose(rates["estimate"], expected[rates.index])


def test_the_result_pickles_draws_and_escapes():
    hostile = DF.assign(g=DF["g"].replace({"g02": "<i>$_a"}))
    result = pickle.loads(pickle.dumps(decompose_groups("y ~ d | g * sex", hostile)))
    assert "<i>" not in result.report()
    assert result["<i>$_a", "f"].nobs > 0
    ax = result.plot(Figure().subplots(), kind="total")
    assert len(ax.get_yticklabels()) == 7


def test_screen_takes_crossed_groups():
    options = {"classes": "d", "outcomes": "y", "min_cell": 20}
    by_hand = screen(DF, group="both", reference=DF["both"].value_counts().index[0], **options)
    for group in ("g * sex", ["g", "sex"]):
        pd.testing.assert_frame_equal(screen(DF, group=group, **options).tidy(), by_hand.tidy())


def test_audit_compares_every_crossed_group_with_holms_adjustment():
    df = DF.assign(score=DF["z"] + 0.2 * (DF["g"] == "g02"))
    result = audit("score | g * sex", df, reference=("g00", "m"), covariates="place")
    scores = dict(list(df.groupby("both")["score"]))
    plain = [stats.ttest_ind(scores[g], scores["g00 * m"], equal_var=False).pvalue for g in result]
    holm = multipletests(plain, method="holm")[1]
    np.testing.assert_allclose(result.tidy().query("term == 'difference'")["p_adjusted"], holm)
    verdicts = result.verdicts().query("not adjusted")["verdict"]
    assert list(verdicts.isin(["different", "both"])) == list(holm < 0.05)
    pair = audit("score | g * sex", df, focal="g02, f", reference="g00, m", covariates="place")
    assert_same(result["g02", "f"], pair)
    assert list(audit("score | g", df, reference="g01")) == ["g00", "g02", "g03"]
    assert "g02 * f" in pickle.loads(pickle.dumps(result)).report()


def test_the_command_line_takes_many_classes_and_groups(cli, tmp_path):
    DF.to_csv(tmp_path / "t.csv", index=False)
    common = [tmp_path / "t.csv", "--covariates", "place", "--format", "csv"]
    flags = ["--all-groups", "--reference", "g01,m", "--plot", tmp_path / "p.png"]
    run = cli("decompose", "y ~ k | g * sex", *common, *flags, "--plot-kind", "total")
    expected = decompose_groups("y ~ k | g * sex", DF, covariates="place", reference=("g01", "m"))
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(run.out)), expected.tidy())
    assert (tmp_path / "p.png").stat().st_size > 0
    assert "no --focal" in cli("decompose", F, *common, "--all-groups", "--focal", "g00").err
    audited = cli("audit", "z | g * sex", tmp_path / "t.csv", "--format", "csv").out
    assert pd.read_csv(io.StringIO(audited))["term"].eq("difference").sum() == 7


def test_the_command_line_gives_sensitivity_for_one_group_or_all(cli, tmp_path):
    DF.to_csv(tmp_path / "t.csv", index=False)
    common = ["decompose", F, tmp_path / "t.csv", "--covariates", "place,z", "--reference", "g00"]
    flags = ["--sensitivity", "--cf-y", 0.1, "--benchmark", "place,z", "--plot", tmp_path / "p.svg"]
    every = pd.read_csv(io.StringIO(cli(*common, *flags, "--all-groups", "--format", "csv").out))
    one = decompose(F, DF, covariates="place + z", focal="g02", reference="g00")
    bounds = one.sensitivity(cf_y=0.1)
    found = every[every["group"] == "g02"].drop(columns="group").reset_index(drop=True)
    pd.testing.assert_frame_equal(found, bounds.tidy())
    text = " ".join(cli(*common, *flags, "--focal", "g02").out.split())
    assert said(one) in text
    assert bounds.statement in text
    assert f"g02: {bounds.statement}" in " ".join(cli(*common, *flags, "--all-groups").out.split())
    assert "needs --sensitivity" in cli(*common, "--rho", 0.5).err


def test_clips_gender_errors_on_fairface_by_race_and_age():
    df = pd.read_csv(shared("data/predictions/fairface/clip.csv.gz"))
    df["correct"] = df["pred_race_gender"].str.rpartition("_")[2] == df["gender"]
    result = decompose_groups("correct ~ C(gender) | race * age", df)
    means = df.groupby(df["race"] + " * " + df["age"])["correct"].mean()
    totals = result.tidy().query("term == 'total'").set_index("group")["estimate"]
    np.testing.assert_allclose(totals, means[totals.index] - means[result.reference], atol=1e-12)
    assert len(result) + len(result.skipped) == 62

    by_age = decompose_groups("correct ~ age | race", df, min_cell=2)
    expected = kitagawa(df, "correct", "age", "race", "Black", "White")
    np.testing.assert_allclose(by_age["Black"].params[list(expected)], list(expected.values()))
