import http.client
import json
import re
import threading
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from damenet import DamenetError, Restorer
from damenet.configs.stream import Endpoint
from damenet.runtime.app.monitor import Monitor
from damenet.runtime.app.preview.history import History
from damenet.runtime.app.preview.server import PreviewServer
from damenet.runtime.app.status import Problem
from tests.browser import swipe
from tests.runtime.fakes import FakeBackend, scene
from tests.runtime.rig import PretendCamera, free_port, wait_until

PHONE = (360, 640)
DASH = "\N{EN DASH}"
JSON = {"Content-Type": "application/json"}
MIDDLE_PIXEL = "id => document.getElementById(id).getContext('2d').getImageData(8, 8, 1, 1).data[0]"


@pytest.fixture
def server(backend):
    monitor = Monitor(Restorer(backend=backend))
    with closing(PreviewServer(Endpoint("127.0.0.1", 0), monitor)) as preview:
        yield preview


@pytest.fixture
def visit(new_page):
    def opened(port, *size_wh, **options):
        page = new_page(*size_wh, **options)
        page.goto(f"http://127.0.0.1:{port}/")
        return page

    return opened


class Camera(PretendCamera):
    """Shows one picture, until it is unplugged."""

    def __init__(self, frame):
        super().__init__(0.1, (8, 8))
        self.frame, self.plugged = frame, True

    def __iter__(self):
        for capture in super().__iter__():
            if self.plugged:
                yield replace(capture, picture=self.frame, time=time.time())


def see(page, selector, text=None):
    page.locator(selector, has_text=text).first.wait_for(state="attached")


def is_grey(page):
    return "grayscale" in page.evaluate("getComputedStyle(document.querySelector('#after')).filter")


def ask(server, method, path, body=None, headers=None):
    with closing(http.client.HTTPConnection(*server.server_address, timeout=60)) as connection:
        connection.request(method, path, body, headers or {})
        return connection.getresponse().status


def test_the_page_shows_the_stream_and_switches_bypass(new_page, flying):
    port, camera = free_port(), Camera(scene(0, (64, 96), 104, 106))
    pipeline = flying(camera, preview=port)
    pipeline.monitor.change({"tier": "tone"}, "a test")
    page = new_page()
    page.goto(f"http://localhost:{port}/")

    def pixels():
        return page.evaluate(f"['before', 'after'].map({MIDDLE_PIXEL})")

    see(page, "#state", "Restoring")
    before, after = wait_until(lambda: all(both := pixels()) and both)
    assert after == pytest.approx(1.25 * before, abs=3)
    assert page.locator("#scores li").count() == 8
    assert page.locator("#scores .active label").inner_text().split() == ["Low", "light", "0.90"]
    assert page.locator("#delay").inner_text().endswith("s")
    see(page, "#doing", "Removing low light (tone tier)")

    page.get_by_role("switch").click()
    page.get_by_text("Bypass: raw picture").wait_for()
    assert pipeline.monitor.bypass
    wait_until(lambda: len(set(pixels())) == 1)

    pipeline.stop()
    page.get_by_text("No answer from the board").wait_for()


def test_a_camera_with_no_signal_is_said_to_have_none(new_page, server):
    page = new_page()
    page.goto(server.url)
    see(page, "#state", "No signal from the camera")
    assert ask(server, "GET", "/frame.jpg") == 404


def test_another_site_cannot_work_the_switch(new_page, server, tmp_path):
    (tmp_path / "index.html").write_text(f"<iframe src='{server.url}'></iframe>")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as other:
        threading.Thread(target=other.serve_forever, args=(0.05,), daemon=True).start()
        page = new_page()
        page.goto(f"http://127.0.0.1:{other.server_port}/")
        for mode in ("cors", "no-cors"):
            request = {"method": "POST", "mode": mode, "headers": JSON, "body": "true"}
            page.evaluate(
                "([url, request]) => fetch(url, request).then(() => {}, () => {})",
                [f"{server.url}bypass", request],
            )
        assert page.frames[1].locator("#bypass").count() == 0
        other.shutdown()
    assert not server.monitor.bypass


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        ("true", JSON, 200),
        ("true", JSON | {"Host": "rebound.example", "Origin": "http://rebound.example"}, 403),
        ("true", JSON | {"Host": "127.0.0.1.rebound.example"}, 403),
        ("true", JSON | {"Origin": "null"}, 403),
        ("true", {"Content-Type": "text/plain"}, 403),
        ("maybe", JSON, 400),
        (None, JSON | {"Content-Length": "1000000000"}, 400),
    ],
)
def test_only_a_proper_request_switches(server, body, headers, status):
    assert ask(server, "POST", "/bypass", body, headers) == status
    assert server.monitor.bypass == (status == 200)


