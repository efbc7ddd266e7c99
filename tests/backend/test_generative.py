import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import multivariate_normal
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import dskv
from tests import oracles

COUNTS = np.arange(300) % 7 + 1
DEV, TEST = dskv.simulate(300, COUNTS, 12, tails=5), dskv.simulate(60, 4, 12, seed=1)
VECTORS, SPEAKERS = DEV.vector.values.astype(float), DEV.speaker.values.astype(str)


def within(vectors):
    return np.cov(
        np.vstack([vectors[s == SPEAKERS] - vectors[s == SPEAKERS].mean(0) for s in set(SPEAKERS)]).T, ddof=0
    )


def changed(data, change):
    return dskv.embeddings(change(data.vector.values), speakers=data.speaker.values)


def test_steps_do_what_they_say(monkeypatch):
    monkeypatch.setattr("dskv.backend.statistics.REDUCTION_ROWS", 50)

    def after(steps):
        return dskv.train(DEV, steps).transform(DEV).vector.values

    assert np.allclose(after("center"), VECTORS - VECTORS.mean(axis=0))
    assert np.allclose(np.cov(after("whiten").T, ddof=0), np.eye(12))
    widest = np.linalg.svd(VECTORS - VECTORS.mean(axis=0), full_matrices=False).U[:, :4]
    assert np.allclose(np.abs(after([dskv.Whiten(4)])), np.abs(widest) * np.sqrt(len(VECTORS)))
    assert np.allclose(within(after("center,length-norm,wccn")), np.eye(12))
    assert np.allclose(np.linalg.norm(after("whiten,length-norm"), axis=1), 1)
    theirs = LinearDiscriminantAnalysis(n_components=5).fit_transform(VECTORS, SPEAKERS)
    assert np.allclose(oracles.cosine(*[after("center,lda:5")] * 2), oracles.cosine(theirs, theirs))


@pytest.mark.parametrize("options", [{}, {"rank": 3}, {"kaldi_conventions": True}])
def test_the_likelihood_never_falls_and_is_the_true_one(options):
    backend = dskv.train(DEV, scorer="plda", shrinkage=0, iterations=25, **options)
    history, plda = backend.history["log_likelihood"], backend.scorer
    assert np.diff(history).min() > -1e-10 and history[-1] > history[0]
    assert np.count_nonzero(plda.psi) == options.get("rank", 12)
    inverse, total = np.linalg.inv(plda.transform), 0
    for count in range(1, 8):
        covariance = np.kron(np.ones((count, count)), inverse * plda.psi @ inverse.T)
        covariance += np.kron(np.eye(count), inverse @ inverse.T)
        stacked = VECTORS[np.repeat(COUNTS, COUNTS) == count].reshape(-1, 12 * count)
        total += multivariate_normal(np.tile(plda.mean, count), covariance).logpdf(stacked).sum()
    assert history[-1] == pytest.approx(total / len(VECTORS))


def test_long_tasks_and_any_order_give_the_same_model_and_name_a_faulty_vector(monkeypatch):
    expected = dskv.train(DEV, "lda:8,length-norm", "plda", shrinkage=0).score(TEST, TEST).to_numpy()
    monkeypatch.setattr("dskv.backend.statistics.REDUCTION_ROWS", 50)
    monkeypatch.setattr("dskv.backend.statistics.MANY_SUMS", 0)
    shuffled = DEV.isel(segment=np.random.default_rng(0).permutation(len(VECTORS)))
    scores = dskv.train(shuffled, "lda:8,length-norm", "plda", shrinkage=0).score(TEST, TEST).to_numpy()
    assert np.allclose(scores, expected, atol=1e-4)
    shuffled.vector[777] = np.nan
    with pytest.raises(dskv.InputError, match=shuffled.segment.values[777]):
        dskv.train(shuffled, scorer="plda", shrinkage=0)


def test_plda_recovers_the_simulated_model():
    backend = dskv.train(dskv.simulate(8000, 4, 6, separation=5), scorer="plda", shrinkage=0)
    truth = np.exp(-3 * np.arange(6) / 6)
    assert backend.scorer.psi == pytest.approx(5 * truth / np.linalg.norm(truth), rel=0.08)


def with_rounding_noise(vectors):
    """Two more float32 dimensions: a rounded sum of others, and a constant but for its last bit."""
    constant = np.where(vectors[:, 3] > 0, np.float32(0.1), np.nextafter(np.float32(0.1), np.float32(1)))
    return np.column_stack([vectors, vectors[:, 0] + vectors[:, 1], constant])


