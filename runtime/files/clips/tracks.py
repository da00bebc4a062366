"""Give an output a copy of each other track that its container can hold, and name the rest."""

import io
from contextlib import suppress

import av
from av.container import InputContainer, OutputContainer
from av.stream import Disposition, Stream

from damenet.runtime.files.clips.boxes import Boxes

# MPEG-TS takes any other track too, but as bytes that no player can name.
_IN_MPEG_TS = frozenset(
    {
        *("h264", "hevc", "vvc", "mpeg1video", "mpeg2video", "mpeg4", "vc1"),
        *("aac", "aac_latm", "ac3", "eac3", "mp2", "mp3", "dts", "truehd", "opus", "s302m"),
        *("dvb_subtitle", "dvb_teletext", "klv", "smpte_2038", "timed_id3"),
    }
)
_KINDS = {"audio": "sound", "subtitle": "subtitles"}


def add_tracks(
    source: InputContainer, main: Stream, output: OutputContainer, boxes: Boxes | None
) -> tuple[dict[Stream, Stream], list[str]]:
    """The copy of each track that has one, and words for those that have none.

    `boxes` are the source's, if they will be grafted into the output.
    """
    copies, lost = {}, []
    for track in source.streams:
        if track is main or _travels_otherwise(track, boxes is not None):
            continue
        if _can_hold(output.format.name, track, boxes):
            copies[track] = copy = _add(output, track, boxes)
            copy.disposition = track.disposition
        else:
            lost.append(describe_track(track))
    return copies, lost


def describe_track(track: Stream) -> str:
    kind = "a cover picture" if _is_cover(track) else _KINDS.get(track.type, track.type)
    what = _codec_name(track) or track.metadata.get("handler_name", "").strip() or "unknown"
    return f"track {track.index} ({kind}, {what})"


def _travels_otherwise(track: Stream, grafted: bool) -> bool:
    """FFmpeg shows QuickTime's timecode and chapters as tracks, and makes new ones from tags."""
    if track.type == "data" and "mov" in track.container.format.name:
        is_chapters = track.discard == av.stream.Discard.all
        return is_chapters or (track.frames <= 1 and "timecode" in track.metadata)
    return grafted and _is_cover(track)


def _can_hold(muxer: str, track: Stream, boxes: Boxes | None) -> bool:
    if _is_cover(track):
        return False
    if muxer == "mpegts":
        is_private = _codec_name(track) == "bin_data" and track.container.format.name == muxer
        return is_private or _codec_name(track) in _IN_MPEG_TS
    if track.type == "attachment":
        return muxer == "matroska"
    if track.type == "data":
        described = boxes and boxes.tracks.get(track.id)
        if not (described and described.description):
            return False
    # Only the muxer knows, and it says so by failing on its header.
    with suppress(ValueError, av.FFmpegError), av.open(io.BytesIO(), "w", muxer) as trial:
        _add(trial, track, boxes)
        trial.start_encoding()
        return True
    return False


def _add(output: OutputContainer, track: Stream, boxes: Boxes | None) -> Stream:
    if track.type == "data" and boxes and output.format.name == "mp4":
        # The one kind of data that this muxer takes. The graft gives it back its own description.
        copy: Stream = output.add_data_stream("bin_data")
        copy.time_base = track.time_base
        return copy
    return output.add_stream_from_template(track, opaque=True)


def _is_cover(track: Stream) -> bool:
    return bool(track.disposition & Disposition.attached_pic)


def _codec_name(track: Stream) -> str | None:
    if track.codec_context is not None:
        return track.codec_context.codec.canonical_name
    return getattr(track, "name", None)
