"""Speakers and metadata, from files, tables in memory or the ids, joined to whatever they describe."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

import numpy as np
import polars as pl

from dskv.data.column_names import SPEAKER_IDS
from dskv.data.embeddings import Embeddings
from dskv.data.id_patterns import IdPattern
from dskv.data.id_rewriting import rewritten_table
from dskv.data.ids import are_row_numbers, locate, positions, unknown_id_hint
from dskv.data.selection import select
from dskv.data.trials import Trials
from dskv.errors import InputError, option, table_option
from dskv.inputs.aligning import is_pandas
from dskv.inputs.conversion import as_embeddings, is_path
from dskv.inputs.frames import is_collection, is_frame, metadata_table, speaker_table
from dskv.inputs.types import Condition, EmbeddingsLike, LabelTables
from dskv.io.file_identity import same_file
from dskv.io.locations import PathLike
from dskv.io.table_sources import TableFrame
from dskv.options import Option, Options

# A table whose first column holds ids, with the name that messages give it.
NamedTable: TypeAlias = tuple[PathLike, pl.DataFrame]
logger = logging.getLogger("dskv")


@dataclass(frozen=True, kw_only=True)
class LabelOptions(Options):
    """Labels and metadata.

    Parameters
    ----------
    utt2spk
        A file that gives each segment's speaker. There may be several.

        A mapping, a Series or a DataFrame also serves.
    metadata
        A table of columns for segments or for speakers, such as utt2dur or spk2gender. There may be several.

        A DataFrame or a named Series also serves.
    from_id
        A pattern that takes the speaker or other columns from the ids, as in '{speaker}/{session}/*'.
        There may be several.
    """

    utt2spk: LabelTables | None = None
    metadata: LabelTables | None = None
    from_id: Annotated[str | Sequence[str] | None, Option(metavar="PATTERN")] = None

    def read(self) -> "Labels":
        """Read the tables, once for all the sets of vectors that they may describe."""
        return Labels(self.utt2spk, self.metadata, self.from_id)


@dataclass(frozen=True, kw_only=True)
class SelectionOptions(LabelOptions):
    """Labels and metadata.

    Parameters
    ----------
    where
        Keep only the segments that meet a condition, as in "split = test and age >= 18".
    """

    where: Condition | None = None

    def open(self, embeddings: EmbeddingsLike, role: str) -> Embeddings:
        """Return one set of vectors with its labels, less those that `where` leaves out.

        `role` names the set in messages if it has no path.
        """
        labels = self.read()
        selected = labels.apply(as_embeddings(embeddings, role), self.where)
        labels.require_used()
        return selected


class Labels:
    """The tables of `utt2spk` and `metadata`, which give their columns to whichever ids they name.

    The patterns of `from_id` make such a table out of any ids that fit them. The object keeps track of
    which tables and patterns have described something, so that `require_used` can refuse the others.
    """

    def __init__(
        self,
        utt2spk: LabelTables | None = None,
        metadata: LabelTables | None = None,
        from_id: str | Sequence[str] | None = None,
    ) -> None:
        from dskv.io.labels import read_metadata, read_utt2spk

        tables = [(path, read_metadata(path)) for path in _tables(metadata, "metadata", metadata_table)]
        tables += [(path, read_utt2spk(path)) for path in _tables(utt2spk, "utt2spk", speaker_table)]
        self.tables = [(path, rewritten_table(table, str(path))) for path, table in tables]
        self.patterns = [IdPattern(text) for text in _listed(from_id)]
        self._unused = {str(path): table.to_series() for path, table in self.tables}
        self._unused_patterns = list(self.patterns)
        self._labelled_ids = pl.Series([""])
        self._labelled_speakers = pl.Series(dtype=pl.String)
        self._numbered: dict[str, str] = {}

    def _tables_from_ids(self, ids: pl.Series, origin: str) -> list[NamedTable]:
        """A named table for each pattern that some of these unique ids, from `origin`, fit."""
        from dskv.io.tables.cells import typed

        tables: list[NamedTable] = []
        fits_any = np.zeros(len(ids), bool)
        for pattern in self.patterns:
            table = pattern.columns(ids, origin)
            fits = table.to_series(1).is_not_null()
            if not fits.any():
                continue
            fits_any |= fits.to_numpy()
            table = table.filter(fits)
            if pattern in self._unused_patterns:
                self._unused_patterns.remove(pattern)
                example, *values = table.row(0)
                parts = (f"the {name} {value!r}" for name, value in zip(pattern.names, values, strict=True))
                logger.info("%s gives %r %s", option("from_id"), example, " and ".join(parts))
            typed_columns = [typed(table[name]) for name in pattern.names if name != "speaker"]
            tables.append((str(pattern), table.with_columns(typed_columns)))
        if tables and not fits_any.all():
            logger.warning(
                "%s: %s of %s ids, such as %r, do not fit %s, so they get no labels from it",
                origin,
                f"{np.count_nonzero(~fits_any):,}",
                f"{len(ids):,}",
                ids[int(fits_any.argmin())],
                option("from_id"),
            )
        return tables

    def tables_for(self, trials: Trials, origin: str) -> list[NamedTable]:
        """Return the tables that the patterns make of some trials' ids, and then those that were given."""
        if not self.patterns:
            return self.tables
        self._labelled_ids = trials.segments
        models = trials.models.filter(positions(trials.models, trials.segments) < 0)
        tables = self._tables_from_ids(trials.segments, origin) + self._tables_from_ids(models, origin)
        self._require_used_patterns()
        return tables + self.tables

    def apply(self, embeddings: Embeddings, *conditions: str | None) -> Embeddings:
        """The embeddings with their labels, and only those for which every condition holds."""
        self._labelled_ids = embeddings.ids
        speakers: pl.Series | None = None
        speakers_path: PathLike | None = None
        about_speakers = []
        for path, table in self._tables_from_ids(embeddings.ids, embeddings.origin) + self.tables:
            labelled = embeddings
            if SPEAKER_IDS not in table.columns:
                labelled = embeddings.with_metadata(table, source=str(path))
            if labelled is embeddings:  # It names no segment, so it may be like Kaldi's `spk2gender`.
                about_speakers.append((path, table))
                continue
            self._unused.pop(str(path), None)
            self._require_one_numbered_set(embeddings, str(path))
            if "speaker" in table.columns:
                _require_agreement(labelled, speakers, path, speakers_path)
                speakers = labelled.metadata["speaker"]
                speakers_path = path
            embeddings = labelled
        if speakers is not None:
            self._labelled_speakers = speakers
        for path, table in about_speakers:
            labelled = _with_speaker_table(embeddings, table, str(path))
            if labelled is not embeddings:
                self._unused.pop(str(path), None)
            embeddings = labelled
        for condition in conditions:
            if condition:
                embeddings = select(embeddings, condition)
        return embeddings

    def _require_one_numbered_set(self, embeddings: Embeddings, path: str) -> None:
        if are_row_numbers(embeddings.ids):
            first = self._numbered.setdefault(path, embeddings.origin)
            if not same_file(first, embeddings.origin):
                raise InputError(
                    f"{path} names rows of both {first} and {embeddings.origin}, whose ids are row numbers: "
                    "give each ids of its own (a .ids file beside a .npy), or import each with its labels"
                )

    def tables_about(self, models: pl.Series) -> tuple[pl.DataFrame, ...]:
        """Return the tables that describe these models of an enrolment map, which then count as used."""
        found = []
        for path, table in self.tables:
            if "speaker" not in table.columns and (locate(models, table.to_series()) >= 0).any():
                self._unused.pop(str(path), None)
                found.append(table)
        return tuple(found)

    def require_used(self) -> None:
        """Refuse a table or a pattern that has described none of the vectors."""
        self._require_used_patterns()
        if self._unused:
            path, ids = next(iter(self._unused.items()))
            raise InputError(
                f"{path} names none of the vectors, such as {self._labelled_ids[0]!r}; "
                f"{unknown_id_hint(self._labelled_ids, ids)}{self._other_id_column(path)}"
            )

    def _other_id_column(self, path: str) -> str:
        """Advice for a table in which another column than its id names the vectors or their speakers."""
        table = next(table for source, table in self.tables if str(source) == path)
        names = pl.concat([self._labelled_ids, self._labelled_speakers])
        for column in table[:, 1:].select(pl.col(pl.String)):
            if column.is_unique().all() and column.is_in(names.implode()).any():
                # The speaker's column may have had another name in the file.
                pairs = "id=COLUMN" if column.name == "speaker" else f"id={column.name}"
                return f". Its {column.name} column has their names: pass {table_option(path, pairs)}"
        return ""

    def _require_used_patterns(self) -> None:
        if self._unused_patterns:
            raise InputError(
                f"{self._unused_patterns[0]} fits none of the ids, such as {self._labelled_ids[0]!r}; "
                "a pattern covers the whole id, and * stands for any text"
            )


