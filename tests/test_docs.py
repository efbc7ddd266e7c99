"""The examples of the manual and of `--help` run, on tiny stand-ins for the files that they name."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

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
# An example's shell finds only these programs. The others install, build or submit: see tests/deploy.
PROGRAMS = ("awk", "mkdir")
SKIPPED = ("apptainer", "buildah", "helm", "kubectl", "make", "pip", "podman", "python", "sbatch")
# `dskv` hands its words, as the shell expanded them, to this process, where the libraries are loaded.
PRELUDE = """set -eu
dskv() { printf '%s\\0' "$@" >&WORDS; echo >&WORDS; read -r; }
"""
SMALLER = {
    r"dskv train-ubm": "dskv train-ubm --components 4",
    r"(components[ =])\d+": r"\g<1>4",
    r"(--dim |dim=)[2-9]00": r"\g<1>30",
    r"--top 300": "--top 100",
    r"targets 15000": "targets 90",
}
DIM = 160


def blocks(page, language):
    text = "\0".join(re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE))
    return [smaller(block) for block in text.split("\0") if block]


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
        # The examples for a cluster get one of a single local worker.
        Path("slurm.yaml").write_text("kind: local\nworkers: 1\n")
        Path("bin").mkdir()
        for name in PROGRAMS:
            Path("bin", name).symlink_to(shutil.which(name))
    return folder


@pytest.fixture
def files(stand_ins, tmp_path, monkeypatch):
    shutil.copytree(stand_ins, tmp_path, symlinks=True, copy_function=os.link, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def remove(*names):
    for path in map(Path, names):
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def run_shell(block, cli):
    """An output may take the name of a stand-in or of an earlier block's output, but none of its own."""
    earlier, (reading, writing) = {str(path) for path in Path().iterdir()}, os.pipe()
    script = PRELUDE.replace("WORDS", str(writing)) + "".join(f"{name}() {{ :; }}\n" for name in SKIPPED)
    command = [shutil.which("bash"), "-c", script + block]
    options = {"env": {"PATH": str(Path("bin").absolute())}, "pass_fds": [writing], "bufsize": 0}
    with subprocess.Popen(command, stdin=subprocess.PIPE, **options) as shell, os.fdopen(reading) as commands:
        os.close(writing)
        for line in commands:
            words = line.split("\0")[:-1]
            parser = Parser(COMMANDS[words[0]], words[1:])
            values = parser.parse()
            outputs = {
                values.get(name) for name, each in parser.signature.parameters.items() if each.option.writes
            }
            remove(*outputs & earlier)
            earlier -= outputs
            cli(*words)
            shell.stdin.write(b"\n")
    assert shell.returncode == 0, block


def pages_with(language):
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


@pages_with("sh")
def test_shell_examples_run(page, files, cli):
    for block in blocks(page, "sh"):
        run_shell(block, cli)


@pages_with("python")
def test_python_examples_run(page, files):
    code = "\n".join(blocks(page, "python"))
    remove(*re.findall(r'\.save\("([^"]+)"', code))
    exec(code, {"__name__": __name__})
    pyplot.close("all")


@pages_with("toml")
def test_experiment_files_run(page, files, cli):
    for place, block in enumerate(blocks(page, "toml")):
        Path(f"{place}.toml").write_text(block)
        assert "minDCF" in cli("run", f"{place}.toml").out


@pages_with("yaml")
def test_cluster_files_are_valid(page, tmp_path, monkeypatch):
    monkeypatch.setenv("SCRATCH", str(tmp_path))
    for block in blocks(page, "yaml"):
        (tmp_path / "cluster.yaml").write_text(block)
        assert f"kind: {read_cluster_file(str(tmp_path / 'cluster.yaml')).kind}" in block


def test_a_broken_example_is_noticed(files, cli):
    for block in ("dskv info absent.scp", "dskv info dev.scp; no-such-program"):
        with pytest.raises(AssertionError):
            run_shell(block, cli)


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_a_valid_example_and_explains_every_option(name, capsys, monkeypatch):
    assert Parser(COMMANDS[name], shlex.split(COMMANDS[name].example)).parse()
    monkeypatch.setenv("COLUMNS", "200")
    with pytest.raises(SystemExit, match="0"):
        main([name, "--help"])
    entries = re.split(r"\n(?! {3})", capsys.readouterr().out.partition("\n\n")[2].partition("\n\n")[2])
    assert not [entry for entry in entries if entry.startswith("  ") and "  " not in entry.strip()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings], anchor
