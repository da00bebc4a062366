"""Move metadata from one JPEG or PNG to another as bytes.

Parsing and rewriting it would lose what the parser does not know, and break the offsets inside a
MakerNote.
"""

import re
import struct
import zlib
from collections.abc import Iterator

from damenet.errors import DamenetError

_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")  # those followed by a length, and the end
_END, _SCAN, _COMMENT = 0xD9, 0xDA, 0xFE
_MPF_HEADER = 8  # the marker, the length and "MPF\0"; offsets count from here
_MPF_ENTRIES_TAG = 0xB002
_PNG_SIGNATURE = 8
_PNG_PIXEL_CHUNKS = {b"IHDR", b"PLTE", b"IDAT", b"IEND", b"tRNS", b"bKGD", b"sBIT", b"hIST"}


def splice_jpeg(original: bytes, encoded: bytes, mark: str = "") -> bytes:
    """`encoded`'s picture, with `original`'s metadata and whatever follows its picture.

    `mark` becomes a comment, ahead of any others: a reader that shows only one shows the last.
    """
    comment = struct.pack(">BBH", 0xFF, _COMMENT, len(mark) + 2) + mark.encode() if mark else b""
    spliced = bytearray(b"\xff\xd8")
    index_at, old_end = None, len(original)
    late, has_pixels = bytearray(), False  # readers ignore what follows the first pixels
    for marker, start, end in jpeg_segments(original):
        if _is_metadata(marker, original[start:end]):
            if not start + 4 <= end <= len(original):  # it would swallow what is put after it
                raise DamenetError("this JPEG is damaged: a segment has a wrong length")
            if has_pixels:
                late += original[start:end]
                continue
            if marker == 0xE2 and original.startswith(b"MPF\0", start + 4):
                index_at = (start + _MPF_HEADER, len(spliced) + _MPF_HEADER)
            elif marker == _COMMENT:
                spliced += comment
                comment = b""
            spliced += original[start:end]
        elif marker == _END:
            old_end = end
        has_pixels |= marker == _SCAN
    if not has_pixels:  # what was decoded is an appended preview
        raise DamenetError("this JPEG is damaged: its first picture has no pixels")
    picture_at = next(s for m, s, e in jpeg_segments(encoded) if not _is_metadata(m, encoded[s:e]))
    spliced += comment + encoded[picture_at:-2] + late + encoded[-2:]
    if index_at:
        old_at, new_at = index_at
        _move_previews(spliced, new_at, shift=(len(spliced) - new_at) - (old_end - old_at))
    trailer = original[old_end:]
    if trailer[-4:] == struct.pack("<I", old_end):  # GDAL's mask ends with where it starts
        trailer = trailer[:-4] + struct.pack("<I", len(spliced))
    return bytes(spliced) + trailer


def splice_png(original: bytes, encoded: bytes, mark: str = "") -> bytes:
    """`encoded`'s picture, with every chunk of `original` that does not describe its pixels."""
    header, *picture, last = (c for c in _chunks(encoded) if c[4:8] in _PNG_PIXEL_CHUNKS)
    early, late = list[bytes](), list[bytes]()  # readers ignore some chunks after the pixels
    metadata = early
    for chunk in _chunks(original):
        if chunk[4:8] == b"IDAT":
            metadata = late
        elif chunk[4:8] not in _PNG_PIXEL_CHUNKS:
            if not chunk[4:8].isalpha() or chunk[-4:] != struct.pack(">I", zlib.crc32(chunk[4:-4])):
                raise DamenetError("this PNG is damaged: a chunk has a wrong name or checksum")
            metadata.append(chunk)
    text = b"tEXtProcessingSoftware\0" + mark.encode()
    marked = struct.pack(f">I{len(text)}sI", len(text) - 4, text, zlib.crc32(text)) if mark else b""
    return b"".join([encoded[:_PNG_SIGNATURE], header, *early, marked, *picture, *late, last])


def mark_webp(webp: bytes, mark: str) -> bytes:
    """With `mark` as a RIFF comment, which leaves the EXIF and XMP as they came."""
    text = mark.encode() + bytes(2 - len(mark) % 2)
    info = b"INFOICMT" + struct.pack("<I", len(text)) + text
    body = webp[8:] + b"LIST" + struct.pack("<I", len(info)) + info
    return b"RIFF" + struct.pack("<I", len(body)) + body


def jpeg_segments(jpeg: bytes) -> Iterator[tuple[int, int, int]]:
    """Marker, start and end of each segment of the first picture."""
    end = 2
    while match := _MARKER.search(jpeg, end):
        marker, start = match[0][1], match.start()
        if marker == _END:
            yield marker, start, start + 2
            return
        end = start + 2 + int.from_bytes(jpeg[start + 2 : start + 4], "big")
        yield marker, start, end


def _is_metadata(marker: int, segment: bytes) -> bool:
    # Adobe's segment says how the colours were encoded, so it belongs to the picture.
    is_adobe = marker == 0xEE and segment.startswith(b"Adobe", 4)
    return (0xE0 <= marker <= 0xEF or marker == _COMMENT) and not is_adobe


def _move_previews(jpeg: bytearray, at: int, shift: int) -> None:
    """Correct the multi-picture index at `at`, by which cameras find the previews they append."""
    order = "<" if jpeg[at : at + 2] == b"II" else ">"
    segment_end = at - _MPF_HEADER + 2 + int.from_bytes(jpeg[at - 6 : at - 4], "big")
    index = jpeg[at:segment_end]
    try:
        (directory,) = struct.unpack_from(f"{order}I", index, 4)
        (count,) = struct.unpack_from(f"{order}H", index, directory)
        for field in range(directory + 2, directory + 2 + 12 * count, 12):
            tag, _, length, first = struct.unpack_from(f"{order}HHII", index, field)
            if tag != _MPF_ENTRIES_TAG:
                continue
            for entry in range(first + 4, first + length, 16):
                size, offset = struct.unpack_from(f"{order}II", index, entry)
                moved = (size, offset + shift) if offset else (len(jpeg), 0)
                struct.pack_into(f"{order}II", index, entry, *moved)
    except struct.error:
        return  # editors often leave a broken index behind; it is carried over as it came
    jpeg[at:segment_end] = index


def _chunks(png: bytes) -> Iterator[bytes]:
    start = _PNG_SIGNATURE
    while start + 12 <= len(png):
        end = start + 12 + int.from_bytes(png[start : start + 4], "big")
        yield png[start:end]
        if png[start + 4 : start + 8] == b"IEND":
            return
        start = end
