"""From the keywords of a call to checked values, groups of options and methods."""

import functools
import inspect
import os
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, ForwardRef, Literal, TypeVar, Union, cast, get_args, get_origin

from dskv.errors import InputError, option, suggestion
from dskv.options.declaring import (
    PARAMETERS_SECTION,
    REQUIRED,
    Group,
    Parameter,
    declared,
    opened,
    parameters_of,
    plain_scalar,
)
from dskv.registry import Method, Registry

Returned = TypeVar("Returned")


class Options(Group):
    """The base of a frozen dataclass whose fields are options. They are checked when it is made.

    The first line of its docstring heads them in a command's help.

    >>> from dataclasses import dataclass
    >>> from typing import Annotated
    >>> from dskv.options import Option
    >>> @dataclass(frozen=True)
    ... class Bootstrap(Options):
    ...     draws: Annotated[int, Option(least=100)] = 1000
    >>> Bootstrap(draws=5)
    Traceback (most recent call last):
    dskv.errors.InputError: `draws` must be a whole number of at least 100, not 5
    """

    # A slot keeps it out of `vars`, and so out of fingerprints and stores.
    __slots__ = ("_given",)

    def __getstate__(self) -> dict[str, object]:
        return vars(self)

    def given(self) -> dict[str, object]:
        """Return the options of this class that the user gave, even if they gave one its default."""
        names = getattr(self, "_given", None)
        own = [each for each in declared(type(self)) if each.group is None]
        if names is None:  # It was made directly, and not from the keywords of a call.
            names = [each.name for each in own if _is_changed(getattr(self, each.name), each.default)]
        return {each.name: getattr(self, each.name) for each in own if each.name in names}

    def __post_init__(self) -> None:
        parameters = declared(type(self))
        _check_values(parameters, vars(self))
        check_together(parameters, self.given())


def takes_options(function: Callable[..., Returned]) -> Callable[..., Returned]:
    """Check a public function's options, and open out its groups and methods into keywords.

    A parameter whose type is an `Options` class stands for all of that class's fields. Callers pass those as
    keywords, and the function gets the instance. A caller that has the instance may pass it by the
    parameter's name instead. A parameter with `Option(methods=...)` likewise gets an instance of the chosen
    method, made from the keywords that belong to it. None always asks for an option's default.

    The signature and the docstring that users see list every keyword.
    """
    parameters = parameters_of(function)
    signature = _signature(function, parameters.values())
    positional = [each.name for each in opened(function) if each.is_positional]

    @functools.wraps(function)
    def call(*arguments: object, **keywords: object) -> Returned:
        if len(arguments) > len(positional) or not keywords.keys().isdisjoint(positional[: len(arguments)]):
            signature.bind(*arguments, **keywords)  # It raises the TypeError that Python would.
        return function(**_arguments(function, dict(zip(positional, arguments, strict=False)) | keywords))

    call.__signature__ = signature  # type: ignore[attr-defined]
    call.__doc__ = _docstring(function, parameters.values())
    return call


def check_keywords(target: Callable[..., object], keywords: Mapping[str, object]) -> None:
    """Refuse whatever a call with these options would refuse before it starts. Its inputs may be missing."""
    values = _arguments(target, keywords)
    if isinstance(target, type):
        _made(target, values)


def from_keywords(kind: type[Returned], keywords: Mapping[str, object]) -> Returned:
    """Make an `Options` class from keywords, some of which may belong to its groups and methods."""
    return _made(kind, _arguments(kind, keywords))


def _arguments(target: Callable[..., object], given: Mapping[str, object]) -> dict[str, Any]:
    """The checked arguments of a function or a class, from the keywords that its user gave."""
    given = {name: plain_scalar(value) for name, value in given.items()}
    check_together(opened(target), given)
    left = dict(given)
    values = _taken(target, left)
    if left:
        _require_no_effect(left, given, parameters_of(target), target.__name__)
    _check_values(declared(target), values)
    return values


