"""The networks together, as a checkpoint stores them."""

import torch
from torch import Tensor, nn

from damenet.configs.training import TrainConfig
from damenet.mdur.degrade import STRENGTHS
from damenet.mdur.tasks import MIXES
from damenet.train.models.cdmm import CDMM
from damenet.train.models.edge.spectrum import Cepstrum
from damenet.train.models.edge.video import VideoCDMM
from damenet.train.models.edge.watcher import Gauge, Watcher
from damenet.train.models.fdpm import FDPM, CompactEncoder


class DameNet(nn.Module):
    prompts: Tensor
    """(len(MIXES), prompt width): every mix's prompt, encoded once."""

    def __init__(self, config: TrainConfig, prompt_width: int) -> None:
        super().__init__()
        self.config = config
        width = config.perceiver.embedding_width
        encoder: nn.Module
        if config.perceiver.encoder == "clip":
            from damenet.train.models.clip import ClipEncoder  # open_clip is slow to import

            encoder = ClipEncoder(config.perceiver)
        else:
            encoder = CompactEncoder(config.perceiver)
        spectrum = Cepstrum(config.perceiver.crop_size) if config.restorer.frame_filter else None
        watcher = Watcher() if config.perceiver.watcher else None
        gauge = Gauge() if config.perceiver.has_gauge else None
        self.perceiver = FDPM(encoder, width, spectrum, watcher, gauge)
        self.restorer = CDMM(config)
        self.video = None
        if config.restorer.video:
            self.video = VideoCDMM(config.video, config.restorer, config.ablations)
        # Stage I trains these. CLIP's embedding already lies in its prompts' space.
        self.to_prompts = nn.Identity() if width == prompt_width else nn.Linear(width, prompt_width)
        self.to_strengths = nn.Sequential(
            nn.LayerNorm(width, elementwise_affine=False), nn.Linear(width, len(STRENGTHS))
        )
        self.register_buffer("prompts", torch.zeros(len(MIXES), prompt_width))

    def noise_strength(self, embedding: Tensor) -> Tensor:
        """(B, 1), as one frame shows it."""
        index = STRENGTHS.index("noise")
        return self.to_strengths(embedding)[:, index : index + 1]
