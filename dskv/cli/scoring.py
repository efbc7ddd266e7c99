"""Commands that score embeddings."""

import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

from dskv.backend import train_and_score
from dskv.backend.backend import sweep
from dskv.cli.commands import STARTED
from dskv.cli.common import Overwriting, Printing, ScoreOutput, logger, print_json
from dskv.cli.measuring import ResultOutput
from dskv.cli.signatures import Keywords, KeywordsOf
from dskv.errors import InputError
from dskv.inputs.types import OutputPath
from dskv.io.locations import PathLike
from dskv.metrics.options import EvaluationOptions
from dskv.options import Option, Options, parameters_of
from dskv.reports.identification import rates_text
from dskv.reports.sweeps import Sweep
from dskv.scoring.hits import Hits
from dskv.scoring.planning import require_room
from dskv.scoring.scores import Scores, scored_trials
from dskv.scoring.search import Matches

SIDES = ("enroll", "test")


@dataclass(frozen=True, kw_only=True)
class Planning(Options):
    """Where it runs.

    Parameters
    ----------
    dry_run
        Estimate the memory, disk and time that the job needs, and stop.
    """

    dry_run: bool = False

    def show_plan(
        self, scores: Scores, printing: Printing, output: PathLike | None = None, k: int | None = None
    ) -> None:
        """Print what `Scores.plan` estimates, and refuse a job that cannot fit."""
        # The job will start, read its inputs and fit any model, as this process has just done.
        core_seconds, seconds = time.process_time(), time.perf_counter() - STARTED
        plan = scores.plan(output, k=k)
        assert plan.core_seconds is not None and plan.seconds is not None
        printing.show(
            replace(plan, core_seconds=core_seconds + plan.core_seconds, seconds=seconds + plan.seconds)
        )
        require_room(scored_trials(scores), output)


@dataclass(frozen=True, kw_only=True)
class MatchOutput(Printing, Overwriting):
    """The output.

    Parameters
    ----------
    output
        Write the matches to this file, and do not print them: .parquet, .csv, or else text with tabs.
    """

    output: Annotated[OutputPath | None, Option(flags=("-o", "--output"))] = None

    def show_matches(self, matches: Matches, k: int) -> None:
        """Write or print the matches, and print any identification rates."""
        if self.output is not None:
            matches.save(self.output, overwrite=self.overwrite)
        if self.json:
            listed = {} if self.output else {"matches": matches.to_polars().to_dicts()}
            print_json({"k": k, "n_tests": len(matches.segments), **(matches.rates or {}), **listed})
            return
        if self.output is None:
            _print_table(matches)
        if matches.rates:
            print(rates_text(matches.rates), file=sys.stdout if self.output else sys.stderr)

    def show_hits(self, hits: Hits) -> None:
        """Write or print the trials that reach a threshold, and say how many there are."""
        if self.output is not None:
            hits.save(self.output, overwrite=self.overwrite)
        if self.json:
            listed = {} if self.output else {"hits": hits.to_polars().to_dicts()}
            print_json({"above": hits.threshold, "n_hits": len(hits), **listed})
            return
        if self.output is None:
            _print_table(hits)
        logger.info("found %s", hits)


def _print_table(found: Matches | Hits) -> None:
    # Unbuffered, a write that fills the disk is cut short in silence. print's own newline then fails.
    print(found.to_polars().write_csv(separator="\t").removesuffix("\n"))


def score(
    options: Annotated[Keywords, KeywordsOf(train_and_score.score, positional=SIDES)],
    *,
    destination: ScoreOutput,
    decisions: Annotated[bool, Option(needs=("model",), excludes=("output_format",))] = False,
    planning: Planning,
) -> None:
    """Run `dskv score`.

    Parameters
    ----------
    decisions
        Write a table that also says accept or reject for each trial, at the threshold that the model holds.
    """
    scores = train_and_score.score(**options)
    if planning.dry_run:
        planning.show_plan(scores, Printing(), destination.output)
    elif decisions:
        scores.save_decisions(destination.output, overwrite=destination.overwrite)
        logger.info("wrote %s decisions to %s", f"{len(scores):,}", destination.output)
    else:
        destination.save(scores)


def evaluate(
    options: Annotated[Keywords, KeywordsOf(train_and_score.score, positional=SIDES, without=("neighbors",))],
    *,
    neighbors: Annotated[Sequence[int], Option(metavar="M,...")] = (),
    evaluation: EvaluationOptions,
    output: ResultOutput,
    planning: Planning,
) -> None:
    """Run `dskv evaluate`.

    Parameters
    ----------
    neighbors
        For snns: how many nearest background vectors are found for each side of a trial. Give several numbers
        to compare them, as in 100,300.
    """
    if len(neighbors) > 1 and output.det is not None:
        raise InputError(
            "give one value of --neighbors. Only dskv evaluate compares several, and only without --det"
        )
    scores = train_and_score.score(**options, neighbors=next(iter(neighbors), None))
    if planning.dry_run:
        planning.show_plan(scores, output)
    elif len(neighbors) > 1:
        swept = sweep(scores, neighbors)
        # Each size's neighbour sets are freed as soon as it is measured.
        output.show(Sweep({size: swept.pop(size).evaluate(options=evaluation) for size in list(swept)}))
    else:
        output.show_result(scores.evaluate(options=evaluation))


def search(
    options: Annotated[Keywords, KeywordsOf(train_and_score.score, positional=SIDES)],
    ranking: Annotated[Keywords, KeywordsOf(Scores.top_k)],
    *,
    above: Annotated[float | None, Option(metavar="SCORE", excludes=("k",))] = None,
    output: MatchOutput,
    planning: Planning,
) -> None:
    """Run `dskv search`.

    Parameters
    ----------
    above
        List every pair whose score is at least this, highest first, in place of each test's best models.
    """
    scores = train_and_score.score(**options)
    k = ranking.get("k", parameters_of(Scores.top_k)["k"].default)
    if planning.dry_run:
        planning.show_plan(scores, output, k=k)
    elif above is not None:
        output.show_hits(scores.above(above))
    else:
        output.show_matches(scores.top_k(k), k)
