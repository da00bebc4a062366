"""Score a model on a camera's grain, beside FFmpeg's `nlmeans` at its best strength.

The grain is not the training's: it is shot noise in linear light, and its codec has B-frames.
"""

import argparse
import io
from collections.abc import Sequence
from pathlib import Path

import av
import cv2
import numpy as np
from numpy.random import Generator

from damenet import DamenetError, Restorer
from damenet.core.frames import Floats, Frame
from damenet.core.photos import VIDEO_SUFFIXES
from damenet.evaluation.quality.filters import through_ffmpeg
from damenet.evaluation.quality.footage import Clip, named_files, played
from damenet.evaluation.tables import text_table
from damenet.mdur.camera import to_floats, to_frame
from damenet.mdur.metrics import psnr

GRAINS = {"strong": (0.022, (6, 9, 13)), "faint": (0.0035, (2.5, 3.5, 5))}
"""The noise's variance at white, and the strengths of `nlmeans` to try."""
_FRAMES, _CROP_HW = 16, (288, 384)
_SCORED = slice(3, None, 4)


def with_grain(frame: Frame, variance: float, rng: Generator) -> Frame:
    """Drawn on a Bayer mosaic, then demosaiced, smoothed and sharpened."""
    x = to_floats(frame)
    rows, columns = np.indices(x.shape[:2])
    mosaic = x[rows, columns, 2 - rows % 2 - columns % 2] ** 2.2
    noise = rng.normal(0, np.sqrt(variance * mosaic + (0.8 * variance) ** 2))
    light = x**2.2 + _demosaiced(noise)
    grain = (light.clip(0, 1) ** (1 / 2.2) - x).astype(np.float32)
    luma, *chroma = cv2.split(cv2.cvtColor(grain, cv2.COLOR_BGR2YCrCb))
    luma = cv2.GaussianBlur(luma, (0, 0), 0.6)
    luma += 0.8 * (luma - cv2.GaussianBlur(luma, (0, 0), 1.2))
    planes = [luma, *(cv2.GaussianBlur(plane, (0, 0), 1.5) for plane in chroma)]
    return to_frame(x + cv2.cvtColor(cv2.merge(planes), cv2.COLOR_YCrCb2BGR))


def _demosaiced(mosaic: Floats) -> Floats:
    whole = ((mosaic.clip(-1, 1) + 1) * 32767).astype(np.uint16)
    return cv2.cvtColor(whole, cv2.COLOR_BayerBG2BGR) / 32767 - 1


def _coded(frames: Sequence[Frame]) -> list[Frame]:
    file = io.BytesIO()
    with av.open(file, "w", "matroska") as container:
        stream = container.add_stream("libx264", 30, options={"crf": "20", "threads": "1"})
        stream.height, stream.width = frames[0].shape[:2]
        for frame in frames:
            planes: Frame = cv2.cvtColor(frame, cv2.COLOR_BGR2YUV_I420)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
        container.mux(stream.encode(None))
    with av.open(io.BytesIO(file.getvalue()), "r") as container:
        decoded = container.decode(video=0)
        return [cv2.cvtColor(each.to_ndarray(), cv2.COLOR_YUV2BGR_I420) for each in decoded]


def scores_db(restorer: Restorer, clip: Clip, grain: str) -> list[float]:
    """The input's PSNR, the model's gain, and that of `nlmeans` at each strength."""
    (clean, times), (variance, strengths) = clip.read(), GRAINS[grain]
    clean = [frame[: len(frame) // 2 * 2, : frame.shape[1] // 2 * 2] for frame in clean]
    rng = np.random.default_rng(1)
    grainy = _coded([with_grain(frame, variance, rng) for frame in clean])
    outputs = [
        grainy[_SCORED],
        [result.frame for result in played(restorer, grainy, times)][_SCORED],
        *(through_ffmpeg(grainy[_SCORED], "nlmeans", f"s={each}") for each in strengths),
    ]
    before, *after = (float(np.mean(list(map(psnr, each, clean[_SCORED])))) for each in outputs)
    return [before, *(each - before for each in after)]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path, help="clean video")
    parser.add_argument("--model", type=Path, metavar="BUNDLE", help="default: the shipped model")
    arguments = parser.parse_args(argv)
    found = named_files(arguments.clips, VIDEO_SUFFIXES, "it needs video clips", None)
    clips = [Clip(path, name, _FRAMES, _CROP_HW) for path, name in found]
    for clip in clips:
        clip.check(_FRAMES)
    rows = []
    with Restorer(arguments.model) as restorer:
        for grain in GRAINS:
            each = np.array([scores_db(restorer, clip, grain) for clip in clips])
            before, gain, *filtered = each.mean(0)
            gains = gain, each[:, 1].min(), max(filtered)
            rows.append([grain, f"{before:.1f}", *(f"{value:+.1f}" for value in gains)])
    print(text_table(["grain", "input, dB", "gain", "least gain", "nlmeans"], rows))


if __name__ == "__main__":
    try:
        main()
    except (DamenetError, OSError) as error:
        raise SystemExit(f"error: {error}") from error
