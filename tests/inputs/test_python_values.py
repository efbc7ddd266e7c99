"""What users hold in memory gives the same results as files do."""

import dask.array
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

import dskv

DATA = dskv.simulate(8, 4, 6, separation=1.5)
IDS, SPEAKERS, VECTORS = DATA.segment.values, DATA.speaker.values, DATA.vector.values
ROWS, COLUMNS = np.triu_indices(len(IDS), 1)
UNITS = VECTORS / np.linalg.norm(VECTORS.astype(float), axis=1, keepdims=True)
COSINES = (UNITS[ROWS] * UNITS[COLUMNS]).sum(axis=1)
IS_TARGET = SPEAKERS[ROWS] == SPEAKERS[COLUMNS]
EER = pytest.approx(dskv.evaluate(COSINES, IS_TARGET).eer)
score = dskv.Backend().score


@pytest.mark.parametrize("kind", [np.array, list, pd.Series, dask.array.from_array, np.float32, np.int8])
def test_labels_may_be_signs(kind):
    signs = kind(np.where(IS_TARGET, 1, -1))
    assert dskv.evaluate(COSINES, signs).eer == EER
    assert score(DATA, trials=dskv.trials(IDS[ROWS], IDS[COLUMNS], signs)).evaluate().eer == EER


@pytest.mark.parametrize(("labels", "cause"), [([1, 0, -1], "both 0 and -1"), ([2, 1, -1], "other than 1")])
def test_labels_of_three_values_are_refused(labels, cause):
    with pytest.raises(dskv.InputError, match=cause):
        dskv.evaluate([3.0, 2.0, 1.0], labels)


MODELS, SEGMENTS = IDS[ROWS], IDS[COLUMNS]
ORDER = np.random.default_rng(0).permutation(len(IDS))
UTT2SPK = dict(zip(IDS[ORDER] + ".wav", SPEAKERS[ORDER], strict=True))
KEY = pd.DataFrame({"Enroll": MODELS, "Test": SEGMENTS, "Label": IS_TARGET}).sample(frac=1, random_state=0)
WIDE = pd.DataFrame(VECTORS).add_prefix("x").assign(utt=IDS, speaker=np.repeat(np.arange(101, 109), 4))
SPEAKER_IDS = {speaker: list(IDS[speaker == SPEAKERS]) for speaker in SPEAKERS}
MATRIX = UNITS @ UNITS.T


def in_polars(frame):
    return pl.DataFrame(frame.to_dict("list"))


def tuples(*columns):
    return list(zip(*columns, strict=True))


@pytest.mark.parametrize(
    "make",
    [
        lambda: dskv.embeddings(dict(zip(IDS, VECTORS, strict=True)), speakers=UTT2SPK),
        lambda: dskv.embeddings(dict(zip(IDS, VECTORS[:, None], strict=True)), speakers=SPEAKER_IDS),
        lambda: dskv.embeddings(VECTORS[:, None], IDS, pd.Series(UTT2SPK)),
        lambda: dskv.embeddings(pd.Series(list(VECTORS), IDS), speakers=SPEAKERS),
        lambda: dskv.embeddings(DATA.vector.expand_dims("crop", 1), from_id="{speaker:4}*"),
        lambda: dskv.embeddings(WIDE, speakers=WIDE["speaker"]),
        lambda: dskv.embeddings(WIDE.drop(columns="speaker"), speakers=pd.Series(UTT2SPK)),
        lambda: dskv.embeddings(WIDE.set_index("utt"), speakers=WIDE.set_index("utt")["speaker"]),
        lambda: dskv.embeddings(WIDE.rename(columns={"speaker": "who"}), speakers=WIDE["speaker"]),
        lambda: dskv.embeddings(pd.DataFrame(VECTORS, IDS).assign(speaker=WIDE["speaker"].values)),
        lambda: dskv.embeddings(in_polars(WIDE)),
        lambda: dskv.embeddings(iter(VECTORS), IDS, WIDE[["speaker", "utt"]].iloc[ORDER]),
        lambda: dskv.embeddings(pd.DataFrame({"id": IDS, "emb": list(VECTORS[:, None]), "spk": SPEAKERS})),
        lambda: dskv.embeddings(VECTORS, IDS, metadata=WIDE[["utt", "speaker"]].iloc[ORDER]),
        lambda: dskv.embeddings(VECTORS, IDS, metadata=pd.DataFrame({"Speaker": SPEAKERS})),
    ],
)
def test_embeddings_in_any_form(make):
    made = make()
    assert made.segment.values.tolist() == IDS.tolist()
    assert np.array_equal(made.vector, VECTORS)
    assert score(made).evaluate().eer == EER


