"""Carry over the boxes of an MP4 or QuickTime file that FFmpeg does not write.

Those are the maker's own tags, XMP, and the description of a data track, without which nobody can
tell that it holds a drone's position.
"""

import io
import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NamedTuple

_TAGS = (b"udta", b"meta", b"uuid", b"XMP_")
_MEDIA_HEADERS = (b"gmhd", b"nmhd", b"sthd", b"hmhd")
_LARGEST_BYTES = 32 << 20


class Box(NamedTuple):
    kind: bytes
    body: bytes


@dataclass
class TrackBoxes:
    tags: list[Box]
    handler: list[Box]
    media_header: list[Box]
    description: list[Box]


@dataclass
class Boxes:
    """What is to be carried over from one file."""

    file_tags: list[Box] = field(default_factory=list)
    movie_tags: list[Box] = field(default_factory=list)
    tracks: dict[int, TrackBoxes] = field(default_factory=dict)
    """By track ID."""
    lost: list[str] = field(default_factory=list)


def read_boxes(path: Path) -> Boxes:
    found = Boxes()
    with path.open("rb") as file:

        def bodies(span: range, *route: bytes, kinds: tuple[bytes, ...]) -> list[Box]:
            boxes = []
            for kind, body in _spans(file, span):
                if route and kind == route[0]:
                    return bodies(body, *route[1:], kinds=kinds)
                if not route and kind in kinds:
                    if len(body) > _LARGEST_BYTES:
                        found.lost.append(f"a {kind.decode()} box of {len(body) >> 20} MB")
                    else:
                        file.seek(body.start)
                        boxes.append(Box(kind, file.read(len(body))))
            return boxes

        whole = range(file.seek(0, os.SEEK_END))
        movie = next((body for kind, body in _spans(file, whole) if kind == b"moov"), range(0))
        found.file_tags, found.movie_tags = bodies(whole, kinds=_TAGS), bodies(movie, kinds=_TAGS)
        for track in (body for kind, body in _spans(file, movie) if kind == b"trak"):
            found.tracks[_track_id(bodies(track, kinds=(b"tkhd",)))] = TrackBoxes(
                bodies(track, kinds=_TAGS),
                bodies(track, b"mdia", kinds=(b"hdlr",)),
                bodies(track, b"mdia", b"minf", kinds=_MEDIA_HEADERS),
                bodies(track, b"mdia", b"minf", b"stbl", kinds=(b"stsd",)),
            )
    return found


def graft(path: Path, original: Boxes, track_ids: dict[int, int], data_ids: set[int]) -> None:
    """Put `original`'s boxes into a file that FFmpeg has just written.

    `track_ids` leads from its tracks to the original's, and `data_ids` are its data tracks. Its
    index is its last box, so that can grow without moving any sample.
    """
    with path.open("rb+") as file:
        *_, (_, samples), (kind, body) = _spans(file, range(file.seek(0, os.SEEK_END)))
        assert kind == b"moov"
        file.seek(body.start)
        movie = _split(file.read(len(body)))
        for at, box in enumerate(movie):
            track = _split(box.body) if box.kind == b"trak" else []
            track_id = _track_id(track)
            if was := original.tracks.get(track_ids.get(track_id, -1)):
                if track_id in data_ids:
                    track = _described(track, was)
                movie[at] = Box(b"trak", _joined(_tagged(track, was.tags)))
        file.seek(samples.stop)
        movie = _tagged(movie, original.movie_tags)
        file.write(_joined([Box(b"moov", _joined(movie)), *original.file_tags]))
        file.truncate()


def _tagged(boxes: list[Box], tags: list[Box]) -> list[Box]:
    """The original's tags stand in for FFmpeg's, but for the chapters, which may have moved."""
    if not tags:
        return boxes
    user_data = [
        [item for box in source if box.kind == b"udta" for item in _split(box.body)]
        for source in (boxes, tags)
    ]
    items = [item for item in user_data[1] if item.kind != b"chpl"]
    items += [item for item in user_data[0] if item.kind == b"chpl"]
    kept = [box for box in boxes if box.kind not in _TAGS]
    kept += [box for box in tags if box.kind != b"udta"]
    return [*kept, Box(b"udta", _joined(items))] if items else kept


def _described(boxes: list[Box], was: TrackBoxes) -> list[Box]:
    stand_ins = {b"stsd": was.description} | dict.fromkeys(_MEDIA_HEADERS, was.media_header)
    described = []
    for box in boxes:
        if box.kind in (b"mdia", b"minf", b"stbl"):
            inner = _described(_split(box.body), was)
            if box.kind == b"mdia" and was.handler:  # the one in minf is another kind of handler
                inner = [was.handler[0] if each.kind == b"hdlr" else each for each in inner]
            described.append(Box(box.kind, _joined(inner)))
        else:
            described += stand_ins.get(box.kind) or [box]
    return described


def _track_id(track: list[Box]) -> int:
    header = next((box.body for box in track if box.kind == b"tkhd"), b"")
    at = 20 if header.startswith(b"\x01") else 12  # version 1 has longer dates
    return int.from_bytes(header[at : at + 4], "big")


def _spans(file: IO[bytes], within: range) -> Iterator[tuple[bytes, range]]:
    """Each box's kind and where its body lies, up to the first that makes no sense."""
    at = within.start
    while at + 8 <= within.stop:
        file.seek(at)
        size, kind = struct.unpack(">I4s", file.read(8))
        start = at + 8
        if size == 1:
            size, start = int.from_bytes(file.read(8), "big"), at + 16
        at = at + size if size else within.stop
        if not start <= at <= within.stop:
            return
        yield kind, range(start, at)


def _split(body: bytes) -> list[Box]:
    spans = _spans(io.BytesIO(body), range(len(body)))
    return [Box(kind, body[span.start : span.stop]) for kind, span in spans]


def _joined(boxes: list[Box]) -> bytes:
    return b"".join(struct.pack(">I4s", len(body) + 8, kind) + body for kind, body in boxes)