def test_a_script_that_forgets_the_content_type_is_told_in_one_line(server):
    with closing(http.client.HTTPConnection(*server.server_address, timeout=60)) as connection:
        connection.request("POST", "/bypass", "true")
        (line,) = connection.getresponse().read().splitlines()
    assert line.startswith(b"Expected Content-Type: application/json")


def test_a_rebound_name_sees_nothing(server):
    assert ask(server, "GET", "/status") == 200
    assert ask(server, "GET", "/status", headers={"Host": "rebound.example"}) == 403
    assert ask(server, "GET", "/../server.py") == 404


def test_a_port_in_use_is_named(server):
    with pytest.raises(
        DamenetError, match=f"127.0.0.1:{server.server_address[1]}: Address already"
    ):
        PreviewServer(Endpoint(*server.server_address), server.monitor)


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ('{"strength": 0.5}', 200),
        ('{"strength": 0.5, "tier": "best"}', 400),
        ('{"strength": NaN}', 400),
        ('{"model": "other"}', 400),
        ("[" * 4000, 400),
        (b"\xff", 400),
    ],
)
def test_a_script_sets_controls_or_is_refused(server, body, status):
    assert ask(server, "POST", "/controls", body, JSON) == status
    assert server.monitor.controls["strength"] == (0.5 if status == 200 else 1)


def test_pictures_shrink_to_fit_a_thin_link_and_grow_again(visit, flying):
    port = free_port()
    blocks = np.random.default_rng(0).integers(0, 255, (90, 160, 3), np.uint8)
    flying(Camera(blocks.repeat(8, 0).repeat(8, 1)), preview=port)
    page = visit(port)
    network = page.context.new_cdp_session(page)
    network.send("Network.enable")

    def link(bytes_per_s):
        rates = dict.fromkeys(["downloadThroughput", "uploadThroughput"], bytes_per_s)
        network.send("Network.emulateNetworkConditions", {"offline": False, "latency": 40, **rates})

    def width():
        return page.evaluate("document.querySelector('#after').width")

    wait_until(lambda: width() > 280)
    link(300_000 / 8)
    wait_until(lambda: width() < 200 and not is_grey(page))
    assert "of its 1280 px" in page.inner_text("#caption")
    link(-1)
    wait_until(lambda: width() > 280)


def test_a_picture_that_ages_is_grey_and_its_age_is_shown(visit, flying):
    port, held = free_port(), []
    flying(Camera(scene()), preview=port)
    page = visit(port)
    see(page, "[data-fresh=true]")
    page.route("**/frame.jpg*", lambda route: held.append(route))
    wait_until(lambda: page.title() and held)
    see(page, "#state", "The picture is not live")
    assert is_grey(page)
    wait_until(lambda: re.fullmatch(r"(2\.[5-9]|[3-9]\.\d|\d\d+\.\d) s", page.inner_text("#delay")))
    page.unroute("**/frame.jpg*")
    wait_until(lambda: not is_grey(page))


def test_what_is_not_measured_is_a_dash_and_nothing_outlives_its_run(visit, flying, backend):
    port, camera = free_port(), Camera(scene())
    pipeline = flying(camera, preview=port)
    page = visit(port)

    def dashes():
        return set(page.locator("#scores b").all_inner_texts()) == {DASH}

    see(page, "#scores b", "0.90")
    assert page.inner_text("#recording") == "Not recording"
    pipeline.monitor.change({"bypass": True}, "a test")
    see(page, "#state", "Bypass")
    assert dashes()
    backend.scores = lambda _: float("<b>text</b>")
    pipeline.monitor.change({"bypass": False}, "a test")
    see(page, "#problems", "<b>text</b>")
    assert dashes()
    camera.plugged = False
    see(page, "#state", "No signal")
    assert is_grey(page) and dashes()
    assert (page.inner_text("#rate"), page.inner_text("#problems")) == (DASH, "")
    pipeline.stop()
    see(page, "#state", "No answer")
    assert {page.inner_text(f"#{name}") for name in ("rate", "dropped", "disk", "model")} == {DASH}

    backend.scores = {}
    page.route("**/frame.jpg*", lambda route: route.abort())
    flying(Camera(scene()), preview=port)
    see(page, "#state", "The picture is not live")
    assert is_grey(page)
    assert page.inner_text("#delay") == DASH


