"""The shipped model's streams, on the CPU's path and on the accelerator's."""

import shutil
import threading
import time

import cv2
import numpy as np
import pytest

from damenet import Restorer
from damenet.bundle.manifest import load_manifest
from damenet.calibration.clips import degraded, swaying
from damenet.core import picture as picture_module
from damenet.core.factors import FACTORS
from damenet.core.picture import Picture
from damenet.core.yuv import BT709, Coding
from damenet.export.engines import build_engines
from damenet.runtime import restorer as restorer_module
from damenet.runtime.backends.choose import open_backend
from damenet.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from damenet.runtime.backends.tensor_rt import TensorRTBackend
from damenet.runtime.restore.watchdog import Timeout
from damenet.weights import SHIPPED_BUNDLE
from tests.runtime.fakes import largest_step, scene, shown

SIZE_HW = (64, 96)
WEATHER = ("rain", "haze", "noise")
HD = Coding(BT709)


def clip(count, seed=0, size_hw=SIZE_HW):
    return degraded(swaying(scene(seed, size_hw, high=220), count), WEATHER)


def planes(frames, coding=HD):
    return [Picture(Picture(frame).yuv(coding)) for frame in frames]


def switched(backend, factors=WEATHER):
    restorer = Restorer(backend=backend, min_fps=0)
    restorer.factors = {factor: "on" if factor in factors else "off" for factor in FACTORS}
    return restorer


def streamed(backend, frames, factors=WEATHER):
    with switched(backend, factors) as restorer:
        return [result.frame for result in restorer.stream(frames)]


@pytest.fixture(scope="module")
def opened():
    names = ("onnxruntime", "reference")
    return {name: open_backend(SHIPPED_BUNDLE, name) for name in names}


@pytest.fixture(params=["onnxruntime", "reference"])
def backend(request, opened):
    return opened[request.param]


@pytest.fixture
def engines(gpu, tmp_path):
    bundle = shutil.copytree(SHIPPED_BUNDLE, tmp_path / "bundle")
    build_engines(bundle, SIZE_HW)
    with TensorRTBackend(bundle) as backend:
        yield backend
    assert gpu.memory == {}


def assert_a_cut_and_a_new_size_start_afresh(backend):
    first, cut, other = clip(3), clip(2, seed=7), clip(2, size_hw=(70, 100))
    expected = [streamed(backend, frames) for frames in (first, cut, other, planes(first))]
    whole = streamed(backend, first + cut + other + planes(first))
    np.testing.assert_equal(whole, [frame for part in expected for frame in part])


def assert_trouble_leaves_no_trace(backend, monkeypatch, cause, cure=lambda: None):
    """`cause` makes the next frame fail, while another stream shares the backend."""
    frames, others = clip(5), clip(5, seed=1)
    with switched(backend) as restorer:
        alone = restorer.session()
        expected = [alone.step(frames[i], i / 30).frame for i in (0, 1, 3, 4)]
        session, other, got = restorer.session(), restorer.session(), []
        for index, frame in enumerate(frames):
            assert other.step(others[index]).tier == "video"
            if index != 2:
                got.append(session.step(frame, index / 30).frame)
                continue
            with monkeypatch.context() as patch:
                cause(patch, session)
                faulty = session.step(frame, index / 30)
            assert faulty.mode == "fault" and faulty.frame is frame
            cure()
            deadline = time.monotonic() + 60
            while restorer.session().step(frame).fault:
                assert time.monotonic() < deadline
                time.sleep(0.01)
    np.testing.assert_array_equal(got, expected)


def impatient(patch, session):
    patch.setattr(session._model.backend, "_timeout", Timeout(0.05, 0))


def test_a_cut_and_a_new_size_start_afresh(backend):
    assert_a_cut_and_a_new_size_start_afresh(backend)


