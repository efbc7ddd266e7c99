"""Embeddings to and from files, by the kind of file."""

import re
from contextlib import ExitStack

from dskv.data.embeddings import Embeddings
from dskv.data.locations import PathLike, located
from dskv.data.paths import same_file
from dskv.data.store import is_store, open_store
from dskv.errors import InputError
from dskv.formats.ark import read_ark, write_ark
from dskv.formats.files import container, open_output, require_uncompressed, suffix
from dskv.formats.numpy_files import ids_path, read_npy, read_npz, write_npy, write_npz
from dskv.formats.scp import arks_of, read_scp, write_scp
from dskv.formats.table_output import line_bytes, require_writable
from dskv.formats.tables import TABLE_SUFFIXES
from dskv.formats.text import SPACES
from dskv.formats.vector_tables import read_vector_table, write_vector_table

SUFFIXES = (".ark", ".scp", ".npy", ".npz", *TABLE_SUFFIXES)


def read_embeddings(path: PathLike) -> Embeddings:
    """The vectors of a store or a file. Large ones stay on disk until rows are asked for."""
    if (kaldi := re.fullmatch(r"(?:ark|scp)(?:,\w+)*:(?!//)(.+)", str(path))) and not located(path).exists():
        raise InputError(f"{path}: dskv takes a plain path, with no ark: or scp: before it, as in {kaldi[1]}")
    if is_store(path):
        return Embeddings.from_store(open_store(path, "embeddings"))
    kind, ending = container(path), suffix(path)
    if kind == "npy":
        return read_npy(path)
    if kind == "zip" and ending == ".npz":
        return read_npz(path)
    if kind == "parquet" or ending in (".csv", ".tsv"):
        return read_vector_table(path)
    if ending in (".ark", ".scp", ".txt"):
        ids, vectors = (read_scp if ending == ".scp" else read_ark)(path)
        return Embeddings(ids, vectors, origin=str(path))
    if ending in SUFFIXES:
        raise InputError(f"{path} is not a plain {ending} file: unpack it, or check which file it is")
    raise InputError(f"{path}: embeddings must be a dskv store or one of {', '.join(SUFFIXES)}")


def source_files(path: PathLike) -> list[PathLike]:
    """The files that hold the embeddings of this name."""
    if suffix(path) == ".scp" and located(path).is_file():
        return [path, *arks_of(path)]
    return [path, ids_path(path)] if suffix(path) == ".npy" else [path]


def write_embeddings(
    embeddings: Embeddings, path: PathLike, *, overwrite: bool = False, text: bool = False
) -> None:
    """Write in the format of the suffix. `text` is for arks. An scp gets an ark beside it, an npy its ids."""
    ending = suffix(path)
    if ending not in SUFFIXES:
        raise InputError(f"{path}: embeddings are written as .zarr or one of {', '.join(SUFFIXES)}")
    if text and ending not in (".ark", ".scp"):
        raise InputError(f"{path}: --text applies to .ark and .scp only")
    if ending in TABLE_SUFFIXES:
        return write_vector_table(embeddings, path, overwrite)
    if ending != ".ark":
        require_uncompressed(path)
    if ending != ".npz":
        require_writable(embeddings.ids, SPACES, path)
    with ExitStack() as outputs:
        stream = outputs.enter_context(open_output(path, overwrite))
        if ending == ".ark":
            write_ark(embeddings, stream, text)
        elif ending == ".scp":
            ark = located(path).absolute().with_suffix(".ark")
            if ark.exists() and any(same_file(ark, file) for file in source_files(embeddings.origin)):
                raise InputError(
                    f"{path} keeps its vectors in {ark.name}, which {embeddings.origin} is read from: "
                    "give the output another name"
                )
            offsets = write_ark(embeddings, outputs.enter_context(open_output(ark, overwrite)), text)
            write_scp(embeddings.ids, ark, offsets, stream)
        elif ending == ".npy":
            outputs.enter_context(open_output(ids_path(path), overwrite)).write(line_bytes(embeddings.ids))
            write_npy(embeddings, stream)
        else:
            write_npz(embeddings, stream, path)
