"""What each part of the method is worth: the dB that a trained restorer loses without it."""

import argparse
import copy
from pathlib import Path
from statistics import fmean

import torch

from damenet import Restorer
from damenet.core.factors import FACTORS, SPATIAL_FACTORS
from damenet.core.frames import Frame
from damenet.core.video import read_frames
from damenet.export.torch_backend import TorchBackend
from damenet.mdur.clips import benchmark_clip
from damenet.mdur.metrics import psnr
from damenet.train.checkpoint import Checkpoint, load_checkpoint
from damenet.train.models.attention import WindowAttention
from damenet.train.models.edge.video import SpatialExperts
from damenet.train.models.frequency import FrequencyBranch
from damenet.train.models.moe import DecoupledMoE
from damenet.weights import SHIPPED_CHECKPOINT

PARTS = ("experts", "attention", "frequency")
_FRAMES, _SETTLING = 7, 4
_CROP_HW = (192, 256)


@torch.no_grad()
def without(checkpoint: Checkpoint, part: str) -> Checkpoint:
    """A copy in which the part gives zeros. The experts' base branch stays."""
    model = copy.deepcopy(checkpoint.model)
    for module in model.modules():
        if part == "experts" and isinstance(module, DecoupledMoE | SpatialExperts):
            count = len(FACTORS if isinstance(module, DecoupledMoE) else SPATIAL_FACTORS)
            module.project.weight[:, : count * module.expert_width] = 0
        elif (part, type(module)) in (
            ("attention", WindowAttention),
            ("frequency", FrequencyBranch),
        ):
            for parameter in module.get_submodule("output").parameters():
                parameter.zero_()
    return Checkpoint(model)


def mean_db(checkpoint: Checkpoint, tier: str, clips: dict[str, list[Frame]]) -> float:
    """Over the five spatial factors, each alone and with its true mask."""
    scores = []
    with Restorer(backend=TorchBackend(checkpoint), tier=tier) as restorer:
        for factor in SPATIAL_FACTORS:
            restorer.factors = dict.fromkeys(FACTORS, "off") | {factor: "on"}
            for name, clip in clips.items():
                clean = clip if tier == "video" else clip[:1]
                results = restorer.stream(benchmark_clip(clean, (factor,), name))
                each = [psnr(r.frame, frame) for r, frame in zip(results, clean, strict=True)]
                scores.append(fmean(each[_SETTLING:] or each))
    return fmean(scores)


def _middle(frame: Frame) -> Frame:
    top, left = (max(0, frame.shape[axis] - _CROP_HW[axis]) // 16 * 8 for axis in (0, 1))
    return frame[top : top + _CROP_HW[0], left : left + _CROP_HW[1]].copy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path, nargs="+", help="clean flight videos")
    parser.add_argument("--checkpoint", type=Path, default=SHIPPED_CHECKPOINT)
    arguments = parser.parse_args()
    clips = {p.name: [_middle(f) for f in read_frames(p, 0, _FRAMES)] for p in arguments.clips}
    checkpoint = load_checkpoint(arguments.checkpoint)
    for tier in ("video", "photo") if checkpoint.model.video else ("photo",):
        whole_db = mean_db(checkpoint, tier, clips)
        parts = PARTS if tier == "photo" or checkpoint.model.config.video.attention else PARTS[:1]
        costs = (
            f"{p} {whole_db - mean_db(without(checkpoint, p), tier, clips):.2f}" for p in parts
        )
        print(f"{tier}: {whole_db:.2f} dB whole; lost without {', '.join(costs)}")


if __name__ == "__main__":
    main()
