"""Every public function and method says what it takes, returns and raises, with an example."""

import builtins
import doctest
import importlib
import inspect
import pkgutil
import re

import pytest
from example_files import write_files_named_in
from models import SIGLIP

import gapdecomp
from gapdecomp import datasets, embed, errors, retrieval
from gapdecomp.results.base import Result
from gapdecomp.retrieval.trained import Trained

SECTIONS = ["Parameters", "Returns", "Raises", "Warns", "Attributes", "See Also", "Notes"]
SECTIONS += ["References", "Examples"]
# The package makes these, so their constructors are not described.
MADE_FOR_USERS = (
    Exception,
    Result,
    Trained,
    gapdecomp.Construct,
    gapdecomp.Estimates,
    gapdecomp.Repair,
    gapdecomp.RepairedClassifier,
    retrieval.Images,
    retrieval.Skew,
    retrieval.Task,
)
# Of these, the reference lists only some members. The others are for the package's own use.
LISTED_MEMBERS = {
    Trained: ["save", "load"],
    gapdecomp.Estimates: ["tidy", "select", "stack"],
    embed.Encoder: ["images", "texts", "at_precision"],
}
ESTIMATORS = ["decompose", "decompose_groups", "decompose_recall", "dispersion", "mediate", "audit"]
ESTIMATORS += ["screen", "Decomposition.sensitivity", "leaderboard", "skew"]
CANNOT_FAIL = (retrieval.Method.fit, retrieval.Query.variant)


def is_ours(thing):
    return thing.__module__.startswith("gapdecomp")


def members(cls):
    """A class's public methods and properties, each under the class that defines it."""
    for owner in filter(is_ours, cls.__mro__):
        for name, member in vars(owner).items():
            listed = name in LISTED_MEMBERS.get(cls, [name]) and not name.startswith("_")
            if listed and hasattr(member, "__get__") and cls is not retrieval.Skew:
                yield f"{owner.__name__}.{name}", getattr(owner, name)


def public():
    modules = (gapdecomp, datasets, embed, retrieval)
    things = [getattr(module, name) for module in modules for name in module.__all__]
    found = {thing.__name__: thing for thing in [*things, Trained] if callable(thing)}
    for cls in list(filter(inspect.isclass, found.values())):
        found.update(members(cls))
    return found


def is_called(thing):
    if inspect.isclass(thing):
        return not issubclass(thing, MADE_FOR_USERS)
    return inspect.isfunction(thing) or inspect.ismethod(thing)


PUBLIC = public()
CALLED = {name: thing for name, thing in PUBLIC.items() if is_called(thing)}


def sections(thing):
    """The text under each heading, in order."""
    _, *parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.getdoc(thing) or "", flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def entries(section):
    """Each unindented line of a section, with the description under it."""
    return re.findall(r"^(\S.*)\n?((?: +.*\n?)*)", section, flags=re.MULTILINE)


def names_in(section):
    heads = (head.partition(" :")[0] for head, _ in entries(section))
    return [name.strip() for head in heads for name in head.split(",")]


def parameters(thing):
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    own = inspect.signature(thing).parameters.values()
    return [stars.get(one.kind, "") + one.name for one in own if one.name != "self"]


def is_error(name):
    found = getattr(errors, name, None) or getattr(builtins, name, None)
    return inspect.isclass(found) and issubclass(found, Exception)


def faults(thing):
    """What a callable's docstring lacks, or has wrong."""
    found = sections(thing)
    taken = parameters(thing)
    if list(found) != [heading for heading in SECTIONS if heading in found]:
        yield f"the sections must be among, and in the order of, {SECTIONS}"
    if (documented := names_in(found.get("Parameters", ""))) != taken:
        yield f"Parameters has {documented}, and the signature {taken}"
    for head, description in entries(found.get("Parameters", "")):
        if " : " not in head and not description:
            yield f"{head} has neither a type nor a description"
    returns = inspect.signature(thing).return_annotation not in (None, "None", "NoReturn")
    if returns and not inspect.isclass(thing) and "Returns" not in found:
        yield "Returns is missing"
    if taken and "Raises" not in found and thing not in CANNOT_FAIL:
        yield "Raises is missing"
    for head, description in entries(found.get("Raises", "")):
        if not (is_error(head) and description):
            yield f"under Raises, {head!r} must be one exception class, with when it is raised"
    examples = doctest.DocTestParser().get_examples(found.get("Examples", ""))
    if not examples or examples[0].source != "import gapdecomp\n":
        yield "Examples must start with '>>> import gapdecomp'"
    if not any(thing.__name__ in example.source for example in examples):
        yield f"no example uses {thing.__name__}"


@pytest.mark.parametrize("name", PUBLIC)
def test_every_public_name_has_a_docstring(name):
    assert inspect.getdoc(PUBLIC[name])


@pytest.mark.parametrize("name", CALLED)
def test_a_docstring_is_complete(name):
    assert list(faults(CALLED[name])) == []


@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_estimator_cites_its_source(name):
    assert "References" in sections(PUBLIC[name])


def test_the_checks_see_each_fault():
    def careless(first, second) -> int:
        """Add.

        Raises
        ------
        NoSuchError
            Never.

        Parameters
        ----------
        second, first
        """

    found = " ".join(faults(careless))
    for fault in ("order", "signature", "neither", "Returns", "NoSuchError", "start", "uses"):
        assert fault in found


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
