"""Where a run keeps its files, and who may write there."""

import glob
import hashlib
import json
import logging
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from cluster.base import InputError, require
from reid.config import TrainConfig
from reid.files import locked, write_text
from reid.migration import FORMAT, as_yaml, differences, format_of, read_settings
from reid.storage import Mirror, as_uri
from reid.training.checkpoint import Checkpoint, EpochRecord, IncompleteError

logger = logging.getLogger(__name__)

KEPT_CHECKPOINTS = 2


def checkpoint_name(epoch: int) -> str:
    """Return where a checkpoint lies within its run's folder."""
    return f"checkpoints/epoch-{epoch:04d}"


class RunFolder:
    """The paths of one run. If its output is remote, they are those of a temporary copy."""

    def __init__(self, path: Path, mirror: Mirror | None = None) -> None:
        self.path, self._mirror = path, mirror
        self.config = path / "config.yaml"
        self.model = path / "model"
        self.history = path / "history.parquet"
        self.labels = path / "labels.parquet"
        self.metrics = path / "metrics.json"
        self.report = path / "report.html"
        self.checkpoints = path / "checkpoints"
        self.tensorboard = path / "tensorboard"
        self.sample = path / "sample"
        self.cache = path / ".pixels"
        self._inputs = path / "inputs.json"

    @classmethod
    def of(cls, config: TrainConfig) -> "RunFolder":
        """`config.output`; by default a folder under runs/ that is named for the settings."""
        if uri := as_uri(config.output or ""):
            mirror = Mirror(uri)
            folder = cls(mirror.path, mirror)
            mirror.pull({path.name for path in folder._own() if path != folder.sample})
            return folder
        if config.output is not None:
            return cls(durable_path(Path(config.output)))
        runs = durable_path(Path("runs"))
        name = Path(config.data.root or "sample").stem
        # An earlier release hashed other settings, and so named the same run otherwise.
        for file in sorted(runs.glob(f"{glob.escape(name)}-{'[0-9a-f]' * 8}/config.yaml")):
            with suppress(InputError):
                if not differences(read_settings(file), config):
                    return cls(file.parent)
        return cls(runs / f"{name}-{hashlib.sha256(repr(config).encode()).hexdigest()[:8]}")

    @property
    def is_remote(self) -> bool:
        return self._mirror is not None

    @property
    def finished(self) -> bool:
        return self.report.is_file()  # it is written last

    def shown(self, path: Path) -> str:
        """Where a user finds one of these paths."""
        if self._mirror is None:
            return str(path)
        folder, mark, options = self._mirror.uri.partition("?")
        name = "" if path == self.path else f"/{path.name}"
        return f"{folder.rstrip('/')}{name}{mark}{options}"

    def publish(self) -> None:
        """Bring a remote output up to date."""
        if self._mirror:
            self._mirror.push(last=self.report)

    def save_checkpoint(self, state: Checkpoint) -> None:
        """Keep an epoch that was trained in this process."""
        state.save(self.path / checkpoint_name(state.epoch))
        self.note_epoch(state.history[-1])

    def note_epoch(self, record: EpochRecord) -> None:
        """Log a saved epoch to TensorBoard, prune the older checkpoints, and publish."""
        from tensorboardX import SummaryWriter  # it sets an environment variable as it loads

        epoch = int(record["epoch"])
        for folder in self.checkpoints.glob("*epoch-*"):  # drafts too, which a kill may leave
            if int(folder.name.split("-")[1].split(".")[0]) <= epoch - KEPT_CHECKPOINTS:
                shutil.rmtree(folder, ignore_errors=True)
        with SummaryWriter(str(self.tensorboard), filename_suffix=f".{epoch:04d}") as log:
            for name, value in record.items():
                log.add_scalar(name, value, epoch)
        self.publish()

    def latest_checkpoint(self) -> Checkpoint | None:
        for folder in sorted(self.checkpoints.glob("epoch-*"), reverse=True):
            try:
                return Checkpoint.load(folder)
            except IncompleteError as error:
                logger.warning("%s. It is passed over.", error)
        return None

    @contextmanager
    def claimed(self, config: TrainConfig) -> Iterator[None]:
        """Hold the folder for a run with these settings, unless that could lose something."""
        if self._inputs.is_file():
            self._check_settings(config)
        else:
            taken = [path.name for path in self._own() if path.exists()]
            require(
                not taken,
                f"{self.path} is not a run's folder, and training would overwrite its "
                f"{', '.join(taken)}. Choose another output.",
            )
        with locked(self.path):
            if not self._has_work():
                write_text(self._inputs, "{}")
                write_text(self.config, as_yaml(config))
            elif not self.finished and format_of(read_settings(self.config)) < FORMAT:
                logger.warning("An earlier release began this run. It goes on by today's recipe.")
                write_text(self.config, as_yaml(config))
            self.publish()  # an output that cannot be written is reported before any work
            yield

    def check_inputs(self, digests: Mapping[str, str]) -> None:
        """Record what is trained on; or, when resuming, refuse anything else."""
        if not self._has_work():
            write_text(self._inputs, json.dumps(dict(digests), indent=2) + "\n")
        require(
            json.loads(self._inputs.read_bytes()) == digests,
            f"The training images are not the ones that the run in {self.path} started with. "
            "Restore them to resume, or choose another output.",
        )

    def _own(self) -> list[Path]:
        return [one for one in vars(self).values() if isinstance(one, Path) and one != self.path]

    def _has_work(self) -> bool:
        return self.model.exists() or any(self.checkpoints.glob("epoch-*"))

    def _check_settings(self, config: TrainConfig) -> None:
        if not self._has_work():
            return
        require(self.config.is_file(), f"{self.config} is missing, so the run cannot be resumed.")
        changes = [
            f"{key} was {before} and is now {now}"
            for key, (before, now) in differences(read_settings(self.config), config).items()
        ]
        require(
            not changes,
            f"{self.path} holds a run with other settings: {'; '.join(changes)}. Choose another "
            f"output, or resume it with: reid train --config {self.config}",
        )


def durable_path(path: Path) -> Path:
    """An absolute path that outlives this process.

    Under `ray job submit --working-dir`, the working folder is a copy that Ray deletes, so a
    relative path is taken from ~/reid instead.
    """
    base = Path.home() / "reid" if "runtime_resources" in Path.cwd().parts else Path.cwd()
    return (base / path.expanduser()).resolve()
