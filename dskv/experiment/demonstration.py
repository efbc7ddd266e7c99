"""The demo: an experiment on synthetic data."""

import logging
from functools import partial
from pathlib import Path
from typing import Annotated

from dskv.data.simulation import simulate_embeddings
from dskv.engine.fingerprints import fingerprint
from dskv.experiment.outputs import Outputs
from dskv.experiment.running import Outcome, run
from dskv.inputs.reading import save_embeddings
from dskv.io.labels import write_utt2spk
from dskv.io.locations import PathLike
from dskv.options import Option, takes_options

# A first run has to compile every kernel that it uses, and those of SNNS would double that wait.
SMALL = """\
# Written by `dskv demo`. Edit it, then: dskv run experiment.toml
title = "Three back ends on synthetic speakers"
output = "results"

# The embeddings are synthetic. To use your own, change these paths.
[data.train]
path = "train.ark"
utt2spk = "train.utt2spk"

[data.test]
path = "test.ark"
utt2spk = "test.utt2spk"

# With one set, every pair of its segments is a trial.
[trials.all-pairs]
enroll = "test"

[systems.Cosine]
train = "train"
steps = "center"

[systems.LDA]
train = "train"
steps = "center,lda:50"

[systems.PLDA]
train = "train"
scorer = "plda"
"""
SMALL_SPEAKERS = {"train": 400, "test": 100}

CHALLENGE = """\
# Written by `dskv demo`. Edit it, then: dskv run experiment.toml
title = "Synthetic data in the shape of NIST's i-vector challenge"
output = "results"
cost = "ivector2014"

[data.dev]
challenge = {{ part = "dev", scale = {scale!r}, seed = {seed} }}

[data.enroll]
like = "dev"
challenge = {{ part = "enroll" }}

[data.test]
like = "dev"
challenge = {{ part = "test" }}

[trials.eval]
enroll = "enroll"
enroll_speakers = true
test = "test"

[systems.cosine]
train = "dev"
steps = "center,whiten,length-norm"

[systems.snns]
like = "cosine"
scorer = "snns"
neighbors = {neighbors}

[systems.plda]
like = "cosine"
scorer = "plda"
"""


@takes_options
def demo(
    output: Annotated[PathLike, Option(flags=("-o", "--output"), metavar="FOLDER")] = "dskv-demo",
    *,
    scale: Annotated[float | None, Option(least=0.01, most=100)] = None,
    seed: Annotated[int, Option(least=0)] = 0,
    overwrite: bool = False,
) -> Outcome:
    """Write an experiment that compares three back ends on synthetic speakers, and run it.

    Parameters
    ----------
    output
        The folder for the experiment file, its data and its results.
    scale
        Compare cosine, SNNS and PLDA on data shaped like NIST's i-vector challenge, with every count of
        speakers and vectors multiplied by this. 1 gives the challenge's 12.6 million trials. Without it, the
        demo is a small one that takes seconds.
    seed
        The random seed of the data.
    overwrite
        Also replace files in the folder that you added or edited.

    Returns
    -------
    The same as `run`.
    """
    file = Path(output, "experiment.toml")
    outputs = Outputs(file.parent, overwrite, file)
    if scale is None:
        outputs.keep_text(file.name, SMALL)
        _keep_small_data(outputs, seed)
    else:
        outputs.keep_text(
            file.name, CHALLENGE.format(scale=scale, seed=seed, neighbors=round(10_000 * scale))
        )
    outputs.remove_stale()
    return run(file, overwrite=overwrite)


def _keep_small_data(outputs: Outputs, seed: int) -> None:
    for number, (name, speakers) in enumerate(SMALL_SPEAKERS.items()):
        data = simulate_embeddings(speakers, 6, 100, seed=number, world=seed, separation=9, tails=8)
        key = fingerprint(data.vectors, by_content=True)
        outputs.keep(f"{name}.ark", key, partial(save_embeddings, data, overwrite=True), logging.DEBUG)
        outputs.keep(f"{name}.utt2spk", key, partial(write_utt2spk, data, overwrite=True), logging.DEBUG)
