"""Kaldi's scp files, which say where each vector lies: at a place in an ark, or in a file of its own."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from io import BufferedReader
from typing import BinaryIO

import numpy as np
import polars as pl

from dskv.data.arrays import Rows, spans
from dskv.data.ids import Numbering
from dskv.data.streaming import GrowingArray, map_ahead
from dskv.errors import InputError
from dskv.io.file_identity import OpenedFile
from dskv.io.files import listed, open_input, reading, shown
from dskv.io.kaldi.ark import Record, decoded, next_vector, parsed_lines, record_header
from dskv.io.kaldi.objects import ObjectReader
from dskv.io.kaldi.scp_paths import find_as_written, find_moved, require_no_twin
from dskv.io.locations import PathLike
from dskv.io.mapped_vectors import MappedRows
from dskv.io.text import MAX_LINE_BYTES, blocks, line_bytes, refuse_lines, split_lines

logger = logging.getLogger("dskv")


@dataclass(frozen=True)
class Scp:
    """The vector `ids[i]` is at `offsets[i]` in the file `paths[numbers[i]]`.

    `names` are the paths as the scp spells them, and `moved` those paths that are not where it says.
    """

    origin: PathLike
    ids: pl.Series
    names: list[str]
    paths: list[str]
    numbers: np.ndarray
    offsets: np.ndarray
    moved: list[str]

    def streams(self, rows: Iterable[int]) -> Iterator[tuple[int, BufferedReader]]:
        """Each row, and its ark open at the vector."""
        with ExitStack() as stack:
            current = None
            for row in rows:
                if self.numbers[row] != current:
                    stack.close()
                    current = self.numbers[row]
                    stream = stack.enter_context(open_input(self.paths[current]))
                with reading(self.paths[self.numbers[row]], "an ark"):
                    stream.seek(self.offsets[row])
                yield row, stream

    def records(self, rows: Iterable[int], like: np.ndarray | None = None) -> Iterator[Record]:
        """The id and vector of each row. All must have the size of `like`, or of the first."""
        for row, stream in self.streams(rows):
            place = f"{self.origin} ({self.names[int(self.numbers[row])]}:{self.offsets[row]})"
            with reading(place, "an ark"):
                like = next_vector(ObjectReader(stream, place), place, self.ids[row], like)
            yield self.ids[row], like

    def text(self, dim: int) -> Iterator[bytes]:
        """The line at each entry, in blocks, under a key that does not matter."""
        for run in spans(len(self.ids), max(1, (1 << 19) // dim)):
            streams = self.streams(range(run.start, run.stop))
            with reading(self.origin, "a list of text arks"):
                lines = [stream.readline(min(MAX_LINE_BYTES, 64 * dim + 64)) for _, stream in streams]
            yield b"- " + b"- ".join(lines)


def read_scp_arks(entries: Scp) -> Rows:
    """The vectors of an scp that points to Kaldi's objects."""
    arks = [OpenedFile.of(path) for path in entries.paths]
    numbers, offsets = entries.numbers, entries.offsets
    _, first = next(entries.records([0]))
    header = np.frombuffer(record_header(first), np.uint8)
    with reading(entries.origin, "an scp file"):
        sizes = np.array([ark.path.stat().st_size for ark in arks])
    # A usual entry is a whole binary record with the first one's header. Those can be read in place.
    usual = offsets + len(header) + first.nbytes <= sizes[numbers]
    # In the files' own order, since a shuffled list would visit each of their pages many times.
    order = np.flatnonzero(usual)[np.argsort(numbers[usual], kind="stable")]
    headers = MappedRows(arks, numbers, offsets, len(header), header.dtype)
    parts = [order[run] for run in spans(len(order), 1 << 18)]
    for part, found in zip(parts, map_ahead(headers.gather, parts), strict=True):
        usual[part] = found.view(f"S{len(header)}")[:, 0] == header.view(f"S{len(header)}")
    if usual.all():
        return MappedRows(arks, numbers, offsets + len(header), first.size, first.dtype)
    # Reading the first unusual entry reports truncation and mixed dimensions at once.
    next(entries.records([int(usual.argmin())], first))
    parsed = parsed_lines(entries.text(first.size), first.size)
    if parsed is None or len(parsed[0]) != len(entries.ids):
        parsed = decoded(entries.records(range(len(entries.ids))))
    _, rows = parsed
    return rows


