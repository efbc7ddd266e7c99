import dataclasses

import numpy as np
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

import dskv
from benchmarks import coverage
from dskv.metrics import resampling
from dskv.metrics.definitions import RESAMPLED
from dskv.metrics.intervals import Bootstrap, Difference, Resampled, intervals_around
from dskv.metrics.streams import KeyedMatrix
from tests.metrics.plain_weighted import listed, plain_figures


def speaker_trials(random, speakers, takes):
    """Each speaker's model against everyone's tests. Targets are N(3, 2^2) and the rest N(-3, 2^2)."""
    models, tests = np.indices((speakers, speakers * takes)).reshape(2, -1)
    owners = tests // takes
    ease, appeal = random.standard_normal((2, speakers))
    shared = np.where(models == owners, 3 + np.sqrt(2) * ease[models], -3 + appeal[models] + appeal[owners])
    return shared + np.sqrt(2) * random.standard_normal(len(models)), models, tests, owners


def write_utt2spk(path, speakers, takes):
    path.write_text("".join(f"{test} s{test // takes:03}\n" for test in range(speakers * takes)))
    return path


def as_scores(values, models, tests, owners, **conditions):
    return listed(values, [f"s{model:03}" for model in models], tests, models == owners, **conditions)


@settings(max_examples=10)
@given(seed=st.integers(0, 1000), labelled=st.booleans(), step=st.sampled_from([1e-9, 1.0]))
def test_each_draw_equals_weighting_every_trial(tmp_path_factory, seed, labelled, step):
    random = np.random.default_rng(seed)
    values, models, tests, owners = speaker_trials(random, 12, 4)
    values, room = np.round(values / step) * step, np.where(tests % 4, "a", "b")
    utt2spk = write_utt2spk(tmp_path_factory.mktemp("labels") / "utt2spk", 12, 4) if labelled else None
    result = as_scores(values, models, tests, owners, room=room).evaluate(
        by="room", ci=True, draws=100, seed=seed, utt2spk=utt2spk, p_target=(0.3, 0.05)
    )
    assert result.intervals.resampled == ("12 speakers" if labelled else "12 speakers (found from the key)")
    is_target = models == owners
    drawn = resampling.multiplicities(12, seed, slice(0, 100)).T
    cases = [("draws", draw, drawn[draw]) for draw in range(4)] + [("left_out", 7, 1 * (np.arange(12) != 7))]
    for kind, draw, counts in cases:
        weights = counts[models] * np.where(is_target, 1, counts[owners])
        cells = 2 * (room == "a") + is_target
        pools = [
            (result, weights),
            (result.conditions["room=b"].result, weights * (room == "b")),
            (result.equalised, weights / np.bincount(cells, weights)[cells]),
        ]
        for pool, pool_weights in pools:
            found = {name: getattr(each, kind)[draw] for name, each in pool.intervals.replicates.items()}
            expected = plain_figures(values, is_target, pool_weights, (0.3, 0.05))
            for prior in (0.3, 0.05):
                own = plain_figures(values, is_target, pool_weights, (prior,))
                expected |= {f"{name}@{prior}": own[name] for name in ("min_dcf", "act_dcf")}
            assert found == pytest.approx(expected)


def test_the_grid_of_a_large_set_is_fine_enough(monkeypatch):
    monkeypatch.setattr(resampling, "FEW_NONTARGETS", 0)
    data = dskv.simulate(100, 12, 20)
    scores = dskv.Backend().score(data)
    intervals = scores.evaluate(ci=True, draws=100).intervals
    assert intervals.act_dcf is None and intervals.cllr is None
    rows, columns = np.triu_indices(1200, 1)
    values, first, second = scores.to_numpy()[rows, columns], rows // 12, columns // 12
    for draw, counts in enumerate(resampling.multiplicities(100, 0, slice(0, 100)).T[:4]):
        weights = counts[first] * np.where(first == second, 1, counts[second])
        exact = dskv.evaluate(np.repeat(values, weights), np.repeat(first == second, weights))
        for name in ("eer", "min_dcf"):
            samples = intervals.replicates[name].draws
            assert abs(samples[draw] - getattr(exact, name)) < 0.15 * samples.std()


def test_pooling_speakers_into_groups_keeps_the_width(monkeypatch):
    scores = dskv.Backend().score(dskv.simulate(400, 4, 20))
    single = scores.evaluate(ci=True).intervals
    monkeypatch.setattr(resampling, "MAX_UNITS", 200)
    pooled = scores.evaluate(ci=True).intervals
    assert pooled.resampled == "400 speakers in 200 random groups"
    assert np.diff(pooled.eer) == pytest.approx(np.diff(single.eer), rel=0.15)


def test_intervals_and_verdicts_are_honest_with_20_speakers():
    scenario = dataclasses.replace(coverage.SCENARIOS["voxceleb"], utterances=30)
    shares = coverage.evaluation(scenario, speakers=20, runs=60)
    assert shares["covered"].min() >= 0.91 and shares["false verdicts"].max() <= 0.07, shares


