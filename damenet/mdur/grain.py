"""Grain: white noise, a sensor's after its camera's processing, and an analog link's."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from damenet.core.frames import Floats
from damenet.core.yuv import JPEG, encoding
from damenet.mdur.fields import tinted

STRENGTH_PER_SIGMA = 18.0
_TO_YCC = encoding(JPEG)[:, :3]
_MOSAIC_ZERO, _MOSAIC_UNIT = 32768, 2048  # OpenCV demosaics only whole numbers


class Grain(NamedTuple):
    sheet: Floats
    """(H, W, 3): what it adds to mid-grey."""
    floor: float
    """Its variance at black, against that at mid-grey. Above 1, the shadows are the noisiest."""

    def over(self, x: Floats, sheet: Floats) -> Floats:
        """The picture under a part of the sheet."""
        variance = self.floor + 2 * (1 - self.floor) * np.maximum(x, 0)
        return np.clip(x + np.sqrt(np.maximum(variance, 0.05)) * sheet, 0, 1)


def strength(added_bgr: Floats) -> float:
    """Of the grain that a picture was given: about 1 when typical. Only its luma counts."""
    return STRENGTH_PER_SIGMA * float(cv2.cvtColor(added_bgr, cv2.COLOR_BGR2GRAY).std())


def white(size_hw: tuple[int, ...], rng: Generator) -> Grain:
    """The benchmark's noise."""
    sigma = rng.uniform(8, 30) / 255
    return Grain(sigma * rng.standard_normal((*size_hw, 3), np.float32), 0.5)


def any_grain(size_hw: tuple[int, ...], rng: Generator) -> Grain:
    kind = rng.random()
    if kind < 0.2:
        sheet, levels, floor = _near_white(size_hw, rng), (4.0, 36), rng.uniform(0.05, 1)
    elif kind < 0.78:
        sheet, levels, floor = _from_a_sensor(size_hw, rng), (2.2, 20), rng.uniform(0.5, 1.9)
    else:
        sheet, levels, floor = _over_an_analog_link(size_hw, rng), (4, 24), rng.uniform(0.8, 1.1)
    if rng.random() < 0.2:  # each row has an offset of its own
        rows = rng.standard_normal((size_hw[0], 1, 1), np.float32)
        sheet = sheet + rows * float(sheet[:32].std() * rng.uniform(0.1, 0.4))
    sigma = float(np.exp(rng.uniform(*np.log(levels)))) / 255
    return Grain(sheet * (sigma / (float(sheet[:64].std()) + 1e-6)), float(floor))


def _near_white(size_hw: tuple[int, ...], rng: Generator) -> Floats:
    shared = rng.choice([0, rng.uniform(0, 1), 1], p=[0.5, 0.35, 0.15])
    mix = (1 - shared) * np.diag(rng.uniform(0.85, 1.15, 3)) + shared / 3
    return cv2.transform(rng.standard_normal((*size_hw, 3), np.float32), mix)


def _from_a_sensor(size_hw: tuple[int, ...], rng: Generator) -> Floats:
    """Drawn on the mosaic, then demosaiced, balanced, smoothed, sharpened and scaled."""
    zoom = rng.choice([1, 1, rng.uniform(0.7, 1), rng.uniform(1, 1.9)])
    raw = rng.standard_normal([max(4, round(side / zoom)) for side in size_hw], np.float32)
    mosaic = (raw * _MOSAIC_UNIT + _MOSAIC_ZERO).astype(np.uint16)
    method = cv2.COLOR_BayerBG2BGR_EA if rng.random() < 0.5 else cv2.COLOR_BayerBG2BGR
    x = cv2.cvtColor(mosaic, method).astype(np.float32) - _MOSAIC_ZERO
    x = tinted(x, np.array([rng.uniform(1, 2.2), 1, rng.uniform(1, 2)]) / _MOSAIC_UNIT)
    vividness = rng.uniform(0.25, 1.4)  # most cameras hide colour grain
    luma, *chroma = cv2.split(cv2.transform(x, _TO_YCC * [[1], [vividness], [vividness]]))
    luma = cv2.GaussianBlur(luma, (0, 0), rng.uniform(0.2, 1))
    if rng.random() < 0.3:  # a camera's denoiser flattens the faint grain, and leaves specks
        luma -= 0.7 * np.clip(luma, *np.array([-1, 1], np.float32) * luma.std() * rng.random())
    luma += float(rng.uniform(0, 1.5)) * (luma - cv2.GaussianBlur(luma, (0, 0), 1.3))
    reach = np.exp(rng.uniform(np.log(0.3), np.log(3)))
    x = _to_bgr(luma, [cv2.GaussianBlur(plane, (0, 0), reach) for plane in chroma])
    return cv2.resize(x, size_hw[::-1], interpolation=cv2.INTER_CUBIC)


def _over_an_analog_link(size_hw: tuple[int, ...], rng: Generator) -> Floats:
    """Each line has its own noise, smeared along it by the link's bandwidth, colour the most."""

    def along_lines(reach_px: float) -> Floats:
        lines = cv2.GaussianBlur(rng.standard_normal(size_hw, np.float32), (0, 1), reach_px)
        return lines * float(max(1, 3.5 * reach_px)) ** 0.5

    luma, colour = along_lines(rng.uniform(0.4, 1.8)), float(rng.uniform(0, 0.9) ** 2)
    reach_px = rng.uniform(2, 7)
    x = _to_bgr(luma, [colour * along_lines(reach_px) for _ in range(2)])
    if rng.random() < 0.3:  # scaled up from standard definition
        zoom = rng.uniform(1, 1.7)
        x = cv2.resize(x, None, fx=zoom, fy=zoom)[: size_hw[0], : size_hw[1]]
    return x


def _to_bgr(luma: Floats, chroma: list[Floats]) -> Floats:
    return cv2.transform(cv2.merge([luma, *chroma]), np.linalg.inv(_TO_YCC))
