"""Where a run keeps its files, and who may write there."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import yaml
from filelock import FileLock, Timeout

from cluster.errors import InputError, require
from reid.config import TrainConfig, flatten
from reid.files import write_text


class RunFolder:
    """The paths of one run."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.model = path / "model"
        self.history = path / "history.parquet"
        self.labels = path / "labels.parquet"
        self.metrics = path / "metrics.json"
        self.report = path / "report.html"
        self.checkpoints = path / "checkpoints"
        self.sample = path / "sample"
        self.cache = path / ".pixels"
        self._inputs = path / "inputs.json"

    @classmethod
    def of(cls, config: TrainConfig) -> "RunFolder":
        """`config.output`; by default a folder under runs/ that is named for the settings."""
        if config.output is not None:
            return cls(lasting(Path(config.output)))
        digest = hashlib.sha256(repr(config).encode()).hexdigest()[:8]
        return cls(lasting(Path("runs", f"{Path(config.data.root or 'sample').stem}-{digest}")))

    @property
    def finished(self) -> bool:
        return self.report.is_file()  # it is written last

    @contextmanager
    def claimed(self, config: TrainConfig) -> Iterator[None]:
        """Hold the folder for a run with these settings, unless that could lose something."""
        if self._inputs.is_file():
            self._check_settings(config)
        else:
            taken = [
                path.name for path in vars(self).values() if path != self.path and path.exists()
            ]
            require(
                not taken,
                f"{self.path} is not a run's folder, and training would overwrite its "
                f"{', '.join(taken)}. Choose another output.",
            )
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout as error:
            raise InputError(f"Another process is training in {self.path}.") from error
        except OSError as error:
            raise InputError(f"Cannot write to the output folder: {error}") from error
        with lock:
            if not self._has_work():
                write_text(self._inputs, "{}")
                settings = yaml.safe_dump(asdict(config), sort_keys=False, allow_unicode=True)
                write_text(self.config, settings)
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

    def _has_work(self) -> bool:
        return self.model.exists() or any(self.checkpoints.glob("epoch-*"))

    def _check_settings(self, config: TrainConfig) -> None:
        if not self._has_work():
            return
        require(self.config.is_file(), f"{self.config} is missing, so the run cannot be resumed.")
        before, now = flatten(yaml.safe_load(self.config.read_bytes())), flatten(asdict(config))
        changes = [
            f"{key} was {before.get(key)} and is now {value}"
            for key, value in now.items()
            if before.get(key) != value and key != "output"
        ]
        require(
            not changes,
            f"{self.path} holds a run with other settings: {'; '.join(changes)}. Choose another "
            f"output, or resume it with: reid train --config {self.config}",
        )


def lasting(path: Path) -> Path:
    """An absolute path that outlives this process.

    Under `ray job submit --working-dir`, the working folder is a copy that Ray deletes, so a
    relative path is taken from ~/reid instead.
    """
    base = Path.home() / "reid" if "runtime_resources" in Path.cwd().parts else Path.cwd()
    return (base / path.expanduser()).resolve()
