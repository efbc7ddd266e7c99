"""Tables as people have them give the right figures, or an error whose options give them."""

import bz2
import os
import re
import shlex
import subprocess
import sys
from itertools import combinations, permutations
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dskv
from dskv.errors import InputError
from dskv.io.embeddings.files import read_embeddings
from dskv.io.labels import read_enrolment, read_metadata, read_utt2spk
from dskv.io.trial_reading import read_scores, read_trials

IDS = [f"u{number:02}" for number in range(12)]
SPEAKERS = [str(101 + number // 3) for number in range(12)]
_random = np.random.default_rng(0)
VECTORS = (np.repeat(_random.normal(size=(4, 6)), 3, axis=0) + _random.normal(size=(12, 6))).round(3)
UNIT = VECTORS / np.linalg.norm(VECTORS, axis=1, keepdims=True)
PAIRS = [tuple(pair) for pair in _random.permutation(list(combinations(range(12), 2)))]
SCORES = [round(float(UNIT[a] @ UNIT[b]), 5) for a, b in PAIRS]
LABELS = [SPEAKERS[a] == SPEAKERS[b] for a, b in PAIRS]


def min_dcf(scores, labels):
    """At a prior of 0.01, by trying every threshold."""
    scores, labels = np.array(scores), np.array(labels)
    return min((scores[labels] < t).mean() + 99 * (scores[~labels] >= t).mean() for t in [*scores, np.inf])


def write(name, content):
    Path(name).write_text(content, encoding="utf-8")
    return name


def trial_lines(template, header=""):
    return header + "".join(
        template.format(
            e=IDS[a],
            t=IDS[b],
            s=score,
            n=int(label),
            k=("nontarget", "target")[label],
            E=SPEAKERS[a],
            T=SPEAKERS[b],
        )
        + "\n"
        for (a, b), score, label in zip(PAIRS, SCORES, LABELS, strict=True)
    )


def segment_lines(template, header="", separator=","):
    return header + "".join(
        template.format(id=id, spk=speaker, v=separator.join(map(str, vector)), n=number, half=number % 2)
        + "\n"
        for number, (id, speaker, vector) in enumerate(zip(IDS, SPEAKERS, VECTORS, strict=True))
    )


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("key", trial_lines("{n} {e} {t}"))
    write("utt2spk", segment_lines("{id} {spk}"))
    write("x.csv", segment_lines("{id},{v}", "id,x0,x1,x2,x3,x4,x5\n"))


def assert_is_right(result):
    assert (result["n_target"], result["n_nontarget"]) == (12, 54)
    assert result["min_dcf"] == pytest.approx(min_dcf(SCORES, LABELS))


def offered(cli, *words):
    """The options that the error shows, after it has shown the first rows."""
    error = cli(*words, status=2).err
    assert "column  1" in error and not re.search("remove|delete|rename|keep one", error)
    return [shlex.split(line) for line in error.splitlines() if line.startswith("  --columns")]


@pytest.mark.parametrize(
    ("template", "header"),
    [
        ("{n} {e} {t} {s}", ""),
        ("{s} {n} {e} {t}", ""),
        ("{n} {s}", ""),
        ("{n},{s}", "y_true,y_score\n"),
        ("{e},{t},{s},{n}", "source,target,score,label\n"),
        ("{e} {t} tensor({s}, device='cuda:0') {n}", ""),
        ("{e}_{t} {s} {n}", ""),
        ("{e}_{t} {k} {s}", ""),
        ("{E} {s} {k}", ""),
        ("{E} {T} {t} {s}", ""),
        ("{E} {e} {T} {t} {s}", ""),
        ("{e} {t} tensor([{s}]) {n}", ""),
        ("{e} {t} [[{s}]] {n}", ""),
        ("{e},{t},{s},{n}", "audio1,audio2,similarity,label\n"),
        ("{e} {t} bonafide {k} {s}", ""),
    ],
)
def test_score_layouts_need_no_option(cli, template, header):
    assert_is_right(cli.json("metrics", write("scores", trial_lines(template, header))))


@pytest.mark.parametrize(
    ("template", "header"),
    [
        ("{e},{t},{s},{n}", "left,right,cos,truth\n"),
        ("{e} {s} {t} {k}", ""),
        ("{e} {t} m {s} {k}", ""),
        ("{e} {t} {s} 0.5 {k}", ""),
        ("{e},{t},{s},{n},net", "audio1,audio2,score,label,model\n"),
    ],
)
def test_the_first_option_for_other_score_layouts_is_right(cli, template, header):
    option = offered(cli, "metrics", write("my scores", trial_lines(template, header)))[0]
    assert_is_right(cli.json("metrics", "my scores", *option))
    assert_is_right(cli.json("metrics", "my scores", "--key", "key", *option))


@settings(max_examples=15)
@given(st.sampled_from(list(permutations(["model", "segment", "score", "label"]))), st.booleans())
def test_roles_can_be_named_in_any_order(tmp_path_factory, roles, by_name):
    fields = {"model": "{e}", "segment": "{t}", "score": "{s}", "label": "{k}"}
    content = trial_lines("\t".join(fields[role] for role in roles), "A\tB\tC\tD\n" if by_name else "")
    path = write(tmp_path_factory.mktemp("roles") / "scores", content)
    scores = read_scores(dskv.table(path, dict(zip(roles, "AbCd" if by_name else [1, 2, 3, 4], strict=True))))
    assert (scores.values.tolist(), scores.is_target.tolist()) == (SCORES, LABELS)
    assert scores.trials.segments.gather(scores.trials.columns).to_list() == [IDS[b] for _, b in PAIRS]


def test_fractions_are_not_taken_for_ids(cli):
    write("best.csv", "a_1,0.4125,10000001\nb_2,0.635,10000002\n")
    options = offered(cli, "import", "best.csv", "--kind", "scores", "-o", "out")
    assert options and all("score=2" in option[1] for option in options)
    assert read_scores(write("own", "0 1 0.0\n0 2 0.0\n1 2 1.0\n")).values.tolist() == [0, 0, 1]


def test_a_first_line_that_resembles_a_header_is_data():
    assert len(read_trials(write("a", "utt1 utt2 target\nutt1 utt3 nontarget\nutt4 utt5 target\n"))) == 3
    assert len(read_trials(write("a", "utt1 utt2 label\nutt1 utt3 0\nutt4 utt5 1\n"))) == 2
    assert len(read_trials(dskv.table(write("a.csv", "0,1\na,b\n"), "model=1,segment=2"))) == 1
    assert len(read_metadata(write("sex.csv", "u1,f\nu2,m\nu3,m\n"))) == 3
    assert len(read_trials(dskv.table(write("a", "enroll test\na b\n"), header=False))) == 2
    assert len(read_trials(dskv.table(write("a", "one two\na b\n"), "model=1,segment=2,header=yes"))) == 1


def test_bare_scores_follow_the_keys_lines(cli):
    write("answer.txt", trial_lines("{s}"))
    assert_is_right(cli.json("metrics", "answer.txt", "--key", "key"))
    assert_is_right(dskv.evaluate("answer.txt", "key").to_dict())
    assert_is_right(
        cli.json("metrics", write("commas", trial_lines("{s}").replace(".", ",")), "--key", "key")
    )
    assert "may be a key" in cli("metrics", "key", "--key", "key").err
    assert_is_right(cli.json("metrics", write("labelled", trial_lines("{s} {k}")), "--key", "key"))
    assert "65 scores, but key has 66" in cli.error("metrics", write("short", "0.5\n" * 65), "--key", "key")
    write("sorted", "".join(sorted(trial_lines("{s} {k}").splitlines(keepends=True))))
    assert "not in the order of key" in cli.error("metrics", "sorted", "--key", "key")
    Path("answer.bz2").write_bytes(bz2.compress(trial_lines("{s}").encode()))
    assert "--format ivector-challenge" in cli.error("metrics", "answer.bz2", "--key", "key")
    assert_is_right(cli.json("metrics", "answer.bz2", "--key", "key", "--format", "bare"))


@pytest.mark.parametrize("template", ["{s}", "{e} {t} {s}", "{e} {t} {s} {k}"])
def test_targets_and_non_targets_in_two_files(cli, template):
    lines = trial_lines(template).splitlines(keepends=True)
    for name, wanted in (("tar", True), ("non", False)):
        write(name, "".join(line for line, label in zip(lines, LABELS, strict=True) if label == wanted))
    assert_is_right(cli.json("metrics", "tar", "--nontargets", "non"))
    cli("import", "tar", "--nontargets", "non", "-o", "both.zarr")
    assert_is_right(dskv.evaluate("both.zarr").to_dict())
    if "{k}" in template:
        assert "target scores first" in cli.error("metrics", "non", "--nontargets", "tar")


@pytest.mark.parametrize(
    ("template", "spoofed", "header"),
    [
        ("{e} {t} bonafide {k}", "u00 fake A01 spoof", ""),
        ("{e} {t} bonafide {n}", "u00 fake spoof 0", ""),
        ("{e} {t} alaw ita_tx bonafide {k} notrim eval", "u00 fake alaw ita_tx A07 spoof notrim eval", ""),
        ("{e},{t},{n},real", "u00,fake,0,spoof", "model,test,label,cm\n"),
    ],
)
def test_spoofed_trials_are_not_non_targets_unless_asked(cli, template, spoofed, header):
    write("trl", f"{header}{spoofed}\n{trial_lines(template)}")
    words = ("metrics", write("bare", "9\n" + trial_lines("{s}")), "--key", "trl")
    assert_is_right(cli.json(*words))
    counted = cli.json(*words, "--columns", "trl:spoofed=nontarget")
    assert counted["min_dcf"] == pytest.approx(min_dcf([9, *SCORES], [False, *LABELS]))


def test_spoofed_trials_are_scored(cli):
    write("trl", "u00 u00 A01 spoof\n" + trial_lines("{e} {t} bonafide {k}"))
    cli("score", "x.csv", "--trials", "trl", "-o", "scores")
    assert len(Path("scores").read_text().splitlines()) == 67
    assert_is_right(cli.json("metrics", "scores", "--key", "trl"))


def test_files_joined_by_cat_read_as_one(cli):
    lines = trial_lines("{e},{t},{s},{n}").splitlines(keepends=True)
    for header in ("\ufeff", "\ufeffenroll,test,score,label\n"):
        write("joined.csv", "".join([header, *lines[:30], header, *lines[30:]]))
        assert_is_right(cli.json("metrics", "joined.csv", "--key", "key"))


@pytest.mark.parametrize(
    ("content", "column", "values"),
    [
        (
            "ID  AGE  GENDER  ACCENTS  REGION COMMENTS\np1  23  F  English  Far  North\np2  22  M  Irish\n",
            "region",
            ["Far North", None],
        ),
        (
            "; A title\n;ID |SEX| SUBSET |MINUTES| NAME\np1 | F | dev | 2.5 | Al B\np2 | M | dev | 3 | x|y\n",
            "name",
            ["Al B", "x|y"],
        ),
        ("Name\tVoxCeleb2 ID\tGender\nAl\tp1\tf\nBo\tp2\tm\n", "gender", ["f", "m"]),
        ("age,speaker_id\n30,p1\n41,p2\n", "age", [30, 41]),
    ],
)
def test_tables_of_speakers_are_read_as_corpora_have_them(content, column, values):
    table = read_metadata(write("speakers.txt", content))
    assert (table.to_series().to_list(), table[column].to_list()) == (["p1", "p2"], values)


def test_the_last_column_can_take_the_rest_of_its_line():
    write("said.csv", "file,text\na,Hello\nb,Well, no\n")
    with pytest.raises(InputError, match=re.escape('dskv.table("said.csv", columns="last=2")')):
        read_metadata("said.csv")
    assert read_metadata(dskv.table("said.csv", columns="last=2"))["text"].to_list() == ["Hello", "Well, no"]
    with pytest.raises(InputError, match="needs quotes"):
        read_metadata(write("middle.csv", "file,text,sex\na,Hi,f\nb,So,f\nc,Well, no,f\n"))


@pytest.mark.parametrize(
    "content",
    [
        "m a, b, c\n",
        "model,wav1,wav2,wav3\nm,a,b,c\n",
        "model,file,file2,file3\nm,a,b,c\n",
        "id,model,wav\n0,m,a\n1,m,b\n2,m,c\n",
        """model,utts\nm,"['a', 'b', 'c']"\n""",
    ],
)
def test_no_segment_of_a_model_is_left_out(content):
    assert read_enrolment(write("map", content)).segments.to_list() == ["a", "b", "c"]


def test_a_label_beside_a_likelier_one_is_asked_about(cli):
    write("decided.csv", trial_lines("{e},{t},{s},1,{n}", "file1,file2,score,label,true_label\n"))
    assert_is_right(cli.json("metrics", "decided.csv", *offered(cli, "metrics", "decided.csv")[1]))
    words = (
        "evaluate",
        "x.csv",
        "--utt2spk",
        write("l.csv", segment_lines("{id},{half},{spk}", "file,label,who\n")),
    )
    assert_is_right(cli.json(*words, *offered(cli, *words)[0]))


def test_the_option_for_distances_negates_them(cli):
    lines = (f"{IDS[a]},{IDS[b]},{1 - score}\n" for (a, b), score in zip(PAIRS, SCORES, strict=True))
    words = ("metrics", write("far.csv", "enroll,test,distance\n" + "".join(lines)), "--key", "key")
    assert_is_right(cli.json(*words, *offered(cli, *words)[0]))


@pytest.mark.parametrize(
    "extra", [lambda random: random.normal(size=40) * 9, lambda random: random.random(40)]
)
def test_a_signal_level_or_a_quality_is_no_dimension(extra):
    random = np.random.default_rng(1)
    np.savetxt("bare.csv", np.column_stack([random.normal(size=(40, 8)), extra(random)]), delimiter=",")
    with pytest.raises(InputError, match="column 9 holds"):
        read_embeddings("bare.csv")


def test_a_countermeasures_targets_are_bona_fide():
    key = write("cm", "s a - - bonafide\ns b - A01 spoof\ns c - A02 spoof\n")
    result = dskv.evaluate(write("scores", "b -1.5\na 2.5\nc 0.5\n"), key)
    assert (result.n_target, result.n_nontarget, result.eer) == (1, 2, 0)


def test_reddots_targets_have_the_right_speaker_and_phrase():
    key = read_trials(write("ndx", "m,a,Y,N,N,N\nm,b,N,Y,N,N\nm,c,N,N,Y,N\nm,d,N,N,N,Y\n"))
    assert key.is_target.tolist() == [True, False, False, False]
    assert key.conditions["target_wrong"].to_list() == ["N", "Y", "N", "N"]


@pytest.mark.parametrize(
    "content",
    [
        "m a,b\nn c,d\n",
        "model-id phrase-id enroll-file-id1 enroll-file-id2\nm 07 a b\nn 07 c d\n",
        "model-id enroll-file-ids ...\nm a b\nn c d\n",
        "model,enroll1,enroll2,enroll3\nm,a,b,\nn,c,d,\n",
        "path,subject_id,template_id\na,1,m\nb,1,m\nc,1,n\nd,1,n\n",
    ],
)
def test_published_enrolment_lists(content):
    enrolment = read_enrolment(write("list", content))
    assert (enrolment.models.to_list(), enrolment.segments.to_list()) == (list("mmnn"), list("abcd"))


def test_lists_that_are_no_enrolment_maps(cli):
    assert "bare list of segments" in cli.error(
        "evaluate", "x.csv", "--enroll-map", write("bare", "u00\nu01\n")
    )
    option = offered(cli, "import", "utt2spk", "--kind", "enrolment", "-o", "map")[0]
    cli("import", "utt2spk", "--kind", "enrolment", "-o", "map", *option)
    assert Path("map").read_text().startswith("101 u00 u01 u02\n")
    option = offered(cli, "evaluate", "x.csv", "--utt2spk", "map")[0]
    assert_is_right(cli.json("evaluate", "x.csv", "--utt2spk", "map", *option))


def test_the_sides_of_a_call_are_two_segments(cli):
    header = "modelid\tsegmentid\tside\t"
    key = write(
        "key.tsv",
        f"{header}targettype\nm\tc.sph\ta\ttarget\nm\tc.sph\tb\tnontarget\nm\td.sph\tb\tnontarget\n",
    )
    scores = write(
        "scores.tsv", f"{header}LLR\nm\td.sph\ta\t9\nm\td.sph\tb\t0\nm\tc.sph\tb\t-2\nm\tc.sph\ta\t3\n"
    )
    assert dskv.read_scores(scores).select(key).to_numpy().tolist() == [3, -2, 0]
    with pytest.raises(InputError, match="no score"):
        dskv.read_scores(write("b.tsv", f"{header}LLR\nm\tc\tb\t1\n")).select(
            write("a.tsv", f"{header}targettype\nm\tc\ta\ttarget\n")
        ).to_numpy()
    write("sides.csv", "id,x0,x1\nm,1,0\nc-A,1,0\nc-B,0,1\nd-B,-1,0\n")
    cli("score", "sides.csv", "--trials", key, "--output-format", "nist", "-o", "out")
    rows = [line.split("\t") for line in Path("out").read_text().splitlines()[1:]]
    assert [(*row[1:3], float(row[3])) for row in rows] == [
        ("c.sph", "a", 1),
        ("c.sph", "b", 0),
        ("d.sph", "b", -1),
    ]
    write("calls.csv", "id,x0,x1\nm,1,0\nc,1,0\nd,-1,0\n")
    assert "'c_a.sph' is not in" in cli.error("score", "calls.csv", "--trials", key, "-o", "other")


@pytest.mark.parametrize(
    ("template", "header"),
    [
        ("{id},{spk},{v}", ""),
        ("{id},{v},{spk}", ""),
        ("{id},{spk}.0,{v}", ""),
        ("{id},s{spk},{v}", ""),
        ("{spk},{v}", ""),
        ("s{spk},{id},{v}", ""),
        ("{spk},{v}", "0,1,2,3,4,5,6\n"),
        ("{id},{v},{spk}", "V1,V2,V3,V4,V5,V6,V7,V8\n"),
    ],
)
def test_a_speaker_is_never_a_dimension(cli, template, header):
    option = offered(cli, "evaluate", write("e.csv", segment_lines(template, header)))[0]
    assert_is_right(cli.json("evaluate", "e.csv", *option))


def test_a_duration_is_never_a_dimension():
    rows = np.random.default_rng(0).normal(size=(9, 192))
    for durations, values, cause in [
        (20.5, rows[:, :20], "far larger"),
        (1.5, rows, "fewer decimals"),
        (1.5125, rows, "one more than"),
    ]:
        write(
            "e.csv", "".join(f"u{n},{durations},{','.join(map(str, row))}\n" for n, row in enumerate(values))
        )
        with pytest.raises(InputError, match=f"(?s){cause}.*vector=3-"):
            read_embeddings("e.csv")
        found = read_embeddings(dskv.table("e.csv", {"duration": 2, "vector": "3-"}))
        np.testing.assert_array_equal(found.vectors[:], values)
        assert (found.ids[0], found.metadata["duration"][0]) == ("u0", durations)


@pytest.mark.parametrize("separator", ["\t", ","])
def test_quotes_in_sentences_swallow_no_rows(cli, separator):
    sentences = ["Plain."] * 12
    sentences[1], sentences[4], sentences[9] = '"Come in she said.', 'A "boat" it was.', 'That was all."'
    lines = segment_lines("{id},{spk},TEXT,{v}").replace(",", separator).splitlines(keepends=True)
    header = "path,speaker,sentence,x0,x1,x2,x3,x4,x5\n".replace(",", separator)
    write(
        "e.tsv", header + "".join(line.replace("TEXT", s) for line, s in zip(lines, sentences, strict=True))
    )
    found = read_embeddings("e.tsv")
    assert found.metadata["sentence"].to_list() == sentences
    np.testing.assert_array_equal(found.vectors[:], VECTORS)


def test_labels_and_metadata_as_corpora_have_them(cli):
    write("cv.tsv", segment_lines("c{spk}\t{id}.mp3\t{half}\t", "client_id\tpath\tAge\tsegment\n"))
    write("train_list.txt", segment_lines("{spk} {id}"))
    for labels in ("cv.tsv", "train_list.txt"):
        assert_is_right(cli.json("evaluate", "x.csv", "--utt2spk", labels))
    write("speakers.csv", "speaker_id,Sex,Home Town\n101,m,a\n102,m,b\n103,f,a\n104,f,b\n")
    words = (
        "evaluate",
        "x.csv",
        "--utt2spk",
        "utt2spk",
        "--metadata",
        "speakers.csv",
        "--metadata",
        "cv.tsv",
    )
    shown = cli(*words, "--by", "same.Sex").out + cli(*words, "--by", "Age").out
    assert "same.sex=yes" in shown.lower() and "age=0/1" in shown
    for condition in ("Sex = f", "SEX in ('f')", "\"Home Town\" = 'a'"):
        assert cli.json(*words, "--where", condition)["n_nontarget"] == 9


def test_a_table_without_a_header_gets_names():
    table = read_metadata(dskv.table(write("t", segment_lines("{half} {id} {spk}")), "id=2,room=1,speaker=3"))
    assert (table.columns, table.row(1)) == (["id", "room", "speaker"], ("u01", 1, "101"))


def test_frames_have_the_same_roles_as_files():
    frame = pl.DataFrame({"Name": IDS, "who": list(map(int, SPEAKERS)), "values": VECTORS})
    assert read_utt2spk(dskv.table(frame, {"id": "name", "speaker": 2}))["speaker"].to_list() == SPEAKERS
    with pytest.raises(InputError, match=r'dskv.table\(frame, columns="id=Name,speaker=who"\)'):
        read_utt2spk(frame)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--columns x.csv:id=name", "x.csv has no column 'name'"),
        ("--columns x.csv:id=9", "no column 9: it has 7"),
        ("--columns x.csv:id=1,speaker=1", "cannot be both id and speaker"),
        ("--columns x.csv:speker=2", "did you mean speaker"),
        ("--columns x.csv:id=1-2", "several columns"),
        ("--columns id=1 --columns id=2", "the id as both 1 and 2"),
        ("--columns id=1,id=2", "the id as both 1 and 2"),
        ("--columns id", "ROLE=COLUMN pairs"),
        ("--columns other.csv:id=1", "not one of the inputs: x.csv"),
        ("--utt2spk utt2spk --columns utt2spk:id=name", "no header with the name 'name'"),
    ],
)
def test_faulty_columns_are_refused(cli, words, message):
    assert message in cli.error("evaluate", "x.csv", *words.split())


