"""Fly `damenet stream` for a long time while its camera, backend, disk and log fail.

The camera is MediaMTX on loopback, and the model is the shipped one, on the video tier. It needs
Linux, mediamtx, ffmpeg, the dev extra, and `unshare` for a small disk of its own. From a checkout:

    python -m scripts.soak [--minutes 15] [--kills 10] [--size 256x192] [--fps 10]
"""

import argparse
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple
from urllib.request import ProxyHandler, build_opener

import av

from damenet.core.sizes import parse_size_hw
from scripts.live_rate import dark_rain
from tests.runtime.rig import RtspCamera, StreamProcess, free_port, read_lines, write_video

_OUTAGE_S, _FULL_S = 3, 5
_FAULT_EVERY_S = 10
_CAP_MB_PER_MINUTE = 1  # less than is written, so that the cap has to delete
_DISK_IN_CAPS, _LEFT_IN_CAPS = 2, 0.6
_ALLOWED_GROWTH_MB = 10
_PAGE = bytes(4096)


class Usage(NamedTuple):
    memory_mb: float
    threads: int
    descriptors: int


class Spell(NamedTuple):
    """The time between two kills of the camera."""

    from_s: float
    to_s: float
    log_stalled: bool
    usage: Usage


class Log:
    """The command's stderr: a pipe that is read, or else left full."""

    def __init__(self) -> None:
        self._reader, self.writer = os.pipe()
        os.set_blocking(self._reader, False)
        self.text = ""

    def read(self) -> None:
        with suppress(BlockingIOError):
            while data := os.read(self._reader, 65536):
                self.text += data.replace(b"\0", b"").decode(errors="replace")

    def stall(self) -> None:
        # Opened anew, so that the command's own end still blocks.
        filler = os.open(f"/proc/self/fd/{self.writer}", os.O_WRONLY | os.O_NONBLOCK)
        for data in (_PAGE, b"\0"):
            with suppress(BlockingIOError):
                while os.write(filler, data):
                    pass
        os.close(filler)


