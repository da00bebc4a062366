"""Train the perceiver and the restorer on a folder of clean photos."""

import argparse
import logging
import shlex
from pathlib import Path

from damenet.cli.values import output_folder
from damenet.configs.training import TrainConfig, load_config
from damenet.errors import DamenetError
from damenet.train.data.material import gather
from damenet.weights import SHIPPED_CHECKPOINT

log = logging.getLogger(__name__)

_TIME_SHARES = {
    "stage1": 4,
    "watcher_stage": 2,
    "tone_stage": 3,
    "filter_stage": 1,
    "video_stage": 12,
    "stage2": 12,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--input",
        "--data",
        type=Path,
        action="append",
        required=True,
        metavar="FOLDER",
        help="clean photos, flight video or paired folders (repeatable)",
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
        help="shipped, finetune (default with --init), paper, edge (default) or a file",
    )
    add(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change one setting, such as stage2.steps=500 (repeatable)",
    )
    add("--init", metavar="RUN", help="start from this checkpoint's weights, or from `shipped`")
    add("--minutes", type=float, help="shrink the stages' schedules to end within this time")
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
        help="photos or pairs to validate on (default: a few held out from the input)",
    )


def run(arguments: argparse.Namespace) -> int:
    source = arguments.config or ("finetune" if arguments.init else "edge")
    config = load_config(source, arguments.set)
    if arguments.minutes is not None and not arguments.minutes > 0:
        raise DamenetError(f"--minutes must be above 0, not {arguments.minutes}")
    material, held_out = gather(arguments.input, arguments.validation, arguments.unpaired)
    if arguments.minutes:
        names = ("stage1", *config.own_stages, "stage2") if material.photos else ("stage2",)
        config = load_config(source, [*arguments.set, *_budget(config, names, arguments.minutes)])
    log.info("training on %s; validating on %s", material, held_out)
    if not material.photos and not arguments.init:
        raise DamenetError(
            "pairs cannot train a perceiver: add clean photos, or pass --init shipped"
        )
    from damenet.train.run import train  # last, so that mistakes are named before torch loads

    init = SHIPPED_CHECKPOINT if arguments.init == "shipped" else arguments.init
    train(config, material, held_out, arguments.output, init and Path(init))
    folder = shlex.quote(str(arguments.output))
    print(
        f"The model is in {folder}. Next:\n  damenet export --checkpoint {folder} --output BUNDLE"
    )
    return 0


def _budget(config: TrainConfig, stages: tuple[str, ...], minutes: float) -> list[str]:
    shares = {name: _TIME_SHARES[name] for name in stages if getattr(config, name).steps}
    total = sum(shares.values())
    return [f"{name}.minutes={minutes * share / total}" for name, share in shares.items()]
