import json
import sys
from dataclasses import replace
from itertools import chain, cycle, islice, repeat
from pathlib import Path

import numpy as np
import pytest

from damenet.cli.main import main
from damenet.core.picture import Picture
from damenet.errors import DamenetError
from damenet.evaluation.speed import benchmark, commands, workloads
from damenet.evaluation.speed.commands import FileRun, LiveRun
from damenet.evaluation.speed.roofline import Board, Counts, roofline
from damenet.evaluation.speed.speed_tables import verdict
from damenet.evaluation.speed.speeds import ONE_THREAD, Run, Speeds
from damenet.evaluation.speed.stopwatch import (
    Budget,
    Timing,
    in_own_process,
    measure,
    peak_memory_mb,
)
from damenet.runtime.backends.onnx_runtime import Session
from damenet.weights import SHIPPED_BUNDLE
from tests.runtime.fakes import VideoBackend

TINY = ["--size", "96x64", "--frames", "2", "--backend", "onnxruntime"]
HD = (720, 1280)
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")


def run_taking(work, mean_ms, size_hw=HD):
    return Run(work, "ours", size_hw, Timing(8, mean_ms, mean_ms / 2, 999, None))


def flight():
    return workloads.flight((64, 96), ("rain",))


@pytest.fixture
def in_this_process(monkeypatch):
    monkeypatch.setattr(benchmark, "in_own_process", lambda work: work())
    monkeypatch.setattr(workloads.cv2, "setNumThreads", lambda _: None)


@pytest.fixture
def without_commands(monkeypatch):
    def run_file(work, backend, flags, frames, count):
        return FileRun(work, backend, (64, 96), count, {"bypass": 80}.get(work, 60), 1)

    def run_live(backend, flags, frames, size_hw, seconds):
        return LiveRun(backend, size_hw, 600, 29.5, 0.8, 40, 55)

    monkeypatch.setattr(benchmark, "run_file", run_file)
    monkeypatch.setattr(benchmark, "run_live", run_live)
    monkeypatch.setattr(workloads, "time_host", lambda *_: run_taking("host", 1).timing)


def test_times_leave_out_the_warm_up():
    laps = chain(repeat(0.6, 3), (ms / 1000 for ms in range(1000)))
    timing = measure(laps, Budget(frames=101, seconds=60))
    assert timing.frames == 101
    assert (timing.mean_ms, timing.p50_ms, timing.p99_ms) == pytest.approx((50, 50, 99))


def test_a_slow_run_warms_up_once_and_stops_at_the_time_limit():
    laps = iter([15.0] * 9)
    assert measure(laps, Budget(frames=100, seconds=20)).frames == 2
    assert len(list(laps)) == 9 - 1 - 2


@on_linux
def test_a_runs_peak_memory_leaves_out_its_parents():
    ballast = np.ones(200_000_000, np.uint8)
    assert 0 < in_own_process(peak_memory_mb) < peak_memory_mb() - ballast.nbytes / 2e6


def test_ratios_compare_means_at_the_same_size_and_the_host_with_one_thread():
    rivals = [
        run_taking("denoiser", 900),
        run_taking(ONE_THREAD, 1800),
        run_taking("paper", 5, (9, 9)),
    ]
    tone, host = run_taking("tone", 10), run_taking("host", 6)
    for run in (tone, host):
        run.compare(rivals)
    assert (tone.times_as_fast_as, host.times_as_fast_as) == ({"denoiser": 90}, {ONE_THREAD: 300})


@pytest.mark.parametrize(
    ("mean_ms", "file_fps", "words"),
    [(25, 40, "WILL hold"), (25, 24, "NOT hold"), (32, 40, "NOT hold"), (90, 11, "--size 640x360")],
)
def test_the_verdict_needs_room_in_the_tier_and_beside_the_encoder(mean_ms, file_fps, words):
    speeds = Speeds(2, None, "", files=[FileRun("video", "ours", HD, 99, file_fps, 1)])
    assert words in verdict(run_taking("video", mean_ms), speeds)


def test_a_tier_is_timed_with_its_perceiving_and_on_frames_that_move():
    backend = VideoBackend(scores={})
    laps = workloads.tier_laps(backend, "video", map(Picture, cycle(flight())))
    assert len(list(islice(laps, 14))) == 14
    assert backend.calls["video"] >= 14 and backend.calls["perceiver"] >= 3


def test_the_host_is_timed_on_the_accelerators_path_without_running_a_graph(monkeypatch):
    with workloads.InstantAccelerator(SHIPPED_BUNDLE) as backend:
        laps = workloads.tier_laps(backend, "video", map(Picture, cycle(flight())), True)
        next(laps)
        monkeypatch.delattr(Session, "run")
        assert backend.accelerated and len(list(islice(laps, 14))) == 14


@on_linux
def test_a_files_rate_leaves_out_the_commands_start(monkeypatch):
    def command_s(flags):
        if "--max-frames=1" in flags:
            return 3.0
        Path(flags[-1].removeprefix("--telemetry=")).write_text('{"tier": "tone"}\n' * 21)
        return 5.0

    monkeypatch.setattr(commands, "_command_s", command_s)
    assert commands.run_file("tone", "ours", [], flight(), 21).fps == 10
    with pytest.raises(DamenetError, match="not every frame was on video"):
        commands.run_file("video", "ours", [], flight(), 21)


@on_linux
def test_a_file_goes_through_the_real_command():
    run = commands.run_file("tone", "ours", ["--tier=tone", "--factor=haze=on"], flight(), 3)
    assert run.frames == 3 and run.peak_memory_mb > 50


def test_a_live_run_counts_each_frame_that_reaches_the_ground():
    run = commands.run_live("ours", ["--bypass"], flight(), (64, 96), 2)
    assert run.frames > 1 and run.video_share == 0
    assert 0 < run.latency_p50_ms <= run.latency_p95_ms


