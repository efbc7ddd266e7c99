"""`dskv.audit`."""

from dataclasses import replace
from typing import Annotated

import numpy as np
import polars as pl

from dskv.adaptation.clustering import components
from dskv.adaptation.widening import generative_part, weighted_transform
from dskv.auditing.checks import FEWEST_SPEAKERS, Checks
from dskv.auditing.duplicates import Duplicates
from dskv.auditing.findings import Audit, FindingKind
from dskv.auditing.labelled import LabelledSet
from dskv.backend.backend import BackendLike, as_backend, is_same_input
from dskv.backend.held_out import has_sessions, session_numbers
from dskv.backend.parts import require_dim
from dskv.backend.statistics import gather_statistics
from dskv.backend.training_data import transformed_vectors
from dskv.backend.transforms import Chain, Projection, Rescale, Shift
from dskv.data.embeddings import Embeddings
from dskv.data.id_rewriting import Rewrites, rewriting
from dskv.data.ids import factorize
from dskv.errors import InputError, option
from dskv.inputs.conversion import as_embeddings
from dskv.inputs.labels import SelectionOptions
from dskv.inputs.types import Condition, EmbeddingsLike
from dskv.options import Option, takes_options
from dskv.threads import one_blas_thread


@takes_options
def audit(
    embeddings: EmbeddingsLike,
    other: EmbeddingsLike | None = None,
    *,
    model: Annotated[BackendLike | None, Option(may_be_empty=True)] = None,
    selection: SelectionOptions,
    other_where: Condition | None = None,
    rewrite_ids: Rewrites = None,
) -> Audit:
    """Look for wrong labels, split or merged speakers, and duplicate recordings.

    If the metadata has a `session` column, each segment is compared with its speaker's other sessions, so a
    recording that is mislabelled as a whole cannot vouch for itself. What is usual is learnt from the set, so
    most of its labels must be right.

    Parameters
    ----------
    embeddings
        The vectors, with their speakers.
    other
        A second set, in which to look for the speakers of the first. If it has no labels, each of its
        segments is looked for alone.
    model
        A trained back end, whose transforms are applied before the vectors are compared. By default they are
        only centred.
    other_where
        Keep only the segments of the second set that meet a condition. If there is only one set, the segments
        that meet it leave the first and become the second.
    rewrite_ids
        Rewrites the ids of every file that this call reads, as for `dskv.read_embeddings`.

    Returns
    -------
    The findings, each with its evidence.

    Examples
    --------
    >>> import dskv
    >>> data = dskv.simulate(speakers=40, per_speaker=10, dim=100, separation=20)
    >>> data["speaker"][0] = "s0-39"
    >>> dskv.audit(data).to_polars().select("finding", "speaker", "other_speaker").rows()
    [('mislabelled', 's0-39', 's0-00')]
    """
    with rewriting(rewrite_ids):
        labels = selection.read()
        whole = as_embeddings(embeddings, "the set of vectors")
        audited = labels.apply(whole, selection.where)
        second = None
        if other is not None and not is_same_input(other, embeddings):
            second = labels.apply(as_embeddings(other, "the second set"), other_where)
        elif other_where:
            second = labels.apply(whole, other_where)
            audited = _without(audited, second)
        elif other is not None:
            second = labels.apply(whole)
        labels.require_used()
    if second is not None and second.dim != audited.dim:
        raise InputError(
            f"{audited.origin} has {audited.dim} dimensions, but {second.origin} has {second.dim}"
        )
    return _audit(_by_speaker(audited), second, _space_of(model, audited))


