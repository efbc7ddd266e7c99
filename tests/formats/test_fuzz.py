"""Damaged files give a result or an InputError, never another exception."""

import gzip
import io
import os
import random
from contextlib import suppress

import numpy as np
import polars as pl
import pytest

from dskv.errors import InputError
from dskv.formats import kaldi
from dskv.formats.labels import read_enrolment, read_metadata, read_utt2spk
from dskv.formats.trials import read_scores, read_trials
from dskv.formats.vectors import read_embeddings

ROUNDS = int(os.environ.get("DSKV_FUZZ_ROUNDS", "60"))
PIECES = [
    b"",
    *(bytes([byte]) for byte in b' \t\n\r,;"#*[]:|-.09\0\xff'),
    b"nan",
    b"\n\n",
    b"id",
    b"\xc2\xa0",
]
VECTOR = kaldi.vector_bytes(np.float32([1, 2]), False)
ARK = b"a " + VECTOR + b"b " + VECTOR


def saved(save, *arrays, **named):
    buffer = io.BytesIO()
    save(buffer, *arrays, **named)
    return buffer.getvalue()


def read_vectors(path):
    return read_embeddings(path).read(slice(None))


SAMPLES = {
    "key": (read_trials, b"a x target\nb y nontarget\n"),
    "key.gz": (read_trials, gzip.compress(b"1 a x\n0 b y\n", mtime=0)),
    "key.tsv": (read_trials, b"modelid\tsegmentid\ttargettype\tage\na\tx\ttarget\t3\nb\ty\tnontarget\t4\n"),
    "scores": (read_scores, b"a*x 0.5 1\nb*y -1 0\n"),
    "scores.csv": (read_scores, b'model,test,score\n"a",x,0.5\nb,y,1\n'),
    "utt2spk": (read_utt2spk, b"id spk\na s\nb t\n"),
    "spk2utt": (read_enrolment, b"s a b\nt c\n"),
    "models.csv": (read_enrolment, b"model,segments\ns,a b\nt,c\n"),
    "metadata.csv": (read_metadata, b"id,spk,age\na,s,3\nb,t,4.5\n"),
    "plda": (kaldi.read_plda, kaldi.plda_bytes(np.ones(2), np.eye(2), np.ones(2), False)),
    "binary.ark": (read_vectors, ARK),
    "text.ark": (read_vectors, b"a [ 1 2 ]\nb [\n 3 4 ]\n"),
    "vectors.scp": (read_vectors, b"a two.ark:2\nb two.ark:22\n"),
    "wide.csv": (read_vectors, b"id,x0,x1\na,1,2.5\nb,3,4\n"),
    "list.csv": (read_vectors, b"id,values[2]\na,1 2.5\nb,3 4\n"),
    "vectors.npy": (read_vectors, saved(np.save, np.eye(2))),
    "vectors.npz": (read_vectors, saved(np.savez_compressed, x=np.eye(2), ids=["a", "b"])),
    "vectors.parquet": (read_vectors, saved(pl.DataFrame({"id": ["a"], "vector": [[1.0, 2]]}).write_parquet)),
}


@pytest.mark.filterwarnings("ignore:Reading `.npy`")
@pytest.mark.parametrize("name", SAMPLES)
def test_damage_is_read_or_refused(tmp_path, name):
    read, sample = SAMPLES[name]
    (tmp_path / "two.ark").write_bytes(ARK)
    (tmp_path / name).write_bytes(sample)
    read(tmp_path / name)
    generator = random.Random(name)
    for _ in range(ROUNDS):
        content = bytearray(sample)
        for _ in range(generator.randint(1, 3)):
            start, size = generator.randrange(len(content) + 1), generator.choice([0, 1, 1, 1, 1, 4, 1000])
            content[start : start + size] = generator.choice(PIECES)
        (tmp_path / name).unlink()
        (tmp_path / name).write_bytes(content)
        with suppress(InputError):
            read(tmp_path / name)
