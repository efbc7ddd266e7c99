"""A back end that holds its calibration and its threshold."""

import json
import subprocess

import numpy as np
import polars as pl
import pytest

import dskv
from dskv.scoring.scores import source_of

DEV, TEST = dskv.simulate(60, 5, 12), dskv.simulate(12, 4, 12, seed=1)
BACKENDS = {
    "cosine": lambda: dskv.Backend(),
    "as-norm": lambda: dskv.train(DEV, "center", norm="as", top=30),
    "plda": lambda: dskv.train(DEV, "center,length-norm", "plda", shrinkage=0),
    "mean-score": lambda: dskv.train(DEV, "center", norm="t", enroll_rule="mean-score"),
}


def with_calibration(backend):
    calibration = dskv.calibrate(backend.score(dskv.simulate(30, 4, 12, seed=2, separation=3)))
    return backend.with_calibration(calibration), calibration


def record(store):
    return json.loads((store / "zarr.json").read_text())["attributes"]["dskv"]


@pytest.mark.parametrize("name", BACKENDS)
def test_calibration_applies_last_in_grids_lists_and_searches(name):
    backend = BACKENDS[name]()
    calibrated, calibration = with_calibration(backend)
    sides = TEST.isel(segment=slice(24)), TEST.isel(segment=slice(24, None))
    raw, grid = (each.score(*sides, enroll_speakers=True) for each in (backend, calibrated))
    found = grid.to_numpy()
    assert found == pytest.approx(
        raw.to_numpy().astype(float) * calibration.weights[0] + calibration.offset, abs=1e-4
    )
    assert np.array_equal(found, calibration.apply(raw).to_numpy())

    ids = grid.to_xarray()
    trials = dskv.trials(ids.model.values[[4, 0]], ids.segment.values[[1, 7]])
    listed = calibrated.score(*sides, enroll_speakers=True, trials=trials)
    assert np.array_equal(listed.to_numpy(), found[[4, 0], [1, 7]])
    assert np.array_equal(grid.top_k(1).to_polars()["score"], found.max(axis=0))
    assert calibrated.score(TEST).evaluate().is_llr


def test_a_second_calibration_applies_to_the_calibrated_scores_and_none_removes_both():
    once, _ = with_calibration(dskv.Backend())
    second = dskv.calibrate(once.score(TEST))
    twice = once.with_calibration(second)
    expected = second.apply(once.score(DEV, TEST)).to_numpy()
    assert twice.score(DEV, TEST).to_numpy() == pytest.approx(expected, abs=1e-4)
    assert str(twice.with_calibration(None)) == "cosine"


def test_both_are_saved_shown_and_kept_with_the_scores(tmp_path, cli):
    calibrated, calibration = with_calibration(BACKENDS["as-norm"]())
    calibration.save(tmp_path / "calibration.zarr")
    backend = (
        BACKENDS["as-norm"]().with_calibration(tmp_path / "calibration.zarr").with_threshold(np.float32(2.5))
    )
    backend.save(tmp_path / "model.zarr")
    loaded = dskv.load(tmp_path / "model.zarr")
    assert np.array_equal(loaded.score(DEV, TEST).to_numpy(), calibrated.score(DEV, TEST).to_numpy())
    facts = cli.json("info", tmp_path / "model.zarr")
    assert facts["threshold"] == loaded.threshold == 2.5
    assert facts["calibration"].startswith(f"{calibration.weights[0]:.6g} x score")

    loaded.score(TEST).save(tmp_path / "scores.zarr")
    stored = dskv.read_scores(tmp_path / "scores.zarr")
    assert source_of(stored).info.decision_threshold == 2.5 and source_of(stored).info.is_llr
    assert source_of(stored.read_as(negate=True)).info.decision_threshold is None


