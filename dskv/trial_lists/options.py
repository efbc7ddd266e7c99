"""The options that describe a drawn list."""

from dataclasses import dataclass
from typing import Annotated

from dskv.backend.backend import BackendLike
from dskv.errors import InputError, option
from dskv.inputs.types import PairCondition
from dskv.options import Option, Options


@dataclass(frozen=True, kw_only=True)
class DrawingOptions(Options):
    """The list to draw.

    Parameters
    ----------
    targets
        How many target trials to draw.
    nontargets
        How many non-target trials to draw.
    pairs
        Draw only pairs that pass this rule, as in "same.gender and not same.session". For a column X of the
        metadata, model.X and test.X are its values on the two sides, and same.X says that they are equal.
    balance
        Spread the trials evenly over the values of a column, such as speaker or gender. A numeric column is
        cut into ranges, and each pair of ranges gets an equal share: duration:4,8 cuts at 4 and 8, and
        duration alone makes three ranges of equal size.
    hardest
        Take the non-targets that score highest, in place of random ones. This scores every pair.
    model
        The back end whose scores say which non-targets are hardest. The default is plain cosine.
    seed
        The random seed. The same segments and options give the same list, whatever the segments' order.
    """

    targets: Annotated[int, Option(least=0, metavar="N")] = 0
    nontargets: Annotated[int, Option(least=0, metavar="N")] = 0
    pairs: PairCondition | None = None
    balance: Annotated[str | None, Option(metavar="COLUMN[:EDGES]")] = None
    hardest: Annotated[bool, Option(needs=("nontargets",), excludes=("balance",))] = False
    model: Annotated[BackendLike | None, Option(needs=("hardest",), may_be_empty=True)] = None
    seed: Annotated[int, Option(least=0, most=2**32 - 1)] = 0

    def require_counts(self) -> None:
        """Refuse a list that would be empty."""
        if not (self.targets or self.nontargets):
            raise InputError(
                f"say how many trials to draw, with {option('targets')} and {option('nontargets')}"
            )
