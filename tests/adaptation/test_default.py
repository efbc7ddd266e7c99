from dataclasses import replace

import numpy as np
import pytest

import dskv
from dskv.adaptation.methods import default as default_adaptation


@pytest.mark.parametrize("count", [1, 4])
def test_it_gains_on_a_shift_without_labels(plda, domain, costs, count):
    adapted = dskv.adapt(plda, domain(60, 8)["vector"].values)
    assert adapted.history["adapted"]
    assert np.less(costs(adapted, count=count), np.multiply(0.6, costs(plda, count=count))).all()


@pytest.mark.parametrize("shift", [0, 1.5])
@pytest.mark.parametrize(("speakers", "each"), [(60, 8), (500, 1), (250, 2), (1, 400), (3, 100), (5, 4)])
def test_it_does_no_harm(plda, domain, costs, speakers, each, shift):
    adapted = dskv.adapt(plda, domain(speakers, each, shift=shift))
    for count in (1, 4):
        assert np.subtract(costs(adapted, shift, count), costs(plda, shift, count)).max() <= 0.02
    assert adapted.history["adapted"] == (adapted.scorer is not plda.scorer)


def with_a_crowd(draw, count, seed, shift):
    """Sixty ordinary speakers, and one with `count` vectors."""
    return np.vstack([draw(*size, shift)["vector"].values for size in ((60, 6, 1), (1, count, seed))])


@pytest.mark.parametrize(("count", "seed"), [(400, 2), (400, 3), (1500, 2)])
def test_a_speaker_with_most_of_the_vectors_is_no_shift(domain, count, seed):
    start = dskv.train(domain(300, 6, seed=0, shift=0), scorer="plda", shrinkage=0)
    assert not dskv.adapt(start, with_a_crowd(domain, count, seed, 0)).history["adapted"]


def test_a_speaker_with_half_of_the_vectors_takes_none_of_the_gain(plda, domain, costs):
    crowded, plain = (
        dskv.adapt(plda, data) for data in (with_a_crowd(domain, 400, 4, 2), domain(60, 6, 1, 2))
    )
    assert "set aside" in crowded.history["adaptation"] and plain.history["adapted"]
    np.testing.assert_allclose(costs(crowded, 2), costs(plain, 2), atol=0.03)


def test_a_speaker_with_half_of_the_vectors_is_no_gross_shift(monkeypatch):
    """Here the vectors are too weak to cluster, and the model accepts a quarter of all pairs."""
    monkeypatch.setattr(default_adaptation, "MOST_THINNINGS", 0)
    monkeypatch.setattr(default_adaptation, "LEAST_CLUSTERED", 2)
    monkeypatch.setattr(default_adaptation, "LEAST_SPREAD", 0)

    def draw(speakers, each, seed, shift=0):
        return dskv.simulate(speakers, each, 60, seed=seed, separation=8, shift=shift)

    start, vectors = dskv.train(draw(300, 6, 0), scorer="plda", shrinkage=0), with_a_crowd(draw, 500, 2, 0)
    assert not dskv.adapt(start, vectors).history["adapted"]
    monkeypatch.setattr(default_adaptation, "CROWD_SHARE", 1)
    monkeypatch.setattr(default_adaptation, "MANY_CLUSTERS", 0)
    assert dskv.adapt(start, vectors).history["adapted"]


