"""Run a detector on labelled pictures as they are, and after each method."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from tqdm import tqdm

from damenet.core.frames import Frame
from damenet.core.photos import check_photos, find_photos
from damenet.errors import DamenetError
from damenet.evaluation.quality.filters import CHAIN, filter_photo
from damenet.evaluation.quality.labelled.classes import classes_by_label, usual_name
from damenet.evaluation.quality.labelled.detector import (
    MAX_SIDE_PX,
    Detection,
    Detector,
    load_detector,
)
from damenet.evaluation.quality.labelled.galleries import Galleries
from damenet.evaluation.quality.labelled.precision import match
from damenet.evaluation.quality.labelled.scores import (
    CLEAN_PICTURE,
    LabelledScores,
    Trial,
    detector_rows,
)
from damenet.evaluation.quality.labelled.summary import summarise
from damenet.evaluation.quality.labelled.yolo import read_labels
from damenet.evaluation.quality.methods import Methods
from damenet.evaluation.quality.report.page import Report
from damenet.evaluation.quality.report.parts import shrunk
from damenet.evaluation.quality.samples import evenly_spread
from damenet.evaluation.quality.scores import INPUT
from damenet.mdur.degrade import benchmark_frame
from damenet.mdur.tasks import Task, task_name


def score_labelled(
    methods: Methods,
    source: Path,
    cache: Path,
    open_detector: Callable[[], Detector] = load_detector,
    tasks: Sequence[Task] = (),
    classes: Sequence[str] = (),
    max_photos: int | None = None,
    seed: int = 0,
) -> Report[LabelledScores]:
    """`tasks` are added to the pictures first. `cache` is a folder that keeps the detections."""
    photos = evenly_spread(find_photos(source, videos=False), max_photos)
    labelled, class_note = read_labels(source, photos, classes)
    check_photos(photos)
    detector = open_detector()
    names = {usual_name(name) for each in labelled for name, _ in each.boxes or ()}
    by_label = classes_by_label(names, detector.labels)
    known = set(by_label.values())
    if not known:
        raise DamenetError(
            f"{source} has no box of a class that {detector.name} knows. {class_note} "
            "Give names such as person, car or vehicle with --classes"
        )
    boxes = {
        each.photo: [(usual_name(n), box) for n, box in each.boxes or () if usual_name(n) in known]
        for each in labelled
    }
    empty_sets = {e.set_name for e in labelled} - {e.set_name for e in labelled if boxes[e.photo]}
    trials: dict[str, dict[str, list[Trial]]] = defaultdict(lambda: defaultdict(list))
    added: list[Task | None] = [*tasks] if tasks else [None]
    galleries = Galleries()

    def detect(frame: Frame) -> list[Detection]:
        found = detector.remembered(frame, cache)
        return [
            each._replace(label=by_label[each.label]) for each in found if each.label in by_label
        ]

    for each in tqdm(
        [e for e in labelled if e.set_name not in empty_sets], unit="picture", disable=None
    ):
        photo, picture = each.photo, shrunk(each.photo.read(), MAX_SIDE_PX)
        for task in added:
            label, frames = "", {INPUT: picture}
            if task is not None:
                label, degraded = task_name(task), benchmark_frame(picture, task, photo.name, seed)
                frames = {CLEAN_PICTURE: picture, INPUT: degraded}
            frames |= _outputs(methods, frames[INPUT])
            trial = {m: match(boxes[photo], detect(frame)) for m, frame in frames.items()}
            trials[each.set_name][label].append(trial)
            galleries.offer(f"{photo.name} {label}", frames, boxes[photo], trial)
    sets, mean = detector_rows(trials, seed)
    scores = LabelledScores(
        **methods.common_scores(source),
        detector=detector.name,
        detector_id=detector.digest,
        seed=seed,
        classes=sorted(known),
        sets=sets,
        mean=mean,
    )
    left_out = {
        "Classes that the detector does not know are left out": sorted(names - known),
        "Folders with no boxes are left out": sorted(name or "." for name in empty_sets),
    }
    notes = [class_note, *(f"{why}: {', '.join(each)}." for why, each in left_out.items() if each)]
    if bare := sum(each.boxes is None for each in labelled):
        notes.append(f"Pictures with no label file, taken to hold nothing: {bare}.")
    return summarise(scores, galleries, notes)


def _outputs(methods: Methods, frame: Frame) -> dict[str, Frame]:
    """Any filter may help a detector, whatever it is meant for. The chain needs known factors."""
    restored = {method: model.restore(frame).frame for method, model in methods.models.items()}
    filters = [name for name in methods.filters_for(None) if name != CHAIN]
    return restored | {name: filter_photo(name, frame) for name in filters}
