"""Systems in order of one metric, with the differences that the trials can settle."""

import bisect
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from dskv.errors import InputError, option, require_choice
from dskv.io.locations import PathLike
from dskv.metrics.all_pairs import adjusted_p_values
from dskv.metrics.definitions import PRIMARY_COST, SPOOFING, MetricSettings
from dskv.metrics.intervals import Bounds
from dskv.reports.comparison import result_warnings, save_tables, trials_note
from dskv.reports.result import (
    Result,
    bounds_of,
    can_rank,
    condition_table,
    for_json,
    heading,
    interval_method,
    metric_cell,
    metric_infos,
    operating_point_tables,
    rough_notes,
)
from dskv.reports.table import Cell, Number, Table, pandas_frame

if TYPE_CHECKING:
    import pandas

# A sentence names this many systems, and counts the others.
MOST_NAMED = 3

LEADING_COSTS = (PRIMARY_COST, "min_a_dcf", "min_t_dcf")


@dataclass(frozen=True)
class Place:
    """Where one system stands in a ranking.

    Attributes
    ----------
    rank
        One more than the number of systems that have a better value. Equal values share a rank.
    value, bounds
        Its metric, and that metric's own interval if there is one.
    best_rank, worst_rank
        The range of its true rank. The ranges of all the systems hold together, at the ranking's level.
    not_told_apart
        The other systems that the trials show to be neither better nor worse.
    """

    rank: int
    value: float
    bounds: Bounds | None
    best_rank: int
    worst_rank: int
    not_told_apart: tuple[str, ...]


