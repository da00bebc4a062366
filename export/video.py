"""What `VideoCDMM.forward` computes, as a change in levels.

FP16 has steps of an eighth of a level near white, and this network's output is its next input. A
change is small, so it rounds as it would in FP32, and adding it to whole levels is exact.
"""

from torch import Tensor

from damenet.train.models.edge.video import VideoCDMM


def change_in_levels(
    video: VideoCDMM,
    planes: Tensor,
    earlier_output: Tensor,
    earlier_input: Tensor,
    mask: Tensor,
    level: Tensor,
    noise: Tensor,
) -> Tensor:
    """The three pictures are floats from 0 to 255."""
    return video.change(planes, earlier_output, earlier_input, mask, level, noise, white=255)
