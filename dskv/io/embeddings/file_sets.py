"""Which files of a folder, or of those that a pattern matches, make up one set of embeddings."""

import glob
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from dskv.data.ids import AUDIO_SUFFIXES, OTHER_AUDIO_SUFFIXES
from dskv.errors import InputError, command
from dskv.io.containers.pickles import pickle_file_refusal
from dskv.io.embeddings.array_files import PICKLE_SUFFIXES, TORCH_SUFFIXES
from dskv.io.files import COMPRESSED_SUFFIXES, reading
from dskv.io.kaldi.scp import named_files
from dskv.io.kaldi.scp_paths import find_as_written
from dskv.io.locations import PathLike, is_url, located, reaching
from dskv.io.stores.store import is_store, names_store

MAX_FOLDER_DEPTH = 64
# How many files of a kind are tried before the kind is taken to hold something else.
FILES_TRIED = 20
# These nearly always hold vectors, so one that cannot be read is an error, never a file of another sort.
_VECTOR_KINDS = (".ark", ".scp", ".npy", ".npz", ".safetensors", *TORCH_SUFFIXES)
# These may just as well hold labels, settings or a model.
_GENERAL_KINDS = (
    *(".parquet", ".arrow", ".feather", ".ipc", ".csv", ".tsv", ".json", ".jsonl", ".ndjson"),
    *(".h5", ".hdf5", ".mat", ".txt", ".vec", ".zarr"),
)
DATA_KINDS = _VECTOR_KINDS + _GENERAL_KINDS
_NEVER_VECTORS = (
    *(*AUDIO_SUFFIXES, *OTHER_AUDIO_SUFFIXES, ".ids", ".log", ".md", ".yaml", ".yml", ".toml", ".conf"),
    *(".py", ".sh", ".ipynb", ".png", ".pdf", ".html", ".crc", ".rttm"),
)
# What Kaldi, WeSpeaker, Hugging Face, Spark and desktops keep beside the vectors.
_COMPANION = re.compile(
    r"(utt|spk|reco)2\w+|(wav|feats|vad|cmvn)\.scp|num_utts\.ark|mean\.vec|mean_vec\.npy|transform\.mat"
    r"|plda|trials|segments|text|num_jobs|split_\d+|extract\.result|(dataset_info|dataset_dict|state)\.json"
    r"|README.*|LICEN[CS]E.*|_SUCCESS"
    r"|\._.*|\.DS_Store|\.done|\.git\w+|Thumbs\.db|desktop\.ini"
)
# Hugging Face names each shard for its place among them all, as in data-00000-of-00003.arrow.
_NUMBERED_SHARD = re.compile(r"(.*-)\d{5}(-of-(\d{5}))\b.*")
_WILDCARD = re.compile(r"[*?[]")


@dataclass(frozen=True)
class FileSet:
    """Files below `root`, under their relative `names`.

    `origin` is the folder or pattern as it was given, and `indexes` names the scps that list the files' ids.
    """

    origin: str
    root: str
    names: list[str]
    indexes: tuple[str, ...] = ()

    def path(self, name: str) -> str:
        """Where the file of this name is."""
        return f"{self.root}/{name}" if self.root else name

    @property
    def paths(self) -> list[str]:
        """Where all the files are."""
        return list(map(self.path, self.names))

    @property
    def is_one_table(self) -> bool:
        """Whether the names say that the files are the parts of one table, in order."""
        matches = map(_NUMBERED_SHARD.fullmatch, self.names)
        tables = {match[1] if match else None for match in matches}
        return len(tables) == 1 and None not in tables


def is_pattern(path: PathLike) -> bool:
    """Whether a name has wildcards. One that exists as it is spelt, such as `run[1].ark`, has none."""
    with reaching(path):
        return _WILDCARD.search(str(path)) is not None and not located(path).exists()


def is_file_set(path: PathLike) -> bool:
    """Whether a path is a pattern, or a folder other than a store."""
    with reaching(path):
        return is_pattern(path) or (located(path).is_dir() and not is_store(path))


