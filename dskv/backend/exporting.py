"""A back end as Kaldi's three model files."""

import itertools
import logging
import math
import shlex

import numpy as np

from dskv.backend.calibration import Calibration
from dskv.backend.parts import BackendParts
from dskv.backend.scorers.plda import Plda
from dskv.backend.transforms import Chain, Projection, Rescale, Shift, apply_chain
from dskv.errors import InputError, option
from dskv.io.file_identity import same_file
from dskv.io.kaldi import objects as kaldi
from dskv.io.locations import PathLike
from dskv.io.output.atomic import atomic_output, together
from dskv.threads import one_blas_thread

logger = logging.getLogger("dskv")


def export_kaldi(backend: BackendParts, paths: dict[str, PathLike], text: bool, overwrite: bool) -> str:
    """Write the files at `paths["mean"]`, `["transform"]` and `["plda"]`, and return Kaldi's commands."""
    plda = _exportable_plda(backend)
    files = _file_contents(backend, plda, text)
    for first, second in itertools.combinations(paths, 2):
        if same_file(paths[first], paths[second]):
            raise InputError(
                f"{option(first)} and {option(second)} are both {paths[first]}: name three different files"
            )
    with together():
        for name, path in paths.items():
            with atomic_output(path, overwrite) as staging:
                staging.write_bytes(files[name])
    calibration = _whole_calibration(backend, plda)
    if calibration is not None:
        logger.warning(
            "Kaldi's files cannot hold the model's calibration, %s, so the last of the printed commands "
            "applies it",
            calibration,
        )
    if backend.threshold is not None:
        logger.warning("Kaldi's files cannot hold the model's threshold, %r", backend.threshold)
    return _commands(backend, plda, calibration, paths)


def _whole_calibration(backend: BackendParts, plda: Plda) -> Calibration | None:
    """The map from Kaldi's scores to the back end's: the PLDA's own calibration, and then any other."""
    if not plda.is_calibrated:
        return backend.calibration
    own = Calibration(plda.scale, plda.offset, prior=0.5)
    return own if backend.calibration is None else own.then(backend.calibration)


def _exportable_plda(backend: BackendParts) -> Plda:
    """The back end's scorer, if Kaldi's pipeline can score as the back end does."""
    plda = backend.scorer
    if not isinstance(plda, Plda) or backend.dim is None:
        raise InputError(f"Kaldi's files hold a generative PLDA, but this model's scorer is {plda}")
    if backend.normalisation is not None:
        raise InputError(
            f"Kaldi's files cannot hold a cohort: export the model that was trained without {option('norm')}"
        )
    if backend.enroll_rule == "mean-score":
        raise InputError(
            "Kaldi averages a model's vectors, never their scores: "
            f"export a model whose {option('enroll_rule')} is mean or raw-mean"
        )
    return plda


@one_blas_thread()
def _file_contents(backend: BackendParts, plda: Plda, text: bool) -> dict[str, bytes]:
    """Kaldi subtracts a mean, applies one affine transform, normalises the length, and then scores."""
    assert backend.dim is not None
    for step in backend.chain:
        if not isinstance(step, Shift | Projection | Rescale):
            raise InputError(f"Kaldi's files cannot hold the step {step}, which is not affine")
    rescales = [(place, step) for place, step in enumerate(backend.chain) if isinstance(step, Rescale)]
    if len(rescales) > 1:
        raise InputError("Kaldi's recipes normalise the length once, but this model does so several times")
    split = rescales[0][0] if rescales else len(backend.chain)
    first = backend.chain[0] if split else None
    mean = first.mean if isinstance(first, Shift | Projection) else np.zeros(backend.dim)
    matrix, offset = _affine(backend.chain[:split], mean)

    # Steps after the length norm, and its scale, fold into the PLDA's own transform.
    size = len(matrix)
    later, later_offset = _affine(backend.chain[split + 1 :], np.zeros(size))
    later = later * (rescales[0][1].length / math.sqrt(size) if rescales else 1.0)
    centre = np.linalg.lstsq(later, plda.mean - later_offset)[0]
    missing = size - len(plda.psi)
    if missing and plda.length_norm != "none":
        raise InputError(
            "Kaldi's length norm needs a PLDA that varies in every dimension; reduce them with lda"
        )
    rows, psi = np.pad(plda.transform @ later, ((0, missing), (0, 0))), np.pad(plda.psi, (0, missing))
    return {
        "mean": kaldi.vector_bytes(mean, text),
        "transform": kaldi.matrix_bytes(np.column_stack([matrix, offset]), text),
        "plda": kaldi.plda_bytes(centre, rows, psi, text),
    }


def _commands(
    backend: BackendParts, scorer: Plda, calibration: Calibration | None, paths: dict[str, PathLike]
) -> str:
    # Kaldi hands each pipeline to another shell, so a path inside one is quoted twice.
    mean, transform, plda = (_shell_word(paths[name]) for name in ("mean", "transform", "plda"))
    steps = f"ivector-subtract-global-mean {mean} ark:- ark:- | transform-vec {transform} ark:- ark:- |"
    if any(isinstance(step, Rescale) for step in backend.chain):
        steps += " ivector-normalize-length ark:- ark:- |"
    average = "ivector-mean ark:spk2utt ark:- ark:- ark,t:num_utts.ark |"
    enrol = f"{average} {steps}" if backend.enroll_rule == "raw-mean" else f"{steps} {average}"
    norm = {"none": "--normalize-length=false", "kaldi": "", "simple": "--simple-length-normalization=true"}
    options = [norm[scorer.length_norm], "" if backend.ignore_counts else "--num-utts=ark:num_utts.ark"]
    models = shlex.quote(f"ark:copy-vector scp:enroll.scp ark:- | {enrol}")
    tests = shlex.quote(f"ark:copy-vector scp:test.scp ark:- | {steps}")
    scoring = (
        f"copy-vector {models} ark:models.ark\n"
        f"ivector-plda-scoring {' '.join(filter(None, options))} {plda} ark:models.ark \\\n"
        f'  {tests} "cut -d\\  -f1,2 trials |"'
    )
    if calibration is None:
        return f"{scoring} scores"
    calibrated = f"$3 * {calibration.scale!r} + {calibration.offset!r}"
    return (
        f"{scoring} uncalibrated-scores\n"
        f"""awk '{{ printf "%s %s %.9g\\n", $1, $2, {calibrated} }}' uncalibrated-scores > scores"""
    )


def _shell_word(path: PathLike) -> str:
    return shlex.quote(f"./{path}" if str(path).startswith("-") else str(path))


def _affine(chain: Chain, origin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The matrix and offset with which a chain of linear steps acts on `x - origin`."""
    matrix = np.eye(len(origin))
    for step in chain:
        matrix = step.matrix @ matrix if isinstance(step, Projection) else matrix
    return matrix, apply_chain(chain, origin[None])[0]
