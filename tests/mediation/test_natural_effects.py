"""Natural effects against statsmodels' Mediation, a naive oracle and refits."""

import inspect
import itertools
import json
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from helpers import assert_same, said, shared, table
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit
from sites import drawn_counts
from statsmodels.stats.mediation import Mediation

import gapdecomp
from gapdecomp import GapDecompError, mediate

BOTH = {"interaction": True, "link": "logit"}
ONE_SLOPE = {"interaction": False, "link": "logit"}
THEIR_NAMES = {
    "indirect_pure": "ACME_ctrl",
    "indirect_total": "ACME_tx",
    "direct_pure": "ADE_ctrl",
    "direct_total": "ADE_tx",
    "indirect": "ACME_avg",
    "direct": "ADE_avg",
    "total": "total_effect",
}
EFFECTS = list(THEIR_NAMES)
# The outcome, x, the mediators, and the options.
MODELS = pytest.mark.parametrize(
    ("y", "x", "mediators", "options"),
    [
        ("y", "g", ["x"], {"interaction": True}),
        ("y", "g", ["d", "x"], {"interaction": True}),
        ("hit", "d", ["x"], ONE_SLOPE),
        ("hit", "g", ["d"], BOTH),
        ("hit", "d", ["x", "near_x"], BOTH),
        ("hit", "x", ["near_x"], {**BOTH, "x_values": (1.0, -0.5)}),
    ],
)


def sample(n=200, seed=0):
    df = table(n, seed).assign(id=range(n))
    return df.assign(near_x=0.6 * df.x + np.random.default_rng(seed + 1).normal(size=n))


def regression(matrix, response, weights, logit):
    family = sm.families.Binomial() if logit else sm.families.Gaussian()
    return sm.GLM(response, matrix, family, var_weights=weights).fit(tol=1e-13)


def oracle(df, y, x, mediators, options, weights, covariates=("z",)):
    """The mediation formula, by statsmodels' fits and a sum over the mediators' values."""
    ones = np.ones(len(df))
    controls = df[list(covariates)].to_numpy()
    logit = options.get("link") == "logit"

    def columns(at, values=()):
        products = [at * value for value in values] if options.get("interaction") else []
        return np.column_stack([ones, controls, at * ones, *values, *products])

    pairs = [m for m in mediators if df[m].nunique() == 2]
    normal = [m for m in mediators if m not in pairs]
    fits = {m: regression(columns(df[x]), df[m], weights, m in pairs) for m in mediators}
    outcome = regression(columns(df[x], [df[m] for m in pairs + normal]), df[y], weights, logit)
    above = df[x] > df[x].mean()
    distance = df[x][above].mean() - df[x][~above].mean()

    def moved(m, source):
        errors = fits[m].resid_response
        high, low = (np.average(errors[own] ** 2, weights=weights[own]) for own in (above, ~above))
        growth = np.sqrt(high / low) ** ((source - df[x]) / distance) if logit else 0
        return fits[m].predict(columns(source)) + errors * growth

    def mean(at, source):
        total = 0
        for levels in itertools.product((0, 1), repeat=len(pairs)):
            chances = [
                stats.bernoulli.pmf(v, fits[m].predict(columns(source)))
                for m, v in zip(pairs, levels, strict=True)
            ]
            values = [v * ones for v in levels] + [moved(m, source) for m in normal]
            linear = columns(at, values) @ np.asarray(outcome.params)
            total += np.prod(chances, axis=0) * (expit(linear) if logit else linear)
        return np.average(total, weights=weights)

    ends = options.get("x_values", (0, 1))
    neither, only_m, only_x, both = (mean(at, source) for at in ends for source in ends)
    indirect = [only_m - neither, both - only_x]
    direct = [only_x - neither, both - only_m]
    return np.array([*indirect, *direct, np.mean(indirect), np.mean(direct), both - neither])


@MODELS
def test_estimates_and_draws_equal_the_oracle(y, x, mediators, options):
    df = sample()
    result = mediate(
        f"{y} ~ {x}", df, mediator=mediators, covariates="z", weights="w", bootstrap=8, **options
    )
    expected = oracle(df, y, x, mediators, options, df.w.to_numpy())
    np.testing.assert_allclose(result.params[EFFECTS], expected, atol=1e-7)
    assert result.params["proportion_mediated"] == pytest.approx(expected[4] / expected[6], 1e-5)
    counts = drawn_counts(df)[0]
    expected = oracle(df, y, x, mediators, options, df.w.to_numpy() * np.maximum(counts, 1e-14))
    np.testing.assert_allclose(result.draws.loc[0, EFFECTS], expected, atol=1e-6)


