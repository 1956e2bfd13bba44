"""Old import paths, and the version in a pickle."""

import importlib
import pickle

import pytest

import gapdecomp
from gapdecomp import _moved
from gapdecomp.results import base


@pytest.mark.parametrize(
    ("module", "name", "public"),
    [
        ("construct", "Construct", gapdecomp.Construct),
        ("labelling", "label", gapdecomp.label),
        ("screening", "screen", gapdecomp.screen),
        ("screen_result", "Screen", gapdecomp.Screen),
    ],
)
def test_an_old_path_gives_todays_object(module, name, public):
    assert getattr(importlib.import_module(f"gapdecomp.training.{module}"), name) is public


@pytest.mark.parametrize("module", _moved.MODULES)
def test_every_old_module_imports(module):
    assert [name for name in vars(importlib.import_module(module)) if not name.startswith("_")]


def test_a_pickle_from_a_later_format_is_refused(df, monkeypatch):
    result = gapdecomp.audit("y | g", df)
    with monkeypatch.context() as later:
        later.setattr(base, "FORMAT_VERSION", base.FORMAT_VERSION + 1)
        stored = pickle.dumps(result)
    with pytest.raises(gapdecomp.GapDecompError, match="Upgrade gapdecomp"):
        pickle.loads(stored)
