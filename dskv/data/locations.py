"""Local paths and fsspec URLs, alike."""

import atexit
import functools
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dskv.errors import InputError

PathLike = str | os.PathLike[str]


def is_url(path: PathLike) -> bool:
    return "://" in str(path)


def located(path: PathLike) -> Any:
    """A `Path`, or for a URL an object with the same methods."""
    if not is_url(path):
        return Path(path)
    from upath import UPath

    with reaching(path):
        # Other processes write there too, so a cached listing would be wrong.
        remote = UPath(str(path).rstrip("/"), use_listings_cache=False)
        remote.fs  # noqa: B018 (fails here if the protocol's package is absent)
        return remote


@contextmanager
def reaching(path: PathLike, remedy: str = "") -> Iterator[None]:
    """Each file system has errors of its own. For a URL, report any of them as one message."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if not is_url(path):
            raise
        cause = "it does not exist" if isinstance(error, FileNotFoundError) else str(error).partition("\n")[0]
        remedy = "; the s3 extra installs s3fs" if isinstance(error, ImportError) else remedy
        raise InputError(f"{path}: cannot reach it ({cause}){remedy}") from None


def remove_tree(folder: PathLike) -> None:
    if not is_url(folder):
        return shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        remote = located(folder)
        remote.fs.rm(remote.path, recursive=True)


def local_copy(path: PathLike) -> Path:
    """The file itself or, for a URL, a download that lasts until this process ends or the file changes."""
    if not is_url(path):
        return Path(path)
    with reaching(path):
        remote = located(path)
        version = hashlib.sha256(f"{path} {remote.fs.ukey(remote.path)}".encode()).hexdigest()
        copy = temporary_folder() / f"{version[:32]}-{remote.name}"
        if not copy.exists():
            remote.fs.get_file(remote.path, f"{copy}.partial")
            Path(f"{copy}.partial").rename(copy)
        return copy


def listing(folder: PathLike) -> list[Any]:
    """The name, size and version of every file below a folder: it changes when any of them is rewritten."""
    if is_url(folder):
        remote = located(folder)
        found = sorted(remote.fs.find(remote.path, detail=True).items())
        return [sorted((key, str(value)) for key, value in entry.items()) for _, entry in found]
    files = ((path, path.stat()) for path in sorted(Path(folder).rglob("*")))
    return [(str(path), status.st_size, status.st_mtime_ns) for path, status in files]


@functools.cache
def temporary_folder() -> Path:
    """A private folder that goes when this process ends."""
    folder = Path(tempfile.mkdtemp(prefix="dskv-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
