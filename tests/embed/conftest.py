import pytest
from stores import without_models

from gapdecomp.embed import store


@pytest.fixture
def no_models(monkeypatch):
    """Feed ``stores.HashEncoder``, and make parts of four rows."""
    without_models(monkeypatch.setattr)
    monkeypatch.setattr(store, "PART_ROWS", 4)
