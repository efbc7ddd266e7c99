"""From the words of a command line to the values of its options."""

import inspect
import re
import shutil
import textwrap
from argparse import (
    Action,
    ArgumentError,
    ArgumentParser,
    ArgumentTypeError,
    BooleanOptionalAction,
    HelpFormatter,
    Namespace,
)
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NoReturn

from dskv.cli.commands import Command, value_of
from dskv.cli.signatures import Keywords, Signature, destination, flags
from dskv.errors import FrontEnd, InputError, speaking_as, suggestion
from dskv.options import Parameter
from dskv.options.calling import check_together
from dskv.options.declaring import PARAMETERS_SECTION, REQUIRED

# Commands that score take a list of trials, and those that are given scores take its key.
COUNTERPARTS = {"--key": "--trials", "--trials": "--key", "--threshold": "--decisions"}
# The help ends with these sections, after those that are particular to the command.
LAST_SECTIONS = ("the output", "other options", "how to read the inputs", "where it runs")
# argparse would take -1e-3, -inf and -1,2 for options.
NEGATIVE_VALUE = re.compile(r"-(\.?\d|inf\b)")
EMBEDDINGS_NOTE = (
    "Embeddings may be a file (.scp, .ark, .npy, .pt or a table), a folder of such files, a pattern in "
    "quotes such as 'xvector.*.ark', or a .zarr store, which is dskv's own format."
)


class Parser(ArgumentParser):
    """The parser of one command line. `words` tell it which other packages' methods it must know."""

    def __init__(self, command: Command, words: Sequence[str] = ()) -> None:
        self.words, self.signature = words, _signature(command, words)
        self.front_end = FrontEnd("command", self.signature.spellings())
        summary = command.summary[0].upper() + command.summary[1:]
        super().__init__(
            f"dskv {command.name}",
            description=f"{summary}. For example:\n  dskv {command.name} {command.example}",
            epilog=self._epilog(),
            formatter_class=_Formatter,
            allow_abbrev=False,
            add_help=False,
        )
        self._negative_number_matcher = NEGATIVE_VALUE
        for title, names in self._sections(command).items():
            group = self.add_argument_group(title)
            for name in names:
                parameter = self.signature.parameters[name]
                text = self._help(parameter).replace("%", "%%")
                group.add_argument(*flags(parameter), dest=name, help=text, **_how_to_parse(parameter))
        group = self.add_argument_group("messages")
        group.add_argument("-q", "--quiet", action="store_true", help="Show no progress or notes on stderr.")
        group.add_argument("-h", "--help", action="help", help="Show this help.")

    def parse(self) -> Keywords:
        """Return the options that were given, once each is within its range and they go together."""
        arguments, unknown = self.parse_known_intermixed_args(self.words)
        if unknown:
            self._refuse(unknown)
        values = _without_empty(vars(arguments))
        parameters = self.signature.parameters
        with speaking_as(self.front_end):
            for name, parameter in parameters.items():
                if _is_wrongly_empty(parameter, getattr(arguments, name)):
                    self.error(f"{' '.join(flags(parameter)[-1:]) or name} is empty")
                if name in values and not (parameter.method_defaults or parameter.is_list):
                    parameter.check(values[name])
            named = self.signature.by_name()
            given = {name: values.get(destination(each)) for name, each in named.items()}
            check_together(named.values(), given)
        return values

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see {self.prog} --help")

    def _refuse(self, unknown: list[str]) -> NoReturn:
        known = [flag for action in self._actions for flag in action.option_strings]
        for word in unknown:
            if word.startswith("-"):
                flag = word.partition("=")[0]
                counterpart = COUNTERPARTS.get(flag)
                hint = f" (use {counterpart})" if counterpart in known else suggestion(flag, known)
                self.error(f"{self.prog} has no option {flag}{hint}")
        _, dot, ending = unknown[0].rpartition(".")
        is_expanded = dot and sum(word.endswith(dot + ending) for word in self.words) > 2
        hint = f" (for several files as one set, quote a pattern: '*.{ending}')" if is_expanded else ""
        self.error(f"{unknown[0]} is one argument too many{hint}")

    def _sections(self, command: Command) -> dict[str, list[str]]:
        """The names of the options under each heading of the help, with the common ones first."""
        parameters = self.signature.parameters
        by_flag = {flag: name for name, each in parameters.items() for flag in flags(each)}
        common = [by_flag[flag] for flag in command.common.split()]
        positional = [name for name, each in parameters.items() if each.is_positional]
        sections = {"arguments": positional, "common options": common}
        for name, parameter in parameters.items():
            if name not in common and name not in positional:
                sections.setdefault(_heading(parameter, command), []).append(name)
        for heading in LAST_SECTIONS:
            sections[heading] = sections.pop(heading, [])
        return sections

    def _epilog(self) -> str:
        """The paragraphs of the handler's docstring that follow its first."""
        text = PARAMETERS_SECTION.sub("", inspect.getdoc(self.signature.handler) or "")
        paragraphs = [self._spelled(" ".join(each.split())) for each in text.split("\n\n")[1:]]
        if any(each.option.reads == "embeddings" for each in self.signature.parameters.values()):
            paragraphs.append(EMBEDDINGS_NOTE)
        return "\n\n".join(filter(None, paragraphs))

    def _help(self, parameter: Parameter) -> str:
        """An option's help, which says how to give several values where no commas show it."""
        text = self._spelled(parameter.help)
        is_repeated = parameter.is_list and flags(parameter) and str(_metavar(parameter))[-4:] != ",..."
        if is_repeated and bool not in parameter.types and "repeated" not in text:
            return f"{text.removesuffix(' There may be several.')} It may be repeated."
        return text

    def _spelled(self, text: str) -> str:
        """Help names another option in backticks, by its name in Python."""
        named = {name: flags(each)[-1] for name, each in self.signature.by_name().items() if flags(each)}
        return re.sub(r"`([^`]+)`", lambda match: named.get(match[1], match[1]), text)


