import re
import shutil

import numpy as np
import pytest

from damenet.bundle.manifest import TrainingRecord
from damenet.evaluation.quality.gallery import CROP_HW, MAX_EXAMPLES, Gallery
from damenet.evaluation.quality.samples import Sample
from damenet.evaluation.quality.score_tables import percent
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


def pairs(folder, levels):
    """Flat pictures, as {name: (input, target)}."""
    for name, both in levels.items():
        for side, level in zip(("input", "target"), both, strict=True):
            save(folder / side / f"{name}.png", np.full((64, 64, 3), level, np.uint8))
    return folder


def test_a_report_on_your_own_pairs_shows_the_worst_and_the_best(tmp_path, evaluate):
    levels = {f"pair{index}": (30, 40 + 6 * index) for index in range(8)}
    evaluate(pairs(tmp_path / "set", levels), "--no-classical")
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert "8 pairs of your own" in page
    assert not re.search("benchmark|oracle|classical<|<td>-", page.partition("<body>")[2])
    assert re.findall(r"pair(\d).png:", page)[:6] == list("012765")


def test_a_pair_with_nothing_to_gain_counts_as_a_clean_picture(tmp_path, evaluate):
    alone = evaluate(pairs(tmp_path / "set", {"dark": (30, 80)}))
    scores = evaluate(pairs(tmp_path / "set", {"same": (50, 50), "near": (120, 121)}))
    assert scores["groups"] == alone["groups"] and scores["identical"] == 2
    assert [harm["name"] for harm in scores["clean"]["worst"]] == ["same.png"]


def test_one_harmed_picture_in_250_is_counted_and_shown(tmp_path, evaluate, capsys):
    for index in range(250):
        save(tmp_path / f"photos/{index}.png", np.full((64, 64, 3), 120 if index else 50, np.uint8))
    evaluate(tmp_path / "photos", "--tasks", "clean")
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert '<a href="#harmed">249 of 250</a>' in page and 'alt="0.png, restored"' in page
    assert "249 of 250" in capsys.readouterr().out
    assert [percent(share) for share in (0, 0.001, 0.999, 1)] == ["0%", "1%", "99%", "100%"]


def test_the_report_works_on_a_phone_and_on_paper_with_no_other_file(tmp_path, evaluate):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    save(tmp_path / "<b>photos" / MARKUP_NAME, scene() // 3)
    scores = evaluate(tmp_path / "<b>photos", "--tasks", "clean,low,haze+over+blur+artifact")
    address = (tmp_path / "out/report.html").as_uri()
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, timeout=120_000)
        page = browser.new_page(viewport={"width": 360, "height": 700}, has_touch=True)
        page.set_default_timeout(120_000)
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(address)

        assert [url for url in requests if not url.startswith("data:")] == [address]
        assert page.title().endswith("<b>photos")
        assert MARKUP_NAME in page.inner_text("#harm-table")
        assert MARKUP_NAME in page.locator("figcaption").first.inner_text()
        assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [96] * 12
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        tasks = scores["tasks"]
        assert f"{tasks['low_light']['restored']['psnr_db']:.2f}" in page.inner_text("#task-table")

        gains = {
            name: r["restored"]["psnr_db"] - r["input"]["psnr_db"] for name, r in tasks.items()
        }
        weakest = page.locator("#rankings a").first
        assert weakest.bounding_box()["y"] < 700
        weakest.click()
        assert page.inner_text("figure:target b") == min(gains, key=gains.get)
        assert page.inner_text("figure:target .sides").split() == ["input", "restored"]

        slider = page.locator(".slider").last
        for part in (".halves", "input"):
            slider.scroll_into_view_if_needed()
            box = slider.locator(part).bounding_box()
            page.touchscreen.tap(box["x"] + 20, box["y"] + box["height"] / 2)
        assert slider.locator("input").input_value() == "50"
        slider.locator("input").press("End")
        clip = slider.locator(".before").evaluate("image => getComputedStyle(image).clipPath")
        assert clip == "inset(0px 0% 0px 0px)"

        page.emulate_media(media="print")
        page.set_viewport_size({"width": 700, "height": 1000})  # A4, less its margins
        assert page.evaluate("document.documentElement.scrollWidth") <= 700
        assert page.locator("#named-table").is_visible()
        mark = page.locator(".track .mark.restored").first
        assert mark.evaluate("mark => getComputedStyle(mark).printColorAdjust") == "exact"
        assert not errors
        browser.close()
