"""What quantising the video restorer costs. Its output is its next input, so it is run on clips."""

import numpy as np
import onnx

from damenet.calibration.clips import Clip, played
from damenet.calibration.frames import probes
from damenet.calibration.harm import Loss, Masters, tallest_step
from damenet.core.frames import Frame
from damenet.mdur.metrics import psnr
from damenet.runtime.backends.base import Backend

_QUICK_CLIPS = 2
_QUICK_FRAMES = 3
_PROBE_FRAMES = 16


class VideoHarm:
    """Measured behind the perceiver as it was quantised, which tells it the noise's strength."""

    def __init__(self, masters: Masters, clips: list[Clip], perceiver: onnx.ModelProto) -> None:
        self.clips = clips
        ramp = probes()[0]
        # Grain keeps the session from taking each frame for a repeat of the last.
        grain = np.random.default_rng(0).normal(0, 3, (_PROBE_FRAMES, *ramp.frame.shape))
        frames = list((ramp.frame + grain).clip(0, 255).round().astype(np.uint8))
        self.probe = Clip(frames, ramp.clean, ("noise",))
        self.quick = [
            Clip(c.frames[-_QUICK_FRAMES:], c.clean, c.task) for c in clips[:_QUICK_CLIPS]
        ]
        self.exact = _last_frames(masters.backend, [*clips, self.probe])
        self.backend = masters.backend.replacing({"perceiver": perceiver})
        self.exact_quick = _last_frames(self.backend, self.quick)

    def added_error(self, graph: onnx.ModelProto) -> float:
        """A quick figure for ranking: rounding's squared error, relative to the model's own."""
        frames = zip(self._quantised(graph, self.quick), self.exact_quick, self.quick, strict=True)
        return sum(10 ** ((psnr(a, clip.clean) - psnr(a, b)) / 10) for b, a, clip in frames)

    def loss(self, graph: onnx.ModelProto) -> Loss:
        *frames, ramp = self._quantised(graph, [*self.clips, self.probe])
        losses = [
            psnr(exact, clip.clean) - psnr(frame, clip.clean)
            for frame, exact, clip in zip(frames, self.exact, self.clips, strict=False)
        ]
        shift = float(np.abs(ramp.mean((0, 1)) - self.exact[-1].mean((0, 1))).max())
        banding = tallest_step(ramp) - tallest_step(self.exact[-1])
        return Loss(float(np.mean(losses)), max(losses), shift, banding)

    def _quantised(self, graph: onnx.ModelProto, clips: list[Clip]) -> list[Frame]:
        return _last_frames(self.backend.replacing({"video": graph}), clips)


def _last_frames(backend: Backend, clips: list[Clip]) -> list[Frame]:
    return [list(played(backend, "video", clip.frames, clip.task))[-1].frame for clip in clips]
