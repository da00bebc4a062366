import threading

import pytest

from damenet import DamenetError, Restorer, open_stream
from damenet.runtime.app import controls
from damenet.runtime.app import stream as module
from tests.runtime.probes import write_flight
from tests.runtime.rig import PretendCamera, frame_number, read_lines, read_video, wait_until


@pytest.fixture(autouse=True)
def fake_model(backend, monkeypatch):
    monkeypatch.setattr(
        controls, "Restorer", lambda bundle, _: Restorer(bundle, "auto" if bundle else backend)
    )


@pytest.fixture
def live(monkeypatch):
    monkeypatch.setattr(module, "open_source", lambda *_: PretendCamera())


def test_a_file_gives_every_result_and_drawing_on_them_spoils_no_output(clip, tmp_path):
    numbers = []
    with open_stream(clip, output=tmp_path / "o.mp4") as stream:
        for result in stream:
            numbers.append(frame_number(result.frame, gain=1.25))
            result.frame[:] = result.raw[:] = 0
    assert numbers == list(range(32))
    assert [frame_number(f, gain=1.25) for f in read_video(tmp_path / "o.mp4")[0]] == numbers


def test_a_file_is_written_exactly_as_the_command_writes_it(stream, tmp_path):
    write_flight(tmp_path / "in.ts", 12)
    (tmp_path / "in.srt").write_text("positions")
    assert stream("--input", "in.ts", "--output", "command.ts").code == 0
    (tmp_path / "o.ts").write_text("precious")
    with pytest.raises(DamenetError, match=r"o\.ts would be lost"):
        open_stream("in.ts", output="o.ts")
    with open_stream("in.ts", output="o.ts", overwrite=True) as stopped:
        next(iter(stopped))
    assert (tmp_path / "o.ts").read_text() == "precious"
    assert len(list(open_stream("in.ts", output="o.ts", overwrite=True))) == 12
    assert (tmp_path / "o.ts").read_bytes() == (tmp_path / "command.ts").read_bytes()
    assert (tmp_path / "o.srt").read_text() == "positions"


def test_a_slow_reader_gets_the_newest_and_holds_no_output_up(live, tmp_path):
    with open_stream(0, telemetry=tmp_path / "t.jsonl", factor={"snow": "off"}) as stream:
        results = iter(stream)
        first = next(results)
        wait_until(lambda: len(read_lines(tmp_path / "t.jsonl")) > first.index + 6)
        assert next(results).index >= first.index + 5
        stream.restorer.bypass = True
        wait_until(lambda: next(results).mode == "bypass")
        status = stream.status()
    assert (status["bypass"], status["controls"]["factor"]["snow"]) == (True, "off")


def test_leaving_early_finishes_the_files_and_the_threads(clip, tmp_path):
    before = set(threading.enumerate())
    with open_stream(clip, output=[tmp_path / "o.mp4"]) as stream:
        next(iter(stream))
    assert 1 <= len(read_video(tmp_path / "o.mp4")[0]) < 32
    wait_until(lambda: set(threading.enumerate()) <= before)


def test_another_thread_can_end_the_loop(live):
    stream = open_stream(0)
    for result in stream:
        last = result
        threading.Thread(target=stream.close).start()
    assert last.mode == "restored"


def test_a_missing_model_gives_raw_results_that_say_why(live, tmp_path):
    stream = open_stream(0, model=tmp_path / "absent")
    result = next(iter(stream))
    assert (result.mode, result.frame is result.raw) == ("fault", True)
    (problem,) = [p for p in stream.status()["problems"] if p["text"] == "no model, raw picture"]
    assert "absent" in problem["detail"]
    with pytest.raises(DamenetError, match="absent"):
        stream.close()


def test_a_failed_output_is_raised_to_the_reader(clip, tmp_path):
    (tmp_path / "t.jsonl").symlink_to("/dev/full")
    with pytest.raises(DamenetError, match="No space left"):
        list(open_stream(clip, telemetry=tmp_path / "t.jsonl"))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"ouput": "o.mp4"}, "unknown key ouput"),
        ({"strength": 2}, "strength"),
        ({"window": True}, "only for the command"),
        ({"mavlink": "somewhere"}, "mavlink"),
    ],
)
def test_a_mistake_is_raised_at_once(clip, settings, words):
    with pytest.raises(DamenetError, match=words):
        open_stream(clip, **settings)
