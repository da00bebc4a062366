"""What the shipped model must keep, and what it must leave alone."""

from collections import defaultdict
from itertools import product

import cv2
import numpy as np
import pytest

from damenet import Restorer
from damenet.evaluation.quality.targets.drawing import clip_with_targets
from damenet.mdur import terrain
from damenet.mdur.camera import h264_clip, to_floats, to_frame
from damenet.mdur.clips import benchmark_clip
from damenet.mdur.degrade import benchmark_frame
from damenet.mdur.metrics import psnr
from damenet.runtime.app import demo
from scripts.camera_grain import with_grain

PHOTO = cv2.imread(f"{demo.__path__[0]}/palace.jpg")
RED, WHITE = (40, 40, 255), (255, 255, 255)


@pytest.fixture(scope="module")
def restorer():
    with Restorer() as restorer:
        yield restorer


def pan(picture, count=8):
    return [picture[i : i + 320, 2 * i : 2 * i + 384].copy() for i in range(count)]


def streamed(restorer, frames, task):
    results = list(restorer.stream(benchmark_clip(frames, task, "pan")))
    assert set(task) <= set(results[-1].active)
    return [result.frame for result in results]


@pytest.fixture(scope="module", params=["snow", "rain", "noise"])
def contrast_kept(restorer, request):
    """The mean share, by the last word of a target's name."""
    clean, kept = pan(PHOTO, 12), defaultdict(list)
    marked, sightings = zip(*clip_with_targets(clean, np.random.default_rng(0)), strict=True)
    outputs = [streamed(restorer, frames, (request.param,)) for frames in (marked, clean)]
    for seen, *pair in zip(sightings, *outputs, strict=True):
        for sighting in seen:
            kept[sighting.kind.split()[-1]].append(sighting.kept(*pair))
    return {name: np.mean(shares) for name, shares in kept.items()}


def test_figures_torches_and_wires_keep_their_contrast(contrast_kept):
    for name in ("still", "walking", "driving", "wire", "upright"):
        assert contrast_kept[name] >= 0.8, name


def test_fast_targets_keep_their_contrast(contrast_kept):
    assert contrast_kept["frame"] >= 0.8


@pytest.mark.parametrize("contrast_kept", ["snow", "rain"], indirect=True)
def test_overlays_are_not_taken_for_weather(contrast_kept):
    assert contrast_kept["overlay"] >= 0.8


@pytest.mark.parametrize("seed", range(3))
def test_rows_of_crops_are_not_rain_in_a_pan(restorer, seed):
    field = to_frame(terrain.in_rows(to_floats(PHOTO), np.random.default_rng(seed)))
    assert {result.active for result in restorer.stream(pan(field))} == {()}


@pytest.mark.parametrize("seed", range(3))
def test_noise_over_bare_twigs_comes_out_better_than_it_went_in(restorer, seed):
    clean = pan(to_frame(terrain.under_twigs(to_floats(PHOTO), np.random.default_rng(seed))))
    noisy = list(benchmark_clip(clean, ("noise",), "twigs", seed))
    *_, result = restorer.stream(noisy)
    assert psnr(result.frame, clean[-1]) > psnr(noisy[-1], clean[-1])


def test_an_analog_links_grain_is_named_and_beats_a_smoothing_filter(restorer):
    rng, clean = np.random.default_rng(0), pan(PHOTO)
    lines = (
        cv2.blur(rng.normal(0, 24, each.shape[:2]), (3, 1))[..., None] + each for each in clean
    )
    grainy = h264_clip([to_frame(each / 255) for each in lines], 20)
    *_, result = restorer.stream(grainy)
    smoothed = [cv2.fastNlMeansDenoisingColored(grainy[-1], None, h, h) for h in (6, 10)]
    assert "noise" in result.active
    assert psnr(result.frame, clean[-1]) > max(psnr(each, clean[-1]) for each in smoothed)


def test_a_cameras_faint_grain_is_named_from_the_second_frame_and_removed(restorer):
    rng, clean = np.random.default_rng(0), pan(PHOTO)
    grainy = h264_clip([with_grain(each, 0.005, rng) for each in clean], 18)
    _, *results = restorer.stream(grainy)
    assert {result.active for result in results} == {("noise",)}
    assert psnr(results[-1].frame, clean[-1]) > psnr(grainy[-1], clean[-1]) + 2


def test_a_lamplit_night_is_lifted_and_its_black_is_not(restorer):
    night = PHOTO // 4
    night[:, : night.shape[1] * 2 // 3] = 3
    for place in ((60, 50), (200, 90), (330, 200)):
        cv2.circle(night, place, 5, WHITE, -1)
    lifted = restorer.restore(night).frame
    assert np.median(lifted[:, -100:]) > 1.5 * np.median(night[:, -100:])
    assert np.median(lifted[:, :100]) <= 12


@pytest.mark.parametrize(
    ("factor", "colour"),
    [("snow", RED), ("rain", RED), ("noise", RED), ("rain", WHITE), ("noise", WHITE)],
)
def test_lamps_that_flash_for_one_frame_are_shown(restorer, factor, colour):
    lit, dark = pan(PHOTO), pan(PHOTO)
    for place in product((60, 150, 240, 330), (60, 160, 260)):
        cv2.circle(lit[-1], place, 4, colour, -1)
    shown, without = (streamed(restorer, each, (factor,))[-1].astype(float) for each in (lit, dark))
    signal = lit[-1].astype(float) - dark[-1]
    assert ((shown - without) * signal).sum() >= 0.8 * (signal**2).sum()


@pytest.mark.parametrize("seed", range(3))
def test_the_light_of_water_is_left_alone(restorer, seed):
    rng = np.random.default_rng(seed)
    for scene in (terrain.open_water((360, 640), rng), terrain.with_lake(to_floats(PHOTO), rng)):
        result = restorer.restore(to_frame(scene))
        assert result.frame.mean() == pytest.approx(result.raw.mean(), abs=2)


@pytest.mark.parametrize(
    ("ground", "seed"),
    [
        *product([terrain.paved], range(3)),
        *product([terrain.under_snow], range(2)),
        pytest.param(terrain.under_snow, 2, marks=pytest.mark.xfail(reason="it is dimmed")),
    ],
)
def test_the_light_of_roads_and_snowy_ground_is_left_alone(restorer, ground, seed):
    result = restorer.restore(to_frame(ground(to_floats(PHOTO), np.random.default_rng(seed))))
    assert result.frame.mean() == pytest.approx(result.raw.mean(), abs=2)


def test_haze_is_removed_from_under_an_overlay(restorer):
    hazy, clean = benchmark_frame(PHOTO, ("haze",), "palace"), PHOTO.copy()
    for frame in (hazy, clean):
        for y in range(30, 400, 50):
            for level, width in ((0, 4), (255, 1)):
                cv2.putText(frame, "ALT 87 m  BAT 64%", (10, y), 0, 0.7, (level,) * 3, width)
    result = restorer.restore(hazy)
    assert "haze" in result.active
    assert psnr(result.frame, clean) > psnr(hazy, clean) + 3
