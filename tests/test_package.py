import ast
import re
from pathlib import Path

import dskv

ROOT = Path(__file__).parents[1]


def test_imports_point_down_the_architecture_table():
    rows = re.findall(
        r"^\| (`\w+`(?:, `\w+`)*) \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE
    )
    order = re.findall(r"\w+", " ".join(rows))
    for path in ROOT.glob("dskv/*/**/*.py"):
        package = path.relative_to(ROOT).parts[1]
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and (used := [*node.module.split("."), ""][1]) in order:
                assert order.index(used) >= order.index(package), f"{path} imports {node.module}"


def test_every_public_name_exists_and_is_documented():
    assert all(getattr(dskv, name).__doc__ for name in dskv.__all__)
