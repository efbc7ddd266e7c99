import json
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import dskv
from dskv.cli.commands import COMMANDS
from dskv.cli.parsing import Parser
from dskv.experiment import run
from dskv.experiment.reading import read_experiment
from dskv.reports.page import Report

EXAMPLES = Path(__file__).parents[2] / "examples"
SMALL = """
streams = ["a", "b"]

[data.dev]
path = "dev_{stream}.scp"
utt2spk = "utt2spk"

[data.cohort]
like = "dev"
sample = 20

[data.test]
path = { a = "test_a.npy", b = "test_b.npy" }
utt2spk = "utt2spk"
metadata = "utt2room"

[trials.dev]
enroll = "dev"

[trials.eval]
enroll = "test"

[systems.a]
stream = "a"
train = "dev"
steps = "center,wccn"
norm = "t"
cohort = "cohort"

[systems.b]
like = "a"
stream = "b"

[systems.fused]
fuse = ["a", "b"]
train = "dev"

[systems.switched]
switch = ["a", "b"]

[report]
draws = 100
by = "room"
"""


@pytest.fixture
def no_plots(monkeypatch):
    """Drawing takes most of a small experiment's time, and the demo's test does it for real."""
    monkeypatch.setattr(Report, "to_html", lambda report: report.comparison._repr_html_())


def vectors(part, stream, speakers=20):
    return dskv.simulate(speakers, 4, 8, seed=int(part == "test"), stream="ab".index(stream))


@pytest.fixture
def small(tmp_path, no_plots):
    for stream in "ab":
        dskv.save_embeddings(vectors("dev", stream), tmp_path / f"dev_{stream}.scp")
        dskv.save_embeddings(vectors("test", stream), tmp_path / f"test_{stream}.npy")
    ids = [each for part in ("dev", "test") for each in vectors(part, "a")["segment"].values]
    (tmp_path / "utt2spk").write_text("".join(f"{each} {each[:-2]}\n" for each in ids))
    (tmp_path / "utt2room").write_text("".join(f"{each} room{int(each[-3]) % 2}\n" for each in ids))
    (tmp_path / "small.toml").write_text(SMALL)
    return tmp_path / "small.toml"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def test_results_equal_the_library_calls_they_stand_for(small):
    edit(small, "sample = 20", "where = \"segment < 's0-05'\"")
    edit(small, "streams", 'save_scores = "zarr"\ncost = "sre08"\nstreams')
    outcome, folder = run(small), small.with_name("small-results")
    train, test = {}, {}
    for stream in "ab":
        dev = vectors("dev", stream)
        backend = dskv.train(dev, "center,wccn").with_norm("t", dev.isel(segment=slice(20)))
        train[stream], test[stream] = backend.score(dev), backend.score(vectors("test", stream))
    test |= {"fused": dskv.fuse(train, cost="sre08").apply(test), "switched": dskv.switch(test)}
    expected = dskv.compare(test, cost="sre08", draws=100, by="room", metadata=small.with_name("utt2room"))
    assert (
        outcome.comparisons["eval"].to_csv() == expected.to_csv() == (folder / "comparison.csv").read_text()
    )
    assert outcome.reports == {"eval": folder / "report.html"}
    assert pl.read_csv(folder / "choices/switched.eval.tsv", separator="\t").equals(test["switched"].choices)
    np.testing.assert_array_equal(
        dskv.read_scores(folder / "scores/fused.eval.zarr").to_numpy(), test["fused"].to_numpy()
    )
    again = dskv.load(folder / "models/b.zarr").score(vectors("test", "b"))
    np.testing.assert_array_equal(again.to_numpy(), test["b"].to_numpy())


