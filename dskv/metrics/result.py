"""The figures of one evaluation."""

import html
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dskv.errors import InputError
from dskv.metrics.costs import Cost
from dskv.metrics.counting import Counts, count_errors
from dskv.metrics.curve import Curve, Points, hull_eer, min_cllr, min_dcf
from dskv.metrics.streams import KeyedScores

FALSE_ALARM_RATES = (0.1, 0.01, 0.001, 0.0001)
DEFINITIONS = {
    "threshold": "a trial is accepted when its score is at least the threshold",
    "eer": "where the line between neighbouring ROC points meets Pmiss = Pfa",
    "eer_rocch": "the same on the ROC's convex hull",
    "min_dcf": "lowest (Cmiss P Pmiss + Cfa (1-P) Pfa) / min(Cmiss P, Cfa (1-P)); mean over the priors",
    "act_dcf": "that cost at the Bayes threshold log(Cfa (1-P) / (Cmiss P))",
    "cllr": "in bits, classes weighted equally",
    "min_cllr": "Cllr after the best monotonic calibration",
    "miss_at_fa": "lowest miss rate whose false-alarm rate is at most the given one",
}


@dataclass(frozen=True, repr=False)
class Result:
    """Exact metrics, with rates as fractions.

    `act_dcf` and `cllr` are None when the scores are known not to be likelihood ratios.
    """

    n_target: int
    n_nontarget: int
    eer: float
    eer_rocch: float
    min_dcf: float
    act_dcf: float | None
    cllr: float | None
    min_cllr: float
    miss_at_fa: dict[float, float]
    thresholds: dict[str, Any]
    cost: Cost
    curve: Curve = field(compare=False)
    n_repeated: int = 0
    system: dict[str, Any] = field(default_factory=dict, compare=False)

    def det(self) -> Points:
        """Every corner of the DET curve: `threshold`, `p_miss` and `p_fa`."""
        return self.curve.points()

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints. JSON has no infinity, so an infinite figure is the text "inf" or "-inf"."""
        names = ("n_target", "n_nontarget", "n_repeated", "eer", "eer_rocch", "min_dcf", "act_dcf", "cllr")
        figures = {name: getattr(self, name) for name in (*names, "min_cllr", "miss_at_fa", "thresholds")}
        cost = self.cost
        parameters = {"p_target": _one_or_all(cost.p_targets), "c_miss": cost.c_miss, "c_fa": cost.c_fa}
        described = {"cost": cost.name, "system": self.system, "definitions": DEFINITIONS}
        return _for_json(figures | parameters | described)

    def rows(self) -> list[tuple[str, str, str]]:
        """Name, value and remark of each line of the printed table."""

        def at(thresholds: Any) -> str:
            return "threshold " + " and ".join(f"{value:.6g}" for value in np.atleast_1d(thresholds))

        repeats = f"; {self.n_repeated:,} repeat an earlier trial" if self.n_repeated else ""
        classes = f"{self.n_target:,} target, {self.n_nontarget:,} non-target{repeats}"
        rows = [
            ("Trials", f"{self.n_target + self.n_nontarget:,}", classes),
            ("EER", f"{self.eer:.3%}", f"interpolated ROC; {at(self.thresholds['eer'])}"),
            ("EER (ROCCH)", f"{self.eer_rocch:.3%}", "convex hull of the ROC"),
            ("minDCF", f"{self.min_dcf:.4f}", f"normalised; {self.cost}; {at(self.thresholds['min_dcf'])}"),
        ]
        if self.act_dcf is None:
            rows.append(("actDCF, Cllr", "n/a", "these scores are not likelihood ratios"))
        else:
            rows.append(("actDCF", f"{self.act_dcf:.4f}", f"Bayes {at(self.thresholds['act_dcf'])}"))
            rows.append(("Cllr", f"{self.cllr:.4f}", "bits; scores read as log likelihood ratios"))
        rows.append(("minCllr", f"{self.min_cllr:.4f}", "bits; after the best monotonic calibration"))
        for rate, p_miss in self.miss_at_fa.items():
            rows.append(
                (f"Miss at {100 * rate:g}% FA", f"{p_miss:.3%}", at(self.thresholds["miss_at_fa"][rate]))
            )
        return rows

    def __repr__(self) -> str:
        rows = self.rows()
        names, values = (max(len(row[column]) for row in rows) for column in (0, 1))
        return "\n".join(f"{name:<{names}}  {value:>{values}}  {remark}" for name, value, remark in rows)

    def _repr_html_(self) -> str:
        line = '<tr><th style="text-align:left">{}</th><td>{}</td><td style="text-align:left">{}</td></tr>'
        return f"<table>{''.join(line.format(*map(html.escape, row)) for row in self.rows())}</table>"


def measure(
    scores: KeyedScores, cost: Cost, is_llr: bool = True, fa_rates: Sequence[float] = FALSE_ALARM_RATES
) -> Result:
    if not all(0 <= rate <= 1 for rate in fa_rates):
        raise InputError(f"--fa-rates are fractions between 0 and 1, not {list(fa_rates)}")
    return summarise(count_errors(scores, tuple(cost.bayes_thresholds) if is_llr else ()), cost, fa_rates)


def summarise(counts: Counts, cost: Cost, fa_rates: Sequence[float]) -> Result:
    curve, targets, nontargets = counts.curve, counts.target_sums, counts.nontarget_sums
    hull = curve.hull()
    eer, eer_threshold = curve.eer()
    lowest_dcf, dcf_thresholds = min_dcf(hull, cost)
    misses = {rate: curve.miss_at(rate) for rate in fa_rates}
    act_dcf = cllr = None
    if len(targets.errors):
        rates = cost.p_targets, targets.errors / curve.n_target, nontargets.errors / curve.n_nontarget
        act_dcf = float(np.mean([cost.dcf(*point) for point in zip(*rates, strict=True)]))
        cllr = (targets.loss / curve.n_target + nontargets.loss / curve.n_nontarget) / (2 * math.log(2))
    return Result(
        n_target=round(curve.n_target),
        n_nontarget=round(curve.n_nontarget),
        eer=eer,
        eer_rocch=hull_eer(hull),
        min_dcf=lowest_dcf,
        act_dcf=act_dcf,
        cllr=cllr,
        min_cllr=min_cllr(hull),
        miss_at_fa={rate: p_miss for rate, (p_miss, _) in misses.items()},
        thresholds={
            "eer": eer_threshold,
            "min_dcf": _one_or_all(dcf_thresholds),
            "act_dcf": None if act_dcf is None else _one_or_all(cost.bayes_thresholds),
            "miss_at_fa": {rate: threshold for rate, (_, threshold) in misses.items()},
        },
        cost=cost,
        curve=curve,
    )


def _one_or_all(values: Sequence[float]) -> float | list[float]:
    return values[0] if len(values) == 1 else list(values)


def _for_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _for_json(part) for key, part in value.items()}
    if isinstance(value, list):
        return [_for_json(part) for part in value]
    return str(value) if isinstance(value, float) and math.isinf(value) else value
