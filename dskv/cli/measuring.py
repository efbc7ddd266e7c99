"""The command that measures given scores, and how results are printed."""

import json
from argparse import Namespace
from typing import Any

import polars as pl

from dskv.api.inputs import as_trials
from dskv.api.scores import read_scores
from dskv.metrics.costs import choose_cost
from dskv.metrics.result import FALSE_ALARM_RATES, Result


def metrics(arguments: Namespace) -> None:
    options = metric_options(arguments)
    key = arguments.key and as_trials(arguments.key, arguments.key_format, arguments.key_columns)
    scores = read_scores(arguments.scores, trials=key, format=arguments.format, columns=arguments.columns)
    show_result(scores.evaluate(key, **options), arguments)


def metric_options(arguments: Namespace) -> dict[str, Any]:
    cost = choose_cost(arguments.cost, arguments.p_target, arguments.c_miss, arguments.c_fa)
    return {"cost": cost, "fa_rates": arguments.fa_rates or FALSE_ALARM_RATES}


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
    first, width = next(iter(results.values())), max(len(str(name)) for name in [heading, *results])
    print(f"{first.n_target:,} target and {first.n_nontarget:,} non-target trials; {first.cost}")
    print(f"{heading:<{width}}  {'EER':>8}  {'minDCF':>7}  {'minCllr':>7}")
    for name, result in results.items():
        print(f"{name:<{width}}  {result.eer:8.3%}  {result.min_dcf:7.4f}  {result.min_cllr:7.4f}")
