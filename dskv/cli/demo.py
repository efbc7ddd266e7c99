"""The main job on synthetic data."""

from argparse import Namespace

from dskv.cli.experiment import show
from dskv.experiment.demo import run_demo


def demo(arguments: Namespace) -> None:
    show(run_demo(arguments.output, arguments.scale, arguments.seed, arguments.overwrite), arguments)