def test_every_table_of_an_experiment_can_be_described(cli):
    write("e.csv", segment_lines("{id},{half},{v}"))
    write("t", trial_lines("{t} {k} {e}"))
    experiment = """
        data.dev = {{ path = {path}, utt2spk = {{ path = "utt2spk", header = false }} }}
        trials.dev.enroll = "dev"
        trials.dev.key = {{ path = "t", columns = {{ model = 3, segment = 1, label = 2 }} }}
        systems.cosine = {{}}
        report.ci = false
    """
    error = cli("run", write("a.toml", experiment.format(path='"e.csv"')), status=2).err
    inline = next(line for line in error.splitlines() if line.startswith("  { path"))
    assert f"{min_dcf(SCORES, LABELS):.3f}" in cli("run", write("a.toml", experiment.format(path=inline))).out


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("a", trial_lines("{n} {e} {t}"), "trials"),
        ("a", trial_lines("{e} {t}"), "trials"),
        ("a", trial_lines("{e} {t} {s}"), "scores"),
        ("a.csv", trial_lines("{e},{t},{s}", "utt1,utt2,score\n"), "scores"),
        ("a", segment_lines("{id} {spk}"), "labels"),
        ("a", "m a b\nn c\n", "enrolment"),
        ("a.csv", segment_lines("{id},{spk},{n}.5", "utt,speaker,seconds\n"), "metadata"),
        ("a.txt", segment_lines("{id} {v}", separator=" "), "embeddings"),
        ("a.txt", "a  [ 1 2 ]\n", "embeddings"),
        ("mean.vec", " [ 1 2 ]\n", "Kaldi vector"),
    ],
    ids=lambda value: value[:12],
)
def test_info_works_out_the_kind(cli, name, content, kind):
    facts = cli.json("info", write(name, content))
    assert facts["kind"] == kind
    if "same_as" in facts:
        again = cli.json("info", name, "--kind", kind, *shlex.split(facts["same_as"]))
        assert again["roles"] == facts["roles"] and again["first_rows"] == facts["first_rows"]


