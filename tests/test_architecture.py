"""Imports run one way, analyses share their mechanisms, and the public names are what they say."""

import ast
import inspect
import pkgutil
import re
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import pytest
from helpers import ROOT

import gapdecomp

SOURCE = Path(gapdecomp.__file__).parent
BASICS = {"errors", "diagnostics", "limits", "_typing", "_files", "_progress", "__version__"}
CORE = {"inputs", "inference", "results"}
ALLOWED = {
    "inputs": set(),
    "inference": {"inputs"},
    "results": {"inputs", "inference"},
    "embed": {"inputs", "inference"},
    "datasets": {"inputs", "inference"},
    "decomposition": CORE,
    "mediation": CORE,
    "auditing": CORE,
    "geometry": CORE | {"mediation"},
    "constructs": {"inputs", "inference", "embed"},
    "screening": CORE | {"decomposition"},
    "comparing": CORE | {"decomposition"},
    "training": CORE | {"decomposition", "comparing", "explanation"},
    "studying": CORE | {"decomposition", "constructs", "training"},
    "retrieval": CORE | {"embed"},
    "repairs": CORE | {"embed", "retrieval"},
    "explanation": CORE | {"decomposition", "embed", "constructs", "repairs"},
    "cli": {"inputs", "results", "embed"},
}
ALLOWED["stored"] = set(ALLOWED) - {"cli", "datasets"}
ANALYSES = sorted(set(ALLOWED) - CORE - {"embed", "datasets", "cli", "stored"})
ENTRY_POINTS = {
    name
    for module in (gapdecomp, gapdecomp.retrieval)
    for name in module.__all__
    if inspect.isfunction(getattr(module, name))
} - {"load", "write_table"}  # which run no analysis
PRIVATE = r"_(?!replace$|asdict$)\w*[^_]"  # those two are a named tuple's public methods
ROW_STEPS = {
    "two_groups",
    "locate",
    "Covariates",
    "Labels",
    "sampling_weights",
    "DroppedRowsWarning",
}


@cache
def trees(folder):
    return {
        path: ast.parse(path.read_text(encoding="utf-8"))
        for path in (SOURCE / folder).rglob("*.py")
    }


def imports(tree):
    """Each imported name's path, as a list of its parts."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)


def entry_points_used(tree):
    """A public function can be reached by its name, its ``api`` module, or the whole package."""
    return [
        ".".join(parts)
        for parts in imports(tree)
        if parts[0] == "gapdecomp" and (parts[-1] in {*ENTRY_POINTS, "gapdecomp"} or "api" in parts)
    ]


def private_fields_read(tree):
    """Private attributes of anything but ``self``, read directly, by name, or through a copy."""
    found = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and re.fullmatch(PRIVATE, node.attr):
            if ast.unparse(node.value) not in ("self", "cls", "super()"):
                found.append(ast.unparse(node))
        elif isinstance(node, ast.Call) and re.match(
            r"""(getattr\([^,]+, ['"]_[^_]|vars\((?!self)|replace\((?!self).*\b_\w+=)""",
            ast.unparse(node),
        ):
            found.append(ast.unparse(node))
    return found


def row_steps_used(tree):
    return [parts[-1] for parts in imports(tree) if parts[-1] in ROW_STEPS]


def test_every_layer_is_listed_here_in_the_manual_and_in_the_tests():
    assert {path.parent.name for path in SOURCE.glob("*/__init__.py")} == set(ALLOWED)
    manual = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    assert [layer for layer in ALLOWED if f"`{layer}`" not in manual] == []
    assert [layer for layer in ALLOWED if not any(ROOT.glob(f"tests/{layer}/test_*.py"))] == []


@pytest.mark.parametrize("layer", ALLOWED)
def test_imports_run_one_way(layer):
    used = [parts for tree in trees(layer).values() for parts in imports(tree)]
    ours = {parts[1] for parts in used if parts[0] == "gapdecomp" and len(parts) > 1}
    assert ours - BASICS - {layer} <= ALLOWED[layer]
    if layer not in ("embed", "retrieval"):
        assert not {"torch", "open_clip", "transformers"} & {parts[0] for parts in used}


def test_no_modules_import_each_other_even_for_their_types():
    modules = {
        ("gapdecomp", *path.relative_to(SOURCE).with_suffix("").parts): tree
        for path, tree in trees("").items()
    }
    graph = {
        module: {tuple(p) for parts in imports(tree) for p in (parts, parts[:-1])} & set(modules)
        for module, tree in modules.items()
    }
    assert len(list(TopologicalSorter(graph).static_order())) == len(modules)


def test_no_two_classes_share_a_name():
    names = [
        node.name
        for tree in trees("").values()
        for node in tree.body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    ]
    assert [name for name in set(names) if names.count(name) > 1] == []


@pytest.mark.parametrize("check", [entry_points_used, private_fields_read, row_steps_used])
def test_analyses_build_on_each_other_through_the_shared_mechanisms(check):
    found = {
        path.name: check(tree)
        for layer in ANALYSES
        for path, tree in trees(layer).items()
        if path.name != "__init__.py" and check(tree)
    }
    assert found == {}


@pytest.mark.parametrize(
    ("check", "code"),
    [
        (entry_points_used, "from gapdecomp.decomposition.api import decompose"),
        (entry_points_used, "from gapdecomp.mediation import api"),
        (entry_points_used, "from gapdecomp import audit"),
        (entry_points_used, "import gapdecomp"),
        (private_fields_read, "result._fit"),
        (private_fields_read, "self.regress()._estimates"),
        (private_fields_read, "getattr(result, '_fit')"),
        (private_fields_read, "vars(result)"),
        (private_fields_read, "replace(base, _facts={})"),
        (row_steps_used, "from gapdecomp.inputs.groups import two_groups"),
    ],
)
def test_those_checks_see_a_breach(check, code):
    assert check(ast.parse(code))


def test_public_names_are_documented_and_shadow_no_module():
    for name in set(gapdecomp.__all__) - {"datasets", "embed", "retrieval"}:
        assert inspect.getdoc(getattr(gapdecomp, name))
        assert not list(SOURCE.glob(f"{name}.py")) + list(SOURCE.glob(f"{name}/__init__.py"))


@pytest.mark.parametrize("folder", ["benchmarks", "paper"])
def test_scripts_import_names_that_exist(folder):
    """The benchmarks are too slow to run here, and some reach into the package."""
    for path in (ROOT / folder).rglob("*.py"):
        for parts in imports(ast.parse(path.read_text(encoding="utf-8"))):
            if parts[0] == "gapdecomp":
                assert pkgutil.resolve_name(".".join(parts)) is not None, path
