"""Feature switching (Asha et al., Interspeech 2014).

Each model takes the system in which it is least like the other models, and is scored in that one alone.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal, Protocol, TypeAlias, cast

import numpy as np
import polars as pl

from dskv.backend.backend import Backend
from dskv.backend.backend_scores import BackendScores
from dskv.backend.enrolment import GroupedBlock, expand
from dskv.backend.near_parallel import with_enough_precision
from dskv.backend.parts import BackendParts
from dskv.backend.prepared import Prepared
from dskv.backend.preparing import among_themselves
from dskv.backend.scorers.base import Scorer
from dskv.backend.scorers.cosine import Cosine
from dskv.backend.scorers.euclidean import Euclidean
from dskv.backend.scorers.snns import Snns
from dskv.backend.training_data import dim_after
from dskv.backend.transforms import Projection, Rescale
from dskv.data.ids import locate, resolve
from dskv.data.trials import TrialGrid, TrialList, Trials
from dskv.engine.parallel import added
from dskv.engine.routes import Route, combined
from dskv.engine.tiles import Block, Kernel, Matrix, Tile, run_pass
from dskv.errors import InputError, option
from dskv.io.locations import PathLike, located
from dskv.io.output.atomic import together
from dskv.options import Option, takes_options
from dskv.scoring.joining import Bundle, common_trials, described, joint_matrix
from dskv.scoring.scores import Scores, source_of
from dskv.scoring.sources import NamedScores, ScoreInfo, Source, shape_of
from dskv.scoring.systems import Systems, open_systems

Measure: TypeAlias = Literal["euclidean", "cosine", "snns"]
logger = logging.getLogger("dskv")


class Choices(Protocol):
    """Which system each model takes, by one rule or another."""

    @property
    def models(self) -> pl.Series:
        """The ids of the models."""

    def chosen(self) -> np.ndarray:
        """Return the number of each model's system."""

    def table(self) -> pl.DataFrame:
        """Return each model's choice, with the evidence for it."""


class SwitchedScores(Scores):
    """Switched scores, from `dskv.switch` or `dskv.score_gmm`. They also say which system each model took."""

    @property
    def choices(self) -> pl.DataFrame:
        """A table with each `model`, the system that it took, and the measures by which it chose."""
        source = source_of(self)
        assert isinstance(source, SwitchedSource)
        return source.choices.table()

    def save_with_choices(
        self,
        path: PathLike,
        choices: PathLike | None = None,
        *,
        format: str | None = None,
        overwrite: bool = False,
    ) -> None:
        """Write the scores and the table of choices: both of them, or neither.

        Parameters
        ----------
        path
            Where to write the scores, as for `Scores.save`.
        choices
            Where to write the table. By default it is `path` with the suffix .choices.tsv.
        format
            The layout of the scores, as for `Scores.save`.
        overwrite
            Whether to replace existing files.
        """
        from dskv.io.tables.writing import write_table

        with together():
            write_table(self.choices, choices_beside(path) if choices is None else choices, overwrite)
            self.save(path, format=format, overwrite=overwrite)


def choices_beside(scores_path: PathLike) -> str:
    """Return the default path of the table of choices."""
    return str(located(scores_path).with_suffix(".choices.tsv"))


