import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import dskv
from dskv.backend.optimisers import newton
from dskv.combining.fusion import Fusion


def reference(features, is_target, prior):
    share = np.where(is_target, prior / is_target.sum(), (1 - prior) / (~is_target).sum())
    fit = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12, max_iter=200)
    fit.fit(np.column_stack(features).astype(float), is_target, sample_weight=share * len(share))
    return [*fit.coef_[0], fit.intercept_[0] - np.log(prior / (1 - prior))]


def numbers(fusion):
    return [*fusion.weights, fusion.offset]


def streams(speakers=60, per_speaker=5, seed=0):
    return [dskv.simulate(speakers, per_speaker, 12, seed=seed, stream=s, separation=3.0) for s in (0, 1)]


def shuffled(data, seed=0):
    return data.isel(segment=np.random.default_rng(seed).permutation(data.sizes["segment"]))


def flat(scores):
    values = scores.to_numpy()
    return values[~np.isnan(values)]


def pair_labels(data):
    speakers = data["speaker"].values
    return (speakers[:, None] == speakers)[np.triu_indices(len(speakers), 1)]


def write(path, values, labels=None, order=slice(None)):
    marks = [""] * len(values) if labels is None else np.where(labels, " target", " nontarget")
    lines = np.array([f"m{i % 7} t{i} {value!r}{marks[i]}\n" for i, value in enumerate(values.tolist())])
    path.write_text("".join(lines[order]))
    return path


@pytest.mark.parametrize("prior", [0.5, 0.01])
def test_weights_on_a_grid_match_scikit_learn(prior):
    data = streams(130)  # Enough trials that the first sample is only part of them.
    systems = [dskv.Backend().score(each) for each in data]
    expected = reference([flat(each) for each in systems], pair_labels(data[0]), prior)
    assert numbers(dskv.fuse(systems, p_target=prior)) == pytest.approx(expected, rel=1e-5)


