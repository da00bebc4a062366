"""Where a run starts: from its own saved state, from another checkpoint, or anew."""

import logging
from pathlib import Path

import torch.nn.functional as F
from torch import Tensor

from damenet.configs.training import PARTS, TrainConfig
from damenet.errors import DamenetError
from damenet.train.checkpoint import Checkpoint, load_checkpoint
from damenet.train.folder import CHECKPOINT_NAME, CONFIG_NAME, STATE_NAME
from damenet.train.models.damenet import DameNet
from damenet.train.pretrained import new_model
from damenet.train.state import RunState

log = logging.getLogger(__name__)

_FREE_ON_RESUME = {
    "steps",
    "minutes",
    "time_shares",
    "learning_rate",
    "workers",
    "save_minutes",
    "validate_steps",
    "mixed_precision",
}
_ONLY_AT_CREATION = {"perceiver.clip_weights", "perceiver.prompt_encoder"}
_WEIGHTS_OF = {
    "perceiver.watcher": "perceiver.watcher.",
    "perceiver.gauge": "perceiver.gauge.",
    "restorer.curve": "restorer.tone.",
    "restorer.frame_filter": "restorer.filter.",
    "restorer.video": "video.",
    "video.attention": "video.block.",
    "video.smoothing": "video.",
}
_STEM = "restorer.backbone.stem.plain.weight"
_TRAINING_ABLATIONS = {"no_frequency_loss", "no_guided_filter_loss", "no_mask_overload"}


def starting_state(config: TrainConfig, run: Path, init: Path | None) -> RunState:
    if (run / STATE_NAME).exists():
        log.info("resuming %s%s", run, ", so --init is not read" if init else "")
        return _resumed(config, run)
    if (run / CHECKPOINT_NAME).exists():
        raise DamenetError(f"{run} holds a checkpoint but no {STATE_NAME}: choose a new --output")
    if init is not None:
        return RunState(_inherited(config, init))
    if config.needs_init:
        raise DamenetError(
            "this config continues a trained model: pass --init shipped or --init RUN"
        )
    return RunState(Checkpoint(new_model(config.settled())))


def _resumed(config: TrainConfig, run: Path) -> RunState:
    state = RunState.load(run)
    saved = state.checkpoint.model
    config = config.settled(saved.config)
    changed = [
        key
        for key in _changes(saved.config.settled(), config)
        if _FREE_ON_RESUME.isdisjoint(key.split("."))
    ]
    if changed:
        raise DamenetError(
            f"{run} was started with other values of {', '.join(changed)}: resume it with "
            f"--config {run / CONFIG_NAME}, or choose a new --output"
        )
    saved.config = config
    return state


def _inherited(config: TrainConfig, init: Path) -> Checkpoint:
    """The checkpoint's perceiver, and its restorer too if the config describes the same one."""
    source = load_checkpoint(init)
    saved = source.model.config
    changed = [key for key in _changes(saved, config) if key not in (*_ONLY_AT_CREATION, *PARTS)]
    if perceiver := [key for key in changed if key.startswith("perceiver.")]:
        raise DamenetError(
            f"{init} was trained with other values of {', '.join(perceiver)}: "
            "use its own --config, or leave out --init"
        )
    shaping = ("restorer.", "video.") if saved.restorer.video else "restorer."
    restorer = [key for key in changed if key.startswith(shaping)]
    restorer += sorted((set(saved.ablations) ^ set(config.ablations)) - _TRAINING_ABLATIONS)
    if restorer:
        config = config.model_copy(
            update={"inherit": tuple(p for p in config.inherit if p.startswith("perceiver."))}
        )
    model = DameNet(config.settled(saved), source.model.prompts.shape[1])
    weights, history = source.model.state_dict(), source.history
    if restorer:
        log.warning(
            "only the perceiver comes from %s: the restorer differs in %s, and starts anew",
            init,
            ", ".join(restorer),
        )
        weights = {k: v for k, v in weights.items() if not k.startswith(("restorer.", "video."))}
        history = tuple(record for record in history if record.network == "perceiver")
    model.load_state_dict(weights if restorer else _regrown(source.model, model), not restorer)
    return Checkpoint(model, history)


def _regrown(old: DameNet, new: DameNet) -> dict[str, Tensor]:
    """The old weights for the new model, in which a part that was switched starts anew."""
    weights, inherited = new.state_dict(), old.state_dict()
    switched = [part for part in PARTS if old.config.part(part) != new.config.part(part)]
    if (
        "restorer.curve" in switched
        and old.config.restorer.haze_map
        and new.config.restorer.has_table
    ):
        switched.remove("restorer.curve")  # both judge the light with one network
        inherited.pop("restorer.tone.bounds", None)
    anew = tuple(_WEIGHTS_OF[part] for part in switched)
    for prefix in anew:
        if any(name.startswith(prefix) for name in weights):
            log.warning("the %s starts anew", "'s ".join(prefix.strip(".").split(".")))
    # The frame filter's detail is the stem's last input.
    more = weights[_STEM].shape[1] - inherited[_STEM].shape[1]
    inherited[_STEM] = F.pad(inherited[_STEM], (0, 0, 0, 0, 0, more))
    return weights | {k: v for k, v in inherited.items() if k in weights and not k.startswith(anew)}


def _changes(old: TrainConfig, new: TrainConfig) -> list[str]:
    before, changed = old.model_dump(), []
    for name, value in new.model_dump().items():
        if isinstance(value, dict) and before[name]:
            changed += [f"{name}.{key}" for key in value if value[key] != before[name][key]]
        elif value != before[name]:
            changed.append(name)
    return changed
