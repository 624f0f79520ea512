import os
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from cluster.base import default_device
from reid.cli.compose import compose
from reid.data.sample import render
from reid.run.prepare import prepared
from reid.run.results import write_results
from reid.training.labelling import local_labeller, sides_of
from reid.training.loop import Loop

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
    "batch.groups=4",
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
        assert not os.environ.get("CI"), "CI must have ../shared/data"
        pytest.skip("needs ../shared/data")
    return folder


def loop_of(run, labeller=None):
    labeller = labeller or local_labeller(run.config, sides_of(run.images, run.config))
    return Loop(run.config, run.network.to(default_device()), run.images, labeller)


@pytest.fixture
def make_loop():
    return loop_of


@pytest.fixture
def prepare(walkers, tiny, tmp_path_factory):
    """Prepare a tiny run on the small walkers, in a new folder unless the overrides name one."""
    with ExitStack() as stack:

        def make(*overrides):
            defaults = [*tiny, f"data.root={walkers}", f"output={tmp_path_factory.mktemp('run')}"]
            return stack.enter_context(prepared(compose([*defaults, *overrides])))

        yield make


@pytest.fixture(scope="session")
def finished(walkers, tiny, tmp_path_factory):
    """The folder of a whole run, made without Ray. Tests must not change it."""
    overrides = [*tiny, f"data.root={walkers}", f"output={tmp_path_factory.mktemp('finished')}"]
    with prepared(compose(overrides)) as run:
        write_results(run, loop_of(run).run(lambda state: None))
    return run.folder


@pytest.fixture
def trials_here(monkeypatch):
    """A study's batches are scored in this process, where Ray must not start."""

    def run(search, searcher):
        while (trial := searcher.suggest("trial")) != searcher.FINISHED:
            rows = [search.rows(trial["level"], values) for values in trial["batch"]]
            searcher.on_trial_complete("trial", {"rows": rows})

    monkeypatch.setattr("ray.init", None)
    monkeypatch.setattr("tune.sweep._run", run)
