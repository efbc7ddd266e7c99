"""Commands that run whole experiments."""

from argparse import Namespace

from dskv import experiment
from dskv.cli.common import logger, show
from dskv.experiment.demo import run_demo


def run(arguments: Namespace) -> None:
    _show(experiment.run(arguments.file, output=arguments.output, overwrite=arguments.overwrite), arguments)


def demo(arguments: Namespace) -> None:
    _show(run_demo(arguments.output, arguments.scale, arguments.seed, arguments.overwrite), arguments)


def _show(outcome: experiment.Outcome, arguments: Namespace) -> None:
    if not outcome.done:
        logger.info("nothing has changed since the last run")
    show(outcome, arguments)
