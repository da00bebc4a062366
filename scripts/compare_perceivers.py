"""Score a checkpoint's perceiver beside the shipped one, without running either restorer."""

import argparse
from pathlib import Path

import numpy as np
from tqdm import tqdm

from damenet.core.factors import FACTORS
from damenet.core.frames import Floats, Frame
from damenet.core.photos import find_photos
from damenet.evaluation.quality.samples import Samples
from damenet.evaluation.tables import text_table
from damenet.export.torch_backend import TorchBackend
from damenet.mdur.tasks import CLEAN, SEEN, UNSEEN, task_mask
from damenet.runtime.model import Model
from damenet.train.checkpoint import load_checkpoint
from damenet.weights import SHIPPED_CHECKPOINT


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("photos", type=Path, help="clean photos, which are degraded")
    parser.add_argument("real", type=Path, nargs="+", help="real photos, in a folder for each kind")
    parser.add_argument("--max-photos", type=int)
    arguments = parser.parse_args()
    paths = {"checkpoint": arguments.checkpoint, "shipped": SHIPPED_CHECKPOINT}
    models = [Model(TorchBackend(load_checkpoint(path))) for path in paths.values()]

    def masks(frame: Frame) -> Floats:
        return np.array([model.mask(model.perceive(frame).scores) for model in models])

    samples = Samples(arguments.photos, max_photos=arguments.max_photos)
    found = [(sample.task, masks(sample.degraded)) for sample in tqdm(samples, disable=None)]
    rows = []
    for name, tasks in {"clean": (CLEAN,), "seen": SEEN, "unseen": UNSEEN}.items():
        named = np.array([mask for task, mask in found if task in tasks])
        true = np.array([[task_mask(task or ())] for task, _ in found if task in tasks])
        exact = (named == true).all(2).mean(0)
        rows.append([f"{name}: exact, of {len(true)}", *(f"{share:.0%}" for share in exact)])
        if true.any():
            f1 = (2 * (named * true).sum(0) / (named + true).sum(0)).mean(1)
            rows.append([f"{name}: macro F1", *(f"{value:.3f}" for value in f1)])
    print(text_table(["", *paths], rows), flush=True)

    rows = []
    for folder in (each for real in arguments.real for each in sorted(real.glob("*/"))):
        named = np.array([masks(photo.read()) for photo in find_photos(folder)]).astype(int)
        for model, counts, clean in zip(paths, named.sum(0), (~named.any(2)).sum(0), strict=True):
            rows.append([f"{folder.name}, of {len(named)}", model, *map(str, (*counts, clean))])
    print(text_table(["real photos", "named by", *FACTORS, "nothing"], rows))


if __name__ == "__main__":
    main()
