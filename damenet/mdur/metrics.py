"""PSNR and SSIM on BT.601 luma."""

import cv2
import numpy as np

from damenet.core.frames import Floats, Frame

MAX_PSNR_DB = 100.0
"""What identical pictures score, so that means stay finite."""
SSIM_WINDOW = 11


def luma(frame_bgr: Frame) -> Floats:
    """(H, W) float64 BT.601 Y, from 16 to 235, as restoration papers measure it."""
    weights = np.array([[24.966, 128.553, 65.481]]) / 255
    return cv2.transform(frame_bgr.astype(np.float64), weights) + 16


def psnr(frame_bgr: Frame, reference_bgr: Frame) -> float:
    error = np.mean((luma(frame_bgr) - luma(reference_bgr)) ** 2)
    return min(MAX_PSNR_DB, float(10 * np.log10(255**2 / max(error, 1e-12))))


def ssim(frame_bgr: Frame, reference_bgr: Frame) -> float:
    """Wang et al.'s SSIM: an 11 px Gaussian window of sigma 1.5, borders left out."""
    a, b = luma(frame_bgr), luma(reference_bgr)
    edge = SSIM_WINDOW // 2

    def local(x: Floats) -> Floats:
        return cv2.GaussianBlur(x, (SSIM_WINDOW, SSIM_WINDOW), 1.5)[edge:-edge, edge:-edge]

    mean_a, mean_b = local(a), local(b)
    product, squares = mean_a * mean_b, mean_a**2 + mean_b**2
    c1, c2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2
    brightness = (2 * product + c1) / (squares + c1)
    structure = (2 * (local(a * b) - product) + c2) / (local(a * a + b * b) - squares + c2)
    return float(np.mean(brightness * structure))
