import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import dskv
from tests import oracles

SIDES = ("enroll.scp", "test.scp", "--enroll-map", "spk2utt")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dev, pool = dskv.simulate(60, 5, 10), dskv.simulate(12, 5, 10, seed=1)
    enrols = np.arange(60) % 5 < 2
    enroll, test = pool.isel(segment=enrols), pool.isel(segment=~enrols)
    for name, data in (("dev", dev), ("enroll", enroll), ("test", test)):
        dskv.save_embeddings(data, f"{name}.scp")
    speakers = {
        i: s for data in (dev, pool) for i, s in zip(data.segment.values, data.speaker.values, strict=True)
    }
    write("utt2spk", speakers.items())
    write("spk2utt", [(speakers[a], a, b) for a, b in enroll.segment.values.reshape(-1, 2)])
    models = dict.fromkeys(pool.speaker.values)
    write(
        "key",
        [(m, t, "target" if speakers[t] == m else "nontarget") for m in models for t in test.segment.values],
    )


def write(name, rows):
    Path(name).write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))


def lines(name):
    return [line.split() for line in Path(name).read_text().splitlines()]


@pytest.mark.parametrize("output", ["s.txt", "s.zarr", "s.parquet", "s.csv", "s.h5"])
@pytest.mark.parametrize("scorer", [["plda"], ["snns", "--neighbors", 70]], ids=["plda", "snns"])
def test_evaluate_equals_score_then_metrics(output, scorer, cli):
    cli("import", "dev.scp", "--utt2spk", "utt2spk", "-o", "dev.zarr")
    cli("train", "dev.zarr", "--steps", "center,whiten,length-norm", "--scorer", *scorer, "-o", "m.zarr")
    direct = cli.json("evaluate", *SIDES, "--model", "m.zarr", "--trials", "key")
    assert oracles.figures(
        cli.json("evaluate", *SIDES, "--model", "m.zarr", "--utt2spk", "utt2spk")
    ) == oracles.figures(direct)
    assert (direct["cllr"] is None) == (scorer[0] == "snns")
    for trials in ([], ["--trials", "key"]):
        cli("score", *SIDES, "--model", "m.zarr", *trials, "-o", output, "--overwrite")
        later = cli.json("metrics", output, "--key", "key")
        assert oracles.figures(later) == oracles.figures(direct)
        assert direct["cllr"] is None or later["cllr"] == pytest.approx(direct["cllr"], rel=1e-6)


def test_one_set_means_each_pair_once(cli):
    cli("score", "enroll.scp", "-o", "pairs")
    assert len({frozenset(row[:2]) for row in lines("pairs")}) == len(lines("pairs")) == 24 * 23 // 2
    assert cli.json("evaluate", "enroll.scp", "--utt2spk", "utt2spk")["n_target"] == 12


def test_scores_join_the_key_by_id_and_repeats_are_counted(cli):
    cli("score", *SIDES, "-o", "scores")
    expected = cli.json("metrics", "scores", "--key", "key")
    write("shuffled", np.random.default_rng(0).permutation(lines("scores")))
    assert oracles.figures(cli.json("metrics", "shuffled", "--key", "key")) == oracles.figures(expected)
    write("twice", lines("key") + lines("key")[:2])
    repeated = cli.json("metrics", "scores", "--key", "twice")
    assert (repeated["n_repeated"], repeated["n_target"]) == (2, expected["n_target"] + 2)
    write("few", lines("key")[::7])
    assert (
        cli.json("metrics", "shuffled", "--key", "few")["eer"]
        == cli.json("evaluate", *SIDES, "--trials", "few")["eer"]
    )


def test_ids_match_whole_and_audio_suffixes_may_differ(cli):
    dskv.save_embeddings(dskv.embeddings([[1, 0], [0, 1], [1, 0]], ["spk1", "spk10", "a"]), "v.ark")
    write("list", [("spk1", "a.sph"), ("spk10", "a.sph")])
    cli("score", "v.ark", "--trials", "list", "-o", "out")
    assert lines("out") == [["spk1", "a.sph", "1.0"], ["spk10", "a.sph", "0.0"]]