@dataclass(frozen=True, repr=False)
class Ranking:
    """Systems from best to worst, as `dskv.rank` returns them. It prints as a table, and renders in Jupyter.

    Attributes
    ----------
    metric
        The key of the metric that orders them.
    places
        Each ranked system's place by its name, the best first. A place has `rank`, `value`, `bounds`, the
        range of the true rank from `best_rank` to `worst_rank`, and the names `not_told_apart`.
    p_values
        The p-value of each pair by its two names, as in `p_values["a"]["b"]`, adjusted by Holm's method.
    level
        The confidence with which all of the verdicts hold together, or None if nothing could be tested.
    results
        Every system's `Result`. One whose scores are the wrong way round, or lack the metric, has no place.
    remarks
        Sentences that go under the table, such as why nothing could be tested.
    """

    metric: str
    places: dict[str, Place]
    p_values: dict[str, dict[str, float]]
    level: float | None
    results: Mapping[str, Result] = field(compare=False)
    remarks: tuple[str, ...] = ()

    @property
    def n_comparisons(self) -> int:
        """The number of pairs that were tested."""
        return len(self.places) * (len(self.places) - 1) // 2 if self.level else 0

    @property
    def best(self) -> list[str]:
        """The systems that may be the best, because no other is shown to be better."""
        return [name for name, place in self.places.items() if place.best_rank == 1]

    @property
    def summary(self) -> str:
        """Plain sentences that say which system is best, and how surely."""
        if not self.places:
            return "No system can be ranked."
        leader, *others = self.places
        result = self.results[leader]
        name, value = heading(result, self.metric), metric_cell(result, self.metric).text
        if name.endswith(" (%)"):
            name, value = name.removesuffix(" (%)"), f"{value}%"
        name = name.replace("Mean ", "mean ").replace("Primary cost", "primary cost")
        if not others:
            return f"Only {leader} can be ranked. Its {name} is {value}."
        leaders = [each for each, place in self.places.items() if place.rank == 1]
        verb = "has" if len(leaders) == 1 else "share"
        first = f"{_listed(leaders)} {verb} the best {name} of the {len(self.places)} systems, {value}."
        if self.level is None:
            return f"{first} Without intervals, dskv cannot say whether that is chance."
        confidence = f"{100 * self.level:g}% confidence"
        if self.n_comparisons > 1:
            confidence += f", allowing for {self.n_comparisons:,} comparisons"
        if rivals := self.places[leader].not_told_apart:
            return f"{first} At {confidence}, these trials cannot tell {leader} from {_listed(rivals)}."
        beaten = others[0] if len(others) == 1 else "every other"
        return f"{first} It is better than {beaten}, with {confidence}."

    def table(self) -> Table:
        """Return the table that is printed, with a line for each system."""
        first = next(iter(self.results.values()))
        usual = ("sv_eer", "spf_eer", "sasv_eer") if first.n_spoof else ("eer", "min_dcf")
        others = [key for key in usual if key != self.metric]
        rows: list[list[Cell]] = []
        for name in [*self.places, *self._unranked()]:
            result = self.results[name]
            place = self.places.get(name)
            ranked = Number(None)
            if place:
                ranked = replace(metric_cell(result, self.metric), is_bold=place.rank == 1)
            row: list[Cell] = [Number(place.rank if place else None), name, ranked]
            row += [replace(metric_cell(result, key), bounds=None) for key in others]
            if self.level:
                row += self._verdicts(place)
            rows.append(row)
        columns = ["Rank", "System", *(heading(first, key) for key in (self.metric, *others))]
        notes = [self.summary, f"{trials_note(first)}."]
        if self.level and first.intervals:
            columns += ["True rank", "Not told apart from ranks"]
            notes.append(f"{interval_method(first.intervals)}.")
            notes.append(
                "Each pair is tested on the same bootstrap draws. With Holm's correction, there is a chance "
                f"of at most {100 * (1 - self.level):.3g}% that any equal systems are told apart."
            )
        notes += [*self._unranked_notes(), *self.remarks, *rough_notes(rows)]
        return Table("Ranking", columns, rows, notes, result_warnings(self.results))

    def to_markdown(self) -> str:
        """Return the table as Markdown."""
        return self.table().to_markdown()

    def to_latex(self) -> str:
        """Return the table as LaTeX, which needs the booktabs package."""
        return self.table().to_latex()

    def to_csv(self) -> str:
        """Return the table of `to_polars` as CSV text."""
        frame = self.to_polars()
        rows: list[list[Cell]] = [[name, *map(Number, numbers)] for name, *numbers in frame.rows()]
        return Table("", frame.columns, rows).to_csv()

    def to_polars(self) -> pl.DataFrame:
        """Return a row for each system, with its rank and its unrounded metric. Rates are fractions."""
        schema = {"system": pl.String, "rank": pl.Int64, "best_rank": pl.Int64, "worst_rank": pl.Int64}
        schema |= {self.metric + end: pl.Float64 for end in ("", "_low", "_high")}
        rows: list[tuple[object, ...]] = [
            (name, own.rank, own.best_rank, own.worst_rank, own.value, *(own.bounds or (None, None)))
            for name, own in self.places.items()
        ]
        rows += [(name, *[None] * (len(schema) - 1)) for name in self._unranked()]
        return pl.DataFrame(rows, schema, orient="row")

    def to_pandas(self) -> "pandas.DataFrame":
        """Return the table of `to_polars` as a pandas frame."""
        return pandas_frame(self.to_polars())

    def to_dict(self) -> dict[str, Any]:
        """Return the ranking as plain values for JSON. The places are a list under `ranking`."""
        return for_json(
            {
                "metric": self.metric,
                "ranking": [{"system": name, **asdict(place)} for name, place in self.places.items()],
                "unranked": list(self._unranked()),
                "best": self.best,
                "summary": self.summary,
                "method": "holm",
                "level": self.level,
                "n_comparisons": self.n_comparisons,
                "p_values": self.p_values,
                "systems": {name: result.to_dict() for name, result in self.results.items()},
            }
        )

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the table to a file.

        Parameters
        ----------
        path
            A `.md`, `.tex` or `.csv` file.
        overwrite
            Replace an existing file.
        """
        save_tables(self, path, overwrite)

    def __repr__(self) -> str:
        return "\n\n".join(map(repr, self._shown_tables()))

    def _repr_html_(self) -> str:
        return "\n".join(table._repr_html_() for table in self._shown_tables())

    def _shown_tables(self) -> list[Table]:
        """The ranking, and then any conditions and thresholds, with the systems in the same order."""
        results = {name: self.results[name] for name in [*self.places, *self._unranked()]}
        has_conditions = any(result.conditions for result in results.values())
        conditions = [condition_table(results)] if has_conditions else []
        return [self.table(), *conditions, *operating_point_tables(results)]

    def _verdicts(self, place: Place | None) -> list[Cell]:
        if place is None:
            return ["", ""]
        ranks = [self.places[name].rank for name in place.not_told_apart]
        return [_as_ranges(range(place.best_rank, place.worst_rank + 1)), _as_ranges(ranks) or "none"]

    def _unranked(self) -> dict[str, Result]:
        return {name: result for name, result in self.results.items() if name not in self.places}

    def _unranked_notes(self) -> list[str]:
        reasons: dict[str, list[str]] = {}
        for name, result in self._unranked().items():
            if result.is_reversed:
                reason = "the scores are the wrong way round"
            elif metric_infos(result)[self.metric].needs_llr:
                reason = "the scores are not known to be log likelihood ratios"
            else:
                reason = "the metric has no value"
            reasons.setdefault(reason, []).append(name)
        return [f"Not ranked, because {reason}: {', '.join(names)}." for reason, names in reasons.items()]


def rankable(settings: MetricSettings) -> list[str]:
    """Return the keys of the metrics whose differences can be tested, if the key allows them."""
    return list(dict.fromkeys([*settings.resampled, PRIMARY_COST, *SPOOFING]))


def ranking_of(results: Mapping[str, Result], key: str | None = None, remarks: Sequence[str] = ()) -> Ranking:
    """Rank systems that were measured on the same trials and the same draws.

    `key` names the metric. By default it is the first that the results have of NIST's primary cost, the
    a-DCF, the t-DCF and minDCF.
    """
    first = next(iter(results.values()))
    if key is None:
        usable = (each for each in LEADING_COSTS if any(can_rank(one, each) for one in results.values()))
        key = next(usable, "min_dcf")
    if key == PRIMARY_COST and not first.tracks:
        advice = f"it needs NIST's key and the cost of an evaluation, as in {option('cost', 'sre18')}"
        raise InputError(f"there is no primary cost to rank by: {first.primary_note or advice}")
    require_choice(key, first.metrics, "metric to rank by")
    info = metric_infos(first)[key]
    values = {name: result.metrics[key] for name, result in results.items() if can_rank(result, key)}
    losses = {name: info.sign * value for name, value in values.items() if value is not None}
    if info.needs_llr and not losses:
        raise InputError(
            f"ranking by {info.heading} needs log likelihood ratios, and no system is known to have them: "
            f"pass {option('llr', True)} if they do"
        )
    names = sorted(losses, key=losses.__getitem__)
    ordered = [losses[name] for name in names]
    tested = [results[name].intervals if bounds_of(results[name], key) else None for name in names]
    level = next((each.settings.level for each in tested if each and len(names) > 1), None)
    p_values = adjusted_p_values(
        [info.sign * loss for loss in ordered], [each.replicates[key] if each else None for each in tested]
    )
    is_apart = p_values < 1 - level if level else np.zeros(p_values.shape, bool)
    places, by_name = {}, {}
    for own, name in enumerate(names):
        others = [other for other in range(len(names)) if other != own]
        places[name] = Place(
            rank=1 + bisect.bisect_left(ordered, ordered[own]),
            value=info.sign * ordered[own],
            bounds=bounds_of(results[name], key),
            best_rank=1 + int(is_apart[own, :own].sum()),
            worst_rank=len(names) - int(is_apart[own, own:].sum()),
            not_told_apart=tuple(names[other] for other in others if not is_apart[own, other]),
        )
        by_name[name] = {names[other]: float(p_values[own, other]) for other in others}
    return Ranking(key, places, by_name if level else {}, level, results, tuple(remarks))


def _listed(names: Sequence[str]) -> str:
    if len(names) > MOST_NAMED + 1:
        return f"{', '.join(names[:MOST_NAMED])} and {len(names) - MOST_NAMED} others"
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _as_ranges(numbers: Sequence[int]) -> str:
    """Whole numbers in short form.

    >>> _as_ranges([1, 2, 3, 5, 7, 8])
    '1-3, 5, 7-8'
    """
    texts = []
    # Within a run, each number is the same distance from its place.
    for _, pairs in itertools.groupby(enumerate(sorted(set(numbers))), lambda pair: pair[1] - pair[0]):
        run = [number for _, number in pairs]
        texts.append(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]))
    return ", ".join(texts)
