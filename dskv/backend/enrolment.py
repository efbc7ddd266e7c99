"""Models made of several vectors."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from dskv.backend.prepared import Prepared
from dskv.backend.transforms import Chain, apply_chain
from dskv.data.arrays import spans
from dskv.data.call_sides import as_spelled_in
from dskv.data.embeddings import Embeddings, naming_faults
from dskv.data.enrolment import Enrolment
from dskv.data.ids import factorize, positions, resolve, with_left_out
from dskv.data.trial_metadata import speakers_of_models
from dskv.engine.tiles import TILE_SHAPE, Kernel
from dskv.engine.vectors import REDUCTION_ROWS, GroupSums, Strip, reduce_rows
from dskv.errors import InputError, option
from dskv.inputs.conversion import as_counts
from dskv.inputs.types import LabelTable

logger = logging.getLogger("dskv")


@dataclass(frozen=True)
class EnrolledModels:
    """Model i is made of the vectors `members[starts[i]:starts[i + 1]]` of `embeddings`.

    With `num_utts`, each model is one vector that is already the mean of that many. `left_out` holds
    the models that a selection left with no vector.
    """

    ids: pl.Series
    embeddings: Embeddings
    members: np.ndarray
    starts: np.ndarray
    origin: str
    num_utts: np.ndarray | None = None
    left_out: pl.Series | None = None

    @classmethod
    def of(cls, embeddings: Embeddings, enrolment: Enrolment) -> "EnrolledModels":
        """Return the models of an enrolment map, each made of those of its segments that are selected."""
        known = with_left_out(embeddings.ids, embeddings.left_out)
        segments = as_spelled_in(known, enrolment.segments, enrolment.sides)
        rows = resolve(segments, known, enrolment.origin, "segment", embeddings.origin)
        is_selected = rows < len(embeddings)
        if not is_selected.any():
            raise InputError(f"{enrolment.origin}: none of its segments is among the selected ones")
        rows = rows[is_selected]
        ids, models = factorize(enrolment.models.filter(is_selected))
        left_out = enrolment.left_out
        if not is_selected.all():
            affected = enrolment.models.filter(~is_selected).unique(maintain_order=True)
            left_out = affected.filter(positions(affected, ids) < 0)
            logger.warning(
                "%s: left out %s of its %s segments, because they are not selected. That leaves %s models "
                "with fewer segments, and %s with none",
                enrolment.origin,
                f"{len(is_selected) - len(rows):,}",
                f"{len(is_selected):,}",
                f"{len(affected) - len(left_out):,}",
                f"{len(left_out):,}",
            )
        members = rows[np.argsort(models, kind="stable")]
        starts = np.append(0, np.cumsum(np.bincount(models)))
        return cls(ids, embeddings, members, starts, enrolment.origin, left_out=left_out)

    @classmethod
    def of_means(cls, means: Embeddings, table: pl.DataFrame, origin: str) -> "EnrolledModels":
        """Return a model for each of some means. `table` holds their ids and their numbers of vectors."""
        rows = resolve(means.ids, table.to_series(), means.origin, "model", origin)
        given = table.to_series(1).gather(rows)
        counts = given.cast(pl.Float64, strict=False).fill_null(0).to_numpy()
        is_valid = (counts >= 1) & (counts < 1 << 31) & (counts == np.floor(counts))
        if not is_valid.all():
            row = int(np.argmin(is_valid))
            raise InputError(
                f"{origin}: the count of {means.ids[row]!r} is {given[row]!r}, but it must be a whole number "
                "of at least 1"
            )
        starts = np.arange(len(means) + 1)
        return cls(
            means.ids, means, starts[:-1], starts, means.origin, counts.astype(np.int64), means.left_out
        )

    @property
    def utterances(self) -> np.ndarray:
        """How many vectors each model stands for."""
        return self.counts if self.num_utts is None else self.num_utts

    @property
    def counts(self) -> np.ndarray:
        """How many rows of `embeddings` each model has."""
        return np.diff(self.starts)

    def take(self, models: np.ndarray) -> "EnrolledModels":
        """Return the models at these places."""
        entries, starts = expand(self.starts, models)
        num_utts = None if self.num_utts is None else self.num_utts[models]
        return replace(
            self, ids=self.ids.gather(models), members=self.members[entries], starts=starts, num_utts=num_utts
        )

    def speakers(self, test_speakers: pl.Series | None = None) -> pl.Series:
        """Return each model's speaker, by `speakers_of_models`. One whose labels differ has null."""
        labels = self.embeddings.metadata.get_column("speaker", default=None)
        if labels is None or labels.gather(self.members).is_null().all():
            return speakers_of_models(self.ids, None)
        owners = np.repeat(np.arange(len(self.ids)), self.counts)
        shared = (
            pl.DataFrame({"model": owners, "label": labels.gather(self.members)})
            .group_by("model", maintain_order=True)
            .agg(pl.col("label").first(), agree=pl.col("label").n_unique() == 1)
        )
        known = labels if test_speakers is None else pl.concat([labels, test_speakers])
        speakers = speakers_of_models(self.ids, shared["label"], known)
        return speakers.set(~shared["agree"], None)

    def identities(self) -> pl.Series:
        """Return each model's id for a background or cohort: its one vector's, or its own."""
        first = self.embeddings.ids.gather(self.members[self.starts[:-1]])
        return first.zip_with(pl.Series(self.counts == 1), self.ids)

    def means(self, chain: Chain) -> np.ndarray:
        """Return each model's mean after `chain`, from one pass over the vectors in their stored order."""
        order = np.argsort(self.members, kind="stable")
        used, rows = np.unique(self.members[order], return_inverse=True)
        source = self.embeddings if len(used) == len(self.embeddings) else self.embeddings.take(used)
        reduction = _SumByModel(chain, rows, np.repeat(np.arange(len(self.ids)), self.counts)[order])
        with naming_faults(source.ids, source.origin):
            total = reduce_rows(reduction, source.vectors, spans(len(used), REDUCTION_ROWS), label="average")
        return total.sums / self.counts[:, None]


