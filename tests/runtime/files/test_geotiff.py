import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image

from damenet import DamenetError, Restorer
from damenet.runtime.stills import restore_photos
from tests.runtime.fakes import FakeBackend, scene

LIFT = 20
SIZE_HW = (64, 96)
COLLAR = np.add(*np.indices(SIZE_HW)) < 70
IPTC = b"\x1c\x02n\x00\x06Survey\0"
PLACE = (33550, "d", 3, (0.1, 0.1, 0), False)


@pytest.fixture
def backend(monkeypatch):
    monkeypatch.setattr("damenet.runtime.model.is_scene", lambda *_: True)  # some maps are flat
    return FakeBackend({"noise": 1}, residual={"noise": LIFT})


@pytest.fixture
def restore(backend, tmp_path):
    """Restores `in.tif`, or another file, and returns the output's path."""

    def run(name="in.tif", output=None):
        output = tmp_path / "out" / (output or name)
        for failure in restore_photos(restorer, tmp_path / name, output):
            raise DamenetError(failure)
        return output

    with Restorer(backend=backend) as restorer:
        yield run


def ground():
    return scene(size_hw=SIZE_HW)


def gdal_tag(role, value):
    item = f'<Item name="{role.upper()}" role="{role}">{value}</Item>'
    return (42112, "s", 0, f"<GDALMetadata>{item}</GDALMetadata>", False)


def no_data_tag(value):
    return (42113, "s", 0, str(value), False)


@pytest.mark.parametrize(("value", "lift"), [(0, -100), (255, 150)])
def test_no_data_stays_and_no_real_pixel_becomes_it(restore, backend, tmp_path, value, lift):
    backend.residual = {"noise": lift}
    picture = np.where(COLLAR[..., None], np.uint8(value), ground())
    tifffile.imwrite(tmp_path / "in.tif", picture, extratags=[no_data_tag(value)])
    restored = tifffile.imread(restore())
    np.testing.assert_array_equal(restored == value, picture == value)
    assert np.mean(restored[~COLLAR] == abs(value - 1)) > 0.1


@pytest.mark.parametrize("kind", ["value", "alpha", "mask", "png"])
def test_a_collar_is_not_judged(restore, backend, tmp_path, kind):
    backend.scores = lambda thumbnail: {"low_light": float(thumbnail.min() < 20)}
    picture = ground() * ~COLLAR[..., None]
    with_alpha = np.dstack([picture, np.uint8(255) * ~COLLAR])
    source = tmp_path / ("in.png" if kind == "png" else "in.tif")
    if kind == "png":
        Image.fromarray(with_alpha).save(source)
    elif kind == "alpha":
        tifffile.imwrite(source, with_alpha)
    else:
        tifffile.imwrite(source, picture, extratags=[no_data_tag(0)] * (kind == "value"))
    if kind == "mask":
        tifffile.imwrite(source, ~COLLAR, append=True, subfiletype=4, photometric="mask")
    assert restore(source.name).read_bytes() == source.read_bytes()


@pytest.mark.filterwarnings("ignore:Dataset has no geotransform")
@pytest.mark.parametrize(
    ("name", "how"),
    [("in.tif", how) for how in ("sidecar", "values", "sidecar values", "mask file")]
    + [("in.png", "sidecar"), ("in.png", "mask file"), ("in.jpg", "mask")],
)
def test_every_way_in_which_gdal_marks_no_data_is_followed(restore, backend, tmp_path, name, how):
    rasterio = pytest.importorskip("rasterio")
    source, seen = tmp_path / name, []
    picture = np.where(COLLAR[..., None], np.uint8([2, 1, 0]), ground())
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False),
        rasterio.open(source, "w", None, 96, 64, 3, dtype="uint8") as new,
    ):
        new.write(np.moveaxis(picture, 2, 0))
        if how.startswith("mask"):
            new.write_mask(~COLLAR)
        if how == "values":
            new.update_tags(NODATA_VALUES="2 1 0")
    if how.startswith("sidecar"):
        band = '<PAMRasterBand band="{}"><NoDataValue>{:e}</NoDataValue></PAMRasterBand>'
        body = "".join(band.format(n + 1, 2 - n) for n in range(3))
        if how.endswith("values"):
            body = '<Metadata><MDI key="NODATA_VALUES">2 1 0</MDI></Metadata>'
        (tmp_path / f"{name}.aux.xml").write_text(f"<PAMDataset>{body}</PAMDataset>")
    backend.scores = lambda thumbnail: seen.append(np.percentile(thumbnail, 5)) or {"noise": 1}
    with rasterio.open(source) as old, rasterio.open(restore(name)) as new:
        np.testing.assert_array_equal(old.dataset_mask() == 0, COLLAR)
        np.testing.assert_array_equal(new.read_masks(), old.read_masks())
        change = new.read().astype(int) - old.read()
    assert np.abs(change[:, COLLAR]).mean() <= (name == "in.jpg")
    assert np.median(change[:, ~COLLAR]) == LIFT and min(seen) > 20


