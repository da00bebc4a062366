"""From a checkpoint to an FP32 ONNX bundle."""

import copy
import io
import logging
import math
import warnings
from pathlib import Path

import onnx
import torch

from damenet.bundle.manifest import (
    Graphs,
    Manifest,
    SizeRule,
    Views,
    describe_file,
    load_manifest,
    short_hash,
)
from damenet.bundle.tensors import describe_tensors
from damenet.calibration.editing import with_nodes
from damenet.core.factors import FACTORS
from damenet.export.fft import video_without_fft, without_fft
from damenet.export.graph import SIDES, Graph
from damenet.export.graphs import curve_of, device_graphs_of, graphs_of, size_rule
from damenet.export.memory import release_memory
from damenet.export.splitting import split_condition
from damenet.export.tuning import tuned
from damenet.runtime.backends.jetson import import_onnxruntime
from damenet.train.checkpoint import Checkpoint

log = logging.getLogger(__name__)

OPSET = 19
_LARGE_WEIGHT = 2**19
_TILE_CELLS_HW = (256, 256)
"""The largest first stage of a graph that has one size. The `paper` profile trains at it."""


def export_checkpoint(checkpoint: Checkpoint, folder: Path, size_hw: tuple[int, int]) -> Manifest:
    """Write the masters and the manifest. `size_hw` binds only a graph that needs one size."""
    encoder = checkpoint.model.perceiver.encoder  # it is only read, and CLIP is large
    model = copy.deepcopy(checkpoint.model, {id(encoder): encoder}).cpu().eval()
    config = model.config
    size = size_rule(config)
    # Matrix products, and the masks of shifted windows, are built for one size.
    if config.restorer.spectrum == "free" or config.restorer.blocks > 1:
        tile_hw = _tile(size_hw, config.restorer.stride)
        size = size.model_copy(update={"fixed_hw": size.padded(tile_hw)})
    traced_hw = size.fixed_hw or size.padded((96, 160))
    model.restorer = without_fft(model.restorer, config.restorer, traced_hw)
    model.video = model.video and video_without_fft(model.video, traced_hw)
    networks = graphs_of(model, traced_hw, to_export=True)
    on_device = device_graphs_of(model, traced_hw)
    any_size = not size.fixed_hw
    whole = {}
    for name, graph in (networks | on_device).items():
        log.info("tracing the %s", name)
        traced = to_onnx(graph, any_size)
        whole[name] = traced if name in on_device else tuned(traced)
    masters = split_condition(whole)
    masters["condition"] = _slimmed(masters["condition"])  # two graphs ask for the filter's taps
    folder.mkdir(parents=True, exist_ok=True)
    graphs = {}
    for network, master in masters.items():
        path = folder / f"{network}.fp32.onnx"
        onnx.save(master, path)
        graphs[network] = Graphs(
            graph=describe_file(path),
            master=describe_file(path),
            reach=networks[network].reach if any_size and network in networks else None,
            inputs=describe_tensors(master.graph.input),
            outputs=describe_tensors(master.graph.output),
        )
    parts = {"device_graphs": {name: graphs.pop(name) for name in on_device}, "graphs": graphs}
    describe_checkpoint(checkpoint, size).model_copy(update=parts).save(folder)
    return load_manifest(folder)


def _tile(size_hw: tuple[int, int], stride: int) -> tuple[int, int]:
    """The matrix products cost more for each pixel as the frame grows, so tiles cost no more."""
    height, width = (stride * cells for cells in _TILE_CELLS_HW)
    if math.prod(size_hw) <= 1.1 * height * width:
        return size_hw
    return min(size_hw[0], height), min(size_hw[1], width)


def describe_checkpoint(checkpoint: Checkpoint, size: SizeRule) -> Manifest:
    """With no graphs yet, and so unchecked."""
    config, weights = checkpoint.model.config, sorted(checkpoint.model.state_dict().items())
    return Manifest.model_construct(
        model_id=short_hash(weight.cpu().numpy().tobytes() for _, weight in weights),
        profile=config.profile,
        precision="fp32",
        thresholds=dict.fromkeys(FACTORS, 0.5),
        views=Views(**config.perceiver.model_dump(include=set(Views.model_fields))),
        size=size,
        curve=curve_of(checkpoint.model),
        graphs={},
        ablations=config.ablations,
        training=checkpoint.history,
        verdict=checkpoint.verdict,
    )


@torch.no_grad()  # or tracing would keep every layer's output
def to_onnx(graph: Graph, any_size: bool) -> onnx.ModelProto:
    sides = {name: SIDES[name] for name in (*graph.example, *graph.outputs) if name in SIDES}
    written = io.BytesIO()
    # The tracing exporter names each node after its module, and FP16 and INT8 choose by name.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            graph.eval(),
            tuple(graph.example.values()),
            written,  # type: ignore[arg-type]
            input_names=list(graph.example),
            output_names=graph.outputs,
            dynamic_axes=sides if any_size else None,
            opset_version=OPSET,
            dynamo=False,
        )
    model = onnx.load_from_string(written.getvalue())
    written.close()
    release_memory()
    model = _slimmed(model)
    release_memory()
    # Shape inference loses some sides, and gives others names of its own.
    examples = graph(*graph.example.values())
    for output, example in zip(model.graph.output, examples, strict=True):
        free = sides.get(output.name, {}) if any_size else {}
        shape = [free.get(axis, side) for axis, side in enumerate(example.shape)]
        output.type.CopyFrom(
            onnx.helper.make_tensor_type_proto(output.type.tensor_type.elem_type, shape)
        )
    used = {name for node in model.graph.node for name in node.input}
    return with_nodes(model, model.graph.node, [i for i in model.graph.input if i.name in used])


def _slimmed(model: onnx.ModelProto) -> onnx.ModelProto:
    import_onnxruntime()  # onnxslim would load it without asking whether it can be
    import onnxslim

    # It copies the model many times over, so CLIP's large weights wait outside, as inputs.
    graph = model.graph
    large = {w.name: w for w in graph.initializer if math.prod(w.dims) > _LARGE_WEIGHT}
    for name, weight in large.items():
        graph.initializer.remove(weight)
        graph.input.append(onnx.helper.make_tensor_value_info(name, weight.data_type, weight.dims))
    slim = onnxslim.slim(model)
    for value in [value for value in slim.graph.input if value.name in large]:
        slim.graph.input.remove(value)
        slim.graph.initializer.append(large[value.name])
    return slim
