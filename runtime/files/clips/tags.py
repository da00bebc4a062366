"""Carry a clip's tags and chapters over, and find out afterwards which did not arrive."""

import re
from collections.abc import Mapping
from fractions import Fraction
from pathlib import Path

import av
from av.container import InputContainer, OutputContainer
from av.stream import Stream

# These describe the old container or encode, and would be false of the new.
_OF_THE_OLD_FILE = re.compile(
    r"major_brand|minor_version|compatible_brands|encoder|vendor_id|rotate"
    r"|(duration|bps|number_of_\w+|_statistics_\w+)(-\w+)?",
    re.IGNORECASE,
)
_PLAIN_IN_MP4 = {
    *("creation_time", "location", "timecode", "title", "artist", "album", "date", "comment"),
    *("genre", "copyright", "description"),
}


def copy_tags(source: InputContainer | Stream, output: OutputContainer | Stream) -> None:
    output.metadata.update(_worth_keeping(source.metadata))


def has_free_form_tags(source: InputContainer) -> bool:
    """Whether an MP4 needs its list of keys for them, which fewer programs read."""
    return not tag_names(source.metadata) <= _PLAIN_IN_MP4


def timecode_of(source: InputContainer) -> str | None:
    holders = [source.metadata, *(track.metadata for track in source.streams)]
    return next((v for tags in holders for k, v in tags.items() if k.lower() == "timecode"), None)


def copy_chapters(
    source: InputContainer, output: OutputContainer, shift_s: float, end_s: float | None
) -> int:
    """Returns how many. With `end_s`, they stop there."""
    chapters = []
    for chapter in source.chapters():
        tick_s = chapter["time_base"] or Fraction(1, 1000)
        start, end = (max(0, chapter[key] + round(shift_s / tick_s)) for key in ("start", "end"))
        if end_s is not None:
            end = min(end, round(end_s / tick_s))
        if end_s is None or start < end:
            chapters.append(chapter | {"start": start, "end": end, "time_base": tick_s})
    output.set_chapters(chapters)
    return len(chapters)


def missing_tags(
    source: InputContainer, kept: list[Stream], chapters: int, path: Path, muxer: str
) -> list[str]:
    """Reads the file back, because a muxer drops what it cannot hold without a word."""
    wanted = tag_names(source.metadata, *(track.metadata for track in kept))
    if timecode_of(source):
        wanted.add("timecode")
    with av.open(str(path), "r", muxer, metadata_errors="replace") as written:
        found = tag_names(written.metadata, *(track.metadata for track in written.streams))
        lost = ["the chapters"] if len(written.chapters()) < chapters else []
    if "name" in found:  # a track's title, as an MP4 has it
        found.add("title")
    return lost + tag_words(wanted - found - {"handler_name"})


def tag_words(names: set[str]) -> list[str]:
    return [f"the tag{'s' * (len(names) > 1)} {', '.join(sorted(names))}"] if names else []


def _worth_keeping(tags: Mapping[str, str]) -> dict[str, str]:
    return {
        key: value
        for key, value in tags.items()
        if value and not _OF_THE_OLD_FILE.fullmatch(key) and (key, value) != ("language", "und")
    }


def tag_names(*tags: Mapping[str, str]) -> set[str]:
    """Containers differ in case, and in whether they add a language, as in `location-eng`."""
    keys = (key.lower() for each in tags for key in _worth_keeping(each))
    return {re.sub(r"-[a-z]{3}$", "", key) for key in keys}
