"""What ``load`` opens besides released pickles, and what it refuses."""

import dataclasses
import pickle

import numpy as np
import pytest
from helpers import ROOT

import gapdecomp
from gapdecomp.errors import DataError
from gapdecomp.results import base
from gapdecomp.stored import loading, records
from tests import golden
from tests.golden import views
from tests.stored.test_stored import content, load

CURRENT = [
    ("core", "difference"),
    ("decomposition", "settings"),
    ("embed", "select"),
    ("explanation", "explain_captions"),
    ("families", "groups"),
    ("geometry", "tradeoff"),
    ("mitigation", "repair"),
]


@pytest.mark.parametrize(("area", "name"), CURRENT)
def test_a_pickle_of_this_version_needs_no_converter(area, name, monkeypatch):
    monkeypatch.setattr(loading, "CONVERTERS", {})
    result = golden.cases(area)[name]()
    wanted = views.views_of(result)
    again = load(pickle.dumps(result))
    assert views.tables(again, wanted) == views.tables(result, wanted) != {}


def test_a_saved_repair_opens():
    path = ROOT / "tests" / "fixtures" / "repair_v1.npz"
    assert repr(gapdecomp.load(path)) == repr(gapdecomp.Repair.load(path))


def test_a_pickle_of_a_later_format_is_refused(df, monkeypatch):
    result = gapdecomp.audit("y | g", df)
    with monkeypatch.context() as later:
        later.setattr(base, "FORMAT_VERSION", base.FORMAT_VERSION + 1)
        pickled = pickle.dumps(result)
    with pytest.raises(DataError, match="Upgrade gapdecomp"):
        load(pickled)


def test_a_class_that_no_release_had_is_refused():
    pickled = content("0.2.0-mitigation-query", "pickle")
    with pytest.raises(DataError, match="cannot convert"):
        load(pickled.replace(b"Query", b"Quest"))
    with pytest.raises(DataError, match="cannot convert"):
        load(content("0.2.0-mitigation-classifiers", "pickle").replace(b"Steered", b"Stirred"))


@pytest.mark.parametrize(
    ("pickled", "complaint"),
    [
        (b"", "neither a saved classifier or repair nor a pickle"),
        (b"id,gapdecomp.score\n1,2\n", "neither a saved classifier or repair nor a pickle"),
        (pickle.dumps([1, 2]), "neither a saved classifier or repair nor a pickle"),
        (pickle.dumps("gapdecomp.audit"), "none of gapdecomp's objects"),
        (content("0.2.0-explanation-audit", "pickle")[:1000], "truncated"),
    ],
    ids=["empty", "text", "foreign", "mention", "truncated"],
)
def test_another_file_is_refused(pickled, complaint):
    with pytest.raises(DataError, match=complaint):
        load(pickled)


def test_a_missing_file_and_other_arrays_are_refused(tmp_path):
    with pytest.raises(DataError, match="No such file"):
        gapdecomp.load(tmp_path / "absent")
    np.savez(tmp_path / "arrays.npz", x=[1])
    with pytest.raises(DataError, match="not a saved classifier or repair"):
        gapdecomp.load(tmp_path / "arrays.npz")


@pytest.mark.parametrize(("stored", "complaint"), [("a", r"lacks \['b'\]"), ("abc", r"\['c'\] to")])
def test_a_class_that_gained_or_lost_a_field_needs_a_new_converter(stored, complaint):
    today = dataclasses.make_dataclass("Today", ["a", ("b", int, 0)])
    old = records.Record()
    vars(old).update(dict.fromkeys(stored, 1))
    with pytest.raises(TypeError, match=complaint):
        records.same(today)(old)
