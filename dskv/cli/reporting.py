"""Commands that compare systems and report on them."""

import logging
from argparse import Namespace
from typing import Any

from dskv.api import reporting
from dskv.api.scores import Scores
from dskv.api.systems import name_systems
from dskv.cli.measuring import (
    chosen_key,
    label_files,
    metric_options,
    open_scores,
    print_json,
    require_distinct,
)
from dskv.errors import InputError
from dskv.reports.comparison import TABLE_FORMATS, SystemComparison, require_suffix

logger = logging.getLogger("dskv")


def compare(arguments: Namespace) -> None:
    systems, options = _chosen(arguments)
    _show(reporting.compare(systems, **options), arguments)


def report(arguments: Namespace) -> None:
    from dskv.reports.page import PLOT_FORMATS, PLOTS

    plots = {kind: path for kind in PLOTS if (path := getattr(arguments, f"{kind.replace('-', '_')}_plot"))}
    require_suffix(arguments.output, (".html", ".htm"))
    for path in plots.values():
        require_suffix(path, PLOT_FORMATS)
    require_distinct(plots.values())
    systems, options = _chosen(arguments)
    options |= {"title": arguments.title} if arguments.title else {}
    made = reporting.report(systems, arguments.output, overwrite=arguments.overwrite, **options)
    for kind, path in plots.items():
        made.save_plot(kind, path, overwrite=arguments.overwrite)
    _show(made.comparison, arguments)
    logger.info("wrote %s", arguments.output)


def _chosen(arguments: Namespace) -> tuple[dict[str, Scores], dict[str, Any]]:
    if arguments.table:
        require_suffix(arguments.table, TABLE_FORMATS)
    paths = arguments.scores
    if arguments.names:
        names = [name.strip() for name in arguments.names.split(",")]
        if not all(names) or not len(paths) == len(names) == len(set(names)):
            raise InputError(f"--names needs {len(paths)} different names, one for each set of scores")
        paths = dict(zip(names, paths, strict=True))
    options = metric_options(arguments) | label_files(arguments) | {"baseline": arguments.baseline}
    key = chosen_key(arguments)
    systems = {name: open_scores(path, key, arguments) for name, path in name_systems(paths).items()}
    return systems, options | {"key": key}


def _show(comparison: SystemComparison, arguments: Namespace) -> None:
    if arguments.table:
        comparison.save(arguments.table, overwrite=arguments.overwrite)
    if arguments.json:
        return print_json(comparison.to_dict())
    print(comparison)
