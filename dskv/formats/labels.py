"""Speaker labels, per-segment metadata and enrolment maps."""

import re
from pathlib import Path

import polars as pl

from dskv.data.embeddings import Embeddings
from dskv.data.enrolment import Enrolment
from dskv.data.ids import composed, has_repeats, require_unique
from dskv.data.locations import PathLike
from dskv.data.store import is_store, open_store
from dskv.errors import InputError
from dskv.formats.cells import is_number, plain, typed
from dskv.formats.files import open_input, shown, suffix
from dskv.formats.layouts import HEADER_NAMES
from dskv.formats.table_output import require_writable, write_frames
from dskv.formats.tables import TABLE_SUFFIXES, Table, first_true, open_table
from dskv.formats.text import LINE, PADDING, SPACES, blocks, split_words

_ID_STEMS = ("segment", "utt", "utterance", "ivector", "key", "file", "filename", "path", "wav")
ID_NAMES = ["id", *(stem + ending for stem in _ID_STEMS for ending in ("id", ""))]
SPEAKER_NAMES = ["speaker", "speakerid", "spk", "spkid", "subjectid"]
_KALDI_NAMES = {"spk": "speaker", "dur": "duration"}


def read_utt2spk(path: PathLike) -> pl.DataFrame:
    """Columns id and speaker, from Kaldi's `utt2spk` or from a table with a speaker column."""
    table = open_table(path).with_header(_has_known_name)
    speakers = table.find(SPEAKER_NAMES)
    if table.width < 2 or (table.width > 2 and not speakers):
        line, cells = table.sample[0] if table.sample else (1, table.names)
        raise InputError(
            f"{path}, line {line}: expected an id and a speaker, or a header with a speaker, but found "
            f"{shown(' '.join(cells))}; if this is a spk2utt, pass the utt2spk"
        )
    frame = table.read()
    name = id_column(table)
    speaker = speakers[0] if speakers else next(other for other in table.names if other != name)
    return pl.DataFrame(
        {"id": unique_ids(table, frame, name), "speaker": composed(table.text(frame, speaker, "speaker"))}
    )


def read_metadata(path: PathLike) -> pl.DataFrame:
    """Column id and the file's other columns, from a table with a header or a file such as `utt2dur`."""
    opened = open_table(path)
    table = opened.with_header(_has_known_name)
    if table.header is None and (table.width != 2 or suffix(path) in TABLE_SUFFIXES):
        table = opened.with_header(lambda cells: _could_be_names(cells, opened))
    if table.width < 2 or (table.header is None and table.width > 2):
        raise InputError(
            f"{path}: expected an id and a value on each line, or a header that names the columns"
        )
    frame = table.read()
    name = id_column(table)
    ids = unique_ids(table, frame, name)
    if table.header is None:
        stem = Path(path).name.lower()
        match = re.search(r"(?:utt|reco|spk|seg)2([a-z_]+)", stem)
        title = match[1] if match else stem.strip(".").partition(".")[0]
        frame = frame.select(frame[table.names[1]].alias(_KALDI_NAMES.get(title, title)))
    columns = metadata_columns(table, frame.drop(LINE, name, strict=False))
    return pl.DataFrame([ids.rename(name if "id" in columns.columns else "id"), *columns])


def read_num_utts(path: PathLike) -> pl.DataFrame:
    """Ids and counts from Kaldi's `num_utts.ark`, as text or binary."""
    with open_input(path) as stream:
        content = stream.read()
    if b"\0B" not in content:
        table = read_metadata(path)
        if table.width != 2:
            raise InputError(f"{path}: expected an id and a number of utterances on each line")
        return table
    records = re.findall(rb"(\S++) \0B\x04(.{4})|.+", content, re.DOTALL)
    if not records[-1][0]:
        raise InputError(f"{path}: entry {len(records):,} is not a whole number; is this num_utts.ark?")
    ids = pl.Series("id", [key.decode(errors="replace") for key, _ in records])
    require_unique(ids, str(path))
    return pl.DataFrame({"id": ids, "count": [int.from_bytes(n, "little", signed=True) for _, n in records]})


def _could_be_names(cells: list[str], table: Table) -> bool:
    """Whether a line has no number, and no cell that comes again in its column."""
    others = (row for _, row in table.sample if row is not cells)
    repeats = any(cell and cell == other for row in others for cell, other in zip(cells, row, strict=False))
    return len(cells) >= table.width and not repeats and not any(map(is_number, cells))


