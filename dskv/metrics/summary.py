"""The pass that the bootstrap, the thresholds and a report's details share, as scoring costs the most."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import TypedDict

from dskv.data.key import NONTARGET, SPOOF, TARGET
from dskv.engine import parallel
from dskv.metrics.decisions import ClassDecisions, DecisionCounter, DecisionPlan
from dskv.metrics.details import DetailsPlan, GatheredDetails
from dskv.metrics.resampling import PairCounter, PairCounts, PairPlan
from dskv.metrics.streams import Piece, TilePiece

# A tile's kernel has a cost for each row, which needs this many columns to repay it.
NARROWEST_TILE = 64


class Summary(TypedDict, total=False):
    """What the pass found. Only what it had a plan for is present."""

    targets: PairCounts
    nontargets: PairCounts
    spoofs: PairCounts
    details: GatheredDetails
    decisions: dict[int, ClassDecisions]


@dataclass(frozen=True)
class Summarise:
    """The reduction that carries out any of the plans."""

    pair_plan: PairPlan | None
    details_plan: DetailsPlan | None
    decision_plan: DecisionPlan | None = None
    merge = staticmethod(parallel.added)

    def map(self, pieces: Iterator[Piece]) -> Summary:
        """Return the summary of one task's pieces."""
        summary = Summary()
        if self.pair_plan:
            target_counter = PairCounter(self.pair_plan, TARGET)
            nontarget_counter = PairCounter(self.pair_plan, NONTARGET)
            spoof_counter = PairCounter(self.pair_plan, SPOOF) if self.pair_plan.has_spoofs else None
        if self.details_plan:
            summary["details"] = GatheredDetails.empty(self.details_plan)
        if self.decision_plan:
            decision_counter = DecisionCounter(self.decision_plan)
        for piece in pieces:
            indexed = cache(piece.indexed)
            if self.decision_plan:
                for code in self.decision_plan.classes:
                    decision_counter.add(code, indexed(code))
            if self.pair_plan:
                target_counter.add(indexed(TARGET))
                if isinstance(piece, TilePiece) and self._counts_by_tile(piece):
                    nontarget_counter.add_tile(piece.scores(NONTARGET), piece.tile.rows, piece.tile.columns)
                else:
                    nontarget_counter.add(indexed(NONTARGET))
                if spoof_counter:
                    spoof_counter.add(indexed(SPOOF))
            if self.details_plan:
                summary["details"].add(self.details_plan, indexed(TARGET), indexed(NONTARGET))
                if self.details_plan.spoof_share:
                    summary["details"].add_spoofs(self.details_plan, indexed(SPOOF))
        if self.pair_plan:
            summary["targets"] = target_counter.finish()
            summary["nontargets"] = nontarget_counter.finish()
            if spoof_counter:
                summary["spoofs"] = spoof_counter.finish()
        if self.decision_plan:
            summary["decisions"] = decision_counter.finish()
        return summary

    def _counts_by_tile(self, piece: TilePiece) -> bool:
        """Whether the tile is worth a kernel of its own, which a small grid would not repay loading."""
        assert self.pair_plan is not None
        is_wide = piece.tile.shape[1] >= NARROWEST_TILE
        return is_wide and self.pair_plan.n_conditions == 1 and not piece.is_of_small_grid
