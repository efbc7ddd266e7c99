"""Regularised PLDA, against a plain float64 version of its definition and against the true model."""

import functools
import logging
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import polars as pl
import pytest
from scipy.stats import multivariate_normal
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression

import dskv
from benchmarks import regularised
from dskv.backend.held_out import HeldOutTrials, draw_folds
from dskv.data.simulation import simulate_embeddings

DEV, TEST = dskv.simulate(40, 4, 20, separation=10), dskv.simulate(100, 4, 20, seed=1, separation=10)


@functools.cache
def default(seed=0):
    return dskv.train(dskv.simulate(40, 4, 20, seed=seed, separation=10), scorer="plda")


def changed(data, change):
    return dskv.embeddings(change(data["vector"].values.astype(float)), speakers=data["speaker"].values)


def plain_scores(vectors, tests, a, b, length_norm):
    """The ratio of two normal densities, for training vectors in the shape (speakers, each, dim)."""
    speakers, each, dim = vectors.shape
    means = vectors.mean(axis=1)
    within = sum(np.cov(own.T) for own in vectors) / speakers
    between, variances = np.cov(means.T), vectors.reshape(-1, dim).var(axis=0)
    mean = means.mean(axis=0)
    error = (np.diag(between) / variances).sum() / speakers
    mean *= max(0, 1 - (1 - 2 / dim) * error / (mean**2 / variances).sum())
    within = (1 - a) * within + a * np.trace(within) / dim * np.eye(dim)
    between = (
        (1 - b) * between + b * np.trace(np.linalg.solve(within, between)) / dim * within - within / each
    )
    total, tests = between + within, tests - mean
    if length_norm:
        tests *= np.sqrt(dim / np.einsum("ij,ji->i", tests, np.linalg.solve(total, tests.T)))[:, None]
    same = multivariate_normal(cov=np.block([[total, between], [between, total]]))
    alone = multivariate_normal(cov=total).logpdf(tests)
    return np.array([same.logpdf([np.r_[x, y] for y in tests]) for x in tests]) - alone - alone[:, None]


@pytest.mark.parametrize(
    ("speakers", "each", "dim", "share"),
    [(30, 4, 6, 0.5), (12, 2, 40, 0.7), (25, 3, 20, 1), (4, 5, 16, None)],
)
def test_scores_are_those_of_the_definition(speakers, each, dim, share):
    dev = dskv.simulate(speakers, each, dim, separation=20)
    tests = dskv.simulate(5, 2, dim, seed=1, separation=20)["vector"].values.astype(float)
    backend = dskv.train(dev, scorer="plda", shrinkage=share)
    chosen, plda = backend.history["shrinkage"], backend.scorer
    assert chosen["within"] == chosen["between"] == (share or 1)
    vectors = dev["vector"].values.astype(float).reshape(speakers, each, dim)
    expected = plain_scores(vectors, tests, chosen["within"], chosen["between"], chosen["length_norm"])
    found = backend.score(tests, tests.copy()).to_numpy()
    np.testing.assert_allclose(found, plda.scale * expected + plda.offset, atol=1e-3)


def test_it_is_calibrated_and_beats_the_textbook_model_and_cosine():
    result = default().score(TEST).evaluate()
    assert result.eer < dskv.train(DEV, scorer="plda", shrinkage=0).score(TEST).evaluate().eer
    assert result.eer < dskv.train(DEV, "center").score(TEST).evaluate().eer
    assert result.cllr - result.min_cllr < 0.03
    assert default().history["held_out"]["cllr"] == pytest.approx(result.cllr, abs=0.08)