def open_scp(path: PathLike) -> Scp:
    """Read an scp's lines, and find its files. One that has moved is taken only if it fits the scp."""
    ids, distinct, numbers, offsets = _read_lines(path)
    names = distinct.to_list()
    written = find_as_written(names, path)
    number_of = {name: number for number, name in enumerate(names)}
    absent = [name for name, found in zip(names, written, strict=True) if found is None]

    def why_not(name: str, ark: str) -> str | None:
        """Say why this ark cannot be the one that the scp calls `name`, or return None if it can."""
        rows = np.flatnonzero(numbers == number_of[name])
        rows = rows[np.argsort(offsets[rows])]
        with open_input(ark) as stream:
            for key, offset in zip(ids.gather(rows).cast(pl.Binary), offsets[rows].tolist(), strict=True):
                stream.seek(max(0, offset - len(key) - 1))
                if offset and stream.read(len(key) + 1) != key + b" ":
                    return f"{shown(key)} is not at byte {offset:,} in it"
        return None

    has_arks = offsets.any()
    for name, found in zip(names, written, strict=True):
        if has_arks and found is not None:
            require_no_twin(name, found, path, why_not)
    if not has_arks and 0 < len(absent) < len(names):
        # Such files hold no keys to check, and another folder may well have one of the same name.
        raise InputError(f"{path} points to {absent[0]}, which is not there: correct the path")
    moved = find_moved(absent, path, why_not if has_arks else None) if absent else {}
    paths = [found or moved[name] for name, found in zip(names, written, strict=True)]
    _require_one_name_each(moved, path)
    return Scp(path, ids, names, paths, numbers, offsets, list(moved.values()))


def _require_one_name_each(moved: dict[str, str], scp: PathLike) -> None:
    first_names: dict[str, str] = {}
    for name, path in moved.items():
        if first_names.setdefault(path, name) != name:
            raise InputError(
                f"{scp} points to both {first_names[path]} and {name}, which are not there, and {path} "
                "cannot be both: correct the paths"
            )


def report_moved(scp: Scp) -> None:
    """Say which files are read in place of those that the scp names."""
    if scp.moved:
        logger.warning("%s names files that are not there; reading %s instead", scp.origin, listed(scp.moved))


def named_files(scp: PathLike) -> list[str]:
    """The files that an scp points to, as it spells them."""
    return _read_lines(scp)[1].to_list()


def require_listed_ids(scp: PathLike, ids: pl.Series, origin: str) -> None:
    """Refuse the `ids` of some arks if their index lists more. An ark can be cut short between two keys."""
    listed_ids = _read_lines(scp)[0]
    if len(absent := listed_ids.filter(~listed_ids.is_in(ids.implode()))):
        raise InputError(
            f"{origin}: the arks lack {len(absent):,} of the ids in {scp}, such as {shown(absent[0])}. If an "
            "ark is missing or cut short, copy it again. Otherwise name the scp, or the arks by a pattern"
        )


def _read_lines(path: PathLike) -> tuple[pl.Series, pl.Series, np.ndarray, np.ndarray]:
    """The ids, the distinct names of arks, and each entry's ark and offset."""
    arks = Numbering()
    target = pl.col("target")
    faults = {
        "has no location: write an id and then a location such as xvector.ark:12": target.is_null(),
        "is a shell command, which dskv never runs: write an ark first": target.str.ends_with("|"),
        "names a range, which is not supported: write an ark with copy-vector": target.str.ends_with("]"),
    }

    def parse(numbered_block: tuple[int, bytes]) -> tuple[pl.Series, pl.Series, np.ndarray]:
        first, block = numbered_block
        lines = split_lines(block.replace(b"\t", b" "), first)
        ids, targets = lines["text"].str.splitn(" ", 2).struct.unnest()
        targets = targets.str.strip_chars_start(" ")
        refuse_lines(lines.with_columns(target=targets), faults, path)
        stems = targets.str.strip_chars_end("0123456789")
        at = targets.str.strip_prefix(stems).cast(pl.Int64, strict=False)
        has_offset = (stems.str.ends_with(":") & (at < 1 << 55)).fill_null(False)
        names = stems.str.strip_suffix(":").zip_with(has_offset, targets)
        return ids.rename("id"), arks.coded(names), (at.fill_null(0) * has_offset).to_numpy()

    id_parts = []
    numbers, offsets = GrowingArray(), GrowingArray()
    for ids, names, at in map_ahead(parse, blocks(path, 4 << 20)):
        id_parts.append(ids)
        numbers.append(arks.places(names))
        offsets.append(at)
    if not len(offsets.values):
        raise InputError(f"{path} names no vectors: check the step that wrote it")
    return pl.concat(id_parts, rechunk=True), arks.distinct(), numbers.values, offsets.values


def write_scp(ids: pl.Series, ark: PathLike, offsets: np.ndarray, stream: BinaryIO) -> None:
    """Write the index of an ark, with the offsets that `write_ark` returned."""
    for run in spans(len(ids), 1 << 16):
        stream.write(line_bytes(ids[run] + f" {ark}:" + pl.Series(offsets[run]).cast(pl.String)))
