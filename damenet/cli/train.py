"""Train the perceiver and the restorer on a folder of clean photos."""

import argparse
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from damenet.configs.training import TrainConfig, load_config
from damenet.errors import DamenetError
from damenet.mdur.pairs import find_pairs, is_paired
from damenet.mdur.photos import check_photos, find_photos
from damenet.weights import SHIPPED_CHECKPOINT

if TYPE_CHECKING:
    from damenet.train.data import Material

T = TypeVar("T")
_PERCEIVER_TIME_SHARE = 0.25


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
        type=Path,
        required=True,
        metavar="RUN",
        help="the run's folder; a run found there resumes",
    )
    add("--config", default="edge", help="edge (default), edge-all, finetune, paper or a YAML file")
    add(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change one setting, such as stage2.steps=500 (repeatable)",
    )
    add("--init", metavar="RUN", help="start from this checkpoint's weights, or from `shipped`")
    add("--minutes", type=float, help="shrink both stages' schedules to end within this time")
    add(
        "--validation",
        type=Path,
        metavar="FOLDER",
        help="photos or pairs to validate on (default: a few held out from the input)",
    )


def run(arguments: argparse.Namespace) -> int:
    config = load_config(arguments.config, arguments.set)
    if arguments.minutes is not None:
        config = load_config(
            arguments.config, [*arguments.set, *_budget(config, arguments.minutes)]
        )
    material = _gather(arguments.input)
    from damenet.train.data import Material
    from damenet.train.run import train

    if arguments.validation:
        held_out = _gather([arguments.validation])
        held_out = Material(held_out.photos or _hold_out(material.photos)[1], held_out.pairs)
    else:
        photos, pairs = _hold_out(material.photos), _hold_out(material.pairs)
        material, held_out = Material(photos[0], pairs[0]), Material(photos[1], pairs[1])
    if not material.photos and not arguments.init:
        raise DamenetError(
            "pairs cannot train a perceiver: add clean photos, or pass --init shipped"
        )
    init = SHIPPED_CHECKPOINT if arguments.init == "shipped" else arguments.init
    train(config, material, held_out, arguments.output, init and Path(init))
    folder = shlex.quote(str(arguments.output))
    print(f"Trained {folder}. Next:\n  damenet export --checkpoint {folder} --output BUNDLE")
    return 0


def _budget(config: TrainConfig, minutes: float) -> list[str]:
    if not minutes > 0:
        raise DamenetError(f"--minutes must be above 0, not {minutes}")
    both = config.stage1.steps and config.stage2.steps
    shares = (_PERCEIVER_TIME_SHARE, 1 - _PERCEIVER_TIME_SHARE) if both else (1, 1)
    return [f"stage{n}.minutes={minutes * share}" for n, share in enumerate(shares, 1)]


def _gather(sources: list[Path]) -> "Material":
    photos = [photo for path in sources if not is_paired(path) for photo in find_photos(path)]
    pairs = [pair for path in sources if is_paired(path) for pair in find_pairs(path)]
    check_photos(
        [*photos, *{photo: None for pair in pairs for photo in (pair.degraded, pair.clean)}]
    )
    for pair in pairs:
        pair.check_size()
    from damenet.train.data import Material

    return Material(photos, pairs)


def _hold_out(items: Sequence[T]) -> tuple[Sequence[T], Sequence[T]]:
    """One in 40, up to 32, for validation. A handful is too few to split, and serves as both."""
    if len(items) < 10:
        return items, items
    held = range(5, len(items), max(40, len(items) // 32))
    return [item for i, item in enumerate(items) if i not in held], [items[i] for i in held]
