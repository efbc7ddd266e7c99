import gc
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import subspace_angles
from scipy.special import logsumexp, softmax
from scipy.stats import norm

import dskv
from dskv.engine import workdir
from dskv.frontend import ubm, variability
from dskv.frontend.ivectors import compute_features, train_ubm
from dskv.frontend.models import Extractor, Ubm

CENTRES = 6.0 * np.array([[0, 0, 0], [1, 1, 0], [-1, 1, 1], [1, -1, -1]])
DIRECTIONS = 0.3 * np.random.default_rng(1).standard_normal((4, 3, 2))


def simulated(segments=60, frames=150, seed=0):
    random, result = np.random.default_rng(seed), {}
    for name in range(segments):
        means, count = CENTRES + DIRECTIONS @ random.standard_normal(2), frames + name
        result[f"u{name}"] = means[random.integers(4, size=count)] + random.standard_normal((count, 3))
    return result


def log_densities(model, frames):
    return np.log(model.weights) + norm.logpdf(frames[:, None], model.means, model.variances**0.5).sum(axis=2)


def posterior(model, frames):
    """An i-vector's mean and covariance, and the statistics, in float64 from the definition."""
    shares = softmax(log_densities(model.ubm, frames), axis=1)
    residuals = (frames[:, None] - model.ubm.means) / model.ubm.variances**0.5
    counts, offsets = shares.sum(axis=0), np.einsum("tc,cij,tcj->ci", shares, model.whitening, residuals)
    matrix = model.matrix.astype(np.float64)
    covariance = np.linalg.inv(np.eye(model.dim) + np.einsum("c,cdi,cdj->ij", counts, matrix, matrix))
    return covariance @ np.einsum("cdi,cd->i", matrix, offsets), covariance, counts, offsets


@pytest.mark.parametrize("components", [1, 4, 11, 70])
def test_em_likelihoods_never_fall(components):
    model = dskv.train_extractor(simulated(), components=components, dim=3, iterations=12, ubm_iterations=12)
    for history in (model.ubm.history["log_likelihood"], model.history["log_likelihood_gain"]):
        assert len(history) == 12
        # The slack is float32's rounding, once EM has converged.
        assert all(after >= before - 2e-6 * abs(before) for before, after in pairwise(history))


def test_training_recovers_the_model_that_made_the_frames():
    model = dskv.train_extractor(simulated(200), components=4, dim=2)
    order = [np.linalg.norm(model.ubm.means - centre, axis=1).argmin() for centre in CENTRES]
    np.testing.assert_allclose(model.ubm.means[order], CENTRES, atol=0.15)
    matrix = model.ubm.variances[:, :, None] ** 0.5 * np.linalg.solve(model.whitening, model.matrix)
    assert subspace_angles(matrix[order].reshape(12, 2), DIRECTIONS.reshape(12, 2)).max() < 0.1


@pytest.mark.parametrize("offset", [0, 1000])
def test_a_ubm_iteration_equals_float64_em(offset):
    segments = {name: (frames + offset).astype(np.float32) for name, frames in simulated().items()}
    before, after = (train_ubm(segments, components=6, iterations=count) for count in (2, 3))
    frames = np.concatenate(list(segments.values()), dtype=np.float64)
    densities = log_densities(before, frames)
    shares = softmax(densities, axis=1)
    counts = shares.sum(axis=0)[:, None]
    means = shares.T @ frames / counts
    assert after.history["log_likelihood"][-1] == pytest.approx(logsumexp(densities, axis=1).mean(), abs=1e-5)
    np.testing.assert_allclose(after.weights, counts[:, 0] / len(frames), rtol=1e-4)
    np.testing.assert_allclose(after.means, means, atol=1e-4)
    np.testing.assert_allclose(after.variances, shares.T @ frames**2 / counts - means**2, rtol=1e-3)


def test_a_matrix_iteration_equals_float64_em():
    segments = simulated()
    before, after = (dskv.train_extractor(segments, components=70, dim=4, iterations=n) for n in (1, 2))
    found = [posterior(before, frames) for frames in segments.values()]
    means, covariances, counts, offsets = map(np.array, zip(*found, strict=True))
    moments = covariances + means[:, :, None] * means[:, None]
    solved = np.einsum("scd,si->cdi", offsets, means) @ np.linalg.inv(np.tensordot(counts.T, moments, 1))
    np.testing.assert_allclose(after.matrix, solved @ np.linalg.cholesky(moments.mean(axis=0)), atol=1e-4)
    gain = (
        np.einsum("si,sij,sj->", means, np.linalg.inv(covariances), means)
        + np.linalg.slogdet(covariances)[1].sum()
    )
    assert after.history["log_likelihood_gain"][1] == pytest.approx(gain / 2 / counts.sum(), rel=1e-4)


def test_whitening_removes_the_correlation_within_a_component():
    frames = np.random.default_rng(0).standard_normal((20_000, 3)) @ [[1, 2, 0], [0, 1, 1], [0, 0, 3]]
    model = dskv.train_extractor(dict(enumerate(np.split(frames, 20))), components=1, dim=1, iterations=1)
    whitened = frames / model.ubm.variances**0.5 @ model.whitening[0].T
    np.testing.assert_allclose(np.cov(whitened.T), np.eye(3), atol=5e-3)


