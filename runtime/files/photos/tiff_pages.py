"""Open a TIFF, tell its picture from its overviews and masks, and decode them."""

import io
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from typing import Any, cast

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

from damenet.errors import DamenetError
from damenet.runtime.files.photos.pixels import Layout, Pixels

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_MAX_PAGES = 64  # twenty overviews, each with a mask, would reach down from a million pixels a side
_MAX_PAGE_BYTES = 700 * 2**20
_LAYOUTS: dict[int, Layout] = {
    PHOTOMETRIC.MINISBLACK: "L",
    PHOTOMETRIC.RGB: "RGB",
    PHOTOMETRIC.SEPARATED: "CMYK",
}


@contextmanager
def opened_tiff(data: bytes) -> Iterator[TiffFile]:
    """What tifffile raises inside becomes one line, and so does damage that it only logs."""
    damage = []

    def note(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR:
            damage.append(record.getMessage())
        return False

    tifffile.logger().addFilter(note)
    try:
        # These microscope formats would have every page loaded, and their tags rewritten.
        with TiffFile(io.BytesIO(data), is_lsm=False, is_ndpi=False, is_scanimage=False) as tiff:
            yield tiff
    except DamenetError:
        raise
    except Exception as error:  # damaged files make it raise errors of nearly every type
        raise DamenetError(f"this TIFF is damaged or unsupported: {error}") from error
    finally:
        tifffile.logger().removeFilter(note)
    if damage:
        raise DamenetError(f"this TIFF is damaged: {damage[0]}")


def all_pages(tiff: TiffFile) -> list[TiffPage]:
    """The picture, then its overviews and masks, with each page's own sub-pages after it."""
    first = tiff.pages.first
    nested = (page for top in tiff.pages for page in (top, *islice(top.pages or (), _MAX_PAGES)))
    pages = cast(list[TiffPage], list(islice(nested, _MAX_PAGES + 1)))
    if len(pages) > _MAX_PAGES or not all(page.is_reduced or page.is_mask for page in pages[1:]):
        raise DamenetError("it holds several pages or frames: save each as a file of its own")
    for page in pages:
        if page.imagewidth > first.imagewidth or page.imagelength > first.imagelength:
            raise DamenetError("this TIFF is damaged: an overview is larger than the picture")
        _check_segments(page, tiff.filehandle.size)
    return pages


def _check_segments(page: TiffPage, file_bytes: int) -> None:
    """tifffile would fill in what is missing, and believe any size."""
    if page.planarconfig not in (1, 2):
        raise DamenetError("this TIFF is damaged: it does not say how its bands are laid out")
    count = math.prod(page.chunked)
    if count * math.prod(page.chunks) * math.ceil(page.bitspersample / 8) > _MAX_PAGE_BYTES:
        raise DamenetError(f"its pixels are past the limit of {_MAX_PAGE_BYTES // 2**20} MiB")
    ends = [sum(segment) for segment in zip(page.dataoffsets, page.databytecounts, strict=True)]
    if not page.size or page.imagedepth != 1 or len(ends) != count or max(ends) > file_bytes:
        raise DamenetError("this TIFF is damaged: some of its pixels are missing")


def bands(page: TiffPage) -> NDArray[Any]:
    """(H, W, samples), however the file interleaves them."""
    values = page.asarray(squeeze=False, maxworkers=1)  # (planes, 1, H, W, samples in a plane)
    return np.moveaxis(values[:, 0], 0, 2).reshape(page.imagelength, page.imagewidth, -1)


def colour_layout(page: TiffPage) -> Layout | None:
    """What the first bands hold. None if they need converting first, as a palette's do."""
    is_decoded_to_rgb = (
        page.photometric == PHOTOMETRIC.YCBCR
        and page.compression == COMPRESSION.JPEG
        and page.shaped[-1] == 3
    )
    layout = "RGB" if is_decoded_to_rgb else _LAYOUTS.get(page.photometric)
    depths = (8,) if layout == "CMYK" else (8, 16)
    if layout and page.bitspersample in depths and page.samplesperpixel >= len(layout):
        return layout
    return None


def page_pixels(page: TiffPage, values: NDArray[Any], layout: Layout) -> Pixels:
    """The colours and alpha among a page's `values`, and which of its pixels hold data."""
    colours = len(layout)
    pixels = Pixels(values[..., :colours], layout)
    for band, kind in enumerate(page.extrasamples[: values.shape[2] - colours], colours):
        if kind == EXTRASAMPLE.UNSPECIFIED:
            continue
        # Colours that were multiplied by their alpha are the scene's only where it is opaque.
        least = np.iinfo(values.dtype).max if kind == EXTRASAMPLE.ASSOCALPHA else 1
        pixels = pixels.only(values[..., band] >= least)
        if pixels.layout in ("L", "RGB"):
            with_alpha = values[..., [*range(colours), band]]
            pixels = replace(pixels, values=with_alpha, layout=cast(Layout, f"{layout}A"))
    return pixels


def masked(pixels: Pixels, pages: list[TiffPage]) -> Pixels:
    """Without what a mask page of the same size leaves out."""
    for page in pages[1:]:
        if page.is_mask and (page.imagelength, page.imagewidth) == pixels.values.shape[:2]:
            pixels = pixels.only(bands(page).max(axis=2) > 0)
    return pixels
