"""A scheduler in this process, and what a worker on another machine needs to join it."""

import importlib.util
import logging
import os
import shlex
import shutil
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask.config
import psutil
from distributed import Client, Scheduler, Security, SpecCluster

from dskv.data.locations import is_url
from dskv.engine.launchers.joining import PRIVATE_DASHBOARD, tell
from dskv.engine.launchers.schema import Hosted
from dskv.errors import InputError, require_choice

ONE_THREAD = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


@dataclass(frozen=True)
class Invitation:
    """Shell text for a worker: lines to run first, the scheduler's address, and `dask worker` options."""

    setup: list[str]
    address: str
    options: list[str]


def require_package(name: str) -> None:
    if importlib.util.find_spec(name) is None:
        raise InputError(f"this kind of cluster needs {name}: install dskv with its cluster extra")


def require_program(name: str, remedy: str) -> None:
    if shutil.which(name) is None:
        raise InputError(f"{name} is not on the PATH: {remedy}")


def private_folder(spec: Hosted, work_dir: str) -> Path:
    """A folder that every node sees and only this user can enter, for keys, logs and compiled kernels."""
    parent = spec.private_dir or (Path.home() / ".cache" / "dskv" if is_url(work_dir) else work_dir)
    if is_url(parent):
        raise InputError("private_dir must be a folder that every node mounts, not a URL")
    folder = Path(parent).absolute() / f"private-{os.getuid()}"
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make {folder} ({error.strerror}); choose another private_dir") from None
    found = folder.lstat()
    if found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise InputError(
            f"other users can enter {folder}, so it cannot hold keys; choose another private_dir"
        )
    return folder


def host_scheduler(spec: Hosted, private: Path, stack: ExitStack) -> tuple[Any, Invitation]:
    interface = spec.scheduler_interface or spec.interface
    if interface is not None:
        require_choice(interface, psutil.net_if_addrs(), "network interface")
    if spec.tls:
        require_package("cryptography")
    security = Security.temporary() if spec.tls else Security()
    options = {
        "protocol": "tls" if spec.tls else "tcp",
        "security": security,
        "interface": interface,
        "port": spec.port,
        "dashboard_address": spec.dashboard,
    }
    # Dask would link to the scheduler's address, where the dashboard does not listen.
    dashboard_host = spec.dashboard.rpartition(":")[0].replace("0.0.0.0", "{host}")
    stack.enter_context(
        dask.config.set({"distributed.dashboard.link": f"http://{dashboard_host}:{{port}}/status"})
    )
    try:
        hosted = SpecCluster(
            scheduler={"cls": Scheduler, "options": options}, security=security, silence_logs=logging.CRITICAL
        )
    except RuntimeError as error:
        raise InputError(f"cannot start the scheduler ({error.__cause__ or error})") from None
    client = stack.enter_context(Client(stack.enter_context(hosted)))
    tell(f"scheduler: {hosted.scheduler_address}, dashboard: {client.dashboard_link}")
    keys = _write_keys(security, private, stack) if spec.tls else None
    return client, invite(spec, hosted.scheduler_address, private, keys)


def invite(spec: Hosted, address: str, private: Path, keys: Path | None) -> Invitation:
    setup = [
        *spec.setup,
        "export " + " ".join(f"{name}=1" for name in ONE_THREAD),
        f'[ -n "${{NUMBA_CACHE_DIR:-}}" ] || export NUMBA_CACHE_DIR={shlex.quote(str(private / "numba"))}',
    ]
    # A worker opens its HTTP port even without a dashboard, and on every interface unless told.
    options = ["--no-dashboard", "--dashboard-address", PRIVATE_DASHBOARD]
    if spec.interface is not None:
        options += ["--interface", spec.interface]
    if keys is not None:
        certificate, key = str(keys / "tls.crt"), str(keys / "tls.key")
        options += ["--protocol", "tls", "--tls-ca-file", certificate]
        options += ["--tls-cert", certificate, "--tls-key", key]
    return Invitation(setup, address, [shlex.quote(word) for word in (*options, *spec.worker_args)])


def _write_keys(security: Any, private: Path, stack: ExitStack) -> Path:
    """One self-signed certificate serves this run's scheduler, client and workers, and nothing else."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="keys-", dir=private)))
    for name, text in (("tls.crt", security.tls_worker_cert), ("tls.key", security.tls_worker_key)):
        (folder / name).touch(0o600)
        (folder / name).write_text(text)
    return folder