def test_results_print_in_an_ascii_locale():
    write("utt2room", segment_lines("{id} Café{half}"))
    command = [sys.executable, "-m", "dskv", "info", "utt2room"]
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert (
        "Café1".encode()
        in subprocess.run(command, env=os.environ | locale, capture_output=True, check=True).stdout
    )


@pytest.mark.realdata
def test_asvspoof_files_give_the_organisers_figures(real_data):
    folder = real_data / "asvspoof"
    verifier = dskv.evaluate(folder / "ASVspoof2019.LA.asv.eval.gi.trl.scores.txt.gz")
    countermeasure = dskv.evaluate(
        folder / "rawgat_st_mul.cm.scores.txt.gz", folder / "ASVspoof2019.LA.cm.eval.trl.txt.gz"
    )
    assert (verifier.eer, countermeasure.eer) == pytest.approx((0.02458, 0.01060), abs=2e-5)


def test_a_table_that_names_no_vector_points_to_the_column_that_does(cli):
    write("meta.csv", segment_lines("{n},{id},{half}", "id,file,room\n"))
    words = ("evaluate", "x.csv", "--utt2spk", "utt2spk", "--metadata", "meta.csv", "--by", "Room")
    assert_is_right(cli.json(*words, *shlex.split(cli.error(*words).rpartition("pass ")[2])))


