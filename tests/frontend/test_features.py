import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.signal import find_peaks, group_delay
from scipy.stats import norm, rankdata

from dskv import InputError, kernels
from dskv.frontend import cepstra
from dskv.frontend.features import detect_speech, normalised, speech_features, with_deltas
from dskv.frontend.models import FeatureSettings
from tests.frontend.voices import RATE, all_pole, soundfile, utterance

RAW = {"vad_db": 0, "feature_norm": "none"}


@pytest.mark.kaldi
@pytest.mark.parametrize("kind", ["mfcc", "plp"])
@pytest.mark.parametrize(("rate", "frame_ms", "low", "high"), [(16000, 25, 20, 8000), (8000, 20, 200, 3700)])
def test_cepstra_and_deltas_match_kaldi(kaldi_bin, tmp_path, kind, rate, frame_ms, low, high):
    samples = utterance(1, 1, rate, vowels=30)
    soundfile.write(tmp_path / "a.wav", samples, rate)
    script = (
        f"echo a a.wav | {kaldi_bin}/compute-{kind}-feats --dither=0 --num-ceps=20 --num-mel-bins=30 "
        f"--sample-frequency={rate} --frame-length={frame_ms} --low-freq={low} --high-freq={high} "
        f"{'--lpc-order=19' * (kind == 'plp')} scp:- ark:- | {kaldi_bin}/add-deltas ark:- ark,t:-"
    )
    text = subprocess.run(script, shell=True, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    theirs = np.loadtxt(text.replace("]", "").splitlines()[1:])
    settings = FeatureSettings(kind, sample_rate=rate, frame_ms=frame_ms, low_hz=low, high_hz=high, **RAW)
    ours = speech_features(samples.astype(np.float32), settings)
    assert ours.shape == theirs.shape
    assert (np.abs(ours - theirs).max(axis=0) < 2e-3 * theirs.std(axis=0)).all()


def test_mfcc_equals_its_definition():
    samples = utterance(2, 0).astype(np.float64)
    ours = speech_features(
        samples.astype(np.float32), FeatureSettings("mfcc", sample_rate=RATE, deltas=0, **RAW)
    )
    frame = samples[7 * 80 :][:200] - samples[7 * 80 :][:200].mean()
    shaped = (frame - 0.97 * np.append(frame[0], frame[:-1])) * np.hanning(200) ** 0.85
    mels = 1127 * np.log(1 + np.arange(129) * RATE / 256 / 700)
    edges = np.linspace(1127 * np.log(1 + 20 / 700), mels[-1], 32)
    bands = [
        np.interp(mels, edges[k : k + 3], [0, 1, 0]) @ abs(np.fft.rfft(shaped, 256)) ** 2 for k in range(30)
    ]
    orders = np.arange(1, 20)
    cosines = np.sqrt(2 / 30) * np.cos(np.pi * np.outer(orders, np.arange(30) + 0.5) / 30)
    expected = cosines @ np.log(bands) * (1 + 11 * np.sin(np.pi * orders / 22))
    np.testing.assert_allclose(ours[7], [np.log(frame @ frame), *expected], atol=2e-3)


def test_linear_prediction_gives_the_cepstrum_of_an_all_pole_spectrum():
    spectrum = np.abs(np.fft.rfft(all_pole(np.eye(1, 4096)[0], [600, 1500], bandwidth=200)))
    ours = kernels.linear_prediction_cepstra(np.fft.irfft(spectrum**2)[None, :9].copy())
    np.testing.assert_allclose(ours[0], 2 * np.fft.irfft(np.log(spectrum))[1:9], atol=1e-8)


def test_unmodified_group_delay_equals_scipy():
    poles = 0.7 * np.exp(1j * np.array([0.6, -0.6, 2.0, -2.0]))
    response = np.fft.irfft(1 / np.fft.rfft(np.poly(poles).real, 256)).astype(np.float32)
    settings = FeatureSettings("mgd", mgd_alpha=1, mgd_gamma=1, mgd_lifter=60)
    _, expected = group_delay(([1], np.poly(poles).real), np.linspace(0, np.pi, 129))
    np.testing.assert_allclose(cepstra.modified_group_delay(response[None], settings)[0], expected, atol=1e-3)


@pytest.mark.parametrize("resonances", [[500, 1500, 2500], [700, 1000, 2800], [900, 1800, 2050, 3200]])
@pytest.mark.parametrize("lifter", [6, FeatureSettings().mgd_lifter])
def test_mgd_resolves_the_resonances_of_an_all_pole_signal(resonances, lifter):
    samples = 100 * all_pole(np.random.default_rng(0).standard_normal(3 * RATE), resonances, bandwidth=60)
    settings = FeatureSettings("mgd", sample_rate=RATE, mgd_lifter=lifter)
    delays = cepstra.analyse(samples.astype(np.float32), settings, cepstra.modified_group_delay)
    delays = delays[:, 1:].mean(axis=0)
    # Cutting the cepstrum short leaves lower ripples between the resonances.
    peaks = sorted(find_peaks(delays)[0], key=lambda peak: -delays[peak])
    highest = peaks[: len(resonances)]
    np.testing.assert_allclose(np.sort(highest) * RATE / 256, resonances, atol=RATE / 256)
    assert delays[highest].min() > 1.2 * np.median(delays)


def test_deltas_are_the_slopes_of_a_parabola():
    times = np.arange(20.0)[:, None]
    result = with_deltas(times**2, 2)[4:-4]
    np.testing.assert_allclose(result, np.hstack([times**2, 2 * times, 0 * times + 2])[4:-4])


@pytest.mark.parametrize("gain", [1, 0.1])
def test_speech_is_found_at_any_level_despite_a_click(gain):
    samples = np.random.default_rng(0).normal(0, 5, 3 * RATE)
    samples[RATE : 2 * RATE] = utterance(0, 0, vowels=10)
    samples[100] = 3e6
    settings = FeatureSettings(sample_rate=RATE)
    energies = cepstra.analyse((gain * samples).astype(np.float32), settings, cepstra.mfcc)[:, 0]
    is_speech = detect_speech(energies, settings)
    assert is_speech[100:198].all()
    assert not is_speech[2:97].any()
    assert not is_speech[200:].any()


@given(
    arrays(np.float32, st.tuples(st.integers(1, 30), st.just(2)), elements=st.integers(-4, 4)),
    st.integers(3, 12),
)
def test_sliding_normalisations_equal_their_definitions(frames, window):
    gaussian, centred = (
        normalised(frames, FeatureSettings(feature_norm=name, norm_frames=window))
        for name in ("gaussian", "sliding-mean")
    )
    for at in range(len(frames)):
        start = max(0, min(at - window // 2, len(frames) - window))
        part = frames[start : start + window].astype(float)
        ranks = rankdata(part, axis=0)[at - start]
        np.testing.assert_allclose(gaussian[at], norm.ppf((ranks - 0.5) / len(part)), atol=1e-6)
        np.testing.assert_allclose(centred[at], frames[at] - part.mean(axis=0), atol=1e-6)


@pytest.mark.parametrize("kind", ["mfcc", "plp", "mgd"])
def test_normalised_features_are_standard_whatever_the_gain(kind):
    samples = np.concatenate([utterance(0, 0), utterance(0, 1)]).astype(np.float32)
    frames, quieter = (
        speech_features(samples * gain, FeatureSettings(kind, sample_rate=RATE)) for gain in (1, 0.25)
    )
    np.testing.assert_allclose([frames.mean(axis=0), frames.std(axis=0) - 1], 0, atol=1e-4)
    np.testing.assert_allclose(frames, quieter, atol=0.02)
    padded = speech_features(np.pad(samples, RATE), FeatureSettings(kind, sample_rate=RATE, vad_db=0))
    assert np.isfinite(padded).all()


def test_the_papers_features_have_their_sizes():
    samples = utterance(0, 0).astype(np.float32)
    assert speech_features(samples, FeatureSettings("plp", sample_rate=RATE, frame_ms=20)).shape[1] == 60
    switching = FeatureSettings("mgd", sample_rate=RATE, energy=False, deltas=1, feature_norm="gaussian")
    assert speech_features(samples, switching).shape[1] == switching.dim == 38


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": "lpcc"}, "must be one of mfcc"),
        ({"cepstra": 30}, "`cepstra` must be a whole number from 1 to 29"),
        ({"deltas": 1.5}, "`deltas` must be a whole"),
        ({"frame_ms": float("nan")}, "`frame_ms`"),
        ({"high_hz": 5000}, "`high_hz`"),
        ({"bands": 128}, "lower `bands`"),
        ({"features": "mgd", "low_hz": 100, "high_hz": 300}, "too few frequency bins"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        speech_features(utterance(0, 0).astype(np.float32), FeatureSettings(sample_rate=RATE, **options))
