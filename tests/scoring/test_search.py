import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dskv
from dskv.kernels.best import NO_ENTRY, Pools, push_tile, scores_and_rows
from dskv.kernels.compile import uniform
from dskv.scoring.search import best_in_list
from tests import oracles


@pytest.mark.parametrize("one_set", [False, True])
def test_top_k_equals_a_stable_sort(one_set):
    random = np.random.default_rng(0)
    models, tests = (random.integers(1, 4, (count, 3)).astype(float) for count in (1500, 1100))
    scores = dskv.Backend().score(models, None if one_set else tests)
    full = dskv.Backend().score(models, models if one_set else tests).to_numpy()
    if one_set:
        np.fill_diagonal(full, -np.inf)
    order, found = np.argsort(-full.T, axis=1, kind="stable")[:, :70], scores.top_k(70).to_xarray()
    assert np.array_equal(found.model.values.astype(int), order)
    assert np.array_equal(found.score, np.take_along_axis(full.T, order, 1))


@given(st.integers(1, 200), st.integers(1, 150), st.booleans(), st.data())
def test_pools_keep_the_best_of_tiles_in_any_order(models, tests, by_row, data):
    random, k = np.random.default_rng(models), data.draw(st.integers(1, models))
    awkward = [-np.inf, -1e30, -1, -1e-44, -0.0, 0, 1e-44, 1, np.inf, np.nan]
    scores = random.choice([*awkward, *random.standard_normal(20)], (models, tests)).astype(np.float32)
    pools = Pools.empty(np.full(tests, -np.inf), k)
    for first in random.permutation(np.arange(0, models, 70)):
        tile = scores[first : first + 70]
        push_tile(uniform(tile.T if by_row else tile), first, pools, by_row)
    found, rows = scores_and_rows(
        np.sort(np.c_[pools.filled(), np.full((tests, k), NO_ENTRY)])[:, ::-1][:, :k]
    )
    order = np.argsort(-scores.T, axis=1, kind="stable")[:, :k]
    assert np.array_equal(found, np.take_along_axis(scores.T, order, 1), equal_nan=True)
    assert np.array_equal(rows, np.where(np.isnan(found), -1, order))


def test_top_k_of_a_list_keeps_to_its_trials():
    vectors = dskv.embeddings([[1, 0], [1, 1], [0, 1]], ids=list("abc"))
    key = dskv.trials(list("abbc"), list("cccb"), [0, 1, 1, 0])
    matches = dskv.Backend().score(vectors, trials=key).top_k(2)
    assert matches.to_polars().select("segment", "model").rows() == [("c", "b"), ("c", "a"), ("b", "c")]
    assert matches.rates["top_k_accuracy"] == [1, 1]


def test_identification_rates():
    pool = dskv.simulate(60, 4, 10, separation=4)
    enroll, tests = pool.isel(segment=slice(0, 160, 4)), pool.isel(segment=np.flatnonzero(np.arange(240) % 4))
    scores = oracles.cosine(enroll.vector, tests.vector).T
    right = tests.speaker.values[:, None] == enroll.speaker.values[np.argsort(-scores)[:, :3]]
    enrolled, rates = np.arange(180) < 120, dskv.Backend().score(enroll, tests).top_k(3).rates
    assert rates["top_k_accuracy"] == pytest.approx(
        [right[enrolled, :k].any(axis=1).mean() for k in (1, 2, 3)]
    )
    best = scores.max(axis=1)
    assert rates["detection_eer"] == pytest.approx(oracles.eer(best, enrolled))
    threshold = np.sort(best[~enrolled])[-7]
    assert rates["miss_at_false_positive"]["0.1"] == pytest.approx(
        1 - (right[:, 0] & (best > threshold))[enrolled].mean()
    )


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 2)), min_size=1), st.integers(1, 4), st.randoms())
def test_the_best_of_a_list_with_ties_and_repeats(trials, k, random):
    scores = {trial: random.choice([-np.inf, -0.0, 0.0, 1.0, np.inf]) for trial in trials}
    best = best_in_list(np.array([scores[trial] for trial in trials]), *np.array(trials).T, 3, k)
    for test in range(3):
        expected = sorted((-score, row) for (row, column), score in scores.items() if column == test)[:k]
        assert list(best.rows[test]) == [row for _, row in expected] + [-1] * (k - len(expected))
        assert list(-best.scores[test, : len(expected)]) == [score for score, _ in expected]
