"""The loss of all pairs and its derivatives, for each form of DT-PLDA, by passes over the upper triangle.

Where pairs have no speakers, `teacher` holds the parameters whose scores label them.
"""

from collections.abc import Iterator
from dataclasses import astuple, dataclass

import numpy as np

from dskv import kernels
from dskv.adaptation.pairs import Loss, Pairs, pair_signs
from dskv.backend.prepared import Prepared, column_layout
from dskv.backend.scorers.discriminative import Quadratic
from dskv.engine import parallel
from dskv.engine.fingerprints import fingerprint
from dskv.engine.tiles import Tile, run_pass

# A vector's own terms span fewer dimensions than there are terms when, for one, the data is centred.
NULL_FEATURE = 1e-9
# Square, because the part of a tile below the diagonal is wasted.
TILE = 1024, 1024
# A pair's loss and its derivatives take about as long as its product.
PAIR_COST = 2
# A task of the full form ends with a product over its rows, so it takes few rows and many columns.
FULL_ASPECT = 1 / 8


class FullForm:
    """The form whose parameters are all of a flat `Quadratic`.

    With X the vectors and G the loss's slope at each pair, a tile costs two products: its scores, and G X.
    """

    def __init__(self, pairs: Pairs) -> None:
        self.pairs = pairs

    def form(self, parameters: np.ndarray) -> np.ndarray:
        """Return the flat `Quadratic` that the parameters give."""
        return parameters

    def loss(self, parameters: np.ndarray, loss: Loss) -> float:
        """Return the loss alone."""

        def run() -> np.ndarray:
            return self._run(_FullSums(loss, None), "held-out loss", parameters)

        return float(self.pairs.remembered("loss", [parameters, astuple(loss)], run)[0])

    def gradient(
        self, parameters: np.ndarray, loss: Loss, teacher: np.ndarray | None = None
    ) -> tuple[float, np.ndarray]:
        """Return the loss and its gradient."""
        pairs = self.pairs

        def run() -> np.ndarray:
            dim = len(Quadratic.from_flat(parameters).linear)
            sums = self._run(_FullSums(loss, pairs.length, dim), "loss and gradient", parameters, teacher)
            slopes, upper = np.split(sums[1:], [pairs.length])
            by_block = [slopes[run] for run in pairs.runs]
            own = parallel.total(_own_gradient, pairs.blocks, by_block, label="loss and gradient")
            upper = upper.reshape(own[1:].shape)
            return np.r_[sums[0], Quadratic(upper + upper.T, own[1:], own[0], slopes.sum() / 2).flat()]

        result = pairs.remembered("full", [parameters, astuple(loss), teacher], run)
        return float(result[0]), result[1:]

    def matches(self, parameters: np.ndarray, threshold: float) -> int:
        """Return how many pairs score over the threshold."""

        def run() -> np.ndarray:
            return self._run(_Matches(threshold), "label pairs", parameters)

        return int(self.pairs.remembered("matches", [parameters, threshold], run)[0])

    def _run(
        self,
        reduction: "_FullSums | _Matches",
        label: str,
        flat: np.ndarray,
        teacher: np.ndarray | None = None,
    ) -> np.ndarray:
        taught = None if teacher is None else parallel.hold(_as_float32(teacher))
        shared = parallel.hold(_as_float32(flat)), taught
        rows = parallel.persist(_row_side, self.pairs.blocks, shared=shared, label="prepare")
        matrix = self.pairs.matrix(rows, parallel.persist(_column_side, rows, label="prepare"))
        return run_pass(matrix, reduction, label, True, TILE, aspect=FULL_ASPECT, cost=PAIR_COST)


def _as_float32(flat: np.ndarray) -> tuple[np.ndarray, ...]:
    return tuple(np.asarray(part, np.float32) for part in vars(Quadratic.from_flat(flat)).values())


