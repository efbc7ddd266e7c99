import subprocess
import sys

import numpy as np
import pytest
import xarray

from dskv import InputError
from dskv.frontend.audio import Recording
from dskv.frontend.ivectors import compute_features
from tests.frontend.voices import RATE, soundfile, utterance

SAMPLES = utterance(0, 0)


@pytest.mark.parametrize(
    ("name", "format", "subtype", "tolerance"),
    [
        ("a.wav", "WAV", "PCM_24", 0),
        ("a.WAV", "WAV", "FLOAT", 0),
        ("a.flac", "FLAC", "PCM_16", 0),
        ("a.sph", "NIST", "PCM_16", 0),
        ("a.sph", "NIST", "ULAW", 140),
    ],
)
def test_every_format_gives_the_chosen_channel(tmp_path, name, format, subtype, tolerance):
    both = np.column_stack([utterance(1, 1), SAMPLES])
    soundfile.write(
        tmp_path / name, both / 32768 if subtype == "FLOAT" else both, RATE, subtype, format=format
    )
    np.testing.assert_allclose(Recording("a", str(tmp_path / name), 2).read(RATE), SAMPLES, atol=tolerance)


def test_channels_are_never_guessed_and_may_differ_by_recording(tmp_path):
    soundfile.write(tmp_path / "call.wav", np.column_stack([SAMPLES, utterance(1, 1)]), RATE)
    (tmp_path / "wav.scp").write_text("left call.wav\nright call.wav\n")
    (tmp_path / "sides.csv").write_text("id,side\nleft,A\nright,B\n")
    for channel, message in ((None, "has 2 channels: choose"), (3, "no channel 3"), (0, "not a channel")):
        with pytest.raises(InputError, match=message):
            compute_features(tmp_path, channel=channel, skip_bad=True)
    sides = compute_features(tmp_path / "wav.scp", channel="side", metadata=tmp_path / "sides.csv")
    for name, channel in (("left", 1), ("right", "2")):
        np.testing.assert_array_equal(sides[name], compute_features(tmp_path, channel=channel)["call"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mgd_lifter": 6}, '`mgd_lifter` has no effect without features="mgd"'),
        ({"features": "mgd", "bands": 20}, '`bands` has no effect without features="mfcc" or features="plp"'),
        (
            {"norm_frames": 101},
            '`norm_frames` has no effect without feature_norm="sliding-mean" or feature_norm="gaussian"',
        ),
    ],
)
def test_a_setting_that_would_do_nothing_gets_a_warning(tmp_path, options, message, caplog):
    soundfile.write(tmp_path / "a.wav", SAMPLES, RATE)
    plain = compute_features(tmp_path, features=options.get("features", "mfcc"))
    np.testing.assert_array_equal(compute_features(tmp_path, **options)["a"], plain["a"])
    assert message in caplog.text


@pytest.mark.parametrize("options", [{"channel": 1}, {"skip_bad": True}])
def test_options_for_audio_get_a_warning_with_features(options, caplog):
    assert compute_features({"a": np.ones((20, 3))}, **options)["a"].shape == (20, 3)
    assert "is for audio" in caplog.text


def test_resampling_keeps_a_tone_and_drops_one_above_the_band(tmp_path):
    times = np.arange(44100) / 44100
    tones = 0.25 * np.sin(2 * np.pi * 1000 * times) + 0.25 * np.sin(2 * np.pi * 7000 * times)
    soundfile.write(tmp_path / "a.wav", tones, 44100)
    expected = 8192 * np.sin(2 * np.pi * 1000 * np.arange(RATE) / RATE)
    resampled = Recording("a", str(tmp_path / "a.wav")).read(RATE)
    np.testing.assert_allclose(resampled[50:-50], expected[50:-50], atol=20)


def test_the_rate_is_the_lowest_of_the_audio_and_upsampling_warns(tmp_path, caplog):
    soundfile.write(tmp_path / "wide.wav", utterance(0, 0, 48000), 48000)
    assert compute_features(tmp_path).settings.sample_rate == 16000
    soundfile.write(tmp_path / "narrow.wav", SAMPLES, RATE)
    assert compute_features(tmp_path).settings.sample_rate == RATE
    assert not caplog.text
    compute_features(tmp_path, sample_rate=16000)
    assert "'narrow'" in caplog.text


