"""What several commands do alike: pass options on, open lists of trials and scores, and write results."""

import json
import logging
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from dskv.api.inputs import as_trials
from dskv.api.saving import require_score_name
from dskv.api.scores import Scores, read_scores
from dskv.data.store import is_store, names_store
from dskv.data.trials import TrialList
from dskv.errors import InputError, flag

COST_OPTIONS = ("cost", "p_target", "c_miss", "c_fa")
logger = logging.getLogger("dskv")


def given(arguments: Namespace, *names: str) -> dict[str, Any]:
    """The options that have a value, so that the library's defaults hold for the rest."""
    return {name: value for name in names if (value := getattr(arguments, name, None)) is not None}


def layout(arguments: Namespace, paths: Sequence[str], prefix: str = "") -> dict[str, Any]:
    """The `format` and `columns` of whichever of these are not stores."""
    options = {name: getattr(arguments, prefix + name) for name in ("format", "columns")}
    for name in (name for name, value in options.items() if value and all(map(is_store, paths))):
        cause = f"{paths[0]} is a store" if paths else f"there is no {'--key' if prefix else '--trials'}"
        logger.warning("%s has no effect: it describes a file, and %s", flag(prefix + name), cause)
    return options


def chosen_trials(arguments: Namespace) -> TrialList | None:
    return _listed(arguments.trials, arguments)


def chosen_key(arguments: Namespace) -> TrialList | None:
    return _listed(arguments.key, arguments, "key_")


def _listed(path: str | None, arguments: Namespace, prefix: str = "") -> TrialList | None:
    options = layout(arguments, [path] if path else [], prefix)
    return as_trials(path, **options) if path else None


def open_scores(paths: Sequence[str], trials: TrialList | None, arguments: Namespace) -> list[Scores]:
    options = layout(arguments, paths)
    return [read_scores(path, trials=trials, **options) for path in paths]


def check_score_output(path: str, arguments: Namespace) -> None:
    from dskv.formats.writers import check_format

    if arguments.output_format and names_store(path):
        raise InputError(f"--output-format describes a file, but {path} names a store: leave it out")
    check_format(path, arguments.output_format)
    require_score_name(path, arguments.output_format)


def save_scores(scores: Scores, path: str, arguments: Namespace) -> None:
    scores.save(path, format=arguments.output_format, overwrite=arguments.overwrite)
    logger.info("wrote %s scores to %s", f"{len(scores):,}", path)


def save(result: Any, arguments: Namespace) -> None:
    """Write a model, or features."""
    result.save(arguments.output, overwrite=arguments.overwrite)
    logger.info("wrote %s: %s", arguments.output, getattr(result, "system", result))


def print_json(value: dict[str, Any]) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def show(result: Any, arguments: Namespace) -> None:
    print_json(result.to_dict()) if getattr(arguments, "json", False) else print(result)
