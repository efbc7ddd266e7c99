"""Opening files, compressed or not, so that any failure is one clear message."""

import bz2
import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from polars.exceptions import PolarsError

from dskv.data.locations import PathLike, local_copy
from dskv.data.output import atomic_output
from dskv.errors import InputError

COMPRESSED_SUFFIXES = (".gz", ".bz2")
_FAULTS: tuple[type[BaseException], ...] = (OSError, EOFError, ValueError, zlib.error, PolarsError)
_SIGNATURES = {
    "gzip": (b"\x1f\x8b",),
    "bz2": tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)),
    "parquet": (b"PAR1\x15",),
    "hdf5": (b"\x89HDF\r\n\x1a\n",),
    "npy": (b"\x93NUMPY",),
    "zip": (b"PK\x03\x04",),
}


def suffix(path: PathLike) -> str:
    """The suffix that names the format: `.csv` for `a.CSV.gz`."""
    name = Path(str(path))
    return (Path(name.stem) if name.suffix.lower() in COMPRESSED_SUFFIXES else name).suffix.lower()


def require_uncompressed(path: PathLike) -> None:
    if Path(str(path)).suffix.lower() in COMPRESSED_SUFFIXES:
        raise InputError(
            f"{path}: this format cannot be compressed; drop {Path(str(path)).suffix} from the name"
        )


def shown(text: Any) -> str:
    """A value from a file, short enough for a message."""
    text = text.decode(errors="replace") if isinstance(text, bytes) else str(text)
    return repr(text if len(text) <= 80 else text[:77] + "...")


@contextmanager
def reading(path: PathLike, what: str, *also: type[BaseException]) -> Iterator[None]:
    """Report whatever a library raises on a damaged file as bad input."""
    try:
        yield
    except InputError:
        raise
    except _FAULTS + also as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"{path}: cannot read it ({error.strerror}); check the path") from None
        cause = str(error).partition("\n")[0][:200] or type(error).__name__
        raise InputError(f"{path}: cannot read it as {what} ({cause}); copy or write it again") from None


def container(path: PathLike) -> str | None:
    """What the first bytes say the file is, or None for plain text and Kaldi's files."""
    with reading(path, "a file"):
        local = local_copy(path)
        if local.exists() and not local.is_file():
            kind = "a folder" if local.is_dir() else "a pipe or device"
            raise InputError(f"{path} is {kind}: name a plain file")
        with local.open("rb") as stream:
            start = stream.read(16)
    if not start:
        raise InputError(f"{path} is empty: check the step that wrote it")
    return next((name for name, starts in _SIGNATURES.items() if start.startswith(starts)), None)


@contextmanager
def open_input(path: PathLike) -> Iterator[Any]:
    """The file's bytes, decompressed."""
    kind = container(path)
    opener: Any = {"gzip": gzip.open, "bz2": bz2.open}.get(kind or "", open)
    with reading(path, kind or "a file"), opener(local_copy(path), "rb") as stream:
        yield stream


@contextmanager
def staged(path: PathLike, overwrite: bool) -> Iterator[Path]:
    """`atomic_output`, with a full disk reported clearly."""
    try:
        with atomic_output(path, overwrite) as staging:
            yield staging
    except OSError as error:
        raise InputError(f"{path}: cannot write it ({error.strerror or error})") from None


@contextmanager
def open_output(path: PathLike, overwrite: bool) -> Iterator[Any]:
    """A stream that compresses as the name says, and whose file appears only on success."""
    ending = Path(str(path)).suffix.lower()
    with staged(path, overwrite) as staging, staging.open("wb") as stream:
        if ending == ".gz":
            with gzip.GzipFile("", "wb", compresslevel=2, fileobj=stream, mtime=0) as packed:
                yield packed
        elif ending == ".bz2":
            with bz2.open(stream, "wb") as packed_more:
                yield packed_more
        else:
            yield stream
