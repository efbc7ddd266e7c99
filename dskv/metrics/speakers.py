"""Which speaker each model and test belongs to, from the labels or else from the key's target trials."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from dskv.data.arrays import spans
from dskv.data.key import NONTARGET, SPOOF, has_spoofs
from dskv.data.trial_metadata import TrialMetadata
from dskv.data.trials import TrialList, Trials
from dskv.errors import InputError
from dskv.metrics.intervals import FEWEST_UNITS

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# A few wrong labels in a key join a few speakers, which does no harm. More show that it has none.
MOST_CONTRADICTIONS = 0.05
# This share of the target trials must lie in groups that seem to be whole speakers.
SHARE_IN_WHOLE_GROUPS = 0.9
# A model with fewer tests of its own than this is as likely to be one utterance as one speaker.
WHOLE_GROUP_TARGETS = 10
# Two groups that chance would give this many non-target trials, and that have none, were kept apart.
EXPECTED_TRIALS, MOST_GROUPS_IN_TABLE = 10, 2048
# Groups that sort together were kept apart if they meet less often than chance would have it, both by this
# many standard deviations and down to this share.
NEIGHBOUR_DEVIATIONS, NEIGHBOUR_SHARE = 3, 0.6
MOST_BLOCKS = 10
MOST_UNKNOWN_IMPOSTORS = 0.5
RUN_TRIALS = 1 << 22


class UnknownSpeakersError(InputError):
    """The trials do not show enough speakers to resample. The message is a clause that says why."""


class TooFewSpeakersError(UnknownSpeakersError):
    """No labels could give these trials enough speakers."""


@dataclass(frozen=True)
class SpeakerCodes:
    """The number of each model's and each test's speaker, from 0 to `count` - 1.

    `lacks_impostors` says that most non-target trials have a side whose speaker was only guessed.
    """

    models: np.ndarray
    tests: np.ndarray
    count: int
    is_from_key: bool
    lacks_impostors: bool = False

    def __str__(self) -> str:
        if self.lacks_impostors:
            return (
                f"{self.count:,} enrolled speakers (the impostors are unknown, so the intervals may be "
                "too narrow)"
            )
        return f"{self.count:,} speakers" + (" (found from the key)" if self.is_from_key else "")


def speaker_codes(trials: Trials, metadata: TrialMetadata) -> SpeakerCodes:
    """The speakers to resample.

    Parameters
    ----------
    trials
        Trials that have a key.
    metadata
        The metadata of their models and tests, with or without a `speaker` column.

    Returns
    -------
    SpeakerCodes
        The speakers, numbered so that the order of the trials does not matter.

    Raises
    ------
    UnknownSpeakersError
        If neither the labels nor the key show enough speakers.
    """
    if isinstance(trials, TrialList) and has_spoofs(trials.classes):
        return _speakers_with_spoofs(trials, metadata)
    return _bona_fide_speakers(trials, metadata, needs_impostors=True)


def _bona_fide_speakers(trials: Trials, metadata: TrialMetadata, needs_impostors: bool) -> SpeakerCodes:
    lacks_impostors = False
    if not isinstance(trials, TrialList):  # A grid's key comes from the labels, so they are complete.
        codes, count = _numbered(pl.concat([metadata.models["speaker"], metadata.tests["speaker"]]))
        is_from_key = False
    else:
        names = _labelled_names(trials, metadata)
        is_from_key = names is None
        codes, count = _numbered(_names_from_key(trials) if names is None else names)
        if (codes < 0).any():
            lacks_impostors = _share_out_impostors(trials, codes, count, needs_impostors)
    models, tests = np.split(codes, [len(trials.models)])
    return SpeakerCodes(models, tests, count, is_from_key, lacks_impostors)


def _speakers_with_spoofs(trials: TrialList, metadata: TrialMetadata) -> SpeakerCodes:
    """The bona fide trials show the speakers. A spoof belongs to the speaker of a model that it attacks."""
    if not trials.class_sizes()[NONTARGET]:  # In a countermeasure's key, a test's model is its speaker.
        if len(trials.models) == 1:
            raise UnknownSpeakersError("the countermeasure's key does not name the speakers")
        labels, _ = metadata.speakers
        models, count = _numbered(trials.models if labels is None else labels.fill_null(trials.models))
        tests = np.zeros(len(trials.segments), np.int32)
        tests[trials.columns] = models[trials.rows]
        return SpeakerCodes(models, tests, count, is_from_key=False)

    bona_fide = trials.take(np.flatnonzero(trials.classes != SPOOF))
    has_model = np.bincount(bona_fide.rows, minlength=len(trials.models)) > 0
    has_test = np.bincount(bona_fide.columns, minlength=len(trials.segments)) > 0
    tables = (
        table.filter(is_kept) if table.width else table
        for table, is_kept in ((metadata.models, has_model), (metadata.tests, has_test))
    )
    # ASVspoof's impostors are never enrolled, and its keys do not name them.
    bona_fide = bona_fide.without_ids(~has_model, ~has_test)
    found = _bona_fide_speakers(bona_fide, TrialMetadata(*tables), needs_impostors=False)
    # A model that only spoofs are tested against is drawn along with one of the speakers.
    models = (trials.models.rank("dense").to_numpy() % found.count).astype(np.int32)
    models[has_model] = found.models
    tests = np.zeros(len(trials.segments), np.int32)
    tests[trials.columns] = models[trials.rows]
    tests[has_test] = found.tests
    return replace(found, models=models, tests=tests)


def _numbered(names: pl.Series) -> tuple[np.ndarray, int]:
    """Each name's number, or -1 for a null, and the number of speakers."""
    count = names.drop_nulls().n_unique()
    if count < FEWEST_UNITS:
        raise TooFewSpeakersError(
            f"they need at least {FEWEST_UNITS} speakers, and these trials name {count}"
        )
    return names.rank("dense").fill_null(0).to_numpy().astype(np.int32) - 1, count