@pytest.mark.parametrize("is_restored", [True, False])
def test_a_sidecar_keeps_its_statistics_only_while_they_hold(
    restore, backend, tmp_path, is_restored
):
    rasterio = pytest.importorskip("rasterio")
    tifffile.imwrite(tmp_path / "in.tif", ground(), extratags=[PLACE])
    (tmp_path / "in.tif.aux.xml").write_text(
        "<PAMDataset><GeoTransform>5, 0.1, 0, 50, 0, -0.1</GeoTransform>"
        '<PAMRasterBand band="1"><Histograms><HistItem/></Histograms><Metadata>'
        '<MDI key="site">quarry</MDI><MDI key="STATISTICS_MEAN">90</MDI>'
        "</Metadata></PAMRasterBand></PAMDataset>"
    )
    backend.scores = {"noise": float(is_restored)}
    restore()
    with rasterio.open(restore()) as new:  # the second run finds its own copy in the way
        assert new.tags(1) == {"site": "quarry"} | (
            {} if is_restored else {"STATISTICS_MEAN": "90"}
        )
    assert ("Histograms" in (tmp_path / "out/in.tif.aux.xml").read_text()) != is_restored


def test_a_tile_with_no_data_at_all_is_copied(restore, tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", ground() * 0, extratags=[no_data_tag(0)])
    assert restore().read_bytes() == (tmp_path / "in.tif").read_bytes()


@pytest.mark.parametrize("nested", [False, True], ids=["pages", "sub-pages"])
@pytest.mark.parametrize("layout", [{}, {"bigtiff": True, "byteorder": ">"}], ids=str)
def test_overviews_show_the_restored_picture_and_iptc_is_kept(restore, tmp_path, nested, layout):
    picture = np.full((*SIZE_HW, 3), 90, np.uint8) * ~COLLAR[..., None]
    with tifffile.TiffWriter(tmp_path / "in.tif", **layout) as file:
        tags = [no_data_tag(0), (33723, 4, 3, IPTC, False)]
        file.write(picture, tile=(32, 32), subifds=int(nested), extratags=tags, metadata=None)
        file.write(picture[::2, ::2], subfiletype=1, compression="lzw", metadata=None)
    with tifffile.TiffFile(restore()) as tiff:
        page = tiff.pages[0]
        overview = page.pages[0] if nested else tiff.pages[1]
        assert (page.tile, page.tags[33723].value) == ((32, 32), IPTC)
        assert overview.is_reduced and overview.compression.name == "LZW"
        np.testing.assert_array_equal(overview.asarray(), (picture[::2, ::2] > 0) * (90 + LIFT))


@pytest.mark.parametrize(
    "options",
    [
        {"compress": "lzw", "predictor": 2, "nodata": 0},
        {"compress": "deflate", "interleave": "band", "count": 5, "dtype": "uint16"},
        {"compress": "jpeg", "photometric": "ycbcr"},
        {"compress": "zstd", "bigtiff": "yes", "count": 4, "alpha": "yes"},
    ],
    ids=lambda options: options["compress"],
)
def test_gdal_reads_back_all_that_it_wrote(restore, tmp_path, options):
    rasterio = pytest.importorskip("rasterio")
    place = {"crs": "EPSG:32615", "transform": rasterio.Affine(0.05, 0, 5e5, 0, -0.05, 5e6)}
    options = {"count": 3, "dtype": "uint8", "photometric": "rgb", **place, **options}
    step = 257 if options["dtype"] == "uint16" else 1
    planes = np.moveaxis(np.dstack([ground(), ground()]), 2, 0)[: options["count"]] * ~COLLAR
    tiles = {"tiled": True, "blockxsize": 32, "blockysize": 32}
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True),
        rasterio.open(tmp_path / "in.tif", "w", "GTiff", 96, 64, **tiles, **options) as new,
    ):
        new.write(planes.astype(options["dtype"]) * step)
        if "nodata" not in options and "alpha" not in options:
            new.write_mask(~COLLAR)
        new.update_tags(site="Nørre")
        new.update_tags(1, STATISTICS_MEAN="90")
        new.set_band_description(new.count, "last")
        new.build_overviews([2, 4])
    output = restore()
    for level in ({}, {"overview_level": 0}, {"overview_level": 1}):
        with (
            rasterio.open(tmp_path / "in.tif", **level) as old,
            rasterio.open(output, **level) as new,
        ):
            for fact in ("crs", "transform", "nodata", "dtypes", "colorinterp", "descriptions"):
                assert getattr(new, fact) == getattr(old, fact)
            assert level or (new.tags()["site"], new.tags(1)) == ("Nørre", {})
            assert new.overviews(1) == old.overviews(1)
            np.testing.assert_array_equal(new.read_masks(), old.read_masks())
            change, valid = (new.read().astype(int) - old.read()) / step, old.dataset_mask() > 0
            assert not change[3:].any()
            # Two JPEG decoders round differently.
            assert np.abs(change[:, ~valid]).mean() <= (options["compress"] == "jpeg")
            assert np.median(change[:3, valid]) == pytest.approx(LIFT, abs=3 if level else 0)


