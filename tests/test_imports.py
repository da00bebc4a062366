"""Every path that the manual gives, and the two scripts in a bare checkout."""

import pkgutil
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from damenet.layout import TOP_LEVEL

ROOT = Path(__file__).parent.parent
RELEASED = """
    damenet.DamenetError damenet.Restorer damenet.Result damenet.Session damenet.open_source
    damenet.open_stream damenet.core.motion.follow damenet.core.planes damenet.core.views.changes
    damenet.core.views.crops damenet.core.views.thumbnail damenet.mdur.tasks.task_mask
    damenet.runtime.backends.choose.open_backend damenet.runtime.capture.Capture
    damenet.runtime.model.Model damenet.runtime.stills.restore_photos
    damenet.weights.SHIPPED_BUNDLE
"""


def documented():
    pages = (ROOT / "README.md", *ROOT.glob("docs/*.md"))
    text = "\n".join(page.read_text("utf-8") for page in pages)
    names = set(re.findall(r"`(damenet(?:\.\w+){2,})", text))
    for module, imported in re.findall(r"^from (damenet[\w.]*) import (.+)$", text, re.MULTILINE):
        names |= {f"{module}.{name}" for name in imported.split(", ")}
    return names


@pytest.mark.parametrize("name", sorted({*RELEASED.split(), *documented()}))
def test_a_documented_path_imports(name):
    assert pkgutil.resolve_name(name) is not None


@pytest.mark.parametrize("script", ["run_stream.py", "export_engine.py"])
def test_the_scripts_run_from_a_checkout_without_links(script, tmp_path):
    for folder in ("damenet", *TOP_LEVEL):
        assert not any(path.is_symlink() for path in (ROOT / folder).rglob("*"))
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / script, tmp_path)
    run = f"import runpy, sys, damenet.runtime as r; print(r.__file__); sys.argv += ['--help']; \
runpy.run_path({script!r}, run_name='__main__')"
    said = subprocess.check_output([sys.executable, "-c", run], cwd=tmp_path, text=True)
    assert said.startswith(str(tmp_path / "runtime"))
    assert "--output" in said
