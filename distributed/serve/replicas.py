"""What every replica of the service has in common."""

from distributed import ray_compat, runtime

LOGGING = {"enable_access_log": False, "log_level": "WARNING"}  # a path may hold an id or a name


def stay_on_loopback() -> None:
    if runtime.on_loopback():
        ray_compat.keep_replica_on_loopback()
