"""Reading one recording."""

import math
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from dskv.engine.places import where_seen
from dskv.errors import InputError, option
from dskv.frontend.headers import SPHERE_HEADER_BYTES, length_fault
from dskv.io.file_identity import OpenedFile

MAX_HOURS = 4
LOWEST_RATE, HIGHEST_RATE = 4000, 384_000
# Samples are on the scale of 16-bit integers, as in Kaldi.
FULL_SCALE = 32768
READ_SAMPLES = 1 << 20
# As in Kaldi, a segment's end may be rounded up past the recording's.
OVERSHOOT_SECONDS = 0.5


class BadAudio(Exception):
    """Why a recording is unreadable or silent. The caller names it, and stops or skips it."""


def soundfile() -> Any:
    """Return the soundfile library, or say how to install it."""
    try:
        import soundfile
    except (ImportError, OSError):
        raise InputError("reading audio needs soundfile: pip install 'dskv[audio]'") from None
    return soundfile


@contextmanager
def _as_bad_audio() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadAudio(f"cannot be read ({error.strerror})") from None
    except (soundfile().SoundFileError, TypeError) as error:
        cause = getattr(error, "error_string", str(error)).rstrip(".")
        raise BadAudio(f"cannot be read as audio ({cause})") from None


@dataclass(frozen=True)
class Recording:
    """A file from `start` to `end` seconds. `channel` counts from 1, and is None if it must have only one."""

    id: str
    path: str
    channel: int | None = None
    start: float = 0.0
    end: float | None = None
    file: OpenedFile | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return f"the recording {self.id!r} ({self.path})"

    def identified(self) -> "Recording":
        """Note which file this is, so that a worker that has another there, or none, asks this process."""
        file = replace(OpenedFile.of(self.path), path=Path(self.path))
        return self if file.version is None else replace(self, file=file)  # Perhaps only the workers have it.

    def probe(self) -> tuple[float, int]:
        """Its seconds and its sample rate, if its header is sound. Call it before `read`."""
        return self._probe() if self.file is None else where_seen(self.file, self._probe)

    def read(self, rate: int) -> np.ndarray:
        """Return the samples of its channel, at this sample rate."""
        return self._read(rate) if self.file is None else where_seen(self.file, self._read, rate)

    def _probe(self) -> tuple[float, int]:
        with _as_bad_audio():
            if not stat.S_ISREG(Path(self.path).stat().st_mode):
                raise BadAudio("is not a plain file")
            with Path(self.path).open("rb") as stream:
                header = stream.read(SPHERE_HEADER_BYTES)
                if header.startswith(b"NIST_1A") and b"shorten" in header:
                    raise BadAudio(
                        "is SPHERE compressed by shorten, which sph2pipe must first convert to WAV"
                    )
                with soundfile().SoundFile(os.fsencode(self.path)) as sound:
                    self._check(sound)
                    if fault := length_fault(sound, stream, header):
                        raise BadAudio(fault)
                    return len(self._span(sound)) / sound.samplerate, sound.samplerate

    def _read(self, rate: int) -> np.ndarray:
        with _as_bad_audio(), soundfile().SoundFile(os.fsencode(self.path)) as sound:
            self._check(sound)
            span = self._span(sound)
            own_rate = sound.samplerate
            samples = np.empty(len(span), np.float32)
            done = 0
            if span.start:
                sound.seek(span.start)
            while done < len(samples):
                block = sound.read(min(READ_SAMPLES, len(samples) - done), "float32", always_2d=True)
                if not len(block):
                    raise BadAudio("is cut short")
                samples[done : done + len(block)] = block[:, (self.channel or 1) - 1]
                done += len(block)
        if not max(samples.max(), -samples.min()) <= FULL_SCALE:
            raise BadAudio("holds samples that are NaN, infinite or far out of range")
        samples *= FULL_SCALE
        if own_rate == rate:
            return samples
        from scipy.signal import resample_poly

        common = math.gcd(rate, own_rate)
        return resample_poly(samples, rate // common, own_rate // common)

    def _check(self, sound: Any) -> None:
        if self.channel is None and sound.channels > 1:
            raise InputError(f"{self} has {sound.channels} channels: choose one with {option('channel')}")
        if (self.channel or 1) > sound.channels:
            raise InputError(
                f"{self} has no channel {self.channel}, only {sound.channels}: check {option('channel')}"
            )
        if not sound.frames:
            raise BadAudio("holds no samples")
        if not LOWEST_RATE <= sound.samplerate <= HIGHEST_RATE:
            raise BadAudio(f"has a sample rate outside {LOWEST_RATE:,} to {HIGHEST_RATE:,} Hz")

    def _span(self, sound: Any) -> range:
        rate = sound.samplerate
        seconds = sound.frames / sound.samplerate
        end = seconds if self.end is None else self.end
        if self.start >= seconds or end > seconds + OVERSHOOT_SECONDS:
            raise BadAudio(f"has a segment from {self.start:g} to {end:g} s in a file of {seconds:g} s")
        if end - self.start > MAX_HOURS * 3600:
            raise BadAudio(f"is over the limit of {MAX_HOURS} hours, or does not state its length")
        if not (span := range(round(self.start * rate), round(min(end, seconds) * rate))):
            raise BadAudio("holds no samples")
        return span