def test_a_stored_cohort_can_be_changed_or_switched_off(cli):
    cli("train", "dev.scp", "--norm", "as", "--cohort", "dev.scp", "--top", 20, "-o", "m.zarr")
    for stored, given in (
        ([], ["as", "--top", 20]),
        (["--norm", "t"], ["t"]),
        (["--top", 9], ["as", "--top", 9]),
    ):
        first = cli.json("evaluate", *SIDES, "--trials", "key", "--model", "m.zarr", *stored)
        assert first == cli.json(
            "evaluate", *SIDES, "--trials", "key", "--cohort", "dev.scp", "--norm", *given
        )
    plain = cli.json("evaluate", *SIDES, "--trials", "key")
    assert cli.json("evaluate", *SIDES, "--trials", "key", "--model", "m.zarr", "--norm", "none") == plain


def test_sweep_det_search_and_info(cli):
    snns = ("evaluate", *SIDES, "--trials", "key", "--train", "dev.scp", "--scorer", "snns", "--neighbors")
    sweep = cli.json(*snns, "20,60")["sweep"]
    assert [row["eer"] for row in sweep] == [cli.json(*snns, size)["eer"] for size in (20, 60)]
    assert "P_target 0.01" in cli(*snns, 20, "--det", "det.tsv").out
    assert lines("det.tsv")[0] == ["threshold", "p_miss", "p_fa"]
    found = cli.json(
        "search", "enroll.scp", "test.scp", "--enroll-speakers", "--utt2spk", "utt2spk", "-k", 12
    )
    assert found["top_k_accuracy"][-1] == 1 and len(found["matches"]) == 36 * 12
    cli("import", "dev.scp", "--utt2spk", "utt2spk", "-o", "dev.zarr")
    facts = cli.json("info", "dev.zarr")
    assert (facts["vectors"], facts["speakers"]) == (300, 60) and facts["command"].startswith(
        "dskv import dev.scp"
    )


@pytest.mark.parametrize(("name", "kind"), [("key", "trials"), ("spk2utt", "enrolment")])
def test_tables_round_trip_through_stores(name, kind, cli):
    cli("import", name, "--kind", kind, "-o", "t.zarr")
    cli("export", "t.zarr", "-o", "back")
    assert lines("back") == lines(name)


def bad_vectors(change):
    vectors = dskv.read_embeddings("test.scp").vector.values.copy()
    np.save("bad.npy", change(vectors))
    return "enroll.scp", "bad.npy"


def setting(row, value):
    return lambda vectors: np.where(np.arange(len(vectors))[:, None] == row, value, vectors)


def with_file(name, rows, *words):
    write(name, rows)
    return words


def truncated():
    Path("cut.ark").write_bytes(Path("test.ark").read_bytes()[:-9])
    return "enroll.scp", "cut.ark"


def duplicated():
    Path("twice.ark").write_bytes(Path("test.ark").read_bytes() * 2)
    return "enroll.scp", "twice.ark"


BAD_SCORING = {
    "unknown id": (
        lambda: with_file("t", [("s1-00", "ghost")], *SIDES, "--trials", "t"),
        ["t:", "'ghost'", "test.scp"],
    ),
    "unknown enrolment": (lambda: with_file("spk2utt", [("a", "ghost")], *SIDES), ["spk2utt", "'ghost'"]),
    "duplicate id": (duplicated, ["twice.ark", "'s1-00-2' appears twice"]),
    "NaN": (lambda: bad_vectors(setting(5, np.nan)), ["bad.npy", "'5' holds NaN"]),
    "zero": (lambda: bad_vectors(setting(7, 0)), ["bad.npy", "'7' is all zeros"]),
    "sides differ": (lambda: bad_vectors(lambda v: v[:, :9]), ["10 dimensions", "bad.npy has 9"]),
    "model differs": (
        lambda: (bad_vectors(lambda v: v[:, :9])[1], "--train", "dev.scp", "--steps", "center"),
        ["model takes 10"],
    ),
    "truncated": (truncated, ["cut.ark"]),
    "missing": (lambda: ("absent.scp",), ["absent.scp"]),
    "large m": (
        lambda: (*SIDES, "--train", "dev.scp", "--scorer", "snns", "--neighbors", 301),
        ["301", "300"],
    ),
    "large top": (lambda: (*SIDES, "--norm", "as", "--cohort", "enroll.scp"), ["--top 300", "24"]),
    "no cohort": (lambda: (*SIDES, "--norm", "s"), ["need --cohort"]),
    "no training set": (lambda: (*SIDES, "--scorer", "plda"), ["needs --train"]),
    "foreign labels": (lambda: with_file("u", [("a", "b")], *SIDES, "--utt2spk", "u"), ["names none"]),
    "two speakers": (
        lambda: with_file("u", [("s1-00-2", "x")], *SIDES, "--utt2spk", "u", "--utt2spk", "utt2spk"),
        ["different speakers"],
    ),
}


