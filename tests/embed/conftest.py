import pytest

from gapdecomp.embed import store


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(store, "PART_ROWS", 4)
