"""From the pages in the repository to a site, by Zensical."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from docsite.generated import generated_pages
from docsite.pages import DOCS, site_pages

HERE = Path(__file__).parent
# A line of output with no run of spaces is no table's row, so it may wrap.
OUTPUT_SENTENCE = re.compile(r'<span class="go">(?![^<]*  )')


def build(site: Path, docs: Path = DOCS) -> None:
    """Replace the folder `site`. A broken link or anchor raises `CalledProcessError`."""
    pages = site_pages(docs)
    children = {}
    for parent, (index, generated) in generated_pages().items():
        if parent in pages:
            pages[parent] += index.encode()
            pages |= {name: text.encode() for name, text in generated.items()}
            children[parent] = list(generated)
    settings = yaml.safe_load((HERE / "zensical.yml").read_text())
    settings["nav"] = navigation((docs / "index.md").read_text(), children)
    pages["assets/style.css"] = (HERE / "style.css").read_bytes()

    with tempfile.TemporaryDirectory() as scratch:
        for name, content in pages.items():
            path = Path(scratch, "docs", name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        Path(scratch, "mkdocs.yml").write_text(yaml.safe_dump(settings))
        subprocess.run([sys.executable, "-m", "zensical", "build"], cwd=scratch, check=True)
        built = Path(scratch, "site")
        (worker,) = built.glob("assets/javascripts/workers/search*.js")
        script = (HERE / "search.js").read_text().replace("[SOURCE]", json.dumps([worker.read_text()]))
        (built / settings["extra"]["polyfills"][0]).write_text(script)
        for page in built.rglob("*.html"):
            page.write_text(OUTPUT_SENTENCE.sub(r'<span class="go sentence">', page.read_text()))
        if site.exists():
            shutil.rmtree(site)
        shutil.copytree(built, site)


def navigation(index: str, children: dict[str, list[str]]) -> list:
    """Return the menu, which has the home page's headings and the link that starts each row of its tables."""
    menu: list = [{"Home": "index.md"}]
    section = group = menu
    for line in index.splitlines():
        if line.startswith("## "):
            section = group = []
            menu.append({line.removeprefix("## "): section})
        elif line.startswith("### "):
            group = []
            section.append({line.removeprefix("### "): group})
        elif link := re.match(r"\| \[(.+?)\]\(([\w/-]+\.md)\)", line):
            title, page = link.groups()
            group.append({title: [page, *children[page]] if page in children else page})
    return [entry for entry in menu if any(entry.values())]
