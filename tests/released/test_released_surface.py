"""Every released name, call and command line is accepted, but for those listed."""

import json

import pytest

from tests.released import RECORDED, surface
from tests.released.corrected import CHANGED_USES

RELEASED = json.loads((RECORDED / "surface.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("module", RELEASED["exported"])
def test_a_module_exports_its_released_names(module):
    assert set(RELEASED["exported"][module]) <= set(surface.resolve(module).__all__)


@pytest.mark.parametrize("path", RELEASED["names"])
def test_a_name_accepts_its_released_uses(path):
    now = surface.describe(surface.resolve(path))
    assert sorted(surface.broken(RELEASED["names"][path], now)) == CHANGED_USES.get(path, [])


@pytest.mark.parametrize("path", RELEASED["bases"])
def test_a_class_keeps_its_public_bases(path):
    for base in RELEASED["bases"][path]:
        assert issubclass(surface.resolve(path), surface.resolve(base)), base


@pytest.mark.parametrize("name", RELEASED["commands"])
def test_a_command_accepts_its_released_lines(name):
    command = surface.commands()[name]
    assert list(surface.broken_command(RELEASED["commands"][name], command)) == CHANGED_USES.get(
        name, []
    )
