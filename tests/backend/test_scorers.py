import numpy as np
import pytest
from scipy.spatial.distance import cdist

import dskv
from tests import oracles

DEV = dskv.simulate(80, 5, 8)
COHORT = dskv.simulate(15, 4, 8, seed=2)
POOL = dskv.simulate(9, np.arange(9) + 1, 8, seed=1)
TESTS = dskv.simulate(5, 2, 8, seed=3)
MAP = {name: group.segment.values.tolist() for name, group in POOL.groupby("speaker")}
GROUPS = [POOL.vector.sel(segment=ids).values.astype(float) for ids in MAP.values()]
SCORERS = {"cosine": {}, "euclidean": {}, "snns": {"neighbors": 90}, "plda": {"shrinkage": 0}}


def trained(scorer):
    return dskv.train(DEV, "center,whiten,length-norm", scorer, **SCORERS[scorer])


def covariances(plda):
    inverse = np.linalg.inv(plda.transform)
    return plda.mean, inverse * plda.psi @ inverse.T, inverse @ inverse.T


def test_cosine_and_distance_match_their_definitions():
    first, second = POOL.vector.values, TESTS.vector.values
    assert np.allclose(
        dskv.Backend().score(first, second).to_numpy(), oracles.cosine(first, second), atol=1e-6
    )
    distant = np.vstack([first, second]) + np.float32(1e4)
    distances = dskv.train(distant, scorer="euclidean").score(distant, distant).to_numpy()
    assert np.allclose(distances, -cdist(distant, distant), atol=1e-5)
    assert not np.diag(distances).any()


@pytest.mark.parametrize("dims", [8, 3], ids=["fewer counts than dimensions", "more"])
def test_plda_is_the_exact_likelihood_ratio_for_any_count(dims):
    backend = dskv.train(DEV, f"whiten:{dims}", "plda", shrinkage=0)
    model, tests = covariances(backend.scorer), backend.transform(TESTS).vector.values
    expected = [
        [oracles.plda(backend.transform(group).vector.values, test, *model) for test in tests]
        for group in GROUPS
    ]
    assert np.allclose(backend.score(POOL, TESTS, enroll_map=MAP).to_numpy(), expected, atol=1e-4)
    single = [[oracles.plda([one], other, *model) for other in tests] for one in tests]
    assert np.allclose(backend.score(TESTS, TESTS).to_numpy(), single, atol=1e-4)


@pytest.mark.parametrize("scorer", SCORERS)
def test_enrolment_rules(scorer):
    backend = trained(scorer).with_options(ignore_counts=True)

    def by(rule):
        return backend.with_options(enroll_rule=rule).score(POOL, TESTS, enroll_map=MAP).to_numpy()

    each = [backend.score(group, TESTS).to_numpy().mean(axis=0) for group in GROUPS]
    assert np.allclose(by("mean-score"), each, atol=1e-5)
    raw_means = np.array([group.mean(axis=0) for group in GROUPS])
    assert np.allclose(by("raw-mean"), backend.score(raw_means, TESTS).to_numpy(), atol=1e-5)
    means = np.array([backend.transform(group).vector.values.mean(axis=0) for group in GROUPS])
    bare = dskv.Backend(scorer=backend.scorer)
    assert np.allclose(
        by("mean"), bare.score(means, backend.transform(TESTS).vector.values).to_numpy(), atol=1e-5
    )


def normalised(method, raw, by_model, by_test, within, top):
    """`by_model` is models x cohort, `by_test` tests x cohort, `within` cohort x cohort."""

    def standard(score, cohort):
        return (score - np.mean(cohort)) / np.std(cohort)

    result = np.empty(raw.shape)
    for (i, j), score in np.ndenumerate(raw):
        best_i, best_j = (
            np.argsort(-by_model[i], kind="stable")[:top],
            np.argsort(-by_test[j], kind="stable")[:top],
        )
        z, t = standard(score, by_model[i]), standard(score, by_test[j])
        if method == "zt":
            t = standard(z, [standard(s, np.delete(within[c], c)) for c, s in enumerate(by_test[j])])
        elif method in ("as", "as-cross"):
            mine, theirs = (best_i, best_j) if method == "as" else (best_j, best_i)
            z, t = standard(score, by_model[i, mine]), standard(score, by_test[j, theirs])
        result[i, j] = z if method == "z" else t if method in ("t", "zt") else (z + t) / 2
    return result


