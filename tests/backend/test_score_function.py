"""`dskv.score` and `dskv.train` do in one call what a chain of smaller calls does."""

import numpy as np
import polars as pl
import pytest

import dskv

DEV, POOL = dskv.simulate(40, 5, 8), dskv.simulate(10, 4, 8, seed=1)
ENROLS = np.arange(40) % 4 < 2
ENROLL, TEST = POOL.isel(segment=ENROLS), POOL.isel(segment=~ENROLS)


def same(first, second):
    return np.array_equal(first.to_numpy(), second.to_numpy(), equal_nan=True)


def test_training_takes_labels_a_selection_and_settings():
    speakers = dict(zip(DEV.segment.values, DEV.speaker.values, strict=True))
    parts = pl.DataFrame({"id": DEV.segment.values, "part": np.arange(200) // 100})
    found = dskv.train(
        DEV.drop_vars("speaker"),
        "center",
        "plda",
        shrinkage=0,
        utt2spk=speakers,
        metadata=parts,
        where="part = 0",
        counts="one",
        norm="as",
        top=10,
        cohort_where="part = 1",
    )
    first, second = DEV.isel(segment=slice(100)), DEV.isel(segment=slice(100, None))
    expected = (
        dskv.train(first, "center", "plda", shrinkage=0)
        .with_options(ignore_counts=True)
        .with_norm("as", second, top=10)
    )
    assert same(*(each.score(ENROLL, TEST, enroll_speakers=True) for each in (found, expected)))


def test_a_model_is_given_trained_or_implied(tmp_path):
    backend = dskv.train(DEV, "center", "snns", neighbors=20)
    backend.save(tmp_path / "model.zarr")
    expected = backend.score(ENROLL, TEST)
    assert same(dskv.score(ENROLL, TEST, model=tmp_path / "model.zarr"), expected)
    assert same(dskv.score(ENROLL, TEST, train=DEV, steps="center", scorer="snns", neighbors=20), expected)
    wider = dskv.train(DEV, "center", "snns", neighbors=50).score(ENROLL, TEST)
    assert same(dskv.score(ENROLL, TEST, model=backend, neighbors=50), wider)
    assert same(dskv.sweep(expected, [20, 50])[50], wider)
    distances = np.linalg.norm(ENROLL.vector.values[:, None] - TEST.vector.values, axis=2)
    assert dskv.score(ENROLL, TEST, scorer="euclidean").to_numpy() == pytest.approx(-distances, rel=1e-5)


def test_one_selection_splits_one_set():
    pool = POOL.assign(role=("segment", np.where(ENROLS, "enroll", "test")))
    expected = dskv.Backend().score(ENROLL, TEST)
    assert same(dskv.score(pool, enroll_where="role = enroll"), expected)
    assert same(dskv.score(pool, test_where="role = test"), expected)


def test_a_models_own_cohort_can_be_reused_or_dropped():
    normalised = dskv.Backend().with_norm("as", DEV, top=10)
    assert same(normalised.with_norm("z").score(POOL), dskv.Backend().with_norm("z", DEV).score(POOL))
    assert same(dskv.score(POOL, model=normalised, top=30), dskv.score(POOL, norm="as", cohort=DEV, top=30))
    assert same(normalised.with_norm("none").score(POOL), dskv.Backend().score(POOL))


def test_a_table_about_the_models_gives_conditions():
    members = {f"model{place}": ids for place, ids in enumerate(ENROLL.segment.values.reshape(-1, 2))}
    phones = pl.DataFrame({"id": list(members), "phone": ["old"] * 3 + ["new"] * 7})
    result = dskv.score(ENROLL, TEST, enroll_map=members, metadata=phones).evaluate(by="model.phone")
    assert sorted(each.result.n_target for each in result.conditions.values()) == [6, 14]


def test_spoofed_lines_are_scored_and_never_count_as_targets(tmp_path):
    ids, key = POOL.segment.values, tmp_path / "key"
    key.write_text(f"{ids[0]} {ids[1]} target\n{ids[0]} {ids[2]} spoof\n{ids[0]} {ids[9]} nontarget\n")
    assert len(dskv.score(POOL, trials=key)) == 3
    result = dskv.score(POOL, trials=key).evaluate()
    assert (result.n_target, result.n_nontarget) == (1, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scorer": "plda"}, 'scorer="plda" needs `train`'),
        ({"steps": "center"}, "`steps` needs `train`"),
        ({"model": dskv.Backend(), "train": DEV}, "either `model` or `train`"),
        ({"norm": "s"}, "need `cohort`"),
        ({"norm": "none", "cohort": DEV}, "`cohort` needs `norm`"),
        ({"cohort_where": "speaker = a"}, "`cohort_where` need `norm`"),
        ({"ignore_counts": False}, "ignore_counts=False needs to know how many vectors"),
        ({"counts": "one", "ignore_counts": False}, "not both"),
        ({"neighbors": 5}, "`neighbors` is for snns models"),
    ],
)
def test_refusals_use_pythons_names(options, message):
    with pytest.raises(dskv.InputError, match=message):
        dskv.score(POOL, **options)
