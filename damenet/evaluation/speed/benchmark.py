"""Time every backend, precision and rival that this machine can run, one process at a time."""

import logging
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, TypeAlias

import cv2
import numpy as np

from damenet.bundle.manifest import Precision, load_manifest
from damenet.core.frames import Frame
from damenet.errors import DamenetError
from damenet.evaluation.speed import workloads
from damenet.evaluation.speed.delay import measure_delay
from damenet.evaluation.speed.machine import describe_machine, tensorrt_gpu
from damenet.evaluation.speed.roofline import frame_cost
from damenet.evaluation.speed.speeds import (
    SPEEDS_VERSION,
    TARGET_HW,
    Delay,
    Rival,
    Run,
    Speeds,
    TierRun,
    ratios,
    size_name,
    with_ratios,
)
from damenet.evaluation.speed.stopwatch import Budget, Timing, in_own_process
from damenet.evaluation.speed.streaming import FRAMES_FOR_A_RATE, run_stream, time_video
from damenet.evaluation.speed.tiers import tiers_of, time_tier
from damenet.export.engines import TIMING_CACHE_NAME, build_engines
from damenet.export.precision import convert_bundle
from damenet.mdur.degrade import benchmark_frame
from damenet.runtime.backends.choose import BackendName
from damenet.runtime.model import Tier

log = logging.getLogger(__name__)

Workload: TypeAlias = Callable[[Frame, Budget], Timing]

_NEEDS = {"eager": ("torch", "safetensors"), "paper": ("torch", "open_clip"), "denoiser": ()}
_LONG_CLIP_TIMES = 3  # the quickest streams need more frames, or starting and ending would count
_LIVE_S = 10.0
_LIVE_RUNS = {"bypass": ("--bypass",), "dark rain": ("--factor=low_light=on", "--factor=rain=on")}


@dataclass(frozen=True)
class Plan:
    bundles: Sequence[Path]
    """One model. A precision that none of them has is converted from the first."""
    checkpoint: Path | None
    """The same model, for PyTorch eager."""
    calibration: Path | None
    backend: BackendName
    """`auto` means every one that runs here."""
    precisions: Sequence[Precision]
    sizes_hw: Sequence[tuple[int, int]]
    rivals: Sequence[Rival]
    budget: Budget


def run_benchmark(plan: Plan, scratch: Path) -> Speeds:
    """Bundles are converted, and engines built, in `scratch`: the user's are left as they are."""
    return _Benchmark(plan, scratch).run()


