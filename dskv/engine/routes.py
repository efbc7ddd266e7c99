"""The planner: how a job will get its scores, decided from shapes and sizes alone.

A source of scores asks `choose_route` and follows the answer, and a dry run prints the same answer. No route
changes a score; each only saves time or memory on one kind of job.

- A *grid* is scored tile by tile, and a *list* is sorted into the rectangles of its grid.
- A list that covers much of its grid is *looked up* in the whole grid, which is quicker than sorting it.
- A job is *thin* when a few vectors meet very many. Each of the many is scored as soon as it is prepared,
  because its row of scores takes less memory than it does.
- A side of a grid that is too large for the workers' memory is *spilled* to the work folder.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from dskv.engine.settings import active_client, setting, total_threads
from dskv.engine.tiles import SMALLEST_BLOCK

# The two sides, as indices into a shape.
MODELS, TESTS = 0, 1
# A list that covers one part in this many of its grid is looked up.
FULL_LIST = 8
RESIDENT_BYTES_A_THREAD = 64 << 20
# Against fewer vectors than this, writing and reading a side would take longer than scoring it.
WORTH_SPILLING_FOR = 8192
# Threads share one copy, and a search would take twice as long to read so small a side again and again.
LEAST_SPILLED_BYTES = 512 << 20
SCORE_BYTES = 4
# A trial of vectors of this size has a cost of 1. Smaller vectors make it no cheaper to count or to store.
USUAL_VECTOR_BYTES = 1024
COSTLY_PAIR = 100

Origin = Literal["embeddings", "audio", "a store", "memory", "several systems"]


@dataclass(frozen=True)
class VectorSizes:
    """What the planner must know about scores that are computed from embeddings.

    Attributes
    ----------
    input_bytes, prepared_bytes
        The size of one vector before and after the scorer prepares it.
    shared_bytes
        The size of what every worker holds whole, such as a background or a cohort.
    is_one_set
        Whether the same prepared vectors serve as models and as tests.
    are_models_groups
        Whether a model keeps all of its enrolment vectors, and averages their scores.
    are_pairs_costly
        Whether a trial takes more than one product.
    """

    input_bytes: int
    prepared_bytes: int
    shared_bytes: int = 0
    is_one_set: bool = False
    are_models_groups: bool = False
    are_pairs_costly: bool = False


@dataclass(frozen=True)
class Route:
    """How a job gets its scores. Its text is what a dry run prints.

    Attributes
    ----------
    origin
        Where the scores come from.
    shape
        The numbers of models and tests that the job works on.
    listed
        The number of trials in a list, or None for a grid.
    is_looked_up
        Whether a list's scores are taken from the whole grid.
    vectors
        The sizes of the embeddings, if there are any.
    many
        In a thin job, the side that has the many vectors: `MODELS` or `TESTS`.
    side_bytes
        The size of each prepared side. A single set counts as the tests.
    spilled
        Whether each side waits in the work folder.
    is_reordered
        Whether a grid is first copied to the work folder, in another system's order.
    parts
        The routes of the systems that are combined.
    """

    origin: Origin
    shape: tuple[int, int]
    listed: int | None = None
    is_looked_up: bool = False
    vectors: VectorSizes | None = None
    many: int | None = None
    side_bytes: tuple[int, int] = (0, 0)
    spilled: tuple[bool, bool] = (False, False)
    is_reordered: bool = False
    parts: tuple["Route", ...] = ()

    @property
    def cost(self) -> float:
        """About the work of a trial, as a `Matrix` has it. It depends on the data alone, not on the route."""
        if self.vectors is None:
            return max(1, sum(part.cost for part in self.parts))
        products = COSTLY_PAIR if self.vectors.are_pairs_costly else 1
        return products * max(1, self.vectors.prepared_bytes / USUAL_VECTOR_BYTES)

    @property
    def spilled_bytes(self) -> int:
        """The size of the sides that wait in the work folder."""
        return sum(size for size, is_spilled in zip(self.side_bytes, self.spilled, strict=True) if is_spilled)

    @property
    def work_folder_bytes(self) -> int:
        """The room that this route and its parts need in the work folder."""
        size = self.spilled_bytes + sum(part.work_folder_bytes for part in self.parts)
        if self.is_reordered:
            size += 2 * SCORE_BYTES * math.prod(self.shape)  # The copy is made in two passes.
        return size

    def __str__(self) -> str:
        layout = "grid" if self.listed is None else "list"
        if self.many is not None:
            layout = f"thin {layout}"
        steps = [f"{layout} from {self.origin}"]
        if self.is_looked_up:
            steps.append("looked up in the whole grid")
        if self.is_reordered:
            steps.append("reordered in the work folder")
        if any(self.spilled):
            steps.append(f"with the {self._spilled_sides()} spilled to the work folder")
        text = ", ".join(steps)
        return f"{text} ({'; '.join(map(str, self.parts))})" if self.parts else text

    def _spilled_sides(self) -> str:
        if all(self.spilled) or (self.vectors is not None and self.vectors.is_one_set):
            return "vectors"
        return "models" if self.spilled[MODELS] else "tests"


def choose_route(
    origin: Origin, shape: tuple[int, int], listed: int | None = None, vectors: VectorSizes | None = None
) -> Route:
    """Return the route for the grid of `shape`, or for `listed` trials in it.

    The answer depends on this thread's cluster, whose size says how much fits in memory.
    """
    route = Route(origin, shape, vectors=vectors)
    if listed is not None:
        route = through_prepared(route, listed)
    if vectors is None:
        return route

    many = _side_of_many(shape, vectors, is_list=listed is not None)
    sizes = [length * vectors.prepared_bytes for length in shape]
    if vectors.is_one_set:
        sizes[MODELS] = 0
    if many is not None:
        sizes[many] = SCORE_BYTES * math.prod(shape)
    # A list uses each block once, so only a grid gains by keeping blocks on disk.
    is_grid = listed is None
    spilled = (
        is_grid and not vectors.are_models_groups and _should_spill(sizes[MODELS], shape[TESTS]),
        is_grid and _should_spill(sizes[TESTS], shape[MODELS]),
    )
    return replace(route, many=many, side_bytes=(sizes[MODELS], sizes[TESTS]), spilled=spilled)


def through_prepared(grid: Route, listed: int) -> Route:
    """Return the route for `listed` trials of a grid whose sides are as the route `grid` left them."""
    has_tiles = grid.origin in ("embeddings", "a store")
    return replace(
        grid, listed=listed, is_looked_up=has_tiles and math.prod(grid.shape) <= FULL_LIST * listed
    )


def combined(parts: Sequence[Route], shape: tuple[int, int], listed: int | None) -> Route:
    """Return the route of scores that are made from those of other systems."""
    if len(parts) == 1:
        return parts[0]
    return Route("several systems", shape, listed, parts=tuple(parts))


def _side_of_many(shape: tuple[int, int], vectors: VectorSizes, is_list: bool) -> int | None:
    # Pairs that a list leaves out are scored too, which is cheap only where a pair is one product.
    if vectors.is_one_set or (is_list and (vectors.are_models_groups or vectors.are_pairs_costly)):
        return None
    many = TESTS if shape[TESTS] > shape[MODELS] else MODELS
    if many == MODELS and vectors.are_models_groups:
        return None
    # The few must fit in one block, and a row of scores must be at most half the size of a vector.
    most_few = min(SMALLEST_BLOCK, vectors.prepared_bytes // (2 * SCORE_BYTES))
    is_thin = min(shape) <= most_few < max(shape) and max(shape) * vectors.prepared_bytes > _resident_bytes()
    return many if is_thin else None


def _resident_bytes() -> int:
    """How much of one side's prepared vectors the workers keep in memory, between them."""
    return setting("resident_bytes_a_thread", RESIDENT_BYTES_A_THREAD) * max(2, total_threads())


def _should_spill(size: int, other_side: int) -> bool:
    """Whether a side of `size` bytes waits in the work folder, when it meets `other_side` vectors."""
    if size <= _resident_bytes():
        return False
    if setting("resident_bytes_a_thread") is not None or active_client():
        return True
    if other_side >= WORTH_SPILLING_FOR and size > LEAST_SPILLED_BYTES:
        return True
    from distributed.system import MEMORY_LIMIT

    return size > MEMORY_LIMIT / 4