@takes_options
def switch(
    systems: Systems,
    choose_by: Measure = "euclidean",
    *,
    neighbors: Annotated[int | None, Option(least=1, flags=("--choice-neighbors",), metavar="M")] = None,
    standardise: bool | None = None,
) -> SwitchedScores:
    """Score each model only in the system where it is least like the other models.

    In each system, a model's similarities to all the other models are summed. It takes the system with its
    smallest sum.

    Parameters
    ----------
    systems
        Two or more back ends' `Scores` of the same trials, in a list or in a mapping from names.

        They share one threshold, so each should be normalised or calibrated. dskv warns of one that is
        not. `dskv.score_streams` makes such scores.
    choose_by
        How the similarity of two models is measured, to choose their systems: euclidean (minus their distance
        before any final length norm), cosine, or snns (the neighbours that they share).
    neighbors
        How many neighbours each model has, when choosing by snns. Unless it is given, it is an SNNS scorer's
        own number, or else a quarter of the cohort.
    standardise
        A model takes the system in which its summed similarity to the other models is lowest. This gives each
        system's sums zero mean and unit variance first. By default that is done if the systems differ in
        dimension, or if one would win every model only because of its scale.

    Returns
    -------
    The scores, whose `choices` has each `model`, its `system`, the `margin` by which that won, and its sum in
    every system.

    Examples
    --------
    >>> import dskv
    >>> systems = {}
    >>> for stream, name in enumerate(["mfcc", "mgd"]):
    ...     backend = dskv.Backend().with_norm("t", dskv.simulate(50, 1, 20, seed=1, stream=stream))
    ...     systems[name] = backend.score(dskv.simulate(10, 2, 20, stream=stream))
    >>> dskv.switch(systems).choices.columns
    ['model', 'system', 'margin', 'sum_mfcc', 'sum_mgd']
    """
    if neighbors is not None and choose_by != "snns":
        raise InputError(
            f"a number of neighbours for choosing the systems goes only with {option('choose_by', 'snns')}"
        )
    parts = [NamedScores(name, source_of(each), each.trials) for name, each in open_systems(systems).items()]
    if len(parts) < 2:
        raise InputError("switching needs at least two systems")
    choices = _choose(parts, choose_by, neighbors, standardise)
    for part in parts:
        if not is_on_common_scale(part.source.info):
            logger.warning(
                "%s is neither normalised nor calibrated, but switched scores share one threshold with the "
                "other systems",
                part.name,
            )
    info = ScoreInfo(
        " or ".join(part.name for part in parts),
        all(part.source.info.is_llr for part in parts),
        False,
        {"switching": str(choices), **described(parts)},
    )
    return SwitchedScores(SwitchedSource(parts, choices, info))


def is_on_common_scale(info: ScoreInfo) -> bool:
    """Return whether these scores are normalised or calibrated, so that they can share a threshold."""
    return bool(info.is_llr or info.system.get("normalisation"))


@dataclass(frozen=True)
class _LeastAlike:
    """The system that each model takes. `sums[j, i]` is model i's summed similarity to the rest in j."""

    models: pl.Series
    systems: list[str]
    measure: Measure
    sums: np.ndarray
    standardised: bool

    def criteria(self) -> np.ndarray:
        """Return the values that are compared: the sums, standardised if they should be."""
        if not self.standardised:
            return self.sums
        spread = self.sums.std(axis=1, keepdims=True)
        return (self.sums - self.sums.mean(axis=1, keepdims=True)) / np.where(spread > 0, spread, 1)

    def chosen(self) -> np.ndarray:
        """Return each model's system. A tie goes to the earlier one."""
        return self.criteria().argmin(axis=0)

    def table(self) -> pl.DataFrame:
        """Return a row for each model. `margin` is how far its chosen value lies below the next best."""
        best, second = np.sort(self.criteria(), axis=0)[:2]
        columns = {
            "model": self.models,
            "system": pl.Series(self.systems).gather(self.chosen()),
            "margin": second - best,
        }
        shown = {"sum": self.sums}
        if self.standardised:
            shown["standardised"] = self.criteria()
        for label, values in shown.items():
            columns |= {f"{label}_{name}": row for name, row in zip(self.systems, values, strict=True)}
        return pl.DataFrame(columns)

    def __str__(self) -> str:
        counts = np.bincount(self.chosen(), minlength=len(self.systems))
        taken = ", ".join(f"{count:,} took {name}" for name, count in zip(self.systems, counts, strict=True))
        measure = f"standardised {self.measure}" if self.standardised else self.measure
        return f"by {measure} sums, {taken}"