HARMLESS = {
    "tiny": lambda x: x * np.float32(1e-5),
    "huge": lambda x: x * np.float32(1e6),
    "offset": lambda x: x.astype(float) + 1e5,
    "uneven": lambda x: x * np.logspace(-2, 2, 12),
    "one wide dimension": lambda x: x * np.float32([1e6] + [1] * 11),
    "one narrow dimension": lambda x: x * np.float32([1e-9] + [1] * 11),
    "every unit": lambda x: x * np.logspace(-9, 9, 12, dtype="f4"),
    "an offset that only float64 holds": lambda x: x.astype(float) + 1e8,
    "one dimension far from zero": lambda x: x * np.float32([1] + [1e-6] * 11) + np.float32([100] + [0] * 11),
    "rounding noise": with_rounding_noise,
    "null and wide dimensions": lambda x: with_rounding_noise(x) * np.array([1, 1, 1e6] + [1] * 10 + [1e6]),
    "constant dimensions": lambda x: np.hstack(
        [x, np.zeros((len(x), 2)), np.full((len(x), 1), 0.1)], dtype="f4"
    ),
    "duplicate dimensions": lambda x: np.hstack([x, x[:, :3], x[:, :1] + x[:, 1:2]]),
}


@pytest.mark.parametrize("steps", [None, "whiten,length-norm", "lda:8", "wccn"])
@pytest.mark.parametrize("change", HARMLESS.values(), ids=HARMLESS)
def test_plda_scores_ignore_scale_and_empty_dimensions(steps, change):
    expected = dskv.train(DEV, steps, "plda", shrinkage=0).score(TEST, TEST).to_numpy()
    test = changed(TEST, change)
    assert np.allclose(
        dskv.train(changed(DEV, change), steps, "plda", shrinkage=0).score(test, test).to_numpy(),
        expected,
        atol=2e-3,
    )


@given(st.integers(0, 10**6), st.sampled_from([3, 30]), st.sampled_from(["whiten", "wccn"]))
@settings(max_examples=20)
def test_the_rank_is_that_of_the_vectors_in_any_units(seed, speakers, step):
    data, random = dskv.simulate(speakers, 3, 12, seed=seed), np.random.default_rng(seed)
    units = 10 ** random.uniform(-4, 4, 14)
    data = changed(data, lambda x: with_rounding_noise(x) * units)
    points = dskv.train(data, step).transform(data).vector.values
    assert points.shape[1] == np.linalg.matrix_rank(points - points.mean(axis=0)) == min(3 * speakers - 1, 12)
    if step == "whiten":
        assert np.allclose(np.cov(points.T, ddof=0), np.eye(points.shape[1]), atol=1e-3)


def test_rounding_noise_stays_null_after_centring_hides_its_size():
    data = changed(DEV, with_rounding_noise)
    assert dskv.train(data, "center,length-norm,whiten").transform(data).vector.values.shape[1] == 12


def test_the_widest_directions_are_found_beside_a_far_wider_one():
    vectors = VECTORS * np.r_[1e7, np.ones(11)]
    widest = np.linalg.svd(vectors - vectors.mean(axis=0), full_matrices=False).U[:, :4]
    found = dskv.train(vectors, "whiten:4").transform(vectors).vector.values
    assert np.allclose(np.abs(found), np.abs(widest) * np.sqrt(len(vectors)), atol=1e-5)


@pytest.mark.parametrize("steps", [None, "center,whiten,length-norm", "lda:10,length-norm", "wccn"])
def test_fewer_vectors_than_dimensions(steps):
    dev, test = dskv.simulate(20, 3, 100, separation=30), dskv.simulate(40, 4, 100, seed=1, separation=30)
    result = dskv.train(dev, steps, "plda", shrinkage=0).score(test).evaluate()
    assert np.isfinite(result.cllr) and result.eer < 0.3


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (dskv.simulate(30, 1, 4), {"scorer": "plda"}, "every speaker has one vector"),
        (dskv.simulate(1, 30, 4), {"scorer": "plda"}, "one speaker"),
        (
            dskv.embeddings([[1, 2], [1, 2], [3, 1], [3, 1]], speakers=list("aabb")),
            {"scorer": "plda"},
            "all equal",
        ),
        (VECTORS, {"scorer": "plda"}, "no speaker labels, which PLDA needs"),
        (np.ones((9, 3)), {"steps": "whiten"}, "no dimension"),
        (dskv.simulate(5, 9, 12), {"steps": "lda:8"}, "1 to 4"),
        (DEV, {"steps": "whiten:13"}, "1 to 12"),
        (DEV, {"steps": "lda"}, "must be written as lda:DIMS"),
        (DEV, {"steps": "lda:many"}, "whole number"),
        (DEV, {"steps": "centre"}, "unknown step"),
        (DEV, {"scorer": "plda", "rank": 13}, "rank=13"),
        (DEV, {"neighbors": 5}, 'goes with scorer="snns"'),
        (DEV, {"scorer": "snns"}, "needs `neighbors`"),
    ],
)
def test_impossible_training_says_why(data, options, message):
    with pytest.raises(dskv.InputError, match=message):
        dskv.train(data, **options)