def _row_side(block: Prepared, student: tuple, teacher: tuple | None) -> Prepared:
    def prepared(cross: np.ndarray, square: np.ndarray, linear: np.ndarray, constant: np.ndarray) -> tuple:
        terms = np.einsum("ij,ij->i", block.vectors @ square + linear, block.vectors) + constant / 2
        return block.vectors @ (2 * cross), terms

    extras = block.extras | {"point": block.vectors}
    if teacher is not None:
        extras["teacher"], extras["teacher_terms"] = prepared(*teacher)
    vectors, terms = prepared(*student)
    return Prepared(vectors, terms, extras)


def _column_side(block: Prepared) -> Prepared:
    extras = {name: values for name, values in block.extras.items() if name not in ("point", "teacher")}
    return Prepared(block.extras["point"], block.terms, extras)


def _own_gradient(block: Prepared, slopes: np.ndarray) -> np.ndarray:
    """Return X'g stacked above X' diag(g) X, where g has each vector's sum of slopes."""
    weighted = block.vectors * slopes.astype(np.float32)[:, None]
    return np.vstack([slopes @ block.vectors, weighted.T @ block.vectors])


@dataclass(frozen=True)
class _FullSums:
    """The loss and, given the number of vectors, each one's sum of slopes and X'GX over the triangle."""

    loss: Loss
    length: int | None
    dim: int = 1
    merge = staticmethod(parallel.added)

    def map(self, tiles: Iterator[Tile]) -> np.ndarray:
        total = 0.0
        sums = np.zeros(self.length or 0)
        # For each run of rows: its X, and its G X so far.
        by_rows: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        for tile in tiles:
            rows, columns = tile.row_block, tile.column_block
            taught = None
            if "teacher" in rows.extras:
                terms = rows.extras["teacher_terms"], columns.extras["teacher_terms"]
                panels = column_layout(columns, kernels.pack)
                taught = kernels.dense_products(rows.extras["teacher"], panels, *terms)
            signs = pair_signs(tile, taught, self.loss.threshold)
            loss, slopes = self.loss.of_tile(tile, tile.kernel.dense(rows, columns), signs)
            total += loss
            if self.length:
                sums[tile.rows] += slopes @ np.ones(len(columns), np.float32)
                sums[tile.columns] += np.ones(len(rows), np.float32) @ slopes
                product = slopes @ columns.vectors
                if tile.rows.start in by_rows:
                    product += by_rows[tile.rows.start][1]
                by_rows[tile.rows.start] = rows.extras["point"], product
        upper = ((points.T @ product).ravel() for points, product in by_rows.values())
        return np.r_[total, sums, sum(upper, np.zeros(self.dim**2))]


@dataclass(frozen=True)
class _Matches:
    """The number of pairs that score over the threshold."""

    threshold: float
    merge = staticmethod(parallel.added)

    def map(self, tiles: Iterator[Tile]) -> np.ndarray:
        return np.array([sum(np.count_nonzero(tile.dense(-np.inf) > self.threshold) for tile in tiles)])


