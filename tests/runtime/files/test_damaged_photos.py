import io
import struct
import zlib
from collections import Counter
from random import Random

import pytest
import tifffile
from PIL import Image

from scripts.fuzz_photos import attempt, damaged, seeds
from tests.runtime.fakes import scene


@pytest.fixture
def outcome(tmp_path):
    def run(data):
        (tmp_path / "input").write_bytes(data)
        return attempt(tmp_path / "input")

    return run


def encoded(format_name, mode="RGB", **options):
    image = Image.fromarray(scene(size_hw=(32, 40))).convert(mode)
    image.save(file := io.BytesIO(), format_name, **options)
    return file.getvalue()


def chunk(body):
    return struct.pack(f">I{len(body)}sI", len(body) - 4, body, zlib.crc32(body))


def test_whole_files_are_written_and_damaged_ones_written_or_refused(outcome):
    originals, random = seeds(), Random(0)
    assert {outcome(data) for data in originals} == {"written"}
    counts = Counter(outcome(damaged(*random.choices(originals, k=2), random)) for _ in range(300))
    assert counts["written"] > 30 and counts["refused"] > 30


@pytest.mark.parametrize("length", [0, 1])
def test_a_jpeg_segment_too_short_to_hold_its_length_is_refused(outcome, length):
    jpeg = encoded("JPEG")
    assert outcome(jpeg[:5] + bytes([length]) + jpeg[6:]) == "refused"


@pytest.mark.parametrize(
    ("late", "expected"),
    [
        (chunk(b"tEXtTitle\0survey"), "written"),
        (chunk(b"tEXtTitle\0survey")[:-1] + b"?", "refused"),
        (chunk(b"I\0ND"), "refused"),
    ],
)
def test_what_follows_a_pngs_pixels_is_checked_before_it_is_copied(outcome, late, expected):
    png = encoded("PNG")
    assert outcome(png[:-12] + late + png[-12:]) == expected


def test_a_preview_is_not_taken_for_a_picture_that_has_lost_its_pixels(outcome):
    assert outcome(b"\xff\xd8\xff\xe0\x00\x02\xff\xd9" + encoded("JPEG")) == "refused"


def test_a_second_exif_after_a_jpegs_pixels_does_not_join_the_first(outcome):
    exif = Image.Exif()
    exif[271] = "Acme"
    jpeg, body = encoded("JPEG", exif=exif), exif.tobytes()
    late = b"\xff\xe1" + struct.pack(">H", len(body) + 2) + body
    assert outcome(jpeg[:-2] + late + jpeg[-2:]) == "written"


def tiff(*tags, **options):
    tifffile.imwrite(file := io.BytesIO(), scene(size_hw=(32, 40)), extratags=tags, **options)
    return file.getvalue()


@pytest.mark.parametrize("tag", [(318, "2I", 2, (1, 3, 2, 3)), (37380, "2i", 1, (-1, 3))], ids=str)
def test_a_tiffs_fractions_are_kept(outcome, tag):
    assert outcome(tiff(tag, byteorder=">")) == "written"


def test_a_tiff_with_no_known_band_layout_is_refused(outcome):
    contiguous = struct.pack("<HHIH", 284, 3, 1, 1)
    assert outcome(tiff().replace(contiguous, contiguous[:-2] + b"\x08\0")) == "refused"


def test_an_iptc_record_that_reads_as_an_offset_is_refused(outcome):
    assert outcome(tiff((33723, 7, 4, struct.pack("<I", 8)))) == "refused"
