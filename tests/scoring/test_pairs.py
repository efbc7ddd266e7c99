"""The option `pairs`, against masks made by hand and the same trials as a plain list."""

import numpy as np
import polars as pl
import pytest

import dskv
from dskv.backend.prepared import PairKernel
from tests import oracles

COUNT = 600  # Two blocks a side. The gender "x" fills the second, so a rule can empty tiles.
RULE = "same.gender and not same.session"
LABELS = {True: "target", False: "nontarget"}
RULES = {
    RULE: lambda m, t: (m["gender"] == t["gender"]) & (m["session"] != t["session"]),
    "model.duration > 6 and test.gender = f": lambda m, t: (m["duration"] > 6) & (t["gender"] == "f"),
    "same.speaker or abs(model.duration - test.duration) < 1": lambda m, t: (
        (m["speaker"] == t["speaker"]) | (abs(m["duration"] - t["duration"]) < 1)
    ),
}


class Made:
    """Synthetic vectors with their metadata. Each speaker has four sessions of two segments."""

    def __init__(self, seed=0, stream=0, prefix="s", count=COUNT):
        places = np.arange(count)
        self.vectors = dskv.simulate(count // 8, 8, 12, seed=seed, stream=stream)["vector"].to_numpy()
        self.ids = np.array([f"{prefix}{place}" for place in places])
        self.columns = {
            "speaker": np.array([f"p{place // 8}" for place in places]),
            "session": places // 2,
            "gender": np.where(places >= 512, "x", np.where(places // 8 % 3, "m", "f")),
            "duration": np.random.default_rng(seed).uniform(1, 10, count),
        }
        self.table = pl.DataFrame({"segment": self.ids, **self.columns})
        self.frame = self.table.with_columns(embedding=self.vectors)


def passing(rule, models, tests=None):
    other = (tests or models).columns
    mask = RULES[rule]({name: each[:, None] for name, each in models.columns.items()}, other)
    return mask if tests else np.triu(mask | mask.T, 1)


def as_key(mask, models, tests=None):
    tests = tests or models
    rows, columns = np.nonzero(mask)
    is_target = models.columns["speaker"][rows] == tests.columns["speaker"][columns]
    return pl.DataFrame({"model": models.ids[rows], "segment": tests.ids[columns], "is_target": is_target})


def same_figures(first, second):
    first, second = (each if isinstance(each, dict) else each.to_dict() for each in (first, second))
    assert oracles.figures(first) == oracles.figures(second)


@pytest.fixture(scope="module")
def one():
    return Made()


@pytest.fixture(scope="module")
def other():
    return Made(stream=1, prefix="t", count=544)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("has_two_sets", [False, True])
def test_a_grid_equals_the_masked_scores(one, other, rule, has_two_sets, tmp_path):
    tests = other if has_two_sets else None
    sides = (one.frame, other.frame) if has_two_sets else (one.frame,)
    mask, whole = passing(rule, one, tests), dskv.score(*sides)
    expected = np.where(mask, whole.to_numpy(), np.nan)
    by_hand = dskv.evaluate(expected[mask], as_key(mask, one, tests)["is_target"].to_numpy())

    scores = dskv.score(*sides, pairs=rule)
    scores.save(tmp_path / "ruled.zarr")
    stored = dskv.read_scores(tmp_path / "ruled.zarr")
    for each in (scores, stored):
        assert len(each) == mask.sum()
        np.testing.assert_array_equal(each.to_numpy(), expected)
        same_figures(each.evaluate(), by_hand)
        assert each.evaluate().system["pairs"] == rule
    same_figures(whole.evaluate(pairs=rule), by_hand)
    np.testing.assert_array_equal(scores.to_xarray(), expected)


def test_the_metrics_equal_a_float64_brute_force():
    small = Made(count=64)
    mask = passing(RULE, small)
    unit = small.vectors / np.linalg.norm(small.vectors.astype(float), axis=1, keepdims=True)
    values, labels = (unit @ unit.T)[mask], as_key(mask, small)["is_target"]
    result = dskv.score(small.frame, pairs=RULE).evaluate()
    assert result.eer == pytest.approx(oracles.eer(values, labels))
    assert result.min_dcf == pytest.approx(oracles.dcf(*oracles.roc(values, labels), 0.01).min())


def test_conditions_thresholds_and_intervals_equal_those_of_the_list(one, other, monkeypatch):
    monkeypatch.setattr("dskv.metrics.counting.FEW_NONTARGETS", 0)
    options = {"by": "gender", "threshold": "fa=0.01", "draws": 100}
    key = as_key(passing(RULE, one, other), one, other)
    listed = dskv.score(one.frame, other.frame, trials=key).evaluate(**options)
    ruled = dskv.score(one.frame, other.frame, pairs=RULE).evaluate(**options)
    same_figures(ruled, listed)
    assert list(ruled.conditions) == ["gender=f/f", "gender=m/m", "gender=x/x"]
    for name, condition in ruled.conditions.items():
        same_figures(condition.result, listed.conditions[name].result)
    assert ruled.operating_points[0].p_miss == listed.operating_points[0].p_miss
    assert ruled.intervals.eer == pytest.approx(listed.intervals.eer)


def test_workers_agree_with_threads(one, on_two_workers, tmp_path):
    def outcome(path):
        scores = dskv.score(one.frame, pairs=list(RULES)[2]).select(pairs=RULE)
        scores.save(path)
        stored = dskv.read_scores(path)
        return oracles.figures(stored.evaluate()), scores.to_numpy(), scores.top_k(2).best.rows

    expected = outcome(tmp_path / "threads.zarr")
    assert expected[0]["n_target"] == 75 * 24
    with on_two_workers():
        np.testing.assert_equal(outcome(tmp_path / "workers.zarr"), expected)


def test_emptied_tiles_are_not_computed(one, monkeypatch, tmp_path):
    cells = []
    dense = PairKernel.dense

    def counted(self, rows, columns):
        cells.append(len(rows) * len(columns))
        return dense(self, rows, columns)

    monkeypatch.setattr(PairKernel, "dense", counted)
    scores = dskv.score(one.frame, one.frame, pairs="model.session < 256 and test.session >= 256")
    for job in (scores.to_numpy, scores.top_k, lambda: scores.save(tmp_path / "s.zarr")):
        cells.clear()
        job()
        assert sum(cells) == len(scores) == 512 * 88


def test_a_list_is_narrowed_by_its_own_columns_and_by_metadata(cli, tmp_path):
    small = Made(count=64)
    key = as_key(np.triu(np.ones((64, 64), bool), 1), small)
    key = key.with_columns(source=np.random.default_rng(0).choice(["phone", "video"], len(key)))
    key.write_csv(tmp_path / "key.tsv", separator="\t")
    small.table.write_csv(tmp_path / "utts.tsv", separator="\t")
    scores = dskv.score(small.frame, trials=key.drop("source"))
    scores.save(tmp_path / "scores.txt")
    kept = (key["source"] == "phone").to_numpy() & passing(RULE, small)[np.triu_indices(64, 1)]
    expected = dskv.evaluate(scores.to_numpy()[kept], key["is_target"].to_numpy()[kept])
    words = "--key", tmp_path / "key.tsv", "--metadata", tmp_path / "utts.tsv"
    words += "--pairs", f"source = phone and {RULE}"
    same_figures(cli.json("metrics", tmp_path / "scores.txt", *words), expected)

    # Scores of only those trials serve the whole key under the same rule, and name it otherwise.
    dskv.score(small.frame, trials=key, pairs=words[-1]).save(tmp_path / "few.zarr")
    same_figures(cli.json("metrics", tmp_path / "few.zarr"), expected)
    same_figures(cli.json("metrics", tmp_path / "few.zarr", *words), expected)
    assert "was scored under --pairs" in cli.error("metrics", tmp_path / "few.zarr", *words[:2])


def test_a_file_of_a_grid_has_only_the_trials(one, tmp_path):
    dskv.score(one.frame, pairs=RULE).save(tmp_path / "scores.parquet")
    written = pl.read_parquet(tmp_path / "scores.parquet").drop("score")
    key = as_key(passing(RULE, one), one)
    assert written.equals(
        key.select("model", "segment", pl.col("is_target").replace_strict(LABELS).alias(written.columns[2]))
    )


def test_a_stored_grid_keeps_to_its_rule(one, tmp_path, caplog):
    gaps = one.frame.with_columns(clean=pl.when(pl.col("session") > 3).then(pl.col("duration") > 2))
    rule = "same.gender and (model.clean or model.clean is null) and test.clean is not null"
    scores = dskv.score(gaps, pairs=rule)
    scores.save(tmp_path / "s.zarr")
    stored = dskv.read_scores(tmp_path / "s.zarr")
    same_figures(stored.evaluate(), scores.evaluate())
    same_figures(stored.evaluate(pairs=rule), scores.evaluate())  # It needs no metadata again.
    narrower = stored.evaluate(pairs="not same.session", metadata=one.table)
    same_figures(narrower, scores.evaluate(pairs="not same.session"))
    same_figures(stored.evaluate(as_key(np.triu(np.ones((COUNT, COUNT)), 1), one)), scores.evaluate())
    assert "do not pass the scores' rule" in caplog.text
    assert dskv.info(tmp_path / "s.zarr", verify=True).to_dict()["trials"] == len(scores)


def test_self_trials_stay_out(one):
    rule = "same.gender"
    mask = (one.columns["gender"][:, None] == one.columns["gender"]) & ~np.eye(COUNT, dtype=bool)
    whole = dskv.score(one.frame, one.frame)
    same_figures(whole.evaluate(pairs=rule), whole.evaluate(as_key(mask, one, one)))
    assert whole.evaluate(pairs="not same.session").n_target == 75 * 48


@pytest.mark.parametrize("has_two_sets", [False, True])
def test_a_search_meets_only_the_models_that_pass(one, other, has_two_sets):
    rule = list(RULES)[1]
    tests = other if has_two_sets else one
    mask = passing(rule, one, other) if has_two_sets else passing(rule, one) | passing(rule, one).T
    values = np.where(mask, dskv.score(one.frame, tests.frame).to_numpy(), -np.inf)
    rows = np.argsort(-values, axis=0, kind="stable")[:3]
    expected = np.where(np.take_along_axis(mask, rows, 0), rows, -1).T
    matches = dskv.score(one.frame, other.frame if has_two_sets else None, pairs=rule).top_k(3)
    np.testing.assert_array_equal(matches.best.rows, expected)
    is_enrolled = (mask & (one.columns["speaker"][:, None] == tests.columns["speaker"])).any(axis=0)
    assert matches.rates["n_enrolled"] == is_enrolled.sum()
    assert matches.rates["n_unenrolled"] == (mask.any(axis=0) & ~is_enrolled).sum()


def test_fusion_trains_on_the_pairs_that_pass(one, tmp_path):
    second = Made(stream=1)
    systems = [dskv.score(one.frame), dskv.score(second.frame)]
    key = as_key(passing(RULE, one), one)
    expected, ruled = dskv.fuse(systems, key), dskv.fuse(systems, pairs=RULE)
    assert ruled.weights == pytest.approx(expected.weights, rel=1e-4)
    assert (ruled.history["n_target"], ruled.history["pairs"]) == (1800, RULE)

    # Stores bring their rule, in whatever order their segments are.
    paths = [tmp_path / "a.zarr", tmp_path / "b.zarr"]
    dskv.score(one.frame, pairs=RULE).save(paths[0])
    dskv.score(second.frame.reverse(), pairs=RULE).save(paths[1])
    assert dskv.fuse(paths).weights == pytest.approx(expected.weights, rel=1e-4)
    fused = ruled.apply(systems, trials=key).evaluate()
    same_figures(ruled.apply(paths).evaluate(), fused)
    same_figures(ruled.apply(systems, pairs=RULE).evaluate(), fused)


def test_systems_under_different_rules_are_not_compared(one):
    systems = {"all": dskv.score(one.frame), "some": dskv.score(one.frame, pairs=RULE)}
    with pytest.raises(dskv.InputError, match=f"their pair rules are none and '{RULE}'"):
        dskv.compare(systems)
    results = dskv.compare(systems, pairs=RULE, ci=False).results
    same_figures(results["all"], systems["some"].evaluate())
    same_figures(results["some"], results["all"])


@pytest.mark.parametrize("params", ["four", "full"])
def test_discriminative_training_has_the_loss_of_the_pairs_that_pass(params, monkeypatch):
    monkeypatch.setattr("dskv.engine.tiles.SMALLEST_REGION", 1)  # Some tasks then have no tiles.
    made = Made(seed=1)
    start = dskv.train(dskv.simulate(40, 4, 12), scorer="plda", shrinkage=0)
    trained = dskv.train_dt(start, made.frame, params, pairs=RULE, pull=0, iterations=3, p_target=0.5)
    mask = passing(RULE, made)
    loss = oracles.cllr(trained.score(made.frame).to_numpy()[mask], as_key(mask, made)["is_target"])
    assert trained.history["dt_loss"][-1] == pytest.approx(loss, rel=1e-3)
    assert (trained.history["dt_pairs"], trained.history["dt_targets"]) == (mask.sum(), 1800)


def test_an_experiment_file_takes_a_rule_and_notices_new_metadata(tmp_path):
    small = Made(count=120)
    dskv.save_embeddings(small.frame.select("segment", "speaker", "embedding"), tmp_path / "x.zarr")
    dskv.score(small.frame).save(tmp_path / "given.zarr")
    (tmp_path / "e.toml").write_text(
        f"""data.x.path = "x.zarr"
        trials.t = {{ enroll = "x", pairs = "{RULE}" }}
        systems = {{ cosine = {{}}, given = {{ scores = "given.zarr" }} }}
        report = {{ metadata = "utts.tsv", ci = false }}"""
    )
    for table in (small.table, small.table.with_columns(pl.col("session") * 2 // 3)):
        table.write_csv(tmp_path / "utts.tsv", separator="\t")
        expected = dskv.score(small.frame).evaluate(pairs=RULE, metadata=table)
        for result in dskv.experiment.run(tmp_path / "e.toml").comparisons["t"].results.values():
            same_figures(result, expected)


def test_any_number_of_values_serves_rules_and_conditions():
    made = Made(count=3200)
    scores = dskv.score(made.frame.with_columns(session=np.arange(3200) - (np.arange(3200) % 32 == 1)))
    conditions = scores.evaluate(by="same.session").conditions
    assert conditions["same.session=yes"].n_target == 100
    same_figures(scores.evaluate(pairs="not same.session"), conditions["same.session=no"].result)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("not same.sesion", "there is no column 'sesion' (did you mean session?)"),
        ("not same.speaker", "under --pairs 'not same.speaker' has 0 target and 1,792 non-target trials"),
        ("same.session and not same.speaker", "leaves none of the 2,016 trials"),
    ],
)
def test_refusals(cli, tmp_path, rule, message):
    dskv.save_embeddings(Made(count=64).frame, tmp_path / "x.zarr")
    assert message in cli.error("evaluate", tmp_path / "x.zarr", "--pairs", rule)


def test_a_model_of_several_sessions_has_no_one_session(one, other):
    with pytest.raises(dskv.InputError, match="the segments of 'p0' differ in 'session'"):
        dskv.score(one.frame, other.frame, enroll_speakers=True, pairs=RULE)
    scores = dskv.score(one.frame, other.frame, enroll_speakers=True, pairs="same.gender")
    assert len(scores) == 22 * 176 + 42 * 336 + 11 * 32


def test_search_and_saving_find_the_key_that_evaluation_does(tmp_path):
    tests = Made(count=64).frame
    models = tests.unique("speaker", maintain_order=True).select(pl.col("embedding") + 1, segment="speaker")
    scores = dskv.score(models, tests)
    scores.save(tmp_path / "s.zarr")
    same_figures(dskv.read_scores(tmp_path / "s.zarr").evaluate(), scores.evaluate())
    assert scores.top_k().rates["n_enrolled"] == 64


def test_sessions_of_librispeech(real_data, cli):
    words = "evaluate", real_data / "ecapa/libri.npy", "--metadata", real_data / "ecapa/libri.tsv"
    assert round(cli.json(*words)["min_dcf"], 3) == 0.127
    assert round(cli.json(*words, "--pairs", "not same.session")["min_dcf"], 3) == 0.172
