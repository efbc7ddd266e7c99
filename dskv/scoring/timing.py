"""How long a job will take, from running the job itself on larger and larger samples of its trials.

A time is an array of two numbers: core-seconds, and seconds on the clock. No speed is written down here, so
the estimate follows the machine, the scorer, the share of targets and the format of the output.
"""

import logging
import math
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePath
from typing import cast

import numpy as np

from dskv.data.key import TARGET
from dskv.data.trials import TrialGrid, TrialList
from dskv.engine import outputs
from dskv.engine.lists import listed_scores
from dskv.engine.settings import active_client, thread_count
from dskv.engine.tiles import SMALLEST_BLOCK, TILE_SHAPE, Kernel, Matrix
from dskv.errors import InputError, current_front_end
from dskv.io.files import suffix
from dskv.io.locations import PathLike
from dskv.io.output.atomic import written_outputs
from dskv.io.stores.store import names_store
from dskv.scopes import scope
from dskv.scoring.planning import Plan, plan_space
from dskv.scoring.saving import UNWRITTEN_SUFFIXES, save_scores
from dskv.scoring.scored_trials import ScoredGrid, ScoredList, ScoredTrials
from dskv.scoring.search import search
from dskv.scoring.sources import GivenGrid, ListedSource, ScoreInfo, Source, StoredGrid, shape_of

# Samples grow until one takes this many core-seconds, and so many times as long as the one before it.
ENOUGH_SECONDS, ENOUGH_GROWTH = 0.3, 1.5
# They stop growing in any case once a step has taken this many seconds, with the making of its sample.
LONGEST_STEP = 1.5
# The first samples. A smaller grid than this would be counted and searched in other ways than a large one.
FIRST_VECTORS, FIRST_LISTED, FIRST_CELLS, FIRST_PRINTED = 256, 1 << 15, 1 << 23, 1 << 17
LONGEST_FIRST_SIDE, LONGEST_LOOKED_UP = 1 << 14, 1 << 12
# A sample of a side is this many runs, from all over it, so that it has the whole set's share of targets.
RUNS_A_SIDE = 256
# However noisy two times are, at least this share of the second is taken to grow with the trials.
LEAST_GROWING = 0.3
# Samples are too small to fill more threads than this.
MOST_THREADS = 4
# A longer first run has compiled its kernels, and the job will only have to load them.
MOST_LOADING_SECONDS = 1.5
# Scores that stand in for real ones are unit normal, and those of targets this much higher.
SEPARATION = 4
logger = logging.getLogger("dskv")

Job = Callable[[ScoredTrials], object]


@dataclass(frozen=True)
class _Sample:
    """Some work, and its `size`. Any part of it that does not grow with that size grows with `width`."""

    run: Callable[[], object]
    size: float
    width: float = 1


def plan_space_and_time(scores: ScoredTrials, output: PathLike | None, k: int | None, evaluate: Job) -> Plan:
    """Return the plan that `plan_space` does, with its time. `evaluate` measures some scores."""
    from dask.system import CPU_COUNT

    plan = plan_space(scores, output, k)
    threads = plan.threads if active_client() else min(plan.threads, CPU_COUNT)
    with _rehearsing() as folder:
        job: Job = partial(_evaluate, evaluate=evaluate)
        if k is not None:
            job = partial(_search, k=k)
        elif output is not None:
            name = "scores.txt" if suffix(output) in UNWRITTEN_SUFFIXES else PurePath(str(output)).name
            job = partial(save_scores, path=folder / name, format=None, overwrite=True)
        timer = _Timer(scores, threads, plan.tasks)
        total = timer.whole_job(job, is_printed=output is not None and not names_store(output))
    if current_front_end().kind != "python":  # The command will start a new process.
        total += min(timer.loading_seconds, MOST_LOADING_SECONDS)
    return replace(plan, core_seconds=float(total[0]), seconds=float(total[1]))


