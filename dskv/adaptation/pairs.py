"""Every pair of a set of vectors, as discriminative training sees them.

The vectors are whitened once and stay where the tasks run. A pass moves only parameters and gradients.
"""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import numpy as np

from dskv import kernels
from dskv.backend.backend import Backend
from dskv.backend.prepared import PairKernel, Prepared
from dskv.backend.scorers.base import Batch
from dskv.backend.scorers.cosine import Cosine
from dskv.backend.scorers.discriminative import DiscriminativePlda, Quadratic
from dskv.backend.scorers.plda import Plda
from dskv.backend.statistics import gather_statistics
from dskv.backend.transforms import Chain, Projection, apply_chain
from dskv.data.embeddings import Embeddings, naming_faults
from dskv.engine import parallel
from dskv.engine.fingerprints import fingerprint
from dskv.engine.parallel import Future
from dskv.engine.resuming import keep_until_success
from dskv.engine.tiles import Cells, Matrix, Side, Tile, block_spans
from dskv.engine.vectors import persist_rows
from dskv.engine.workdir import WorkDir
from dskv.errors import InputError, option

# Whitening trusts the model's covariance by this much, so that it works with fewer vectors than dimensions.
MODEL_SHARE = 0.1
# The origin is distant if its squared distance from the model's mean is this many times the total variance.
DISTANT_ORIGIN = 25.0
logger = logging.getLogger("dskv")


