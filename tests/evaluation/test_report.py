import json
import re
from pathlib import Path

import numpy as np
import pytest

from damenet.bundle.manifest import TrainingRecord
from damenet.evaluation.quality.photos.summary import Galleries
from damenet.evaluation.quality.report.parts import CROP_HW, percent
from damenet.evaluation.quality.samples import Sample
from damenet.mdur.tasks import MIXES, TASKS
from tests.browser import swipe
from tests.evaluation.test_clips import flight, save_clip
from tests.mdur.pictures import save, scene
from tests.runtime.fakes import fake_manifest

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
    galleries = Galleries(photo_count=3)
    frame = scene(0, (CROP_HW[0] + 8, CROP_HW[1] + 8))
    pictures, psnr_db = (dict.fromkeys(["input", "restored"], each) for each in (frame, 9))
    for index in range(3):
        for task in MIXES[: len(TASKS) + 3]:
            galleries.offer(Sample(str(index), index, task, frame, frame), pictures, psnr_db)
    figures = galleries.by_task.figures
    assert [figure.caption[0] for figure in figures] == [str(n % 3) for n in range(len(TASKS))]
    assert np.array_equal(figures[0].pictures["restored"], frame[4:-4, 4:-4])


def test_a_report_on_some_of_the_tasks_says_so(photos, tmp_path, evaluate):
    evaluate(photos, "--tasks", "clean,rain,haze,rain+snow")
    assert "Only 2 of the 43 benchmark tasks" in (tmp_path / "out/report.html").read_text("utf-8")


def test_a_name_that_is_not_utf8_does_not_lose_the_report(tmp_path, evaluate):
    save(tmp_path / "photos" / "caf\udce9.png")
    evaluate(tmp_path / "photos", "--tasks", "rain")
    assert "caf?.png" in (tmp_path / "out/report.html").read_text("utf-8")


def test_an_escape_in_a_name_does_not_reach_the_terminal(tmp_path, evaluate, capsys):
    save(tmp_path / "photos" / "\x1b[2J\udce9.png")
    evaluate(tmp_path / "photos", "--real")
    assert "?[2J?.png" in capsys.readouterr().out


def keys(value, path=""):
    """The path of every value that is there. Lists are stood for by their first item."""
    if isinstance(value, dict):
        return {found for key in value for found in keys(value[key], f"{path}/{key}")}
    return keys(value[0], path) if value and isinstance(value, list) else {path}


def test_scores_keep_every_key_of_format_1(tmp_path, evaluate):
    frozen = json.loads((Path(__file__).parent / "scores-format-1.json").read_bytes())
    save(tmp_path / "low_light/a.png", scene(0, (64, 96)) // 4)
    clip = save_clip(tmp_path / "a.mkv", flight(6, (400, 400)))
    now = {
        "photos": evaluate(tmp_path / "low_light", "--tasks=clean,haze"),
        "clips": evaluate(clip, "--clips", "--tasks=clean,noise", "--filters=tmedian,atadenoise"),
        "real": evaluate(tmp_path / "low_light", "--real"),
    }
    assert keys(frozen) <= keys(now)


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
    assert not re.search(
        "benchmark|oracle|best filter|>-", page.split("<body>")[1].split('id="terms"')[0]
    )
    assert re.findall(r"pair(\d).png</b>", page)[:6] == list("012765")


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
    assert '<a href="#harmed">1 of 250</a>' in page and "</b> 0.png: " in page
    assert "untouched: 249 of 250" in capsys.readouterr().out
    assert [percent(share) for share in (0, 0.001, 0.999, 1)] == ["0%", "1%", "99%", "100%"]


@pytest.fixture
def phone(tmp_path, evaluate, new_page):
    """A report on photos, open on a phone, and its scores."""
    save(tmp_path / "<b>photos" / MARKUP_NAME, scene() // 3)
    scores = evaluate(tmp_path / "<b>photos", "--tasks", "clean,low,haze+over+blur+artifact")
    page, requests = new_page((360, 700), has_touch=True), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address := (tmp_path / "out/report.html").as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [address]
    return page, scores


def test_the_report_works_on_a_phone_and_on_paper_with_no_other_file(phone):
    page, tasks = phone[0], phone[1]["tasks"]
    assert page.title().endswith("<b>photos")
    assert MARKUP_NAME in page.inner_text("#harm-table")
    assert MARKUP_NAME in page.locator("figcaption").first.inner_text()
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [96] * 14
    assert f"{tasks['low_light']['restored']['psnr_db']:.2f}" in page.inner_text("#task-table")

    gains = {name: r["restored"]["psnr_db"] - r["input"]["psnr_db"] for name, r in tasks.items()}
    weakest = page.locator(".findings div", has_text="weakest").locator("a")
    assert weakest.bounding_box()["y"] < 700
    weakest.click()
    task = min(gains, key=gains.get)
    assert page.inner_text("figure:target b") == task
    labels = ["input", "restored", tasks[task]["best_filter"]]
    assert page.inner_text("figure:target .sides").split() == labels

    edges = "[...document.querySelectorAll('td')].map(cell => cell.getBoundingClientRect().right)"
    for media, width in (("screen", 360), ("print", 700)):  # A4, less its margins
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 1000})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert 0 < min(page.evaluate(edges)) <= max(page.evaluate(edges)) <= width
    bar = page.locator("td[style]").first
    assert bar.evaluate("cell => getComputedStyle(cell).printColorAdjust") == "exact"


def test_the_divider_follows_a_drag_but_not_a_scroll_and_labels_stay_on_their_pictures(phone):
    page = phone[0]
    halves = page.locator(".halves").first

    def place(share):
        halves.scroll_into_view_if_needed()
        box = halves.bounding_box()
        return box["x"] + share * box["width"], box["y"] + box["height"] / 2

    def seen_at(share):
        found = "([x, y]) => document.elementFromPoint(x, y).parentNode.innerText"
        return page.evaluate(found, place(share))

    assert (seen_at(0.3), seen_at(0.7)) == ("input", "restored")
    left, right = (label.bounding_box()["x"] for label in halves.locator("span").all())
    assert left < place(0.5)[0] < right
    swipe(page, place(0.5), place(0.8))
    assert (halves.get_attribute("aria-valuenow"), seen_at(0.7)) == ("80", "input")
    page.mouse.move(*place(0.8))
    page.mouse.down()
    page.mouse.move(*place(0.2))
    page.mouse.up()
    assert seen_at(0.3) == "restored"
    halves.press("End")
    assert seen_at(0.9) == "input"
    x, y = place(0.2)
    swipe(page, (x, y), (x + 5, y - 100))
    assert halves.get_attribute("aria-valuenow") == "100"
