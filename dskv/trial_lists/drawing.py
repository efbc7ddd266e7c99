"""Drawing a key from the pairs of one set of segments.

A trial is an unordered pair of two segments. It qualifies if the rule holds with either as the model. If the
rule holds both ways, the seed chooses the order, so that no pair is twice as likely as another.
"""

import contextlib
import functools
import logging
from dataclasses import dataclass, replace

import numpy as np

from dskv.caching import cached_property
from dskv.data.embeddings import Embeddings
from dskv.data.key import CLASS_TYPE, NONTARGET, TARGET
from dskv.data.pair_rules import compile_rule
from dskv.data.pair_tests import (
    AllOf,
    Equal,
    Not,
    PairTest,
    count_pairs,
    is_countable_by_joins,
)
from dskv.data.trials import TrialList
from dskv.errors import InputError, option
from dskv.trial_lists.balance import Balance, balance_of
from dskv.trial_lists.candidates import Candidates, Strata, patterns_of
from dskv.trial_lists.hardest import hardest_nontargets
from dskv.trial_lists.options import DrawingOptions
from dskv.trial_lists.sampling import Sample, TooRareError, sample_pairs
from dskv.trial_lists.shuffling import hashed

MAX_TRIALS = 100_000_000
# Before a draw of more trials than this, it is worth counting whether there are enough.
COUNT_FIRST_FROM = 1_000_000
# Up to this many segments, pairs can be counted by visiting them all.
MOST_SEGMENTS_VISITED = 10_000
# Evening out the test side costs at most this many times the visits.
MOST_THINNING = 8
OPTION_NAMES = {TARGET: "targets", NONTARGET: "nontargets"}
CLASS_WORDS = {TARGET: "target", NONTARGET: "non-target"}
# Each use of the seed has random numbers of its own.
ORDER_OF_VISITS, ORDER_OF_SIDES, THINNING = range(3)
logger = logging.getLogger("dskv")


def draw_key(segments: Embeddings, options: DrawingOptions) -> TrialList:
    """Draw a key from labelled segments, which must be in the order of their ids."""
    _, speakers = segments.speaker_codes("a trial list")
    balance = None if options.balance is None else balance_of(options.balance, segments)
    drawer = _Drawer(segments, Equal(speakers, speakers), options, balance)
    counts = {code: count for code, name in OPTION_NAMES.items() if (count := getattr(options, name))}
    for code, wanted in counts.items():
        if wanted > COUNT_FIRST_FROM:
            drawer.require_enough(code, wanted, drawer.count(code))
        if wanted > MAX_TRIALS:
            raise InputError(f"{option(OPTION_NAMES[code], wanted)} is over the limit of {MAX_TRIALS:,}")
    samples = {}
    for code, wanted in counts.items():
        if code == NONTARGET and options.hardest:
            samples[code] = drawer.hardest(wanted)
        else:
            samples[code] = drawer.draw(code, wanted)
    if balance is not None:
        logger.info("the list is balanced over %s", balance.summary)
    return _as_key(segments, samples)


