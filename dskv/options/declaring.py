"""Reading the declarations of options, from annotations, defaults and docstrings."""

import dataclasses
import functools
import inspect
import math
import numbers
import os
import re
import textwrap
import types
import typing
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

from dskv.errors import InputError, option
from dskv.registry import Registry

FileKind = Literal["data", "embeddings", "labels", "enrolment", "trials", "scores", "audio", "model", "other"]
REQUIRED = inspect.Parameter.empty
PARAMETERS_SECTION = re.compile(r"^Parameters\n-+\n(.*?)(?=\n\n[^\s]|\Z)", re.MULTILINE | re.DOTALL)
TYPE_NAMES = {bool: "True or False", int: "a whole number", float: "a number", str: "text"}


@dataclass(frozen=True, kw_only=True)
class Option:
    """What an option's type cannot say. It goes in `Annotated`, as in `Annotated[int, Option(least=1)]`.

    Parameters
    ----------
    least, most
        The range of a number, with both ends included.
    needs
        The option does nothing without one of these others. Those that a function lacks do not count.
    excludes
        The option is an error together with any of these others.
    reads
        The option names input files, of this kind. "data" stands for embeddings or any table.
    writes
        The option names an output, which the command checks before it does any work.
    methods
        The option chooses from this registry. The chosen method's own options stand beside it.
    metavar
        What stands for the value in the command's help. If it ends in ",...", commas separate values. A
        tuple asks for that many words.
    flags
        The option's flags, if they do not follow from its name. Messages use the last.
    is_condition
        The option is a condition. If a command repeats it, all of them must hold.
    may_be_empty
        A command takes an empty value as leaving the option out, so a script may leave its variable unset.
        For any other option, an empty value is an error.
    python_only
        Neither the command nor an experiment file offers it.
    """

    least: float | None = None
    most: float | None = None
    needs: tuple[str, ...] = ()
    excludes: tuple[str, ...] = ()
    reads: FileKind | None = None
    writes: bool = False
    methods: Registry | None = None
    metavar: str | tuple[str, ...] | None = None
    flags: tuple[str, ...] = ()
    is_condition: bool = False
    may_be_empty: bool = False
    python_only: bool = False


