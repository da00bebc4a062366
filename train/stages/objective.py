"""What every stage has: the parts that it trains, its batches, and how they are scored."""

import copy
from typing import Literal, NamedTuple, TypeVar

from torch import Tensor, nn

from damenet.configs.training import StageConfig
from damenet.train.data.batches import Batches
from damenet.train.models.fdpm import FDPM, Percept
from damenet.train.models.tensors import from_frames

Part = TypeVar("Part", bound=nn.Module)


class Outcome(NamedTuple):
    loss: Tensor
    figures: dict[str, Tensor]
    """Scalars for the progress bar and TensorBoard."""
    picture: Tensor | None = None
    """(B, 3, H, 3W): degraded, restored and clean."""


class Objective(nn.Module):
    """Maps a batch to an `Outcome`. Only its trained parts are submodules."""

    name: Literal["perceiver", "restorer"]
    part: str | None = None
    batches: type[Batches]
    settings: StageConfig

    @classmethod
    def title(cls) -> str:
        return cls.part or cls.name


def as_it_starts(part: Part) -> Part:
    """A copy that is not trained. As a submodule it is saved, so a run that resumes keeps it."""
    return copy.deepcopy(part).requires_grad_(False)


def perceive(perceiver: FDPM, crops: Tensor, thumbnail: Tensor) -> Percept:
    return perceiver(from_frames(crops.flatten(0, 1)).unflatten(0, crops.shape[:2]), thumbnail)
