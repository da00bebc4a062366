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
from damenet.calibration.sensitivity import Int8Plan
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
    its scales, so that a board can rebuild its engines without the footage. FP32 leaves out the
    graphs for a CPU's integer kernels.
    """
    manifest = load_manifest(source)
    requantise = precision == "int8" and (calibration is not None or manifest.precision != "int8")
    if requantise and calibration is None:
        raise DamenetError("INT8 needs frames to calibrate on: pass --calibration FOLDER or VIDEO")
    masters = {network: _master(source, manifest, network) for network in manifest.graphs}
    plan, layers = None, {}
    if calibration is not None:
        model = Masters(manifest, masters).exact()
        frames = pick_frames(calibration, model)
        scores = np.array([model.perceive(sample.frame).scores for sample in frames.labelled])
        masks = np.array([task_mask(sample.task) for sample in frames.labelled])
        thresholds = fit_thresholds(scores, masks, manifest.thresholds)
        log.info("thresholds: %s", ", ".join(f"{k} {v:g}" for k, v in thresholds.items()))
        manifest = manifest.model_copy(update={"thresholds": thresholds})
        if requantise:
            plan = Int8Plan(Masters(manifest, masters), frames, budget_db)
            layers = plan.for_tensorrt()

    folder.mkdir(parents=True, exist_ok=True)
    for each in manifest.device_graphs.values() if folder != source else ():
        shutil.copyfile(verified_path(source, each.master), folder / each.master.file)
    unchanged = precision == manifest.precision and not requantise
    keeps_integers = precision != "fp32" and not requantise
    graphs = {}
    for network, old in manifest.graphs.items():
        new = old if unchanged else old.model_copy(update={"graph": old.master})
        new = new if keeps_integers else new.model_copy(update={"integer": None})
        for file in new.files if folder != source else ():
            shutil.copyfile(verified_path(source, file), folder / file.file)
        if not unchanged and precision != "fp32" and picture_tensors(masters[network], old.inputs):
            path = folder / f"{network}.{precision}.onnx"
            if plan and layers.get(network):
                ranges = plan.ranges[network]
                graph = ranges.for_tensorrt(layers[network], to_half(ranges.model, old.inputs))
            else:
                graph = to_half(masters[network], old.inputs)
            onnx.save(graph, path)
            new = new.model_copy(update={"graph": describe_file(path)})
        graphs[network] = new
    figures = {
        name: value
        for name, value in manifest.calibration.items()
        if (keeps_integers if name.startswith("cpu_") else unchanged)
    }
    changes = {"precision": precision, "graphs": graphs, "engines": (), "calibration": figures}
    manifest = manifest.model_copy(update=changes)
    manifest = _with_integer_graphs(manifest, folder, plan) if plan else manifest
    manifest.save(folder)
    return manifest


def add_integer_graphs(bundle: Path, calibration: Path) -> Manifest:
    """In place: only what an INT8 export writes for a CPU. The bundle keeps its precision."""
    manifest = load_manifest(bundle)
    masters = Masters(manifest, {name: _master(bundle, manifest, name) for name in manifest.graphs})
    plan = Int8Plan(masters, pick_frames(calibration, masters.exact()), LOSS_BUDGET_DB)
    manifest = _with_integer_graphs(manifest, bundle, plan)
    manifest.save(bundle)
    return manifest


def _with_integer_graphs(manifest: Manifest, folder: Path, plan: Int8Plan) -> Manifest:
    files = {}
    for network, graph in plan.for_cpus().items():
        path = folder / f"{network}.integer.onnx"
        onnx.save(graph, path)
        files[network] = describe_file(path)
    graphs = {
        network: listed.model_copy(update={"integer": files.get(network)})
        for network, listed in manifest.graphs.items()
    }
    figures = manifest.calibration | plan.figures
    return manifest.model_copy(update={"graphs": graphs, "calibration": figures})


def _master(bundle: Path, manifest: Manifest, network: Network) -> onnx.ModelProto:
    listed = manifest.graphs[network]
    path = verified_path(bundle, listed.master)
    model = onnx.load(path)
    found = describe_tensors([*model.graph.input, *model.graph.output])
    require_agreement(path, listed.tensors, {n: (s.shape, s.dtype) for n, s in found.items()})
    return model
