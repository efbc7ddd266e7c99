"""The manual's examples run, and every command that it shows is one that dskv accepts."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import dskv
from dskv.cli.arguments import build_parser

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("deploy/**/*.md"))]
RUNNABLE = ("README", "architecture", "kaldi", "metrics", "python", "scaling", "scoring", "stores")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [
        shlex.split(line.split(" > ")[0], comments=True)[1:]
        for line in lines
        if re.fullmatch(r"dskv [^$&]+", line)
    ]


def write(name, rows):
    Path(name).write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))


@pytest.fixture
def users_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dev, vox = dskv.simulate(120, 4, 32), dskv.simulate(20, 6, 32, seed=1)
    ids, speakers, enrols = vox.segment.values, vox.speaker.values, np.arange(120) % 6 < 2
    sets = {"dev": dev, "vox": vox, "enroll": vox.isel(segment=enrols), "test": vox.isel(segment=~enrols)}
    for name, data in sets.items():
        dskv.save_embeddings(data, f"{name}.scp")
    write(
        "utt2spk",
        [*zip(dev.segment.values, dev.speaker.values, strict=True), *zip(ids, speakers, strict=True)],
    )
    write("spk2utt", zip(speakers[::6], ids[::6], ids[1::6], strict=True))
    labels = ("nontarget", "target")
    write(
        "key",
        [(model, test, labels[test.startswith(model)]) for model in speakers[::6] for test in ids[~enrols]],
    )
    write("vox.key", [(int(speakers[i] == speakers[i + 3]), ids[i], ids[i + 3]) for i in range(117)])
    rows = [(name, speakers[i], "test" if i < 60 else "train", 1 + i % 6) for i, name in enumerate(ids)]
    Path("utts.tsv").write_text(
        "".join("\t".join(map(str, row)) + "\n" for row in [("id", "speaker", "split", "duration"), *rows])
    )


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page.stem in RUNNABLE and page.parent.name in ("docs", ROOT.name)],
    ids=lambda page: page.stem,
)
def test_the_examples_run(page, users_files, cli):
    assert commands(page) or blocks(page, "python")
    for words in commands(page):
        cli(*words)
    exec("\n".join(blocks(page, "python")), {"__name__": __name__})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_commands_parse_and_links_resolve(page):
    for words in commands(page):
        assert build_parser().parse_args(words).run
    for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / link).exists(), link