@dataclass(frozen=True)
class _Drawer:
    """Draws one class of trials at a time."""

    segments: Embeddings
    same_speaker: Equal
    options: DrawingOptions
    balance: Balance | None

    @cached_property
    def rule(self) -> PairTest:
        """The ordered pairs that the rule allows."""
        return self._compiled(either_order=False)

    def _compiled(self, either_order: bool) -> PairTest:
        if self.options.pairs is None:
            return AllOf(())
        side = self.segments.ids, self.segments.metadata
        return compile_rule(self.options.pairs, *side, *side, triangle=either_order).test

    def _of_class(self, rule: PairTest, code: int) -> PairTest:
        return AllOf((self.same_speaker if code == TARGET else Not(self.same_speaker), rule))

    def count(self, code: int) -> int | None:
        """The number of pairs of a class that qualify, or None if counting them would take long."""
        test = self._of_class(self._compiled(either_order=True), code)
        if not is_countable_by_joins(test) and len(self.segments) > MOST_SEGMENTS_VISITED:
            return None
        return count_pairs(test, (len(self.segments),) * 2, triangle=True)

    def require_enough(self, code: int, wanted: int, available: int | None) -> None:
        """Refuse to draw more trials than there are."""
        if available is None or available >= wanted:
            return
        rule = "" if self.options.pairs is None else f" under {option('pairs', self.options.pairs)}"
        amount = f"only {available:,}" if available else "no"
        raise InputError(
            f"{option(OPTION_NAMES[code], wanted)} is more than there are: the {len(self.segments):,} "
            f"segments of {self.segments.origin} make {amount} {CLASS_WORDS[code]} "
            f"{'pair' if available == 1 else 'pairs'}{rule}"
        )

    def draw(self, code: int, wanted: int) -> Sample:
        """Draw the trials of one class."""
        n_segments = len(self.segments)
        strata = Strata.of_models(np.zeros(n_segments, np.int32))
        if self.balance is not None:
            strata = self.balance.strata
        candidates = Candidates(patterns_of(self._of_class(self.rule, code), n_segments), strata)
        seed = int(hashed(self.options.seed, ORDER_OF_VISITS, code)[0])
        try:
            sample = sample_pairs(candidates, self._is_in_order, wanted, seed)
        except TooRareError as error:
            self.require_enough(code, wanted, self.count(code))
            raise self._too_rare(code, wanted, error) from None
        self.require_enough(code, wanted, len(sample))
        if self.balance is None:
            return sample
        _warn_of_short_strata(self.balance, sample.shares, code)
        if code == NONTARGET and self.balance.value_sizes is not None:
            return self._with_even_tests(sample, candidates, self.balance.value_sizes, seed)
        return sample

    def _with_even_tests(
        self, sample: Sample, candidates: Candidates, sizes: np.ndarray, seed: int
    ) -> Sample:
        """Draw again, so that speakers with many segments are not the tests of most non-targets.

        Tests are passed over at random, as if no speaker had more than `kept_size` segments. That size
        doubles until every stratum can still give the share that it has in `sample`.
        """

        def accept(kept_size: float, models: np.ndarray, tests: np.ndarray) -> np.ndarray:
            chances = hashed(self.options.seed, THINNING, models, tests) / 2.0**64
            return self._is_in_order(models, tests) & (chances < kept_size / sizes[tests])

        mean_size = len(sizes) / (1 / sizes).sum()
        kept_size = max(sizes.min(), mean_size / MOST_THINNING)
        while kept_size < sizes.max():
            with contextlib.suppress(TooRareError):
                thinned = sample_pairs(candidates, functools.partial(accept, kept_size), len(sample), seed)
                if np.array_equal(thinned.shares, sample.shares):
                    return thinned
            kept_size *= 2
        return sample

    def _is_in_order(self, models: np.ndarray, tests: np.ndarray) -> np.ndarray:
        """Whether each pair qualifies, and this is the one order in which it may be listed."""
        low, high = np.minimum(models, tests), np.maximum(models, tests)
        is_low_first = hashed(self.options.seed, ORDER_OF_SIDES, low, high) % np.uint64(2) == 0
        is_chosen = is_low_first == (models < tests)
        return self.rule.passes(models, tests) & (is_chosen | ~self.rule.passes(tests, models))

    def hardest(self, wanted: int) -> Sample:
        """The non-targets that score highest, each in the order in which it may be listed."""
        self.require_enough(NONTARGET, wanted, self.count(NONTARGET))
        sample = hardest_nontargets(self.segments, self.options.model, self.options.pairs, wanted)
        self.require_enough(NONTARGET, wanted, len(sample))
        models, tests = sample.models, sample.tests
        is_right = self._is_in_order(models, tests)
        return replace(
            sample, models=np.where(is_right, models, tests), tests=np.where(is_right, tests, models)
        )

    def _too_rare(self, code: int, wanted: int, error: TooRareError) -> InputError:
        estimate = f", so there are about {error.estimate:,} in all" if error.accepted else ""
        return InputError(
            f"{option(OPTION_NAMES[code], wanted)} would take too long to find: {error.accepted:,} of the "
            f"{error.visited:,} {CLASS_WORDS[code]} pairs that were tried at random qualify{estimate}. Ask "
            f"for fewer, narrow the segments with {option('where')}, or write {option('pairs')} with same.X "
            "and conditions on one side, which need no search"
        )


def _warn_of_short_strata(balance: Balance, shares: np.ndarray, code: int) -> None:
    short = np.flatnonzero(shares < shares.max() - 1)
    if len(short):
        least = int(short[shares[short].argmin()])
        logger.warning(
            "%s of the %s groups %s too few %s pairs for an equal share: %s has %s, and the fullest have %s",
            f"{len(short):,}",
            f"{len(shares):,}",
            "has" if len(short) == 1 else "have",
            CLASS_WORDS[code],
            balance.names[least],
            f"{shares[least]:,}",
            f"{shares.max():,}",
        )


def _as_key(segments: Embeddings, samples: dict[int, Sample]) -> TrialList:
    """The samples of all classes as one list, sorted by id so that its order shows no label."""
    models = np.concatenate([sample.models for sample in samples.values()])
    tests = np.concatenate([sample.tests for sample in samples.values()])
    classes = np.concatenate([np.full(len(sample), code, CLASS_TYPE) for code, sample in samples.items()])
    order = np.argsort(models.astype(np.int64) * len(segments) + tests)
    key = TrialList(segments.ids, segments.ids, models, tests, classes, origin="the drawn list").take(order)
    return key.without_unused_ids()
