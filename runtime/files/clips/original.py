"""Carry all that a clip holds besides its pictures over into the restored one."""

from contextlib import ExitStack
from pathlib import Path
from typing import IO, cast

from av.container import InputContainer, OutputContainer
from av.stream import Disposition, Stream

from damenet.core.video import open_container
from damenet.runtime.files.clips import tags
from damenet.runtime.files.clips.boxes import graft, read_boxes
from damenet.runtime.files.clips.copying import TrackCopier
from damenet.runtime.files.clips.tracks import add_tracks, describe_track
from damenet.runtime.live.inputs.file import FileSource
from damenet.runtime.live.recording.timeline import Shot
from damenet.runtime.live.transport.bitstream import TICKS_PER_S
from damenet.runtime.live.transport.mpeg_ts import (
    KlvFile,
    opening_of,
    service_tags,
    synchronous_klv,
)


class Original:
    """For one output at `path`: open it on `file()` with `options`, then `add_to` it, `follow`
    each picture, and `finish`."""

    def __init__(
        self, source: FileSource, first: Shot, path: Path, muxer: str, opened: ExitStack
    ) -> None:
        self.lead = 0
        """The ticks for which another track runs before the first picture."""
        self._source, self._path, self._muxer, self._opened = source, path, muxer, opened
        self._first, self._end_s = source.marks[first.result.index], 0.0
        self._input = original = opened.enter_context(open_container(source.path, source.name))
        is_grafted = muxer in ("mp4", "mov") and "mov" in original.format.name and path.is_file()
        self._boxes = read_boxes(source.path) if is_grafted else None
        stays_ts = original.format.name == muxer == "mpegts"
        self._klv = synchronous_klv(opening_of(source.path)) if stays_ts else {}
        self._lost: list[str] = []
        self._tracks: dict[Stream, Stream] = {}
        self._copier: TrackCopier | None = None

    def file(self) -> str | IO[bytes]:
        if not self._klv:
            return str(self._path.absolute())
        file = self._opened.enter_context(self._path.open("wb", buffering=0))
        return cast(IO[bytes], KlvFile(file.write, self._klv))

    def options(self, options: dict[str, str]) -> dict[str, str]:
        if "movflags" not in options:
            return options
        has_keys = not self._boxes and tags.has_free_form_tags(self._input)
        flags = options["movflags"] + "+use_metadata_tags" * has_keys
        return options | {"movflags": flags, "use_stream_ids_as_track_ids": "1"}

    def add_to(self, output: OutputContainer, pictures: Stream) -> None:
        original, muxer = self._input, self._muxer
        main = original.streams[self._source.track]
        pictures.disposition = main.disposition | Disposition.default
        copies, self._lost = add_tracks(original, main, output, self._boxes)
        self._tracks = {main: pictures, **copies}
        tags.copy_tags(original, output)
        service = _service_tags(original, self._source.path)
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
            pictures.metadata["timecode"] = timecode
        self._copier = TrackCopier(
            original,
            main,
            output,
            copies,
            self._first,
            self._source.video.clock_may_jump,
            self._klv,
        )
        self.lead = round(self._copier.lead_s * TICKS_PER_S)

    def follow(self, shot: Shot) -> None:
        assert self._copier
        self._copier.follow(self._source.marks[shot.result.index], shot.pts / TICKS_PER_S)
        self._end_s = (shot.pts + shot.duration) / TICKS_PER_S

    def finish(self, whole: bool, lost_in_pictures: list[str]) -> list[str]:
        """Closes the output, and returns words for what it lacks."""
        copier = self._copier
        assert copier
        copier.finish(self._end_s, whole)
        cut_s = None if whole else self._end_s + copier.lead_s
        chapters = tags.copy_chapters(self._input, copier.output, self._shift_s, cut_s)
        track_ids = {copy.id: track.id for track, copy in self._tracks.items()}
        data_ids = {copy.id for copy in self._tracks.values() if copy.type == "data"}
        copier.output.close()
        lost = [*self._lost, *copier.lost, *lost_in_pictures, *self._source.video.embedded]
        if self._boxes:
            graft(self._path, self._boxes, track_ids, data_ids)
            lost += self._boxes.lost
        if self._path.is_file():
            kept = list(self._tracks)
            lost += tags.missing_tags(self._input, kept, chapters, self._path, self._muxer)
        return lost

    @property
    def _shift_s(self) -> float:
        return self.lead / TICKS_PER_S - (self._first.origin_s or 0.0)


def lost_in_segments(source: FileSource) -> list[str]:
    """Segments hold only the pictures."""
    with open_container(source.path, source.name) as original:
        tracks = [describe_track(each) for each in original.streams if each.index != source.track]
        names = tags.tag_names(original.metadata, _service_tags(original, source.path))
        return tracks + ["the chapters"] * bool(original.chapters()) + tags.tag_words(names)


def _service_tags(original: InputContainer, path: Path) -> dict[str, str]:
    return service_tags(opening_of(path)) if original.format.name == "mpegts" else {}
