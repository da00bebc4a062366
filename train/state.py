"""A run's folder: the checkpoint for use, and the state from which training resumes."""

from dataclasses import dataclass, field
from pathlib import Path

from torch import Tensor

from damenet.train.checkpoint import Checkpoint, read_tensors, write_tensors
from damenet.train.folder import CHECKPOINT_NAME, STATE_NAME
from damenet.train.stages.order import stage_names

FINISHED = "finished"


@dataclass
class RunState:
    checkpoint: Checkpoint
    """The averaged weights so far."""
    stage: str = "stage1"
    """The name of its settings, or `FINISHED`."""
    step: int = 0
    seconds: float = 0.0
    earlier_seconds: float = 0.0
    """What the run's earlier stages took."""
    working: dict[str, Tensor] = field(default_factory=dict)
    """The stage's own weights and optimiser state, by name; empty before its first step."""

    def save(self, run: Path) -> None:
        """The state alone is enough to resume, so a crash between the two files loses nothing."""
        weights = {f"model/{k}": v for k, v in self.checkpoint.model.state_dict().items()}
        place = {key: getattr(self, key) for key in ("stage", "step", "seconds", "earlier_seconds")}
        facts = self.checkpoint.facts() | {"place": place}
        write_tensors(run / STATE_NAME, "training state", weights | self.working, facts)
        self.checkpoint.save(run / CHECKPOINT_NAME)

    @classmethod
    def load(cls, run: Path) -> "RunState":
        tensors, facts = read_tensors(run / STATE_NAME, "training state")
        checkpoint = Checkpoint.assemble(section(tensors, "model"), facts, run / STATE_NAME)
        working = {k: v for k, v in tensors.items() if not k.startswith("model/")}
        place, names = facts["place"], [*stage_names(checkpoint.model.config), FINISHED]
        if isinstance(place["stage"], int):  # formats 1 and 2 counted the stages
            place["stage"] = names[place["stage"]]
        return cls(checkpoint, working=working, **place)


def section(tensors: dict[str, Tensor], name: str) -> dict[str, Tensor]:
    prefix = f"{name}/"
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}
