"""A whole training run: stage I, then stage II, starting anew or where it stopped."""

import logging
from contextlib import closing
from pathlib import Path

import yaml
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.utils import set_seed

from damenet.configs.training import TrainConfig
from damenet.errors import DamenetError
from damenet.train.checkpoint import CHECKPOINT_NAME, Checkpoint, load_checkpoint
from damenet.train.data import Material
from damenet.train.models.damenet import DameNet
from damenet.train.monitor import Monitor
from damenet.train.objectives import PerceiverObjective, RestorerObjective
from damenet.train.pretrained import new_model
from damenet.train.stage import Stage
from damenet.train.state import STATE_NAME, RunState

log = logging.getLogger(__name__)
_OBJECTIVES = (PerceiverObjective, RestorerObjective)


def train(
    config: TrainConfig, material: Material, held_out: Material, run: Path, init: Path | None = None
) -> Checkpoint:
    """Train into the folder `run`, or resume it. `init` is a checkpoint to start from."""
    # Some ablations leave a parameter without a gradient.
    unused = DistributedDataParallelKwargs(find_unused_parameters=bool(config.ablations))
    accelerator = Accelerator(mixed_precision=config.mixed_precision, kwargs_handlers=[unused])
    set_seed(config.seed)
    state = _starting_state(config, run, init)
    accelerator.wait_for_everyone()  # all have read the folder before one writes to it
    if state.stage == len(_OBJECTIVES):
        log.info("%s has finished; to train it further, give it as --init for a new run", run)
    elif accelerator.is_main_process:
        run.mkdir(parents=True, exist_ok=True)
        resolved = yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False)
        (run / "config.yaml").write_text(resolved, encoding="utf-8")
    for kind in _OBJECTIVES[state.stage :]:
        model = state.checkpoint.model
        wanted = kind(model).settings.steps > 0
        if wanted and kind is PerceiverObjective and not material.photos:
            log.info("pairs train only the restorer: the perceiver stays as it is")
        elif wanted:
            curves = run / "tensorboard" / kind.name
            with closing(Monitor(curves, model, held_out, accelerator)) as monitor:
                Stage(kind, state, material, accelerator).run(run, monitor)
            accelerator.free_memory()
        state = RunState(state.checkpoint, state.stage + 1)
        if accelerator.is_main_process:
            state.save(run)
    accelerator.wait_for_everyone()
    return state.checkpoint


def _starting_state(config: TrainConfig, run: Path, init: Path | None) -> RunState:
    if (run / STATE_NAME).exists():
        state = RunState.load(run)
        saved = state.checkpoint.model.config
        if state.step and any(
            getattr(saved, stage).optimizer != getattr(config, stage).optimizer
            for stage in ("stage1", "stage2")
        ):
            raise DamenetError(f"{run} cannot resume with another optimizer: choose a new --output")
        state.checkpoint = _reconfigured(state.checkpoint, config, run)
        log.info("resuming %s", run)
        return state
    if (run / CHECKPOINT_NAME).exists():
        raise DamenetError(f"{run} holds a checkpoint but no {STATE_NAME}: choose a new --output")
    if init is not None:
        return RunState(_reconfigured(load_checkpoint(init), config, init))
    return RunState(Checkpoint(new_model(config)))


def _reconfigured(checkpoint: Checkpoint, config: TrainConfig, origin: Path) -> Checkpoint:
    """The same weights under a config that may change the training, but not the networks."""
    saved = checkpoint.model.config
    changed = [
        f"{part}.{key}"
        for part in ("perceiver", "restorer")
        for key, value in getattr(config, part)
        if value != getattr(getattr(saved, part), key)
        and key not in ("clip_weights", "prompt_encoder")
    ]
    if set(config.ablations) != set(saved.ablations):
        changed.append("ablations")
    if changed:
        raise DamenetError(f"{origin} was trained with other values of {', '.join(changed)}")
    model = DameNet(config, checkpoint.model.prompts.shape[1])
    model.load_state_dict(checkpoint.model.state_dict())
    return Checkpoint(model, checkpoint.history)
