"""Give a tensor's channels one range, so that one INT8 scale suits them all.

A channel may be scaled by any positive factor where the convolutions that write it multiply by
that factor and those that read it divide. The graph then computes what it did.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import numpy_helper

from damenet.calibration.editing import constant, picture_tensors, with_nodes
from damenet.core.frames import Floats

_EVENNESS = 0.75  # at 1 the activations would be even, and the weights as uneven as they were
_MOST_GAIN = 16.0


@dataclass
class Span:
    """Tensors between convolutions, joined only by layers that pass a channel's scale on."""

    tensors: set[str] = field(default_factory=set)
    writers: list[str] = field(default_factory=list)
    readers: list[str] = field(default_factory=list)


def find_spans(model: onnx.ModelProto) -> list[Span]:
    pictures = picture_tensors(model)
    joined = {name: {name} for name in pictures}
    barred = {value.name for value in (*model.graph.input, *model.graph.output)}
    convolutions = []
    convolved = {node.input[0] for node in model.graph.node if node.op_type == "Conv"}
    for node in model.graph.node:
        ends = [name for name in (*node.input, *node.output) if name in pictures]
        if is_dense_convolution(node) and ends == [node.input[0], node.output[0]]:
            convolutions.append(node)
        elif node.op_type == "Mul" and len(ends) == 2 and ends[0] in convolved:
            continue  # a skip connection's gain can change the scale between its two ends
        elif _passes_scales(node, len(ends) - 1):
            together = set().union(*(joined[name] for name in ends))
            joined |= dict.fromkeys(together, together)
        elif node.op_type != "Shape":
            barred.update(ends)
    spans: dict[str, Span] = {}
    for node in convolutions:
        for tensor, is_written in ((node.input[0], False), (node.output[0], True)):
            if barred.isdisjoint(joined[tensor]):
                span = spans.setdefault(min(joined[tensor]), Span(joined[tensor]))
                (span.writers if is_written else span.readers).append(node.name)
    return list(spans.values())


def is_dense_convolution(node: onnx.NodeProto) -> bool:
    return node.op_type == "Conv" and all(a.i == 1 for a in node.attribute if a.name == "group")


def _passes_scales(node: onnx.NodeProto, pictures: int) -> bool:
    return pictures == {"Relu": 1, "Resize": 1, "DepthToSpace": 1, "Mul": 1, "Add": 2}.get(
        node.op_type
    )


def even_gains(ranges: list[Floats]) -> Floats:
    """For a span, from each channel's range in some of its tensors."""
    shares = np.max([each / max(each.max(), 1e-12) for each in ranges], 0)
    gains = np.minimum(np.maximum(shares, 1e-6) ** -_EVENNESS, _MOST_GAIN)
    return (gains / np.median(gains)).astype(np.float32)


def rescaled(source: onnx.ModelProto, spans: list[Span], gains: list[Floats]) -> onnx.ModelProto:
    """With each span's channels multiplied by its gains."""
    model = with_nodes(source, source.graph.node)
    pictures = picture_tensors(model)
    written = {name: g for span, g in zip(spans, gains, strict=True) for name in span.writers}
    read = {name: g for span, g in zip(spans, gains, strict=True) for name in span.readers}
    held = {name: g for span, g in zip(spans, gains, strict=True) for name in span.tensors}
    weights, nodes = weights_of(model), []
    for node in model.graph.node:
        for index in (0, 1) if node.op_type == "Mul" else ():
            before, after = held.get(node.input[index]), held.get(node.output[0])
            if before is not after and node.input[index] in pictures:
                change = (1 if after is None else after) / (1 if before is None else before)
                name, values = f"{node.name}.even", np.reshape(change, (1, -1, 1, 1))
                factors = [node.input[1 - index], constant(model, f"{name}.gains", values)]
                nodes.append(onnx.helper.make_node("Mul", factors, [name], name))
                node.input[1 - index] = name
        nodes.append(node)
        if node.name in written or node.name in read:
            kernel, *bias = (weights[name] for name in node.input[1:])
            out = written.get(node.name, np.ones(1, np.float32))
            out = np.repeat(out, len(kernel) // len(out))  # before a shuffle, four share a gain
            kernel = (
                kernel * out[:, None, None, None] / np.reshape(read.get(node.name, 1), (-1, 1, 1))
            )
            for index, values in enumerate([kernel, *(each * out for each in bias)], 1):
                name = f"{node.name}.even{index}"
                node.input[index] = constant(model, name, values.astype(np.float32))
    return with_nodes(model, nodes)


def weights_of(model: onnx.ModelProto) -> Mapping[str, Floats]:
    return {weight.name: numpy_helper.to_array(weight) for weight in model.graph.initializer}
