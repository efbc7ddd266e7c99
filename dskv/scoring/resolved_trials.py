"""The one place where trials get their key, their speakers and their metadata.

These come from the trial list, from what the sources know, and from the user's tables.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from dskv.caching import cached_property
from dskv.data.call_sides import as_spelled_in
from dskv.data.column_names import SPEAKER_IDS
from dskv.data.ids import locate, positions, unknown_id_hint
from dskv.data.key import GridKey
from dskv.data.metadata_values import MIXED, as_text
from dskv.data.trial_metadata import Speakers, TrialMetadata, speakers_of_models
from dskv.data.trials import TrialGrid, Trials
from dskv.errors import InputError
from dskv.inputs.labels import NamedTable
from dskv.io.locations import PathLike
from dskv.metrics.conditions import is_quantity
from dskv.metrics.speakers import SpeakerCodes, speaker_codes
from dskv.scoring.self_trials import left_out_note, speaker_key
from dskv.scoring.sources import Source

logger = logging.getLogger("dskv")


class ResolvedTrials:
    """Trials with their key, their speakers and their metadata, each worked out once.

    A list keeps its own labels. Otherwise the key comes from the speakers, wherever those are known.

    Parameters
    ----------
    source
        What scores the trials. It may know their speakers and metadata.
    trials
        Some or all of its trials.
    tables
        The user's tables. With None, as for a search or a file of scores, no key is needed: a list some of
        whose speakers are unknown then stays without one, where it would otherwise be an error.
    systems
        The sources of all the systems that are measured together, which pool what they know.

    Attributes
    ----------
    trials
        The same trials in the same order, with a key if one was found.
    speakers
        The speakers of the models and of the tests, if they had to be looked up beyond the source.
    notes
        Sentences about the trials that the key leaves out, once it has been used.
    """

    def __init__(
        self,
        source: Source,
        trials: Trials,
        tables: Sequence[NamedTable] | None = None,
        systems: Sequence[Source] = (),
    ) -> None:
        self.trials = trials
        self.speakers: Speakers = None, None
        self.notes: tuple[str, ...] = ()
        self._source = source
        self._given = trials
        self._tables = tables or ()
        self._systems = systems or [source]
        self._speaker_codes: SpeakerCodes | None = None

        own = source.trials
        knows_speakers = own.segment_speakers is not None and own.has_key
        has_key = trials.has_key or knows_speakers
        # Joining the metadata takes time, so it waits unless it may change the key or the speakers.
        may_find_key = tables is not None or any(
            part.trials.segment_speakers is not None for part in source.with_parts()
        )
        if tables or len(self._systems) > 1 or (may_find_key and not has_key):
            self.speakers = self.metadata.speakers
            models, tests = self.speakers
            if models is None or tests is None:
                return
            if tables is not None or not (models.has_nulls() or tests.has_nulls()):
                self.trials = trials.with_speakers(models, tests)
        elif knows_speakers and not trials.has_key:
            listed = trials.as_list()
            self.trials = replace(listed, classes=own.classes_by_speaker(listed))

    @cached_property
    def metadata(self) -> TrialMetadata:
        """What the sources and the user's tables say of the models and the tests."""
        return describe_trials(self._given, self._systems, self._tables)

    @property
    def classes(self) -> np.ndarray:
        """The class of each trial of a list. A list without a key is an error."""
        self.trials.require_key()
        assert self.trials.classes is not None
        return self.trials.classes

    @cached_property
    def grid_key(self) -> GridKey:
        """The key of a grid, less its self-trials, which a warning counts."""
        assert isinstance(self.trials, TrialGrid)
        key = speaker_key(self._source, self.trials)
        if len(key.left_out):
            self.notes = (left_out_note(len(key.left_out)),)
            logger.warning("%s", self.notes[0])
        return key

    def speaker_codes(self) -> SpeakerCodes:
        """Return the speakers to resample, from the labels or else from the key."""
        if self._speaker_codes is None:
            self.trials.require_key()
            self._speaker_codes = speaker_codes(self.trials, self.metadata)
        return self._speaker_codes


def describe_trials(trials: Trials, sources: Sequence[Source], named: Sequence[NamedTable]) -> TrialMetadata:
    """Return what the sources and the user's tables say of the models and the tests.

    Later tables win. A table may also be about speakers, as Kaldi's `spk2gender` is.
    """
    tables = [table for _, table in named]
    given = [table for table in tables if SPEAKER_IDS not in table.columns]
    sources = list({id(each): each for source in sources for each in source.with_parts()}.values())
    known = [pair for source in reversed(sources) for pair in _tables_of(source, given)]
    models = _looked_up(trials.models, [model for model, _ in known if model is not None] + given)
    tests = _looked_up(trials.segments, [test for _, test in known if test is not None] + given, trials.sides)
    if "speaker" in tests.columns:
        models = _with_columns(models, [_model_speakers(trials, models, tests["speaker"])])

    speakers = [side["speaker"] for side in (models, tests) if "speaker" in side]
    members = [
        each.embeddings.enrolled.ids for each in sources if each.embeddings and each.embeddings.is_grouped
    ]
    for path, table in named:
        _require_relevant(path, table.to_series(), trials, [*speakers, *members])
    return TrialMetadata(
        _with_speaker_tables(models, trials.models, tables),
        _with_speaker_tables(tests, trials.segments, tables),
    )


