"""The key, which gives each trial its class.

A class is a small integer: its place in `CLASS_NAMES`. A trial list holds one for each trial, and a grid
derives them from its speakers, so only a list can have spoofs. A countermeasure's key has no non-targets: its
bona fide trials are the targets, and the rest are spoofs.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from dskv.caching import cached_property
from dskv.data.arrays import spans
from dskv.errors import InputError

if TYPE_CHECKING:
    from dskv.data.pair_rules import PairRule
    from dskv.data.pair_tests import PairTest

CLASS_NAMES = ("nontarget", "target", "spoof")
NONTARGET, TARGET, SPOOF = range(len(CLASS_NAMES))
# A key without spoofs has only this many classes, which come first.
PLAIN_CLASSES = 2
# The code of a cell that is not a trial, such as one below the diagonal of a triangle. No list holds it.
NO_TRIAL = -1
CLASS_TYPE = np.int8


def classes_of(is_target: np.ndarray) -> np.ndarray:
    """The classes of trials that are labelled True (target) and False (non-target), without a copy."""
    return is_target.astype(bool, copy=False).view(CLASS_TYPE)


def is_target(classes: np.ndarray) -> np.ndarray:
    """Whether each trial is a target."""
    return classes == TARGET


def has_spoofs(classes: np.ndarray | None) -> bool:
    """Whether any trial is spoofed. Trials without labels have no spoofs."""
    return classes is not None and bool(classes.max(initial=NONTARGET) == SPOOF)


def target_flags(classes: np.ndarray | None) -> np.ndarray | None:
    """A list's classes as the Boolean `is_target` that stores, files and Datasets hold. None stays None."""
    if classes is None:
        return None
    # Without spoofs the codes are 0 and 1, so a long list needs no copy.
    return is_target(classes) if has_spoofs(classes) else classes.view(bool)


def class_flags(classes: np.ndarray | None) -> dict[str, np.ndarray]:
    """A list's classes as stores and Datasets hold them: `is_target`, and `is_spoof` if any trial is one."""
    if classes is None:
        return {}
    if has_spoofs(classes):
        return {"is_target": is_target(classes), "is_spoof": classes == SPOOF}
    return {"is_target": classes.view(bool)}


def with_spoofs(classes: np.ndarray, is_spoof: np.ndarray) -> np.ndarray:
    """The classes, with the marked trials as spoofs. No target may be marked."""
    if is_spoof.shape != classes.shape or is_spoof.dtype != bool:
        raise InputError("is_spoof must hold True or False for every trial that has a label")
    marked = np.empty(len(classes), CLASS_TYPE)
    # In runs that stay in the cache. The codes are bits, so a target that is marked gets an unknown code.
    for run in spans(len(classes), 1 << 18):
        np.multiply(is_spoof[run].view(CLASS_TYPE), SPOOF, out=marked[run])
        marked[run] |= classes[run]
        if marked[run].max() > SPOOF:
            raise InputError("is_spoof marks a target trial, but a trial cannot be both")
    return marked


def class_sizes(classes: np.ndarray) -> tuple[int, ...]:
    """The number of trials of each class, in the order of `CLASS_NAMES`."""
    return tuple(int(np.count_nonzero(classes == code)) for code in range(len(CLASS_NAMES)))


@dataclass(frozen=True)
class GridKey:
    """The key of a grid: a trial is a target when its row and its column have the same speaker.

    Attributes
    ----------
    row_speakers, column_speakers
        A number for the speaker of each model and of each test.
    triangle
        Whether only the cells above the diagonal are trials.
    left_out
        Cells that have the same speaker on both sides and yet are not trials, in ascending order. A cell's
        number counts the grid row by row. They all pass the `rule`.
    rule
        Which cells are trials, if a rule says so.
    """

    row_speakers: np.ndarray
    column_speakers: np.ndarray
    triangle: bool
    left_out: np.ndarray = field(default_factory=partial(np.empty, 0, np.int64))
    rule: "PairRule | None" = None

    @property
    def cells(self) -> "PairTest | None":
        """The rule's test of the cells, or None if there is no rule."""
        return None if self.rule is None else self.rule.test

    def class_sizes(self) -> tuple[int, ...]:
        """The number of trials of each class, in the order of `CLASS_NAMES`."""
        n_same, n_cells = self._counts
        sizes = {TARGET: n_same - len(self.left_out), NONTARGET: n_cells - n_same}
        return tuple(sizes.get(code, 0) for code in range(len(CLASS_NAMES)))

    @cached_property
    def _counts(self) -> tuple[int, int]:
        """The number of cells with the same speaker on both sides, and of all cells."""
        if self.rule is not None:
            return self.rule.n_pairs_sharing(self.row_speakers, self.column_speakers), self.rule.n_pairs
        n_speakers = int(max(self.row_speakers.max(), self.column_speakers.max())) + 1
        rows_each = np.bincount(self.row_speakers, minlength=n_speakers)
        columns_each = np.bincount(self.column_speakers, minlength=n_speakers)
        n_same = int(rows_each @ columns_each)
        n_cells = len(self.row_speakers) * len(self.column_speakers)
        if self.triangle:
            n_diagonal = len(self.row_speakers)
            n_same = (n_same - n_diagonal) // 2
            n_cells = (n_cells - n_diagonal) // 2
        return n_same, n_cells

    def classes_at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The class of the cell in each of these rows and columns, or `NO_TRIAL`. The two may broadcast."""
        classes = classes_of(self.row_speakers[rows] == self.column_speakers[columns])
        if self.triangle:
            classes[rows >= columns] = NO_TRIAL
        if self.rule is not None:
            classes[~self.rule.test.passes(rows, columns)] = NO_TRIAL
        if len(self.left_out):
            classes[self.is_left_out(rows, columns)] = NO_TRIAL
        return classes

    def is_left_out(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Whether the cell in each of these rows and columns is among those `left_out`."""
        cells = rows.astype(np.int64) * len(self.column_speakers) + columns
        return np.searchsorted(self.left_out, cells, "right") > np.searchsorted(self.left_out, cells)
