import numpy as np
import polars as pl
import pytest

import dskv
from dskv.backend.prepared import PairKernel

STEPS, NEIGHBORS = "center,lda:10,wccn", 40


def task(stream, speakers=24, dim=16, systems=3, **options):
    options |= {"stream": stream, "specialists": systems}
    pool = dskv.simulate(speakers, 4, dim, seed=1, **options)
    first = np.arange(4 * speakers) % 4 == 0
    dev, cohort = dskv.simulate(90, 4, dim, **options), dskv.simulate(30, 1, dim, seed=2, **options)
    return dev, cohort, pool.isel(segment=first), pool.isel(segment=~first)


def system(dev, cohort, enroll, test, steps=STEPS, **options):
    backend = dskv.train(dev, steps, "snns", neighbors=NEIGHBORS).with_norm("t", cohort)
    return backend.score(enroll, test, **options)


def paper_loop(tasks, measure):
    """Section 3.6 of the paper, one pair at a time."""
    sums, scores = [], []
    for each in tasks:
        backend = dskv.train(each[0], STEPS)
        background, cohort, models, tests = (backend.transform(part).vector.values for part in each)

        def cosine(a, b):
            return a @ b / np.linalg.norm(a, axis=-1) / np.linalg.norm(b)

        near = {
            vector.tobytes(): set(np.argsort(-cosine(background, vector), kind="stable")[:NEIGHBORS])
            for vector in [*cohort, *models, *tests]
        }

        def snns(a, b, near=near):
            return len(near[a.tobytes()] & near[b.tobytes()]) / NEIGHBORS

        phi = {"cosine": cosine, "snns": snns, "euclidean": lambda a, b: -np.linalg.norm(a - b)}[measure]
        sums.append([sum(phi(a, b) for k, b in enumerate(models) if k != i) for i, a in enumerate(models)])
        impostors = np.array([[snns(member, test) for test in tests] for member in cohort])
        raw = np.array([[snns(model, test) for test in tests] for model in models])
        scores.append((raw - impostors.mean(axis=0)) / impostors.std(axis=0))
    chosen = np.argmin(np.round(sums, 9), axis=0)  # Shared-neighbour sums can tie.
    return np.array(sums), chosen, np.array(scores)[chosen, np.arange(len(chosen))]


@pytest.mark.parametrize("measure", ["euclidean", "cosine", "snns"])
def test_switching_equals_the_papers_loop(measure):
    tasks = [task(stream) for stream in range(3)]
    sums, chosen, expected = paper_loop(tasks, measure)
    backwards = [each.isel(segment=slice(None, None, -1)) for each in tasks[2][2:]]
    systems = {"0": system(*tasks[0]), "1": system(*tasks[1]), "2": system(*tasks[2][:2], *backwards)}
    switched = dskv.switch(systems, measure)
    assert switched.choices["system"].cast(int).to_list() == chosen.tolist()
    assert len(set(chosen)) > 1
    np.testing.assert_allclose(switched.choices.select("^sum_.*$").to_numpy().T, sums, atol=1e-4)
    np.testing.assert_allclose(switched.to_numpy(), expected, atol=1e-5)
    rows, columns = np.random.default_rng(0).integers(24, size=(2, 30))
    models, tests = (side["segment"].values for side in tasks[0][2:])
    listed = switched.select(dskv.trials(models[rows], tests[columns]))
    np.testing.assert_array_equal(listed.to_numpy(), switched.to_numpy()[rows, columns])