@pytest.mark.parametrize(
    "key",
    [
        KEY,
        KEY.astype({"Enroll": "category", "Label": "boolean"}),
        KEY.set_index(["Enroll", "Test"]).rename_axis([None, None]),
        in_polars(KEY),
        in_polars(KEY).lazy(),
        KEY.to_dict("list"),
        KEY.to_dict("records"),
        KEY.set_axis([1, 2, 0], axis=1).sort_index(axis=1),
        KEY.to_numpy(),
        (MODELS, SEGMENTS, IS_TARGET),
        tuples(MODELS, SEGMENTS, IS_TARGET),
        tuples(MODELS, SEGMENTS, np.where(IS_TARGET, "target", "nontarget")),
        tuples(IS_TARGET.astype(int).tolist(), MODELS, SEGMENTS),
        tuples(MODELS, SEGMENTS, np.where(IS_TARGET, 1.0, -1.0)),
        dict(zip(tuples(MODELS, SEGMENTS), IS_TARGET, strict=True)),
    ],
    ids=lambda key: type(key).__name__,
)
def test_trials_in_any_form(key):
    vectors = dict(zip(IDS, VECTORS, strict=True))
    assert score(vectors, trials=key).evaluate().eer == EER
    assert score(vectors).evaluate(key).eer == EER
    assert dskv.trials(key).is_target.sum() == IS_TARGET.sum()


def test_pairs_of_row_numbers_are_trials():
    assert np.allclose(score(VECTORS, trials=zip(ROWS, COLUMNS, strict=True)).to_numpy(), COSINES, atol=1e-6)
    assert score(VECTORS).evaluate(tuples(ROWS, COLUMNS, IS_TARGET)).eer == EER


def test_enrolment_in_any_form():
    table = pd.DataFrame({"model": SPEAKERS, "segment": IDS})
    expected = score(DATA, DATA, enroll_map=SPEAKER_IDS).to_numpy()
    lists = table.groupby("model")["segment"].agg(list)
    for enroll_map in (table, in_polars(table), tuples(SPEAKERS, IDS), lists, lists.to_frame()):
        assert np.array_equal(score(DATA, DATA, enroll_map=enroll_map).to_numpy(), expected)


def test_labels_in_memory_serve_as_files_do(tmp_path):
    rooms = pd.DataFrame({"utt": IDS, "Room": np.where(np.arange(len(IDS)) % 2, "a", "b")}).iloc[ORDER]
    rooms.to_csv(tmp_path / "rooms.csv", index=False)
    own = dskv.scores(COSINES, MODELS, SEGMENTS)
    expected = own.evaluate(KEY, by="room", metadata=tmp_path / "rooms.csv").to_dict()["conditions"]
    by_id = rooms.set_index("utt").rename_axis(None)
    speakers = UTT2SPK, pd.Series(UTT2SPK), SPEAKER_IDS, WIDE[["utt", "speaker"]]
    for utt2spk, metadata in zip(speakers, (rooms, in_polars(rooms), by_id, [by_id["Room"]]), strict=True):
        found = own.evaluate(by="room", utt2spk=utt2spk, metadata=metadata).to_dict()["conditions"]
        assert eers(found) == pytest.approx(eers(expected))
    by_speakers = dskv.calibrate(own, utt2spk=WIDE[["utt", "speaker"]])
    assert by_speakers.offset == pytest.approx(dskv.calibrate(own, KEY).offset)


