"""The very graphs and calls that a GPU gets, in ONNX Runtime on the CPU. It is slow."""

from pathlib import Path

from damenet.runtime.backends.onnx_runtime import OnnxRuntimeBackend


class ReferenceBackend(OnnxRuntimeBackend):
    name = "reference"
    accelerated = True
    slow_s_per_megapixel = 10.0

    def __init__(self, bundle: Path, master: bool = False) -> None:
        super().__init__(bundle, master)
        for name, graphs in self.manifest.device_graphs.items():
            self._open(name, graphs.graph)
