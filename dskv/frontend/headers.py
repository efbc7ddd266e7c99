"""Whether an audio file is as long as its header says. libsndfile reads the lesser without complaint."""

import os
import re
import struct
from typing import Any, BinaryIO

SPHERE_HEADER_BYTES = 1024
# A program that writes WAV to a pipe cannot know the length, and declares one of about 2 or 4 GB.
UNKNOWN_LENGTH = 0x7F000000
STRAY_BYTES = 1024
SHORTER, LONGER = "is shorter than its header says", "is longer than its header says"
# A chunk's name, perhaps after a byte of padding, or an ID3 tag.
_TRAILER = re.compile(rb".?(?:[A-Za-z_][\w ]{3}|ID3|TAG)", re.DOTALL)
_LOGGED_SIZE = re.compile(
    r"^ *(?:riff|riff size|data|data size|ssnd) *: (\d+) \(should be (\d+)\)", re.I | re.M
)


def length_fault(sound: Any, stream: BinaryIO, header: bytes) -> str | None:
    """`sound` and `stream` are one open file. FLAC and MP3 fail as they are decoded."""
    if header.startswith(b"RIFF"):
        return _wav_fault(stream)
    if sound.format == "NIST":
        found = re.search(rb"sample_count -i (\d+)", header)
        declared = int(found[1]) if found else 0
        # Some corpora count the samples of both channels together.
        is_cut = declared > sound.frames and declared != sound.frames * sound.channels
    else:
        sizes = _LOGGED_SIZE.findall(sound.extra_info)
        is_cut = any(int(actual) < int(declared) < UNKNOWN_LENGTH for declared, actual in sizes)
        is_cut |= "lacks an end-of-stream bit" in sound.extra_info
    return SHORTER if is_cut else None


def _wav_fault(stream: BinaryIO) -> str | None:
    """From the chunks themselves, since a file with many overflows libsndfile's log."""
    stream.seek(12)
    while len(chunk := stream.read(8)) == 8:
        name, size = struct.unpack("<4sI", chunk)
        if name != b"data":
            stream.seek(size + size % 2, os.SEEK_CUR)
        elif stream.seek(size, os.SEEK_CUR) > os.fstat(stream.fileno()).st_size:
            return SHORTER if size < UNKNOWN_LENGTH else None
        else:
            # A recorder that was stopped abruptly leaves samples after the length that it last wrote.
            rest = stream.read(STRAY_BYTES)
            return LONGER if len(rest) == STRAY_BYTES and any(rest) and not _TRAILER.match(rest) else None
    return None
