"""CLIP through open_clip: the paper's image encoder and prompt encoder."""

import logging
from pathlib import Path
from typing import Any

import open_clip
import torch
from torch import Tensor, nn

from damenet.configs.training import PerceiverConfig
from damenet.core.settings import parse_json
from damenet.errors import DamenetError
from damenet.train.models.layers import zeroed

log = logging.getLogger(__name__)

_CONFIG_NAME = "open_clip_config.json"


class _Fuse(nn.Module):
    """Starts as the mean of the two views' embeddings, so it starts in the prompts' space."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.change = zeroed(nn.Linear(2 * width, width))

    def forward(self, features: Tensor) -> Tensor:
        whole, crops = features.chunk(2, -1)
        return (whole + crops) / 2 + self.change(features)


class ClipEncoder(nn.Module):
    """Light and weather from the whole frame, and grain, blur and blocks from native-size crops."""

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
        no_text = {"text_cfg": {"vocab_size": 1, "layers": 1, "width": 8, "heads": 1}}
        self.visual = open_clip.CLIP(**layout | no_text).visual
        self.fuse = _Fuse(config.embedding_width) if config.clip_sees_whole else None
        for name, values in (
            ("mean", open_clip.OPENAI_DATASET_MEAN),
            ("std", open_clip.OPENAI_DATASET_STD),
        ):
            self.register_buffer(name, torch.tensor(values).view(1, 3, 1, 1), persistent=False)

    def forward(self, crops: Tensor, thumbnail: Tensor) -> Tensor:
        return (
            self.fuse(self.features(crops, thumbnail)) if self.fuse else self._each(crops).mean(1)
        )

    def features(self, crops: Tensor, thumbnail: Tensor) -> Tensor:
        """(B, 2d): the thumbnail's embedding, then the mean of the crops'."""
        each = self._each(torch.cat([thumbnail[:, None], crops], 1))
        return torch.cat([each[:, 0], each[:, 1:].mean(1)], 1)

    def _each(self, views: Tensor) -> Tensor:
        rgb = views.flatten(0, 1)[:, [2, 1, 0]]
        return self.visual((rgb - self.mean) / self.std).view(*views.shape[:2], -1)


def load_clip(config: PerceiverConfig) -> Any:
    """Both CLIP towers with the configured weights, or an error: never random ones by accident."""
    source = config.clip_weights
    if source == "random":
        log.warning("CLIP starts from random weights, as perceiver.clip_weights asks")
        return open_clip.CLIP(**open_clip.get_model_config(config.clip_model))
    if hub := open_clip.get_pretrained_cfg(config.clip_model, source).get("hf_hub"):
        source = f"hf-hub:{hub.rstrip('/')}"
    _require_activation(config, source)
    try:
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


def _require_activation(config: PerceiverConfig, source: str) -> None:
    """Weights load under the wrong activation too, and then give poorer features in silence."""
    listed = (open_clip.get_pretrained_cfg(*entry) for entry in open_clip.list_pretrained())
    hubs = {f"hf-hub:{each['hf_hub'].rstrip('/')}": each for each in listed}
    described = (Path(source) if Path(source).is_dir() else Path(source).parent) / _CONFIG_NAME
    if source in hubs:
        trained = hubs[source]
    elif described.is_file() and Path(source).exists():
        trained = parse_json(described.read_bytes(), str(described)).get("model_cfg", {})
    else:
        return
    is_quick = trained.get("quick_gelu", False)
    if is_quick != (open_clip.get_model_config(config.clip_model) or {}).get("quick_gelu", False):
        name = config.clip_model.removesuffix("-quickgelu") + "-quickgelu" * is_quick
        raise DamenetError(
            f"the CLIP weights {config.clip_weights!r} and {config.clip_model} differ in their use "
            f"of QuickGELU: set perceiver.clip_model={name}"
        )


def _weights_file(source: str) -> Path:
    name = "open_clip_model.safetensors"
    if source.startswith("hf-hub:"):
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(source.removeprefix("hf-hub:"), name))
    path = Path(source) / name if Path(source).is_dir() else Path(source)
    if path.suffix != ".safetensors" or not path.is_file():
        raise FileNotFoundError(f"{path} is not a safetensors file")
    return path
