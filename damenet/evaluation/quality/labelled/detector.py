"""A detector from Hugging Face, and a folder that remembers what it found."""

import hashlib
import json
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2

from damenet.core.files import replacing
from damenet.core.frames import Frame
from damenet.errors import DamenetError
from damenet.evaluation.quality.labelled.yolo import Corners

DEFAULT_DETECTOR = "facebook/detr-resnet-50"
MAX_SIDE_PX = 1333  # the longest that DETR was trained on


class Detection(NamedTuple):
    label: str
    confidence: float
    corners: Corners


@dataclass(frozen=True)
class Detector:
    name: str
    digest: str
    """Of its weights."""
    labels: Collection[str]
    detect: Callable[[Frame], list[Detection]]

    def remembered(self, frame_bgr: Frame, folder: Path) -> list[Detection]:
        """Each picture's detections are kept in a file named by its pixels and this detector."""
        key = hashlib.sha256(f"{self.digest} {frame_bgr.shape}".encode() + frame_bgr.tobytes())
        path = folder / f"{key.hexdigest()[:32]}.json"
        with suppress(OSError, ValueError, TypeError):
            return [Detection(*each) for each in json.loads(path.read_bytes())]
        detections = self.detect(frame_bgr)
        folder.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial:
            partial.write_text(json.dumps(detections), "utf-8")
        return detections


def load_detector(name: str = DEFAULT_DETECTOR) -> Detector:
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        processor = transformers.AutoImageProcessor.from_pretrained(name)
        model = transformers.AutoModelForObjectDetection.from_pretrained(name, use_safetensors=True)
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise DamenetError(f"cannot load the detector {name}: {cause}") from error
    labels = model.config.id2label
    digest = hashlib.sha256(repr(labels).encode())
    for _, weights in sorted(model.state_dict().items()):
        digest.update(weights.float().numpy().tobytes())
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model.to(device).eval()
    # Resizing would soften the noise and blur that are under test, so it is done only if needed.
    needs_resize = bool(processor.size.get("height"))

    def detect(frame_bgr: Frame) -> list[Detection]:
        picture = cv2.cvtColor(frame_bgr, cv2.COLOR_BGR2RGB)
        inputs = processor(images=picture, do_resize=needs_resize, return_tensors="pt").to(device)
        with torch.inference_mode():
            (found,) = processor.post_process_object_detection(model(**inputs), threshold=0)
        rows = zip(*(found[key].tolist() for key in ("labels", "scores", "boxes")), strict=True)
        return [Detection(labels[label], score, tuple(box)) for label, score, box in rows]

    return Detector(name, digest.hexdigest()[:12], list(labels.values()), detect)