def agrees_with_statsmodels(df, y, x, m, covariates, options, repeats=100):
    """Their estimate is a mean of simulations, so its error is known. Ours has none."""
    ours = mediate(f"{y} ~ {x}", df, mediator=m, covariates=covariates, bootstrap=0, **options)
    binomial = {"family": sm.families.Binomial()}
    rest = " + ".join(covariates)
    joined = "*" if options.get("interaction") else "+"
    outcome = smf.glm(
        f"{y} ~ {x} {joined} {m} + {rest}", df, **binomial if "link" in options else {}
    )
    mediator = smf.glm(f"{m} ~ {x} + {rest}", df, **binomial if df[m].nunique() == 2 else {})
    peer = Mediation(outcome, mediator, x, m)

    # statsmodels parses both formulas again for each simulation. These give the same matrices.
    def matrix(model, values):
        parts = [name.split(":") for name in model.exog_names]
        known = {"Intercept": 1.0, **{name: df[name].to_numpy() for name in covariates}, **values}
        columns = [np.prod([known[part] * np.ones(len(df)) for part in p], axis=0) for p in parts]
        return np.column_stack(columns)

    np.testing.assert_array_equal(matrix(outcome, {x: df[x], m: df[m]}), outcome.exog)
    peer._get_mediator_exog = lambda exposure: matrix(mediator, {x: exposure})
    peer._get_outcome_exog = lambda exposure, value: matrix(outcome, {x: exposure, m: value})
    np.random.seed(0)  # noqa: NPY002 (statsmodels before 0.15 draws from the global state)
    seed = {"rng": 0} if "rng" in inspect.signature(peer.fit).parameters else {}
    as_published = peer.fit(n_rep=repeats, **seed)
    # Without their draws of the coefficients only the mediator is simulated: a far finer test.
    peer._simulate_params = lambda result, *_: result.params
    # But they take a continuous mediator to be normal, which under a logit that test would notice.
    finer = [] if "link" in options and df[m].nunique() > 2 else [peer.fit(n_rep=repeats, **seed)]
    for theirs in (as_published, *finer):
        for term, name in THEIR_NAMES.items():
            draws = getattr(theirs, name)
            error = draws.std() / np.sqrt(repeats)
            assert ours.params[term] == pytest.approx(draws.mean(), abs=4 * error + 1e-8)


@pytest.mark.parametrize(
    ("mediator", "options"),
    [("job_seek", {"interaction": True}), ("job_seek", ONE_SLOPE), ("job_dich", BOTH)],
)
def test_jobs_agrees_with_statsmodels(mediator, options):
    jobs = pd.read_csv(shared("reference/jobs.csv"))
    y = "work" if "link" in options else "depress2"
    agrees_with_statsmodels(jobs, y, "treat", mediator, ["econ_hard", "sex", "age"], options)


@MODELS
def test_influence_values_are_the_derivatives_by_each_rows_weight(y, x, mediators, options):
    df = sample()

    def fit(weights):
        arguments = {"mediator": mediators, "covariates": "z", "bootstrap": 0, **options}
        arguments["cov_type"] = "HC0"
        return mediate(f"{y} ~ {x}", df.assign(w=weights), weights="w", **arguments).estimates

    direction = np.random.default_rng(0).normal(size=len(df))
    up, down = (fit(df.w * (1 + step * direction)).values for step in (1e-4, -1e-4))
    found = fit(df.w).influence.values @ direction
    np.testing.assert_allclose(found, (up - down) / 2e-4, rtol=1e-4, atol=1e-7)


def test_clustered_errors_are_near_those_of_refitting_without_each_cluster():
    df = sample(600).assign(person=lambda df: df.person % 25)
    options = {"mediator": "x", "covariates": "z", "bootstrap": 0, **BOTH}
    result = mediate("hit ~ d", df, cluster="person", **options)
    without = [mediate("hit ~ d", df[df.person != k], **options).params for k in range(25)]
    expected = np.sqrt(((pd.DataFrame(without) - result.params) ** 2).sum())
    np.testing.assert_allclose(result.estimates.errors, expected, rtol=0.03)


@pytest.mark.parametrize(
    ("y", "link", "cov_type"), [("hit", "logit", "HC0"), ("y", "identity", "HC3")]
)
def test_steps_equal_statsmodels(y, link, cov_type):
    df = sample().assign(x=lambda df: 3 * df.x + 10, near_x=lambda df: df.near_x - 4)
    df["d"] = df.d if link == "logit" else 2 * df.d + 1
    m = "d" if link == "identity" else "near_x"
    steps = mediate(
        f"{y} ~ x",
        df,
        mediator=m,
        interaction=True,
        link=link,
        x_values=(8, 12),
        cov_type=cov_type,
        bootstrap=0,
    ).steps()
    model = smf.logit if link == "logit" else smf.ols
    theirs = model(f"{y} ~ x * {m}", df).fit(cov_type=cov_type)
    ours = steps.query("step == 3").set_index("term")
    np.testing.assert_allclose(ours.estimate, theirs.params[ours.index], rtol=1e-6)
    np.testing.assert_allclose(ours.std_error, theirs.bse[ours.index], rtol=1e-6)
    first = smf.ols("near_x ~ x", df) if link == "logit" else smf.logit("I(1 * (d > 1)) ~ x", df)
    assert steps.estimate[0] == pytest.approx(first.fit().params["x"])


