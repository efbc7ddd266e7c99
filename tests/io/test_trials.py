import bz2
import gzip
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from dskv.errors import InputError
from dskv.io import text
from dskv.io.trial_reading import read_scores, read_submission, read_trials

PAIRS = [("b", "y"), ("a", "x"), ("b", "x")]
LABELS = [True, False, False]
SCORES = [0.5, -1.25, 3.0]


def pairs(trials):
    return list(zip(trials.models.gather(trials.rows), trials.segments.gather(trials.columns), strict=True))


def lines(template, header="", words=("nontarget", "target")):
    rows = zip(PAIRS, SCORES, LABELS, strict=True)
    return header + "".join(
        template.format(e=e, t=t, s=s, k=words[k], n=int(k)) + "\n" for (e, t), s, k in rows
    )


@pytest.fixture
def file(tmp_path):
    def write(content, name="list"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


KEY = lines("{e} {t} {k}")
TABLE = lines("{e},{t},{s},{k}", "model,segment,score,label\n")


@pytest.mark.parametrize(
    "content",
    [
        KEY,
        lines("{n} {e} {t}"),
        lines("{e} {t} {k}", words=("imp", "tgt")),
        lines("{e}*{t} {n}"),
        lines("{e} {t} {s} {k}"),
        lines("{e}\t{t}\t{k}", "modelid\tsegmentid\ttargettype\n"),
        lines("{e} {t} {k}", words=("Non-Target", "TARGET")),
        lines(" {e}   {t}\t{k} "),
        lines("{e}\t{t}\t{k}").replace("\t", " ", 2),
        lines('"{e}" "{t}" "{k}"'),
        lines("{e}, {t}, {k}"),
        "\ufeff" + KEY.replace("\n", "\r\n"),
        KEY.replace("\n", "\r"),
        "# made by hand\n\n" + KEY.replace("\n", "\n  \n").rstrip(),
        gzip.compress(KEY.encode(), mtime=0),
        bz2.compress(KEY.encode()),
    ],
)
def test_every_spelling_of_a_key_reads_the_same(file, content):
    key = read_trials(file(content))
    assert pairs(key) == PAIRS
    assert key.is_target.tolist() == LABELS
    assert (key.models.to_list(), key.segments.to_list()) == (["b", "a"], ["y", "x"])
    assert key.rows.dtype == key.columns.dtype == np.int32


@pytest.mark.parametrize(
    ("content", "labelled"),
    [
        (lines("{e} {t} {s}"), False),
        (lines("{s} {e} {t}"), False),
        (lines("{e} {t} {s}").replace(".", ","), False),
        (lines("{e} {t} {s} {k}"), True),
        (lines("{e} {t} {s} {k} 1.5 2.5 0.1 0.2"), True),
        (lines("{e} {t} {n} {s}"), True),
        (lines("{e} {t} {k} {s}"), True),
        (lines("{e}*{t} {s} {n}"), True),
        (lines("{e}\t{t}\ta\t{s}", "modelid\tsegmentid\tside\tLLR\n"), False),
        (TABLE, True),
        ("Results,,,\n\n" + TABLE + ",,,\n", True),
        (TABLE.replace("\n", ",\n"), True),
        (TABLE.replace(",", ";").replace(".", ","), True),
        (lines('{n},"{s}","{t}","{e}"', '"Label","Score","Test ID","Enroll ID"\n'), True),
    ],
)
def test_every_score_layout_reads_the_same(file, content, labelled):
    scores = read_scores(file(content))
    assert scores.values.tolist() == SCORES
    assert pairs(scores.trials) == PAIRS
    assert scores.classes is scores.trials.classes
    assert scores.is_target.tolist() == LABELS if labelled else scores.is_target is None


def test_scores_without_ids_may_be_infinite(file):
    scores = read_scores(file("inf target\n-inf nontarget\n"))
    assert (scores.trials, scores.values.tolist()) == (None, [np.inf, -np.inf])
    assert scores.is_target.tolist() == [True, False]


def test_bob_targets_are_matching_subjects(file):
    header = "probe_subject_id,probe_template_id,bio_ref_subject_id,bio_ref_template_id,score\n"
    scores = read_scores(file(header + "1,p,1,r,0.5\n10,q,1,r,0.25\n"))
    assert (pairs(scores.trials), scores.is_target.tolist()) == ([("r", "p"), ("r", "q")], [True, False])


def test_further_key_columns_are_conditions(file):
    header = "modelid\tsegmentid\ttargettype\tData Source\tphones\tcode\n"
    key = read_trials(file(header + "m\ts.sph\ttarget\tcell phone\t3\t007\nm\tt.sph\tnontarget\t\t1\t010\n"))
    expected = {"data source": ["cell phone", None], "phones": [3, 1], "code": ["007", "010"]}
    assert key.conditions.to_dict(as_series=False) == expected


def test_columns_can_be_named(file, tmp_path):
    path = file(lines("{e},{t},{s},9", "left,right,raw,score\n"))
    scores = read_scores(path, columns={"model": "left", "segment": "Right", "score": "raw"})
    assert (pairs(scores.trials), scores.values.tolist()) == (PAIRS, SCORES)
    frame = pl.DataFrame({"model": [7], "test": ["x"], "llr": np.float32([0.1]), "is_target": [True]})
    frame.write_parquet(tmp_path / "a[1].parquet")
    scores = read_scores(tmp_path / "a[1].parquet")
    assert (pairs(scores.trials), scores.values.dtype, scores.is_target[0]) == (
        [("7", "x")],
        np.float32,
        True,
    )


def test_ids_that_look_like_numbers_stay_text(file):
    assert pairs(read_trials(file("007 1e5 target\n7 100000 nontarget\n"))) == [
        ("007", "1e5"),
        ("7", "100000"),
    ]
    assert pairs(read_scores(file("1 2 0.5\n")).trials) == [("1", "2")]
    assert pairs(read_scores(file("001 002 512\n")).trials) == [("001", "002")]


def test_two_readings_need_a_format(file):
    path = file("1 5 0\n0 6 1\n")
    with pytest.raises(InputError, match=r"(?s)model=1,segment=2,label=3.*label=1,model=2,segment=3"):
        read_trials(path)
    assert pairs(read_trials(path, format="voxceleb")) == [("5", "0"), ("6", "1")]
    assert read_trials(file("1 5 0\n" * 100 + "2 5 1\n")).models.to_list() == ["1", "2"]


@pytest.mark.parametrize(
    ("read", "content", "message"),
    [
        (read_trials, KEY + "a y maybe\n", "line 4: the label 'maybe' is unknown"),
        (read_trials, KEY + "\na y\n", "line 5: 'a y' has 2 fields"),
        (read_trials, KEY + "a y target z\n", "line 4: .* has 4 fields"),
        (read_trials, "one two three\n" + KEY, "no model column"),
        (read_trials, KEY + "model segment label\n" + KEY, "line 4"),
        (read_trials, lines("{e} {t} {s}"), "its lines are not trials"),
        (read_trials, "model,segment\n", "no rows"),
        (read_trials, "", "is empty"),
        (read_trials, "\n# nothing\n", "is empty"),
        (read_trials, KEY.encode("utf-16"), "line 1 is not UTF-8"),
        (read_trials, KEY.encode() + b"\xe9 x target\n", "line 4 is not UTF-8"),
        (read_trials, gzip.compress(KEY.encode(), mtime=0)[:-9], "cannot read it as gzip"),
        (read_scores, "a x 1\na y NaN\n", "line 2: the score is NaN"),
        (read_scores, "a x 1\na y n/a\n", "line 2: the score 'n/a' is not a number"),
        (read_scores, "a x 987\na y 1,234\n", "line 2: .* may or may not be decimal"),
        (read_scores, "a*x 0.5 1\nay 0.5 0\n", "line 2: 'ay' is not two ids"),
        (read_scores, TABLE + "a,y,,target\n", "line 5: the score is missing"),
        (read_scores, TABLE + "a,y,1,5,target\n", "line 5: .* has 5 fields"),
        (read_scores, TABLE + 'a,"y,1,target\nb,z,1,target\n', "line 5"),
        (read_scores, "model,segment,score,llr\na,x,1,2\n", "'score' and 'llr' could each be the score"),
        (read_scores, "model,segment,value\na,x,1\n", "no score column"),
    ],
)
def test_bad_files_are_refused_with_the_place(file, read, content, message):
    with pytest.raises(InputError, match=f"list.*{message}"):
        read(file(content))


def test_paths_that_are_no_files(tmp_path):
    for path, message in ((tmp_path / "absent", "No such file"), (tmp_path, "a folder")):
        with pytest.raises(InputError, match=message):
            read_trials(path)


def test_batches_join_up(file, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 200)
    expected = [(f"m{n * 7 % 13}", f"s{n * 5 % 31}") for n in range(150)]
    content = "".join(f"{model} {segment} target\n" for model, segment in expected)
    key = read_trials(file(content))
    assert pairs(key) == expected
    assert key.segments.to_list() == list(dict.fromkeys(segment for _, segment in expected))
    with pytest.raises(InputError, match="line 151:"):
        read_trials(file(content + "a b c\n"))
    key = read_trials(file("model,segment,note\n" + 'a,b,"one\ntwo\nthree"\n' * 50))
    assert key.conditions["note"].to_list() == ["one\ntwo\nthree"] * 50


def test_a_submission_is_in_the_order_of_the_ids(file):
    key = read_trials(file(KEY))
    assert read_submission(file(bz2.compress(b"-1.25\n3\n0.5\n"), "scores"), key).values.tolist() == SCORES
    with pytest.raises(InputError, match=r"2 scores, but .* 3 trials"):
        read_submission(file("1\n2\n", "scores"), key)


def test_text_reading_imports_nothing_slow(file):
    script = (
        "import sys; import dskv.io.labels, dskv.io.trial_reading, dskv.io.trial_writing;"
        "import dskv.io.embeddings.files;"
        "dskv.io.trial_reading.read_trials(sys.argv[1]);"
        "sys.exit(bool({'numba', 'scipy', 'h5py', 'zarr', 'pandas'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", script, file(KEY)], check=True)


@pytest.mark.realdata
def test_voxsrc_files(real_data):
    key = read_trials(real_data / "voxsrc2023-val" / "VoxSRC2023_val.txt")
    path = real_data / "voxsrc2023-val" / "VoxSRC2023_val_score.txt"
    scores = read_scores(path)
    assert (len(key), key.is_target.sum()) == (49_987, 25_645)
    assert pairs(key) == pairs(scores.trials)
    np.testing.assert_array_equal(scores.values, np.loadtxt(path, usecols=0))
