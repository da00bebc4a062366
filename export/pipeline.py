"""The whole of an export: from a checkpoint or a bundle to checked graphs and engines."""

from collections.abc import Callable
from pathlib import Path

from damenet.bundle.manifest import Manifest, Precision, load_manifest
from damenet.export.engines import build_engines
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

            export_checkpoint(load_checkpoint(checkpoint), staging, size_hw)
            source = staging
        convert_bundle(source, staging, precision, calibration, budget_db)
        build_engines(staging, size_hw)
        check(staging)
    return load_manifest(output)