def list_files(path: PathLike) -> FileSet:
    """Every file in a folder and below it, or all that a pattern matches, with `2.ark` before `10.ark`."""
    spelt = str(path).replace(os.sep, "/")  # Names become ids, which must be the same on Windows.
    if is_pattern(path):
        root, pattern = _split_pattern(spelt)
    else:
        root = spelt.rstrip("/") or "/"
        pattern = ""
    with reaching(path), reading(path, "a folder"):
        names = set(_remote_names(root, pattern) if is_url(path) else _local_names(root, pattern))
    return FileSet(str(path), root, sorted(names, key=_in_numeric_order))


def kind_of(name: str) -> str:
    """`files.suffix`, quick enough for every file of a large folder."""
    stem, ending = os.path.splitext(name.lower())  # noqa: PTH122
    return os.path.splitext(stem)[1] if ending in COMPRESSED_SUFFIXES else ending  # noqa: PTH122


def without_suffix(name: str) -> str:
    """A file's name as an id: `a/b.npy` and `a/b.txt.gz` both give `a/b`."""
    return name[: name.lower().rindex(kind_of(name))]


def vector_files(files: FileSet, holds_vectors: Callable[[str], bool]) -> tuple[FileSet, list[str]]:
    """The files that hold the embeddings, which must be of one kind, and the others that might be data.

    `holds_vectors` tries the file at a path. It is asked about kinds that have other uses, such as CSV.
    """
    if not files.names:
        cause = "matches no file: check the pattern" if is_pattern(files.origin) else "is an empty folder"
        raise InputError(f"{files.origin} {cause}")
    kinds, left_out = _by_kind(files)
    if ".ark" in kinds and ".scp" in kinds:
        scps = kinds.pop(".scp")
        arks = set(map(_base_name, kinds[".ark"]))
        files = replace(files, indexes=tuple(name for name in scps if _is_index(files.path(name), arks)))
        kinds[".ark"] += [name for name in scps if name not in files.indexes]
    candidates = [kind for kind in kinds if kind in DATA_KINDS]
    found = [
        kind
        for kind in candidates
        if len(candidates) == 1
        or kind in _VECTOR_KINDS
        or any(holds_vectors(files.path(name)) for name in kinds[kind][:FILES_TRIED])
    ]
    if len(found) == 2 and ".scp" in found:
        (other,) = set(found) - {".scp"}
        if _lists_exactly(files, kinds[".scp"], kinds[other]):
            found = [".scp"]
            del kinds[other]
    if len(found) > 1:
        first, second = (kinds[kind][0] for kind in found[:2])
        raise InputError(
            f"{files.origin} has vectors in two kinds of file, such as {first} and {second}. Choose one "
            f"with a quoted pattern, such as '{files.path('**/*' + first[len(without_suffix(first)) :])}'"
        )
    pickles = next((kinds[kind] for kind in PICKLE_SUFFIXES if kind in kinds), None)
    if pickles and not found:
        raise pickle_file_refusal(files.path(pickles[0]), files.root if len(pickles) > 1 else None)
    if not candidates:
        message = f"{files.origin} has no files of embeddings, only others such as {files.names[0]}"
        if kind_of(files.names[0]) in AUDIO_SUFFIXES:
            message += f"; {command('extract')} makes embeddings from audio"
        raise InputError(message)
    # If no kind can be read, the error from the commonest is the likeliest to help.
    chosen = kinds.pop(found[0] if found else max(candidates, key=lambda kind: len(kinds[kind])))
    left_out += [name for names in kinds.values() for name in names]
    if not is_pattern(files.origin):
        _require_all_shards(chosen, files.origin)
    return replace(files, names=chosen), left_out


def _by_kind(files: FileSet) -> tuple[dict[str, list[str]], list[str]]:
    """The names of each kind, and those of any kind that are set aside but might be data."""
    kinds: dict[str, list[str]] = defaultdict(list)
    set_aside: list[str] = []
    names = set(files.names)
    for name in files.names:
        kind = kind_of(name)
        folder, slash, base = name.rpartition("/")
        if kind in _NEVER_VECTORS or _COMPANION.fullmatch(base):
            continue
        # Kaldi keeps each speaker's mean in spk_xvector.ark, beside the recordings' xvector.scp.
        is_means = base.startswith("spk_") and _has_kaldi_files(folder + slash + base[4:-4], names)
        is_hidden = name.startswith(".") or "/." in name
        if is_hidden or is_means:
            set_aside.append(name)
        else:
            kinds[kind].append(name)
    return dict(kinds), set_aside


