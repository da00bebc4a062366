"""Tune a model on your own flights, or train one from nothing."""

import argparse
import logging
import math
import os
import shlex
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path

from damenet.bundle.verdict import Verdict
from damenet.cli.values import output_folder
from damenet.configs.training import load_config
from damenet.core.frames import Frame
from damenet.core.photos import Photo
from damenet.errors import DamenetError
from damenet.evaluation.quality.report.page import REPORT_NAME
from damenet.evaluation.quality.verdict import judge, verdict_table
from damenet.runtime.app.demo.flight import SHIPPED_PHOTO
from damenet.runtime.restorer import Restorer
from damenet.train.data.material import Material, gather
from damenet.train.data.sorting import Perceive
from damenet.train.folder import CONFIG_NAME, START_NAME, STATE_NAME
from damenet.weights import SHIPPED_CHECKPOINT

log = logging.getLogger(__name__)

_PHOTO = Photo(SHIPPED_PHOTO, SHIPPED_PHOTO.name)
_VERDICT = "verdict"
_VERDICT_S = 45  # about what it takes on one core


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--input",
        "--data",
        type=Path,
        action="append",
        required=True,
        metavar="FOLDER",
        help="flight video in any weather, clean photos or paired folders (repeatable)",
    )
    add(
        "--output",
        type=output_folder,
        required=True,
        metavar="RUN",
        help="the run's folder; a run found there resumes",
    )
    add(
        "--config",
        help="shipped (default), finetune (default with --init), grain, pairs, paper or a file",
    )
    add(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change one setting, such as stage2.steps=500 (repeatable)",
    )
    add("--init", metavar="RUN", help="start from this checkpoint's weights, or from `shipped`")
    add("--minutes", type=float, default=math.inf, help="end within this time")
    add(
        "--unpaired",
        type=Path,
        metavar="FOLDER",
        help="real weather with no clean twin, in folders named haze and low_light",
    )
    add(
        "--validation",
        type=Path,
        metavar="FOLDER",
        help="footage to validate and judge on (default: some is held out from the input)",
    )
    add("--no-verdict", action="store_true", help="do not compare the result with --init")


def run(arguments: argparse.Namespace) -> int:
    if not arguments.minutes > 0:
        raise DamenetError(f"--minutes must be above 0, not {arguments.minutes}")
    budget_s, folder = 60 * arguments.minutes, arguments.output
    is_tuning = bool(arguments.init) or (folder / START_NAME).is_file()
    is_judged = is_tuning and not arguments.no_verdict
    deadline = time.monotonic() + budget_s - is_judged * min(_VERDICT_S, budget_s / 2)
    is_main = not int(os.environ.get("RANK", "0"))
    if not is_main:
        logging.getLogger("damenet").setLevel(logging.ERROR)
    source = arguments.config or _default_config(folder, is_tuning)
    config = load_config(source, arguments.set)
    with ExitStack() as stack:
        sources = arguments.input, arguments.validation, arguments.unpaired
        material, held_out = gather(*sources, _shipped_perceiver(stack))
    if source == "finetune" and not arguments.config:
        is_grainy = any("noise" in shot.task for shot in material.shots)
        source = "pairs" if material.pairs else "grain" if is_grainy else source
        config = load_config(source, arguments.set)
    if not material.photos and material.shots and is_tuning:
        material = replace(material, photos=[_PHOTO])
    log.info("to train on: %s", material)
    log.info("held out: %s", held_out)
    if not material.photos and not is_tuning:
        raise DamenetError(
            "pairs and bad weather cannot train a new perceiver: add clean photos or video, or "
            "pass --init shipped"
        )
    from damenet.train.run import train  # last, so that mistakes are named before torch loads

    init = SHIPPED_CHECKPOINT if arguments.init == "shipped" else arguments.init
    checkpoint = train(config, material, held_out, folder, init and Path(init), deadline)
    if not is_main:
        return 0
    if is_judged and not checkpoint.verdict and (folder / START_NAME).is_file():
        checkpoint.verdict = _judged(folder, held_out)
    if checkpoint.verdict:
        print(f"{verdict_table(checkpoint.verdict).text()}\nSee {folder / _VERDICT / REPORT_NAME}")
    quoted = shlex.quote(str(folder))
    if checkpoint.verdict and checkpoint.verdict.lost_targets:
        print(f"The model in {quoted} hides small things, so export will refuse it.")
    elif checkpoint.verdict and checkpoint.verdict.outcome == "worse":
        print(f"The model in {quoted} lost something. Weigh the rows above before you export it.")
    else:
        print(f"The model is in {quoted}. Next:")
        print(f"  damenet export --checkpoint {quoted} --output BUNDLE")
    return 0


def _shipped_perceiver(stack: ExitStack) -> Perceive:
    """Always the shipped one, so that a run which resumes sorts its footage as it did before."""

    @cache
    def restorer() -> Restorer:
        return stack.enter_context(Restorer(backend="onnxruntime", tier="tone"))

    def perceive(frame: Frame, earlier: Frame) -> Mapping[str, float]:
        return list(restorer().stream([earlier, frame], live=False))[-1].scores

    return perceive


def _judged(run: Path, held_out: Material) -> Verdict:
    from damenet.export.torch_backend import TorchBackend
    from damenet.train.checkpoint import load_checkpoint
    from damenet.train.state import RunState

    log.info("judging it against the model that it started from")
    state = RunState.load(run)
    with (
        Restorer(backend=TorchBackend(state.checkpoint)) as tuned,
        Restorer(backend=TorchBackend(load_checkpoint(run / START_NAME))) as start,
    ):
        verdict, report = judge(tuned, start, held_out, _PHOTO, run / _VERDICT / "clips")
    report.save(run / _VERDICT)
    state.checkpoint.verdict = verdict
    state.save(run)
    return verdict


def _default_config(run: Path, is_tuning: bool) -> str | Path:
    if (run / STATE_NAME).is_file() and (run / CONFIG_NAME).is_file():
        return run / CONFIG_NAME
    return "finetune" if is_tuning else "shipped"
