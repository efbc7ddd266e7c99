"""Kaldi's own outputs and programs, and the model files of WeSpeaker and VBx."""

import os
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest

import dskv
from dskv.io.kaldi.objects import matrix_bytes, read_matrix, read_plda
from tests import oracles

pytestmark = pytest.mark.realdata
TRIALS = ("enroll.scp", "test.scp", "--enroll-map", "enroll.spk2utt", "--trials", "trials")
LDA = ("--mean", "mean.vec", "--transform", "transform.mat")
IN_DOMAIN = ("--mean", "mean_indomain.vec", "--transform", "transform.txt.mat")
RECIPES = {
    "plda": ((*LDA, "--plda", "plda"), ()),
    "plda_indomain_mean": ((*IN_DOMAIN, "--plda", "plda.txt"), ()),
    "plda_adapt": ((*IN_DOMAIN, "--plda", "plda_adapt"), ()),
    "plda_nolennorm": ((*LDA, "--plda", "plda", "--plda-norm", "none"), ()),
    "plda_simplelennorm": ((*LDA, "--plda", "plda"), ("--plda-norm", "simple")),
    "plda_no_num_utts": ((*LDA, "--plda", "plda"), ("--counts", "one")),
    "cosine_lda": (LDA, ()),
    "cosine": (None, ()),
}


@pytest.fixture(autouse=True)
def reference(real_data, monkeypatch):
    monkeypatch.chdir(real_data / "kaldi-reference")


def gap(ours, theirs):
    first, second = (np.loadtxt(path, str) for path in (ours, theirs))
    assert np.array_equal(first[:, :2], second[:, :2])
    return np.abs(first[:, 2].astype(float) - second[:, 2].astype(float)).max()


@pytest.mark.parametrize("name", RECIPES)
def test_kaldis_scores_from_kaldis_models(name, cli, tmp_path):
    files, options = RECIPES[name]
    if files:
        cli("import-kaldi", *files, "-o", tmp_path / "m.zarr")
        options = ("--model", tmp_path / "m.zarr", *options)
    cli("score", *TRIALS, *options, "-o", tmp_path / "scores")
    assert gap(tmp_path / "scores", f"scores_{name}") < 1e-3


def test_speaker_means_with_their_counts(cli, tmp_path):
    cli("import-kaldi", *LDA, "--plda", "plda", "-o", tmp_path / "m.zarr")
    means = (
        "score",
        "enroll_mean.ark",
        "test.scp",
        "--trials",
        "trials",
        "--overwrite",
        "-o",
        tmp_path / "s",
    )
    model, counts = ("--model", tmp_path / "m.zarr"), dict(np.loadtxt("num_utts.ark", str)[::-1].tolist())
    records = (f"{key} \0B\x04".encode() + np.int32(n).tobytes() for key, n in counts.items())
    (tmp_path / "binary").write_bytes(b"".join(records))
    for path in ("num_utts.ark", tmp_path / "binary"):
        cli(*means, *model, "--num-utts", path)
        assert gap(tmp_path / "s", "scores_plda") < 1e-3
    assert "needs a PLDA" in cli.error(*means, "--num-utts", "num_utts.ark")

    def scores(**options):
        return dskv.load(tmp_path / "m.zarr").score("enroll_mean.ark", "test.scp", **options)

    few = dskv.read_trials("trials").isel(trial=slice(-5, None))
    expected = np.loadtxt("scores_plda", usecols=2)[-5:]
    assert np.allclose(scores(num_utts=counts, trials=few).to_numpy(), expected, atol=1e-3)
    for bad, message in (({"spk000": 1}, "'spk001' is not in"), (counts | {"spk001": "1.5"}, "whole number")):
        with pytest.raises(dskv.InputError, match=message):
            scores(num_utts=bad)


