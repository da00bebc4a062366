"""Time every backend, precision and rival that this machine can run, one process at a time."""

import logging
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from damenet.bundle.manifest import Precision, load_manifest
from damenet.configs.controls import BackendName, only
from damenet.core.frames import Frame
from damenet.errors import DamenetError
from damenet.evaluation.speed import workloads
from damenet.evaluation.speed.commands import run_file, run_live
from damenet.evaluation.speed.machine import describe_machine, tensorrt_gpu
from damenet.evaluation.speed.roofline import frame_cost
from damenet.evaluation.speed.speeds import (
    ONE_THREAD,
    SPEEDS_VERSION,
    Rival,
    Run,
    Speeds,
    size_name,
)
from damenet.evaluation.speed.stopwatch import Budget, Timing, in_own_process, usable_cores
from damenet.export.engines import build_engines
from damenet.export.precision import convert_bundle

log = logging.getLogger(__name__)

Workload = Callable[[Sequence[Frame], Budget], Timing]

_NEEDS = {"eager": ("torch", "safetensors"), "paper": ("torch", "open_clip"), "denoiser": ()}
_COMMAND_HW = (720, 1280)
_FRAMES_FOR_A_RATE = 10
_LONG_CLIP_TIMES = 3  # the quickest streams need more frames, or starting and ending would count
_LIVE_TIMES = 4
_LONGEST_LIVE_S = 30.0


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


