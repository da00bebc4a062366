"""Write the benchmark's pictures: a folder of PNGs for each task."""

import json
from collections import Counter
from pathlib import Path, PurePosixPath

import cv2
from tqdm import tqdm

from damenet.core.files import replacing
from damenet.core.photos import Photo, check_photos, find_photos
from damenet.errors import DamenetError
from damenet.mdur.degrade import benchmark_frame
from damenet.mdur.tasks import TASKS, task_name

RECORD_VERSION = 1
RECORD_NAME = "synthesis.json"


def synthesize(source: Path, output: Path, seed: int = 0) -> int:
    """Degrade every photo for every task, and return the number of photos."""
    if output.resolve().is_relative_to(source.resolve()):
        raise DamenetError(
            f"{output} is inside {source}, where its pictures would pass for clean photos: "
            "choose an --output outside the input"
        )
    photos = find_photos(source)
    check_photos(photos)
    named = dict(zip(_png_names(photos), photos, strict=True))
    _claim(output, seed, named)
    with tqdm(total=len(photos) * len(TASKS), unit="picture", disable=None) as progress:
        for name, photo in named.items():
            clean = photo.read()
            # Clean comes last, so that `evaluate` refuses a photo that was left half done.
            for task in reversed(TASKS):
                path = output / task_name(task) / name
                path.parent.mkdir(parents=True, exist_ok=True)
                _, png = cv2.imencode(".png", benchmark_frame(clean, task, photo.name, seed))
                with replacing(path) as partial:
                    partial.write_bytes(png.tobytes())
                progress.update()
    return len(photos)


def _png_names(photos: list[Photo]) -> list[str]:
    """`a.jpg` becomes `a.png`; beside an `a.png` they become `a.jpg.png` and `a.png.png`."""
    stems = [str(PurePosixPath(photo.name).with_suffix("")) for photo in photos]
    # Case is folded because the output may be on a card or a disk that ignores it.
    uses = Counter(stem.casefold() for stem in stems)
    taken = set(uses)
    names = []
    for photo, stem in zip(photos, stems, strict=True):
        if uses[stem.casefold()] > 1:
            stem = photo.name
            while stem.casefold() in taken:
                stem += "_"
            taken.add(stem.casefold())
        names.append(f"{stem}.png")
    return names


def _claim(output: Path, seed: int, named: dict[str, Photo]) -> None:
    """Write only into an empty folder or over the same benchmark, so that two never mix."""
    sources = {name: photo.name for name, photo in named.items()}
    record = {"format_version": RECORD_VERSION, "seed": seed, "photos": sources}
    data = json.dumps(record, indent=2).encode() + b"\n"
    path = output / RECORD_NAME
    if any(output.glob("[!.]*")) and not (path.is_file() and path.read_bytes() == data):
        raise DamenetError(
            f"{output} holds other files, or a benchmark of other photos or another seed: "
            "choose an empty --output"
        )
    output.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial:
        partial.write_bytes(data)
