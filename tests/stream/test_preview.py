import http.client
import re
import shutil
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
from damenet.runtime.app.preview.server import PreviewServer
from damenet.runtime.app.status import Problem
from tests.core.fakes import scene
from tests.stream.rig import PretendCamera, free_port, wait_until

DASH = "\N{EN DASH}"
JSON = {"Content-Type": "application/json"}
MIDDLE_PIXEL = "id => document.getElementById(id).getContext('2d').getImageData(8, 8, 1, 1).data[0]"


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if (path := shutil.which("chromium")) is None:
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        chromium = driver.chromium.launch(executable_path=path, args=["--disable-gpu"])
        yield chromium
        chromium.close()


@pytest.fixture
def server(backend):
    monitor = Monitor(Restorer(backend=backend))
    with closing(PreviewServer(Endpoint("127.0.0.1", 0), monitor)) as preview:
        yield preview


@pytest.fixture
def visit(browser):
    pages, errors = [], []

    def open_page(port, size_wh=(1280, 720)):
        page = browser.new_page(viewport=dict(zip(("width", "height"), size_wh, strict=True)))
        pages.append(page)
        page.set_default_timeout(60_000)
        page.on("pageerror", errors.append)
        page.goto(f"http://127.0.0.1:{port}/")
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not errors


class Camera(PretendCamera):
    """Shows one picture, until it is unplugged."""

    def __init__(self, frame):
        super().__init__(0.1, (8, 8))
        self.frame, self.plugged = frame, True

    def __iter__(self):
        for capture in super().__iter__():
            if self.plugged:
                yield replace(capture, frame=self.frame, time=time.time())


def see(page, selector, text=None):
    page.locator(selector, has_text=text).first.wait_for(state="attached")


def is_grey(page):
    return "grayscale" in page.evaluate("getComputedStyle(document.querySelector('#after')).filter")


def ask(server, method, path, body=None, headers=None):
    with closing(http.client.HTTPConnection(*server.server_address, timeout=60)) as connection:
        connection.request(method, path, body, headers or {})
        return connection.getresponse().status


def test_the_page_shows_the_stream_and_switches_bypass(browser, flying):
    port, camera = free_port(), Camera(np.full((64, 96, 3), 100, np.uint8))
    pipeline = flying(camera, preview=port)
    pipeline.monitor.change({"tier": "tone"}, "a test")
    page = browser.new_page()
    page.goto(f"http://localhost:{port}/")

    def pixels():
        return page.evaluate(f"['before', 'after'].map({MIDDLE_PIXEL})")

    see(page, "#state", "Restoring")
    before, after = wait_until(lambda: all(both := pixels()) and both)
    assert after == pytest.approx(1.25 * before, abs=3)
    assert page.locator("#scores li").count() == 8
    assert page.locator("#scores .active label").inner_text().split() == ["Low", "light", "0.90"]
    assert page.locator("#delay").inner_text().endswith("s")
    see(page, "#doing", "Low light (tone tier)")

    page.get_by_role("switch").click()
    page.get_by_text("Bypass: raw picture").wait_for()
    assert pipeline.monitor.bypass
    wait_until(lambda: len(set(pixels())) == 1)

    pipeline.stop()
    page.get_by_text("No answer from the board").wait_for()
    page.close()


def test_a_camera_with_no_signal_is_said_to_have_none(browser, server):
    page = browser.new_page()
    page.goto(server.url)
    see(page, "#state", "No signal from the camera")
    assert ask(server, "GET", "/frame.jpg") == 404
    page.close()


def test_another_site_cannot_work_the_switch(browser, server, tmp_path):
    (tmp_path / "index.html").write_text(f"<iframe src='{server.url}'></iframe>")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as other:
        threading.Thread(target=other.serve_forever, args=(0.05,), daemon=True).start()
        page = browser.new_page()
        page.goto(f"http://127.0.0.1:{other.server_port}/")
        for mode in ("cors", "no-cors"):
            request = {"method": "POST", "mode": mode, "headers": JSON, "body": "true"}
            page.evaluate(
                "([url, request]) => fetch(url, request).then(() => {}, () => {})",
                [f"{server.url}bypass", request],
            )
        assert page.frames[1].locator("#bypass").count() == 0
        page.close()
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
    frozen_s = time.time()
    see(page, "#state", "The picture is not live")
    assert is_grey(page)
    wait_until(lambda: time.time() - frozen_s > 2.5)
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
    pipeline.monitor.bypass = True
    see(page, "#state", "Bypass")
    assert dashes()
    backend.scores = lambda _: float("<b>text</b>")
    pipeline.monitor.bypass = False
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
    see(page, "#recording[data-state=failed]", re.compile("Recording failed: .*o.mp4: .+"))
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
    see(page, "#bypass", "failed")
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
    see(page, "#answer.error", "X,Y,WIDTH,HEIGHT")
    wait_until(lambda: page.input_value("#protect") == "1,2,30,4  5,6,7,8")


def test_a_phone_has_picture_state_and_switch_on_one_screen_in_fixed_places(visit, flying, backend):
    port = free_port()
    backend.scores = dict.fromkeys(["rain", "snow", "haze", "low_light", "blur", "noise"], 0.9)
    monitor = flying(Camera(scene()), preview=port).monitor
    page = visit(port)

    def boxes():
        return [page.locator(f"#{name}").bounding_box() for name in ("after", "state", "bypass")]

    for width, height in ((360, 640), (640, 330)):
        page.set_viewport_size({"width": width, "height": height})
        monitor.bypass = False
        see(page, "#doing", "low light")
        before = boxes()
        for box in [*before, page.locator("#doing").bounding_box()]:
            assert min(box.values()) >= 0
            assert box["x"] + box["width"] <= width and box["y"] + box["height"] <= height
        assert before[0]["height"] > 150
        assert page.evaluate("document.documentElement.scrollWidth") == width
        page.click("#bypass")
        monitor.report("test", Problem(f"trouble at {width}", "a long story " * 30))
        see(page, "#state", "Bypass")
        see(page, "#problems", f"at {width}")
        assert boxes() == before