class _Benchmark:
    def __init__(self, plan: Plan, scratch: Path) -> None:
        self.plan, self.scratch = plan, scratch
        self.given = {load_manifest(path).precision: path for path in reversed(plan.bundles)}
        self.backends: list[BackendName] = [] if plan.backend == "tensorrt" else ["onnxruntime"]
        gpu, skipped = None, {}
        if plan.backend != "onnxruntime":
            try:
                gpu = in_own_process(tensorrt_gpu)
                self.backends.insert(0, "tensorrt")
            except DamenetError as error:
                if plan.backend == "tensorrt":
                    raise
                skipped["tensorrt"] = str(error)
        profile = load_manifest(plan.bundles[0]).profile
        self.speeds = Speeds(SPEEDS_VERSION, describe_machine(gpu), profile, skipped=skipped)

    def run(self) -> Speeds:
        plan, speeds = self.plan, self.speeds
        bundles, rivals = self._bundles(), self._rivals()
        stream_hw = TARGET_HW if TARGET_HW in plan.sizes_hw else plan.sizes_hw[0]
        # All that a ratio compares runs back to back, under the same load and temperature.
        for size_hw in plan.sizes_hw:
            frame = _test_frame(size_hw)
            for index, (precision, bundle) in enumerate(bundles.items()):
                for backend in self.backends:
                    with_stream = index == 0 and size_hw == stream_hw
                    self._time_model(bundle, precision, backend, frame, with_stream)
                if (cost := frame_cost(bundle, size_hw)) not in speeds.costs:
                    speeds.costs.append(cost)
            for rival, workload in rivals.items():
                self._time(speeds.rivals, rival, workload, frame)
            self._time(
                speeds.overhead, "runtime", partial(workloads.time_runtime, plan.bundles[0]), frame
            )
            self._time(speeds.video, "video", time_video, frame)
        speeds.ratios = ratios(speeds.models, speeds.rivals)
        speeds.tiers = [with_ratios(run, speeds.rivals) for run in speeds.tiers]
        return speeds

    def _bundles(self) -> dict[Precision, Path]:
        bundles = {}
        for precision in self.plan.precisions:
            convert_to_int8 = precision == "int8" and precision not in self.given
            if convert_to_int8 and self.plan.calibration is None:
                self.speeds.skipped["int8"] = "pass --calibration, or an INT8 bundle as --model"
                continue
            with self._step(f"preparing {precision}"):
                source = self.given.get(precision, self.plan.bundles[0])
                folder = self.scratch / precision
                calibration = self.plan.calibration if convert_to_int8 else None
                convert_bundle(source, folder, precision, calibration)
                if (source / TIMING_CACHE_NAME).is_file():
                    shutil.copyfile(source / TIMING_CACHE_NAME, folder / TIMING_CACHE_NAME)
                bundles[precision] = folder
        return bundles

    def _rivals(self) -> dict[Rival, Workload]:
        rivals: dict[Rival, Workload] = {}
        for rival in self.plan.rivals:
            if missing := [name for name in _NEEDS[rival] if find_spec(name) is None]:
                self.speeds.skipped[rival] = f"{missing[0]} is not installed (the train extra)"
            elif rival == "denoiser":
                rivals[rival] = workloads.time_denoiser
            elif rival == "paper":
                rivals[rival] = workloads.time_paper_profile
            elif self.plan.checkpoint:
                rivals[rival] = partial(workloads.time_checkpoint, self.plan.checkpoint)
            else:
                self.speeds.skipped[rival] = "pass the bundle's --checkpoint"
        return rivals

    def _time_model(
        self, bundle: Path, precision: str, backend: BackendName, frame: Frame, with_stream: bool
    ) -> None:
        name, size_hw, budget = f"{backend} {precision}", frame.shape[:2], self.plan.budget
        with self._step(f"{name} at {size_name(size_hw)}"):
            if backend == "tensorrt":
                in_own_process(partial(build_engines, bundle, size_hw))
            timing = in_own_process(partial(workloads.time_bundle, bundle, backend, frame, budget))
            self.speeds.models.append(Run(name, size_hw, timing))
            if with_stream:
                with self._step(f"a stream on {name}"):
                    work = partial(run_stream, bundle, backend, frame, timing.frames)
                    self.speeds.streams.append(in_own_process(work))
            tier_frames = self._time_tiers(bundle, name, backend, frame)
            if with_stream and budget.frames < FRAMES_FOR_A_RATE:
                reason = f"they need --frames {FRAMES_FOR_A_RATE} or more"
                self.speeds.skipped["the command's rates and delays"] = reason
            elif with_stream:
                self._time_files(bundle, backend, frame, tier_frames)
                self._time_delays(bundle, backend, frame)

    def _time_tiers(
        self, bundle: Path, name: str, backend: BackendName, frame: Frame
    ) -> dict[Tier, int]:
        """Returns how many frames of each tier the budget had room for."""
        size_hw, budget, frames = frame.shape[:2], self.plan.budget, {}
        for tier in tiers_of(load_manifest(bundle)):
            with self._step(f"the {tier} tier on {name} at {size_name(size_hw)}"):
                timing = in_own_process(partial(time_tier, bundle, backend, tier, frame, budget))
                self.speeds.tiers.append(TierRun(name, tier, size_hw, timing))
                frames[tier] = timing.frames
        return frames

    def _time_files(
        self, bundle: Path, backend: BackendName, frame: Frame, tier_frames: dict[Tier, int]
    ) -> None:
        long_clip = _LONG_CLIP_TIMES * self.plan.budget.frames
        clips: dict[Tier | Literal["bypass"], int] = {"bypass": long_clip}
        for tier, frames in tier_frames.items():
            clips[tier] = long_clip if tier == "tone" else max(frames, FRAMES_FOR_A_RATE)
        for kind, frames in clips.items():
            with self._step(f"a {kind} stream on {backend}"):
                work = partial(run_stream, bundle, backend, frame, frames, kind)
                self.speeds.tier_streams.append(in_own_process(work))

    def _time_delays(self, bundle: Path, backend: BackendName, frame: Frame) -> None:
        seconds = min(self.plan.budget.seconds, _LIVE_S)
        for name, flags in _LIVE_RUNS.items():
            with self._step(f"the delay in {name} on {backend}"):
                model = f"--model={bundle}", f"--backend={backend}"
                delays_ms = measure_delay(frame, seconds, (*flags, *model))
                if not delays_ms:
                    raise DamenetError("no frame came out")
                frames, middle = len(delays_ms), np.percentile(delays_ms, [50, 95]).tolist()
                delay = Delay(name, backend, frame.shape[:2], frames, frames / seconds, *middle)
                self.speeds.delays.append(delay)

    def _time(self, runs: list[Run], name: str, workload: Workload, frame: Frame) -> None:
        with self._step(f"{name} at {size_name(frame.shape[:2])}"):
            timing = in_own_process(partial(workload, frame, self.plan.budget))
            runs.append(Run(name, frame.shape[:2], timing))

    @contextmanager
    def _step(self, name: str) -> Iterator[None]:
        """One step that fails, as the largest may on a small board, does not lose the others."""
        log.info("%s", name)
        try:
            yield
        except (DamenetError, MemoryError, RuntimeError) as error:  # the last is PyTorch's
            self.speeds.failed[name] = " ".join(str(error).split()) or type(error).__name__


def _test_frame(size_hw: tuple[int, int]) -> Frame:
    """Patches of colour, degraded. No network's time depends on what the frame shows."""
    patches = np.random.default_rng(0).integers(0, 256, (18, 32, 3), np.uint8)
    return benchmark_frame(cv2.resize(patches, size_hw[::-1]), workloads.TIMED_TASK, "benchmark")