@one_blas_thread()
def _audit(embeddings: Embeddings, second: Embeddings | None, chain: Chain) -> Audit:
    n_speakers = embeddings.metadata["speaker"].n_unique()
    if n_speakers < FEWEST_SPEAKERS:
        raise InputError(
            f"{embeddings.origin} has too few speakers to show what different people are like: "
            f"an audit needs {FEWEST_SPEAKERS}, and it has {n_speakers}"
        )
    chain = (*chain, Shift(gather_statistics(embeddings, chain, scatter=False).mean), Rescale())
    points = _points(embeddings, chain)
    duplicates = Duplicates.among(points)
    labelled = _labelled(embeddings, points, duplicates.groups)
    if not labelled.own_sessions.any():
        raise InputError(
            f"{embeddings.origin}: no speaker has two different vectors, so nothing shows what one person is "
            f"like; check that {option('utt2spk')} or {option('metadata')} names speakers and not segments"
        )
    checks = Checks(labelled)
    merged = checks.merged_speakers()
    # A label that holds two people explains why its segments fit it badly.
    is_explained = pl.col("speaker").is_in(merged["speaker"].implode()) & pl.col("other_speaker").is_null()
    mislabelled = checks.mislabelled().filter(~is_explained)
    tables: dict[FindingKind, pl.DataFrame] = {
        "mislabelled": mislabelled,
        "same-person": checks.split_speakers(mislabelled["segment"]),
        "two-people": merged,
    }
    if second is not None:
        if not second.has_speakers or not second.metadata["speaker"].count():
            second = replace(second, metadata=pl.DataFrame({"speaker": second.ids}))
        second = _by_speaker(second)
        tables["in-both"] = checks.shared_speakers(
            _labelled(second, _points(second, chain), np.arange(len(second)))
        )
    tables["duplicate"] = duplicates.findings(labelled)
    n_unchecked = int(np.count_nonzero(labelled.own_sessions == 0))
    return Audit(
        embeddings.origin, len(embeddings), n_speakers, n_unchecked, has_sessions(embeddings), tables
    )


def _without(embeddings: Embeddings, second: Embeddings) -> Embeddings:
    """The rest of a set from which the second was taken. A segment that stayed in both would find itself."""
    rows = np.flatnonzero(~embeddings.ids.is_in(second.ids.implode()))
    if not len(rows):
        raise InputError(
            f"{embeddings.origin}: {option('other_where')} moves every segment to the second set, "
            "which leaves none to audit"
        )
    return embeddings.take(rows)


def _by_speaker(embeddings: Embeddings) -> Embeddings:
    """The set in the order of its speakers and ids, so that the input's order has no effect."""
    keys = pl.DataFrame({"speaker": embeddings.speakers("an audit"), "id": embeddings.ids})
    return embeddings.take(
        keys.select(pl.arg_sort_by("speaker", "id")).to_series().to_numpy().astype(np.intp)
    )


def _space_of(model: BackendLike | None, embeddings: Embeddings) -> Chain:
    """The back end's steps and, for a PLDA, a projection whose dot products weigh dimensions as it does."""
    if model is None:
        return ()
    backend = as_backend(model)
    require_dim(backend, embeddings)
    plda = generative_part(backend)
    if plda is None:
        return backend.chain
    return *backend.chain, Projection("plda", plda.mean, weighted_transform(plda))


def _points(embeddings: Embeddings, chain: Chain) -> np.ndarray:
    points = transformed_vectors(embeddings.vectors, chain, embeddings.ids, embeddings.origin)
    return points.astype(np.float32, copy=False)


def _labelled(embeddings: Embeddings, points: np.ndarray, copies: np.ndarray) -> LabelledSet:
    names, speakers = factorize(embeddings.metadata["speaker"])
    # A copy is no independent witness, so it joins the session of its original.
    rows = np.arange(len(embeddings))
    copies = _first_of(copies * len(names) + speakers)
    firsts = np.concatenate([_first_of(session_numbers(embeddings, speakers)), copies])
    sessions = components(len(rows), np.tile(rows, 2), firsts)
    return LabelledSet.of(embeddings.ids, points, names, speakers, sessions, copies)


def _first_of(groups: np.ndarray) -> np.ndarray:
    """For each row, the first row of its group."""
    _, firsts, places = np.unique(groups, return_index=True, return_inverse=True)
    return firsts[places]
