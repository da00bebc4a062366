"""Open every form in which a bundle can run here, and compare each with its FP32 graphs."""

import logging
import tempfile
from contextlib import ExitStack
from pathlib import Path

from damenet.bundle.manifest import Manifest, Precision, load_manifest
from damenet.core.photos import Photo
from damenet.errors import DamenetError
from damenet.evaluation.parity import Row, compare, compare_cpu
from damenet.export.engines import build_engines
from damenet.export.memory import release_memory
from damenet.export.precision import convert_bundle
from damenet.runtime.backends.base import Backend
from damenet.runtime.backends.jetson import onnxruntime_problem
from damenet.runtime.backends.reference import ReferenceBackend
from damenet.runtime.backends.tensor_rt import TensorRTBackend
from damenet.runtime.backends.trying import try_every_graph

log = logging.getLogger(__name__)


def check_bundle(bundle: Path, checkpoint: Path | None, photos: list[Photo]) -> list[Row]:
    """Run every hop that this bundle has. Engines built for a GPU must run here."""
    manifest = load_manifest(bundle)
    precision, has_engines = manifest.precision, any(engine.gpu for engine in manifest.engines)
    problem = onnxruntime_problem() if has_engines else None
    with ExitStack() as stack:
        if problem:
            log.info("an FP32 engine stands in for the FP32 graphs, because %s", problem)
            reference = stack.enter_context(_fp32_engines(bundle, manifest, stack))
        else:
            reference = stack.enter_context(ReferenceBackend(bundle, master=True))
        rows: list[Row] = []

        def check(hop: str, backend: Backend, limits: Precision) -> None:
            """Each is closed before the next opens: the paper's model fills a gigabyte in each."""
            with backend:
                rows.extend(compare(reference, hop, backend, limits, photos))

        if checkpoint is not None:
            check("PyTorch", _in_pytorch(checkpoint, bundle, manifest), "fp32")
            release_memory()
        if precision != "fp32" and not problem:
            check(f"{precision.upper()} ONNX", ReferenceBackend(bundle), precision)
        if not has_engines:
            log.info("the bundle has no engine that can run, so none is compared")
        elif precision != "fp32" or not problem:
            check(f"{precision.upper()} engine", TensorRTBackend(bundle), precision)
        if not rows:
            try_every_graph(reference)
            log.info("the networks run. They are in FP32 alone, so there is no rounding to check")
        return rows + compare_cpu(reference, photos)


def _in_pytorch(checkpoint: Path, bundle: Path, manifest: Manifest) -> Backend:
    from damenet.export.torch_backend import TorchBackend
    from damenet.train.checkpoint import load_checkpoint

    backend = TorchBackend(load_checkpoint(checkpoint), accelerated=True)
    # Export may split a condition graph off a model that has none of its own.
    missing = manifest.graphs.keys() - backend.manifest.graphs.keys() - {"condition"}
    if backend.manifest.views != manifest.views or missing:
        raise DamenetError(f"{bundle} was not exported from {checkpoint}")
    return backend


def _fp32_engines(bundle: Path, manifest: Manifest, stack: ExitStack) -> Backend:
    if manifest.precision == "fp32":
        return TensorRTBackend(bundle)
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="damenet-")))
    convert_bundle(bundle, folder, "fp32")
    build_engines(folder, next(engine.size_hw for engine in manifest.engines if engine.size_hw))
    return TensorRTBackend(folder)
