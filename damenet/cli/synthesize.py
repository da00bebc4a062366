"""Write the benchmark's pictures from clean photos: reproducible PNGs, a folder for each task."""

import argparse
from pathlib import Path

from damenet.cli.values import output_folder, seed
from damenet.evaluation.quality.synthesis import synthesize
from damenet.mdur.tasks import TASKS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--input", type=Path, required=True, metavar="FOLDER", help="clean photos or video")
    add(
        "--output",
        type=output_folder,
        required=True,
        metavar="FOLDER",
        help="a new or empty folder",
    )
    add("--seed", type=seed, default=0, help="the same seed gives the same pictures (default 0)")


def run(arguments: argparse.Namespace) -> int:
    count = synthesize(arguments.input, arguments.output, arguments.seed)
    print(f"Wrote {count * len(TASKS)} pictures, in {len(TASKS)} folders, to {arguments.output}")
    return 0
