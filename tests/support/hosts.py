"""A Ray cluster of two hosts with addresses of their own, in network namespaces that have no way out."""

import secrets
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from fraudray.runtime.private_ray import _GUARDS
from tests.support.helpers import ENVIRONMENT, can_run, run, wait_for

HEAD, OTHER = "10.77.0.1", "10.77.0.2"
_NEW_HOST = ["unshare", "--net", "--mount"]
_FIRST_HOST = [*_NEW_HOST, "--map-root-user"]


def can_make_hosts():
    return can_run(*_FIRST_HOST, "sh", "-c", "ip link add type veth && mount -t tmpfs none /tmp && nsenter --version")


@dataclass
class Host:
    """A network namespace, and the Ray node that runs in it."""

    holder: subprocess.Popen
    environment: dict
    node: subprocess.Popen | None = None

    @property
    def enter(self):
        return ["nsenter", f"--target={self.holder.pid}", "--user", "--net", "--mount", "--preserve-credentials"]

    def shell(self, script):
        done = run(*self.enter, "sh", "-ec", script)
        assert done.returncode == 0, done.stderr

    def python(self, *arguments, **options):
        return run(*self.enter, sys.executable, *arguments, env=self.environment, **options)

    def start_node(self, log, *options):
        command = [Path(sys.executable).with_name("ray"), "start", "--block", "--num-cpus=1", *options]
        with log.open("w") as file:
            self.node = subprocess.Popen(
                [*self.enter, *command, f"--object-store-memory={256 << 20}"],
                env=ENVIRONMENT | self.environment,
                stdout=file,
                stderr=file,
            )
        wait_for(lambda: "runtime started" in log.read_text() or self.node.poll() is not None, 180)
        assert self.node.poll() is None, log.read_text()

    def kill_node(self):
        if self.node and self.node.poll() is None:
            for process in [*psutil.Process(self.node.pid).children(recursive=True), self.node]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self.node.wait()


@contextmanager
def _host(command, environment):
    hold = [*command, "sh", "-c", "echo ready && exec cat"]  # until its input closes
    with subprocess.Popen(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"ready\n"
        host = Host(holder, environment)
        try:
            yield host
        finally:
            host.kill_node()


@contextmanager
def two_hosts(home):
    """The head and the other host. Each has one CPU, and the other has a GPU that is only logical."""
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # without it Ray asks the cloud metadata services
    with ExitStack() as stack:
        ray_folder = stack.enter_context(TemporaryDirectory(prefix="fr-", dir="/tmp"))
        environment = _GUARDS | {
            "HOME": str(home),
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
            "RAY_ADDRESS": f"{HEAD}:6379",
            "RAY_TMPDIR": ray_folder,
            "GLOO_SOCKET_IFNAME": "eth0",  # else torch goes by the host name, which these two share
            "PYTHONUNBUFFERED": "1",
        }
        head = stack.enter_context(_host(_FIRST_HOST, environment))
        other = stack.enter_context(_host([*head.enter, *_NEW_HOST], environment))
        head.shell(f"ip link add eth0 type veth peer name eth0 netns {other.holder.pid}")
        for host, address in ((head, HEAD), (other, OTHER)):
            host.shell(f"ip address add {address}/24 dev eth0; ip link set eth0 up; ip link set lo up")
        other.shell(f"mount -t tmpfs none {ray_folder}")  # each host has its own disk for Ray's files
        head_options = "--head", "--include-dashboard=false", "--num-gpus=0"
        head.start_node(home / "head.log", f"--node-ip-address={HEAD}", *head_options)
        other.start_node(home / "other.log", f"--node-ip-address={OTHER}", f"--address={HEAD}:6379", "--num-gpus=1")
        yield head, other
