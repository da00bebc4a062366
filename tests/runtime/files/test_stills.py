import io
import json
import shutil
import struct
import subprocess
import zlib

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms, ImageOps, PngImagePlugin, TiffImagePlugin

from damenet import DamenetError, Restorer, __version__
from damenet.runtime.stills import restore_photos
from tests.runtime.fakes import FakeBackend, scene

LIFT = 20
XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/" drone-dji:GimbalPitchDegree="-89.9"/>'
MAKER_NOTE = b"DJI\0" + bytes(range(64))
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
LATITUDE = (46.0, 50.0, 33.5)


@pytest.fixture
def backend():
    return FakeBackend({"noise": 1}, residual={"noise": LIFT})


@pytest.fixture
def restore(backend):
    with Restorer(backend=backend) as restorer:
        yield lambda *arguments, **options: restore_photos(restorer, *arguments, **options)


def picture():
    return Image.fromarray(scene(size_hw=(48, 64)))


def saved(path, image=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image or picture()).save(path, **options)
    return path


def loaded(path):
    return Image.open(io.BytesIO(path.read_bytes()))


def values(path, mode="RGB"):
    return np.asarray(ImageOps.exif_transpose(loaded(path)).convert(mode)).astype(int)


def survey_photo(path, orientation=6):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitude: LATITUDE}
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.MakerNote: MAKER_NOTE}
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", XMP)
    if path.suffix == ".tif":
        exif[TiffImagePlugin.XMP] = XMP
    return saved(path, exif=exif.tobytes(), xmp=XMP, pnginfo=text, icc_profile=PROFILE)


@pytest.mark.parametrize(
    "formats",
    ["jpg jpg", "png png", "tif tif", "webp webp", "jpg png", "jpg tif", "tif jpg", "webp jpg"],
)
def test_gps_maker_note_xmp_profile_and_orientation_are_kept(restore, tmp_path, formats):
    source = survey_photo(tmp_path / f"in.{formats.split()[0]}")
    output = tmp_path / f"out.{formats.split()[1]}"
    assert restore(source, output) == []
    image = loaded(output)
    exif = image.getexif()
    assert exif[ExifTags.Base.Orientation] == 6
    assert exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitude] == LATITUDE
    assert exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.MakerNote] == MAKER_NOTE
    assert (image.info["xmp"], image.info["icc_profile"]) == (XMP, PROFILE)
    assert np.abs(values(output) - values(source) - LIFT).mean() < 2


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_model_sees_a_photo_upright_and_it_is_turned_once(
    restore, tmp_path, orientation, suffix
):
    source, seen = survey_photo(tmp_path / f"in{suffix}", orientation), []
    restore(source, tmp_path / "out", lambda _, result: seen.append(result.raw))
    np.testing.assert_array_equal(seen[0][..., ::-1], values(source))
    np.testing.assert_array_equal(values(tmp_path / "out" / source.name), values(source) + LIFT)


@pytest.mark.skipif(not shutil.which("exiftool"), reason="exiftool is not installed")
def test_exiftool_finds_the_mark_beside_the_old_tags(restore, backend, tmp_path):
    for suffix in ("jpg", "png", "tif", "webp"):
        survey_photo(tmp_path / "in" / f"a.{suffix}")
        assert restore(tmp_path / "in/a.jpg", tmp_path / "out" / f"converted.{suffix}") == []
    assert restore(tmp_path / "in", tmp_path / "out") == []
    command = ["exiftool", "-json", "-n", tmp_path / "out"]
    photos = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert len(photos) == 8
    for tags in photos:
        mark = tags.get("ProcessingSoftware") or tags["Comment"]
        assert (
            mark == f"Restored by damenet {__version__} (model {backend.manifest.model_id}): noise"
        )
        assert tags["GPSLatitude"] == pytest.approx(46 + 50 / 60 + 33.5 / 3600)


def test_a_jpegs_unknown_segments_and_appended_preview_survive(restore, tmp_path):
    preview = picture().resize((16, 12))
    source = saved(tmp_path / "in.jpg", format="MPO", save_all=True, append_images=[preview])
    thermal = b"\xff\xe3\x00\x0aRAW\xff\xd9\xff\xda\x00"
    source.write_bytes(source.read_bytes()[:2] + thermal + source.read_bytes()[2:])
    assert restore(source, tmp_path / "out.jpg") == []
    assert thermal in (tmp_path / "out.jpg").read_bytes()
    before, after = loaded(source), loaded(tmp_path / "out.jpg")
    before.seek(1), after.seek(1)
    assert after.size == (16, 12) and after.tobytes() == before.tobytes()


