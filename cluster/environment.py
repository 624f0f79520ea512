"""What NumPy must find in the environment when it loads."""

import os

# Its idle threads would otherwise spin on the cores that torch needs next, halving its speed.
IDLE_THREADS_SLEEP = {"OPENBLAS_THREAD_TIMEOUT": "4"}
for _name, _value in IDLE_THREADS_SLEEP.items():
    os.environ.setdefault(_name, _value)
