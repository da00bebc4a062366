"""The package as users get it: outside the checkout, and without PyTorch."""

import subprocess
import sys
from pathlib import Path

import av
import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.slow
@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_a_plain_install_runs_the_demo_and_exports_and_git_installs_the_same(tmp_path):
    def run(*command):
        return subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, check=True
        ).stdout

    def installed():
        """Each file of the package and each command, and what the package says that it needs."""
        (site,) = tmp_path.glob("venv/lib/python*/site-packages")
        paths = [*site.glob("damenet/**/*"), *site.glob("damenet-*/METADATA")]
        paths = [path for path in paths if path.is_file() and path.suffix != ".pyc"]
        return {path: path.read_bytes() for path in [*paths, tmp_path / "venv/bin/damenet"]}

    run("git", "clone", ROOT, "clone")
    run(sys.executable, "-m", "build", "--outdir", "dist", "clone")  # by way of an sdist
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", "--no-compile", *(tmp_path / "dist").glob("*.whl"))
    from_wheel = installed()
    assert "torch" not in run("venv/bin/pip", "list")
    run("venv/bin/damenet", "stream", "--demo", "--max-frames", "3")
    with av.open(str(tmp_path / "demo.mp4")) as video:
        assert len(list(video.decode(video=0))) == 3
    assert "to the board" in run("venv/bin/damenet", "export", "--output", "bundle")

    run("venv/bin/pip", "uninstall", "--yes", "damenet")
    run("venv/bin/pip", "install", "--no-compile", f"git+{ROOT.as_uri()}")
    assert installed() == from_wheel
