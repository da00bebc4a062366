"""From a bundle's FP32 masters to a bundle in any precision. This needs no PyTorch."""

import logging
import shutil
from pathlib import Path

import numpy as np
import onnx

from damenet.bundle.manifest import (
    Manifest,
    Network,
    Precision,
    describe_file,
    load_manifest,
    verified_path,
)
from damenet.bundle.tensors import describe_tensors, require_agreement
from damenet.calibration.editing import picture_tensors
from damenet.calibration.frames import pick_frames
from damenet.calibration.harm import Masters
from damenet.calibration.qdq import insert_qdq
from damenet.calibration.sensitivity import Int8Plan, plan_int8
from damenet.calibration.thresholds import fit_thresholds
from damenet.errors import DamenetError
from damenet.export.half import to_half
from damenet.mdur.tasks import task_mask

log = logging.getLogger(__name__)

LOSS_BUDGET_DB = 0.3


def convert_bundle(
    source: Path,
    folder: Path,
    precision: Precision,
    calibration: Path | None = None,
    budget_db: float = LOSS_BUDGET_DB,
) -> Manifest:
    """Write the new bundle, without engines, into `folder`, which may be `source` itself.

    With `calibration`, the thresholds are fitted too. An INT8 bundle given again without it keeps
    its scales, so that a board can rebuild its engines without the footage.
    """
    manifest = load_manifest(source)
    requantise = precision == "int8" and (calibration is not None or manifest.precision != "int8")
    if requantise and calibration is None:
        raise DamenetError("INT8 needs frames to calibrate on: pass --calibration FOLDER or VIDEO")
    masters = {network: _master(source, manifest, network) for network in manifest.graphs}
    plan = Int8Plan({}, {})
    if calibration is not None:
        model = Masters(manifest, masters).exact()
        frames = pick_frames(calibration, model)
        scores = np.array([model.perceive(sample.frame).scores for sample in frames.labelled])
        masks = np.array([task_mask(sample.task) for sample in frames.labelled])
        thresholds = fit_thresholds(scores, masks, manifest.thresholds)
        log.info("thresholds: %s", ", ".join(f"{k} {v:g}" for k, v in thresholds.items()))
        manifest = manifest.model_copy(update={"thresholds": thresholds})
        if requantise:
            plan = plan_int8(Masters(manifest, masters), frames, budget_db)

    folder.mkdir(parents=True, exist_ok=True)
    unchanged = precision == manifest.precision and not requantise
    graphs = {}
    for network, old in manifest.graphs.items():
        new = old if unchanged else old.model_copy(update={"graph": old.master})
        for file in {new.graph, new.master} if folder != source else ():
            shutil.copyfile(verified_path(source, file), folder / file.file)
        if not unchanged and precision != "fp32" and picture_tensors(masters[network], old.inputs):
            path = folder / f"{network}.{precision}.onnx"
            half = to_half(masters[network], old.inputs)
            onnx.save(insert_qdq(half, plan.layers.get(network, {})), path)
            new = old.model_copy(update={"graph": describe_file(path)})
        graphs[network] = new
    figures = (
        manifest.calibration if unchanged else {k: round(v, 4) for k, v in plan.figures.items()}
    )
    changes = {"precision": precision, "graphs": graphs, "engines": (), "calibration": figures}
    manifest = manifest.model_copy(update=changes)
    manifest.save(folder)
    return manifest


def _master(bundle: Path, manifest: Manifest, network: Network) -> onnx.ModelProto:
    listed = manifest.graphs[network]
    path = verified_path(bundle, listed.master)
    model = onnx.load(path)
    if manifest.format_version >= 3:
        found = describe_tensors([*model.graph.input, *model.graph.output])
        require_agreement(path, listed.tensors, {n: (s.shape, s.dtype) for n, s in found.items()})
    return model
