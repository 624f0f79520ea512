"""The `reid` program. Unlike an import of the library, it may set up its own process."""

import os
from collections.abc import Sequence

from cluster.base.environment import IDLE_THREADS_SLEEP
from reid.cli import app


def main(arguments: Sequence[str] | None = None) -> None:
    for name, value in IDLE_THREADS_SLEEP.items():
        os.environ.setdefault(name, value)
    if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ and os.environ.get("OMP_NUM_THREADS") == "1":
        del os.environ["OMP_NUM_THREADS"]  # Ray gives a job's driver one thread
    app(arguments, prog_name="reid")


if __name__ == "__main__":
    main()