def _labelled_names(trials: TrialList, metadata: TrialMetadata) -> pl.Series | None:
    """The label of each model and then of each test, or None if there are no labels that name speakers."""
    models, tests = metadata.speakers
    # Kaldi's convention for unknown speakers is to make each segment its own.
    if models is None or (models.equals(trials.models) if tests is None else tests.equals(trials.segments)):
        return None
    rows, columns = trials.targets()
    if tests is None:
        if models.gather(rows).has_nulls():
            return None
        tests = pl.Series("speaker", [None] * len(trials.segments), pl.String)
        tests.scatter(columns, models.gather(rows))
    elif len(unlabelled := tests.is_null().arg_true()):
        raise InputError(
            f"the test segment {trials.segments[unlabelled[0]]!r} has no speaker label "
            f"({len(unlabelled):,} have none), which intervals need: label all of the tests or none"
        )
    # Labels that most target trials disagree with name something smaller than a speaker, such as a session.
    if 2 * (models.gather(rows) != tests.gather(columns)).sum() > len(rows):
        return None
    return pl.concat([models, tests])


def _names_from_key(trials: TrialList) -> pl.Series:
    """Each id's group of connected target trials, named by its first model. Null if it is in no target."""
    if len(trials.models) == 1:
        raise TooFewSpeakersError("these trials have no ids, or only one model")
    ids = pl.concat([trials.models, trials.segments])
    # An id on both sides is one recording, as in VoxCeleb's lists. If the key contradicts that, the two
    # sides were only numbered alike.
    for nodes in (ids.rank("dense").to_numpy().astype(np.int32) - 1, np.arange(len(ids), dtype=np.int32)):
        places, groups = _connected_groups(trials, nodes)
        nontargets = _nontargets_between(trials, places, len(groups))
        if nontargets.trace() <= MOST_CONTRADICTIONS * nontargets.sum():
            break
    else:
        raise UnknownSpeakersError(
            "the speakers cannot be found from the key, whose target trials connect the two sides of "
            f"{nontargets.trace():,} non-target trials"
        )
    if not _are_whole_speakers(groups, nontargets):
        raise UnknownSpeakersError(
            f"the speakers cannot be found from the key, whose target trials form {len(groups):,} "
            "separate groups of which several may be one speaker"
        )
    return groups["name"].gather(pl.Series(places).replace(-1, None))


def _connected_groups(trials: TrialList, nodes: np.ndarray) -> tuple[np.ndarray, pl.DataFrame]:
    """The group of each model and then each test, or -1, and a table with a row for each group.

    The table has the `group`, its `name`, and its numbers of distinct `targets`, of `ids`, and of `forks`,
    which are ids in three or more target trials.
    """
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    rows, columns = trials.targets()
    first, second = nodes[rows], nodes[len(trials.models) :][columns]
    ends = np.minimum(first, second), np.maximum(first, second)
    targets = csr_array((np.ones(len(first), bool), ends), (len(nodes), len(nodes)))
    count, components = connected_components(targets, directed=False)
    sizes = np.bincount(components, np.diff(targets.indptr), count)
    numbers = np.where(sizes > 0, np.cumsum(sizes > 0) - 1, -1).astype(np.int32)
    places = numbers[components[nodes]]
    models = pl.DataFrame({"group": places[: len(trials.models)], "name": trials.models})
    groups = models.filter(pl.col("group") >= 0).group_by("group").min().sort("group")
    is_fork = np.diff(targets.indptr) + np.bincount(targets.indices, minlength=len(nodes)) > 2
    counts = {"targets": sizes, "ids": np.bincount(components), "forks": np.bincount(components, is_fork)}
    return places, groups.with_columns(**{name: each[sizes > 0] for name, each in counts.items()})


