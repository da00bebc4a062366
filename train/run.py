"""A whole training run: stage I, the stages of single parts, then stage II."""

import logging
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path

import filelock
import torch
import yaml
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.utils import set_seed

from damenet.configs.training import TrainConfig
from damenet.errors import DamenetError
from damenet.train.checkpoint import Checkpoint
from damenet.train.data.material import Material
from damenet.train.models.damenet import DameNet
from damenet.train.monitor import Monitor
from damenet.train.stages.loop import Stage
from damenet.train.stages.objective import Objective
from damenet.train.stages.order import OBJECTIVES, stage_names
from damenet.train.stages.restorer import RestorerObjective
from damenet.train.start import starting_state
from damenet.train.state import FINISHED, RunState

log = logging.getLogger(__name__)


def train(
    config: TrainConfig, material: Material, held_out: Material, run: Path, init: Path | None = None
) -> Checkpoint:
    """Train into the folder `run`, or resume it. `init` is a checkpoint to start from."""
    accelerator = _accelerator(config)
    set_seed(config.seed)
    state = starting_state(config, run, init)
    config = state.checkpoint.model.config
    names = stage_names(config)
    accelerator.wait_for_everyone()  # all have read the folder before one writes to it
    if state.stage == FINISHED:
        log.info("it had finished already: to train it further, give it as --init to a new run")
        return state.checkpoint
    model, left = state.checkpoint.model, names[names.index(state.stage) :]
    wanted = [OBJECTIVES[name] for name in left if getattr(config, name).steps]
    to_run = [kind for kind in wanted if material.photos or kind is RestorerObjective]
    _check_held_parts(model, to_run)
    with _claimed(run, config) if accelerator.is_main_process else nullcontext():
        for name, following in zip(left, [*left[1:], FINISHED], strict=True):
            kind = OBJECTIVES[name]
            if kind in wanted and kind not in to_run:
                log.info("pairs train only the restorer: the %s stays as it is", kind.title())
            elif kind in to_run:
                curves = run / "tensorboard" / kind.title()
                with closing(Monitor(curves, model, held_out, accelerator)) as monitor:
                    Stage(kind, state, material, accelerator).run(run, monitor)
                accelerator.free_memory()
            state = RunState(state.checkpoint, following)
            if accelerator.is_main_process:
                state.save(run)
    accelerator.wait_for_everyone()
    return state.checkpoint


def _check_held_parts(model: DameNet, to_run: list[type[Objective]]) -> None:
    """A part whose last layer is still zero does nothing, and held, it would never learn to."""
    if not (model.config.stage2.hold_base and RestorerObjective in to_run):
        return
    last_layers = {"tone": "tone.overall.weight", "filter": "filter.response.weight"}
    weights = model.restorer.state_dict()
    for part, name in last_layers.items():
        if name in weights and not weights[name].any() and all(k.part != part for k in to_run):
            raise DamenetError(
                f"the restorer's {part} is untrained, stage2.hold_base holds it, and no "
                f"{part}_stage will run (it needs steps, clean photos and its part switched on): "
                "give it those, or set stage2.hold_base=false"
            )


def _accelerator(config: TrainConfig) -> Accelerator:
    # Some ablations leave a parameter without a gradient.
    unused = DistributedDataParallelKwargs(find_unused_parameters=bool(config.ablations))
    # Unless told that they are on CPUs, torchrun's processes would each train alone.
    cpus = int(os.environ.get("WORLD_SIZE", "1")) > 1 and not torch.cuda.is_available()
    return Accelerator(cpu=cpus, mixed_precision=config.mixed_precision, kwargs_handlers=[unused])


@contextmanager
def _claimed(run: Path, config: TrainConfig) -> Iterator[None]:
    """Keep a second command out of the folder, and record the config in it."""
    run.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(run / ".lock").acquire(timeout=0)
    except filelock.Timeout as error:
        raise DamenetError(f"another process is training in {run}") from error
    with lock:
        resolved = yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False)
        (run / "config.yaml").write_text(resolved, encoding="utf-8")
        yield
