"""Agreement with R's cdgd."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import REFERENCE, shared

import gapdecomp

CASES = pd.read_csv(REFERENCE / "cdgd_cases.csv").fillna("")
RESULTS = pd.read_csv(REFERENCE / "cdgd_results.csv")
SYMBOLS = {
    "outcome": "Y",
    "untreated_outcome": "Y0",
    "prevalence": "D",
    "effect": "ATE",
    "covariance": "Cov",
}


def in_cdgd_names(result, conditional):
    prefix = "conditional " * conditional
    names = {name: prefix + name for name in ("prevalence", "effect", "selection")}
    main = result.tidy().replace({"term": {**names, "distribution": "Q distribution"}})
    groups = result.by_group()
    labels = [name for s in SYMBOLS.values() for name in (f"{s}_G1", f"{s}_G0", f"{s}_G1-{s}_G0")]
    groups["term"] = [*labels, prefix + "Jackson reduction"]
    return pd.concat([main, groups]).set_index("term")


def assert_matches(result, dataset, case):
    expected = RESULTS[(RESULTS["dataset"] == dataset) & (RESULTS["case"] == case)]
    assert len(expected) >= 7
    ours = in_cdgd_names(result, case.startswith("cond")).loc[expected["term"]]
    np.testing.assert_allclose(
        ours[["estimate", "std_error"]], expected[["point", "se"]], rtol=0, atol=1e-8
    )


@pytest.mark.parametrize("case", list(CASES.itertuples()), ids=lambda c: f"{c.dataset}-{c.case}")
def test_reference_case(case):
    if case.dataset == "card":
        data = gapdecomp.datasets.load_card()
    else:
        data = pd.read_csv(shared(f"reference/{case.dataset}.csv"))
    if case.nuisance_file:
        options = {"nuisance": pd.read_csv(shared(f"reference/{case.nuisance_file}"))}
    else:
        options = {
            "method": "parametric",
            "covariates": case.X.split(),
            "trim": (case.trim1, case.trim2),
        }
    result = gapdecomp.decompose(
        f"{case.Y} ~ {case.D} | {case.G}",
        data,
        conditional_on=case.Q.split() or None,
        weights=case.weight or None,
        **options,
    )
    assert result.nobs == case.n_used
    assert_matches(result, case.dataset, case.case)


def test_supplying_statsmodels_predictions_reproduces_cdgd():
    card = gapdecomp.datasets.load_card()
    right = "white + nearc4 + momdad14 + smsa66 + libcrd14 + region + KWW + age"
    outcome = [
        smf.ols(f"lwage ~ {right}", card[card.college == d]).fit().predict(card) for d in (0, 1)
    ]
    propensity = smf.logit(f"college ~ {right}", card).fit(disp=0).predict(card)
    nuisance = pd.DataFrame(
        {"propensity": propensity, "untreated": outcome[0], "treated": outcome[1]}
    )
    assert_matches(
        gapdecomp.decompose("lwage ~ college | white", card, nuisance=nuisance), "card", "uncond_pa"
    )


def test_the_committed_cases_are_all_the_cases():
    pd.testing.assert_frame_equal(
        CASES, pd.read_csv(shared("reference/decomposition_cases.csv")).fillna("")
    )
