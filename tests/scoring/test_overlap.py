"""Data that a model has seen is remarked on when the trials share it, and only then."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dskv
from dskv.data.overlap import hash_ids, sketch
from dskv.experiment import run
from dskv.scoring.overlap import overlap_warnings
from dskv.scoring.scores import source_of

EVERYONE = dskv.simulate(60, 5, 8)
# Ten speakers are on both sides, with all their segments.
TRAINING, TEST = EVERYONE.isel(segment=slice(0, 200)), EVERYONE.isel(segment=slice(150, 300))
OTHERS = dskv.simulate(40, 5, 8, seed=1)
SHARED = "data has 10 of the 30 speakers and 50 of the 150 segments in the trials"


def warnings_of(backend, *sides, **options):
    return backend.score(*sides, **options).evaluate().warnings


def mixed(value):
    product = (value ^ value >> 32) * 0x9E3779B97F4A7C15 % 2**64
    return product ^ product >> 29


def plain_hash(text):
    data = text.encode()
    value = mixed(len(data))
    for start in range(0, len(data), 8):
        value = mixed(value ^ int.from_bytes(data[start : start + 8], "little"))
    return value


@given(st.lists(st.text(max_size=30), max_size=8))
def test_the_hash_that_stores_hold_never_changes(ids):
    assert hash_ids(pl.Series(ids, dtype=pl.String)).tolist() == [plain_hash(id) for id in ids]


def test_the_sketch_that_stores_hold_never_changes():
    vectors = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)
    planes = np.array([mixed(mixed(seed)) for seed in range(1, 193)], np.uint64).view(np.int64).reshape(3, 64)
    sides = (vectors - vectors.mean(axis=0)) @ planes.astype(float) > 0
    assert sketch(vectors).astype("<u8").tobytes() == np.packbits(sides).tobytes()


def test_each_role_is_named_with_its_counts(caplog):
    plda = dskv.train(OTHERS, scorer="plda")
    assert warnings_of(plda, TEST) == ()
    for role, backend in (
        ("training", dskv.train(TRAINING, "center")),
        ("cohort", plda.with_norm("s", TRAINING)),
        ("training", dskv.train_dt(plda, TRAINING, iterations=1)),
        ("adaptation", dskv.adapt(plda, TRAINING, "coral")),
        ("training", dskv.interpolate(plda, dskv.train(TRAINING, scorer="plda"))),
    ):
        caplog.clear()
        (warning,) = warnings_of(backend, TEST)
        assert warning.startswith(f"The {role} {SHARED}")
        assert caplog.text.count(warning) == 1
    assert warnings_of(plda.with_norm("s", TRAINING).with_norm("s", OTHERS), TEST) == ()


def test_other_segments_of_the_same_speakers_are_found():
    backend = dskv.train(EVERYONE.isel(segment=slice(0, None, 2)), "center")
    (warning,) = warnings_of(backend, EVERYONE.isel(segment=slice(1, 100, 2)))
    assert "has 20 of the 20 speakers in the trials" in warning


def test_labels_meet_their_vectors_in_a_list_of_any_order():
    backend, later = dskv.train(TRAINING.isel(segment=slice(0, None, 2)), "center"), TRAINING["segment"][1::2]
    models, tests = (np.random.default_rng(seed).permutation(np.tile(later, 20)) for seed in (0, 1))
    scores = backend.score(TRAINING, trials=pl.DataFrame({"model": models, "segment": tests}))
    assert "has 40 of the 40 speakers" in scores.evaluate(by="same.speaker").warnings[0]


def test_only_the_listed_trials_count(tmp_path):
    backend, ids = dskv.train(TRAINING, "center"), EVERYONE["segment"].values
    for first, expected in ((200, ""), (198, "1 of the 2 speakers and 2 of the 3 segments")):
        (tmp_path / "key").write_text(
            f"{ids[first]} {ids[first + 1]} target\n{ids[first]} {ids[-1]} nontarget\n"
        )
        found = " ".join(warnings_of(backend, EVERYONE, trials=tmp_path / "key"))
        assert expected in found and bool(found) == bool(expected)


@pytest.mark.parametrize("name", [None, "{}", "{:04}", "utt{}"])
def test_counters_raise_no_false_alarm_and_their_vectors_are_known(name):
    def numbered(data):
        ids = name and [name.format(row) for row in range(data.sizes["segment"])]
        speakers = np.unique(data["speaker"].values, return_inverse=True)[1]
        return dskv.embeddings(data["vector"].values, ids=ids, speakers=speakers)

    backend = dskv.train(numbered(TRAINING), "center")
    assert warnings_of(backend, numbered(OTHERS)) == ()
    (warning,) = warnings_of(backend, numbered(TEST))
    assert "has 50 of the 150 segments in the trials" in warning


@pytest.mark.parametrize("label", ["spk{}", "100{}", "{}"])
def test_names_in_common_count_only_if_their_vectors_agree(label):
    def named(data, first_take=0):
        speakers = [label.format(each) for each in np.unique(data["speaker"].values, return_inverse=True)[1]]
        ids = [f"{speaker}-take-{first_take + row}" for row, speaker in enumerate(speakers)]
        return dskv.embeddings(data["vector"].values, ids=ids, speakers=speakers)

    even, odd = (EVERYONE.isel(segment=slice(start, 100, 2)) for start in (0, 1))
    backend = dskv.train(named(even), "center").with_norm("s", named(TRAINING).drop_vars("speaker"))
    assert warnings_of(backend, named(OTHERS)) == ()
    (warning,) = warnings_of(backend, named(odd, first_take=1000))
    assert warning.startswith("The training data has 20 of the 20 speakers in the trials")
    rounded = named(TRAINING).pipe(lambda data: data.assign(vector=data["vector"].round(2)))
    assert "The cohort data has 200 of the 200 segments" in warnings_of(backend, rounded)[-1]


def test_stores_remember_and_name_nobody(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dskv.save_embeddings(TEST, "test.zarr")
    dskv.train(TRAINING, "center").with_norm("s", TRAINING, cohort_means=True).save("normalised.zarr")
    found = cli.json("evaluate", "test.zarr", "--model", "normalised.zarr", "--norm", "none")
    assert [warning.split()[1] for warning in found["warnings"]] == ["training"]
    assert SHARED in cli("score", "test.zarr", "--model", "normalised.zarr", "-o", "scores.zarr").err
    assert SHARED in cli("metrics", "scores.zarr").err
    ids = TEST["segment"].values
    (tmp_path / "key").write_text(f"{ids[-2]} {ids[-1]} target\n{ids[-9]} {ids[-1]} nontarget\n")
    assert "all the trials in scores.zarr, not only" in cli("metrics", "scores.zarr", "--key", "key").err
    twice = cli("compare", "scores.zarr", "scores.zarr", "--names", "a,b", "--no-ci")
    assert twice.err.count(f"The training {SHARED}") == 1
    assert SHARED in cli("search", "test.zarr", "--model", "normalised.zarr").err
    report = dskv.report({"leaky": "scores.zarr", "clean": dskv.Backend().score(TEST)}, ci=False)
    comparison = report.comparison
    for text in (report.to_html(), comparison.to_markdown(), comparison.to_latex()):
        assert f"leaky: The cohort {SHARED}" in text
    assert SHARED in comparison.to_csv()
    (seen, _) = dskv.load("normalised.zarr").seen
    assert seen.ids.hashes.dtype == seen.speakers.hashes.dtype == np.uint64


def test_calibration_trials_are_remembered(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dev, test = dskv.Backend().score(TRAINING), dskv.Backend().score(TEST)
    assert f"The calibration {SHARED}" in dskv.calibrate(dev).apply(test).evaluate().warnings[0]
    for name, scores in (("dev", dev), ("test", test), ("others", dskv.Backend().score(OTHERS))):
        scores.save(f"{name}.csv")
    cli("calibrate", "dev.csv", "-o", "calibration.zarr")
    message = cli("apply", "calibration.zarr", "test.csv", "-o", "new.txt").err
    assert "The calibration data has 50 of the 150 models and segments" in message
    assert "calibration data" not in cli("apply", "calibration.zarr", "others.csv", "-o", "other.txt").err


def test_choosing_a_models_threshold_does_not_warn_of_its_own_training_trials(caplog):
    model = dskv.calibrate_model(dskv.Backend(), dskv.Backend().score(TRAINING), threshold="eer")
    assert "calibration data" not in caplog.text
    assert f"The calibration {SHARED}" in model.score(TEST).evaluate().warnings[0]


def test_scores_without_ids_share_nothing():
    is_target = np.arange(200) % 2 == 0
    dev, test = (
        dskv.scores(np.random.default_rng(seed).normal(is_target, 1), is_target=is_target) for seed in (0, 1)
    )
    assert dskv.calibrate(dev).apply(test).evaluate().warnings == ()


def test_a_ubm_and_its_cohort_are_remembered():
    frames = {
        f"take-{row}-a": each for row, each in enumerate(np.random.default_rng(0).normal(size=(8, 60, 3)))
    }
    scores = dskv.score_gmm(frames, model=dskv.train_ubm(frames, components=2, iterations=1), cohort=frames)
    roles = [
        warning.partition(" data has 8 of the 8 ")[0]
        for warning in overlap_warnings(source_of(scores), scores.trials)
    ]
    assert roles == ["The training", "The cohort"]


def test_an_experiment_warns_again_when_nothing_is_rerun(tmp_path):
    dskv.save_embeddings(TRAINING, tmp_path / "train.zarr")
    dskv.save_embeddings(TEST, tmp_path / "test.zarr")
    (tmp_path / "run.toml").write_text("""
        data = { train.path = "train.zarr", test.path = "test.zarr" }
        trials.all.enroll = "test"
        systems.centred = { train = "train", steps = "center" }
        report.ci = false
    """)
    for _ in range(2):
        outcome = run(tmp_path / "run.toml")
        assert f"Warning: The training {SHARED}" in repr(outcome)
    assert outcome.done == [] and SHARED in outcome.reports["all"].read_text()
