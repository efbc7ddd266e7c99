"""Outputs that appear whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dskv.errors import InputError

PathLike = str | os.PathLike[str]


def check_output(path: PathLike, overwrite: bool) -> None:
    """Refuse a destination that cannot or must not be written. Call it before long work."""
    if "://" in str(path):
        raise InputError(f"{path}: outputs go to a local or mounted folder, not to a URL")
    target = Path(path)
    if not target.parent.is_dir():
        raise InputError(f"{path}: the folder {target.parent} does not exist")
    if not target.exists():
        return
    if not (target.is_file() or (target / "zarr.json").is_file()):
        raise InputError(f"{path} exists and is neither a plain file nor a store: choose another name")
    if not overwrite:
        raise InputError(f"{path} exists: pass --overwrite (overwrite=True in Python) to replace it")


@contextmanager
def atomic_output(path: PathLike, overwrite: bool) -> Iterator[Path]:
    """Yield a hidden path to write a file or folder to. It takes the name `path` only on success."""
    check_output(path, overwrite)
    target = Path(path).resolve()
    staging = target.with_name(f".{target.name}.{secrets.token_hex(4)}.partial")
    try:
        staging.mkdir()
    except OSError as error:
        raise InputError(f"{path}: cannot write in {target.parent}: {error.strerror}") from None
    written, replaced = staging / target.name, staging / f"{target.name}.replaced"
    try:
        yield written
        # Another job may have taken the name meanwhile.
        check_output(path, overwrite)
        if target.exists() and (target.is_dir() or written.is_dir()):
            target.rename(replaced)
        written.replace(target)
    finally:
        if replaced.exists() and not target.exists():
            replaced.rename(target)
        shutil.rmtree(staging, ignore_errors=True)
