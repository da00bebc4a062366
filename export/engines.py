"""Build TensorRT engines from a bundle's graphs. Precision comes from the graph, never a flag."""

import importlib
import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tqdm import tqdm

from damenet.bundle.manifest import (
    EngineRecord,
    Network,
    describe_file,
    load_manifest,
    verified_path,
)
from damenet.core.files import replacing
from damenet.errors import DamenetError
from damenet.runtime.backends import jetson, nvidia

TIMING_CACHE_NAME = "timing.cache"

_log = logging.getLogger(__name__)


def build_engines(bundle: Path, size_hw: tuple[int, int]) -> tuple[EngineRecord, ...]:
    """Build each graph's engine into `bundle` for frames of `size_hw`, and list them there.

    Without a GPU, TensorRT for RTX builds them as a check, recorded with `gpu=None`. With neither,
    nothing is built and the result is empty.
    """
    manifest = load_manifest(bundle)
    trt, gpu = _toolchain()
    if trt is None:
        return ()
    padded_hw = manifest.size.fixed_hw or manifest.size.padded(size_hw)
    cache = bundle / TIMING_CACHE_NAME if gpu else None
    plans: dict[Network, bytes] = {}
    for network, files in manifest.all_graphs.items():
        graph = verified_path(bundle, files.graph)
        shapes = {name: spec.shape_at(padded_hw) for name, spec in files.inputs.items()}
        _log.info("building the %s's engine with TensorRT %s", network, trt.__version__)
        plans[network] = _build(trt, graph, shapes, cache)

    records, power_mode = [], jetson.power_mode()
    for network, plan in plans.items():
        path = bundle / f"{network}.engine"
        _write(path, plan)
        record = EngineRecord(
            network=network,
            file=path.name,
            sha256=describe_file(path).sha256,
            graph_sha256=manifest.all_graphs[network].graph.sha256,
            precision=manifest.precision,
            size_hw=None if network in ("perceiver", "condition") else padded_hw,
            tensorrt=trt.__version__,
            gpu=gpu,
            power_mode=power_mode,
        )
        records.append(record)
    manifest.model_copy(update={"engines": tuple(records)}).save(bundle)
    return tuple(records)


def _toolchain() -> tuple[Any, str | None]:
    """The TensorRT module to build with, and the GPU that it builds for."""
    try:
        return nvidia.import_tensorrt(), nvidia.import_cuda().gpu
    except DamenetError as error:
        level = logging.WARNING if nvidia.is_jetson() else logging.INFO
        _log.log(level, "engines for a GPU cannot be built here, because %s", error)
    try:
        checker = importlib.import_module("tensorrt_rtx")
    except ImportError:
        return None, None
    _log.info("TensorRT for RTX needs no GPU, so it checks that the engines can be built")
    return checker, None


def _build(trt: Any, graph: Path, shapes: dict[str, tuple[int, ...]], cache: Path | None) -> bytes:
    logger = nvidia.tensorrt_logger(trt)
    builder = trt.Builder(logger)
    # The flag's value differs between releases.
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(graph.read_bytes()):
        reason = parser.get_error(0) if parser.num_errors else logger.take_errors()
        raise DamenetError(
            f"TensorRT {trt.__version__} cannot read {graph.name}: {' '.join(str(reason).split())}"
        )

    config = builder.create_builder_config()
    inputs = (network.get_input(index) for index in range(network.num_inputs))
    dynamic = [tensor.name for tensor in inputs if -1 in tuple(tensor.shape)]
    if dynamic:
        # With one size, TensorRT picks kernels and fusions as for a static graph.
        profile = builder.create_optimization_profile()
        for name in dynamic:
            profile.set_shape(name, shapes[name], shapes[name], shapes[name])
        config.add_optimization_profile(profile)
    if cache:
        # By default FP32 layers would keep only 10 bits of mantissa.
        config.clear_flag(trt.BuilderFlag.TF32)
        timings = _attach_timings(config, cache)

    logger.take_errors()
    # TensorRT swallows a KeyboardInterrupt raised in its callbacks, so it gets a thread of its own.
    with (
        tqdm(desc=graph.name, unit="step", leave=False, disable=None) as bar,
        ThreadPoolExecutor(1) as thread,
    ):
        config.progress_monitor = monitor = _progress_monitor(trt, bar)
        try:
            plan = thread.submit(builder.build_serialized_network, network, config).result()
        finally:
            monitor.cancelled = True
    if plan is None:
        raise DamenetError(
            f"TensorRT {trt.__version__} could not build {graph.name} ({logger.take_errors()}): "
            "free some memory, or try a smaller --size or another --precision"
        )
    if cache:
        _write(cache, bytes(timings.serialize()))
    return bytes(plan)


def _attach_timings(config: Any, path: Path) -> Any:
    """Give the builder the kernel timings of earlier builds, which it then adds to."""
    timings = config.create_timing_cache(path.read_bytes() if path.is_file() else b"")
    if timings is None or not config.set_timing_cache(timings, ignore_mismatch=False):
        _log.info("%s is damaged or from another machine: timing kernels afresh", path.name)
        timings = config.create_timing_cache(b"")
        config.set_timing_cache(timings, ignore_mismatch=False)
    return timings


def _progress_monitor(trt: Any, bar: "tqdm[Any]") -> Any:
    """Shows the builder's steps. Their total grows as it opens one phase inside another."""

    class Monitor(trt.IProgressMonitor):
        def __init__(self) -> None:
            trt.IProgressMonitor.__init__(self)
            self.cancelled = False

        def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
            bar.total = (bar.total or 0) + num_steps
            bar.set_postfix_str(phase_name, refresh=False)

        def step_complete(self, phase_name: str, step: int) -> bool:
            bar.update()
            return not self.cancelled

        def phase_finish(self, phase_name: str) -> None:
            bar.refresh()

    return Monitor()


def _write(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)
