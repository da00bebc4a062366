"""The whole of an export: from a checkpoint or a bundle to checked graphs and engines."""

from collections.abc import Callable
from pathlib import Path

import onnx

from damenet.bundle.manifest import Manifest, Precision, describe_file, load_manifest
from damenet.export.engines import build_engines
from damenet.export.half import health_in_fp32
from damenet.export.memory import release_memory
from damenet.export.precision import LOSS_BUDGET_DB, convert_bundle
from damenet.export.staging import staged_bundle
from damenet.weights import SHIPPED_BUNDLE


def export_bundle(
    output: Path,
    check: Callable[[Path], None],
    model: Path | None = None,
    checkpoint: Path | None = None,
    precision: Precision | None = None,
    size_hw: tuple[int, int] = (720, 1280),
    calibration: Path | None = None,
    budget_db: float = LOSS_BUDGET_DB,
    accept_lost_targets: bool = False,
) -> Manifest:
    """Export a `checkpoint`, the bundle `model`, or else the shipped one.

    `check` is given the new bundle's folder. If it or any other step raises, `output` is unchanged.
    """
    if precision is None:  # an INT8 bundle's scales took footage and time to make
        precision = "int8" if model and load_manifest(model).precision == "int8" else "fp16"
    with staged_bundle(output) as staging:
        source = model or SHIPPED_BUNDLE
        if checkpoint:
            from damenet.export.bundle import export_checkpoint  # loads PyTorch
            from damenet.train.checkpoint import load_checkpoint

            loaded = load_checkpoint(checkpoint)
            if loaded.verdict and not accept_lost_targets:
                loaded.verdict.require_targets(checkpoint)
            export_checkpoint(loaded, staging, size_hw)
            del loaded
            release_memory()
            source = staging
        _mend_health(convert_bundle(source, staging, precision, calibration, budget_db), staging)
        release_memory()
        build_engines(staging, size_hw)
        release_memory()
        check(staging)
    return load_manifest(output)


def _mend_health(manifest: Manifest, folder: Path) -> None:
    """Graphs that stay in their precision are copied, and older ones take `health` in FP16."""
    for network, graphs in manifest.graphs.items():
        if graphs.graph != graphs.master:
            path = folder / graphs.graph.file
            onnx.save(health_in_fp32(onnx.load(path)), path)
            manifest.graphs[network] = graphs.model_copy(update={"graph": describe_file(path)})
    manifest.save(folder)
