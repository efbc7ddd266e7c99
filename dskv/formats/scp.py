"""Kaldi's scp files, which say where in which ark each vector lies."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from dskv.data.arrays import Rows, spans
from dskv.data.ids import Numbering
from dskv.data.locations import PathLike, is_url, located
from dskv.data.paths import OpenedFile
from dskv.data.streaming import Growing, map_ahead
from dskv.errors import InputError
from dskv.formats.ark import Record, decoded, next_vector, parsed_lines, record_header
from dskv.formats.files import open_input, reading, shown
from dskv.formats.kaldi import ObjectReader
from dskv.formats.mapped import MappedRows
from dskv.formats.table_output import line_bytes
from dskv.formats.text import MAX_LINE_BYTES, blocks, refuse_lines, split_lines


@dataclass(frozen=True)
class _Entries:
    """The vector `ids[i]` is at `offsets[i]` in the ark `names[ark_numbers[i]]`."""

    scp: PathLike
    ids: pl.Series
    names: pl.Series
    arks: list[OpenedFile]
    ark_numbers: np.ndarray
    offsets: np.ndarray

    def streams(self, rows: Iterable[int]) -> Iterator[tuple[int, Any]]:
        """Each row, and its ark open at the vector."""
        with ExitStack() as stack:
            current = None
            for row in rows:
                if self.ark_numbers[row] != current:
                    stack.close()
                    current = self.ark_numbers[row]
                    stream = stack.enter_context(open_input(self.arks[current].path))
                with reading(self.arks[self.ark_numbers[row]].path, "an ark"):
                    stream.seek(self.offsets[row])
                yield row, stream

    def records(self, rows: Iterable[int], like: np.ndarray | None = None) -> Iterator[Record]:
        for row, stream in self.streams(rows):
            place = f"{self.scp} ({self.names[int(self.ark_numbers[row])]}:{self.offsets[row]})"
            with reading(place, "an ark"):
                like = next_vector(ObjectReader(stream, place), place, self.ids[row], like)
            yield self.ids[row], like

    def text(self, dim: int) -> Iterator[bytes]:
        """The line at each entry, in blocks, under a key that does not matter."""
        for run in spans(len(self.ids), max(1, (1 << 19) // dim)):
            streams = self.streams(range(run.start, run.stop))
            with reading(self.scp, "a list of text arks"):
                lines = [stream.readline(min(MAX_LINE_BYTES, 64 * dim + 64)) for _, stream in streams]
            yield b"- " + b"- ".join(lines)


def read_scp(path: PathLike) -> tuple[pl.Series, Rows]:
    entries = _read_entries(path)
    arks, numbers, offsets = entries.arks, entries.ark_numbers, entries.offsets
    _, first = next(entries.records([0]))
    header = np.frombuffer(record_header(first), np.uint8)
    with reading(path, "an scp file"):
        sizes = np.array([ark.path.stat().st_size for ark in arks])
    usual = offsets + len(header) + first.nbytes <= sizes[numbers]
    # In the files' own order, since a shuffled list would visit each of their pages many times.
    order = np.flatnonzero(usual)[np.argsort(numbers[usual], kind="stable")]
    headers = MappedRows(arks, numbers, offsets, len(header), header.dtype)
    parts = [order[run] for run in spans(len(order), 1 << 18)]
    for part, found in zip(parts, map_ahead(headers.gather, parts), strict=True):
        usual[part] = found.view(f"S{len(header)}")[:, 0] == header.view(f"S{len(header)}")
    if usual.all():
        return entries.ids, MappedRows(arks, numbers, offsets + len(header), first.size, first.dtype)
    # Reading the first unusual entry reports truncation and mixed dimensions at once.
    next(entries.records([int(usual.argmin())], first))
    keys, rows = parsed_lines(entries.text(first.size), first.size) or ((), None)
    if rows is None or len(keys) != len(entries.ids):
        _, rows = decoded(entries.records(range(len(entries.ids))))
    return entries.ids, rows


def arks_of(scp: PathLike) -> list[Any]:
    """The files that an scp points to."""
    return _locate(_read_lines(scp)[1], scp)


def _read_entries(path: PathLike) -> _Entries:
    ids, names, numbers, offsets = _read_lines(path)
    return _Entries(path, ids, names, list(map(OpenedFile.of, _locate(names, path))), numbers, offsets)


def _read_lines(path: PathLike) -> tuple[pl.Series, pl.Series, np.ndarray, np.ndarray]:
    """The ids, the distinct names of arks, and each entry's ark and offset."""
    arks, target = Numbering(), pl.col("target")
    faults = {
        "has no place: write an id and then a place such as xvector.ark:12": target.is_null(),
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

    id_parts, numbers, offsets = [], Growing(), Growing()
    for ids, names, at in map_ahead(parse, blocks(path, 4 << 20)):
        id_parts.append(ids)
        numbers.append(arks.places(names))
        offsets.append(at)
    if not len(offsets.values):
        raise InputError(f"{path} names no vectors: check the step that wrote it")
    return pl.concat(id_parts, rechunk=True), arks.distinct(), numbers.values, offsets.values


def recipe_roots(scp: PathLike) -> list[Any]:
    """Where a list's relative paths may start: its folder or one above it, else the working folder.

    The nearest comes first, since another experiment may well have files of the same names.
    """
    file = located(scp)
    return list(dict.fromkeys([*file.absolute().parents, *file.resolve().parents, Path.cwd()]))


def _locate(names: pl.Series, scp: PathLike) -> list[Any]:
    roots, paths = recipe_roots(scp), []
    for name in names:
        with reading(f"{scp}: {shown(name)}", "a path"):
            # A file may point to a URL only beside itself, so that reading one never calls another host.
            beside = is_url(scp) and name.startswith(str(located(scp).parents[-1]))
            places = [located(name)] if beside else [] if is_url(name) else (root / name for root in roots)
            found = next((place for place in places if place.is_file()), None)
        if found is None:
            raise InputError(
                f"{scp} points to {name}, which is not there: run from the recipe's root, correct the paths, "
                "or pass the ark itself"
            )
        paths.append(found)
    return paths


def write_scp(ids: pl.Series, ark: PathLike, offsets: np.ndarray, stream: Any) -> None:
    for run in spans(len(ids), 1 << 16):
        stream.write(line_bytes(ids[run] + f" {ark}:" + pl.Series(offsets[run]).cast(pl.String)))
