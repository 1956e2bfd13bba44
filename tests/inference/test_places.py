"""Spatial errors against the method written out, and bins against cutting by hand."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, spatial, stats

import gapdecomp
from gapdecomp.errors import GapDecompError
from gapdecomp.inference.sampling import as_sampled
from gapdecomp.inputs.rows import Group, prepare

FORMULA = "correct ~ playground | share"
AT = {"coordinates": ("x", "y")}


@pytest.fixture(scope="module")
def city():
    """120 tracts of 20 tiles. Accuracy falls with the share, and both vary smoothly."""
    rng = np.random.default_rng(0)
    x, y = np.repeat(rng.random((2, 120)), 20, axis=1)
    df = pd.DataFrame({"id": range(len(x)), "x": x, "y": y, "tract": np.arange(len(x)) // 20})
    df["share"] = (1 + np.sin(9 * x + 4 * y)) / 2
    df["playground"], df["wooded"] = 1 * (rng.random((2, len(x))) < 0.4)
    chance = 0.8 - 0.3 * df["share"] + 0.15 * np.sin(7 * x - 5 * y)
    df["correct"] = 1 * (rng.random(len(x)) < chance)
    return df.assign(said=np.where(df["correct"], df["playground"], 1 - df["playground"]))


def test_components_and_critical_value_are_the_papers(city):
    tracts = city.drop_duplicates("tract").assign(one=0)
    rows = as_sampled(prepare(tracts, [], group=Group("one", every=True), **AT), None, [])
    count, size = rows.places.df, len(tracts)
    distances = spatial.distance.pdist(tracts[["x", "y"]])
    c = optimize.brentq(lambda c: np.exp(-c * distances).mean() - 0.03, 1, 1000)
    sigma, centring = np.exp(-c * spatial.distance.squareform(distances)), np.eye(size) - 1 / size
    theirs = np.linalg.eigh(centring @ sigma @ centring)[1][:, ::-1][:, :count]
    ours = rows.places.components[rows.cluster_codes]
    assert np.abs(ours / np.linalg.norm(ours, axis=0)) == pytest.approx(np.abs(theirs), abs=1e-4)

    draws = np.random.default_rng(0).multivariate_normal(np.zeros(size), sigma, 40_000)
    errors = np.linalg.norm(draws @ centring / size @ ours, axis=1)
    rejected = np.abs(draws.mean(axis=1)) > stats.t.ppf(0.975, count) * errors
    assert rejected.mean() == pytest.approx(0.05, abs=0.004)


def test_every_analysis_has_the_same_wider_error(city):
    options = {"bins": 2, **AT}
    errors = [
        gapdecomp.decompose(FORMULA, city, **options).estimates.errors[0],
        gapdecomp.decompose_groups(FORMULA, city, **options).tidy()["std_error"][0],
        gapdecomp.screen(
            city, classes="playground", outcomes="correct", group="share", **options
        ).tidy()["std_error"][0],
        gapdecomp.explain(city, truth="playground", prediction="said", group="share", **options)
        .gaps()
        .set_index("rate")["std_error"]["accuracy"],
        gapdecomp.audit("correct | share", city, covariates="wooded", **options).estimates.errors[
            0
        ],
    ]
    assert errors == pytest.approx([errors[0]] * 5, rel=0.05)
    assert errors[0] > 1.3 * gapdecomp.decompose(FORMULA, city, bins=2).estimates.errors[0]


def test_the_date_line_the_order_and_clusters_at_one_place_change_nothing(city):
    def table(df, **options):
        return gapdecomp.decompose(FORMULA, df, bins=2, covariates="wooded", **options).tidy()

    planar = table(city, **AT)
    pd.testing.assert_frame_equal(
        planar, table(city.sample(frac=1, random_state=0), cluster="tract", **AT)
    )
    across = city.assign(Longitude=(city["x"] + 359.5) % 360 - 180, lat=city["y"])
    pd.testing.assert_frame_equal(
        planar, table(across, coordinates=("lat", "Longitude")), rtol=0.01
    )


def test_many_places_are_gathered_whatever_their_order():
    rng = np.random.default_rng(0)
    df = pd.DataFrame(rng.random((3000, 4)), columns=["x", "y", "share", "score"])
    fits = [gapdecomp.audit("score | share", own, bins=2, **AT) for own in (df, df[::-1])]
    pd.testing.assert_frame_equal(fits[0].tidy(), fits[1].tidy())


def test_differences_are_spatial_or_refused(city):
    city = city.assign(other=city["correct"].mask(city["x"] < 0.3, 1), weight=1 + city["y"])
    city["change"] = city["other"] - city["correct"]
    first, second, change = (
        gapdecomp.decompose(f"{y} ~ playground | share", city, bins=2, weights="weight", **AT)
        for y in ("correct", "other", "change")
    )
    difference = second.estimates - first.estimates
    assert difference.errors[0] == pytest.approx(change.estimates.errors[0])
    assert difference.dfs[0] == change.estimates.dfs[0] < 30
    assert gapdecomp.compare({"a": first, "b": second}).estimates.errors[0] == pytest.approx(
        difference.errors[0]
    )
    for other in ({"cluster": "tract"}, {}, {"coordinates": ("x", "share")}):
        with pytest.raises(GapDecompError, match="spatial errors"):
            first.estimates - gapdecomp.decompose(FORMULA, city, bins=2, **other).estimates


def test_views_and_checked_groups_work_beside_coordinates(city):
    rich = city["share"] > 0.5
    wrong, seen = np.random.default_rng(0).random((2, len(city))) < 0.2
    city = city.assign(
        rich=rich, guess=rich ^ wrong, checked=rich.where(seen), old=city["said"].mask(wrong, 0)
    )
    true = gapdecomp.decompose("correct ~ playground | rich", city, settings="wooded", **AT)
    ours = gapdecomp.decompose(
        "correct ~ playground | guess", city, settings="wooded", checked="checked", **AT
    )
    assert abs(ours.params["total"] - true.params["total"]) < 2 * ours.estimates.errors[0]
    assert ours.estimates.dfs.max() < 30 and "spatial errors" in ours.report()
    assert len(ours.sensitivity().tidy()) and len(true.sensitivity(group_error=0.1).tidy())
    why = gapdecomp.explain(
        city, truth="playground", prediction=["old", "said"], group="guess", checked="checked", **AT
    )
    assert (why.changes()["std_error"] > 0).all()


def test_bins_are_the_groups_cut_by_hand(city):
    by_hand = city.assign(share=city["share"] > city["share"].median())
    halves = gapdecomp.decompose(FORMULA, city, bins=2)
    pd.testing.assert_frame_equal(halves.tidy(), gapdecomp.decompose(FORMULA, by_hand).tidy())
    thirds = gapdecomp.decompose(FORMULA, city, bins=[0.1, 0.6])
    assert (thirds.reference, *thirds) == ("share up to 0.1", "share 0.1 to 0.6", "share over 0.6")
    assert "share cut at 0.1, 0.6" in str(thirds) and "Linear trend" in str(thirds)


def test_ties_leave_fewer_bins_and_a_quantity_asks_for_them(city):
    tied = city.assign(share=1.0 * (city["tract"] >= 60))
    assert len(gapdecomp.audit("correct | share", tied, bins=4)) == 1
    with pytest.raises(GapDecompError, match="set bins"):
        gapdecomp.decompose(FORMULA, city)


def test_the_trend_is_the_slope_of_the_bins_means(city):
    bins = city.groupby(pd.qcut(city["share"], 4, labels=False))
    x, y = bins["share"].mean(), bins["correct"]
    weights = (x - x.mean()) / ((x - x.mean()) ** 2).sum()
    slope, error = weights @ y.mean(), np.sqrt(weights**2 @ (y.var(ddof=0) / y.size()))
    why = gapdecomp.explain(city, truth="playground", prediction="said", group="share", bins=4)
    tables = [
        gapdecomp.decompose(FORMULA, city, bins=4).trend().query("term == 'total'"),
        gapdecomp.audit("correct | share", city, bins=4).trend(),
        why.trend().query("rate == 'accuracy'"),
    ]
    for table in tables:
        assert table[["estimate", "std_error"]].iloc[0].tolist() == pytest.approx([slope, error])
    screened = gapdecomp.screen(
        city, classes="playground", outcomes="correct", group="share", bins=4
    )
    assert screened.trend()["estimate"][0] == pytest.approx(
        why.trend().set_index("rate")["estimate"]["recall"]
    )
    assert str(why).count("Linear trend") == 1
    with pytest.raises(GapDecompError, match="three or more bins"):
        gapdecomp.decompose_groups(FORMULA, city, bins=2).trend()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"coordinates": ("x", "gappy")}, "'gappy' is missing in row 3"),
        ({"coordinates": ("lon", "lat")}, "'lat' is past 90 degrees"),
        ({"coordinates": "x"}, "two columns"),
        ({"coordinates": ("wooded", "playground")}, "need 10 places"),
        ({**AT, "cluster": "scattered"}, "spread across"),
        ({**AT, "bootstrap": 100}, "bootstrap cannot"),
        ({"bins": 1}, "at least 2"),
        ({"bins": [0.5, 0.2]}, "rising order"),
        ({"bins": [20, 50]}, "leaves a bin empty"),
        ({"bins": "four"}, "finite number"),
        ({"checked": "share"}, "checked cannot"),
    ],
)
def test_bad_input(city, options, message):
    city = city.assign(
        gappy=city["y"].mask(city.index == 3),
        lon=city["x"],
        lat=90 + city["y"],
        scattered=city["id"] % 50,
    )
    with pytest.raises(GapDecompError, match=message):
        gapdecomp.decompose(FORMULA, city, **{"bins": 2, **options})
