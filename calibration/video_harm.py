"""What quantising the video restorer costs. Its output is its next input, so it is run on clips."""

import logging

import numpy as np

from damenet.calibration.clips import Clip, played
from damenet.calibration.frames import probes
from damenet.calibration.harm import Loss, Masters, tallest_step
from damenet.calibration.qdq import Layers, insert_qdq
from damenet.core.frames import Frame
from damenet.mdur.metrics import psnr
from damenet.runtime.backends.base import Backend

log = logging.getLogger(__name__)

_QUICK_CLIPS = 2
_QUICK_FRAMES = 3
_PROBE_FRAMES = 16


class VideoHarm:
    """Measured behind the perceiver as it was quantised, which tells it the noise's strength."""

    def __init__(self, masters: Masters, clips: list[Clip], perceiver: Layers) -> None:
        self.masters, self.clips = masters, clips
        ramp = probes()[0]
        # Grain keeps the session from taking each frame for a repeat of the last.
        grain = np.random.default_rng(0).normal(0, 3, (_PROBE_FRAMES, *ramp.frame.shape))
        frames = list((ramp.frame + grain).clip(0, 255).round().astype(np.uint8))
        self.probe = Clip(frames, ramp.clean, ("noise",))
        self.quick = [
            Clip(c.frames[-_QUICK_FRAMES:], c.clean, c.task) for c in clips[:_QUICK_CLIPS]
        ]
        self.exact = _last_frames(masters.backend, [*clips, self.probe])
        self.backend = masters.backend.replacing(
            {"perceiver": insert_qdq(masters.graphs["perceiver"], perceiver)}
        )
        self.exact_quick = self._quantised({}, self.quick)
        self.losses: dict[frozenset[str], Loss] = {}

    def added_error(self, layers: Layers) -> float:
        """A quick figure for ranking: rounding's squared error, relative to the model's own."""
        frames = zip(self._quantised(layers, self.quick), self.exact_quick, self.quick, strict=True)
        return sum(10 ** ((psnr(a, clip.clean) - psnr(a, b)) / 10) for b, a, clip in frames)

    def loss(self, layers: Layers) -> Loss:
        key = frozenset(layers)
        if key not in self.losses:
            *frames, ramp = self._quantised(layers, [*self.clips, self.probe])
            losses = [
                psnr(exact, clip.clean) - psnr(frame, clip.clean)
                for frame, exact, clip in zip(frames, self.exact, self.clips, strict=False)
            ]
            shift = float(np.abs(ramp.mean((0, 1)) - self.exact[-1].mean((0, 1))).max())
            banding = tallest_step(ramp) - tallest_step(self.exact[-1])
            self.losses[key] = Loss(float(np.mean(losses)), max(losses), shift, banding)
            log.info(
                "%d video layers in INT8 lose %.2f dB on average and %.2f dB on the worst clip, "
                "and shift colour by %.2f levels",
                *(len(layers), np.mean(losses), max(losses), shift),
            )
        return self.losses[key]

    def _quantised(self, layers: Layers, clips: list[Clip]) -> list[Frame]:
        video = insert_qdq(self.masters.graphs["video"], layers)
        return _last_frames(self.backend.replacing({"video": video}), clips)


def _last_frames(backend: Backend, clips: list[Clip]) -> list[Frame]:
    return [list(played(backend, "video", clip.frames, clip.task))[-1].frame for clip in clips]
