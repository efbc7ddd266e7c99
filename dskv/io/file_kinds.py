"""Working out what a store or a file holds, when the user has not said."""

import re
from contextlib import suppress
from pathlib import Path

from dskv.data.column_names import SPEAKER_NAMES
from dskv.data.ids import AUDIO_SUFFIXES, OTHER_AUDIO_SUFFIXES
from dskv.errors import InputError
from dskv.io.embeddings.files import embeddings_format
from dskv.io.files import container, open_input, suffix
from dskv.io.locations import PathLike
from dskv.io.stores.plain import is_plain_store
from dskv.io.stores.store import is_store, open_store
from dskv.io.table_sources import described
from dskv.io.tables.cells import is_list, is_number, plain_name
from dskv.io.tables.reading import TABLE_SUFFIXES, Table, open_table
from dskv.io.tables.roles import Reading, first_lines, resolve
from dskv.io.tables.row_files import is_row_file
from dskv.io.tables.segment_roles import ENROLMENT, METADATA, SPEAKER_LABELS, is_unique
from dskv.io.tables.trial_roles import HEADER_NAMES, SCORES, TRIALS, has_labels
from dskv.io.tables.vector_roles import VECTORS
from dskv.io.trial_layouts import LABEL_WORDS

TABLE_KINDS = {
    "embeddings": VECTORS,
    "scores": SCORES,
    "trials": TRIALS,
    "enrolment": ENROLMENT,
    "labels": SPEAKER_LABELS,
    "metadata": METADATA,
}
_BY_NAME = {
    "labels": r"utt2spk",
    "enrolment": r"spk2utt|\.trn\b",
    "metadata": r"(utt|reco|spk|seg)2[a-z]",
}
# A row with this many fractions is a vector. WeSpeaker's normalised scores have five.
_VECTOR_FRACTIONS = 6


def file_kind(path: PathLike) -> str:
    """What a store or a file holds: a key of `TABLE_KINDS`, a store's kind, or words such as `Kaldi PLDA`."""
    if is_store(path):
        return "embeddings" if is_plain_store(path) else open_store(path).kind
    holder = embeddings_format(path)
    may_be_other = holder in (None, "HDF5", "a Kaldi scp", "a Kaldi ark")
    if may_be_other and (kind := _kind_of_other_file(path)):
        return kind
    return "embeddings" if holder else _kind_of_table(path)


def _kind_of_other_file(path: PathLike) -> str | None:
    """The kind of a file that is neither a table nor a known container of embeddings."""
    if container(path) == "parquet" or is_row_file(path):
        return None
    if container(path) == "hdf5":
        from dskv.io.containers.hdf5 import open_hdf5

        kinds = {
            "scores": "scores",
            "trial_mask": "trials",
            "psi": "WeSpeaker PLDA",
            "mean1": "VBx transform",
        }
        with open_hdf5(path) as file:
            return next((kind for name, kind in kinds.items() if name in file), None)
    if suffix(path) in AUDIO_SUFFIXES + OTHER_AUDIO_SUFFIXES:
        return "audio"
    if suffix(path) == ".toml":
        return "experiment"
    if Path(path).name.startswith("wav.scp"):
        return "list of recordings"
    if Path(path).name.endswith("num_utts.ark"):
        return "metadata"
    with open_input(path) as stream:
        start = stream.read(1 << 12)
    if re.match(rb"(\0B)?\s*<Plda>", start):
        return "Kaldi PLDA"
    if re.match(rb"\0B[FD]M |\s*\[ *\r?\n\s*[-\d]", start):
        return "Kaldi matrix"
    if re.match(rb"\0B[FD]V |\s*\[ +[-\d]", start):
        return "Kaldi vector"
    return "embeddings" if re.match(rb"\S+ +(\0B|\[\s)", start) and suffix(path) != ".tsv" else None


def _kind_of_table(path: PathLike) -> str:
    description = described(path)
    for kind, roles in {"embeddings": {"vector"}, "scores": {"score"}, "trials": {"label", "pair"}}.items():
        if roles & description.columns.keys():
            return kind
    for kind, pattern in _BY_NAME.items():
        if re.search(pattern, Path(path).name.lower()):
            return kind
    table = open_table(path)
    readings = {}
    for name, table_kind in TABLE_KINDS.items():
        with suppress(InputError):
            readings[name] = resolve(path, table_kind)
        # Each reading decodes the first rows again, which is slow where they are vectors.
        if "embeddings" in readings and _has_plain_vectors(readings["embeddings"]):
            return "embeddings"
    if "embeddings" not in readings and table.header and "audio_filepath" in table.header:
        return "metadata"  # A NeMo manifest, whose `label` is a speaker and not a trial's.
    likely = (name for name, reading in readings.items() if _is_likely(name, reading, readings))
    return next(likely, None) or _kind_of_unclear_table(table)


