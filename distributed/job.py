"""A training run from end to end: check and decode, train under Ray Train, write the results."""

import logging
from collections.abc import Callable
from contextlib import closing

from distributed import runtime
from distributed.training import Training
from reid.config import TrainConfig
from reid.progress import Progress, silent
from reid.run.folder import RunFolder
from reid.run.prepare import prepared
from reid.run.results import write_results
from reid.training.checkpoint import EpochRecord

logger = logging.getLogger(__name__)


def train(
    config: TrainConfig,
    progress: Progress = silent,
    on_epoch: Callable[[EpochRecord], None] = lambda record: None,
) -> RunFolder:
    """Train, or resume, into `config.output`. Bad input is refused before Ray starts."""
    with prepared(config, progress) as run:
        if run.folder.finished:
            logger.info("This run has already finished.")
            return run.folder
        state = run.folder.latest_checkpoint()
        if state is None or state.epoch < config.epochs:
            with runtime.connected(), closing(Training(run, progress).epochs()) as records:
                for record in records:
                    on_epoch(record)
            state = run.folder.latest_checkpoint()
        assert state
        write_results(run, state, progress)
        return run.folder
