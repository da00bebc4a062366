"""The package as users get it: outside the checkout, and without PyTorch."""

import subprocess
import sys
from pathlib import Path

import av
import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.slow
@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_plain_install_runs_the_demo_and_exports(source, tmp_path):
    def run(*command):
        return subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, check=True
        ).stdout

    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run("git", "clone", ROOT, "clone")
        run(sys.executable, "-m", "build", "--outdir", "dist", "clone")  # by way of an sdist
        (requirement,) = (tmp_path / "dist").glob("*.whl")
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", requirement)
    assert "torch" not in run("venv/bin/pip", "list")
    run("venv/bin/damenet", "stream", "--demo", "--max-frames", "3")
    with av.open(str(tmp_path / "demo.mp4")) as video:
        assert len(list(video.decode(video=0))) == 3
    assert "to the board" in run("venv/bin/damenet", "export", "--output", "bundle")
