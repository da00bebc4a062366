"""A whole training run: stage I, the stages of single parts, then stage II."""

import logging
import math
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

import filelock
import torch
import yaml
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.utils import set_seed

from damenet.configs.training import TrainConfig
from damenet.errors import DamenetError
from damenet.train.checkpoint import Checkpoint, checkpoint_path
from damenet.train.data.loading import own_cores, worker_count
from damenet.train.data.material import Material
from damenet.train.folder import CONFIG_NAME, START_NAME, STATE_NAME
from damenet.train.models.damenet import DameNet
from damenet.train.monitor import Monitor
from damenet.train.stages.loop import Stage
from damenet.train.stages.objective import Objective
from damenet.train.stages.order import objective_of, stage_names
from damenet.train.stages.restorer import RestorerObjective
from damenet.train.start import starting_state
from damenet.train.state import FINISHED, RunState

log = logging.getLogger(__name__)


def train(
    config: TrainConfig,
    material: Material,
    held_out: Material,
    run: Path,
    init: Path | None = None,
    deadline: float = math.inf,
) -> Checkpoint:
    """Train into the folder `run`, or resume it. `init` is a checkpoint to start from.

    The stages end by `deadline`, on `time.monotonic`, less what the run took before it resumed.
    """
    accelerator = _accelerator(config)
    set_seed(config.seed)
    state = starting_state(config, run, init)
    config = state.checkpoint.model.config
    names = stage_names(config)
    accelerator.wait_for_everyone()  # all have read the folder before one writes to it
    if state.stage == FINISHED:
        log.info("it had finished already: to train it further, give it as --init to a new run")
        return state.checkpoint
    held_out = replace(held_out, photos=held_out.photos or material.photos)
    deadline -= state.earlier_seconds + state.seconds
    left = [name for name in names[names.index(state.stage) :] if getattr(config, name).steps]
    if not material.photos and set(left) - {"stage2"}:
        log.info("pairs train only the photo restorer: the other parts stay as they are")
        left = [name for name in left if name == "stage2"]
    _check_held_parts(state.checkpoint.model, [objective_of(name, config) for name in left])
    with _claimed(run, config) if accelerator.is_main_process else nullcontext():
        if accelerator.is_main_process and init and not (run / STATE_NAME).exists():
            shutil.copyfile(checkpoint_path(init), run / START_NAME)
        for index, name in enumerate([*left, FINISHED]):
            if name != state.stage:
                state = RunState(
                    state.checkpoint, name, 0, 0, state.earlier_seconds + state.seconds
                )
                if accelerator.is_main_process:
                    state.save(run)
            if name != FINISHED:
                shares = [getattr(config.time_shares, each) for each in left[index:]]
                seconds = (deadline - time.monotonic()) * shares[0] / sum(shares)
                kind, model = objective_of(name, config), state.checkpoint.model
                curves = run / "tensorboard" / kind.title()
                with closing(Monitor(curves, model, held_out, accelerator)) as monitor:
                    Stage(kind, state, material, accelerator).run(run, monitor, seconds)
                if accelerator.device.type != "cpu":
                    accelerator.free_memory()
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
    if "OMP_NUM_THREADS" not in os.environ:  # threads that spin would starve the loaders
        torch.set_num_threads(max(1, own_cores() - worker_count(config.data.workers)))
    # The watcher has no gradient in stage I, nor have the parts that an ablation passes by.
    unused = DistributedDataParallelKwargs(find_unused_parameters=True)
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
        (run / CONFIG_NAME).write_text(resolved, encoding="utf-8")
        yield