def method_from_text(registry: Registry[Method], text: str) -> Method:
    """Make a method from its name and the values of its first options, as in "lda:150"."""
    name, *words = (word.strip() for word in text.split(":"))
    method = registry[name.lower()]
    parameters = [each for each in declared(method) if each.is_positional and each.types != (bool,)]
    needed = sum(each.default is REQUIRED for each in parameters)
    if not needed <= len(words) <= len(parameters):
        usage = "".join(
            f":{each.name.upper()}" if each.default is REQUIRED else f"[:{each.name.upper()}]"
            for each in parameters
        )
        raise InputError(f"the {registry.what} {text.strip()!r} must be written as {name}{usage}")
    try:
        values = {each.name: _parsed(each, word) for each, word in zip(parameters, words, strict=False)}
        return method(**values)
    except InputError as error:
        raise InputError(f"the {registry.what} {text.strip()!r}: {error}") from None


def _parsed(parameter: Parameter, word: str) -> object:
    """The number that a word spells if the option takes one, or else the word, for its check to judge."""
    try:
        return next(kind for kind in (float, int, str) if kind in parameter.types)(word)
    except ValueError:
        return word


def _taken(target: Callable[..., object], keywords: dict[str, Any]) -> dict[str, Any]:
    """Remove the target's options from `keywords`, and return its arguments."""
    values = {}
    for parameter in declared(target):
        name, group, registry = parameter.name, parameter.group, parameter.option.methods
        if group is not None:
            is_whole = isinstance(keywords.get(name), group)
            values[name] = keywords.pop(name) if is_whole else _made(group, _taken(group, keywords))
        elif registry is not None:
            values[name] = _method(registry, keywords.pop(name, None), parameter, keywords)
        elif name in keywords:
            value = keywords.pop(name)
            if value is not None or parameter.default is REQUIRED:
                values[name] = _listed(value, parameter)
    return values


def _listed(value: object, parameter: Parameter) -> object:
    """Several values as a list, if they came as an iterator, which a check would use up, or as an array."""
    if not parameter.is_list:
        return value
    is_array = getattr(value, "ndim", None) == 1 and not parameter.takes_objects
    if is_array or isinstance(value, Iterator):
        return [plain_scalar(each) for each in cast(Iterable[object], value)]
    return value


def _method(registry: Registry, chosen: object, parameter: Parameter, keywords: dict[str, Any]) -> object:
    if chosen is None:
        chosen = getattr(parameter.default, "name", None)
    if chosen is None or isinstance(chosen, registry.base):
        return chosen
    if not isinstance(chosen, str):
        raise InputError(
            f"{option(parameter.name)} must be a name or an instance of dskv.{registry.base.__name__}, "
            f"not {chosen if isinstance(chosen, type) else type(chosen).__name__}"
        )
    method = registry[chosen]
    values = _taken(method, keywords)
    for each in declared(method):
        if each.default is REQUIRED and values.get(each.name) is None:
            raise InputError(f"{option(parameter.name, chosen)} needs {option(each.name)}. {each.help}")
    return _made(method, values)


def _made(kind: type[Returned], values: dict[str, Any]) -> Returned:
    """An instance that knows which options were given, as early as its `__post_init__`."""
    options = kind.__new__(kind)
    object.__setattr__(options, "_given", list(values))
    kind.__init__(options, **values)
    return options


def _hint(name: str, parameters: Mapping[str, Parameter]) -> str:
    """What was probably meant by a keyword that a function lacks."""
    if name == "speakers" and "utt2spk" in parameters:
        return " (give them with the vectors, as dskv.embeddings(vectors, speakers=...))"
    if name == "trials" and "key" in parameters:
        return " (use `key`, or dskv.score if these are embeddings and not scores)"
    return suggestion(name, parameters)


