"""Validation, and the curves and pictures that TensorBoard shows."""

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


class Monitor:
    """Reports one stage. Only the main process writes or validates."""

    def __init__(
        self, folder: Path, model: DameNet, held_out: Material, accelerator: Accelerator
    ) -> None:
        self.config = model.config.model_copy(update={"seed": 0})
        self.held_out, self.device = held_out, accelerator.device
        self.writer = SummaryWriter(folder) if accelerator.is_main_process else None
        self.smoothed: dict[str, float] = {}

    def record(self, step: int, figures: dict[str, Tensor], rate: float) -> str:
        """Take one step's figures, and return a summary for the progress bar."""
        for name, tensor in figures.items():
            value = tensor.item()
            self.smoothed[name] = 0.95 * self.smoothed.get(name, value) + 0.05 * value
        if self.writer and step % _LOG_STEPS == 0:
            for name, value in (self.smoothed | {"learning_rate": rate}).items():
                self.writer.add_scalar(f"train/{name}", value, step)
        return _summary(dict(list(self.smoothed.items())[:2]))

    @torch.no_grad()
    def validate(self, step: int, objective: Objective) -> None:
        if self.writer is None:
            return
        batches = objective.batches(self.config, self.held_out, objective.settings.batch, 0)
        outcomes = [
            objective({name: value.to(self.device) for name, value in batches[index].items()})
            for index in range(min(_VALIDATION_BATCHES, step))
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
