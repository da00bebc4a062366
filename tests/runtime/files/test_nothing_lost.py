import os
import socket
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from damenet.runtime.live.outputs.plan import check_telemetry_path
from tests.runtime.fakes import scene
from tests.runtime.rig import read_lines, write_video


def test_a_folder_run_counts_what_it_wrote_and_names_what_it_left_out(stream, tmp_path):
    for folder in ("in/.hidden", "elsewhere"):
        Path(folder).mkdir(parents=True)
    for name in ("in/a.jpg", "in/b.jfif", "in/c.JPE", "elsewhere/d.jpg"):
        Image.fromarray(scene()).save(name, "JPEG")
    for name in ("a.DNG", "e.heic", "notes.txt", "._a.DNG", ".hidden/f.dng"):
        Path("in", name).touch()
    Path("in/linked").symlink_to(tmp_path / "elsewhere")
    Path("in/gone.jpg").symlink_to("nowhere.jpg")
    run = stream("--input", "in", "--output", "out")
    assert (run.code, run.out) == (0, "Wrote 3 photos to out\n")
    assert sorted(path.name for path in Path("out").iterdir()) == ["a.jpg", "b.jfif", "c.JPE"]
    assert [line.partition("left out ")[2] for line in run.log.splitlines()] == [
        "broken links, 1 in all: gone.jpg",
        "linked folders (give each as the input), 1 in all: linked",
        "pictures in unsupported formats (convert to JPEG, PNG or TIFF), 2 in all: a.DNG, e.heic",
    ]
    Path("in/empty.jpg").touch()
    run = stream("--input", "in", "--output", "out")
    assert (run.code, run.out) == (1, "Wrote 3 photos to out\n")


@pytest.mark.parametrize(("name", "kind"), [("a.DNG", "TIFF"), ("a.gif", "GIF"), ("a.ppm", "PPM")])
def test_an_unsupported_picture_does_not_become_a_video(stream, name, kind):
    Image.fromarray(scene()).save(name, kind)
    run = stream("--input", name)
    assert run.code == 1
    assert f"{name}: {name[2:].upper()} pictures cannot be restored" in run.error
    assert list(Path().iterdir()) == [Path(name)]


@pytest.mark.parametrize(
    ("flag", "value", "words"),
    [
        ("--telemetry", "afile/x.jsonl", "cannot write afile/x.jsonl: afile is not a folder"),
        ("--raw-output", "afile/sub/x.mp4", "afile is not a folder"),
        ("--output", "afile/x.mkv", "afile is not a folder"),
        ("--raw-output", "taken/", "clip-raw.mp4: it is a folder"),
        ("--output", "rtp://ground:5600", "cannot send to ground"),
    ],
)
def test_one_bad_output_leaves_the_others_as_they_were(
    stream, clip, monkeypatch, flag, value, words
):
    def unknown(*_):
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    Path("taken/clip-raw.mp4").mkdir(parents=True)
    for name in ("afile", "old.mp4"):
        Path(name).write_text("earlier")
    run = stream("--input", clip, "--output", "old.mp4", flag, value)
    assert (run.code, Path("old.mp4").read_text()) == (1, "earlier")
    assert words in run.error


def test_a_file_in_the_way_of_photos_is_named(stream):
    Image.fromarray(scene()).save("a.png")
    Path("afile").touch()
    for flag, value in (("--output", "afile/b.png"), ("--telemetry", "afile/t.jsonl")):
        assert "afile is not a folder" in stream("--input", "a.png", flag, value).error
    assert not Path("a-restored.png").exists()


@pytest.mark.parametrize("name", ["manifest.json", "log.txt", "link.jsonl"])
def test_telemetry_replaces_no_other_kind_of_file(stream, clip, name):
    Path("link.jsonl").symlink_to("log.txt")
    Path(name).write_text('{"version": 1}')
    assert "is not telemetry" in stream("--input", clip, "--telemetry", name).error
    assert Path(name).read_text() == '{"version": 1}'


def test_telemetry_goes_over_telemetry_and_into_pipes_and_descriptors(stream, clip):
    Path("old.ndjson").write_text("earlier")
    for name, count, *flags in (("old.ndjson", 1, "--overwrite"), ("t.log", 1), ("t.log", 2)):
        assert stream("--input", clip, "--telemetry", name, "--max-frames", count, *flags).code == 0
        assert len(read_lines(Path(name))) == count
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        assert stream("--input", clip, "--telemetry", "pipe", "--max-frames", 2).code == 0
        assert pipe.read().count(b"\n") == 2
    with Path("redirected.txt").open("w") as redirected:
        print("a log line", file=redirected, flush=True)
        check_telemetry_path(Path(f"/dev/fd/{redirected.fileno()}"))


def test_segment_numbers_only_rise_and_a_file_run_warns_of_its_segments(stream):
    noise = np.random.default_rng(0).integers(0, 256, (3, 64, 96, 3), np.uint8)
    write_video(Path("in.mp4"), list(noise), rate=1)
    flags = ("--input", "in.mp4", "--output", "o.mp4", "--telemetry", "t.jsonl")
    for first in (1, 4):
        run = stream(*flags, "--max-disk-gb", 1e-6)
        files = [line["recordings"][0]["file"] for line in read_lines(Path("t.jsonl"))]
        assert files == [f"o-{number:05}.mp4" for number in range(first, first + 3)]
        assert "deletes the start of o.mp4" in run.log
        assert ("already has segments, up to o-00003.mp4" in run.log) == (first == 4)
