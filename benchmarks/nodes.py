"""A Ray cluster on this machine, for tests and benchmarks. It runs only where loopback is the one network.

By default Ray asks cloud metadata services and a public address about the machine. The settings here prevent that, and
the namespace makes sure. Run as a program, this holds a cluster, and takes `add CORE` and `kill NUMBER` on its input.
"""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import psutil

_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # so that its address is loopback
    "RAY_AUTH_MODE": "token",
}
_NODE = {"node_ip_address": "127.0.0.1", "num_gpus": 0, "resources": {"TPU": 0}, "include_dashboard": False}
_QUICK_TO_MISS = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 300,
    "health_check_failure_threshold": 4,
}


def is_isolated() -> bool:
    return [name for _, name in socket.if_nameindex()] == ["lo"]


def isolating() -> list[str] | None:
    """What to put before a command, to run it in a new network namespace. None if that cannot be made here."""
    prefix = [
        "unshare",
        "--net",
        *["--map-root-user"] * bool(os.geteuid()),
        "sh",
        "-c",
        'ip link set lo up && exec "$@"',
        "-",
    ]
    works = shutil.which("unshare") and not subprocess.run([*prefix, "true"], capture_output=True).returncode
    return prefix if works else None


class Nodes:
    """The head, which has no CPUs, is the gateway's node."""

    def __init__(self, process: subprocess.Popen[str], folder: Path) -> None:
        self._process = process
        self.folder = folder
        self.raylets: list[int] = []  # the process id of each node's
        self.address = self._reply()

    def _reply(self) -> str:
        assert self._process.stdout
        if not (reply := self._process.stdout.readline().strip()):
            raise RuntimeError("the Ray cluster ended: its error is above")
        return reply

    def _ask(self, command: str) -> str:
        print(command, file=self._process.stdin, flush=True)
        return self._reply()

    def add(self, core: int | None = None) -> None:
        """A node of one CPU, kept to this core if one is given."""
        self.raylets.append(int(self._ask(f"add {core}")))

    def kill(self, raylet: int) -> None:
        self._ask(f"kill {raylet}")
        self.raylets.remove(raylet)

    def replace(self, raylet: int) -> None:
        self.kill(raylet)
        self.add()


def working(raylets: list[int], stage: str = "") -> list[int]:
    """The raylets under which a task is running. Ray names a worker after its task."""
    found = []
    for raylet in raylets:
        with suppress(psutil.Error):
            titles = [" ".join(child.cmdline()) for child in psutil.Process(raylet).children(recursive=True)]
            found += [raylet] * any(title.startswith(f"ray::pgmoor {stage}") for title in titles)
    return found


@contextmanager
def running_nodes(store_bytes: int = 200 << 20) -> Iterator[Nodes]:
    """Meanwhile, programs started from this process have the environment that they need to join."""
    if not is_isolated():
        raise RuntimeError("a test cluster runs only in a network namespace that has nothing but loopback")
    with tempfile.TemporaryDirectory(prefix="ray-") as folder:
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}")  # without it, the head looks for its cloud
        settings = {**_ENVIRONMENT, "HOME": folder, "RAY_TMPDIR": folder, "RAY_AUTH_TOKEN": os.urandom(16).hex()}
        command = [sys.executable, "-P", __file__, str(store_bytes)]
        with (
            patch.dict(os.environ, settings, XDG_CACHE_HOME=folder),
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process,
        ):
            yield Nodes(process, Path(folder))


def _hold(store_bytes: int) -> None:
    from ray.cluster_utils import Cluster

    replies, sys.stdout = sys.stdout, sys.stderr
    cores, nodes = os.sched_getaffinity(0), {}
    options = {**_NODE, "object_store_memory": store_bytes}
    cluster = Cluster(initialize_head=True, head_node_args={**options, "num_cpus": 0, "_system_config": _QUICK_TO_MISS})
    try:
        print(cluster.address, file=replies, flush=True)
        for command, argument in map(str.split, sys.stdin):
            if command == "kill":
                cluster.remove_node(nodes.pop(pid := int(argument)), allow_graceful=False)
            else:
                os.sched_setaffinity(0, {int(argument)} if argument.isdecimal() else cores)
                os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp(prefix="node-", dir=os.environ["HOME"])
                node = cluster.add_node(num_cpus=1, **options)
                nodes[pid := node.all_processes["raylet"][0].process.pid] = node
                signal.signal(signal.SIGTERM, signal.default_int_handler)  # in place of Ray's, so that all ends below
            print(pid, file=replies, flush=True)
    finally:
        for process in psutil.Process().children(recursive=True):  # Ray's own shutdown can hang
            with suppress(psutil.Error):
                process.kill()
        os._exit(0)


if __name__ == "__main__":
    _hold(int(sys.argv[1]))