class Benchmark:
    """Bundles are converted, and engines built, in `scratch`: the user's are left as they are."""

    def __init__(self, plan: Plan, scratch: Path) -> None:
        self.plan, self.scratch = plan, scratch
        self.manifest = load_manifest(plan.bundles[0])
        self.backends: list[BackendName] = [plan.backend]
        gpu, skipped = None, {}
        if plan.backend == "tensorrt":
            gpu = in_own_process(tensorrt_gpu)
        elif plan.backend == "auto":
            self.backends = (
                ["openvino", "onnxruntime"] if find_spec("openvino") else ["onnxruntime"]
            )
            try:
                gpu = in_own_process(tensorrt_gpu)
                self.backends.insert(0, "tensorrt")
            except DamenetError as error:
                skipped["tensorrt"] = str(error)
        machine = describe_machine(gpu)
        self.speeds = Speeds(SPEEDS_VERSION, machine, self.manifest.model_id, skipped=skipped)

    def run(self) -> Speeds:
        plan, speeds = self.plan, self.speeds
        bundles, rivals = self._bundles(), self._rivals()
        # All that a ratio compares runs back to back, under the same load and temperature.
        for size_hw in plan.sizes_hw:
            frames = workloads.flight(size_hw, workloads.TASKS["video"])
            for precision, bundle in bundles.items():
                for backend in self.backends:
                    with self._step(f"{backend} {precision} at {size_name(size_hw)}"):
                        self._time_backend(bundle, backend, frames)
                if (cost := frame_cost(bundle, size_hw)) not in speeds.costs:
                    speeds.costs.append(cost)
            if "video" in self.manifest.graphs:
                host = partial(workloads.time_host, plan.bundles[0])
                self._time(speeds.runs, "host", "an accelerator that takes no time", host, frames)
            for rival, workload in rivals.items():
                self._time(speeds.rivals, rival, "", workload, frames)
        for run in speeds.runs:
            run.compare(speeds.rivals)
        return speeds

    def _bundles(self) -> dict[Precision, Path]:
        plan, bundles = self.plan, {}
        given = {load_manifest(path).precision: path for path in reversed(plan.bundles)}
        for precision in plan.precisions:
            folder = self.scratch / precision
            if precision in given:
                bundles[precision] = shutil.copytree(given[precision], folder)
            elif precision == "int8" and plan.calibration is None:
                self.speeds.skipped["int8"] = "pass --calibration, or an INT8 bundle as --model"
            else:
                with self._step(f"preparing {precision}"):
                    calibration = plan.calibration if precision == "int8" else None
                    convert_bundle(plan.bundles[0], folder, precision, calibration)
                    bundles[precision] = folder
        return bundles

    def _rivals(self) -> dict[str, Workload]:
        rivals: dict[str, Workload] = {}
        for rival in self.plan.rivals:
            if missing := [name for name in _NEEDS[rival] if find_spec(name) is None]:
                self.speeds.skipped[rival] = f"{missing[0]} is not installed (the train extra)"
            elif rival == "denoiser":
                rivals[rival] = partial(workloads.time_denoiser, usable_cores())
                rivals[ONE_THREAD] = partial(workloads.time_denoiser, 1)
            elif rival == "paper" or self.plan.checkpoint:
                checkpoint = None if rival == "paper" else self.plan.checkpoint
                rivals[rival] = partial(workloads.time_eager, checkpoint)
            else:
                self.speeds.skipped[rival] = "pass the bundle's --checkpoint"
        return rivals

    def _time_backend(self, bundle: Path, backend: BackendName, frames: list[Frame]) -> None:
        size_hw, runs, sizes_hw = frames[0].shape[:2], self.speeds.runs, self.plan.sizes_hw
        if backend == "tensorrt":
            in_own_process(partial(build_engines, bundle, size_hw))
        name, tiers = in_own_process(partial(workloads.describe, bundle, backend))
        if any((run.backend, run.size_hw) == (name, size_hw) for run in runs):
            return  # a CPU runs the same graphs for an FP16 bundle as for an FP32 one
        for tier in tiers:
            self._time(
                runs, tier, name, partial(workloads.time_tier, bundle, backend, tier), frames
            )
        if size_hw != (_COMMAND_HW if _COMMAND_HW in sizes_hw else sizes_hw[0]):
            return
        if self.plan.budget.frames < _FRAMES_FOR_A_RATE:
            self.speeds.skipped["damenet stream"] = (
                f"it needs --frames {_FRAMES_FOR_A_RATE} or more"
            )
            return
        model = [f"--model={bundle}", f"--backend={backend}"]
        self._time_files(name, model, frames)
        if "video" in tiers:
            with self._step(f"a live camera on {name}"):
                # Engines have one size, and a CPU is given half the camera's.
                half_hw = max(size_hw[0] // 4 * 2, 64), max(size_hw[1] // 4 * 2, 64)
                live_hw = size_hw if backend == "tensorrt" else half_hw
                seconds = min(_LIVE_TIMES * self.plan.budget.seconds, _LONGEST_LIVE_S)
                flags, snow = [*model, "--factor=snow=on"], workloads.flight(size_hw, ("snow",))
                self.speeds.live.append(run_live(name, flags, snow, live_hw, seconds))

    def _time_files(self, name: str, model: list[str], frames: list[Frame]) -> None:
        long_clip = _LONG_CLIP_TIMES * self.plan.budget.frames
        clips = {"bypass": (["--bypass"], long_clip)}
        timed = {run.work: run.timing.frames for run in self.speeds.runs if run.backend == name}
        for tier, task in workloads.TASKS.items():
            if tier == "photo" or tier not in timed:
                continue
            flags = [f"--factor={factor}={switch}" for factor, switch in only(task).items()]
            count = long_clip if tier == "tone" else max(timed[tier], _FRAMES_FOR_A_RATE)
            clips[tier] = [f"--tier={tier}", *flags], count
        for work, (flags, count) in clips.items():
            with self._step(f"{work} from file to file on {name}"):
                job = partial(run_file, work, name, [*model, *flags], frames, count)
                self.speeds.files.append(in_own_process(job))

    def _time(
        self, runs: list[Run], work: str, backend: str, workload: Workload, frames: list[Frame]
    ) -> None:
        size_hw = frames[0].shape[:2]
        with self._step(", ".join(filter(None, [work, backend, size_name(size_hw)]))):
            timing = in_own_process(partial(workload, frames, self.plan.budget))
            runs.append(Run(work, backend, size_hw, timing))

    @contextmanager
    def _step(self, name: str) -> Iterator[None]:
        """One step that fails, as the largest may on a small board, does not lose the others."""
        log.info("%s", name)
        try:
            yield
        except (DamenetError, MemoryError, RuntimeError) as error:  # the last is PyTorch's
            self.speeds.failed[name] = " ".join(str(error).split()) or type(error).__name__