def test_a_live_run_that_fails_gives_its_reason():
    with pytest.raises(DamenetError, match=r"gave out: .*strength"):
        commands.run_live("ours", ["--strength=7"], flight(), (64, 96), 1)


@pytest.mark.usefixtures("in_this_process", "without_commands")
def test_each_tier_goes_from_file_to_file_and_a_live_camera_at_half_its_size(monkeypatch, capsys):
    monkeypatch.setattr(workloads, "open_backend", lambda *_: VideoBackend())
    options = ["--size", "192x128", "--frames", "10", "--precision", "fp32", "--rivals"]
    assert main(["benchmark", *TINY, *options]) == 0
    rows = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "bypass, fake on CPU (fp32) 96x64 30 80.0 1" in rows
    assert "video, fake on CPU (fp32) 96x64 10 60.0 1" in rows
    assert "fake on CPU (fp32) 96x64 29.5 80% 40 / 55" in rows
    assert "hold 30 fps at 192x128" in rows[-1]


def test_the_roofline_is_the_slower_of_arithmetic_and_memory():
    board = Board(fp16_tflops=10, int8_tops=20, memory_gb_per_s=50)
    counts = Counts(15 * 10**9, int8_multiply_adds=10 * 10**9, layers=1, bytes_moved=10**7)
    bound = roofline([counts], board)
    assert (bound.compute_ms, bound.memory_ms, bound.max_fps) == pytest.approx((2, 0.2, 500))
    assert roofline([replace(counts, bytes_moved=10**9)], board).max_fps == pytest.approx(50)


@pytest.mark.usefixtures("in_this_process")
def test_the_command_times_the_shipped_model_and_leaves_its_bundle_alone(tmp_path, capsys):
    before = {path: path.stat().st_mtime_ns for path in SHIPPED_BUNDLE.iterdir()}
    options = ["--precision", "fp32", "--rivals", "denoiser", "--output", str(tmp_path / "a.json")]
    status, printed = main(["benchmark", *TINY, *options]), capsys.readouterr().out
    speeds = json.loads((tmp_path / "a.json").read_bytes())
    assert (speeds["format_version"], speeds["failed"], status) == (2, {}, 0)
    runs, (cost,) = speeds["runs"], speeds["costs"]
    assert [run["work"] for run in runs] == ["tone", "video", "photo", "host"]
    assert runs[0]["backend"].startswith("onnxruntime on CPU (fp32")
    assert all(run["size_hw"] == [64, 96] for run in runs)
    assert all(run["times_as_fast_as"]["denoiser"] > 0 for run in runs[:3])
    assert list(runs[3]["times_as_fast_as"]) == [ONE_THREAD]
    assert all("AGX Orin 64GB" in cost["tiers"][tier] for tier in ("tone", "video", "photo"))
    assert "NOT A MEASUREMENT" in printed
    assert before == {path: path.stat().st_mtime_ns for path in SHIPPED_BUNDLE.iterdir()}


@pytest.mark.usefixtures("in_this_process")
def test_what_is_missing_or_fails_is_named_and_the_rest_is_measured(monkeypatch, capsys):
    def fail(*_):
        raise DamenetError("out of order")

    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    monkeypatch.setitem(sys.modules, "openvino", None)
    monkeypatch.setattr(workloads, "time_host", fail)
    monkeypatch.setattr("os.getloadavg", lambda: (999, 0, 0), raising=False)
    assert main(["benchmark", *TINY, "--backend", "auto"]) == 1
    printed = capsys.readouterr().out
    for line in (
        "The machine was busy",
        "Skipped tensorrt: tensorrt is not installed",
        "Skipped eager: torch is not installed",
        "Skipped paper: torch is not installed",
        "Skipped int8: pass --calibration",
        "FAILED host, an accelerator that takes no time, 96x64: out of order",
        "\nvideo, fp16 ",
        "\ndenoiser ",
    ):
        assert line in printed
    assert printed.count("\nphoto, onnxruntime on CPU") == 1  # FP16 would run the same graphs


@pytest.mark.usefixtures("in_this_process", "without_commands")
def test_with_a_gpu_each_size_is_timed_on_engines_built_for_it_in_a_copy(monkeypatch, capsys):
    built, opened = [], []

    def open_backend(bundle, name):
        assert name == "tensorrt"
        opened.append((bundle, built[-1][1]))
        return VideoBackend()

    monkeypatch.setattr(benchmark, "tensorrt_gpu", lambda: "Orin")
    monkeypatch.setattr(benchmark, "build_engines", lambda *arguments: built.append(arguments))
    monkeypatch.setattr(workloads, "open_backend", open_backend)
    options = ["--size", "64x64", "97x65", "--precision", "fp32", "--frames", "1", "--rivals"]
    assert main(["benchmark", "--backend", "tensorrt", *options]) == 0
    assert list(dict.fromkeys(opened)) == built
    assert [size_hw for _, size_hw in built] == [(64, 64), (65, 97)]
    assert SHIPPED_BUNDLE not in dict(built)
    assert "onnxruntime on" not in capsys.readouterr().out


@pytest.mark.usefixtures("in_this_process")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--size", "720"], "WIDTHxHEIGHT"),
        (["--size", "99999x720"], "from 64 to 4096"),
        (["--output", "results"], "must name a .json file"),
        (["--calibration", "nowhere"], "nowhere does not exist"),
        (["--model", "nowhere"], "nowhere is not a bundle"),
        (["--backend", "tensorrt"], "tensorrt is not installed"),
    ],
)
def test_a_wrong_option_gets_one_line(refusal, monkeypatch, options, message):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    assert message in refusal("benchmark", *options)
