"""Fly `damenet stream` for a long time while its camera is killed and its backend fails.

The camera is MediaMTX on loopback and the backend is the tests' fake, so this measures the runtime
and not the model. It needs Linux, mediamtx, ffmpeg and the dev extra. Run it from the checkout:

    python -m scripts.soak [--minutes 15] [--kills 10]
"""

import argparse
import socket
import statistics
import tempfile
import time
from collections import Counter
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from urllib.request import ProxyHandler, build_opener

import av
import numpy as np

from tests.core.fakes import scene
from tests.stream.rig import RtspCamera, StreamProcess, free_port, read_lines, write_video

_FPS, _SIZE_HW = 10, (192, 256)
_OUTAGE_S = 3
_FAULT_EVERY_S = 10
_CAP_MB_PER_MINUTE = 1  # less than is written, so that the cap has to delete
_ALLOWED_GROWTH_MB = 10


class Usage(NamedTuple):
    memory_mb: float
    threads: int
    descriptors: int


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--kills", type=int, default=10)
    arguments = parser.parse_args()
    cap_mb = _CAP_MB_PER_MINUTE * arguments.minutes
    with tempfile.TemporaryDirectory(prefix="damenet-soak-") as name:
        folder = Path(name)
        spells, exit_code = _fly(folder, 60 * arguments.minutes, arguments.kills, cap_mb)
        checks = {"SIGTERM gave exit status 0": exit_code == 0}
        checks |= _check_usage(spells)
        checks |= _check_outputs(folder, arguments.kills, cap_mb)
    for claim, holds in checks.items():
        print("ok    " if holds else "FAILED", claim)
    return 0 if all(checks.values()) else 1


def _fly(folder: Path, length_s: float, kills: int, cap_mb: float) -> tuple[list[Usage], int]:
    """The usage at the end of each spell between kills, and the exit status."""
    frames = [np.roll(scene(size_hw=_SIZE_HW), 4 * step, 1) for step in range(64)]
    camera = RtspCamera(folder, write_video(folder / "loop.mp4", frames, _FPS, g="10", bf="0"))
    preview_port = free_port()
    stream = StreamProcess(
        folder,
        *("--input", camera.url, "--fps", _FPS, "--telemetry", "telemetry.jsonl"),
        *("--output", "flight/", "--raw-output", "flight/"),
        *("--segment-seconds", 20, "--max-disk-gb", cap_mb / 1000),
        *("--output", f"rtp://127.0.0.1:{free_port(socket.SOCK_DGRAM)}"),
        *("--mavlink", f"udpout:127.0.0.1:{free_port(socket.SOCK_DGRAM)}"),
        *("--preview", preview_port),
        fault_every_s=_FAULT_EVERY_S,
    )
    browser, spells, started_s = build_opener(ProxyHandler({})), [], time.monotonic()
    try:
        for spell in range(kills + 1):
            if spell:
                camera.kill()
                time.sleep(_OUTAGE_S)
            camera.start()
            samples = []
            while not samples or time.monotonic() < started_s + length_s * (spell + 1) / (
                kills + 1
            ):
                time.sleep(1)
                samples.append(_usage(stream.pid))
                with suppress(OSError):  # there is no picture before the first frame
                    browser.open(f"http://127.0.0.1:{preview_port}/frame.jpg", timeout=5).close()
            spells.append(Usage(*map(statistics.median_low, zip(*samples[-9:], strict=True))))
            print(f"{(time.monotonic() - started_s) / 60:5.1f} min: {spells[-1]}", flush=True)
        stream.terminate()
        return spells, stream.wait(20)
    finally:
        stream.kill()
        camera.kill()


def _usage(pid: int) -> Usage:
    """Of the process and its children together."""
    memory_kb = threads = descriptors = 0
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, KeyError):
            lines = (process / "status").read_text().splitlines()
            status = {key: value.split() for key, _, value in (n.partition(":") for n in lines)}
            if str(pid) in (process.name, *status["PPid"]):
                memory_kb += int(status["VmRSS"][0])
                threads += int(status["Threads"][0])
                descriptors += len(list((process / "fd").iterdir()))
    return Usage(round(memory_kb / 1024, 1), threads, descriptors)


def _check_usage(spells: list[Usage]) -> dict[str, bool]:
    """From after the first reconnection, by when every kind of buffer has been made once."""
    first, last = spells[:2][-1], spells[-1]
    return {
        f"memory went from {first.memory_mb} to {last.memory_mb} MB": (
            last.memory_mb - first.memory_mb < _ALLOWED_GROWTH_MB
        ),
        f"threads went from {first.threads} to {last.threads}": last.threads <= first.threads,
        f"descriptors went from {first.descriptors} to {last.descriptors}": (
            last.descriptors <= first.descriptors
        ),
    }


def _check_outputs(folder: Path, kills: int, cap_mb: float) -> dict[str, bool]:
    lines = read_lines(folder / "telemetry.jsonl")
    steps = list(pairwise(lines))
    outages = sum(after["time"] - before["time"] > _OUTAGE_S for before, after in steps)
    recoveries = sum((a["mode"], b["mode"]) == ("fault", "restored") for a, b in steps)
    listed = Counter(place["file"] for line in lines for place in line["recordings"])
    files = sorted((folder / "flight").iterdir())
    whole = sum(_frames_in(file) == listed[f"flight/{file.name}"] for file in files)
    size_mb = sum(file.stat().st_size for file in files) / 1e6
    modes = dict(Counter(line["mode"] for line in lines))
    return {
        f"frames resumed after {outages} outages, for {kills} kills": outages >= kills,
        f"restoration resumed after {recoveries} faults; frames: {modes}": recoveries > 0,
        f"{whole} of {len(files)} recordings play every frame that the telemetry lists": (
            whole == len(files) > 0
        ),
        f"they take {size_mb:.1f} of {cap_mb:g} MB, after {len(listed) - len(files)} deletions": (
            size_mb <= cap_mb
        ),
    }


def _frames_in(path: Path) -> int:
    with av.open(str(path)) as container:
        return sum(not frame.is_corrupt for frame in container.decode(video=0))


if __name__ == "__main__":
    raise SystemExit(main())
