"""Frame sizes as people write them."""

import re

NAMED_SIZES_HW = {"360p": (360, 640), "720p": (720, 1280), "1080p": (1080, 1920)}


def parse_size_hw(text: str, sides: range | None = None) -> tuple[int, int]:
    """Height and width, from `WIDTHxHEIGHT` or a name. Raises ValueError, as pydantic wants."""
    if text in NAMED_SIZES_HW:
        return NAMED_SIZES_HW[text]
    if match := re.fullmatch(r"0*([1-9]\d{0,8})[xX]0*([1-9]\d{0,8})", text):
        width, height = map(int, match.groups())
        if sides is None or (width in sides and height in sides):
            return height, width
    limits = f" with sides from {sides[0]} to {sides[-1]}" if sides else ""
    raise ValueError(
        f"expected WIDTHxHEIGHT{limits}, such as 1280x720, or {', '.join(NAMED_SIZES_HW)}"
    )


def size_within(size_hw: tuple[int, int], bounds_wh: tuple[int, int] | None) -> tuple[int, int]:
    """Height and width once scaled down to fit. Then they are even, as 4:2:0 needs."""
    if bounds_wh is None or (size_hw[0] <= bounds_wh[1] and size_hw[1] <= bounds_wh[0]):
        return size_hw
    scale = min(bounds_wh[1] / size_hw[0], bounds_wh[0] / size_hw[1])
    height, width = (
        max(1, min(2 * round(side * scale / 2), most // 2 * 2))
        for side, most in zip(size_hw, bounds_wh[::-1], strict=True)
    )
    return height, width
