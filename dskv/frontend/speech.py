"""Sets of speech, as audio or as features, and passes over their segments.

A set's ids and metadata are an `Embeddings`, its `index`, so that labels, selection and enrolment work as
they do for vectors. Each of its "vectors" only says where the segment is.
"""

import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from dskv.data.arrays import Rows, spans
from dskv.data.embeddings import Embeddings
from dskv.engine import parallel
from dskv.engine.settings import active_client
from dskv.engine.stopping import check_cancelled
from dskv.engine.workdir import Scratch
from dskv.errors import InputError, option
from dskv.frontend.audio import BadAudio, Recording, soundfile
from dskv.frontend.models import FeatureSettings
from dskv.io.locations import PathLike
from dskv.io.stores.store import Store, StoredArray, write_store

# Work is cut into the larger number of tasks where a task has little to load and little to return.
FEWEST_TASKS, MANY_TASKS = 16, 256
RUN_FRAMES, FEWEST_RUN_FRAMES = 1 << 18, 1 << 13
READ_GAP_FRAMES = 1 << 13
PROBES_A_TASK = 256
logger = logging.getLogger("dskv")


def frame_runs(
    lengths: np.ndarray, fewest: int = FEWEST_RUN_FRAMES, tasks: int = FEWEST_TASKS
) -> list[slice]:
    """Consecutive segments, cut for about so many `tasks`, each with a similar number of frames."""
    size = np.clip(lengths.sum() // tasks, fewest, RUN_FRAMES)
    cuts = np.flatnonzero(np.diff((np.cumsum(lengths) - lengths) // size)) + 1
    return [slice(*pair) for pair in itertools.pairwise([0, *cuts.tolist(), len(lengths)])]


def with_column(index: Embeddings, name: str, values: np.ndarray) -> Embeddings:
    """Return the index with this column of metadata, in place of any that has its name."""
    columns = {column.name: column for column in index.metadata}
    return replace(index, metadata=pl.DataFrame(columns | {name: pl.Series(values)}))


@dataclass(frozen=True, repr=False)
class Features:
    """The frames of a set of segments. Indexing by a segment's id gives its matrix of frames.

    Segment i is `frames[first:last]`, where `first, last = index.vectors[i]`.
    """

    index: Embeddings
    frames: Rows
    settings: FeatureSettings | None = None

    @classmethod
    def of(
        cls, index: Embeddings, lengths: np.ndarray, frames: Rows, settings: FeatureSettings | None
    ) -> "Features":
        """Return the features of segments that have these `lengths` and follow each other in `frames`."""
        ends = np.cumsum(lengths, dtype=np.int64)
        return cls(replace(index, vectors=np.column_stack([ends - lengths, ends])), frames, settings)

    @classmethod
    def from_store(cls, store: Store) -> "Features":
        """Open a store of features. Its frames are read on demand."""
        names = [name for name in store.names if name not in ("segment", "feature", "frames")]
        ids = store.ids("segment")
        lengths = store.load("frames")
        index = Embeddings(
            ids, lengths[:, None], pl.DataFrame([store.column(n) for n in names]), store.origin
        )
        settings = store.attrs["settings"]
        return cls.of(
            index, lengths, store.array("feature"), FeatureSettings(**settings) if settings else None
        )

    def __repr__(self) -> str:
        return f"<dskv {self}>"

    def __str__(self) -> str:
        kind = self.settings or f"{self.dim}-dimensional features"
        return f"{kind}, {self.lengths.sum():,} frames in {len(self.index):,} segments"

    def __getitem__(self, segment: str) -> np.ndarray:
        """One segment's frames, by id."""
        if (row := self.index.ids.index_of(segment)) is None:
            raise KeyError(segment)
        return self.frames[slice(*self.index.vectors[row : row + 1][0].tolist())]

    @property
    def dim(self) -> int:
        return self.frames.shape[1]

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.index.vectors[:]).ravel()

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a store of `feature(frame, dim)`, with the number of `frames(segment)`.

        Parameters
        ----------
        path
            Where to write the result, with a name that ends in .zarr.
        overwrite
            Replace an existing store.
        """
        if taken := sorted({"feature", "frame", "frames"} & set(self.index.metadata.columns)):
            raise InputError(
                f"{self.index.origin}: a feature store uses the name {taken[0]!r}; rename that column"
            )
        whole = self if self.lengths.sum() == self.frames.shape[0] else _gathered(self)
        contents = self.index.contents()
        del contents.variables["vector"]
        contents.variables["frames"] = (("segment",), self.lengths)
        contents.variables["feature"] = (("frame", "dim"), whole.frames)
        contents.kind = "features"
        contents.attrs = {"settings": asdict(self.settings) if self.settings else None}
        write_store(path, contents, overwrite)

    def features(self) -> "Features":
        """Return the features, computing them if this is audio."""
        return self

    def map(
        self, runs: Sequence[slice], label: str, function: Callable[..., Any], *arguments: Any
    ) -> tuple[Embeddings, list[Any]]:
        """The segments that were used, and the results of `over_segments`."""
        return self.index, over_segments(parallel.map, self, runs, function, *arguments, label=label)


class JoinedRows:
    """Matrices in scratch space, read as one."""

    def __init__(self, parts: Sequence[Rows], scratch: Scratch) -> None:
        self.parts, self.scratch = parts, scratch
        self.starts = np.cumsum([0, *(part.shape[0] for part in parts)])
        self.shape = int(self.starts[-1]), *parts[0].shape[1:]
        self.dtype = parts[0].dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self.shape[0])
        first, last = np.searchsorted(self.starts, [start, stop - 1], "right") - 1
        pieces = [
            self.parts[part][max(start - int(self.starts[part]), 0) : stop - int(self.starts[part])]
            for part in range(first, last + 1)
        ]
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def over_segments(
    runner: Callable[..., Any],
    features: Features,
    runs: Sequence[slice | np.ndarray],
    function: Callable[..., Any],
    *shared: object,
    label: str,
    each: Sequence[object] | None = None,
) -> Any:
    """Run `function(iterator of each segment's frames, *shared)` for each slice or array of segments.

    `runner` is `parallel.map`, `parallel.persist` or `parallel.total`. `each` gives every task one more
    argument of its own.
    """
    frames = features.frames
    # Each task reads its own part of a store, of which no worker could hold the whole.
    source = parallel.hold(frames) if isinstance(frames, JoinedRows | StoredArray) else parallel.share(frames)
    bounds = features.index.vectors[:]
    own = [()] * len(runs) if each is None else [(argument,) for argument in each]
    return runner(
        _on_frames, [bounds[run] for run in runs], own, shared=(source, function, *shared), label=label
    )


def _on_frames(
    bounds: np.ndarray, own: tuple, frames: Rows, function: Callable[..., Any], *shared: object
) -> Any:
    def segments() -> Iterator[np.ndarray]:
        # Neighbours are read together: one read a segment would decode each chunk many times.
        gaps = bounds[1:, 0] - bounds[:-1, 1]
        apart = (gaps < 0) | (gaps > READ_GAP_FRAMES) | (np.diff(bounds[:, 0] // RUN_FRAMES) != 0)
        for near in np.split(bounds, np.flatnonzero(apart) + 1):
            values = frames[int(near[0, 0]) : int(near[-1, 1])]
            for first, last in near - near[0, 0]:
                check_cancelled()
                yield values[first:last]

    return function(segments(), *shared, *own)


@dataclass(frozen=True)
class Audio:
    """Recordings whose headers are sound. Their features are computed as they are needed."""

    index: Embeddings
    recordings: Sequence[Recording]
    settings: FeatureSettings
    skip_bad: bool

    @classmethod
    def open(
        cls, index: Embeddings, recordings: Sequence[Recording], settings: FeatureSettings, skip_bad: bool
    ) -> "Audio":
        """Read every header, so that most faults show before the long work. This settles the sample rate."""
        soundfile()
        if active_client() is not None:
            recordings = [recording.identified() for recording in recordings]
        batches = [tuple(recordings[run]) for run in spans(len(index), PROBES_A_TASK)]
        found = list(itertools.chain(*parallel.map(_probe, batches, shared=(skip_bad,), label="check audio")))
        index, kept = _without_faults(index, found)
        seconds, rates = np.array([found[row] for row in kept]).T
        if settings.sample_rate is None:
            settings = replace(settings, sample_rate=int(np.clip(rates.min(), 8000, settings.rate)))
        if narrow := np.count_nonzero(rates < settings.rate):
            logger.warning(
                "%s: %s recordings, such as %r, are sampled below %s Hz, so they lack the highest "
                "frequencies that the features use",
                index.origin,
                f"{narrow:,}",
                index.ids[int(rates.argmin())],
                f"{settings.rate:,}",
            )
        return cls(with_column(index, "duration", seconds), [recordings[r] for r in kept], settings, skip_bad)

    @property
    def dim(self) -> int:
        return self.settings.dim

    @property
    def lengths(self) -> np.ndarray:
        """Frames, before speech detection."""
        return (self.index.metadata["duration"].to_numpy() * 1000 / self.settings.shift_ms).astype(np.int64)

    def features(self) -> Features:
        """Return the features, computing them if this is audio."""
        return _gathered(self)

    def map(
        self, runs: Sequence[slice], label: str, function: Callable[..., Any], *arguments: Any
    ) -> tuple[Embeddings, list[Any]]:
        """As `Features.map`. A run in which every recording is skipped has no result."""
        # Loaded before the pass, so that its limit on BLAS threads reaches SciPy's copy too.
        from dskv.frontend.features import speech_features

        reading = speech_features, self.settings, self.skip_bad
        batches = [tuple(self.recordings[run]) for run in runs]
        results = parallel.map(_on_audio, batches, shared=(reading, function, *arguments), label=label)
        found = [length for lengths, _ in results for length in lengths]
        index, kept = _without_faults(self.index, found)
        seconds = np.array([found[row] for row in kept]) * self.settings.shift_samples / self.settings.rate
        return with_column(index, "speech_duration", seconds), [r for _, r in results if r is not None]


Speech = Audio | Features


def _gathered(speech: Speech) -> Features:
    scratch = Scratch("features", 4 * speech.dim * speech.lengths.sum())
    runs = frame_runs(speech.lengths, tasks=MANY_TASKS)
    index, results = speech.map(runs, "compute features", _put_frames, scratch)
    parts, lengths = zip(*results, strict=True)
    return Features.of(index, np.concatenate(lengths), JoinedRows(parts, scratch), speech.settings)


def _put_frames(segments: Iterator[np.ndarray], scratch: Scratch) -> tuple[Rows, list[int]]:
    frames = list(segments)
    return scratch.put(np.concatenate(frames)), list(map(len, frames))


def _probe(recordings: Sequence[Recording], skip_bad: bool) -> list[Any]:
    found: list[Any] = []
    for recording in recordings:
        try:
            found.append(recording.probe())
        except BadAudio as fault:
            found.append(_skipped(recording, fault, skip_bad))
    return found


def _on_audio(
    recordings: Sequence[Recording], reading: tuple, function: Callable[..., Any], *arguments: Any
) -> tuple[list[int | str], Any]:
    analysis, settings, skip_bad = reading
    found: list[int | str] = []

    def segments() -> Iterator[np.ndarray]:
        for recording in recordings:
            check_cancelled()
            try:
                frames = analysis(recording.read(settings.rate), settings)
            except BadAudio as fault:
                found.append(_skipped(recording, fault, skip_bad))
            else:
                found.append(len(frames))
                yield frames

    rest = segments()
    first = next(rest, None)
    return found, None if first is None else function(itertools.chain([first], rest), *arguments)


def _skipped(recording: Recording, fault: BadAudio, skip_bad: bool) -> str:
    if not skip_bad:
        raise InputError(
            f"{recording} {fault}; mend it, leave it out, or pass {option('skip_bad', True)}"
        ) from None
    return f"{recording} {fault}"


def _without_faults(index: Embeddings, found: Sequence[Any]) -> tuple[Embeddings, np.ndarray]:
    """The segments for which something other than a message was found, and their rows."""
    faults = [entry for entry in found if isinstance(entry, str)]
    for fault in faults:
        logger.warning("skipped: %s", fault)
    if len(faults) == len(found):
        raise InputError(f"{index.origin}: no recording is usable; {faults[0]}")
    kept = np.flatnonzero([not isinstance(entry, str) for entry in found])
    return index.take(kept), kept
