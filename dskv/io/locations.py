"""Local paths and fsspec URLs, alike.

fsspec's `rm`, `copy` and `glob` take `[`, `*` and `?` in a name for a pattern, so list and remove only
through this module.
"""

import atexit
import errno
import functools
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from glob import has_magic
from pathlib import Path
from typing import Any

from dskv.errors import InputError
from dskv.io.replacements import Location, current, is_on_azure, object_version

PathLike = str | os.PathLike[str]
REQUESTS_AT_ONCE = 32
MORE_TEMPORARY_ROOM = "set TMPDIR to a folder with more room"


def is_url(path: PathLike) -> bool:
    """Whether `path` is an fsspec URL and not a local path."""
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
def reaching(path: PathLike) -> Iterator[None]:
    """Each file system has errors of its own. For a URL, report any of them as one message."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if not is_url(path):
            raise
        cause = "it does not exist" if isinstance(error, FileNotFoundError) else str(error).partition("\n")[0]
        remedy = "; the s3 extra installs s3fs" if isinstance(error, ImportError) else ""
        raise InputError(f"{path}: cannot reach it ({cause}){remedy}") from None


def readable(path: PathLike) -> Location:
    """Where to read `path`: there, or in the staging folder of a replacement that a kill cut short."""
    with reaching(path):
        return current(located(path))


def names_in(folder: Location) -> list[str]:
    """The names of the files and folders in `folder`, which are none if it does not exist."""
    try:
        if isinstance(folder, Path):
            return os.listdir(folder)  # noqa: PTH208 (a work folder may hold thousands)
        paths = {path.rstrip("/") for path in folder.fs.ls(folder.path, detail=False)}
        return [path.rpartition("/")[2] for path in paths - {folder.path.rstrip("/")}]
    except (FileNotFoundError, NotADirectoryError):
        return []


def files_below(folder: Location) -> list[Location]:
    """Every object whose name starts with the URL `folder` and a slash."""
    assert not isinstance(folder, Path)
    prefix = f"{folder.path}/"
    names = [path.removeprefix(prefix) for path in folder.fs.find(folder.path) if path.startswith(prefix)]
    return [folder / name for name in names if name]


def remove_files(files: Sequence[Location]) -> None:
    """Remove each of `files` that exists."""

    def remove(file: Location) -> None:
        with suppress(FileNotFoundError):
            if isinstance(file, Path):
                file.unlink()
            else:
                file.fs.rm_file(file.path)

    if len(files) < 2 or isinstance(files[0], Path):
        for file in files:
            remove(file)
    else:
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            list(pool.map(remove, files))


def remove_if_empty(folder: Location) -> None:
    """Remove `folder` if it holds nothing. On most object stores, it has then already ceased to exist."""
    with suppress(Exception):  # The errors of gcsfs and adlfs are not all OSErrors.
        if isinstance(folder, Path):
            folder.rmdir()
        elif folder != folder.parent and folder.is_dir() and not names_in(folder):  # Never a whole bucket.
            # The `rmdir` of adlfs does nothing to a folder.
            remove = folder.fs.rm_file if is_on_azure(folder) else folder.fs.rmdir
            remove(folder.path)


def remove_tree(folder: "PathLike | Location") -> None:
    """Remove a folder or a file, as far as that can be done."""
    with suppress(Exception):
        tree = located(str(folder))
        if tree.is_file():
            remove_files([tree])
        elif isinstance(tree, Path):
            shutil.rmtree(tree, ignore_errors=True)
        elif not has_magic(tree.path):
            tree.fs.rm(tree.path, recursive=True)  # It takes one request for a thousand objects.
        else:
            for file in files_below(tree):  # No threads, since this may run as the process ends.
                remove_files([file])
            remove_if_empty(tree)


def local_copy(path: PathLike) -> Path:
    """The file itself or, for a URL, a download that lasts until this process ends or the file changes."""
    if not is_url(path):
        return Path(str(readable(path)))
    with reaching(path):
        remote = located(str(readable(path)))
        version = hashlib.sha256(f"{path} {object_version(remote)}".encode()).hexdigest()
        name = re.sub(r'[<>:"\\|?*]', "_", remote.name)  # Windows allows none of these in a name.
        copy = temporary_folder() / f"{version[:32]}-{name}"
        if not copy.exists():
            try:
                remote.fs.get_file(remote.path, f"{copy}.partial")
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                    raise
                Path(f"{copy}.partial").unlink(missing_ok=True)
                raise InputError(
                    f"{path}: cannot download it to {tempfile.gettempdir()} ({error.strerror}): "
                    f"{MORE_TEMPORARY_ROOM}"
                ) from None
            Path(f"{copy}.partial").replace(copy)
        return copy


def listing(folder: PathLike) -> list[object]:
    """The name, size and version of every file below a folder: it changes when any of them is rewritten."""
    if is_url(folder):
        remote = located(folder)
        found = sorted(remote.fs.find(remote.path, detail=True).items())
        # Azure also lists when each object was last read.
        return [
            sorted((key, str(value)) for key, value in entry.items() if key != "last_accessed_on")
            for _, entry in found
        ]
    files = ((path, path.stat()) for path in sorted(Path(folder).rglob("*")))
    return [(str(path), status.st_size, status.st_mtime_ns) for path, status in files]


@functools.cache
def temporary_folder() -> Path:
    """A private folder that goes when this process ends."""
    folder = Path(tempfile.mkdtemp(prefix="dskv-"))
    maker = os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == maker:  # A forked child may end while its parent still needs the folder.
            shutil.rmtree(folder, ignore_errors=True)

    return folder