def _require_relevant(path: PathLike, ids: pl.Series, trials: Trials, others: list[pl.Series]) -> None:
    """Refuse a table whose `ids` name no test, no model and none of the `others`, such as their speakers."""
    segments = as_spelled_in(ids, trials.segments, trials.sides)
    if not any((locate(names.drop_nulls(), ids) >= 0).any() for names in (segments, trials.models, *others)):
        raise InputError(
            f"{path} names none of the models or tests, such as {trials.segments[0]!r}; "
            f"{unknown_id_hint(trials.segments, ids)}"
        )


def _tables_of(source: Source, given: list[pl.DataFrame]) -> Iterator[tuple[pl.DataFrame | None, ...]]:
    """Pairs of tables, for the models and for the tests, whose first column holds the ids."""
    own = source.trials
    yield _speaker_table(own.models, own.model_speakers), _speaker_table(own.segments, own.segment_speakers)
    yield source.info.side_tables
    if (embeddings := source.embeddings) is not None:
        enrolled, tests = (
            pl.DataFrame([side.ids.rename(""), *side.metadata])
            for side in (embeddings.enrolled, embeddings.tests)
        )
        if embeddings.is_grouped:
            members = _looked_up(embeddings.enrolled.ids.gather(embeddings.members), [enrolled, *given])
            enrolled = _of_groups(embeddings.model_ids, embeddings.owners, members)
        yield enrolled, tests
        for table in embeddings.model_tables:
            yield table, None


def _speaker_table(ids: pl.Series, speakers: pl.Series | None) -> pl.DataFrame | None:
    return None if speakers is None else pl.DataFrame({"": ids, "speaker": speakers})


def _of_groups(models: pl.Series, owners: np.ndarray, members: pl.DataFrame) -> pl.DataFrame:
    """A model of several segments has the value that they share, or else a quantity's mean, or `(mixed)`."""
    columns = [models.rename("")]
    for column in members:
        value = pl.col("value")
        table = pl.DataFrame({"owner": owners, "value": column}).group_by("owner", maintain_order=True)
        shared = table.agg(value.first(), agree=value.n_unique() == 1)
        if shared["agree"].all():
            columns.append(shared["value"].rename(column.name))
        elif is_quantity(column):
            columns.append(table.agg(value.mean())["value"].rename(column.name))
        else:
            other = pl.lit(None if column.name == "speaker" else MIXED)
            merged = pl.when("agree").then(as_text(shared["value"])).otherwise(other)
            columns.append(shared.select(merged.alias(column.name)).to_series())
    return pl.DataFrame(columns)


def _looked_up(
    ids: pl.Series, tables: list[pl.DataFrame], call_sides: pl.Series | None = None
) -> pl.DataFrame:
    """A row for each id, with the columns of all the tables that name any. Later tables win."""
    found = pl.DataFrame()
    for table in tables:
        rows = locate(as_spelled_in(table.to_series(), ids, call_sides), table.to_series())
        if (rows >= 0).any():
            index = pl.Series(rows).replace(-1, None)
            found = _with_columns(found, [column.gather(index) for column in table.get_columns()[1:]])
    return found


def _with_columns(table: pl.DataFrame, added: list[pl.Series]) -> pl.DataFrame:
    """The added columns, with the table's own values in their gaps."""
    columns = {column.name: column for column in table}
    for column in added:
        columns[column.name] = column.fill_null(columns[column.name]) if column.name in columns else column
    return pl.DataFrame(columns)


def _with_speaker_tables(side: pl.DataFrame, ids: pl.Series, tables: list[pl.DataFrame]) -> pl.DataFrame:
    """The side's columns, and those of its speakers. An id may itself be a speaker, as a model's often is."""
    found = _looked_up(ids, [table for table in tables if SPEAKER_IDS in table.columns])
    if "speaker" in side.columns:
        others = [table.drop("speaker", strict=False) for table in tables]
        by_speaker = _looked_up(side["speaker"].fill_null(""), others)
        found = _with_columns(found, by_speaker.get_columns())
    return _with_columns(found, side.get_columns())


def _model_speakers(trials: Trials, models: pl.DataFrame, test_speakers: pl.Series) -> pl.Series:
    labels = models.get_column("speaker", default=None)
    if labels is None and not (positions(trials.models, test_speakers.drop_nulls().unique()) >= 0).any():
        # No id is a speaker's, so the ids must not stand in for the labels.
        labels = pl.Series([None] * len(trials.models), dtype=pl.String)
    of_targets = None
    if trials.classes is not None:
        rows, columns = trials.as_list().targets()
        tests = np.full(len(trials.models), -1)
        tests[rows] = columns
        of_targets = test_speakers.gather(pl.Series(tests).replace(-1, None))
    return speakers_of_models(trials.models, labels, of_targets=of_targets)