def _cut(path, format):
    soundfile.write(path, SAMPLES, RATE, format=format)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def _wav(path, before=b"", declared=2 * SAMPLES.size, after=b"", lost=0):
    soundfile.write(path, SAMPLES, RATE)
    plain = path.read_bytes()
    body = plain[8:36] + before + b"data" + declared.to_bytes(4, "little") + plain[44:] + after
    path.write_bytes(b"RIFF" + len(body).to_bytes(4, "little") + body[: len(body) - lost])


MANY_CHUNKS = b"JUNK\4\0\0\0abcd" * 400
FAULTS = {
    "cut after many chunks": (lambda path: _wav(path, MANY_CHUNKS, lost=2000), "shorter than its header"),
    "stale length": (lambda path: _wav(path, declared=4000), "longer than its header"),
    "silent": (lambda path: soundfile.write(path, np.zeros(RATE), RATE), "is silent"),
    "offset": (lambda path: soundfile.write(path, np.full(RATE, 0.3), RATE), "is silent"),
    "brief": (lambda path: soundfile.write(path, SAMPLES[:100], RATE), "shorter than 10 frames"),
    "no samples": (lambda path: soundfile.write(path, SAMPLES[:0], RATE), "no samples"),
    "nan": (lambda path: soundfile.write(path, np.append(SAMPLES / 4e4, np.nan), RATE, "FLOAT"), "NaN"),
    "text": (lambda path: path.write_text("not audio"), "cannot be read as audio"),
    "empty": (lambda path: path.touch(), "cannot be read as audio"),
    "missing": (lambda path: None, "No such file"),
    "folder": (lambda path: path.mkdir(), "not a plain file"),
    "cut wav": (lambda path: _cut(path, "WAV"), "shorter than its header"),
    "cut sphere": (lambda path: _cut(path, "NIST"), "shorter than its header"),
    "cut flac": (lambda path: _cut(path, "FLAC"), "cannot be read as audio|cut short"),
    "shorten": (lambda path: path.write_text("NIST_1A\nsample_coding -s26 pcm,embedded-shorten"), "sph2pipe"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_file_is_named_and_stops_the_job_unless_skipped(tmp_path, caplog, fault):
    make, cause = FAULTS[fault]
    files = {"bad": tmp_path / "bad.wav", "good": tmp_path / "good.wav"}
    make(files["bad"])
    soundfile.write(files["good"], SAMPLES, RATE)
    with pytest.raises(InputError, match=rf"'bad' \(.*bad.wav\).*({cause}).*skip_bad=True"):
        compute_features(files)
    assert compute_features(files, skip_bad=True).index.ids.to_list() == ["good"]
    assert "bad.wav" in caplog.text
    with pytest.raises(InputError, match="no recording is usable"):
        compute_features({"bad": files["bad"]}, skip_bad=True)


def test_a_wav_written_to_a_pipe_is_read_to_its_end(tmp_path):
    soundfile.write(tmp_path / "a.wav", SAMPLES, RATE)
    data = (tmp_path / "a.wav").read_bytes()
    (tmp_path / "a.wav").write_bytes(data[:4] + b"\xff" * 4 + data[8:40] + b"\xff" * 4 + data[44:])
    np.testing.assert_array_equal(Recording("a", str(tmp_path / "a.wav")).read(RATE), SAMPLES)


@pytest.mark.parametrize(
    "after", [b"LIST\0\x08\0\0" + b"x" * 2048, b"ID3\3" + b"x" * 2048, bytes(2048), b"\n"]
)
def test_tags_and_padding_around_the_samples_do_no_harm(tmp_path, after):
    _wav(tmp_path / "a.wav", MANY_CHUNKS, after=after)
    np.testing.assert_array_equal(Recording("a", str(tmp_path / "a.wav")).read(RATE), SAMPLES)


@pytest.mark.parametrize("format", ["RF64", "W64", "AIFF", "AU", "OGG"])
def test_other_containers_are_read_only_when_whole(tmp_path, format):
    path, samples = tmp_path / "a", np.tile(SAMPLES, 10)
    soundfile.write(path, samples, RATE, format=format)
    assert Recording("a", str(path)).probe() == (len(samples) / RATE, RATE)
    path.write_bytes(path.read_bytes()[:-1000])
    with pytest.raises(InputError, match="shorter than its header"):
        compute_features({"a": path})


@pytest.mark.parametrize(("format", "rate"), [("WAV", RATE), ("FLAC", 44100), ("NIST", RATE)])
def test_a_segment_has_the_features_of_the_same_audio_in_its_own_file(tmp_path, format, rate):
    parts = {name: utterance(n, n, rate) for n, name in enumerate("abc")}
    for name, samples in {"call": np.concatenate(list(parts.values())), **parts}.items():
        soundfile.write(tmp_path / name, samples, rate, format=format)
    (tmp_path / "wav.scp").write_text("call call\n")
    spans = "c call 1.6 2.8\nb call 0.8 1.6\na call 0 0.8\nd call 1.6 -1\nlate call 2 3\nafter call 2.4 -1\n"
    (tmp_path / "segments").write_text(spans)
    with pytest.raises(InputError, match=r"'late'.*from 2 to 3 s in a file of 2.4 s"):
        compute_features(tmp_path / "wav.scp")
    cut = compute_features(tmp_path / "wav.scp", where="segment != a", skip_bad=True)
    whole = compute_features({name: tmp_path / name for name in parts})
    assert cut.index.ids.to_list() == ["c", "b", "d"]
    np.testing.assert_allclose(cut.index.metadata["duration"], 0.8)
    for name, same in zip("bcd", "bcc", strict=True):
        np.testing.assert_array_equal(cut[name], whole[same])


def test_a_feature_store_never_drops_a_metadata_column(tmp_path):
    (tmp_path / "labels.csv").write_text("id,frames\na,7\n")
    features = compute_features({"a": np.ones((3, 2))}, metadata=tmp_path / "labels.csv")
    with pytest.raises(InputError, match="uses the name 'frames'"):
        features.save(tmp_path / "a.zarr")


def test_a_feature_store_opens_in_xarray_and_keeps_a_selection(tmp_path):
    for name in "abc":
        soundfile.write(tmp_path / f"{name}.wav", utterance(0, 0, vowels=ord(name) - 90), RATE)
    features = compute_features(tmp_path, "plp")
    features.save(tmp_path / "all.zarr")
    compute_features(tmp_path / "all.zarr", where="segment != b").save(tmp_path / "some.zarr")
    stored = xarray.open_zarr(tmp_path / "some.zarr", consolidated=False)
    np.testing.assert_array_equal(stored["feature"], np.concatenate([features["a"], features["c"]]))
    np.testing.assert_allclose(stored["duration"], [0.7, 0.9])
    np.testing.assert_allclose(stored["speech_duration"], stored["frames"] / 100)
    assert compute_features(tmp_path / "some.zarr").settings == features.settings
    with pytest.raises(InputError, match="made with features = plp, where mgd"):
        compute_features(tmp_path / "some.zarr", "mgd")


def test_a_missing_extra_is_explained(tmp_path, monkeypatch):
    soundfile.write(tmp_path / "a.wav", SAMPLES, RATE)
    monkeypatch.setitem(sys.modules, "soundfile", None)
    with pytest.raises(InputError, match=r"pip install 'dskv\[audio\]'"):
        compute_features(tmp_path)


def test_the_core_loads_neither_the_front_end_nor_its_extra():
    script = """
import contextlib, sys, dskv, dskv.cli
dskv.cli.main(["--help"])
assert "numpy" not in sys.modules
with contextlib.suppress(SystemExit):
    dskv.cli.main(["evaluate", "--help"])
assert "dskv.frontend" not in sys.modules
with contextlib.suppress(SystemExit):
    dskv.cli.main(["extract", "--help"])
assert not {"soundfile", "numba", "scipy"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
