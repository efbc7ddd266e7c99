"""Whatever a caller passes for audio or features, as the front end's own objects."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import numpy as np
import polars as pl

from dskv.backend.model_store import load_model
from dskv.data.column_names import column_meant
from dskv.data.embeddings import Embeddings
from dskv.data.id_rewriting import rewritten_embeddings
from dskv.data.ids import as_text
from dskv.errors import InputError, command, option
from dskv.frontend.audio import Recording
from dskv.frontend.models import Extractor, FeatureSettings, Ubm
from dskv.frontend.speech import Audio, Features, Speech
from dskv.inputs.conversion import is_path
from dskv.inputs.labels import Labels, SelectionOptions
from dskv.io.kaldi.recordings import list_segments
from dskv.io.locations import PathLike, is_url
from dskv.io.stores.store import names_store, open_store
from dskv.options import Option

AudioLike: TypeAlias = Annotated[
    PathLike | Features | Mapping[str, PathLike] | Mapping[str, np.ndarray], Option(reads="audio")
]
ModelLike: TypeAlias = Annotated[PathLike | Ubm | Extractor, Option(reads="model")]
SIDES = {"a": 1, "b": 2}
LARGEST_FEATURE = 1e6
logger = logging.getLogger("dskv")


@dataclass(frozen=True, kw_only=True)
class AudioOptions(SelectionOptions):
    """Reading and labelling the audio.

    Parameters
    ----------
    channel
        Which channel to read from files that have several. Give a number counted from 1, the letter a or b,
        or the name of a `metadata` column that holds each file's channel.
    skip_bad
        Leave out unreadable and silent recordings, and name them in a warning.
    """

    channel: Annotated[int | str | None, Option(metavar="N")] = None
    skip_bad: bool = False

    def reader(self) -> "SpeechReader":
        """Read the labels, once for all the sets of speech that they may describe."""
        return SpeechReader(self.read(), self.where, self.channel, self.skip_bad)


def as_extractor(value: ModelLike) -> Extractor:
    """Return the extractor itself, or the one at a path."""
    model = load_model(value) if isinstance(value, str | os.PathLike) else value
    if not isinstance(model, Extractor):
        raise InputError(f"{_named(value)} is not a model from {command('train-extractor')}")
    return model


def as_ubm(value: ModelLike) -> Ubm:
    """Return the UBM itself, an extractor's, or the one at a path."""
    model = load_model(value) if isinstance(value, str | os.PathLike) else value
    if isinstance(model, Extractor):
        return model.ubm
    if not isinstance(model, Ubm):
        makers = f"{command('train-ubm')} or {command('train-extractor')}"
        raise InputError(f"{_named(value)} is not a model from {makers}")
    return model


def _named(model: ModelLike) -> str:
    return str(model) if is_path(model) else "the model"


def is_feature_store(path: PathLike) -> bool:
    """Whether a path names a store of features. Any URL does, because audio must be local."""
    return names_store(path) or is_url(path) or Path(path, "zarr.json").is_file()


