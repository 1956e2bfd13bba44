"""An audit and a mediation that adjust for a covariate with very many levels.

Both use only the released API. Each returns its estimates and then their errors, so that two
versions can be checked against each other.
"""

import numpy as np
import pandas as pd

import gapdecomp


def by_site(rows, levels):
    """Sites of unequal sizes, each of which shifts the group's share, the mediator and y."""
    rng = np.random.default_rng(0)
    sizes = rng.uniform(1, 4, levels)
    site = rng.choice(levels, rows, p=sizes / sizes.sum())
    shift = rng.normal(size=levels)[site]
    g = 1 * (rng.normal(size=rows) + 0.5 * shift > 0)
    m = 0.5 * g + shift + rng.normal(size=rows)
    y = 0.3 * g + 0.4 * m - shift + rng.normal(size=rows)
    return pd.DataFrame({"y": y, "g": g, "m": m, "site": pd.Categorical(site)})


def _reported(result, terms):
    table = result.tidy().set_index("term").loc[terms]
    return np.r_[table["estimate"], table["std_error"]]


def audit():
    """50,000 rows and 1,000 levels."""
    result = gapdecomp.audit("y | g", by_site(50_000, 1000), covariates="site")
    return _reported(result, ["adjusted_difference"])


def mediate():
    """20,000 rows and 300 levels, with the default 1,000 draws."""
    result = gapdecomp.mediate("y ~ g", by_site(20_000, 300), mediator="m", covariates="site")
    return _reported(result, ["direct", "indirect", "total"])
