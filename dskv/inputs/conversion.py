"""Whatever a caller passes for embeddings, enrolments and trials, as dskv's own objects."""

import os
from collections.abc import Iterator, Mapping, ValuesView
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeGuard

import numpy as np
import polars as pl

from dskv.data.contents import as_column
from dskv.data.crops import one_vector_a_row
from dskv.data.embeddings import Embeddings
from dskv.data.enrolment import Enrolment
from dskv.data.id_rewriting import (
    rewritten_embeddings,
    rewritten_enrolment,
    rewritten_table,
    rewritten_trials,
)
from dskv.data.ids import as_text, factorize, require_unique, row_numbers
from dskv.data.key import CLASS_TYPE, with_spoofs
from dskv.data.named_arrays import embeddings_from_arrays
from dskv.data.trials import TrialList, trials_from_store
from dskv.errors import InputError
from dskv.inputs.aligning import LABEL_KINDS, as_labels, is_default, is_pandas, is_xarray
from dskv.inputs.datasets import TRIAL_NAMES, as_rows, embeddings_from_dataset
from dskv.inputs.frames import are_rows, as_table, is_collection, is_frame, trial_table, vector_table
from dskv.inputs.types import Frame
from dskv.io.locations import PathLike
from dskv.io.stores.store import is_store, open_store
from dskv.io.table_sources import Columns


def is_path(value: object) -> TypeGuard[PathLike]:
    """Whether it names a file: it is text, a path, or a file that `dskv.table` has described."""
    return isinstance(value, str | os.PathLike)


def as_embeddings(value: object, role: str) -> Embeddings:
    """Return the embeddings in a path, a Dataset, a DataFrame, a mapping, an array or a tensor.

    `role` names them in messages if they have no path.
    """
    if isinstance(value, Embeddings):
        return value
    if is_xarray(value):
        return embeddings_from_dataset(value, role)
    return rewritten_embeddings(_read_embeddings(value, role))


def _read_embeddings(value: object, role: str) -> Embeddings:
    if is_path(value):
        from dskv.io.embeddings.files import read_embeddings

        return read_embeddings(value)
    if isinstance(value, Mapping):
        return embeddings_from_arrays(value, role)
    if is_frame(value) and not _is_bare_matrix(value):
        from dskv.io.embeddings.vector_tables import read_vector_table

        return read_vector_table(vector_table(value, role))
    ids = None
    if is_pandas(value):
        if not is_default(value.index):
            ids = as_text(value.index, f"{role}: ids")
        if value.ndim == 1:
            value = value.to_list()
    elif isinstance(value, pl.Series):
        value = value.to_list()
    elif isinstance(value, Iterator | ValuesView):
        value = list(value)
    vectors = as_rows(value, role, is_lazy=True)
    if isinstance(vectors, np.ndarray):
        vectors = one_vector_a_row(vectors, role, ids)
    if ids is None:
        ids = row_numbers(vectors.shape[0] if vectors.shape else 0)
    return Embeddings(ids, vectors, origin=role)


def _is_bare_matrix(frame: Frame) -> bool:
    """Whether a pandas frame's columns are numbered and of one type, as when it is made of an array."""
    if not is_pandas(frame) or frame.columns.dtype.kind not in "iu" or frame.index.nlevels > 1:
        return False
    types = set(frame.dtypes)
    return len(types) <= 1 and all(isinstance(each, np.dtype) and each.kind in "fiu" for each in types)


def as_enrolment(value: object) -> Enrolment:
    """Return the enrolment map in a path, a Dataset, a DataFrame, pairs, or a mapping to segments."""
    if isinstance(value, Enrolment):
        return value
    if is_xarray(value):
        return _enrolment_from_dataset(value)
    return rewritten_enrolment(_read_enrolment(value))


def _read_enrolment(value: object) -> Enrolment:
    from dskv.io.labels import read_enrolment

    if is_path(value):
        return read_enrolment(value)
    if is_frame(value):
        table = as_table(value, "enroll_map", ("model",))
        lists = [name for name, dtype in table.frame.schema.items() if dtype == pl.List]
        if len(lists) == 1:
            table = replace(table, frame=table.frame.explode(lists, empty_as_null=True))
        return read_enrolment(table)
    pairs = value
    if hasattr(value, "items"):
        pairs = list(value.items())
    elif isinstance(value, Iterator):
        pairs = list(value)
    if not (are_rows(pairs) and set(map(len, pairs)) == {2}):
        raise InputError(
            "enroll_map must be a path, a DataFrame, or a mapping from each model to a list of segment ids"
        )
    groups: dict[object, list[object]] = {}
    for model, ids in pairs:
        groups.setdefault(model, []).extend(ids if is_collection(ids) else [ids])
    empty = [model for model, ids in groups.items() if not ids]
    if empty:
        raise InputError(f"the enrolment map gives the model {empty[0]!r} no segment")
    models = as_text([model for model, ids in groups.items() for _ in ids], "enroll_map")
    return Enrolment(models, as_text([segment for ids in groups.values() for segment in ids], "enroll_map"))


