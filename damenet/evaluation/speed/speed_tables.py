"""A benchmark's results as text."""

from damenet.evaluation.speed.commands import FPS
from damenet.evaluation.speed.roofline import BOARDS, FrameCost
from damenet.evaluation.speed.speeds import Run, Speeds, size_name
from damenet.evaluation.tables import cell, text_table
from damenet.runtime.restore.governor import TO_STAY, fitting_size


def speed_tables(speeds: Speeds) -> str:
    machine = speeds.machine
    versions = ", ".join(f"{name} {version}" for name, version in machine.versions.items())
    parts = [
        f"Model {speeds.model_id} on {machine.processor}, {machine.cores} cores, "
        f"{machine.gpu or 'no GPU for TensorRT'}.\n{versions}"
    ]
    if machine.load and machine.load > machine.cores / 2:
        parts.append(f"The machine was busy (load {machine.load:.1f}): run this again when idle.")
    tables = {
        "Measured: a frame of a stream, or one photo. The host's time is CPU time.": (
            ["frames", "mean ms", "p99 ms", "peak MB", "times as fast as"],
            [_timed(run) for run in sorted(speeds.runs + speeds.rivals, key=lambda r: r.size_hw)],
        ),
        "`damenet stream`, file to file.": (
            ["frames", "fps", "peak MB"],
            [
                [
                    f"{run.work}, {run.backend}",
                    size_name(run.size_hw),
                    str(run.frames),
                    cell(run.fps, ".1f"),
                    f"{run.peak_memory_mb:.0f}",
                ]
                for run in speeds.files
            ],
        ),
        f"A live {FPS} fps camera in snow, from the first frame out.": (
            ["fps out", "on the video tier", "latency p50 / p95 ms"],
            [
                [
                    run.backend,
                    size_name(run.size_hw),
                    f"{run.fps:.1f}",
                    f"{run.video_share:.0%}",
                    f"{run.latency_p50_ms:.0f} / {run.latency_p95_ms:.0f}",
                ]
                for run in speeds.live
            ],
        ),
        "Counted from the graphs, for one padded frame.": (
            ["G multiply-adds", "in INT8", "layers", "MB moved"],
            [row for cost in speeds.costs for row in _counted(cost)],
        ),
        "Roofline in frames a second: a BOUND from peak specifications, NOT A MEASUREMENT.": (
            list(BOARDS),
            [row for cost in speeds.costs for row in _bounded(cost)],
        ),
    }
    for title, (header, rows) in tables.items():
        parts += [f"{title}\n{text_table(['', 'size', *header], rows)}"] if rows else []
    notes = [f"Skipped {name}: {reason}" for name, reason in speeds.skipped.items()]
    notes += [f"FAILED {name}: {reason}" for name, reason in speeds.failed.items()]
    notes += [verdict(run, speeds) for run in speeds.runs if run.work == "video"]
    return "\n\n".join(filter(None, [*parts, "\n".join(notes)]))


def verdict(run: Run, speeds: Speeds) -> str:
    """The tier must fit as the governor asks, and keep up beside the decoder and the encoder."""
    key = run.work, run.backend, run.size_hw
    files_fps = [f.fps for f in speeds.files if f.fps and (f.work, f.backend, f.size_hw) == key]
    fps = min([TO_STAY * 1000 / run.timing.mean_ms, *files_fps])
    subject = (
        f"{FPS} fps at {size_name(run.size_hw)} with {run.backend}: it has room for {fps:.0f}."
    )
    if fps >= FPS:
        return f"The video tier WILL hold {subject}"
    size = fitting_size(run.size_hw, TO_STAY / fps, 1 / FPS)
    advice = f" Try --size {size[0]}x{size[1]}." if size else ""
    return f"The video tier will NOT hold {subject}{advice}"


def _timed(run: Run) -> list[str]:
    timing, name = run.timing, ", ".join(filter(None, [run.work, run.backend]))
    ratios = ", ".join(f"{rival} {times:.1f}" for rival, times in run.times_as_fast_as.items())
    times = f"{timing.mean_ms:.1f}", f"{timing.p99_ms:.1f}", cell(timing.peak_memory_mb, ".0f")
    return [name, size_name(run.size_hw), str(timing.frames), *times, ratios or "-"]


def _counted(cost: FrameCost) -> list[list[str]]:
    return [
        [
            f"{network}, {cost.precision}",
            size_name(cost.size_hw),
            f"{counts.multiply_adds / 1e9:.2f}",
            f"{counts.int8_multiply_adds / max(counts.multiply_adds, 1):.0%}",
            str(counts.layers),
            f"{counts.bytes_moved / 1e6:.0f}",
        ]
        for network, counts in cost.networks.items()
    ]


def _bounded(cost: FrameCost) -> list[list[str]]:
    size = size_name(cost.size_hw)
    return [
        [f"{tier}, {cost.precision}", size, *(f"{each.max_fps:.0f}" for each in bounds.values())]
        for tier, bounds in cost.tiers.items()
    ]
