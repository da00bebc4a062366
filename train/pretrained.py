"""Start a new model: encode the prompts, and load CLIP where the profile uses it."""

import torch
from torch import Tensor

from damenet.configs.training import TrainConfig
from damenet.errors import DamenetError
from damenet.mdur.tasks import MIXES, task_prompt
from damenet.train.models.damenet import DameNet


def new_model(config: TrainConfig) -> DameNet:
    texts = [task_prompt(mix) for mix in MIXES]
    if config.perceiver.encoder == "clip":
        from damenet.train.models.clip import encode_prompts, load_clip

        clip = load_clip(config.perceiver)
        prompts = encode_prompts(clip, texts)
        model = DameNet(config, prompts.shape[1])
        model.perceiver.encoder.get_submodule("visual").load_state_dict(clip.visual.state_dict())
    else:
        prompts = _sentence_embeddings(config.perceiver.prompt_encoder, texts)
        model = DameNet(config, prompts.shape[1])
    model.prompts.copy_(prompts)
    return model


def _sentence_embeddings(name: str, texts: list[str]) -> Tensor:
    from transformers import AutoModel, AutoTokenizer

    try:
        tokens = AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt")
        encoder = AutoModel.from_pretrained(name, use_safetensors=True).eval()
    except (OSError, ValueError) as error:
        raise DamenetError(
            f"cannot load the prompt encoder {name!r} ({str(error).splitlines()[0]}); set "
            "perceiver.prompt_encoder to a local folder, or pass --init shipped"
        ) from error
    with torch.no_grad():
        states = encoder(**tokens).last_hidden_state
    counted = tokens["attention_mask"][..., None]
    return (states * counted).sum(1) / counted.sum(1)
