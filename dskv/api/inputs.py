"""Whatever a caller passes for embeddings, enrolments and trials, as dskv's own objects."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from dskv.api.datasets import DatasetView, as_rows, embeddings_from_dataset
from dskv.data.embeddings import Embeddings
from dskv.data.enrolment import Enrolment
from dskv.data.ids import as_text, factorize, row_numbers
from dskv.data.output import PathLike
from dskv.data.selection import select
from dskv.data.store import is_store, open_store
from dskv.data.trials import TrialList, trials_from_store
from dskv.errors import InputError

Paths = PathLike | Sequence[PathLike] | None


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def is_xarray(value: Any) -> bool:
    return hasattr(value, "coords")


def as_embeddings(value: Any, role: str) -> Embeddings:
    """A path, a Dataset or a matrix. `role` names it in messages when it has no path."""
    if isinstance(value, Embeddings):
        return value
    if is_path(value):
        from dskv.formats.vectors import read_embeddings

        return read_embeddings(value)
    if is_xarray(value):
        return embeddings_from_dataset(value, role)
    vectors = as_rows(value)
    return Embeddings(row_numbers(vectors.shape[0] if vectors.shape else 0), vectors, origin=role)


class Labels:
    """The tables of `--utt2spk` and `--metadata`, which give their columns to whichever ids they name."""

    def __init__(self, utt2spk: Paths = None, metadata: Paths = None) -> None:
        from dskv.formats.labels import read_metadata, read_utt2spk

        self.tables = [(path, read_metadata(path)) for path in _listed(metadata)]
        self.tables += [(path, read_utt2spk(path)) for path in _listed(utt2spk)]
        self.unused = {str(path): table["id"][0] for path, table in self.tables}
        self.example = ""

    def apply(self, embeddings: Embeddings, *conditions: str | None) -> Embeddings:
        """The embeddings with their labels, and only those for which every condition holds."""
        self.example = embeddings.ids[0]
        speakers, source = None, None
        for path, table in self.tables:
            labelled = embeddings.with_metadata(table)
            if labelled is not embeddings:
                self.unused.pop(str(path), None)
                if "speaker" in table.columns:
                    _require_agreement(labelled, speakers, path, source)
                    speakers, source = labelled.metadata["speaker"], path
            embeddings = labelled
        for condition in filter(None, conditions):
            embeddings = select(embeddings, condition)
        return embeddings

    def require_used(self) -> None:
        for path, first in self.unused.items():
            raise InputError(
                f"{path} names none of the vectors: its ids look like {first!r}, theirs like {self.example!r}"
            )


def _require_agreement(labelled: Embeddings, before: pl.Series | None, path: Any, source: Any) -> None:
    if before is not None and (differs := labelled.metadata["speaker"] != before).any():
        raise InputError(f"{path} and {source} give {labelled.ids.filter(differs)[0]!r} different speakers")


def _listed(paths: Paths) -> list[Any]:
    return [] if paths is None else [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def as_enrolment(value: Any) -> Enrolment:
    """A path, a Dataset, or a mapping from each model to its segments."""
    if isinstance(value, Enrolment):
        return value
    if is_path(value):
        from dskv.formats.labels import read_enrolment

        return read_enrolment(value)
    if is_xarray(value):
        return Enrolment.from_store(DatasetView(value, "the enrolment map"))
    if not isinstance(value, Mapping):
        raise InputError("enroll_map must be a path, or a mapping from each model to a list of segment ids")
    groups = {model: [ids] if isinstance(ids, str) else list(ids) for model, ids in value.items()}
    for model in (model for model, ids in groups.items() if not ids):
        raise InputError(f"the enrolment map gives the model {model!r} no segment")
    models = as_text([model for model, ids in groups.items() for _ in ids], "enroll_map")
    return Enrolment(models, as_text([segment for ids in groups.values() for segment in ids], "enroll_map"))


def as_trials(value: Any, format: str | None = None, columns: Mapping[str, str] | None = None) -> TrialList:
    """A path or a Dataset."""
    if isinstance(value, TrialList):
        return value
    if is_path(value) and not is_store(value):
        from dskv.formats.trials import read_trials

        return read_trials(value, format=format, columns=columns)
    if not (is_path(value) or is_xarray(value)):
        raise InputError("trials must be a path, or what dskv.trials or dskv.read_trials returns")
    stored = open_store(value, "trials", "scores") if is_path(value) else DatasetView(value, "the trial list")
    trials = trials_from_store(stored)
    if not isinstance(trials, TrialList):
        raise InputError(f"{stored.origin} holds a whole grid, not a list of trials")
    return trials


def trial_list(models: Any, segments: Any, is_target: Any = None) -> TrialList:
    (model_ids, rows), (segment_ids, columns) = (
        factorize(as_text(ids, what)) for ids, what in ((models, "models"), (segments, "segments"))
    )
    labels = None if is_target is None else np.asarray(is_target)
    if not len(rows) or len(rows) != len(columns) or (labels is not None and labels.shape != rows.shape):
        raise InputError("models, segments and is_target must each have one entry for every trial")
    if labels is not None and not np.isin(labels, (0, 1)).all():
        raise InputError("labels must be True and False, or 1 and 0")
    return TrialList(model_ids, segment_ids, rows, columns, None if labels is None else labels.astype(bool))
