"""Write a restored clip with all else that its input held, under a hidden name until it is kept."""

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from threading import Lock

import av
from av.stream import Disposition

from damenet.configs.stream import Codec
from damenet.core.files import partial_path, put_in_place
from damenet.core.frames import Frame
from damenet.core.video import open_container
from damenet.errors import DamenetError
from damenet.runtime.card import tags
from damenet.runtime.card.boxes import graft, read_boxes
from damenet.runtime.card.copying import TrackCopier
from damenet.runtime.card.pictures import PictureTrack
from damenet.runtime.card.service import service_tags
from damenet.runtime.card.tracks import add_tracks
from damenet.runtime.restorer import Result
from damenet.runtime.sinks.places import Place, Places
from damenet.runtime.sinks.timeline import TICKS_PER_S, Shot
from damenet.runtime.sources.file import FileSource
from damenet.runtime.writable import make_folder

MUXERS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska", ".ts": "mpegts"}


class ClipWriter:
    """An output's thread writes to it. Then its owner may call `keep`, and calls `discard`."""

    def __init__(
        self,
        source: FileSource,
        path: Path,
        draw: Callable[[Result], Frame],
        codec: Codec,
        bitrate_kbps: int | None,
    ) -> None:
        self.name, self.path, self.places = str(path), path, Places()
        self.frames = 0
        self._source, self._draw = source, draw
        self._codec, self._bitrate_kbps = codec, bitrate_kbps
        self._real = Path(os.path.realpath(path))
        is_pipe_or_device = self._real.exists() and not self._real.is_file()
        self._partial = None if is_pipe_or_device else partial_path(self._real)
        self._file: _File | None = None
        self._opened = ExitStack()
        self._busy = Lock()  # a run that is stopped does not wait long for the output's thread
        self._ended = False

    @property
    def whole(self) -> bool:
        """Whether it has every frame that the source could give."""
        return self.frames == self._source.total

    def write(self, shot: Shot) -> None:
        with self._busy:
            if self._ended:
                return
            frame_bgr = self._draw(shot.result)
            self._file = self._file or self._open(shot, frame_bgr)
            time_s = self._file.write(shot, frame_bgr)
            self.places.add(shot.pts, Place(self.name, self.frames, round(time_s, 6)))
            self.frames += 1

    def close(self) -> None:
        """Leaves the file open: only the owner knows whether the run went well."""

    def keep(self, path: Path | None = None) -> list[str]:
        """Finish the file and give it its name, or `path`. Returns words for what it lacks."""
        with self._busy:
            self._ended = True
            assert self._file
            try:
                lost = self._file.finish(self.whole)
                if self._partial:
                    put_in_place(self._partial, path or self._real)
            except (OSError, av.FFmpegError) as error:
                raise DamenetError(f"cannot write {self.name}: {error.strerror}") from error
        return lost

    def discard(self) -> None:
        """Let go of everything, and remove the file unless it was kept."""
        with self._busy, suppress(OSError, av.FFmpegError):
            self._ended, self._file = True, None
            self._opened.close()

    def _open(self, shot: Shot, frame_bgr: Frame) -> "_File":
        if self._partial:
            make_folder(self._partial.parent)
            self._partial.unlink(missing_ok=True)
            self._opened.callback(self._partial.unlink, missing_ok=True)
        return _File(
            self._opened,
            self._source,
            self._partial or self._real,
            MUXERS[self.path.suffix.lower()],
            shot,
            (frame_bgr.shape[0], frame_bgr.shape[1]),
            self._codec,
            self._bitrate_kbps,
        )


class _File:
    def __init__(
        self,
        opened: ExitStack,
        source: FileSource,
        path: Path,
        muxer: str,
        first: Shot,
        size_hw: tuple[int, int],
        codec: Codec,
        bitrate_kbps: int | None,
    ) -> None:
        self._source, self._path, self._muxer, self._end_s = source, path, muxer, 0.0
        self._input = original = opened.enter_context(open_container(source.path, source.name))
        main, mark = original.streams[source.track], source.marks[first.result.index]
        assert isinstance(main, av.VideoStream)
        self._is_file = path.is_file() or not path.exists()
        self._boxes, options = None, {}
        if muxer in ("mp4", "mov"):
            options["use_stream_ids_as_track_ids"] = "1"
            if not self._is_file:  # there is no going back to write an index
                options["movflags"] = "frag_keyframe+empty_moov"
            elif "mov" in original.format.name:
                self._boxes = read_boxes(source.path)
            elif tags.has_free_form_tags(original):
                options["movflags"] = "use_metadata_tags"
        self._output = output = opened.enter_context(
            av.open(
                str(path), "w", muxer, container_options=options, metadata_errors="surrogateescape"
            )
        )
        self._pictures = PictureTrack(
            output, main, size_hw, mark, first.pixel_aspect, source.fps, codec, bitrate_kbps
        )
        self._pictures.stream.disposition = main.disposition | Disposition.default
        copies, self._lost = add_tracks(original, main, output, self._boxes)
        self._tracks = {main: self._pictures.stream, **copies}
        tags.copy_tags(original, output)
        service = service_tags(source.path) if original.format.name == "mpegts" else {}
        if muxer == "mpegts":
            output.metadata.update(service)
        else:
            self._lost += tags.tag_words(set(service))
        for track, copy in self._tracks.items():
            tags.copy_tags(track, copy)
            if muxer == "mpegts":  # receivers are set up to look for a PID
                copy.id = track.id if original.format.name == muxer else 0
            else:
                copy.id = copy.index + 1
        if timecode := tags.timecode_of(original):
            self._pictures.stream.metadata["timecode"] = timecode
        output.start_encoding()
        self._copier = TrackCopier(original, main, output, copies, mark, source.clock_may_jump)
        self._lead = round(self._copier.lead_s * TICKS_PER_S)
        self._shift_s = self._copier.lead_s - (mark.origin_s or 0.0)

    def write(self, shot: Shot, frame_bgr: Frame) -> float:
        """Returns the frame's time in this file."""
        packet = self._pictures.encode(frame_bgr, shot.pts + self._lead)
        packet.duration = shot.duration
        self._output.mux_one(packet)
        self._copier.follow(self._source.marks[shot.result.index], shot.pts / TICKS_PER_S)
        self._end_s = (shot.pts + shot.duration) / TICKS_PER_S
        return (shot.pts + self._lead) / TICKS_PER_S

    def finish(self, whole: bool) -> list[str]:
        self._copier.finish(self._end_s, whole)
        cut_s = None if whole else self._end_s + self._copier.lead_s
        chapters = tags.copy_chapters(self._input, self._output, self._shift_s, cut_s)
        track_ids = {copy.id: track.id for track, copy in self._tracks.items()}
        data_ids = {copy.id for copy in self._tracks.values() if copy.type == "data"}
        self._output.close()
        lost = [*self._lost, *self._copier.lost, *self._pictures.lost, *self._source.riders]
        if self._boxes:
            graft(self._path, self._boxes, track_ids, data_ids)
            lost += self._boxes.lost
        if self._is_file:
            lost += tags.missing_tags(
                self._input, list(self._tracks), chapters, self._path, self._muxer
            )
        return lost
