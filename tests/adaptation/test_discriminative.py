import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import dskv
from dskv.adaptation import objectives
from dskv.adaptation.methods import dt
from dskv.adaptation.pairs import Loss, Pairs, TrainingSpace
from dskv.backend.scorers.discriminative import DiscriminativePlda, Quadratic
from dskv.inputs.conversion import as_embeddings
from tests.adaptation import plain_dt


def same_model(first, second):
    parts = (
        vars(Quadratic.of(first.scorer)).values(),
        vars(Quadratic.of(second.scorer)).values(),
    )
    return all(map(np.array_equal, *parts))


def test_four_scales_are_those_of_a_logistic_regression(domain):
    backend, data = dskv.train(domain(200, 6, seed=0, shift=0), scorer="plda", shrinkage=0), domain(40, 6)
    terms = plain_dt.four_scores(data["vector"].values.astype(float), plain_dt.terms_of(backend.scorer))
    speakers, upper = data["speaker"].values, np.triu_indices(240, 1)
    is_target = speakers[upper[0]] == speakers[upper[1]]
    weights = np.where(is_target, 1 / is_target.sum(), 9.9 / (~is_target).sum())
    fit = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-10).fit(
        terms[:, :3], is_target, weights
    )
    scores = dskv.train_dt(backend, data, pull=0).score(data, data).to_numpy()[upper]
    np.testing.assert_allclose(scores, fit.decision_function(terms[:, :3]) + np.log(9.9), atol=0.03)


def test_no_steps_leave_the_scores_of_any_start(plda, domain):
    data = domain(10, 4)
    scaled = replace(plda, scorer=replace(plda.scorer, scale=0.5, offset=2.0))
    for start in (
        scaled.with_options(plda_norm="kaldi"),
        dskv.train_dt(plda, data, "full", pull=1, iterations=2),
    ):
        same = dskv.train_dt(start, data, iterations=0)
        np.testing.assert_allclose(*(each.score(data, data).to_numpy() for each in (same, start)), atol=1e-3)


def test_full_training_chooses_on_held_out_speakers_and_beats_four_scales(plda, domain, costs):
    data = domain(150, 6)
    four, full = dskv.train_dt(plda, data), dskv.train_dt(plda, data, "full")
    assert costs(full)[1] < 0.9 * costs(four)[1] < 0.9 * costs(plda)[1]
    held_out, losses = full.history["dt_held_out"], full.history["dt_loss"]
    assert len(losses) - len(four.history["dt_loss"]) == np.argmin(held_out) > 0
    assert losses == sorted(losses, reverse=True)


@pytest.mark.parametrize("params", ["four", "full"])
def test_the_hinge_lowers_its_loss_and_gives_no_likelihood_ratios(plda, domain, params):
    data, upper = domain(30, 5), np.triu_indices(150, 1)
    is_target = upper[0] // 5 == upper[1] // 5
    hinge, logistic = (
        dskv.train_dt(plda, data, params, loss=loss, pull=0.1, iterations=20)
        for loss in ("hinge", "logistic")
    )
    losses = [
        plain_dt.supervised(each.score(data, data).to_numpy()[upper], is_target, np.log(9.9), True)
        for each in (hinge, logistic)
    ]
    assert losses[0] < losses[1]
    assert hinge.score(data).evaluate().act_dcf is None


def test_an_indefinite_model_is_an_ordinary_one(plda, domain, tmp_path):
    random, data = np.random.default_rng(0), domain(10, 4)
    form = Quadratic.from_flat(random.standard_normal(25**2) / 10)
    scorer = DiscriminativePlda.of(plda.scorer, form)
    assert scorer.weights.min() < 0 < scorer.weights.max()
    replace(plda, scorer=scorer).save(tmp_path / "dt.zarr")
    backend, ids = dskv.load(tmp_path / "dt.zarr"), data["segment"].values
    grid, vectors = backend.score(data, data).to_numpy(), plda.transform(data).vector.values
    expected = plain_dt.scores(scorer.space.points(vectors), *vars(form).values())
    np.testing.assert_allclose(grid[np.triu_indices(40, 1)], expected, atol=1e-3)
    assert np.array_equal(grid, grid.T)
    trials = dskv.trials(ids, np.roll(ids, -1))
    assert np.array_equal(backend.score(data, trials=trials).to_numpy()[:-1], np.diag(grid, 1))

    several = backend.score(data, data, enroll_map={"m": list(ids[:3])}).to_numpy()[0]
    points = scorer.space.points(np.vstack([vectors[:3].mean(axis=0), vectors]))
    np.testing.assert_allclose(several, plain_dt.scores(points, *vars(form).values())[:40], atol=1e-3)
    cohort = domain(20, 2, seed=5)
    against = backend.score(data, cohort).to_numpy()
    normalised = (grid - against.mean(axis=1, keepdims=True)) / against.std(axis=1, keepdims=True)
    np.testing.assert_allclose(
        backend.with_norm("z", cohort).score(data, data).to_numpy(), normalised, atol=1e-3
    )


def test_two_workers_train_the_model_that_threads_do(plda, domain, on_two_workers):
    data = domain(110, 10)

    def train():
        supervised = dskv.train_dt(plda, data, "full", pull=1, iterations=2)
        return supervised, dskv.adapt(plda, data, "dt", params="full", rounds=1)

    expected = train()
    with on_two_workers():
        assert all(map(same_model, train(), expected))


