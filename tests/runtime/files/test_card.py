import os
import shutil
import signal
import tarfile
import time
from pathlib import Path
from types import SimpleNamespace

import cv2
import pytest

from damenet.runtime.files import jobs, progress, receipts, runner
from damenet.runtime.files.clips import pictures
from tests.runtime.fakes import FakeBackend, VideoBackend, scene
from tests.runtime.rig import frame_number, numbered_frame, read_lines, read_video, write_video


def make(*names, first=0):
    """Clips of four numbered frames, photos, and for any other name a file that holds it."""
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix.lower() in (".jpg", ".png"):
            path.write_bytes(cv2.imencode(path.suffix, scene(first))[1])
        elif path.suffix.lower() in (".mp4", ".ts", ".avi", ".mkv", ".mts"):
            write_video(path, [numbered_frame(first + n) for n in range(4)])
        else:
            path.write_bytes(os.fsencode(path.name))


def contents(folder):
    found = (path for path in Path(folder).rglob("*") if path.is_file())
    found = (p for p in found if p.name != progress.RECORD_NAME and receipts.FOLDER not in p.parts)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def first_number(path):
    return frame_number(read_video(path)[0][0], gain=1.25)


def inputs(*paths):
    return [word for path in paths for word in ("--input", path)]


def test_a_card_of_clips_and_photos_is_restored_whole(stream, backend):
    names = ["DCIM/1.JPG", "DCIM/1.jgw", "DCIM/1.JPG.aux.xml", "DCIM/2.MP4", "DCIM/2.SRT", "3.ts"]
    make(*(f"card/{name}" for name in [*names, ".trash/4.mp4"]))
    before = contents("card")
    Path("t.jsonl").write_text("an earlier run\n")
    run = stream("--input", "card", "--output", "out", "--telemetry", "t.jsonl", "--overwrite")
    assert (run.code, run.out) == (0, "Wrote 2 clips and 1 photo to out\n")
    assert contents("card") == before
    assert sorted(contents("out")) == sorted(names)
    assert contents("out")["DCIM/2.SRT"] == b"2.SRT"
    assert cv2.imread("out/DCIM/1.JPG").mean() > 1.2 * scene().mean()
    assert frame_number(read_video("out/DCIM/2.MP4")[0][3], gain=1.25) == 3
    lines = read_lines(Path("t.jsonl"))
    assert [line["file"] for line in lines] == ["3.ts"] * 4 + ["DCIM/1.JPG"] + ["DCIM/2.MP4"] * 4
    assert lines[-1]["recordings"] == [{"file": "out/DCIM/2.MP4", "frame": 3, "time": 0.1}]


@pytest.mark.parametrize(
    ("given", "outputs"),
    [
        (["a/x.mp4", "b/y.mp4"], ["x.mp4", "y.mp4"]),
        (["a/x.mp4", "b/x.mp4"], ["a/x.mp4", "b/x.mp4"]),
        (["a/x.avi", "b/x.mkv"], ["a/x.mkv", "b/x.mkv"]),
        (["a/x.avi", "a/x.mkv", "a/x.avi.mkv"], ["x.avi-2.mkv", "x.mkv", "x.avi.mkv"]),
        (["a/x.mts", "a/y.avi"], ["x.ts", "y.mkv"]),
    ],
)
def test_two_inputs_never_share_an_output(stream, given, outputs):
    for number, name in enumerate(given):
        make(name, first=5 * number)
    assert stream(*inputs(*given), "--output", "out").code == 0
    assert {name: first_number(f"out/{name}") for name in contents("out")} == {
        name: 5 * number for number, name in enumerate(outputs)
    }


def test_two_cards_stay_apart_and_a_repeat_is_done_once(stream):
    make("one/DCIM/a.png", "two/DCIM/a.png")
    run = stream(*inputs("one/DCIM", "two/DCIM", "one/DCIM/a.png", "two/../two/DCIM"))
    assert run.out == "Wrote 2 photos to restored\n"
    assert sorted(contents("restored")) == ["one/DCIM/a.png", "two/DCIM/a.png"]


