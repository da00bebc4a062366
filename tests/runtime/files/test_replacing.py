import os
import shutil
import signal
import tempfile
from contextlib import suppress
from pathlib import Path

import cv2
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from damenet import DamenetError, Restorer, open_stream
from damenet.core.video import count_frames
from damenet.runtime.app import controls
from damenet.runtime.app.pipeline import Pipeline
from damenet.runtime.files import receipts
from damenet.runtime.files.clips.pictures import PictureTrack
from damenet.runtime.files.outputs import Rule
from damenet.runtime.stills import restore_photos
from tests.runtime.fakes import scene
from tests.runtime.probes import packets
from tests.runtime.rig import ffmpeg, needs, read_video, wait_until, write_video

NAMES = ("a.mp4", "a.srt", "b.png", "t.jsonl")
FRAMES = 6


@pytest.fixture(scope="module")
def cards(tmp_path_factory):
    """Two, with the same names."""
    folders = [tmp_path_factory.mktemp("card") for _ in range(2)]
    for seed, folder in enumerate(folders):
        write_video(folder / "a.mp4", [scene(seed, (64, 64))] * FRAMES)
        (folder / "a.srt").write_text(f"position {seed}")
        cv2.imwrite(str(folder / "b.png"), scene(seed, (64, 64)))
    return folders


def visible(folder):
    return {p.name: p.read_bytes() for p in Path(folder).glob("[!.]*")}


def length(path):
    return count_frames(path) if path.suffix == ".mp4" else path.read_bytes().count(b"\n")


def refuse(*_):
    raise OSError(95, "Operation not supported")


def interrupt(patch, how, at):
    """At a frame of the clip: as by Ctrl-C, or by a full disk."""
    encode, run = PictureTrack.encode, Pipeline.run

    def encode_until(self, picture, pts):
        if pts == 3000 * at and how == "full":
            raise OSError(28, "No space left on device")
        return encode(self, picture, pts)

    def run_until(self):
        update = self.monitor.update

        def update_until(result):
            update(result)
            if result.index == at and how == "stop":
                self.stop()
                self._ended.wait()

        self.monitor.update = update_until
        run(self)

    patch.setattr(PictureTrack, "encode", encode_until)
    patch.setattr(Pipeline, "run", run_until)