@pytest.mark.parametrize("each", [1, 3])
def test_a_large_weakly_clustered_set_gives_most_of_kaldis_gain(each):
    old, new, test = (
        dskv.simulate(speakers, count, 60, seed=seed, separation=7, shift=1.5 * bool(seed))
        for seed, (speakers, count) in enumerate([(400, 6), (1500 // each, each), (80, 6)])
    )
    start = dskv.train(old, scorer="plda", shrinkage=0)
    before, kaldi, ours = (
        model.score(test).evaluate(cost="sre08").act_dcf
        for model in (start, dskv.adapt(start, new, "kaldi"), dskv.adapt(start, new))
    )
    assert before - ours > 0.85 * (before - kaldi) > 0.3


def test_from_no_model_it_calibrates_and_beats_centred_cosine(domain):
    vectors, test = domain(60, 8, shift=0.5)["vector"].values, domain(80, 6, seed=9, shift=0.5)
    model = dskv.adapt(vectors)
    result = model.score(test).evaluate()
    assert result.eer <= dskv.score(test, train=vectors, steps="center").evaluate().eer
    assert result.cllr - result.min_cllr < 0.05
    assert dskv.adapt(None, vectors).scorer.offset == model.scorer.offset


def test_cosine_is_only_centred_on_single_vectors_and_kept_on_few_speakers(domain):
    singles = domain(300, 1)["vector"].values
    centred = dskv.adapt(singles)
    assert not centred.is_llr and "not calibrated" in centred.history["adaptation"]
    np.testing.assert_allclose(
        centred.transform(singles).vector.values, singles - singles.mean(axis=0), atol=1e-4
    )
    assert not dskv.adapt(singles - 0.9 * singles.mean(axis=0)).history["adapted"]
    assert not dskv.adapt(domain(5, 30)).history["adapted"]


@pytest.mark.parametrize("kind", ["snns", "normalised", "dt", "calibrated"])
def test_it_takes_any_back_end(plda, domain, costs, kind):
    old, cosine = domain(60, 4, seed=5, shift=0), dskv.Backend()
    start = {
        "snns": lambda: dskv.train(old, "center", "snns", neighbors=20),
        "normalised": lambda: plda.with_norm("s", old),
        "dt": lambda: dskv.train_dt(plda, old),
        "calibrated": lambda: cosine.with_calibration(dskv.calibrate(cosine.score(old))).with_threshold(1),
    }[kind]()
    adapted = dskv.adapt(start, domain(60, 8))
    assert (adapted.normalisation, adapted.calibration, adapted.threshold) == (None, None, None)
    assert np.less(costs(adapted), np.multiply(0.75, costs(plda))).all()


def test_clusters_that_are_single_sessions_calibrate_nothing(domain):
    data = dskv.simulate(30, 6, 60, separation=40)
    assert dskv.adapt(data).is_llr
    assert not dskv.adapt(data.assign_coords(session=("segment", data["speaker"].values))).is_llr


def test_a_gross_shift_needs_no_clusters(plda, domain, costs):
    adapted = dskv.adapt(plda, domain(500, 1, shift=3))
    assert "no clusters" in adapted.history["adaptation"]
    assert costs(adapted, 3)[0] < 1 < 2 < costs(plda, 3)[0]


def test_order_copies_and_workers_change_nothing(plda, domain, on_two_workers):
    vectors = domain(60, 8)["vector"].values
    expected = dskv.adapt(plda, vectors).scorer
    with on_two_workers():
        found = dskv.adapt(plda, np.vstack([vectors[::-1], vectors[:100]])).scorer
    assert np.array_equal(found.transform, expected.transform) and found.offset == expected.offset


def test_the_units_of_each_dimension_take_none_of_the_gain(domain):
    def cost(units):
        old, new, test = (
            data.assign(vector=data["vector"] * units)
            for data in (domain(200, 6, 0, 0), domain(60, 8, shift=2.5), domain(80, 6, 9, 2.5))
        )
        adapted = dskv.adapt(dskv.train(old, scorer="plda", shrinkage=0), new)
        assert adapted.history["adapted"]
        return adapted.score(test).evaluate(cost="sre08").act_dcf

    assert cost(np.logspace(-2, 2, 24)) == pytest.approx(cost(np.ones(24)), abs=0.02)


@pytest.mark.parametrize("count", [1, 3])
def test_the_scale_and_offset_apply_at_any_count_and_are_saved(plda, domain, tmp_path, count):
    data, scorer = domain(5, 4), replace(plda.scorer, scale=0.5, offset=-2.0)
    replace(plda, scorer=scorer).save(tmp_path / "scaled.zarr")
    models = {"m": list(data["segment"].values[:count])} if count > 1 else None
    scaled, plain = (
        each.score(data, data, enroll_map=models).to_numpy()
        for each in (dskv.load(tmp_path / "scaled.zarr"), plda)
    )
    np.testing.assert_allclose(scaled, 0.5 * plain - 2, atol=1e-4)


@pytest.mark.realdata
@pytest.mark.parametrize("method", ["default", "mean-shift"])
def test_an_imported_kaldi_model_gains_with_several_enrolment_vectors(real_data, method):
    folder = real_data / "kaldi-reference"
    start = dskv.import_kaldi(
        mean=folder / "mean.vec", transform=folder / "transform.mat", plda=folder / "plda"
    )
    trials = {"enroll_map": folder / "enroll.spk2utt", "trials": folder / "trials"}
    before, after = (
        backend.score(folder / "enroll.ark", folder / "test.ark", **trials).evaluate(cost="sre08")
        for backend in (start, dskv.adapt(start, folder / "indomain.ark", method))
    )
    assert after.act_dcf < before.act_dcf / 2 and after.cllr < before.cllr - 0.2


@pytest.mark.parametrize(
    "training",
    [{"steps": "center,lda:20,length-norm"}, {"scorer": "plda", "shrinkage": 0}],
    ids=["lda", "plda"],
)
def test_a_model_that_overfits_is_passed_over(training):
    small, pool, test = (
        dskv.simulate(speakers, each, 60, seed=each, separation=20)
        for speakers, each in ((30, 3), (25, 8), (100, 4))
    )
    adapted = dskv.adapt(dskv.train(small, **training), pool["vector"].values)
    assert "so it is not used" in adapted.history["adaptation"]
    result = adapted.score(test).evaluate()
    assert result.eer <= 1.1 * dskv.train(pool, "center").score(test).evaluate().eer + 0.001
    assert result.cllr - result.min_cllr < 0.05


def test_a_small_set_must_show_a_larger_gain(plda, domain, monkeypatch):
    monkeypatch.setattr(default_adaptation, "_held_out_gains", lambda *_: (0.1, 0.0))
    small, large = (dskv.adapt(plda, domain(speakers, 8)).history for speakers in (20, 60))
    assert "needs a gain of over 0.23" in small["adaptation"] and large["adapted"]
