"""Damage tiny JPEGs, PNGs and TIFFs at random, and put new pixels into each. No model runs.

A file must be refused in one line, or come out readable, with the new pixels and its metadata.
Inputs that do neither are saved, and the exit status is 1.
"""

import argparse
import faulthandler
import io
import signal
import struct
import sys
import time
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np
import tifffile
from PIL import ExifTags, Image, PngImagePlugin

from damenet.errors import DamenetError
from damenet.runtime.files.photos.reading import PhotoFile, opened, read_photo
from damenet.runtime.files.photos.tiff_pages import all_pages, bands, opened_tiff
from damenet.runtime.files.photos.tiff_writing import PIXEL_TAGS
from damenet.runtime.files.photos.writing import encode_photo

MARK = "Restored by the fuzzer"
HANG_CPU_S = 20
_MAX_PIXELS = 250_000  # a damaged size may be valid and huge, which is only slow
_JPEG_ERROR = 6
_EDGE_VALUES = (0, 1, 2, 3, 4, 5, 7, 8, 16, 127, 128, 255, 256, 2**15, 2**16 - 1, 2**31, 2**32 - 1)
_REWRITTEN_TAGS = {*PIXEL_TAGS, 11, 282, 283, 296, 400, 32997, 32998, 34665, 34853, 40965, 42112}


class Finding(BaseException):
    """Not an Exception, which the readers would turn into a refusal."""


def seeds() -> list[bytes]:
    rgb = np.random.default_rng(0).integers(60, 160, (4, 5, 3), np.uint8)
    rgb = cv2.resize(rgb, (40, 32))
    return [*_pillow_seeds(rgb), *_tiff_seeds(rgb)]


def _pillow_seeds(rgb: Any) -> Iterator[bytes]:
    exif, text, image = Image.Exif(), PngImagePlugin.PngInfo(), Image.fromarray(rgb)
    exif[ExifTags.Base.Orientation] = 6
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitude: (46.0, 50.0, 33.5)}
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.MakerNote: bytes(range(24))}
    text.add_text("Title", "survey", zip=True)
    tags = {"exif": exif.tobytes(), "xmp": b"<x:xmpmeta/>", "icc_profile": bytes(range(40))}
    for mode, name, options in (
        ("RGB", "JPEG", {"comment": "survey", "progressive": True}),
        ("RGB", "MPO", {"save_all": True, "append_images": [image.resize((8, 8))]}),
        ("CMYK", "JPEG", {"restart_marker_rows": 1}),
        ("L", "JPEG", {}),
        ("RGBA", "PNG", {"pnginfo": text}),
        ("P", "PNG", {"transparency": 3}),
        ("RGB", "TIFF", {}),
        ("P", "TIFF", {}),
        ("CMYK", "TIFF", {"big_tiff": True}),
    ):
        image.convert(mode).save(file := io.BytesIO(), name, **tags, **options)
        yield file.getvalue()
    yield cv2.imencode(".png", rgb.astype(np.uint16) * 257)[1].tobytes()


def _tiff_seeds(rgb: Any) -> Iterator[bytes]:
    tags = [
        (42113, "s", 0, "0", True),
        (33550, "d", 3, (1, 1, 0), True),
        (318, "2I", 2, (3127, 10000, 329, 1000), True),
        (33723, 7, 11, b"\x1c\x02n\x00\x06Survey", True),
    ]
    five = np.dstack([rgb, rgb[..., :2]]).astype(np.uint16) * 257
    for values, layout, options in (
        (rgb, {}, {"compression": "lzw", "predictor": True, "rowsperstrip": 8}),
        (rgb, {"byteorder": ">"}, {"compression": "jpeg", "tile": (16, 16)}),
        (five, {"bigtiff": True}, {"compression": "zlib", "extrasamples": (2, 0), "subifds": 2}),
    ):
        options |= {"photometric": "rgb", "metadata": None}
        with tifffile.TiffWriter(file := io.BytesIO(), **layout) as tiff:
            tiff.write(values, extratags=tags, **options)
            tiff.write(values[::2, ::2], subfiletype=1, **options | {"subifds": None})
            tiff.write(rgb[..., 0] > 90, subfiletype=4, photometric="mask", metadata=None)
        yield file.getvalue()


