"""A checkpoint behind the backend interface: PyTorch eager with `torch.fft`, the reference."""

import torch

from damenet.bundle.manifest import GraphFile, Graphs, Network
from damenet.bundle.tensors import Specs, TensorSpec, role_of
from damenet.export.bundle import describe_checkpoint
from damenet.export.graph import SIDES, Graph
from damenet.export.graphs import device_graphs_of, graphs_of, size_rule
from damenet.runtime.backends.base import Backend, Tensors
from damenet.train.checkpoint import Checkpoint


class TorchBackend(Backend):
    """The networks are not cut in two here: each reads the condition graph's own inputs."""

    name = "pytorch"

    def __init__(self, checkpoint: Checkpoint, accelerated: bool = False) -> None:
        self._place = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.device = torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU"
        self.accelerated = accelerated
        model = checkpoint.model.to(self._place).eval()
        self.size = size_rule(model.config)
        size_hw = self.size.padded((1, 1))
        networks, on_device = graphs_of(model, size_hw), device_graphs_of(model, size_hw)
        self.graphs = networks | on_device
        self.manifest = describe_checkpoint(checkpoint, self.size).model_copy(
            update={"graphs": _described(networks), "device_graphs": _described(on_device)}
        )

    def run(self, network: Network, inputs: Tensors) -> Tensors:
        graph = self.graphs[network]
        tensors = (torch.tensor(inputs[name], device=self._place) for name in graph.example)
        # TF32 would make a GPU's answer a poor reference.
        with torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            outputs = graph(*tensors)
        return {
            name: value.contiguous().cpu().numpy()
            for name, value in zip(graph.outputs, outputs, strict=True)
        }


def _described(graphs: dict[Network, Graph]) -> dict[Network, Graphs]:
    no_file = GraphFile(file="none", sha256="")
    return {n: Graphs(graph=no_file, master=no_file, inputs=_inputs(g)) for n, g in graphs.items()}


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
