"""Quality measures: one number for each side of a trial, which calibration can weigh."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import polars as pl

from dskv.backend.backend import Backend
from dskv.backend.normalisation import DEFAULT_TOP
from dskv.backend.parts import require_dim
from dskv.backend.prepared import Prepared
from dskv.backend.preparing import build_matrix
from dskv.backend.transforms import lengths
from dskv.data.arrays import spans
from dskv.data.call_sides import as_spelled_in
from dskv.data.column_names import column_meant
from dskv.data.embeddings import Embeddings, naming_faults
from dskv.data.enrolment import Enrolment
from dskv.data.ids import factorize, locate, resolve
from dskv.data.trials import Trials
from dskv.engine import parallel
from dskv.engine.vectors import REDUCTION_ROWS, map_rows
from dskv.errors import InputError, option
from dskv.inputs.conversion import as_embeddings, as_enrolment
from dskv.inputs.labels import Labels
from dskv.inputs.types import EmbeddingsLike, EnrolmentLike, LabelTables
from dskv.options import Option, Options
from dskv.scoring.sources import Source

NORM = "norm"
COHORT_MEAN = "cohort-mean"
DURATION = "duration"
LOG = "log:"


@dataclass(frozen=True, kw_only=True)
class QualitySources(Options):
    """Quality measures.

    Parameters
    ----------
    metadata
        A table with the columns that the quality measures or `pairs` name, such as utt2dur.
        There may be several.

        A DataFrame or a named Series also serves.
    embeddings
        The vectors that were scored, for the quality measures: one set, or the enrolment set and then the
        test set.

        A back end's scores bring their own vectors, metadata and enrolment map.
    enroll_map
        The segments of each model, for the quality measures: spk2utt or a table.
    """

    metadata: LabelTables | None = None
    embeddings: Annotated[EmbeddingsLike | Sequence[EmbeddingsLike] | None, Option(needs=("quality",))] = None
    enroll_map: Annotated[EnrolmentLike | None, Option(needs=("quality",))] = None


@dataclass(frozen=True, kw_only=True)
class QualityOptions(QualitySources):
    """Quality measures.

    Parameters
    ----------
    quality
        The quality measures to use beside the scores: duration, norm, cohort-mean, a numeric column of the
        metadata, or log:COLUMN.
    cohort
        The impostor vectors for the quality measure cohort-mean. They are stored in the model.
    cohort_means
        Use each cohort speaker's mean vector in place of the vectors, as WeSpeaker does.
    top
        The measure cohort-mean averages a vector's highest cosines with the cohort, and this says how many.
        By default it is 300, or the whole cohort if that is smaller.
    """

    quality: Annotated[str | Sequence[str], Option(metavar="MEASURE,...")] = ()
    cohort: Annotated[EmbeddingsLike | None, Option(needs=("quality",), may_be_empty=True)] = None
    cohort_means: Annotated[bool, Option(needs=("cohort",))] = False
    top: Annotated[int | None, Option(needs=("cohort",), metavar="K")] = None

    def measures(self) -> tuple[str, ...]:
        """Return the names of the measures, each once."""
        listed = self.quality.split(",") if isinstance(self.quality, str) else self.quality
        return tuple(dict.fromkeys(measure.strip() for measure in listed))

    def cohort_backend(
        self, utt2spk: LabelTables | None, from_id: str | Sequence[str] | None
    ) -> Backend | None:
        """Return a cosine back end that holds the cohort, if the measures need one.

        `utt2spk` and `from_id` give the speakers of a cohort that has none.
        """
        if (COHORT_MEAN in self.measures()) != (self.cohort is not None):
            raise InputError(f"{option('quality', COHORT_MEAN)} and {option('cohort')} go together")
        if self.cohort is None:
            return None
        vectors = as_embeddings(self.cohort, "the cohort")
        size = len(vectors)
        if self.cohort_means:
            if not vectors.has_speakers:
                vectors = Labels(utt2spk, from_id=from_id).apply(vectors)
            size = vectors.speakers(option("cohort_means")).n_unique()
        top = min(DEFAULT_TOP, size) if self.top is None else self.top
        return Backend().with_norm("as", vectors, top=top, cohort_means=self.cohort_means)


@dataclass(frozen=True)
class Quality:
    """Where the measures of a trial's two sides are found.

    A measure is `norm`, `cohort-mean`, a numeric column of metadata, or `log:COLUMN`; `duration` is short
    for `log:duration`. A model of several segments takes their mean, or the logarithm of their sum.
    `tables` have the ids in their first column, and `cohort` is a back end that holds the cohort.
    """

    measures: tuple[str, ...] = ()
    tables: Sequence[pl.DataFrame] = ()
    enroll: Embeddings | None = None
    test: Embeddings | None = None
    enrolment: Enrolment | None = None
    cohort: Backend | None = None

    @classmethod
    def found_in(
        cls, given: QualitySources, source: Source, measures: tuple[str, ...], cohort: Backend | None
    ) -> "Quality":
        """Take what the user has `given`, and the rest from the back end behind `source`, if it has one."""
        if not measures:
            if any(each is not None for each in (given.metadata, given.embeddings, given.enroll_map)):
                raise InputError(
                    f"{option('metadata')}, {option('embeddings')} and {option('enroll_map')} are only for a "
                    "model that was trained with quality measures"
                )
            return cls()
        enroll, test, enrolment = _inputs_behind(source)
        if given.embeddings is not None:
            sets = given.embeddings if isinstance(given.embeddings, list | tuple) else [given.embeddings]
            if len(sets) not in (1, 2):
                raise InputError(
                    f"{option('embeddings')} takes one set of vectors, or the enrolment set and the test set"
                )
            opened = [as_embeddings(each, "the set of vectors") for each in sets]
            enroll, test = opened[0], opened[-1]
        if given.enroll_map is not None:
            enrolment = as_enrolment(given.enroll_map)
        tables = [table for _, table in Labels(None, given.metadata).tables]
        return cls(measures, tables, enroll, test, enrolment, cohort)

    def of(self, trials: Trials) -> tuple[np.ndarray, np.ndarray]:
        """Return a row of measures for each model, and one for each test segment."""
        tests = self._side(self._spelled(trials.segments, trials.sides, self.test), self.test, None)
        if self.enrolment is None and self.enroll is self.test and trials.models.equals(trials.segments):
            return tests, tests
        return self._side(trials.models, self.enroll, self.enrolment), tests

    def _spelled(self, segments: pl.Series, sides: pl.Series | None, vectors: Embeddings | None) -> pl.Series:
        """Return the sides of calls, named as the vectors or else the tables name them."""
        if vectors is not None:
            return as_spelled_in(vectors.ids, segments, sides)
        for table in self.tables:
            segments = as_spelled_in(table.to_series(), segments, sides)
        return segments

    def _side(self, ids: pl.Series, vectors: Embeddings | None, enrolment: Enrolment | None) -> np.ndarray:
        result = np.empty((len(ids), len(self.measures)), np.float32)
        if not self.measures:
            return result
        # `segments[members[i]]` belongs to `ids[owners[i]]`.
        segments = ids
        members = owners = np.arange(len(ids))
        if enrolment is not None:
            resolve(
                ids, enrolment.models.unique(maintain_order=True), "the scores", "model", enrolment.origin
            )
            owners = locate(enrolment.models, ids)
            enrolled = self._spelled(enrolment.segments, enrolment.sides, vectors)
            segments, members = factorize(enrolled.filter(owners >= 0))
            owners = owners[owners >= 0]
        for place, measure in enumerate(self.measures):
            name = measure.removeprefix(LOG)
            is_log = measure.startswith(LOG) or measure.lower() == DURATION
            sums = np.bincount(owners, self._values(name, segments, vectors)[members])
            if is_log and sums.min() <= 0:
                raise InputError(
                    f"{option('quality', measure)}: the {name} of {ids[int(sums.argmin())]!r} is "
                    f"{sums.min():g}, which has no logarithm"
                )
            result[:, place] = np.log(sums) if is_log else sums / np.bincount(owners)
        return result

    def _values(self, name: str, ids: pl.Series, vectors: Embeddings | None) -> np.ndarray:
        if name not in (NORM, COHORT_MEAN):
            own = [] if vectors is None else [pl.DataFrame([vectors.ids.rename(""), *vectors.metadata])]
            return _column(name, ids, [*own, *self.tables])
        if vectors is None:
            raise InputError(
                f"{option('quality', name)} needs the vectors that were scored: pass {option('embeddings')}"
            )
        vectors = vectors.take(resolve(ids, vectors.ids, option("quality", name), "id", vectors.origin))
        if name == NORM:
            with naming_faults(vectors.ids, vectors.origin):
                runs = spans(len(vectors), REDUCTION_ROWS)
                return np.concatenate(map_rows(_lengths, vectors.vectors, runs, label="measure lengths"))
        assert self.cohort is not None
        require_dim(self.cohort, vectors)
        blocks = build_matrix(self.cohort, vectors, vectors, None).rows.blocks
        return np.concatenate(parallel.map(_cohort_means, blocks, label="cohort means"))


def _inputs_behind(source: Source) -> tuple[Embeddings | None, Embeddings | None, Enrolment | None]:
    """Return the enrolment vectors, test vectors and enrolment map of the first system within `source`."""
    scored = next(each for each in source.with_parts() if not each.parts).embeddings
    if scored is None:
        return None, None, None
    if not scored.is_grouped:
        return scored.enrolled, scored.tests, None
    models, segments = scored.model_ids.gather(scored.owners), scored.enrolled.ids.gather(scored.members)
    return scored.enrolled, scored.tests, Enrolment(models, segments, scored.model_origin)


def _lengths(vectors: np.ndarray, run: slice) -> np.ndarray:
    return lengths(vectors)


def _cohort_means(block: Prepared) -> np.ndarray:
    return block.cohort_statistics["mean"]


def _column(name: str, ids: pl.Series, tables: Sequence[pl.DataFrame]) -> np.ndarray:
    known = dict.fromkeys(column for table in tables for column in table.columns[1:])
    name = column_meant(name, list(known))
    if name not in known:
        raise InputError(
            f"a quality measure needs the column {name!r}: pass {option('metadata')} with a table that has "
            f"it, such as utt2dur. The metadata has {', '.join(known) or 'no columns'}, and only {NORM} and "
            f"{COHORT_MEAN} need none"
        )
    values = np.full(len(ids), np.nan)
    for table in (table for table in tables if name in table.columns[1:]):
        if not table[name].dtype.is_numeric():
            raise InputError(f"{option('quality')}: the metadata column {name!r} holds text, not numbers")
        rows = locate(ids, table.to_series(0))
        values[rows >= 0] = table[name].cast(pl.Float64).to_numpy()[rows[rows >= 0]]
    if len(absent := ids.filter(~np.isfinite(values))):
        raise InputError(
            f"{option('quality')}: {absent[0]!r} has no {name} ({len(absent):,} of {len(ids):,} ids have "
            f"none); check {option('metadata')}, and pass {option('enroll_map')} for models of several "
            "segments"
        )
    return values