@pytest.mark.parametrize("has_offset", [False, True])
def test_a_transform_with_no_mean_and_no_length_norm(has_offset, cli, tmp_path):
    matrix = read_matrix("transform.mat")[:, : 40 + has_offset]
    (tmp_path / "t.mat").write_bytes(matrix_bytes(matrix, False))
    words = ("import-kaldi", "--mean", "none", "--transform", tmp_path / "t.mat", "--no-length-norm")
    assert "Pass --dim" in cli(*words, "-o", tmp_path / "guess.zarr").err
    assert "--dim gives 7" in cli.error(*words, "--dim", 7, "-o", tmp_path / "m.zarr")
    cli(*words, "--dim", 40, "-o", tmp_path / "m.zarr")
    vectors = dskv.read_embeddings("test.scp").vector.values.astype(float)
    expected = vectors @ matrix[:, :40].T + matrix[:, 40:].sum(axis=1)
    assert np.allclose(dskv.load(tmp_path / "m.zarr").transform("test.scp").vector.values, expected)


@pytest.mark.parametrize(
    ("rule", "names", "message"),
    [("mean-score", "abc", "never their scores"), ("mean", "aba", "three different")],
)
def test_an_export_that_kaldi_could_not_score_is_refused(rule, names, message, tmp_path):
    backend = dskv.import_kaldi("mean.vec", "transform.mat", "plda").with_options(enroll_rule=rule)
    with pytest.raises(dskv.InputError, match=message):
        backend.export_kaldi(*(tmp_path / name for name in names), overwrite=True)
    assert not list(tmp_path.iterdir())


def test_training_under_kaldis_conventions(cli, tmp_path):
    model = ("--train", "train.scp", "--utt2spk", "train.utt2spk", "--steps", "center,lda:30,length-norm")
    cli("score", *TRIALS, *model, "--scorer", "plda", "--kaldi-conventions", "-o", tmp_path / "scores")
    assert gap(tmp_path / "scores", "scores_plda") < 1e-2


@pytest.mark.kaldi
@pytest.mark.parametrize(
    ("steps", "options", "text"),
    [
        ("center,lda:30,length-norm", {"kaldi_conventions": True}, False),
        ("center,whiten,length-norm,lda:20", {}, True),
        ("wccn", {"rank": 10}, False),
    ],
)
def test_real_kaldi_scores_an_exported_model_as_dskv_does(steps, options, text, kaldi_bin, tmp_path):
    backend = dskv.train(
        dskv.read_embeddings("train.scp", utt2spk="train.utt2spk"), steps, "plda", shrinkage=0, **options
    )
    backend.score("enroll.scp", "test.scp", enroll_map="enroll.spk2utt", trials="trials").save(
        tmp_path / "ours"
    )
    (folder := tmp_path / "Ann's $new models").mkdir()
    script = backend.export_kaldi(
        *(folder / name for name in ("mean.vec", "transform.mat", "plda")), text=text
    )
    for name in ("enroll.scp", "enroll.ark", "test.scp", "test.ark", "trials", "enroll.spk2utt"):
        (tmp_path / name.replace("enroll.spk", "spk")).symlink_to(Path(name).resolve())
    environment = os.environ | {"PATH": f"{kaldi_bin}:{os.environ['PATH']}"}
    subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=environment, check=True, capture_output=True)
    assert gap(tmp_path / "ours", tmp_path / "scores") < 1e-3


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (("--transform", "transform.mat", "--plda", "plda"), "subtract a mean"),
        (("--mean", "mean.vec", "--plda", "plda"), "mean.vec gives 40 dimensions but plda takes 30"),
    ],
)
def test_a_forgotten_file_is_refused(files, message, cli, tmp_path):
    assert message in cli.error("import-kaldi", *files, "-o", tmp_path / "m.zarr")


def test_vectors_of_another_dimension_are_refused(cli, tmp_path):
    cli("import-kaldi", "--mean", "none", "--plda", "plda", "-o", tmp_path / "m.zarr")
    assert "40 dimensions but the model takes 30" in cli.error(
        "evaluate", *TRIALS, "--model", tmp_path / "m.zarr"
    )


