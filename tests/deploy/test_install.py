"""A wheel and a git URL install, with no extras, and run outside the checkout."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.deploy
ROOT = Path(__file__).parents[2]


def test_a_wheel_and_a_git_url_install_and_run(tmp_path):
    def run(*words):
        done = subprocess.run([str(word) for word in words], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-3000:]
        return done.stdout

    pip, dskv = (tmp_path / "env/bin" / name for name in ("pip", "dskv"))
    run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
    run(sys.executable, "-m", "venv", "env")
    run(pip, "install", "--no-compile", *tmp_path.glob("*.whl"))
    assert "report.html" in run(dskv, "demo", "--scale", 0.05)

    run(pip, "install", "--force-reinstall", "--no-deps", f"git+{ROOT.as_uri()}")
    (tmp_path / "scores").write_text("a b 2 target\na c 1 nontarget\n")
    assert json.loads(run(dskv, "metrics", "scores", "--json"))["eer"] == 0
