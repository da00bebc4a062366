"""Score a model on clean photos or clips, which it degrades, on pairs, or on real footage."""

import argparse
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, get_args

from damenet.cli.values import count, output_folder, seed, size_hw, tasks
from damenet.configs.controls import BACKEND_NAMES, TierChoice
from damenet.errors import DamenetError
from damenet.evaluation.quality.clips import scoring as clips
from damenet.evaluation.quality.filters import CHAIN, TEMPORAL, TREATS
from damenet.evaluation.quality.labelled.detector import DEFAULT_DETECTOR, load_detector
from damenet.evaluation.quality.labelled.scoring import score_labelled
from damenet.evaluation.quality.methods import Methods
from damenet.evaluation.quality.photos.scoring import score_photos
from damenet.evaluation.quality.real import scoring as real
from damenet.evaluation.quality.report.page import REPORT_NAME, SCORES_NAME, Report
from damenet.evaluation.quality.samples import Samples
from damenet.evaluation.results import prepare_json
from damenet.runtime.backends.base import Backend
from damenet.runtime.backends.choose import open_backend
from damenet.runtime.restorer import Restorer
from damenet.weights import SHIPPED_BUNDLE

_PHOTO_TIER = "photo"
_CACHE_NAME = "detections"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, model = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    source = parser.add_mutually_exclusive_group(required=True).add_argument
    folder: dict[str, Any] = {"type": Path, "metavar": "FOLDER"}
    source(
        "--input",
        **folder,
        help="clean photos or video; input/ beside target/; or clear/ beside a folder per task",
    )
    source("--labelled", **folder, help="photos with boxes in YOLO's form, to score a detector on")
    add("--output", type=output_folder, metavar="FOLDER", help=f"for {SCORES_NAME}, {REPORT_NAME}")
    model("--model", type=Path, metavar="BUNDLE", help="default: the shipped model")
    model("--checkpoint", type=Path, metavar="RUN", help="score a checkpoint, in PyTorch")
    add(
        "--beside",
        metavar="BUNDLE",
        help=f"also score this bundle; or '{_PHOTO_TIER}', the model's photo tier",
    )
    add("--backend", choices=BACKEND_NAMES, default="auto", help="what runs the bundle")
    add("--tasks", type=tasks, default=(), help="only these, such as clean,haze,low+noise or seen")
    add("--max-photos", type=count, metavar="N", help="only N files, spread over the input")
    add("--seed", type=seed, default=0, help="for degrading clean pictures (default 0)")
    rivals = parser.add_mutually_exclusive_group().add_argument
    rivals("--filters", type=_names, metavar="LIST", help=f"only these of {','.join(TREATS)}")
    rivals("--no-classical", action="store_const", const=[], dest="filters", help="no filters")
    add(
        "--tier",
        choices=get_args(TierChoice),
        help="as in damenet stream (default: photo for the benchmark's photos, else auto)",
    )
    kind = parser.add_mutually_exclusive_group().add_argument
    kind("--clips", action="store_true", help="score clean clips as streams, with small targets")
    kind("--real", action="store_true", help="judge real photos and clips, with no clean twins")
    add(
        "--frames",
        type=count,
        metavar="N",
        help=f"of each clip (default {clips.DEFAULT_FRAMES}, or {real.DEFAULT_FRAMES} with --real)",
    )
    add("--crop", type=size_hw, metavar="WxH", help="only the middle of each clip")
    add("--classes", type=_names, metavar="LIST", help="the labels' class names, from class 0 on")
    add("--detector", metavar="NAME", help=f"a hub name or a folder (default {DEFAULT_DETECTOR})")


def run(arguments: argparse.Namespace) -> int:
    _refuse_idle_options(arguments)
    with ExitStack() as stack:
        report = _score(arguments, stack)
    try:  # neither a closed pipe nor a full disk loses both forms of a long run's results
        if output := arguments.output:
            report.save(output)
    finally:
        print(report.text())
    if output:
        print(f"\nWrote {output / SCORES_NAME} and {output / REPORT_NAME}")
    return 0


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _refuse_idle_options(arguments: argparse.Namespace) -> None:
    has_clips = arguments.clips or arguments.real
    if arguments.labelled and has_clips:
        raise DamenetError("--labelled scores photos, so it takes no --clips or --real")
    if (arguments.classes or arguments.detector) and not arguments.labelled:
        raise DamenetError("--classes and --detector need --labelled")
    if (arguments.frames or arguments.crop) and not has_clips:
        raise DamenetError("--frames and --crop need --clips or --real")
    if arguments.real and arguments.tasks:
        raise DamenetError("--real adds nothing to the pictures, so it takes no --tasks")
    idle = [*([] if has_clips else TEMPORAL), *([CHAIN] if arguments.labelled else [])]
    usable = [name for name in TREATS if name not in idle]
    if wrong := [name for name in arguments.filters or () if name not in usable]:
        raise DamenetError(f"--filters: {wrong[0]!r} is not one of {', '.join(usable)}")


def _score(arguments: argparse.Namespace, stack: ExitStack) -> Report[Any]:
    source, limit, crop_hw = arguments.input, arguments.max_photos, arguments.crop
    if arguments.labelled:
        methods = _open_methods(arguments, stack)
        folder = arguments.output or Path(stack.enter_context(TemporaryDirectory()))
        return score_labelled(
            methods,
            arguments.labelled,
            folder / _CACHE_NAME,
            partial(load_detector, arguments.detector or DEFAULT_DETECTOR),
            arguments.tasks,
            arguments.classes or (),
            limit,
            arguments.seed,
        )
    if arguments.real:
        frames = arguments.frames or real.DEFAULT_FRAMES
        return real.score_real(_open_methods(arguments, stack), source, frames, crop_hw, limit)
    if arguments.clips:
        chosen = arguments.tasks or clips.DEFAULT_TASKS
        methods, frames = _open_methods(arguments, stack), arguments.frames or clips.DEFAULT_FRAMES
        return clips.score_clips(methods, source, chosen, frames, crop_hw, limit, arguments.seed)
    samples = Samples(source, arguments.seed, arguments.tasks, limit)
    tier = _PHOTO_TIER if samples.is_benchmark else "auto"
    return score_photos(_open_methods(arguments, stack, tier), samples)


def _open_methods(arguments: argparse.Namespace, stack: ExitStack, tier: str = "auto") -> Methods:
    backend, tier = stack.enter_context(_open_backend(arguments)), arguments.tier or tier
    restorer = stack.enter_context(Restorer(backend=backend, tier=tier))
    beside, name = None, arguments.beside
    if name == _PHOTO_TIER:
        beside, name = stack.enter_context(Restorer(backend=backend, tier=name)), "its photo tier"
    elif name:
        beside = stack.enter_context(Restorer(name, arguments.backend))
        beside.tier = tier if tier in beside.tiers else "auto"
    if arguments.output:
        prepare_json(arguments.output / SCORES_NAME)
    filters = TREATS if arguments.filters is None else arguments.filters
    return Methods(restorer, beside, name, list(dict.fromkeys(filters)))


def _open_backend(arguments: argparse.Namespace) -> Backend:
    if arguments.checkpoint is None:
        return open_backend(arguments.model or SHIPPED_BUNDLE, arguments.backend)
    if arguments.backend != "auto":
        raise DamenetError("a checkpoint runs in PyTorch: drop --backend, or export it first")
    from damenet.export.torch_backend import TorchBackend
    from damenet.train.checkpoint import load_checkpoint

    return TorchBackend(load_checkpoint(arguments.checkpoint))