def _heading(parameter: Parameter, command: Command) -> str:
    if parameter.title:
        return parameter.title[0].lower() + parameter.title[1:].removesuffix(".")
    if parameter.option.methods or parameter.method_defaults:
        return "options of the methods"
    if parameter.option.writes or parameter.name in ("overwrite", "output_format"):
        return "the output" if command.common else "options"
    return "other options" if command.common else "options"


def _without_empty(values: Keywords) -> Keywords:
    kept = {
        name: [each for each in value if each != ""] if isinstance(value, list) else value
        for name, value in values.items()
    }
    return {name: value for name, value in kept.items() if value not in (None, "", [])}


def _is_wrongly_empty(parameter: Parameter, value: object) -> bool:
    """Whether a value is empty where going on without it would give a result that the user did not mean."""
    if parameter.option.may_be_empty and parameter.default is not REQUIRED:
        return False
    return value == "" or (isinstance(value, list) and "" in value)


def _signature(command: Command, words: Sequence[str]) -> Signature:
    """Other packages' methods load only for help, or if they are chosen."""
    signature, outside = Signature(command), []
    for parameter in signature.parameters.values():
        if (registry := parameter.option.methods) is None:
            continue
        if "--help" in words or "-h" in words:
            outside += registry.names()
        elif (chosen := value_of(flags(parameter)[-1], words)) and chosen not in registry.built_in:
            outside.append(chosen)
    return Signature(command, outside) if outside else signature