def test_only_a_model_that_holds_them_has_the_later_format(tmp_path):
    plain = BACKENDS["plda"]()
    for name, backend in {"plain": plain, "threshold": plain.with_threshold(0)}.items():
        backend.save(tmp_path / f"{name}.zarr")
    assert record(tmp_path / "threshold.zarr")["format_version"] == 3
    stored = record(tmp_path / "plain.zarr")
    released = ["chain", "dim", "enroll_rule", "history", "ignore_counts", "normalisation", "scorer", "seen"]
    assert (stored["format_version"], sorted(stored["attrs"]["fields"])) == (2, released)


CHANGES = {
    "cohort": lambda model: model.with_norm("s", DEV),
    "setting": lambda model: model.with_options(plda_norm="simple"),
    "adaptation": lambda model: dskv.adapt(model, TEST, "kaldi"),
    "training": lambda model: dskv.train_dt(model, TEST),
    "interpolation": lambda model: dskv.interpolate(model, model),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_of_the_scores_drops_them_and_says_so(change, caplog):
    plain = BACKENDS["plda"]()
    changed = CHANGES[change](with_calibration(plain)[0].with_threshold(1))
    assert changed.calibration is None and changed.threshold is None
    assert caplog.text.count("dropped the model's calibration and threshold") == 1
    assert np.array_equal(
        changed.score(DEV, TEST).to_numpy(), CHANGES[change](plain).score(DEV, TEST).to_numpy()
    )


def test_options_that_change_nothing_keep_them(caplog):
    backend = with_calibration(BACKENDS["as-norm"]())[0].with_threshold(1)
    same = backend.with_norm("as", top=30).with_options(enroll_rule="mean")
    assert same.calibration is backend.calibration and same.threshold == 1 and "dropped" not in caplog.text
    assert backend.with_norm("none").calibration is None


def test_trials_that_the_calibration_was_trained_on_are_noticed():
    calibrated = dskv.Backend().with_calibration(dskv.calibrate(dskv.Backend().score(TEST)))
    assert any("calibration" in warning for warning in calibrated.score(TEST).evaluate().warnings)


def test_what_is_no_calibration_of_a_back_end_is_refused():
    backend = dskv.Backend()
    scores = backend.score(TEST)
    refused = {
        "one system": dskv.fuse([scores, BACKENDS["plda"]().score(TEST)]),
        "fixed weights": dskv.fuse([scores], weights=[2.0]),
        "negated": dskv.calibrate(scores, negate=True),
        "expected a calibration": backend,
    }
    for message, candidate in refused.items():
        with pytest.raises(dskv.InputError, match=message):
            backend.with_calibration(candidate)
    for threshold in (np.nan, np.inf, "high"):
        with pytest.raises(dskv.InputError, match="number"):
            backend.with_threshold(threshold)


def test_the_export_to_kaldi_warns_and_its_commands_calibrate(tmp_path, caplog):
    calibrated, calibration = with_calibration(BACKENDS["plda"]())
    commands = calibrated.with_threshold(1.5).export_kaldi(*(tmp_path / name for name in "abc"))
    assert "calibration" in caplog.text and "threshold, 1.5" in caplog.text
    (tmp_path / "uncalibrated-scores").write_text("a b -2.25\n")
    subprocess.run(commands.splitlines()[-1], shell=True, check=True, cwd=tmp_path)
    model, test, score = (tmp_path / "scores").read_text().split()
    assert (model, test) == ("a", "b")
    assert float(score) == pytest.approx(-2.25 * calibration.weights[0] + calibration.offset)


@pytest.fixture
def scored(cli, tmp_path, monkeypatch):
    """A folder with some vectors, a model, and its scores of their pairs as text and as a store."""
    monkeypatch.chdir(tmp_path)
    dskv.save_embeddings(dskv.simulate(30, 4, 12, seed=2, separation=3), "x.zarr")
    BACKENDS["as-norm"]().save("m.zarr")
    for name in ("scores.tsv", "scores.zarr"):
        cli("score", "x.zarr", "--model", "m.zarr", "-o", name)


@pytest.mark.parametrize("scores", ["scores.tsv", "scores.zarr"])
def test_one_store_scores_calibrates_and_decides(scored, cli, scores):
    cli("calibrate", scores, "--model", "m.zarr", "--threshold", "fa=0.01", "-o", "c.zarr")
    cli("calibrate", scores, "--scores", "applied.tsv")
    cli("score", "x.zarr", "--model", "c.zarr", "--decisions", "-o", "decisions.csv")
    table, applied = pl.read_csv("decisions.csv"), pl.read_csv("applied.tsv", separator="\t")
    assert table.columns == ["model", "segment", "score", "decision"]
    assert table[:, :2].equals(applied[:, :2])
    np.testing.assert_allclose(table["score"], applied["score"], atol=1e-6)

    # The lowest target score that accepts at most 1% of the non-targets, by brute force.
    values = table["score"].to_numpy()
    is_target = (table["model"].str.head(-2) == table["segment"].str.head(-2)).to_numpy()
    lowest = min(each for each in values[is_target] if (values[~is_target] >= each).mean() <= 0.01)
    assert dskv.load("c.zarr").threshold == pytest.approx(lowest)
    is_accepted = values.astype(np.float32).astype(float) >= dskv.load("c.zarr").threshold
    assert np.array_equal(table["decision"], np.where(is_accepted, "accept", "reject"))


@pytest.mark.parametrize(
    ("maker", "claimed", "is_warned"),
    [("cosine", "plda", True), ("cosine", "as-norm", True), ("plda", "cosine", True)]
    + [(name, name, False) for name in BACKENDS],
)
def test_text_scores_with_another_models_range_get_a_warning(tmp_path, caplog, maker, claimed, is_warned):
    BACKENDS[maker]().score(dskv.simulate(30, 4, 12, seed=2, separation=3)).save(tmp_path / "scores.tsv")
    dskv.calibrate_model(BACKENDS[claimed](), tmp_path / "scores.tsv")
    assert ("unlike those of this model" in caplog.text) == is_warned


def test_plain_cosines_get_a_threshold_as_the_error_advises(scored, cli):
    cli("train", "x.zarr", "-o", "cosine.zarr")
    cli("score", "x.zarr", "-o", "plain.zarr")
    cli("calibrate", "plain.zarr", "--model", "cosine.zarr", "--threshold", "eer", "-o", "c.zarr")
    assert dskv.load("c.zarr").threshold is not None


def test_a_threshold_needs_no_scores(scored, cli):
    cli("calibrate", "--model", "m.zarr", "--threshold", "-1.5", "-o", "t.zarr")
    assert (dskv.load("t.zarr").threshold, dskv.load("t.zarr").calibration) == (-1.5, None)
    model = dskv.calibrate_model(BACKENDS["plda"](), threshold="bayes", p_target=0.2)
    assert model.threshold == pytest.approx(np.log(4))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("calibrate scores.zarr --threshold 1", "make that model with: dskv train"),
        ("calibrate", "give the scores"),
        ("calibrate --model m.zarr", "give the model's scores"),
        ("calibrate --model m.zarr --threshold eer", "chosen on trials"),
        ("calibrate --model m.zarr --threshold bayes", "is for log likelihood ratios"),
        ("calibrate --model m.zarr --threshold 1 --key scores.tsv", "no scores to calibrate on"),
        ("calibrate scores.zarr --model m.zarr --quality norm", "cannot hold a calibration with --quality"),
        ("calibrate scores.zarr --model cosine.zarr", "not this model's"),
        ("score x.zarr --model m.zarr --decisions", "holds a threshold"),
        ("score x.zarr --model cosine.zarr --decisions", "decisions are a table"),
    ],
)
def test_the_command_refuses_what_a_model_cannot_hold(scored, cli, tmp_path, words, message):
    dskv.Backend().with_threshold(0.3).save("cosine.zarr")
    assert message in cli.error(*words.split(), "-o", "out.zarr")
    assert not (tmp_path / "out.zarr").exists()
