"""Write the synthetic files that the tutorial and the guides use: python sample_data.py FOLDER

The vectors are drawn from a random model, so their error rates say nothing about any real system.
"""

import sys
from contextlib import chdir
from pathlib import Path

import numpy as np
import polars as pl
import xarray as xr

import dskv

DIM, SESSIONS, TAKES = 64, 4, 2


def corpus(speakers: int, seed: int, is_shifted: bool = False) -> xr.Dataset:
    """Draw speakers with ids in VoxCeleb's form. Two in five are women, and short segments are noisier.

    `dskv.simulate` would be shorter, but its last bits depend on the processor, and the manual shows them.
    """
    world, random = np.random.default_rng(0), np.random.default_rng(seed)
    speaker, session, take = np.indices((speakers, SESSIONS, TAKES)).reshape(3, -1)
    names = [f"id{seed}{number:03}" for number in speaker]
    sessions = [f"{name}/video{number}" for name, number in zip(names, session, strict=True)]
    ids = [f"{each}/{number}.wav" for each, number in zip(sessions, take, strict=True)]
    is_female = speaker % 5 < 2
    duration = random.uniform(2, 12, len(ids)).round(1)

    voices = random.normal(size=(speakers, DIM)) * np.linspace(1.8, 0.3, DIM)
    vectors = voices[speaker] + random.normal(size=(len(ids), DIM)) * (0.85 + 1 / duration[:, None])
    vectors[is_female] += world.normal(size=DIM) * 0.5
    scales = world.uniform(0.5, 1.5, DIM)
    if is_shifted:
        # Another domain moves the mean, and adds noise in five directions.
        for direction in world.normal(size=(5, DIM)):
            vectors += random.normal(0.25, 0.25, (len(ids), 1)) * direction
    gender = np.where(is_female, "f", "m")
    return dskv.embeddings(
        (vectors * scales).astype(np.float32), ids, names, gender=gender, duration=duration
    )


def write_voxceleb(sets: dict[str, xr.Dataset]) -> None:
    """Write each set's vectors, the labels of all of them, and two trial lists."""
    for name, data in sets.items():
        dskv.save_embeddings(data.drop_vars(["speaker", "gender", "duration"]), f"{name}.scp")
    labelled = [data for name, data in sets.items() if name != "field"]
    columns = ("segment", "speaker", "gender", "duration")
    table = pl.concat(
        pl.DataFrame({name: data[name].values.tolist() for name in columns}) for data in labelled
    )
    table.write_csv("utts.tsv", separator="\t")
    write_lines("utt2spk", table.select("segment", "speaker"))
    for name in ("dev", "test"):
        vectors = dskv.read_embeddings(f"{name}.scp", metadata="utts.tsv", from_id="*/{session}/*")
        drawn = dskv.trials(vectors, pairs="same.gender and not same.session", targets=2400, nontargets=40000)
        columns = (
            drawn.is_target.values.astype(int),
            drawn.model.values.tolist(),
            drawn.segment.values.tolist(),
        )
        write_lines(f"{name}.key", pl.DataFrame(list(columns), orient="col"))


