"""The main job on synthetic data."""

import logging
import time
from argparse import Namespace

from dskv.api.backend import train
from dskv.cli.measuring import print_comparison, print_json
from dskv.data.simulation import simulate_challenge

logger = logging.getLogger("dskv")


def demo(arguments: Namespace) -> None:
    task = simulate_challenge(arguments.scale, arguments.seed)
    logger.info(
        f"synthetic data: {len(task.dev):,} development vectors, {task.enrolment.models.n_unique():,} models "
        f"of five vectors and {len(task.test):,} tests, in {task.dev.dim} dimensions"
    )
    neighbors, results = round(10_000 * arguments.scale), {}
    for scorer, options in (("cosine", {}), ("snns", {"neighbors": neighbors}), ("plda", {})):
        start = time.perf_counter()
        backend = train(task.dev, "center,whiten,length-norm", scorer, **options)
        results[scorer] = backend.score(task.enroll, task.test, enroll_map=task.enrolment).evaluate(
            cost="ivector2014"
        )
        logger.info(
            "%s: trained, scored and measured in %.1f s", backend.system.scorer, time.perf_counter() - start
        )
    if arguments.json:
        return print_json({name: result.to_dict() for name, result in results.items()})
    print_comparison("Scorer", results)
