"""Several systems' scores, as users give them: a mapping from names, a list, or just one."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from dskv.api.inputs import is_path
from dskv.api.scores import Scores, read_scores
from dskv.data.locations import PathLike
from dskv.errors import InputError

Systems = Mapping[str, Any] | Sequence[Any] | PathLike | Scores


def system_names(paths: Sequence[Any]) -> list[str]:
    """Files' names without their suffixes, or their whole paths or their places if those repeat."""
    places = [f"system{place}" for place in range(1, len(paths) + 1)]
    for name in (lambda path: Path(path).stem, str):
        names = [name(path) if is_path(path) else place for path, place in zip(paths, places, strict=True)]
        if len(set(names)) == len(names):
            return names
    return places


def name_systems(systems: Systems) -> dict[str, Any]:
    """Each system's `Scores` or path, by its name."""
    if isinstance(systems, Scores):
        return {"scores": systems}
    if not isinstance(systems, Mapping):
        listed = list(systems) if isinstance(systems, Iterable) and not is_path(systems) else [systems]
        systems = dict(zip(system_names(listed), listed, strict=True))
    if not systems:
        raise InputError("there is no system: give a list, or a mapping from names, of Scores or score files")
    for name, scores in systems.items():
        if not (is_path(scores) or isinstance(scores, Scores)):
            raise InputError(f"the system {name!r} must be Scores or a path, not {type(scores).__name__}")
    return {str(name): scores for name, scores in systems.items()}


def open_systems(systems: Systems) -> dict[str, Scores]:
    return {
        name: read_scores(each) if is_path(each) else each for name, each in name_systems(systems).items()
    }
