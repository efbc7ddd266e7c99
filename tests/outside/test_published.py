"""Real speech, and figures that others published."""

import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import dskv
from tests import oracles

pytestmark = pytest.mark.realdata


def split(real_data, system, name):
    folder = real_data / "speechocean762"
    return dskv.read_embeddings(
        folder / f"{system}.npy", metadata=folder / "utts.tsv", where=f"split = {name}"
    )


@pytest.mark.parametrize(
    ("system", "eer"), [("dvector", 7.361), ("ivector_mfcc", 14.315), ("ivector_mgd", 18.253)]
)
def test_speechocean(system, eer, real_data):
    train, test = (split(real_data, system, name) for name in ("train", "test"))
    assert dskv.Backend().score(test).evaluate().eer * 100 == pytest.approx(eer, abs=1e-3)
    backend = dskv.train(train, "center,whiten,length-norm", "snns", neighbors=600)
    some = test.isel(segment=slice(None, None, 50))
    expected = oracles.snns(
        *[backend.transform(some).vector.values] * 2, backend.transform(train).vector.values, 600
    )
    assert np.array_equal(backend.score(some, some).to_numpy(), expected.astype("f4"))
    assert backend.score(test).evaluate().eer < 0.25


def test_every_step_copes_with_dimensions_that_are_always_zero(real_data):
    train, test = (split(real_data, "dvector", name) for name in ("train", "test"))
    lda = LinearDiscriminantAnalysis(n_components=100).fit(
        train.vector.values.astype(float), list(train.speaker.values)
    )
    theirs = dskv.Backend().score(dskv.embeddings(lda.transform(test.vector.values), speakers=test.speaker))
    assert dskv.train(train, "lda:100").score(test).evaluate().eer == pytest.approx(
        theirs.evaluate().eer, abs=1e-4
    )
    for steps in ("whiten", "center,wccn"):
        assert dskv.train(train, steps).transform(test).vector.values.shape[1] <= 256 - 15
    alive, some = np.flatnonzero(train.vector.values.any(axis=0)), test.isel(segment=slice(50))
    whole, cut = (
        dskv.train(train.isel(dim=dims), scorer="plda", shrinkage=0).score(*[some.isel(dim=dims)] * 2)
        for dims in (slice(None), alive)
    )
    assert np.allclose(whole.to_numpy(), cut.to_numpy(), atol=1e-3)


def test_voxsrc_2023(real_data, cli):
    folder = real_data / "voxsrc2023-val"
    result = cli.json(
        "metrics",
        folder / "VoxSRC2023_val_score.txt",
        "--key",
        folder / "VoxSRC2023_val.txt",
        "--cost",
        "voxsrc",
    )
    assert (round(100 * result["eer"], 3), round(result["min_dcf"], 4)) == (4.095, 0.2142)
