"""What the benchmark times. Each function is meant to be all that its process does."""

import time
from collections.abc import Collection, Iterator, Sequence
from itertools import cycle
from pathlib import Path

import cv2
import numpy as np

from damenet.bundle.manifest import Network
from damenet.configs.controls import BackendName, only
from damenet.core.frames import Frame
from damenet.core.photos import find_photos
from damenet.core.picture import Picture
from damenet.core.yuv import Coding, Yuv
from damenet.errors import DamenetError
from damenet.evaluation.speed.stopwatch import Budget, Timing, laps_s, measure, usable_cores
from damenet.mdur.clips import benchmark_clip
from damenet.mdur.tasks import Task
from damenet.runtime.app.demo.flight import SHIPPED_PHOTO
from damenet.runtime.backends.base import Backend, Chain, State, Tensors
from damenet.runtime.backends.choose import open_backend
from damenet.runtime.backends.reference import ReferenceBackend
from damenet.runtime.model import Model, Tier
from damenet.runtime.restorer import Restorer

TASKS: dict[Tier, Task] = {
    "tone": ("haze", "low_light"),
    "video": ("rain", "haze", "noise"),
    "photo": ("rain", "haze", "noise"),
}
"""Switched on, and the other factors off, whatever the perceiver makes of the frames."""
_PAN_PX = (0, 3, 6, 9, 6, 3)
_CLIP_WIDTH = 512


def flight(size_hw: tuple[int, int], task: Task) -> list[Frame]:
    """A loop that pans to and fro. A frame that came twice in a row would cost almost nothing."""
    photo = cv2.resize(find_photos(SHIPPED_PHOTO)[0].read(), size_hw[::-1])
    pan = [np.roll(photo, (px // 3, px), (0, 1)) for px in _PAN_PX]
    return list(benchmark_clip(pan, task, "benchmark"))


def describe(bundle: Path, name: BackendName) -> tuple[str, tuple[Tier, ...]]:
    """What really runs, and its tiers."""
    with open_backend(bundle, name) as backend:
        return f"{backend.name} on {backend.device} ({backend.precision})", Model(backend).tiers


def time_tier(
    bundle: Path, name: BackendName, tier: Tier, frames: Sequence[Frame], budget: Budget
) -> Timing:
    """A stream is in 4:2:0, as a decoder gives it."""
    planes = [Picture(frame).yuv(Coding()) for frame in frames]
    samples: Sequence[Frame | Yuv] = frames if tier == "photo" else planes
    with open_backend(bundle, name) as backend:
        return measure(tier_laps(backend, tier, map(Picture, cycle(samples))), budget)


def time_host(bundle: Path, frames: Sequence[Frame], budget: Budget) -> Timing:
    """The CPU time of the video tier, BGR in and out, around an accelerator that takes none."""
    cv2.setNumThreads(1)
    with InstantAccelerator(bundle) as backend:
        return measure(tier_laps(backend, "video", map(Picture, cycle(frames)), True), budget)


def time_eager(checkpoint: Path | None, frames: Sequence[Frame], budget: Budget) -> Timing:
    """With no checkpoint, the paper profile: random weights take as long as trained ones."""
    import torch

    from damenet.configs.training import load_config
    from damenet.export.torch_backend import TorchBackend
    from damenet.train.checkpoint import Checkpoint, load_checkpoint
    from damenet.train.models.damenet import DameNet

    torch.manual_seed(0)
    torch.set_num_threads(usable_cores())  # OMP_NUM_THREADS must not hobble the rival
    if checkpoint:
        backend = TorchBackend(load_checkpoint(checkpoint))
    else:
        backend = TorchBackend(Checkpoint(DameNet(load_config("paper"), _CLIP_WIDTH).eval()))
    return measure(tier_laps(backend, "photo", map(Picture, cycle(frames))), budget)


def time_denoiser(threads: int, frames: Sequence[Frame], budget: Budget) -> Timing:
    cv2.setNumThreads(threads)
    return measure(laps_s(lambda: cv2.fastNlMeansDenoisingColored(frames[0])), budget)


def tier_laps(
    backend: Backend, tier: Tier, pictures: Iterator[Picture], in_cpu_time: bool = False
) -> Iterator[float]:
    """The photo tier gets each picture alone, and the others get a stream."""
    with Restorer(backend=backend, tier=tier) as restorer:
        restorer.factors = only(TASKS[tier])
        stills = (restorer.restore(picture.bgr) for picture in pictures)
        results = stills if tier == "photo" else restorer.stream(pictures, live=False)

        def step() -> None:
            if (result := next(results)).tier != tier:
                raise DamenetError(f"a frame was not restored: {result.fault or result.mode}")

        yield from laps_s(step, time.process_time if in_cpu_time else time.perf_counter)


class InstantAccelerator(ReferenceBackend):
    """Runs each graph once. After that it only copies the inputs in and the same outputs out."""

    def __init__(self, bundle: Path) -> None:
        super().__init__(bundle, master=True)
        self._outputs: dict[Network, Tensors] = {}
        self._buffers: dict[str, Frame] = {}

    def run(self, network: Network, inputs: Tensors) -> Tensors:
        if network not in self._outputs:
            self._outputs[network] = super().run(network, inputs)
        outputs = self._outputs[network]
        is_alone = network in ("perceiver", "condition")
        return self._copied(inputs, outputs, outputs) if is_alone else outputs

    def run_chain(self, chain: Chain, inputs: Tensors, state: State) -> tuple[Tensors, State]:
        if not self._outputs.keys() >= set(chain.graphs):
            return super().run_chain(chain, inputs, state)
        outputs = {n: each for graph in chain.graphs for n, each in self._outputs[graph].items()}
        return self._copied(inputs, outputs, chain.fetch), state

    def _copied(self, inputs: Tensors, outputs: Tensors, fetch: Collection[str]) -> Tensors:
        for name, tensor in inputs.items():
            np.copyto(self._buffers.setdefault(name, np.empty_like(tensor)), tensor)
        return {name: outputs[name].copy() for name in fetch}
