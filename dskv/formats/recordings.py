"""Lists of audio files: a folder, or Kaldi's `wav.scp`."""

import logging
import os
from pathlib import Path

import polars as pl

from dskv.data.output import PathLike
from dskv.errors import InputError
from dskv.formats.files import shown, suffix
from dskv.formats.text import LINE, blocks, split_lines

AUDIO_SUFFIXES = (".wav", ".flac", ".sph")
# A path runs to the end of its line, spaces included. Either field may be quoted.
_ENTRY = r'^"?(?<id>[^ \t]+?)"?(?:[ \t]+"?(?<path>.+?)"?)?$'
logger = logging.getLogger("dskv")


def list_recordings(source: PathLike) -> pl.DataFrame:
    """Columns id and path. Paths are absolute, so that workers find them."""
    path = Path(source)
    if path.is_dir():
        return _list_folder(path)
    if suffix(path) in AUDIO_SUFFIXES:
        return pl.DataFrame({"id": [path.stem], "path": [str(path.absolute())]})
    return _read_wav_scp(path)


def _list_folder(folder: Path) -> pl.DataFrame:
    """An id is the file's path below the folder, without its suffix."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: cannot list it ({error.strerror}); check the folder")

    files, root = [], folder.absolute()
    for parent, folders, names in os.walk(root, onerror=refuse, followlinks=True):
        here = Path(parent)
        above = {each.resolve() for each in (here, *here.parents)} if folders else set()
        folders[:] = [name for name in folders if name[0] != "." and (here / name).resolve() not in above]
        files += [here / name for name in names if name[0] != "." and name.lower().endswith(AUDIO_SUFFIXES)]
    if not files:
        raise InputError(f"{folder} holds no .wav, .flac or .sph file; list other audio in a wav.scp")
    paths = sorted(map(str, files))
    for path in paths:
        if path != path.encode(errors="replace").decode():
            raise InputError(f"{path!a}: the name is not UTF-8; rename it")
    ids = [Path(path).relative_to(root).with_suffix("").as_posix() for path in paths]
    return pl.DataFrame({"id": ids, "path": paths})


def _read_wav_scp(path: Path) -> pl.DataFrame:
    lines = pl.concat(split_lines(block, first) for first, block in blocks(path))
    if not len(lines):
        raise InputError(f"{path} lists no recording: check the step that wrote it")
    entries = lines.with_columns(entry=pl.col("text").str.extract_groups(_ENTRY)).unnest("entry")
    faults = {
        "has no path: write an id and a path on each line": pl.col("path").is_null(),
        "is a shell command, which dskv never runs: name the audio file itself, and use --channel and "
        "--sample-rate": pl.col("path").str.contains(r"\|$|^-$"),
        "repeats an id; keep one": ~pl.col("id").is_first_distinct(),
    }
    for cause, is_faulty in faults.items():
        for line, text in entries.filter(is_faulty).select(LINE, "text").head(1).rows():
            raise InputError(f"{path}, line {line:,}: {shown(text)} {cause}")
    if path.with_name("segments").is_file():
        logger.warning("%s is not read: each recording is taken whole", path.with_name("segments"))
    roots = [*path.absolute().parents, Path.cwd()]
    return entries.select("id", path=pl.Series([_located(name, roots) for name in entries["path"]]))


def _located(name: str, roots: list[Path]) -> str:
    """As with arks, a relative path starts at the list's folder or one above, else at the working folder."""
    places = [] if name.startswith("/") else (root / name for root in roots)
    return str(next(filter(os.path.lexists, places), roots[-1] / name))