@pytest.mark.parametrize(
    "options", [{"progressive": True}, {"keep_rgb": True}, {"restart_marker_rows": 1}], ids=str
)
def test_every_kind_of_jpeg_keeps_its_colours(restore, tmp_path, options):
    source = saved(tmp_path / "in.jpg", **options)
    assert restore(source, tmp_path / "out.jpg") == []
    assert np.abs(values(tmp_path / "out.jpg") - values(source) - LIFT).mean() < 2


def test_a_compressed_geotiff_keeps_its_place_on_the_map(restore, tmp_path):
    tags = {33550: (0.05, 0.05, 0.0), 34735: (1, 1, 0, 1, 3072, 0, 1, 32615)}
    source = saved(tmp_path / "in.tif", tiffinfo=tags, compression="tiff_lzw")
    assert restore(source, tmp_path / "out.tif") == []
    assert {tag: loaded(tmp_path / "out.tif").tag_v2[tag] for tag in tags} == tags
    np.testing.assert_array_equal(values(tmp_path / "out.tif"), values(source) + LIFT)


@pytest.mark.parametrize(
    "case",
    ["L L jpg", "L L png", "LA LA png", "P RGB png", "RGBA RGBA png", "RGBA RGBA webp",
     "RGBA RGBA tif", "CMYK CMYK jpg", "CMYK CMYK tif", "RGB RGB bmp"],
)  # fmt: skip
def test_grey_stays_grey_and_alpha_is_kept(restore, tmp_path, case):
    mode, mode_after, suffix = case.split()
    image = picture().convert(mode)
    if mode.endswith("A"):
        image.putalpha(Image.linear_gradient("L").resize(image.size))
    source, output = saved(tmp_path / f"in.{suffix}", image), tmp_path / f"out.{suffix}"
    assert restore(source, output) == []
    assert loaded(output).mode == mode_after
    assert np.abs(values(output) - values(source) - LIFT).mean() < 2
    np.testing.assert_array_equal(values(output, "RGBA")[..., 3], values(source, "RGBA")[..., 3])


def test_a_palettes_transparency_becomes_alpha(restore, tmp_path):
    image = picture().quantize(16)
    source = saved(tmp_path / "in.png", image, transparency=3)
    restore(source, tmp_path / "out.png")
    alpha = values(tmp_path / "out.png", "RGBA")[..., 3]
    np.testing.assert_array_equal(alpha == 0, np.asarray(image) == 3)


def test_grey_stored_as_colour_gets_no_tint(restore, backend, tmp_path):
    def tinted(network, inputs, plain=backend.answer):
        outputs = plain(network, inputs)
        if network == "restorer":
            outputs["restored"] = inputs["frame"] + np.uint8([0, 9, 0])
        return outputs

    backend.answer = tinted
    source = saved(tmp_path / "in.png", picture().convert("L").convert("RGB"))
    restore(source, tmp_path / "out.png")
    assert np.ptp(values(tmp_path / "out.png"), axis=2).max() == 0
    assert (values(tmp_path / "out.png") > values(source)).all()


@pytest.mark.parametrize(
    ("suffix", "channels"), [("png", 1), ("png", 3), ("png", 4), ("tif", 1), ("tif", 3)]
)
def test_sixteen_bits_are_kept(restore, tmp_path, suffix, channels):
    deep = np.random.default_rng(0).integers(9000, 40000, (48, 64, channels), np.uint16)
    source, output = tmp_path / f"in.{suffix}", tmp_path / f"out.{suffix}"
    cv2.imwrite(str(source), deep)
    assert restore(source, output) == []
    deep[..., :3] += LIFT * 257
    np.testing.assert_array_equal(cv2.imread(str(output), cv2.IMREAD_UNCHANGED), deep.squeeze())


def claiming(path, width, height):
    """A tiny PNG whose header claims a size."""
    data = saved(path).read_bytes()
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    path.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])


