"""The training vectors as a step or a scorer sees them: after the transforms that were fitted before it."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

import numpy as np
import polars as pl

from dskv.backend.statistics import Statistics, gather_statistics
from dskv.backend.transforms import Chain, Projection, Rescale, Shift, Transform, apply_chain
from dskv.data.arrays import Rows, SelectedRows, row_runs, spans
from dskv.data.embeddings import Embeddings, checked, naming_faults
from dskv.engine import parallel
from dskv.engine.settings import is_too_large
from dskv.engine.vectors import REDUCTION_ROWS, map_rows
from dskv.engine.workdir import Scratch
from dskv.errors import require_choice
from dskv.io.stores.store import StoredArray

StatisticsLevel = Literal["mean", "covariance", "speakers"]
# Each level holds all that the earlier ones do.
LEVELS: tuple[StatisticsLevel, ...] = get_args(StatisticsLevel)
# The level that each of some steps or scorers will ask for, with its name.
Requests = Sequence[tuple[StatisticsLevel, str]]
# The inverse of a covariance is wild where its degrees of freedom are about as many as its dimensions.
# Between these ratios of the two, a set and its folds differ so much in it that they share no calibration.
UNSTEADY_FREEDOM = (0.7, 1.7)
# There, each dimension's variance is raised by this share of itself.
RIDGE = 0.5


@dataclass
class Ridge:
    """The size of a whole training set, which decides whether a step gets a ridge, there and in every fold.

    `steps` gathers the names of the steps that got one.
    """

    vectors: int
    speakers: int
    steps: set[str] = field(default_factory=set)


class TrainingData:
    """The training vectors after the steps so far. `Step.fit` and `ScorerTrainer.fit` get one.

    Nothing is read until it is asked for. Prefer `statistics`, which come from one distributed pass and
    take little memory however many vectors there are.

    Parameters
    ----------
    embeddings
        The vectors before any step.

    Attributes
    ----------
    ids
        The id of each vector.
    origin
        What messages call the data, such as its file's name.
    is_fold
        Whether some speakers are held out. A step that fits the whole set should then make do with what is
        left, as LDA does by keeping fewer dimensions.
    """

    def __init__(self, embeddings: Embeddings, is_fold: bool = False) -> None:
        self.is_fold = is_fold
        self._ridge: Ridge | None = None
        self.ids = embeddings.ids
        self.origin = embeddings.origin
        self._embeddings = embeddings
        self._chain: Chain = ()
        self._requests: Requests = ()
        self._user = "training"
        self._speakers: np.ndarray | None = None
        # The last pass's statistics, and the affine transforms that they have yet to go through.
        self._statistics: Statistics | None = None
        self._pending: list[Shift | Projection] = []

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def dim(self) -> int:
        """The dimension of the vectors."""
        return dim_after(self._chain, self._embeddings)

    @property
    def has_speakers(self) -> bool:
        """Whether every vector has a speaker label."""
        return self._embeddings.has_speakers and not self._embeddings.metadata["speaker"].has_nulls()

    def statistics(self, level: StatisticsLevel = "speakers") -> Statistics:
        """Return the sums that generative models are fitted from.

        Parameters
        ----------
        level
            "mean" asks for the mean alone, "covariance" adds the covariance, and "speakers" adds each
            speaker's count and mean, for which the vectors need speaker labels.

        Returns
        -------
        Statistics of at least that level.
        """
        require_choice(level, LEVELS, "level of statistics")
        if self._statistics is None or LEVELS.index(level) > _level_of(self._statistics):
            most = max([level, *(each for each, _ in self._requests)], key=LEVELS.index)
            speakers = self.speakers() if most == "speakers" else None
            self._statistics = gather_statistics(self._embeddings, self._chain, speakers, most != "mean")
        else:
            self._statistics = functools.reduce(Statistics.after, self._pending, self._statistics)
        self._pending = []
        return self._statistics

    def speakers(self) -> np.ndarray:
        """Return each vector's speaker, numbered from 0. Vectors with no speaker labels are an error."""
        if self._speakers is None:
            user = next((name for level, name in self._requests if level == "speakers"), self._user)
            self._speakers = self._embeddings.speaker_codes(user.upper())[1]
        return self._speakers

    def vectors(self) -> np.ndarray:
        """Return all of the vectors, in memory, with one row for each."""
        return transformed_vectors(self._embeddings.vectors, self._chain, self.ids, self.origin)


def announce(data: TrainingData, user: str, requests: Requests) -> None:
    """Say who is fitted next, and what it and those after it will ask for, so that one pass serves all."""
    data._user = user
    data._requests = requests