class _Timer:
    """Times the steps of one job. `loading_seconds` is how much longer they took the first time."""

    def __init__(self, scores: ScoredTrials, threads: int, tasks: int) -> None:
        self.scores, self.threads, self.tasks = scores, threads, tasks
        self.loading_seconds = 0.0

    def whole_job(self, job: Job, is_printed: bool) -> np.ndarray:
        """The time to score the trials in each system, and to do the `job` with them once."""
        trials = self.scores.trials
        systems = [source for source in self.scores.source.with_parts() if not source.parts]
        times = []
        if isinstance(trials, TrialList):
            times.append(self._scaled_up(_list_samples(trials, job), len(trials)))
        for source in systems:
            if source.embeddings is not None:
                times.append(self._preparing(source))
            elif isinstance(source, StoredGrid):
                times.append(self._reading(source))
            if isinstance(trials, TrialGrid):
                times.append(self._grid_pass(source, job, is_printed))
                job, is_printed = _visit, False
        return np.sum(times, axis=0)

    def _preparing(self, source: Source) -> np.ndarray:
        """The time to prepare a system's vectors and, for a list, to score its trials."""
        trials = self.scores.trials
        route = source.route(trials)
        last: list[Matrix] = []

        def prepare(share: float) -> None:
            # Consecutive vectors, which a file gives as quickly as it will give all.
            rows, columns = (np.arange(math.ceil(share * length)) for length in shape_of(source.trials))
            last[:] = [source.sampled(rows, columns).matrix()]

        longest = max(shape_of(source.trials))
        whole = min(1, sum(route.shape) / sum(shape_of(source.trials)))
        shares = _growing(FIRST_VECTORS / longest, whole, 4)
        seconds = self._scaled_up((_Sample(partial(prepare, share), share) for share in shares), whole)
        seconds = self._spread(seconds, math.ceil(longest / SMALLEST_BLOCK))
        if isinstance(trials, TrialGrid):
            return seconds

        if route.is_looked_up and max(last[0].shape) > LONGEST_LOOKED_UP:  # Its grid is held whole.
            prepare(LONGEST_LOOKED_UP / longest)
        (matrix,) = last
        # The sample must be as dense as the list, since that decides how its trials are scored.
        density = max(len(trials) / math.prod(route.shape), 1 / 64)
        count = min(len(trials), math.ceil(density * math.prod(matrix.shape)))
        rows, columns = trials.rows[:count] % matrix.shape[0], trials.columns[:count] % matrix.shape[1]
        sizes = [count] if route.is_looked_up else map(math.ceil, _growing(count / 16, count, 4))
        samples = (_Sample(partial(listed_scores, matrix, rows[:n], columns[:n], route), n) for n in sizes)
        return seconds + self._scaled_up(samples, len(trials))

    def _reading(self, source: StoredGrid) -> np.ndarray:
        """The time to read a store's scores once."""
        height, width = source.array.shape
        rows, columns = range(min(height, TILE_SHAPE[0])), range(max(0, width - TILE_SHAPE[1]), width)
        kernel = cast(Kernel, source.matrix().kernel)  # On threads, it is the kernel itself.
        sample = _Sample(partial(kernel.dense, rows, columns), len(rows) * len(columns))
        return self._spread(self._scaled_up(iter([sample]), _cells(source.trials)), self.tasks)

    def _grid_pass(self, source: Source, job: Job, is_printed: bool) -> np.ndarray:
        """The time of the job on a grid whose vectors are prepared."""
        grid = source.trials
        assert isinstance(grid, TrialGrid)
        shape = shape_of(grid)

        def sample(share: float) -> _Sample:
            rows, columns = (_spread_out(length, share) for length in shape)
            part = (
                _stand_in(grid, rows, columns) if source.embeddings is None else source.sampled(rows, columns)
            )
            part.matrix()
            scores = ScoredTrials.of(part)
            return _Sample(partial(job, scores), len(scores.trials), min(len(rows), len(columns)))

        cells = (FIRST_PRINTED if is_printed else FIRST_CELLS) / source.route(grid).cost
        first = min(math.sqrt(cells / _cells(grid)), LONGEST_FIRST_SIDE / max(shape))
        with scope(whole_class_sizes=grid.class_sizes() if grid.has_key else None):
            seconds = self._scaled_up(map(sample, _growing(first, 1, 2)), _cells(grid), min(shape))
        return seconds if is_printed else self._spread(seconds, self.tasks)

    def _spread(self, seconds: np.ndarray, tasks: int) -> np.ndarray:
        """The time of work that so many tasks share. A sample may have had fewer threads, or fewer tasks."""
        return np.array([seconds[0], seconds[0] / min(self.threads, max(tasks, 1))])

    def _scaled_up(self, samples: Iterator[_Sample], size: float, width: float = 1) -> np.ndarray:
        """The time of the whole work, from the last two of as many samples as it takes."""
        sample = next(samples)
        cold, seconds = _timed(sample.run), _timed(sample.run)
        self.loading_seconds += max(cold[1] - seconds[1], 0)
        growing = seconds
        started = time.process_time()
        for larger in samples:
            before, earlier, sample = seconds, sample, larger
            seconds = _timed(sample.run)
            widened = sample.width / earlier.width
            smaller_share = widened * earlier.size / sample.size
            growing = (seconds - widened * before) / (1 - smaller_share) if smaller_share < 1 else seconds
            is_enough = seconds[0] > max(ENOUGH_SECONDS, ENOUGH_GROWTH * before[0])
            if is_enough or time.process_time() - started > LONGEST_STEP:
                break
            started = time.process_time()
        growing = np.clip(growing, LEAST_GROWING * seconds, seconds)
        return growing * size / sample.size + (seconds - growing) * width / sample.width