def test_sides_need_no_header(cli):
    write("sre", "m,c,A,target\nm,c,B,nontarget\n")
    result = cli.json("metrics", write("out", "m,c,B,-1.5\nm,c,A,2.5\n"), "--key", "sre")
    assert (result["eer"], result["n_target"], result["n_nontarget"]) == (0, 1, 1)
    assert read_enrolment(write("map", "m c A\nn c B\n")).segments.to_list() == ["c_a", "c_b"]
    assert read_trials(write("toy", "1 x a\n0 x b\n")).is_target.tolist() == [True, False]


def test_bars_divide_a_list_that_has_sentences():
    path = dskv.table(write("list.txt", "a.wav|7|Good day\nb.wav|7|And to you\n"), columns="speaker=2")
    assert read_utt2spk(path).rows() == [("a.wav", "7"), ("b.wav", "7")]


def test_a_faulty_option_is_named_as_its_user_spells_it(cli):
    assert "--columns takes ROLE=COLUMN" in cli.error("metrics", "key", "--columns", "score")
    with pytest.raises(InputError, match=r"^`columns` takes ROLE=COLUMN"):
        dskv.table("key", columns="score")


def test_only_the_right_speaker_with_the_right_phrase_is_a_target():
    key = read_trials(write("sdsv", "m a TC\nm b TW\nm c IC\nm d IW\n"))
    assert key.is_target.tolist() == [True, False, False, False]


