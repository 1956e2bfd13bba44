"""Moderated mediation, against R's lavaan and mediation, and against separate fits."""

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT

from gapdecomp import GapDecompError, mediate

PEERS = pd.read_csv(ROOT / "tests" / "reference" / "moderated_results.csv")


def simulated(n=600, seed=0):
    """``reference/moderated.R`` reads this table. NumPy's legacy stream never changes."""
    rng = np.random.RandomState(seed)
    df = pd.DataFrame({"c": rng.normal(size=n), "site": rng.choice([*"abbc"], n)})
    df["w"] = rng.randint(0, 7, n)
    df["x"] = rng.binomial(1, 0.3 + 0.05 * df["w"])
    shift = 0.2 * df["w"] + 0.5 * (df["site"] == "c")
    df["m"] = df["x"] * (0.3 + shift) + shift + 0.5 * df["c"] + rng.normal(size=n) * (1 + df["x"])
    df["y"] = df["m"] * (0.5 - shift + 0.4 * df["x"] * shift) + df["x"] * shift + df["c"]
    return df.assign(y=df["y"] + rng.normal(size=n), k=rng.normal(df["x"]), person=df.index // 3)


DF = simulated()


@pytest.mark.parametrize(("peer", "moderator"), list(PEERS.groupby(["peer", "moderator"]).groups))
def test_it_agrees_with_r(peer, moderator):
    theirs = PEERS.query("peer == @peer and moderator == @moderator").set_index("term")
    options = {"interaction": False if peer == "lavaan" else None, "cov_type": "HC0"}
    result = mediate(
        "y ~ x", DF, mediator="m", moderator=moderator, covariates="c", bootstrap=0, **options
    )
    ours = result.tidy().set_index("term").loc[theirs.index]
    if peer == "lavaan":
        np.testing.assert_allclose(ours["estimate"], theirs["estimate"], atol=1e-5)
        np.testing.assert_allclose(ours["std_error"], theirs["std_error"], rtol=1e-4)
    else:  # it simulates 2,000 draws, and takes the two equations to be independent
        assert ((ours["estimate"] - theirs["estimate"]).abs() < 0.1 * theirs["std_error"]).all()
        np.testing.assert_allclose(ours["std_error"], theirs["std_error"], rtol=0.15)


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ c"])
@pytest.mark.parametrize("options", [{}, {"interaction": False, "cluster": "person"}], ids=str)
def test_levels_have_the_terms_of_their_own_fits(formula, options):
    """Each site has the same values of x, since a number's slopes are taken at its overall mean."""
    df = pd.concat([simulated(150, seed).assign(site=site) for seed, site in enumerate("abc")])
    df = df.assign(c=np.tile(df["c"][:150], 3), v=np.tile(1 + df["w"][:150], 3))
    df = df.reset_index(drop=True).assign(id=range(450), person=np.arange(450) // 3)
    options = options | {"mediator": ["m", "k"], "bootstrap": 0, "weights": "v"}
    found = mediate(formula, df, moderator="site", **options).tidy().set_index("term")
    own = {site: mediate(formula, rows, **options).estimates for site, rows in df.groupby("site")}
    for label, expected in {**own, "c - a": own["c"] - own["a"]}.items():
        table = expected.tidy().set_index("term").drop("proportion_mediated")
        ours = found.loc[table.index + f" | site={label}"]
        np.testing.assert_allclose(ours["estimate"], table["estimate"], atol=1e-10)
        if formula == "y ~ x":
            np.testing.assert_allclose(ours["std_error"], table["std_error"], rtol=0.03)


def test_the_bootstrap_agrees_with_the_delta_method_and_the_result_is_shown():
    drawn, analytic = (
        mediate("y ~ x", DF, mediator="m", moderator="w", bootstrap=draws) for draws in (500, 0)
    )
    np.testing.assert_allclose(drawn.draws.std(), analytic.tidy()["std_error"], rtol=0.15)
    assert "where w is 5" in drawn.summary()
    assert "<img" in drawn.report()
    with pytest.raises(GapDecompError, match="no moderator"):
        drawn.sobel_tests()


def test_the_flag(cli, tmp_path):
    DF.to_csv(tmp_path / "t.csv", index=False)
    run = cli("mediate", "y ~ x", tmp_path / "t.csv", "--mediator=m", "--moderator=site")
    assert "indirect | site=c - b" in run.out, run.err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"moderator": "m"}, "is the mediator"),
        ({"moderator": "one"}, "constant"),
        ({"moderator": "absent"}, "absent"),
        ({"moderator": ["w", "site"]}, "one moderator"),
        ({"moderator": "name"}, "200 levels"),
        ({"moderator": "copy"}, "does not vary"),
        ({"moderator": "w", "covariates": "w"}, "moderator"),
        ({"moderator": "w", "link": "logit"}, "linear"),
    ],
)
def test_bad_input(options, message):
    df = DF.assign(one=1, copy=DF["x"], name="p" + DF["person"].astype(str))
    with pytest.raises(GapDecompError, match=message):
        mediate("y ~ x", df, mediator="m", **options)
