"""Compare PyTorch, ONNX and TensorRT engines on real frames. Exits non-zero on a failure."""

import argparse
import importlib.util
import logging
from pathlib import Path

from damenet.bundle.manifest import load_manifest
from damenet.cli.values import count
from damenet.core.photos import find_photos
from damenet.errors import DamenetError
from damenet.evaluation.hops import check_bundle
from damenet.evaluation.parity import Parity, Row, table
from damenet.evaluation.quality.samples import evenly_spread
from damenet.evaluation.results import prepare_json, write_json
from damenet.runtime.app.demo.flight import SHIPPED_PHOTO
from damenet.weights import SHIPPED_BUNDLE, SHIPPED_CHECKPOINT

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--model",
        type=Path,
        default=SHIPPED_BUNDLE,
        metavar="BUNDLE",
        help="default: the shipped model",
    )
    add(
        "--checkpoint",
        type=Path,
        metavar="RUN",
        help="the checkpoint that the bundle came from, to compare PyTorch too",
    )
    add(
        "--input",
        type=Path,
        default=SHIPPED_PHOTO,
        metavar="FOLDER|VIDEO",
        help="frames to compare on (default: the demo photo)",
    )
    add(
        "--max-frames",
        type=count,
        default=4,
        metavar="N",
        help="frames to take, each clean and under all eight factors (default: 4)",
    )
    add("--json", type=Path, metavar="FILE", help="write the rows here too")


def run(arguments: argparse.Namespace) -> int:
    if arguments.json:
        prepare_json(arguments.json)
    photos = evenly_spread(find_photos(arguments.input), arguments.max_frames)
    checkpoint = arguments.checkpoint or _shipped_checkpoint(arguments.model)
    rows = check_bundle(arguments.model, checkpoint, photos)
    print(table(rows))
    if arguments.json:
        write_json(Parity(rows), arguments.json)
    require_passed(rows)
    return 0


def require_passed(rows: list[Row]) -> None:
    if failed := [f"{row.hop} on {row.factor} ({row.tier})" for row in rows if not row.passed]:
        raise DamenetError(f"parity failed for {', '.join(failed)}")


def _shipped_checkpoint(bundle: Path) -> Path | None:
    if load_manifest(bundle).model_id != load_manifest(SHIPPED_BUNDLE).model_id:
        log.info("PyTorch is not compared: pass --checkpoint for that")
    elif importlib.util.find_spec("torch") is None or importlib.util.find_spec("onnxslim") is None:
        log.info("PyTorch is not compared: the train extra is not installed")
    else:
        return SHIPPED_CHECKPOINT
    return None
