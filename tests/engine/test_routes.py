"""A plan names its route, and the run takes that route: what the run did is seen from the tasks it made."""

from types import SimpleNamespace

import dask
import numpy as np
import pytest

import dskv
from dskv.backend.thin import ScoreAtOnce
from dskv.engine import graph, lists, routes
from dskv.engine.workdir import Scratch
from dskv.scopes import scope
from dskv.scoring import planning
from dskv.scoring.scores import scored_trials
from tests.frontend.test_training import simulated

DATA = dskv.simulate(150, 4, 48)
FEW = DATA.isel(segment=[0, 4, 8]).assign_coords(segment=list("abc"))
OTHERS = dskv.simulate(75, 4, 48, seed=1)
IDS = DATA.segment.values
SPARSE = dskv.trials(IDS, np.roll(IDS, 1))
# It names 20 of the 600 vectors, so it is full only among those.
FULL = dskv.trials(np.repeat(IDS[:10], 10), np.tile(IDS[10:20], 10))
OF_THE_FEW = dskv.trials(np.resize(list("abc"), len(IDS)), IDS)
NO_ROOM = {"dskv.resident_bytes_a_thread": 0}


@pytest.fixture
def seen(monkeypatch):
    """The number of tasks of each step, and the shortcuts that were taken."""
    steps = {}

    def watch(owner, name, note):
        original = getattr(owner, name)

        def watched(*arguments, **options):
            note(*arguments)
            return original(*arguments, **options)

        monkeypatch.setattr(owner, name, watched)

    watch(graph._Graph, "add", lambda step, calls: steps.update({step.name.replace("-", " "): len(calls)}))
    watch(lists, "_looked_up", lambda *_: steps.update({"looked up": 1}))
    watch(ScoreAtOnce, "__call__", lambda *_: steps.update(thin=1))
    watch(Scratch, "__init__", lambda _, purpose, *__: steps.update({f"scratch for {purpose}": 1}))
    return steps


def assert_agrees(route, steps):
    signs = {
        "thin": "thin",
        "looked up": "looked up",
        "spilled": "scratch for prepared",
        "reordered": "reorder tests",
        "audio": "score audio",
    }
    assert {word for word in signs if word in route} == {word for word in signs if signs[word] in steps}


def stored(tmp_path, data=DATA):
    dskv.Backend().score(data).save(tmp_path / "s.zarr")
    return dskv.read_scores(tmp_path / "s.zarr")


def fused(*systems):
    return dskv.fuse(list(systems), weights=[1, 2]).apply(list(systems))


def after_the_grid(trials):
    scores = dskv.Backend().score(DATA)
    scores.to_numpy()
    return scores.select(trials)


def switched(trials=None):
    systems = [dskv.Backend().score(OTHERS, DATA), dskv.train(DATA, scorer="plda").score(OTHERS, DATA)]
    scores = dskv.switch(systems)
    return scores if trials is None else scores.select(trials)


score = dskv.Backend().score
JOBS = [
    (lambda _: score(DATA), {}, "grid from embeddings"),
    (lambda _: score(FEW, DATA), {}, "grid from embeddings"),
    (lambda _: score(DATA, trials=SPARSE), {}, "list from embeddings"),
    (lambda _: score(DATA, trials=SPARSE), NO_ROOM, "list from embeddings"),
    (lambda _: score(DATA, trials=FULL), {}, "list from embeddings, looked up in the whole grid"),
    (lambda _: after_the_grid(FULL), {}, "list from embeddings"),
    (lambda _: score(DATA), NO_ROOM, "grid from embeddings, with the vectors spilled to the work folder"),
    (
        lambda _: dskv.Backend(enroll_rule="mean-score").score(OTHERS, DATA, enroll_speakers=True),
        NO_ROOM,
        "grid from embeddings, with the tests spilled to the work folder",
    ),
    (
        lambda _: score(DATA, FEW),
        {"dskv.resident_bytes_a_thread": 10_000, "dskv.threads": 2},
        "thin grid from embeddings",
    ),
    (
        lambda _: score(FEW, DATA, trials=OF_THE_FEW),
        NO_ROOM,
        "thin list from embeddings, looked up in the whole grid",
    ),
    (stored, {}, "grid from a store"),
    (lambda folder: stored(folder).select(FULL), {}, "list from a store"),
    (
        lambda folder: stored(folder, DATA.isel(segment=slice(20))).select(FULL),
        {},
        "list from a store, looked up in the whole grid",
    ),
    (lambda _: score(DATA).read_as(negate=True), {}, "grid from embeddings"),
    (
        lambda folder: fused(score(DATA), stored(folder, DATA.isel(segment=slice(None, None, -1)))),
        {},
        "grid from several systems (grid from embeddings; grid from a store, reordered in the work folder)",
    ),
    (lambda _: switched(), {}, "grid from several systems (grid from embeddings; grid from embeddings)"),
]


@pytest.mark.parametrize(("make", "settings", "route"), JOBS)
def test_the_run_takes_the_planned_route(make, settings, route, seen, tmp_path):
    with dask.config.set(settings):
        scores = make(tmp_path)
        plan = scores.plan()
        seen.clear()
        scores.to_numpy()
    assert plan.route == route and route in repr(plan)
    assert_agrees(route, seen)
    assert (plan.work_folder_bytes > 0) == ("work folder" in route)
    if route.startswith(("grid", "thin grid")):
        assert plan.tasks == seen["score"]


def test_a_switched_list_is_planned_for_the_trials_of_each_system(seen):
    models = OTHERS.segment.values
    scores = switched(dskv.trials(np.resize(models, len(IDS)), IDS))
    route = scores.plan().route
    seen.clear()
    scores.to_numpy()
    assert route.startswith("list")
    assert_agrees(route, seen)


@pytest.mark.parametrize("k", [1, 50])
def test_a_search_has_the_planned_tasks(k, seen):
    vectors = np.random.default_rng(0).standard_normal((4000, 4))
    scores = score(vectors[:1100], vectors)
    plan = planning.plan_space(scored_trials(scores), k=k)
    scores.top_k(k)
    assert (plan.route, plan.tasks) == ("search of a grid from embeddings", seen["search"])


@pytest.mark.parametrize("threads", [2, 16, 64])
def test_all_pairs_of_voxceleb2_are_planned_in_2_gb_and_50_mb_a_thread(threads):
    sizes = routes.VectorSizes(4 * 192, 4 * 192, is_one_set=True)
    trials = SimpleNamespace(has_key=True, class_sizes=lambda: (596_080_000_000, 160_000_000, 0))
    with scope(threads=threads):
        route = routes.choose_route("embeddings", (1_092_009,) * 2, vectors=sizes)
        assert 1e9 < planning._memory(trials, route, None, None) < 2e9 + 50e6 * threads


@pytest.mark.parametrize("trials", [None, dskv.trials(["u0", "u1"], ["u2", "u3"])])
def test_gmm_scores_come_from_audio(trials, seen):
    segments = simulated(7, 60)
    scores = dskv.score_gmm(segments, segments, model=dskv.train_ubm(segments, components=2), trials=trials)
    route = scores.plan().route
    assert "score audio" not in seen
    scores.to_numpy()
    assert route == ("grid from audio" if trials is None else "list from audio")
    assert_agrees(route, seen)