def test_the_default_finds_each_speakers_stream_and_beats_fixed_weights():
    systems = []
    for stream in range(2):
        options = {"stream": stream, "specialists": 2, "separation": 12.0}
        dev, pool = dskv.simulate(400, 8, 40, **options), dskv.simulate(200, 8, 40, seed=1, **options)
        enrolled = np.arange(1600) % 8 < 4
        enroll_map = {
            name: pool["segment"].values[8 * i : 8 * i + 4]
            for i, name in enumerate(pool["speaker"].values[::8])
        }
        backend = dskv.train(dev, "center,lda:30,wccn,length-norm").with_norm(
            "t", dev.isel(segment=slice(0, 1200, 8))
        )
        systems.append(backend.score(pool, pool.isel(segment=~enrolled), enroll_map=enroll_map))
    switched = dskv.switch(systems)
    assert switched.choices["system"].to_list() == ["system1", "system2"] * 100
    blends = [dskv.fuse(systems, weights=[w, 1 - w]).apply(systems) for w in (0.2, 0.4, 0.5, 0.6, 0.8)]
    assert switched.evaluate().eer < 0.5 * min(blend.evaluate().eer for blend in blends)


def test_each_trial_is_scored_once(monkeypatch):
    tasks = [task(stream, systems=2) for stream in range(2)]
    switched = dskv.switch([dskv.train(dev, STEPS, "plda").score(*sides) for dev, _, *sides in tasks])
    scored, dense = [], PairKernel.dense

    def counting(self, rows, columns):
        scored.append(len(rows) * len(columns))
        return dense(self, rows, columns)

    monkeypatch.setattr(PairKernel, "dense", counting)
    assert switched.to_numpy().size == sum(scored) == 24 * 72
    assert len(scored) == 2


def test_systems_of_different_dimension_are_standardised():
    systems = [
        system(*task(stream, 60, dim, 2, separation=20.0), steps="center,wccn")
        for stream, dim in enumerate((8, 48))
    ]
    assert dskv.switch(systems, standardise=False).choices["system"].value_counts()["count"].max() > 50
    assert (dskv.switch(systems).choices["system"].to_numpy() == ["system1", "system2"] * 30).mean() > 0.9


def test_the_dimension_is_the_one_after_any_kind_of_step():
    from sklearn.preprocessing import FunctionTransformer

    fewer = FunctionTransformer(lambda vectors: np.tanh(vectors[:, :4]))
    tasks = [task(stream, systems=2) for stream in range(2)]
    systems = [system(*tasks[0], steps=["wccn"]), system(*tasks[1], steps=["wccn", fewer])]
    assert dskv.switch(systems).choices.equals(dskv.switch(systems, standardise=True).choices)


def test_calibrated_mean_score_systems_switch_the_same_on_two_workers(on_two_workers):
    def run():
        systems = []
        for dev, _, enroll, test in (task(stream, systems=2) for stream in range(2)):
            enroll_map = {f"m{i}": test["segment"].values[3 * i : 3 * i + 1 + i % 3] for i in range(24)}
            backend = dskv.train(dev, STEPS).with_options(enroll_rule="mean-score")
            scores = backend.score(test, enroll, enroll_map=enroll_map)
            systems.append(dskv.calibrate(scores).apply(scores))
        switched = dskv.switch(systems)
        first = (switched.choices["system"] == "system1").to_numpy()[:, None]
        np.testing.assert_array_equal(switched.to_numpy(), np.where(first, *(s.to_numpy() for s in systems)))
        return switched.evaluate()

    with on_two_workers():
        distributed = run()
    assert distributed == run()
    assert distributed.cllr is not None


def test_the_command_writes_scores_and_choices(tmp_path, cli):
    tasks = [task(stream, systems=2) for stream in range(2)]
    paths = {}
    for place, role in enumerate(("dev", "cohort", "enroll", "test")):
        for stream, each in enumerate(tasks):
            dskv.save_embeddings(each[place], tmp_path / f"{role}{stream}.zarr")
        paths[role] = f"{tmp_path / role}0.zarr,{tmp_path / role}1.zarr"
    sides, output = (paths["enroll"], paths["test"]), ("-o", tmp_path / "out.zarr")
    assert "--cohort, or --norm none" in cli.error("switch", *sides, *output)
    assert "2 entries" in cli.error("switch", *sides, "--train", tmp_path / "dev0.zarr", *output)
    assert "two or more" in cli.error("switch", tmp_path / "enroll0.zarr", *output)
    training = "--train", paths["dev"], "--steps", STEPS, "--scorer", "snns", "--neighbors", NEIGHBORS
    assert "euclidean, cosine, snns" in cli.error("switch", *sides, *training, "--choose-by", "x", *output)
    cli("switch", *sides, *training, "--cohort", paths["cohort"], "--names", "mfcc,mgd", *output)
    _, chosen, expected = paper_loop(tasks, "euclidean")
    np.testing.assert_allclose(dskv.read_scores(tmp_path / "out.zarr").to_numpy(), expected, atol=1e-5)
    table = pl.read_csv(tmp_path / "out.choices.tsv", separator="\t")
    assert table["system"].to_list() == [("mfcc", "mgd")[each] for each in chosen]
    assert table["margin"].to_numpy() == pytest.approx((table["sum_mfcc"] - table["sum_mgd"]).abs())


