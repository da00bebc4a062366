"""The rivals on clips: FFmpeg's filters that look across frames."""

from collections.abc import Iterator, Sequence
from fractions import Fraction

import av
import av.filter

from damenet.core.frames import Frame

FILTERS = {
    "tmedian": "radius=1",
    # The default thresholds, 0.02 and 0.04, would leave the benchmark's noise as it is.
    "atadenoise": "0a=0.2:1a=0.2:2a=0.2:0b=0.5:1b=0.5:2b=0.5",
}
_MIRRORED = {"tmedian": 1}  # it gives nothing for this many frames at either end


def filtered(frames: Sequence[Frame], name: str) -> Iterator[Frame]:
    """One frame for each. Both filters also see later frames, which a live picture cannot."""
    height, width = frames[0].shape[:2]
    graph = av.filter.Graph()
    graph.link_nodes(
        graph.add_buffer(width=width, height=height, format="bgr24", time_base=Fraction(1, 30)),
        graph.add("format", "gbrp"),
        graph.add(name, FILTERS[name]),
        graph.add("format", "bgr24"),
        graph.add("buffersink"),
    ).configure()
    extra = _MIRRORED.get(name, 0)
    for index, frame in enumerate([*frames[extra:0:-1], *frames, *frames[-2 : -2 - extra : -1]]):
        picture = av.VideoFrame.from_ndarray(frame, "bgr24")
        picture.pts = index
        graph.vpush(picture)
        yield from _ready(graph)
    graph.vpush(None)
    yield from _ready(graph)


def _ready(graph: av.filter.Graph) -> Iterator[Frame]:
    try:
        while True:
            yield graph.vpull().to_ndarray().astype("uint8")
    except (av.BlockingIOError, av.EOFError):
        return