class Soak:
    def __init__(self, folder: Path, minutes: float, kills: int) -> None:
        self.folder, self.length_s, self.kills = folder, 60 * minutes, kills
        self.cap_mb = _CAP_MB_PER_MINUTE * minutes
        self.disk = folder / "disk"
        self.log = Log()
        self.spells: list[Spell] = []
        self.full_s = (0.0, 0.0)
        """From when to when the disk had no room at all."""

    def fly(self, size_wh: tuple[int, int], fps: int) -> int:
        """Returns the command's exit status."""
        clip = write_video(
            self.folder / "loop.mp4", list(dark_rain(size_wh)), fps, g=str(fps), bf="0", crf="23"
        )
        camera, preview_port = RtspCamera(self.folder, clip), free_port()
        stream = self._launch(camera, fps, preview_port)
        started_s = time.monotonic()
        try:
            for spell in range(self.kills + 1):
                stalled = spell % 2 == 1
                if stalled:
                    self.log.stall()
                if spell:
                    camera.kill()
                    time.sleep(_OUTAGE_S)
                camera.start()
                from_s = time.time()
                if spell == self.kills // 2:
                    self._fill_disk()
                until_s = started_s + self.length_s * (spell + 1) / (self.kills + 1)
                usage = self._watch(stream.pid, preview_port, until_s, stalled)
                self.spells.append(Spell(from_s, time.time(), stalled, usage))
                print(f"{(time.monotonic() - started_s) / 60:5.1f} min: {usage}", flush=True)
            self.log.read()
            stream.terminate()
            return stream.wait(30)
        finally:
            self.log.read()
            stream.kill()
            camera.kill()

    def _launch(self, camera: RtspCamera, fps: int, preview_port: int) -> StreamProcess:
        there = [f"127.0.0.1:{free_port(socket.SOCK_DGRAM)}" for _ in range(3)]
        with (self.folder / "telemetry.jsonl").open("wb") as telemetry:
            return StreamProcess(
                self.folder,
                *("--input", camera.url, "--fps", fps, "--telemetry", "/dev/stdout"),
                *("--tier", "video", "--min-fps", 0),
                *("--output", "disk/flight/", "--raw-output", "disk/flight/"),
                *("--segment-seconds", 20, "--max-disk-gb", self.cap_mb / 1000),
                *("--output", f"rtp://{there[0]}", "--output", f"udp://{there[1]}"),
                *("--output", camera.url.replace("/camera", "/drone"), "--link-kbps", 300),
                *("--output", f"srt://127.0.0.1:{camera.srt_port}?streamid=publish:spare"),
                *("--mavlink", f"udpout:{there[2]}", "--preview", preview_port),
                stdout=telemetry,
                stderr=self.log.writer,
                real_model=True,
                fault_every_s=_FAULT_EVERY_S,
            )

    def _watch(self, pid: int, preview_port: int, until_s: float, stalled: bool) -> Usage:
        browser, samples = build_opener(ProxyHandler({})), []
        while not samples or time.monotonic() < until_s:
            time.sleep(1)
            samples.append(_usage(pid))
            if not stalled:
                self.log.read()
            with suppress(OSError):  # there is no picture before the first frame
                browser.open(f"http://127.0.0.1:{preview_port}/frame.jpg", timeout=5).close()
        return Usage(*map(statistics.median_low, zip(*samples[-9:], strict=True)))

    def _fill_disk(self) -> None:
        """Another program takes every free byte for a while, and then leaves less than the cap."""
        time.sleep(_FULL_S)
        from_s = time.time()
        with (self.disk / "ballast").open("wb", buffering=0) as ballast:
            while time.time() < from_s + _FULL_S:
                with suppress(OSError):
                    while ballast.write(_PAGE):
                        pass
                time.sleep(0.02)
            most_bytes = round((_DISK_IN_CAPS - _LEFT_IN_CAPS) * self.cap_mb * 1e6)
            ballast.truncate(min(ballast.tell(), most_bytes))
        self.full_s = from_s, time.time()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument(
        "--kills", type=int, help="default: two for every three minutes, and 2 or more"
    )
    parser.add_argument("--size", type=parse_size_hw, default="256x192", help="the camera's")
    parser.add_argument("--fps", type=int, default=10)
    parser.add_argument("--within", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.within is None:  # the disk is mounted in a namespace, which ends with the run
        with tempfile.TemporaryDirectory(prefix="damenet-soak-") as name:
            again = [sys.executable, "-m", "scripts.soak", *sys.argv[1:], f"--within={name}"]
            return subprocess.run(["unshare", "--map-root-user", "--mount", *again]).returncode
    kills = max(2, arguments.kills or round(arguments.minutes * 2 / 3))
    soak = Soak(arguments.within, arguments.minutes, kills)
    soak.disk.mkdir()
    size = f"size={round(_DISK_IN_CAPS * soak.cap_mb * 1e6)}"
    subprocess.run(["mount", "-t", "tmpfs", "-o", size, "tmpfs", soak.disk], check=True)
    exit_code = soak.fly(arguments.size[::-1], arguments.fps)
    lines = read_lines(soak.folder / "telemetry.jsonl")
    checks = _check_ending(soak.log.text, exit_code)
    checks |= _check_usage([spell.usage for spell in soak.spells])
    checks |= _check_frames(soak.spells, lines) | _check_recordings(soak, lines)
    for claim, holds in checks.items():
        print("ok    " if holds else "FAILED", claim)
    if not all(checks.values()):
        print("The end of the log:", *soak.log.text.splitlines()[-40:], sep="\n")
    return 0 if all(checks.values()) else 1


def _check_ending(log: str, exit_code: int) -> dict[str, bool]:
    """Frames were lost to the full disk, and a run that has lost any must not end with 0."""
    errors = [line for line in log.splitlines() if line.startswith("error: ")]
    reasons = {failure.rpartition(": ")[2] for line in errors for failure in line.split("; ")}
    return {
        f"SIGTERM gave exit status {exit_code}, for {reasons or 'no reason'}": (
            exit_code == 1 and reasons == {"No space left on device"}
        ),
        "the log holds no traceback": "Traceback" not in log,
    }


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


def _check_frames(spells: list[Spell], lines: list[dict[str, Any]]) -> dict[str, bool]:
    restored_s = [line["time"] for line in lines if line["mode"] == "restored"]
    flowed = [spell for spell in spells if any(spell.from_s < t < spell.to_s for t in restored_s)]
    stalled = sum(spell.log_stalled for spell in flowed)
    recoveries = sum((a["mode"], b["mode"]) == ("fault", "restored") for a, b in pairwise(lines))
    modes, tiers = (dict(Counter(line[key] for line in lines)) for key in ("mode", "tier"))
    return {
        f"frames were restored after {len(flowed)} of the camera's {len(spells)} starts, "
        f"{stalled} of them with the log stalled": len(flowed) == len(spells),
        f"restoration resumed after {recoveries} faults; modes {modes}, tiers {tiers}": (
            recoveries > 0
        ),
        f"{tiers.get('video', 0)} of {len(restored_s)} restored frames were on the video tier": (
            tiers.get("video") == len(restored_s)
        ),
    }


def _check_recordings(soak: Soak, lines: list[dict[str, Any]]) -> dict[str, bool]:
    listed: dict[str, list[tuple[float, int]]] = defaultdict(list)
    for line in lines:
        for place in line["recordings"]:
            listed[Path(place["file"]).name].append((line["time"], place["frame"]))
    files = sorted((soak.disk / "flight").iterdir())
    # A file that was open while the disk had no room at all is cut short.
    later = [f for f in files if f.name in listed and listed[f.name][0][0] > soak.full_s[1]]
    whole = sum(_frames_in(file) > listed[file.name][-1][1] for file in later)
    kinds = {f.name.split("-")[0] for f in later if listed[f.name][-1][0] > soak.spells[-1].from_s}
    size_mb = sum(file.stat().st_size for file in files) / 1e6
    deleted = len(listed.keys() - {file.name for file in files})
    return {
        f"after the disk filled, {sorted(kinds)} were recorded to the end": len(kinds) == 2,
        f"{whole} of the {len(later)} files since then play every frame that the telemetry lists": (
            whole == len(later) > 0
        ),
        f"the recordings take {size_mb:.1f} MB, after {deleted} deletions, under a cap of "
        f"{soak.cap_mb:g} on a disk with room for {_LEFT_IN_CAPS * soak.cap_mb:.1f}": (
            size_mb <= soak.cap_mb and deleted > 0
        ),
    }


def _frames_in(path: Path) -> int:
    with av.open(str(path)) as container:
        return sum(not frame.is_corrupt for frame in container.decode(video=0))


if __name__ == "__main__":
    raise SystemExit(main())
