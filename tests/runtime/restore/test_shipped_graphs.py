"""The shipped graphs on a natural photo. The margins are modest, so that retraining keeps them."""

import cv2
import numpy as np
import pytest

from damenet import Restorer
from damenet.core.factors import FACTORS, GLOBAL_FACTORS
from damenet.mdur.clips import benchmark_clip
from damenet.mdur.degrade import benchmark_frame
from damenet.mdur.tasks import task_mask
from damenet.runtime.app import demo
from damenet.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from damenet.runtime.model import Model
from damenet.weights import SHIPPED_BUNDLE
from tests.runtime.fakes import largest_step, lumas, shown

PHOTO = cv2.resize(
    cv2.imread(f"{demo.__path__[0]}/palace.jpg"), (384, 256), interpolation=cv2.INTER_AREA
)
CLEAN = np.ascontiguousarray(PHOTO[64:, 32:288])
LEAST_GAIN_DB = dict.fromkeys(FACTORS, 1.5) | {"blur": 0.2, "artifact": 0.05, "noise": 1.0}


@pytest.fixture(scope="module")
def backend():
    with OnnxRuntimeBackend(SHIPPED_BUNDLE) as backend:
        yield backend


@pytest.fixture
def restorer(backend):
    with Restorer(backend=backend) as restorer:
        yield restorer


def only(*factors):
    return {factor: "on" if factor in factors else "off" for factor in FACTORS}


def degraded(*task, count=3):
    return [benchmark_frame(CLEAN, task, "palace", seed) for seed in range(count)]


def flight(count):
    return [np.ascontiguousarray(PHOTO[96:224, 2 * i :][:, :192]) for i in range(count)]


def darkened(frame):
    return (255 * 0.3 * (frame / 255) ** 1.3).astype(np.uint8)


def score_db(frames, clean):
    return np.mean([cv2.PSNR(*pair) for pair in zip(frames, clean, strict=False)])


@pytest.mark.parametrize("factor", FACTORS)
def test_each_factor_gains(restorer, factor):
    restorer.factors, frames = only(factor), degraded(factor)
    restored = [restorer.restore(frame).frame for frame in frames]
    assert score_db(restored, [CLEAN] * 3) > score_db(frames, [CLEAN] * 3) + LEAST_GAIN_DB[factor]


@pytest.mark.parametrize("factor", GLOBAL_FACTORS)
def test_the_tone_tier_is_about_as_good_as_the_photo_tier_on_a_global_factor(restorer, factor):
    model, mask, scores_db = Model(restorer.backend), task_mask([factor]), {}
    for tier in ("tone", "photo"):
        restored = [model.restore(f, model.perceive(f), mask, tier) for f in degraded(factor)]
        scores_db[tier] = score_db(restored, [CLEAN] * 3)
    assert scores_db["tone"] > scores_db["photo"] - 2


def test_a_dark_clip_is_named_and_lifted_as_steadily_as_the_clean_one(restorer):
    clean = flight(20)
    dark = [darkened(frame) for frame in clean]
    results = list(restorer.stream(dark))
    assert all("low_light" in result.active for result in results)
    assert score_db([result.frame for result in results], clean) > score_db(dark, clean) + 3
    assert largest_step(shown(results)) < largest_step(lumas(clean)) + 1.5


def test_a_noisy_clip_gains_in_a_stream(restorer):
    rng, clean = np.random.default_rng(0), flight(8)
    noisy = [np.clip(f + rng.normal(0, 20, f.shape), 0, 255).astype(np.uint8) for f in clean]
    results = list(restorer.stream(noisy))
    assert "noise" in results[-1].active
    assert score_db([result.frame for result in results], clean) > score_db(noisy, clean) + 1


def test_the_curve_fades_out_when_its_factor_is_switched_off(restorer):
    restorer.factors = only("low_light")
    session, frame = restorer.session(), darkened(flight(1)[0])
    results = [session.step(frame)]
    restorer.factors = only()
    results += [session.step(frame) for _ in range(62)]
    lift = shown(results)[0] - lumas([frame])[0]
    assert lift > 20 and largest_step(shown(results)) < lift / 40 + 0.5
    assert results[-1].frame is frame


def test_flakes_stay_when_snow_is_off_while_the_haze_goes(restorer):
    hazy = degraded("haze", count=1)[0]
    snowy, flakes = hazy.copy(), np.zeros(hazy.shape[:2], np.uint8)
    for x, y in np.random.default_rng(0).integers((0, 60), (256, 192), (80, 2)).tolist():
        cv2.circle(flakes, (x, y), 2, 1, -1)
    snowy[flakes > 0] = 250
    restorer.factors = only("haze")
    result, without = restorer.restore(snowy), restorer.restore(hazy)

    def contrast(picture, ground):
        return (picture.astype(int) - ground)[flakes > 0].mean()

    assert result.active == ("haze",) and cv2.PSNR(without.frame, CLEAN) > cv2.PSNR(hazy, CLEAN)
    assert contrast(result.frame, without.frame) > 0.9 * contrast(snowy, hazy)


def test_flakes_stay_in_a_photo_when_snow_is_off_while_the_noise_goes(restorer):
    snowy = degraded("snow", count=1)[0]
    noisy = benchmark_frame(snowy, ("noise",), "palace")
    restorer.factors = only("noise")
    restored = restorer.restore(noisy).frame
    is_flake = (snowy.astype(int) - CLEAN).mean(axis=2) > 25
    before, after = ((frame.astype(int) - CLEAN)[is_flake].mean() for frame in (noisy, restored))
    assert after > 0.9 * before
    assert cv2.PSNR(restored, snowy) > cv2.PSNR(noisy, snowy) + 0.5


@pytest.mark.parametrize("factor", ["rain", "snow"])
def test_what_falls_is_removed_from_a_clip(restorer, factor):
    restorer.factors, clean = only(factor), flight(6)
    frames = list(benchmark_clip(clean, (factor,), "palace"))
    results = list(restorer.stream(frames))[2:]
    assert {result.tier for result in results} == {restorer.tiers[1]}
    before_db = score_db(frames[2:], clean[2:])
    assert score_db([result.frame for result in results], clean[2:]) > before_db + 1.5


def test_a_clip_in_tiles_is_much_like_the_clip_whole(backend, monkeypatch):
    frames, clips = list(benchmark_clip(flight(4), ("haze", "noise"), "palace")), []
    for fixed_hw in (None, (96, 128)):
        monkeypatch.setattr(backend, "size", backend.size.model_copy(update={"fixed_hw": fixed_hw}))
        with Restorer(backend=backend) as restorer:
            restorer.factors = only("haze", "noise")
            results = list(restorer.stream(frames))
        assert {result.mode for result in results} == {"restored"}
        clips.append([result.frame for result in results])
    assert score_db(*clips) > 28
