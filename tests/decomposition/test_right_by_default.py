"""The same table gives the same answer, and intervals hold where the data are thin."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, table
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge

from gapdecomp import decompose

F = "y ~ d | g"
CHOICES = {
    "continuous": {"covariates": ["x", "z", "place"]},
    "discrete": {"formula": "hit ~ d | g", "covariates": ["q", "place"]},
    "weights and settings": {"covariates": "q", "settings": "x", "weights": "w"},
    "clusters": {"covariates": "x", "cluster": "person"},
    "clusters of equal rows": {"formula": "hit ~ d | g", "covariates": "q", "cluster": "person"},
    "classes": {"formula": "y ~ place | g", "covariates": ["x", "q"]},
}


@pytest.mark.parametrize("ids", [False, True])
@pytest.mark.parametrize("choice", CHOICES)
@given(seed=st.integers(1, 2**31))
@settings(max_examples=2)
def test_neither_the_seed_nor_the_order_of_rows_matters(choice, ids, seed):
    df = table().assign(**({"id": [f"{i}.jpg" for i in range(600)]} if ids else {}))
    other = df.sample(frac=1, random_state=seed).reset_index(drop=True)
    options = {"formula": F} | CHOICES[choice]
    assert_same(decompose(data=df, **options), decompose(data=other, rng=seed, **options), 1e-7)


def test_without_ids_neither_do_the_covariates_order_and_units():
    df = table()
    other = df.assign(x=1000 - 3 * df.x)
    assert_same(decompose(F, df, covariates="x + z"), decompose(F, other, covariates="z + x"), 1e-7)


@pytest.mark.parametrize("choice", CHOICES)
def test_nor_do_the_labels_of_rows_and_clusters(choice):
    df = table().assign(id=range(600))
    other = df.assign(id=df["id"].map("{}.jpg".format), person=999 - df["person"])
    options = {"formula": F} | CHOICES[choice]
    assert_same(decompose(data=df, **options), decompose(data=other, **options), 1e-7)


def test_how_a_system_spells_the_ids_does_not_move_a_learners_folds():
    spelt = ("caf\u00e9/{}.jpg", "cafe\u0301\\{}.jpg")
    tables = [table().assign(id=[*map(own.format, range(600))]) for own in spelt]
    assert_same(*(decompose(F, df, covariates="x", outcome_model=Ridge()) for df in tables))


def test_the_seed_does_not_reach_a_random_learner():
    options = {"covariates": "x", "outcome_model": ExtraTreesRegressor(3, max_depth=3)}
    assert_same(*(decompose(F, table(), rng=seed, **options) for seed in (0, 1)))


@pytest.mark.parametrize(
    "options",
    [{"covariates": "x", "outcome_model": Ridge(), "repeats": 3}, {"settings": "x"}],
    ids=["repeats", "mark"],
)
def test_a_fit_less_itself_is_exactly_zero(options):
    fit = decompose("y ~ d | place", table(), focal="farm", reference="park", **options)
    difference = fit.estimates - fit.estimates
    assert not difference.values.any()
    assert not difference.errors.any()


def test_rows_that_repeat_an_id_are_no_more_evidence():
    df = table().assign(id=range(600))
    once = decompose(F, df, covariates="x").tidy()
    thrice = decompose(F, pd.concat([df] * 3, ignore_index=True), covariates="x")
    np.testing.assert_allclose(
        thrice.tidy().estimate, once.estimate, atol=once.std_error.min() / 10
    )
    np.testing.assert_allclose(thrice.tidy().std_error, once.std_error, rtol=0.05)
    assert "Values of id repeat" in thrice.summary()


def test_missing_ids_are_not_one_cluster():
    df = table()
    blank = df.assign(id=np.where(df.index < 300, np.nan, df.index))
    assert_same(decompose(F, blank), decompose(F, df))


def absent_outdoors(recall_there):
    """The focal group never has the class outdoors, so the table says nothing of that recall."""
    rng = np.random.default_rng(0)
    g, outdoors = rng.random((2, 40_000)) < [[0.5], [0.2]]
    d = (rng.random(40_000) < 0.3) & ~(g & outdoors)
    df = pd.DataFrame({"g": 1 * g, "outdoors": 1 * outdoors, "d": 1 * d})
    df["y"] = 1 * (rng.random(40_000) < np.where(d, 0.8, 0.9))
    # Cov(D, effect) in the focal group. The other's is zero.
    own = df[g]
    return df, own.d.mean() * own.outdoors.mean() * (own.y[own.d == 1].mean() - recall_there)


def test_rows_without_support_widen_the_interval_by_just_their_bounds():
    df, highest = absent_outdoors(0)
    _, lowest = absent_outdoors(1)
    result = decompose(F, df, covariates="outdoors")
    row = result.tidy().set_index("term").loc["selection"]
    margin = 1.96 * row.std_error
    assert row.conf_low + margin == pytest.approx(lowest, abs=margin)
    assert row.conf_high - margin == pytest.approx(highest, abs=margin)
    assert row.p_value == 1
    assert not result.warnings
    assert np.ptp(result.conf_int().loc["total"]) < 0.015
    for other in (
        decompose(F, df, covariates="outdoors", bootstrap=50).conf_int(),
        (result.estimates - decompose(F, df).estimates).tidy().set_index("term"),
    ):
        assert other.conf_low["selection"] < lowest < highest < other.conf_high["selection"]


def test_each_row_of_a_view_has_its_own_bounds():
    """Only the focal group's outcome with the class lacks support."""
    result = decompose(F, absent_outdoors(0)[0], covariates="outdoors")
    views = [
        (result.by_class(), "`class` == 1 and term != 'prevalence'"),
        (result.by_error(), "error == 'misses' and term in ['effect', 'selection']"),
        # Each term has the focal group, the reference and their difference.
        (result.by_group(), "term in ['effect', 'covariance'] and index % 3 != 1"),
    ]
    for view, lacking in views:
        widened = view.conf_high - view.conf_low > 4.2 * view.std_error + 1e-9
        assert list(view.index[widened]) == list(view.query(lacking).index)