@pytest.mark.parametrize("order", [1, -1])
def test_one_huge_loss_does_not_hide_a_loss_on_every_speaker(order):
    random = np.random.default_rng(0)
    trials, speakers, _ = coverage.voxceleb_like_key(random, coverage.SCENARIOS["light"], 20)
    good = random.normal(np.where(trials.is_target, 4.5, -4.5), 3)
    poor = good - trials.is_target * np.where(speakers == 0, 30, 2)
    ids = trials.models.gather(trials.rows), trials.segments.gather(trials.columns)
    systems = [dskv.scores(each, *ids, trials.is_target, llr=True) for each in (good, poor)[::order]]
    for gap in dskv.compare(dict(zip("ab", systems, strict=True))).differences["b"].values():
        assert gap.is_significant and gap.p_value < 0.05 and order * gap.value > 0


def test_the_t_test_is_students_when_the_figure_is_a_mean():
    values = np.random.default_rng(0).uniform(-1, 1.5, 30)
    left_out = (values.sum() - values) / 29

    def intervals(left_out):
        replicates = dict.fromkeys(RESAMPLED, Resampled(np.zeros(100), left_out, 0.0))
        return intervals_around(dict.fromkeys(RESAMPLED, 0.5), replicates, Bootstrap(), "")

    found = Difference.paired(values.mean(), "eer", intervals(left_out), intervals(np.zeros(30)))
    expected = scipy.stats.ttest_1samp(values, 0)
    assert found.p_value == pytest.approx(expected.pvalue)
    assert found.bounds[0] == pytest.approx(expected.confidence_interval().low)


def test_no_errors_do_not_give_an_interval_of_no_width():
    _, models, tests, owners = speaker_trials(np.random.default_rng(0), 10, 10)
    scores = as_scores(np.where(models == owners, 9.0, -9.0), models, tests, owners)
    result = scores.evaluate(ci=0.9)
    assert result.intervals.eer == pytest.approx((0, 3 / 100), rel=0.01)  # The rule of three.
    assert "90% intervals from 1,000 bootstrap draws of 10 speakers" in str(result)
    assert result.to_dict()["intervals"]["eer"] == list(result.intervals.eer)
    assert dskv.compare({"a": scores, "b": scores}).differences["b"]["eer"] == Difference(0, (0, 0), 1)


def test_intervals_need_speakers(tmp_path):
    with pytest.raises(dskv.InputError, match="at least 5 speakers, and these trials name 3"):
        dskv.Backend().score(dskv.simulate(3, 5, 8)).evaluate(ci=True)
    with pytest.raises(dskv.InputError, match="has no ids"):
        dskv.evaluate([1.0, 0.0], [True, False], ci=True)
    scores = as_scores(*speaker_trials(np.random.default_rng(0), 12, 4))
    with pytest.raises(dskv.InputError, match="'44' has no speaker label"):
        scores.evaluate(ci=True, utt2spk=write_utt2spk(tmp_path / "utt2spk", 11, 4))


def test_a_condition_of_two_speakers_has_no_interval():
    values, models, tests, owners = speaker_trials(np.random.default_rng(0), 20, 4)
    result = as_scores(values, models, tests, owners, rare=models < 2).evaluate(by="rare", ci=True)
    assert result.conditions["rare=true"].result.intervals.eer is None
    assert result.conditions["rare=false"].result.intervals.eer is not None


def test_labels_in_an_array_serve_as_the_key():
    enroll, test = (dskv.simulate(20, 9, 8).isel(segment=slice(start, None, 2)) for start in (0, 1))
    scores = dskv.Backend().score(enroll, test)
    labels = enroll.speaker.values[:, None] == test.speaker.values
    assert scores.evaluate(labels, ci=True) == scores.evaluate(ci=True)


def test_a_model_without_a_label_is_the_speaker_of_its_targets(tmp_path):
    values, models, tests, owners = speaker_trials(np.random.default_rng(0), 12, 4)
    renamed = listed(values, [f"model{model}" for model in models], tests, models == owners)
    options = {"ci": True, "utt2spk": write_utt2spk(tmp_path / "utt2spk", 12, 4)}
    assert renamed.evaluate(**options) == as_scores(values, models, tests, owners).evaluate(**options)


def test_draws_add_one_pass_and_conditions_none(monkeypatch):
    monkeypatch.setattr("dskv.metrics.counting.FEW_NONTARGETS", 0)  # So few would be sorted in one pass.
    passes, run = [], KeyedMatrix.run
    monkeypatch.setattr(KeyedMatrix, "run", lambda *given: passes.append(1) or run(*given))
    scores, counts = dskv.Backend().score(dskv.simulate(20, 4, 8)), []
    for options in ({}, {"by": "same.speaker"}, {"ci": True, "draws": 100}, {"ci": True, "draws": 1000}):
        passes.clear()
        scores.evaluate(**options)
        counts.append(len(passes))
    assert counts == [2, 2, 3, 3]
