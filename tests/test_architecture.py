"""Imports run one way, and the public names are what they say."""

import ast
import inspect
from pathlib import Path

import pytest

import gapdecomp

SOURCE = Path(gapdecomp.__file__).parent
BASICS = {"errors", "limits", "_typing", "_files", "_moved", "_progress", "__version__"}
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
    "constructs": {"inputs", "embed"},
    "screening": CORE | {"decomposition"},
    "training": CORE | {"decomposition"},
    "retrieval": CORE | {"embed"},
    "cli": {"inputs", "results", "embed"},
}


def imports(folder):
    for path in (SOURCE / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                yield from (
                    (path, f"{node.module}.{alias.name}".split(".")) for alias in node.names
                )
            elif isinstance(node, ast.Import):
                yield from ((path, alias.name.split(".")) for alias in node.names)


def test_every_layer_is_listed():
    assert {path.parent.name for path in SOURCE.glob("*/__init__.py")} == set(ALLOWED)


@pytest.mark.parametrize("layer", ALLOWED)
def test_imports_run_one_way(layer):
    used = {parts[1] for _, parts in imports(layer) if parts[0] == "gapdecomp" and parts[1:]}
    assert used - BASICS - {layer} <= ALLOWED[layer]
    if layer not in ("embed", "retrieval"):
        assert not {"torch", "open_clip", "transformers"} & {
            parts[0] for _, parts in imports(layer)
        }


def test_public_names_are_documented_and_shadow_no_module():
    for name in set(gapdecomp.__all__) - {"datasets", "embed", "retrieval"}:
        assert inspect.getdoc(getattr(gapdecomp, name))
        assert not list(SOURCE.glob(f"{name}.py")) + list(SOURCE.glob(f"{name}/__init__.py"))
