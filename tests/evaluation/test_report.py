import shutil

import numpy as np
import pytest

from damenet.bundle.manifest import TrainingRecord
from damenet.evaluation.quality.gallery import CROP_HW, MAX_EXAMPLES, Gallery
from damenet.evaluation.quality.samples import Sample
from damenet.mdur.tasks import MIXES
from tests.core.fakes import fake_manifest
from tests.mdur.pictures import save, scene

MARKUP_NAME = '<img src=x onerror="document.title=1"> {{ 7 }} & 雨.png'


def record(network, tasks, pairs=0):
    return TrainingRecord(network=network, tasks=tasks, steps=9, minutes=1, photos=9, pairs=pairs)


@pytest.mark.parametrize(
    ("training", "exposure"),
    [
        ([record("perceiver", "seen"), record("restorer", "seen")], "held_out"),
        ([record("restorer", "all"), record("restorer", "seen")], "trained_on"),
        ([record("perceiver", "all"), record("restorer", "seen")], "trained_on"),
        ([record("restorer", "seen", pairs=5)], "unknown"),
        ([], "unknown"),
    ],
)
def test_only_held_out_tasks_are_called_zero_shot(
    photos, evaluate, backend, tmp_path, capsys, training, exposure
):
    backend.manifest = fake_manifest(training=tuple(training))
    assert evaluate(photos, "--tasks", "low+blur")["model"]["unseen_tasks"] == exposure
    for text in ((tmp_path / "out/report.html").read_text("utf-8"), capsys.readouterr().out):
        assert ("zero-shot" in text.lower()) == (exposure == "held_out")
        assert ("model was trained on" in text) == (exposure == "trained_on")


def test_the_gallery_is_bounded_and_takes_the_photos_in_turn():
    gallery = Gallery(photo_count=3)
    frame = scene(0, (CROP_HW[0] + 8, CROP_HW[1] + 8))
    for index in range(3):
        for task in MIXES[: MAX_EXAMPLES + 3]:
            gallery.offer(Sample(str(index), index, task, frame, frame), frame)
    examples = list(gallery.examples.values())
    assert [example.name for example in examples] == [str(n % 3) for n in range(MAX_EXAMPLES)]
    assert np.array_equal(examples[0].after, frame[4:-4, 4:-4])


def test_a_report_on_some_of_the_tasks_says_so(photos, tmp_path, evaluate):
    evaluate(photos, "--tasks", "clean,rain,haze,rain+snow")
    assert "Only 2 of the benchmark's 43" in (tmp_path / "out/report.html").read_text("utf-8")


def test_a_name_that_is_not_utf8_does_not_lose_the_report(tmp_path, evaluate):
    save(tmp_path / "photos" / "caf\udce9.png")
    evaluate(tmp_path / "photos", "--tasks", "rain")
    assert "caf?.png" in (tmp_path / "out/report.html").read_text("utf-8")


def test_the_report_works_in_a_browser_with_no_other_file(tmp_path, evaluate):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    save(tmp_path / "<b>photos" / MARKUP_NAME, scene() // 3)
    scores = evaluate(tmp_path / "<b>photos", "--tasks", "clean,low,haze+over+blur+artifact")
    address = (tmp_path / "out/report.html").as_uri()
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, timeout=120_000)
        page = browser.new_page(viewport={"width": 360, "height": 700})
        page.set_default_timeout(120_000)
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(address)

        assert [url for url in requests if not url.startswith("data:")] == [address]
        assert page.title().endswith("<b>photos")
        assert MARKUP_NAME in page.inner_text("#harm-table")
        assert MARKUP_NAME in page.locator("figcaption").first.inner_text()
        assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [96] * 6
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        restored_db = scores["tasks"]["low_light"]["restored"]["psnr_db"]
        assert f"{restored_db:.2f}" in page.inner_text("#task-table")

        slider = page.locator(".slider").last
        slider.locator("input").press("End")
        clip = slider.locator(".before").evaluate("image => getComputedStyle(image).clipPath")
        assert clip == "inset(0px 0% 0px 0px)"
        assert not errors
        browser.close()
