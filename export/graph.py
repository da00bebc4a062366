"""A part of the model as it is traced, with the names and sides of its tensors."""

from torch import Tensor, nn

from damenet.core.motion import FLOW_STEP
from damenet.core.tracks import CELL


def _sides(first_axis: int, step: int) -> dict[int, str]:
    share = f"/{step}" if step > 1 else ""
    return {first_axis: f"height{share}", first_axis + 1: f"width{share}"}


_PLANES = ["planes", "output", "shown", "stillness"]
SIDES = {
    **dict.fromkeys(["frame", "restored"], _sides(1, 1)),
    **dict.fromkeys(["luma", "restored_luma"], _sides(2, 1)),
    **dict.fromkeys(["chroma", "restored_chroma", "earlier_output", "earlier_input"], _sides(2, 2)),
    **dict.fromkeys([*_PLANES, *(f"last_{name}" for name in _PLANES)], _sides(2, 2)),
    **dict.fromkeys(["tracks", "last_tracks"], _sides(2, 2 * CELL)),
    "flow": _sides(1, FLOW_STEP),
}
"""For each tensor that grows with the frame, the axes that do."""


class Graph(nn.Module):
    example: dict[str, Tensor]
    """An input for each argument of `forward`, in order."""
    outputs: list[str]
    reach: int | None = None
    """As the manifest gives it."""

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return self.compute(dict(zip(self.example, inputs, strict=True)))

    def compute(self, given: dict[str, Tensor]) -> tuple[Tensor, ...]:
        raise NotImplementedError
