"""Clustered errors are the delete-one-cluster jackknife's, in every analysis."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from helpers import table
from scipy import stats
from sklearn.linear_model import Ridge

from gapdecomp import audit, decompose, mediate

F = "y ~ d | g"


def zipf(rng, count, n):
    shares = 1 / np.arange(1, count + 1)
    return rng.choice(count, n, p=shares / shares.sum())


@pytest.fixture(scope="module")
def unequal():
    return table(500).assign(person=zipf(np.random.default_rng(1), 25, 500))


def jackknife(statistic, df):
    whole = statistic(df)
    without = [statistic(df[df.person != person]) for person in df.person.unique()]
    return np.sqrt(((np.array(without) - np.array(whole)) ** 2).sum(axis=0))


def errors(tidy, terms):
    return tidy.set_index("term")["std_error"][terms].to_numpy()


@pytest.mark.parametrize("weights", [None, "w"])
def test_a_decomposition_without_models_is_the_literal_jackknife(unequal, weights):
    def terms(df):
        result = decompose(F, df, weights=weights)
        return [*result.params[:4], result.among_treated()["estimate"][0]]

    result = decompose(F, unequal, weights=weights, cluster="person")
    ours = [*result.tidy()["std_error"][:4], result.among_treated()["std_error"][0]]
    np.testing.assert_allclose(ours, jackknife(terms, unequal), rtol=1e-9)


def test_with_your_own_models_it_holds_their_predictions_fixed(unequal):
    options = {"cluster": "person", "clip": 0, "outcome_model": Ridge()}
    result = decompose(F, unequal, covariates=["x", "q"], **options)

    def selection(df):
        covariances = []
        for _, own in df.groupby("g"):
            with_class = own.d / own.propensity
            without = (1 - own.d) / (1 - own.propensity)
            y1 = own.treated.mean() + np.average(own.y - own.treated, weights=with_class)
            y0 = own.untreated.mean() + np.average(own.y - own.untreated, weights=without)
            covariances.append(own.y.mean() - y0 - own.d.mean() * (y1 - y0))
        return covariances[1] - covariances[0]

    expected = jackknife(selection, unequal.join(result.fit.predictions()))
    assert errors(result.tidy(), ["selection"]) == pytest.approx(expected, rel=1e-9)


def test_an_audit_is_the_literal_jackknife(unequal):
    def gaps(df):
        return [smf.ols(f, df).fit().params["g"] for f in ("y ~ g", "y ~ g + x + C(place)")]

    result = audit("y | g", unequal, covariates=["x", "place"], cluster="person")
    ours = errors(result.tidy(), ["difference", "adjusted_difference"])
    expected = jackknife(gaps, unequal)
    np.testing.assert_allclose(ours, expected, rtol=1e-9)
    absorbed = audit("y | g", unequal, covariates="x", absorb="place", cluster="person").tidy()
    assert errors(absorbed, ["adjusted_difference"]) == pytest.approx(expected[1], rel=1e-9)


def test_a_mediation_is_the_literal_jackknife(unequal):
    def paths(df):
        of_y = smf.wls("y ~ g + x + z", df, weights=df.w).fit().params
        return [smf.wls("x ~ g + z", df, weights=df.w).fit().params["g"], of_y["x"], of_y["g"]]

    options = {"covariates": "z", "weights": "w", "cluster": "person", "bootstrap": 0}
    result = mediate("y ~ g", unequal, mediator="x", interaction=False, **options)
    expected = jackknife(paths, unequal)
    for tidy in (result.tidy(), result.steps()):
        np.testing.assert_allclose(errors(tidy, ["a", "b", "direct"]), expected, rtol=1e-9)


def test_a_covariate_that_one_cluster_alone_has_leaves_the_error_finite(unequal):
    df = unequal.assign(own=unequal.person == 3)
    result = audit("y | g", df, covariates="own", cluster="person")

    def gap(df):
        return smf.ols("y ~ g + I(1.0 * own)", df).fit().params["g"]

    expected = jackknife(gap, df)
    assert errors(result.tidy(), ["adjusted_difference"]) == pytest.approx(expected, rel=1e-7)


def test_the_degrees_of_freedom_are_the_effective_count_less_two(unequal):
    sizes = unequal.person.value_counts()
    df = round(sizes.sum() ** 2 / (sizes**2).sum()) - 2
    for result in (
        decompose(F, unequal, cluster="person"),
        audit("y | g", unequal, cluster="person"),
        mediate("y ~ g", unequal, mediator="x", cluster="person", bootstrap=0),
    ):
        row = result.tidy().iloc[0]
        assert (row.conf_high - row.estimate) / row.std_error == pytest.approx(
            stats.t.isf(0.025, df)
        )


@pytest.mark.parametrize("interval", ["percentile", "normal"])
def test_a_clustered_bootstrap_is_no_narrower_than_the_jackknife(unequal, interval):
    for run in (
        lambda **more: decompose(F, unequal, covariates="x", cluster="person", **more),
        lambda **more: audit("y | g", unequal, cluster="person", **more),
        lambda **more: mediate("y ~ g", unequal, mediator="x", cluster="person", **more),
    ):
        analytic = run(bootstrap=0).tidy().head(2)
        drawn = run(bootstrap=400, interval=interval).tidy().head(2)
        assert (drawn.std_error >= analytic.std_error * (1 - 1e-9)).all()
        width = (drawn.conf_high - drawn.conf_low) / (analytic.conf_high - analytic.conf_low)
        assert (width > 0.85).all()
