"""Every public name has a docstring, each entry point describes its arguments, and examples run."""

import doctest
import importlib
import inspect
import pkgutil
import re

import pytest
from example_files import write_files_named_in
from models import SIGLIP

import gapdecomp
from gapdecomp import datasets, embed, retrieval

MODULES = (gapdecomp, datasets, embed, retrieval)
PUBLIC = {name: getattr(module, name) for module in MODULES for name in module.__all__}


def test_every_public_name_has_a_docstring():
    assert [name for name, thing in PUBLIC.items() if not inspect.getdoc(thing)] == []


def test_every_function_names_each_of_its_options():
    unnamed = [
        f"{name}({option.name})"
        for name, thing in PUBLIC.items()
        if inspect.isfunction(thing)
        for option in inspect.signature(thing).parameters.values()
        if option.kind is option.KEYWORD_ONLY
        and not re.search(rf"\b{option.name}\b", inspect.getdoc(thing))
    ]
    assert unnamed == []


def with_examples():
    """Every docstring of the package that has an example, public or not."""
    found = {}
    for module in pkgutil.walk_packages(gapdecomp.__path__, "gapdecomp."):
        if not module.name.endswith("__main__"):
            tests = doctest.DocTestFinder().find(importlib.import_module(module.name), globs={})
            found |= {test.name: test for test in tests if test.examples}
    return found


EXAMPLES = with_examples()


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs(name, request, tmp_path, monkeypatch):
    test = EXAMPLES[name]
    monkeypatch.chdir(tmp_path)
    write_files_named_in(test.docstring, tmp_path)
    for example in test.examples:
        assert not example.options.get(doctest.SKIP)
        if SIGLIP in example.source:  # a small model stands in, to keep this quick
            example.source = example.source.replace(SIGLIP, request.getfixturevalue("tiny"))
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE)
    assert not runner.run(test, out=report.append).failed, "".join(report)
