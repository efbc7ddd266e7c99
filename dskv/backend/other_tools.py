"""Back ends from the model files of Kaldi, VBx and WeSpeaker."""

import itertools
import logging
import math
from dataclasses import dataclass
from typing import Annotated, TypeAlias

import numpy as np

from dskv.backend.backend import Backend
from dskv.backend.scorers.base import Scorer
from dskv.backend.scorers.cosine import Cosine
from dskv.backend.scorers.plda import Plda, PldaNorm
from dskv.backend.statistics import gather_statistics
from dskv.backend.transforms import Chain, Projection, Rescale, Shift
from dskv.errors import InputError, option
from dskv.inputs.conversion import as_embeddings, is_path
from dskv.inputs.types import EmbeddingsLike
from dskv.io.embeddings.numpy_files import mapped_array
from dskv.io.files import container
from dskv.io.kaldi import objects as kaldi
from dskv.io.locations import PathLike
from dskv.options import Option, takes_options
from dskv.threads import one_blas_thread

ModelFile: TypeAlias = Annotated[PathLike, Option(reads="other")]
NO_MEAN = "none"
logger = logging.getLogger("dskv")


@takes_options
def import_kaldi(
    mean: ModelFile | None = None,
    transform: ModelFile | None = None,
    plda: ModelFile | None = None,
    *,
    plda_norm: Annotated[PldaNorm, Option(metavar="MODE")] = "kaldi",
    length_norm: bool = True,
    dim: Annotated[int | None, Option(least=1)] = None,
) -> Backend:
    """Make a back end that scores as Kaldi's recipes do, from their model files.

    Parameters
    ----------
    mean
        The mean that the recipe subtracts, usually mean.vec. Give the word none if the vectors are already
        centred.
    transform
        The LDA or whitening transform, usually transform.mat. VBx's transform.h5 also works.
    plda
        Kaldi's PLDA file. Without it, the model scores by cosine.
    plda_norm
        The length normalisation inside PLDA: kaldi scales a vector to the length that the model expects,
        simple scales it to the square root of the dimension, and none leaves it as it is.
    length_norm
        Whether the recipe has ivector-normalize-length, as most do.
    dim
        The vectors' dimension. Without a mean, dskv needs it to tell whether the transform's last column is
        an offset.

    Returns
    -------
    The back end, which averages a model's vectors before its steps.
    """
    if plda is None and plda_norm != "kaldi":
        logger.warning("%s has no effect without %s", option("plda_norm"), option("plda"))
    if transform is None and plda is None and mean in (None, NO_MEAN):
        raise InputError(f"name the files to import: {', '.join(map(option, ('mean', 'transform', 'plda')))}")
    is_vbx = transform is not None and container(transform) == "hdf5"
    if mean is None and not is_vbx:
        raise InputError(
            "Kaldi's recipes subtract a mean before these files apply, and scores are wrong without it: "
            f"pass {option('mean', 'mean.vec')}, or {option('mean', NO_MEAN)} "
            "if your vectors are already centred"
        )

    files: list[_Stage] = []
    if mean is not None and mean != NO_MEAN:
        vector = _read_mean(mean)
        files.append(_Stage(str(mean), len(vector), len(vector), (Shift(vector),)))
    if transform is not None:
        input_dim = files[-1].output_dim if files else dim
        files.append(_vbx_transform(transform) if is_vbx else _kaldi_transform(transform, input_dim))
    scorer: Scorer = Cosine()
    if plda is not None:
        centre, rows, psi = kaldi.read_plda(plda)
        scorer = Plda(centre, rows, psi, plda_norm)
        files.append(_Stage(str(plda), len(centre), len(centre)))
    _require_matching_dims(files if dim is None else [_Stage(option("dim"), dim, dim), *files])

    chain = tuple(step for stage in files for step in stage.transforms)
    if length_norm:
        chain = (*chain, Rescale(1.0 if is_vbx else math.sqrt(files[-1].output_dim)))
    history = {"imported": [stage.origin for stage in files]}
    return Backend(files[0].input_dim, chain, scorer, "raw-mean", history=history)