@settings(max_examples=10)
@given(st.integers(0, 1000), st.floats(-5, 5), st.sampled_from(["identity", "logit"]))
def test_parts_add_up_units_do_not_matter_and_reversing_x_swaps_versions(seed, power, link):
    df = table(150, seed)
    options = {"mediator": "x", "interaction": True, "link": link, "bootstrap": 0}
    one = mediate("hit ~ d", df, **options).params
    back = mediate("hit ~ d", df.assign(x=df.x * 10**power + 7), focal=0, **options).params
    assert one["direct_pure"] + one["indirect_total"] == pytest.approx(one["total"])
    assert one["direct"] + one["indirect"] == pytest.approx(one["total"])
    np.testing.assert_allclose(
        one[["direct_pure", "indirect_pure"]], -back[["direct_total", "indirect_total"]], atol=1e-7
    )


def test_a_saturated_model_gives_the_raw_gap_so_subtraction_cancels_it(df):
    df["id"] = df.index
    natural = mediate("hit ~ g", df, mediator="d", bootstrap=0, cov_type="HC0", **BOTH)
    linear = mediate("hit ~ g", df, mediator="d", bootstrap=0, cov_type="HC0")
    difference = (natural.estimates - linear.estimates).tidy().set_index("term")
    assert difference.loc[["a", "total"], ["estimate", "std_error"]].abs().max(axis=None) < 1e-8
    assert 0 < difference.std_error["direct"] < linear.tidy().set_index("term").std_error["direct"]


def test_each_mediators_part_is_its_change_times_its_average_slope(df):
    result = mediate("y ~ g", df, mediator=["d", "x"], interaction=True, bootstrap=0)
    slopes = smf.ols("y ~ g * (d + x)", df).fit().params
    for m in ("d", "x"):
        change = df.groupby("g")[m].mean().diff()[1]
        assert result.params[[f"a[{m}]", f"indirect[{m}]"]].tolist() == pytest.approx(
            [change, change * (slopes[m] + slopes[f"g:{m}"] / 2)]
        )


def test_the_two_values_of_x_are_stated(df):
    options = {"mediator": "d", "interaction": True, "bootstrap": 0}
    df["x"] += 20 - df.x.mean()
    default = mediate("y ~ x", df, **options)
    assert "x from 19.5 to 20.5 (one unit around its mean" in said(default)
    assert_same(default, mediate("y ~ x", df, x_values=(19.5, 20.5), **options))
    with pytest.warns(gapdecomp.errors.OverlapWarning, match="comparing 0 with 1 extrapolates"):
        mediate("y ~ x", df, x_values=(0, 1), **options)
    named = mediate("y ~ place", df, focal="farm", reference="park", **options)
    assert "The change in y as place goes from park to farm is" in said(named)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ g", {"link": "logit"}, "needs an outcome of 0 and 1, but 'y'"),
        ("hit ~ g", {"link": "probit"}, "link must be one of"),
        ("hit ~ g", {"interaction": "no"}, "True or False"),
        ("hit ~ g", {**BOTH, "mediator": ["x", "d"]}, "binary mediator 'd' must be the only one"),
        ("hit ~ g", {**BOTH, "cov_type": "nonrobust"}, "is for Baron and Kenny"),
        ("hit ~ g", {**BOTH, "x_values": (0, 1)}, "'g' has two here"),
        ("hit ~ z", {"x_values": (0, 1)}, "x_values needs interaction=True"),
        ("hit ~ z", {**BOTH, "x_values": 1}, "two numbers"),
        ("hit ~ z", {**BOTH, "x_values": (1, [2])}, "finite number"),
        ("hit ~ z", {**BOTH, "x_values": (1, 1)}, "two different values"),
        ("hit ~ narrow", BOTH, "one unit around its mean lies outside"),
        ("hit ~ g", {"link": "logit", "mediator": "y"}, "separation: the logit of hit"),
        ("perfect_cell ~ g", {**BOTH, "mediator": "d"}, "separation: the logit of perfect_cell"),
        ("hit ~ g", {**ONE_SLOPE, "mediator": "only_g"}, "separation: the logit of only_g"),
        ("hit ~ g", {**ONE_SLOPE, "mediator": "flat_in_g"}, "its spread cannot be carried"),
        ("y ~ g", {"interaction": True, "mediator": "flat_in_g"}, "flat_in_g does not vary"),
    ],
)
def test_refusals(df, formula, options, message):
    df = df.assign(
        narrow=df.z / 100,
        perfect_cell=df.hit | (df.g & df.d),
        only_g=df.d * df.g,
        flat_in_g=df.x * df.g,
    )
    with pytest.raises(GapDecompError, match=message):
        mediate(formula, df, **{"mediator": "x", "bootstrap": 0, **options})


