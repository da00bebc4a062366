"""Time each tier, backend and precision beside their rivals, and say whether 30 fps will hold."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

from damenet.bundle.manifest import Precision
from damenet.cli.values import count, size_hw
from damenet.configs.controls import BACKEND_NAMES
from damenet.core.sizes import NAMED_SIZES_HW
from damenet.errors import DamenetError
from damenet.evaluation.results import prepare_json, write_json
from damenet.evaluation.speed.benchmark import Benchmark, Plan
from damenet.evaluation.speed.speed_tables import speed_tables
from damenet.evaluation.speed.speeds import RIVALS
from damenet.evaluation.speed.stopwatch import Budget
from damenet.weights import SHIPPED_BUNDLE, SHIPPED_CHECKPOINT


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--output", type=Path, metavar="FILE.json", help="save the results")
    add(
        "--model",
        type=Path,
        action="append",
        metavar="BUNDLE",
        help="default: the shipped model; repeat it for precisions that are exported already",
    )
    add(
        "--checkpoint",
        type=Path,
        metavar="RUN",
        help="the same model, for PyTorch eager; without --model it is exported first",
    )
    add("--calibration", type=Path, metavar="FOLDER", help="photos or video, to make INT8 from")
    add("--backend", choices=BACKEND_NAMES, default="auto", help="default: all that run here")
    precisions = get_args(Precision)
    add("--precision", nargs="+", choices=precisions, default=precisions, help="default: all")
    add(
        "--size",
        nargs="+",
        type=size_hw,
        default=list(NAMED_SIZES_HW.values()),
        help=f"WIDTHxHEIGHT, or any of the default {' '.join(NAMED_SIZES_HW)}",
    )
    add("--rivals", nargs="*", choices=RIVALS, help="default: all; leave it empty for none")
    add("--frames", type=count, default=100, help="frames to time in each run (default 100)")
    add("--seconds", type=count, default=20, help="end a slow run after this long (default 20)")


def run(arguments: argparse.Namespace) -> int:
    for path in (arguments.checkpoint, arguments.calibration):
        if path and not path.exists():
            raise DamenetError(f"{path} does not exist")
    if arguments.output:
        prepare_json(arguments.output)
    with TemporaryDirectory(prefix="damenet-") as name:
        scratch = Path(name)
        bundles, checkpoint = _model(arguments, scratch)
        plan = Plan(
            bundles,
            checkpoint,
            arguments.calibration,
            arguments.backend,
            precisions=list(dict.fromkeys(arguments.precision)),
            sizes_hw=list(dict.fromkeys(arguments.size)),
            rivals=list(dict.fromkeys(RIVALS if arguments.rivals is None else arguments.rivals)),
            budget=Budget(arguments.frames, arguments.seconds),
        )
        speeds = Benchmark(plan, scratch).run()
    print(speed_tables(speeds))
    if arguments.output:
        write_json(speeds, arguments.output)
    return 1 if speeds.failed or not speeds.runs else 0


def _model(arguments: argparse.Namespace, scratch: Path) -> tuple[list[Path], Path | None]:
    if arguments.model:
        return arguments.model, arguments.checkpoint
    if arguments.checkpoint is None:
        return [SHIPPED_BUNDLE], SHIPPED_CHECKPOINT
    from damenet.export.bundle import export_checkpoint
    from damenet.train.checkpoint import load_checkpoint

    folder = scratch / "exported"
    export_checkpoint(load_checkpoint(arguments.checkpoint), folder, arguments.size[0])
    return [folder], arguments.checkpoint
