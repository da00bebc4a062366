"""What the calibration frames send through a graph, and the scales that follow from it."""

from collections import defaultdict
from collections.abc import Collection
from functools import cached_property

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from tqdm import tqdm

from damenet.bundle.manifest import Network
from damenet.calibration.clips import played
from damenet.calibration.editing import (
    computed_from,
    picture_tensors,
    with_nodes,
    with_plain_shuffles,
)
from damenet.calibration.equalising import (
    even_gains,
    find_spans,
    is_dense_convolution,
    rescaled,
    weights_of,
)
from damenet.calibration.frames import CalibrationSet, probes
from damenet.calibration.harm import Masters
from damenet.calibration.qdq import LEVELS, Int8Layer, insert_qdq
from damenet.calibration.trial import TrialBackend
from damenet.calibration.weights import SMALLEST_SCALE, Patches, rounded
from damenet.core.frames import Floats
from damenet.runtime.backends.base import Tensors
from damenet.runtime.model import Model

_VALUES_PER_FRAME = 4096
_PATCHES_PER_FRAME = 256
_PHOTO_RANGE = 0.7
"""Of the range with the least squared error. The photo network's features peak at strong edges,
which hide what is clipped, while a coarse step shows as bands and a tint in a smooth night."""


class Ranges:
    """Run `exposed` in the model's place, and `observe` each of its outputs."""

    def __init__(self, model: onnx.ModelProto, inner_range: float = 1.0) -> None:
        self._inner_range = inner_range
        self.model, self.weights, self.spans = model, weights_of(model), find_spans(model)
        # The layers that watch for rain are too small to be worth the risk to the mask.
        path = picture_tensors(model) - computed_from(model, ["changes"])
        self.convolutions = {
            node.name: node
            for node in model.graph.node
            if is_dense_convolution(node) and node.input[0] in path
        }
        self.patches = {name: Patches(self.kernel(name)[0].size) for name in self.convolutions}
        self.values: dict[str, list[Floats]] = defaultdict(list)
        self._peaks: dict[str, list[Floats]] = defaultdict(list)
        self._rng = np.random.default_rng(0)
        ends = (name for n in self.convolutions.values() for name in (n.input[0], n.output[0]))
        spanned = {name for span in self.spans for name in span.tensors}
        products = (n for n in model.graph.node if n.op_type == "Mul" and n.output[0] in spanned)
        self._tensors = sorted({*ends, *spanned, *(name for n in products for name in n.input)})
        self.exposed = with_nodes(model, model.graph.node)
        self.exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in self._tensors)

    def observe(self, outputs: Tensors) -> None:
        for name in self._tensors:
            flat = outputs[name].ravel()
            self.values[name].append(flat[self._rng.integers(flat.size, size=_VALUES_PER_FRAME)])
            self._peaks[name].append(np.abs(outputs[name]).max((0, 2, 3)))
        for name, node in self.convolutions.items():
            size_hw, tensor = self.kernel(name).shape[2:], outputs[node.input[0]]
            windows = sliding_window_view(tensor, size_hw, (2, 3)).transpose(0, 2, 3, 1, 4, 5)
            places = (
                self._rng.integers(side, size=_PATCHES_PER_FRAME) for side in windows.shape[:3]
            )
            self.patches[name].add(windows[tuple(places)])

    def kernel(self, layer: str) -> Floats:
        return self.weights[self.convolutions[layer].input[1]]

    def peaks(self, tensor: str, percent: float = 90) -> Floats:
        """For each channel, the size within which this share of the frames stays."""
        return np.percentile(self._peaks[tensor], percent, 0).astype(np.float32)

    def equalised(self) -> onnx.ModelProto:
        """The model with even channels. Its ranges must be measured again."""
        # What a gain multiplies counts too: an expert that is seldom on must not look faint.
        products = (node for node in self.model.graph.node if node.op_type == "Mul")
        read = {node.input[0] for node in self.convolutions.values()}
        read.update(name for node in products for name in node.input)
        spans = [span for span in self.spans if self.convolutions.keys() >= set(span.readers)]
        gains = [even_gains([self.peaks(name) for name in span.tensors & read]) for span in spans]
        return rescaled(self.model, spans, gains)

    @property
    def inner_layers(self) -> list[str]:
        """The convolutions that read only what other convolutions wrote."""
        return [name for span in self.spans for name in span.readers if name in self.convolutions]

    def for_tensorrt(
        self, layers: Collection[str], model: onnx.ModelProto | None = None
    ) -> onnx.ModelProto:
        """This model, or its FP16 form, with these convolutions in INT8."""
        return insert_qdq(model or self.model, {name: self._layers[name] for name in layers})

    @cached_property
    def _layers(self) -> dict[str, Int8Layer]:
        shares = dict.fromkeys(self.inner_layers, self._inner_range)
        return {
            name: Int8Layer(
                shares.get(name, 1) * best_scale(np.concatenate(self.values[node.input[0]])),
                rounded(self.kernel(name), self.patches[name], LEVELS),
            )
            for name, node in self.convolutions.items()
        }


def measure_ranges(masters: Masters, frames: CalibrationSet) -> dict[Network, Ranges]:
    """Of each network that may be quantised, once its channels are even."""
    networks = ["perceiver", "restorer", *["video"] * bool(frames.clips)]
    uneven = {name: Ranges(with_plain_shuffles(masters.graphs[name])) for name in networks}
    _observe(masters, uneven, frames)
    even = {
        name: Ranges(each.equalised(), _PHOTO_RANGE if name == "restorer" else 1)
        for name, each in uneven.items()
    }
    _observe(masters, even, frames)
    return even


def _observe(masters: Masters, ranges: dict[Network, Ranges], frames: CalibrationSet) -> None:
    def observe(network: Network, outputs: Tensors) -> None:
        if network in ranges:
            ranges[network].observe(outputs)

    graphs = {**masters.graphs, **{name: each.exposed for name, each in ranges.items()}}
    model = Model(TrialBackend(masters.manifest, graphs, observe))
    stills = [sample.frame for sample in frames.labelled[::2] + probes()] + frames.natural
    for frame in tqdm(stills, "measuring ranges", leave=False, disable=None):
        perception = model.perceive(frame)
        model.restore(frame, perception, model.mask(perception.scores), "photo")
    for clip in tqdm(frames.clips, "measuring ranges on clips", leave=False, disable=None):
        list(played(model.backend, "video", clip.frames, clip.task))


def best_scale(values: Floats, levels: int = LEVELS) -> float:
    """The step that loses least, in squared error, to rounding and clipping together."""
    sizes = np.abs(values)
    steps = max(float(sizes.max()), 1e-6) / levels * np.geomspace(0.1, 1, 24)
    clipping = [np.mean(np.maximum(sizes - levels * step, 0) ** 2) for step in steps]
    rounding = np.mean(sizes > 0) * steps**2 / 12  # zeros, common after a ReLU, stay exact
    return max(float(steps[np.argmin(rounding + clipping)]), SMALLEST_SCALE)
