"""Ray runs only inside a network namespace, so that a fault cannot reach anything outside."""

import ctypes
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from reid.cli.compose import compose
from reid.models.weights import pretrained_network

LOOPBACK = re.compile(r"127\.0\.0\.1|\"::1\"|\[::1\]")
REPOSITORY = Path(__file__).parents[2]

# A second interface and a default route, both leading nowhere, let Ray make the wrong choice.
_NETWORK = (
    "ip link set lo up && ip link add lan type veth peer name nowhere && "
    "ip addr add 198.51.100.2/24 dev lan && ip link set lan up && ip route add default dev lan"
)


class Host:
    """A private network and home folder, in which to start commands."""

    def __init__(self, home, network=_NETWORK):
        self.home = home
        self.environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith("RAY_")},
            "HOME": str(home),
            "HF_HOME": os.environ.get("HF_HOME", str(Path.home() / ".cache" / "huggingface")),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "RAY_TMPDIR": str(home),
        }
        user = [] if os.geteuid() == 0 else ["--map-root-user"]
        script = f"{network} && echo ready && exec cat"
        self.keeper = subprocess.Popen(
            ["unshare", *user, "--net", "--mount", "sh", "-c", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.ready = self.keeper.stdout.readline() == b"ready\n"
        entry = ["--user", "--preserve-credentials"] if user else []
        self.prefix = [
            "nsenter",
            f"--target={self.keeper.pid}",
            "--net",
            "--mount",
            "--wd=.",
            *entry,
        ]

    def start(self, *command, **options):
        """Start a command in a process group of its own. Its stderr joins its stdout."""
        defaults = {"cwd": REPOSITORY, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(
            [*self.prefix, *map(str, command)],
            env=self.environment,
            text=True,
            start_new_session=True,
            # A shell starts background jobs with Ctrl-C ignored, and children inherit that.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            **defaults | options,
        )

    def start_ray(self, *options):
        """A node as `ray start` makes it, but silent."""
        (self.home / "ray_bootstrap_config.yaml").write_text("{}")
        self.environment |= {"RAY_USAGE_STATS_REPORT_URL": "disabled", "RAY_worker_niceness": "0"}
        self.environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "0123456789abcdef" * 4}
        return self.start(
            "ray", "start", "--block", "--disable-usage-stats", *options, cwd=self.home
        )

    def run(self, *command, status=0, **options):
        process = self.start(*command, **options)
        output, _ = process.communicate(timeout=900)  # only a hang should reach this
        assert process.returncode == status, output
        return output

    @contextmanager
    def entered(self):
        """This thread, and those that it starts, are in the network for the length of the block."""
        join = ctypes.CDLL(None).setns
        with Path("/proc/thread-self/ns/net").open() as ours:
            with Path(f"/proc/{self.keeper.pid}/ns/net").open() as theirs:
                if join(theirs.fileno(), 0):
                    assert not os.environ.get("CI")
                    pytest.skip("needs root, to enter a network namespace")
            try:
                yield
            finally:
                join(ours.fileno(), 0)

    def processes(self):
        """Everything alive in this network, however it was started."""
        network, found = Path(f"/proc/{self.keeper.pid}/ns/net").readlink(), []
        for process in psutil.process_iter():
            with suppress(OSError):
                if Path(f"/proc/{process.pid}/ns/net").readlink() == network:
                    found.append(process)
        return [process for process in found if process.pid not in (self.keeper.pid, os.getpid())]

    def close(self):
        for process in self.processes() if self.ready else ():
            with suppress(psutil.Error):
                process.kill()
        self.keeper.communicate()


def read_until(process, text):
    seen = ""
    while text not in seen:
        line = process.stdout.readline()
        assert line, f"ended before {text!r}:\n{seen}"
        seen += line
    return seen


@contextmanager
def private_host(network=_NETWORK):
    # A short path: Ray's sockets live under it.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        machine = all(map(shutil.which, ("unshare", "ip", "strace"))) and Host(Path(home), network)
        if not (machine and machine.ready):
            assert not os.environ.get("CI"), "CI must be able to make network namespaces"
            pytest.skip("needs Linux network namespaces, iproute2 and strace")
        try:
            yield machine
        finally:
            machine.close()


@pytest.fixture
def host():
    with private_host() as machine:
        yield machine


@pytest.fixture(scope="session")
def imagenet():
    """Fill the hub's cache, which a namespace can read but not fill."""
    pretrained_network(compose(["size=small"]).model, 0)
