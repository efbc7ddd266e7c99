"""Synthetic speech: pulses and noise through all-pole filters."""

import numpy as np
import pytest
from scipy.signal import lfilter

soundfile = pytest.importorskip("soundfile")
RATE = 8000


def all_pole(excitation, resonances, rate=RATE, bandwidth=80):
    poles = np.exp((-np.pi * bandwidth + 2j * np.pi * np.asarray(resonances)) / rate)
    return lfilter([1], np.poly([*poles, *poles.conj()]).real, excitation)


def utterance(speaker, seed, rate=RATE, vowels=8):
    """Vowels of 0.1 s whose resonances depend on the speaker, as 16-bit samples."""
    own = np.random.default_rng(speaker).uniform(0.8, 1.2, (3, 3))
    resonances = own * [[700, 1200, 2500], [300, 2200, 3000], [450, 900, 2300]]
    random, parts = np.random.default_rng([speaker, seed]), []
    for vowel in range(vowels):
        excitation = 0.05 * random.standard_normal(rate // 10)
        excitation[:: rate // random.integers(90, 130)] += 1
        sound = all_pole(excitation, resonances[vowel % 3] * random.uniform(0.98, 1.02, 3), rate)
        parts.append(8000 * sound / np.abs(sound).max())
    return (np.concatenate(parts) + random.normal(0, 10, vowels * (rate // 10))).astype(np.int16)


def write_corpus(folder, speakers, each=4):
    """Audio in `folder/audio`, with a `wav.scp` and an `utt2spk`."""
    (folder / "audio").mkdir(parents=True)
    ids = {f"s{speaker}-{seed}": (speaker, seed) for speaker in speakers for seed in range(each)}
    for name, key in ids.items():
        soundfile.write(folder / "audio" / f"{name}.wav", utterance(*key), RATE)
    (folder / "wav.scp").write_text("".join(f"{name} audio/{name}.wav\n" for name in ids))
    (folder / "utt2spk").write_text("".join(f"{name} s{key[0]}\n" for name, key in ids.items()))
    return folder
