"""What a job will take, estimated before it starts from the route that its source has chosen."""

import math
from dataclasses import asdict, dataclass, replace

from dskv.data.key import TARGET
from dskv.data.trials import TrialGrid, Trials
from dskv.engine import outputs, tiles
from dskv.engine.routes import SCORE_BYTES, Route
from dskv.engine.settings import active_client, thread_count, total_threads
from dskv.engine.workdir import WorkDir
from dskv.errors import InputError, current_front_end, option
from dskv.io.locations import PathLike
from dskv.io.output.atomic import check_space
from dskv.io.stores.store import names_store
from dskv.metrics import counting
from dskv.scoring.scored_trials import ScoredTrials
from dskv.scoring.search import task_aspect

PROCESS_BYTES = 300e6
# What a thread holds for its tiles, and for its products with a background or a cohort.
TILE_BYTES, REFERENCE_BYTES = 12e6, 12e6
# A thread holds this many copies of the vectors that it prepares, which are a block or so many.
PREPARING_COPIES, MOST_PREPARED_AT_ONCE = 2.5, 1 << 14
# Storing a piece of a grid takes this many copies of it.
STORING_COPIES = 3
# A listed trial's indices, score and sorting.
TRIAL_BYTES = 45
# A target whose score is kept, with its counts in each task, and a trial of the counter's sample.
TARGET_BYTES, TARGET_BYTES_A_THREAD, SAMPLED_BYTES = 60, 4, 30
# An abridged curve keeps about this share of very many targets.
KEPT_SHARE = 0.1
# A trial of the band that is on its way to a file of text or a table.
PRINTED_BYTES = 30
# A match's sorting key, and its row in the table of results.
MATCH_BYTES = 80
# Below this many bytes, it is not worth importing `distributed` to ask for the memory limit.
SURELY_FITS = 2e9


@dataclass(frozen=True)
class Plan:
    """How a job will run, and estimates of what it will take. Print it for a table.

    Attributes
    ----------
    trials
        The number of trials.
    tiles, tasks
        The number of tiles in the grid, and of the tasks that share them. A list may need fewer.
    threads
        How many tasks can run at once.
    memory_per_worker, work_folder_bytes, output_bytes
        The memory that each worker needs, and the disk space for the work folder and the output, in bytes.
    core_seconds, seconds
        The time on one core, and on as many idle cores as there are `threads` or as this machine has. It
        comes from running samples of the job here.
    route
        How the scores will be found, such as "thin grid from embeddings".

    Examples
    --------
    >>> import dskv
    >>> plan = dskv.Backend().score(dskv.simulate(10, 4, 8)).plan()
    >>> plan.route, plan.trials
    ('grid from embeddings', 780)
    """

    trials: int
    tiles: int
    tasks: int
    threads: int
    memory_per_worker: int
    work_folder_bytes: int
    output_bytes: int
    core_seconds: float | None = None
    seconds: float | None = None
    route: str = ""

    def to_dict(self) -> dict[str, int | float | str | None]:
        """Return the attributes by name, as the commands print them in JSON."""
        return asdict(self)

    def __repr__(self) -> str:
        rows = {
            "Route": self.route,
            "Trials": f"{self.trials:,}",
            "Tiles": f"{self.tiles:,} in {self.tasks:,} tasks",
            "Memory per worker": f"about {self.memory_per_worker / 1e9:,.2f} GB",
            "Work folder": f"about {self.work_folder_bytes / 1e9:,.2f} GB",
            "Output": f"about {self.output_bytes / 1e9:,.2f} GB",
        }
        if self.seconds is not None:
            rows["Time"] = (
                f"about {self.seconds:,.1f} s on {self.threads} threads "
                f"({self.core_seconds:,.1f} core-seconds)"
            )
        return "\n".join(f"{name:<19}{value}" for name, value in rows.items())


def plan_space(scores: ScoredTrials, output: PathLike | None = None, k: int | None = None) -> Plan:
    """Return the plan, without its time, to search for `k` models, to write `output`, or else to evaluate."""
    trials = scores.trials
    route = scores.source.route(trials)
    is_search = k is not None and route.listed is None
    aspect = task_aspect(min(k, len(trials.models)), trials.triangle) if k and is_search else 1
    height, width = outputs.chunk_shape(route.shape)
    tile_count = math.ceil(route.shape[0] / height) * math.ceil(route.shape[1] / width)
    return Plan(
        trials=len(trials),
        tiles=math.ceil(tile_count / 2) if trials.triangle else tile_count,
        tasks=len(tiles.task_rectangles(route.shape, aspect, trials.triangle, route.cost)),
        threads=total_threads(),
        memory_per_worker=round(_memory(trials, route, output, k)),
        work_folder_bytes=route.work_folder_bytes,
        output_bytes=0 if output is None else round(len(trials) * _bytes_a_trial(trials, output)),
        route=str(route) if k is None else f"search of a {route}",
    )


