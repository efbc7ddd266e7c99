"""`verify` and a gallery give the scores of a batch, bit for bit."""

import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import dskv
from dskv import kernels
from dskv.backend import gallery as galleries
from dskv.backend.calibration import Calibration
from dskv.backend.scorers.discriminative import DiscriminativePlda, Quadratic

DIM = 12
NAMES = ["cosine", "euclidean", "plda", "kaldi norm", "dt", "snns", "snns s", "z", "t", "zt", "as-cross"]
NAMES += ["calibrated", "raw-mean", "mean-score", "mean-score z"]


@pytest.fixture(scope="module")
def dev():
    return dskv.simulate(30, 4, DIM)


@pytest.fixture(scope="module")
def backends(dev):
    plda = dskv.train(dev, scorer="plda", shrinkage=0, steps="center,lda:10,length-norm")
    snns = dskv.train(dev, scorer="snns", neighbors=30)
    return {
        "cosine": dskv.Backend(),
        "euclidean": dskv.train(dev, scorer="euclidean"),
        "plda": plda,
        "kaldi norm": plda.with_options(plda_norm="kaldi"),
        "dt": replace(plda, scorer=DiscriminativePlda.of(plda.scorer, Quadratic.of(plda.scorer))),
        "snns": snns,
        "snns s": snns.with_norm("s", dev),
        **{norm: plda.with_norm(norm, dev) for norm in ("z", "t", "zt")},
        "as-cross": plda.with_norm("as-cross", dev, top=20),
        "calibrated": replace(plda.with_norm("as", dev, top=20), calibration=Calibration(1.7, -3.0, 0.5)),
        "raw-mean": plda.with_options(enroll_rule="raw-mean"),
        "mean-score": plda.with_options(enroll_rule="mean-score"),
        "mean-score z": plda.with_options(enroll_rule="mean-score").with_norm("z", dev),
    }


@pytest.fixture
def small_parts(monkeypatch):
    sizes = {"PART_MODELS": 40, "LEAST_SCREENED": 16, "FIRST_MODELS": 1, "FIRST_MODELS_A_MATCH": 2}
    for name, value in {**sizes, "SAMPLE_TESTS": 8, "STRIP_ROWS": 32}.items():
        monkeypatch.setattr(galleries, name, value)


def random_vectors(count, seed):
    return np.random.default_rng(seed).standard_normal((count, DIM), np.float32)


def assert_as_batch(gallery, scores, tests, k=4):
    """`scores` are those of the gallery's models, in order, against the tests."""
    ids = scores.trials.models.to_list()
    assert gallery.ids == ids
    for test, column in zip(tests, scores.to_numpy().T, strict=True):
        best = np.argsort(-column, kind="stable")[:k]
        found = gallery.identify(test, k=k)
        assert (found.models, found.scores) == ([ids[row] for row in best], column[best].tolist())
        assert gallery.verify(ids[-1], test).score == column[-1]


@pytest.mark.parametrize("name", NAMES)
def test_verify_gives_the_score_of_a_batch(backends, name):
    backend, models, tests = backends[name], random_vectors(9, 1), random_vectors(3, 2)
    single = backend.score(models, tests).to_numpy()
    grouped = backend.score(models, tests, enroll_map={"a": ["0", "1"], "b": list("23456")}).to_numpy()
    for column, test in enumerate(tests):
        assert backend.verify(models[column], test).score == single[column, column]
        assert backend.verify(models[:2], test).score == grouped[0, column]
        assert backend.verify(models[2:7], test.tolist()).score == grouped[1, column]


@pytest.mark.parametrize("name", ["snns", "calibrated"])
def test_a_member_of_the_background_or_cohort_does_not_meet_itself(backends, dev, name):
    batch = backends[name].score(dev, dev).to_numpy()
    assert backends[name].verify(dev.isel(segment=3), dev.isel(segment=[50])).score == batch[3, 50]
    gallery = backends[name].enroll(dev)
    assert gallery.identify(dev.isel(segment=7), k=3).scores == np.sort(batch[:, 7])[:-4:-1].tolist()