@given(st.integers(0, 10**6), st.integers(1, 3), st.sampled_from([1e-3, 1.0, 1e3]), st.floats(0.001, 0.9))
def test_weights_on_shuffled_lists_match_scikit_learn(tmp_path_factory, seed, count, scale, prior):
    random, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("lists")
    labels = np.arange(400) % 4 == 0
    features = [(random.normal(size=400) + labels + 5) * scale for _ in range(count)]
    paths = [
        write(
            folder / f"{place}.txt", values, labels if place == count - 1 else None, random.permutation(400)
        )
        for place, values in enumerate(features)
    ]
    actual, expected = numbers(dskv.fuse(paths, p_target=prior)), reference(features, labels, prior)
    assert actual == pytest.approx(expected, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize("triangle", [True, False])
@pytest.mark.parametrize("form", ["computed", "stores.zarr", "list.txt", "nested"])
def test_every_form_and_order_gives_the_same_scores(tmp_path, triangle, form):
    first, second = streams(110 if form == "stores.zarr" else 60)

    def score(data, seed=None):
        sides = [data] if triangle else [data.isel(segment=slice(20, None)), data]
        if seed is not None:
            sides = [shuffled(side, seed + place) for place, side in enumerate(sides)]
        return dskv.Backend().score(*sides)

    a, other = score(first), score(second, seed=1)
    if form == "nested":
        other = dskv.fuse([other], weights=[1]).apply([other])
    elif form != "computed":
        other.save(tmp_path / form)
        other = dskv.read_scores(tmp_path / form)
    fused = dskv.fuse([a, other], weights=[0.8, 0.2]).apply([a, other])
    expected = 0.8 * a.to_numpy() + 0.2 * score(second).to_numpy()
    if form == "list.txt":
        assert np.sort(fused.to_numpy()) == pytest.approx(np.sort(expected[~np.isnan(expected)]), abs=1e-6)
    else:
        np.testing.assert_array_equal(fused.to_numpy(), expected)
    assert numbers(dskv.fuse([a, other])) == pytest.approx(numbers(dskv.fuse([a, score(second)])), rel=1e-5)


def test_a_fused_trial_has_one_score_everywhere(tmp_path):
    data = streams()
    systems = [dskv.Backend().score(each.isel(segment=slice(0, None, 5)), each) for each in data]
    fused = dskv.fuse(systems, quality="norm").apply(systems)
    grid, ids = fused.to_numpy(), data[0]["segment"].values
    rows, columns = np.random.default_rng(0).integers(60, size=(2, 50))
    listed = fused.select(dskv.trials(ids[5 * rows], ids[columns]))
    np.testing.assert_array_equal(listed.to_numpy(), grid[rows, columns])
    fused.save(tmp_path / "fused.zarr")
    assert dskv.read_scores(tmp_path / "fused.zarr").evaluate() == fused.evaluate()
    np.testing.assert_array_equal(fused.top_k(1).best.scores[:, 0], grid.max(axis=0))


def test_quality_measures_follow_their_definitions(tmp_path, cli):
    data, cohort = streams(30, 6)[0], streams(10, 4, seed=1)[0]
    ids, vectors = data["segment"].values, data["vector"].values.astype(float)
    seconds = np.random.default_rng(0).uniform(1, 20, len(ids))
    (tmp_path / "utt2dur").write_text("".join(f"{i} {s}\n" for i, s in zip(ids, seconds, strict=True)))
    members = np.arange(len(ids)).reshape(30, 6)[:, :2]
    tests = np.setdiff1d(np.arange(len(ids)), members)
    enroll_map = {f"m{place}": ids[rows] for place, rows in enumerate(members)}
    scores = dskv.Backend().score(data, data.isel(segment=tests), enroll_map=enroll_map)

    def unit(rows):
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    means = np.sort(unit(vectors) @ unit(cohort["vector"].values).T)[:, -10:].mean(axis=1)
    norms = np.linalg.norm(vectors, axis=1)
    sides = [(np.log(seconds[members].sum(1)), np.log(seconds[tests]))]
    sides += [(each[members].mean(1), each[tests]) for each in (norms, means)]
    features = [scores.to_numpy().ravel()]
    features += [end.outer(*side).ravel() for side in sides for end in (np.minimum, np.maximum)]
    expected = reference(features, (np.arange(30)[:, None] == tests // 6).ravel(), 0.01)
    measures = "duration,norm,cohort-mean"
    model = dskv.calibrate(scores, quality=measures, metadata=tmp_path / "utt2dur", cohort=cohort, top=10)
    assert numbers(model) == pytest.approx(expected, rel=1e-3)

    scores.save(tmp_path / "scores.zarr")
    dskv.save_embeddings(data, tmp_path / "vectors.zarr")
    dskv.save_embeddings(cohort, tmp_path / "cohort.zarr")
    (tmp_path / "map").write_text("".join(f"{name} {' '.join(own)}\n" for name, own in enroll_map.items()))
    where = ["--metadata", tmp_path / "utt2dur", "--embeddings", tmp_path / "vectors.zarr"]
    training = ["--quality", measures, "--cohort", tmp_path / "cohort.zarr", "--top", 10]
    files = tmp_path / "model.zarr", tmp_path / "scores.zarr"
    assert "--enroll-map" in cli.error("calibrate", files[1], "-o", files[0], *where, *training)
    where += ["--enroll-map", tmp_path / "map"]
    cli("calibrate", files[1], "-o", files[0], *where, *training)
    cli("apply", *files, "-o", tmp_path / "new.zarr", *where)
    plain = np.column_stack(features) @ expected[:-1] + expected[-1]
    assert dskv.read_scores(tmp_path / "new.zarr").to_numpy().ravel() == pytest.approx(plain, abs=1e-3)


def test_two_workers_give_the_same_bits(tmp_path, on_two_workers):
    first, second = streams()
    dskv.Backend().score(shuffled(second)).save(tmp_path / "b.zarr")
    dskv.Backend().score(second).save(tmp_path / "b.txt")

    def run():
        results = []
        for other in ("b.zarr", "b.txt"):
            systems = [dskv.Backend().score(first), tmp_path / other]
            fusion = dskv.fuse(systems, quality="norm")
            results += [numbers(fusion), fusion.apply(systems).evaluate()]
        return results

    with on_two_workers():
        distributed = run()
    assert distributed == run()


def test_degenerate_training_sets_settle(tmp_path, caplog):
    labels = np.arange(200) % 2 == 0
    values = np.random.default_rng(0).normal(size=200) + labels
    a, flat_line = write(tmp_path / "a", values, labels), write(tmp_path / "flat", np.full(200, 3.0))
    alone = dskv.calibrate(a).weights[0]
    assert dskv.fuse([a, a, flat_line]).weights == pytest.approx([alone / 2, alone / 2, 0], rel=1e-5)
    assert "no weight" in caplog.text
    apart = write(tmp_path / "apart", values + 20 * labels, labels)
    assert dskv.calibrate(apart).apply(apart).evaluate().act_dcf == 0
    assert "no errors" in caplog.text
    # Platt's labels: each of the 100 trials of a class is wrong with the chance 1 / 102.
    doubted = np.tile(values + 20 * labels, 102), np.r_[np.tile(labels, 101), ~labels]
    expected = reference([doubted[0]], doubted[1], 0.5)
    assert numbers(dskv.calibrate(apart, p_target=0.5)) == pytest.approx(expected, rel=1e-4)
    values[1] = -1e6
    wild = dskv.calibrate(write(tmp_path / "wild", values, labels))
    assert numbers(wild) == pytest.approx(reference([values], labels, 0.01), rel=1e-3)


@pytest.mark.parametrize("wild", [-999, 1e30, -1e30, 3.4028235e38])
@pytest.mark.parametrize("rows", [[0], [1], list(range(5, 65))], ids=["target", "non-target", "many"])
def test_wild_scores_leave_every_weight_to_the_other_trials(tmp_path, caplog, wild, rows):
    labels = np.arange(400) % 2 == 0
    values = np.random.default_rng(0).normal(size=(2, 400)) + labels
    expected = reference(list(np.delete(values, rows, axis=1)), np.delete(labels, rows), 0.01)
    values[0, rows] = wild
    paths = [write(tmp_path / name, each, labels) for name, each in zip("ab", values, strict=True)]
    assert numbers(dskv.fuse(paths)) == pytest.approx(expected, abs=0.01)
    assert f"a: training left out {len(rows)} trial" in caplog.text and f" t{rows[0]})" in caplog.text


def test_one_tight_class_does_not_make_the_other_wild(tmp_path, caplog):
    labels, random = np.arange(400) % 4 == 0, np.random.default_rng(0)
    posteriors = 1 / (1 + np.exp(-8 * random.normal(size=400) - np.where(labels, 8, -18)))
    fit = dskv.calibrate(write(tmp_path / "a", posteriors, labels))
    assert numbers(fit) == pytest.approx(reference([posteriors], labels, 0.01), rel=1e-3)
    assert "left out" not in caplog.text


@pytest.mark.parametrize(
    "stretch",
    [lambda x: np.exp(3 * x), lambda x: expit(10 * x - 30), lambda x: expit(30 * x - 90)],
    ids=["ratios", "posteriors", "saturated"],
)
def test_heavy_tails_lose_no_trial(caplog, stretch):
    labels, ids = np.arange(2000) % 5 == 0, np.arange(2000).astype(str)
    first, second = np.random.default_rng(0).normal(size=(2, 2000)) + 2 * labels
    values = stretch(first), second
    fit = dskv.fuse([dskv.scores(each, ids, ids, is_target=labels) for each in values])
    assert numbers(fit) == pytest.approx(reference(values, labels, 0.01), rel=1e-3)
    assert "left out" not in caplog.text


@pytest.mark.parametrize("score", [np.float32(np.inf), np.float32(-3e38), -np.finfo(float).max])
def test_a_score_of_a_grid_too_large_to_weigh_is_named(score):
    values = np.ones((3, 4), score.dtype)
    values[1, 2] = score
    grids = [dskv.scores(each, list("abc"), list("wxyz")) for each in (values, -values)]
    with pytest.raises(dskv.InputError, match=r"system1: the trial \(b y\) has the score"):
        dskv.fuse(grids, weights=[2, 2]).apply(grids).to_numpy()


@pytest.mark.parametrize("score", [-np.finfo(float).max, 1e200])
def test_a_score_too_large_to_weigh_is_named(tmp_path, cli, score):
    labels = np.arange(20) % 2 == 0
    values = np.arange(20.0) % 7
    a = write(tmp_path / "a", values, labels)
    values[4] = score
    b = write(tmp_path / "b", values, labels)
    assert "(m4 t4) has the score" in cli.error("fuse", a, b, "-o", tmp_path / "x.zarr")
    with pytest.raises(dskv.InputError, match=r"\(m4 t4\) has the score"):
        dskv.calibrate(a).apply(b).to_numpy()
    with pytest.raises(dskv.InputError, match=r"\(m2 t2\) has the score 2, .* too large"):
        dskv.fuse([a], weights=[1e308]).apply(a).to_numpy()


def test_newtons_method_ends_whatever_the_objective():
    calls = []

    def never_lower(point):
        calls.append(point)
        return 0.0, np.ones(1), np.ones((1, 1))

    assert newton(never_lower, np.zeros(1), 5)[0] == 0 and len(calls) < 100
    with pytest.raises(dskv.InputError, match="overflowed"):
        newton(lambda _: (1.0, np.ones(2), np.full((2, 2), np.inf)), np.zeros(2), 5)


def test_commands_train_save_and_apply(tmp_path, cli):
    labels, random = np.arange(300) % 3 == 0, np.random.default_rng(0)
    values = random.normal(size=(2, 300)) + labels
    a, b = write(tmp_path / "a.txt", values[0]), write(tmp_path / "b.txt", values[1], order=np.s_[::-1])
    key, model, fused = tmp_path / "key", tmp_path / "fusion.zarr", tmp_path / "fused.txt"
    key.write_text("".join(f"m{i % 7} t{i} {'target' if labels[i] else 'nontarget'}\n" for i in range(250)))
    facts = cli.json("fuse", a, b, "--key", key, "--cost", "sre08", "-o", model)
    expected = reference(list(values[:, :250]), labels[:250], 0.1 / 1.09)
    assert [*facts["weights"], facts["offset"]] == pytest.approx(expected, rel=1e-5)
    assert cli.json("info", model)["weights"] == facts["weights"] == Fusion.load(model).weights.tolist()
    cli("apply", model, b, a, "-o", fused)  # The names put them back in order.
    assert dskv.read_scores(fused).to_numpy() == pytest.approx(expected[:2] @ values + expected[2], abs=1e-4)
    cli("fuse", a, b, "--weights", "0.8,0.2", "--scores", fused, "--overwrite")
    assert dskv.read_scores(fused).to_numpy() == pytest.approx([0.8, 0.2] @ values)
    assert "2 systems (a, b), not 1" in cli.error("apply", model, a, "-o", tmp_path / "x")
    assert "labels" in cli.error("fuse", a, b, "-o", tmp_path / "x.zarr")
    assert "--scores" in cli.error("fuse", a, b, "--key", key, "-o", tmp_path / "x.txt")
    assert "2 finite numbers" in cli.error("fuse", a, b, "--weights", "1", "-o", tmp_path / "x.zarr")


def test_systems_with_different_trials_are_refused(tmp_path, cli):
    values, labels = np.arange(20.0) % 7, np.arange(20) % 2 == 0
    a, short = write(tmp_path / "a", values, labels), write(tmp_path / "short", values[:19])
    (tmp_path / "other").write_text(a.read_text().replace("t19", "t99"))
    output = "-o", tmp_path / "x.zarr"
    assert "a and short have different trials: 20 and 19" in cli.error("fuse", a, short, *output)
    assert "(m5 t19) has no score in other" in cli.error("fuse", a, tmp_path / "other", *output)
    assert "different labels" in cli.error("fuse", a, write(tmp_path / "b", values, ~labels), *output)
    keyed = "--key", tmp_path / "key", "--scores", tmp_path / "fused.txt"
    keyed[1].write_text("m0 t0 target\nm1 t1 nontarget\n")
    assert "--scores writes a score for every trial" in cli.error("fuse", a, short, *keyed, *output)
    assert "both kinds" in cli.error("calibrate", write(tmp_path / "c", values, labels | True), *output)
    values[3] = np.inf
    assert "infinite" in cli.error("calibrate", write(tmp_path / "d", values, labels), *output)
    first, second = streams(5)
    grids = [dskv.Backend().score(data) for data in (first, second.isel(segment=slice(1, None)))]
    with pytest.raises(dskv.InputError, match="system2 has no model 's0-0-0'"):
        dskv.fuse(grids)
    assert not (tmp_path / "x.zarr").exists()


def test_vectors_are_concatenated_by_id(tmp_path, cli):
    first, second = streams(5)
    a, b = first["vector"].values, second["vector"].values
    joined = dskv.concatenate([first, shuffled(second)])
    np.testing.assert_array_equal(joined["vector"], np.hstack([a, b]))
    np.testing.assert_array_equal(joined["speaker"], first["speaker"])
    paths = [tmp_path / name for name in ("a.zarr", "b.npy", "c.zarr")]
    for data, path in zip((first, shuffled(second), second.isel(segment=[0, 1])), paths, strict=True):
        dskv.save_embeddings(data, path)
    cli("fuse", "--vectors", *paths[:2], "--length-norm", "--weights", "2,1", "-o", tmp_path / "ab.zarr")
    expected = np.hstack([w * x / np.linalg.norm(x, axis=1, keepdims=True) for w, x in ((2, a), (1, b))])
    np.testing.assert_allclose(dskv.read_embeddings(tmp_path / "ab.zarr")["vector"], expected, rtol=1e-6)
    assert "'s0-0-2' is not in" in cli.error("fuse", "--vectors", *paths[::2], "-o", tmp_path / "x.zarr")


@pytest.mark.realdata
def test_three_cosine_systems_fuse_well_on_speechocean(real_data):
    folder = real_data / "speechocean762"
    train, test = (
        [
            dskv.Backend().score(
                dskv.read_embeddings(
                    folder / f"{name}.npy", metadata=folder / "utts.tsv", where=f"split = {split}"
                )
            )
            for name in ("dvector", "ivector_mfcc", "ivector_mgd")
        ]
        for split in ("train", "test")
    )
    result = dskv.fuse(train).apply(test).evaluate()
    assert result.eer < 0.055
    assert result.cllr - result.min_cllr < 0.03


def test_speaker_labels_can_stand_for_the_key(tmp_path, cli):
    data = streams()[0]
    ids, expected = data["segment"].values, numbers(dskv.calibrate(dskv.Backend().score(data)))
    (tmp_path / "utt2spk").write_text("".join(f"{each} {each[:-2]}\n" for each in ids))
    for name in ("scores.zarr", "scores.txt"):
        dskv.Backend().score(data.drop_vars("speaker")).save(tmp_path / name)
        options = "--utt2spk", tmp_path / "utt2spk", "-o", tmp_path / "model.zarr", "--overwrite"
        facts = cli.json("calibrate", tmp_path / name, *options)
        assert [*facts["weights"], facts["offset"]] == pytest.approx(expected, rel=1e-5)


def test_combinations_keep_their_systems_metadata(tmp_path):
    data = streams(12)
    place = np.arange(data[0].sizes["segment"])
    data = [
        each.assign(room=("segment", place // 5 % 2), duration=("segment", 1.0 + place % 7)) for each in data
    ]
    systems = [dskv.Backend().score(each) for each in data]
    dskv.fuse(systems).save(tmp_path / "fusion.zarr")
    fused = dskv.load(tmp_path / "fusion.zarr").apply(systems)
    switched = dskv.switch(systems)
    nested = dskv.calibrate(fused, quality="duration, norm").apply(fused)
    sizes = [
        {
            name: (part.n_target, part.n_nontarget)
            for name, part in each.evaluate(by="room").conditions.items()
        }
        for each in (systems[0], fused, switched, nested)
    ]
    assert len(sizes[0]) == 3 and all(each == sizes[0] for each in sizes)


def test_mistaken_systems_and_settings_are_refused():
    first, second = streams(6)
    a, b = (dskv.Backend().score(each) for each in (first, second))
    with pytest.raises(dskv.InputError, match="b is in the place of a"):
        dskv.fuse({"a": a, "b": b}).apply({"b": b, "new a": a})
    relabelled = second.assign(speaker=("segment", np.roll(second.speaker.values, 1)))
    with pytest.raises(dskv.InputError, match="different speakers"):
        dskv.fuse([a, dskv.Backend().score(relabelled)])
    for weights in ("0.8,0.2", {"a": 0.8, "b": 0.2}, 0.5, [[1, 2]]):
        with pytest.raises(dskv.InputError, match=r"`weights` (needs 2 finite numbers|must be a number)"):
            dskv.fuse([a, b], weights=weights)
    with pytest.raises(dskv.InputError, match="must be Scores or a path, not NoneType"):
        dskv.fuse(None)
    for prior in (1e-300, 1 - 1e-16):
        with pytest.raises(dskv.InputError, match="too little to train on"):
            dskv.calibrate(a, p_target=prior)


def test_one_output_does_not_replace_another(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, data in zip("ab", streams(6), strict=True):
        dskv.save_embeddings(data, f"{name}.zarr")
    cli("score", "a.zarr", "-o", "a.txt")
    switch = "switch", "a.zarr,b.zarr", "--norm", "none"
    for words in (
        ("calibrate", "a.txt", "-o", "x.zarr", "--scores", "./x.zarr"),
        (*switch, "-o", "x.tsv", "--choices", "x.tsv"),
    ):
        assert "same file name" in cli.error(*words, "--overwrite")
    assert not list(tmp_path.glob("x.*"))
    assert "wrote memory://switched.choices.tsv" in cli(*switch, "-o", "memory://switched.zarr").err


def test_the_quality_cohort_may_be_its_speakers_means():
    scores = dskv.Backend().score(dskv.simulate(12, 4, 6))
    vectors = np.random.default_rng(0).normal(size=(8, 3, 6))
    ids = [f"c{speaker}/{take}" for speaker in range(8) for take in range(3)]
    cohort = dskv.embeddings(vectors.reshape(-1, 6), ids)
    utt2spk = {id: id.partition("/")[0] for id in ids}
    options = {"quality": "cohort-mean", "top": 3}
    found = dskv.calibrate(scores, cohort=cohort, cohort_means=True, utt2spk=utt2spk, **options)
    expected = dskv.calibrate(scores, cohort=dskv.embeddings(vectors.mean(axis=1)), **options)
    assert numbers(found) == pytest.approx(numbers(expected), rel=1e-3)
    with pytest.raises(dskv.InputError, match="no speaker labels"):
        dskv.calibrate(scores, cohort=cohort, cohort_means=True, **options)


def test_applying_quality_measures_without_their_metadata_names_the_option_that_is_missing():
    data = dskv.simulate(20, 4, 8, separation=1)
    table = {"segment": data.segment.values, "snr": np.random.default_rng(0).normal(size=80)}
    scores = dskv.score(data)
    model = dskv.calibrate(scores, quality="snr", metadata=pl.DataFrame(table))
    with pytest.raises(dskv.InputError, match=r"^a quality measure needs the column 'snr': pass `metadata`"):
        model.apply(scores).to_numpy()
