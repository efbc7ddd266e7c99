import dask
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import dskv
from dskv.backend.scorers.neighbours import NeighbourSearch, SplitSearch
from tests import oracles


@pytest.fixture(autouse=True, params=["bits", "lists", "lists from a store", "bits from a store"])
def representation(request, monkeypatch):
    monkeypatch.setattr("dskv.backend.scorers.neighbours.PART_ROWS", 70)
    monkeypatch.setattr("dskv.backend.scorers.snns.STORED_LISTS_UNDER_SHARE", 2 * ("lists" in request.param))
    if request.param == "lists":
        monkeypatch.setattr("dskv.backend.scorers.snns.LISTS_FROM", 0)
        monkeypatch.setattr("dskv.backend.scorers.snns.LISTS_UNDER_SHARE", 2)
    with dask.config.set({"dskv.background_bytes": 0 if "store" in request.param else None}):
        yield


def assert_exact(background, models, tests, size, measure):
    scores = dskv.train(background, scorer="snns", neighbors=size, measure=measure).score(models, tests)
    assert np.array_equal(
        scores.to_numpy(), oracles.snns(models, tests, background, size, measure).astype("f4")
    )


@pytest.mark.parametrize("measure", ["cosine", "euclidean"])
@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(2, 200), st.integers(2, 40), st.sampled_from([np.float32, np.float64]), st.data())
def test_equals_a_brute_force_with_duplicates(measure, count, dim, dtype, data):
    random = np.random.default_rng(count)
    background = random.standard_normal((count, dim)).astype(dtype)[random.integers(0, count, count)]
    models, tests = random.standard_normal((2, 7, dim)).astype(dtype)
    assert_exact(background, models, tests, data.draw(st.integers(1, count)), measure)


@pytest.mark.parametrize(("measure", "offset"), [("cosine", 0), ("euclidean", 0), ("euclidean", 1e4)])
def test_neighbours_that_float32_cannot_rank(measure, offset):
    random = np.random.default_rng(0)
    centres = random.standard_normal((3, 300))
    background = centres[random.integers(0, 3, 900)] + 1e-8 * random.standard_normal((900, 300)) + offset
    assert_exact(background, *(random.standard_normal((2, 10, 300)) + offset), 400, measure)


def test_duplicates_still_tie_after_the_chain():
    dev, test = dskv.simulate(60, 5, 37).vector.values, dskv.simulate(8, 2, 37, seed=1).vector.values
    dev = np.vstack([dev, dev[::-1], dev[5:]])
    backend = dskv.train(dev, "center,whiten,length-norm", "snns", neighbors=100)
    background, queries = backend.transform(dev).vector.values, backend.transform(test).vector.values
    assert np.array_equal(background[:300], background[300:600][::-1])
    expected = oracles.snns(queries, queries, background, 100).astype("f4")
    assert np.array_equal(backend.score(test, test).to_numpy(), expected)


def test_a_vector_is_not_its_own_neighbour_but_its_namesake_may_be():
    vectors = np.random.default_rng(0).standard_normal((40, 6))
    backend = dskv.train(vectors, scorer="snns", neighbors=5)
    sets = [oracles.neighbours(vector, vectors, 5, own=row) for row, vector in enumerate(vectors)]
    assert np.allclose(
        backend.score(vectors, vectors).to_numpy(), [[len(a & b) / 5 for b in sets] for a in sets]
    )
    others = vectors[::-1].copy()
    assert np.allclose(backend.score(others, others).to_numpy(), oracles.snns(others, others, vectors, 5))
    with pytest.raises(dskv.InputError, match="own neighbour"):
        backend.with_options(neighbors=40).score(vectors).to_numpy()


@pytest.fixture
def searched(monkeypatch):
    """How many vectors were compared with the background."""
    counts = []
    for kind in (NeighbourSearch, SplitSearch):
        monkeypatch.setattr(
            kind, "sets", lambda *given, find=kind.sets: counts.append(len(given[1])) or find(*given)
        )
    return counts


def test_a_sweep_searches_once_for_each_vector(searched, tmp_path):
    dev, test = dskv.simulate(50, 4, 10), dskv.simulate(300, 3, 10, seed=1)
    sweep = dskv.train(dev, scorer="snns", neighbors=5).sweep(test, neighbors=[5, 20, 80])
    with dskv.cluster(work_dir=tmp_path):
        swept = {size: scores.to_numpy() for size, scores in sweep.items()}
    assert sum(searched) == 900
    for size, scores in swept.items():
        alone = dskv.train(dev, scorer="snns", neighbors=size).score(test).to_numpy()
        assert np.array_equal(scores, alone, equal_nan=True)


def test_stored_sets_are_reused_until_an_input_changes(searched, tmp_path):
    test = dskv.simulate(20, 3, 10, seed=1)

    def scores(seed):
        return (
            dskv.train(dskv.simulate(50, 4, 10, seed=seed), scorer="snns", neighbors=9)
            .score(test, test)
            .to_numpy()
        )

    with dskv.cluster(work_dir=tmp_path):
        assert np.array_equal(scores(2), scores(2))
        assert sum(searched) == 60
        changed = scores(3)
    assert np.array_equal(changed, scores(3))


def test_a_saved_background_scores_the_same_on_grids_and_lists(tmp_path):
    backend, test = (
        dskv.train(dskv.simulate(50, 4, 10), "center", "snns", neighbors=9),
        dskv.simulate(9, 2, 10, seed=1),
    )
    backend.save(tmp_path / "m.zarr")
    scores = dskv.load(tmp_path / "m.zarr").score(test, test)
    listed = scores.select(dskv.trials(test.segment[:2], test.segment[1:3])).to_numpy()
    assert np.array_equal(scores.to_numpy(), backend.score(test, test).to_numpy())
    assert np.array_equal(listed, scores.to_numpy()[[0, 1], [1, 2]])
