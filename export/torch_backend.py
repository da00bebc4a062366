"""A checkpoint behind the backend interface: PyTorch eager with `torch.fft`, the reference."""

import torch

from damenet.bundle.manifest import NETWORKS, GraphFile, Graphs, Network
from damenet.bundle.tensors import Specs, TensorSpec, role_of
from damenet.export.bundle import describe_checkpoint
from damenet.export.graphs import SIDES, Graph, graphs_of, size_rule
from damenet.runtime.backends.base import Backend, Tensors
from damenet.runtime.backends.one_graph import run_as_one_graph, skips_condition
from damenet.train.checkpoint import Checkpoint


class TorchBackend(Backend):
    name = "pytorch"

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        model = checkpoint.model.to(self.device).eval()
        self.size = size_rule(model.config)
        self.graphs = graphs_of(model, self.size.padded((1, 1)))
        no_file = GraphFile(file="none", sha256="")
        bare = Graphs(graph=no_file, master=no_file)
        described = {"condition": bare} | {
            network: bare.model_copy(update={"inputs": _inputs(graph)})
            for network, graph in self.graphs.items()
        }
        manifest = describe_checkpoint(checkpoint, self.size, dict.fromkeys(NETWORKS, bare))
        self.manifest = manifest.model_copy(update={"format_version": 3, "graphs": described})

    def run(self, network: Network, inputs: Tensors) -> Tensors:
        if network == "condition":
            # The networks are not cut in two here: each reads the condition graph's own inputs.
            return {**inputs, **(self._run(network, inputs) if network in self.graphs else {})}
        if self.manifest.curve and "tone" not in inputs and skips_condition(self, network, inputs):
            return run_as_one_graph(self, inputs)
        return self._run(network, inputs)

    def _run(self, network: Network, inputs: Tensors) -> Tensors:
        graph = self.graphs[network]
        tensors = (
            torch.tensor(inputs[name]) if name in inputs else example
            for name, example in graph.example.items()
        )
        # TF32 would make a GPU's answer a poor reference.
        with torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            outputs = graph(*(tensor.to(self.device) for tensor in tensors))
        return {
            name: value.contiguous().cpu().numpy()
            for name, value in zip(graph.outputs, outputs, strict=True)
        }


def _inputs(graph: Graph) -> Specs:
    return {
        name: TensorSpec(
            shape=tuple(
                SIDES.get(name, {}).get(axis, side) for axis, side in enumerate(each.shape)
            ),
            dtype="uint8" if each.dtype == torch.uint8 else "float32",
            role=role_of(name),
        )
        for name, each in graph.example.items()
    }