def test_a_sidecar_that_a_wildcard_names_is_no_failure(stream):
    make("card/a.mp4", "card/a.SRT")
    assert stream(*inputs("card/a.SRT", "card/a.mp4"), "--output", "out").code == 0
    assert sorted(contents("out")) == ["a.SRT", "a.mp4"]


def test_a_rerun_beside_the_input_takes_no_copy_for_a_sidecar(stream):
    make("a.mp4", "a.srt")
    for _ in range(2):
        assert stream("--input", "a.mp4", "--output", "a.new.mp4").code == 0
    assert sorted(contents(".")) == ["a.mp4", "a.new.mp4", "a.new.srt", "a.srt"]


def test_names_that_differ_in_case_stay_apart_on_a_disk_blind_to_it(stream, monkeypatch):
    make("in/A.png", "in/a.png")
    assert stream("--input", "in", "--output", "out").code == 0
    assert sorted(contents("out")) == ["A.png", "a.png"]
    monkeypatch.setattr(
        jobs, "same_file", lambda a, b: str(a).lower() == str(b).lower() and b.exists()
    )
    assert stream("--input", "in", "--output", "fat").code == 0
    assert sorted(contents("fat")) == ["A.png", "a-2.png"]


@pytest.mark.parametrize(
    ("given", "output"),
    [
        (["in"], "in"),
        (["in"], "in/out"),
        (["in"], "."),
        (["in", "other/b.mp4"], "other"),
        (["in"], "linked"),
        (["in"], "target"),
        (["in/a.mp4", "other/b.mp4"], "out.mp4"),
    ],
)
def test_an_output_that_would_harm_an_input_is_refused_before_any_work(stream, given, output):
    make("in/a.mp4", "in/sub/c.png", "other/b.mp4", "target/a.mp4")
    Path("linked").mkdir()
    Path("linked/sub").symlink_to("../in/sub")
    Path("in/z.mp4").symlink_to("../target/a.mp4")
    before = contents(".")
    run = stream(*inputs(*given), "--output", output, "--overwrite")
    assert (run.code, run.error.count("\n")) == (1, 1)
    assert contents(".") == before


