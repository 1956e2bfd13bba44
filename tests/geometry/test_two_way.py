"""The default errors: against deleting each cluster in turn, and with people shuffled."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from gapdecomp import GapDecompError, dispersion
from gapdecomp.geometry import measures

NAMES = [f"a{j}" for j in range(12)]
TYPICALITY = dict(zip(NAMES, np.linspace(-0.3, 0.3, 12), strict=True))


def faces(seed=0, people=80, photos=3, slope=0.0):
    """The first six attributes mostly go together, and so do the last six.

    People differ in how far they lie from the mean face. Groups are assigned at random, and differ
    only by ``slope``.
    """
    rng = np.random.default_rng(seed)
    person = np.repeat(np.arange(people), photos)
    g = rng.permutation(np.arange(people) % 2)[person]
    kind = rng.integers(2, size=people)[person]
    has = rng.random((len(g), 12)) < np.where(kind[:, None] == np.arange(12) // 6, 0.85, 0.05)
    spread = rng.lognormal(0, 0.35, people)[person] * np.exp(-slope * (2 * kind - 1) * (2 * g - 1))
    noise = rng.normal(size=(people, 24))[person] + 0.5 * rng.normal(size=(len(g), 24))
    x = 1 + 0.6 * spread[:, None] * noise
    return x, pd.DataFrame(has, columns=NAMES).assign(g=g, person=person)


def measure(x, df, **options):
    options = {"cluster": "person", "typicality": TYPICALITY, "min_cell": 2} | options
    return dispersion(x, df, group="g", attributes=NAMES, **options)


def pair_gaps(x, df, units, statistic=np.mean):
    x = x / np.linalg.norm(x, axis=1, keepdims=True)
    cosines = x @ x.T
    distinct = units[:, None] != units
    gaps = []
    for has in df[NAMES].to_numpy().T:
        focal, reference = (has & (df["g"].to_numpy() == g) for g in (1, 0))
        gaps.append(
            statistic(cosines[np.outer(focal, focal) & distinct])
            - statistic(cosines[np.outer(reference, reference) & distinct])
        )
    return np.array(gaps)


def deleting_each(units, value):
    """The jackknife covariance of ``value(rows kept)``."""
    deleted = np.array([value(units != unit) for unit in np.unique(units)])
    centred = deleted - deleted.mean(axis=0)
    return (len(deleted) - 1) / len(deleted) * centred.T @ centred


def both_variances(formula, table, covariance):
    fit = smf.ols(formula, table).fit(cov_type="HC3")
    h = np.linalg.pinv(fit.model.exog)
    between = covariance - np.diag(np.diag(covariance))
    return np.diag(h @ covariance @ h.T), fit.bse.to_numpy() ** 2 + np.diag(h @ between @ h.T)


def test_errors_equal_those_of_deleting_each_cluster():
    larger = set()
    for seed, cluster in enumerate(["person", None, "person", None]):
        x, df = faces(seed, people=40)
        df = df[df[NAMES].any(axis=1)].sample(frac=0.9, random_state=seed)  # unequal clusters
        df = df.assign(g=df["g"] ^ (np.arange(len(df)) < 5))  # some of them in both groups
        x = x[df.index]
        units = df["person"].to_numpy() if cluster else np.arange(len(df))
        result = measure(x, df, cluster=cluster, typicality=None)
        covariance = deleting_each(
            units, lambda kept, x=x, df=df, units=units: pair_gaps(x[kept], df[kept], units[kept])
        )
        for controls in ("", " + np.log(n_focal)"):
            formula = f"similarity_gap ~ typicality{controls}"
            people, both = both_variances(formula, result.table, covariance)
            errors = result.regress(formula).tidy()["std_error"]
            np.testing.assert_allclose(errors, np.sqrt(np.maximum(people, both)), rtol=1e-9)
            larger |= set(people > both)
    assert larger == {True, False}


@pytest.mark.parametrize("term", ["similarity_reference", "scale(similarity_reference)"])
def test_a_measured_predictor_is_deleted_from_too(term):
    x, df = faces(people=40)
    result = measure(x, df)
    b = result.regress("similarity_focal ~ typicality + similarity_reference").params.iloc[2]

    def residuals(kept):
        table = measure(x[kept], df[kept]).table
        return table["similarity_focal"] - b * table["similarity_reference"]

    covariance = deleting_each(df["person"].to_numpy(), residuals)
    formula = "similarity_focal ~ typicality + similarity_reference"
    expected = np.sqrt(np.maximum(*both_variances(formula, result.table, covariance)))
    ours = result.regress(f"similarity_focal ~ typicality + {term}").tidy()
    assert ours["std_error"][1] == pytest.approx(expected[1], rel=1e-9)


def deleted_changes(df, result, column, value):
    """One attribute's changes without each person: the package's, and those of ``value``."""
    attributes, clusters, _ = result._study.entries
    first = attributes == 0
    everyone = np.ones(len(df), dtype=bool)
    whole = value(everyone)
    literal = [value(df["person"].to_numpy() != k) - whole for k in clusters[first]]
    return result._study.changes(column)[first], np.array(literal)


def assert_close_changes(ours, literal):
    assert np.linalg.norm(ours - literal) < 0.3 * np.linalg.norm(literal)


@pytest.mark.parametrize("sampled", [False, True])
def test_medians_change_as_when_a_cluster_is_deleted(sampled, monkeypatch):
    x, df = faces(people=200)
    rows = df["a0"] & (df["g"] == 1)
    if sampled:
        monkeypatch.setattr(measures, "EXACT_PAIRS", 5000)
        monkeypatch.setattr(measures, "SAMPLED_PAIRS", 3000)
    unit = x / np.linalg.norm(x, axis=1, keepdims=True)

    def median(kept):
        people = df["person"][rows & kept].to_numpy()
        return np.median((unit[rows & kept] @ unit[rows & kept].T)[people[:, None] != people])

    result = measure(x, df, statistic="median")
    assert_close_changes(*deleted_changes(df, result, "similarity_focal", median))


@pytest.mark.parametrize("floors", ["held_out", "in_sample"])
def test_floors_change_as_a_mean_of_nearby_quantiles_does(floors):
    """The groups lie apart and are unequal, so that deletions move the centroids noticeably."""
    x, df = faces(people=600, photos=2)
    df["g"] = (df["person"] % 4 == 0).astype(int)
    x[:, :12] += 3 * df[["g"]].to_numpy()
    unit = x / np.linalg.norm(x, axis=1, keepdims=True)
    person = df["person"].to_numpy()
    result = measure(x, df, floors=floors)

    def smooth_floor(kept, combine):
        cells = [np.flatnonzero(df["a0"] & (df["g"] == g) & kept) for g in (0, 1)]
        centres = 0
        for cell in cells:
            used = (person[cells[1], None] != person[cell]) | (floors == "in_sample")
            centres += used @ unit[cell] / (used.sum(axis=1)[:, None] if combine == "mean" else 1)
        cosines = (unit[cells[1]] * centres).sum(axis=1) / np.linalg.norm(centres, axis=1)
        return np.quantile(cosines, np.linspace(0.06, 0.14, 200)).mean()

    for centroid, combine in (("pooled", "sum"), ("balanced", "mean")):
        column = f"floor_focal_{centroid}"
        ours, literal = deleted_changes(
            df, result, column, lambda kept, combine=combine: smooth_floor(kept, combine)
        )
        assert_close_changes(ours, literal)
        # The other group's people are not ranked, so they act through the centroid alone.
        others = result._study.entries[1, : len(ours)] % 4 != 0
        assert_close_changes(ours[others], literal[others])


def p_values(result):
    found = {
        "slope": result.tidy()["p_value"][1],
        "stacked": result.stacked().tidy()["p_value"][1],
        "tradeoff": result.tradeoff().tidy()["p_value"][3],
    }
    paths = result.mediate(bootstrap=200).tidy().set_index("term")["p_value"]
    return found | paths[["direct", "indirect", "total"]].to_dict()


def test_random_groups_are_seldom_rejected():
    rejected = pd.DataFrame(p_values(measure(*faces(seed, 160))) for seed in range(40)) < 0.05
    # A test of size 5% rejects more than 7 times in 40 with probability 0.001.
    assert rejected.sum().max() <= 7


@pytest.fixture(scope="module")
def result():
    return measure(*faces(people=200, slope=0.15))


def test_a_planted_slope_is_found(result):
    assert result.conf_int().loc["typicality", "conf_low"] > 0
    assert result.mediate().conf_int().loc["indirect", "conf_low"] > 0


def test_every_analysis_gives_a_path_the_same_error(result):
    columns = ["estimate", "std_error", "conf_low", "conf_high"]
    both = result.regress("floor_gap_pooled ~ typicality + similarity_gap").tidy()[columns]
    total = result.regress("floor_gap_pooled ~ typicality").tidy()[columns]
    expected = np.array([total.iloc[1], result.tidy()[columns].iloc[1], both.iloc[1], both.iloc[2]])
    mediation = result.mediate(bootstrap=20_000)
    drawn = mediation.tidy().set_index("term").loc[["total", "a", "direct", "b"], columns]
    np.testing.assert_allclose(mediation.steps()[columns], expected)
    np.testing.assert_allclose(result.stacked().tidy()[columns][:3], both)
    assert (np.abs(drawn.to_numpy() - expected) < 0.01 * expected[:, [1]]).all()
    a, b = expected[1], expected[3]
    assert mediation.sobel["std_error"] == pytest.approx(np.hypot(a[0] * b[1], b[0] * a[1]))
    released = result.mediate(cov_type="HC3").steps()
    pd.testing.assert_frame_equal(mediation.steps(cov_type="HC3"), released)


def test_the_two_centroids_are_drawn_together(result):
    """The shares erased rest on the difference between the centroids, which ``stacked`` tests."""
    pooled, balanced = (result.mediate(c, 5000).draws for c in ("pooled", "balanced"))
    assert pooled["a"].equals(balanced["a"])
    error = result.stacked().tidy().set_index("term")["std_error"]["typicality:balanced"]
    spread = error * np.sqrt(9 / 7)  # that of t with 9 degrees of freedom
    assert (balanced["direct"] - pooled["direct"]).std() == pytest.approx(spread, rel=0.3)
    assert error < 0.5 * pooled["direct"].std()


@pytest.mark.parametrize("draws", [0, 50])
def test_two_centroids_differ_by_the_stacked_models_interactions(result, draws):
    pooled, balanced = (result.mediate(c, draws).estimates for c in ("pooled", "balanced"))
    found = (balanced - pickle.loads(pickle.dumps(pooled))).tidy().set_index("term")
    stacked = result.stacked().tidy().set_index("term")
    expected = stacked.loc[["typicality:balanced", "similarity_gap:balanced"]]
    np.testing.assert_allclose(found.loc[["direct", "b"]], expected)
    assert found.loc["a", ["estimate", "std_error"]].tolist() == [0, 0]
    assert not np.nan_to_num((pooled - pooled).errors).any()


def test_two_models_differ_with_the_error_of_deleting_each_cluster():
    x, df = faces(people=40)
    units = df["person"].to_numpy()
    other = x + 0.3 * np.random.default_rng(1).normal(size=x.shape)
    first, second = measure(x, df), measure(other, df)

    def change(kept):
        return np.subtract(*(pair_gaps(own[kept], df[kept], units[kept]) for own in (x, other)))

    table = first.table.assign(change=change(units >= 0))
    variances = both_variances("change ~ typicality", table, deleting_each(units, change))
    paths = (first.mediate().estimates - second.mediate().estimates).select(["a"])
    slopes = (first.estimates - second.estimates).select(["typicality"])
    np.testing.assert_allclose([*paths.errors, *slopes.errors], np.sqrt(np.maximum(*variances)[1]))
    with pytest.raises(GapDecompError, match="on one table"):
        first.estimates - measure(x[3:], df[3:]).estimates
    with pytest.raises(GapDecompError, match="same cov_type"):
        first.estimates - first.regress(cov_type="HC3").estimates


def test_joint_models_keep_their_estimates_and_a_valid_covariance(result):
    for analysis in (result.stacked, result.tradeoff):
        pd.testing.assert_series_equal(analysis().params, analysis(cov_type="cluster").params)
        assert np.linalg.eigvalsh(analysis().cov_params()).min() > 0


def test_a_cell_of_two_people_still_has_errors():
    x, df = faces()
    pair = df["person"][df["g"] == 1].unique()[:2]
    df["a0"] = np.where(df["g"] == 1, df["person"].isin(pair), df["a0"])
    for statistic in ("mean", "median"):
        result = measure(x, df, statistic=statistic)
        assert result.table["n_focal"][0] == 6
        assert (result.stacked().tidy()["std_error"] > 0).all()


def test_summaries_name_the_errors(result):
    for analysis in (
        result.regress,
        result.stacked,
        result.tradeoff,
        result.mediate,
        result.erased,
    ):
        assert "two-way errors" in analysis().summary()
    assert "200 clusters" in result.summary()
    assert "HC3 errors" in result.regress(cov_type="HC3").summary()
    assert "bootstrap of attributes" in result.erased(cov_type="HC3").summary()
    assert "two-way" not in result.mediate(cov_type="HC3").summary()


def test_errors_that_do_not_apply_are_refused(result):
    with pytest.raises(GapDecompError, match="two_way.*cluster"):
        result.stacked(cov_type="HC3")
    with pytest.raises(GapDecompError, match="two_way"):
        result.regress(cov_type="two-way")
    with pytest.raises(GapDecompError, match="resample or cov_type"):
        result.erased(resample="attributes", cov_type="two_way")


def test_a_pickle_keeps_its_errors(result):
    for original in (result, result.mediate()):
        assert pickle.loads(pickle.dumps(original)).to_json() == original.to_json()


def test_shuffling_people_exposes_errors_that_ignore_them():
    result = measure(*faces(people=160))

    def rate(**options):
        return result.placebo(30, **options).tidy()["rejection_rate"][0]

    assert rate() <= 0.15
    assert rate(cov_type="HC3") > 0.3


def test_a_shuffle_moves_whole_people_and_skips_what_dispersion_would():
    x, df = faces()
    result = measure(x, df, min_cell=45)
    typicality = result.table["typicality"].to_numpy()
    dropped = 0
    for seed in range(5):
        study = result._study.shuffled(np.random.default_rng(seed), typicality)
        assert study.group.sum() == df["g"].sum()
        assert (study.group != df["g"]).any()
        assert pd.Series(study.group).groupby(df["person"]).nunique().max() == 1
        again = measure(x, df.assign(g=study.group), min_cell=45).table
        again = again[again["attribute"].isin(result.table["attribute"])].reset_index(drop=True)
        pd.testing.assert_frame_equal(study.table(), again)
        dropped += len(typicality) - len(again)
    assert dropped


def test_the_placebo_ranks_t_statistics(result):
    placebo = result.placebo(9)
    assert placebo.tidy()["p_value"][0] == pytest.approx(2 / 10)
    assert "between people" in placebo.summary()
    # One wild cell makes the slope larger than any shuffle's, and its error as large.
    x, df = faces(people=400)
    rare = df["person"].isin(df["person"][df["g"] == 0].unique()[:3])
    df["a11"] = np.where(df["g"] == 0, rare, df["a11"])
    x[rare] = np.random.default_rng(0).normal(size=(rare.sum(), 24))
    a = measure(x, df).placebo(39).tidy().iloc[0]
    assert a["estimate"] > a["placebo_high"]
    assert a["p_value"] > 0.05


def test_the_command_passes_on_its_errors(cli, tmp_path):
    flags = ["--analysis", "stacked", "--cov-type", "cluster"]
    x, df = faces()
    df.to_csv(tmp_path / "t.csv", index_label="id")
    np.savez(tmp_path / "v.npz", ids=np.arange(len(df)), vectors=x)
    data = [tmp_path / "t.csv", "--embeddings", tmp_path / "v.npz"]
    run = cli("dispersion", *data, "--group", "g", "--attributes", ",".join(NAMES), *flags)
    assert "attribute-clustered" in run.out