def test_python_has_the_commands_default_of_t_norm_and_its_table(tmp_path):
    tasks = [task(stream, systems=2) for stream in range(2)]
    dev, cohort, enroll, test = zip(*tasks, strict=True)
    training = {"train": dev, "steps": STEPS, "scorer": "snns", "neighbors": NEIGHBORS}
    switched = dskv.switch(dskv.score_streams(enroll, test, cohort=cohort, names=["a", "b"], **training))
    _, chosen, expected = paper_loop(tasks, "euclidean")
    switched.save_with_choices(tmp_path / "out.zarr")
    np.testing.assert_allclose(dskv.read_scores(tmp_path / "out.zarr").to_numpy(), expected, atol=1e-5)
    table = pl.read_csv(tmp_path / "out.choices.tsv", separator="\t")
    assert table["system"].to_list() == ["ab"[each] for each in chosen]

    assert list(dskv.score_streams(enroll, test, norm="none")) == ["system1", "system2"]
    for options, message in [
        ({}, 'pass `cohort`, or norm="none"'),
        ({"cohort": cohort[0]}, "`cohort` must have 2 entries"),
        ({"cohort": cohort, "names": ["a", "a"]}, "its own name"),
    ]:
        with pytest.raises(dskv.InputError, match=message):
            dskv.score_streams(enroll, test, **options)


def test_scores_without_vectors_and_other_models_are_refused(tmp_path):
    dev, cohort, enroll, test = task(0)
    scores = system(dev, cohort, enroll, test)
    scores.save(tmp_path / "stored.zarr")
    with pytest.raises(dskv.InputError, match="stored: switching needs the models' vectors"):
        dskv.switch([scores, tmp_path / "stored.zarr"])
    with pytest.raises(dskv.InputError, match="'s1-00-0' is not in system2"):
        dskv.switch([scores, system(dev, cohort, enroll.isel(segment=slice(1, None)), test)])


def test_a_list_of_some_models_keeps_the_choices_of_the_whole_set():
    tasks = [task(stream, systems=2) for stream in range(2)]
    whole = [system(*each) for each in tasks]
    calibrations = [dskv.calibrate(each) for each in whole]
    whole = [calibration.apply(each) for calibration, each in zip(calibrations, whole, strict=True)]
    rows, columns = np.divmod(np.arange(3 * 72), 72)
    trials = dskv.trials(tasks[0][2]["segment"].values[rows], tasks[0][3]["segment"].values[columns])
    listed = calibrations, [system(*each, trials=trials) for each in tasks]
    switched = dskv.switch([model.apply(scores) for model, scores in zip(*listed, strict=True)])
    np.testing.assert_array_equal(switched.to_numpy(), dskv.switch(whole).to_numpy()[:3].ravel())
    assert switched.evaluate().n_target == 9


def test_the_units_of_unwhitened_streams_do_not_decide_the_choice():
    first, second = (dskv.simulate(20, 2, 12, stream=stream) for stream in (0, 1))
    systems = [dskv.Backend().score(data) for data in (first, second.assign(vector=second["vector"] * 100))]
    chosen = dskv.switch(systems).choices["system"]
    assert chosen.n_unique() == 2 and chosen.equals(dskv.switch(systems, standardise=True).choices["system"])