def _require_no_effect(
    left: Iterable[str], given: Mapping[str, object], parameters: Mapping[str, Parameter], function: str
) -> None:
    for name in left:
        if name not in parameters:
            raise InputError(f"{function} has no option {name!r}{_hint(name, parameters)}")
        value = given[name]
        is_off = parameters[name].types == (bool,) and value == 0
        if value is None or value is False or is_off:
            continue
        methods = list(parameters[name].method_defaults)
        for chooser in parameters.values():
            registry = chooser.option.methods
            chosen = given.get(chooser.name)
            if (
                registry
                and methods
                and methods[0] in registry.built_in
                and not isinstance(chosen, registry.base)
            ):
                spelled = " or ".join(option(chooser.name, method) for method in methods)
                raise InputError(f"{option(name)} goes with {spelled}")
        raise InputError(f"{option(name)} cannot be given beside an object that has its own: set it there")


def _check_values(parameters: Iterable[Parameter], values: Mapping[str, object]) -> None:
    for parameter in parameters:
        if (value := values.get(parameter.name)) is not None:
            parameter.check(value)


def check_together(parameters: Iterable[Parameter], values: Mapping[str, object]) -> None:
    """Refuse an option that would do nothing, or that contradicts another."""
    known = {each.name: each for each in parameters}
    changed = [name for name, each in known.items() if _is_changed(values.get(name), each.default)]
    for name in changed:
        for other in known[name].option.excludes:
            # A default that is spelled out contradicts it too, unless that is a switch's.
            is_number = type(values.get(other)) in (int, float)
            if other in changed or is_number:
                raise InputError(f"give either {option(other)} or {option(name)}, not both")
        needed = [other for other in known[name].option.needs if other in known]
        if needed and not any(other in changed for other in needed):
            raise InputError(f"{option(name)} needs {' or '.join(map(option, needed))}")


def _is_changed(value: object, default: object) -> bool:
    """Arrays and frames have no plain equality, so only plain values are compared with the default."""
    if isinstance(value, str | int | float):
        return value != default and value != ""
    if isinstance(value, list | tuple):
        return len(value) > 0 and value is not default
    return value is not None and value is not default


def _signature(function: Callable[..., object], parameters: Iterable[Parameter]) -> inspect.Signature:
    by_position, by_name = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY
    shown = [
        inspect.Parameter(
            each.name,
            by_position if each.is_positional else by_name,
            default=each.default,
            annotation=_shown_type(each),
        )
        for each in sorted(parameters, key=lambda each: not each.is_positional)
    ]
    return inspect.signature(function).replace(parameters=shown)


def _shown_type(parameter: Parameter) -> object:
    """The annotation as users need it: short, without its `Option`, and with a name in place of a method."""
    if parameter.annotation is inspect.Parameter.empty:
        return parameter.annotation
    if parameter.option.methods is not None:
        return f"str | {parameter.option.methods.base.__name__} | None"
    return _as_text(parameter.annotation)


def _as_text(annotation: object) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _as_text(arguments[0])
    if origin is Literal:
        return f"Literal[{', '.join(map(repr, arguments))}]"
    if origin in (Union, UnionType):
        return " | ".join(dict.fromkeys(map(_as_text, arguments)))
    if origin is not None and origin is not os.PathLike:
        return f"{origin.__name__}[{', '.join(map(_as_text, arguments))}]"
    if isinstance(annotation, ForwardRef):
        return annotation.__forward_arg__
    if annotation is NoneType:
        return "None"
    return "..." if annotation is ... else getattr(annotation, "__name__", str(annotation))


def _docstring(function: Callable[..., object], parameters: Iterable[Parameter]) -> str:
    """The function's docstring, with an entry under "Parameters" for every keyword."""
    entries = []
    for each in parameters:
        if each.doc:
            paragraphs = [textwrap.fill(each.help, 100), *each.doc.split("\n\n", 1)[1:]]
            entries.append(f"{each.name}\n" + textwrap.indent("\n\n".join(paragraphs), "    "))
    section = "\n".join(["Parameters", "----------", *entries])
    text = inspect.cleandoc(function.__doc__ or "")
    if PARAMETERS_SECTION.search(text):
        return PARAMETERS_SECTION.sub(lambda _: section, text)
    first_section = re.search(r"\n\n(\w+\n-+\n|>>> )|\Z", text)
    assert first_section is not None
    return f"{text[: first_section.start()]}\n\n{section}{text[first_section.start() :]}"
