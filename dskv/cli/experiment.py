"""The command that runs an experiment file."""

import logging
from argparse import Namespace

from dskv import experiment
from dskv.cli.measuring import print_json

logger = logging.getLogger("dskv")


def run(arguments: Namespace) -> None:
    show(experiment.run(arguments.file, output=arguments.output, overwrite=arguments.overwrite), arguments)


def show(outcome: experiment.Outcome, arguments: Namespace) -> None:
    if not outcome.done:
        logger.info("nothing has changed since the last run")
    print_json(outcome.to_dict()) if arguments.json else print(outcome)