def test_a_rerun_does_only_what_changed(small, tmp_path_factory):
    def work():
        return {each for each in run(small).done if not each.startswith("wrote comparison")}

    first = run(small)
    second = run(small)
    assert second.done == []
    assert second.to_dict()["trials"] == first.to_dict()["trials"]

    # The scp keeps its bytes; only the ark behind it changes.
    before = small.with_name("dev_b.scp").read_bytes()
    changed = vectors("dev", "b")
    changed["vector"][0, 0] += 1
    dskv.save_embeddings(changed, small.with_name("dev_b.scp"), overwrite=True)
    assert small.with_name("dev_b.scp").read_bytes() == before
    assert work() == {
        *(f"wrote models/{name}.zarr" for name in ("b", "fused")),
        *(f"measured {name} on eval" for name in ("b", "fused", "switched")),
        "wrote choices/switched.eval.tsv",
        "wrote report.html",
    }
    edit(small, "draws = 100", "draws = 101")
    assert work() == {
        "wrote report.html",
        *(f"measured {n} on eval" for n in ("a", "b", "fused", "switched")),
    }
    edit(small, '[systems.fused]\nfuse = ["a", "b"]\ntrain = "dev"', "")
    edit(small, "[report]", '[report]\ntrials = "eval"')
    assert work() == {"wrote report.html"}
    assert not small.with_name("small-results").joinpath("models/fused.zarr").exists()
    fresh = run(small, output=tmp_path_factory.mktemp("fresh"))
    assert fresh.to_dict()["trials"] == run(small).to_dict()["trials"]


def test_a_renamed_input_gets_its_new_name_in_the_report_and_nothing_is_measured(small, monkeypatch):
    monkeypatch.setattr(Report, "to_html", lambda report: str(report._facts))
    run(small)
    for ending in ("npy", "ids"):
        small.with_name(f"test_a.{ending}").rename(small.with_name(f"renamed.{ending}"))
    edit(small, "test_a.npy", "renamed.npy")
    outcome = run(small)
    assert outcome.done == ["wrote report.html"]
    page = outcome.reports["eval"].read_text()
    assert "renamed.npy" in page and "test_a.npy" not in page


def test_two_workers_give_the_same_tables(small, on_two_workers):
    with on_two_workers():
        distributed = run(small, output=small.with_name("cluster"))
    assert distributed.to_dict()["trials"] == run(small).to_dict()["trials"]


def test_files_of_the_users_own_are_not_replaced(small, cli):
    folder = small.with_name("small-results")
    folder.mkdir()
    (folder / "report.html").write_text("mine")
    assert "report.html exists" in cli.error("run", small)
    assert (folder / "report.html").read_text() == "mine"
    cli("run", small, "--overwrite")
    (folder / "comparison.tex").write_text("edited")
    assert "comparison.tex was changed" in cli.error("run", small)
    assert cli.json("run", small, "--overwrite")["done"] == ["wrote comparison.tex"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('steps = "', 'stpes = "', "[systems.a] unknown key 'stpes' (did you mean steps?)"),
        ("switch =", "swich =", "[systems.switched] unknown key 'swich' (did you mean switch?)"),
        ("[report]", "[reprot]", "unknown key 'reprot' (did you mean report?)"),
        ("draws", "drows", "[report] unknown key 'drows' (did you mean draws?)"),
        ('path = "dev_{stream}.scp"', "simulate = { dims = 3 }", "[data.dev.simulate] unknown key 'dims'"),
        ("switch =", 'steps = "center"\nswitch =', "'steps' is for another kind of system"),
        ("sample = 20", 'sample = "20"', "[data.cohort.sample] should be a valid integer, not '20'"),
        ("sample = 20", "sample = 81", "[data.cohort] sample is 81, but there are only 80"),
        ('like = "a"', 'like = "fused"', "[systems.b] like: no entry above this one is named 'fused'"),
        ('cohort = "cohort"', 'cohort = "cohrt"', "no set of data is named 'cohrt' (did you mean cohort?)"),
        ('norm = "t"', "", "[systems.a] `cohort` needs `norm`"),
        ("center,wccn", "center,wcn", "[systems.a] unknown step 'wcn'"),
        ('steps = "center,wccn"', 'scorer = "snns"', '[systems.a] `scorer = "snns"` needs `neighbors`'),
        ('stream = "a"\n', "", "[systems.a] needs the key 'stream'"),
        ('fuse = ["a", "b"]', 'fuse = ["a", "fused"]', "in a circle: fused, fused"),
        ("[systems.b]", "[systems.A]", "'a' and 'A' would share a file name"),
        ("dev_{stream}", "dev_a", "each stream needs its own file"),
        ("test_b.npy", "tset_b.npy", "tset_b.npy does not exist"),
        ("streams", 'cost = "sre09"\nstreams', "[cost] unknown cost 'sre09'"),
        ("[data.cohort]", "[data.cohort", "is not a TOML file in UTF-8: Expected ']'"),
        ('by = "room"', 'by = "rom"', "there is no column 'rom'"),
    ],
)
def test_a_faulty_file_gets_one_clear_message(small, cli, old, new, message):
    edit(small, old, new)
    error = cli.error("run", small)
    assert message in error
    assert error.count("small.toml") == 1


