import json
import sys
from dataclasses import replace
from itertools import chain, islice, repeat
from pathlib import Path

import numpy as np
import pytest

from damenet.cli.main import main
from damenet.errors import DamenetError
from damenet.evaluation.speed import benchmark, streaming, tiers, workloads
from damenet.evaluation.speed.roofline import Board, Counts, roofline
from damenet.evaluation.speed.speeds import Run, TierRun, ratios, with_ratios
from damenet.evaluation.speed.stopwatch import (
    Budget,
    Latency,
    Timing,
    in_own_process,
    measure,
    peak_memory_mb,
)
from damenet.evaluation.speed.streaming import StreamRun
from damenet.weights import SHIPPED_BUNDLE
from tests.core.fakes import FakeBackend, VideoBackend, scene

TINY = ["--size", "96x64", "--frames", "2", "--backend", "onnxruntime"]
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")


def run_taking(name, size_hw, milliseconds):
    return Run(name, size_hw, Timing(1, {"total": Latency(milliseconds, 999)}, 1, None))


@pytest.fixture
def in_this_process(monkeypatch):
    monkeypatch.setattr(benchmark, "in_own_process", lambda work: work())


def test_percentiles_leave_out_the_warm_up():
    slow_start = repeat({"perceive": 0.3, "restore": 0.3}, 3)
    laps = ({"perceive": 0.001, "restore": ms / 1000} for ms in range(1000))
    timing = measure(chain(slow_start, laps), Budget(frames=101, seconds=60))
    assert timing.frames == 101
    restore, total = timing.stages["restore"], timing.stages["total"]
    assert (restore.p50_ms, restore.p99_ms, total.p50_ms) == pytest.approx((50, 99, 51))
    assert timing.fps == pytest.approx(1000 / 51)


def test_a_slow_run_warms_up_once_and_stops_at_the_time_limit():
    laps = iter([{"restore": 15.0}] * 9)
    assert measure(laps, Budget(frames=100, seconds=20)).frames == 2
    assert len(list(laps)) == 9 - 1 - 2


@on_linux
def test_a_runs_peak_memory_leaves_out_its_parents():
    ballast = np.ones(200_000_000, np.uint8)
    assert 0 < in_own_process(peak_memory_mb) < peak_memory_mb() - ballast.nbytes / 2e6


def test_ratios_compare_medians_at_the_same_size():
    models = [run_taking("ours", (720, 1280), 100), run_taking("ours", (1080, 1920), 230)]
    rivals = [run_taking("denoiser", (720, 1280), 450), run_taking("paper", (1080, 1920), 4600)]
    at_720p, at_1080p = ratios(models, rivals)
    assert (at_720p.times_as_fast_as, at_720p.cost_over_720p) == ({"denoiser": 4.5}, 1)
    assert (at_1080p.times_as_fast_as, at_1080p.cost_over_720p) == ({"paper": 20}, 2.3)


def test_a_tiers_ratio_counts_the_frames_that_a_median_would_leave_out():
    def timing(p50_ms, mean_ms):
        return Timing(8, {"total": Latency(p50_ms, 999)}, 1000 / mean_ms, None)

    rivals = [Run("denoiser", size_hw, timing(900, 900)) for size_hw in [(720, 1280), (9, 9)]]
    run = with_ratios(TierRun("ours", "tone", (720, 1280), timing(5, 10)), rivals)
    assert run.times_as_fast_as == {"denoiser": pytest.approx(90)}


def test_a_tier_is_timed_with_its_perceiving_and_on_frames_that_move():
    backend = VideoBackend(scores={})
    backend.on_gpu = True
    assert len(list(islice(tiers.tier_laps(backend, "video", scene()), 14))) == 14
    assert [backend.calls[name] for name in ("video", "tone", "warp")] == [14, 14, 13]
    assert backend.calls["perceiver"] >= 3


@on_linux
def test_a_streams_rate_leaves_out_the_commands_start(monkeypatch):
    def command_s(flags):
        if "--max-frames=1" in flags:
            return 3.0
        Path(flags[-1].removeprefix("--telemetry=")).write_text('{"mode": "restored"}\n' * 21)
        return 5.0

    monkeypatch.setattr(streaming, "_command_s", command_s)
    assert streaming.run_stream(SHIPPED_BUNDLE, "onnxruntime", scene(), 21, "tone").fps == 10


@on_linux
def test_a_tiers_stream_restores_every_frame():
    run = streaming.run_stream(SHIPPED_BUNDLE, "onnxruntime", scene(), 3, "tone")
    assert (run.tier, run.frames, run.restored_frames) == ("tone", 3, 3)


