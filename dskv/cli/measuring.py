"""The command that measures given scores, and how results are printed."""

import json
import os
from argparse import Namespace
from collections.abc import Iterable
from typing import Any

import polars as pl

from dskv.api.inputs import as_trials
from dskv.api.scores import Scores, read_scores
from dskv.data.trials import TrialList
from dskv.errors import InputError
from dskv.metrics.costs import choose_cost
from dskv.metrics.result import FALSE_ALARM_RATES, Result


def metrics(arguments: Namespace) -> None:
    options, key = metric_options(arguments) | label_files(arguments), chosen_key(arguments)
    show_result(open_scores(arguments.scores, key, arguments).evaluate(key, **options), arguments)


def chosen_key(arguments: Namespace) -> TrialList | None:
    return as_trials(arguments.key, arguments.key_format, arguments.key_columns) if arguments.key else None


def open_scores(path: str, key: TrialList | None, arguments: Namespace) -> Scores:
    return read_scores(path, trials=key, format=arguments.format, columns=arguments.columns)


def label_files(arguments: Namespace) -> dict[str, Any]:
    return {"utt2spk": arguments.utt2spk, "metadata": arguments.metadata}


def require_distinct(outputs: Iterable[Any]) -> None:
    """One of a command's outputs must not replace another."""
    seen = set()
    for path in filter(None, outputs):
        if (place := os.path.realpath(path)) in seen:
            raise InputError(f"two outputs have the same file name, {path}; give each its own")
        seen.add(place)


def metric_options(arguments: Namespace) -> dict[str, Any]:
    """The options of `Scores.evaluate`. Any setting of the intervals also asks for them."""
    cost = choose_cost(arguments.cost, arguments.p_target, arguments.c_miss, arguments.c_fa)
    options = {"cost": cost, "fa_rates": arguments.fa_rates or FALSE_ALARM_RATES, "by": arguments.by}
    settings = {"ci": arguments.level, "draws": arguments.draws, "seed": arguments.seed}
    given = {name: value for name, value in settings.items() if value is not None}
    if given and arguments.ci is False:
        raise InputError(
            "--no-ci leaves out the intervals, so it goes with none of --level, --draws and --seed"
        )
    return options | {"ci": True} | given if given else options | {"ci": arguments.ci}


def show_result(result: Result, arguments: Namespace) -> None:
    if arguments.det:
        from dskv.formats.result_tables import write_table

        write_table(pl.DataFrame(vars(result.det())), arguments.det, arguments.overwrite)
    if arguments.json:
        return print_json(result.to_dict())
    if result.system:
        print(
            "; ".join(f"{name.replace('_', ' ')}: {value}" for name, value in result.system.items() if value)
        )
    print(result)


def print_json(value: dict[str, Any]) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def print_comparison(heading: str, results: dict[Any, Result]) -> None:
    """One line for each of several systems on the same trials."""
    from dskv.reports.comparison import SystemComparison

    named = {str(name): result for name, result in results.items()}
    print(SystemComparison(named, next(iter(named)), heading=heading))