def test_a_recording_is_shown_and_so_is_its_failure(visit, flying, launch, tmp_path):
    port, other = free_port(), free_port()
    (tmp_path / "card").touch()
    process = launch("--camera", "--preview", port, "--output", "card/o.mp4", pretend_camera=0.1)
    wait_until(lambda: "preview at" in process.log)
    page = visit(port)
    see(page, "#recording[data-state=failed]", "Recording failed")
    see(page, "#problems", re.compile("Recording failed: .*o.mp4: .+"))
    flying(Camera(scene()), preview=other, output=str(tmp_path / "o.mp4"))
    page.goto(f"http://127.0.0.1:{other}/")
    see(page, "#recording", re.compile("^Recording$"))
    see(page, "#disk", " GB")


def test_a_press_is_pending_and_then_done_or_failed(visit, flying):
    port, held = free_port(), []
    monitor = flying(Camera(scene()), preview=port).monitor
    page = visit(port)
    see(page, "#bypass", "is off")
    page.route("**/controls", lambda route: held.append(route))
    page.click("#bypass")
    see(page, "#bypass[aria-busy=true][aria-checked=false]", "switching on")
    wait_until(lambda: page.title() and held).pop().abort()
    see(page, "#bypass", "is still off: press failed")
    assert not monitor.bypass
    page.unroute("**/controls")
    page.click("#bypass")
    see(page, "#bypass[aria-checked=true]", "is on")
    assert monitor.bypass


def test_the_page_works_every_control(visit, flying):
    port = free_port()
    monitor = flying(Camera(scene()), preview=port).monitor
    page = visit(port)
    page.click("[data-factor=snow] [value=off]")
    page.click("#tier [value=tone]")
    for name, text in (("strength", "0.5"), ("min_fps", "12"), ("protect", "1, 2,30,4 5,6,7,8")):
        page.fill(f"#{name}", text)
        page.press(f"#{name}", "Tab")
    see(page, "#regions rect")
    wanted = {"tier": "tone", "strength": 0.5, "min_fps": 12}
    wanted |= {"protect": [[1, 2, 30, 4], [5, 6, 7, 8]]}
    wait_until(lambda: monitor.controls | wanted == monitor.controls)
    see(page, "#doing", "Off: snow. Strength 0.50")
    page.fill("#protect", "everything")
    page.press("#protect", "Enter")
    see(page, "#answer.error", "a protected region is")
    wait_until(lambda: page.input_value("#protect") == "1,2,30,4  5,6,7,8")


def test_a_press_while_the_board_is_away_ends_in_what_the_board_has(visit, server):
    page = visit(server.server_address[1])
    see(page, "#bypass", "is off")
    page.route("**/{status,controls}", lambda route: route.abort())
    see(page, "#bypass", "unknown")
    assert page.is_disabled("#tier [value=auto]") and page.is_hidden("#strength")
    with page.expect_request("**/controls") as press:
        page.click("#bypass")
    see(page, "#bypass", "unknown: press unanswered")
    page.unroute_all()
    see(page, "#bypass", "is still off: press failed")

    run, deadline_ms = press.value.headers["x-deadline"].split()
    assert run == server.run and int(deadline_ms) <= 1000 * time.monotonic() + 5001
    for late_ms, status in ((60_000, 400), (-60_000, 200)):  # as if it had been held up, or not
        headers = JSON | {"X-Deadline": f"{run} {int(deadline_ms) - late_ms}"}
        assert ask(server, "POST", "/controls", press.value.post_data, headers) == status
        assert server.monitor.bypass == (status == 200)
    see(page, "#bypass", "is on")


def along_slider(page, share):
    page.locator("#strength").scroll_into_view_if_needed()
    box = page.locator("#strength").bounding_box()
    return box["x"] + share * box["width"], box["y"] + box["height"] / 2


def test_the_slider_shows_a_change_that_was_made_elsewhere(visit, server):
    page = visit(server.server_address[1])
    see(page, "#strength-value", "1.00")
    page.mouse.move(*along_slider(page, 0.5))
    page.mouse.down()
    page.mouse.move(*along_slider(page, 0.999))  # back to where it was
    page.mouse.up()
    see(page, "#answer", "Done")
    server.monitor.change({"strength": 0.33}, "another tab")
    see(page, "#strength-value", "0.33")
    assert page.input_value("#strength") == "0.33"


