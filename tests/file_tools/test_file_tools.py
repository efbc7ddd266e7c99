from pathlib import Path

import numpy as np
import pytest

import dskv


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("x.ark").write_text("a1 [ 1 0 ]\na2 [ 0.5 0.25 ]\nb1 [ 0 2 ]\n")
    Path("utt2spk").write_text("a1 ann\na2 ann\nb1 bob\n")
    Path("scores.txt").write_text("a1 a2 0.5\na1 b1 -2\n")


def test_convert_labels_and_selects_embeddings():
    dskv.convert("x.ark", "x.npz", utt2spk={"a1": "ann", "a2": "ann", "b1": "bob"}, where="speaker = ann")
    stored = dskv.read_embeddings("x.npz")
    assert stored.speaker.values.tolist() == ["ann", "ann"]
    np.testing.assert_array_equal(stored.vector, [[1, 0], [0.5, 0.25]])


def test_convert_negates_scores():
    dskv.convert("scores.txt", "negated.txt", negate=True)
    assert [float(line.split()[2]) for line in Path("negated.txt").read_text().splitlines()] == [-0.5, 2]


def test_convert_names_options_as_python_does():
    with pytest.raises(dskv.InputError, match=r"^`where` cannot be applied: .* `kind` says"):
        dskv.convert("scores.txt", "out.zarr", where="age = 1")
    assert not Path("out.zarr").exists()


def test_info_gives_what_the_command_prints(cli):
    found = dskv.info("x.ark", verify=True)
    assert (found.to_dict()["vectors"], found.to_dict()["dim"]) == (3, 2)
    assert found.to_dict() == cli.json("info", "x.ark")
    assert f"{found}\n" == cli("info", "x.ark").out


def test_info_shows_how_a_table_is_read():
    found = dskv.info(dskv.table("scores.txt", "segment=1,model=2,score=3"))
    assert found.to_dict()["roles"]["model"] == "column 2"
    assert str(found).splitlines()[-1].split() == ["a1", "b1", "-2"]
