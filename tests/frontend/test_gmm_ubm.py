from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.special import logsumexp, softmax

import dskv
from dskv.engine import workdir
from dskv.frontend import gmm_ubm
from dskv.frontend.gmm_scoring import score_gmm
from dskv.frontend.information import mutual_information
from dskv.frontend.ivectors import compute_features, train_ubm
from tests.frontend.test_training import log_densities, simulated
from tests.frontend.voices import write_corpus

SEGMENTS = simulated(7, 60, seed=3)
MODELS = {"a": ["u3", "u0"], "b": ["u1"], "c": ["u0", "u2", "u6"]}


@pytest.fixture(scope="module")
def ubm():
    return train_ubm(simulated(), components=8)


def adapted(ubm, frames, relevance=16):
    shares = softmax(log_densities(ubm, frames), axis=1)
    counts = shares.sum(axis=0)[:, None]
    return replace(ubm, means=(shares.T @ frames + relevance * ubm.means) / (counts + relevance))


def ratio(model, ubm, frames, top=5):
    best = np.argsort(-log_densities(ubm, frames), axis=1)[:, :top]
    own, other = (np.take_along_axis(log_densities(each, frames), best, 1) for each in (model, ubm))
    return np.mean(logsumexp(own, axis=1) - logsumexp(other, axis=1))


@pytest.mark.parametrize(("top", "relevance"), [(1, 16), (5, 16), (99, 3)])
def test_scores_equal_the_float64_definition(ubm, top, relevance):
    tests = simulated(4, 30, seed=4)
    scores = score_gmm(SEGMENTS, tests, model=ubm, enroll_map=MODELS, top_components=top, relevance=relevance)
    models = [adapted(ubm, np.concatenate([SEGMENTS[i] for i in ids]), relevance) for ids in MODELS.values()]
    expected = [[ratio(model, ubm, frames, top) for frames in tests.values()] for model in models]
    np.testing.assert_allclose(scores.to_numpy(), expected, atol=1e-5)


def test_t_norm_leaves_a_test_out_of_its_own_cohort(ubm):
    raw = score_gmm(SEGMENTS, SEGMENTS, model=ubm).to_numpy().astype(float)
    others = np.where(np.eye(7), np.nan, raw)
    expected = (raw - np.nanmean(others, axis=0)) / np.nanstd(others, axis=0)
    np.testing.assert_allclose(
        score_gmm(SEGMENTS, SEGMENTS, model=ubm, cohort=SEGMENTS).to_numpy(), expected, atol=1e-4
    )


def test_a_trial_has_one_score_in_a_grid_a_triangle_a_list_and_a_store(ubm, tmp_path, monkeypatch):
    grid = score_gmm(SEGMENTS, SEGMENTS, model=ubm).to_numpy()
    monkeypatch.setattr(workdir, "MEMORY_BYTES", 0)
    score_gmm(SEGMENTS, model=ubm).save(tmp_path / "scores.zarr")
    triangle = dskv.read_scores(tmp_path / "scores.zarr").to_numpy()
    np.testing.assert_array_equal(triangle, np.where(np.tri(7), np.nan, grid))
    rows, columns = np.random.default_rng(0).integers(6, size=(2, 15))
    trials = dskv.trials([f"u{row}" for row in rows], [f"u{column}" for column in columns])
    np.testing.assert_array_equal(
        score_gmm(SEGMENTS, model=ubm, trials=trials).to_numpy(), grid[rows, columns]
    )


@pytest.mark.parametrize("streams", [1, 2])
def test_a_pair_rule_reads_the_metadata_of_the_recordings(ubm, streams):
    calls = np.arange(7) // 2
    table = pl.DataFrame({"segment": list(SEGMENTS), "call": calls})
    options = {"model": [ubm] * streams, "kl_weight": 1 if streams > 1 else None}
    ruled = score_gmm(SEGMENTS, SEGMENTS, metadata=table, pairs="not same.call", **options)
    whole = score_gmm(SEGMENTS, SEGMENTS, **options).to_numpy()
    np.testing.assert_array_equal(ruled.to_numpy(), np.where(calls[:, None] == calls, np.nan, whole))


