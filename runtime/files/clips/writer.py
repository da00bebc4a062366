"""Write a restored clip so that it plays as far as it got, whenever the run is killed."""

from contextlib import ExitStack, suppress
from threading import Lock
from typing import IO

import av
from av.container import OutputContainer

from damenet.configs.stream import StreamConfig
from damenet.core.picture import Picture
from damenet.errors import DamenetError
from damenet.runtime.files.clips.original import Original
from damenet.runtime.files.clips.pictures import PictureTrack
from damenet.runtime.files.outputs import Output
from damenet.runtime.live.inputs import Source
from damenet.runtime.live.inputs.file import FileSource
from damenet.runtime.live.outputs.overlay import View
from damenet.runtime.live.recording.places import Place, Places
from damenet.runtime.live.recording.recorder import CONTAINERS
from damenet.runtime.live.recording.timeline import Shot
from damenet.runtime.live.transport.bitstream import TICKS_PER_S
from damenet.runtime.live.transport.mpeg_ts import WRITE_BYTES


class ClipWriter:
    """An output's thread writes to it. Then its owner may call `finish`, and calls `release`."""

    def __init__(
        self, source: Source, output: Output, draw: View, config: StreamConfig, mark: str
    ) -> None:
        """`mark` says what restored the pictures."""
        self.name, self.output, self.places = str(output.path), output, Places()
        self.frames = 0
        self._source, self._draw, self._config, self._mark = source, draw, config, mark
        self._container: OutputContainer | None = None
        self._pictures: PictureTrack | None = None
        self._original: Original | None = None
        self._opened = ExitStack()
        self._busy = Lock()  # a run that is stopped does not wait long for the output's thread
        self._ended = False

    @property
    def has_all(self) -> bool:
        """Whether it has every frame that a file could give."""
        return isinstance(self._source, FileSource) and self.frames == self._source.total

    def write(self, shot: Shot) -> None:
        with self._busy:
            if self._ended:
                return
            picture = self._draw(shot.result)
            if not self.frames:
                self._open(shot, picture)
            assert self._container and self._pictures
            pts = shot.pts + (self._original.lead if self._original else 0)
            packet = self._pictures.encode(picture, pts)
            packet.duration = shot.duration
            self._container.mux_one(packet)
            if self._original:
                self._original.follow(shot)
            self.places.add(shot.pts, Place(self.name, self.frames, round(pts / TICKS_PER_S, 6)))
            self.frames += 1

    def close(self) -> None:
        """Leaves the file open: only the owner knows whether the run went well."""

    def finish(self) -> list[str]:
        """Returns words for what the file lacks of its input."""
        with self._busy:
            self._ended = True
            assert self._container and self._pictures
            try:
                if self._original:
                    return self._original.finish(self.has_all, self._pictures.lost)
                self._container.close()
            except (OSError, av.FFmpegError) as error:
                raise DamenetError(f"cannot write {self.name}: {error.strerror}") from error
        return []

    def release(self) -> None:
        with self._busy, suppress(OSError, av.FFmpegError):
            self._ended, self._container, self._pictures, self._original = True, None, None, None
            self._opened.close()

    def _open(self, shot: Shot, picture: Picture) -> None:
        source, path = self._source, self.output.partial
        muxer, options = CONTAINERS[self.output.path.suffix.lower()]
        options = options | {"flush_packets": "1"}
        if "movflags" in options:
            # The header waits for the first fragment, so that it can say when each track starts.
            hybrid = "hybrid_fragmented+" * path.is_file()  # in a pipe there is no going back
            options["movflags"] = f"{hybrid}frag_keyframe+delay_moov"
        file: str | IO[bytes] = str(path.absolute())
        if isinstance(source, FileSource):
            self._original = original = Original(source, shot, path, muxer, self._opened)
            file, options = original.file(), original.options(options)
        self._container = container = self._opened.enter_context(
            av.open(
                file,
                "w",
                muxer,
                container_options=options,
                metadata_errors="surrogateescape",
                buffer_size=WRITE_BYTES,
            )
        )
        self._pictures = PictureTrack(container, source, shot, picture.size_hw, self._config)
        if self._original:
            self._original.add_to(container, self._pictures.stream)
        if self._mark:
            self._pictures.stream.metadata["encoder"] = self._mark
            if muxer == "mpegts":  # it has no other tags
                container.metadata.setdefault("service_provider", self._mark)
        container.start_encoding()
