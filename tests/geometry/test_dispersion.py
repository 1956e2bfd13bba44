"""The dispersion table against all pairs, and the analyses built on it."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import shared
from hypothesis import given, settings
from hypothesis import strategies as st

from gapdecomp import GapDecompError, dispersion, embed
from gapdecomp.geometry import measures

NAMES = [f"a{j}" for j in range(12)]


def pictures(n=400, seed=0, people=120):
    """Images scatter more where their attribute is atypical of their group."""
    rng = np.random.default_rng(seed)
    person = rng.integers(people, size=n)
    g, leaning = (person % 2) ^ (rng.random(n) < 0.03), np.linspace(-0.2, 0.2, 12)
    has = rng.random((n, 12)) < 0.35 + np.outer(2 * g - 1, leaning)
    spread = np.exp(-1.5 * (has @ leaning) * (2 * g - 1))
    x = (
        1
        + g[:, None] * np.eye(8)[0]
        + spread[:, None] * (rng.normal(size=(people, 8))[person] + rng.normal(size=(n, 8))) / 2
    )
    return x, pd.DataFrame(has, columns=NAMES).assign(g=g, person=person)


def all_pairs(x, df, name, units, statistic, held_out):
    x = x / np.linalg.norm(x, axis=1, keepdims=True)
    cells = [np.flatnonzero(df[name] & (df.g == g)) for g in (1, 0)]
    similarity = [statistic((x[c] @ x[c].T)[units[c][:, None] != units[c]]) for c in cells]
    out = [df.g[df[name]].mean() - df.g.mean(), *similarity, similarity[0] - similarity[1]]
    for combine in (np.sum, np.mean):
        floors = []
        for cell in cells:
            cosines = []
            for i in cell:
                centre = sum(
                    combine(x[c[units[c] != units[i]] if held_out else c], axis=0) for c in cells
                )
                cosines.append(x[i] @ centre / np.linalg.norm(centre))
            floors.append(
                np.quantile(cosines, 0.1, method="normal_unbiased" if held_out else "linear")
            )
        out += [*floors, floors[0] - floors[1]]
    return out


@pytest.mark.parametrize("people", [None, 120, 6])
@pytest.mark.parametrize(("statistic", "floors"), [("mean", "held_out"), ("median", "in_sample")])
def test_the_table_equals_all_pairs(people, statistic, floors):
    x, df = pictures(people=people or 120)
    ours = dispersion(
        x,
        df,
        group="g",
        attributes=NAMES,
        cluster=people and "person",
        statistic=statistic,
        floors=floors,
    )
    units = df.person.to_numpy() if people else np.arange(len(df))
    expected = [
        all_pairs(x, df, name, units, getattr(np, statistic), floors == "held_out")
        for name in NAMES
    ]
    np.testing.assert_allclose(ours.table.iloc[:, 3:], expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("cluster", [None, "person"])
@pytest.mark.parametrize("statistic", ["mean", "median"])
def test_copies_of_a_resampled_image_never_count_as_a_pair(cluster, statistic):
    x, df = pictures()
    units = df.person.to_numpy() if cluster else np.arange(len(df))
    counts = np.random.default_rng(0).poisson(1, size=len(df))[units]
    study = dispersion(
        x, df, group="g", attributes=NAMES, cluster=cluster, statistic=statistic
    )._study
    rows = np.repeat(np.arange(len(df)), counts)
    expected = [
        all_pairs(x[rows], df.iloc[rows], name, units[rows], getattr(np, statistic), True)
        for name in NAMES
    ]
    np.testing.assert_allclose(
        study.table(counts.astype(float)).iloc[:, 3:], expected, rtol=0, atol=1e-12
    )


@settings(max_examples=5)
@given(st.integers(0, 1000))
def test_rotation_length_and_order_change_nothing(seed):
    (x, df), rng = pictures(200), np.random.default_rng(seed)
    order = rng.permutation(200)
    moved = (x @ np.linalg.qr(rng.normal(size=(8, 8)))[0] * rng.uniform(0.1, 9, size=(200, 1)))[
        order
    ]
    options = {"group": "g", "attributes": NAMES, "cluster": "person"}
    pd.testing.assert_frame_equal(
        dispersion(x, df, **options).table,
        dispersion(moved, df.iloc[order], **options).table,
        atol=1e-12,
    )


def test_a_sampled_median_is_close(monkeypatch):
    x, df = pictures(3000)
    options = {"group": "g", "attributes": NAMES[:2], "statistic": "median"}
    exact = dispersion(x, df, **options)
    monkeypatch.setattr(measures, "EXACT_PAIRS", 100_000)
    monkeypatch.setattr(measures, "SAMPLED_PAIRS", 25_000)
    sampled = dispersion(x, df, **options)
    assert 0 < abs(sampled.table["similarity_gap"] - exact.table["similarity_gap"]).max() < 0.005


@pytest.mark.parametrize("keys", [{}, {"id": "name"}, {"cluster": "person"}], ids=str)
def test_no_sample_shuffle_fold_or_draw_depends_on_the_seed_or_the_order(keys, monkeypatch):
    monkeypatch.setattr(measures, "EXACT_PAIRS", 1000)
    monkeypatch.setattr(measures, "SAMPLED_PAIRS", 500)
    x, df = pictures()
    df["name"] = df.index

    def tables(seed):
        order = np.random.default_rng(seed).permutation(len(df))
        options = {"group": "g", "attributes": NAMES[:6], "statistic": "median", **keys}
        result = dispersion(x[order], df.iloc[order].reset_index(drop=True), rng=seed, **options)
        drawn = [result.mediate("pooled", 4, resample, seed) for resample in (None, "images")]
        later = [result, result.placebo(3, seed), *drawn]
        return [result.table, result.prototypes(2, rng=seed), *(own.tidy() for own in later)]

    for first, second in zip(tables(1), tables(2), strict=True):
        pd.testing.assert_frame_equal(first, second, rtol=1e-7)


@pytest.mark.parametrize(("group", "statistic"), [("Male", "median"), ("Young", "mean")])
def test_the_celeba_reference(group, statistic):
    """Medians are slow, so they are checked on every fifth attribute."""
    expected = pd.read_csv(shared("reference/celeba_dispersion.csv")).query(
        "group == @group and statistic == @statistic"
    )
    expected = expected.iloc[:: 5 if statistic == "median" else 1, 2:].reset_index(drop=True)
    result = dispersion(
        embed.load(shared("data/celeba/siglip.npz")),
        pd.read_csv(shared("data/celeba/zero_shot.csv")),
        group=group,
        attributes=expected["attribute"],
        cluster="identity",
        statistic=statistic,
        floors="in_sample",
    )
    pd.testing.assert_frame_equal(result.table, expected, rtol=0, atol=1e-5)
    assert result.params["typicality"] > 0


def test_held_out_floors_find_no_direct_effect_of_small_cells_where_in_sample_floors_do():
    """The groups are alike, and the more typical an attribute, the smaller its reference cell."""
    rng = np.random.default_rng(0)
    few = np.geomspace(10, 200, 20).astype(int)
    sizes = np.r_[np.c_[few, 400 - few], np.c_[400 - few, few]]
    attribute, g = np.divmod(np.repeat(np.arange(sizes.size), sizes.ravel()), 2)
    df = pd.DataFrame(np.eye(40, dtype=bool)[attribute]).add_prefix("a")
    x = 1 + rng.normal(size=(len(df), 64))
    statistics = {}
    for floors in ("held_out", "in_sample"):
        result = dispersion(x, df.assign(g=g), group="g", attributes=list(df), floors=floors)
        paths = result.mediate("balanced", bootstrap=0).tidy().set_index("term")
        statistics[floors] = abs(paths["statistic"]["direct"])
    assert statistics["held_out"] < 3 < statistics["in_sample"]


@pytest.fixture(scope="module")
def result():
    return dispersion(*pictures(3000, people=1000), group="g", attributes=NAMES, cluster="person")


def test_the_summary_opens_with_the_answer_in_either_direction(result):
    x, df = pictures(3000, people=1000)
    typicality = result.table.set_index("attribute")["typicality"]
    found, size = result.summary().sentences
    assert "follows typicality: the more typical an attribute is of g=1, the more alike" in found
    assert f"slope is {result.params['typicality']:+.3g} (95% interval" in size
    text = str(result)
    assert text.index("follows typicality") < min(text.index("similarity_gap"), text.index("Floor"))
    for norms, words in ((-typicality, "runs against"), (typicality.abs(), "do not show")):
        other = dispersion(x, df, group="g", attributes=NAMES, cluster="person", typicality=norms)
        assert words in other.summary().sentences[0]
    assert result.mediate(bootstrap=0).summary().sentences[0].startswith("The change per unit of")


def test_regressions_equal_statsmodels(result):
    formula = "floor_gap_pooled ~ typicality + I(similarity_gap**2)"
    for cov_type in ("HC3", "HC2", "nonrobust"):
        ours, theirs = (
            result.regress(formula, cov_type),
            smf.ols(formula, result.table).fit(cov_type=cov_type, use_t=True),
        )
        np.testing.assert_allclose(
            ours.tidy()[["estimate", "std_error", "p_value"]].T,
            [theirs.params, theirs.bse, theirs.pvalues],
        )
        assert ours.rsquared_adj == pytest.approx(theirs.rsquared_adj)
    stacked = result.stacked(cov_type="cluster")
    theirs = smf.ols("floor_gap ~ (typicality + similarity_gap) * balanced", stacked.table).fit(
        cov_type="cluster", cov_kwds={"groups": pd.factorize(stacked.table.attribute)[0]}
    )
    np.testing.assert_allclose(
        stacked.tidy()[["estimate", "std_error"]].T, [theirs.params, theirs.bse]
    )
    assert stacked.rsquared_adj == pytest.approx(theirs.rsquared_adj)
    lines = result.tradeoff(cov_type="cluster")
    long = lines.table.melt(["attribute", "typicality"])
    theirs = smf.ols("value ~ 0 + variable + variable:typicality", long).fit(
        cov_type="cluster", cov_kwds={"groups": pd.factorize(long.attribute)[0]}, use_t=True
    )
    np.testing.assert_allclose(
        lines.tidy().loc[[2, 0, 3, 1], ["estimate", "std_error", "p_value"]].T,
        [theirs.params, theirs.bse, theirs.pvalues],
    )
    assert lines.rsquared_adj == pytest.approx(theirs.rsquared_adj)
    assert result.conf_int().loc["typicality", "conf_low"] > 0  # the planted slope


@pytest.mark.parametrize("resample", [None, "attributes", "images"])
def test_erased_shares_use_the_same_draws_for_both_centroids(result, resample):
    pooled, balanced = (result.mediate(c, 10, resample) for c in ("pooled", "balanced"))
    erased, terms = result.erased(10, resample), ["direct", "indirect"]
    np.testing.assert_allclose(erased.params, 1 - balanced.params[terms] / pooled.params[terms])
    np.testing.assert_allclose(erased.draws, 1 - balanced.draws[terms] / pooled.draws[terms])
    assert ("approximate" if resample else "two-way") in erased.summary()
    assert "geometry" in pooled.summary()


def test_a_ratio_has_an_error_only_if_its_denominator_keeps_one_sign(result):
    pooled = result.mediate(bootstrap=500)
    errors = [*result.erased(500).tidy()["std_error"], pooled.tidy()["std_error"].iloc[-1]]
    below = pooled.draws[["direct", "indirect", "total"]] < 0
    crosses = below.any() & ~below.all()
    assert crosses.any()
    assert np.isnan(errors).tolist() == crosses.tolist()


def test_prototypes_serve_a_minority_that_one_centroid_fails():
    rng, g = np.random.default_rng(0), np.arange(500) < 60
    x = np.eye(6)[g.astype(int)] + 0.05 * rng.normal(size=(500, 6))
    floors = dispersion(x, pd.DataFrame({"g": g, "a": 1}), group="g", attributes="a").prototypes(
        [1, 2]
    )
    assert floors["floor_gap"][0] < -0.8
    assert abs(floors["floor_gap"][1]) < 0.02


def test_what_is_skipped_and_what_is_refused():
    x, df = pictures()
    options = {"group": "g", "attributes": NAMES}
    thin = dispersion(
        x,
        df.assign(a0=df.index < 9),
        typicality={n: j for j, n in enumerate(NAMES[:-1])},
        **options,
    )
    assert thin.skipped["reason"].str.contains("under min_cell").tolist() == [True, False]
    assert thin.table["typicality"].tolist() == list(range(1, 11))
    for value, message in ((0, "all zero"), (np.nan, "not finite")):
        with pytest.raises(GapDecompError, match=f"{message}.*row 3"):
            dispersion(np.where(df.index.to_numpy()[:, None] == 3, value, x), df, **options)
    with pytest.raises(GapDecompError, match="have no vector"):
        dispersion(embed.Embeddings(np.arange(400), x), df.assign(id=df.index + 1), **options)
    few = dispersion(x, df, group="g", attributes=NAMES[:3])
    for call in (few.tidy, few.mediate, few.erased, few.placebo, few.tradeoff, few.stacked):
        with pytest.raises(GapDecompError, match="Too few usable attributes"):
            call()
    with pytest.raises(GapDecompError, match="held_out"):
        dispersion(x, df, floors="in_sample", **options).mediate(resample="images")


@pytest.mark.parametrize("analysis", ["mediate", "placebo"])
def test_the_command(cli, tmp_path, analysis):
    x, df = pictures()
    df["id"] = df.index
    df.to_csv(tmp_path / "t.csv", index=False)
    np.savez(tmp_path / "v.npz", ids=np.arange(400), vectors=x)
    flags = [
        "--embeddings",
        tmp_path / "v.npz",
        "--group",
        "g",
        "--attributes",
        ",".join(NAMES),
        "--analysis",
        analysis,
    ]
    few = {"shuffles": 5} if analysis == "placebo" else {}
    flags += [f"--{name}={value}" for name, value in few.items()]
    run = cli(
        "dispersion",
        tmp_path / "t.csv",
        *flags,
        "--format",
        "latex",
        "--report",
        tmp_path / "r.html",
    )
    expected = getattr(dispersion(x, df, group="g", attributes=NAMES), analysis)(**few)
    assert (
        run.out.splitlines()[1:] == pickle.loads(pickle.dumps(expected)).to_latex().splitlines()[1:]
    )
