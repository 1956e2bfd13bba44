"""Audits and mediations whose covariates leave little to estimate from."""

import numpy as np
import pandas as pd
import pytest

import gapdecomp


def pictured(mixed, images=10):
    """Pure noise for 100 people. Only ``mixed`` of them have an image with the other label."""
    person = np.repeat(np.arange(100), images)
    male = person % 2
    male[images * np.arange(mixed)] ^= 1
    noise = np.random.default_rng(0).normal(size=(len(person), 2))
    return pd.DataFrame(noise, columns=["y", "m"]).assign(person=person, male=male)


WITHIN_PEOPLE = {
    "covariate": lambda df, **own: gapdecomp.audit("y | male", df, covariates="C(person)", **own),
    "absorbed": lambda df, **own: gapdecomp.audit("y | male", df, absorb="person", **own),
    "linear": lambda df, **own: gapdecomp.mediate(
        "y ~ male", df, mediator="m", covariates="C(person)", bootstrap=0, **own
    ),
    "natural": lambda df, **own: WITHIN_PEOPLE["linear"](df, interaction=True, **own),
}


@pytest.mark.parametrize("analysis", WITHIN_PEOPLE)
def test_an_effect_that_few_people_identify_is_warned_of_or_refused(analysis):
    def warned(mixed, **options):
        return " ".join(map(str, WITHIN_PEOPLE[analysis](pictured(mixed), **options).warnings))

    with pytest.raises(gapdecomp.errors.IdentificationError, match="one cluster only"):
        warned(1, cluster="person")
    assert "effectively only 8 clusters" in warned(8, cluster="person")
    # Each has a row of 0.9 and nine of -0.1, which count as 0.9**2 / (0.9**4 + 9 * 0.1**4) rows.
    assert "effectively only 9 rows" in warned(8)
    assert "varies in" not in warned(60, cluster="person") + warned(60)


def test_an_audit_says_what_it_adjusted_for():
    df = pictured(60)
    assert (
        "'person', in 1 column(s)" in gapdecomp.audit("y | male", df, covariates="person").summary()
    )
    assert "'person', in 99 column(s)" in WITHIN_PEOPLE["covariate"](df).summary()
    both = WITHIN_PEOPLE["absorbed"](df, covariates="m")
    assert "'m'; fixed effects of 'person', in 100 column(s)" in both.summary()


@pytest.mark.parametrize("absorbed", [{"covariates": "C(person)"}, {"absorb": "person"}])
def test_a_score_that_varies_only_where_the_groups_never_meet_is_refused(absorbed):
    df = pictured(60)
    df["y"] = np.where(df["person"] < 60, df["person"] % 3, df["y"])
    with pytest.raises(gapdecomp.errors.IdentificationError, match="determine the score exactly"):
        gapdecomp.audit("y | male", df, **absorbed)
