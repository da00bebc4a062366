"""A checkpoint behind the backend interface: PyTorch eager with `torch.fft`, the reference."""

import torch
from damenet.export.bundle import describe_checkpoint
from damenet.export.graphs import Graph, PerceiverGraph, RestorerGraph, size_rule
from damenet.runtime.backends.base import Backend, Tensors
from damenet.train.checkpoint import Checkpoint

from damenet.bundle.manifest import NETWORKS, GraphFile, Graphs, Network


class TorchBackend(Backend):
    name = "pytorch"

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        model = checkpoint.model.to(self.device).eval()
        self.size = size_rule(model.config)
        no_file = GraphFile(file="none", sha256="")
        graphs = dict.fromkeys(NETWORKS, Graphs(graph=no_file, master=no_file))
        self.manifest = describe_checkpoint(checkpoint, self.size, graphs)
        self.graphs: dict[Network, Graph] = {
            "perceiver": PerceiverGraph(model.perceiver, model.config),
            "restorer": RestorerGraph(model.restorer, model.config, self.size.padded((1, 1))),
        }

    def run(self, network: Network, inputs: Tensors) -> Tensors:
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
