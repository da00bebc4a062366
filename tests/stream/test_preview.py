import http.client
import shutil
import threading
from contextlib import closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from damenet.configs.stream import Endpoint
from damenet.runtime.app.monitor import Monitor
from damenet.runtime.app.preview.server import PreviewServer

from damenet import DamenetError, Restorer
from tests.stream.rig import PretendCamera, free_port, wait_until

JSON = {"Content-Type": "application/json"}
MIDDLE_PIXEL = (
    "id => document.getElementById(id).getContext('2d').getImageData(48, 32, 1, 1).data[0]"
)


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


def ask(server, method, path, body=None, headers=None):
    with closing(http.client.HTTPConnection(*server.server_address, timeout=60)) as connection:
        connection.request(method, path, body, headers or {})
        return connection.getresponse().status


def test_the_page_shows_the_stream_and_switches_bypass(browser, flying):
    port, camera = free_port(), PretendCamera(pause_s=0.05)
    pipeline = flying(camera, preview=port)
    page = browser.new_page()
    page.goto(f"http://localhost:{port}/")

    def pixels():
        return page.evaluate(f"['before', 'after'].map({MIDDLE_PIXEL})")

    page.get_by_text("Restoring").wait_for()
    before, after = wait_until(lambda: all(both := pixels()) and both)
    assert after == pytest.approx(1.25 * before, abs=3)
    assert page.locator("#scores li").count() == 8
    assert page.locator("#scores .active").inner_text().split() == ["Low", "light", "0.90"]
    assert page.locator("#delay").inner_text().endswith(" ms")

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
    page.get_by_text("No signal from the camera").wait_for()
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


def test_a_rebound_name_sees_nothing(server):
    assert ask(server, "GET", "/status") == 200
    assert ask(server, "GET", "/status", headers={"Host": "rebound.example"}) == 403
    assert ask(server, "GET", "/../server.py") == 404


def test_a_port_in_use_is_named(server):
    with pytest.raises(
        DamenetError, match=f"127.0.0.1:{server.server_address[1]}: Address already"
    ):
        PreviewServer(Endpoint(*server.server_address), server.monitor)