def damaged(seed: bytes, other: bytes, random: Random) -> bytes:
    data = bytearray(seed)
    for _ in range(random.choice((1, 1, 2, 3, 8))):
        # Structure lies mostly at the two ends.
        depth = int(len(data) * random.random() ** 3)
        at = depth if random.random() < 0.75 else len(data) - depth
        span, kind = random.choice((1, 2, 4, 12, 64)), random.random()
        if kind < 0.4:
            data[at : at + 1] = random.randbytes(1)
        elif kind < 0.8:
            size, value = random.choice((1, 2, 4)), random.choice((*_EDGE_VALUES, len(data), at))
            data[at : at + size] = (value % 256**size).to_bytes(
                size, random.choice(("big", "little"))
            )
        elif kind < 0.87:
            del data[at : at + span]
        elif kind < 0.97:
            donor = random.choice((seed, other))
            start = int(len(donor) * random.random() ** 3)
            data[at : at + random.choice((0, span))] = donor[start : start + span]
        else:
            del data[at:]
    if data.startswith(b"\x89PNG") and random.random() < 0.8:
        _mend_checksums(data)
    return bytes(data)


def _mend_checksums(png: bytearray) -> None:
    """Or nearly every damaged PNG would be refused at the first step."""
    start = 8
    while (end := start + 8 + int.from_bytes(png[start : start + 4], "big")) + 4 <= len(png):
        struct.pack_into(">I", png, end, zlib.crc32(png[start + 4 : end]))
        start = end + 4


def attempt(path: Path) -> str:
    """Returns "refused", "large" or "written". Whatever it raises is a finding."""
    try:
        photo = read_photo(path)
        if photo.pixels.values[..., 0].size > _MAX_PIXELS:
            return "large"
        raw = photo.pixels.frame()
        wanted = photo.pixels.restored(raw, cv2.blur(raw, (7, 7)) // 2 + 40)
        data = encode_photo(photo, wanted, photo.format, MARK)
    except DamenetError as error:
        _require("\n" not in str(error), "the refusal has several lines")
        return "refused"
    (output := path.with_name("output")).write_bytes(data)
    again = read_photo(output)
    _require(again.pixels.values.shape == wanted.values.shape, "the size or the layout changed")
    error_levels = np.abs(again.pixels.values.astype(int) - wanted.values).mean()
    _require(error_levels <= _JPEG_ERROR * (photo.format == "JPEG"), "the pixels are wrong")
    _require(MARK.encode() in data, "the mark is missing")
    _require(not _metadata(photo) - _metadata(again), "metadata was lost")
    _require(_opencv_reads(data) or not _opencv_reads(photo.data), "OpenCV no longer reads it")
    return "written"


def _metadata(photo: PhotoFile) -> Counter[str]:
    """As the libraries read it, and not as the splicing does."""
    if photo.format == "TIFF":
        with opened_tiff(photo.data) as tiff:
            pages = all_pages(tiff)
            found = [bands(page).tobytes() for page in pages[1:] if page.is_mask]
            kept = {tag.code: tag for tag in pages[0].tags if tag.code not in _REWRITTEN_TAGS}
            found += [(code, _text(tag.value)) for code, tag in kept.items()]
            return Counter(map(repr, [len(pages), *found]))
    with opened(photo.data) as image:
        image.load()
        found = [
            item for item in getattr(image, "applist", ()) if item[1][:3] not in (b"MPF", b"Ado")
        ]
        found += [(key, image.info[key]) for key in ("exif", "icc_profile") if key in image.info]
        return Counter(map(repr, [*found, *getattr(image, "text", {}).items()]))


def _text(value: object) -> object:
    return value.rstrip(b"\0") if isinstance(value, bytes) else value


def _opencv_reads(data: bytes) -> bool:
    try:
        return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED) is not None
    except cv2.error:
        return False


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise Finding(otherwise)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=Path("findings"), help="for failing inputs")
    arguments = parser.parse_args()
    faulthandler.enable()
    signal.signal(signal.SIGPROF, lambda *_: _require(False, "it hangs"))
    random, originals, counts = Random(arguments.seed), seeds(), Counter[str]()
    end = time.monotonic() + 60 * arguments.minutes
    with TemporaryDirectory() as folder:
        path = Path(folder, "input")
        print(f"If the process dies, the input that killed it is {path}", flush=True)
        while time.monotonic() < end:
            path.write_bytes(data := damaged(*random.choices(originals, k=2), random))
            signal.setitimer(signal.ITIMER_PROF, HANG_CPU_S)
            try:
                counts[attempt(path)] += 1
            except (Exception, Finding) as error:
                counts["failed"] += 1
                arguments.output.mkdir(parents=True, exist_ok=True)
                (saved := arguments.output / f"{zlib.crc32(data):08x}").write_bytes(data)
                print(f"{saved}: {error!r}", flush=True)
        signal.setitimer(signal.ITIMER_PROF, 0)
    print(f"{counts.total()} inputs:", ", ".join(f"{n} {kind}" for kind, n in counts.items()))
    return int("failed" in counts)


if __name__ == "__main__":
    sys.exit(main())
