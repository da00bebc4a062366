"""Saving a command's results as JSON."""

import json
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from damenet.bundle.manifest import MANIFEST_NAME
from damenet.core.files import replacing
from damenet.errors import DamenetError


def prepare_json(path: Path) -> None:
    """Find out now, not after a long run, whether the results can be saved."""
    if path.suffix.lower() != ".json" or path.is_dir():
        raise DamenetError(f"{path} must name a .json file")
    if path.name == MANIFEST_NAME:
        raise DamenetError(f"{path} is the name of a bundle's manifest: choose another")
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryFile(dir=path.parent):
        pass


def write_json(results: Any, path: Path) -> None:
    """`results` is a dataclass."""
    with replacing(path) as partial:
        partial.write_text(json.dumps(asdict(results), indent=2) + "\n", encoding="utf-8")
