"""Measure what FP16 or INT8 bundles lose against their FP32 masters, on the 43 tasks."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from damenet import DamenetError, Restorer
from damenet.cli import values
from damenet.core.photos import find_photos
from damenet.evaluation.quality.samples import evenly_spread
from damenet.mdur.degrade import benchmark_frame
from damenet.mdur.metrics import psnr
from damenet.mdur.tasks import SEEN, UNSEEN, task_name
from damenet.runtime.backends.onnx_runtime import OnnxRuntimeBackend


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="clean photos, not those used to calibrate")
    parser.add_argument("bundles", type=Path, nargs="+", help="exports of one model")
    parser.add_argument("--max-photos", type=values.count, metavar="N")
    parser.add_argument("--crop", type=values.size_hw, metavar="WxH", help="from the top left")
    parser.add_argument("--cpu", action="store_true", help="the integer graphs that a CPU runs")
    arguments = parser.parse_args(argv)
    photos = evenly_spread(find_photos(arguments.photos), arguments.max_photos)
    tasks = SEEN + UNSEEN
    exact = Restorer(backend=OnnxRuntimeBackend(arguments.bundles[0], master=True))
    others = [
        Restorer(backend=OnnxRuntimeBackend(bundle, fastest=arguments.cpu))
        for bundle in arguments.bundles
    ]
    losses_db = np.zeros((len(others), len(photos), len(tasks)))
    same_mask = np.zeros_like(losses_db)
    for row, photo in enumerate(tqdm(photos, disable=None)):
        height, width = arguments.crop or (None, None)
        clean = photo.read()[:height, :width].copy()
        for column, task in enumerate(tasks):
            frame = benchmark_frame(clean, task, photo.name)
            expected = exact.restore(frame)
            expected_db = psnr(expected.frame, clean)
            for index, restorer in enumerate(others):
                result = restorer.restore(frame)
                losses_db[index, row, column] = expected_db - psnr(result.frame, clean)
                same_mask[index, row, column] = result.active == expected.active
    for bundle, by_task, same in zip(arguments.bundles, losses_db.mean(1), same_mask, strict=True):
        print(
            f"{bundle}: loses {by_task.mean():.3f} dB on average and {by_task.max():.3f} dB on "
            f"{task_name(tasks[by_task.argmax()])}; {same.mean():.1%} of {same.size} masks agree"
        )


if __name__ == "__main__":
    try:
        main()
    except (DamenetError, OSError) as error:
        raise SystemExit(f"error: {error}") from error