@pytest.mark.parametrize("mode", ["P", "1", "YCbCr"])
def test_palettes_and_the_like_are_converted(restore, tmp_path, mode):
    Image.fromarray(ground()).convert(mode).save(tmp_path / "in.tif", compression="tiff_lzw")
    with Image.open(tmp_path / "in.tif") as old, Image.open(restore()) as new:
        expected = np.minimum(np.asarray(old.convert("RGB")).astype(int) + LIFT, 255)
        np.testing.assert_array_equal(np.asarray(new.convert("RGB")), expected)


def xmp(body):
    return f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description {body}</x:xmpmeta>'.encode()


def tagged_tiff(path, values, body):
    tifffile.imwrite(path, values, extratags=[(700, 1, 0, xmp(body), False)])


def jpeg_with(path, marker, body, make="Acme"):
    exif = Image.Exif()
    exif[ExifTags.Base.Make] = make
    Image.fromarray(ground()).save(path, exif=exif)
    data = path.read_bytes()
    path.write_bytes(data[:2] + bytes([0xFF, marker, 0, len(body) + 2]) + body + data[2:])


def grey(scale=1, offset=0, dtype=np.uint16):
    return ground()[..., 0].astype(dtype) * scale + offset


MEASURED = {
    "celsius.tif": lambda p: tifffile.imwrite(p, grey(dtype=np.float32)),
    "signed.tif": lambda p: tifffile.imwrite(p, grey(dtype=np.int16)),
    "centikelvin.tif": lambda p: tifffile.imwrite(p, grey(10, 28000)),
    "tlinear.tif": lambda p: tagged_tiff(p, grey(300), 'FLIR:TlinearGain="0.04"/>'),
    "one band.tif": lambda p: tagged_tiff(p, grey(300), "><Camera:BandName>Red</Camera:BandName>"),
    "false colour.tif": lambda p: tagged_tiff(p, ground(), 'Camera:BandName="Red, Green, NIR"/>'),
    "stack.tif": lambda p: tifffile.imwrite(
        p, np.stack([grey(300)] * 5), photometric="minisblack", planarconfig="separate"
    ),
    "heights.tif": lambda p: tifffile.imwrite(p, grey(400), extratags=[PLACE]),
    "classes.tif": lambda p: tifffile.imwrite(p, grey(dtype=np.uint8) // 16, extratags=[PLACE]),
    "palette.tif": lambda p: tifffile.imwrite(
        p, grey(dtype=np.uint8), colormap=np.indices((3, 256), np.uint16)[1], extratags=[PLACE]
    ),
    "legend.tif": lambda p: tifffile.imwrite(p, ground() // 32 * 32, extratags=[PLACE]),
    "reflectance.tif": lambda p: tifffile.imwrite(
        p, 30 * ground().astype(np.uint16), extratags=[PLACE]
    ),
    "scaled.tif": lambda p: tifffile.imwrite(p, ground(), extratags=[gdal_tag("scale", 0.004)]),
    "world file.png": lambda p: (
        Image.fromarray(grey(400)).save(p),
        p.with_suffix(".PGW").write_text("1\n0\n0\n-1\n0\n0\n"),
    ),
    "flir.jpg": lambda p: jpeg_with(p, 0xE1, b"FLIR\0\1\0\0FFF\0"),
    "infiray.jpg": lambda p: jpeg_with(p, 0xE2, b"\0\2\0\1IJPEG\0"),
    "dji.jpg": lambda p: jpeg_with(p, 0xE3, bytes(64), make="DJI"),
}


@pytest.mark.parametrize("name", MEASURED)
def test_what_people_measure_from_is_copied_with_a_note(restore, backend, tmp_path, caplog, name):
    MEASURED[name](tmp_path / name)
    assert restore(name).read_bytes() == (tmp_path / name).read_bytes()
    (note,) = caplog.messages
    assert f"{name} is copied unchanged" in note and not backend.calls
    with pytest.raises(DamenetError, match="only copied"):
        restore(name, "converted.bmp")


def test_a_mapping_cameras_ordinary_colours_are_restored(restore, tmp_path):
    bands = "".join(f"<rdf:li>{name}</rdf:li>" for name in ("Red", "Green", "Blue"))
    tags = [(700, 1, 0, xmp(f"><Camera:BandName>{bands}</Camera:BandName>"), False)]
    tifffile.imwrite(
        tmp_path / "in.tif", ground(), extratags=[*tags, PLACE, gdal_tag("unittype", "metre")]
    )
    np.testing.assert_array_equal(tifffile.imread(restore()), ground() + LIFT)


def test_a_tiff_that_was_cut_short_is_refused(restore, tmp_path):
    source = tmp_path / "in.tif"
    tifffile.imwrite(source, ground(), tile=(32, 32))
    source.write_bytes(source.read_bytes()[:-900])
    with pytest.raises(DamenetError, match="pixels are missing"):
        restore()