def test_bad_files_do_not_stop_the_rest_and_leave_nothing_under_their_names(stream):
    make("in/b.mp4", "in/e.png")
    Path("in/a.mp4").write_text("no video")
    Path("in/d.jpg").touch()
    write_video(Path("in/c.mkv"), [scene(seed) for seed in range(10)], rate=5)
    os.truncate("in/c.mkv", Path("in/c.mkv").stat().st_size // 2)
    run = stream(*inputs("in", "absent.mp4"), "--output", "out")
    assert (run.code, run.out) == (1, "Wrote 1 clip and 1 photo to out\n")
    assert "4 files failed" in run.error
    assert all(name in run.log for name in ("a.mp4", "c.mkv is damaged", "d.jpg", "absent.mp4"))
    assert sorted(contents("out")) == ["in/b.mp4", "in/c.damaged.mkv", "in/e.png"]
    assert 2 <= len(read_video("out/in/c.damaged.mkv")[0]) < 10


@pytest.mark.parametrize("source", ["in", "in/a.mp4"])
def test_a_clip_that_cannot_be_written_leaves_the_earlier_output(stream, monkeypatch, source):
    def encode_until_full(self, picture, pts):
        if pts:
            raise OSError(28, "No space left on device")
        return encode(self, picture, pts)

    encode = pictures.PictureTrack.encode
    monkeypatch.setattr(pictures.PictureTrack, "encode", encode_until_full)
    make("in/a.mp4", "out/a.mp4")
    before = contents("out")
    run = stream("--input", source, "--output", "out/", "--overwrite")
    assert run.code == 1
    assert "cannot write out/a.mp4: No space left" in run.error
    assert contents("out") == before


def test_resume_skips_only_what_is_whole_and_up_to_date(stream):
    make("in/a.mp4", "in/a.srt", "in/b.png", "in/changed.png", "in/new.png", "in/short.ts")
    assert stream("--input", "in", "--output", "out").code == 0
    short = ("--input", "in/short.ts", "--output", "out/short.ts", "--max-frames", 2)
    assert (stream(*short).code, stream(*short, "--overwrite").code) == (1, 0)
    for name in ("new.png", "a.srt"):
        Path("out", name).unlink()
    make("in/changed.png", first=1)
    os.utime("in/b.png", (time.time() + 36000,) * 2)  # a camera in another time zone
    Path("t.jsonl").write_text('{"file": "earlier"}\n')
    flags = ("--input", "in", "--output", "out", "--resume", "--telemetry", "t.jsonl")
    assert "out/changed.png would be lost" in stream(*flags).error
    run = stream(*flags, "--overwrite")
    assert run.out == "Wrote 1 clip and 2 photos to out\nSkipped 2 files already in out\n"
    done = {line["file"] for line in read_lines(Path("t.jsonl"))}
    assert done == {"earlier", "changed.png", "new.png", "short.ts"}
    assert sorted(contents("out")) == sorted(contents("in"))
    assert "Skipped 1 file" in stream("--input", "in/a.mp4", "--output", "out/", "--resume").out


def stop_at(name, patch):
    def restore_or_stop(restorer, path, *rest):
        if path.name == name:
            signal.raise_signal(signal.SIGTERM)
        return restore_photo(restorer, path, *rest)

    restore_photo = runner.restore_photo
    patch.setattr(runner, "restore_photo", restore_or_stop)


@pytest.mark.parametrize(
    "flags",
    [("--strength", 0.5), ("--factor", "haze=off"), ("--codec", "h265"), ("--protect", "0,0,8,8")],
)
def test_resuming_with_other_settings_is_refused_by_name(stream, monkeypatch, flags):
    make("in/a.png", "in/b.png")
    with monkeypatch.context() as patch:
        stop_at("b.png", patch)
        assert stream("--input", "in", "--output", "out").code == 1
    run = stream("--input", "in", "--output", "out", "--resume", *flags)
    assert (run.code, sorted(contents("out"))) == (1, ["a.png"])
    assert f"begun with a different {flags[0]}:" in run.error
    assert "Skipped 1 file" in stream("--input", "in", "--output", "out", "--resume").out
    assert stream("--input", "in", "--output", "out", "--resume", *flags).code == 1
    assert stream("--input", "in", "--output", "out", *flags).code == 0
    assert sorted(path.name for path in Path("out").iterdir()) == ["a.png", "b.png"]


@pytest.mark.parametrize("event", ["stopped", "failed"])
def test_a_resumed_rerun_replaces_what_the_run_before_it_left(stream, backend, monkeypatch, event):
    make("in/a.png", "in/b.png")
    assert stream("--input", "in", "--output", "out", "--bypass").code == 0
    photo = Path("in/b.png").read_bytes()
    with monkeypatch.context() as patch:
        if event == "stopped":
            stop_at("b.png", patch)
        else:
            answers = iter([backend.scores])
            patch.setattr(backend, "scores", lambda _: next(answers))
        assert stream("--input", "in", "--output", "out").code == 1
    run = stream("--input", "in", "--output", "out", "--resume")
    assert run.out == "Wrote 1 photo to out\nSkipped 1 file already in out\n"
    assert contents("out")["b.png"] == contents("out")["a.png"] != photo


def test_resuming_says_when_it_cannot_compare_the_settings(stream):
    make("in/a.png")
    assert stream("--input", "in", "--output", "out").code == 0
    shutil.copytree("out", "copy", copy_function=shutil.copyfile, ignore=lambda *_: [".damenet"])
    run = stream("--input", "in", "--output", "copy", "--resume", "--strength", 0.5)
    assert run.out == "Skipped 1 file already in copy\n"
    assert "no record of their settings" in run.log
    run = stream("--input", "in", "--output", "out", "--resume", "--strength", 0.5)
    assert run.out == "Wrote 1 photo to out\n"
    Path("out", progress.RECORD_NAME).write_text("{")
    assert "is damaged" in stream("--input", "in", "--output", "out", "--resume").error


@pytest.mark.parametrize("backend", [FakeBackend({"haze": 1})])
def test_a_survey_that_version_0_1_0_began_resumes_and_takes_no_other_card(stream):
    with tarfile.open(Path(__file__).with_name("begun-by-0.1.0.tar.xz")) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            Path(member.name).parent.mkdir(exist_ok=True)
            Path(member.name).write_bytes(archive.extractfile(member).read())
    os.utime(f"out/{progress.RECORD_NAME}", (0, 0))
    flags = ("--output", "out", "--survey", "--telemetry", "t.jsonl", "--resume")
    before = contents("out")
    assert "a different --factor:" in stream("--input", "card", *flags).error
    flags += ("--factor", "low_light=on")
    make("other/b.jpg", first=7)
    write_video(Path("other/a.mp4"), [scene(7, (64, 64))] * 3)
    assert "out/a.mp4, out/b.jpg would be lost" in stream("--input", "other", *flags).error
    run = stream("--input", "card", *flags)
    assert (run.code, run.out) == (0, "Wrote 1 photo to out\nSkipped 2 files already in out\n")
    assert contents("out") == before | {"c.jpg": Path("out/c.jpg").read_bytes()}
    *_, earlier, new = lines = read_lines(Path("t.jsonl"))
    assert [line["file"] for line in lines] == ["a.mp4"] * 3 + ["b.jpg", "c.jpg"]
    assert new["scores"] == earlier["scores"]
    assert ["rain", *new["active"]] == earlier["active"] and "rain" in new["left"]


def test_clips_and_position_logs_that_are_left_out_are_named(stream):
    make("in/a.png", "in/b.INSV", "in/c.LRF", "in/1_Timestamp.MRK", "in/1_PPKRAW.bin")
    make("in/a.png.ovr")
    Path("in/gone.mp4").symlink_to("nowhere.mp4")
    run = stream("--input", "in", "--output", "out")
    assert [line.partition("left out ")[2] for line in run.log.splitlines()] == [
        "a survey's position logs (copy them yourself), 2 in all: 1_PPKRAW.bin, 1_Timestamp.MRK",
        "broken links, 1 in all: gone.mp4",
        "clips in unsupported formats (convert to MP4), 1 in all: b.INSV",
        "overview files (make new ones with gdaladdo), 1 in all: a.png.ovr",
    ]


@pytest.mark.parametrize("source", ["in", "in/a.mp4"])
def test_the_summary_keeps_out_of_telemetry_on_standard_output(stream, source):
    make("in/a.mp4")
    run = stream("--input", source, "--output", "out/", "--telemetry", "/dev/stdout")
    assert (run.code, run.out) == (0, "")
    assert "Wrote " in run.error


def test_sigterm_while_a_photo_is_written_is_tidy(stream, monkeypatch):
    def terminated_at_the_second(partial, path):
        if path.name == "b.png":
            signal.raise_signal(signal.SIGTERM)
        put_in_place(partial, path)

    put_in_place = receipts.put_in_place
    make("in/a.png", "in/b.png", "in/c.png")
    with monkeypatch.context() as patch:
        patch.setattr(receipts, "put_in_place", terminated_at_the_second)
        run = stream("--input", "in", "--output", "out")
    assert (run.code, run.out, sorted(contents("out"))) == (
        1,
        "Wrote 2 photos to out\n",
        ["a.png", "b.png"],
    )
    assert "--resume" in run.error
    assert "Wrote 1 photo" in stream("--input", "in", "--output", "out", "--resume").out


@pytest.mark.parametrize(("source", "left"), [("in", []), ("in/a.mp4", ["a.mp4"])])
def test_sigterm_drops_a_batchs_clip_and_finishes_a_lone_one(
    stream, backend, monkeypatch, source, left
):
    def encode_and_terminate(self, picture, pts):
        if pts == 3000:
            os.kill(os.getpid(), signal.SIGTERM)
        return encode(self, picture, pts)

    encode = pictures.PictureTrack.encode
    monkeypatch.setattr(pictures.PictureTrack, "encode", encode_and_terminate)
    make("in/b.png")
    write_video(Path("in/a.mp4"), [numbered_frame(n) for n in range(200)])
    run = stream("--input", source, "--output", "out/")
    assert (run.code, sorted(contents("out"))) == (1, left)
    assert "stopped" in run.error
    for name in left:
        assert len(read_video(f"out/{name}")[0]) >= 2


@pytest.mark.parametrize("stem", [os.fsdecode(b"caf\xe9"), "x" * 248], ids=["latin-1", "long"])
def test_any_name_works_in_a_batch_and_alone(stream, stem, monkeypatch):
    monkeypatch.setattr("builtins.print", lambda *_, **__: None)  # pytest captures only UTF-8
    make(*(f"in/{stem}{suffix}" for suffix in (".mp4", ".srt", ".jpg")))
    assert stream("--input", "in", "--output", "out", "--telemetry", "t.jsonl").code == 0
    assert sorted(contents("out")) == sorted(contents("in"))
    for suffix in (".mp4", ".jpg"):
        assert stream("--input", f"in/{stem}{suffix}").code == 0
    assert sorted(path.suffix for path in Path().glob("*-restored.*")) == [".jpg", ".mp4", ".srt"]


@pytest.mark.parametrize("flags", [(), ("--bypass",)])
def test_size_scales_photos_but_no_map(stream, flags):
    make("in/a.jpg", "in/b.png", "in/map.png", "in/map.pgw")
    run = stream("--input", "in", "--output", "out", "--size", "64x64", *flags)
    sizes = [cv2.imread(f"out/{name}").shape[:2] for name in ("a.jpg", "b.png", "map.png")]
    assert sizes == [(48, 64), (48, 64), (96, 128)]
    assert "map.png keeps its size" in run.log and "ignoring" not in run.log


@pytest.mark.parametrize("backend", [FakeBackend({"snow": 1}, residual={"snow": 20})])
def test_snow_that_is_left_in_photos_is_named(stream):
    make("in/a.png")
    assert "snow is left in 1 of the photos" in stream("--input", "in", "--output", "out").log
    assert contents("out") == contents("in")
    assert "left in" not in stream("--input", "in", "--output", "out", "--tier", "photo").log
    assert contents("out") != contents("in")


def test_one_restorer_and_one_survey_serve_the_whole_batch(stream, monkeypatch):
    surveyed, restorers = [], set()

    def restore_photo(restorer, path, target, survey, *_):
        restorers.add((id(restorer), survey.name))
        return b""

    monkeypatch.setattr(
        runner,
        "plan_survey",
        lambda _, paths, *__: surveyed.append(paths) or SimpleNamespace(name="it"),
    )
    monkeypatch.setattr(runner, "restore_photo", restore_photo)
    make("a/1.png", "a/2.mp4", "b/3.png")
    assert stream(*inputs("a", "b"), "--survey").code == 0
    assert surveyed == [[Path("a/1.png"), Path("b/3.png")]]
    assert [survey for _, survey in restorers] == ["it"]


@pytest.mark.parametrize("backend", [VideoBackend({"noise": 1})])
@pytest.mark.parametrize(
    ("name", "tier", "warns"),
    [("a.png", "video", True), ("a.png", "auto", False), ("a.mp4", "video", False)],
)
def test_the_video_tier_on_photos_warns_that_they_get_the_photo_tier(stream, name, tier, warns):
    make(f"in/{name}")
    run = stream("--input", "in", "--output", "out", "--tier", tier)
    assert run.code == 0
    assert ("photos get the photo tier" in run.log) == warns