RUNS = st.fixed_dictionaries(
    {"card": st.integers(0, 1), "way": st.sampled_from(["card", "clip", "open_stream", "photos"])},
    optional={
        "flag": st.sampled_from(["resume", "resume", "overwrite"]),
        "max_frames": st.integers(1, FRAMES),
        "interruption": st.tuples(st.sampled_from(["stop", "full"]), st.integers(0, FRAMES - 2)),
    },
)
EDITS = st.tuples(st.sampled_from(["write", "append", "back up", "delete"]), st.sampled_from(NAMES))
WHOLE = {"card": 0, "way": "card"}


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(RUNS | EDITS, min_size=2, max_size=6), st.booleans())
@example([WHOLE, WHOLE | {"card": 1}, WHOLE | {"card": 1, "flag": "resume"}, WHOLE], True)
@example([WHOLE, ("append", "b.png"), WHOLE, ("delete", "b.png"), WHOLE], False)
@example([("back up", "b.png"), WHOLE | {"way": "photos"}], True)
@example([{"card": 0, "way": "clip"} | more for more in ({}, {"interruption": ("stop", 2)})], True)
def test_nothing_of_another_is_lost_and_nothing_whole_gets_shorter(
    stream, backend, cards, tmp_path, steps, has_attributes
):
    out, originals = Path(tempfile.mkdtemp(dir=tmp_path)), [visible(card) for card in cards]
    made_from = {}

    def run(card, way, flag=None, max_frames=None, interruption=None):
        """Returns whether it went well."""
        source, overwrite = cards[card], flag == "overwrite"
        options = {"telemetry": out / "t.jsonl", "output": out, "max_frames": max_frames}
        with pytest.MonkeyPatch.context() as patch, suppress(DamenetError):
            patch.setattr(controls, "Restorer", lambda *_: Restorer(backend=backend))
            if not has_attributes:
                patch.setattr(os, "setxattr", refuse, raising=False)
            if interruption:
                interrupt(patch, *interruption)
            if way == "photos":
                return not restore_photos(
                    Restorer(backend=backend), source, out, overwrite=overwrite
                )
            if way == "open_stream":
                return bool(list(open_stream(source / "a.mp4", overwrite=overwrite, **options)))
            flags = [f"--{k.replace('_', '-')}={v}" for k, v in options.items() if v]
            flags += [f"--{flag}"] * bool(flag)
            return not stream("--input", source if way == "card" else source / "a.mp4", *flags).code
        return False

    for step in steps:
        if isinstance(step, tuple):
            edit, name = step
            made_from.pop(name, None)
            if edit == "delete":
                (out / name).unlink(missing_ok=True)
            else:
                with (out / name).open("ab" if edit == "append" else "wb") as file:
                    file.write(originals[0].get(name, b"?") if edit == "back up" else b"mine\n")
            continue
        before, is_batch = visible(out), step["way"] == "card"
        ours = {name for name in before if made_from.get(name) == source_of(name, step)}
        lengths = {name: length(out / name) for name in ours}
        went_well, after = run(**step), visible(out)
        overwrites = step.get("flag") == "overwrite"
        is_stopped = step.get("interruption", (0, FRAMES))[1] < step.get("max_frames", FRAMES)
        for name, data in before.items():
            if overwrites and not (is_stopped and name == "a.mp4"):
                assert name in after
            elif name in ours:
                assert length(out / name) >= lengths[name]
            else:
                is_appended = name == "t.jsonl" and step.get("flag") == "resume"
                assert after[name].startswith(data) if is_appended else after[name] == data
        is_plain = step.keys() <= {"card", "way"}
        assert went_well or not (is_plain and ours == before.keys())
        if went_well and is_batch and not is_stopped:  # so another card's files were not skipped
            shown = cv2.imread(str(out / "b.png")), cv2.imread(str(cards[step["card"]] / "b.png"))
            assert cv2.matchTemplate(*shown, cv2.TM_CCOEFF_NORMED).item() > 0.9
        for name in (name for name in after if after[name] != before.get(name)):
            is_mixed = name in before.keys() - ours and not overwrites
            made_from[name] = None if is_mixed else source_of(name, step)
        assert [visible(card) for card in cards] == originals
        assert not list(out.glob(".partial-*"))


def source_of(name, step):
    return step["card"], name == "t.jsonl" and step["way"] == "card"


@pytest.mark.parametrize("flags", [(), ("--resume",)], ids=["plain", "resume"])
@pytest.mark.parametrize("holds", ["outputs", "originals"])
def test_a_second_card_is_refused_by_name_before_any_work(stream, backend, cards, holds, flags):
    if holds == "outputs":
        assert stream("--input", cards[0], "--output", "out").code == 0
    else:
        shutil.copytree(cards[0], "out")
    before = visible("out")
    backend.calls.clear()
    run = stream("--input", cards[1], "--output", "out", *flags)
    assert (run.code, visible("out"), backend.calls) == (1, before, {})
    assert "out/a.mp4, out/a.srt, out/b.png would be lost" in run.error
    assert stream("--input", cards[1], "--output", "out", "--overwrite", *flags).code == 0
    assert all(data != before[name] for name, data in visible("out").items())


def test_resume_takes_no_copy_of_the_original_for_a_restored_clip(stream, cards):
    shutil.copytree(cards[0], "out")
    assert "out/a.mp4 would be" in stream("--input", cards[0], "--output", "out", "--resume").error


def test_a_killed_runs_file_is_safe_as_an_input(stream, cards):
    shutil.copyfile(cards[0] / "a.mp4", ".partial-a.mp4")
    assert "is an input" in stream("--input", ".partial-a.mp4", "--output", "a.mp4").error


def test_the_demo_replaces_only_a_demo(stream):
    demo = ("--demo", "--size", "96x64", "--max-frames", 1)
    assert (stream(*demo).code, stream(*demo).code) == (0, 0)
    Path("demo.mp4").write_text("mine")
    assert "demo.mp4 would be lost" in stream(*demo).error


def test_a_long_clips_fingerprint_covers_both_ends(tmp_path, monkeypatch):
    monkeypatch.setattr(receipts, "_BLOCK_BYTES", 4)
    found = set()
    for data in (bytes(9999), b"1" + bytes(9998), bytes(9998) + b"1", bytes(10000)):
        (tmp_path / "a.mp4").write_bytes(data)
        found.add(receipts.fingerprint(tmp_path / "a.mp4"))
    assert len(found) == 4