def eers(conditions):
    return sorted(
        each["eer"] for each in (conditions.values() if isinstance(conditions, dict) else conditions)
    )


LONG = pd.DataFrame({"model": MODELS, "segment": SEGMENTS, "score": COSINES})


@pytest.mark.parametrize(
    "make",
    [
        lambda: dskv.scores(LONG.sample(frac=1, random_state=0)),
        lambda: dskv.scores(in_polars(LONG)),
        lambda: dskv.scores(LONG.set_index(["model", "segment"])["score"]),
        lambda: dskv.scores(dict(zip(tuples(MODELS, SEGMENTS), COSINES, strict=True))),
        lambda: dskv.scores(tuples(MODELS, SEGMENTS, COSINES, IS_TARGET)),
        lambda: dskv.scores(zip(COSINES, MODELS, SEGMENTS, strict=True)),
        lambda: dskv.scores(tuples(MODELS, SEGMENTS, IS_TARGET.astype(int), COSINES)),
        lambda: dskv.scores(-COSINES[:, None], MODELS, SEGMENTS, negate=True),
        lambda: dskv.scores(LONG.score.sort_values(), LONG.model, LONG.segment),
        lambda: dskv.scores(MATRIX, IDS, IDS),
        lambda: dskv.scores(pd.DataFrame(MATRIX, IDS, IDS).iloc[ORDER]),
        lambda: dskv.scores(xr.DataArray(np.triu(MATRIX), {"model": IDS, "segment": IDS}).T),
        lambda: dskv.scores(score(DATA).to_xarray()),
        lambda: dskv.scores(score(DATA, trials=KEY).to_xarray().to_dataset()),
    ],
)
def test_own_scores_in_any_form(make):
    own = make()
    assert own.evaluate(KEY).eer == EER
    assert np.allclose(own.select(tuples(MODELS, SEGMENTS)).to_numpy(), COSINES, atol=1e-6)


def test_own_labels_follow_their_scores():
    labels, shuffled = pd.Series(IS_TARGET), LONG.sample(frac=1, random_state=0)
    assert dskv.scores(shuffled, is_target=labels).evaluate().eer == EER
    assert dskv.scores(COSINES, is_target=np.where(IS_TARGET, 1, -1)).evaluate().eer == EER
    assert dskv.scores(COSINES, LONG.model, LONG.segment, labels.sort_values()).evaluate().eer == EER
    assert dskv.scores(score(DATA).to_xarray(), is_target=SPEAKERS[:, None] == SPEAKERS).evaluate().eer == EER
    assert dskv.scores(COSINES).evaluate(KEY.sort_index()).eer == EER
    assert dskv.evaluate(LONG.assign(label=IS_TARGET)).eer == dskv.evaluate(LONG, KEY).eer == EER


@pytest.mark.parametrize("as_grid", [False, True])
def test_own_scores_work_like_any_others(as_grid, tmp_path):
    theirs = score(DATA.isel(segment=slice(0, None, 2)), DATA.isel(segment=slice(1, None, 2)))
    frame = pd.DataFrame(MATRIX[::2, 1::2], IDS[::2], IDS[1::2]).iloc[::-1]
    own, eer = dskv.scores(frame if as_grid else frame.stack()), pytest.approx(theirs.evaluate().eer)
    compared = dskv.report(
        {"theirs": theirs, "own": own, "raw": frame}, tmp_path / "r.html", draws=100
    ).comparison
    assert [result.eer for result in compared.results.values()] == [eer] * 3
    assert dskv.fuse([theirs, own]).apply([theirs, own]).evaluate().eer == eer
    calibrated = dskv.calibrate(own, utt2spk=UTT2SPK).apply(own)
    assert calibrated.evaluate(utt2spk=UTT2SPK).cllr < 1
    assert own.top_k(1).to_polars().sort("segment")["model"].to_list() == frame.idxmax().tolist()
    for name in ("own.zarr", "own.txt"):
        own.save(tmp_path / name)
        assert dskv.evaluate(tmp_path / name, utt2spk=UTT2SPK).eer == eer