def test_a_file_saved_on_windows_reads_the_same(small):
    clean = read_experiment(small)
    small.write_bytes(b"\xef\xbb\xbf" + SMALL.replace("\n", "\r\n").encode())
    assert read_experiment(small) == clean


def test_other_tools_scores_are_calibrated_and_a_condition_may_lack_targets(tmp_path, no_plots):
    random, labels = np.random.default_rng(0), np.arange(400) % 4 == 0
    for part in ("dev", "eval"):
        trials = pl.DataFrame({"model": np.arange(400) % 7, "segment": np.arange(400)})
        trials.with_columns(score=random.normal(size=400) + 2 * labels).write_csv(tmp_path / f"{part}.csv")
        rooms = np.where(np.arange(400) % 4 == 1, "far", "near")
        key = trials.with_columns(label=np.where(labels, "target", "nontarget"), room=rooms)
        key.write_csv(tmp_path / f"{part}-key.csv")
    (tmp_path / "given.toml").write_text("""
        trials = { dev = { key = "dev-key.csv" }, eval = { key = "eval-key.csv" } }
        report = { by = "room", draws = 100 }
        systems.raw.scores = { dev = "dev.csv", eval = "eval.csv" }
        systems."../$calibrated" = { calibrate = "raw", train = "dev" }
        [[tables]]
        title = "Rooms"
        systems = ["raw", "../$calibrated"]
        figures = "cllr"
        conditions = ["all", "room=far"]
    """)
    (table,) = run(tmp_path / "given.toml").tables
    calibration = dskv.calibrate(tmp_path / "dev.csv", tmp_path / "dev-key.csv")
    expected = calibration.apply(tmp_path / "eval.csv").evaluate(tmp_path / "eval-key.csv").cllr
    assert [cell.value for cell in table.rows[1][1:]] == [pytest.approx(expected), None]
    assert "room=far has no target trials, so no error rates." in table.notes
    assert [path.name for path in (tmp_path / "given-results/models").iterdir()] == ["calibrated.zarr"]


def test_the_small_demo_leaves_little_and_suggests_commands_that_work(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed = cli("demo", "-o", "my demo").out
    assert "synthetic" in printed.splitlines()[0]
    assert sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()) < 5e6
    evaluate, again, larger, overview = (
        shlex.split(line) for line in printed.splitlines() if line.startswith("  ")
    )
    assert "usage: dskv" in subprocess.run(overview, capture_output=True, text=True, check=True).stdout
    start = len(overview) - 1
    found = cli.json(*again[start:])
    assert found["done"] == []
    eers = {name: each["eer"] for name, each in found["trials"]["all-pairs"]["systems"].items()}
    assert cli.json(*evaluate[start:])["eer"] == eers["PLDA"] < eers["Cosine"]
    options = Parser(COMMANDS["demo"], larger[start + 1 :]).parse()
    assert (options["scale"], options["output"]) == (1, "my demo/challenge")