def _timed(run: Callable[[], object]) -> np.ndarray:
    start = np.array([time.process_time(), time.perf_counter()])
    run()
    return np.array([time.process_time(), time.perf_counter()]) - start


def _growing(first: float, last: float, factor: float) -> Iterator[float]:
    """Sizes that grow by `factor` from about `first`, and end at `last`."""
    steps = max(0, round(math.log(last / first, factor)))
    return (last / factor**step for step in range(steps, -1, -1))


def _cells(grid: TrialGrid | TrialList) -> int:
    """A grid's trials, with those that a pair rule leaves out: most of them are scored all the same."""
    return len(replace(grid, rule=None)) if isinstance(grid, TrialGrid) else len(grid)


def _spread_out(length: int, share: float) -> np.ndarray:
    """About this share of a side's places, in evenly spaced runs."""
    run = math.ceil(share * length / RUNS_A_SIDE)
    if run * RUNS_A_SIDE >= length:
        return np.arange(length)
    return (np.arange(RUNS_A_SIDE)[:, None] * length // RUNS_A_SIDE + np.arange(run)).ravel()


def _list_samples(trials: TrialList, job: Job) -> Iterator[_Sample]:
    for count in _growing(FIRST_LISTED, len(trials), 4):
        part = trials.take(slice(None, None, round(len(trials) / count))).without_unused_ids()
        values = _random_scores(len(part), False if part.classes is None else part.classes == TARGET)
        source = ListedSource(values, part, ScoreInfo(trials.origin))
        yield _Sample(partial(job, ScoredList(source, part, values)), len(part))


def _stand_in(grid: TrialGrid, rows: np.ndarray, columns: np.ndarray) -> GivenGrid:
    """Random scores on part of a grid, for a source whose own would take too long to sample."""
    part = TrialGrid(grid.models.gather(rows), grid.segments.gather(columns), grid.triangle)
    is_target: np.ndarray | bool = False
    if grid.has_key:
        assert grid.model_speakers is not None and grid.segment_speakers is not None
        part = part.with_speakers(grid.model_speakers.gather(rows), grid.segment_speakers.gather(columns))
        key = part.key()
        is_target = key.row_speakers[:, None] == key.column_speakers
    info = ScoreInfo(grid.origin, is_symmetric=True)
    return GivenGrid(_random_scores((len(rows), len(columns)), is_target), part, info)


def _random_scores(shape: int | tuple[int, int], is_target: np.ndarray | bool) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32) + np.float32(SEPARATION) * is_target


def _evaluate(scores: ScoredTrials, evaluate: Job) -> None:
    try:
        evaluate(scores)
    except InputError:  # There is no key yet, or the sample has no targets.
        _visit(scores)


def _visit(scores: ScoredTrials) -> None:
    if isinstance(scores, ScoredGrid):
        outputs.visit_matrix(scores.matrix(), scores.trials.triangle)


def _search(scores: ScoredTrials, k: int) -> None:
    search(scores, min(k, len(scores.trials.models) - scores.trials.triangle))


@contextmanager
def _rehearsing() -> Iterator[Path]:
    """Run on this machine's threads, with nothing said or saved. Yield a folder for outputs."""
    thread = threading.get_ident()

    def is_from_elsewhere(record: logging.LogRecord) -> bool:
        return record.thread != thread

    threads = min(thread_count(), MOST_THREADS)
    logger.addFilter(is_from_elsewhere)
    outer = written_outputs.set(None)
    try:
        with (
            scope(threads=threads, work_dir=None, client=None, progress=False),
            tempfile.TemporaryDirectory(prefix="dskv-plan-") as folder,
        ):
            yield Path(folder)
    finally:
        written_outputs.reset(outer)
        logger.removeFilter(is_from_elsewhere)