@dataclass(frozen=True)
class Loss:
    """The loss of a pair of vectors.

    It is the logistic or `hinge` loss of `score - shift`, times the weight of the pair's class. Unsupervised
    training adds `cosine * (cosine_base - cosine_weight * sigmoid(score - threshold))`, and takes a pair to
    be a target if a teacher scores it over `threshold`.
    """

    shift: float = 0.0
    target_weight: float = 1.0
    nontarget_weight: float = 1.0
    threshold: float = 0.0
    cosine_weight: float = 0.0
    cosine_base: float = 0.0
    hinge: bool = False

    @classmethod
    def weighted(cls, threshold: float, targets: int, nontargets: int, hinge: bool = False) -> "Loss":
        """Weight the classes by the threshold's prior, so that scores with no information lose about 1."""
        prior = 1 / (1 + math.exp(threshold))
        entropy = prior * math.log1p(math.exp(threshold)) + (1 - prior) * math.log1p(math.exp(-threshold))
        return cls(threshold, prior / entropy / targets, (1 - prior) / entropy / nontargets, hinge=hinge)

    def settings(self) -> np.ndarray:
        """Return the fields as the array that the kernels take."""
        return np.array(list(vars(self).values()), np.float32)

    def of_tile(self, tile: Tile, scores: np.ndarray, signs: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the loss, and its derivative by each score."""
        settings = self.settings()
        slopes = np.empty_like(scores)
        loss = kernels.pair_losses(scores, signs, settings, self.hinge, slopes)
        if self.cosine_weight:
            cosines = kernels.dense_products(
                tile.row_block.extras["unit"], kernels.pack(tile.column_block.extras["unit"])
            )
            loss += kernels.add_cosine_term(scores, signs, cosines, settings[3:], slopes)
        return loss, slopes


def require_plda(backend: Backend) -> Plda | DiscriminativePlda:
    """Return the back end's PLDA, whether generative or discriminative, or refuse the back end."""
    if not isinstance(backend.scorer, Plda | DiscriminativePlda):
        raise InputError(
            f"discriminative training starts from a PLDA, but the scorer is {backend.scorer}: "
            f"start from a model that was trained with {option('scorer', 'plda')}"
        )
    return backend.scorer


@dataclass(frozen=True)
class TrainingSpace:
    """Where training happens: the PLDA's points, centred and whitened. `start` is the model's score there."""

    chain: Chain
    plda: Plda
    whitening: Projection
    start: Quadratic

    @classmethod
    def of(cls, backend: Backend, embeddings: Embeddings) -> "TrainingSpace":
        """Return the space in which these vectors are centred and nearly white."""
        scorer = require_plda(backend)
        plda = scorer if isinstance(scorer, Plda) else scorer.space
        chain = cast(Chain, (*backend.chain, plda.points))  # The statistics only call each entry.
        statistics = gather_statistics(embeddings, chain)
        root = np.linalg.cholesky(statistics.covariance() + MODEL_SHARE * np.diag(1 + plda.psi))
        whitening = Projection("whiten", statistics.mean, np.linalg.inv(root))
        return cls(backend.chain, plda, whitening, Quadratic.of(scorer).substitute(root, statistics.mean))

    def four_terms(self) -> np.ndarray:
        """Return the P, Q, c and k terms of `start` about the origin of the PLDA's input, each in a row.

        About a distant origin the terms would be huge and cancel, so the model's mean then takes its place.
        """
        offset = self.plda.transform @ self.plda.mean
        if offset @ offset > DISTANT_ORIGIN * (1 + self.plda.psi).sum():
            offset = 0 * offset
        matrix = self.whitening.matrix
        mean = self.whitening.mean + offset
        root = np.linalg.inv(matrix)
        parts = vars(self.start.substitute(matrix, -matrix @ mean))
        nothing = {name: 0 * value for name, value in parts.items()}
        terms = [Quadratic(**nothing | {name: value}) for name, value in parts.items()]
        return np.array([term.substitute(root, mean).flat() for term in terms])

    def scorer(
        self, flat: np.ndarray, kind: type[DiscriminativePlda], threshold: float | None
    ) -> DiscriminativePlda:
        """Return the scorer of a flat form in this space. `threshold` is the only one that it is right at."""
        matrix, mean = self.whitening.matrix, self.whitening.mean
        return kind.of(self.plda, Quadratic.from_flat(flat).substitute(matrix, -matrix @ mean), threshold)


class Pairs:
    """Every unordered pair of some vectors, or those that `cells` passes.

    With no `speakers`, the vectors keep their cosines.

    With a work folder, each pass's result is stored under a hash of all that it depends on. The optimisers
    are deterministic, so a rerun replays the stored passes, and goes on from the state it had reached.
    """

    def __init__(
        self,
        space: TrainingSpace,
        embeddings: Embeddings,
        speakers: np.ndarray | None,
        cells: Cells | None = None,
    ) -> None:
        self.length = len(embeddings)
        self.cells = cells
        self.runs = block_spans(len(embeddings))
        shared = parallel.hold((space.chain, space.plda, space.whitening)), parallel.hold(speakers)
        with naming_faults(embeddings.ids, embeddings.origin):
            self.blocks = persist_rows(_whiten, embeddings.vectors, self.runs, shared, label="prepare")
        self.workdir = WorkDir.chosen()
        self.has_resumed = False
        self.fingerprints = parallel.map(fingerprint, self.blocks, label="prepare") if self.workdir else []
        if self.workdir and cells is not None:
            self.fingerprints.append(fingerprint(cells))

    def matrix(self, rows: list[Future[Prepared]], columns: list[Future[Prepared]]) -> Matrix:
        """Return the matrix of the products of two forms of the blocks."""
        return Matrix(PairKernel(), Side(rows, self.length), Side(columns, self.length), cells=self.cells)

    def remembered(self, what: str, inputs: list[object], make: Callable[[], np.ndarray]) -> np.ndarray:
        """Return the result of the pass `make`, which depends only on the vectors and on `inputs`."""
        if self.workdir is None:
            return make()
        name = f"dt-{what}-{fingerprint(self.fingerprints, inputs)}"
        if not self.has_resumed and self.workdir.load(name) is not None:
            logger.info("reusing the training steps that were saved in %s", self.workdir.path)
            self.has_resumed = True
        keep_until_success(self.workdir, name)
        return self.workdir.remembered(name, make)


def _whiten(
    vectors: np.ndarray, run: slice, stages: tuple[Chain, Plda, Projection], speakers: np.ndarray | None
) -> Prepared:
    chain, plda, whitening = stages
    vectors = apply_chain(chain, vectors)
    if speakers is None:
        extras = {"unit": Cosine().prepare(Batch(vectors)).vectors}
    else:
        extras = {"speaker": speakers[run].astype(np.int32)}
    return Prepared(whitening(plda.points(vectors)).astype(np.float32), None, extras)


def pair_signs(tile: Tile, taught: np.ndarray | None, threshold: float) -> np.ndarray:
    """Return 1 for a target, -1 for a non-target and 0 for no pair, by a teacher's scores or by speaker."""
    signs = np.empty(tile.shape, np.int8)
    nobody = np.empty(0, np.int32)
    speakers = (
        kernels.uniform(block.extras.get("speaker", nobody)) for block in (tile.row_block, tile.column_block)
    )
    taught = np.empty((0, 0), np.float32) if taught is None else taught
    kernels.mark_signs(
        *speakers, taught, np.float32(threshold), tile.rows.start + 1 - tile.columns.start, signs
    )
    if tile.passing is not True:
        signs *= np.asarray(tile.passing).view(np.int8)
    return signs
