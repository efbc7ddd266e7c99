"""Ids as people have them, through the command, Python and experiment files."""

import itertools
import shlex
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import soundfile

import dskv
from dskv.data.id_patterns import IdPattern

IDS = [f"id{speaker}/v-{video}/{take}" for speaker in range(8) for video in "ab" for take in (1, 2)]
SPEAKERS = [id.partition("/")[0] for id in IDS]
PAIRS = list(itertools.combinations(range(len(IDS)), 2))
_random = np.random.default_rng(0)
VECTORS = np.repeat(_random.normal(size=(8, 6)), 4, axis=0) + _random.normal(size=(len(IDS), 6))
UNITS = VECTORS / np.linalg.norm(VECTORS, axis=1, keepdims=True)


def plain_result(pairs=PAIRS):
    """The metrics of cosines that NumPy computes, with no id involved."""
    return dskv.evaluate(
        [UNITS[a] @ UNITS[b] for a, b in pairs], [SPEAKERS[a] == SPEAKERS[b] for a, b in pairs]
    )


def write(name, rows):
    Path(name).write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))


def write_vectors(name, ids):
    write(name, ([id, "[", *vector, "]"] for id, vector in zip(ids, VECTORS, strict=True)))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_vectors("x.ark", [f"{id}.flac" for id in IDS])
    write_vectors("kaldi.ark", [id.replace("/", "-") for id in IDS])
    write("key", ((int(SPEAKERS[a] == SPEAKERS[b]), f"{IDS[a]}.wav", f"{IDS[b]}.wav") for a, b in PAIRS))
    write("scores", ((f"{IDS[a]}.npy", IDS[b], UNITS[a] @ UNITS[b]) for a, b in PAIRS))
    write("utt2spk", zip([f"{id}.m4a" for id in IDS], SPEAKERS, strict=True))
    write("utt2gender", ((id, "fm"[place >= 16]) for place, id in enumerate(IDS)))


@pytest.mark.parametrize(
    "command",
    [
        "evaluate x.ark --trials key",
        "evaluate x.ark --utt2spk utt2spk",
        "metrics scores --key key",
        "metrics scores --utt2spk utt2spk",
        "evaluate x.ark --from-id {speaker}/*",
        "evaluate kaldi.ark --from-id {speaker}-*",
        "metrics scores --from-id {speaker}/{session}/*.wav",
        "evaluate kaldi.ark --trials key --rewrite-ids / -",
        "evaluate kaldi.ark --utt2spk utt2spk --rewrite-ids '^(id.)-(.*)-(.)$' '\\1/$2/\\g<3>'",
    ],
)
def test_ids_meet_however_they_are_spelled(cli, command):
    found = cli.json(*shlex.split(command))
    assert (found["eer"], found["n_target"]) == (pytest.approx(plain_result().eer), 48)


@pytest.mark.parametrize("spelling", ["/data/my wav/{}.wav", "{}-emb.npy", "test:{}"])
@pytest.mark.parametrize("labels", ["--trials key", "--utt2spk utt2spk"])
def test_the_advised_rewrite_gives_the_right_result(cli, spelling, labels):
    np.savez("y.npz", vectors=VECTORS, ids=[spelling.format(id.replace("/", "_")) for id in IDS])
    advice = cli.error("evaluate", "y.npz", *labels.split()).partition("recordings, pass ")[2]
    found = cli.json("evaluate", "y.npz", *labels.split(), *shlex.split(advice))
    assert found["eer"] == pytest.approx(plain_result().eer)


def test_scores_and_stores_are_rewritten_too(cli):
    cli("score", "kaldi.ark", "-o", "grid.zarr")
    assert "pass --rewrite-ids / -" in cli.error("metrics", "grid.zarr", "--key", "key")
    found = cli.json("metrics", "grid.zarr", "--key", "key", "--rewrite-ids", "/", "-")
    assert found["eer"] == pytest.approx(plain_result().eer)
    key = dskv.read_trials("key", rewrite_ids=("/", "-"))
    assert dskv.read_scores("scores", rewrite_ids=[("/", "-")]).evaluate(key).eer == plain_result().eer
    assert "no effect" in cli("metrics", "scores", "--key", "key", "--rewrite-ids", "z", "").err


