"""Play a clip as a live network camera through `run_stream.py`, and say what reaches the ground.

    python -m scripts.live_rate [CLIP] [--seconds 30] [--keep FOLDER] [FLAGS OF damenet stream]

It fails unless 20 frames a second go out. With no clip the camera is 720p in dark rain, and every
frame must also have its dark lifted. It needs `ffmpeg`.
"""

import argparse
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from damenet.core.frames import Frame
from damenet.core.picture import Picture
from damenet.mdur.degrade import degrade
from damenet.runtime.app.demo.flight import SHIPPED_PHOTO
from damenet.runtime.live.transport.bitstream import TICKS_PER_S
from tests.runtime.rig import ROOT, ffmpeg, free_rtp_port, read_lines, write_video

_LEAST_FPS = 20
_LEAST_LIFT = 1.5
_WARM_UP_S, _SILENCE_S = 5.0, 120.0
_LOOP_FRAMES = 120
_RAIN_SEED, _DARK_SEED = 6, 5  # each draws a strength near the middle of its range
_AS_A_CAMERA = (
    "-an -pix_fmt yuv420p -c:v libx264 -preset veryfast -tune zerolatency -g 30 -threads 1 "
    "-crf 18 -maxrate 4M -bufsize 2M -x264-params repeat-headers=1"
)


def dark_rain(size_wh: tuple[int, int]) -> Iterator[Frame]:
    """A pan over the demo's photo and back. The same streaks fall in another place each frame."""
    photo = cv2.resize(cv2.imread(str(SHIPPED_PHOTO)), size_wh, interpolation=cv2.INTER_AREA)
    rng = np.random.default_rng(0)
    for index in range(_LOOP_FRAMES):
        clean = np.roll(photo, 2 * min(index, _LOOP_FRAMES - index), 1)
        shift = rng.integers(clean.shape[:2])
        wet = degrade(np.roll(clean, -shift, (0, 1)), ("rain",), np.random.default_rng(_RAIN_SEED))
        in_place = np.roll(wet.frame, shift, (0, 1))
        yield degrade(in_place, ("low_light",), np.random.default_rng(_DARK_SEED)).frame


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--keep", type=Path, help="a new folder for the video, telemetry and log")
    words = sys.argv[1:]
    clip = Path(words.pop(0)) if words and not words[0].startswith("-") else None
    arguments, flags = parser.parse_known_args(words)
    folder = arguments.keep or Path(tempfile.mkdtemp(prefix="damenet-live-"))
    if arguments.keep and folder.exists():
        parser.error(f"{folder} exists: name a new folder")
    folder.mkdir(parents=True, exist_ok=True)
    played = clip or write_video(folder / "dark-rain.mp4", list(dark_rain((1280, 720))))
    ffmpeg("-i", played, *_AS_A_CAMERA.split(), folder / "camera.mp4")

    received = _fly(folder, _WARM_UP_S + arguments.seconds, flags)
    lines = read_lines(folder / "telemetry.jsonl")
    from_s = lines[0]["time"] + _WARM_UP_S
    # The link's clock starts at the first frame, and runs with the frames' own times.
    spans = [
        (lines[0]["time"] + (ticks - received[0][1]) % 2**32 / TICKS_PER_S, came_s)
        for came_s, ticks in received
    ]
    fps = _report(
        [span for span in spans if span[0] >= from_s], [n for n in lines if n["time"] >= from_s]
    )
    print(f"the video, telemetry and log are in {folder}")
    lifted = True
    if clip is None:
        dark = np.mean(list(_levels(folder / "camera.mp4")))
        lift = min(_levels(folder / "restored.mp4", _WARM_UP_S)) / dark
        print(f"the dimmest frame is {lift:.2f} times as bright as the camera's {dark:.0f} levels")
        lifted = lift >= _LEAST_LIFT
    return 0 if fps >= _LEAST_FPS and lifted else 1


