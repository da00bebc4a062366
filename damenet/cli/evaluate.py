"""Score a model on clean photos, which it degrades for each task, or on paired folders."""

import argparse
from pathlib import Path

from damenet.cli.values import count, output_folder, seed, tasks
from damenet.errors import DamenetError
from damenet.evaluation.quality.report import write_report
from damenet.evaluation.quality.samples import Samples
from damenet.evaluation.quality.score_tables import score_tables
from damenet.evaluation.quality.scoring import evaluate
from damenet.evaluation.results import prepare_json, write_json
from damenet.runtime.backends.base import Backend
from damenet.runtime.backends.choose import BACKEND_NAMES, open_backend
from damenet.runtime.model import Model
from damenet.weights import SHIPPED_BUNDLE

_SCORES_NAME = "scores.json"
_REPORT_NAME = "report.html"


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
    add("--max-photos", type=count, metavar="N", help="only N photos, spread over the input")
    add("--seed", type=seed, default=0, help="for degrading clean photos (default 0)")
    add("--no-classical", action="store_true", help="leave out the OpenCV chain")


def run(arguments: argparse.Namespace) -> int:
    samples = Samples(arguments.input, arguments.seed, arguments.tasks, arguments.max_photos)
    output = arguments.output
    with _open(arguments) as backend:
        if output:
            prepare_json(output / _SCORES_NAME)
        scores, gallery = evaluate(Model(backend), samples, not arguments.no_classical)
    print(score_tables(scores))
    if output:
        write_json(scores, output / _SCORES_NAME)
        write_report(scores, gallery, output / _REPORT_NAME)
        print(f"\nWrote {output / _SCORES_NAME} and {output / _REPORT_NAME}")
    return 0


def _open(arguments: argparse.Namespace) -> Backend:
    if arguments.checkpoint is None:
        return open_backend(arguments.model or SHIPPED_BUNDLE, arguments.backend)
    if arguments.backend != "auto":
        raise DamenetError("a checkpoint runs in PyTorch: drop --backend, or export it first")
    from damenet.export.torch_backend import TorchBackend
    from damenet.train.checkpoint import load_checkpoint

    return TorchBackend(load_checkpoint(arguments.checkpoint))