def test_no_mean_is_past_what_the_unseen_outcomes_could_give():
    """The only row without the class that has both marks is right, against its prediction."""
    cells = {
        (0, 0): (3000, 0, 3, 0),
        (1, 0): (100, 45, 60, 20),
        (0, 1): (100, 45, 60, 20),
        (1, 1): (1, 0, 30, 10),
    }
    rows = [
        (g, a, b, d, 1 * (i >= wrong))
        for g in (0, 1)
        for (a, b), own in cells.items()
        for d, (count, wrong) in enumerate([own[:2], own[2:]])
        for i in range(count)
    ]
    df = pd.DataFrame(rows, columns=["g", "a", "b", "d", "y"])
    result = decompose(F, df, covariates=["a", "b"], search=False)
    means = result.by_group().query("term == 'untreated_outcome'").estimate[:2]
    assert (means <= (df.y | df.d).mean() + 1e-12).all()
    assert result.params.iloc[1:].sum() == pytest.approx(result.params["total"])


def test_without_covariates_a_gap_in_one_arm_has_welchs_degrees_of_freedom():
    df = table().groupby(["g", "d"]).head(40).groupby(["g", "d"]).sample(8, random_state=0)
    cooks = [own.y for _, own in df[df.d == 1].groupby("g")]
    ours = decompose(F, df).fit.estimates.select(["cell_mean:gap:1"])
    assert ours.dfs[0] == pytest.approx(stats.ttest_ind(*cooks, equal_var=False).df)


def test_a_cell_with_no_errors_is_not_taken_to_be_perfect():
    """Ten of ten are right, which a recall of 75% gives one time in eighteen."""
    cells = [(0, 1, 10, 0), (0, 0, 1000, 250), (1, 1, 500, 125), (1, 0, 500, 125)]
    df = pd.concat(
        pd.DataFrame({"g": g, "d": d, "y": 1 * (np.arange(n) >= wrong)}) for g, d, n, wrong in cells
    )
    limits = decompose(F, df.reset_index(drop=True)).conf_int().drop("selection")
    assert (limits.conf_low < 0).all()
    assert (limits.conf_high > 0).all()


@pytest.mark.slow
def test_selection_covers_with_twelve_clusters():
    """Half of the covariate's variance is between clusters."""
    nodes, mass = np.polynomial.hermite_e.hermegauss(40)
    truth = (mass * nodes) @ special.expit(nodes) / mass.sum()
    rng = np.random.default_rng(0)
    covered = 0
    for _ in range(120):
        unit = np.arange(1200) % 12
        x = (rng.normal(size=12)[unit] + rng.normal(size=1200)) / np.sqrt(2)
        g = unit % 2
        d = rng.random(1200) < special.expit(g * x)
        df = pd.DataFrame({"g": g, "d": d, "x": x, "y": d * g * x + 0.3 * rng.normal(size=1200)})
        fit = decompose(F, df, covariates="x", cluster=unit, search=False)
        low, high = fit.conf_int().loc["selection"]
        covered += low < truth < high
    assert stats.binom.cdf(covered, 120, 0.92) > 0.01
