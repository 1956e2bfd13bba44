"""Released calls give the released results, but for the corrections that are listed."""

import pytest

from tests.released import calls, comparing, views
from tests.released.corrected import CORRECTED, Correction

CASES = [*calls.CALLS, *calls.SEQUELS]
STORED = [*calls.PICKLED, "trained_leaderboard", "trained_scores"]
BEFORE = {"rows": ["a", "b"], "columns": {"estimate": [1.0, 2.0], "std_error": [0.1, None]}}
AFTER = {"rows": ["a", "b"], "columns": {"estimate": [1.0, 2.0], "std_error": [0.1, 0.2]}}


@pytest.mark.parametrize(
    ("case", "view"), [pair for pair in comparing.pairs(CASES) if pair[1] != "by_subtype"]
)
def test_a_call_gives_the_released_result(case, view):
    comparing.assert_as_released(calls.today(case), case, view)


def test_kinds_as_settings_give_what_subtypes_gave():
    released = comparing.recorded("decompose_subtypes")["by_subtype"]["columns"]
    now = views.take(calls.decompose(covariates=None, settings="kind"), "by_subtype")["columns"]
    assert now["group"] == released["group"]
    assert now["estimate"] == pytest.approx(released["estimate"], abs=1e-6)
    assert now["std_error"] == pytest.approx(released["std_error"], rel=0.1)


def test_every_correction_names_a_tested_view_and_a_reason():
    stored = [f"stored/{case}" for case in STORED]
    continued = [f"continued/{case}" for case in calls.SEQUELS]
    tested = comparing.pairs([*CASES, *stored, *continued])
    assert [entry for entry in CORRECTED if (entry.case, entry.view) not in tested] == []
    assert [entry for entry in CORRECTED if not entry.reason.strip()] == []


@pytest.mark.parametrize(
    ("now", "scope", "complaint"),
    [
        (BEFORE, {}, "Nothing differs"),
        (AFTER, {"terms": ("a",)}, "Nothing differs"),
        (AFTER, {"terms": ("a", "b")}, "do not differ"),
        (AFTER, {"columns": ("estimate", "std_error")}, "do not differ"),
        (AFTER | {"rows": ["c", "b"]}, {"terms": ("b",)}, "since the release"),
    ],
)
def test_a_correction_must_match_the_change(now, scope, complaint):
    correction = Correction("case", "view", "A reason.", **scope)
    with pytest.raises(AssertionError, match=complaint):
        comparing.assert_only_corrected(comparing.differences(BEFORE, now), [correction])


def test_a_new_column_is_no_change_but_a_lost_one_is():
    wider = BEFORE | {"columns": {"new": [0, 0]} | BEFORE["columns"]}
    assert comparing.differences(BEFORE, wider) == []
    assert [column for _, column, *_ in comparing.differences(wider, BEFORE)] == ["new"]


SANDWICH = {"cluster": "person", "cluster_errors": "sandwich"}
OLD_METHODS = {
    "decompose_clustered": lambda: calls.decompose(search=False, **SANDWICH),
    "decompose_full": lambda: calls.decompose(bootstrap=20, **SANDWICH),
    "mediate_clustered": lambda: calls.mediate(bootstrap=0, **SANDWICH),
    "mediate_clustered_bootstrap": lambda: calls.mediate(bootstrap=20, **SANDWICH),
}


@pytest.mark.parametrize("case", OLD_METHODS)
def test_the_sandwich_gives_the_released_clustered_errors(case):
    result = OLD_METHODS[case]()
    for view in ("tidy", "cov_params"):
        found = comparing.differences(comparing.recorded(case)[view], views.take(result, view))
        assert comparing.beyond_drawn_p_values(found, result) == []
