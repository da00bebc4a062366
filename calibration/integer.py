"""Write a graph for a CPU's integer kernels, in the Q/DQ form that ONNX Runtime and OpenVINO fuse.

Their kernels give 8 bits as well as take them, so the layers between convolutions are quantised
too. Activations are unsigned. Weights keep to 7 bits: without VNNI, a CPU adds two products in 16.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper

from damenet.calibration.editing import constant, with_nodes
from damenet.calibration.ranges import Ranges, best_scale
from damenet.calibration.weights import rounded
from damenet.core.frames import Floats

_WEIGHT_LEVELS = 64
_CHANNEL_BLOCK = 8  # ONNX Runtime's quick kernel takes outputs in multiples of this
_HEADROOM = 1.25


def integer_graph(ranges: Ranges, layers: Collection[str]) -> onnx.ModelProto:
    """The model of `ranges`, with these convolutions and what leads only to them in integers."""
    return _Writer(ranges).written(layers)


class _Writer:
    def __init__(self, ranges: Ranges) -> None:
        self.ranges = ranges
        self.model = with_nodes(ranges.model, ranges.model.graph.node)
        self.spanned = {name for span in ranges.spans for name in span.tensors}
        self.nodes: list[NodeProto] = []
        self.grids: dict[str, tuple[float, int]] = {}
        """Each quantised tensor's step and zero point."""

    def written(self, layers: Collection[str]) -> onnx.ModelProto:
        nodes = list(self.model.graph.node)
        readers = {out: [n for n in nodes if out in n.input] for n in nodes for out in n.output}
        integer = set(layers)
        for node in reversed(nodes):
            passes = node.op_type != "Conv" and node.output[0] in self.spanned
            if passes and integer.issuperset(each.name for each in readers[node.output[0]]):
                integer.add(node.name)
        for node in nodes:
            if node.name in integer and node.op_type != "Relu":
                after = readers[node.output[0]]
                self._layer(node, after[0] if [n.op_type for n in after] == ["Relu"] else node)
                continue
            if node.op_type == "Relu" and self.grids.get(node.input[0], (0, None))[1] == 0:
                node.op_type, self.grids[node.output[0]] = "Identity", self.grids[node.input[0]]
            self.nodes.append(node)
        return with_nodes(self.model, self.nodes)

    def _layer(self, node: NodeProto, last: NodeProto) -> None:
        """`last` may be a ReLU that follows it, whose work is done by clipping at zero point 0."""
        output = node.output[0]
        sources = list(node.input[: 2 if node.op_type in ("Add", "Mul") else 1])
        for index, source in enumerate(sources):
            node.input[index] = self._quantised(source)
        if node.op_type == "Conv" and output not in self.spanned:
            return self._last_convolution(node, sources[0])
        if node.op_type == "Conv":
            self._weigh(node, sources[0], np.ones(len(self.ranges.kernel(node.name)), np.float32))
        only_moves = node.op_type in ("Resize", "DepthToSpace")
        grid = self._grid(sources[0] if only_moves else last.output[0])
        node.output[0] = f"{output}.exact"
        self.nodes.append(node)
        self.grids[output] = grid
        self._round_trip(node.output[0], output, *grid)

    def _quantised(self, tensor: str) -> str:
        if tensor in self.grids:
            return tensor
        name = f"{tensor}.rounded"
        if not any(name in node.output for node in self.nodes):
            self._round_trip(tensor, name, *self._grid(tensor))
        return name

    def _grid(self, tensor: str) -> tuple[float, int]:
        if tensor in self.grids:
            return self.grids[tensor]
        values = np.concatenate(self.ranges.values[tensor])
        levels, zero = (255, 0) if values.min() >= 0 else (127, 128)
        if tensor in self.spanned:
            return best_scale(values, levels), zero
        largest = max(float(np.abs(values).max()), 1.0)
        return _HEADROOM * largest / levels, zero  # a gain must not be clipped

    def _weigh(self, node: NodeProto, source: str, gains: Floats) -> None:
        """`gains` scales each output channel. Any past the kernel's last make channels of zeros."""
        ranges, name = self.ranges, node.name
        whole, steps, bias = rounded(ranges.kernel(name), ranges.patches[name], _WEIGHT_LEVELS)
        bias = bias + sum(ranges.weights[each] for each in node.input[2:])
        spare = (0, len(gains) - len(steps))
        whole = np.pad(whole, [spare, (0, 0), (0, 0), (0, 0)]).astype(np.int8)
        steps = (np.pad(steps, spare, "edge") * gains).astype(np.float32)
        bias_steps = steps * np.float32(self._grid(source)[0])
        bias = (np.pad(bias, spare) * gains / bias_steps).round().astype(np.int32)
        node.input[1:] = [
            self._add(
                "DequantizeLinear", key, values, scale, np.zeros(len(steps), values.dtype), axis=0
            )
            for key, values, scale in (
                (f"{name}.weight", whole, steps),
                (f"{name}.bias", bias, bias_steps),
            )
        ]

    def _last_convolution(self, node: NodeProto, source: str) -> None:
        """Floats follow, so each of its channels can have a step of its own."""
        output = node.output[0]
        steps = np.maximum(self.ranges.peaks(output, 100), 1e-3) * (_HEADROOM / 127)
        count = len(steps)
        self._weigh(node, source, 1 / np.pad(steps, (0, -count % _CHANNEL_BLOCK), "edge"))
        node.output[0] = f"{output}.steps"
        self.nodes.append(node)
        self._round_trip(node.output[0], f"{output}.whole", 1.0, 128)
        bounds = (np.array([value], np.int64) for value in (0, count, 1))
        kept = self._add("Slice", f"{output}.kept", f"{output}.whole", *bounds)
        self._add("Mul", output, kept, steps.reshape(1, -1, 1, 1))

    def _round_trip(self, tensor: str, name: str, step: float, zero: int) -> None:
        grid = np.array(step, np.float32), np.array(zero, np.uint8)
        self._add(
            "DequantizeLinear",
            name,
            self._add("QuantizeLinear", f"{name}.uint8", tensor, *grid),
            *grid,
        )

    def _add(self, operator: str, name: str, *inputs: Any, **settings: Any) -> str:
        names = [
            each if isinstance(each, str) else constant(self.model, f"{name}.{index}", each)
            for index, each in enumerate(inputs)
        ]
        self.nodes.append(helper.make_node(operator, names, [name], name, **settings))
        return name