def test_the_demo_is_an_experiment_that_names_its_report(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = cli("demo", "--scale", 0.03).out
    assert "Report: dskv-demo/results/report.html" in first.splitlines()
    assert "snns (300 cosine neighbours among 1,097)" in Path("dskv-demo/results/report.html").read_text()
    assert cli("demo", "--scale", 0.03).out == first
    found = cli.json("run", "dskv-demo/experiment.toml")
    assert found["done"] == []
    assert found["trials"]["eval"] == json.loads(Path("dskv-demo/results/comparison.json").read_text())
    assert list(found["trials"]["eval"]["systems"]) == ["cosine", "snns", "plda"]


def example(name, folder, *changes):
    """A copy with fewer draws and, after `changes`, less data."""
    path = Path(shutil.copy(EXAMPLES / f"{name}.toml", folder))
    text = path.read_text()
    text = (
        text.replace("[report]", "[report]\ndraws = 100")
        if "[report]" in text
        else text + "[report]\ndraws = 100"
    )
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    path.write_text(text)
    return path


def column(table, place=1):
    return {row[0]: row[place].value for row in table.rows}


def test_the_simulated_examples_give_the_papers_layouts(tmp_path, no_plots):
    (one,) = run(
        example("snns-simulated", tmp_path, ("scale = 1.0", "scale = 0.02"), ("10000", "200"))
    ).tables
    assert (one.columns, len(one.rows)) == (["System", "minDCF", "EER (%)"], 3)
    two, three = run(example("switching-simulated", tmp_path, ("speakers = 200", "speakers = 40"))).tables
    assert (
        two.columns
        == three.columns
        == ["System", *(f"{on}, EER (%)" for on in ("clean", "shifted", "heavy-tailed"))]
    )
    assert (len(two.rows), len(three.rows)) == (7, 3)
    assert column(three)["Switching by Euclidean"] < min(column(two).values())
    (adapted,) = run(example("dt-plda-simulated", tmp_path, ("speakers = 150", "speakers = 50"))).tables
    assert adapted.columns == ["System", "actDCF", "minDCF", "EER (%)"]
    assert column(adapted)["S2 supervised DT-PLDA"] < column(adapted)["S1 generative PLDA"]


@pytest.mark.parametrize(
    ("name", "changes", "rows"),
    [
        ("snns", [("10000", "30")], [3]),
        ("switching", [("lda:150", "lda:6"), ("= 1000", "= 30")], [7, 3]),
        ("dt-plda", [("371", "40")], [7]),
    ],
)
def test_the_examples_for_own_files_run_on_kaldi_files(tmp_path, no_plots, name, changes, rows):
    data = tmp_path / "data"
    for stream, folder in enumerate((data, data / "mfcc", data / "mgd")):
        folder.mkdir()
        sets = {
            each: dskv.simulate(40, 4, 8, seed=s, stream=stream)
            for s, each in enumerate(("dev", "in-domain", "test"))
        }
        sets |= {"source": sets["dev"], "enroll": sets["test"].isel(segment=slice(0, None, 4))}
        sets["test"] = sets["test"].isel(segment=slice(1, None, 4))
        for part, each in sets.items():
            dskv.save_embeddings(each, folder / f"{part}.scp")
            (data / f"{part}.utt2spk").write_text("".join(f"{i} {i[:-2]}\n" for i in each["segment"].values))
    models, tests = sets["enroll"]["speaker"].values, sets["test"]["segment"].values
    (data / "enroll.spk2utt").write_text("".join(f"{model} {model}-0\n" for model in models))
    for key in ("eval", "det5", "det6", "det8"):
        lines = (f"{m} {t} {'target' if m == t[:-2] else 'nontarget'}\n" for m in models for t in tests)
        (data / f"{key}.key").write_text("".join(lines))
    tables = run(example(f"{name}-own-files", tmp_path, *changes)).tables
    assert [len(table.rows) for table in tables] == rows
    assert all(0 < eer < 45 for table in tables for eer in column(table, -1).values())


@pytest.mark.realdata
def test_the_speechocean_example_gives_three_tables_with_intervals(tmp_path, no_plots, real_data):
    (tmp_path / "speechocean762").symlink_to(real_data / "speechocean762")
    tables = run(example("switching-speechocean762", tmp_path)).tables
    assert [(len(table.rows), len(table.columns)) for table in tables] == [(3, 3), (7, 4), (3, 4)]
    assert all(row[1].bounds[0] < row[1].value < row[1].bounds[1] for table in tables for row in table.rows)


@pytest.mark.realdata
def test_the_audio_example_runs_and_notices_a_changed_recording(tmp_path, no_plots, real_data):
    pytest.importorskip("soundfile")
    audio, data = real_data / "speechocean762-audio", tmp_path / "data"
    data.mkdir()
    shutil.copyfile(audio / "utt2spk", data / "utt2spk")
    files = [Path(shutil.copyfile(each, data / each.name)) for each in sorted((audio / "flac").iterdir())]
    for part, chosen in {"train": files[:240], "dev": files[240:320], "test": files[320:]}.items():
        (data / f"{part}.scp").write_text("".join(f"{each.stem} {each.name}\n" for each in chosen))
    path = example("from-audio", tmp_path)
    results = run(path).comparisons["eval"].results
    assert results["Trained fusion"].cllr < 1
    assert max(result.eer for result in results.values()) < 0.35
    assert run(path).done == []
    shutil.copyfile(files[0], files[-1])
    redone = {each for each in run(path).done if each.endswith(".zarr")}
    assert redone == {"wrote vectors/test.mfcc.zarr", "wrote vectors/test.mgd.zarr"}


def test_a_rerun_notices_labels_that_one_system_lends_another(small, tmp_path_factory):
    theirs = dskv.Backend().score(vectors("test", "a"))
    theirs.save(small.with_name("theirs.csv"))
    small.write_text("""
        report.draws = 100
        data.test = { path = "test_b.npy", utt2spk = "utt2spk" }
        trials.eval.enroll = "test"
        systems.theirs.scores = "theirs.csv"
    """)
    assert "found from the key" in repr(run(small))
    with small.open("a") as file:
        file.write("systems.ours = {}\n")
    again, fresh = run(small), run(small, output=tmp_path_factory.mktemp("fresh"))
    assert again.to_dict()["trials"] == fresh.to_dict()["trials"]
    assert "found from the key" not in repr(again)


def test_a_result_that_has_become_an_input_is_kept(small, cli):
    head = 'data.test = { path = "test_a.npy", utt2spk = "utt2spk" }\ntrials.eval.enroll = "test"\n'
    head, model = head + "report.ci = false\n", small.with_name("small-results") / "models/a.zarr"
    small.write_text(head + 'systems.a = { train = "test", steps = "center" }')
    eer = run(small).comparisons["eval"].results["a"].eer
    small.write_text(
        head + 'systems.a = { model = "small-results/models/a.zarr", norm = "t", cohort = "test" }'
    )
    assert "is an input of the experiment" in cli.error("run", small, "--overwrite")
    small.write_text(head + 'systems.b.model = "small-results/models/a.zarr"')
    assert run(small).comparisons["eval"].results["b"].eer == eer
    assert model.exists()
    assert run(small).done == []


def test_measuring_a_fusion_on_its_training_trials_is_said(small, caplog):
    edit(small, 'by = "room"', 'trials = "dev"')
    run(small)
    assert "fused is measured on dev, the trials that trained it" in caplog.text


def test_two_experiments_do_not_share_a_folder(small, cli):
    edit(small, "streams", 'output = "results"\ntitle = "Small"\nstreams')
    cli("run", small)
    copy = Path(shutil.copy(small, small.with_name("copy.toml")))
    edit(copy, "[systems.switched]", "[systems.other]")
    assert "holds the results of" in cli.error("run", copy)
    assert small.with_name("results").joinpath("choices/switched.eval.tsv").exists()
    assert run(small.rename(small.with_name("renamed.toml"))).done == []