def models_of(
    enrolled: Embeddings, enrolment: Enrolment | None, num_utts: LabelTable | None, has_tests: bool
) -> Embeddings | EnrolledModels:
    """Return the enrolment side of the trials: single vectors, groups of them, or means with their counts."""
    if num_utts is None:
        return enrolled if enrolment is None else EnrolledModels.of(enrolled, enrolment)
    if enrolment is not None or not has_tests:
        raise InputError(
            f"{option('num_utts')} needs one set of speaker means and another of tests, and does not go with "
            "an enrolment map"
        )
    return EnrolledModels.of_means(enrolled, *as_counts(num_utts))


@dataclass(frozen=True)
class _SumByModel:
    """The reduction that adds vector `rows[i]`, after the chain, to the sum of `models[i]`. `rows` rises."""

    chain: Chain
    rows: np.ndarray
    models: np.ndarray
    merge = staticmethod(GroupSums.merge)

    def map(self, strips: Iterator[Strip]) -> GroupSums:
        (strip,) = strips
        first, last = np.searchsorted(self.rows, [strip.rows.start, strip.rows.stop])
        vectors = apply_chain(self.chain, strip.vectors)[self.rows[first:last] - strip.rows.start]
        return GroupSums.of(vectors, self.models[first:last])


def expand(starts: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the entries of the chosen groups, and where each group starts among them."""
    counts = starts[groups + 1] - starts[groups]
    new_starts = np.append(0, np.cumsum(counts))
    return np.arange(new_starts[-1]) + np.repeat(starts[groups] - new_starts[:-1], counts), new_starts


@dataclass(frozen=True)
class GroupedBlock:
    """Models whose vectors are each prepared on their own. Model i has `members[starts[i]:starts[i + 1]]`."""

    members: Prepared
    starts: np.ndarray

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, part: slice) -> "GroupedBlock":
        first, last, _ = part.indices(len(self))
        starts = self.starts[first : last + 1]
        return GroupedBlock(self.members[starts[0] : starts[-1]], starts - starts[0])


@dataclass(frozen=True)
class MeanScoreKernel:
    """Scores a model of several vectors by the mean of their scores under a `base` kernel."""

    base: Kernel

    @property
    def pair_cost(self) -> float:
        """How many trials of a tile take as long as one trial of a list."""
        return self.base.pair_cost

    def dense(self, rows: GroupedBlock, columns: Prepared) -> np.ndarray:
        """Score every model against every test."""
        models = np.repeat(np.arange(len(rows)), np.diff(rows.starts))
        sums = np.zeros((len(rows), len(columns)))
        for strip in spans(len(models), TILE_SHAPE[0]):
            scores = self.base.dense(rows.members[strip], columns)
            part = GroupSums.of(scores, models[strip])
            sums[part.groups] += part.sums
        return (sums / np.diff(rows.starts)[:, None]).astype(scores.dtype)

    def pairs(
        self, rows: GroupedBlock, columns: Prepared, row_index: np.ndarray, column_index: np.ndarray
    ) -> np.ndarray:
        """Score model `row_index[k]` against test `column_index[k]`, for each k."""
        members, starts = expand(rows.starts, row_index)
        counts = np.diff(starts)
        scores = self.base.pairs(rows.members, columns, members, np.repeat(column_index, counts))
        return (np.add.reduceat(scores, starts[:-1], dtype=np.float64) / counts).astype(scores.dtype)
