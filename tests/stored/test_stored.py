"""What a release pickled opens whole, gives what it gave, and can be used further.

An entry of ``changes/AREA.toml`` excuses a deliberate difference, and fails if there is none:

    [[change]]
    cases = ["0.1.0-full", "*-subtypes"]  # patterns of RELEASE-CASE
    views = ["r.by_subtype()"]
    reason = "Kinds of the class are settings."
    now = "r.by_setting()"  # the view to take instead, if it has moved
    rows = ["share*"]  # patterns of the rows that differ
    columns = ["conf_low"]  # and the columns; given only one of the two, the other is all
"""

import functools
import gzip
import json
import pickle
import pickletools
import re
import tempfile
import tomllib
from fnmatch import fnmatchcase
from pathlib import Path

import pandas as pd
import pytest

import gapdecomp
from gapdecomp.stored.loading import CONVERTERS
from tests import golden
from tests.golden import views
from tests.stored import RECORDED

NAMES = [
    f"{path.parent.name}-{path.name.removesuffix('.json.gz')}"
    for path in sorted(RECORDED.glob("*/*.json.gz"))
]
CHANGES = {
    path.stem: tomllib.loads(path.read_text(encoding="utf-8")).get("change", [])
    for path in RECORDED.with_name("changes").glob("*.toml")
}


def content(name, suffix):
    release, case = name.split("-", 1)
    return gzip.decompress((RECORDED / release / f"{case}.{suffix}.gz").read_bytes())


@functools.cache
def recorded(name):
    return json.loads(content(name, "json"))


def load(pickled):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "stored.pickle")
        path.write_bytes(pickled)
        return gapdecomp.load(path)


@functools.cache
def stored(name):
    return load(content(name, "pickle"))


def each(names):
    groups = {name: pytest.mark.xdist_group(f"stored_{name.split('-')[1]}") for name in names}
    return pytest.mark.parametrize("name", [pytest.param(n, marks=m) for n, m in groups.items()])


def by_subtype(result):
    """The table that subtypes had, from the one that now holds them."""
    table = result.by_setting()
    suffix = " by subtype" if table["term"].str.endswith(" by subtype").any() else ""
    terms = {term + suffix: term for term in ("total", "composition", "within")}
    gaps = table[table["term"].isin(terms)].replace({"term": terms}).assign(subtype="")
    rates = table[table["group"] != "difference"]
    named = rates["term"].str.extract(r"(?P<term>\w+)\[(?:kind=)?(?P<subtype>.*)\]")
    return pd.concat([gaps, rates.assign(**named)])


def applies(change, name):
    release, _, case = name.split("-")
    return any(fnmatchcase(f"{release}-{case}", pattern) for pattern in change["cases"])


def excuses(change, row, column, *_):
    rows = change.get("rows", ["*"])
    return column in change.get("columns", [column]) and any(fnmatchcase(row, p) for p in rows)


def unexcused(name, view, before):
    changes = [c for c in CHANGES[name.split("-")[1]] if applies(c, name) and view in c["views"]]
    taken = next((change["now"] for change in changes if "now" in change), view)
    now = views.table(stored(name), taken, by_subtype=by_subtype)
    single = ".predict(" in view or ".transform(" in view
    found = views.differences(before, now, same_rows=False, single=single)
    partial = [change for change in changes if "rows" in change or "columns" in change]
    for change in partial:
        assert any(excuses(change, *one) for one in found), f"{view} does not differ: {change}"
    return [one for one in found if not any(excuses(change, *one) for change in partial)]


@each(NAMES)
def test_a_pickle_gives_its_released_tables(name):
    assert recorded(name)["tables"] or recorded(name)["wording"]
    lines = []
    for view, before in recorded(name)["tables"].items():
        lines += views.described(view, unexcused(name, view, before))
    assert lines == [], "\n".join(lines)


@each(name for name in NAMES if recorded(name)["wording"])
def test_a_pickle_keeps_its_title_facts_notes_and_warnings(name):
    said, thing = recorded(name)["wording"], stored(name)
    summary = thing.summary() if "kinds" in said else thing
    assert summary.title == said["title"]
    assert said["title"] in summary
    assert "<" in summary._repr_html_()
    if "kinds" not in said:
        assert dict(summary.facts) == said["facts"]
        assert [list(summary.sentences), list(summary.warnings)] == [
            said["notes"],
            said["warnings"],
        ]
        return
    now = json.loads(thing.to_json())
    assert {key: now["facts"].get(key) for key in said["facts"]} == said["facts"]
    assert [note for note in said["notes"] if note not in now["notes"]] == []
    assert [str(warning) for warning in thing.warnings] == said["warnings"]
    kinds = [kind.replace("ImageCovariates", "Model") for kind in said["kinds"]]
    assert [type(warning).__name__ for warning in thing.warnings] == kinds


@each(NAMES)
def test_a_pickle_holds_no_stand_in_and_can_be_pickled_again(name):
    pickled = pickle.dumps(stored(name))
    assert not re.search(rb"gapdecomp.stored.(records|loading)", pickled)
    again = load(pickled)
    assert type(again) is type(stored(name))
    if "r.tidy()" in recorded(name)["tables"]:
        assert views.table(again, "r.tidy()") == views.table(stored(name), "r.tidy()")


@pytest.mark.slow
@each(name for name in NAMES if "kinds" in recorded(name)["wording"])
def test_a_pickled_result_draws_its_report(name):
    assert "<table" in stored(name).report()
    assert r"\toprule" in stored(name).to_latex()


@pytest.mark.parametrize("area", sorted(CHANGES))
def test_every_change_names_a_recorded_view_and_a_reason(area):
    assert any(f"-{area}-" in name for name in NAMES)
    for change in CHANGES[area]:
        names = [name for name in NAMES if f"-{area}-" in name and applies(change, name)]
        assert set(change["views"]) <= {view for n in names for view in recorded(n)["tables"]}
        assert change["reason"]


def test_every_converter_has_a_fixture():
    named = set()
    for name in NAMES:
        operations = pickletools.genops(content(name, "pickle"))
        named |= {text for _, text, _ in operations if isinstance(text, str)}
    assert [name for name in set(CONVERTERS) - named if not name.endswith("Warning")] == []


@each(name for name in NAMES if name.startswith("0.1.0-decomposition"))
def test_a_decomposition_of_the_first_release_says_what_it_lacks(name):
    old = stored(name)
    with pytest.raises(gapdecomp.GapDecompError, match="fitted again"):
        old.estimates - old.estimates
    with pytest.raises(gapdecomp.GapDecompError, match="Fit it again"):
        old.fit.predictions()


WITHOUT_GROUPS = ("-core-", "mediate_clusters", "paths", "leaderboard", "skew", "query", "counts")


@each(n for n in NAMES if n.startswith("0.1.0") and not any(w in n for w in WITHOUT_GROUPS))
def test_a_result_of_the_first_release_names_its_groups(name):
    assert (stored(name).focal, stored(name).reference) == ("male", "female")


@each(["0.1.0-geometry-dispersion"])
def test_a_dispersion_of_the_first_release_gives_todays_errors_on_request(name):
    asked = views.table(stored(name).regress(cov_type="two_way"), "r.tidy()")
    today = views.table(golden.cases("geometry")["dispersion_clusters"](), "r.tidy()")
    assert views.differences(today, asked, same_rows=True) == []
