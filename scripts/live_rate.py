"""Feed `damenet stream` a live RTSP camera in dark rain, and count what reaches the ground.

    python -m scripts.live_rate [--size 1280x720] [--seconds 30] [FLAGS OF damenet stream]

It fails unless 20 frames a second go out, and every one of them has its dark lifted.
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

import cv2
import numpy as np

from damenet.core.frames import Frame
from damenet.evaluation.speed.delay import WARM_UP_S, pan, run_live
from damenet.evaluation.speed.loopback import numbered
from damenet.mdur.degrade import degrade
from damenet.runtime.app.demo.flight import SHIPPED_PHOTO

_LEAST_FPS = 20
_LEAST_LIFT = 1.5
_RAIN_SEED, _DARK_SEED = 6, 5  # each draws a strength near the middle of its range


def dark_rain(size_wh: tuple[int, int]) -> Iterator[Frame]:
    """A pan over the demo's photo. The same streaks fall in another place in each frame."""
    photo = cv2.resize(cv2.imread(str(SHIPPED_PHOTO)), size_wh, interpolation=cv2.INTER_AREA)
    rng = np.random.default_rng(0)
    for clean in pan(photo):
        shift = rng.integers(clean.shape[:2])
        wet = degrade(np.roll(clean, -shift, (0, 1)), ("rain",), np.random.default_rng(_RAIN_SEED))
        in_place = np.roll(wet.frame, shift, (0, 1))
        yield degrade(in_place, ("low_light",), np.random.default_rng(_DARK_SEED)).frame


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("--size", default="1280x720")
    parser.add_argument("--seconds", type=float, default=30)
    arguments, flags = parser.parse_known_args()
    width, height = map(int, arguments.size.split("x"))
    frames = list(dark_rain((width, height)))
    levels = [numbered(frame, number).mean() for number, frame in enumerate(frames)]
    run = run_live(frames, WARM_UP_S + arguments.seconds, flags)

    # Until the model has loaded, the raw picture goes out.
    first_s = run.telemetry[0]["time"]
    ready = [line["time"] - first_s for line in run.telemetry if line["mode"] == "restored"]
    from_s = max(WARM_UP_S, ready[0] + 1 if ready else 0)
    seen = [each for each in run.sightings if each.came_s >= from_s]
    lines = [line for line in run.telemetry if line["time"] - first_s >= from_s]
    if len(seen) < 2:
        raise SystemExit("too few frames came out to measure: give more --seconds")
    fps = (len(seen) - 1) / (seen[-1].came_s - seen[0].came_s)
    lifts = np.array([each.level / levels[each.number] for each in seen])
    delays_ms = np.percentile([each.delay_ms for each in seen], [50, 95])
    longest_ms = 1000 * max(b.came_s - a.came_s for a, b in pairwise(seen))
    tiers = Counter(f"{line['tier']} (wanted {line['wanted_tier']})" for line in lines)
    changes = sum(a["tier"] != b["tier"] for a, b in pairwise(lines))
    print(f"measured from {from_s:.1f} s after the first frame came out")
    print(f"{fps:.1f} frames a second out, of 30 in; the longest gap was {longest_ms:.0f} ms")
    print(f"delay: median {delays_ms[0]:.0f} ms, 95th percentile {delays_ms[1]:.0f} ms")
    print(f"tiers: {dict(tiers)}, with {changes} changes")
    print(f"modes: {dict(Counter(line['mode'] for line in lines))}")
    print(f"factors: {dict(Counter(name for line in lines for name in line['active']))}")
    print(
        f"{(lifts >= _LEAST_LIFT).sum()} of {len(lifts)} frames are at least {_LEAST_LIFT} times "
        f"as bright as the camera's {np.mean(levels):.0f} levels; the least is {lifts.min():.2f}"
    )
    return 0 if fps >= _LEAST_FPS and lifts.min() >= _LEAST_LIFT else 1


if __name__ == "__main__":
    raise SystemExit(main())
