"""What quantising the video restorer costs. Its output is its next input, so it is run on clips."""

import logging

import numpy as np
from damenet.calibration.clips import Clip, played
from damenet.calibration.frames import probes
from damenet.calibration.harm import Loss, Masters, tallest_step
from damenet.calibration.qdq import Layers

from damenet.core.frames import Frame
from damenet.mdur.metrics import psnr

log = logging.getLogger(__name__)

_QUICK_CLIPS = 2
_QUICK_FRAMES = 3
_PROBE_FRAMES = 16


class VideoHarm:
    """It reads nothing that the perceiver gives but the mask, which is forced here."""

    def __init__(self, masters: Masters, clips: list[Clip]) -> None:
        self.masters, self.clips = masters, clips
        ramp = probes()[0]
        # Grain keeps the session from taking each frame for a repeat of the last.
        grain = np.random.default_rng(0).normal(0, 3, (_PROBE_FRAMES, *ramp.frame.shape))
        frames = list((ramp.frame + grain).clip(0, 255).round().astype(np.uint8))
        self.probe = Clip(frames, ramp.clean, ("noise",))
        self.quick = [
            Clip(c.frames[-_QUICK_FRAMES:], c.clean, c.task) for c in clips[:_QUICK_CLIPS]
        ]
        self.exact = self._last_frames({}, [*clips, self.probe])
        self.exact_quick = self._last_frames({}, self.quick)
        self.losses: dict[frozenset[str], Loss] = {}

    def added_error(self, layers: Layers) -> float:
        """A quick figure for ranking: rounding's squared error, relative to the model's own."""
        frames = zip(
            self._last_frames(layers, self.quick), self.exact_quick, self.quick, strict=True
        )
        return sum(10 ** ((psnr(a, clip.clean) - psnr(a, b)) / 10) for b, a, clip in frames)

    def loss(self, layers: Layers) -> Loss:
        key = frozenset(layers)
        if key not in self.losses:
            *frames, ramp = self._last_frames(layers, [*self.clips, self.probe])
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

    def _last_frames(self, layers: Layers, clips: list[Clip]) -> list[Frame]:
        backend = self.masters.quantised("video", layers).backend
        return [list(played(backend, "video", clip.frames, clip.task))[-1].frame for clip in clips]
