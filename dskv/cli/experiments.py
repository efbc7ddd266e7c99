"""Commands that run whole experiments."""

import os
import shlex
import shutil
import sys
import sysconfig
from pathlib import Path
from typing import Annotated

from dskv import experiment
from dskv.cli.common import Printing
from dskv.cli.signatures import Keywords, KeywordsOf


def run(
    options: Annotated[Keywords, KeywordsOf(experiment.run, positional=("path",))], *, printing: Printing
) -> None:
    """Run `dskv run`."""
    printing.show(experiment.run(**options))


def demo(options: Annotated[Keywords, KeywordsOf(experiment.demo)], *, printing: Printing) -> None:
    """Run `dskv demo`."""
    outcome = experiment.demo(**options)
    printing.show(outcome)
    if printing.json:
        return
    print("Lower is better in every column. Open the report in a browser for the plots.")
    for purpose, words in _next_steps(outcome.folder.parent, is_small="scale" not in options).items():
        print(f"\n{purpose}:\n  {shlex.join([*_program(), *map(str, words)])}")


def _next_steps(folder: Path, is_small: bool) -> dict[str, list[object]]:
    """What to try after the demo. Only the small one leaves files of embeddings."""
    steps: dict[str, list[object]] = {}
    if is_small:
        test = [folder / "test.ark", "--utt2spk", folder / "test.utt2spk"]
        model = ["--model", folder / "results/models/PLDA.zarr"]
        steps["Next, measure one system, as you would on your own embeddings"] = ["evaluate", *test, *model]
    steps["Change the systems in the experiment file, and run it again"] = ["run", folder / "experiment.toml"]
    if is_small:
        purpose = "Score 12.6 million trials, as in NIST's i-vector challenge (this writes about 240 MB)"
        steps[purpose] = ["demo", "--scale", 1, "-o", folder / "challenge"]
    steps["List every command"] = ["--help"]
    return steps


def _program() -> list[str]:
    """The words that start this installation of dskv, whose environment the shell may not have activated."""
    script = shutil.which("dskv", path=sysconfig.get_path("scripts"))
    if script is None:
        return [sys.executable, "-m", "dskv"]
    on_path = shutil.which("dskv")
    if on_path and Path(on_path).samefile(script):
        return ["dskv"]
    return [script.removeprefix(f"{Path.cwd()}{os.sep}")]
