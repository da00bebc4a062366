"""From a checkpoint to an FP32 ONNX bundle."""

import copy
import io
import warnings
from pathlib import Path

import onnx
import torch

from damenet.bundle.manifest import Graphs, Manifest, Network, SizeRule, Views, describe_file
from damenet.bundle.tensors import describe_tensors
from damenet.calibration.editing import with_nodes
from damenet.core.factors import FACTORS
from damenet.export.fft import video_without_fft, without_fft
from damenet.export.graphs import SIDES, Graph, curve_of, graphs_of, size_rule
from damenet.export.splitting import split_condition
from damenet.export.tuning import tuned
from damenet.export.warp import warp_graph
from damenet.runtime.backends.jetson import import_onnxruntime
from damenet.train.checkpoint import Checkpoint

OPSET = 19


def export_checkpoint(checkpoint: Checkpoint, folder: Path, size_hw: tuple[int, int]) -> Manifest:
    """Write the masters and the manifest. `size_hw` binds only a graph that needs one size."""
    model = copy.deepcopy(checkpoint.model).cpu().eval()
    config = model.config
    size = size_rule(config)
    # Matrix products, and the masks of shifted windows, are built for one size.
    if config.restorer.spectrum == "free" or config.restorer.blocks > 1:
        size = size.model_copy(update={"fixed_hw": size.padded(size_hw)})
    traced_hw = size.fixed_hw or size.padded((96, 160))
    model.restorer = without_fft(model.restorer, config.restorer, traced_hw)
    model.video = model.video and video_without_fft(model.video, traced_hw)
    whole = {
        network: warp_graph(OPSET, size.fixed_hw)
        if network == "warp"
        else tuned(to_onnx(graph, any_size=not size.fixed_hw))
        for network, graph in graphs_of(model, traced_hw, to_export=True).items()
    }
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
            inputs=describe_tensors(master.graph.input),
            outputs=describe_tensors(master.graph.output),
        )
    manifest = describe_checkpoint(checkpoint, size, graphs)
    manifest.save(folder)
    return manifest


def describe_checkpoint(
    checkpoint: Checkpoint, size: SizeRule, graphs: dict[Network, Graphs]
) -> Manifest:
    config = checkpoint.model.config
    return Manifest(
        format_version=3 if "condition" in graphs else 2,
        profile=config.profile,
        precision="fp32",
        thresholds=dict.fromkeys(FACTORS, 0.5),
        views=Views(**config.perceiver.model_dump(include=set(Views.model_fields))),
        size=size,
        curve=curve_of(checkpoint.model),
        graphs=graphs,
        ablations=config.ablations,
        training=checkpoint.history,
    )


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
    model = _slimmed(onnx.load_from_string(written.getvalue()))
    # Shape inference loses some sides, and gives others names of its own.
    with torch.no_grad():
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

    return onnxslim.slim(model)
