"""The training loop of one stage, on one process or many."""

import copy
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import torch
from accelerate import Accelerator
from torch import Tensor
from torch.utils.data import DataLoader
from tqdm import tqdm

from damenet.bundle.manifest import TrainingRecord
from damenet.errors import DamenetError
from damenet.train.data.batches import Batch
from damenet.train.data.material import Material
from damenet.train.models.damenet import DameNet
from damenet.train.monitor import Monitor
from damenet.train.optimizer import learning_rate, make_optimizer
from damenet.train.stages.objective import Objective
from damenet.train.state import RunState, section


class Stage:
    """Trains a working copy of the model, and keeps its moving average in `state.checkpoint`."""

    def __init__(
        self,
        kind: Callable[[DameNet], Objective],
        state: RunState,
        material: Material,
        accelerator: Accelerator,
    ) -> None:
        self.state, self.material, self.accelerator = state, material, accelerator
        model = state.checkpoint.model.to(accelerator.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.config = model.requires_grad_(True).config
        self.averaged = kind(model).eval()
        self.working = kind(copy.deepcopy(model)).train()
        self.settings = self.working.settings
        optimizer = make_optimizer(self.working, self.settings)
        if state.working:
            self._restore(optimizer)
        self.objective, self.optimizer = accelerator.prepare(self.working, optimizer)
        self.earlier = state.checkpoint.history[: -1 if state.step else None]

    def run(self, folder: Path, monitor: Monitor) -> None:
        state, main = self.state, self.accelerator.is_main_process
        bar = tqdm(
            desc=self.working.title(),
            total=self.settings.steps,
            initial=state.step,
            disable=not main,
            mininterval=1,
        )
        started = time.monotonic() - state.seconds
        saved_s = state.seconds
        with bar:
            for batch in self._batches():
                if self._progress() >= 1:
                    break
                rate = learning_rate(self.settings, state.step, self._progress())
                figures = self._step(batch, rate)
                state.step += 1
                state.seconds = self._shared(time.monotonic() - started)
                bar.set_postfix_str(monitor.record(state.step, figures, rate), refresh=False)
                bar.update()
                if state.step % self.config.validate_steps == 0:
                    monitor.validate(state.step, self.averaged)
                if state.seconds - saved_s >= 60 * self.config.save_minutes:
                    saved_s = state.seconds
                    self._save(folder)
        if state.step % self.config.validate_steps:
            monitor.validate(state.step, self.averaged)
        self._note_history()

    def _batches(self) -> Iterator[Batch]:
        process = self.accelerator.process_index
        loader = DataLoader(
            self.working.batches(self.config, self.material, self.settings.batch, process),
            batch_size=None,
            sampler=range(self.state.step, self.settings.steps),
            num_workers=self.config.data.workers,
            worker_init_fn=_one_thread,
            pin_memory=self.accelerator.device.type == "cuda",
        )
        try:
            yield from loader
        except DamenetError as error:  # a worker's error arrives with its traceback as the message
            raise DamenetError(str(error).rpartition("DamenetError: ")[2].strip()) from error

    def _progress(self) -> float:
        minutes = self.settings.minutes
        by_time = self.state.seconds / 60 / minutes if minutes else 0.0
        return max(self.state.step / self.settings.steps, by_time)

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


def _one_thread(worker: int) -> None:
    cv2.setNumThreads(0)
