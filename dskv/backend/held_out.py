"""Trials among held-out speakers, and what their scores say of a model."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from dskv.backend.optimisers import newton
from dskv.backend.training_data import transformed_vectors
from dskv.data.embeddings import Embeddings

FOLDS = 5
# With fewer speakers that have a target pair, a fold would have no non-targets.
FEWEST_SPEAKERS = 2 * FOLDS
# So many make three folds, which can show a much better model but cannot calibrate it.
FEWEST_TO_CHOOSE = 6
# Folds are drawn until so many speakers have been held out. A small set is split several times over.
ENOUGH_SPEAKERS = 250
MOST_SPLITS = 3
# Beyond this many dimensions, each fold's eigenproblems cost too much for a second split.
MOST_DIMS_TO_REPEAT = 512
MOST_SPEAKERS_IN_FOLD = 2000
# About so many vectors are scored in all the folds together, though each speaker may give at least four.
SCORED_VECTORS = 6000
VECTORS_OF_A_SPEAKER = (4, 32)
# Pairs are taken within blocks of about this many vectors, so their cost is linear in the vectors.
BLOCK_VECTORS = 400
NONTARGETS = 150_000
# Two vectors are copies if their mean squared difference, in each dimension's deviations, is under this.
COPY_DISTANCE = 1e-4
BINS = 1024
# Bins are even in the inverse hyperbolic sine of a score. A standardised score is seldom as large as this.
LARGEST_SCORE = 200.0
# The sampled trials are too few to calibrate at a threshold beyond this.
FURTHEST_THRESHOLD = 5.0


@dataclass(frozen=True)
class Fold:
    """One split of the speakers.

    Attributes
    ----------
    training, held_out
        The rows to fit on, and the sample of the other speakers' rows that is scored.
    blocks
        Runs of `held_out`, each with the places of its trials in the flattened matrix of the run's scores.
    speakers, is_target
        The two speakers and the class of each trial, block after block.
    """

    training: np.ndarray
    held_out: np.ndarray
    blocks: list[tuple[slice, np.ndarray]]
    speakers: np.ndarray
    is_target: np.ndarray

    def scores(self, vectors: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """Return each trial's dot product plus its two terms, given those of the `held_out` rows."""
        parts = []
        for run, places in self.blocks:
            scores = vectors[run] @ vectors[run].T
            scores += terms[run]
            scores += terms[run, None]
            parts.append(scores.take(places))
        return np.concatenate(parts)