@pytest.mark.parametrize("held", ["out/a.mp4", "t.jsonl"])
def test_a_second_run_on_one_output_is_refused_in_one_line(stream, cards, held):
    with Rule().writing(Path(held), "the first run") as first:
        first.partial.write_text("half")
        run = stream("--input", cards[0] / "a.mp4", "--output", "out/", "--telemetry", "t.jsonl")
        assert (run.code, run.error.count("\n")) == (1, 1)
        assert f"another run is writing {held}" in run.error
        assert first.keep() and Path(held).read_text() == "half"


@needs("ffmpeg", "ffprobe")
def test_a_killed_run_leaves_an_mp4_that_plays_and_the_next_run_starts_again(launch, stream):
    Path("card").mkdir()
    pictures = ("-f", "lavfi", "-i", "testsrc=s=96x64:r=10:d=9,format=yuv420p")
    ffmpeg(*pictures, "-f", "lavfi", "-i", "sine=d=9:r=8000", "card/a.mp4")
    flags = ("--input", "card", "--output", "out", "--telemetry", "t.jsonl")
    process, partial = launch(*flags, delay_s=0.02), Path("out/.partial-a.mp4")
    wait_until(lambda: partial.exists() and partial.read_bytes().count(b"moof") > 2)
    process.send_signal(signal.SIGSTOP)
    assert "another run is writing out:" in stream(*flags).error
    process.kill()
    process.wait()
    assert 10 <= len(read_video(partial)[0]) < 90 and packets(partial, "a")[0]
    assert stream(*flags).code == 0
    assert ([p.name for p in Path("out").iterdir()], count_frames(Path("out/a.mp4"))) == (
        ["a.mp4"],
        90,
    )


@pytest.fixture
def unprivileged(monkeypatch):
    """A folder to work in, as a user whom permissions bind."""
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.chdir(folder)
        if is_root := os.geteuid() == 0:
            os.chown(folder, 65534, -1)
            os.seteuid(65534)
        yield
        if is_root:
            os.seteuid(0)


@pytest.mark.parametrize(
    ("path", "mode", "missing"),
    [
        ("in/a", 0o000, "a/1.png a/1.xmp"),
        ("in/a", 0o444, "a/1.png a/1.xmp"),
        ("in/a/1.png", 0o000, "a/1.png a/1.xmp"),
        ("in/a/1.xmp", 0o000, "a/1.xmp"),
        ("out/a", 0o555, "a/1.png a/1.xmp"),
        ("out/a", 0o000, "a/1.png a/1.xmp"),
    ],
)
def test_what_cannot_be_read_or_written_is_named_and_the_rest_is_done(
    stream, unprivileged, path, mode, missing
):
    for folder in ("in/a", "in/b", "out/a"):
        Path(folder).mkdir(parents=True)
    for folder in ("in/a", "in/b"):
        cv2.imwrite(f"{folder}/1.png", scene())
        Path(folder, "1.xmp").write_text("tags")
    Path(path).chmod(mode)
    run = stream("--input", "in", "--output", "out", "--resume")
    Path(path).chmod(0o755)
    assert run.code == 1 and path in run.error and "Permission denied" in run.error
    names = {"a/1.png", "a/1.xmp", "b/1.png", "b/1.xmp"}
    assert {name for name in names if not Path("out", name).exists()} == set(missing.split())


def test_a_name_cannot_steer_the_terminal(launch, tmp_path):
    (tmp_path / "in").mkdir()
    for suffix in (".png", ".dng", ".jpg"):
        (tmp_path / f"in/\x1b[2J\r{suffix}").write_bytes(cv2.imencode(".png", scene())[1])
    (tmp_path / "in/\x1b[2J\r.jpg").write_text("damaged")
    process = launch("--input", "in", "--output", "out\x9b")
    assert process.wait() == 1
    assert process.log.count(r"\x1b[2J\r.") == 2 and r"out\x9b" in process.log
    assert process.log.replace("\n", "").isprintable()


def test_anothers_sidecar_beside_an_output_is_kept_and_named(cards, backend, tmp_path, caplog):
    (tmp_path / "b.gpx").write_text("another flight")
    with Restorer(backend=backend) as restorer:
        restore_photos(restorer, cards[0] / "b.png", tmp_path / "b.png")
    assert (tmp_path / "b.gpx").read_text() == "another flight"
    assert "b.gpx is not from" in caplog.text
