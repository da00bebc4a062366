"""The five conditioned stages, and the backbone that holds them."""

from collections.abc import Collection

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from damenet.configs.training import Ablation, RestorerConfig
from damenet.train.models.attention import WindowAttention
from damenet.train.models.edge.shell import ShellLevel, Stem
from damenet.train.models.frequency import FrequencyBranch, SpectralMasks
from damenet.train.models.layers import Resample, zeroed
from damenet.train.models.moe import DecoupledMoE
from damenet.train.models.tensors import MID_GREY, channel_norm, per_channel
from damenet.train.models.tokens import STAGES


class LearnedGate(nn.Module):
    """w in (0, 1) for each channel: the frequency branch's share of the output."""

    def __init__(self, width: int, token_width: int) -> None:
        super().__init__()
        self.logits = zeroed(nn.Linear(token_width, width))

    def forward(self, g: Tensor) -> Tensor:
        return per_channel(self.logits(g).sigmoid())


class CDCB(nn.Module):
    def __init__(
        self, config: RestorerConfig, stage: int, shifted: bool, ablations: Collection[Ablation]
    ) -> None:
        super().__init__()
        width, token_width = config.stage_widths[stage], config.token_width
        self.width = width
        self.modulation = zeroed(nn.Linear(token_width, 2 * width))
        self.spatial = WindowAttention(
            width, config.head_width, config.stage_windows[stage], shifted
        )
        self.frequency = self.gate = None
        if "no_frequency_branch" not in ablations:
            masks = SpectralMasks(width, config.spectrum_terms, config.spectrum == "cosine")
            self.frequency = FrequencyBranch(
                masks, token_width, "no_dc_correction" not in ablations
            )
            self.gate = None if "no_gate" in ablations else LearnedGate(width, token_width)

    def forward(self, x: Tensor, g: Tensor) -> Tensor:
        scale, shift = per_channel(self.modulation(g)).split(self.width, 1)
        x = x * (1 + scale) + shift
        spatial = self.spatial(x)
        if self.frequency is None:
            return spatial
        w = self.gate(g) if self.gate else 0.5
        return spatial + w * (self.frequency(x, g) - spatial)


class Block(nn.Module):
    def __init__(
        self, config: RestorerConfig, stage: int, shifted: bool, ablations: Collection[Ablation]
    ) -> None:
        super().__init__()
        width = config.stage_widths[stage]
        self.cdcb = CDCB(config, stage, shifted, ablations)
        expert_width = max(1, round(width * config.expert_ratio))
        self.moe = DecoupledMoE(width, expert_width, config.token_width, ablations)

    def forward(self, x: Tensor, g: Tensor, mask: Tensor) -> Tensor:
        x = x + self.cdcb(channel_norm(x), g)
        return x + self.moe(channel_norm(x), g, mask)


class Stages(nn.Module):
    """The U: each stage on the way up adds the output of its twin on the way down."""

    def __init__(self, config: RestorerConfig, ablations: Collection[Ablation]) -> None:
        super().__init__()
        widths, scales = config.stage_widths, config.stage_scales
        self.blocks = nn.ModuleList(
            Block(config, stage, index % 2 == 1, ablations)
            for stage in range(STAGES)
            for index in range(config.blocks)
        )
        self.depth = config.blocks
        self.steps = nn.ModuleList(
            Resample(widths[stage], widths[stage + 1], scales[stage + 1] / scales[stage])
            for stage in range(STAGES - 1)
        )

    def forward(self, x: Tensor, stage_vectors: Tensor, mask: Tensor) -> Tensor:
        outputs: list[Tensor] = []
        for stage in range(STAGES):
            if stage > 0:
                x = self.steps[stage - 1](x)
            if stage > STAGES // 2:
                x = x + outputs[STAGES - 1 - stage]
            for index in range(stage * self.depth, (stage + 1) * self.depth):
                x = self.blocks[index](x, stage_vectors[:, stage], mask)
            outputs.append(x)
        return x


class FullSizeStem(nn.Module):
    """The paper's stem, which takes no condition."""

    def __init__(self, inputs: int, width: int, token_width: int) -> None:
        super().__init__()
        self.plain = nn.Conv2d(inputs, width, 3, padding=1)

    def forward(self, x: Tensor, g: Tensor) -> Tensor:
        return self.plain(x)


class Backbone(nn.Module):
    """Predicts the residual (B, 3, H, W).

    With `filtered` it also reads the frame filter's detail, and decides how much of it each place
    gets: the filter is made for the whole frame, and suits some places better than others.
    """

    def __init__(
        self,
        config: RestorerConfig,
        inputs: int,
        ablations: Collection[Ablation],
        filtered: bool = False,
    ) -> None:
        super().__init__()
        body: nn.Module = Stages(config, ablations)
        width = config.stage_widths[0]
        for shell_width in reversed(config.shell_widths):
            body, width = ShellLevel(shell_width, body, width, config.token_width), shell_width
        self.stride = 2 if config.shell_widths else 1
        self.stem = (Stem if config.shell_widths else FullSizeStem)(
            inputs + filtered, width, config.token_width
        )
        self.body = body
        self.output = zeroed(nn.Conv2d(width, 3 * self.stride**2, 3, padding=1))
        self.detail_gate = zeroed(nn.Conv2d(width, 1, 1)) if filtered else None

    def forward(
        self,
        pictures: list[Tensor],
        stage_vectors: Tensor,
        mask: Tensor,
        detail: Tensor | None = None,
    ) -> Tensor:
        x = torch.cat(pictures if detail is None else [*pictures, detail + MID_GREY], 1)
        x = self.stem(
            x.contiguous(memory_format=torch.channels_last) - MID_GREY, stage_vectors[:, 0]
        )
        features = self.body(x, stage_vectors, mask)
        residual = self.output(features) * 0.1
        if self.stride > 1:
            residual = F.pixel_shuffle(residual, self.stride)
        if detail is None or self.detail_gate is None:
            return residual
        share = 2 * (0.25 * self.detail_gate(features)).sigmoid()
        return residual + detail * F.interpolate(share, scale_factor=float(self.stride))
