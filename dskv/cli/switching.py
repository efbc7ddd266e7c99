"""The command that switches between systems."""

from typing import Annotated

from dskv.cli.common import Printing, ScoreOutput, logger
from dskv.cli.outputs import check_outputs
from dskv.cli.scoring import SIDES, Planning
from dskv.cli.signatures import Keywords, KeywordsOf
from dskv.combining import switching
from dskv.combining.streams import score_streams
from dskv.inputs.types import OutputPath
from dskv.options import parameters_of
from dskv.scoring.scores import source_of


def switch(
    scoring: Annotated[Keywords, KeywordsOf(score_streams, positional=SIDES)],
    choosing: Annotated[Keywords, KeywordsOf(switching.switch, without=("systems",))],
    *,
    choices: OutputPath | None = None,
    destination: ScoreOutput,
    planning: Planning,
) -> None:
    """Run `dskv switch`.

    enroll, test, `model`, `train` and `cohort` take one path for each system, with commas between them.

    Parameters
    ----------
    choices
        Where to write the system that each model takes, with its summed similarity in every system. By
        default it is the output's name with .choices.tsv.
    """
    if choices is None:
        choices = switching.choices_beside(destination.output)
        inputs = {name: each.option.reads for name, each in parameters_of(score_streams).items()}
        values = scoring | {"choices": choices, "overwrite": destination.overwrite}
        check_outputs(values, {name: kind for name, kind in inputs.items() if kind}, ["choices"])
    scores = switching.switch(score_streams(**scoring), **choosing)
    if planning.dry_run:
        planning.show_plan(scores, Printing(), destination.output)
        return
    scores.save_with_choices(
        destination.output, choices, format=destination.output_format, overwrite=destination.overwrite
    )
    logger.info("wrote %s scores to %s", f"{len(scores):,}", destination.output)
    logger.info("wrote %s: %s", choices, source_of(scores).info.system["switching"])
