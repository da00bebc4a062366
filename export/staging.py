"""Build a bundle beside its destination, and swap it in only once it is whole."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from damenet.bundle.manifest import MANIFEST_NAME, NETWORKS, set_aside, stored_manifest
from damenet.errors import DamenetError
from damenet.export.engines import TIMING_CACHE_NAME

_EXPORTED = re.compile(
    r"(perceiver|condition|tone|restorer|sharpen|video|warp|motion|sharpen_motion|finish)"
    r"\.((fp32|fp16|int8|integer)\.onnx|engine)"
)


@contextmanager
def staged_bundle(output: Path) -> Iterator[Path]:
    """Yield an empty folder. If the block fails, `output` stays exactly as it was."""
    output = output.resolve()
    staging, previous = output.with_name(f".{output.name}.new"), set_aside(output)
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
            _carry_over(output, staging)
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


def _carry_over(old: Path, new: Path) -> None:
    """Whatever the old manifest does not list is the user's, and goes into the new folder too."""
    ours = _own_files(old)
    for path in old.iterdir():
        if path.name not in ours and (new / path.name).exists():
            raise DamenetError(
                f"{path} is not part of the bundle, and export needs its name: move it"
            )
    shutil.copytree(
        old,
        new,
        symlinks=True,
        dirs_exist_ok=True,
        ignore=lambda folder, _: ours if Path(folder) == old else (),
    )


def _own_files(bundle: Path) -> set[str]:
    names = {MANIFEST_NAME, TIMING_CACHE_NAME}
    try:
        manifest = stored_manifest(bundle)
    except DamenetError:  # exporting again is the cure for a damaged manifest
        return names | {path.name for path in bundle.iterdir() if _EXPORTED.fullmatch(path.name)}
    graphs = (file for each in manifest.all_graphs.values() for file in each.files)
    return names | {each.file for each in graphs} | {each.file for each in manifest.engines}
