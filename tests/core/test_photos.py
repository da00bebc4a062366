import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from damenet.core.photos import check_photos, find_photos
from damenet.errors import DamenetError
from tests.mdur.pictures import save, scene


def read(path):
    (photo,) = find_photos(path)
    check_photos([photo])
    return photo.read()


def test_photos_are_found_at_any_depth_without_hidden_files_or_other_kinds(tmp_path):
    for name in ["vol été/雨 01.JPG", "b.png", ".thumbs/c.png", "._b.png"]:
        save(tmp_path / name)
    (tmp_path / "notes.txt").write_text("no picture")
    (tmp_path / "folder.jpg").mkdir()
    assert [photo.name for photo in find_photos(tmp_path)] == ["b.png", "vol été/雨 01.JPG"]


def test_an_empty_or_missing_folder_is_named(tmp_path):
    with pytest.raises(DamenetError, match=f"{tmp_path.name} holds no photos"):
        find_photos(tmp_path)
    with pytest.raises(DamenetError, match="absent does not exist"):
        find_photos(tmp_path / "absent")


@pytest.mark.parametrize("name", ["cut.jpg", "cut.png"])
@pytest.mark.parametrize("share_kept", [0, 0.02, 0.7])
def test_a_corrupt_photo_is_named_before_it_is_used(tmp_path, name, share_kept):
    path = save(tmp_path / name, scene(0, (256, 256)))
    path.write_bytes(path.read_bytes()[: int(share_kept * path.stat().st_size)])
    with pytest.raises(DamenetError, match=f"{name} is not a readable picture"):
        check_photos(find_photos(tmp_path))


def test_a_tiny_photo_is_named_with_its_size(tmp_path):
    with pytest.raises(DamenetError, match=r"tiny\.png is 100x63"):
        read(save(tmp_path / "tiny.png", scene(0, (63, 100))))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("side", [9_000, 12_000, 60_000])
def test_a_huge_photo_is_refused_from_its_header(tmp_path, side):
    data = bytearray(save(tmp_path / "huge.png").read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "huge.png").write_bytes(data)
    with pytest.raises(DamenetError, match=r"huge\.png.* limit"):
        read(tmp_path / "huge.png")


@pytest.mark.parametrize(("orientation", "left_turns"), [(1, 0), (3, 2), (6, 1), (8, 3)])
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_a_rotated_photo_is_read_upright(tmp_path, name, orientation, left_turns):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    options = {"quality": 100, "subsampling": 0} if name == "a.jpg" else {}
    path = save(tmp_path / name, np.rot90(scene(), left_turns), exif=exif, **options)
    assert cv2.absdiff(read(path), scene()).max() <= 4


@pytest.mark.parametrize(
    ("mode", "name"), [("RGBA", "a.png"), ("CMYK", "a.tif"), ("CMYK", "a.jpg")]
)
def test_other_colour_modes_give_the_same_colours(tmp_path, mode, name):
    options = {"quality": 100} if name == "a.jpg" else {}
    Image.fromarray(scene()[..., ::-1]).convert(mode).save(tmp_path / name, **options)
    assert cv2.absdiff(read(tmp_path / name), scene()).max() <= 2


@pytest.mark.parametrize("mode", ["L", "LA", "P"])
def test_grey_and_palette_photos_get_three_channels(tmp_path, mode):
    grey = scene()[..., 1]
    Image.fromarray(grey).convert(mode).save(tmp_path / "a.png")
    assert np.array_equal(read(tmp_path / "a.png"), np.dstack([grey] * 3))


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("frame", [scene(), scene()[..., :1]], ids=["colour", "grey"])
def test_sixteen_bits_are_scaled_and_not_clipped(tmp_path, name, frame):
    cv2.imwrite(str(tmp_path / name), frame.astype(np.uint16) * 257)
    assert np.array_equal(read(tmp_path / name), np.broadcast_to(frame, scene().shape))


def test_floating_point_values_are_refused_and_not_read_as_black(tmp_path):
    Image.fromarray(np.full((64, 64), 0.4, np.float32)).save(tmp_path / "a.tif")
    with pytest.raises(DamenetError, match=r"a\.tif holds floating-point"):
        read(tmp_path / "a.tif")


def test_a_video_gives_four_frames_a_second(tmp_path):
    writer = cv2.VideoWriter(str(tmp_path / "a.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 20, (64, 64))
    for index in range(25):
        writer.write(np.full((64, 64, 3), 10 * index, np.uint8))
    writer.release()
    levels = [photo.read().mean() for photo in find_photos(tmp_path)]
    assert levels == pytest.approx([0, 50, 100, 150], abs=3)


def test_a_corrupt_video_is_named(tmp_path):
    (tmp_path / "a.mp4").write_bytes(b"not a video")
    with pytest.raises(DamenetError, match=r"a\.mp4 is not a readable video"):
        find_photos(tmp_path)