def _nontargets_between(trials: TrialList, groups: np.ndarray, count: int) -> "csr_array":
    """The number of non-target trials, by the group of the model and the group of the test."""
    from scipy.sparse import csr_array

    assert trials.classes is not None
    counts = csr_array((count, count), dtype=np.int64)
    for run in spans(len(trials), RUN_TRIALS):
        first, second = groups[trials.rows[run]], groups[len(trials.models) :][trials.columns[run]]
        kept = (trials.classes[run] == NONTARGET) & (first >= 0) & (second >= 0)
        ones = np.ones(np.count_nonzero(kept), np.int64)
        counts += csr_array((ones, (first[kept], second[kept])), (count, count))
    return counts


def _are_whole_speakers(groups: pl.DataFrame, nontargets: "csr_array") -> bool:
    """Whether the key gives reason to think that no speaker is split over several groups.

    A non-target trial proves that two groups are different speakers. Keys often have none across genders or
    languages, so groups are compared only within each block that non-target trials connect.
    """
    from scipy.sparse.csgraph import connected_components

    def is_usual(holds: np.ndarray) -> bool:
        return bool(np.average(holds, weights=targets) >= SHARE_IN_WHOLE_GROUPS)

    count = len(groups)
    targets = groups["targets"].to_numpy()
    between = nontargets + nontargets.T
    blocks = connected_components(between, directed=False)[1]
    block_sizes = np.bincount(blocks)[blocks]
    partners = np.diff(between.indptr) - (between.diagonal() > 0)
    # Small blocks prove nothing: they are what a sparse list leaves.
    is_large_block = block_sizes >= max(min(count, FEWEST_UNITS), count / MOST_BLOCKS)
    if is_usual(is_large_block & (partners == block_sizes - 1)):
        return True
    # A list that samples few target trials leaves each speaker in pieces, which are small or branch at
    # random. A group with more trials than ids is no such piece, and nor is a large star or chain.
    is_star_or_chain = (groups["forks"].to_numpy() <= 1) & (targets >= WHOLE_GROUP_TARGETS)
    seems_whole = is_star_or_chain | (targets > groups["ids"].to_numpy())
    if not is_usual(seems_whole):
        return False
    groups = groups.with_columns(block=blocks, share_met=partners / (block_sizes - 1).clip(1))
    if _are_neighbours_kept_apart(groups.filter(seems_whole), between):
        return False
    return count > MOST_GROUPS_IN_TABLE or is_usual(~_is_kept_apart_from_any(between, blocks))


def _are_neighbours_kept_apart(groups: pl.DataFrame, between: "csr_array") -> bool:
    """Whether groups whose names sort together meet in non-target trials less often than others do.

    One speaker's sessions usually sort together, so this finds them even in a sparse key.
    """
    pairs = groups.sort("name").with_columns(next=pl.col("group").shift(-1).over("block")).drop_nulls("next")
    if pairs.is_empty():
        return False
    met = np.count_nonzero(between[pairs["group"].to_numpy(), pairs["next"].to_numpy()])
    chances = pairs["share_met"].to_numpy()
    expected = chances.sum()
    deviation = np.sqrt(np.sum(chances * (1 - chances)))
    return bool(met < min(expected - NEIGHBOUR_DEVIATIONS * deviation, NEIGHBOUR_SHARE * expected))


def _is_kept_apart_from_any(between: "csr_array", blocks: np.ndarray) -> np.ndarray:
    """For each group, whether it never meets some other, although chance would give them many trials."""
    totals = between.sum(axis=1)
    expected = np.outer(totals, totals / np.bincount(blocks, totals)[blocks].clip(1))
    avoided = (between.toarray() == 0) & (expected >= EXPECTED_TRIALS) & (blocks[:, None] == blocks)
    np.fill_diagonal(avoided, False)
    return avoided.any(axis=1)


def _share_out_impostors(trials: TrialList, codes: np.ndarray, count: int, needs_impostors: bool) -> bool:
    """Give each id without a speaker, whose code is -1, to one of the speakers, to be drawn along with it.

    Returns whether that affects most non-target trials, which with `needs_impostors` is an error.
    """
    is_unknown = codes < 0
    affected = np.count_nonzero(is_unknown[trials.rows] | is_unknown[len(trials.models) :][trials.columns])
    are_most = bool(affected > MOST_UNKNOWN_IMPOSTORS * trials.class_sizes()[NONTARGET])
    if are_most and needs_impostors:
        raise UnknownSpeakersError(
            f"{affected:,} of the non-target trials have a side that is in no target trial, "
            "so the key does not show its speaker"
        )
    # Ids that sort together are often one speaker's, so they stay together.
    ranks = pl.concat([trials.models, trials.segments]).filter(is_unknown).rank("dense").to_numpy()
    codes[is_unknown] = (ranks.astype(np.int64) - 1) * count // ranks.max()
    return are_most
