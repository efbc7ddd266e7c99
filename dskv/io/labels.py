"""Speaker labels, per-segment metadata and enrolment maps."""

import re
from pathlib import Path

import polars as pl

from dskv.data.call_sides import SIDE, split_calls
from dskv.data.column_names import SPEAKER_IDS, SPEAKER_NAMES
from dskv.data.embeddings import RESERVED_NAMES, Embeddings
from dskv.data.enrolment import Enrolment
from dskv.data.ids import composed, factorize, has_repeats, require_unique
from dskv.errors import InputError
from dskv.io.files import open_input, reading, shown
from dskv.io.locations import PathLike
from dskv.io.stores.store import is_store, open_store
from dskv.io.table_sources import TableFrame, TableSource
from dskv.io.tables.cells import plain_name, typed
from dskv.io.tables.reading import Table, first_true, spell_columns
from dskv.io.tables.roles import Reading, TableKind, by_name, note_unused, resolve, title
from dskv.io.tables.segment_roles import ENROLMENT, METADATA, SEGMENT_LIST_NAMES, SPEAKER_LABELS
from dskv.io.tables.writing import require_writable, write_frames
from dskv.io.text import LINE, PADDING, SPACES, blocks, split_words


def read_utt2spk(source: TableSource) -> pl.DataFrame:
    """Columns id and speaker, from Kaldi's `utt2spk` or from a table with a speaker column."""
    found = resolve(source, SPEAKER_LABELS)
    table = found.table
    if found.open_ended or len(found.roles["id"]) > 1:
        frame = _entries(found, "speaker", "id")
        id_column, speaker_column = "id", "speaker"
    else:
        frame = table.read()
        id_column, speaker_column = found.column("id"), found.column("speaker")
    ids = unique_ids(table, frame, id_column)
    return pl.DataFrame({"id": ids, "speaker": composed(table.text(frame, speaker_column, "speaker"))})


def read_metadata(source: TableSource) -> pl.DataFrame:
    """Column id and the table's other columns, from a table with a header or a file such as `utt2dur`.

    The first column is named `SPEAKER_IDS` if its header, or a name such as `spk2gender`, says what it holds.
    """
    found = resolve(source, METADATA)
    frame = found.table.read()
    ids = unique_ids(found.table, frame, found.column("id"))
    is_kaldi_file = found.table.header is None and Path(found.table.path).name.startswith("spk2")
    if is_kaldi_file or plain_name(found.column("id")) in SPEAKER_NAMES:
        ids = ids.rename(SPEAKER_IDS)
    return pl.DataFrame([ids, *metadata_columns(found, METADATA, frame)])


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
    with reading(path, "Kaldi's num_utts.ark, whose ids are UTF-8"):
        ids = pl.Series("id", [key.decode() for key, _ in records])
    require_unique(ids, str(path))
    return pl.DataFrame({"id": ids, "count": [int.from_bytes(n, "little", signed=True) for _, n in records]})


def unique_ids(table: Table, frame: pl.DataFrame, name: str) -> pl.Series:
    """A column of ids as text. A gap or a repeat is an error that names its line."""
    ids = table.text(frame, name, "id").rename("id")
    if has_repeats(ids):
        row = first_true(~ids.is_first_distinct())
        earlier = frame[LINE][first_true(ids == ids[row])]
        cause = f"the id {shown(ids[row])} appears twice (first at {earlier:,}), but needs a row of its own"
        if name in table.names:
            cause += f". If {title(table, name)} is not the id, pass {spell_columns(table, 'id=COLUMN')}"
        raise table.fault(frame, row, cause)
    return ids


def metadata_columns(found: Reading, kind: TableKind, frame: pl.DataFrame) -> pl.DataFrame:
    """The speaker as text, and the columns without a role in their natural types, in the table's order."""
    table = found.table
    names = {column: _metadata_name(name) for name, column in found.extras(kind).items()}
    nested = [column for column in names if frame[column].dtype.is_nested()]
    note_unused(table, nested, "metadata cannot be a list")
    columns: dict[str, pl.Series] = {}
    for column in frame:
        if [column.name] == found.roles.get("speaker") and not column.dtype.is_nested():
            columns["speaker"] = composed(column.cast(pl.String))
        elif column.name in names and column.name not in nested:
            name = names[column.name]
            while name in columns:
                name += "_"
            columns[name] = typed(column) if table.separator else column
    return pl.DataFrame(columns)


def _metadata_name(name: str) -> str:
    """A column whose name dskv needs for itself, such as Common Voice's `segment`, gets `_` after it."""
    is_taken = name in (*RESERVED_NAMES, "id", "speaker", "zarr.json") or not name.strip(".")
    name = name.replace("/", "_")
    return f"{name}_" if is_taken else name