@pytest.mark.parametrize("output", ["out.txt", "out.zarr"])
@pytest.mark.parametrize(("arguments", "expected"), BAD_SCORING.values(), ids=BAD_SCORING)
def test_bad_input_is_named_and_leaves_no_output(arguments, expected, output, cli):
    words = arguments()
    before = set(Path().iterdir())
    message = cli.error("score", *words, "-o", output)
    assert all(part in message for part in expected), message
    assert set(Path().iterdir()) == before


def test_bad_keys_and_scores(cli):
    cli("score", *SIDES, "-o", "scores")
    assert "exists" in cli.error("score", *SIDES, "-o", "scores")
    scores, key = lines("scores"), lines("key")
    for rows, labels, expected in [
        (scores[1:], key, "trial 1 (s1-00 s1-00-2) has no score"),
        (scores, [row for row in key if row[2] == "nontarget"], "0 target"),
        (scores, [*key, [*key[0][:2], "nontarget"]], "another label"),
        ([*scores, [*scores[0][:2], 9]], key, "another score"),
        ([*scores[:4], [*scores[4][:2], "nan"]], key, "line 5"),
        (scores, [*key[:3], [*key[3][:2], "maybe"]], "'maybe'"),
    ]:
        write("s", rows)
        write("k", labels)
        assert expected in cli.error("metrics", "s", "--key", "k")
    assert "pass a key" in cli.error("metrics", "scores")
    assert "no key" in cli.error("evaluate", *SIDES)


