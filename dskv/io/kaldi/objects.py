"""Kaldi's vectors, matrices and PLDA models, binary and text."""

import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader

import numpy as np
import polars as pl

from dskv.data.embeddings import MAX_DIM
from dskv.errors import InputError, command, option
from dskv.io.files import open_input, shown
from dskv.io.locations import PathLike
from dskv.io.text import MAX_LINE_BYTES

BINARY = b"\0B"
MAX_TOKEN_BYTES = 4096
# Vectors and matrices of floats and of doubles. The other types are compressed matrices.
PLAIN_TYPES = {b"FV": "<f4", b"DV": "<f8", b"FM": "<f4", b"DM": "<f8"}


class ObjectReader:
    """Reads Kaldi's objects from a buffered stream. `place` says, in errors, where it is."""

    def __init__(self, stream: BufferedReader, place: str) -> None:
        self.stream = stream
        self.place = place

    def fault(self, cause: str) -> InputError:
        """Return an error that names the place."""
        return InputError(f"{self.place}: {cause}")

    def take(self, size: int) -> bytes:
        """Read exactly `size` bytes."""
        # In pieces, so that memory follows what the file holds and not what it claims.
        pieces = [self.stream.read(min(size, 1 << 24))]
        while pieces[-1] and (size := size - len(pieces[-1])):
            pieces.append(self.stream.read(min(size, 1 << 24)))
        if size:
            raise self.fault("the file is truncated; copy or write it again")
        return b"".join(pieces)

    def token(self) -> bytes:
        """The next word, and the one space after it. Empty at the end of the file."""
        word = b""
        for _ in range(MAX_TOKEN_BYTES):
            byte = self.stream.read(1)
            if not byte or (word and byte.isspace()):
                return word
            word += byte.strip()
        raise self.fault("this is not a Kaldi file, or it is damaged; check which file it is")

    def starts_binary(self) -> bool:
        """Consume the mark of a binary object, if there is one."""
        if self.stream.peek(1)[:1] != BINARY[:1]:
            return False
        if self.take(2) != BINARY:
            raise self.fault("this is not a Kaldi object, or it is damaged; check which file it is")
        return True

    def array(self, binary: bool) -> np.ndarray:
        """A vector or a matrix, in the file's own precision. Text is float64."""
        if not binary:
            return self._text()
        kind = self.token()
        if kind in (b"CM", b"CM2", b"CM3"):
            return self._compressed(kind)
        if kind not in PLAIN_TYPES:
            self.take(1)
            raise self.fault(f"expected a vector or matrix, not {shown(kind)}; check which file it is")
        sizes = [struct.unpack("<bi", self.take(5)) for _ in range(1 if kind.endswith(b"V") else 2)]
        return self._values(tuple(size if mark == 4 else -1 for mark, size in sizes), PLAIN_TYPES[kind])

    def _values(self, shape: tuple[int, ...], dtype: str) -> np.ndarray:
        if not all(0 <= size <= MAX_DIM + 1 for size in shape):
            raise self.fault(
                f"the header claims a size of {shape}, and the limit is {MAX_DIM:,}; check the file"
            )
        return np.frombuffer(self.take(math.prod(shape) * np.dtype(dtype).itemsize), dtype).reshape(shape)

    def _compressed(self, kind: bytes) -> np.ndarray:
        low, span, rows, columns = struct.unpack("<ffii", self.take(16))

        def spread(codes: np.ndarray) -> np.ndarray:
            return low + codes * (span / np.iinfo(codes.dtype).max)

        # A damaged header gives NaN or infinity, which is refused where the values are used.
        with np.errstate(all="ignore"):
            if kind != b"CM":
                return spread(self._values((rows, columns), "<u2" if kind == b"CM2" else "u1")).astype("f4")
            # Each column has four quantiles. A byte moves linearly between them, at 0, 64, 192 and 255.
            quantiles = spread(self._values((columns, 4), "<u2"))
            codes = self._values((columns, rows), "u1").T
            shares = np.clip((codes[..., None] - np.array([0, 64, 192])) / [64, 128, 63], 0, 1)
            return (quantiles[:, 0] + (shares * np.diff(quantiles)).sum(axis=-1)).astype("f4")

    def _line(self) -> str:
        # Whatever is not text is no number either, and is reported as that.
        return self.stream.readline(MAX_LINE_BYTES).decode("utf-8-sig", "replace")

    def _text(self) -> np.ndarray:
        before, bracket, line = self._line().partition("[")
        if before.strip() or not bracket:
            found = shown(before.strip()) if before.strip() else "nothing (is the file truncated?)"
            is_trial = len(before.split()) in (1, 2) and not bracket
            measure = command("metrics", "evaluate")
            uses = f"a trial list goes after {option('trials')}, and {measure} measures scores"
            hint = f" ({uses})" if is_trial else ""
            raise self.fault(
                f"expected a Kaldi vector or matrix but found {found}; check which file it is{hint}"
            )
        lines = [line]
        while "]" not in lines[-1]:
            lines.append(self._line())
            if not lines[-1] or "[" in lines[-1] or len(lines) > MAX_DIM + 3:
                raise self.fault("the closing ] is missing, so the file is truncated; copy or write it again")
        inside, _, after = "".join(lines).partition("]")
        if after.strip():
            raise self.fault(f"{shown(after.strip())} follows the closing ], where a line feed is expected")
        lines = (inside + " ").splitlines()
        try:
            rows = [np.fromiter(map(float, words), np.float64) for line in lines if (words := line.split())]
        except ValueError as error:
            raise self.fault(f"a value is not a number ({str(error)[:100]}); correct it") from None
        if len({len(row) for row in rows}) != 1:
            raise self.fault("the object is empty, or its rows differ in length; write it again")
        if len(rows[0]) > MAX_DIM + 1:
            raise self.fault(f"a row is over the limit of {MAX_DIM:,} values; check the file")
        return rows[0] if len(lines) == 1 else np.array(rows)


