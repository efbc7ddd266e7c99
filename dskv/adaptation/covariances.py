"""A generative PLDA as its between- and within-speaker covariances, B and W, and ways to change them."""

import logging
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, TypeAlias

import numpy as np

from dskv.adaptation.base import Adaptation, AdaptationResult
from dskv.backend.backend import Backend
from dskv.backend.factors import left_inverse, square_root
from dskv.backend.scorers.plda import Plda, diagonalise, without_calibration
from dskv.backend.statistics import Statistics, gather_statistics
from dskv.backend.transforms import Chain, Projection, Rescale, Shift
from dskv.data.embeddings import Embeddings
from dskv.errors import InputError, command, option
from dskv.options import Option

# A model that keeps less than this share of a dimension ignores it.
LEAST_LEVERAGE = 1e-9
logger = logging.getLogger("dskv")

Share: TypeAlias = Annotated[float, Option(least=0, most=1e12)]


@dataclass(frozen=True)
class Covariances:
    """A PLDA model in the space of its input. Both matrices are zero in directions that it ignores."""

    mean: np.ndarray
    between: np.ndarray
    within: np.ndarray

    @classmethod
    def of(cls, plda: Plda) -> "Covariances":
        """Return the covariances that a diagonalised PLDA stands for."""
        # Kaldi's files fill a model that ignores some directions with rows of zeros.
        used = plda.transform.any(axis=1)
        back = _right_inverse(plda.transform[used])
        return cls(plda.mean, back * plda.psi[used] @ back.T, back @ back.T)

    @property
    def total(self) -> np.ndarray:
        """The covariance of a vector from an unknown speaker."""
        return self.between + self.within

    def plda(self, length_norm: str) -> Plda:
        """Return the scorer with these covariances and this PLDA length norm."""
        rows = left_inverse(square_root(self.within))
        step, psi, _ = diagonalise(rows @ self.within @ rows.T, rows @ self.between @ rows.T)
        return Plda(self.mean, step @ rows, psi, length_norm)

    def mixed_with(self, other: "Covariances", weight: float) -> "Covariances":
        """Return the average of the two models, in which the other has this weight."""
        parts = zip(vars(self).values(), vars(other).values(), strict=True)
        return Covariances(*((1 - weight) * own + weight * theirs for own, theirs in parts))


def _right_inverse(rows: np.ndarray) -> np.ndarray:
    """Return the pseudo-inverse of independent rows, with exact zeros for the dimensions that they ignore."""
    inverse = left_inverse(rows.T).T
    if len(rows) == rows.shape[1]:
        return inverse
    leverage = np.einsum("ij,ji->i", inverse, rows)
    sizes = np.abs(rows).max(axis=0)
    # Rescaling a dimension that no other repeats changes nothing, but a wide one would leak its rounding
    # errors into the repeated ones.
    scales = np.divide(sizes.max(), sizes, out=np.ones(len(sizes)), where=leverage > 1 - LEAST_LEVERAGE)
    scales[leverage < LEAST_LEVERAGE] = 0
    return left_inverse((rows * scales).T).T * scales[:, None]


def excess(covariance: np.ndarray, base: np.ndarray, allowance: float = 1.0) -> np.ndarray:
    """Return the variance beyond `allowance` times that of `base`, in the basis that makes both diagonal."""
    root = square_root(base)
    rows = left_inverse(root)
    ratios, directions = np.linalg.eigh(rows @ covariance @ rows.T)
    back = root @ directions
    return back * np.maximum(ratios - allowance, 0) @ back.T


@dataclass(frozen=True, kw_only=True)
class CovarianceAdaptation(Adaptation):
    """A method that centres the steps on the new vectors, as Kaldi's recipes do, and then updates B and W.

    Parameters
    ----------
    keep_center
        Keep subtracting the model's old mean, and not that of the in-domain vectors.
    """

    needs_speakers: ClassVar[bool] = False
    keep_center: bool = False

    @abstractmethod
    def updated(self, model: Covariances, data: Statistics) -> Covariances:
        """Return the new model, given the old one and the statistics of the vectors after the steps."""

    def adapt(self, backend: Backend, embeddings: Embeddings) -> AdaptationResult:
        """Return the back end with its new centre and its new PLDA."""
        plda = require_generative(backend, "covariance adaptation")
        speakers = None
        if self.needs_speakers:
            _, speakers = embeddings.speaker_codes(option("method", self.name))
        if not self.keep_center and centre_of(backend.chain) is not None:
            mean = gather_statistics(embeddings, (), scatter=False).mean
            backend = recentred(backend, mean, other_remedy=f", or pass {option('keep_center', True)}")
        if len(embeddings) < 2:
            raise InputError(f"{embeddings.origin} has one vector, and a covariance needs more")
        statistics = gather_statistics(embeddings, backend.chain, speakers)
        plda = without_calibration(plda, "adaptation")
        scorer = self.updated(Covariances.of(plda), statistics).plda(plda.length_norm)
        summary = f"Adapted the covariances to {len(embeddings):,} vectors{self._settings()}."
        return AdaptationResult(replace(backend, scorer=scorer), summary)

    def _settings(self) -> str:
        numbers = {name: value for name, value in vars(self).items() if name != "keep_center"}
        listed = ", ".join(f"{name.replace('_', ' ')} {value:g}" for name, value in numbers.items())
        return f" ({listed})" if listed else ""