class FourScales:
    """The form whose parameters are the scales of four flat `terms`.

    Only the first term has a product of the two vectors, so a tile costs one. The passes see each vector's
    own terms through orthonormal features. In float32 the terms themselves, which nearly cancel, would leave
    nothing of the Hessian.
    """

    def __init__(self, pairs: Pairs, terms: np.ndarray) -> None:
        self.pairs = pairs
        self.terms = terms
        forms = tuple(map(Quadratic.from_flat, terms))
        held = parallel.hold((forms[1].square, [form.linear for form in forms]))
        own = np.vstack(parallel.map(_own_terms, pairs.blocks, shared=(held,), label="prepare"))
        centre = own.mean(axis=0)
        features, sizes, mixing = np.linalg.svd((own - centre) / np.sqrt(len(own)), full_matrices=False)
        kept = sizes > NULL_FEATURE * sizes[0]
        features = np.vstack([features.T[kept] * np.sqrt(len(own)), np.full(len(own), 0.5)])
        self.features = np.ascontiguousarray(features, np.float32)
        # From the four scales to the weights of the product, of the features and of the constant.
        self.mixing = np.vstack([np.eye(4)[0], (sizes[:, None] * mixing)[kept], 2 * centre + terms[:, -1]])
        cross = parallel.hold((2 * forms[0].cross).astype(np.float32))
        self.rows = parallel.persist(_times, pairs.blocks, shared=(cross,), label="prepare")
        self.name = fingerprint(terms)

    def form(self, parameters: np.ndarray) -> np.ndarray:
        """Return the flat `Quadratic` that the parameters give."""
        return parameters @ self.terms

    def gradient(
        self, parameters: np.ndarray, loss: Loss, teacher: np.ndarray | None = None
    ) -> tuple[float, np.ndarray]:
        """Return the loss and its gradient."""
        value, _, moments = self._run(parameters, loss, teacher, 1)
        return value, moments[0]

    def hessian(self, parameters: np.ndarray, loss: Loss) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the logistic loss, its gradient and its Hessian."""
        value, _, moments = self._run(parameters, loss, None, 1 + len(self.mixing))
        return value, moments[0], self.mixing.T @ moments[1:]

    def matches(self, parameters: np.ndarray, threshold: float) -> int:
        """Return how many pairs score over the threshold."""
        return self._run(parameters, Loss(threshold=threshold), parameters, 0)[1]

    def _scoring(self, parameters: np.ndarray) -> "_Scoring":
        weights = self.mixing @ parameters
        return _Scoring(np.float32(weights[0]), (weights[1:] @ self.features).astype(np.float32))

    def _run(
        self, parameters: np.ndarray, loss: Loss, teacher: np.ndarray | None, orders: int
    ) -> tuple[float, int, np.ndarray]:
        def run() -> np.ndarray:
            taught = None if teacher is None else self._scoring(teacher)
            reduction = _FourSums(loss, self.features, self._scoring(parameters), taught, orders)
            matrix = self.pairs.matrix(self.rows, self.pairs.blocks)
            return run_pass(matrix, reduction, "loss and gradient", True, TILE, cost=PAIR_COST)

        sums = self.pairs.remembered("four", [self.name, parameters, astuple(loss), teacher, orders], run)
        return float(sums[0]), int(sums[1]), sums[2:].reshape(orders, len(self.mixing)) @ self.mixing


def _own_terms(block: Prepared, held: tuple[np.ndarray, list[np.ndarray]]) -> np.ndarray:
    square, linear = held
    points = block.vectors.astype(np.float64)
    terms = points @ np.transpose(linear)
    terms[:, 1] += np.einsum("ij,ij->i", points @ square, points)
    return terms


def _times(block: Prepared, matrix: np.ndarray) -> Prepared:
    return Prepared(block.vectors @ matrix, None, block.extras)


@dataclass(frozen=True)
class _Scoring:
    """A pair's score is its product times `weight`, plus the `terms` of its two vectors."""

    weight: np.float32
    terms: np.ndarray

    def __call__(self, tile: Tile, products: np.ndarray) -> np.ndarray:
        scores = np.empty_like(products)
        rows, columns = kernels.uniform(self.terms[tile.rows]), kernels.uniform(self.terms[tile.columns])
        kernels.add_terms(products, self.weight, rows, columns, scores)
        return scores


@dataclass(frozen=True)
class _FourSums:
    """The loss, the teacher's number of targets, and `orders` rows of the gradient and the Hessian."""

    loss: Loss
    features: np.ndarray
    student: _Scoring
    teacher: _Scoring | None
    orders: int
    merge = staticmethod(parallel.added)

    def map(self, tiles: Iterator[Tile]) -> np.ndarray:
        total, matches, moments = 0.0, 0, np.zeros((self.orders, 1 + len(self.features)))
        for tile in tiles:
            products = tile.kernel.dense(tile.row_block, tile.column_block)
            features = self.features[:, tile.rows].copy(), self.features[:, tile.columns].copy()
            taught = None if self.teacher is None else self.teacher(tile, products)
            signs = pair_signs(tile, taught, self.loss.threshold)
            if self.orders:
                loss, slopes = self.loss.of_tile(tile, self.student(tile, products), signs)
                total += loss
                kernels.add_moments(products, *features, slopes, self.loss.settings(), moments)
            else:
                matches += int(np.count_nonzero(signs > 0))
        return np.r_[total, matches, moments.ravel()]
