"""Several hosts on one machine: a client, a scheduler and workers, each in a network namespace of its own.

A bridge joins them, in one more namespace, and nothing leads out of it. Each host but the client has empty
folders of its own in place of the client's. Dask's traffic uses TLS.
"""

import ctypes
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tests.deploy.support import LOOPBACK, PATH, ROOT, until

WORKERS = ("first", "second", "third", "fourth")
NAMES = ("client", "scheduler", *WORKERS)
# The range that is set aside for tests of networks.
NETWORK = "198.18.0"
HTTP = ["--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"]


class NoNamespaces(Exception):
    """This machine or this user cannot make namespaces."""


def ip(*words):
    variables = os.environ | {"PATH": PATH}
    return subprocess.run(["ip", *words], check=True, capture_output=True, text=True, env=variables).stdout


@dataclass(frozen=True)
class Hosts:
    """The hosts whose namespaces' names start with `prefix`. Only the client sees `private`."""

    prefix: str
    folder: Path

    @property
    def private(self):
        return self.folder / "client"

    @property
    def shared(self):
        return self.folder / "shared"

    @property
    def address(self):
        return f"tls://{self.ip_of('scheduler')}:8786"

    @staticmethod
    def ip_of(name):
        return f"{NETWORK}.{1 + NAMES.index(name)}"

    @property
    def variables(self):
        """Dask's settings for every host: the keys, and less patience with a silent peer than usual."""
        key, certificate = str(self.folder / "key.pem"), str(self.folder / "certificate.pem")
        settings = {
            "COMM__REQUIRE_ENCRYPTION": "True",
            "COMM__TLS__CA_FILE": certificate,
            "COMM__TIMEOUTS__TCP": "11s",
            "COMM__TIMEOUTS__CONNECT": "10s",
            "SCHEDULER__WORKER_TTL": "10s",
        }
        for role in ("CLIENT", "SCHEDULER", "WORKER"):
            settings |= {f"COMM__TLS__{role}__KEY": key, f"COMM__TLS__{role}__CERT": certificate}
        settings = {f"DASK_DISTRIBUTED__{name}": value for name, value in settings.items()}
        return settings | {"PATH": PATH, "TMPDIR": str(self.private)}

    def start_worker(self, name, sees_shared=True):
        """Start a worker with one thread on the host `name`."""
        words = [self.address, "--host", self.ip_of(name), "--name", name, "--nthreads", "1", "--no-nanny"]
        self._start(name, ["distributed.cli.dask_worker", *words, "--memory-limit", "0"], sees_shared)

    def disk_of(self, name, path):
        """Where this process finds what the host `name` has at `path`."""
        return Path(f"/proc/{self._processes(name)[0]}/root{path}")

    def kill(self, name):
        """Kill the processes of the host `name`, all of which were started here."""
        for pid in self._processes(name):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def plug(self, name, is_in):
        """Plug a host into the bridge or out of it. Its packets are then lost, and nobody is told."""
        ip(
            "-n",
            f"{self.prefix}-bridge",
            "link",
            "set",
            name,
            *(["master", "br0"] if is_in else ["nomaster"]),
        )

    def connect(self, workers):
        """In the client's process, return a plain client once the cluster has so many workers."""
        from distributed import Client

        client = Client(self.address, timeout=60)
        until(lambda: len(client.nthreads()) == workers)
        return client

    def _processes(self, name):
        return [int(pid) for pid in ip("netns", "pids", f"{self.prefix}-{name}").split()]

    def _start(self, name, words, sees_shared):
        hidden = [self.private] if sees_shared else [self.private, self.shared]
        script = "".join(f"mount -t tmpfs none '{folder}' && " for folder in hidden) + 'exec "$@"'
        inside = [
            "ip",
            "netns",
            "exec",
            f"{self.prefix}-{name}",
            "unshare",
            "--mount",
            "sh",
            "-c",
            script,
            "sh",
        ]
        variables = os.environ | self.variables | {"OPENBLAS_NUM_THREADS": "1"}
        with (self.folder / f"{name}.log").open("a") as log:
            command = [*inside, sys.executable, "-m", *words, *HTTP]
            _started.append(subprocess.Popen(command, stdout=log, stderr=log, env=variables, cwd=ROOT))


# Python warns of a process that it drops while it runs.
_started = []


@contextmanager
def running_hosts(folder):
    """Start two workers, and give `on_client(function, *arguments)` for `function(hosts, *arguments)`.

    The client is a process of its own, since threads that this one started there would never come back.
    """
    hosts = Hosts(f"dskv-{os.getpid()}", folder)
    for each in (hosts.private, hosts.shared):
        each.mkdir()
    with ExitStack() as stack:
        try:
            _make_network(hosts, stack)
            mount = ["unshare", "--mount", "mount", "-t", "tmpfs", "none", folder]
            ip("netns", "exec", f"{hosts.prefix}-client", *mount)
        except (OSError, subprocess.CalledProcessError) as error:
            raise NoNamespaces(getattr(error, "stderr", None) or str(error)) from None
        _make_keys(folder)
        hosts._start(
            "scheduler", ["distributed.cli.dask_scheduler", "--host", hosts.address], sees_shared=False
        )
        for name in WORKERS[:2]:
            hosts.start_worker(name)
        client = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _move_in, (hosts,))
        stack.callback(client.shutdown, wait=False, cancel_futures=True)
        yield lambda function, *arguments, seconds=300: client.submit(function, hosts, *arguments).result(
            seconds
        )


def _make_network(hosts, stack):
    bridge = f"{hosts.prefix}-bridge"
    for name in ("bridge", *NAMES):
        ip("netns", "add", f"{hosts.prefix}-{name}")
        stack.callback(ip, "netns", "delete", f"{hosts.prefix}-{name}")
        stack.callback(hosts.kill, name)
    ip("-n", bridge, "link", "add", "br0", "up", "type", "bridge")
    for name in NAMES:
        host = f"{hosts.prefix}-{name}"
        ip("-n", bridge, "link", "add", name, "up", "type", "veth", "peer", "name", "eth0", "netns", host)
        hosts.plug(name, is_in=True)
        ip("-n", host, "address", "add", f"{hosts.ip_of(name)}/24", "dev", "eth0")
        for device in ("lo", "eth0"):
            ip("-n", host, "link", "set", device, "up")


def _make_keys(folder):
    from distributed import Security

    security = Security.temporary()
    (folder / "key.pem").write_text(security.tls_client_key)
    (folder / "certificate.pem").write_text(security.tls_client_cert)


def _move_in(hosts):
    """Make this process the client's host."""
    import dask.config

    with Path(f"/run/netns/{hosts.prefix}-client").open("rb") as namespace:
        if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
            raise OSError(ctypes.get_errno(), "cannot enter the client's namespace")
    os.environ.update(hosts.variables)
    tempfile.tempdir = None
    dask.config.refresh()
