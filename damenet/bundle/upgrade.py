"""Turn a bundle of an earlier format into the current one. Its own folder is never written to."""

import functools
import hashlib
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.utils

from damenet.bundle.manifest import (
    BUNDLE_VERSION,
    SUPPLIED,
    GraphFile,
    Graphs,
    Network,
    StoredManifest,
    needed_on_device,
    short_hash,
    stored_manifest,
    verified_path,
)
from damenet.bundle.tensors import describe_tensors
from damenet.weights import SHIPPED_BUNDLE

_MIXING = {"earlier_tone": (1, 7, 8, 8), "keep": (1, 1, 1, 1)}


def upgraded(manifest: StoredManifest, bundle: Path) -> StoredManifest:
    model_id = short_hash(each.master.sha256.encode() for each in manifest.graphs.values())
    if manifest.format_version < 3:
        manifest = _with_condition(manifest, bundle)
    graphs = {name: each for name, each in manifest.graphs.items() if name not in ("tone", "warp")}
    changes = {
        "format_version": BUNDLE_VERSION,
        "model_id": model_id,
        "graphs": graphs,
        "device_graphs": _borrowed(manifest),
        "engines": tuple(record for record in manifest.engines if record.network in graphs),
    }
    return manifest.model_copy(update=changes)


def _borrowed(manifest: StoredManifest) -> dict[Network, Graphs]:
    """The device's graphs have no weights, so the shipped model's serve any other."""
    shipped = stored_manifest(SHIPPED_BUNDLE)
    wanted = needed_on_device(manifest) | ({"tone"} if manifest.curve == shipped.curve else set())
    graphs = {name: each for name, each in shipped.device_graphs.items() if name in wanted}
    SUPPLIED.update({g.master.sha256: SHIPPED_BUNDLE / g.master.file for g in graphs.values()})
    return graphs


def _with_condition(manifest: StoredManifest, bundle: Path) -> StoredManifest:
    """Formats 1 and 2 list no tensors, and their restorer makes the curve that it applies."""
    perceiver, restorer = manifest.graphs["perceiver"], manifest.graphs["restorer"]
    master = onnx.load(verified_path(bundle, restorer.master))
    graphs = {
        "perceiver": _described(perceiver, onnx.load(verified_path(bundle, perceiver.master)))
    }
    if all(output.name != "tone" for output in master.graph.output):
        graphs["restorer"] = _described(restorer, master)
        return manifest.model_copy(update={"graphs": graphs})

    condition = _part(master, ["tone"])
    for value in [each for each in condition.graph.input if each.name in _MIXING]:
        condition.graph.input.remove(value)
        zeros = np.zeros(_MIXING[value.name], np.float32)
        condition.graph.initializer.append(onnx.numpy_helper.from_array(zeros, value.name))
    file = _supplied(condition, "condition.fp32.onnx")
    graphs["condition"] = _described(Graphs(graph=file, master=file), condition)
    files = {}
    for old in restorer.files:
        rest = _part(onnx.load(verified_path(bundle, old)), ["restored", "health"], given="tone")
        files[old] = _supplied(rest, old.file)
    cut = Graphs(graph=files[restorer.graph], master=files[restorer.master])
    graphs["restorer"] = _described(cut, rest)
    # Their curves were never trained to stand alone.
    return manifest.model_copy(update={"graphs": graphs, "curve": "power", "light_tier": "photo"})


def _part(model: onnx.ModelProto, outputs: list[str], given: str | None = None) -> onnx.ModelProto:
    inputs = [value.name for value in model.graph.input] + ([given] if given else [])
    part = onnx.utils.Extractor(model).extract_model(inputs, outputs)
    used = {name for node in part.graph.node for name in node.input}
    for value in [each for each in part.graph.input if each.name not in used]:
        part.graph.input.remove(value)
    return part


def _described(graphs: Graphs, model: onnx.ModelProto) -> Graphs:
    inputs, outputs = describe_tensors(model.graph.input), describe_tensors(model.graph.output)
    return graphs.model_copy(update={"inputs": inputs, "outputs": outputs})


def _supplied(model: onnx.ModelProto, name: str) -> GraphFile:
    content = model.SerializeToString(deterministic=True)
    sha256 = hashlib.sha256(content).hexdigest()
    if sha256 not in SUPPLIED:
        path = Path(_scratch().name) / f"{sha256}.{name}"
        path.write_bytes(content)
        SUPPLIED[sha256] = path
    return GraphFile(file=name, sha256=sha256)


@functools.cache
def _scratch() -> "tempfile.TemporaryDirectory[str]":
    """Removed when the process ends."""
    return tempfile.TemporaryDirectory(prefix="damenet-")
