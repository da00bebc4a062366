"""Write an ONNX bundle in FP32, FP16 or INT8, build its TensorRT engines, and check them."""

import argparse
import shlex
from pathlib import Path
from typing import get_args

from damenet.bundle.manifest import EngineRecord, Precision, load_manifest
from damenet.cli.parity import check_bundle, require_passed
from damenet.cli.values import size_hw
from damenet.core.photos import find_photos
from damenet.errors import DamenetError
from damenet.evaluation.parity import table
from damenet.export.engines import build_engines
from damenet.export.precision import LOSS_BUDGET_DB, convert_bundle
from damenet.export.staging import staged_bundle
from damenet.runtime.app.demo.flight import SHIPPED_PHOTO
from damenet.weights import SHIPPED_BUNDLE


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
        help="default: fp16, or int8 from an INT8 bundle; fp32 is the fastest on a CPU",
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
        help="the mean PSNR that INT8 may lose; one task may lose 7/3 of it (default: 0.3)",
    )


def run(arguments: argparse.Namespace) -> int:
    if not arguments.loss_budget > 0:
        raise DamenetError(f"--loss-budget must be above 0, not {arguments.loss_budget}")
    if arguments.precision is None:  # an INT8 bundle's scales took footage and time to make
        int8 = arguments.model and load_manifest(arguments.model).precision == "int8"
        arguments.precision = "int8" if int8 else "fp16"
    photos = find_photos(arguments.calibration or SHIPPED_PHOTO)[:1]
    with staged_bundle(arguments.output) as staging:
        source = arguments.model or SHIPPED_BUNDLE
        if arguments.checkpoint:
            from damenet.export.bundle import export_checkpoint
            from damenet.train.checkpoint import load_checkpoint

            export_checkpoint(load_checkpoint(arguments.checkpoint), staging, arguments.size)
            source = staging
        convert_bundle(
            source, staging, arguments.precision, arguments.calibration, arguments.loss_budget
        )
        engines = build_engines(staging, arguments.size)
        rows = check_bundle(staging, arguments.checkpoint, photos)
        print(table(rows))
        require_passed(rows)
    print(_advice(arguments, engines))
    return 0


def _advice(arguments: argparse.Namespace, engines: tuple[EngineRecord, ...]) -> str:
    bundle, (height, width) = shlex.quote(str(arguments.output)), arguments.size
    written = f"Wrote and checked {arguments.output} ({arguments.precision})."
    if engines and engines[0].gpu:
        command = f"damenet stream --camera --model {bundle}"
        return f"{written} Its engines are for {engines[0].gpu}. Run:\n  {command}"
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
    return f"{written} {reason}\nCopy the folder to the board and run:\n  {command}"
