"""What NumPy and torch must find in the environment when they load."""

import os

IDLE_THREADS_SLEEP = {
    # NumPy's would otherwise spin on the cores that torch needs next, halving its speed.
    "OPENBLAS_THREAD_TIMEOUT": "4",
    # OpenMP's would spin for milliseconds, keeping a shared core from the thread they wait for.
    "GOMP_SPINCOUNT": "2000",
}
for _name, _value in IDLE_THREADS_SLEEP.items():
    os.environ.setdefault(_name, _value)
