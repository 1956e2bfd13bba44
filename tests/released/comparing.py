"""Today's views held against the recorded ones."""

import functools
import json
import math
from collections import Counter

from tests.released import RECORDED, views
from tests.released.corrected import CORRECTED

RELATIVE = 1e-7
ABSOLUTE = 1e-9
ABSENT = "(absent)"
ORDER = "(order)"


def results_path(case):
    return RECORDED / "results" / f"{case}.json"


@functools.cache
def recorded(case):
    """The released views of a case, by name. ``stored/NAME`` has those of ``NAME``."""
    return json.loads(results_path(case.rpartition("/")[2]).read_text(encoding="utf-8"))


def pairs(cases):
    return [(case, view) for case in cases for view in recorded(case)]


def same(released, now):
    if isinstance(released, float) and isinstance(now, float | int):
        return math.isclose(released, now, rel_tol=RELATIVE, abs_tol=ABSOLUTE)
    return released == now


def numbered(labels):
    """Each label with how often it has occurred, which tells repeated labels apart."""
    seen = Counter()
    rows = []
    for label in labels:
        seen[label] += 1
        rows.append((label, seen[label]))
    return rows


def in_both(first, second):
    wanted = set(second)
    return [item for item in first if item in wanted]


def differences(released, now):
    """A (row label, column, released value, value now) for each change. New columns are none."""
    found = []
    old_rows = numbered(released["rows"])
    new_rows = numbered(now["rows"])
    for column, values in released["columns"].items():
        if column not in now["columns"]:
            found.append(("(all)", column, "(present)", ABSENT))
            continue
        old = dict(zip(old_rows, values, strict=True))
        new = dict(zip(new_rows, now["columns"][column], strict=True))
        for row in old | new:
            before = old.get(row, ABSENT)
            after = new.get(row, ABSENT)
            if not same(before, after):
                found.append((row[0], column, before, after))
    for old, new in ((old_rows, new_rows), (released["columns"], now["columns"])):
        if in_both(old, new) != in_both(new, old):
            found.append((ORDER, ORDER, list(old), list(new)))
    return found


def beyond_drawn_p_values(found, result):
    """No argument gives a bootstrap's released p-values, which disagreed with its intervals."""
    drawn = getattr(result, "estimates", None) and result.estimates.draws is not None
    return [change for change in found if not (drawn and change[1] == "p_value")]


def covers(correction, difference):
    row, column, *_ = difference
    if correction.terms and not {row, column} & set(correction.terms):
        return False
    return not correction.columns or column in correction.columns


def assert_only_corrected(found, corrections):
    for correction in corrections:
        covered = [difference for difference in found if covers(correction, difference)]
        assert covered, f"Nothing differs from the release: {correction}"
        changed = {label for row, column, *_ in covered for label in (row, column)}
        unchanged = {*correction.terms, *correction.columns} - changed
        assert not unchanged, f"{sorted(unchanged)} do not differ from the release: {correction}"
    lines = [
        "row {}, column {}: released {!r}, now {!r}".format(*difference)
        for difference in found
        if not any(covers(correction, difference) for correction in corrections)
    ]
    assert not lines, "\n".join([f"{len(lines)} change(s) since the release:", *lines[:30]])


def assert_as_released(result, case, view):
    found = differences(recorded(case)[view], views.take(result, view))
    corrections = [entry for entry in CORRECTED if (entry.case, entry.view) == (case, view)]
    assert_only_corrected(found, corrections)