@pytest.mark.parametrize("name", NAMES)
def test_a_gallery_gives_the_best_of_a_batch(backends, small_parts, name):
    backend, models, tests = backends[name], random_vectors(150, 1), random_vectors(3, 2)
    models[100:130] = models[:30]
    assert_as_batch(backend.enroll(models), backend.score(models, tests), tests)
    enrolment = {f"m{row}": [str(row + 2 * more) for more in range(row % 3, -1, -1)] for row in range(90)}
    gallery = backend.enroll(models, enroll_map=enrolment)
    assert_as_batch(gallery, backend.score(models, tests, enroll_map=enrolment), tests)


@pytest.mark.skipif(not kernels.can_screen(1), reason="this processor has no 8-bit products")
def test_a_gallery_scores_few_of_its_models_exactly(monkeypatch):
    gallery, listed, sizes = dskv.Backend().enroll(random_vectors(20_000, 1)), kernels.listed_products, []
    monkeypatch.setattr(
        kernels, "listed_products", lambda *given: sizes.append(len(given[2])) or listed(*given)
    )
    gallery.identify(random_vectors(1, 2))
    assert 0 < sum(sizes) < 1000


def test_nearly_parallel_vectors_get_the_precision_of_a_batch(small_parts):
    cosine, models, tests = dskv.Backend(), random_vectors(100, 1) + 300, random_vectors(2, 2) + 300
    batch = cosine.score(models, tests)
    assert batch.to_numpy().dtype == np.float64
    assert_as_batch(cosine.enroll(models), batch, tests)
    assert cosine.verify(models[5], tests[1]).score == batch.to_numpy()[5, 1]


@pytest.mark.parametrize("name", ["plda", "mean-score"])
def test_after_any_changes_a_gallery_is_a_batch_of_what_is_left(backends, small_parts, name, tmp_path):
    backend, vectors, tests = backends[name], random_vectors(200, 1), random_vectors(2, 2)
    random, gallery, held = np.random.default_rng(3), backend.enroll(), {}
    for step in range(120):
        model = f"m{random.integers(70)}"
        held.pop(model, None)
        if model in gallery and step % 2:
            gallery.remove(model)
        else:
            held[model] = np.sort(random.choice(200, random.integers(1, 4), replace=False))
            gallery.add(vectors[held[model]], model=model, replace=True)
    batch = backend.score(
        vectors, tests, enroll_map={model: rows.astype(str) for model, rows in held.items()}
    )
    gallery.save(tmp_path / "gallery.zarr")
    for each in (gallery, dskv.load(tmp_path / "gallery.zarr"), pickle.loads(pickle.dumps(gallery))):
        assert_as_batch(each, batch, tests)
    facts = dskv.info(tmp_path / "gallery.zarr").to_dict()
    assert (facts["kind"], facts["models"], facts["format_version"]) == ("gallery", len(held), 4)


def test_means_with_counts_are_enrolled_as_a_batch_takes_them(backends):
    means, tests, counts = random_vectors(3, 1), random_vectors(2, 2), {"0": 1, "1": 7, "2": 30}
    batch = backends["plda"].score(means, tests, num_utts=counts)
    assert_as_batch(backends["plda"].enroll(means, num_utts=counts), batch, tests)