def write_nist(sets: dict[str, xr.Dataset]) -> None:
    """Write an enrolment map and a key in the layout of SRE18, for each of two sets."""
    for name, data in sets.items():
        ids = [f"{name}{place:04}.sph" for place in range(data.sizes["segment"])]
        dskv.save_embeddings(dskv.embeddings(data.vector.values, ids), f"sre/{name}.scp")
        segments = pl.DataFrame(
            {"segmentid": ids, "speaker": data.speaker.values.tolist(), "gender": data.gender.values.tolist()}
        ).with_row_index("place")
        number, take = pl.col("place") // (SESSIONS * TAKES), pl.col("place") % (SESSIONS * TAKES)
        segments = segments.with_columns(num_enroll_segs=1 + number % 2 * 2, take=take)
        enrolment = segments.filter(pl.col("take") < pl.col("num_enroll_segs")).rename({"speaker": "modelid"})
        enrolment.select("modelid", "segmentid").write_csv(f"sre/{name}_enrollment.tsv", separator="\t")
        models = enrolment.filter(take=0).select("modelid", "gender", "num_enroll_segs")
        tests = segments.filter(pl.col("take") >= 3).select("segmentid", "speaker", "gender", "take")
        is_target = pl.col("modelid") == pl.col("speaker")
        key = models.join(tests, on="gender", maintain_order="left_right").select(
            "modelid",
            "segmentid",
            side=pl.lit("a"),
            targettype=either(is_target, "target", "nontarget"),
            num_enroll_segs="num_enroll_segs",
            phone_num_match=either(is_target & (pl.col("take") == 3), "Y", "N"),
            gender=either(pl.col("gender") == "f", "female", "male"),
            source_type=either(pl.col("take") % 2 == 1, "pstn", "voip"),
            data_source=pl.lit("cmn2"),
        )
        key.write_csv(f"sre/{name}_key.tsv", separator="\t")


def write_spoofing(name: str, seed: int) -> None:
    """Write the keys and scores of a verifier and of a countermeasure, in the layout of ASVspoof 2019."""
    random = np.random.default_rng(seed)
    # The mean score that the verifier and the countermeasure give to each kind of segment.
    means = {"bonafide": (4, 4), "A01": (1.5, -2), "A02": (3.5, -1), "A03": (4, 1)}
    asv, cm = [], []
    for speaker in range(40):
        for take, attack in enumerate(["bonafide"] * 15 + ["A01", "A02", "A03"] * 10):
            test, claimed = f"{name}{speaker:02}_{take:02}", f"{name}{speaker:02}"
            asv_score, cm_score = random.normal(means[attack]).round(4)
            if attack == "bonafide":
                cm.append((claimed, test, "-", "-", "bonafide", cm_score))
                asv.append((claimed, test, attack, "target", asv_score))
                for other in (speaker + random.choice(39, 4, replace=False) + 1) % 40:
                    asv.append((f"{name}{other:02}", test, attack, "nontarget", round(random.normal(), 4)))
            else:
                cm.append((claimed, test, "-", attack, "spoof", cm_score))
                asv.append((claimed, test, attack, "spoof", asv_score))
    for system, rows, ids in (("asv", asv, [0, 1]), ("cm", cm, [1])):
        table = pl.DataFrame(rows, orient="row")
        write_lines(f"spoof/{name}-{system}.key", table[:, :-1])
        write_lines(f"spoof/{name}-{system}.txt", table[:, [*ids, -1]])


def either(condition: pl.Expr, yes: str, no: str) -> pl.Expr:
    return pl.when(condition).then(pl.lit(yes)).otherwise(pl.lit(no))


def write_lines(name: str, table: pl.DataFrame) -> None:
    table.write_csv(name, separator=" ", include_header=False)


def write_all(folder: Path) -> None:
    """Make the folder, which must not exist yet, and write every file."""
    folder.mkdir()
    with chdir(folder):
        Path("sre").mkdir()
        Path("spoof").mkdir()
        sets = {"train": corpus(400, 1), "dev": corpus(100, 2), "test": corpus(100, 3)}
        write_voxceleb(
            sets | {"field": corpus(200, 4, is_shifted=True), "field-test": corpus(100, 5, is_shifted=True)}
        )
        write_nist({"dev": corpus(100, 6, is_shifted=True), "eval": corpus(100, 7, is_shifted=True)})
        write_spoofing("dev", 1)
        write_spoofing("eval", 2)


if __name__ == "__main__":
    if len(sys.argv) != 2 or Path(sys.argv[1]).exists():
        sys.exit("usage: python sample_data.py FOLDER, where FOLDER does not exist yet")
    write_all(Path(sys.argv[1]))
