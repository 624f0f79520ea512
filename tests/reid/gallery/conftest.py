import pytest

import reid
from reid.gallery import regrouping


@pytest.fixture
def gallery(tmp_path):
    with reid.Gallery.open(tmp_path / "gallery") as opened:
        yield opened


@pytest.fixture
def in_place(monkeypatch):
    """Even a small gallery updates its blocks in place, and is never grouped anew."""
    monkeypatch.setattr(regrouping, "is_due", lambda grouped, changes, size: not grouped)