def test_a_threshold_decides_and_a_score_that_equals_it_is_accepted(tmp_path):
    backend = dskv.Backend().with_threshold(1)
    assert backend.verify([1, 0], [2, 0]) and not backend.verify([1, 0], [1, 1])
    with pytest.raises(dskv.InputError, match="no threshold"):
        bool(dskv.Backend().verify([1, 0], [0, 1]))
    gallery = backend.enroll({"ann": [1, 0], "bob": [0, 1]})
    assert gallery.identify([0, 2]).model == "bob"
    nobody = gallery.identify([1, 2], k=5)
    assert not nobody and nobody.models == ["bob", "ann"]
    assert dskv.Backend().enroll({"ann": [1, 0]}).identify([-1, 0]).model == "ann"
    gallery.remove(["ann", "bob"])
    gallery.save(tmp_path / "empty.zarr")
    assert dskv.load(tmp_path / "empty.zarr").identify([1, 0]) == dskv.Identification(None, [], [], 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda gallery: gallery.add({"cy": [1, 1], "ann": [1, 2]}), "already has a model 'ann'"),
        (lambda gallery: gallery.add({"cy": [1, 1], "di": [np.nan, 2]}), "'di' holds NaN"),
        (lambda gallery: gallery.add([[1, 1], [-1, -1]], model="cy"), "means of .*'cy' is all zeros"),
        (lambda gallery: gallery.add([1, 1]), "needs an id"),
        (lambda gallery: gallery.add(np.eye(2)), "has no ids, .* pass `model`"),
        (lambda gallery: gallery.verify(np.ones(2), "ann"), "the id of a model first"),
        (lambda gallery: gallery.add([1, 1, 1], model="cy"), "3 dimensions but the gallery has 2"),
        (
            lambda gallery: gallery.add([1, 1], model="cy", enroll_speakers=True),
            "leave out the other options",
        ),
        (lambda gallery: gallery.add({"cy": [1, 1]}, num_utts={"cy": 3}), "would have no effect"),
        (lambda gallery: gallery.remove(["ann", "cy"]), "has no model 'cy'"),
        (lambda gallery: gallery.verify("cy", [1, 1]), "has no model 'cy'"),
        (lambda gallery: gallery.identify([0, 0]), "is all zeros"),
        (lambda gallery: gallery.identify([1, 2, 3]), "3 dimensions but the enrolment has 2"),
        (lambda gallery: gallery.identify(np.eye(2)), "2 vectors, where one is needed"),
        (lambda gallery: gallery.identify([1, 1], k=0), "k"),
        (lambda gallery: dskv.Gallery("model.zarr"), "needs a back end, not str"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(call, message):
    gallery = dskv.Backend().enroll({"ann": [1, 0], "bob": [0, 1]})
    with pytest.raises(dskv.InputError, match=message):
        call(gallery)
    assert gallery.ids == ["ann", "bob"]


def test_odd_ids_survive_a_store(tmp_path):
    ids = ["", "Ann Lee", "a\nb", "007", "55", "7"]
    vectors = dskv.embeddings(random_vectors(6, 1), ids=ids)
    dskv.save_embeddings(vectors, tmp_path / "vectors.zarr")
    gallery = dskv.Backend().enroll(tmp_path / "vectors.zarr")
    gallery.save(tmp_path / "gallery.zarr")
    loaded = dskv.load(tmp_path / "gallery.zarr")
    assert list(loaded) == ids and loaded.identify(vectors.isel(segment=0)).model == ""
    loaded.remove(b"7")  # Its one byte is the number 55.
    loaded.remove(np.array("007"))
    assert list(loaded) == ["", "Ann Lee", "a\nb", "55"]


def test_a_gallery_keeps_its_own_copy_and_a_used_back_end_is_freed():
    backend, vectors = dskv.Backend(), random_vectors(4, 1)
    gallery, test, alive = backend.enroll(vectors), vectors[2].copy(), weakref.ref(backend)
    vectors[:] = 1
    gallery.add(random_vectors(2, 2), model="group")  # This prepares all again.
    assert gallery.identify(test).model == "2"
    del backend, gallery
    gc.collect()
    assert alive() is None


def test_threads_see_each_change_whole_and_lose_none(backends, small_parts):
    backend, vectors = backends["calibrated"], random_vectors(100, 1)
    gallery = backend.enroll(vectors[:50])
    exact = backend.score(vectors, vectors[:1]).to_numpy()[:, 0].tolist()

    def add_two_and_search(row):
        gallery.add({str(row): vectors[row], str(row + 25): vectors[row + 25]})
        found = gallery.identify(vectors[0], k=100)
        assert len(found.models) % 2 == 0 and str(row) in found.models
        assert found.scores == [exact[int(model)] for model in found.models]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_two_and_search, range(50, 75)))
    assert len(gallery) == 100
