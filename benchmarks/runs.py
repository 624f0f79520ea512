"""Whole training runs in this process. They need no Ray or Hydra, which a GPU host may lack."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import yaml

import reid
from cluster.base import default_device
from reid.config import TrainConfig, starting_values
from reid.evaluation.bench import Bench, Result
from reid.evaluation.protocols import settings
from reid.run.finish import finish_model
from reid.run.prepare import Prepared, prepared
from reid.settings import flatten
from reid.training.checkpoint import Checkpoint
from reid.training.labelling import local_labeller, sides_of
from reid.training.loop import Loop

_CONF = Path(reid.__file__).with_name("conf")


def config_of(*overrides: str) -> TrainConfig:
    """What `reid train size=small OVERRIDES` composes."""
    given = {key: yaml.safe_load(text) for key, text in (one.split("=", 1) for one in overrides)}
    size, recipe = given.get("size", "small"), given.get("recipe", "default")
    values = starting_values(recipe)
    for name in (f"size/{size}", f"recipe/{recipe}", f"pair/{recipe}_{size}"):
        if (file := _CONF / f"{name}.yaml").exists():
            values |= flatten(yaml.safe_load(file.read_text()))
    return TrainConfig().with_values(values | given)


@contextmanager
def untrained(data: Path, *overrides: str) -> Iterator[Prepared]:
    with tempfile.TemporaryDirectory() as output:
        paths = {"data.root": str(data), "output": output}
        with prepared(config_of(*overrides).with_values(paths)) as run:
            run.network.to(default_device())
            yield run


def fact(run: Prepared, name: str) -> np.ndarray:
    """A column for the training images, in their order. Training itself never sees `person`."""
    table = run.dataset.for_training()
    sides = (table.where("modality", m).take(images.rows) for m, images in run.images.items())
    return np.concatenate([side.column(name) for side in sides])


@contextmanager
def trained(
    data: Path, *overrides: str, watch: Callable[[Prepared], None] = lambda run: None
) -> Iterator[tuple[Prepared, Checkpoint]]:
    """Train, calling `watch` after each epoch. The run's network ends as the finished model."""
    with untrained(data, *overrides) as run:
        loop = Loop(
            run.config,
            run.network,
            run.images,
            local_labeller(run.config, sides_of(run.images, run.config)),
        )
        state = loop.run(lambda state: watch(run))
        finish_model(run, state)
        yield run, state


def scorer(run: Prepared) -> Callable[..., Result]:
    """The first setting of the data's protocol, by any ranker."""
    test = run.dataset.for_testing()
    bench = Bench(test, reid.Embedder(run.network).embed_dataset(test))
    return lambda ranker="cosine", **options: bench.run(settings(test)[0], ranker, **options)


def cosine(data: Path, *overrides: str) -> Result:
    with trained(data, *overrides) as (run, _):
        return scorer(run)()


def cells(result: Result) -> tuple[str, str]:
    return f"{100 * result.cmc[0]:.1f}", f"{100 * result.map:.1f}"
