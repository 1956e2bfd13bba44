"""The selection study's rules for adjusting p-values and reaching a verdict, as planned."""

import numpy as np
import pandas as pd
from scipy import stats
from selection_plan import ALPHA, AVERAGE, PRIMARY
from statsmodels.stats.multitest import multipletests

KEYS = ["list", "captioner"]


def larger(result):
    """Which of two components is larger in size: |a| > |b| if a + b and a - b have one sign."""
    pair = ["prevalence", "selection"]
    contrasts = np.array([[1, 1], [1, -1]])
    covariance = contrasts @ result.cov_params().loc[pair, pair].to_numpy() @ contrasts.T
    z = contrasts @ result.params[pair].to_numpy() / np.sqrt(np.diag(covariance))
    if not (np.abs(z) > stats.norm.isf(ALPHA / 2)).all():
        return "unclear"
    return "prevalence" if z[0] * z[1] > 0 else "selection"


def adjusted(estimates, tested):
    """Holm's adjustment within the plan's families. Thin lists and single settings get none."""
    p = estimates["p_value"].where(estimates["list"].isin(tested))
    chosen = p[~estimates["term"].str.contains("[", regex=False)].dropna()
    families = [
        estimates["captioner"] == AVERAGE,
        estimates["term"].mask(estimates["term"].isin(PRIMARY), "primary"),
    ]
    holm = chosen.groupby(families).transform(lambda own: multipletests(own, method="holm")[1])
    return estimates.assign(p_value=p, p_adjusted=holm)


def verdict(contrasts, selections):
    """The plan's rule, from the primary contrasts and selection under each set of covariates."""
    if contrasts["p_adjusted"].isna().all():
        return "too thin"
    shown = contrasts.loc[contrasts["p_adjusted"] < ALPHA, "estimate"]
    if (shown > 0).any():
        return "mixed" if (shown < 0).any() else "opposite"
    if len(shown) == len(contrasts) and (selections < 0).all():
        return "supported"
    return "partly supported" if len(shown) else "not shown"


def verdicts(estimates, by_covariates):
    """A row for each list and captioner, with the range of the recall gap's selection."""
    recall = by_covariates.query("term == 'recall: selection'").set_index(KEYS).sort_index()
    rows = []
    for key, contrasts in estimates.loc[estimates["term"].isin(PRIMARY)].groupby(KEYS, sort=False):
        sets = recall[recall.index.isin([key])]
        rows.append(
            {
                **dict(zip(KEYS, key, strict=True)),
                "verdict": verdict(contrasts, sets["estimate"]),
                "selection_min": sets["estimate"].min(),
                "selection_max": sets["estimate"].max(),
                "sets": len(sets),
                "sets_warned": (sets["warnings"] != "").sum(),
            }
        )
    return pd.DataFrame(rows)