def test_python_takes_the_rewrite_that_it_advises(cli):
    cli("score", "kaldi.ark", "-o", "kaldi.txt")
    calls = (
        lambda **more: dskv.Backend().score("kaldi.ark", trials="key", **more).evaluate(),
        lambda **more: dskv.evaluate("kaldi.txt", "key", **more),
        lambda **more: dskv.compare(["kaldi.txt"], "key", ci=False, **more).results["kaldi"],
    )
    for call in calls:
        with pytest.raises(dskv.InputError, match=r'pass rewrite_ids=\["/", "-"\]'):
            call()
        assert call(rewrite_ids=["/", "-"]).eer == pytest.approx(plain_result().eer)


def test_one_vector_does_not_stand_for_two_recordings(cli):
    write("list", [(IDS[0], f"{IDS[1]}.flac"), (IDS[0], f"{IDS[1]}.mp3")])
    assert "count as different recordings" in cli.error("score", "x.ark", "--trials", "list", "-o", "out")


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        (("^.*/", ""), "makes both 'id0/v-a/1.flac' and 'id0/v-b/1.flac' into '1.flac'"),
        ((".*", ""), "leaves nothing"),
        (("(", ""), "not a regular expression"),
        (("(a)", r"\2"), "no such group"),
        ("ab", "a regular expression and its replacement"),
    ],
)
def test_a_faulty_rewrite_is_refused(rule, cause):
    with pytest.raises(dskv.InputError, match=f"`rewrite_ids`.*{cause}"):
        dskv.read_embeddings("x.ark", rewrite_ids=rule)


@pytest.mark.parametrize(
    ("pattern", "id", "values"),
    [
        ("{speaker}/{session}/*", "id1/x6-Yq/001.wav", ("id1", "x6-Yq")),
        ("*/wav/{speaker}/*", "/data/wav/id1/x/001.wav", ("id1",)),
        ("*/{speaker}/{}/{}", "/data/wav/id1/x/001.wav", ("id1",)),
        ("{speaker}-{chapter}-*", "1272-128104-0000.flac", ("1272", "128104")),
        ("*_{speaker}", "a_b_c.wav", ("c",)),
        ("?{speaker:4}*", "000010011", ("0001",)),
        ("spk{speaker}utt*", "spk12utt3", ("12",)),
        ("{speaker}-{session}-{take}", "id1-x6-Yq-001", (None, None, None)),
    ],
)
def test_a_pattern_takes_parts_of_an_id(pattern, id, values):
    assert IdPattern(pattern).columns(pl.Series([id]), "").row(0) == (id, *values)


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("*/{speaker}/*", "could be 'wav' or 'x'"),
        ("{speaker}", "fits none of the ids"),
        ("speaker/*", "names no column"),
        ("{speaker}*", "nothing shows where"),
        ("{speaker/*", "a name in braces"),
        ("{a}/{a}/*", "twice"),
    ],
)
def test_a_pattern_is_never_guessed_at(cli, pattern, cause):
    write_vectors("y.ark", [f"data/wav/x/{place}" for place in range(len(IDS))])
    assert cause in cli.error("evaluate", "y.ark", "--from-id", pattern)


def test_columns_from_ids_serve_as_files_of_labels_do(cli):
    write("utt2session", ((id, id.split("/")[1]) for id in IDS))
    by_files = ("--utt2spk", "utt2spk", "--metadata", "utt2session")
    for command in (("evaluate", "x.ark"), ("metrics", "scores", "--key", "key"), ("compare", "scores")):
        common = (*command, "--by", "same.session", "--draws", "100")
        assert cli.json(*common, "--from-id", "{speaker}/{session}/*") == cli.json(*common, *by_files)
    assert dskv.calibrate("scores", from_id="{speaker}/*").offset == dskv.calibrate("scores", "key").offset
    first_takes = dskv.read_embeddings("x.ark", from_id="{speaker}/*/{take}", where="take < 2")
    assert first_takes["speaker"].values.tolist() == SPEAKERS[::2]


