import numpy as np
import polars as pl
import pytest

import dskv
from benchmarks.coverage import SCENARIOS, voxceleb_like_key
from dskv.data.trial_metadata import TrialMetadata
from dskv.inputs.conversion import as_trials, trial_list
from dskv.metrics.speakers import UnknownSpeakersError, speaker_codes
from tests.metrics.plain_weighted import listed

UNLABELLED = TrialMetadata(pl.DataFrame(), pl.DataFrame())


def named(prefix, numbers):
    return [f"{prefix}{number:04}" for number in numbers]


def one_target_for_each_model(nontargets_each):
    """20 speakers have 10 models each, and every model has one test of its own."""
    models, tests = np.indices((200, 200)).reshape(2, -1)
    is_chosen = np.random.default_rng(0).random(len(models)) < nontargets_each / 190
    kept = (models == tests) | (is_chosen & (models // 10 != tests // 10))
    return named("m", models[kept]), named("t", tests[kept]), models[kept] == tests[kept]


@pytest.mark.parametrize("seed", range(3))
def test_a_list_of_utterance_pairs_shows_its_speakers_in_any_order(seed):
    random = np.random.default_rng(seed)
    trials, model_speakers, test_speakers = voxceleb_like_key(random, SCENARIOS["heavy"], 25)
    order = random.permutation(len(trials))
    models, tests = trials.models.gather(trials.rows[order]), trials.segments.gather(trials.columns[order])
    shuffled = trial_list(models, tests, trials.is_target[order])
    found = speaker_codes(shuffled, UNLABELLED)
    np.testing.assert_array_equal(found.models[shuffled.rows], model_speakers[order])
    np.testing.assert_array_equal(found.tests[shuffled.columns], test_speakers[order])


@pytest.mark.parametrize("takes", [1, 3])
def test_models_and_tests_that_are_numbered_alike_stay_apart(takes):
    models, tests = np.indices((12, 12 * takes)).reshape(2, -1)
    assert (
        speaker_codes(trial_list(models, tests, (models + 1) % 12 == tests // takes), UNLABELLED).count == 12
    )


def test_tests_of_unknown_impostors_are_not_counted_as_speakers():
    def key(impostor_tests):
        models, tests = np.indices((10, 40 + impostor_tests)).reshape(2, -1)
        return trial_list(named("m", models), named("t", tests), models == tests // 4)

    found = speaker_codes(key(20), UNLABELLED)
    assert found.count == 10 and np.bincount(found.tests).tolist() == [6] * 10
    with pytest.raises(UnknownSpeakersError, match="in no target trial"):
        speaker_codes(key(100), UNLABELLED)


@pytest.mark.parametrize("nontargets_each", [1, 10, 190])
def test_one_target_for_each_model_does_not_show_the_speakers(nontargets_each):
    with pytest.raises(UnknownSpeakersError, match="200 separate groups"):
        speaker_codes(trial_list(*one_target_for_each_model(nontargets_each)), UNLABELLED)


def test_sessions_that_the_key_never_joins_are_not_taken_for_speakers():
    first, second = np.triu_indices(120, 1)
    is_target = first // 6 == second // 6
    kept = is_target | (first // 12 != second // 12)
    with pytest.raises(UnknownSpeakersError, match="20 separate groups"):
        speaker_codes(trial_list(first[kept], second[kept], is_target[kept]), UNLABELLED)


@pytest.mark.parametrize("enrolments", [1, 6])
def test_a_sparse_key_shows_speakers_only_if_each_is_enrolled_once(enrolments):
    models, tests = np.indices((120, 2400)).reshape(2, -1)
    is_target = models == tests // 20
    is_sampled = np.random.default_rng(0).random(len(models)) < 0.02
    kept = is_target | (is_sampled & (models // enrolments != tests // 20 // enrolments))
    trials = trial_list(named("m", models[kept]), named("t", tests[kept]), is_target[kept])
    if enrolments == 1:
        assert speaker_codes(trials, UNLABELLED).count == 120
    else:
        with pytest.raises(UnknownSpeakersError, match="120 separate groups"):
            speaker_codes(trials, UNLABELLED)


def test_one_partner_for_each_utterance_shows_speakers_only_as_a_chain():
    random, models = np.random.default_rng(0), np.arange(40 * 30)
    others = (models + 30 * random.integers(1, 40, len(models))) % len(models)

    def key(steps):
        tests = np.append(models // 30 * 30 + (models + steps) % 30, others)
        return trial_list(np.tile(models, 2), tests, np.repeat([True, False], len(models)))

    assert speaker_codes(key(1), UNLABELLED).count == 40
    with pytest.raises(UnknownSpeakersError, match="separate groups"):
        speaker_codes(key(random.integers(1, 30, len(models))), UNLABELLED)


def test_a_key_of_random_labels_has_no_speakers():
    models, tests = np.indices((20, 50)).reshape(2, -1)
    is_target = np.random.default_rng(0).random(1000) < 0.2
    with pytest.raises(UnknownSpeakersError, match="connect the two sides"):
        speaker_codes(trial_list(named("m", models), named("t", tests), is_target), UNLABELLED)


@pytest.mark.parametrize("label", [lambda name: name, lambda name: name[:4] + name[-1]])
def test_labels_of_segments_or_sessions_give_way_to_the_key(tmp_path, label):
    trials = voxceleb_like_key(np.random.default_rng(0), SCENARIOS["light"], 10)[0]
    (tmp_path / "utt2spk").write_text("".join(f"{name} {label(name)}\n" for name in trials.models))
    sides = trials.models.gather(trials.rows), trials.segments.gather(trials.columns)
    scores = listed(np.random.default_rng(0).normal(2 * trials.is_target), *sides, trials.is_target)
    intervals = scores.evaluate(ci=True, draws=100, utt2spk=tmp_path / "utt2spk").intervals
    assert intervals.resampled == "10 speakers (found from the key)"


def test_unknown_speakers_give_no_interval_and_no_verdict(tmp_path):
    models, tests, is_target = one_target_for_each_model(10)
    random = np.random.default_rng(0)
    systems = {str(gap): listed(random.normal(gap * is_target), models, tests, is_target) for gap in (1, 4)}
    found = dskv.compare(systems)
    assert found.results["4"].intervals is None and found.differences["4"]["eer"].p_value is None
    assert "no intervals and no verdicts" in str(found) and "better" not in str(found)
    assert "no verdicts" in str(dskv.compare(systems, ci=True))
    alone = systems["1"].evaluate(ci=True)
    assert alone.intervals is None and "no intervals" in alone.warnings[0] and "utt2spk" in alone.warnings[0]
    for side in "mt":
        (tmp_path / side).write_text("".join(f"{side}{number:04} s{number // 10}\n" for number in range(200)))
        found = dskv.compare(systems, utt2spk=tmp_path / side, draws=100)
        assert found.results["4"].intervals.resampled == "20 speakers"
        assert found.differences["4"]["eer"].is_significant


@pytest.mark.realdata
def test_the_real_lists_of_voxceleb(real_data):
    trials = as_trials(real_data / "ecapa" / "veri_test2.txt.gz")
    found = speaker_codes(trials, UNLABELLED)
    real = pl.concat([trials.models, trials.segments]).str.slice(0, 7).rank("dense") - 1
    assert found.count == 40
    np.testing.assert_array_equal(np.append(found.models, found.tests), real)
    with pytest.raises(UnknownSpeakersError):
        speaker_codes(as_trials(real_data / "voxsrc2023-val" / "VoxSRC2023_val.txt"), UNLABELLED)