@pytest.mark.parametrize("kind", ["raise", "nan", "hang"])
def test_a_fault_or_a_hang_leaves_no_trace(backend, monkeypatch, kind):
    run, woken = backend.run, threading.Event()

    def troubled(network, inputs):
        outputs = run(network, inputs)
        if network != "video":
            return outputs
        if kind == "hang":
            woken.wait(60)
        return {**outputs, "health": np.float32([np.nan if kind == "nan" else 1 // 0])}

    def cause(patch, session):
        patch.setattr(backend, "run", troubled)
        if kind == "hang":
            impatient(patch, session)

    assert_trouble_leaves_no_trace(backend, monkeypatch, cause, woken.set)


@pytest.mark.parametrize("factors", [("haze",), WEATHER], ids=["tone", "video"])
def test_planes_stay_planes_with_their_bars_and_regions_bit_for_bit(backend, monkeypatch, factors):
    # A scene whose haze the curve is sure of. On a doubtful one, rounding alone sways it.
    frames = [cv2.copyMakeBorder(f, 20, 20, 0, 0, cv2.BORDER_CONSTANT) for f in clip(3, seed=1)]
    convert, converted = picture_module.yuv_to_bgr, []
    with switched(backend, factors) as restorer, monkeypatch.context() as patch:
        patch.setattr(
            picture_module, "yuv_to_bgr", lambda yuv: converted.append(yuv.luma) or convert(yuv)
        )
        restorer.protected, restorer.strength = [(9, 31, 20, 11)], 0.7
        result = list(restorer.stream(planes(frames)))[-1]
        assert {luma.shape for luma in converted} == {(64, 64), (96, 96)}  # the perceiver's views
        of_bgr = list(restorer.stream(each.bgr for each in planes(frames)))[-1]
    assert result.picture.coding == HD and result.active == factors
    np.testing.assert_array_equal(result.frame[31:42, 9:29], result.raw[31:42, 9:29])
    np.testing.assert_array_equal(result.picture.arrays[0][:20], result.raw_picture.arrays[0][:20])
    assert cv2.PSNR(result.frame, of_bgr.frame) > cv2.PSNR(result.frame, result.raw) + 6


@pytest.mark.parametrize("factors", [("low_light",), ("low_light", "noise")], ids=["tone", "video"])
def test_ten_bits_are_lifted_before_they_are_rounded(backend, factors):
    coding = Coding(BT709, bits=10)
    (dusk,) = planes([scene(size_hw=SIZE_HW, low=4, high=30)])
    widened, graded = (Picture(dusk.yuv(coding)) for _ in range(2))
    graded.arrays[0][:16] = np.linspace(80, 128, SIZE_HW[1])
    pictures = dusk, widened, Picture(graded.yuv(HD)), graded
    with switched(backend, factors) as restorer:
        plain, deep, *skies = (restorer.session().step(picture) for picture in pictures)
    assert deep.picture.coding == coding and deep.frame.mean() > 1.5 * deep.raw.mean()
    assert abs(deep.frame.mean() - plain.frame.mean()) < 1.5
    banded, smooth = (len(np.unique(sky.picture.arrays[0][4])) for sky in skies)
    assert smooth > 1.5 * banded


def test_a_repeated_frame_gives_the_last_output_and_leaves_no_trace(backend):
    frames = clip(3)
    once = streamed(backend, frames, ("rain", "noise"))
    twice = streamed(backend, [*frames[:2], frames[1].copy(), frames[2]], ("rain", "noise"))
    np.testing.assert_array_equal(twice, [*once[:2], once[1], once[2]])


def test_a_change_of_tier_makes_no_jump_in_brightness(backend):
    frames = degraded([scene(size_hw=SIZE_HW)] * 8, ("snow",))
    with switched(backend, ("low_light",)) as restorer:
        restorer.strength, session = 0.8, restorer.session()
        results = [session.step(frame) for frame in frames[:3]]
        restorer.factors = {**restorer.factors, "snow": "on"}
        results += [session.step(frame) for frame in frames[3:]]
    assert [result.tier for result in results] == ["tone"] * 3 + ["video"] * 5
    lifts = shown(results) - [cv2.cvtColor(f, cv2.COLOR_BGR2GRAY).mean() for f in frames]
    assert abs(lifts[3] - lifts[2]) < 0.3 and largest_step(shown(results)[3:]) < 1.5


@pytest.mark.parametrize("bindings", ["cuda-python", "pycuda"])
def test_engines_stream_as_the_reference_with_one_wait_a_frame(engines, gpu, opened, bindings):
    for frames, factors in ((clip(6), WEATHER), (planes(clip(6)), WEATHER), (clip(6), ("haze",))):
        with switched(engines, factors) as restorer:
            results = restorer.stream(frames)
            got = [next(results).frame for _ in range(5)]
            made, gpu.events, gpu.copied = gpu.made.copy(), [], []
            last = next(results)
        assert gpu.made == made  # the state swaps between two blocks, each with its recording
        assert gpu.events.count("synchronize") == 1
        if bindings == "cuda-python":
            assert gpu.events == ["replay", "synchronize"]
        # Only the frame goes up and comes down, with the curve and a few numbers.
        size = sum(array.nbytes for array in last.picture.arrays)
        assert 2 * size < sum(gpu.copied) < 2 * size + 23_000
        expected = streamed(opened["reference"], frames, factors)
        assert min(map(cv2.PSNR, [*got, last.frame], expected)) > 55


def test_engines_meet_cuts_sizes_faults_and_hangs(engines, gpu, monkeypatch):
    monkeypatch.setattr(restorer_module, "FILE_TIMEOUT", Timeout(60, 0))
    gpu.failing.add("capture")  # an engine that cannot be recorded is launched in the usual way
    assert_a_cut_and_a_new_size_start_afresh(engines)
    for call in ("launch", "synchronize"):
        fail = lambda patch, _, call=call: patch.setattr(gpu, "failing", {call})  # noqa: E731
        assert_trouble_leaves_no_trace(engines, monkeypatch, fail)
    woken = threading.Event()

    def hang(patch, session):
        patch.setattr(gpu, "before_launch", lambda: woken.wait(60))
        impatient(patch, session)

    assert_trouble_leaves_no_trace(engines, monkeypatch, hang, woken.set)


def test_the_networks_engines_of_an_older_bundle_run_on_the_cpus_path(gpu, tmp_path, caplog):
    bundle = shutil.copytree(SHIPPED_BUNDLE, tmp_path / "bundle")
    records, manifest = build_engines(bundle, SIZE_HW), load_manifest(bundle)
    kept = tuple(record for record in records if record.network in manifest.graphs)
    manifest.model_copy(update={"engines": kept}).save(bundle)
    with TensorRTBackend(bundle) as engines:
        assert not engines.accelerated and "damenet export --model" in caplog.text
        got = streamed(engines, clip(3))
    assert min(map(cv2.PSNR, got, streamed(OnnxRuntimeBackend(bundle), clip(3)))) > 55