def advance(data: TrainingData, transform: Transform) -> None:
    """Put the data through one more transform. An affine one carries the statistics along, with no pass."""
    data._chain = (*data._chain, transform)
    if isinstance(transform, Shift | Projection):
        data._pending.append(transform)
    else:
        data._statistics = None


def allow_ridge(data: TrainingData, ridge: Ridge) -> None:
    """Let `steady_statistics` add a ridge to this data's covariances."""
    data._ridge = ridge


def steady_statistics(data: TrainingData, level: StatisticsLevel, step: str) -> Statistics:
    """Return the statistics for a step that inverts a covariance, with a ridge if one is allowed and needed.

    At the level "speakers" that is the within-speaker covariance, and otherwise the total one.
    """
    statistics, ridge = data.statistics(level), data._ridge
    if ridge is None:
        return statistics
    freedom = ridge.vectors - (ridge.speakers if level == "speakers" else 1)
    if not UNSTEADY_FREEDOM[0] < freedom / len(statistics.mean) < UNSTEADY_FREEDOM[1]:
        return statistics
    ridge.steps.add(step)
    total = statistics.covariance()
    variances = np.diag(total - statistics.between if level == "speakers" else total)
    return replace(statistics, scatter=(total + np.diag(RIDGE * np.maximum(variances, 0))) * statistics.count)


def may_hold_zeros(data: TrainingData) -> bool:
    """Return whether a vector could be zero. Reading refuses such a vector, and so does a length norm."""
    return bool(data._chain) and not isinstance(data._chain[-1], Rescale)


def background_vectors(data: TrainingData) -> Rows:
    """Return all of the vectors: in memory, or in the work folder if each worker could not hold them."""
    first = _first_row(data._embeddings, data._chain)
    shape = len(data), first.shape[1]
    if not is_too_large(np.broadcast_to(first, shape)):
        return data.vectors()
    scratch = Scratch("background")
    array, task_rows = scratch.writer().create_rows("vector", ("row", "dim"), shape, first.dtype)
    job = parallel.hold((data._chain, array))
    with naming_faults(data.ids, data.origin):
        map_rows(
            _write_rows, data._embeddings.vectors, spans(len(data), task_rows), (job,), label="transform"
        )
    scratch.keep(owner=array)
    return array


def transformed_vectors(vectors: Rows, chain: Chain, ids: pl.Series, origin: str) -> np.ndarray:
    """Return the vectors after the chain, in memory. `ids` and `origin` name a vector that it refuses."""
    runs, order = spans(len(ids), REDUCTION_ROWS), None
    if isinstance(vectors, SelectedRows) and not isinstance(vectors.source, np.ndarray):
        # A few scattered rows may take reading a whole file, so each task takes those of one part of it.
        order = np.argsort(vectors.rows, kind="stable")
        vectors, ids = SelectedRows(vectors.source, vectors.rows[order]), ids.gather(order)
        starts = np.searchsorted(vectors.rows, [run.start for run in row_runs(vectors.source)])
        cuts = np.unique([*starts, *(run.start for run in runs), len(ids)]).tolist()
        runs = [slice(*pair) for pair in itertools.pairwise(cuts)]
    with naming_faults(ids, origin):
        # Without steps, a cluster would only send the vectors back.
        held = parallel.hold(chain) if chain else chain
        parts = map_rows(_transform, vectors, runs, (held,), label="transform", here=not chain)
    result = np.empty((len(ids), parts[0].shape[1]), parts[0].dtype)
    for run in reversed(runs):  # Each part is freed as soon as it is copied.
        result[run if order is None else order[run]] = parts.pop()
    return result


def dim_after(chain: Chain, embeddings: Embeddings) -> int:
    """Return the dimension of the vectors after the chain. Any kind of transform may change it."""
    return _first_row(embeddings, chain).shape[1]


def _level_of(statistics: Statistics) -> int:
    if statistics.speaker_means is not None:
        return LEVELS.index("speakers")
    return LEVELS.index("mean" if statistics.scatter is None else "covariance")


def _first_row(embeddings: Embeddings, chain: Chain) -> np.ndarray:
    with naming_faults(embeddings.ids, embeddings.origin):
        return apply_chain(chain, checked(embeddings.vectors[:1]))


def _transform(vectors: np.ndarray, run: slice, chain: Chain) -> np.ndarray:
    return apply_chain(chain, vectors)


def _write_rows(vectors: np.ndarray, run: slice, job: tuple[Chain, StoredArray]) -> None:
    chain, array = job
    array[run] = apply_chain(chain, vectors)