def _has_kaldi_files(stem: str, names: set[str]) -> bool:
    return not names.isdisjoint([f"{stem}.scp", f"{stem}.ark", f"{stem}.1.ark"])


def _is_index(scp: str, arks: set[str]) -> bool:
    """Whether an scp lists what arks of these names should hold. One with arks elsewhere is a shard."""
    targets = named_files(scp)
    is_local = any(_base_name(target) in arks for target in targets)
    return is_local or None in find_as_written(targets, scp)


def _lists_exactly(files: FileSet, scps: list[str], names: list[str]) -> bool:
    """Whether the scps point to these files and no others, and so give them their ids."""
    targets = [target for scp in scps for target in named_files(files.path(scp))]
    return sorted(map(_base_name, targets)) == sorted(map(_base_name, names))


def _base_name(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2]


def _require_all_shards(names: list[str], origin: str) -> None:
    """Refuse numbered shards of which some are missing."""
    numbered = (_NUMBERED_SHARD.fullmatch(name) for name in names if "-of-" in name)
    counts = Counter((match[1] + "*" + match[2], int(match[3])) for match in numbered if match)
    for (pattern, expected), count in counts.items():
        if count < expected:
            raise InputError(
                f"{origin} has only {count:,} of the {expected:,} shards {pattern}. Copy the rest, or "
                "choose these with a quoted pattern"
            )


def _split_pattern(pattern: str) -> tuple[str, str]:
    """The folder where the wildcards start, and the rest. A folder that exists is taken as it is spelt."""
    parts = pattern.split("/")
    fixed = 0
    while fixed < len(parts) - 1 and not is_pattern("/".join(parts[: fixed + 1])):
        fixed += 1
    root = "/".join(parts[:fixed])
    if not root and pattern.startswith("/"):
        root = "/."
    return root, "/".join(parts[fixed:])


def _local_names(root: str, pattern: str) -> Iterator[str]:
    if not pattern:
        yield from _walk(root, "", ())
        return
    for found in glob.iglob(pattern, root_dir=root or None, recursive=True):  # noqa: PTH207
        name = found.replace(os.sep, "/")
        path = os.path.join(root, name)  # noqa: PTH118
        if os.path.isdir(path) and not names_store(name):  # noqa: PTH112
            yield from _walk(path, name.rstrip("/") + "/", ())
        else:
            yield name


def _walk(folder: str, prefix: str, above: tuple[tuple[int, int], ...]) -> Iterator[str]:
    """Links to folders are followed, as data sets are often put together from them, but not in a circle."""
    status = os.stat(folder)  # noqa: PTH116
    if (identity := (status.st_dev, status.st_ino)) in above:
        return
    if len(above) >= MAX_FOLDER_DEPTH:
        raise InputError(f"{folder} lies deeper than the limit of {MAX_FOLDER_DEPTH} folders")
    with reading(folder, "a folder"), os.scandir(folder) as scan:
        entries = [(entry.name, entry.is_dir(), entry.is_file()) for entry in scan]
    for name, is_folder, is_file in entries:
        if is_folder and not names_store(name):
            if name != ".git":
                yield from _walk(f"{folder}/{name}", f"{prefix}{name}/", (*above, identity))
        elif is_file or is_folder or kind_of(name) not in _VECTOR_KINDS:
            yield prefix + name
        else:
            raise InputError(f"{folder}/{name} is a broken link, a pipe or a device, where a file is needed")


def _remote_names(root: str, pattern: str) -> list[str]:
    remote = located(root)
    paths = remote.fs.glob(f"{remote.path}/{pattern}") if pattern else remote.fs.find(remote.path)
    return [path.removeprefix(remote.path).lstrip("/") for path in paths]


def _in_numeric_order(name: str) -> tuple[str, str]:
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(12), name), name