@pytest.mark.parametrize(
    ("command", "needed"),
    [
        ("--help", ""),
        ("metrics scored", "numpy polars"),
        ("fuse scored --weights 2 --scores doubled", "numpy polars"),
        ("calibrate scored -o c.zarr", "numpy polars zarr"),
        ("export dev.scp -o dev.npy", "numpy polars"),
    ],
)
def test_small_commands_import_little(command, needed):
    write("scored", [(*row[:2], place % 7, row[2]) for place, row in enumerate(lines("key"))])
    script = "import sys; from dskv.cli import main; assert not main(sys.argv[1:]); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script, *command.split()], capture_output=True, text=True)
    slow = {"numpy", "polars", "numba", "scipy", "xarray", "zarr", "distributed", "matplotlib"}
    assert slow & set(done.stdout.split()) == set(needed.split()), done.stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_stops_promptly_and_leaves_nothing(stop):
    np.save("big.npy", np.random.default_rng(0).standard_normal((40_000, 8)))
    before = set(Path().iterdir())
    command = [sys.executable, "-m", "dskv", "score", "big.npy", "-o", "out.zarr"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while not list(Path().glob(".*partial/out.zarr/score/c")) and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(stop)
        errors = process.communicate(timeout=5)[1]
    assert (process.returncode, errors.count("\n")) == (130, 1), errors
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize(
    "words",
    [
        ("export", "test.ark", "--where", "segment < 's1-03'", "-o", "test.scp"),
        ("export", "other.scp", "--where", "segment < 's1-03'", "-o", "test.scp"),
        ("export", "other.scp", "-o", "test.ark"),
        ("export", "dev.scp", "--utt2spk", "utt2spk", "--write-utt2spk", "utt2spk", "-o", "d.npy"),
        ("score", *SIDES, "--trials", "key", "-o", "./key"),
        ("search", *SIDES, "-o", "spk2utt"),
        ("evaluate", *SIDES, "--utt2spk", "utt2spk", "--det", "utt2spk"),
    ],
)
def test_no_input_is_overwritten(words, cli):
    Path("other.scp").write_text(Path("test.scp").read_text())
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert "give the output another name" in cli.error(*words, "--overwrite")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_model_without_a_label_is_not_taken_for_a_stranger(cli):
    expected = oracles.figures(cli.json("evaluate", *SIDES, "--trials", "key"))
    write("some", [row for row in lines("utt2spk") if row[0] not in lines("spk2utt")[0]])
    assert oracles.figures(cli.json("evaluate", *SIDES, "--utt2spk", "some")) == expected
    write("spk2utt", [(f"model-{model}", *rest) for model, *rest in lines("spk2utt")])
    assert "'model-s1-00' has no single speaker" in cli.error("evaluate", *SIDES, "--utt2spk", "some")


def test_one_table_cannot_label_two_sets_of_row_numbers(cli):
    for name in ("dev", "test"):
        np.save(f"{name}.npy", dskv.read_embeddings(f"{name}.scp").vector.values)
    write("rows", [(row, row // 5) for row in range(300)])
    labelled = ("evaluate", "--utt2spk", "rows", "--train", "dev.npy", "--steps", "center")
    assert "both test.npy and dev.npy" in cli.error(*labelled, "test.npy")
    assert cli.json(*labelled, "./dev.npy")["n_target"] == 600


def test_different_sets_of_row_numbers_share_no_trial(caplog):
    first, second = (dskv.embeddings(v, speakers=[0, 0, 1]) for v in np.arange(1, 13).reshape(2, 3, 2))
    assert dskv.Backend().score(first, second).evaluate().n_target == 5 and not caplog.text


def test_one_sides_condition_leaves_the_rest_to_the_other(cli):
    one_set, chosen = ("evaluate", "test.scp", "--utt2spk", "utt2spk"), "segment like '%-2'"
    both = cli.json(*one_set, "--enroll-where", chosen, "--test-where", f"not ({chosen})")
    assert both["n_target"] == 24
    assert cli.json(*one_set, "--enroll-where", chosen) == both
    assert cli.json(*one_set, "--test-where", f"not ({chosen})") == both
    assert "every segment" in cli.error(*one_set, "--enroll-where", "segment != x")


def test_a_table_of_speakers_gives_conditions(cli):
    write("spk2gender", [(row[0], "mf"[place % 2]) for place, row in enumerate(lines("spk2utt"))])
    cli("score", *SIDES, "-o", "scores")
    for options in (("--utt2spk", "utt2spk", "--by", "gender"), ("--by", "model.gender")):
        direct = cli.json("evaluate", *SIDES, "--trials", "key", "--metadata", "spk2gender", *options)
        later = cli.json("metrics", "scores", "--key", "key", "--metadata", "spk2gender", *options)
        assert len(direct["conditions"]) > 1
        assert direct["equalised"]["eer"] == later["equalised"]["eer"]


def test_hints_for_kaldi_habits(cli):
    assert "as in enroll.scp" in cli.error("score", "scp:enroll.scp", "-o", "s")
    assert "import-kaldi" in cli.error("score", *SIDES, "--model", "key", "-o", "s")
    assert "--num-utts" in cli.error("score", "enroll.scp", "test.scp", "--counts", "true", "-o", "s")


def test_cohort_and_training_selections(cli):
    dev = dskv.read_embeddings("dev.scp", utt2spk="utt2spk")
    cut, vectors = dev.segment.values[100], dev.vector.values.astype(float)
    options = ("--train", "dev.scp", "--steps", "center", "--train-where", f"segment < '{cut}'", "--top", 7)
    options += ("--norm", "as", "--cohort", "dev.scp", "--cohort-where", f"segment >= '{cut}'")
    sides = ("enroll.scp", "test.scp", "--utt2spk", "utt2spk", *options, "--cohort-means")
    cli("score", *sides, "-o", "s.zarr")

    def unit(values):
        values = values - vectors[:100].mean(axis=0)
        return values / np.linalg.norm(values, axis=1)[:, None]

    cohort = unit(vectors[100:].reshape(40, 5, -1).mean(axis=1))
    enroll, test = (unit(dskv.read_embeddings(name).vector.values) for name in sides[:2])
    rows, columns = (np.sort(side @ cohort.T)[:, -7:] for side in (enroll, test))
    raw = enroll @ test.T
    expected = ((raw.T - rows.mean(1)) / rows.std(1)).T + (raw - columns.mean(1)) / columns.std(1)
    assert np.allclose(dskv.read_scores("s.zarr").to_numpy(), expected / 2, atol=1e-3)
    named = "as-norm (top 7 of 40 cohort vectors)"
    assert named in cli("evaluate", *sides).out and named in cli("info", "s.zarr").out
    assert cli.json("evaluate", *sides)["system"]["normalisation"] == named
    crossed = ["as-cross" if word == "as" else word for word in sides]
    assert "as-cross-norm (top 7 of 40" in cli("evaluate", *crossed).out


def test_output_format_and_written_labels(cli):
    cli("score", *SIDES, "-o", "kaldi")
    cli("score", *SIDES, "--output-format", "voxsrc", "-o", "vox")
    assert lines("vox") == [[value, model, test] for model, test, value in lines("kaldi")]
    cli("import", "dev.scp", "--utt2spk", "utt2spk", "-o", "dev.zarr")
    cli("export", "dev.zarr", "--write-utt2spk", "back", "-o", "back.ark")
    assert lines("back") == lines("utt2spk")[:300]


@pytest.mark.parametrize(
    "command",
    ["metrics s --key key --det key", "calibrate s --key key --scores s", "report s --key key -o key"],
)
def test_no_command_overwrites_its_input(command, cli):
    cli("score", *SIDES, "-o", "s")
    assert "is also an input" in cli.error(*command.split(), "--overwrite")


def test_an_enrolment_map_as_a_dataset_scores_as_its_file_does():
    dataset = dskv.read_enroll_map("spk2utt")
    entries = list(zip(dataset.model.values, dataset.segment.values, strict=True))
    assert entries == [(model, segment) for model, *segments in lines("spk2utt") for segment in segments]
    first, second = (dskv.Backend().score(*SIDES[:2], enroll_map=each) for each in (dataset, "spk2utt"))
    assert np.array_equal(first.to_numpy(), second.to_numpy())


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("evalute test.scp", "did you mean evaluate?"),
        ("-q evaluate test.scp", "options go after the command"),
        ("evaluate test.scp --key key", "has no option --key (use --trials)"),
        ("metrics s --trials=key", "(use --key)"),
        ("score test.scp -o s --threshold 0.5", "(use --decisions)"),
        ("evaluate test.scp --neighbours 5", "did you mean --neighbors?"),
        ("evaluate enroll.scp test.scp key", "key is one argument too many"),
        ("score test.scp", "-o/--output; see dskv score --help"),
    ],
)
def test_a_slip_of_usage_gets_one_line_and_a_hint(command, expected, cli):
    assert expected in cli.error(*command.split())


@pytest.mark.parametrize(
    ("command", "option"),
    [
        ("score test.scp -o out --iterations 0", "--iterations goes with --scorer plda"),
        ("score test.scp -o out --steps center", "--steps needs --train"),
        ("score test.scp -o out --model m --scorer cosine", "either --model or --scorer"),
        (
            "score test.scp -o out --train dev.scp --steps center --cohort-means",
            "--cohort-means needs --norm",
        ),
        ("compare s s --key key --no-ci --draws 500", "--draws does not go with --no-ci"),
        ("fuse s s --weights 1,2 -o out.zarr --top 5", "--top needs --cohort"),
        ("fuse s s --weights 1,2 -o out.zarr --c-fa 2", "either --c-fa or --weights"),
        ("fuse test.scp test.scp --vectors -o out.npy --json", "either --json or --vectors"),
        ("calibrate s --key key -o out.zarr --output-format nist", "needs --scores"),
        ("score test.scp -o out.zarr --output-format nist", "names a store"),
        ("score test.scp -o out --counts true", "needs to know how many vectors"),
        ("export key.zarr -o out --where age=1", "--where cannot be applied"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(command, option, cli):
    cli("import", "key", "--kind", "trials", "-o", "key.zarr")
    write("s", [(*row[:2], place % 7) for place, row in enumerate(lines("key"))])
    assert option in cli.error(*command.split())
    assert not list(Path().glob("out*"))


@pytest.mark.parametrize(
    ("command", "extra", "is_remarked"),
    [
        ("score test.scp", "--format kaldi", True),
        ("score enroll.scp test.scp --enroll-map spk2utt --trials key.zarr", "--format kaldi", True),
        ("score test.scp", "--train dev.scp", True),
        ("score test.scp", "--counts one --enroll-rule raw-mean", False),
        ("score test.scp", "--norm none --top 5", False),
        ("score test.scp", "--steps= --train-where=", False),
        ("export key.zarr", "--text", True),
        ("export spk2utt --kind enrolment", "--output-format nist", True),
    ],
)
def test_a_script_may_pass_an_option_that_only_other_systems_need(command, extra, is_remarked, cli):
    cli("import", "key", "--kind", "trials", "-o", "key.zarr")
    cli(*command.split(), "-o", "plain")
    remarks = cli(*command.split(), *extra.split(), "-o", "same").err
    assert lines("same") == lines("plain")
    assert (f"{extra.split()[0]} has no effect" in remarks) == is_remarked


def test_the_enrolment_rule_applies_to_cohort_means_without_a_map(cli):
    words = ("score", "test.scp", "--train", "dev.scp", "--steps", "center,length-norm", "--norm", "s")
    for rule in ("mean", "raw-mean"):
        cli(*words, "--cohort-means", "--utt2spk", "utt2spk", "--enroll-rule", rule, "-o", rule)
    assert lines("mean") != lines("raw-mean")


def test_columns_describe_the_tables_among_the_inputs(cli):
    for name in ("a.csv", "b.h5"):
        cli("score", *SIDES, "-o", name)
    Path("a.csv").write_text(Path("a.csv").read_text().replace("score", "value"))
    cli("fuse", "a.csv", "b.h5", "--columns", "score=value", "--weights", "1,-1", "--scores", "out")
    assert max(abs(float(row[2])) for row in lines("out")) < 1e-6


def test_import_also_writes_files(cli):
    cli("import", "test.scp", "--utt2spk", "utt2spk", "--text", "--write-utt2spk", "labels", "-o", "a.ark")
    assert [row[0] for row in lines("a.ark")] == [row[0] for row in lines("labels")]


def test_options_may_come_between_the_inputs(cli):
    cli("score", "enroll.scp", "-o", "s", "test.scp")
    assert len(lines("s")) == 24 * 36


def test_the_cohort_is_the_training_set_unless_one_is_named(cli):
    some = "segment < 's0-40'"
    words = ("evaluate", *SIDES, "--trials", "key", "--utt2spk", "utt2spk", "--train", "dev.scp")
    words += ("--train-where", some, "--steps", "center", "--norm", "s", "--cohort-means")
    implied = cli.json(*words)
    assert implied == cli.json(*words, "--cohort", "dev.scp", "--cohort-where", some)
    assert "40 cohort" in implied["system"]["normalisation"]
    assert "60 cohort" in cli.json(*words, "--cohort", "dev.scp")["system"]["normalisation"]


def test_a_calibration_is_not_a_back_end(cli):
    cli("score", *SIDES, "-o", "s")
    cli("calibrate", "s", "--key", "key", "-o", "c.zarr")
    assert "use dskv apply" in cli.error("evaluate", *SIDES, "--model", "c.zarr")
    assert "use dskv apply" in cli.error("adapt", "dev.scp", "--model", "c.zarr", "-o", "a.zarr")


def test_switching_neither_writes_on_a_dry_run_nor_replaces_a_model(cli):
    cli("train", "dev.scp", "--norm", "t", "-o", "m.zarr")
    words = ("switch", "test.scp,test.scp", "--names", "a,b", "--model", "m.zarr,m.zarr", "-o")
    assert "630" in cli(*words, "out.txt", "--dry-run").out and not list(Path().glob("out*"))
    assert "is also an input" in cli.error(*words, "m.zarr", "--overwrite")


def test_info_describes_lists(cli):
    facts = cli.json("info", "key", "--kind", "trials")
    assert (facts["trials"], facts["models"], facts["has_key"]) == (432, 12, True)
    assert "entries    24" in cli("info", "spk2utt").out


def test_a_model_that_is_right_at_one_threshold_warns_at_another(cli):
    cli("train", "dev.scp", "--utt2spk", "utt2spk", "--scorer", "plda", "-o", "m.zarr")
    cli("adapt", "dev.scp", "--model", "m.zarr", "--method", "dt", "--cost", "sre08", "-o", "dt.zarr")
    words = ("evaluate", *SIDES, "--trials", "key", "--model", "dt.zarr")
    assert "right only at" in cli(*words).err
    assert not cli(*words, "--cost", "sre08").err
