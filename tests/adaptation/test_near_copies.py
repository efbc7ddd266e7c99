import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dskv
from dskv.adaptation.near_copies import merge_near_copies
from dskv.inputs.conversion import as_embeddings


def with_copies(vectors, counts, noise, seed=0):
    """Each vector `counts` times with noise, in a random order, and the vector that each row came from."""
    random = np.random.default_rng(seed)
    sources = random.permutation(np.arange(len(vectors)).repeat(counts))
    return vectors[sources] + noise * vectors.std(axis=0) * random.normal(
        size=vectors[sources].shape
    ), sources


def merged(vectors, backend):
    return merge_near_copies(as_embeddings(vectors, "the pool"), backend.scorer.psi)


@given(st.integers(0, 10**6), st.sampled_from([0, 0.001, 0.01, 0.1]), st.sampled_from([2, 4, 40]))
@settings(max_examples=12)
def test_each_group_of_copies_becomes_its_mean_in_any_units(plda, domain, seed, noise, copies):
    random = np.random.default_rng(seed)
    clean = domain(20, 5, seed)["vector"].values * np.r_[1e6, np.ones(23)] + 100
    vectors, sources = with_copies(clean, np.where(random.random(100) < 0.4, copies, 1), noise, seed)
    expected = [vectors[sources == source].mean(axis=0) for source in dict.fromkeys(sources)]
    np.testing.assert_allclose(merged(vectors, plda).vectors[:], expected, rtol=1e-9)


@pytest.mark.parametrize(("dim", "separation"), [(4, 6), (24, 14), (24, 200), (150, 400)])
def test_a_speakers_own_segments_stay_apart_however_alike(dim, separation):
    old, new = (dskv.simulate(100, 6, dim, seed=seed, separation=separation) for seed in (0, 1))
    # The radius is a quantile, so one of the 1,500 pairs may fall within it by chance.
    assert len(merged(new, dskv.train(old, scorer="plda", shrinkage=0))) >= 599


def test_a_gap_between_two_domains_makes_no_copies(plda, domain):
    vectors = domain(40, 6)["vector"].values.copy()
    vectors[:120] += 30
    assert len(merged(vectors, plda)) == 240


@pytest.mark.parametrize(
    ("method", "noise"), [(None, 0.01), (None, 0.2), ("dt", 0.01), ("mean-shift", 0.001)]
)
def test_copies_leave_the_gain_of_a_clean_pool(plda, domain, costs, method, noise):
    clean = domain(60, 8)["vector"].values
    options = {"speakers": 60} if method == "mean-shift" else {}
    found, expected = (
        dskv.adapt(plda, pool, method, **options) for pool in (with_copies(clean, 4, noise)[0], clean)
    )
    assert "of 1,920 vectors" in found.history["adaptation"] and found.history["adapted"]
    assert np.less_equal(costs(found), np.multiply(1.1, costs(expected))).all()


def test_copies_do_not_spoil_a_sound_model(plda, domain):
    pool, _ = with_copies(domain(60, 8, shift=0)["vector"].values, 4, 0.01)
    assert not dskv.adapt(plda, pool).history["adapted"]


@pytest.mark.realdata
@pytest.mark.parametrize("name", ["campplus", "dvector", "ivector_mfcc"])
def test_real_utterances_stay_apart_and_their_copies_merge(real_data, name):
    folder = real_data / "speechocean762"
    children, adults = (
        dskv.read_embeddings(
            folder / f"{name}.npy", metadata=folder / "utts.tsv", where=f"split = train and {age}"
        )
        for age in ("age < 18", "age >= 18")
    )
    backend, clean = dskv.train(children, scorer="plda", shrinkage=0), adults["vector"].values
    assert len(merged(clean, backend)) == len(clean)
    assert len(merged(with_copies(clean, 3, 0.2)[0], backend)) == pytest.approx(len(clean), rel=0.01)