def test_a_matrix_keeps_the_precision_that_ranks_its_scores():
    squeezed = 1 - 1e-9 * (2 - np.where(np.tri(len(IDS)), np.nan, MATRIX))
    before = squeezed.copy()
    own = dskv.scores(squeezed, IDS, IDS)
    assert own.evaluate(utt2spk=UTT2SPK).eer == own.evaluate(KEY).eer == EER
    assert own.evaluate(SPEAKERS[:, None] == SPEAKERS).eer == EER
    assert np.array_equal(squeezed, before, equal_nan=True)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: dskv.scores(np.where(np.eye(32), np.nan, MATRIX), IDS, IDS), "'s0-0-0' is NaN"),
        (lambda: dskv.scores([1.0, np.nan], ["a", "a"], ["b", "c"]), r"trial 2 \(a c\) is NaN"),
        (lambda: dskv.scores([1.0, 2.0], ["a", "a"], ["b", "b"]), "another score"),
        (lambda: dskv.scores(MATRIX[1:], IDS, IDS), r"shape \(31, 32\)"),
        (lambda: dskv.scores(COSINES[1:], MODELS, SEGMENTS), "one number for each trial"),
        (lambda: dskv.scores(COSINES, MODELS), "both models and segments"),
        (lambda: dskv.scores(tuples(MODELS, SEGMENTS, IS_TARGET)), r"tuple \(model, segment, score\)"),
        (lambda: dskv.scores(LONG.score.sort_values()), "out of order"),
        (lambda: dskv.embeddings(dict(zip(IDS, VECTORS, strict=True)), IDS[ORDER]), "another order"),
        (lambda: dskv.scores("scores.txt"), "read_scores"),
        (lambda: dskv.evaluate(COSINES, KEY), r"dskv\.scores\("),
        (lambda: dskv.compare([COSINES, COSINES], KEY), r"dskv\.scores"),
        (lambda: score(DATA, trials=[("a", "b"), ("a",)]), r"tuple \(model, segment\)"),
        (lambda: dskv.embeddings(VECTORS, IDS, {IDS[0]: "a"}), "'s0-0-1' is not in speakers"),
        (lambda: dskv.embeddings(VECTORS, IDS, metadata=WIDE.assign(utt="x" + WIDE.utt)), "names none"),
        (
            lambda: dskv.embeddings(pd.DataFrame(VECTORS).assign(who=1).set_axis(range(7), axis=1)),
            "columns=",
        ),
    ],
)
def test_refusals_speak_of_python(call, cause):
    with pytest.raises(dskv.InputError, match=cause) as raised:
        call()
    assert "--" not in str(raised.value)


def test_numbered_speakers_are_not_taken_for_numbered_segments(tmp_path):
    speakers = np.repeat(np.arange(8), 4)
    (tmp_path / "spk2gender").write_text("".join(f"{speaker} {'mf'[speaker % 2]}\n" for speaker in range(8)))
    for table in (pd.DataFrame({"speaker": range(8), "gender": list("mf") * 4}), tmp_path / "spk2gender"):
        labelled = dskv.embeddings(VECTORS, speakers=speakers, metadata=table)
        assert list(labelled.gender.values) == ["mf"[speaker % 2] for speaker in speakers]
        own = dskv.scores(COSINES, ROWS, COLUMNS)
        result = own.evaluate(utt2spk=dict(enumerate(speakers)), metadata=table, by="test.gender")
        assert result.conditions["test.gender=f"].n_nontarget == sum(
            ~IS_TARGET & (speakers[COLUMNS] % 2 == 1)
        )


FEATURES = ["pitch", "jitter", "f1", "f2", "shimmer", "energy"]


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame(VECTORS, ORDER).add_prefix("x"),
        pd.DataFrame(VECTORS, ORDER).astype("Float64"),
        pd.DataFrame(VECTORS, ORDER, FEATURES),
        pd.DataFrame(VECTORS, ORDER[::-1], FEATURES).assign(id=ORDER, speaker=SPEAKERS),
        pd.DataFrame({"embedding": list(VECTORS)}, ORDER),
    ],
)
def test_a_frame_keeps_its_numbered_index_and_every_feature(frame):
    listed = score(frame, trials=pl.DataFrame(np.column_stack([ORDER[ROWS], ORDER[COLUMNS]])))
    assert listed.to_numpy() == pytest.approx(COSINES, abs=1e-6)


