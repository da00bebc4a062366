"""Choose each convolution's input scale from what the calibration frames send through it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from tqdm import tqdm

from damenet.bundle.manifest import Manifest, Network
from damenet.calibration.clips import Clip, played
from damenet.calibration.editing import computed_from, picture_tensors, with_nodes
from damenet.calibration.qdq import LEVELS, Int8Layer, Layers
from damenet.calibration.trial import TrialBackend
from damenet.core.frames import Floats, Frame
from damenet.runtime.backends.base import Tensors
from damenet.runtime.model import Model

_VALUES_PER_FRAME = 4096


def measure_ranges(
    manifest: Manifest,
    masters: Mapping[Network, onnx.ModelProto],
    frames: Sequence[Frame],
    clips: Sequence[Clip] = (),
) -> dict[Network, Layers]:
    """For each network, how to quantise each convolution on the picture's path."""
    inputs = {network: _convolution_inputs(master) for network, master in masters.items()}
    values: dict[str, list[Floats]] = defaultdict(list)
    means: dict[str, list[Floats]] = defaultdict(list)
    rng = np.random.default_rng(0)

    def observe(network: Network, outputs: Tensors) -> None:
        for layer, name in inputs[network].items():
            flat = outputs[name].ravel()
            values[layer].append(flat[rng.integers(flat.size, size=_VALUES_PER_FRAME)])
            means[layer].append(outputs[name].mean((0, 2, 3)))

    exposed = {
        network: _exposing(masters[network], set(inputs[network].values())) for network in masters
    }
    model = Model(TrialBackend(manifest, exposed, observe))
    for frame in tqdm(frames, "measuring ranges", leave=False, disable=None):
        perception = model.perceive(frame)
        model.restore(frame, perception, model.mask(perception.scores), "photo")
    for clip in tqdm(clips, "measuring ranges on clips", leave=False, disable=None):
        list(played(model.backend, "video", clip.frames, clip.task))
    return {
        network: {
            layer: Int8Layer(best_scale(np.concatenate(values[layer])), np.mean(means[layer], 0))
            for layer in layers
        }
        for network, layers in inputs.items()
    }


def best_scale(values: Floats) -> float:
    """The step that loses least, in squared error, to rounding and clipping together."""
    sizes = np.abs(values)
    steps = max(float(sizes.max()), 1e-6) / LEVELS * np.geomspace(0.1, 1, 24)
    clipping = [np.mean(np.maximum(sizes - LEVELS * step, 0) ** 2) for step in steps]
    rounding = np.mean(sizes > 0) * steps**2 / 12  # zeros, common after a ReLU, stay exact
    return float(steps[np.argmin(rounding + clipping)])


def _convolution_inputs(model: onnx.ModelProto) -> dict[str, str]:
    # The layers that watch for rain are too small to be worth the risk to the mask.
    path = picture_tensors(model) - computed_from(model, ["changes"])
    return {
        n.name: n.input[0] for n in model.graph.node if n.op_type == "Conv" and n.input[0] in path
    }


def _exposing(source: onnx.ModelProto, tensors: set[str]) -> onnx.ModelProto:
    model = with_nodes(source, source.graph.node)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in sorted(tensors))
    return model
