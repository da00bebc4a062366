import logging
import subprocess
import sys
import traceback
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from damenet import DamenetError, Restorer
from damenet.configs.stream import load_stream_config
from damenet.errors import hide_secrets
from damenet.runtime.app.monitor import Monitor
from damenet.runtime.live.inputs.address import parse_live
from damenet.runtime.live.transport.urls import escape_password
from tests.runtime.rig import ROOT, numbered_frame, result_of

URL = "rtsp://me:hunter2@127.0.0.1/main?sig=hunter2"


@given(st.lists(st.sampled_from("a1:/@#?%&=! \n\"'雨"), max_size=12).map("".join))
def test_no_password_in_a_url_is_shown(tail):
    url = f"rtsp://pilot:Zq{tail}Qz@127.0.0.1:8554/main"
    host = "@127.0.0.1:8554/main"  # which, after a ?, could as well be the end of a query
    assert hide_secrets(url) in (
        f"rtsp://pilot:***{end}" for end in (host, host * ("?" not in tail))
    )
    assert escape_password(url).count("@") == 1
    assert escape_password(escape_password(url)) == escape_password(url)


@pytest.mark.parametrize(
    "text",
    [
        "rtsp://127.0.0.1/live?user=admin&password=hunter2&channel=1",
        "rtsp://127.0.0.1/user=admin_password=hunter2_channel=1",
        "rtsp://me@example.com:hunter2@127.0.0.1/",
        'rtspsrc location=rtsp://127.0.0.1 user-pw="a hunter2" ! fakesink',
        "rtspsrc location=rtsp://me:hunter2@127.0.0.1 ! fakesink",
        "rtsp:/me:hunter2@127.0.0.1",
        "me:hunter2@127.0.0.1/main",
        "rtsp//me:hunter2@127.0.0.1",
        "rtsp/me:hunter2@127.0.0.1",
        "rtsp:me:hunter2@127.0.0.1",
        "rtsp://hunter2@127.0.0.1",
        "rtsp://127.0.0.1/live?hunter2",
        "127.0.0.1/live?wmsAuthSign=hunter2",
    ],
)
def test_passwords_are_hidden_wherever_cameras_put_them(text):
    assert "hunter2" not in hide_secrets(text)
    assert "127.0.0.1" in hide_secrets(text)


@pytest.mark.parametrize(
    "flags", [[], ["--demo", "--output"], ["--demo", "--raw-output"], ["--input"], ["--backend"]]
)
@pytest.mark.parametrize("start", ["rstp://me:hunter2@", "rtsp//me:hunter2@", "rstp//"])
def test_a_mistyped_command_does_not_echo_the_password(stream, flags, start, tmp_path):
    run = stream(*flags, f"{start}127.0.0.1/a?b=hunter2")
    assert run.code != 0
    assert not list(tmp_path.iterdir())
    assert "hunter2" not in run.error + run.log


@settings(max_examples=50)
@given(st.text("a1:/@#?%&=! \n\"'雨", max_size=12), st.sampled_from(["passphrase", "streamid"]))
def test_no_srt_secret_is_shown(middle, key):
    shown = hide_secrets(f"srt://127.0.0.1:9000?mode=caller&{key}=Zq{middle}Qz")
    assert shown.startswith("srt://127.0.0.1:")
    assert shown.endswith("***")
    assert not {"Z", "Q"} & set(shown)


@settings(max_examples=50)
@given(st.text("abc_", min_size=1), st.text("a1:/#?%&=!, \"'雨", max_size=12))
def test_no_query_value_is_shown_whatever_its_name(name, middle):
    address = parse_live(f"rtsp://127.0.0.1/live?{name}=Zq{middle}Qz")
    assert address.name == "rtsp://127.0.0.1/live?***"
    assert "Zq" not in repr(address)


@pytest.mark.parametrize(
    "text",
    [
        "rtsp://a:8554/x?***: refused; down: rtsp://me:***@b/y (401); still trying",
        "error: cannot read dji@2x.png at 12:30: what?.jpg, bypass=on",
        "udp://@:5600 is silent",
    ],
)
def test_words_that_hold_no_secret_are_kept(text):
    assert hide_secrets(text) == text


@pytest.mark.parametrize(
    "line",
    [
        f"input {URL}: 1",
        f"{URL}:",
        f"{URL}:\n{URL}:",
        f"input: '{URL}",
        f"input: {URL}: x",
        f"output: [{URL}",
        f"protect: {URL}",
        "passphrase hunter2: 1",
        "input: *hunter2",
        "input: !hunter2 a",
        "input: !!bool hunter2",
        "preview: hunter2",
    ],
)
def test_a_bad_line_of_yaml_is_not_quoted_even_in_a_traceback(tmp_path, line):
    (tmp_path / "c.yaml").write_text(f"version: 1\n{line}\n")
    with pytest.raises(DamenetError) as refusal:
        load_stream_config(tmp_path / "c.yaml", {})
    assert "hunter2" not in "".join(traceback.format_exception(refusal.value))


def test_errors_logs_and_the_status_hide_what_their_authors_forgot_to(backend, caplog):
    try:
        raise ValueError(URL)
    except ValueError:
        logging.getLogger("damenet.any").exception("lost %s", URL)
    monitor = Monitor(Restorer(backend=backend))
    monitor.update(replace(result_of(numbered_frame(0)), mode="fault", fault=URL))
    status = monitor.status()
    for shown in (caplog.text, repr(DamenetError(URL)), status.line, str(status.as_json())):
        assert "127.0.0.1" in shown
        assert "hunter2" not in shown


def test_a_crash_or_a_library_s_warning_shows_no_secret():
    program = (
        "import sys, threading, warnings\n"
        "from damenet.runtime.app.console import unblocked_console\n"
        "with unblocked_console():\n"
        "    warnings.warn(sys.argv[1])\n"
        "    thread = threading.Thread(target=float, args=sys.argv[1:])\n"
        "    thread.start(), thread.join(), float(sys.argv[1])"
    )
    done = subprocess.run([sys.executable, "-c", program, URL], cwd=ROOT, capture_output=True)
    assert done.stderr.count(b"rtsp://me:***@127.0.0.1") == 3
    assert b"hunter2" not in done.stderr
