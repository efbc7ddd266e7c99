"""The pages that are made from the code: one for each command, and one for each public name."""

import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator
from functools import cached_property

import griffe

import dskv
from dskv.cli.commands import FAMILIES, Command
from dskv.cli.parsing import Parser


def generated_pages() -> dict[str, tuple[str, dict[str, str]]]:
    """Return, for each of two index pages, the lists that complete it and its own pages by name."""
    return {"reference/commands/index.md": _commands(), "reference/api/index.md": _public_names()}


def _commands() -> tuple[str, dict[str, str]]:
    index, pages = "", {}
    for heading, family in FAMILIES.items():
        rows = [(each.name, each.name, each.summary[0].upper() + each.summary[1:]) for each in family]
        index += _index(heading.capitalize(), "Command", rows)
        pages |= {f"reference/commands/{each.name}.md": _command_page(each) for each in family}
    return index, pages


def _command_page(command: Command) -> str:
    """The parser of `--help` supplies every word, so that the two cannot differ."""
    parser = Parser(command, ["--help"])
    summary, _, example = (parser.description or "").partition("\n")
    usage = " ".join(parser.format_usage().split()[1:])
    parts = [
        f"# dskv {command.name}",
        f"`{usage}`",
        _text(summary),
        f"```sh\n{textwrap.dedent(example)}\n```",
    ]
    parts.append(_text(parser.epilog or ""))
    formatter = parser._get_formatter()
    for group in parser._action_groups:
        entries = [
            (f"`{formatter._format_action_invocation(action)}`", _text((action.help or "") % {}))
            for action in group._group_actions
            if action.dest != "help"
        ]
        if entries and group.title:
            parts += [f"## {group.title[0].upper()}{group.title[1:]}", _definitions(entries)]
    return "\n\n".join(parts) + "\n"


def _public_names() -> tuple[str, dict[str, str]]:
    public = {name: getattr(dskv, name) for name in dskv.__all__ if not name.startswith("_")}
    public |= {f"experiment.{name}": getattr(dskv.experiment, name) for name in ("run", "demo")}
    index, pages = "", {}
    for heading, column, is_kind in (
        ("Functions", "Function", inspect.isfunction),
        ("Classes", "Class", inspect.isclass),
    ):
        rows = []
        for name, value in sorted(public.items()):
            if is_kind(value):
                # `scores` and `Scores` would be one file on a disk that ignores case.
                page = f"{name}-class" if inspect.isclass(value) else name
                summary = (inspect.getdoc(value) or "").partition("\n\n")[0]
                rows.append((name, page, " ".join(summary.split())))
                pages[f"reference/api/{page}.md"] = "\n\n".join(_described(f"dskv.{name}", value, 1)) + "\n"
        index += _index(heading, column, rows)
    return index, pages


def _described(name: str, value: object, level: int) -> Iterator[str]:
    """Yield the paragraphs on a function, a property, or a class and its members.

    Docstrings are read from the live objects, because `takes_options` completes them as it runs.
    """
    yield f"{'#' * level} {name}"
    if callable(value) and not (inspect.isclass(value) and issubclass(value, Exception)):
        yield f"```python\n{_signature(name, value)}\n```"
    docstring = griffe.Docstring(inspect.getdoc(value) or "")
    for section in griffe.parse_numpy(docstring, warnings=False):
        yield from _section(section)
    if inspect.isclass(value):
        for member_name, member in inspect.getmembers(value):
            is_own = inspect.isroutine(member) and str(getattr(member, "__module__", "")).startswith("dskv")
            is_property = isinstance(member, property | cached_property)
            if not member_name.startswith("_") and (is_own or is_property) and inspect.getdoc(member):
                yield from _described(member_name, member, level + 1)


def _signature(name: str, function: object) -> str:
    """Types are left out: most inputs take a dozen, which the text under each parameter names in words."""
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self" and not each.name.startswith("_")
    ]
    call = f"{name}{inspect.Signature(parameters)}"
    return textwrap.fill(call, 100, subsequent_indent="    ", break_on_hyphens=False)


def _section(section: griffe.DocstringSection) -> Iterator[str]:
    if isinstance(section, griffe.DocstringSectionText):
        yield re.sub(r"(^>>> .*(\n.+)*)", r"```pycon\n\1\n```", section.value, flags=re.MULTILINE)
        return
    yield f"**{section.title or section.kind.value.capitalize()}**"
    if isinstance(section, griffe.DocstringSectionExamples):
        for kind, text in section.value:
            yield f"```pycon\n{text}\n```" if kind is griffe.DocstringSectionKind.examples else text
    elif isinstance(section, griffe.DocstringSectionAdmonition):
        yield section.value.description
    else:
        yield _definitions(
            (f"`{getattr(each, 'name', '') or each.annotation}`", each.description) for each in section.value
        )


def _index(heading: str, column: str, rows: Iterable[tuple[str, str, str]]) -> str:
    lines = [f"| [`{name}`]({page}.md) | {summary} |\n" for name, page, summary in rows]
    return f"\n## {heading}\n\n| {column} | Purpose |\n|---|---|\n{''.join(lines)}"


def _definitions(entries: Iterable[tuple[str, str]]) -> str:
    return "\n\n".join(f"{term}\n:   {textwrap.indent(text, '    ').strip()}" for term, text in entries)


def _text(plain: str) -> str:
    """Plain text as Markdown, with its flags as code."""
    escaped = re.sub(r"([\\*_\[\]])", r"\\\1", plain).replace("<", "&lt;")
    return re.sub(r"(?<![\w-])--[a-z][a-z0-9-]*", r"`\g<0>`", escaped)