def interpolated(first: Backend, second: Backend, weight: float) -> Backend:
    """Return the first back end with a weighted average of the two PLDAs, and of their steps' centres."""
    first, second = _on_sphere_like(first, second), _on_sphere_like(second, first)
    one, other = (require_generative(backend, "interpolation") for backend in (first, second))
    own_centre, their_centre = (_subtracted(backend.chain) for backend in (first, second))
    result = first
    their_steps = second.chain
    if own_centre is not None and their_centre is not None and own_centre.shape == their_centre.shape:
        their_steps = _with_centre(their_steps, own_centre)
        if not np.array_equal(own_centre, their_centre):
            result = recentred(first, (1 - weight) * own_centre + weight * their_centre)
    if first.dim != second.dim or not _are_equal(first.chain, their_steps):
        raise InputError(
            "the two models have different fitted steps, so their covariances are in different spaces: "
            f"{command('adapt')} with {option('method', 'supervised')} trains a second PLDA after the "
            "first's steps, and interpolates"
        )
    if one.length_norm != other.length_norm:
        logger.warning(
            "the two models have different PLDA length norms, %s and %s: the result has the first's",
            one.length_norm,
            other.length_norm,
        )
    without_calibration(one if one.is_calibrated else other, "interpolation")
    scorer = Covariances.of(one).mixed_with(Covariances.of(other), weight).plda(one.length_norm)
    return replace(result, scorer=scorer)


def _on_sphere_like(backend: Backend, other: Backend) -> Backend:
    """Give a back end without steps the centring and length norm of the other, if it has just those.

    Training chooses between these two forms, so two models that were trained alike may differ in that.
    """
    plda = require_generative(backend, "interpolation")
    if backend.chain or backend.normalisation is not None:
        return backend
    match other.chain:
        case (Shift(), Rescale() as rescale):
            usual_length = np.sqrt(np.trace(Covariances.of(plda).total))
            transform = plda.transform * usual_length / rescale.length
            scorer = replace(plda, mean=np.zeros_like(plda.mean), transform=transform)
            return replace(backend, chain=(Shift(plda.mean), rescale), scorer=scorer)
    return backend


def require_generative(backend: Backend, purpose: str) -> Plda:
    """Return the back end's generative PLDA, or refuse the back end for this `purpose`."""
    if not isinstance(backend.scorer, Plda):
        raise InputError(
            f"{purpose} needs the covariances of a generative PLDA, but the scorer is {backend.scorer}: "
            f"start from a model that was trained with {option('scorer', 'plda')}"
        )
    return backend.scorer


def centre_of(chain: Chain) -> np.ndarray | None:
    """Return the mean that the steps subtract first, if they start by centring."""
    first = chain[0] if chain else None
    return first.mean if isinstance(first, Shift | Projection) and first.mean.any() else None


def recentred(backend: Backend, mean: np.ndarray, other_remedy: str = "") -> Backend:
    """Return the back end with steps that subtract this mean first. One that holds a cohort is refused."""
    if backend.normalisation is not None:
        raise InputError(
            "the model's cohort is stored after its steps, and moving their mean would leave it behind: "
            f"start from the model without {option('norm')} and add the cohort afterwards{other_remedy}"
        )
    return replace(backend, chain=_with_centre(backend.chain, mean))


def _subtracted(chain: Chain) -> np.ndarray | None:
    return chain[0].mean if chain and isinstance(chain[0], Shift) else centre_of(chain)


def _with_centre(chain: Chain, mean: np.ndarray) -> Chain:
    assert isinstance(chain[0], Shift | Projection)
    return (replace(chain[0], mean=mean), *chain[1:])


def _are_equal(first: Chain, second: Chain) -> bool:
    if list(map(type, first)) != list(map(type, second)):
        return False
    return all(
        np.array_equal(value, vars(other)[name])
        for one, other in zip(first, second, strict=True)
        for name, value in vars(one).items()
    )
