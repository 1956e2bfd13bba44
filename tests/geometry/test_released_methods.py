"""An argument gives each released method, and so its released values."""

import pytest

from tests.released import calls, comparing, views

RELEASED = {
    "regress": lambda result: result.regress(cov_type="HC3"),
    "stacked": lambda result: result.stacked(cov_type="cluster"),
    "tradeoff": lambda result: result.tradeoff(cov_type="cluster"),
    "dispersion_mediate": lambda result: result.mediate(bootstrap=20, cov_type="HC3"),
    "dispersion_mediate_images": lambda r: r.mediate("balanced", 20, "images", cov_type="HC3"),
    "erased": lambda result: result.erased(20, cov_type="HC3"),
    "placebo": lambda result: result.placebo(10, shuffle="within", cov_type="HC3"),
}


@pytest.mark.parametrize("case", RELEASED)
def test_an_argument_gives_the_released_values(case):
    result = RELEASED[case](calls.today("dispersion_clustered"))
    for view, recorded in comparing.recorded(case).items():
        found = comparing.differences(recorded, views.take(result, view))
        assert comparing.beyond_drawn_p_values(found, result) == [], view


def test_a_released_pickle_keeps_its_errors_and_gives_the_new_ones_on_request():
    stored = calls.stored("dispersion_clustered")
    assert "HC3 errors" in stored.summary()
    today = calls.today("dispersion_clustered").tidy()["std_error"]
    asked = stored.regress(cov_type="two_way").tidy()["std_error"]
    assert list(asked) == pytest.approx(list(today))
