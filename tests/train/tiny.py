"""Small, seeded models and inputs."""

import torch

from damenet.configs.training import load_config
from damenet.mdur.tasks import task_mask
from damenet.train.models.damenet import DameNet
from damenet.train.models.tokens import Condition

SMALL_NETWORKS = [
    "perceiver.embedding_width=16",
    "perceiver.crop_size=32",
    "perceiver.crop_count=2",
    "perceiver.thumbnail_size=32",
    "restorer.shell_widths=[8]",
    "restorer.stage_widths=[8, 8, 16, 8, 8]",
    "restorer.head_width=8",
    "restorer.token_width=16",
]
SHORT_RUN = [
    "data.frame_hw=[96, 96]",
    "data.workers=0",
    "stage1={steps: 2, batch: 1, views: 3, crop_count: 1, warmup_steps: 0}",
    "stage2={steps: 3, batch: 2, crop_size: 32, perceiver_crops: 1, warmup_steps: 0}",
]
FULL_BASE = ["restorer={haze_map: true, frame_filter: true}"]
PAPER_FORM = [
    "restorer={shell_widths: [], spectrum: free, spectrum_terms: 9, base: layer, blocks: 2}"
]


def tiny_config(*overrides):
    return load_config("edge", [*SMALL_NETWORKS, *SHORT_RUN, *overrides])


def tiny_model(*overrides):
    """Every weight is random, the zero-initialised ones too, so that every part has an effect."""
    torch.manual_seed(0)
    model = DameNet(tiny_config(*overrides), prompt_width=12)
    return shaken(model)


def shaken(model):
    with torch.no_grad():
        model.prompts.normal_()
        for parameter in model.restorer.parameters():
            parameter += 0.03 * torch.randn_like(parameter)
    return model.eval()


def condition(*factors, seed=0):
    generator = torch.Generator().manual_seed(seed)
    mask = torch.from_numpy(task_mask(factors))[None]
    return Condition(mask, 0.2 + 0.6 * mask, torch.randn(1, 16, generator=generator))


def picture(height=32, width=32, channels=3, seed=0):
    return torch.rand(1, channels, height, width, generator=torch.Generator().manual_seed(seed))


@torch.no_grad()
def restored(model, told):
    return model.restorer(picture(64, 64), told, picture(seed=1)).restored


def video_config(*overrides):
    """The shipped recipe, with every part and stage, at a tiny size."""
    stages = ("watcher_stage", "tone_stage", "filter_stage", "video_stage")
    short = [f"{stage}={{steps: 2, batch: 2, warmup_steps: 0}}" for stage in stages]
    small = "video={fine_width: 4, width: 8, expert_width: 2, token_width: 8}"
    return load_config("shipped", [*SMALL_NETWORKS, *SHORT_RUN, *short, small, *overrides])


def video_model(*overrides):
    torch.manual_seed(0)
    model = shaken(DameNet(video_config(*overrides), prompt_width=12))
    with torch.no_grad():
        for parameter in model.video.parameters():
            parameter += 0.03 * torch.randn_like(parameter)
    return model
