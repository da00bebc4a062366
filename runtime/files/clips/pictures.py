"""Encode the restored video track of a clip, to be shown as its input was."""

from fractions import Fraction

import av
import numpy as np
from av.container import OutputContainer
from av.filter import Graph
from av.video.frame import PictureType
from av.video.reformatter import ColorRange

from damenet.configs.stream import Codec, StreamConfig
from damenet.core.picture import EXACT_SCALING, Picture
from damenet.core.yuv import BT601, BT709, BT2020, Coding
from damenet.errors import DamenetError
from damenet.runtime.live.inputs import Source
from damenet.runtime.live.inputs.file import FileSource, Mark
from damenet.runtime.live.outputs.encoder import fitted
from damenet.runtime.live.outputs.h264 import encoder_options
from damenet.runtime.live.recording.timeline import Shot
from damenet.runtime.live.transport.bitstream import TICK, TICKS_PER_S

_UNSTATED = (0, 2, 3)  # as ITU-T H.273 numbers primaries and transfers
_H265_LEAST_SIDE = 16
_MOST_BITS = 10


class PictureTrack:
    """One packet out for each frame in, so that nothing is held back when a run is stopped.

    It keeps the input's matrix, range and depth, so that planes go in as they are.
    """

    def __init__(
        self,
        container: OutputContainer,
        source: Source,
        first: Shot,
        size_hw: tuple[int, int],
        config: StreamConfig,
    ) -> None:
        codec = config.codec
        if codec == "h265" and min(size_hw) < _H265_LEAST_SIDE:
            raise DamenetError(f"H.265 needs {_H265_LEAST_SIDE} px a side: use --codec h264")
        self.lost: list[str] = []
        self._size_hw = height, width = size_hw
        self._key_pts: int | None = None
        primaries, transfer, bits, first_field = BT709, BT709, 8, None
        if isinstance(source, FileSource):
            primaries, transfer, bits = source.primaries, source.transfer, source.bits
            first_field = self._first_field(source.marks[first.result.index], codec)
        coding = first.result.raw_picture.coding or Coding(BT2020 if primaries == BT2020 else BT601)
        self._coding = coding = coding._replace(bits=min(coding.bits, _MOST_BITS))
        if bits > coding.bits:
            self.lost.append(f"{bits}-bit depth (the picture is now {coding.bits}-bit)")

        rate = Fraction(source.fps).limit_denominator(1001)
        library, crf = ("libx265", 19) if codec == "h265" else ("libx264", 17)
        fields = f":{first_field}=1" if first_field else ""
        options = encoder_options(library, "veryfast", crf, config.bitrate_kbps, fields)
        if first_field:
            options["field_order"] = "tt" if first_field == "tff" else "bb"
        stream = container.add_stream(library, rate, options)
        assert isinstance(stream, av.VideoStream)
        self.stream, context = stream, stream.codec_context
        stream.time_base = context.time_base = TICK
        context.height, context.width = size_hw
        # 4:2:0 cannot hold an odd side, nor a field with an odd height.
        chroma = 444 if width % 2 or height % (4 if first_field else 2) else 420
        context.pix_fmt = self._format = f"yuv{chroma}p{'10le' * (coding.bits > 8)}"
        if first.pixel_aspect:
            context.sample_aspect_ratio = first.pixel_aspect
        if codec == "h265" and container.format.name in ("mp4", "mov"):
            context.codec_tag = "hvc1"  # Apple's players refuse the default
        context.color_primaries = BT709 if primaries in _UNSTATED else primaries
        context.color_trc = BT709 if transfer in _UNSTATED else transfer
        context.colorspace = coding.matrix
        context.color_range = ColorRange.JPEG if coding.full_range else ColorRange.MPEG
        self._fields: Graph | None = None
        if first_field:
            self._fields = graph = Graph()  # PyAV has no other way to flag a frame
            graph.threads = 1
            buffer = graph.add_buffer(None, width, height, av.VideoFormat("bgr24"), time_base=TICK)
            graph.link_nodes(buffer, graph.add("setfield", first_field), graph.add("buffersink"))

    def encode(self, picture: Picture, pts: int) -> av.Packet:
        picture = fitted(picture, self._size_hw)
        frame = self._woven(picture) if self._fields else picture.to_av(self._coding, self._format)
        frame.pts, frame.time_base = pts, TICK
        if self._key_pts is None or pts - self._key_pts >= TICKS_PER_S:
            frame.pict_type, self._key_pts = PictureType.I, pts
        try:
            (packet,) = self.stream.encode(frame)
        except av.error.ExternalError as error:
            raise DamenetError("the encoder failed, as it does without enough memory") from error
        return packet

    def _woven(self, picture: Picture) -> av.VideoFrame:
        """Flagged first, so that each field keeps its own colour."""
        assert self._fields
        self._fields.push(av.VideoFrame.from_ndarray(np.ascontiguousarray(picture.bgr), "bgr24"))
        frame = self._fields.pull()
        assert isinstance(frame, av.VideoFrame)
        frame.colorspace = self._coding.matrix  # the result takes it over
        return frame.reformat(
            format=self._format, dst_color_range="MPEG", interpolation=EXACT_SCALING, threads=1
        )

    def _first_field(self, first: Mark, codec: Codec) -> str | None:
        if first.first_field is None:
            return None
        is_scaled = self._size_hw[0] != first.height
        if first.turn.transpose or codec == "h265" or self._size_hw[0] % 2 or is_scaled:
            self.lost.append("the field order (the picture is now flagged progressive)")
            return None
        return "tff" if (first.first_field == "top") != first.turn.flip else "bff"
