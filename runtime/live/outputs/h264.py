"""H.264 and H.265 in software, one packet out for each frame in."""

from fractions import Fraction

import av
from av.video.frame import PictureType
from av.video.reformatter import ColorRange

from damenet.core.frames import Frame
from damenet.core.picture import Picture, as_picture
from damenet.core.yuv import BT601, BT709, Coding
from damenet.runtime.live.transport.bitstream import TICK, TICKS_PER_S

_NO_KEYS = {"libx264": "keyint=infinite", "libx265": "keyint=-1:open-gop=0:log-level=none"}


def encoder_options(
    library: str, preset: str, crf: int, bitrate_kbps: int | None, extra: str = ""
) -> dict[str, str]:
    """For one packet out for each frame in, and no key frame but those that are asked for."""
    own = f"{_NO_KEYS[library]}:scenecut=0{extra}"
    if bitrate_kbps:
        own += f":vbv-maxrate={bitrate_kbps}:vbv-bufsize={bitrate_kbps // 2}"
    options = {"preset": preset, "tune": "zerolatency", "crf": str(crf), "forced-idr": "1"}
    return options | {f"{library.removeprefix('lib')}-params": own}


class X264:
    library = "libx264"
    _extra = ""

    def __init__(
        self,
        size_hw: tuple[int, int],
        fps: float,
        live: bool,
        bitrate_kbps: int | None,
        pixel_aspect: Fraction | None = None,
        matrix: int = BT601,
    ) -> None:
        self._coding = Coding(matrix)
        context = av.CodecContext.create(self.library, "w")
        assert isinstance(context, av.VideoCodecContext)
        self._context = context
        context.height, context.width = size_hw
        # 4:2:0 cannot hold an odd width or height.
        context.pix_fmt = "yuv444p" if size_hw[0] % 2 or size_hw[1] % 2 else "yuv420p"
        context.time_base = TICK
        context.framerate = Fraction(fps).limit_denominator(1001)
        # Untagged, players would guess the matrix from the size.
        context.colorspace, context.color_range = matrix, ColorRange.MPEG
        context.color_primaries = context.color_trc = BT709
        if pixel_aspect:
            context.sample_aspect_ratio = pixel_aspect
        preset, crf = ("ultrafast", 20) if live else ("veryfast", 17)
        context.options = encoder_options(self.library, preset, crf, bitrate_kbps, self._extra)
        self._key_pts: int | None = None

    def encode(self, picture: Picture | Frame, pts: int) -> tuple[bytes, bool]:
        """The frame's packet, and whether it is a key."""
        frame = as_picture(picture).to_av(self._coding, str(self._context.pix_fmt))
        frame.pts, frame.time_base = pts, TICK
        # Keys go by the clock, not the count: a receiver waits a second however slow the model is.
        if self._key_pts is None or pts - self._key_pts >= TICKS_PER_S:
            frame.pict_type, self._key_pts = PictureType.I, pts
        (packet,) = self._context.encode(frame)
        return bytes(packet), packet.is_keyframe

    def close(self) -> None:
        self._context.encode(None)


class X265(X264):
    library = "libx265"
    _extra = ":repeat-headers=1:info=0"