def test_thousands_of_speakers_lose_nothing():
    dev, test = dskv.simulate(3000, 4, 20), dskv.simulate(400, 4, 20, seed=1)
    ours, textbook = (dskv.train(dev, scorer="plda", shrinkage=x).score(test).evaluate() for x in (None, 0))
    assert ours.eer < 1.02 * textbook.eer
    assert ours.cllr < 1.01 * textbook.cllr


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x * np.logspace(-4, 4, 20),
        lambda x: np.c_[x, np.ones((len(x), 3)), x[:, :2]] * 1e-6,
        lambda x: x + 1e4,
    ],
    ids=["units", "constant and repeated dimensions", "offset"],
)
def test_awkward_dimensions_cost_little(change):
    result = dskv.train(changed(DEV, change), scorer="plda").score(changed(TEST, change)).evaluate()
    assert result.cllr < default().score(TEST).evaluate().cllr + 0.04


def test_the_model_keeps_its_sentence_and_ignores_the_order_of_the_rows(tmp_path, caplog):
    with caplog.at_level(logging.INFO, "dskv"):
        shuffled = dskv.train(DEV.isel(segment=np.random.default_rng(0).permutation(160)), scorer="plda")
    shuffled.save(tmp_path / "m.zarr")
    opened = dskv.load(tmp_path / "m.zarr")
    assert opened.history["training"] == default().history["training"] == caplog.messages[0]
    assert "calibrated on 40 held-out speakers" in caplog.text
    np.testing.assert_allclose(opened.score(TEST).to_numpy(), default().score(TEST).to_numpy(), atol=1e-3)


def test_too_few_speakers_rank_as_cosine_and_claim_no_ratios(tmp_path, caplog):
    dskv.train(dskv.simulate(9, 5, 20), scorer="plda").save(tmp_path / "m.zarr")
    backend = dskv.load(tmp_path / "m.zarr")
    assert "spherical, and its scores are not calibrated" in caplog.text
    assert not backend.is_llr and "held_out" not in backend.history
    vectors = TEST["vector"].values[:30]
    cosines = dskv.Backend().score(vectors - backend.scorer.mean, vectors - backend.scorer.mean).to_numpy()
    scores = backend.score(vectors, vectors.copy()).to_numpy()
    assert np.corrcoef(cosines.ravel(), scores.ravel())[0, 1] == pytest.approx(1)


def test_too_few_speakers_in_mixed_units_are_standardised():
    vectors, cultivars = load_wine(return_X_y=True)
    dev, test = (dskv.embeddings(vectors[k::2], speakers=cultivars[k::2].astype(str)) for k in (0, 1))
    backend = dskv.train(dev, scorer="plda")
    assert "spherical in standardised dimensions" in backend.history["training"] and not backend.is_llr
    assert backend.score(test).evaluate().eer < 0.8 * dskv.train(dev, "center").score(test).evaluate().eer


def test_eight_speakers_can_show_a_better_model_but_not_calibrate_it():
    def with_channels(speakers, seed):
        """Three directions hold much noise and nothing of the speaker."""
        random = np.random.default_rng(seed)
        vectors = random.normal(size=(speakers, 20)).repeat(15, axis=0)
        vectors += random.normal(0, 0.5, vectors.shape)
        vectors += random.normal(0, 1, (len(vectors), 3)) @ np.random.default_rng(9).normal(size=(3, 20))
        return dskv.embeddings(vectors, speakers=np.arange(speakers).repeat(15).astype(str))

    dev, test = with_channels(8, 0), with_channels(30, 1)
    backend = dskv.train(dev, scorer="plda")
    assert "not calibrated" in backend.history["training"] and not backend.is_llr
    assert backend.score(test).evaluate().eer < 0.3 * dskv.train(dev, "center").score(test).evaluate().eer


@pytest.mark.parametrize(("steps", "dim"), [("center,lda:15,length-norm", 60), ("wccn", 60), ("whiten", 89)])
def test_steps_stay_calibrated_with_as_many_degrees_of_freedom_as_dimensions(steps, dim):
    dev, test = (dskv.simulate(n, 3, dim, seed=n, separation=20) for n in (30, 150))
    backend = dskv.train(dev, steps, "plda")
    result = backend.score(test).evaluate()
    assert result.cllr - result.min_cllr < 0.07
    assert "(a ridge) was added" in backend.history["training"]