def _choose(
    parts: Sequence[NamedScores], measure: Measure, neighbors: int | None, standardise: bool | None
) -> _LeastAlike:
    """Sum the similarities in each system. By default they are standardised if they cannot be compared."""
    sources = [_backend_scores(part) for part in parts]
    models = sources[0].models.ids
    sums = []
    dims = set()
    has_raw_units = False
    if len(models) < 2:
        raise InputError("switching compares each model with the others, so it needs at least two")
    for part, source in zip(parts, sources, strict=True):
        own = source.models.ids
        resolve(own, models, part.name, "model", parts[0].name)
        order = resolve(models, own, parts[0].name, "model", part.name)
        backend = _choosing_backend(source.backend, measure, neighbors, part.name)
        sums.append(_similarity_sums(backend, source)[order])
        dims.add(dim_after(backend.chain, source.tests))
        is_projected = any(isinstance(step, Projection) for step in backend.chain)
        has_raw_units |= measure == "euclidean" and not is_projected
    if standardise is None:
        # Distances in an extractor's own units let the system with the largest numbers win every model.
        is_one_sided = len(set(np.argmin(sums, axis=0))) == 1
        standardise = len(dims) > 1 or (has_raw_units and is_one_sided)
    return _LeastAlike(models, [part.name for part in parts], measure, np.array(sums), standardise)


def _backend_scores(part: NamedScores) -> BackendScores:
    """Return the back end and vectors that give these scores, before any calibration or change of sign."""
    source = part.source
    while len(source.parts) == 1:
        source = source.parts[0].source
    if not isinstance(source, BackendScores):
        raise InputError(f"{part.name}: switching needs the models' vectors, so give a back end's scores")
    return source


