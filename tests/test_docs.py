"""The examples of the manual and of `--help` run, and print what the pages show.

The README, the tutorial and the guides run from top to bottom on the files of examples/sample_data.py. The
reference pages run on tiny stand-ins for the files that they name. docs/reference/architecture.md has the
conventions.
"""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import soundfile
from matplotlib import pyplot

import dskv
from dskv.cli import main
from dskv.cli.commands import COMMANDS
from dskv.cli.parsing import Parser
from dskv.clusters.reading import read_cluster_file

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("deploy/**/*.md"))]
GUIDES = [page for page in PAGES if not {"reference", "deploy"} & set(page.relative_to(ROOT).parts)]
REFRESH = bool(os.environ.get("DSKV_REFRESH_DOCS"))
# An example's shell finds only these programs. The others install, build or submit: see tests/deploy.
PROGRAMS = ("awk", "cat", "head", "mkdir")
SKIPPED = (
    "apptainer",
    "buildah",
    "cd",
    "helm",
    "kubectl",
    "make",
    "pip",
    "podman",
    "python",
    "sbatch",
    "source",
)
# `dskv` hands its words, as the shell expanded them, to this process, where the libraries are loaded.
PRELUDE = """set -eu
dskv() { printf '%s\\0' "$@" >&WORDS; echo >&WORDS; read -r; }
"""
BLOCK = re.compile(r"^(?:<!-- real data: (\S+) -->\n)?```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
PROMPTS = {
    "console": re.compile(r"^(\$ (?:.*\\\n)*.*\n)", re.MULTILINE),
    "pycon": re.compile(r"^(>>> .*\n(?:\.\.\..*\n)*)", re.MULTILINE),
}
SHELL, PYTHON = ("sh", "console"), ("python", "pycon")
TIME = re.compile(r"[\d.,]+ (s|ms|min|seconds|core-seconds)\b")
SMALLER = {
    r"dskv train-ubm": "dskv train-ubm --components 4",
    r"(components[ =])\d+": r"\g<1>4",
    r"(--dim |dim=)[2-9]00": r"\g<1>30",
    r"--top 300": "--top 100",
    r"targets 15000": "targets 90",
}
DIM = 160


class Block(NamedTuple):
    real_data: str
    language: str
    text: str


def blocks(page, *languages, real=False):
    found = [Block(*parts) for parts in BLOCK.findall(page.read_text())]
    return [block for block in found if block.language in languages and bool(block.real_data) == real]


def smaller(example):
    for pattern, size in SMALLER.items():
        example = re.sub(pattern, size, example)
    return example


def write(name, rows, separator=" "):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("".join(separator.join(map(str, row)) + "\n" for row in rows))


def save(data, *names):
    for name in names:
        Path(name).parent.mkdir(exist_ok=True)
        dskv.save_embeddings(data.drop_vars("speaker") if name.endswith(".npy") else data, name)


def write_embeddings():
    """Returns the labels of the training set and of the set that is evaluated."""
    for stream, name in enumerate(("mfcc", "mgd")):
        dev, vox = (dskv.simulate(n, 6, DIM, seed=n, stream=stream, separation=3) for n in (170, 25))
        enrols = np.arange(150) % 6 < 2
        sets = {"dev": dev, "enroll": vox.isel(segment=enrols), "test": vox.isel(segment=~enrols)}
        for part, data in sets.items():
            save(data, f"{name}/{part}.scp", *[f"{part}.scp", f"{part}.zarr"] * (stream == 0))
        save(dev.isel(segment=slice(0, None, 20)), f"{name}/cohort.scp")
        save(vox, f"{name}.scp", *["vox.scp", "labelled.scp", "unlabelled.scp"] * (stream == 0))
    save(vox, "dev/xvector.scp", "eval/xvector.scp")
    return dev, vox


def write_trials(vox):
    ids, speakers, words = vox.segment.values, vox.speaker.values, ("nontarget", "target")
    write("spk2utt", zip(speakers[::6], ids[::6], ids[1::6], strict=True))
    members = [(speakers[i], ids[i]) for i in range(150) if i % 6 < 2]
    write("enrollment.tsv", [("modelid", "segmentid"), *members], "\t")
    key = [(m, t, words[t.startswith(m)]) for m in speakers[::6] for t in ids[np.arange(150) % 6 >= 2]]
    for name in ("key", "trials", "dev.key", "eval.key"):
        write(name, key)
    header = ("modelid", "segmentid", "side", "targettype", "gender", "num_enroll_segs")
    for name in ("key.tsv", "dev_key.tsv"):
        write(name, [header, *((m, t, "a", label, "mf"[int(m[-1]) % 2], 2) for m, t, label in key)], "\t")
    write("vox.key", [(int(speakers[i] == speakers[i + 3]), ids[i], ids[i + 3]) for i in range(147)])
    write("trials.key", [(ids[i], ids[i + 1], words[int(i % 6 < 5)]) for i in range(149) if 2 <= i % 6 < 5])
    with Path("trials.key").open("a") as stream:
        stream.writelines(f"{ids[i]} {ids[i + 6]} nontarget\n" for i in range(2, 144, 6))
    for stream, names in (("mfcc", "scores old dev eval dev/a eval/a"), ("mgd", "new dev/b eval/b")):
        scores = dskv.Backend().score(f"{stream}/enroll.scp", f"{stream}/test.scp", enroll_map="spk2utt")
        for name in names.split():
            Path(name).parent.mkdir(exist_ok=True)
            scores.save(f"{name}.txt")


def write_spoofing():
    random, asv, cm = np.random.default_rng(0), [], []
    for speaker in range(12):
        for take, attack in enumerate(["bonafide"] * 10 + ["A01", "A02"] * 3):
            test, is_spoof = f"t{speaker}_{take}", attack != "bonafide"
            cm.append((f"s{speaker}", test, "-", attack, "spoof" if is_spoof else "bonafide"))
            for model in [speaker] if is_spoof else range(12):
                label = "spoof" if is_spoof else ("nontarget", "target")[model == speaker]
                asv.append((f"s{model}", test, attack, label))
    write("asv.key", asv)
    write("cm.key", cm)
    write("asv.txt", [(*row[:2], random.normal(2 * (row[-1] != "nontarget"))) for row in asv])
    write("cm.txt", [(row[1], random.normal(2 * (row[-1] != "spoof"))) for row in cm])


def write_voxceleb(dev, vox):
    """The same vectors, with ids of the form speaker/session/take."""
    for name, data in (("vox2.scp", dev), ("vox1.scp", vox)):
        ids = [
            f"id{place // 6:05}/{name[:4]}{place % 6 // 3}/{place}.wav" for place in range(len(data.segment))
        ]
        save(dskv.embeddings(data.vector.values, ids), name)
        write(f"{name[:4]}/utt2dur", [(each, 3 + place % 7) for place, each in enumerate(ids)])
    pairs = [(i, i + step) for i in range(140) for step in (1, 3, 9)]
    write("veri_test2.txt", [(int(a // 6 == b // 6), ids[a], ids[b]) for a, b in pairs])


def write_audio(vox):
    """Filtered noise, under the ids of the embeddings so that the same lists serve both."""
    random, ids = np.random.default_rng(0), vox.segment.values
    for place, name in enumerate(ids):
        voice = np.random.default_rng(place // 6).normal(size=6)
        soundfile.write(f"{name}.flac", np.convolve(random.normal(size=2400), voice) / 30, 8000)
    enrols = np.arange(150) % 6 < 2
    sets = {"flac": ids, "train": ids[:60], "cohort": ids[:6], "enroll": ids[enrols], "test": ids[~enrols]}
    for folder, names in sets.items():
        write(f"{folder}/wav.scp", [(name, f"{name}.flac") for name in names])
        for name in names:
            os.link(f"{name}.flac", f"{folder}/{name}.flac")


def write_labels(dev, vox, corpus):
    dev, vox, corpus = (
        list(zip(each.segment.values, each.speaker.values, strict=True)) for each in (dev, vox, corpus)
    )
    for name in ("utt2spk", "dev.utt2spk", "test.utt2spk", "test/utt2spk"):
        write(name, dev + vox)
    for name in ("dev/utt2dur", "eval/utt2dur"):
        write(name, [(segment, 1 + place % 7) for place, (segment, _) in enumerate(vox)])
    rows = [("utt", "speaker", "split", "age", "gender", "duration", "speech_s")]
    for place, (segment, speaker) in enumerate(vox + corpus):
        number, seconds = int(speaker[-2:]), 1 + place % 6
        split = "train" if number % 12 and number < 30 else "test"
        rows.append((segment, speaker, split, (9, 30)[number % 2], "mf"[number % 3 > 0], seconds, seconds))
    write("utts.tsv", rows, "\t")


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("stand-ins"))
        dev, vox = write_embeddings()
        corpus = dskv.simulate(60, 8, 110, seed=2, separation=3)
        save(corpus, "dvector.npy", "ivector_mfcc.npy", "ivector_mgd.npy")
        write_labels(dev, vox, corpus)
        write_trials(vox)
        write_spoofing()
        write_voxceleb(dev, vox)
        write_audio(vox)
        plda = dskv.train(dev, "center,lda:20,length-norm", "plda")
        for name in ("plda.zarr", "first.zarr", "second.zarr"):
            plda.save(name)
    return folder


@pytest.fixture(scope="module")
def sample_data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample") / "sample"
    runpy.run_path(ROOT / "examples/sample_data.py")["write_all"](folder)
    return folder


@pytest.fixture
def work_in(tmp_path, monkeypatch):
    """Starts in an empty folder inside what looks like a clone, and takes a folder of files to put there."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "bin").mkdir()
    for name in PROGRAMS:
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    (tmp_path / "sample").mkdir()
    monkeypatch.chdir(tmp_path / "sample")
    # The examples for a cluster get one of a single local worker.
    Path("slurm.yaml").write_text("kind: local\nworkers: 1\n")
    yield lambda folder, link=os.link: shutil.copytree(folder, ".", copy_function=link, dirs_exist_ok=True)
    pyplot.close("all")


def remove(*names):
    for path in map(Path, names):
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def run_shell(commands, may_replace, may_fail=False):
    """Returns what each of the commands printed, on either stream.

    With `may_replace`, an output may take the name of a stand-in or of an earlier block's output.
    """
    earlier = {str(path) for path in Path().iterdir()} if may_replace else set()
    reading, writing = os.pipe()
    script = PRELUDE.replace("WORDS", str(writing)) + "".join(f"{name}() {{ :; }}\n" for name in SKIPPED)
    script += "printf '\\0'\n".join(commands)
    options = {"env": {"PATH": str(Path("../bin").resolve())}, "pass_fds": [writing], "bufsize": 0}
    with tempfile.TemporaryFile("a+", buffering=1) as screen:
        streams = {"stdin": subprocess.PIPE, "stdout": screen, "stderr": screen}
        with (
            subprocess.Popen([shutil.which("bash"), "-c", script], **streams, **options) as shell,
            os.fdopen(reading) as lines,
        ):
            os.close(writing)
            for line in lines:
                words = line.split("\0")[:-1]
                replaced = outputs_of(words) & earlier
                remove(*replaced)
                earlier -= replaced
                with redirect_stdout(StringIO()) as printed, redirect_stderr(printed):
                    status = main(words)
                assert status == 0 or may_fail, f"dskv {shlex.join(words)}\n{printed.getvalue()}"
                screen.write(printed.getvalue())
                shell.stdin.write(b"\n")
        screen.seek(0)
        transcript = screen.read()
    assert shell.returncode == 0, transcript
    return transcript.split("\0")


def outputs_of(words):
    parser = Parser(COMMANDS[words[0]], words[1:])
    values = parser.parse()
    return {values.get(name) for name, each in parser.signature.parameters.items() if each.option.writes}


def run_statement(statement, names):
    """Returns what Python's prompt would print."""
    with redirect_stdout(StringIO()) as printed:
        exec(compile(re.sub(r"(?m)^.{3} ?", "", statement) + "\n", "<example>", "single"), names)
    return printed.getvalue()


def run_blocks(page, examples, on_stand_ins=False):
    """Runs the blocks in order. Those with prompts must print what they show, or are refreshed."""
    names = {"__name__": __name__}
    for _, language, text in examples:
        code = smaller(text) if on_stand_ins else text
        if language == "sh":
            run_shell([code], on_stand_ins)
        elif language == "python":
            exec(code, names)
        elif language == "toml":
            Path(text.partition("\n")[0].removeprefix("# ")).write_text(text)
        else:
            inputs = PROMPTS[language].findall(text)
            if language == "console":
                commands = [each.removeprefix("$ ") for each in inputs]
                outputs = run_shell(commands, on_stand_ins, may_fail="dskv: error:" in text)
            else:
                outputs = [run_statement(each, names) for each in inputs]
            transcript = "".join(typed + printed for typed, printed in zip(inputs, outputs, strict=True))
            check_shown(page, text, transcript)


def check_shown(page, shown, transcript):
    """Only times, and the path of the folder in which the examples run, may differ."""
    transcript = transcript.replace(str(Path.cwd().parent), "/path/to/dskv")
    transcript = re.sub(r"(?m) +$", "", transcript)
    expected, actual = (TIME.sub("TIME", text) for text in (shown, transcript))
    if REFRESH and actual != expected:
        page.write_text(page.read_text().replace(f"\n{shown}```", f"\n{transcript}```", 1))
    else:
        assert actual == expected, "If the new output is right, run `make refresh-docs`."


def for_each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def reference_with(*languages):
    return for_each([page for page in PAGES if page not in GUIDES and blocks(page, *languages)])


@pytest.mark.docs
@for_each(GUIDES)
def test_a_guide_can_be_followed(page, work_in, sample_data, monkeypatch):
    # Without these, each refresh would give every plot a new date and new ids.
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "0")
    monkeypatch.setitem(pyplot.rcParams, "svg.hashsalt", "manual")
    work_in(sample_data)
    run_blocks(page, blocks(page, *SHELL, *PYTHON, "toml"))
    for picture in re.findall(r"!\[[^]]*\]\(([^)]+)\)", page.read_text()):
        made = Path(Path(picture).name)
        assert made.exists(), f"No example of the page makes {made}."
        if REFRESH:
            shutil.copyfile(made, page.parent / picture)


@pytest.mark.docs
@reference_with(*SHELL)
def test_shell_examples_run(page, work_in, stand_ins):
    work_in(stand_ins)
    run_blocks(page, blocks(page, *SHELL), on_stand_ins=True)


@pytest.mark.docs
@reference_with(*PYTHON)
def test_python_examples_run(page, work_in, stand_ins):
    work_in(stand_ins)
    examples = blocks(page, *PYTHON)
    remove(*re.findall(r'\.save\("([^"]+)"', "".join(block.text for block in examples)))
    run_blocks(page, examples, on_stand_ins=True)


@pytest.mark.realdata
@for_each([page for page in PAGES if blocks(page, *SHELL, *PYTHON, real=True)])
def test_outputs_on_real_data_are_as_shown(page, work_in, real_data):
    examples = blocks(page, *SHELL, *PYTHON, real=True)
    for folder in {block.real_data for block in examples}:
        work_in(real_data / folder, os.symlink)
    run_blocks(page, examples)


@pytest.mark.docs
@reference_with("toml")
def test_experiment_files_run(page, work_in, stand_ins, cli):
    work_in(stand_ins)
    for place, block in enumerate(blocks(page, "toml")):
        Path(f"{place}.toml").write_text(smaller(block.text))
        assert "minDCF" in cli("run", f"{place}.toml").out


@for_each([page for page in PAGES if blocks(page, "yaml")])
def test_cluster_files_are_valid(page, tmp_path, monkeypatch):
    monkeypatch.setenv("SCRATCH", str(tmp_path))
    for block in blocks(page, "yaml"):
        (tmp_path / "cluster.yaml").write_text(block.text)
        assert f"kind: {read_cluster_file(str(tmp_path / 'cluster.yaml')).kind}" in block.text


@pytest.mark.skipif(REFRESH, reason="wrong outputs are being replaced")
@pytest.mark.parametrize(
    ("language", "right", "wrong"),
    [
        ("sh", "echo a\n", "no-such-program\n"),
        ("sh", "dskv info ids\n", "dskv info absent\n"),
        ("console", "$ echo 12 in 3.5 s\n12 in 3.7 s\n", "$ echo 12 in 3.5 s\n13 in 3.5 s\n"),
        ("console", "$ echo a\na\n$ echo b\nb\n", "$ echo a\n$ echo b\nb\n"),
        ("pycon", ">>> (1 +\n...  1)\n2\n", ">>> (1 +\n...  1)\n3\n"),
    ],
)
def test_a_broken_example_is_noticed(language, right, wrong, work_in):
    write("ids", [("a", "b", "target"), ("a", "c", "nontarget")])
    run_blocks(None, [Block("", language, right)])
    with pytest.raises(AssertionError):
        run_blocks(None, [Block("", language, wrong)])


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_a_valid_example_and_explains_every_option(name, capsys, monkeypatch):
    assert Parser(COMMANDS[name], shlex.split(COMMANDS[name].example)).parse()
    monkeypatch.setenv("COLUMNS", "200")
    with pytest.raises(SystemExit, match="0"):
        main([name, "--help"])
    entries = re.split(r"\n(?! {3})", capsys.readouterr().out.partition("\n\n")[2].partition("\n\n")[2])
    assert not [entry for entry in entries if entry.startswith("  ") and "  " not in entry.strip()]


@for_each([*PAGES, ROOT / "CHANGELOG.md"])
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings], anchor


def test_the_home_page_lists_every_page():
    """The site's menu is made of those rows."""
    listed = re.findall(r"^\| \[.+?\]\((.+?)\)", (ROOT / "docs/index.md").read_text(), re.MULTILINE)
    pages = {str(page.relative_to(ROOT / "docs")) for page in ROOT.glob("docs/**/*.md")}
    assert pages - set(listed) == {"index.md"}


@pytest.mark.docs
def test_the_site_builds_and_loads_nothing_from_the_web(tmp_path):
    from docsite.building import build

    build(tmp_path)
    for page in tmp_path.rglob("*.html"):
        assert not re.search(r'<(script|link|img)[^>]+"(https?:)?//', page.read_text()), page
        # Unlike GitHub, the site needs a blank line before a list, and four spaces for a block inside one.
        prose = re.sub(r"(?s)<pre>.*?</pre>", "", page.read_text())
        assert not re.search(r"(?m)^(- |\|)", prose), f"A list or a table of {page} is shown as text."
        assert not re.search(r"</p>\s*<math", prose), f"A formula cuts a paragraph of {page} in two."
    # These options are declared far from the command and the function that take them.
    assert "--shrinkage" in (tmp_path / "reference/commands/train.html").read_text()
    assert "<code>shrinkage</code>" in (tmp_path / "reference/api/train.html").read_text()
    assert "<mfrac>" in (tmp_path / "glossary.html").read_text()


@pytest.mark.docs
@pytest.mark.parametrize("target", ["absent.md", "index.md#absent"])
def test_a_broken_link_stops_the_site(target, tmp_path):
    from docsite.building import build

    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/index.md").write_text("# Home\n\n[A link](index.md#home)\n")
    build(tmp_path / "site", tmp_path / "docs")
    (tmp_path / "docs/index.md").write_text(f"# Home\n\n[A link]({target})\n")
    with pytest.raises(subprocess.CalledProcessError):
        build(tmp_path / "site", tmp_path / "docs")
