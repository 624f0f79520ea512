"""Variables for reid's own processes. NumPy and torch read them once, when they load."""

IDLE_THREADS_SLEEP = {
    # NumPy's would otherwise spin on the cores that torch needs next, halving its speed.
    "OPENBLAS_THREAD_TIMEOUT": "4",
    # OpenMP's would spin for milliseconds, keeping a shared core from the thread they wait for.
    "GOMP_SPINCOUNT": "2000",
}