def as_trials(value: object, format: str | None = None, columns: Columns | None = None) -> TrialList:
    """Return the trials in a path, a Dataset, or anything that `trial_table` takes."""
    if isinstance(value, TrialList):
        return value
    if is_xarray(value):
        return _trials_from_dataset(value)
    if is_path(value) and is_store(value):
        trials = trials_from_store(open_store(value, "trials", "scores"))
        if not isinstance(trials, TrialList):
            raise InputError(f"{value} holds a whole grid, not a list of trials")
        return rewritten_trials(trials, str(value))
    from dskv.io.trial_reading import read_trials

    source = value if is_path(value) else trial_table(value, "the trial list")
    return rewritten_trials(read_trials(source, format=format, columns=columns), str(source))


def _trials_from_dataset(dataset: Any) -> TrialList:
    variables = dataset.variables if hasattr(dataset, "data_vars") else dataset.coords
    dims = {variables[side].dims if side in variables else () for side in ("model", "segment")}
    if len(dims) != 1 or len(along := dims.pop()) != 1:
        raise InputError(
            "a Dataset of trials needs model(trial) and segment(trial); "
            "open a store of trials with dskv.read_trials, not with xarray"
        )
    columns = {name: variable.values for name, variable in variables.items() if variable.dims == along}
    if "is_target" in variables and "is_target" not in columns:
        raise InputError("in a Dataset of trials, is_target must have one entry for every trial")
    trials = trial_list(columns["model"], columns["segment"], columns.get("is_target"))
    if trials.classes is not None and "is_spoof" in columns:
        trials = replace(trials, classes=with_spoofs(trials.classes, columns["is_spoof"]))
    others = [as_column(str(name), v) for name, v in columns.items() if name not in TRIAL_NAMES + along]
    return replace(trials, conditions=pl.DataFrame(others))


def _enrolment_from_dataset(dataset: Any) -> Enrolment:
    variables = dataset if hasattr(dataset, "data_vars") else {}
    models, segments = variables.get("model"), variables.get("segment")
    if models is None or segments is None or models.dims != segments.dims:
        raise InputError("a Dataset of an enrolment map needs model(entry) and segment(entry)")
    return Enrolment(as_text(models.values, "enrolled models"), as_text(segments.values, "enrolled segments"))


def _factorized(ids: object, what: str) -> tuple[pl.Series, np.ndarray]:
    """A Dataset of trials holds the same few objects again and again, so each is made text only once."""
    if type(ids) is np.ndarray and ids.dtype == object and ids.ndim == 1:
        import pandas

        objects, addresses = pandas.factorize(np.frombuffer(ids.tobytes(), np.uintp))
        examples = np.empty(len(addresses), np.intp)
        examples[objects] = np.arange(len(ids))
        with suppress(InputError):  # The message must count entries, not objects.
            distinct, places = factorize(as_text(ids[examples], what))
            return distinct, places[objects]
    return factorize(as_text(ids, what))


def trial_list(models: object, segments: object, is_target: object = None) -> TrialList:
    """Return the trials of one model id, one segment id and any label for each."""
    model_ids, rows = _factorized(models, "models")
    segment_ids, columns = _factorized(segments, "segments")
    labels, n_classes = (None, 0) if is_target is None else as_labels(is_target)
    if not len(rows) or len(rows) != len(columns) or (labels is not None and labels.shape != rows.shape):
        raise InputError("models, segments and is_target must each have one entry for every trial")
    if labels is not None and labels.dtype != bool and not np.isin(labels, range(n_classes)).all():
        raise InputError(f"labels must be {LABEL_KINDS}")
    classes = None if labels is None else labels.astype(CLASS_TYPE)
    return TrialList(model_ids, segment_ids, rows, columns, classes)


def as_counts(value: object) -> tuple[pl.DataFrame, str]:
    """Return a table of ids and numbers of utterances, from a path or a mapping, and its name in messages."""
    if is_path(value):
        from dskv.io.labels import read_num_utts

        return rewritten_table(read_num_utts(value), str(value)), str(value)
    pairs = list(value.items()) if hasattr(value, "items") else []
    if not pairs:
        raise InputError("num_utts must be a path, or a mapping from each model to its number of utterances")
    ids, counts = (as_text(list(side), "num_utts") for side in zip(*pairs, strict=True))
    require_unique(ids, "num_utts")
    return rewritten_table(pl.DataFrame({"id": ids, "count": counts}), "num_utts"), "num_utts"