def _choosing_backend(
    backend: BackendParts, measure: Measure, neighbors: int | None, name: str
) -> BackendParts:
    """Return a back end with the system's steps, whose score is the similarity that makes the choice."""
    chain, scorer = backend.chain, backend.scorer
    chooser: Scorer
    if measure == "euclidean":
        # How far a model lies from the crowd is the evidence, and length norm would erase it.
        while chain and isinstance(chain[-1], Rescale):
            chain = chain[:-1]
        chooser = Euclidean()
    elif measure == "cosine":
        chooser = Cosine()
    elif isinstance(scorer, Snns):
        chooser = replace(scorer, neighbors=scorer.neighbors if neighbors is None else neighbors, sweep=())
    elif backend.normalisation is not None:
        cohort = backend.normalisation.cohort
        chooser = Snns(cohort, max(1, len(cohort) // 4) if neighbors is None else neighbors)
    else:
        raise InputError(
            f"{name}: choosing by SNNS needs a background: use {option('scorer', 'snns')}, "
            f"or normalise against a {option('cohort')}"
        )
    return Backend(backend.dim, chain, chooser, "raw-mean" if backend.enroll_rule == "raw-mean" else "mean")


def _similarity_sums(backend: BackendParts, source: BackendScores) -> np.ndarray:
    models = source.models
    among_models = among_themselves(with_enough_precision(backend, models, source.tests), models)
    neighbors = backend.scorer.neighbors if isinstance(backend.scorer, Snns) else None
    sums = run_pass(among_models, _PairSums(len(models.ids), neighbors), "compare models", triangle=True)
    return sums / (neighbors or 1)


@dataclass(frozen=True)
class _PairSums:
    """Each model's sum of scores with the others. Shared `neighbors` add as whole numbers, to keep ties."""

    length: int
    neighbors: int | None
    merge = staticmethod(added)

    def map(self, tiles: Iterator[Tile]) -> np.ndarray:
        sums = np.zeros(self.length)
        for tile in tiles:
            scores = tile.dense(fill=0.0)
            if self.neighbors is not None:
                scores = np.rint(scores * self.neighbors)
            sums[tile.rows] += scores.sum(axis=1, dtype=np.float64)
            sums[tile.columns] += scores.sum(axis=0, dtype=np.float64)
        return sums


class SwitchedSource(Source):
    """Each model's scores in the system that it chose."""

    def __init__(self, parts: Sequence[NamedScores], choices: Choices, info: ScoreInfo) -> None:
        self.parts = parts
        self.choices = choices
        self.trials = common_trials(parts)
        self.info = info

    def matrix(self) -> Matrix:
        assert isinstance(self.trials, TrialGrid)
        return self.matrix_on(self.trials)

    def matrix_on(self, grid: TrialGrid) -> Matrix:
        chosen = self.choices.chosen()[locate(grid.models, self.choices.models)]
        return joint_matrix(self.parts, grid, _SwitchedKernel, chosen, np.empty((len(grid.segments), 0)))

    def at(self, trials: TrialList) -> np.ndarray:
        chosen = self._chosen_for(trials)
        return _by_system(chosen, lambda system, taken: self.parts[system].source.at(trials.take(taken)))

    def route(self, trials: Trials) -> Route:
        if not isinstance(trials, TrialList):
            return super().route(trials)
        chosen = self._chosen_for(trials)
        parts = []
        for system, part in enumerate(self.parts):
            taken = np.flatnonzero(chosen == system)
            if len(taken):
                parts.append(part.source.route(trials.take(taken)))
        return combined(parts, shape_of(trials), len(trials))

    def _chosen_for(self, trials: TrialList) -> np.ndarray:
        """The system that scores each listed trial."""
        rows = resolve(trials.models, self.choices.models, trials.origin, "model", self.info.origin)
        return self.choices.chosen()[rows][trials.rows]


@dataclass(frozen=True)
class _SwitchedKernel:
    """Scores each row with one system's kernel. A row's value in its bundle is the number of that system."""

    kernels: Sequence[Kernel]
    dtype: type

    @property
    def pair_cost(self) -> float:
        return min(kernel.pair_cost for kernel in self.kernels)

    def dense(self, rows: Bundle, columns: Bundle) -> np.ndarray:
        def scores(system: int, taken: np.ndarray) -> np.ndarray:
            kernel, block = self.kernels[system], rows.blocks[system]
            if isinstance(block, range):  # These scores are stored, and are read in whole runs of rows.
                return kernel.dense(block, columns.blocks[system])[taken]
            return kernel.dense(_take(block, taken), columns.blocks[system])

        return _by_system(rows.values, scores).astype(self.dtype, copy=False)

    def pairs(
        self, rows: Bundle, columns: Bundle, row_index: np.ndarray, column_index: np.ndarray
    ) -> np.ndarray:
        def scores(system: int, taken: np.ndarray) -> np.ndarray:
            blocks = rows.blocks[system], columns.blocks[system]
            return self.kernels[system].pairs(*blocks, row_index[taken], column_index[taken])

        return _by_system(rows.values[row_index], scores).astype(self.dtype, copy=False)


def _by_system(chosen: np.ndarray, scores: Callable[[int, np.ndarray], np.ndarray]) -> np.ndarray:
    """Return each entry's scores in its system. `scores` takes a system and the entries that chose it."""
    entries = [np.flatnonzero(chosen == system) for system in range(chosen.max(initial=0) + 1)]
    parts = [scores(system, taken) for system, taken in enumerate(entries) if len(taken)]
    if not parts:
        return np.empty(0, np.float32)
    result = np.empty((len(chosen), *parts[0].shape[1:]), np.result_type(*parts))
    for taken, part in zip(filter(len, entries), parts, strict=True):
        result[taken] = part
    return result


def _take(block: Block, index: np.ndarray) -> Block:
    """Return some entries of a computed system's block."""
    if isinstance(block, Bundle):
        return Bundle([_take(each, index) for each in block.blocks], block.values[index], block.ids[index])
    if isinstance(block, GroupedBlock):
        entries, starts = expand(block.starts, index)
        return GroupedBlock(block.members[entries], starts)
    return cast(Prepared, block)[index]