@contextmanager
def whole_file(path: PathLike) -> Iterator[tuple[ObjectReader, bool]]:
    """The reader of a file that holds one object, and whether that is binary."""
    with open_input(path) as stream:
        reader = ObjectReader(stream, str(path))
        yield reader, reader.starts_binary()
        if stream.read(MAX_TOKEN_BYTES).strip():
            raise reader.fault("more data follows the first object; check which file it is")


def require_finite(array: np.ndarray, path: PathLike) -> np.ndarray:
    """Return a model's array as float64, unless it is empty or not finite."""
    if not array.size or not np.isfinite(array).all():
        raise InputError(f"{path} is empty or holds NaN or infinity: estimate it again")
    return array.astype(np.float64)


def require_plda(mean: np.ndarray, transform: np.ndarray, psi: np.ndarray, path: PathLike) -> None:
    """Refuse arrays that do not make a PLDA model."""
    if mean.ndim != 1 or psi.shape != mean.shape or transform.shape != (*psi.shape, *mean.shape):
        raise InputError(
            f"{path}: the mean {mean.shape}, transform {transform.shape} and psi {psi.shape} "
            "do not fit together; write the model again"
        )
    # Rounding can leave a variance just below zero.
    if psi.min() < -1e-6:
        raise InputError(f"{path}: psi holds a negative variance; train the model again")


def read_vector(path: PathLike) -> np.ndarray:
    """Read a file such as `mean.vec`."""
    array = read_matrix(path)
    if len(array) != 1:
        raise InputError(f"{path} holds a {len(array)} x {array.shape[1]} matrix, where a vector is needed")
    return array[0]


def read_matrix(path: PathLike) -> np.ndarray:
    """Read a file such as `transform.mat`. A vector is a matrix of one row."""
    with whole_file(path) as (reader, binary):
        return np.atleast_2d(require_finite(reader.array(binary), path))


def read_plda(path: PathLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean, transform and psi: `transform @ (x - mean)` has within I and between diag(psi)."""
    with whole_file(path) as (reader, binary):
        if reader.token().decode("utf-8-sig", "replace") != "<Plda>":
            raise reader.fault(
                "it does not start with <Plda>, so it is not a Kaldi PLDA; check which file it is"
            )
        mean, transform, psi = (require_finite(reader.array(binary), path) for _ in range(3))
        if reader.token() != b"</Plda>":
            raise reader.fault("</Plda> is missing, so the file is truncated; copy or write it again")
    require_plda(mean, transform, psi, path)
    return mean, transform, psi


def binary_header(shape: tuple[int, ...], dtype: np.dtype) -> bytes:
    """Return what precedes the values of a binary vector or matrix: its type and its sizes."""
    kind = ("F" if dtype == np.float32 else "D") + ("V " if len(shape) == 1 else "M ")
    return kind.encode() + b"".join(struct.pack("<bi", 4, size) for size in shape)


def text_rows(matrix: np.ndarray) -> pl.Series:
    """Each row as the shortest numbers that read back the same, with spaces between."""
    return pl.Series(matrix).cast(pl.List(pl.String)).list.join(" ")


def _object_bytes(array: np.ndarray, text: bool) -> bytes:
    array = np.ascontiguousarray(array, "<f4" if array.dtype == np.float32 else "<f8")
    if not text:
        return binary_header(array.shape, array.dtype) + array.tobytes()
    start = " " if array.ndim == 1 else "\n  "
    return (" [" + "".join(start + row for row in text_rows(np.atleast_2d(array))) + " ]\n").encode()


def _file_bytes(content: bytes, text: bool) -> bytes:
    return content if text else BINARY + content


def vector_bytes(array: np.ndarray, text: bool) -> bytes:
    """Return the bytes of a file such as `mean.vec`."""
    return _file_bytes(_object_bytes(np.ravel(array), text), text)


def matrix_bytes(array: np.ndarray, text: bool) -> bytes:
    """Return the bytes of a file such as `transform.mat`."""
    return _file_bytes(_object_bytes(np.atleast_2d(array), text), text)


def plda_bytes(mean: np.ndarray, transform: np.ndarray, psi: np.ndarray, text: bool) -> bytes:
    """Return the bytes of the file that `read_plda` reads."""
    parts = (_object_bytes(np.asarray(part, np.float64), text) for part in (mean, transform, psi))
    return _file_bytes(b"<Plda> " + b"".join(parts) + b"</Plda> ", text)
