"""Score a model on clean photos or clips, which it degrades, on pairs, or on real footage."""

import argparse
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import get_args

from damenet.cli.values import count, output_folder, seed, size_hw, tasks
from damenet.errors import DamenetError
from damenet.evaluation.quality import clip_scoring, real
from damenet.evaluation.quality.clip_scores import clip_tables
from damenet.evaluation.quality.footage import Clip, named_files
from damenet.evaluation.quality.report import write_clip_report, write_real_report, write_report
from damenet.evaluation.quality.samples import Samples, evenly_spread
from damenet.evaluation.quality.score_tables import score_tables
from damenet.evaluation.quality.scoring import evaluate
from damenet.evaluation.results import prepare_json, write_json
from damenet.runtime.backends.base import Backend
from damenet.runtime.backends.choose import BACKEND_NAMES, open_backend
from damenet.runtime.model import Model, TierChoice
from damenet.runtime.restorer import Restorer
from damenet.weights import SHIPPED_BUNDLE

_SCORES_NAME = "scores.json"
_REPORT_NAME = "report.html"
_PHOTO_TIER = "photo"

_Results = tuple[object, str, Callable[[Path], None]]
"""The scores, their tables, and what writes their report."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, model = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add(
        "--input",
        type=Path,
        required=True,
        metavar="FOLDER",
        help="clean photos or video; input/ beside target/; or clear/ beside a folder per task",
    )
    add(
        "--output",
        type=output_folder,
        metavar="FOLDER",
        help=f"for {_SCORES_NAME} and {_REPORT_NAME}",
    )
    model("--model", type=Path, metavar="BUNDLE", help="default: the shipped model")
    model("--checkpoint", type=Path, metavar="RUN", help="score a checkpoint, in PyTorch")
    add("--backend", choices=BACKEND_NAMES, default="auto", help="what runs the bundle")
    add("--tasks", type=tasks, default=(), help="only these, such as clean,haze,low+noise or seen")
    add("--max-photos", type=count, metavar="N", help="only N files, spread over the input")
    add("--seed", type=seed, default=0, help="for degrading clean pictures (default 0)")
    add("--no-classical", action="store_true", help="leave out OpenCV's and FFmpeg's filters")
    add("--tier", choices=get_args(TierChoice), default="auto", help="as in damenet stream")
    kind = parser.add_mutually_exclusive_group().add_argument
    kind("--clips", action="store_true", help="score clean clips as streams, with small targets")
    kind("--real", action="store_true", help="judge real photos and clips, with no clean twins")
    add(
        "--frames",
        type=count,
        metavar="N",
        help=f"of each clip (default {clip_scoring.DEFAULT_FRAMES}, "
        f"or {real.DEFAULT_FRAMES} with --real)",
    )
    add("--crop", type=size_hw, metavar="WxH", help="only the middle of each clip")
    add(
        "--beside",
        metavar="BUNDLE",
        help=f"with --clips, also score this bundle; or '{_PHOTO_TIER}', the model's photo tier",
    )


def run(arguments: argparse.Namespace) -> int:
    _refuse_idle_options(arguments)
    score = _real if arguments.real else _clips if arguments.clips else _photos
    with ExitStack() as stack:
        scores, text, write_page = score(arguments, stack)
    print(text)
    if output := arguments.output:
        write_json(scores, output / _SCORES_NAME)
        write_page(output / _REPORT_NAME)
        print(f"\nWrote {output / _SCORES_NAME} and {output / _REPORT_NAME}")
    return 0


def _refuse_idle_options(arguments: argparse.Namespace) -> None:
    if arguments.beside and not arguments.clips:
        raise DamenetError("--beside needs --clips")
    if (arguments.frames or arguments.crop) and not (arguments.clips or arguments.real):
        raise DamenetError("--frames and --crop need --clips or --real")
    if arguments.real and arguments.tasks:
        raise DamenetError("--real adds nothing to the pictures, so it takes no --tasks")


def _photos(arguments: argparse.Namespace, stack: ExitStack) -> _Results:
    samples = Samples(arguments.input, arguments.seed, arguments.tasks, arguments.max_photos)
    model = Model(_start(arguments, stack))
    scores, gallery = evaluate(model, samples, not arguments.no_classical, arguments.tier)
    return scores, score_tables(scores), partial(write_report, scores, gallery)


def _real(arguments: argparse.Namespace, stack: ExitStack) -> _Results:
    frame_count = arguments.frames or real.DEFAULT_FRAMES
    items = real.find_footage(arguments.input, frame_count, arguments.crop, arguments.max_photos)
    restorer = stack.enter_context(Restorer(backend=_start(arguments, stack), tier=arguments.tier))
    scores, shown = real.judge(restorer, items, arguments.input)
    return scores, real.real_tables(scores), partial(write_real_report, scores, shown)


def _clips(arguments: argparse.Namespace, stack: ExitStack) -> _Results:
    clips = [
        Clip(path, name, arguments.frames or clip_scoring.DEFAULT_FRAMES, arguments.crop)
        for path, name in evenly_spread(named_files(arguments.input), arguments.max_photos)
    ]
    backend, beside, label = _start(arguments, stack), None, arguments.beside
    restorer = stack.enter_context(Restorer(backend=backend, tier=arguments.tier))
    if label == _PHOTO_TIER:
        beside, label = stack.enter_context(Restorer(backend=backend, tier=label)), "its photo tier"
    elif label:
        beside = stack.enter_context(Restorer(label, arguments.backend))
    scorer = clip_scoring.ClipScorer(restorer, beside, not arguments.no_classical, arguments.seed)
    scorer.score(clips, arguments.tasks or clip_scoring.DEFAULT_TASKS)
    scores = scorer.scores(str(arguments.input), clips[0], label)
    return scores, clip_tables(scores), partial(write_clip_report, scores, scorer.examples)


def _start(arguments: argparse.Namespace, stack: ExitStack) -> Backend:
    backend = stack.enter_context(_open(arguments))
    if arguments.output:
        prepare_json(arguments.output / _SCORES_NAME)
    return backend


def _open(arguments: argparse.Namespace) -> Backend:
    if arguments.checkpoint is None:
        return open_backend(arguments.model or SHIPPED_BUNDLE, arguments.backend)
    if arguments.backend != "auto":
        raise DamenetError("a checkpoint runs in PyTorch: drop --backend, or export it first")
    from damenet.export.torch_backend import TorchBackend
    from damenet.train.checkpoint import load_checkpoint

    return TorchBackend(load_checkpoint(arguments.checkpoint))