@dataclass(frozen=True)
class Parameter:
    """One option, as it was declared.

    Attributes
    ----------
    name, annotation, default
        As in the signature. An option with no default has `REQUIRED`.
    is_positional
        Whether Python takes it by position too.
    doc
        Its entry in the docstring. The first paragraph is its help in every front end.
    option
        What its annotation adds to its type.
    types
        Which of bool, int, float and str it takes. A path counts as str.
    choices
        The only words that it takes, if there is such a list.
    is_list
        Whether it takes several values.
    takes_objects
        Whether it also takes what only Python can pass, such as a DataFrame.
    group
        The class of the options that it stands for, if it is not one option but several.
    title
        The first line of the docstring of the group that it came from.
    method_defaults
        For an option of methods, the default that each of them gives it.
    """

    name: str
    annotation: object
    default: object
    is_positional: bool
    doc: str
    option: Option
    types: tuple[type, ...]
    choices: tuple[str, ...]
    is_list: bool
    takes_objects: bool
    group: type | None = None
    title: str = ""
    method_defaults: dict[str, object] = field(default_factory=dict)

    @property
    def help(self) -> str:
        """The first paragraph of `doc`, with the methods that it is for and with its default."""
        text = " ".join(self.doc.partition("\n\n")[0].split())
        if not all(re.search(rf"\b{re.escape(choice)}\b", text) for choice in self.choices):
            text = f"{text} It is one of {', '.join(self.choices)}."
        defaults = {name: _shown(value) for name, value in self.method_defaults.items()}
        if self.method_defaults:
            text = f"For {', '.join(defaults)}: {text[:1].lower()}{text[1:]}"
        if len(set(defaults.values())) > 1:
            default = " and ".join(f"{value} for {name}" for name, value in defaults.items() if value)
        else:
            default = next(iter(defaults.values()), _shown(self.default))
        # A choice that is itself named "default" needs no such sentence.
        return text if default in ("", "default") else f"{text} The default is {default}."

    def check(self, value: object) -> None:
        """Refuse a value of the wrong type, out of range, or not among the choices."""
        is_several = isinstance(value, Collection) and not isinstance(value, str)
        if self.is_list and not self.takes_objects and is_several and getattr(value, "ndim", 1) == 1:
            for each in typing.cast(Collection[object], value):
                self._check_one(each)
        elif not self.takes_objects or isinstance(value, str | numbers.Real):
            self._check_one(value)

    def _check_one(self, value: object) -> None:
        value = plain_scalar(value)
        if isinstance(value, str | os.PathLike) and str in self.types:
            if not self.choices or value in self.choices:
                return
            raise InputError(f"{option(self.name)} must be {self.expected()}, not {value!r}")
        if bool in self.types and value in (True, False):
            return
        kind = numbers.Real if float in self.types else numbers.Integral if int in self.types else ()
        if isinstance(value, kind) and not isinstance(value, bool):
            least, most = self.option.least, self.option.most
            number = float(typing.cast(float, value))
            if (-math.inf if least is None else least) <= number <= (math.inf if most is None else most):
                return
        elif self.takes_objects:
            return
        raise InputError(f"{option(self.name)} must be {self.expected()}, not {value!r}")

    def expected(self) -> str:
        """Return what its value must be, in words."""
        if self.choices:
            return f"one of {', '.join(self.choices)}"
        least, most = self.option.least, self.option.most
        kinds = " or ".join(TYPE_NAMES[kind] for kind in self.types)
        if least is not None and most is not None:
            return f"{kinds} from {least:,.10g} to {most:,.10g}"
        if least is not None:
            return f"{kinds} of at least {least:,.10g}"
        return kinds if most is None else f"{kinds} of at most {most:,.10g}"


def plain_scalar(value: object) -> object:
    """Return a NumPy scalar as Python's own, which compares with defaults and can be stored as JSON."""
    if getattr(value, "ndim", None) == 0 and hasattr(value, "item"):
        return value.item()
    return value


def _shown(default: object) -> str:
    """A default as help shows it, or nothing if it goes without saying."""
    if default is None or default is REQUIRED or isinstance(default, bool):
        return ""
    if isinstance(default, tuple):
        return ",".join(map(_shown, default))
    if isinstance(default, str) and " " in default:
        return f'"{default}"'
    return f"{default:g}" if isinstance(default, float) else str(default)


def parameters_of(target: Callable[..., object], outside: Iterable[str] = ()) -> dict[str, Parameter]:
    """Return every option of a function or of an `Options` class, with its groups opened out.

    Parameters
    ----------
    target
        The function or the class.
    outside
        The names of other packages' methods whose options are wanted too. Those of dskv's own always are.
    """
    found: dict[str, Parameter] = {}
    for parameter in opened(target):
        found[parameter.name] = parameter
        if (registry := parameter.option.methods) is not None:
            others = [name for name in outside if name not in registry.built_in and name in registry.names()]
            names = [*registry.built_in, *others]
            default = getattr(parameter.default, "name", None)
            found[parameter.name] = replace(
                parameter, default=default, types=(str,), doc=_with_names(parameter.doc, names)
            )
            found |= _of_methods(registry, names, parameter.title)
    return found


def _with_names(doc: str, names: Sequence[str]) -> str:
    first, gap, rest = doc.partition("\n\n")
    return f"{first} It is one of {', '.join(names)}.{gap}{rest}"