def test_a_constant_dimension_changes_no_ranking():
    def padded(data):
        return changed(data, lambda x: np.c_[x, np.full(len(x), 1e3)])

    plain, other = (
        dskv.train(change(DEV.isel(segment=slice(20))), scorer="plda").score(change(TEST)).evaluate().eer
        for change in (lambda data: changed(data, lambda x: x), padded)
    )
    assert other == pytest.approx(plain, rel=0.05)


def test_copies_are_not_targets():
    vectors, speakers = DEV["vector"].values, DEV["speaker"].values
    doubled = dskv.embeddings(vectors.repeat(2, axis=0), speakers=speakers.repeat(2))
    assert dskv.train(doubled, scorer="plda").history["held_out"]["targets"] == 40 * 24
    near = vectors[::4].repeat(2, axis=0) + np.random.default_rng(0).normal(0, 0.003, (80, 20))
    alone = dskv.train(dskv.embeddings(near, speakers=speakers[::2]), scorer="plda")
    assert "different vectors" in alone.history["training"] and not alone.is_llr


def test_an_expected_eer_from_few_errors_is_said_to_be_unsure():
    backend = dskv.train(dskv.simulate(12, 2, 20, separation=30), scorer="plda")
    assert "12 target pairs hold too few errors" in backend.history["training"]


def test_a_calibration_on_few_speakers_is_said_to_be_rough():
    few = dskv.simulate(12, 8, 60, separation=30)
    assert "the calibration is rough" in dskv.train(few, scorer="plda").history["training"]
    assert "the calibration is rough" in dskv.adapt(few["vector"].values).history["adaptation"]
    assert "rough" not in default().history["training"]


def test_steps_are_fitted_again_without_each_fold():
    seen = []

    @dataclass(frozen=True)
    class Watched(dskv.Center):
        name: ClassVar[str] = "watched"

        def fit(self, data):
            seen.append(set(data.ids))
            return super().fit(data)

    # Every fold has too few speakers for so many dimensions, and LDA on them overfits grossly.
    dev, test = (dskv.simulate(n, 3, 60, seed=n, separation=20) for n in (20, 100))
    backend = dskv.train(dev, [Watched(), "lda:19"], "plda")
    assert [len(ids) for ids in seen] == [60] + [48] * 15
    assert not set.intersection(*seen[1:6])
    result, expected = backend.score(test).evaluate(), backend.history["held_out"]["eer"]
    assert 10 * backend.score(dev).evaluate().eer < expected == pytest.approx(result.eer, rel=0.4)
    assert result.cllr - result.min_cllr < 0.1


