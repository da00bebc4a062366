"""CLIP through open_clip: the paper's image encoder and prompt encoder."""

import logging
from pathlib import Path
from typing import Any

import open_clip
import torch
from torch import Tensor, nn

from damenet.configs.training import PerceiverConfig
from damenet.errors import DamenetError

log = logging.getLogger(__name__)


class ClipEncoder(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, config: PerceiverConfig) -> None:
        """The architecture alone. `load_clip` has the weights that training starts from."""
        super().__init__()
        layout = open_clip.get_model_config(config.clip_model)
        if layout is None:
            raise DamenetError(f"perceiver.clip_model: open_clip has no {config.clip_model!r}")
        needed = layout["embed_dim"], layout["vision_cfg"]["image_size"]
        if (config.embedding_width, config.crop_size) != needed:
            raise DamenetError(
                f"{config.clip_model} needs perceiver.embedding_width {needed[0]} "
                f"and perceiver.crop_size {needed[1]}"
            )
        self.visual = open_clip.CLIP(**layout).visual
        for name, values in (
            ("mean", open_clip.OPENAI_DATASET_MEAN),
            ("std", open_clip.OPENAI_DATASET_STD),
        ):
            self.register_buffer(name, torch.tensor(values).view(1, 3, 1, 1), persistent=False)

    def forward(self, crops: Tensor, thumbnail: Tensor) -> Tensor:
        rgb = crops.flatten(0, 1)[:, [2, 1, 0]]
        each = self.visual((rgb - self.mean) / self.std)
        return each.view(crops.shape[0], crops.shape[1], -1).mean(1)


def load_clip(config: PerceiverConfig) -> Any:
    """Both CLIP towers with the configured weights, or an error: never random ones by accident."""
    source = config.clip_weights
    if source == "random":
        log.warning("CLIP starts from random weights, as perceiver.clip_weights asks")
        return open_clip.CLIP(**open_clip.get_model_config(config.clip_model))
    try:
        if source in open_clip.list_pretrained_tags_by_model(config.clip_model):
            hub = open_clip.get_pretrained_cfg(config.clip_model, source)["hf_hub"]
            source = f"hf-hub:{hub.rstrip('/')}"
        return open_clip.create_model(
            config.clip_model, str(_weights_file(source)), require_pretrained=True
        )
    except Exception as error:  # the hub client, safetensors and torch each raise their own kinds
        reason = str(error).strip().splitlines()[0]
        raise DamenetError(
            f"cannot load CLIP weights {config.clip_weights!r} ({reason}); set "
            "perceiver.clip_weights to a hub name or a folder with open_clip_model.safetensors"
        ) from error


def encode_prompts(clip: Any, prompts: list[str]) -> Tensor:
    with torch.no_grad():
        return clip.eval().encode_text(open_clip.tokenize(prompts))


def _weights_file(source: str) -> Path:
    name = "open_clip_model.safetensors"
    if source.startswith("hf-hub:"):
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(source.removeprefix("hf-hub:"), name))
    path = Path(source) / name if Path(source).is_dir() else Path(source)
    if path.suffix != ".safetensors" or not path.is_file():
        raise FileNotFoundError(f"{path} is not a safetensors file")
    return path
