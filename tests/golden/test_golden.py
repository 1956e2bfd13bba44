"""Each documented call gives its recorded numbers."""

import pytest

from tests.golden import AREAS, cases, recorded, views

CASES = [
    pytest.param(area, name, marks=pytest.mark.xdist_group(f"golden_{area}"))
    for area in AREAS
    for name in cases(area)
]
BEFORE = {"term": ["a", "b"], "estimate": [1.0, None]}


@pytest.mark.parametrize(("area", "name"), CASES)
def test_a_call_gives_its_recorded_numbers(area, name):
    result = cases(area)[name]()
    assert recorded(area)[name]
    changes = []
    for view, before in recorded(area)[name].items():
        now = views.table(result, view)
        found = views.differences(before, now, same_rows=True, single=name.endswith("_float32"))
        changes += views.described(view, found)
    assert changes == [], "\n".join(changes)


@pytest.mark.parametrize(
    ("now", "differs", "differs_in_any_order"),
    [
        (BEFORE | {"new": [0, 0]}, False, False),
        (BEFORE | {"estimate": [1.0 + 1e-8, None]}, False, False),
        (BEFORE | {"estimate": [1.0 + 1e-6, None]}, True, True),
        (BEFORE | {"estimate": [1.0, 0.0]}, True, True),
        ({"term": ["a", "b"]}, True, True),
        ({"term": ["a"], "estimate": [1.0]}, True, True),
        ({"term": ["b", "a", "c"], "estimate": [None, 1.0, 2.0]}, True, False),
    ],
)
def test_what_counts_as_a_change(now, differs, differs_in_any_order):
    assert bool(views.differences(BEFORE, now, same_rows=True)) == differs
    assert bool(views.differences(BEFORE, now, same_rows=False)) == differs_in_any_order