@takes_options
@one_blas_thread()
def import_wespeaker(
    plda: ModelFile, mean: Annotated[EmbeddingsLike | None, Option(metavar="FILE")] = None
) -> Backend:
    """Make a back end that scores as WeSpeaker's eval_plda.py does by default, enrolment counts included.

    Parameters
    ----------
    plda
        WeSpeaker's PLDA, an HDF5 file.
    mean
        What to subtract from every vector: WeSpeaker's mean_vec.npy, a Kaldi .vec file, the mean of some
        in-domain embeddings, or the word none.

    Returns
    -------
    The back end, which averages a model's vectors before its steps.
    """
    if mean is None:
        return _read_wespeaker(plda, None)
    if isinstance(mean, str) and mean == NO_MEAN:
        return _read_wespeaker(plda, np.zeros(1))
    if is_path(mean) and _is_mean_file(mean):
        return _read_wespeaker(plda, _read_mean(mean))
    vectors = as_embeddings(mean, "the vectors to average")
    return _read_wespeaker(plda, gather_statistics(vectors, (), scatter=False).mean)


@dataclass(frozen=True)
class _Stage:
    """What one of a recipe's files does to a vector."""

    origin: str
    input_dim: int
    output_dim: int
    transforms: Chain = ()


def _require_matching_dims(stages: list[_Stage]) -> None:
    for first, second in itertools.pairwise(stages):
        if first.output_dim != second.input_dim:
            raise InputError(
                f"{first.origin} gives {first.output_dim} dimensions but {second.origin} takes "
                f"{second.input_dim}: is a file missing?"
            )


def _is_mean_file(path: PathLike) -> bool:
    """Whether the file holds one bare vector, as Kaldi's `mean.vec` and WeSpeaker's `mean_vec.npy` do."""
    name = str(path).lower()
    return name.endswith(".vec") or (name.endswith(".npy") and mapped_array(path).ndim == 1)


def _read_mean(path: PathLike) -> np.ndarray:
    """The vector in a Kaldi or NumPy file, in float64."""
    if container(path) != "npy":
        return kaldi.read_vector(path)
    array = mapped_array(path)
    if array.dtype.kind not in "fiu" or not array.size or array.shape not in ((array.size,), (1, array.size)):
        raise InputError(f"{path} holds {array.dtype} of shape {array.shape}, where one vector is needed")
    return kaldi.require_finite(np.array(array, np.float64).ravel(), path)


def _kaldi_transform(path: PathLike, input_dim: int | None) -> _Stage:
    """Kaldi takes the last column as an offset when the vectors have one dimension fewer."""
    matrix = kaldi.read_matrix(path)
    columns = matrix.shape[1]
    if input_dim is None:
        input_dim = columns - 1
        logger.warning(
            "%s has %s columns, read as %s dimensions and an offset, as ivector-compute-lda writes it. "
            "Pass %s to confirm that, or %s if it has no offset",
            path,
            columns,
            input_dim,
            option("dim", input_dim),
            option("dim", columns),
        )
    if columns == input_dim + 1:
        projection = Projection("transform", np.zeros(input_dim), matrix[:, :-1].copy(), matrix[:, -1].copy())
    else:
        projection = Projection("transform", np.zeros(columns), matrix)
    return _Stage(str(path), len(projection.mean), len(matrix), (projection,))


def _vbx_transform(path: PathLike) -> _Stage:
    """VBx centres, normalises the length, projects, and centres again."""
    from dskv.io.containers.hdf5 import read_vbx_transform

    first_mean, lda, second_mean = read_vbx_transform(path)
    projection = Projection("lda", np.zeros(len(lda)), lda.T.copy(), -second_mean)
    return _Stage(str(path), len(lda), len(second_mean), (Shift(first_mean), Rescale(), projection))


def _read_wespeaker(plda: PathLike, mean: np.ndarray | None) -> Backend:
    """WeSpeaker's two-covariance model, scored as the version of eval_plda.py that wrote the file does."""
    from dskv.io.containers.hdf5 import read_wespeaker_plda

    model = read_wespeaker_plda(plda)
    dim = len(model.mu)
    if mean is None and model.subtract_train_set_mean:
        raise InputError(
            f"{plda} was trained on centred vectors, and does not hold their mean: pass {option('mean')} "
            f"with a mean file or in-domain vectors, or {option('mean', NO_MEAN)} "
            "if yours are already centred"
        )
    chain: Chain = ()
    if mean is not None and mean.any():
        if mean.size != dim:
            raise InputError(f"{option('mean')} has {mean.size} dimensions but {plda} takes {dim}")
        chain = (Shift(mean),)
    if model.normalize_length:
        chain = (*chain, Rescale(math.sqrt(dim)))
    centre = np.linalg.lstsq(model.transform, -model.offset)[0]
    scorer = Plda(centre, model.transform, model.psi, "simple" if model.normalize_length else "none")
    return Backend(dim, chain, scorer, "raw-mean", not model.uses_counts, history={"imported": [str(plda)]})
