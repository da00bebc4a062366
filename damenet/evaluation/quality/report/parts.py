"""What a report is made of. Each part is described once, for the terminal and the page alike."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import NamedTuple

import cv2

from damenet.core.frames import Frame
from damenet.evaluation.tables import cell, text_table

CROP_HW = (256, 384)
_SHOWN_PX = 720


class Cell(NamedTuple):
    text: str
    is_bad: bool = False
    bar: float | None = None
    """The share of the cell that is filled."""
    link: str = ""
    """The `id` of a part or a figure."""


NOTHING = Cell("-")
Rows = list[dict[str, Cell | str]]


@dataclass(frozen=True)
class Table:
    id: str
    title: str
    rows: Rows
    """By column. A row may lack any but the first, and a column that is all dashes is left out."""
    note: str = ""
    is_printed: bool = True

    @property
    def columns(self) -> list[str]:
        names = dict.fromkeys(name for row in self.rows for name in row)
        return [name for name in names if any(_cell(row, name).text != "-" for row in self.rows)]

    @property
    def cells(self) -> list[list[Cell]]:
        columns = self.columns
        return [[_cell(row, name) for name in columns] for row in self.rows]

    def text(self) -> str:
        table = text_table(self.columns, [[each.text for each in row] for row in self.cells])
        return f"{self.title}. {self.note}".strip() + f"\n{table}"


class Figure(NamedTuple):
    title: str
    caption: str
    pictures: dict[str, Frame]
    id: str = ""
    is_bad: bool = False


@dataclass
class Gallery:
    """Holds only the figures that rank lowest, so that its size does not grow with the input."""

    id: str
    title: str
    note: str
    limit: int
    has_dividers: bool = False
    """Each figure is its input and its restored picture, either side of a line that moves."""
    _ranked: list[tuple[float, Figure]] = field(default_factory=list)

    @property
    def figures(self) -> list[Figure]:
        return [figure for _, figure in self._ranked]

    def offer(self, rank: float, figure: Figure) -> None:
        """Of figures that have the same `id`, only the lowest stays."""
        kept: dict[str | int, tuple[float, Figure]] = {}
        for index, each in enumerate(sorted([*self._ranked, (rank, figure)], key=itemgetter(0))):
            kept.setdefault(each[1].id or index, each)
        self._ranked = list(kept.values())[: self.limit]


def signed(value: float | None, bar_span: float = 0, unit: str = "") -> Cell:
    """A gain. It is bad if it is a loss."""
    if value is None:
        return NOTHING
    bar = max(0, value) / bar_span if bar_span > 0 else None
    return Cell(f"{value:+.2f}{unit}", round(value, 2) < 0, bar)


def percent(share: float | None, places: int = 0) -> str:
    """Only all is 100%, and only none is 0%."""
    if share is not None and 0 < share < 1:
        step = 10 ** -(places + 2)
        share = min(max(share, step), 1 - step)
    return cell(share, f".{places}%")


def count_of(bad: int, total: int, link: str = "") -> Cell:
    return Cell(f"{bad} of {total}", bad > 0, link=link)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def listed(factors: Sequence[str]) -> str:
    return ", ".join(factors) or "nothing"


def centre(frame_bgr: Frame, size_hw: tuple[int, int] = CROP_HW) -> Frame:
    """A crop at native size: shrinking would erase noise, blur and blocking."""
    (height, width), (rows, columns) = frame_bgr.shape[:2], size_hw
    # Even corners keep the grid on which video stores colour.
    top, left = max(0, (height - rows) // 4 * 2), max(0, (width - columns) // 4 * 2)
    return frame_bgr[top : top + rows, left : left + columns].copy()


def shrunk(frame_bgr: Frame, max_side_px: int = _SHOWN_PX) -> Frame:
    scale = min(1.0, max_side_px / max(frame_bgr.shape[:2]))
    size_wh = [max(1, round(side * scale)) for side in frame_bgr.shape[1::-1]]
    return cv2.resize(frame_bgr, size_wh, interpolation=cv2.INTER_AREA)


def _cell(row: dict[str, Cell | str], column: str) -> Cell:
    value = row.get(column, NOTHING)
    return Cell(value) if isinstance(value, str) else value
