import gzip

import pytest

from dskv import InputError
from dskv.formats.recordings import list_recordings

CLEAN = "a one.wav\n#b my audio/twö.flac\n"


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode(),
        gzip.compress(CLEAN.encode()),
        '# made today\n\n  a\tone.wav  \n"#b"   "my audio/twö.flac"'.encode(),
    ],
)
def test_a_wav_scp_reads_the_same_however_it_was_saved(tmp_path, data):
    for folder in ("my audio", "data"):
        (tmp_path / folder).mkdir()
    paths = tmp_path / "data" / "one.wav", tmp_path / "my audio" / "twö.flac"
    for path in paths:
        path.touch()
    (tmp_path / "data" / "wav.scp").write_bytes(data)
    assert list_recordings(tmp_path / "data" / "wav.scp").rows() == [
        ("a", str(paths[0])),
        ("#b", str(paths[1])),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a a.wav\nb sph2pipe -f wav b.sph |\n", "line 2.*shell command"),
        ("a -\n", "line 1.*shell command"),
        ("a a.wav\n\nb\n", "line 3.*has no path"),
        ("a a.wav\na b.wav\n", "line 2.*repeats an id"),
        ("# nothing\n", "lists no recording"),
        ("", "is empty"),
    ],
)
def test_a_bad_wav_scp_is_refused(tmp_path, text, message):
    (tmp_path / "wav.scp").write_text(text)
    with pytest.raises(InputError, match=message):
        list_recordings(tmp_path / "wav.scp")


def test_a_folder_is_listed_in_depth_without_hidden_files_or_loops(tmp_path):
    with pytest.raises(InputError, match="holds no"):
        list_recordings(tmp_path)
    for name in ("b/x/1.WAV", "a.1.flac", "b/._1.wav", ".trash/c.wav", "notes.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    assert list_recordings(tmp_path)["id"].to_list() == ["a.1", "b/x/1"]
