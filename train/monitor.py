"""Validation, and the curves and pictures that TensorBoard shows."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from accelerate import Accelerator
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from damenet.train.data.material import Material
from damenet.train.models.damenet import DameNet
from damenet.train.stages.objective import Objective

_VALIDATION_BATCHES = 12
_LOG_STEPS = 10


def validation_batches(step: int) -> int:
    """A short stage is validated on less, so that most of its time goes to training."""
    return min(_VALIDATION_BATCHES, 1 + step // 16)


class Monitor:
    """Reports one stage. Only the main process writes or validates."""

    def __init__(
        self, folder: Path, model: DameNet, held_out: Material, accelerator: Accelerator
    ) -> None:
        self.config = model.config.model_copy(update={"seed": 0})
        self.held_out, self.device = held_out, accelerator.device
        self.writer = SummaryWriter(folder) if accelerator.is_main_process else None
        self.smoothed: dict[str, float] = {}
        self.started, self.waited_s, self.samples = time.monotonic(), 0.0, 0

    @contextmanager
    def waiting(self, samples: int) -> Iterator[None]:
        """Times the wait for one step's samples."""
        asked = time.monotonic()
        yield
        self.waited_s += time.monotonic() - asked
        self.samples += samples

    def _pace(self) -> dict[str, float]:
        seconds = max(time.monotonic() - self.started, 1e-9)
        return {"samples_per_second": self.samples / seconds, "waiting": self.waited_s / seconds}

    def pace(self) -> str:
        words = "{samples_per_second:.1f} samples/s, {waiting:.0%} of the time waiting for data"
        return words.format_map(self._pace())

    def record(self, step: int, figures: dict[str, Tensor], rate: float) -> str:
        """Take one step's figures, and return a summary for the progress bar."""
        for name, tensor in figures.items():
            value = tensor.item()
            self.smoothed[name] = 0.95 * self.smoothed.get(name, value) + 0.05 * value
        if self.writer and step % _LOG_STEPS == 0:
            for name, value in (self.smoothed | self._pace() | {"learning_rate": rate}).items():
                self.writer.add_scalar(f"train/{name}", value, step)
        return f"{_summary(dict(list(self.smoothed.items())[:2]))}, {self.pace()}"

    @torch.no_grad()
    def validate(self, step: int, objective: Objective) -> None:
        if self.writer is None:
            return
        batches = objective.batches(self.config, self.held_out, objective.settings.batch, 0)
        outcomes = [
            objective({name: value.to(self.device) for name, value in batch.items()})
            for batch in batches.loaded(range(validation_batches(step)))
        ]
        means = {
            name: sum(outcome.figures[name].item() for outcome in outcomes) / len(outcomes)
            for name in outcomes[0].figures
        }
        for name, value in means.items():
            self.writer.add_scalar(f"validation/{name}", value, step)
        if outcomes[0].picture is not None:
            rows_rgb = torch.cat(list(outcomes[0].picture.flip(1)), 1)
            self.writer.add_image("degraded, restored, clean", rows_rgb, step)
        self.writer.flush()
        tqdm.write(f"{objective.title()} step {step}, validation: {_summary(means)}")

    def close(self) -> None:
        if self.writer:
            self.writer.close()


def _summary(figures: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.3f}" for name, value in figures.items())