def test_two_numbered_models_are_not_taken_for_labels():
    lines = (f"{model} u{test} 0.{model}{test}\n" for model in (0, 1) for test in range(50))
    assert read_scores(write("two", "".join(lines))).trials.models.to_list() == ["0", "1"]


def test_an_experiment_takes_target_and_non_target_scores_from_two_files(cli):
    for name, wanted in (("tar", True), ("non", False)):
        write(
            name,
            "".join(f"{score}\n" for score, label in zip(SCORES, LABELS, strict=True) if label == wanted),
        )
    write(
        "a.toml", 'trials.dev = {}\nsystems.old = { scores = "tar", nontargets = "non" }\nreport.ci = false\n'
    )
    assert f"{min_dcf(SCORES, LABELS):.3f}" in cli("run", "a.toml").out
    write("non", "-9.5\n-8.5\n")
    assert f"{min_dcf(SCORES, LABELS):.3f}" not in cli("run", "a.toml").out


def test_a_quality_column_is_found_in_any_case(cli):
    write("q.csv", segment_lines("{id},1{n}", "File,Duration\n"))
    words = ("calibrate", write("s", trial_lines("{e} {t} {s} {k}")), "--metadata", "q.csv", "--quality")
    assert cli(*words, "DURATION", "-o", "a.zarr").out.lower() == cli(*words, "duration", "-o", "b.zarr").out


@pytest.mark.parametrize("format", ["kaldi", "voxsrc", "wespeaker", "speechbrain", "3d-speaker", "csv"])
@pytest.mark.parametrize("template", ["{s} {k}", "{e}_{t} {s} {k}"])
def test_scores_with_no_model_read_back(template, format):
    dskv.read_scores(write("given", trial_lines(template))).save("saved", format=format)
    again = read_scores("saved")
    assert (again.values.tolist(), again.trials.models.to_list()) == (SCORES, ["-"])
