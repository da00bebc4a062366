"""Open every form in which a bundle can run here, and compare each with its FP32 graphs."""

import logging
import tempfile
from contextlib import ExitStack
from pathlib import Path

from damenet.bundle.manifest import Manifest, Precision, load_manifest
from damenet.core.photos import Photo
from damenet.errors import DamenetError
from damenet.evaluation.parity import Row, compare, compare_twins
from damenet.export.engines import build_engines
from damenet.export.precision import convert_bundle
from damenet.runtime.backends.base import Backend
from damenet.runtime.backends.jetson import onnxruntime_problem
from damenet.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from damenet.runtime.backends.tensor_rt import TensorRTBackend
from damenet.runtime.backends.trying import try_every_graph

log = logging.getLogger(__name__)


def check_bundle(bundle: Path, checkpoint: Path | None, photos: list[Photo]) -> list[Row]:
    """Run every hop that this bundle has. Engines built for a GPU must run here."""
    manifest = load_manifest(bundle)
    precision, has_engines = manifest.precision, any(engine.gpu for engine in manifest.engines)
    problem = onnxruntime_problem() if has_engines else None
    with ExitStack() as stack:
        hops: dict[str, tuple[Backend, Precision]] = {}
        if problem:
            log.info("an FP32 engine stands in for the FP32 graphs, because %s", problem)
            reference = stack.enter_context(_fp32_engines(bundle, manifest, stack))
        else:
            reference = stack.enter_context(OnnxRuntimeBackend(bundle, master=True))
        if checkpoint is not None:
            from damenet.export.torch_backend import TorchBackend
            from damenet.train.checkpoint import load_checkpoint

            hops["PyTorch"] = TorchBackend(load_checkpoint(checkpoint)), "fp32"
            theirs = hops["PyTorch"][0].manifest
            if theirs.views != manifest.views or manifest.graphs.keys() - theirs.graphs.keys():
                raise DamenetError(f"{bundle} was not exported from {checkpoint}")
        if precision != "fp32" and not problem:
            graphs = stack.enter_context(OnnxRuntimeBackend(bundle))
            hops[f"{precision.upper()} ONNX"] = graphs, precision
        if not has_engines:
            log.info("the bundle has no engine that can run, so none is compared")
        elif precision != "fp32" or not problem:
            engines = stack.enter_context(TensorRTBackend(bundle))
            hops[f"{precision.upper()} engine"] = engines, precision
        if not hops:
            try_every_graph(reference)
            log.info("the FP32 graphs run, and here the networks have no other form to compare")
        return compare(reference, hops, photos) + compare_twins(reference, photos)


def _fp32_engines(bundle: Path, manifest: Manifest, stack: ExitStack) -> Backend:
    if manifest.precision == "fp32":
        return TensorRTBackend(bundle)
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="damenet-")))
    convert_bundle(bundle, folder, "fp32")
    build_engines(folder, next(engine.size_hw for engine in manifest.engines if engine.size_hw))
    return TensorRTBackend(folder)
