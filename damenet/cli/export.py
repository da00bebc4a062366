"""Write an ONNX bundle in FP32, FP16 or INT8, build its TensorRT engines, and check them."""

import argparse
import shlex
import signal
from pathlib import Path
from typing import get_args

from damenet.bundle.manifest import EngineRecord, Precision
from damenet.cli.parity import require_passed
from damenet.cli.values import size_hw
from damenet.core.photos import find_photos
from damenet.errors import DamenetError
from damenet.evaluation.hops import check_bundle
from damenet.evaluation.parity import table
from damenet.export.pipeline import export_bundle
from damenet.export.precision import LOSS_BUDGET_DB
from damenet.runtime.app.demo.flight import SHIPPED_PHOTO


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--output",
        type=Path,
        required=True,
        metavar="BUNDLE",
        help="the folder to write; a bundle there is replaced only on success",
    )
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--checkpoint",
        type=Path,
        metavar="RUN",
        help="a run's folder or checkpoint file (needs PyTorch)",
    )
    source.add_argument(
        "--model",
        type=Path,
        metavar="BUNDLE",
        help="a bundle to start from (default: the shipped model)",
    )
    add(
        "--precision",
        choices=get_args(Precision),
        help="default: fp16, or int8 from an INT8 bundle",
    )
    add(
        "--size",
        type=size_hw,
        default=(720, 1280),
        metavar="WxH",
        help="the frame size that the engines are built for (default: 1280x720)",
    )
    add(
        "--calibration",
        type=Path,
        metavar="FOLDER|VIDEO",
        help="your own frames, for INT8 scales and the perceiver's thresholds",
    )
    add(
        "--loss-budget",
        type=float,
        default=LOSS_BUDGET_DB,
        metavar="DB",
        help="the mean PSNR that INT8 may lose; one task may lose 5/3 of it (default: 0.3)",
    )
    add(
        "--accept-lost-targets",
        action="store_true",
        help="export a tuned model although small targets fell below 80%%",
    )


def run(arguments: argparse.Namespace) -> int:
    if not arguments.loss_budget > 0:
        raise DamenetError(f"--loss-budget must be above 0, not {arguments.loss_budget}")
    photos = find_photos(arguments.calibration or SHIPPED_PHOTO)[:1]

    def check(bundle: Path) -> None:
        rows = check_bundle(bundle, arguments.checkpoint, photos)
        print(table(rows))
        require_passed(rows)

    # As with Ctrl-C, the half-made bundle is then removed.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        manifest = export_bundle(
            arguments.output,
            check,
            arguments.model,
            arguments.checkpoint,
            arguments.precision,
            arguments.size,
            arguments.calibration,
            arguments.loss_budget,
            arguments.accept_lost_targets,
        )
    finally:
        signal.signal(signal.SIGTERM, previous)
    arguments.precision = manifest.precision
    print(_advice(arguments, manifest.engines))
    return 0


def _advice(arguments: argparse.Namespace, engines: tuple[EngineRecord, ...]) -> str:
    bundle, (height, width) = shlex.quote(str(arguments.output)), arguments.size
    written = f"Wrote and checked {arguments.output} ({arguments.precision})."
    stream = f"damenet stream --camera --model {bundle}"
    if engines and engines[0].gpu:
        return f"{written} Its engines are for {engines[0].gpu}. Run:\n  {stream}"
    reason = "It has no engines, because TensorRT cannot be used here."
    if engines:
        reason = (
            "Its engines were built by TensorRT for RTX without a GPU: they are a check that the "
            "graphs build, not engines for the board."
        )
    command = (
        f"damenet export --model {bundle} --output {bundle} "
        f"--precision {arguments.precision} --size {width}x{height}"
    )
    return (
        f"{written} {reason}\nTo run it on this computer:\n  {stream}\n"
        f"For a Jetson, copy the folder to the board and run:\n  {command}"
    )