def read_enrolment(source: TableSource) -> Enrolment:
    """Read an enrolment map from a store, a `spk2utt`, or a table such as NIST's, SdSV's or bob's."""
    if not isinstance(source, TableFrame | pl.DataFrame) and is_store(source):
        return Enrolment.from_store(open_store(source, "enrolment"))
    found = by_name(resolve(source, ENROLMENT), SIDE, [SIDE])
    table = found.table
    note_unused(table, list(found.extras(ENROLMENT).values()), "enrolment takes only models and segments")
    entries = _entries(found, "model", "segment")
    segments = entries["segment"]
    if SIDE in entries.columns:
        names, places = split_calls(*factorize(segments), entries[SIDE])
        segments = names.gather(places)
    models = entries["model"].unique(maintain_order=True)
    doubled = models.filter(composed(models).is_duplicated())
    if len(doubled):
        raise InputError(
            f"{table.path}: the model {shown(doubled[0])} has its accents encoded in two ways; retype it"
        )
    return Enrolment(entries["model"], segments, str(table.path), entries.get_column(SIDE, default=None))


def _entries(found: Reading, owner: str, member: str) -> pl.DataFrame:
    """LINE and the two roles, with a row for each segment of a model, or each id of a speaker."""
    table = found.table
    names = found.roles[member]
    if found.open_ended and table.separator and (table.header is None or table.separator == SPACES):
        entries = _entries_of_words(found, owner, member)
    else:
        frame = table.read()
        if len(names) > 1:
            members = frame.select(
                pl.concat_list(pl.col(names).cast(pl.String)).list.drop_nulls()
            ).to_series()
        elif frame[names[0]].dtype in (pl.List, pl.Array):
            members = frame[names[0]]
        else:
            members = table.text(frame, names[0], member)
            if members.str.contains(r"^\[.*\]$").all():  # pandas writes a list as Python prints it.
                members = members.str.extract_all(r"""[^\s,\[\]'"]+""")
            elif plain_name(names[0]) in SEGMENT_LIST_NAMES or members.str.contains("[,;]").all():
                members = members.str.extract_all(f"[^\t,;{PADDING}]+")
        columns = {LINE: frame[LINE], owner: table.text(frame, found.column(owner), owner), member: members}
        if SIDE in found.roles:
            columns[SIDE] = frame[found.column(SIDE)]
        entries = pl.DataFrame(columns)
    if entries[member].dtype.is_nested():
        entries = entries.explode(member, empty_as_null=True)
    return entries.with_columns(table.text(entries, member, f"{owner}'s {member}"))


def _entries_of_words(found: Reading, owner: str, member: str) -> pl.DataFrame:
    """The same as lists, from lines that differ in length and so make no table."""
    table = found.table
    mark = (table.separator or SPACES).encode()
    lines = pl.concat(split_words(block.replace(mark, b" "), first) for first, block in blocks(table.path))
    lines = lines.filter(pl.col(LINE) > table.header_line)
    words = lines["words"].list
    owners = words.get(table.names.index(found.column(owner)), null_on_oob=True)
    members = words.slice(table.names.index(found.column(member)))
    if not (members.list.len() > 1).any() or lines["text"].str.contains(", ", literal=True).any():
        # ASVspoof and RedDots join a model's segments with commas.
        members = members.list.join(",").str.extract_all("[^,;]+")
    entries = pl.DataFrame({LINE: lines[LINE], owner: owners, member: members})
    return entries.with_columns(table.text(entries, owner, owner))


def write_enrolment(enrolment: Enrolment, path: PathLike, *, overwrite: bool = False) -> None:
    """Write Kaldi's `spk2utt`."""
    entries = _words(path, model=enrolment.models, segment=enrolment.segments)
    lines = entries.group_by("model", maintain_order=True).agg(pl.col("segment").str.join(" "))
    write_frames([lines], path, SPACES, header=False, overwrite=overwrite)


def write_utt2spk(embeddings: Embeddings, path: PathLike, *, overwrite: bool = False) -> None:
    """Write Kaldi's `utt2spk`. Every vector needs a speaker."""
    write_pairs(embeddings.ids, embeddings.speakers("a utt2spk file"), path, overwrite=overwrite)


def write_pairs(ids: pl.Series, values: pl.Series, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a line for each id, with its value, as in Kaldi's `utt2spk` or `utt2dur`."""
    write_frames([_words(path, id=ids, value=values)], path, SPACES, header=False, overwrite=overwrite)


def _words(path: PathLike, **columns: pl.Series) -> pl.DataFrame:
    for column in columns.values():
        require_writable(column, SPACES, path)
    return pl.DataFrame(columns)
