"""Count how many of a detector's finds on clean frames come back when degraded, and when restored.

The reference is the detector's own output, so this is model-labelled agreement and not accuracy.
It needs the train extra, and downloads the detector on first use.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
from tqdm import tqdm

from damenet import DamenetError, Restorer
from damenet.cli import values
from damenet.core.frames import Frame
from damenet.core.photos import Photo, check_photos, find_photos
from damenet.evaluation.quality.samples import evenly_spread
from damenet.evaluation.results import prepare_json, write_json
from damenet.evaluation.tables import text_table
from damenet.mdur.degrade import benchmark_frame
from damenet.mdur.tasks import Task, task_name

FORMAT_VERSION = 1
_KINDS = {"person": "person", "car": "vehicle", "truck": "vehicle", "bus": "vehicle"}
_MIN_CONFIDENCE = 0.7
_MIN_OVERLAP = 0.5
_MAX_SIDE_PX = 1333  # the longest that DETR was trained on


class Detection(NamedTuple):
    kind: str
    box_xyxy: Sequence[float]


Detector = Callable[[Frame], list[Detection]]


@dataclass(frozen=True)
class Agreement:
    format_version: int
    labels: str
    detector: str
    frames_read: int
    frames_used: int
    clean_detections: int
    tasks: dict[str, dict[str, int]]
    """For the degraded and the restored frames: detections that came back, and extra ones."""


def load_detector(name: str) -> Detector:
    import torch
    from transformers import AutoImageProcessor, AutoModelForObjectDetection

    device = "cuda" if torch.cuda.is_available() else "cpu"
    processor = AutoImageProcessor.from_pretrained(name)
    model = AutoModelForObjectDetection.from_pretrained(name, use_safetensors=True)
    model.to(device).eval()

    def detect(frame_bgr: Frame) -> list[Detection]:
        # Resizing here would soften the noise and blur that are under test.
        picture = cv2.cvtColor(frame_bgr, cv2.COLOR_BGR2RGB)
        inputs = processor(images=picture, do_resize=False, return_tensors="pt").to(device)
        with torch.inference_mode():
            (found,) = processor.post_process_object_detection(
                model(**inputs), _MIN_CONFIDENCE, [frame_bgr.shape[:2]]
            )
        names = [model.config.id2label[label] for label in found["labels"].tolist()]
        boxes = zip(names, found["boxes"].tolist(), strict=True)
        return [Detection(_KINDS[name], box) for name, box in boxes if name in _KINDS]

    return detect


def count_matches(reference: list[Detection], found: list[Detection]) -> int:
    """Pair detections of the same kind one to one, the best overlaps first."""
    overlaps = [
        (_overlap(old.box_xyxy, new.box_xyxy), i, j)
        for i, old in enumerate(reference)
        for j, new in enumerate(found)
        if old.kind == new.kind
    ]
    pairs: dict[int, int] = {}
    for overlap, i, j in sorted(overlaps, reverse=True):
        if overlap >= _MIN_OVERLAP and i not in pairs and j not in pairs.values():
            pairs[i] = j
    return len(pairs)


def measure(
    detect: Detector, name: str, restorer: Restorer, photos: Sequence[Photo], tasks: Iterable[Task]
) -> Agreement:
    used = total = 0
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for photo in tqdm(photos, unit="frame", disable=None):
        clean = _fitted(photo.read())
        if not (reference := detect(clean)):
            continue
        used += 1
        total += len(reference)
        for task in tasks:
            result = restorer.restore(benchmark_frame(clean, task, photo.name))
            if result.fault:
                raise DamenetError(f"{photo.name}, {task_name(task)}: {result.fault}")
            before = detect(result.raw) if task else reference
            after = detect(result.frame) if result.mode == "restored" else before
            for version, found in (("degraded", before), ("restored", after)):
                back = count_matches(reference, found)
                counts[task_name(task)].update(
                    {version: back, f"{version}_extra": len(found) - back}
                )
    if not used:
        raise DamenetError(f"{name} found no cars or people in {len(photos)} frames: give others")
    by_task = {task: dict(found) for task, found in counts.items()}
    return Agreement(FORMAT_VERSION, "model-labelled", name, len(photos), used, total, by_task)


def _overlap(a: Sequence[float], b: Sequence[float]) -> float:
    """Intersection over union."""
    width, height = (max(0, min(a[i + 2], b[i + 2]) - max(a[i], b[i])) for i in (0, 1))
    union = sum((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b)) - width * height
    return width * height / union if union else 0


def _fitted(frame_bgr: Frame) -> Frame:
    scale = _MAX_SIDE_PX / max(frame_bgr.shape)
    if scale >= 1:
        return frame_bgr
    return cv2.resize(frame_bgr, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def _table(agreement: Agreement) -> str:
    total = agreement.clean_detections
    rows = [
        [
            task,
            *(f"{found[key]} ({found[key] / total:.0%})" for key in ("degraded", "restored")),
            *(str(found[key]) for key in ("degraded_extra", "restored_extra")),
        ]
        for task, found in agreement.tasks.items()
    ]
    header = ["task", "back, degraded", "back, restored", "extra, degraded", "extra, restored"]
    return (
        f"Model-labelled agreement: {agreement.detector} found {total} vehicles and people in "
        f"{agreement.frames_used} of {agreement.frames_read} clean frames.\n"
        f"{text_table(header, rows)}"
    )


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("inputs", type=Path, nargs="+", metavar="INPUT", help="clean photos, folders or videos")
    add("--model", type=Path, metavar="BUNDLE", help="default: the shipped model")
    add("--detector", default="facebook/detr-resnet-50", help="a hub name or a folder")
    add("--tasks", type=values.tasks, default="rain+haze,snow,low+noise,blur", help="%(default)s")
    add("--max-frames", type=values.count, default=8, help="from each input (default 8)")
    add("--output", type=Path, metavar="FILE.json")
    arguments = parser.parse_args(argv)
    photos = [
        photo
        for source in arguments.inputs
        for photo in evenly_spread(find_photos(source), arguments.max_frames)
    ]
    check_photos(photos)
    if arguments.output:
        prepare_json(arguments.output)
    with Restorer(arguments.model) as restorer:
        detect = load_detector(arguments.detector)
        agreement = measure(detect, arguments.detector, restorer, photos, arguments.tasks)
    print(_table(agreement))
    if arguments.output:
        write_json(agreement, arguments.output)


if __name__ == "__main__":
    try:
        main()
    except (DamenetError, OSError) as error:
        raise SystemExit(f"error: {error}") from error
    except ModuleNotFoundError as error:
        raise SystemExit(f"error: this needs {error.name}: run pip install '.[train]'") from error