def test_a_duration_is_no_feature():
    with pytest.raises(dskv.InputError, match="Name its columns"):
        dskv.embeddings(pd.DataFrame(VECTORS[:, :3], columns=["pitch", "energy", "duration"]))


def test_labels_with_an_unnamed_numbered_index_need_a_name():
    frame = pd.DataFrame({"speaker": SPEAKERS}, ORDER)
    with pytest.raises(dskv.InputError, match="rename_axis"):
        dskv.embeddings(VECTORS, ORDER, frame)
    assert list(dskv.embeddings(VECTORS, ORDER, frame.rename_axis("id")).speaker.values) == list(SPEAKERS)


def test_calibration_takes_what_evaluation_does():
    rows = list(zip(MODELS, SEGMENTS, COSINES, IS_TARGET, strict=True))
    expected = dskv.calibrate(rows).apply(rows).to_numpy()
    key = dskv.trials(MODELS, SEGMENTS, IS_TARGET)
    by_pair = {(model, segment): value for model, segment, value, _ in rows}
    bare = dskv.scores(COSINES)
    for scores, labels in ((bare, IS_TARGET), (bare, key), (by_pair, IS_TARGET)):
        assert dskv.calibrate(scores, labels).apply(scores).to_numpy() == pytest.approx(expected)


def test_numbered_pairs_find_their_labels():
    labels = pd.Series(IS_TARGET, pd.MultiIndex.from_arrays([ROWS, COLUMNS])).iloc[::-1]
    own = dskv.scores(COSINES, ROWS, COLUMNS)
    assert own.evaluate(labels).eer == EER
    assert own.evaluate(labels.reset_index().to_records(index=False)).eer == EER


def test_a_rewrite_reaches_values_in_memory():
    vectors, rewrite = dict(zip("x/" + IDS, VECTORS, strict=True)), ("^x/", "")
    key = KEY.assign(Enroll="x/" + KEY["Enroll"], Test="x/" + KEY["Test"])
    assert score(vectors, trials=key, rewrite_ids=rewrite).evaluate().eer == EER
    own = list(zip("x/" + MODELS, "x/" + SEGMENTS, COSINES, strict=True))
    assert dskv.evaluate(own, key, rewrite_ids=rewrite).eer == EER


def test_a_selection_leaves_out_the_trials_of_enrolled_speakers():
    selected = dskv.read_embeddings(DATA, where=f"speaker != '{SPEAKERS[0]}'")
    trials = [(speaker, IDS[-1]) for speaker in SPEAKERS[::4]]
    expected = score(DATA, trials=trials, enroll_speakers=True).to_numpy()[1:]
    assert score(selected, trials=trials, enroll_speakers=True).to_numpy() == pytest.approx(expected)


def test_saved_scores_without_ids_are_read_back(tmp_path):
    dskv.scores(COSINES).save(tmp_path / "scores.txt")
    assert dskv.evaluate(tmp_path / "scores.txt", dskv.trials(MODELS, SEGMENTS, IS_TARGET)).eer == EER


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda: dskv.embeddings(np.eye(3), ["ann", "ann", "bob"]), "pass them as `speakers`"),
        (lambda: dskv.embeddings([np.ones((2, 3)), np.ones((1, 3))]), "concatenate any batches"),
        (lambda: dskv.score(np.eye(3), speakers=[0, 0, 1]), r"dskv.embeddings\(vectors, speakers="),
        (lambda: dskv.evaluate("test.scp", trials="test.key"), "dskv.score if these are embeddings"),
        (lambda: dskv.score(np.eye(3), trials=dskv.trials(["a"], ["b"])).to_numpy(), "only row numbers"),
    ],
)
def test_a_slip_in_a_training_loop_gets_its_remedy(call, advice):
    with pytest.raises(dskv.InputError, match=advice):
        call()