def test_pairs_from_one_session_are_not_targets():
    def in_pairs(data):
        """Each vector and a near copy of it make a session."""
        vectors = data["vector"].values.repeat(2, axis=0)
        vectors = vectors + np.random.default_rng(0).normal(0, 0.1, vectors.shape)
        return dskv.embeddings(vectors, speakers=data["speaker"].values.repeat(2))

    dev = in_pairs(DEV)
    naive = dskv.train(dev, scorer="plda").history["held_out"]
    aware = dskv.train(dev.assign(session=("segment", np.arange(320) // 2 % 4)), scorer="plda").history
    assert (naive["targets"], aware["held_out"]["targets"]) == (40 * 28, 40 * 24)
    assert aware["held_out"]["eer"] > naive["eer"]
    alone = dskv.train(dev.assign(session=("segment", ["same"] * 320)), scorer="plda")
    assert "two or more sessions" in alone.history["training"] and not alone.is_llr


@pytest.mark.parametrize("seed", range(4))
def test_folds_keep_speakers_apart_and_calibrate_as_scikit_learn_does(seed):
    random = np.random.default_rng(seed)
    counts = random.geometric(0.2, [15, 60, 400, 6000][seed])
    data = simulate_embeddings(len(counts), counts, 2)
    speakers = np.arange(len(counts)).repeat(counts)
    sessions = random.integers(0, 3, len(data))
    folds = draw_folds(replace(data, metadata=data.metadata.with_columns(pl.Series("session", sessions))), "")
    for fold in folds:
        assert not np.isin(speakers[fold.training], speakers[fold.held_out]).any()
        pairs = [fold.held_out[run][np.stack(np.divmod(at, run.stop - run.start))] for run, at in fold.blocks]
        first, second = np.hstack(pairs)
        assert np.array_equal(fold.is_target, speakers[first] == speakers[second])
        assert (sessions[first] != sessions[second])[fold.is_target].all()

    trials = HeldOutTrials(folds)
    assert len(trials.is_target) < 250_000
    scores = random.normal(2.0 * trials.is_target)
    outcome = trials.judge(scores)
    outside = LogisticRegression(C=1e9, class_weight="balanced").fit(scores[:, None], trials.is_target)
    # The labels are smoothed by one trial in each class.
    assert outcome.scale == pytest.approx(outside.coef_[0, 0], rel=0.01 + 8 / trials.targets)
    assert outcome.eer == pytest.approx(dskv.evaluate(scores, trials.is_target).eer, abs=0.003)


@pytest.mark.parametrize(
    "use",
    [
        *(
            lambda m, method=method: dskv.adapt(m, TEST, method)
            for method in ("kaldi", "coral+", "supervised")
        ),
        lambda model: dskv.interpolate(model, default(seed=2)),
        lambda model: dskv.interpolate(model, dskv.train(TEST, "center,length-norm", "plda")),
        lambda model: dskv.interpolate(dskv.train(TEST, "center,length-norm", "plda"), model),
        lambda model: model.with_options(plda_norm="simple"),
    ],
)
def test_other_covariances_drop_the_calibration_and_say_so(use, caplog):
    other = use(default())
    assert "dropped the PLDA's calibration" in caplog.text
    assert (other.scorer.scale, other.scorer.offset) == (1, 0)
    assert other.score(TEST).evaluate().eer < dskv.train(DEV, "center").score(TEST).evaluate().eer


def test_discriminative_training_starts_from_the_calibrated_scores():
    start = dskv.train_dt(default(), TEST, iterations=0).score(TEST).to_numpy()
    np.testing.assert_allclose(start, default().score(TEST).to_numpy(), atol=1e-3)


@pytest.mark.parametrize("steps", [None, "center,lda:10,length-norm", "center,length-norm,lda:10"])
def test_kaldi_files_and_the_printed_calibration_give_its_scores(steps, tmp_path, caplog):
    backend = dskv.train(DEV, steps, "plda")
    plda, files = backend.scorer, [tmp_path / name for name in ("mean", "transform", "plda")]
    assert f"$3 * {plda.scale!r} + {plda.offset!r}" in backend.export_kaldi(*files)
    assert "cannot hold the model's calibration" in caplog.text
    imported = dskv.import_kaldi(*files, length_norm=steps is not None, plda_norm=plda.length_norm)
    found = plda.scale * imported.score(TEST).to_numpy() + plda.offset
    np.testing.assert_allclose(found, backend.score(TEST).to_numpy(), atol=1e-2)


def test_kaldi_conventions_take_no_shrinkage():
    with pytest.raises(dskv.InputError, match="Kaldi's PLDA has no shrinkage"):
        dskv.train(DEV, scorer="plda", kaldi_conventions=True, shrinkage=0.5)


@pytest.mark.realdata
def test_few_real_speakers(real_data):
    for name, train, test, prototype in regularised.real_rows(real_data):
        if name in ("campplus, few", "ivector_mfcc, few"):
            result = dskv.train(train, scorer="plda").score(test).evaluate()
            assert result.eer < min(prototype / 100, dskv.train(train, "center").score(test).evaluate().eer)
            assert result.cllr - result.min_cllr < 0.05