def draw_folds(embeddings: Embeddings, purpose: str, fewest: int = FEWEST_SPEAKERS) -> list[Fold]:
    """Return seeded folds of speakers, which do not depend on the order of the rows, or none for too few.

    Copies, and two vectors of one `session` if the metadata has that column, are never a target trial. It
    takes `fewest` speakers that have a target trial.
    """
    speakers = embeddings.speakers(purpose).cast(pl.String).rank("dense").to_numpy().astype(np.int64) - 1
    sessions = session_numbers(embeddings, speakers)
    first_of_session = np.unique(sessions, return_index=True)[1]
    eligible = np.flatnonzero(np.bincount(speakers[first_of_session]) > 1)
    if len(eligible) < fewest:
        return []

    random = np.random.default_rng(0)
    groups: list[np.ndarray] = []
    splits = MOST_SPLITS if embeddings.dim <= MOST_DIMS_TO_REPEAT else 1
    parts = min(FOLDS, len(eligible) // 2)
    while len(groups) < parts * splits and sum(map(len, groups)) < ENOUGH_SPEAKERS:
        groups += np.array_split(random.permutation(eligible), parts)
    groups = groups[: max(1, round(MOST_SPEAKERS_IN_FOLD / 2 / len(groups[0])))]
    groups = [group[:MOST_SPEAKERS_IN_FOLD] for group in groups]
    each = int(np.clip(SCORED_VECTORS // sum(map(len, groups)), *VECTORS_OF_A_SPEAKER))

    folds = []
    for group in groups:
        is_held_out = np.isin(speakers, group)
        rows = np.flatnonzero(is_held_out)
        rows = rows[embeddings.ids.gather(rows).arg_sort().to_numpy()]
        rows = _sample(random.permutation(rows), speakers, sessions, each)
        # The order of the group is random, so neighbours in a block are not neighbours in the alphabet.
        places = np.argsort(group)[np.searchsorted(np.sort(group), speakers[rows])]
        rows = rows[np.argsort(places, kind="stable")]
        sample = embeddings.take(rows)
        vectors = transformed_vectors(sample.vectors, (), sample.ids, sample.origin)
        trials = _trials(vectors, speakers[rows], sessions[rows], NONTARGETS // len(groups), random)
        folds.append(Fold(np.flatnonzero(~is_held_out), rows, *trials))
    with_targets = np.unique(np.concatenate([fold.speakers[0, fold.is_target] for fold in folds]))
    return folds if len(with_targets) >= fewest else []


def has_sessions(embeddings: Embeddings) -> bool:
    """Return whether the metadata gives the session of any vector."""
    return "session" in embeddings.metadata.columns and embeddings.metadata["session"].count() > 0


def session_numbers(embeddings: Embeddings, speakers: np.ndarray) -> np.ndarray:
    """Number the sessions, each of one speaker. A vector of no known session has one of its own."""
    own = np.arange(len(embeddings))
    if not has_sessions(embeddings):
        return own
    names = embeddings.metadata["session"].cast(pl.String).replace("", None)
    known = names.rank("dense").fill_null(0).to_numpy().astype(np.int64)
    return np.where(known > 0, len(own) * (speakers + 1) + known - 1, own)


def _sample(rows: np.ndarray, speakers: np.ndarray, sessions: np.ndarray, each: int) -> np.ndarray:
    """Keep the first `each` rows of a speaker, but take one from every session before a second from any."""
    rows = rows[np.argsort(_earlier_equals(sessions[rows]), kind="stable")]
    return rows[_earlier_equals(speakers[rows]) < each]


def _earlier_equals(values: np.ndarray) -> np.ndarray:
    """How many times each value has occurred before."""
    order = np.argsort(values, kind="stable")
    counts = np.empty(len(values), np.int64)
    counts[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return counts


def _trials(
    vectors: np.ndarray,
    speakers: np.ndarray,
    sessions: np.ndarray,
    nontargets: int,
    random: np.random.Generator,
) -> tuple[list[tuple[slice, np.ndarray]], np.ndarray, np.ndarray]:
    """Take every target and some non-targets from each block. A speaker's rows must be consecutive."""
    starts = np.flatnonzero(np.diff(speakers, prepend=-1))
    edges = [int(part[0]) for part in np.array_split(starts, math.ceil(len(speakers) / BLOCK_VECTORS))]
    points = vectors - vectors.mean(axis=0, dtype=np.float64)
    deviations = points.std(axis=0)
    points = points[:, deviations > 0] / deviations[deviations > 0]
    squares = np.square(points).sum(axis=1)
    blocks, pairs = [], []
    for start, stop in zip(edges, [*edges[1:], len(speakers)], strict=True):
        who, when = speakers[start:stop], sessions[start:stop]
        is_same = who[:, None] == who
        run = slice(start, stop)
        distances = squares[run, None] + squares[run] - 2 * points[run] @ points[run].T
        is_different = (when[:, None] != when) & (distances > COPY_DISTANCE * points.shape[1])
        targets = np.flatnonzero(np.triu(is_same & is_different))
        others = random.permutation(np.flatnonzero(np.triu(~is_same)))[: nontargets // len(edges)]
        places = np.sort(np.concatenate([targets, others]))
        blocks.append((run, places))
        pairs.append(who[np.stack(np.divmod(places, len(who)))])
    both = np.hstack(pairs)
    return blocks, both, both[0] == both[1]


@dataclass(frozen=True)
class HeldOutOutcome:
    """How one model's held-out scores fare, after the best `scale` and `offset`.

    `loss` is a slightly smoothed `cllr`, and `speaker_losses` are each speaker's part in its uncertainty.
    """

    scale: float
    offset: float
    eer: float
    cllr: float
    loss: float
    speaker_losses: np.ndarray

    def lead_over(self, other: "HeldOutOutcome") -> float:
        """Return by how many standard errors its loss is lower than the other's, on the same trials."""
        error = np.linalg.norm(self.speaker_losses - other.speaker_losses)
        return float((other.loss - self.loss) / max(error, np.finfo(float).tiny))


class HeldOutTrials:
    """The trials of some folds, pooled. Targets and non-targets weigh the same in total.

    Only the calibration and its loss weigh them otherwise, by the prior whose Bayes threshold is `threshold`.
    """

    def __init__(self, folds: list[Fold], threshold: float = 0.0) -> None:
        self.threshold = float(np.clip(threshold, -FURTHEST_THRESHOLD, FURTHEST_THRESHOLD))
        self.is_target = np.concatenate([fold.is_target for fold in folds])
        pairs = np.hstack([fold.speakers for fold in folds])
        present, codes = np.unique(pairs, return_inverse=True)
        self.speakers = len(present)
        self.target_speakers = len(np.unique(pairs[0, self.is_target]))
        self.first, self.second = codes.reshape(pairs.shape)
        # Repeated splits hold the same targets again, which is no new evidence.
        repeats = sum(len(np.unique(fold.speakers)) for fold in folds) / self.speakers
        self.targets = round(np.count_nonzero(self.is_target) / repeats)
        self.nontargets = int(np.count_nonzero(~self.is_target))
        self.weights = np.where(self.is_target, 0.5 / np.count_nonzero(self.is_target), 0.5 / self.nontargets)
        self.target_shares = self._by_speaker(self.is_target * self.weights * 2)
        self.nontarget_shares = self._by_speaker(~self.is_target * self.weights * 2)

    def judge(self, scores: np.ndarray) -> HeldOutOutcome:
        """Calibrate the trials' scores, whose non-targets have a spread of about 1, and measure them."""
        reach = math.asinh(LARGEST_SCORE)
        bins = np.clip((np.arcsinh(scores) / reach + 1) * (BINS / 2), 0, BINS - 1).astype(np.intp)
        centres = np.sinh(((np.arange(BINS) + 0.5) / (BINS / 2) - 1) * reach)
        cells = bins + BINS * self.is_target
        nontargets, targets = np.bincount(cells, self.weights, 2 * BINS).reshape(2, BINS)

        prior = 1 / (1 + math.exp(self.threshold))
        same, different = 2 * prior * targets, 2 * (1 - prior) * nontargets
        # As in Platt's scaling, labels are a little uncertain, so the scale is finite even with no errors.
        flipped = same / (self.targets + 2) - different / (self.nontargets + 2)
        scale, offset, loss = _calibrate(centres, same - flipped, different + flipped)
        offset += self.threshold
        loss /= -prior * math.log2(prior) - (1 - prior) * math.log2(1 - prior)
        ratios = scale * centres + offset
        costs = np.logaddexp(0, [ratios, -ratios]) / math.log(2)
        false_cost, miss_cost = costs[0] @ nontargets, costs[1] @ targets
        speaker_losses = self._by_speaker(costs.take(cells) * self.weights)
        speaker_losses -= miss_cost * self.target_shares + false_cost * self.nontarget_shares

        misses, rejected = 2 * np.cumsum(np.r_[0, targets]), 2 * np.cumsum(np.r_[0, nontargets])
        eer = float(np.interp(1, misses + rejected, misses))
        return HeldOutOutcome(scale, offset, eer, float(false_cost + miss_cost), loss, speaker_losses)

    def _by_speaker(self, values: np.ndarray) -> np.ndarray:
        """Sum the values of the trials that each speaker is in."""
        as_first = np.bincount(self.first, values, self.speakers)
        return as_first + np.bincount(self.second, values * ~self.is_target, self.speakers)


def _calibrate(scores: np.ndarray, targets: np.ndarray, nontargets: np.ndarray) -> tuple[float, float, float]:
    """The scale and offset of a logistic regression on weighted scores, and its loss in bits."""
    is_used = targets + nontargets > 0
    features = np.column_stack([scores, np.ones(len(scores))])[is_used]
    targets, nontargets = targets[is_used], nontargets[is_used]

    def objective(parameters: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        ratios = features @ parameters
        miss_costs = np.logaddexp(0, -ratios)
        posteriors = np.exp(-miss_costs)
        weights = targets + nontargets
        gradient = (weights * posteriors - targets) @ features
        hessian = features.T * (weights * posteriors * (1 - posteriors)) @ features
        return float(weights @ miss_costs + nontargets @ ratios), gradient, hessian

    (scale, offset), loss, _ = newton(objective, np.zeros(2), steps=50, tolerance=1e-8)
    return float(scale), float(offset), loss / math.log(2)