KILLED = """
import os, signal, sys
from dskv.cli import main
from dskv.adaptation.objectives import FullForm
gradient, calls = FullForm.gradient, []
def dying(*arguments, **options):
    calls.append(1)
    if len(calls) > 3:
        os.kill(os.getpid(), signal.SIGKILL)
    return gradient(*arguments, **options)
FullForm.gradient = dying
main(sys.argv[1:])
"""


def test_a_killed_run_resumes_to_the_same_bits_and_other_inputs_share_nothing(
    files, cli, monkeypatch, domain
):
    passes, run_pass = [], objectives.run_pass
    monkeypatch.setattr(objectives, "run_pass", lambda *a, **k: passes.append(1) or run_pass(*a, **k))

    def count(*words):
        passes.clear()
        cli(*words, "--overwrite")
        return len(passes), dskv.load("dt.zarr")

    words = "train-dt new.zarr --model plda.zarr -o dt.zarr --params full --pull 1 --iterations 5".split()  # noqa: SIM905
    resumable = [*words, "--work-dir", "work"]
    assert subprocess.run([sys.executable, "-c", KILLED, *resumable, "-q"]).returncode == -signal.SIGKILL
    assert not Path("dt.zarr").exists()
    saved = len(list(Path("work").glob("dt-*")))
    (all_passes, straight), (rest, resumed) = count(*words), count(*resumable)
    assert 0 < rest == all_passes - saved < all_passes
    assert same_model(resumed, straight) and resumed.history == straight.history

    relabelled = domain(60, 8)
    relabelled["speaker"].values[0] = relabelled["speaker"].values[-1]
    dskv.save_embeddings(relabelled, "new.zarr", overwrite=True)
    assert count(*resumable)[0] == count(*words)[0]
    assert count(*resumable, "--cost", "sre10")[0] == count(*words, "--cost", "sre10")[0]


@pytest.mark.parametrize("params", ["four", "full"])
def test_the_papers_method_lowers_the_cost_at_its_operating_point(plda, domain, costs, params):
    adapted = dskv.adapt(plda, domain(50, 12), "dt", params=params)
    assert costs(adapted)[0] < costs(plda)[0] - 0.1
    assert adapted.history["operating_point"].startswith("sre08")
    assert adapted.scorer.threshold == pytest.approx(np.log(9.9))


def test_a_killed_unsupervised_run_resumes_to_the_same_bits(files, cli, monkeypatch):
    passes, run_pass = [], objectives.run_pass
    monkeypatch.setattr(objectives, "run_pass", lambda *a, **k: passes.append(1) or run_pass(*a, **k))
    words = "adapt new.zarr --model plda.zarr --method dt --params full --rounds 2".split()  # noqa: SIM905
    resumable = [*words, "--work-dir", "work", "-o", "resumed.zarr"]
    assert subprocess.run([sys.executable, "-c", KILLED, *resumable, "-q"]).returncode == -signal.SIGKILL
    saved = len(list(Path("work").glob("dt-*")))
    cli(*resumable)
    rest = len(passes)
    cli(*words, "-o", "straight.zarr")
    assert saved > 0 and len(passes) - rest == rest + saved
    resumed, straight = dskv.load("resumed.zarr"), dskv.load("straight.zarr")
    assert same_model(resumed, straight) and resumed.history == straight.history


@pytest.mark.parametrize("params", ["four", "full"])
def test_the_vectors_stay_on_the_workers_between_passes(plda, domain, on_two_workers, tmp_path, params):
    """Their store is deleted before the passes, and this process only ever has references to them."""
    dskv.save_embeddings(domain(60, 10), tmp_path / "new.zarr")
    data = as_embeddings(tmp_path / "new.zarr", "new")
    space, speakers = TrainingSpace.of(plda, data), data.speaker_codes("the test")[1]

    def passes(pairs):
        model = (
            objectives.FourScales(pairs, space.four_terms())
            if params == "four"
            else objectives.FullForm(pairs)
        )
        start = np.ones(4) if params == "four" else space.start.flat()
        return [model.gradient(scale * start, Loss())[1] for scale in (1, 0.5)]

    expected = passes(Pairs(space, data, speakers))
    with on_two_workers() as client:
        pairs = Pairs(space, data, speakers)
        shutil.rmtree(tmp_path / "new.zarr")
        assert np.array_equal(passes(pairs), expected)
        assert all(client.who_has(pairs.blocks)[block.key] for block in pairs.blocks)


def test_collapse_and_runaway_keep_the_last_sound_round(plda, domain, monkeypatch):
    for data, fault in ((domain(100, 1, shift=0.5), "collapse"), (domain(60, 1, shift=1), "runaway")):
        stopped = dskv.adapt(plda, data, "dt")
        assert stopped.history["stopped_by"] == fault and "unchanged" in stopped.history["adaptation"]
        assert stopped.scorer is plda.scorer
    data = domain(50, 12)
    two_rounds = dskv.adapt(plda, data, "dt", rounds=2)
    monkeypatch.setattr(dt, "FEWEST_MATCHES", 2 * two_rounds.history["matching_pairs"][-1] / 600 - 0.01)
    stopped = dskv.adapt(plda, data, "dt")
    assert "collapse in round 3" in stopped.history["adaptation"] and same_model(stopped, two_rounds)
