"""Build a bundle beside its destination, and swap it in only once it is whole."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from damenet.export.engines import TIMING_CACHE_NAME

from damenet.bundle.manifest import MANIFEST_NAME, NETWORKS
from damenet.errors import DamenetError


@contextmanager
def staged_bundle(output: Path) -> Iterator[Path]:
    """Yield an empty folder. If the block fails, `output` stays exactly as it was."""
    output = output.resolve()
    staging, previous = (output.with_name(f".{output.name}.{role}") for role in ("new", "old"))
    if previous.is_dir() and not output.exists():  # power was cut between the two renames below
        previous.rename(output)
    if output.is_file() or (output.exists() and not _may_replace(output)):
        raise DamenetError(f"{output} exists and is not a bundle: choose a new or empty folder")
    for leftover in (staging, previous):
        shutil.rmtree(leftover, ignore_errors=True)
    staging.mkdir(parents=True)
    try:
        if (output / TIMING_CACHE_NAME).exists():
            shutil.copyfile(output / TIMING_CACHE_NAME, staging / TIMING_CACHE_NAME)
        yield staging
        for path in staging.iterdir():
            with path.open("rb+") as written:
                os.fsync(written.fileno())
        if output.exists():
            shutil.copytree(
                output,
                staging,
                symlinks=True,
                dirs_exist_ok=True,
                ignore=lambda folder, names: (
                    [*filter(_is_ours, names)] if Path(folder) == output else ()
                ),
            )
            output.rename(previous)
        staging.rename(output)
        shutil.rmtree(previous, ignore_errors=True)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _may_replace(folder: Path) -> bool:
    names = {path.name for path in folder.iterdir()}
    return not names or (
        MANIFEST_NAME in names and any(name.startswith(NETWORKS) for name in names)
    )


def _is_ours(name: str) -> bool:
    """Anything else in a bundle's folder is the user's, and carries over."""
    built = name.startswith(NETWORKS) and name.endswith((".onnx", ".engine"))
    return built or name in (MANIFEST_NAME, TIMING_CACHE_NAME)