def _fly(folder: Path, seconds: float, flags: list[str]) -> list[tuple[float, int]]:
    """When each frame's last packet reached the ground, with its RTP time."""
    port, received = free_rtp_port(), []
    lines = ["v=0", "c=IN IP4 127.0.0.1", f"m=video {port} RTP/AVP 96", "a=rtpmap:96 H264/90000"]
    (folder / "camera.sdp").write_text("\n".join(lines))
    play = ["ffmpeg", "-v", "error", "-nostdin", "-re", "-stream_loop", "-1"]
    play += ["-i", str(folder / "camera.mp4"), "-c", "copy", "-f", "rtp", f"rtp://127.0.0.1:{port}"]
    with socket.socket(type=socket.SOCK_DGRAM) as ground, (folder / "log").open("wb") as log:
        ground.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
        ground.bind(("127.0.0.1", 0))
        ground.settimeout(1)
        command = [sys.executable, str(ROOT / "run_stream.py"), f"--input={folder / 'camera.sdp'}"]
        command += [f"--output=rtp://127.0.0.1:{ground.getsockname()[1]}"]
        command += [
            f"--output={folder / 'restored.mp4'}",
            f"--telemetry={folder / 'telemetry.jsonl'}",
        ]
        with (
            subprocess.Popen(play, stdout=subprocess.DEVNULL) as camera,
            subprocess.Popen([*command, *flags], stdout=log, stderr=log) as stream,
        ):
            try:
                until_s = time.time() + _SILENCE_S
                while time.time() < until_s and stream.poll() is None:
                    with suppress(TimeoutError):
                        if (packet := ground.recv(2048))[1] >= 0x80:  # the marker ends a frame
                            received.append((time.time(), int.from_bytes(packet[4:8], "big")))
                            until_s = received[0][0] + seconds
            finally:
                stream.terminate()
                stream.wait()
                camera.terminate()
    if not received or received[-1][0] - received[0][0] < seconds - 1:
        raise SystemExit(f"the stream gave out:\n{(folder / 'log').read_text()}")
    return received


def _report(spans: list[tuple[float, float]], lines: list[dict[str, Any]]) -> float:
    """`spans` run from a frame's arrival to its leaving. Returns the rate."""
    fps = (len(spans) - 1) / (spans[-1][1] - spans[0][1])
    camera_fps = (lines[-1]["index"] - lines[0]["index"]) / (lines[-1]["time"] - lines[0]["time"])
    longest_ms = 1000 * max(b[1] - a[1] for a, b in pairwise(spans))
    median_ms, late_ms = 1000 * np.percentile([left - came for came, left in spans], [50, 95])
    changes = sum(a["tier"] != b["tier"] for a, b in pairwise(lines))

    def shares(names: Iterable[str]) -> str:
        counts = Counter(names).most_common()
        return ", ".join(f"{name} {count / len(lines):.0%}" for name, count in counts) or "none"

    print(f"{len(lines)} frames, from {_WARM_UP_S:g} s after the first")
    print(f"rate: {fps:.1f} fps out of {camera_fps:.1f}; the longest gap was {longest_ms:.0f} ms")
    print(f"delay, last packet in to last out: median {median_ms:.0f} ms, 95% {late_ms:.0f} ms")
    print(f"tiers: {shares(n['tier'] or 'untouched' for n in lines)}, with {changes} changes")
    print(f"modes: {shares(line['mode'] for line in lines)}")
    print(f"removed: {shares(factor for line in lines for factor in line['active'])}")
    print(f"left in: {shares(factor for line in lines for factor in line['left'])}")
    return fps


def _levels(video: Path, from_s: float = 0.0) -> Iterator[float]:
    with av.open(str(video)) as container:
        for frame in container.decode(video=0):
            if frame.time >= from_s:
                yield float(Picture.from_av(frame).bgr.mean())


if __name__ == "__main__":
    raise SystemExit(main())