@pytest.mark.parametrize(
    ("name", "make", "named"),
    [
        (
            "a.tif",
            lambda p: cv2.imwrite(str(p), np.ones((9, 9, 3), np.uint16)),
            "cannot hold 16-bit RGB",
        ),
        ("a.tif", lambda p: saved(p, picture().convert("F")), "32-bit floating-point TIFF"),
        ("a.tif", lambda p: saved(p, save_all=True, append_images=[picture()]), "several pages"),
        ("a.png", lambda p: saved(p, picture().convert("RGBA")), "JPEG cannot hold RGBA"),
        ("a.png", lambda p: claiming(p, 10_000, 10_000), "limit of 80 megapixels"),
        ("a.png", lambda p: claiming(p, 60_000, 60_000), "limit of 80 megapixels"),
    ],
)
def test_what_cannot_be_kept_is_refused_by_name(restore, tmp_path, name, make, named):
    make(tmp_path / name)
    (failure,) = restore(tmp_path / name, tmp_path / "out.jpg")
    assert name in failure and named in failure
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_batch_keeps_names_and_goes_on_past_bad_files(restore, tmp_path):
    source, output, seen = tmp_path / "in", tmp_path / "out", []
    whole = saved(source / "vol été" / "雨 01.JPG").read_bytes()
    saved(source / "really a png.jpg", format="PNG")
    (source / "empty.jpg").touch()
    (source / "truncated.jpg").write_bytes(whole[:-200])
    (source / "._empty.jpg").touch()
    (source / "notes.txt").touch()

    failures = restore(source, output, lambda name, result: seen.append((name, result.index)))

    assert [failure.partition(": ")[0] for failure in failures] == [
        str(source / name) for name in ("empty.jpg", "truncated.jpg")
    ]
    assert seen == [("really a png.jpg", 1), ("vol été/雨 01.JPG", 3)]
    assert {p for p in output.rglob("*") if p.is_file()} == {output / name for name, _ in seen}
    assert loaded(output / "really a png.jpg").format == "PNG"


def test_a_clean_photo_is_copied_byte_for_byte(restore, backend, tmp_path):
    backend.scores = {}
    source = survey_photo(tmp_path / "in.JPG")
    restore(source, tmp_path / "out.jpeg")
    assert (tmp_path / "out.jpeg").read_bytes() == source.read_bytes()


def test_a_fault_is_a_failure_and_leaves_an_earlier_output_alone(restore, backend, tmp_path):
    output = tmp_path / "out.png"
    output.write_bytes(b"earlier")
    backend.fail_next("nan")
    (failure,) = restore(saved(tmp_path / "in.png"), output, overwrite=True)
    assert "not finite" in failure and output.read_bytes() == b"earlier"


def test_a_photo_that_cannot_be_written_does_not_stop_the_rest(restore, tmp_path):
    for name in ("a.png", "b.png"):
        saved(tmp_path / "in" / name)
    (tmp_path / "out" / "a.png").mkdir(parents=True)
    (failure,) = restore(tmp_path / "in", tmp_path / "out")
    assert "cannot write" in failure
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["a.png", "b.png"]


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("in/sub/a.png", "in/sub/a.png"),
        ("in/sub/a.png", "in/sub"),
        ("in/sub/a.png", "in/sub/new/../a.png"),
        ("in/sub/a.png", "link/sub/a.png"),
        ("in/sub/a.png", "hard/sub/a.png"),
        ("in", "in"),
        ("in", "link"),
        ("in", "in/restored"),
        ("in", "link/restored/deeper"),
        ("in/sub", "in"),
        ("in/sub", "in/new/.."),
        ("in", "hard"),
        ("in", "part"),
        ("in", "one.png"),
        ("in/sub/a.png", "film.mp4"),
    ],
)
def test_an_output_that_would_touch_the_input_or_cannot_hold_it_is_refused(
    restore, tmp_path, source, output
):
    photo = saved(tmp_path / "in/sub/a.png")
    original = photo.read_bytes()
    (tmp_path / "link").symlink_to(tmp_path / "in")
    (tmp_path / "hard/sub").mkdir(parents=True)
    (tmp_path / "hard/sub/a.png").hardlink_to(photo)
    (tmp_path / "part").mkdir()
    (tmp_path / "part/sub").symlink_to(tmp_path / "in/sub")
    with pytest.raises(DamenetError):
        restore(tmp_path / source, tmp_path / output)
    assert sorted((tmp_path / "in").rglob("*")) == [photo.parent, photo]
    assert photo.read_bytes() == original
