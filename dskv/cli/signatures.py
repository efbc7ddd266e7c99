"""A command's options, from the signature of its handler and of the library functions that it names.

    def train(training: Annotated[Keywords, KeywordsOf(dskv.train)], *, destination: StoreOutput) -> None:
        destination.save(dskv.train(**training))

The handler's own parameters are options too. Those before the `*` are positional arguments.
"""

import pkgutil
import typing
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, TypeAlias

from dskv.cli.commands import Command
from dskv.clusters.choosing import cluster
from dskv.errors import flag_of
from dskv.options import Option, Options, Parameter, parameters_of, takes_options

# The options that the user gave, by their names in Python. The library's defaults hold for the rest.
Keywords: TypeAlias = dict[str, Any]
TABLE_KINDS = ("data", "embeddings", "labels", "enrolment", "trials", "scores")


@dataclass(frozen=True)
class KeywordsOf:
    """Gives a command the options of a library function, and its handler the keywords to call that with.

    Attributes
    ----------
    function
        The library function or method.
    positional
        The parameters that are positional arguments of the command, in their order.
    without
        The parameters that the handler supplies itself.
    """

    function: Callable[..., object]
    positional: tuple[str, ...] = ()
    without: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Reading(Options):
    """How to read the inputs.

    Parameters
    ----------
    rewrite_ids
        Replace a regular expression in the ids of every file, as in '^wav/' ''. It may be repeated.
    columns
        Say what a table's columns hold, by header name or by position, as in
        emb.csv:id=name,speaker=3,vector=4- (the vector is column 4 onwards). Without FILE, it describes the
        scores or trials. It may be repeated.
    format
        The layout of the scores or trials, such as kaldi, voxceleb, wespeaker or nist. By default dskv works
        it out.
    key_columns
        Say what the key's columns hold, by header name or by position, as in model=1,segment=2,label=3.
    key_format
        The layout of the key, such as kaldi, voxceleb or nist. By default dskv works it out.
    """

    rewrite_ids: Annotated[Sequence[Sequence[str]], Option(metavar=("REGEX", "TEXT"))] = ()
    columns: Annotated[Sequence[str], Option(metavar="[FILE:]ROLE=COLUMN", may_be_empty=True)] = ()
    format: Annotated[str | None, Option(metavar="NAME", may_be_empty=True)] = None
    key_columns: Annotated[Sequence[str], Option(metavar="ROLE=COLUMN", may_be_empty=True)] = ()
    key_format: Annotated[str | None, Option(metavar="NAME", may_be_empty=True)] = None


def flags(parameter: Parameter) -> tuple[str, ...]:
    """Return the flags of an option. A positional argument has none."""
    if parameter.is_positional:
        return ()
    return parameter.option.flags or (flag_of(parameter.name),)


def destination(parameter: Parameter) -> str:
    """Return the name under which the command keeps an option's value. Two functions may share it."""
    return flags(parameter)[-1].removeprefix("--").replace("-", "_") if flags(parameter) else parameter.name


class Signature:
    """The options of one command, and the way from their values to a call of its handler.

    `outside` names the methods of other packages whose options the command should have.
    """

    def __init__(self, command: Command, outside: Iterable[str] = ()) -> None:
        self.command = command
        self.handler = pkgutil.resolve_name(f"dskv.cli.{command.handler}")
        self._own: list[Parameter] = []
        self._borrowed: dict[str, list[Parameter]] = {}
        every = []
        for parameter in parameters_of(self.handler).values():
            marks = typing.get_args(parameter.annotation)
            source = next((each for each in marks if isinstance(each, KeywordsOf)), None)
            if source is None:
                self._own.append(parameter)
                every.append(parameter)
            else:
                self._borrowed[parameter.name] = list(_offered(source, outside))
                every += self._borrowed[parameter.name]
        self._cluster = []
        if command.computes:
            offered = _offered(KeywordsOf(cluster, without=("progress",)), ())
            self._cluster = [replace(each, title="Where it runs.") for each in offered]
        self.parameters: dict[str, Parameter] = {}
        for parameter in [*every, *_reading(every), *self._cluster]:
            self.parameters.setdefault(destination(parameter), parameter)

    def by_name(self) -> dict[str, Parameter]:
        """Return the options by their names in Python. `where` is the condition, if the command has one."""
        found: dict[str, Parameter] = {}
        for parameter in self.parameters.values():
            found.setdefault(parameter.name, parameter)
        return found

    def spellings(self) -> dict[str, str]:
        """Return how messages spell the options whose flags do not follow from their names."""
        return {
            each.name: flags(each)[-1] if flags(each) else each.name
            for each in self.parameters.values()
            if each.is_positional or each.name not in self.parameters
        }

    def cluster_keywords(self, values: Keywords) -> Keywords:
        """Return the keywords of `dskv.cluster` among a command line's values."""
        return _keywords(self._cluster, values)

    def run(self, values: Keywords) -> None:
        """Call the handler with a command line's values."""
        borrowed = {name: _keywords(parameters, values) for name, parameters in self._borrowed.items()}
        takes_options(self.handler)(**_keywords(self._own, values), **borrowed)


def _offered(source: KeywordsOf, outside: Iterable[str]) -> Iterator[Parameter]:
    parameters = parameters_of(source.function, outside)
    for name in source.positional:
        yield replace(parameters.pop(name), is_positional=True)
    # The command rewrites ids itself, for all of its inputs at once.
    for name in (*source.without, *parameters.keys() & {"self", "rewrite_ids"}):
        del parameters[name]
    for parameter in parameters.values():
        if not parameter.option.python_only:
            yield replace(parameter, is_positional=False)


def _reading(parameters: list[Parameter]) -> list[Parameter]:
    """The options of `Reading` that can apply to a command's inputs."""
    kinds = {each.option.reads for each in parameters}
    has_key = any(each.name == "key" for each in parameters)
    applies = {
        "rewrite_ids": not kinds.isdisjoint({*TABLE_KINDS, "audio"}),
        "columns": not kinds.isdisjoint(TABLE_KINDS),
        "format": not kinds.isdisjoint({"data", "trials", "scores"}),
        "key_columns": has_key,
        "key_format": has_key,
    }
    offered = parameters_of(Reading).values()
    return [replace(each, title="How to read the inputs.") for each in offered if applies[each.name]]


def _keywords(parameters: list[Parameter], values: Keywords) -> Keywords:
    return {each.name: values[destination(each)] for each in parameters if destination(each) in values}