@settings(max_examples=15)
@given(st.integers(1, 140), st.integers(1, 9), st.integers(1, 30), st.integers(1, 2500))
def test_an_ivector_is_the_posterior_mean_of_a_float64_solve(components, width, dim, length):
    random, shape = np.random.default_rng([components, width]), (components, width)
    mixture = Ubm(
        random.dirichlet(np.ones(components)), random.normal(size=shape), random.uniform(0.5, 2, shape)
    )
    whitening = np.eye(width) + 0.1 * random.normal(size=(*shape, width))
    model = Extractor(mixture, whitening.astype("f4"), 0.2 * random.standard_normal((*shape, dim), "f4"))
    segments = {
        name: random.standard_normal((count, width), "f4") for name, count in (("a", length), ("b", 1))
    }
    for ours, frames in zip(dskv.extract(segments, model)["vector"].values, segments.values(), strict=True):
        expected = posterior(model, frames.astype(np.float64))[0]
        assert np.linalg.norm(ours - expected) < 1e-4 * np.linalg.norm(expected)


def test_long_recordings_are_extracted_apart_with_the_same_result(monkeypatch):
    segments = simulated(5, 500)
    model = dskv.train_extractor(segments, components=4, dim=2)
    expected, batches, solve = dskv.extract(segments, model)["vector"].values, [], variability._solve
    monkeypatch.setattr(variability, "RUN_FRAMES", 400)
    monkeypatch.setattr(variability, "_solve", lambda *a, **k: batches.append(1) or solve(*a, **k))
    np.testing.assert_allclose(dskv.extract(segments, model)["vector"].values, expected, atol=1e-5)
    assert len(batches) == 5


def test_a_component_without_frames_does_no_harm():
    trained = train_ubm(simulated(), components=4)
    means, variances = np.vstack([trained.means, [500] * 3]), np.vstack([trained.variances, [1] * 3])
    model = dskv.train_extractor(simulated(), ubm=Ubm(np.full(5, 0.2), means, variances), dim=2)
    assert np.abs(model.matrix).max() < 2
    assert np.isfinite(dskv.extract(simulated(3), model)["vector"]).all()


def _trained(features):
    model = dskv.train_extractor(features, components=66, dim=3, iterations=2, ubm_iterations=2)
    return model.ubm.means, model.matrix, dskv.extract(features, model)["vector"].values


def test_a_set_beyond_memory_gives_the_same_model_and_leaves_no_files(tmp_path, monkeypatch):
    compute_features(simulated(40, 500)).save(tmp_path / "features.zarr")
    monkeypatch.setattr(ubm, "FEWEST_GROWTH_FRAMES", 1000)
    monkeypatch.setattr(ubm, "GROWTH_FRAMES_A_COMPONENT", 50)
    expected, written, stored = _trained(tmp_path / "features.zarr"), [], workdir.WorkDir.array
    for module in (workdir, ubm):
        monkeypatch.setattr(module, "MEMORY_BYTES", 0)
    monkeypatch.setattr(variability, "BATCHES_A_SUM", 1)
    monkeypatch.setattr(workdir.WorkDir, "array", lambda *words: written.append(words[0]) or stored(*words))
    with dskv.cluster(work_dir=tmp_path / "work"):
        for ours, theirs in zip(_trained(tmp_path / "features.zarr"), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-5)
    gc.collect()
    assert written
    assert not list((tmp_path / "work").iterdir())


def test_the_work_folder_may_be_a_url(monkeypatch):
    expected = _trained(simulated(20, 500))
    monkeypatch.setattr(workdir, "MEMORY_BYTES", 0)
    with dskv.cluster(work_dir="memory://front-end"):
        for ours, theirs in zip(_trained(simulated(20, 500)), expected, strict=True):
            np.testing.assert_array_equal(ours, theirs)


def test_results_are_identical_on_one_thread_two_threads_and_two_workers(on_two_workers):
    results = []
    for place in (lambda: dskv.cluster(threads=1), lambda: dskv.cluster(threads=2), on_two_workers):
        with place():
            results.append(_trained(simulated(20, 500)))
    for other in results[1:]:
        for ours, theirs in zip(other, results[0], strict=True):
            np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    ("segments", "options", "message"),
    [
        (simulated(2), {"components": 64}, "too few for 64 components"),
        (simulated(2), {"components": 0}, "`components` must be"),
        (simulated(2), {"components": 2, "dim": 7}, "more than the 6 means"),
        (simulated(2), {"components": 8192, "dim": 1000}, "over the limit of 4 GB"),
        (simulated(2), {"compnents": 2}, "has no option 'compnents'"),
        (simulated(2), {"ubm": dskv.Backend()}, "not a model from dskv.train_ubm"),
        ({"a": np.ones((99, 2))}, {"components": 2}, "never varies"),
        ({"a": np.full((99, 2), np.nan)}, {}, "'a' holds values that are not numbers"),
        ({"a": np.ones((9, 2)), "b": np.ones((9, 3))}, {}, "'b' has the shape"),
        ({}, {}, "has no segment"),
        (["a.wav"], {}, "must be a folder"),
    ],
)
def test_bad_training_input_is_refused(segments, options, message):
    with pytest.raises(dskv.InputError, match=message):
        dskv.train_extractor(segments, **{"dim": 2, **options})