def _with_speaker_table(embeddings: Embeddings, table: pl.DataFrame, path: str) -> Embeddings:
    """The embeddings with the columns of a table about speakers, or the same object if it names none."""
    labelled = embeddings
    if embeddings.has_speakers and "speaker" not in table.columns:
        labelled = embeddings.with_metadata(table, by_speaker=True)
    if labelled is embeddings and SPEAKER_IDS in table.columns and not are_row_numbers(embeddings.ids):
        # Each vector may be a speaker's mean, with the speaker as its id.
        labelled = embeddings.with_metadata(table, source=path)
    return labelled


def _require_agreement(
    labelled: Embeddings, before: pl.Series | None, path: PathLike, source: PathLike | None
) -> None:
    if before is not None and (differs := labelled.metadata["speaker"] != before).any():
        raise InputError(f"{path} and {source} give {labelled.ids.filter(differs)[0]!r} different speakers")


def _listed(values: object) -> list[Any]:
    """One path, pattern or table, or several, or none, as a list."""
    if values is None or (isinstance(values, str) and not values):
        return []
    is_one = is_frame(values) or hasattr(values, "items")
    return list(values) if not is_one and is_collection(values) else [values]


def _tables(values: LabelTables | None, name: str, convert: Callable[[object, str], TableFrame]) -> list[Any]:
    """The paths and tables that a parameter holds. Tables in memory are named after the parameter."""
    listed = _listed(values)
    names = [name] if len(listed) == 1 else [f"{name}[{place}]" for place in range(len(listed))]
    return [each if is_path(each) else convert(each, name) for each, name in zip(listed, names, strict=True)]


def any_given(*values: object) -> bool:
    """Whether any of these options has a value. A DataFrame has no truth value to ask for."""
    return any(is_frame(value) or is_pandas(value) or bool(value) for value in values)
