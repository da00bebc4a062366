"""The training loop of one stage, on one process or many."""

import copy
import logging
import math
import sys
import time
from collections import defaultdict
from pathlib import Path

import torch
from accelerate import Accelerator
from torch import Tensor, nn
from tqdm import tqdm

from damenet.bundle.manifest import TrainingRecord
from damenet.errors import DamenetError
from damenet.train.data.batches import Batch
from damenet.train.data.loading import worker_count
from damenet.train.data.material import Material
from damenet.train.monitor import Monitor, validation_batches
from damenet.train.optimizer import learning_rate, make_optimizer
from damenet.train.stages.objective import Objective
from damenet.train.state import RunState, section

log = logging.getLogger(__name__)

_LOGGED_EVERY_S = 30  # a log file keeps every state of the progress bar


class Stage:
    """Trains a working copy of the model, and keeps its moving average in `state.checkpoint`."""

    def __init__(
        self, kind: type[Objective], state: RunState, material: Material, accelerator: Accelerator
    ) -> None:
        self.state, self.material, self.accelerator = state, material, accelerator
        self.started = time.monotonic() - state.seconds
        model = state.checkpoint.model.to(accelerator.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.config = model.requires_grad_(True).config
        self.averaged = kind(model).eval()
        self.working = kind(copy.deepcopy(model)).train()
        for layer in self.working.modules():
            if isinstance(layer, nn.BatchNorm2d) and self.config.hold_statistics:
                layer.eval()
        self.settings = self.working.settings
        optimizer = make_optimizer(self.working, self.settings)
        if state.working:
            self._restore(optimizer)
        self.objective, self.optimizer = accelerator.prepare(self.working, optimizer)
        self.earlier = state.checkpoint.history[: -1 if state.step else None]

    def run(self, folder: Path, monitor: Monitor, seconds_left: float = math.inf) -> None:
        """The schedule shrinks, if it must, for the stage to end within `seconds_left`."""
        state, accelerator, settings = self.state, self.accelerator, self.settings
        limit_s = state.seconds + self._shared(seconds_left)
        limit_s = min(limit_s, 60 * (settings.minutes or math.inf))
        batches = self.working.batches(
            self.config, self.material, settings.batch, accelerator.process_index
        ).loaded(
            range(state.step, settings.steps),
            worker_count(self.config.data.workers),
            accelerator.device.type == "cuda",
        )
        title, is_main = self.working.title(), accelerator.is_main_process
        saved_s, progress = state.seconds, self._progress(limit_s)
        every_s = 1 if sys.stderr.isatty() else _LOGGED_EVERY_S
        with tqdm(
            desc=title,
            total=settings.steps,
            initial=state.step,
            disable=not is_main,
            mininterval=every_s,
            maxinterval=2 * every_s,
        ) as bar:
            while progress < 1:
                with monitor.waiting(settings.batch * accelerator.num_processes):
                    batch = next(batches)
                rate = learning_rate(settings, state.step, progress)
                figures = self._step(batch, rate)
                state.step += 1
                state.seconds = self._shared(time.monotonic() - self.started)
                progress = self._progress(limit_s)
                bar.set_postfix_str(monitor.record(state.step, figures, rate), refresh=False)
                bar.total = round(state.step / min(progress, 1))
                bar.update()
                if state.step % self.config.validate_steps == 0 and progress < 1:
                    monitor.validate(state.step, self.averaged)
                if state.seconds - saved_s >= 60 * self.config.save_minutes:
                    saved_s = state.seconds
                    self._save(folder)
        del batches  # ends its workers
        if is_main:
            log.info("%s: %d steps; %s", title, state.step, monitor.pace())
        monitor.validate(state.step, self.averaged)
        self._note_history()

    def _progress(self, limit_s: float) -> float:
        """From 0 to 1. It leaves time for the closing validation, and for one step always."""
        step = self.state.step
        if not step:
            return 0.0
        needed_s = self.state.seconds * (1 + (validation_batches(step) + 1) / step)
        return max(step / self.settings.steps, needed_s / max(limit_s, 1e-9))

    def _shared(self, seconds: float) -> float:
        """One clock for all processes, so that they take the same rate and stop together."""
        clock = torch.tensor(seconds, device=self.accelerator.device)
        return float(self.accelerator.reduce(clock, "mean"))

    def _step(self, batch: Batch, rate: float) -> dict[str, Tensor]:
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        device = self.accelerator.device
        loss, figures, _ = self.objective(
            {k: v.to(device, non_blocking=True) for k, v in batch.items()}
        )
        self.accelerator.backward(loss)
        norm = self.accelerator.clip_grad_norm_(self.working.parameters(), 1.0)
        # In FP16 an overflow is routine: the scaler skips the step and lowers its scale.
        scaler = self.accelerator.scaler
        if not norm.isfinite() and (scaler is None or scaler.get_scale() < 1):
            raise DamenetError(
                f"the {self.working.title()} diverged at step {self.state.step}: lower its "
                "learning_rate and resume, or if it diverges again, start a new --output"
            )
        self.optimizer.step()
        self.optimizer.zero_grad()
        if norm.isfinite():
            self._average()
        return {"loss": loss, **figures}

    @torch.no_grad()
    def _average(self) -> None:
        step = self.state.step
        keep = min(self.settings.average, step / (step + 9))
        for average, weight in zip(
            self.averaged.parameters(), self.working.parameters(), strict=True
        ):
            average.lerp_(weight, 1 - keep)
        for name, buffer in self.working.named_buffers():
            if "running_" in name:  # batch norm's statistics, which differ between processes
                shared = self.accelerator.reduce(buffer, "mean")
                self.averaged.get_buffer(name).lerp_(shared, 1 - keep)

    def _note_history(self) -> None:
        record = TrainingRecord(
            network=self.working.name,
            part=self.working.part,
            tasks=self.config.data.tasks,
            steps=self.state.step,
            minutes=round(self.state.seconds / 60, 1),
            photos=len(self.material.photos),
            pairs=len(self.material.pairs),
            unpaired=sum(map(len, self.material.unpaired.values())),
        )
        self.state.checkpoint.history = (*self.earlier, record)

    def _save(self, folder: Path) -> None:
        self._note_history()
        working = {f"weights/{name}": value for name, value in self.working.state_dict().items()}
        for index, entries in self.optimizer.state_dict()["state"].items():
            working |= {f"optimizer/{index}/{name}": value for name, value in entries.items()}
        self.state.working = working
        if self.accelerator.is_main_process:
            self.state.save(folder)

    def _restore(self, optimizer: torch.optim.Optimizer) -> None:
        self.working.load_state_dict(section(self.state.working, "weights"))
        entries: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key, value in section(self.state.working, "optimizer").items():
            index, name = key.split("/")
            entries[int(index)][name] = value
        optimizer.load_state_dict(optimizer.state_dict() | {"state": entries})
