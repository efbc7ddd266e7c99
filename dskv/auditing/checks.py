"""The audit's checks. Each returns its findings as rows of one table, the most suspect first."""

import math

import numpy as np
import polars as pl
from scipy.special import logsumexp

from dskv.adaptation.clustering import nearest_among, nearest_others
from dskv.auditing.findings import FindingKind, findings_table
from dskv.auditing.labelled import LEAST_SHARE, NEAREST, LabelledSet, count_distinct, directions, dots
from dskv.auditing.suspicion import PRIOR_LOG_ODDS, OnePerson, Usual, fisher
from dskv.backend.prepared import Prepared
from dskv.engine.vectors import GroupSums
from dskv.scoring.search import Best

# The audit learns what different people are like from the set, so it needs some.
FEWEST_SPEAKERS = 5
SAMPLED_SEGMENTS = 20_000
# A lone segment is reported as mislabelled, and not as a second person.
FEWEST_IN_GROUP = 2
# A speaker is taken to vary as the others do, with the weight of so many segments.
PRIOR_SEGMENTS = 3


class Checks:
    """The checks of one labelled set, with what is usual in it."""

    def __init__(self, labelled: LabelledSet) -> None:
        self.labelled = labelled
        self.means = directions(labelled.sums)
        self.is_checked = labelled.own_sessions > 0
        self.one_person = OnePerson.fit(
            labelled.own_cosines[self.is_checked], labelled.own_sessions[self.is_checked]
        )
        random = np.random.default_rng(0)
        rows = random.integers(len(labelled.ids), size=SAMPLED_SEGMENTS)
        others = (labelled.speakers[rows] + random.integers(1, len(self.means), len(rows))) % len(self.means)
        self.two_people = Usual.of(fisher(dots(labelled.points[rows], self.means[others])))

    def mislabelled(self) -> pl.DataFrame:
        """Find the segments that somebody else, in the set or outside it, explains better."""
        labelled = self.labelled
        own_level = self.one_person.level(1, labelled.own_sessions)
        for_own = self.one_person.log_ratio(fisher(labelled.own_cosines), own_level, self.two_people)
        nearest = nearest_among(self.means, labelled.points, NEAREST)
        levels = self.one_person.level(1, labelled.session_counts)[nearest.rows]
        for_others = self.one_person.log_ratio(fisher(nearest.scores), levels, self.two_people)
        for_others -= math.log(len(self.means) - 1)
        for_others[nearest.rows == labelled.speakers[:, None]] = -np.inf
        # A wrong label is as likely to hide somebody outside the set, whose likelihood ratio is 1.
        for_any = np.logaddexp(logsumexp(for_others, axis=1), 0) - math.log(2)
        suspicion = PRIOR_LOG_ODDS + for_any - for_own

        rows = np.flatnonzero(self.is_checked & (suspicion > 0))
        rank = for_others[rows].argmax(axis=1)
        likelier = nearest.rows[rows, rank]
        is_named = pl.Series(for_others[rows, rank] > 0)
        return findings_table(
            "mislabelled",
            segment=labelled.ids.gather(rows),
            speaker=labelled.names.gather(labelled.speakers[rows]),
            other_segment=labelled.typical_ids(likelier).set(~is_named, None),
            other_speaker=labelled.names.gather(likelier).set(~is_named, None),
            cosine=labelled.own_cosines[rows],
            usual_cosine=np.tanh(own_level[rows]),
            other_cosine=pl.Series(nearest.scores[rows, rank]).set(~is_named, None),
            suspicion=suspicion[rows],
        )

    def merged_speakers(self) -> pl.DataFrame:
        """Find the labels whose two halves are as unlike as two people. Each row is of the smaller half."""
        labelled, n_speakers = self.labelled, len(self.means)
        halves = 2 * labelled.speakers + labelled.in_second_half
        sizes = np.bincount(halves, minlength=2 * n_speakers).reshape(-1, 2)
        sessions = count_distinct(labelled.sessions, halves, 2 * n_speakers).reshape(-1, 2)
        smaller = sizes.min(axis=1)
        is_tested = (smaller >= FEWEST_IN_GROUP) & (smaller >= LEAST_SHARE * sizes.sum(axis=1))
        values, level = fisher(labelled.half_cosines), self.one_person.level(*sessions.T)
        if np.count_nonzero(is_tested) >= FEWEST_SPEAKERS:
            # Halves that were chosen to differ are less alike than any two groups of one person.
            level += Usual.of((values - level)[is_tested]).level
        suspicion = PRIOR_LOG_ODDS - self.one_person.log_ratio(values, level, self.two_people)

        in_smaller = labelled.in_second_half == sizes.argmin(axis=1)[labelled.speakers]
        rows = np.flatnonzero(in_smaller & (is_tested & (suspicion > 0))[labelled.speakers])
        speakers = labelled.speakers[rows]
        return findings_table(
            "two-people",
            segment=labelled.ids.gather(rows),
            speaker=labelled.names.gather(speakers),
            other_segment=labelled.typical_ids(speakers, among=~in_smaller),
            cosine=labelled.half_cosines[speakers],
            usual_cosine=np.tanh(level[speakers]),
            suspicion=suspicion[speakers],
        )

    def split_speakers(self, mislabelled: pl.Series) -> pl.DataFrame:
        """Find the pairs of labels that are as alike as one person, without their `mislabelled` segments."""
        labelled = self.labelled
        rows = np.flatnonzero(labelled.ids.is_in(mislabelled.implode()))
        wrong = GroupSums.of(labelled.points[rows], labelled.speakers[rows])
        has_others = (
            np.bincount(labelled.speakers)[wrong.groups] > np.bincount(labelled.speakers[rows])[wrong.groups]
        )
        means = self.means.copy()
        means[wrong.groups[has_others]] = directions(labelled.sums[wrong.groups] - wrong.sums)[has_others]
        pairs = self._same_person("same-person", labelled, nearest_others(Prepared(means), NEAREST))
        lower, higher = (
            pl.min_horizontal("speaker", "other_speaker"),
            pl.max_horizontal("speaker", "other_speaker"),
        )
        return pairs.filter(pl.struct(lower=lower, higher=higher).is_first_distinct())

    def shared_speakers(self, other: LabelledSet) -> pl.DataFrame:
        """Find the speakers of an `other` set who are also in this one."""
        return self._same_person("in-both", other, nearest_among(self.means, directions(other.sums), NEAREST))

    def _looseness(self, labelled: LabelledSet) -> np.ndarray:
        """How much less than usual each speaker's segments are alike, or zero.

        Segments that are more alike may only share a channel, which says nothing of another label.
        """
        excess = fisher(labelled.own_cosines) - self.one_person.level(1, labelled.own_sessions)
        is_checked = labelled.own_sessions > 0
        totals = np.bincount(labelled.speakers, np.where(is_checked, excess, 0))
        return np.maximum(-totals, 0) / (np.bincount(labelled.speakers) + PRIOR_SEGMENTS)

    def _same_person(self, kind: FindingKind, other: LabelledSet, nearest: Best) -> pl.DataFrame:
        """Judge the `nearest` of this set's speakers to each of the `other`'s.

        Some people do sound alike, so a pair is set against the usual nearest neighbour and not any two.
        """
        first, second, third = (Usual.of(fisher(cosines)) for cosines in nearest.scores.T[:3])
        # If most speakers have a double, the next two say how near the nearest other person would be.
        expected = Usual(second.level + 2 * (second.level - third.level), 2 * second.spread)
        neighbour = Usual(min(first.level, expected.level), min(first.spread, expected.spread))
        levels = self.one_person.level(
            other.session_counts[:, None], self.labelled.session_counts[nearest.rows]
        )
        # The means of a speaker whose voice varies much are further apart than another's.
        looseness = (self._looseness(other)[:, None] + self._looseness(self.labelled)[nearest.rows]) / 2
        values = fisher(nearest.scores) + looseness
        suspicion = PRIOR_LOG_ODDS + self.one_person.log_ratio(values, levels, neighbour)
        theirs, ranks = np.nonzero(suspicion > 0)
        ours = nearest.rows[theirs, ranks]
        return findings_table(
            kind,
            segment=self.labelled.typical_ids(ours),
            speaker=self.labelled.names.gather(ours),
            other_segment=other.typical_ids(theirs),
            other_speaker=other.names.gather(theirs),
            cosine=nearest.scores[theirs, ranks],
            usual_cosine=np.full(len(ours), math.tanh(neighbour.level)),
            suspicion=suspicion[theirs, ranks],
        )