def _of_methods(registry: Registry, names: Iterable[str], title: str) -> dict[str, Parameter]:
    """Methods may share an option's name. Each then keeps its own default, and checks the value itself."""
    found: dict[str, Parameter] = {}
    for name in names:
        for own in opened(registry[name]):
            first = found.get(own.name, own)
            defaults = first.method_defaults | {name: own.default}
            found[own.name] = replace(
                first, default=None, is_positional=False, title=title, method_defaults=defaults
            )
    return found


def opened(target: Callable[..., object]) -> Iterator[Parameter]:
    """Yield the options of a function or class and of its groups, but not those of its methods."""
    for parameter in declared(target):
        if parameter.group is None:
            yield parameter
            continue
        title = inspect.cleandoc(parameter.group.__doc__ or "").partition("\n")[0]
        for member in opened(parameter.group):
            is_positional = member.is_positional and parameter.is_positional
            yield replace(member, is_positional=is_positional, title=member.title or title)


def declared(target: Callable[..., object]) -> tuple[Parameter, ...]:
    """Return the parameters of a function or of a dataclass as they are written."""
    return _declared(inspect.unwrap(target))


@functools.cache
def _declared(target: Callable[..., object]) -> tuple[Parameter, ...]:
    docs, defaults = documented(target), {}
    if isinstance(target, type):
        docs = {name: doc for base in reversed(target.__mro__) for name, doc in documented(base).items()}
    if dataclasses.is_dataclass(target):
        factories = {each.name: each.default_factory for each in dataclasses.fields(target)}
        defaults = {name: make() for name, make in factories.items() if make is not dataclasses.MISSING}
    # Another package's class may have all its annotations as text.
    signature = inspect.signature(target, eval_str=isinstance(target, type))
    return tuple(
        _parameter(each, defaults.get(name, each.default), docs.get(name, ""))
        for name, each in signature.parameters.items()
    )


def documented(target: object) -> dict[str, str]:
    """Return each name's entry under "Parameters" in a docstring. Several names may share one."""
    section = PARAMETERS_SECTION.search(inspect.cleandoc(target.__doc__ or ""))
    entries = re.findall(r"^(\S.*)\n((?:(?: .*)?(?:\n|\Z))*)", section[1] if section else "", re.MULTILINE)
    return {
        name.strip(): textwrap.dedent(text).strip()
        for names, text in entries
        for name in names.partition(":")[0].split(",")
    }


class Group:
    """The base of `Options`, by which a parameter is known to stand for several options."""


def _parameter(written: inspect.Parameter, default: object, doc: str) -> Parameter:
    annotation = written.annotation
    members = list(_members(annotation))
    details = {
        name: value
        for member in members
        if isinstance(member, Option)
        for name, value in vars(member).items()
        if value != getattr(Option, name)
    }
    choices = tuple(member for member in members if isinstance(member, str))
    kinds = [kind for kind in TYPE_NAMES if kind in members or (kind is str and choices)]
    is_group = isinstance(annotation, type) and issubclass(annotation, Group)
    return Parameter(
        name=written.name,
        annotation=annotation,
        default=default,
        is_positional=written.kind is not written.KEYWORD_ONLY,
        doc=doc,
        option=Option(**details),
        types=tuple(kinds),
        choices=() if str in members else choices,
        is_list=list in members,
        takes_objects=object in members,
        group=typing.cast(type, annotation) if is_group else None,
    )


def _members(annotation: object) -> Iterator[object]:
    """Take an annotation apart into plain types, literal words, `Option`s, `list` and `object`."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        yield from _members(arguments[0])
        yield from (each for each in arguments[1:] if isinstance(each, Option))
    elif origin is Literal:
        yield from (each if isinstance(each, str) else type(each) for each in arguments)
    elif origin in (typing.Union, types.UnionType, Sequence, list, tuple):
        if origin in (Sequence, list, tuple):
            yield list
        for argument in arguments:
            yield from _members(argument)
    elif origin is os.PathLike:
        yield str
    elif annotation not in (type(None), None, ...):
        yield annotation if annotation in TYPE_NAMES else object