def test_a_category_that_separates_y_only_dilutes_the_effects(df):
    df.loc[:2, ["place", "hit"]] = ["aloft", 1]  # the base level, absent from some replicates
    options = {"mediator": "x", "covariates": "place", **BOTH}
    result = mediate("hit ~ d", df, bootstrap=200, **options)
    rest = mediate("hit ~ d", df[3:], bootstrap=0, **options)
    assert len(result.draws) == 200
    assert result.params["direct"] == pytest.approx(rest.params["direct"] * 597 / 600, rel=0.005)
    analytic = mediate("hit ~ d", df, bootstrap=0, **options).estimates.errors
    np.testing.assert_allclose(analytic, rest.estimates.errors, rtol=0.05)
    np.testing.assert_allclose(result.estimates.errors, analytic, rtol=0.2)


def test_separated_replicates_are_left_out(df):
    df["id"] = df.index
    cell = df.index[(df.g == 1) & (df.d == 1)]
    df.loc[cell, "hit"] = 1 * (np.arange(len(cell)) >= 3)
    result = mediate("hit ~ g", df, mediator="d", bootstrap=200, **BOTH)
    counts = drawn_counts(df)[:200]
    assert len(result.draws) == counts[:, cell[:3]].any(axis=1).sum() < 200


def test_a_logit_needs_no_normal_mediator_nor_one_spread_nor_one_slope():
    rng = np.random.default_rng(0)
    errors = rng.exponential(size=40_000) - 1
    x = rng.integers(2, size=len(errors))

    def mediator(at):
        return 0.5 * at + errors * (1 + at)

    def chance(at, source):
        return expit(1 + (1.5 - 0.8 * at) * mediator(source))

    df = pd.DataFrame({"x": x, "m": mediator(x), "y": rng.binomial(1, chance(x, x))})
    result = mediate("y ~ x", df, mediator="m", link="logit", bootstrap=0)
    found = result.tidy().set_index("term").loc[["indirect_pure", "indirect_total"]]
    truth = [(chance(at, 1) - chance(at, 0)).mean() for at in (0, 1)]
    assert (abs(found["estimate"] - truth) < 3 * found["std_error"]).all()
    assert found["std_error"].max() < 0.005
    assert not result.diagnosed


def test_the_command_the_outputs_and_n_jobs(df, cli, tmp_path):
    df = df.rename(columns={"z": "$z$ <b>"})
    df.to_csv(tmp_path / "t.csv")
    flags = ["--interaction", "--link=logit", "--x-values=-1,1", "--bootstrap=300", "--format=json"]
    report = tmp_path / "r.html"
    run = cli(
        "mediate", "hit ~ x", tmp_path / "t.csv", "--mediator=$z$ <b>", *flags, "--report", report
    )
    options = {"mediator": "$z$ <b>", "x_values": (-1, 1), "bootstrap": 300, **BOTH}
    result = mediate("hit ~ x", df, **options)
    found = pd.DataFrame(json.loads(run.out)["terms"])
    np.testing.assert_allclose(found["conf_low"], result.tidy()["conf_low"], atol=1e-9)
    assert "$z$ <b>" not in report.read_text(encoding="utf-8")
    assert f"hit is 1 as x goes from -1 to 1 is {result.params['total']:+.3g}" in said(result)
    ax = result.plot()
    points = ax.collections[1].get_offsets()[:, 0]
    drawn = dict(
        zip(
            (" ".join(label.get_text().split()) for label in ax.get_yticklabels()),
            points,
            strict=True,
        )
    )
    assert drawn["indirect, at x = -1"] == result.params["indirect_pure"]
    assert drawn[r"direct, with \$z\$ <b> as at x = 1"] == result.params["direct_total"]
    assert_same(pickle.loads(pickle.dumps(result)), mediate("hit ~ x", df, n_jobs=2, **options), 0)
    with pytest.raises(GapDecompError, match="Sobel's test is of a times b"):
        result.sobel_tests()
    with pytest.raises(GapDecompError, match="give cov_type to mediate"):
        result.steps(cov_type="HC0")
