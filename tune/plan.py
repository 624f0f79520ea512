"""A study's settings, and the folder that remembers how far it has come."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cluster.base import require
from reid.config import TrainConfig
from reid.files import locked, write_text
from reid.migration import FORMAT, differences, format_of, stamped
from reid.ranking.registry import settings_in
from reid.run.folder import durable_path
from reid.settings import Values, flatten
from reid.storage import as_uri
from tune.space import SEARCHES, Level, Proposer, Space, part
from tune.split import OBJECTIVES

logger = logging.getLogger(__name__)

TrialRow = Values
"""A row of trials.parquet: a value for each config key searched, and the outcome."""

# How many trials a search has when it is the outermost, and when it runs inside another.
_TRIALS = {Level.RANKING: (100, 16), Level.HEAD: (12, 4), Level.NETWORK: (8, 8)}


@dataclass(frozen=True)
class Plan:
    """What to search.

    Attributes:
        config: The defaults, and the data. Its `output` is the study's folder.
        trials: Of the outermost search.
        model: A trained model to rank with, or for trials that train to start from.
    """

    config: TrainConfig
    space: Space
    trials: int | None = None
    search: str = "optuna"
    objective: str = "auto"
    model: str | None = None

    def __post_init__(self) -> None:
        require(self.trials is None or self.trials >= 1, "trials must be at least 1.")
        for name, choices in (("search", SEARCHES), ("objective", OBJECTIVES)):
            value = getattr(self, name)
            require(value in choices, f"{name} must be one of {', '.join(choices)}, not {value}.")
        for level in Level:
            self.proposer(level)

    @property
    def outermost(self) -> Level:
        return max(Level.of(key, self.config) for key in self.space)

    @property
    def rankers(self) -> list[str]:
        """Those whose settings are searched, or else cosine. A trial's score is their mean."""
        touched = {key.partition(".")[0] for key in self.space}
        return [name for name in settings_in(self.config) if name in touched] or ["cosine"]

    def proposer(self, level: Level) -> Proposer:
        outermost = level == self.outermost
        usual = None if self.search == "grid" else _TRIALS[level][not outermost]
        count = (self.trials if outermost else None) or usual
        return Proposer(part(self.space, level, self.config), self.config, self.search, count)


class StudyFolder:
    """The paths of one study."""

    def __init__(self, output: str | None) -> None:
        require(output, "A study needs a folder: give output=DIR.")
        require(not as_uri(output or ""), "A study's output must be a folder on this machine.")
        self.path = path = durable_path(Path(output or ""))
        self.best, self.table = path / "best.yaml", path / "trials.parquet"
        self.report, self.metrics = path / "report.html", path / "metrics.json"
        self.model, self.sample, self.trials = path / "model", path / "sample", path / "trials"
        self.training_table, self.warm_up = path / "training.parquet", path / "warm-up"
        self._identity = path / "study.json"

    @contextmanager
    def claimed(self, plan: Plan, inputs: Values) -> Iterator[None]:
        """Hold the folder, unless it has another study. Only `trials` and `workers` may change."""
        searched = inputs | {"space": repr(plan.space), "search": plan.search}
        if self._identity.is_file():
            before = json.loads(self._identity.read_bytes())
            changes = [*differences(before, plan.config)]
            changes += [key for key, value in searched.items() if before.get(key) != value]
            require(
                not changes,
                f"{self.path} holds a study with another {', '.join(changes)}. Change output.",
            )
            if format_of(before) < FORMAT:
                logger.warning(
                    "An earlier release began this study. Its trials keep their scores, but new "
                    "ones train and rank by today's methods: start a new study to compare fairly."
                )
        else:
            ours = (path for path in vars(self).values() if path not in (self.path, self.sample))
            taken = ", ".join(path.name for path in ours if path.exists())
            require(
                not taken, f"A study would overwrite {taken} in {self.path}. Choose another output."
            )
        with locked(self.path):
            identity = flatten(stamped(plan.config)) | searched
            write_text(self._identity, json.dumps(identity, indent=2) + "\n")
            yield

    def trial(self, number: int) -> "TrialFolder":
        return TrialFolder(self.trials / f"{number:04d}")


class TrialFolder:
    """One network: its values, its run, and a journal of the combinations scored with it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.run = path / "run"
        self.model = path / "model"
        self._values, self._journal = path / "values.json", path / "rows.jsonl"
        self._outcome = path / "outcome.json"

    def values(self, proposed: TrialRow) -> TrialRow:
        """The values that this trial was first given."""
        if not self._values.is_file():
            write_text(self._values, json.dumps(proposed))
        return json.loads(self._values.read_bytes())

    def rows(self) -> list[TrialRow]:
        """A line that a kill cut short is left out."""
        lines = self._journal.read_text().splitlines() if self._journal.is_file() else []
        return [json.loads(line.removesuffix(";")) for line in lines if line.endswith("};")]

    def record(self, rows: list[TrialRow], afresh: bool = False) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        with self._journal.open("w" if afresh else "a") as journal:
            journal.write("".join(f"\n{json.dumps(row)};" for row in rows))

    def outcome(self) -> TrialRow | None:
        """How its training ended; None until it has."""
        return json.loads(self._outcome.read_bytes()) if self._outcome.is_file() else None

    def finish(self, outcome: TrialRow) -> None:
        write_text(self._outcome, json.dumps(outcome))
