"""Training, as a script for `ray job submit -- python reid/train.py`, and as a Python call."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from reid.run.folder import RunFolder


def train(*overrides: str, config: str | Path | None = None) -> "RunFolder":
    """What `reid train` does, such as `train("data.root=cameras", "output=runs/first")`.

    Returns:
        The run's paths: `.model`, `.labels`, `.metrics`, `.report` and the rest.
    """
    from distributed import job, runtime
    from reid.cli.compose import compose

    return job.train(compose(overrides, Path(config) if config else None, runtime.has_gpu))


if __name__ == "__main__":
    # Python put this script's folder first on the path; the packages are one level up.
    sys.path[0] = str(Path(__file__).resolve().parents[1])
    from reid.cli.__main__ import main

    main(["train", *sys.argv[1:]])