def require_room(scores: ScoredTrials, output: PathLike | None = None) -> None:
    """Refuse to write `output`, or else to evaluate, if that cannot fit the disk or the memory."""
    plan = plan_space(scores, output)
    if output is not None:
        check_space(
            output, plan.output_bytes, "write elsewhere, or use evaluate or search, which store no scores"
        )
    if plan.work_folder_bytes:
        folder = str(WorkDir.current().path / "prepared-vectors")
        check_space(folder, plan.work_folder_bytes, f"give {option('work_dir')} a larger disk")
    limit = _memory_limit(plan)
    if plan.memory_per_worker > limit:
        estimate = "Scores.plan()" if current_front_end().kind == "python" else option("dry_run")
        raise InputError(
            f"this job needs about {plan.memory_per_worker / 1e9:,.1f} GB in each worker, which has "
            f"{limit / 1e9:,.1f} GB: use fewer {option('threads')} or {option('workers')}, or more memory; "
            f"{estimate} shows the estimate"
        )


def _memory(trials: Trials, route: Route, output: PathLike | None, k: int | None) -> float:
    """The bytes that a worker needs at its peak."""
    client = active_client()
    threads = thread_count() if client is None else max(client.nthreads().values(), default=1)
    is_grid = route.listed is None
    held = PROCESS_BYTES + _resident_bytes(route, threads)
    a_task = TILE_BYTES + _loaded_bytes(route)
    if client is None and not is_grid:  # A list stays in the caller's process.
        held += TRIAL_BYTES * len(trials)
    if k is not None:
        held += MATCH_BYTES * min(k, len(trials.models)) * len(trials.segments)
    elif output is None:
        if trials.has_key:
            once, in_each_task = _counting_bytes(trials.class_sizes(), is_grid)
            held, a_task = held + once, a_task + in_each_task
    elif not names_store(output):
        held += PRINTED_BYTES * min(len(trials), outputs.BAND_TRIALS)
    elif is_grid:
        piece = outputs.shard_shape(route.shape) or outputs.chunk_shape(route.shape)
        a_task += STORING_COPIES * SCORE_BYTES * math.prod(piece)
    # The vectors are all prepared before the first tile is scored.
    return held + threads * max(a_task, _preparing_bytes(route))


def _counting_bytes(class_sizes: tuple[int, ...], is_grid: bool) -> tuple[float, float]:
    """The bytes that counting the errors takes once, and in each thread."""
    targets = class_sizes[TARGET]
    if is_grid and counting.is_abridged(class_sizes):
        kept = targets if targets <= counting.FEW_TARGETS else min(KEPT_SHARE * targets, counting.MOST_KEPT)
        sampled = counting.sample_size(sum(class_sizes))
        return TARGET_BYTES * kept + SAMPLED_BYTES * sampled, TARGET_BYTES_A_THREAD * kept
    is_sorted = sum(class_sizes) - targets <= counting.FEW_FOR_EACH_TARGET * targets
    return TARGET_BYTES * targets, TARGET_BYTES_A_THREAD * targets if is_grid and not is_sorted else 0


def _resident_bytes(route: Route, threads: int) -> float:
    """The bytes of vectors that a worker with so many threads holds throughout."""
    if route.parts:
        of_parts = [_resident_bytes(part, threads) for part in route.parts]
        # The systems of a grid are prepared together, and those of a list one after another.
        return sum(of_parts) if route.listed is None else max(of_parts)
    if route.vectors is None:
        return 0
    own_share = threads / total_threads()
    return route.vectors.shared_bytes + (sum(route.side_bytes) - route.spilled_bytes) * own_share


def _preparing_bytes(route: Route) -> float:
    """The bytes that a thread takes to prepare vectors."""
    if route.vectors is None:
        return max(map(_preparing_bytes, route.parts), default=0)
    at_once = min(tiles.block_spans(max(route.shape))[0].stop, MOST_PREPARED_AT_ONCE)
    products = REFERENCE_BYTES if route.vectors.shared_bytes else 0
    return PREPARING_COPIES * at_once * route.vectors.input_bytes + products


def _loaded_bytes(route: Route) -> float:
    """The bytes of spilled vectors that a thread holds while it scores."""
    if route.vectors is None or not any(route.spilled):
        return sum(map(_loaded_bytes, route.parts))
    return 2 * sum(span.stop for span in tiles.regions(route.shape)[0]) * route.vectors.prepared_bytes


def _bytes_a_trial(trials: Trials, output: PathLike) -> float:
    if names_store(output):
        if isinstance(trials, TrialGrid):  # The cells that a pair rule leaves out take room too.
            return 4 * len(replace(trials, rule=None)) / len(trials)
        return 8
    if str(output).lower().endswith((".parquet", ".h5", ".hdf5", ".gz", ".bz2")):
        return 5
    return 12 + sum(ids.str.len_bytes().to_numpy().mean() for ids in (trials.models, trials.segments))


def _memory_limit(plan: Plan) -> float:
    client = active_client()
    if client is None and plan.memory_per_worker < SURELY_FITS:
        return math.inf
    from distributed.system import MEMORY_LIMIT  # It knows a container's limit.

    if client is None:
        return MEMORY_LIMIT
    # The workers of a local cluster have no limit of their own, but those with a task share this machine's.
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    busy = min(sum(worker["host"] == "127.0.0.1" for worker in workers), max(plan.tasks, 1))
    limits = (
        worker["memory_limit"] or (MEMORY_LIMIT / busy if worker["host"] == "127.0.0.1" else math.inf)
        for worker in workers
    )
    return min(limits, default=math.inf)