def test_each_model_takes_the_stream_with_the_largest_divergence(ubm):
    ubms = [ubm, train_ubm(simulated(seed=9), components=8)]
    switched = score_gmm(SEGMENTS, SEGMENTS, model=ubms, kl_weight=1)
    divergences = [
        [m.weights @ ((adapted(m, f).means - m.means) ** 2 / m.variances).sum(axis=1) / 2 for m in ubms]
        for f in SEGMENTS.values()
    ]
    table, choices = switched.choices, np.argmax(divergences, axis=1)
    np.testing.assert_allclose(table["features1_divergence", "features2_divergence"], divergences, rtol=1e-4)
    assert table["stream"].to_list() == [f"features{choice + 1}" for choice in choices]
    assert set(choices) == {0, 1}
    expected = np.array([score_gmm(SEGMENTS, SEGMENTS, model=m).to_numpy() for m in ubms])[choices, range(7)]
    np.testing.assert_array_equal(switched.to_numpy(), expected)
    listed = switched.select(dskv.trials(list(SEGMENTS), ["u2"] * 7))
    np.testing.assert_array_equal(listed.to_numpy(), expected[:, 2])


def test_a_stream_does_not_win_by_its_number_of_features(tmp_path):
    write_corpus(tmp_path, range(2), 1)
    ubms = [train_ubm(tmp_path, components=2, deltas=deltas) for deltas in (0, 2)]
    mixed, *alone = (
        score_gmm(tmp_path, model=models, kl_weight=1).choices.to_numpy()[:, 2::2].astype(float)
        for models in (ubms, [ubms[0]] * 2, [ubms[1]] * 2)
    )
    # The streams have 20 and 60 features.
    np.testing.assert_allclose(mixed, np.c_[alone[0][:, 0] * 40 / 20, alone[1][:, 0] * 40 / 60])


def test_mutual_information_spans_nothing_to_the_entropy():
    random = np.random.default_rng(0)
    labels = np.repeat(np.arange(16), 500)
    first, second = (np.eye(16)[labels] @ random.normal(size=(16, dim)) for dim in (3, 20))
    assert mutual_information(first, second) == pytest.approx(np.log(16))
    assert mutual_information(first, random.permutation(second)) < 0.03


def test_information_prefers_the_features_that_keep_the_spectrum(tmp_path, on_two_workers):
    audio = write_corpus(tmp_path, range(3)) / "wav.scp"
    poor = {"features": "plp", "cepstra": 1, "energy": False, "deltas": 0, "low_hz": 3500, "bands": 4}
    ubms = [train_ubm(audio, components=2, **poor), train_ubm(audio, components=2)]
    options = {"model": ubms, "utt2spk": tmp_path / "utt2spk", "enroll_speakers": True, "cohort": audio}
    switched = score_gmm(audio, audio, kl_weight=0, **options)
    assert switched.choices["stream"].to_list() == ["mfcc"] * 3
    with on_two_workers():
        np.testing.assert_array_equal(
            score_gmm(audio, audio, kl_weight=0, **options).to_numpy(), switched.to_numpy()
        )
    with pytest.raises(dskv.InputError, match="holds no spectra"):
        score_gmm(compute_features(audio), model=[ubms[1]] * 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"relevance": 0}, "`relevance` must be"),
        ({"kl_weight": 0.3}, "`kl_weight` is for switching"),
        ({"cohort": simulated(2)}, "at least 3"),
        ({"enroll_map": {"a": ["u77"]}}, "'u77' is not in"),
        ({"enroll_speakers": True}, "pass `utt2spk`"),
        ({"test": {"a": np.ones((5, 4))}}, "has 4 features a frame"),
        ({"test": {"a": "a.wav"}}, "features made elsewhere"),
        ({}, "limit of 40 trials"),
    ],
)
def test_bad_input_is_refused(ubm, monkeypatch, options, message):
    monkeypatch.setattr(gmm_ubm, "MAX_GRID_TRIALS", 40)
    with pytest.raises(dskv.InputError, match=message):
        score_gmm(SEGMENTS, model=ubm, **options).to_numpy()


def test_a_model_is_not_measured_on_its_own_recordings(ubm):
    speakers = {name: "ab"[place % 2] for place, name in enumerate(SEGMENTS)}
    options = {"model": ubm, "enroll_map": {"a": ["u0", "u2"], "b": ["u1"]}, "utt2spk": speakers}
    result = score_gmm(SEGMENTS, **options).evaluate()
    assert (result.n_target, result.n_nontarget) == (7 - 3, 7)
    others = {name: frames[1:] for name, frames in SEGMENTS.items()}
    assert score_gmm(SEGMENTS, others, **options).evaluate().n_target == 7