def _has_plain_vectors(reading: Reading) -> bool:
    """Whether a header names a vector's columns, or their type shows it, so that no other kind is likely."""
    table = reading.table
    names = reading.roles["vector"]
    return table.header is not None and (len(names) > 2 or table.head.schema[names[0]].is_nested())


def _is_likely(kind: str, reading: Reading, readings: dict[str, Reading]) -> bool:
    """Many tables can be read as several kinds. Say whether this one is more than merely possible."""
    if kind == "embeddings":
        return _are_likely_vectors(reading, readings)
    if kind == "scores":
        return _are_likely_scores(reading, readings)
    if kind == "trials":
        return _are_likely_trials(reading, readings)
    if kind == "enrolment":
        return _is_likely_enrolment(reading)
    table = reading.table
    fractions = _fractions(first_lines(table)[-1])
    if kind == "labels":
        has_speakers = table.header is None or bool(table.find(SPEAKER_NAMES))
        return table.width == 2 and not fractions and has_speakers
    return fractions < _VECTOR_FRACTIONS and not (fractions and _names_scores_or_labels(table))


def _are_likely_vectors(reading: Reading, readings: dict[str, Reading]) -> bool:
    table = reading.table
    is_wide = len(reading.roles["vector"]) > 2
    if table.header is not None:
        return "scores" not in readings or is_wide or "model" not in readings["scores"].roles
    if "scores" in readings:
        return False
    if suffix(table.path) in TABLE_SUFFIXES and table.width > 2 and "trials" not in readings:
        return True
    cells = first_lines(table)[0]
    return (is_wide and all(map(is_number, cells[-3:]))) or is_list(cells[-1])


def _are_likely_scores(reading: Reading, readings: dict[str, Reading]) -> bool:
    table = reading.table
    if table.header is not None:
        return True
    scores = table.first_rows[reading.column("score")]
    if scores.is_in(LABEL_WORDS).all() and "trials" in readings:
        return False
    # Whole numbers beside an id are more often speakers.
    return table.width > 2 or not scores.str.contains(r"^\d+$").all()


def _are_likely_trials(reading: Reading, readings: dict[str, Reading]) -> bool:
    table = reading.table
    if "score" in reading.roles or any(re.search("score|llr|simil|dist", name) for name in reading.free()):
        return False
    if has_labels(reading):
        return True
    if table.header is not None:
        is_map = "enrolment" in readings and is_unique(table, reading.column("segment"))
        return not is_map and plain_name(reading.column("model")) not in SPEAKER_NAMES
    is_joined = table.first_rows[table.names[-1]].str.contains(",").any()
    return not is_joined and is_unique(table, table.names[0]) == is_unique(table, table.names[-1])


def _is_likely_enrolment(reading: Reading) -> bool:
    table = reading.table
    if table.header is not None:
        return not _names_scores_or_labels(table) and plain_name(reading.column("model")) not in SPEAKER_NAMES
    words = [word for _, cells in table.sample for cell in cells[1:] for word in cell.split(",")]
    has_fractions = any("." in word and is_number(word) for word in words)
    return len(words) > len(table.sample) and len(set(words)) == len(words) and not has_fractions


def _names_scores_or_labels(table: Table) -> bool:
    return bool(table.find([*HEADER_NAMES["score"], *HEADER_NAMES["label"]]))


def _fractions(cells: list[str]) -> int:
    return sum(is_number(cell) and not cell.lstrip("+-").isdigit() for cell in cells)


def _kind_of_unclear_table(table: Table) -> str:
    """The kind whose error helps most, for a table whose columns must be named whichever it is."""
    cells = first_lines(table)[-1]
    least = 3 if table.header is None and suffix(table.path) in TABLE_SUFFIXES else _VECTOR_FRACTIONS
    if _fractions(cells) >= least or any(map(is_list, cells)):
        return "embeddings"
    if _fractions(cells):
        return "scores"
    if any(cell.lower() in LABEL_WORDS for cell in cells):
        return "trials"
    return "list of ids" if table.width == 1 else "metadata"


def is_table(path: PathLike, kind: str) -> bool:
    """Whether a file of this kind is read by the roles of its columns."""
    if kind not in TABLE_KINDS or is_store(path):
        return False
    return embeddings_format(path) is None and _kind_of_other_file(path) is None
