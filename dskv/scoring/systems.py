"""Several systems' scores, as users give them: a mapping from names, a list, or just one."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from numbers import Real
from pathlib import Path
from typing import Annotated, TypeAlias

from dskv.data.trials import TrialList
from dskv.errors import InputError, option
from dskv.inputs.aligning import is_pandas, is_xarray
from dskv.inputs.conversion import is_path
from dskv.inputs.frames import are_rows, is_collection, is_frame
from dskv.io.file_identity import same_file
from dskv.io.locations import PathLike
from dskv.options import Option, Options
from dskv.scoring import given_scores
from dskv.scoring.scores import Scores, read_scores, source_of

# One system's scores: a path, `Scores`, or anything with ids that `dskv.scores` takes.
System: TypeAlias = Annotated[PathLike | given_scores.Values, Option(reads="scores")]
Systems: TypeAlias = System | Sequence[System] | Mapping[str, System]
# All of the systems, none, or those with these names or files.
Which: TypeAlias = bool | PathLike | Sequence[PathLike]
Names: TypeAlias = Annotated[str | Sequence[str], Option(metavar="NAME,...")]


@dataclass(frozen=True, kw_only=True)
class SignOptions(Options):
    """What the scores mean.

    Parameters
    ----------
    negate
        Change the sign of every system's scores, if they are distances.

        A list of systems does the same as `negate_only`.
    negate_only
        Change the sign of these systems alone, by name or by file.
    """

    negate: Which = False
    negate_only: Annotated[Names, Option(excludes=("negate",))] = ()

    @property
    def negated(self) -> Which:
        """The systems whose sign is to change."""
        return self.negate_only or self.negate


@dataclass(frozen=True, kw_only=True)
class SystemOptions(SignOptions):
    """The systems, and what their scores mean.

    Parameters
    ----------
    llr
        Whether the systems' scores are log likelihood ratios. Only such scores are compared by actual DCF and
        Cllr.

        A list of systems does the same as `llr_only`.
    llr_only
        The systems whose scores are log likelihood ratios, by name or by file.
    names
        A name for each system. By default they are those of the files.

        The keys of a mapping of systems do the same.
    """

    llr: Which | None = None
    llr_only: Annotated[Names, Option(excludes=("llr",))] = ()
    names: Names = ()

    def open(self, systems: Systems, trials: TrialList | None = None) -> dict[str, Scores]:
        """Return each system's `Scores` by its name. Files that have no ids are read with `trials`."""
        names = [self.names] if isinstance(self.names, str) else self.names
        return open_systems(systems, self.llr_only or self.llr, self.negated, trials=trials, names=names)


def system_names(systems: Sequence[object]) -> list[str]:
    """Return the files' names without their suffixes, or their whole paths or places if those repeat."""
    places = [f"system{place}" for place in range(1, len(systems) + 1)]
    for name_of in (lambda path: Path(path).stem, str):
        names = [
            name_of(each) if is_path(each) else place for each, place in zip(systems, places, strict=True)
        ]
        if len(set(names)) == len(names):
            return names
    return places


def by_name(systems: Systems) -> dict[object, object]:
    """Return each system as it was given, by its key in a mapping or else by `system_names`."""
    if _is_one_system(systems):
        return {"scores": systems}
    if isinstance(systems, Mapping):
        return dict(systems.items())
    listed = list(systems) if isinstance(systems, Iterable) and not is_path(systems) else [systems]
    return dict(zip(system_names(listed), listed, strict=True))


def name_systems(systems: Systems, names: Sequence[str] = ()) -> dict[str, Scores | PathLike]:
    """Return each system's `Scores` or path by its name. Any `names` replace those that they would have."""
    named = by_name(systems)
    if not named:
        raise InputError("there is no system: give a list, or a mapping from names, of Scores or score files")
    if names:
        if not len(named) == len(names) == len(set(names)):
            raise InputError(
                f"{option('names')} needs {len(named)} different names, one for each set of scores"
            )
        named = dict(zip(names, named.values(), strict=True))
    return {str(name): _as_system(scores, name) for name, scores in named.items()}


def _is_one_system(systems: object) -> bool:
    """Whether it is one system's scores, and not a list or a mapping of systems."""
    if isinstance(systems, Mapping):
        return any(
            isinstance(pair, tuple) and isinstance(score, Real) for pair, score in islice(systems.items(), 1)
        )
    if are_rows(systems):
        return not any(map(is_collection, systems[0][:1]))
    return isinstance(systems, Scores) or is_frame(systems) or is_pandas(systems) or is_xarray(systems)


def _as_system(scores: object, name: object) -> Scores | PathLike:
    if isinstance(scores, Scores | str | os.PathLike):
        return scores
    if not given_scores.has_ids(scores):
        raise InputError(
            f"the system {name!r} must be Scores or a path, not {type(scores).__name__}; "
            "dskv.scores makes Scores of your own values"
        )
    try:
        return given_scores.scores(scores)
    except InputError as error:
        raise InputError(f"the system {name!r}: {error}") from None


def open_systems(
    systems: Systems,
    llr: Which | None = None,
    negate: Which = False,
    *,
    trials: TrialList | None = None,
    names: Sequence[str] = (),
) -> dict[str, Scores]:
    """Return each system's `Scores` by its name, read as `Scores.read_as` would with `llr` and `negate`.

    Files that have no ids are read with `trials`.
    """
    named = {
        name: each if isinstance(each, Scores) else read_scores(each, trials=trials)
        for name, each in name_systems(systems, names).items()
    }
    declared = chosen_systems(named, llr or False, "llr")
    negated = chosen_systems(named, negate, "negate")
    for_others = False if llr is False else None
    return {
        name: scores.read_as(llr=True if name in declared else for_others, negate=name in negated)
        for name, scores in named.items()
    }


def chosen_systems(systems: Mapping[str, Scores], which: Which, purpose: str) -> list[str]:
    """Return the names of the systems that `which` chooses for the option that `purpose` names."""
    if isinstance(which, bool):
        return list(systems) if which else []
    chosen = []
    for word in [which] if isinstance(which, str | os.PathLike) else which:
        by_file = [
            name for name, each in systems.items() if same_file(str(word), source_of(each).info.origin)
        ]
        if word not in systems and not by_file:
            raise InputError(
                f"{option(purpose)}: no system has the name or the file {str(word)!r}; "
                f"the systems are {', '.join(systems)}"
            )
        chosen += [str(word)] if word in systems else by_file
    return [name for name in systems if name in chosen]
