"""pandas, xarray and masked values are matched by their labels, or refused."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dskv
from dskv.metrics.costs import PRESETS

DATA = dskv.simulate(12, 4, 6, seed=1, separation=2)
IDS, SPEAKERS, VECTORS = DATA.segment.values, DATA.speaker.values, DATA.vector.values
SAME = SPEAKERS[:, None] == SPEAKERS
ROWS, COLUMNS = np.random.default_rng(0).permutation(np.column_stack(np.triu_indices(48, 1))).T
ORDER = np.random.default_rng(1).permutation(48)
score = dskv.Backend().score


@pytest.fixture(scope="module")
def key():
    return dskv.trials(IDS[ROWS], IDS[COLUMNS], SAME[ROWS, COLUMNS])


@pytest.fixture(scope="module")
def eer():
    return score(DATA).evaluate().eer


@pytest.mark.parametrize(
    "change",
    [
        lambda key: key.sortby("model"),
        lambda key: key.where(key.model > IDS[9], drop=True),
        lambda key: xr.concat(
            [dskv.trials(IDS[a], IDS[b], SAME[a, b]) for a, b in (([9, 1], [30, 2]), ([7, 3], [4, 40]))],
            "trial",
        ),
    ],
)
def test_trials_survive_xarray(change, key):
    changed = change(key)
    rows, columns = (np.searchsorted(IDS, changed[side].values) for side in ("model", "segment"))
    scores = score(DATA, DATA, trials=changed)
    assert np.array_equal(scores.to_numpy(), score(DATA, DATA).to_numpy()[rows, columns])
    assert np.array_equal(scores.trials.is_target, SAME[rows, columns])


def test_conditions_keep_their_names_and_a_raw_store_is_refused(key, tmp_path, cli):
    table = key.assign(room=("trial", np.where(ROWS % 2, "a", "b"))).to_pandas()
    table.to_csv(tmp_path / "key.csv", index=False)
    read = dskv.read_trials(tmp_path / "key.csv").sortby("segment")
    assert set(read.data_vars) == {"model", "segment", "is_target", "room"}
    direct, through = (score(DATA).evaluate(k, by="room").to_dict() for k in (tmp_path / "key.csv", read))
    assert direct["conditions"] == through["conditions"]
    cli("import", tmp_path / "key.csv", "--kind", "trials", "-o", tmp_path / "key.zarr")
    with pytest.raises(dskv.InputError, match="read_trials"):
        score(DATA, trials=xr.open_zarr(tmp_path / "key.zarr", consolidated=False))
    with pytest.raises(dskv.InputError, match="is missing"):
        score(DATA, trials=key.where(key.is_target))


@pytest.mark.parametrize("options", [{}, {"ci": True, "draws": 100}])
def test_labels_are_matched_by_id(options, key, eer):
    grid = xr.DataArray(SAME, {"model": IDS, "segment": IDS}).isel(model=ORDER)
    for labels in (SAME, grid, grid.T, grid.to_pandas()):
        assert score(DATA).evaluate(labels, **options).eer == eer
    listed = score(DATA, trials=key)
    assert listed.evaluate(listed.to_xarray().sortby("model").is_target, **options).eer == eer
    for scores, labels in ((score(DATA), grid[1:]), (listed, key.is_target.to_pandas().sample(frac=1))):
        with pytest.raises(dskv.InputError, match="do not line up"):
            scores.evaluate(labels, **options)


def test_scores_and_labels_are_matched_by_index(key, eer):
    scores = score(DATA, trials=key).to_xarray().compute()
    table = pd.DataFrame({"s": scores.values, "y": np.where(key.is_target, "target", "nontarget")})
    assert dskv.evaluate(table.s.sort_values(), table.y).eer == eer
    assert dskv.evaluate(scores.sortby("segment"), scores.is_target).eer == eer
    with pytest.raises(dskv.InputError, match="do not line up"):
        dskv.evaluate(table.s[1:], table.y[:-1])
    models, segments = key.model.to_pandas(), key.segment.to_pandas()
    assert dskv.trials(models, segments, table.y.sort_values()).equals(key)
    with pytest.raises(dskv.InputError, match="two orders"):
        dskv.trials(models, segments.sort_values())
    assert list(dskv.trials(DATA.segment, DATA.segment[ORDER]).segment.values) == list(IDS[ORDER])


def test_embeddings_keep_their_ids_and_match_their_columns():
    frame, speakers = pd.DataFrame(VECTORS, IDS), pd.Series(SPEAKERS, IDS).iloc[ORDER]
    table = pd.DataFrame({"id": IDS, "speaker": SPEAKERS})
    for made in (
        dskv.embeddings(frame, speakers=speakers),
        dskv.embeddings(frame, frame.index, speakers),
        dskv.embeddings(VECTORS, list(map(Path, IDS)), speakers),
        dskv.embeddings(VECTORS, table.id, table.speaker.iloc[ORDER]),
        dskv.embeddings(DATA.vector.T, speakers=DATA.speaker[ORDER]),
    ):
        assert list(made.segment.values) == list(IDS) and list(made.speaker.values) == list(SPEAKERS)
        assert np.array_equal(made.vector, VECTORS)
    assert list(score(frame, frame).to_xarray().model.values) == list(IDS)


def test_options_in_any_natural_form():
    scores = score(DATA)
    assert scores.evaluate(p_target=np.array([0.01, 0.005])).min_dcf == scores.evaluate(cost="sre16").min_dcf
    for source in ((scores,), ([1.0, 0.0, 2.0], [1, 0, 0])):
        assert (
            dskv.evaluate(*source, fa_rates=0.01).to_dict()
            == dskv.evaluate(*source, fa_rates=[0.01]).to_dict()
        )
    assert dskv.train(DATA, dskv.Lda(5)).transform(DATA).vector.values.shape == (48, 5)
    assert score(VECTORS, VECTORS[1:2], enroll_map={0: 1}).to_numpy().item() == pytest.approx(1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dskv.evaluate(np.ma.masked_equal([1.0, 0.0, 9.0], 9), [1, 0, 0]), "masked"),
        (lambda: dskv.evaluate([1.0, 0.0, 2.0], np.ma.array([1, 0, 0], mask=[0, 0, 1])), "masked"),
        (lambda: dskv.embeddings(np.ma.masked_greater(VECTORS, 1)), "masked"),
        (lambda: dskv.evaluate([1.0, 0.0], pd.Series(["target", "maybe"])), "'maybe'"),
        (lambda: dskv.embeddings(np.eye(2), speakers=pd.Series(["a", None])), "entry 1 is missing"),
        (lambda: dskv.embeddings([[1, 2], [1]]), "differ in length"),
        (lambda: dskv.embeddings(pd.DataFrame(VECTORS, IDS), IDS[ORDER]), "another order"),
        (lambda: dskv.embeddings(VECTORS, IDS, pd.Series(SPEAKERS, IDS + "x")), "do not line up"),
        (lambda: dskv.train(DATA, None, "snns", neighbors=[3, 4]), "sweep"),
        (lambda: score(DATA).save("s.npy"), "not written as .npy"),
        (lambda: score(DATA).evaluate(cost="sre99"), "unknown cost"),
    ],
)
def test_refusals(call, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(dskv.InputError, match=message):
        call()


def test_the_presets():
    assert {name: (cost.p_targets, cost.c_miss, cost.c_fa) for name, cost in PRESETS.items()} == {
        "sre08": ((0.01,), 10, 1),
        "sre10": ((0.001,), 1, 1),
        "ivector2014": ((1 / 101,), 1, 1),
        **dict.fromkeys(("sre16", "sre18", "sre19", "sre24"), ((0.01, 0.005), 1, 1)),
        "sre21": ((0.01, 0.05), 1, 1),
        "voxceleb": ((0.01,), 1, 1),
        "voxsrc": ((0.05,), 1, 1),
        "asvspoof5": ((0.95,), 1, 10),
    }
    assert PRESETS["ivector2014"].dcf(1 / 101, 0.2, 0.003) == pytest.approx(0.2 + 100 * 0.003)