def _how_to_parse(parameter: Parameter) -> dict[str, Any]:
    """The keywords of argparse's `add_argument`, from an option's type."""
    if bool in parameter.types:
        defaults = list(parameter.method_defaults.values()) or [parameter.default]
        is_off = all(default is False for default in defaults)
        return {"action": "store_true" if is_off else _OnOrOff, "default": None}
    convert: Callable[[str], object] = next(kind for kind in (str, float, int) if kind in parameter.types)
    metavar = _metavar(parameter)
    has_commas = isinstance(metavar, str) and metavar.endswith(",...")
    if has_commas:
        convert = partial(_split, convert)
    elif parameter.is_list and not parameter.is_positional:
        convert = partial(_alone, convert)
    if parameter.is_positional:
        if parameter.is_list and not has_commas:
            return {"type": convert, "nargs": "+"}
        return {"type": convert, "nargs": None if parameter.default is REQUIRED else "?"}
    if isinstance(metavar, tuple):
        return {"action": "append", "nargs": len(metavar), "metavar": metavar}
    action = _StoreCondition if parameter.option.is_condition else _Store
    return {"action": action, "type": convert, "metavar": metavar, "required": parameter.default is REQUIRED}


def _metavar(parameter: Parameter) -> str | tuple[str, ...]:
    details = parameter.option
    if details.metavar is not None:
        return details.metavar
    if details.reads or details.writes:
        return {"embeddings": "EMBEDDINGS", "model": "STORE", "audio": "AUDIO", None: "PATH"}.get(
            details.reads, "FILE"
        )
    word = "NAME" if str in parameter.types else "X" if float in parameter.types else "N"
    return f"{word},..." if parameter.is_list else word


def _split(convert: Callable[[str], object], text: str) -> list[object]:
    if not text:
        return [""]
    parts = [part.strip() for part in text.split(",")]
    if not all(parts):
        raise ArgumentTypeError(f"{text!r} has an empty entry between its commas")
    try:
        return [convert(part) for part in parts]
    except ValueError:
        raise ArgumentTypeError(f"expected numbers with commas between them, not {text!r}") from None


def _alone(convert: Callable[[str], object], text: str) -> list[object]:
    return [convert(text) if text else ""]


class _Store(Action):
    """Store an option's value. A repeat joins a list, and is otherwise refused."""

    def __call__(
        self, parser: ArgumentParser, namespace: Namespace, values: object, option_string: str | None = None
    ) -> None:
        earlier = getattr(namespace, self.dest)
        setattr(namespace, self.dest, values if earlier is None else self._combined(earlier, values))

    def _combined(self, earlier: object, later: object) -> object:
        if isinstance(earlier, list) and isinstance(later, list):
            return earlier + later
        if earlier != later:
            raise ArgumentError(self, f"it takes one value, but is given both {earlier!r} and {later!r}")
        return earlier


class _StoreCondition(_Store):
    """Store a condition. If it is repeated, all of them must hold."""

    def _combined(self, earlier: object, later: object) -> object:
        return f"({earlier}) and ({later})" if earlier and later else earlier or later


class _OnOrOff(BooleanOptionalAction):
    """`--name` or `--no-name`, but not both."""

    def __call__(
        self,
        parser: ArgumentParser,
        namespace: Namespace,
        values: str | Sequence[object] | None,
        option_string: str | None = None,
    ) -> None:
        earlier = getattr(namespace, self.dest)
        super().__call__(parser, namespace, values, option_string)
        if earlier not in (None, getattr(namespace, self.dest)):
            raise ArgumentError(self, "give only one of the two")


class _Formatter(HelpFormatter):
    """The usage names only what is required, and the text keeps its own line breaks."""

    def __init__(self, prog: str) -> None:
        super().__init__(prog, max_help_position=30, width=min(shutil.get_terminal_size().columns - 2, 110))

    def add_usage(
        self, usage: str | None, actions: Iterable[Action], groups: object, prefix: str | None = None
    ) -> None:
        required = [action for action in actions if action.required or not action.option_strings]
        if usage is None:
            self._prog += " [options]"
        super().add_usage(usage, required, (), prefix)

    def _fill_text(self, text: str, width: int, indent: str) -> str:
        lines = text.splitlines()
        return "\n".join(line if line.startswith(" ") else textwrap.fill(line, width) for line in lines)