def test_a_selection_keeps_the_trials_whose_sides_are_both_selected(cli):
    women = plain_result([pair for pair in PAIRS if max(pair) < 16])
    selection = ("--metadata", "utt2gender", "--where", "gender = f")
    assert "left out 376 of 496 trials" in cli("evaluate", "x.ark", "--trials", "key", *selection).err
    assert cli.json("evaluate", "x.ark", "--trials", "key", *selection)["eer"] == pytest.approx(women.eer)

    scores = dskv.Backend().score(dskv.read_embeddings("x.ark", metadata="utt2gender", where="gender = f"))
    compared = dskv.compare({"all": dskv.read_scores("scores"), "women": scores}, "key", ci=False)
    for result in (scores.evaluate("key"), *compared.results.values()):
        assert (result.eer, result.n_nontarget) == (pytest.approx(women.eer), women.n_nontarget)

    stream = dskv.read_embeddings("x.ark", metadata="utt2gender", where="gender = f")
    assert len(dskv.Backend().score(dskv.concatenate([stream, stream]), trials="key")) == 120

    Path("key").write_text(Path("key").read_text() + "0 id7/v-a/1.wav id9/v-a/1.wav\n")
    assert "'id9/v-a/1.wav' is not in x.ark" in cli.error("evaluate", "x.ark", "--trials", "key", *selection)


def test_a_selection_applies_to_enrolment(cli):
    write("spk2utt", [["m0", IDS[0], IDS[1]], ["m1", IDS[5]]])
    write("list", [(model, IDS[test]) for model in ("m0", "m1") for test in (2, 3)])
    options = ("--enroll-map", "spk2utt", "--trials", "list", "--from-id", "*/{take}", "--where", "take = 1")
    assert "1 models with fewer segments, and 1 with none" in cli("score", "x.ark", *options, "-o", "out").err
    model, segment, score = Path("out").read_text().split()
    assert (model, segment, float(score)) == ("m0", IDS[2], pytest.approx(UNITS[0] @ UNITS[2], abs=1e-6))


def test_an_experiment_has_the_same_options(cli):
    text = """
        [data.test]
        path = "kaldi.ark"
        from_id = "id{number}-*"
        where = "number < 4"
        [trials.vox]
        enroll = "test"
        key = "key"
        [systems.cosine]
        [report]
        draws = 100
    """
    Path("e.toml").write_text(text)
    assert 'pass `rewrite_ids = ["/", "-"]`' in cli.error("run", "e.toml")
    Path("e.toml").write_text('rewrite_ids=["/", "-"]' + text + 'from_id = "{speaker}-*"')
    result = dskv.experiment.run("e.toml").comparisons["vox"].results["cosine"]
    assert result.eer == pytest.approx(plain_result([pair for pair in PAIRS if max(pair) < 16]).eer)


def test_an_experiment_selects_and_rewrites_audio():
    random = np.random.default_rng(0)
    for id in IDS:
        Path("audio", id).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(f"audio/{id}.wav", random.normal(size=4000) / 10, 8000)
    Path("e.toml").write_text("""
        rewrite_ids = ["^id", "idx"]
        extractors.mfcc = { train = "test", components = 2, dim = 2, iterations = 1, ubm_iterations = 1 }
        data.test = { audio = "audio", from_id = "idx{number}/*", where = "number < 4" }
        trials.vox = { enroll = "test", key = "key" }
        systems.cosine = {}
        report.ci = false
    """)
    result = dskv.experiment.run("e.toml").comparisons["vox"].results["cosine"]
    assert (result.n_target, result.n_nontarget) == (24, 96)