def test_the_vbx_back_end(real_data):
    folder = real_data / "vbx-kaldi"
    backend = dskv.import_kaldi(transform=folder / "transform.h5", plda=folder / "plda", plda_norm="none")
    vectors = dskv.read_embeddings(folder / "ES2005a.ark").vector.values[::400].astype(float)
    with h5py.File(folder / "transform.h5") as file:
        points = vectors - file["mean1"][:]
        points = points / np.linalg.norm(points, axis=1)[:, None] @ file["lda"][:] - file["mean2"][:]
    points /= np.linalg.norm(points, axis=1)[:, None]
    mean, transform, psi = read_plda(folder / "plda")
    points = (points - mean) @ transform.T
    expected = [
        [oracles.plda([a], b, np.zeros(128), np.diag(psi), np.eye(128)) for b in points] for a in points
    ]
    assert np.allclose(backend.score(vectors, vectors).to_numpy(), expected, atol=1e-3)


def test_wespeakers_file_scores_as_its_definition_says(cli, tmp_path):
    mean, transform, psi = read_plda("plda")
    with h5py.File(tmp_path / "plda.h5", "w") as file:
        file.update(mu=mean, transform=transform, psi=psi, offset=-transform @ mean)
        file.update(normalize_length=1, subtract_train_set_mean=1)
    assert "--mean" in cli.error("import-wespeaker", tmp_path / "plda.h5", "-o", tmp_path / "m.zarr")
    cli("import-wespeaker", tmp_path / "plda.h5", "--mean", "test_processed.ark", "-o", tmp_path / "m.zarr")
    vectors = dskv.read_embeddings("test_processed.ark").vector.values.astype(float)

    def point(vector):
        centred = vector - vectors.mean(axis=0)
        moved = transform @ (centred * np.sqrt(30) / np.linalg.norm(centred) - mean)
        return moved * np.sqrt(30) / np.linalg.norm(moved)

    enrolled = [point(vectors[:3].mean(axis=0))]

    def check(path, count):
        expected = oracles.plda(enrolled * count, point(vectors[9]), np.zeros(30), np.diag(psi), np.eye(30))
        scores = dskv.load(path).score(vectors, vectors[9:10], enroll_map={"m": ["0", "1", "2"]})
        assert scores.to_numpy().item() == pytest.approx(expected, abs=1e-3)

    check(tmp_path / "m.zarr", count=3)
    with h5py.File(tmp_path / "plda.h5", "a") as file:
        del file["normalize_length"], file["subtract_train_set_mean"]
    np.save(tmp_path / "mean_vec.npy", vectors.mean(axis=0))
    dskv.import_wespeaker(tmp_path / "plda.h5", tmp_path / "mean_vec.npy").save(tmp_path / "older.zarr")
    check(tmp_path / "older.zarr", count=1)


@pytest.mark.parametrize(
    ("model", "theirs"),
    [(["plda"], "scores.gz"), (["plda_adapt", "--mean", "indomain/xvector.scp"], "scores_adapted.gz")],
)
def test_wespeakers_scores_from_wespeakers_models(model, theirs, cli, real_data, tmp_path, monkeypatch):
    monkeypatch.chdir(real_data / "wespeaker-reference")
    cli("import-wespeaker", *model, "-o", tmp_path / "m.zarr")
    trials = (
        "enroll/xvector.scp",
        "test/xvector.scp",
        "--enroll-map",
        "enroll/spk2utt",
        "--trials",
        "trials.gz",
    )
    cli("score", *trials, "--model", tmp_path / "m.zarr", "-o", tmp_path / "scores")
    assert gap(tmp_path / "scores", theirs) < 1e-3


def test_wespeakers_mean_file_is_read_and_checked(real_data, tmp_path):
    folder = real_data / "wespeaker-reference"
    mean, vectors = np.load(folder / "mean_vec.npy"), np.ones((1, 100))
    for backend in (
        dskv.import_wespeaker(folder / "plda", folder / "mean_vec.npy"),
        dskv.import_kaldi(folder / "mean_vec.npy", length_norm=False),
    ):
        np.testing.assert_allclose(backend.transform(vectors).vector.values, vectors - mean)
    for values, cause in (
        (mean[:1], "1 dimensions"),
        (mean * np.nan, "NaN"),
        (np.array(["a"]), "one vector"),
    ):
        np.save(tmp_path / "bad.npy", values)
        with pytest.raises(dskv.InputError, match=cause):
            dskv.import_wespeaker(folder / "plda", tmp_path / "bad.npy")
