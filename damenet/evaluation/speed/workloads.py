"""What the benchmark times. Each function is meant to be all that its process does."""

from collections.abc import Iterator
from itertools import count, repeat
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from damenet.bundle.manifest import Network
from damenet.core.frames import Frame
from damenet.errors import DamenetError
from damenet.evaluation.speed.stopwatch import Budget, Timing, measure, timed, usable_cores
from damenet.mdur.tasks import task_mask
from damenet.runtime.backends.base import Backend, Tensors
from damenet.runtime.backends.choose import BackendName, open_backend
from damenet.runtime.model import Model
from damenet.runtime.restorer import Restorer

if TYPE_CHECKING:
    from damenet.train.checkpoint import Checkpoint

TIMED_TASK = ("haze", "low_light", "noise")
"""The mask is forced, so that the restorer runs whatever the perceiver makes of the frame."""
_CLIP_WIDTH = 512


def time_bundle(bundle: Path, name: BackendName, frame_bgr: Frame, budget: Budget) -> Timing:
    with open_backend(bundle, name) as backend:
        return measure(_model_laps(backend, frame_bgr), budget)


def time_checkpoint(path: Path, frame_bgr: Frame, budget: Budget) -> Timing:
    from damenet.train.checkpoint import load_checkpoint

    return _time_eager(load_checkpoint(path), frame_bgr, budget)


def time_paper_profile(frame_bgr: Frame, budget: Budget) -> Timing:
    """With random weights, which take as long as trained ones."""
    import torch

    from damenet.configs.training import load_config
    from damenet.train.checkpoint import Checkpoint
    from damenet.train.models.damenet import DameNet

    torch.manual_seed(0)
    model = DameNet(load_config("paper"), _CLIP_WIDTH).eval()
    return _time_eager(Checkpoint(model), frame_bgr, budget)


def time_denoiser(frame_bgr: Frame, budget: Budget) -> Timing:
    def denoise() -> Frame:
        return cv2.fastNlMeansDenoisingColored(frame_bgr)

    return measure(({"restore": timed(denoise)[1]} for _ in count()), budget)


def time_runtime(bundle: Path, frame_bgr: Frame, budget: Budget) -> Timing:
    """`Restorer.stream` around a backend that takes no time."""
    with open_backend(bundle, "onnxruntime") as backend:
        return measure(runtime_laps(backend, frame_bgr), budget)


def runtime_laps(backend: Backend, frame_bgr: Frame) -> Iterator[dict[str, float]]:
    with Restorer(backend=_Replay(backend), tier="photo") as restorer:
        results = restorer.stream(repeat(frame_bgr))
        next(results)  # the one frame that runs the graphs
        while True:
            result, seconds = timed(lambda: next(results))
            if result.mode != "restored":
                raise DamenetError(f"a frame was not restored: {result.fault or result.mode}")
            yield {"runtime": seconds}


def _time_eager(checkpoint: "Checkpoint", frame_bgr: Frame, budget: Budget) -> Timing:
    import torch

    from damenet.export.torch_backend import TorchBackend

    torch.set_num_threads(usable_cores())  # OMP_NUM_THREADS must not hobble the rival
    return measure(_model_laps(TorchBackend(checkpoint), frame_bgr), budget)


def _model_laps(backend: Backend, frame_bgr: Frame) -> Iterator[dict[str, float]]:
    model, mask = Model(backend), task_mask(TIMED_TASK)

    def lap() -> dict[str, float]:
        perception, perceive_s = timed(lambda: model.perceive(frame_bgr))
        _, restore_s = timed(lambda: model.restore(frame_bgr, perception, mask, "photo"))
        return {"perceive": perceive_s, "restore": restore_s}

    return (lap() for _ in count())


class _Replay(Backend):
    """Runs each graph once, and from then on hands back the same outputs."""

    name = "replay"

    def __init__(self, backend: Backend) -> None:
        self.manifest, self.size, self._backend = backend.manifest, backend.size, backend
        self._outputs: dict[Network, Tensors] = {}

    def run(self, network: Network, inputs: Tensors) -> Tensors:
        if network not in self._outputs:
            outputs = dict(self._backend.run(network, inputs))
            if network == "perceiver":
                outputs["scores"] = np.array([task_mask(TIMED_TASK)])
            self._outputs[network] = outputs
        return self._outputs[network]