def test_a_finger_sets_the_strength_only_by_moving_sideways(visit, server):
    page, changes = visit(server.server_address[1], PHONE, has_touch=True, is_mobile=True), []
    page.on("request", lambda r: r.post_data and changes.append(json.loads(r.post_data)))
    see(page, "#strength-value", "1.00")
    page.tap("#show-controls")
    page.touchscreen.tap(*along_slider(page, 0.1))
    swipe(page, along_slider(page, 0.9), along_slider(page, 0.5))
    see(page, "#strength-value", "0.50")
    x, y = along_slider(page, 0.2)
    swipe(page, (x, y), (x + 15, y - 120))
    wait_until(lambda: page.evaluate("document.querySelector('#controls').scrollTop"))
    assert changes == [{"strength": "0.5"}] and page.input_value("#strength") == "0.5"


@pytest.mark.parametrize("size_wh", [PHONE, (640, 330), (1280, 620)])
def test_picture_state_and_switch_stay_in_view_and_in_place(visit, flying, backend, size_wh):
    port, (width, height) = free_port(), size_wh
    backend.scores = dict.fromkeys(["rain", "snow", "haze", "low_light", "blur", "noise"], 0.9)
    monitor = flying(Camera(scene()), preview=port).monitor
    page = visit(port, size_wh)

    def boxes():
        return [page.locator(f"#{name}").bounding_box() for name in ("after", "state", "bypass")]

    def is_whole(selector):
        return page.locator(selector).evaluate("e => e.scrollHeight <= e.clientHeight")

    see(page, "#doing", "low light")
    before = boxes()
    for box in [*before, page.locator("#doing").bounding_box()]:
        assert min(box.values()) >= 0
        assert box["x"] + box["width"] <= width and box["y"] + box["height"] <= height
    assert before[0]["height"] > 150 and is_whole("header")
    assert page.evaluate("document.documentElement.scrollWidth") == width
    page.click("#bypass")
    monitor.report("test", Problem("trouble", "a long story " * 30))
    see(page, "#state", "Bypass")
    see(page, "#problems", "trouble")
    assert page.is_visible("#problems li") and is_whole("#problems")
    if page.is_visible("#show-controls"):
        page.click("#show-controls")
        assert page.inner_text("#show-status") == "Status: 1 problem"
    page.click("#protect")
    assert boxes() == before


def test_a_phone_shows_the_input_on_request(visit, flying):
    port = free_port()
    flying(Camera(scene(0, (64, 96), 104, 106)), preview=port)
    page = visit(port, PHONE)
    assert page.is_hidden("#input")
    page.click("#show-input")
    wait_until(lambda: abs(page.evaluate(MIDDLE_PIXEL, "before") - 100) <= 10)
    assert page.locator("#before").bounding_box() == page.locator("#after").bounding_box()


def test_what_is_left_in_the_picture_is_never_called_clean(visit, flying, backend):
    port, backend.scores = free_port(), {"snow": 0.9}
    monitor = flying(Camera(scene()), preview=port).monitor
    monitor.change({"tier": "tone"}, "a test")
    page = visit(port)
    see(page, "#state", "Not restored")
    see(page, "#doing", "Still in the picture: snow")
    see(page, "#scores .left", "0.90")
    running = monitor.status().running
    assert f"ID {running.model_id}, in fp32 on {running.device}" in page.inner_text("#model")
    monitor.change({"factor": {"haze": "on"}}, "a test")
    see(page, "#state", "Restoring in part")
    monitor.change({"tier": "auto", "factor": {"haze": "auto", "snow": "off"}}, "a test")
    see(page, "#state", "Not restored")


def test_a_gap_that_no_page_saw_stays_listed(visit, flying, tmp_path):
    port = free_port()
    monitor = flying(Camera(scene()), preview=port, output=str(tmp_path / "o.mp4")).monitor
    looks, status = [], monitor.status
    monitor.status = lambda: looks.append(threading.current_thread().name) or status()
    monitor.report("test", Problem("recording failed", "o.mp4: No space left on device"))
    wait_until(lambda: looks.count("preview") > 1)
    monitor.report("test", None)
    page = visit(port)
    see(page, "#past", re.compile(r"Recording failed for \d+ s, until .* ago: o.mp4: No space"))
    see(page, "#recording", "Recording (1 gap)")


def test_an_error_that_comes_back_is_listed_once_with_its_total(server):
    history, waiting = History(), server.monitor.status()
    result = Restorer(backend=FakeBackend()).restore(scene())
    well = replace(waiting, state="restored", latest=result)
    lost = replace(well, state="lost", silent_s=2)
    for now_s, status in ((0, waiting), (5, well), (10, lost), (11, well), (20, lost), (24, well)):
        history.note(status, now_s)
    (past,) = history.as_json(30)
    assert (past["times"], past["total_s"], past["ago_s"]) == (2, 3 + 6, 6)
