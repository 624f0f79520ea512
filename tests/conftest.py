from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from reid.data.sample import render

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# A network and a schedule that take a second. Random weights keep the quick tier offline.
TINY = (
    "size=small",
    "model.weights=random",
    "model.height=48",
    "model.width=24",
    "epochs=2",
    "steps=2",
    "batch.clusters=4",
    "anfi.steps=5",
)


@pytest.fixture(scope="session")
def tiny():
    return TINY


@pytest.fixture(scope="session")
def walkers(tmp_path_factory):
    """Eight people to train on and six to test on. Tests must not change it."""
    return render(tmp_path_factory.mktemp("walkers"), seed=7, train=8, test=6)


@pytest.fixture(scope="session")
def golden():
    return {
        file.stem: dict(np.load(file)) for file in (Path(__file__).parent / "golden").glob("*.npz")
    }


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs ../shared/data")
    return folder