@dataclass(frozen=True)
class SpeechReader:
    """Opens a command's sets of speech, which share their labels and their options for audio."""

    labels: Labels
    where: str | None = None
    channel: int | str | None = None
    skip_bad: bool = False

    def for_training(self, value: AudioLike, settings: FeatureSettings) -> Speech:
        """Open audio for these settings, or features that agree with those of them that were given."""
        speech = self._open(value, settings, "the audio", None)
        self.require_used(speech)
        if isinstance(speech, Features):
            settings.require_met_by(speech.settings, speech.index.origin)
        else:
            settings.warn_of_unused()
        return speech

    def require_used(self, *sets: Speech | None) -> None:
        """Refuse labels, and warn of options, that did nothing to any of a command's sets."""
        self.labels.require_used()
        if (self.channel is not None or self.skip_bad) and not any(isinstance(each, Audio) for each in sets):
            unused = option("skip_bad" if self.channel is None else "channel")
            logger.warning("%s has no effect: it is for audio, and these are features already", unused)

    def for_model(
        self, value: AudioLike, ubm: Ubm, role: str = "the audio", where: str | None = None
    ) -> Speech:
        """Speech with the features that `ubm` was trained on."""
        speech = self._open(value, ubm.settings, role, where)
        origin = speech.index.origin
        if ubm.settings and speech.settings:
            ubm.settings.require_met_by(speech.settings, origin, whole=True)
        if speech.dim != ubm.means.shape[1]:
            raise InputError(f"{origin} has {speech.dim} features a frame, but the model is a {ubm}")
        return speech

    def selection(self, path: PathLike) -> Embeddings:
        """The ids at a path that `where` selects, with those that it leaves out. No audio is read."""
        if is_feature_store(path):
            index = Features.from_store(open_store(path, "features")).index
        else:
            index = _index_of(list_segments(path), str(path))
        return self.labels.apply(rewritten_embeddings(index), self.where)

    def _open(self, value: Any, settings: FeatureSettings | None, role: str, where: str | None) -> Speech:
        if is_path(value) and is_feature_store(value):
            value = Features.from_store(open_store(value, "features"))
            value = replace(value, index=rewritten_embeddings(value.index))
        elif isinstance(value, Mapping) and not any(map(is_path, value.values())):
            value = _features_in_memory(value, role)
        if isinstance(value, Features):
            return replace(value, index=self.labels.apply(value.index, self.where, where))
        if settings is None:
            raise InputError(
                "the model was trained on features made elsewhere: pass such features, not audio"
            )
        files = _files(value, role)
        origin = str(value) if is_path(value) else role
        index = _index_of(files, origin)
        index = self.labels.apply(rewritten_embeddings(index), self.where, where)
        files = files[index.vectors[:].ravel()]
        columns = index.ids, files["path"], self._channels(index), files["start"], files["end"]
        recordings = [Recording(*entry) for entry in zip(*columns, strict=True)]
        return Audio.open(index, recordings, settings, self.skip_bad)

    def _channels(self, index: Embeddings) -> list[int | None]:
        if self.channel is None:
            return [None] * len(index)
        column = column_meant(str(self.channel), index.metadata.columns)
        if column in index.metadata.columns:
            return list(map(_channel_number, index.metadata[column]))
        return [_channel_number(self.channel)] * len(index)


def _channel_number(value: object) -> int:
    text = str(value).lower()
    if text not in SIDES and not (text.isdecimal() and int(text) > 0):
        raise InputError(
            f"{value!r} is not a channel: give a number counted from 1, the letter a or b, or a column of "
            f"{option('metadata')}"
        )
    return SIDES.get(text) or int(text)


def _index_of(files: pl.DataFrame, origin: str) -> Embeddings:
    """The files' ids, each with its row number as its vector."""
    return Embeddings(files["id"], np.arange(len(files))[:, None], origin=origin)


def _files(value: Any, role: str) -> pl.DataFrame:
    if is_path(value):
        return list_segments(value)
    if not isinstance(value, Mapping) or not all(map(is_path, value.values())):
        raise InputError(
            f"{role} must be a folder, a wav.scp, features, or a mapping from ids to paths or to frames"
        )
    paths = [str(Path(path).absolute()) for path in value.values()]
    return pl.DataFrame({"id": as_text(list(value), role), "path": paths, "start": 0.0, "end": None})


def _features_in_memory(segments: Mapping[Any, Any], role: str) -> Features:
    if not segments:
        raise InputError(f"{role} has no segment")
    arrays = [np.asarray(frames) for frames in segments.values()]
    for name, frames in zip(segments, arrays, strict=True):
        if frames.ndim != 2 or not frames.size or frames.shape[1:] != arrays[0].shape[1:]:
            raise InputError(
                f"{role}: {name!r} has the shape {frames.shape}; give one row for each frame, with the same "
                "number of columns in every recording"
            )
        if frames.dtype.kind not in "fiu" or not np.abs(frames).max() <= LARGEST_FEATURE:
            raise InputError(f"{role}: {name!r} holds values that are not numbers within {LARGEST_FEATURE:g}")
    lengths = np.array([len(frames) for frames in arrays])
    index = Embeddings(as_text(list(segments), role), lengths[:, None], origin=role)
    return Features.of(index, lengths, np.concatenate(arrays, dtype=np.float32), None)
