"""What a job will take, estimated before it starts from the route that its source has chosen."""

import math
from dataclasses import asdict, dataclass, replace

from dskv.data.key import TARGET
from dskv.data.trials import TrialGrid, Trials
from dskv.engine import outputs, tiles
from dskv.engine.routes import Route
from dskv.engine.settings import active_client, thread_count, total_threads
from dskv.engine.workdir import WorkDir
from dskv.errors import InputError, current_front_end, option
from dskv.io.locations import PathLike
from dskv.io.output.atomic import check_space
from dskv.io.stores.store import names_store
from dskv.metrics import counting
from dskv.scoring.scored_trials import ScoredTrials
from dskv.scoring.search import task_aspect

PROCESS_BYTES, THREAD_BYTES = 300e6, 15e6
# A listed trial's indices, score and sorting.
TRIAL_BYTES = 45
# A target whose score is kept, with its counts in each task, and a trial of the counter's sample.
TARGET_BYTES, TARGET_BYTES_A_THREAD, SAMPLED_BYTES = 60, 6, 30
# An abridged curve keeps about this share of very many targets.
KEPT_SHARE = 0.1
# A trial of the band that is on its way to a file of text or a table.
PRINTED_BYTES = 30
# A match's sorting key, score and model.
MATCH_BYTES = 16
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
    client = active_client()
    route = scores.source.route(trials)
    threads = thread_count() if client is None else max(client.nthreads().values(), default=1)

    memory = PROCESS_BYTES + threads * THREAD_BYTES + _vector_memory(route, threads)
    if client is None and route.listed is not None:  # A list stays in the caller's process.
        memory += TRIAL_BYTES * len(trials)
    if k is not None:
        memory += MATCH_BYTES * min(k, len(trials.models)) * len(trials.segments)
    elif output is not None:
        memory += 0 if names_store(output) else PRINTED_BYTES * min(len(trials), outputs.BAND_TRIALS)
    elif trials.has_key:
        memory += _counting_memory(trials.class_sizes(), threads, is_grid=route.listed is None)

    is_search = k is not None and route.listed is None
    aspect = task_aspect(min(k, len(trials.models)), trials.triangle) if k and is_search else 1
    height, width = outputs.chunk_shape(route.shape)
    tile_count = math.ceil(route.shape[0] / height) * math.ceil(route.shape[1] / width)
    return Plan(
        trials=len(trials),
        tiles=math.ceil(tile_count / 2) if trials.triangle else tile_count,
        tasks=len(tiles.task_rectangles(route.shape, aspect, trials.triangle, route.cost)),
        threads=total_threads(),
        memory_per_worker=round(memory),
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


def _counting_memory(class_sizes: tuple[int, ...], threads: int, is_grid: bool) -> float:
    """The bytes that counting the errors takes."""
    targets = class_sizes[TARGET]
    a_target = TARGET_BYTES + threads * TARGET_BYTES_A_THREAD
    if is_grid and counting.is_abridged(class_sizes):
        kept = targets if targets <= counting.FEW_TARGETS else min(KEPT_SHARE * targets, counting.MOST_KEPT)
        sampled = min(sum(class_sizes) / counting.TRIALS_A_SAMPLED, counting.LARGEST_SAMPLE)
        return a_target * kept + SAMPLED_BYTES * sampled
    is_sorted = sum(class_sizes) - targets <= counting.FEW_FOR_EACH_TARGET * targets
    return (a_target if is_grid and not is_sorted else TARGET_BYTES) * targets


def _vector_memory(route: Route, threads: int) -> float:
    """The bytes of vectors that a worker with so many threads holds."""
    if route.parts:
        of_parts = [_vector_memory(part, threads) for part in route.parts]
        # The systems of a grid are prepared together, and those of a list one after another.
        return sum(of_parts) if route.listed is None else max(of_parts)
    vectors = route.vectors
    if vectors is None:
        return 0
    resident = (sum(route.side_bytes) - route.spilled_bytes) * threads / total_threads()
    a_task = tiles.block_spans(max(route.shape))[0].stop * vectors.input_bytes
    if any(route.spilled):
        loaded = sum(span.stop for span in tiles.regions(route.shape)[0])
        a_task += 2 * loaded * vectors.prepared_bytes
    return vectors.shared_bytes + resident + threads * a_task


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
