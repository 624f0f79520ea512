from contextlib import ExitStack

import pytest

from reid.cli.compose import compose
from reid.run.prepare import prepared
from reid.run.results import write_results
from reid.training.labelling import local_labeller
from reid.training.loop import Loop


def loop_of(run, labeller=None):
    return Loop(
        run.config, run.network, run.images, labeller or local_labeller(run.config, run.images)
    )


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
