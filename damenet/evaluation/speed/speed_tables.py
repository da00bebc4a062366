"""A benchmark's results as text."""

from math import prod

from damenet.evaluation.speed.roofline import BOARDS, FrameCost
from damenet.evaluation.speed.speeds import (
    RIVAL_NAMES,
    Delay,
    Ratios,
    Rival,
    Run,
    Speeds,
    TierRun,
    size_name,
)
from damenet.evaluation.speed.stopwatch import TOTAL
from damenet.evaluation.speed.streaming import StreamRun
from damenet.evaluation.tables import cell, text_table

_STAGES = ("perceive", "restore", TOTAL)
_SMALL = ("perceiver", "condition")  # their cost does not grow with the frame


def speed_tables(speeds: Speeds) -> str:
    machine = speeds.machine
    versions = ", ".join(f"{name} {version}" for name, version in machine.versions.items())
    parts = [
        f"The {speeds.profile} model on {machine.processor}, {machine.cores} cores, "
        f"{machine.gpu or 'no GPU for TensorRT'}.\n{versions}"
    ]
    if machine.load and machine.load > machine.cores / 2:
        parts.append(
            f"The machine was busy (load {machine.load:.1f}). That slows PyTorch most, and so "
            "flatters the ratios: run this again when it is idle."
        )
    timed = {run.name for run in speeds.rivals}
    if runs := sorted(speeds.models + speeds.rivals, key=lambda run: run.size_hw):
        legend = [f"{rival}: {name}" for rival, name in RIVAL_NAMES.items() if rival in timed]
        parts.append("\n".join(["Measured. Times are p50 / p99 in ms.", _runs(runs), *legend]))
    rivals = [rival for rival in RIVAL_NAMES if rival in timed]
    if speeds.ratios:
        parts.append(f"Times as fast as each rival, by p50.\n{_ratios(speeds.ratios, rivals)}")
    if speeds.tiers:
        parts.append(
            "Each tier in a stream, with perceiving and motion, and times as fast as each rival, "
            f"by the mean.\n{_tiers(speeds.tiers, rivals)}"
        )
    if speeds.tier_streams:
        parts.append(f"`damenet stream`, file to file.\n{_streams(speeds.tier_streams)}")
    if speeds.delays:
        parts.append(f"A live 30 fps camera, from RTSP in to RTP out.\n{_delays(speeds.delays)}")
    if speeds.overhead:
        rows = [[size_name(run.size_hw), _latency(run, TOTAL)] for run in speeds.overhead]
        table = text_table(["size", "p50 / p99 ms"], rows)
        parts.append(f"The runtime's own work, around a backend that takes no time.\n{table}")
    if speeds.video:
        stages = ("decode", "encode")
        rows = [
            [size_name(run.size_hw), *(_latency(run, stage) for stage in stages)]
            for run in speeds.video
        ]
        parts.append(f"H.264 in software, p50 / p99 in ms.\n{text_table(['size', *stages], rows)}")
    parts += [
        f"A {size_name(run.size_hw)} stream on {run.backend}, file to file, peaked at "
        f"{run.peak_memory_mb:.0f} MB ({run.restored_frames} of {run.frames} frames restored)."
        for run in speeds.streams
    ]
    if speeds.costs:
        parts += [
            f"Counted from the graphs, for one frame.\n{_counts(speeds.costs)}",
            "Roofline in frames a second: a BOUND from peak specifications, NOT A MEASUREMENT.\n"
            + _bounds(speeds.costs),
        ]
    notes = [f"Skipped {name}: {reason}" for name, reason in speeds.skipped.items()]
    notes += [f"FAILED {name}: {reason}" for name, reason in speeds.failed.items()]
    return "\n\n".join(filter(None, [*parts, "\n".join(notes)]))


def _latency(run: Run, stage: str) -> str:
    found = run.timing.stages.get(stage)
    return f"{found.p50_ms:.1f} / {found.p99_ms:.1f}" if found else "-"


def _runs(runs: list[Run]) -> str:
    rows = [
        [
            run.name,
            size_name(run.size_hw),
            str(run.timing.frames),
            *(_latency(run, stage) for stage in _STAGES),
            f"{run.timing.fps:.2f}",
            cell(run.timing.peak_memory_mb, ".0f"),
        ]
        for run in runs
    ]
    return text_table(["", "size", "frames", *_STAGES, "fps", "peak MB"], rows)


def _ratios(ratios: list[Ratios], rivals: list[Rival]) -> str:
    rows = [
        [
            found.name,
            size_name(found.size_hw),
            *(cell(found.times_as_fast_as.get(rival), ".2f") for rival in rivals),
            cell(found.cost_over_720p, ".2f"),
        ]
        for found in ratios
    ]
    return text_table(["", "size", *rivals, "cost over 720p"], rows)


def _tiers(runs: list[TierRun], rivals: list[Rival]) -> str:
    rows = [
        [
            f"{run.tier}, {run.name}",
            size_name(run.size_hw),
            str(run.timing.frames),
            f"{1000 / run.timing.fps:.1f}",
            f"{run.timing.stages[TOTAL].p99_ms:.1f}",
            f"{run.timing.fps:.1f}",
            cell(run.timing.peak_memory_mb, ".0f"),
            *(cell(run.times_as_fast_as.get(rival), ".1f") for rival in rivals),
        ]
        for run in runs
    ]
    return text_table(["", "size", "frames", "mean ms", "p99 ms", "fps", "peak MB", *rivals], rows)


def _streams(runs: list[StreamRun]) -> str:
    bypass_fps = {run.backend: run.fps for run in runs if run.tier == "bypass"}

    def share(run: StreamRun) -> float | None:
        most = bypass_fps.get(run.backend)
        return run.fps / most if run.fps and most else None

    rows = [
        [
            f"{run.tier}, {run.backend}",
            size_name(run.size_hw),
            str(run.frames),
            cell(run.fps, ".1f"),
            cell(share(run), ".2f"),
            f"{run.peak_memory_mb:.0f}",
        ]
        for run in runs
    ]
    return text_table(["", "size", "frames", "fps", "share of bypass", "peak MB"], rows)


def _delays(delays: list[Delay]) -> str:
    rows = [
        [
            f"{delay.name}, {delay.backend}",
            size_name(delay.size_hw),
            *(f"{value:.1f}" for value in (delay.fps, delay.p50_ms, delay.p95_ms)),
        ]
        for delay in delays
    ]
    return text_table(["", "size", "fps out", "p50 ms", "p95 ms"], rows)


def _counts(costs: list[FrameCost]) -> str:
    rows = [
        [
            f"{network} {cost.precision}",
            size_name(cost.size_hw),
            f"{counts.multiply_adds / 1e9:.2f}",
            f"{counts.multiply_adds / prod(cost.size_hw):.0f}" if network not in _SMALL else "-",
            f"{counts.int8_multiply_adds / max(counts.multiply_adds, 1):.0%}",
            str(counts.layers),
            f"{counts.bytes_moved / 1e6:.0f}",
        ]
        for cost in costs
        for network, counts in cost.networks.items()
    ]
    header = ["", "padded size", "G multiply-adds", "a pixel", "in INT8", "layers", "MB moved"]
    return text_table(header, rows)


def _bounds(costs: list[FrameCost]) -> str:
    rows = [
        [
            f"{tier}, {cost.precision}",
            size_name(cost.size_hw),
            *(f"{bounds[board].max_fps:.0f}" for board in BOARDS),
        ]
        for cost in costs
        for tier, bounds in cost.tiers.items()
    ]
    return text_table(["", "padded size", *BOARDS], rows)
