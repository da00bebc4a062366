"""A backend that keeps the graphs' contract without a network, and frames to feed it."""

import threading
import time
from collections import Counter, defaultdict, deque

import cv2
import numpy as np

from damenet.bundle.manifest import NETWORKS, GraphFile, Graphs, Manifest, SizeRule, Views
from damenet.bundle.tensors import TensorSpec
from damenet.mdur.tasks import FACTORS, GLOBAL_FACTORS, task_mask
from damenet.runtime.backends.base import Backend

EMBEDDING_WIDTH = 4


def fake_manifest(fixed_hw=None, networks=NETWORKS, **changes):
    """Unchecked, since its graphs list no tensors."""
    files = {network: GraphFile(file=f"{network}.onnx", sha256="0" * 64) for network in networks}
    return Manifest.model_construct(
        model_id="0123abcd",
        profile="fake",
        precision="fp32",
        thresholds=dict.fromkeys(FACTORS, 0.5),
        views=Views(crop_size=64, crop_count=12, thumbnail_size=128),
        size=SizeRule(multiple=32, minimum=64, fixed_hw=fixed_hw),
        graphs={network: Graphs(graph=file, master=file) for network, file in files.items()},
    ).model_copy(update=changes)


def scene(seed=0, size_hw=(96, 128), low=40, high=160):
    """A smooth random picture with fine grain. Different seeds are different scenes."""
    rng = np.random.default_rng(seed)
    coarse = rng.uniform(low, high, (9, 12, 1)) * rng.uniform(0.9, 1.0, (9, 12, 3))
    smooth = cv2.resize(coarse.astype(np.float32), size_hw[::-1], interpolation=cv2.INTER_LINEAR)
    grain = rng.integers(-3, 4, smooth.shape, dtype=np.int8)
    return np.clip(smooth + grain, 0, 255).astype(np.uint8)


def power_curve(gain):
    """The tone that multiplies a picture by `gain`."""
    values = np.float32([gain] * 3 + [-0.004 * gain] * 3 + [1])
    return np.tile(values.reshape(1, 7, 1, 1), (1, 1, 8, 8))


class FakeBackend(Backend):
    """Sees `scores`, and restores by `gain * frame + residual`. Change any attribute at any time.

    scores: {factor: probability}, or a function from the (T, T, 3) thumbnail to that.
    gain: the tone curve, a number or a function of the thumbnail. As in the real graph it is 1
        without a global factor in the mask.
    residual: {factor: levels added while that factor is in the mask}.
    delay_s: how long each call to the restorer takes.

    Every frame that is restored goes through its restorer, since `auto` never takes its tone tier.
    """

    name = "fake"
    graphs = ("perceiver", "condition", "restorer")
    light_tier = "photo"

    def __init__(self, scores=None, gain=1.25, residual=None, delay_s=0.0, fixed_hw=None):
        self.manifest = fake_manifest(
            fixed_hw, self.graphs, curve="power", light_tier=self.light_tier
        )
        self.size = self.manifest.size
        self.scores = {"low_light": 0.9} if scores is None else scores
        self.gain = gain
        self.residual = residual or {}
        self.delay_s = delay_s
        self.calls = Counter()
        self.last_inputs = {}
        self.closed = False
        self.hanging = threading.Event()
        """Set once a call is stuck."""
        self._woken = threading.Event()
        self._faults = defaultdict(deque)

    def fail_next(self, kind, network="restorer"):
        """Queue one fault: "raise", "nan", or "hang" (until `wake`)."""
        assert kind in ("raise", "nan", "hang")
        if kind == "hang":
            self._woken.clear()
        self._faults[network].append(kind)

    def wake(self):
        self._woken.set()

    def run(self, network, inputs):
        self.calls[network] += 1
        self.last_inputs[network] = inputs
        fault = self._faults[network].popleft() if self._faults[network] else None
        if fault == "raise":
            raise RuntimeError("injected fault")
        if fault == "hang":
            self.hanging.set()
            self._woken.wait()
            self.hanging.clear()
        outputs = self.answer(network, inputs)
        if fault == "nan":
            return {
                name: value * np.nan if value.dtype == np.float32 else np.zeros_like(value)
                for name, value in outputs.items()
            }
        return outputs

    def perceive(self, inputs):
        scores = self.scores(inputs["thumbnail"][0]) if callable(self.scores) else self.scores
        row = np.array([[scores.get(factor, 0.0) for factor in FACTORS]], np.float32)
        return {"scores": row, "embedding": row[:, :EMBEDDING_WIDTH].copy()}

    def answer(self, network, inputs):
        if network == "perceiver":
            return self.perceive(inputs)
        if network == "condition":
            mask = inputs["mask"][0]
            gain = self.gain(inputs["thumbnail"][0]) if callable(self.gain) else self.gain
            added = mask @ np.float32([self.residual.get(factor, 0) for factor in FACTORS])
            tone = power_curve(gain if mask @ task_mask(GLOBAL_FACTORS) else 1.0)
            return {"tone": tone, "vectors": np.float32([[added]])}
        frame = inputs["frame"][0]
        assert frame.shape[:2] == (self.size.fixed_hw or self.size.padded(frame.shape[:2]))
        gain = 1.0 if network == "sharpen" else float(inputs["tone"].flat[0])
        added = inputs["vectors"].item() if network == "restorer" else 0.0
        if network == "restorer" and self.delay_s:
            time.sleep(self.delay_s)
        restored = cv2.addWeighted(frame, gain, frame, 0, added)
        return {"restored": restored[None], "health": np.ones(1, np.float32)}

    def close(self):
        self.closed = True


class TieredBackend(FakeBackend):
    """The same, but as with the shipped model, `auto` corrects light with the curve alone."""

    light_tier = "tone"


class VideoBackend(TieredBackend):
    """With a video tier that keeps the darker of a frame and its last output, so flakes go.

    Its perceiver gives `falling` as its scores for rain and snow once it is given `changes`.
    """

    graphs = (*TieredBackend.graphs, "sharpen", "video")

    def __init__(self, *arguments, falling=None, **settings):
        super().__init__(*arguments, **settings)
        self.falling = falling or {}
        specs = {"changes": TensorSpec(shape=(12, 64, 64, 2), dtype="uint8", role="picture")}
        graphs = self.manifest.graphs
        graphs["perceiver"] = graphs["perceiver"].model_copy(update={"inputs": specs})

    def perceive(self, inputs):
        outputs = super().perceive(inputs)
        if inputs["moving"].item():
            outputs["scores"][0, :2] = [self.falling.get(factor, 0) for factor in FACTORS[:2]]
        return outputs

    def answer(self, network, inputs):
        if network == "video":
            planes, earlier = inputs["planes"], inputs["earlier_output"]
            output = np.where(planes > np.maximum(earlier.astype(int) + 40, 170), earlier, planes)
            return {"output": output, "health": np.ones(1, np.float32)}
        return super().answer(network, inputs)


def pan(count, size_hw=(96, 128), step=2):
    """Frames of a camera that moves `step` pixels to the right each frame."""
    scenes = range(2 + count * step // size_hw[1])
    wide = np.concatenate([scene(seed, size_hw) for seed in scenes], axis=1)
    return [wide[:, step * index :][:, : size_hw[1]] for index in range(count)]


def lumas(frames):
    return np.array([(frame @ [0.114, 0.587, 0.299]).mean() for frame in frames])


def shown(results):
    return lumas(result.frame for result in results)


def largest_step(values):
    return np.abs(np.diff(values)).max()