def _has_known_name(cells: list[str]) -> bool:
    known = {*ID_NAMES, *SPEAKER_NAMES} & set(map(plain, cells))
    # In `utt1 spk` or `id f` one id merely looks like a name.
    enough = len(known) > 1 or (known and (len(cells) > 2 or plain(cells[0]) in ID_NAMES))
    return bool(enough) and len(cells) > 1 and not any(map(is_number, cells))


def id_column(table: Table) -> str:
    """The first column if it has the name of an id, else any that has, else the first."""
    found = table.find(ID_NAMES)
    if found and table.names[0] not in found:
        return found[0]
    starts_with_speaker = table.width > 1 and plain(table.names[0]) in SPEAKER_NAMES
    return table.names[1 if starts_with_speaker else 0]


def unique_ids(table: Table, frame: pl.DataFrame, name: str) -> pl.Series:
    ids = table.text(frame, name, "id").rename("id")
    if has_repeats(ids):
        row = first_true(~ids.is_first_distinct())
        earlier = frame[LINE][first_true(ids == ids[row])]
        raise table.fault(
            frame, row, f"the id {shown(ids[row])} appears twice (first at {earlier:,}); keep one"
        )
    return ids


def metadata_columns(table: Table, frame: pl.DataFrame) -> pl.DataFrame:
    """Columns in their natural types, with the speaker as text under the name `speaker`."""
    speakers = [name for name in ["speaker", *table.find(SPEAKER_NAMES)] if name in frame.columns]
    unnamed = [name for name, cell in zip(table.names, table.header or [], strict=False) if not cell]
    columns = []
    for column in frame.select(~pl.selectors.nested()):
        if column.name in speakers[:1]:
            columns.append(composed(column.cast(pl.String)).rename("speaker"))
        elif column.name not in unnamed:
            columns.append(typed(column) if table.separator else column)
    return pl.DataFrame(columns)


def read_enrolment(path: PathLike) -> Enrolment:
    """From `spk2utt`, a table of models and segments (NIST's, the i-vector challenge's) or a store."""
    if is_store(path):
        return Enrolment.from_store(open_store(path, "enrolment"))
    model_names = [*HEADER_NAMES["model"], *SPEAKER_NAMES]
    list_names = ["modelivectorids", "segments", "segmentids", "utts", "utterances"]

    def is_header(cells: list[str]) -> bool:
        return all({*map(plain, cells)} & {*names} for names in (model_names, list_names + ID_NAMES))

    table = open_table(path).with_header(is_header)
    if table.header is not None:
        if not is_header(table.header):
            raise InputError(f"{path}: expected the columns model and segment, not {', '.join(table.names)}")
        frame = table.read()
        model, segment = table.find(model_names)[0], table.find(list_names + ID_NAMES)[0]
        segments = (
            frame[segment] if frame[segment].dtype == pl.List else table.text(frame, segment, "segment")
        )
        if plain(segment) in list_names and segments.dtype == pl.String:
            segments = segments.str.extract_all(f"[^\t{PADDING}]+")
        entries = frame.select(LINE, model=table.text(frame, model, "model"), segment=segments)
    else:
        # Lines differ in length, so this is no table.
        mark = (table.separator or SPACES).encode()
        lines = pl.concat(split_words(block.replace(mark, b" "), first) for first, block in blocks(path))
        words = pl.col("words").list
        entries = lines.select(LINE, model=words.first(), segment=words.slice(1))
    if entries["segment"].dtype == pl.List:
        entries = entries.explode("segment", empty_as_null=True)
    segments = table.text(entries, "segment", "model's segment")
    models = entries["model"].unique(maintain_order=True)
    for model in models.filter(composed(models).is_duplicated()).head(1):
        raise InputError(f"{path}: the model {shown(model)} has its accents encoded in two ways; retype it")
    return Enrolment(entries["model"], segments, str(path))


def write_enrolment(enrolment: Enrolment, path: PathLike, *, overwrite: bool = False) -> None:
    """Write Kaldi's `spk2utt`."""
    entries = _words(path, model=enrolment.models, segment=enrolment.segments)
    lines = entries.group_by("model", maintain_order=True).agg(pl.col("segment").str.join(" "))
    write_frames([lines], path, SPACES, False, overwrite)


def write_utt2spk(embeddings: Embeddings, path: PathLike, *, overwrite: bool = False) -> None:
    lines = _words(path, id=embeddings.ids, speaker=embeddings.speakers("a utt2spk file"))
    write_frames([lines], path, SPACES, False, overwrite)


def _words(path: PathLike, **columns: pl.Series) -> pl.DataFrame:
    for column in columns.values():
        require_writable(column, SPACES, path)
    return pl.DataFrame(columns)
