"""The repository's pages, which are written for GitHub's Markdown, as the site needs them."""

import os
import re
from pathlib import Path

from latex2mathml.converter import convert

ROOT = Path(__file__).parents[1].resolve()
DOCS = ROOT / "docs"
LINK = re.compile(r"\]\((?!https?:)([^)#\s]+)")
FENCE = re.compile(r"(^ *```.*?^ *```$)", re.DOTALL | re.MULTILINE)
COPIED = (".png", ".svg", ".ipynb")


def site_pages(docs: Path) -> dict[str, bytes]:
    """Return the content of each page and picture by its name in the site.

    A file or folder outside `docs` that a page links to gets a page too, so that the site stands alone.
    """
    waiting = [path for path in docs.rglob("*") if path.is_file()]
    pages = {}

    def relink(page: Path, target: str) -> str:
        linked = ((page if page.is_dir() else page.parent) / target).resolve()
        if not linked.exists():
            return target  # Zensical reports it, unless it is a generated page.
        waiting.append(linked)
        return os.path.relpath(_name(linked, docs), Path(_name(page, docs)).parent)

    while waiting:
        path = waiting.pop()
        name = _name(path, docs)
        if name in pages:
            continue
        if path.suffix in COPIED:
            pages[name] = path.read_bytes()
            continue
        parts = FENCE.split(_markdown(path))
        for place in range(0, len(parts), 2):
            prose = LINK.sub(lambda link, page=path: f"]({relink(page, link[1])}", parts[place])
            parts[place] = _prose(prose)
        parts[1::2] = map(_fence, parts[1::2])
        pages[name] = "".join(parts).encode()
    return pages


def _name(path: Path, docs: Path) -> str:
    if path.is_relative_to(docs):
        return path.relative_to(docs).as_posix()
    # Zensical takes a README for its folder's page.
    name = f"repository/{path.relative_to(docs.parent).as_posix()}".replace("README", "about")
    return name if path.suffix in (".md", *COPIED) else f"{name}.md"


def _markdown(path: Path) -> str:
    if path.suffix == ".md":
        return path.read_text()
    heading = f"# `{path.relative_to(ROOT)}`\n\n"
    if not path.is_dir():
        return f"{heading}```{path.suffix.removeprefix('.')}\n{path.read_text()}```\n"
    return heading + "".join(f"- [`{name}`]({name})\n" for name in _files(path))


def _files(folder: Path) -> list[str]:
    """The files of a folder, without what running its examples leaves there."""
    names = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    left_behind = r"(^|/)\.|(__pycache__|-results|\.egg-info|build)/"
    return sorted(name for name in names if not re.search(left_behind, name))


def _prose(text: str) -> str:
    """Formulas become MathML, which needs no script. A bar in a table's code needs no backslash here."""
    # Without the span, a formula that starts a line would be a block, and cut its paragraph in two.
    text = re.sub(r"(?<!`)\$`(.+?)`\$", lambda formula: f"<span>{convert(formula[1])}</span>", text)
    return re.sub(r"`[^`\n]+`", lambda code: code[0].replace(r"\|", "|"), text)


def _fence(block: str) -> str:
    if block.startswith("```math\n"):
        formula = block.removeprefix("```math").removesuffix("```")
        return f"<div>{convert(formula, display='block')}</div>"
    return block