@pytest.mark.usefixtures("in_this_process")
def test_each_tier_goes_from_file_to_file_beside_bypass_and_the_delay_is_given(monkeypatch, capsys):
    def run_stream(bundle, backend, frame, frames, tier="auto"):
        return StreamRun(backend, (64, 96), frames, frames, 1, tier, {"bypass": 80}.get(tier, 60))

    monkeypatch.setattr(benchmark, "run_stream", run_stream)
    monkeypatch.setattr(benchmark, "measure_delay", lambda *_: list(range(201)))
    for module in (workloads, tiers):
        monkeypatch.setattr(module, "open_backend", lambda *_: VideoBackend())
    assert main(["benchmark", *TINY, "--frames", "10", "--precision", "fp32", "--rivals"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["tone,", "onnxruntime", "96x64", "30", "60.0", "0.75", "1"] in rows
    assert ["bypass,", "onnxruntime", "96x64", "20.1", "100.0", "190.0"] in rows


def test_the_roofline_is_the_slower_of_arithmetic_and_memory():
    board = Board(fp16_tflops=10, int8_tops=20, memory_gb_per_s=50)
    counts = Counts(15 * 10**9, int8_multiply_adds=10 * 10**9, layers=1, bytes_moved=10**7)
    bound = roofline([counts], board)
    assert (bound.compute_ms, bound.memory_ms, bound.max_fps) == pytest.approx((2, 0.2, 500))
    assert roofline([replace(counts, bytes_moved=10**9)], board).max_fps == pytest.approx(50)


def test_the_overhead_is_timed_on_restored_frames_without_running_a_graph():
    backend = FakeBackend(scores={})
    assert len(list(islice(workloads.runtime_laps(backend, scene()), 5))) == 5
    assert backend.calls == {"perceiver": 1, "restorer": 1}


@on_linux
def test_the_command_times_the_shipped_model_and_leaves_its_bundle_alone(tmp_path, capsys):
    before = {path: path.stat().st_mtime_ns for path in SHIPPED_BUNDLE.iterdir()}
    options = ["--precision", "fp32", "--rivals", "denoiser", "--output", str(tmp_path / "a.json")]
    status, printed = main(["benchmark", *TINY, *options]), capsys.readouterr().out
    speeds = json.loads((tmp_path / "a.json").read_bytes())
    assert (speeds["format_version"], speeds["failed"], status) == (1, {}, 0)
    (model,), (stream,), (cost,) = speeds["models"], speeds["streams"], speeds["costs"]
    assert (model["name"], model["size_hw"]) == ("onnxruntime fp32", [64, 96])
    assert list(model["timing"]["stages"]) == ["perceive", "restore", "total"]
    assert list(speeds["ratios"][0]["times_as_fast_as"]) == ["denoiser"]
    assert list(speeds["video"][0]["timing"]["stages"]) == ["decode", "encode", "total"]
    assert stream["frames"] == model["timing"]["frames"]
    assert "AGX Orin 64GB" in cost["roofline_bound"]
    names = [run["tier"] for run in speeds["tiers"]]
    assert (names[0], names[-1]) == ("tone", "photo") and cost["tiers"].keys() >= set(names)
    assert all(run["times_as_fast_as"]["denoiser"] > 0 for run in speeds["tiers"])
    assert "NOT A MEASUREMENT" in printed
    assert before == {path: path.stat().st_mtime_ns for path in SHIPPED_BUNDLE.iterdir()}


@pytest.mark.usefixtures("in_this_process")
def test_what_is_missing_or_fails_is_named_and_the_rest_is_measured(monkeypatch, capsys):
    def fail(*_):
        raise DamenetError("out of order")

    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    monkeypatch.setattr(benchmark, "run_stream", fail)
    monkeypatch.setattr("os.getloadavg", lambda: (999, 0, 0), raising=False)
    assert main(["benchmark", *TINY, "--backend", "auto"]) == 1
    printed = capsys.readouterr().out
    for line in (
        "The machine was busy",
        "Skipped tensorrt: tensorrt is not installed",
        "Skipped eager: torch is not installed",
        "Skipped paper: torch is not installed",
        "Skipped int8: pass --calibration",
        "FAILED a stream on onnxruntime fp32: out of order",
        "\nonnxruntime fp16 ",
        "\ndenoiser ",
    ):
        assert line in printed


@pytest.mark.usefixtures("in_this_process")
def test_with_a_gpu_each_size_is_timed_on_engines_built_for_it_in_a_copy(monkeypatch, capsys):
    built, opened = [], []

    def open_backend(bundle, name):
        if name == "tensorrt":
            opened.append((bundle, built[-1][1]))
        return FakeBackend()

    monkeypatch.setattr(benchmark, "tensorrt_gpu", lambda: "Orin")
    monkeypatch.setattr(benchmark, "build_engines", lambda *arguments: built.append(arguments))
    monkeypatch.setattr(benchmark, "run_stream", lambda *_: StreamRun("tensorrt", (1, 1), 1, 1, 1))
    monkeypatch.setattr(workloads, "open_backend", open_backend)
    monkeypatch.setattr(tiers, "open_backend", lambda *_: VideoBackend())
    options = ["--size", "64x64", "97x65", "--precision", "fp32", "--frames", "1", "--rivals"]
    assert main(["benchmark", "--backend", "tensorrt", *options]) == 0
    assert opened == built
    assert [size_hw for _, size_hw in built] == [(64, 64), (65, 97)]
    assert SHIPPED_BUNDLE not in dict(built)
    assert "onnxruntime fp32" not in capsys.readouterr().out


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
