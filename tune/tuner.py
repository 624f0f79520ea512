"""Running Ray Tune on trials whose record is the study's folder.

Tune's own snapshots are pickles, and a study's folder may come from anyone. So they are never read.
"""

import io
import logging
import os
import tempfile
from contextlib import redirect_stdout
from unittest.mock import patch

from ray import tune
from ray.tune.schedulers import TrialScheduler
from ray.tune.search import Searcher

from reid.progress import quiet
from reid.settings import Values

_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    # Our searchers limit the trials. At Tune's 1, a short study ends before a second node starts.
    "TUNE_MAX_PENDING_TRIALS_PG": "64",
}


class FolderSearcher(Searcher):
    """A searcher that leaves nothing in Tune's snapshots. Trials report a `score`."""

    def __init__(self) -> None:
        super().__init__("score", "max")

    def save(self, checkpoint_path: str) -> None:
        pass

    def __getstate__(self) -> Values:
        return {}


def run_trials(
    trial: type[tune.Trainable],
    resources: dict[str, float],
    searcher: FolderSearcher,
    scheduler: TrialScheduler | None = None,
) -> list[Exception]:
    """Run all that `searcher` suggests, on the connected Ray. Returns the failed trials' errors."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        patch.dict(os.environ, _SETTINGS),
        quiet("ray.tune", logging.CRITICAL),
        redirect_stdout(io.StringIO()),  # Tune prints a banner, whatever it is told
    ):
        tuner = tune.Tuner(
            tune.with_resources(trial, tune.PlacementGroupFactory([resources])),
            tune_config=tune.TuneConfig(
                metric="score",
                mode="max",
                search_alg=searcher,
                scheduler=scheduler,
                num_samples=-1,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(
                storage_path=scratch,
                verbose=0,
                failure_config=tune.FailureConfig(max_failures=2),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        )
        return tuner.fit().errors