@pytest.mark.parametrize("scorer", SCORERS)
@pytest.mark.parametrize("method", ["z", "t", "zt", "s", "as", "as-cross"])
def test_normalisation_matches_a_plain_loop_on_grids_and_lists(scorer, method):
    backend, top = trained(scorer), 20 if method.startswith("as") else None
    parts = [(POOL, TESTS, MAP), (POOL, COHORT, MAP), (TESTS, COHORT, None), (COHORT, COHORT, None)]
    raw = [backend.score(a, b, enroll_map=models).to_numpy().astype(float) for a, b, models in parts]
    scores = backend.with_norm(method, COHORT, top=top).score(POOL, TESTS, enroll_map=MAP)
    listed = scores.select(dskv.trials([list(MAP)[7], list(MAP)[2]], TESTS.segment.values[[1, 8]])).to_numpy()
    assert np.allclose(scores.to_numpy(), normalised(method, *raw, top), atol=2e-4)
    assert np.array_equal(listed, scores.to_numpy()[[7, 2], [1, 8]])


@pytest.mark.parametrize("scorer", ["cosine", "euclidean", "plda"])
def test_a_sparse_list_that_needs_few_cohort_scores_matches_its_grid(scorer):
    backend = trained(scorer).with_norm("as-cross", DEV, top=5)
    models, tests = POOL.segment.values[:10].tolist(), TESTS.segment.values.tolist()
    listed = backend.score(POOL, TESTS, trials=dskv.trials(models, tests)).to_numpy()
    assert np.array_equal(listed, backend.score(POOL, TESTS).to_numpy().diagonal())


@pytest.mark.parametrize(("method", "top"), [("z", None), ("as", 10), ("as-cross", 60)])
def test_a_vector_is_not_in_its_own_cohort(method, top):
    raw = oracles.cosine(COHORT.vector, COHORT.vector)
    others = np.array([np.sort(np.delete(row, place))[-(top or 59) :] for place, row in enumerate(raw)])
    z = (raw - others.mean(axis=1)[:, None]) / others.std(axis=1)[:, None]
    scores = dskv.Backend().with_norm(method, COHORT, top=top).score(COHORT, COHORT).to_numpy()
    assert np.allclose(scores, z if method == "z" else (z + z.T) / 2, atol=1e-3)


def test_a_cohort_of_speaker_means():
    means = COHORT.vector.groupby(COHORT.speaker).mean().values
    ours, plain = (
        dskv.Backend().with_norm("s", COHORT, cohort_means=True),
        dskv.Backend().with_norm("s", means),
    )
    assert np.allclose(ours.score(POOL, TESTS).to_numpy(), plain.score(POOL, TESTS).to_numpy(), atol=1e-4)


@pytest.mark.parametrize("scorer", SCORERS)
@pytest.mark.parametrize("rule", ["mean", "mean-score"])
def test_a_score_does_not_depend_on_the_other_trials(scorer, rule):
    backend = trained(scorer).with_norm("as", COHORT, top=30).with_options(enroll_rule=rule)
    enroll, tests = dskv.simulate(300, 2, 8, seed=4), dskv.simulate(700, 1, 8, seed=5)
    models = {f"m{place}": list(ids) for place, ids in enumerate(enroll.segment.values.reshape(-1, 2))}
    grid, random = backend.score(enroll, tests, enroll_map=models).to_numpy(), np.random.default_rng(0)
    for count in (1, 900, 15_000, 60_000):
        rows, columns = random.integers(0, 300, count), random.integers(0, 700, count)
        trials = dskv.trials(np.array(list(models))[rows], tests.segment.values[columns])
        listed = backend.score(enroll, tests, enroll_map=models, trials=trials).to_numpy()
        assert np.array_equal(listed, grid[rows, columns])


def test_identical_vectors_tie_exactly():
    data = dskv.embeddings(np.tile(DEV.vector.values[:1], (2100, 1)), speakers=np.arange(2100) % 700)
    result = trained("plda").score(data).evaluate()
    assert (result.eer, result.min_dcf) == (0.5, 1)


@pytest.mark.parametrize("scorer", SCORERS)
def test_a_saved_model_scores_the_same(scorer, tmp_path):
    backend = trained(scorer).with_norm("as", COHORT, top=10)
    backend.save(tmp_path / "model.zarr")
    before, after = (
        b.score(POOL, TESTS, enroll_map=MAP).to_numpy() for b in (backend, dskv.load(tmp_path / "model.zarr"))
    )
    assert np.array_equal(before, after)


def test_a_flat_cohort_is_refused():
    with pytest.raises(dskv.InputError, match=r"'s3-0-0' has the same score against all"):
        dskv.Backend().with_norm("t", np.ones((5, 8))).score(POOL, TESTS).to_numpy()


def test_counts_for_a_scorer_that_takes_none_get_a_warning(caplog):
    data = dskv.simulate(5, 3, 4)
    asked = dskv.Backend().with_options(ignore_counts=False).score(data, data, enroll_speakers=True)
    assert "ignore_counts=False has no effect" in caplog.text
    by_map = {speaker: list(own.segment.values) for speaker, own in data.groupby("speaker")}
    assert np.array_equal(asked.to_numpy(), dskv.Backend().score(data, data, enroll_map=by_map).to_numpy())
