"""From a checkpoint to an FP32 ONNX bundle."""

import io
import warnings
from pathlib import Path

import onnx
import onnxslim
import torch
from damenet.export.fft import without_fft
from damenet.export.graphs import Graph, PerceiverGraph, RestorerGraph, size_rule
from damenet.train.checkpoint import Checkpoint

from damenet.bundle.manifest import Graphs, Manifest, Network, SizeRule, Views, describe_file
from damenet.core.factors import FACTORS

OPSET = 19


def export_checkpoint(checkpoint: Checkpoint, folder: Path, size_hw: tuple[int, int]) -> Manifest:
    """Write both masters and the manifest. `size_hw` binds only a graph that needs one size."""
    model = checkpoint.model.cpu().eval()
    config = model.config
    size = size_rule(config)
    # Matrix products, and the masks of shifted windows, are built for one size.
    if config.restorer.spectrum == "free" or config.restorer.blocks > 1:
        size = size.model_copy(update={"fixed_hw": size.padded(size_hw)})
    traced_hw = size.fixed_hw or size.padded((96, 160))
    restorer = without_fft(model.restorer, config.restorer, traced_hw)
    networks: dict[Network, Graph] = {
        "perceiver": PerceiverGraph(model.perceiver, config),
        "restorer": RestorerGraph(restorer, config, traced_hw),
    }
    folder.mkdir(parents=True, exist_ok=True)
    graphs = {}
    for network, graph in networks.items():
        path = folder / f"{network}.fp32.onnx"
        onnx.save(to_onnx(graph, any_size=network == "restorer" and not size.fixed_hw), path)
        graphs[network] = Graphs(graph=describe_file(path), master=describe_file(path))
    manifest = describe_checkpoint(checkpoint, size, graphs)
    manifest.save(folder)
    return manifest


def describe_checkpoint(
    checkpoint: Checkpoint, size: SizeRule, graphs: dict[Network, Graphs]
) -> Manifest:
    config = checkpoint.model.config
    return Manifest(
        profile=config.profile,
        precision="fp32",
        thresholds=dict.fromkeys(FACTORS, 0.5),
        views=Views(**config.perceiver.model_dump(include=set(Views.model_fields))),
        size=size,
        graphs=graphs,
        ablations=config.ablations,
        training=checkpoint.history,
    )


def to_onnx(graph: Graph, any_size: bool) -> onnx.ModelProto:
    sides = {1: "height", 2: "width"}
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
            dynamic_axes={"frame": sides, "restored": sides} if any_size else None,
            opset_version=OPSET,
            dynamo=False,
        )
    model = onnxslim.slim(onnx.load_from_string(written.getvalue()))
    for output in model.graph.output:
        output.type.tensor_type.shape.dim[0].dim_value = 1  # shape inference loses the batch size
    return model
