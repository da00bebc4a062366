import struct
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from damenet import Restorer
from damenet.core.yuv import Coding
from damenet.runtime.app import controls
from damenet.runtime.files.clips.pictures import PictureTrack
from tests.runtime.fakes import scene
from tests.runtime.probes import (
    POSITIONS,
    exiftool,
    ffprobe,
    header,
    packets,
    payloads,
    restamp,
    write_flight,
    write_synchronous_klv,
)
from tests.runtime.rig import ffmpeg, needs, read_lines, read_video, write_video

pytestmark = needs("ffmpeg", "ffprobe")

PICTURES = ("-f", "lavfi", "-i", "testsrc=s=96x64:r=10:d=2,format=yuv420p")
SOUND = ("-f", "lavfi", "-i", "sine=d=2:r=16000")
CHAPTERS = ";FFMETADATA1\n" + "".join(
    f"[CHAPTER]\nTIMEBASE=1/10\nSTART={start}\nEND={start + 10}\ntitle={title}\n"
    for start, title in ((0, "Take-off"), (10, "Survey"))
)


@pytest.fixture(scope="module")
def drone_clip(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drone")
    (folder / "positions.srt").write_text(POSITIONS)
    (folder / "chapters.txt").write_text(CHAPTERS)
    ffmpeg(
        *(*PICTURES, *SOUND, "-i", folder / "positions.srt", "-i", folder / "chapters.txt"),
        *("-map", 0, "-map", 1, "-map", 2, "-map_chapters", 3, "-c:s", "mov_text"),
        *("-timecode", "01:00:00:00", "-metadata", "creation_time=2024-05-01T10:00:00Z"),
        *("-metadata", "location=+10.0000+020.0000/", "-metadata", "title=Vol été"),
        *("-metadata:s:a", "language=fra", folder / "drone.mp4"),
    )
    return folder / "drone.mp4"


def restore(stream, source, output, *flags):
    """The warning of what was not kept, if any."""
    run = stream("--input", source, "--output", output, "--bypass", *flags)
    assert run.code == 0, run.error
    warnings = [line for line in run.log.splitlines() if "does not keep" in line]
    assert len(warnings) <= 1
    return "".join(warnings).partition(f"{source}: ")[2]


def assert_copied(source, output, selector, within_s=1e-3):
    (times, sums), (new_times, new_sums) = packets(source, selector), packets(output, selector)
    assert new_sums == sums != []
    assert new_times == pytest.approx(times, abs=within_s)


@needs("exiftool")
@pytest.mark.parametrize("output", ["out.mp4", "out.mov"])
def test_sound_position_timecode_date_place_and_chapters_are_kept(stream, drone_clip, output):
    assert restore(stream, drone_clip, output) == ""
    assert_copied(drone_clip, output, "a")
    assert_copied(drone_clip, output, "s")
    found = header(output)
    assert float(found["format"]["duration"]) == pytest.approx(2, abs=0.01)
    assert found["streams"][0]["tags"]["timecode"].startswith("01:00:00:0")
    assert found["streams"][1]["tags"]["language"] == "fra"
    assert [(float(c["start_time"]), c["tags"]["title"]) for c in found["chapters"]] == [
        (0, "Take-off"),
        (1, "Survey"),
    ]
    tags = exiftool(output)
    assert (tags["CreateDate"], tags["Title"]) == ("2024:05:01 10:00:00", "Vol été")
    assert (tags["GPSLatitude"], tags["GPSLongitude"]) == (10, 20)
    assert tags.get("Warning") == exiftool(drone_clip).get("Warning")


@pytest.mark.parametrize(
    ("output", "lost"),
    [
        ("out.mkv", "track 2 (subtitles, mov_text)"),
        (
            "out.ts",
            "track 2 (subtitles, mov_text); the chapters; "
            "the tags creation_time, location, timecode, title",
        ),
    ],
)
def test_what_a_container_cannot_hold_is_named_in_one_warning(stream, drone_clip, output, lost):
    assert restore(stream, drone_clip, output) == lost
    assert packets(output, "a")[0] == pytest.approx(packets(drone_clip, "a")[0], abs=2e-3)


@pytest.mark.parametrize(("source", "name"), [("in.ts", "Patrol 7"), ("in.m2ts", "Hélico Ж")])
def test_a_service_name_is_kept_in_mpeg_ts_and_named_elsewhere(stream, source, name):
    service = {"service_name": name, "service_provider": "Rescue"}
    tags = [word for item in service.items() for word in ("-metadata", "=".join(item))]
    ffmpeg(*PICTURES, "-c:v", "libx264", *tags, source)
    assert restore(stream, source, "out.ts") == ""
    assert ffprobe("out.ts", "-show_programs")["programs"][0]["tags"] == service
    assert restore(stream, source, "out.mp4") == "the tags service_name, service_provider"


def test_segments_name_all_that_they_lack(stream, drone_clip):
    lost = restore(stream, drone_clip, "out.mp4", "--segment-seconds", 1)
    assert all(words in lost for words in ("sound", "subtitles", "chapters", "location"))


def test_matroska_keeps_its_subtitles_attachments_and_any_tag(stream):
    Path("p.srt").write_text(POSITIONS)
    ffmpeg(
        *(*PICTURES, *SOUND, "-i", "p.srt", "-c:a", "flac", "-c:s", "copy", "-attach", "p.srt"),
        *("-metadata:s:t", "mimetype=text/plain", "-metadata", "PILOT=Ada", "in.mkv"),
    )
    assert restore(stream, "in.mkv", "out.mkv") == ""
    assert_copied("in.mkv", "out.mkv", "a")
    assert_copied("in.mkv", "out.mkv", "s")
    assert header("out.mkv")["streams"][3]["tags"]["filename"] == "p.srt"
    assert "track 2 (subtitles, subrip); track 3 (attachment" in restore(
        stream, "in.mkv", "out.mp4"
    )
    for name in ("out.mkv", "out.mp4"):
        assert header(name)["format"]["tags"]["PILOT"] == "Ada"


def box(kind, body):
    return struct.pack(">I4s", len(body) + 8, kind) + body


@needs("exiftool")
@pytest.mark.parametrize("output", ["out.mp4", "out.mov"])
def test_a_makers_own_data_track_and_tags_are_kept(stream, output):
    with av.open("in.mp4", "w") as container:
        video = container.add_stream("libx264", 10, width=128, height=96)
        data = container.add_data_stream("bin_data")
        data.time_base, data.metadata["handler_name"] = Fraction(1, 1000), "DJI meta"
        for n in range(5):
            container.mux(video.encode(av.VideoFrame.from_ndarray(scene(n), "bgr24")))
            packet = av.Packet(b"position %d" % n)
            packet.stream, packet.time_base, packet.duration = data, Fraction(1, 1000), 100
            packet.pts = packet.dts = 100 * n
            container.mux(packet)
        container.mux(video.encode(None))
    made = Path("in.mp4").read_bytes().replace(b"gpmd", b"djmd")
    at = made.rindex(b"moov") - 4
    pitch = box(b"udta", box(b"\xa9gpt", b"\x00\x06\x15\xc7-89.90"))
    xmp = box(
        b"uuid",
        bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
        + b"<x:xmpmeta xmlns:x='adobe:ns:meta/'><rdf:RDF xmlns:rdf='http://www.w3.org/1999/02/"
        b"22-rdf-syntax-ns#'><rdf:Description xmlns:xmp='http://ns.adobe.com/xap/1.0/' "
        b"xmp:Label='north field'/></rdf:RDF></x:xmpmeta>",
    )
    Path("in.mp4").write_bytes(made[:at] + box(b"moov", made[at + 8 :] + pitch) + xmp)
    assert restore(stream, "in.mp4", output) == ""
    assert_copied("in.mp4", output, "d")
    track = header(output)["streams"][1]
    assert (track["codec_tag_string"], track["tags"]["handler_name"]) == ("djmd", "DJI meta")
    tags = exiftool(output)
    assert (tags["MetaFormat"], tags["Label"]) == ("djmd", "north field")
    assert float(tags["CameraPitch"]) == -89.9
    assert "track 1 (data, DJI meta)" in restore(stream, "in.mp4", "out.mkv")


@pytest.mark.parametrize("sound_lead_s", [0, 0.5])
def test_klv_and_sound_stay_in_step_in_mpeg_ts(stream, sound_lead_s):
    write_flight(Path("in.ts"), 40, sound_lead_s=sound_lead_s)
    assert restore(stream, "in.ts", "out.ts") == ""
    assert_copied("in.ts", "out.ts", "a")
    assert_copied("in.ts", "out.ts", "d")
    assert header("out.ts")["streams"][2]["codec_name"] == "klv"
    assert restore(stream, "in.ts", "out.mp4", "--telemetry", "t.jsonl") == "track 2 (data, klv)"
    assert_copied("in.ts", "out.mp4", "a", within_s=2e-3)
    places = [line["recordings"][0]["time"] for line in read_lines(Path("t.jsonl"))]
    assert places == pytest.approx(read_video("out.mp4")[1], abs=2e-3)


@pytest.mark.parametrize("starts_s", [(2, 2, 2), (2, 3600, 50), (900, 899, 2)])
def test_tracks_follow_the_pictures_over_a_jump_of_the_clock(stream, starts_s):
    parts = [write_flight(Path(f"{n}.ts"), 24, s, 24 * n) for n, s in enumerate(starts_s)]
    Path("in.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert restore(stream, "in.ts", "out.ts") == ""
    assert packets("out.ts", "v")[0] == pytest.approx(np.arange(72) / 10, abs=1e-3)
    assert packets("out.ts", "d")[0] == pytest.approx(np.arange(72) / 10, abs=1e-3)
    expected = [2.4 * n + s for n, part in enumerate(parts) for s in packets(part, "a")[0]]
    assert packets("out.ts", "a")[0] == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("kind", ["video", "audio", "data"])
def test_a_stray_stamp_in_any_track_moves_nothing(stream, kind):
    write_flight(Path("good.ts"), 40)
    restamp(write_flight(Path("in.ts"), 40), kind, lambda n, s: s + 3600 * (n == 5))
    assert restore(stream, "in.ts", "out.ts") == ""
    for selector, within_s in (("v", 1e-3), ("a", 1e-3), ("d", 0.3)):
        expected = packets("good.ts", selector)[0]
        assert packets("out.ts", selector)[0] == pytest.approx(expected, abs=within_s)


@pytest.mark.parametrize("lost_packet", [-1, -2, 3])
def test_a_hole_in_mpeg_ts_is_not_taken_for_a_join(stream, lost_packet):
    noise = np.random.default_rng(0).integers(0, 256, (12, 64, 96, 3), np.uint8)
    data = write_video(Path("in.ts"), list(noise), g="4", bf="0", sc_threshold="0").read_bytes()
    with av.open("in.ts") as container:
        key_at = [packet.pos for packet in container.demux() if packet.is_keyframe][1]
    video = [at for at in range(0, len(data), 188) if data[at + 1] & 0x1F == 1]
    at = video[video.index(key_at) + lost_packet]
    Path("in.ts").write_bytes(data[:at] + data[at + 188 :])
    assert "is damaged" in stream("--input", "in.ts", "--output", "out.ts", "--bypass").error


def test_synchronous_klv_stays_so_with_its_descriptors_and_headers(stream):
    table = write_synchronous_klv("in.ts", map(scene, range(8)))
    assert restore(stream, "in.ts", "out.ts") == ""
    assert set(payloads("out.ts", 0x1000)) == {table}
    before, after = (
        [(pes[3], pes[9 + pes[8] :]) for pes in payloads(name, 0x101)]
        for name in ("in.ts", "out.ts")
    )
    assert after == before and len(after) == 8
    assert_copied("in.ts", "out.ts", "d")


@pytest.mark.parametrize("output", ["out.mp4", "out.mkv", "out.ts"])
def test_a_restored_clip_names_the_model(stream, backend, clip, output):
    restore(stream, clip, output, "--raw-output", f"raw{output}", "--max-frames", 1)
    for name in (output, f"raw{output}"):
        found = str(ffprobe(name, "-show_streams", "-show_programs"))
        assert (f"model {backend.manifest.model_id}" in found) == (name == output)


def test_max_frames_cuts_every_track(stream, drone_clip):
    assert restore(stream, drone_clip, "out.mp4", "--max-frames", 5) == ""
    found = header("out.mp4")
    assert [float(s["duration"]) for s in found["streams"][:3]] == pytest.approx(
        [0.5] * 3, abs=0.07
    )
    assert [c["tags"]["title"] for c in found["chapters"]] == ["Take-off"]


def test_sound_that_outlasts_the_pictures_is_kept(stream):
    ffmpeg(*PICTURES, "-f", "lavfi", "-i", "sine=d=15:r=8000", "in.mp4")
    restore(stream, "in.mp4", "out.mp4")
    assert_copied("in.mp4", "out.mp4", "a")


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_the_main_video_is_restored_and_the_other_copied(stream, suffix):
    other = ("-f", "lavfi", "-i", "testsrc=s=32x32:r=10:d=2,format=yuv420p", "-map", 1, "-map", 0)
    ffmpeg(*PICTURES, *other, "-disposition:0", 0, "-disposition:1", "default", f"in{suffix}")
    assert restore(stream, f"in{suffix}", f"out{suffix}") == ""
    assert [s["width"] for s in header(f"out{suffix}")["streams"]] == [96, 32]
    (times, sums), (new_times, new_sums) = (
        packets(f"in{suffix}", "v:0"),
        packets(f"out{suffix}", "v:1"),
    )
    assert (new_times, new_sums) == (pytest.approx(times, abs=1e-3), sums)


@pytest.mark.parametrize(
    ("source", "output", "first"),
    [("in.ts", "out.mp4", "tff"), ("in.mp4", "out.ts", "bff"), ("in.mkv", "out.mkv", "bff")],
)
def test_the_field_order_and_each_fields_colour_are_kept(stream, source, output, first):
    fields = "color=red:s=96x64:r=10:d=0.3,format=yuv444p,geq=lum=128:cb=128:cr='96+64*mod(Y,2)'"
    woven = f"{fields},setfield={first},scale=interl=1,format=yuv420p"
    ffmpeg("-f", "lavfi", "-i", woven, "-flags", "+ildct", "-top", int(first == "tff"), source)
    assert restore(stream, source, output) == ""
    frames = ffprobe(output, "-show_frames")["frames"]
    assert {(f["interlaced_frame"], f["top_field_first"]) for f in frames} == {(1, first == "tff")}
    red = [
        np.frombuffer(ffmpeg("-i", name, "-frames:v", 1, "-f", "rawvideo", "-"), np.uint8)[
            -48 * 32 :
        ]
        for name in (source, output)
    ]
    assert np.ptp(red[0]) > 50
    assert np.abs(red[0].astype(int) - red[1]).mean() < 3


def test_untagged_hd_comes_out_as_a_player_shows_it(stream):
    colour = "color=0x20C040:s=1280x64:d=0.04,format=rgb24,scale=out_color_matrix=bt709"
    ffmpeg("-f", "lavfi", "-i", f"{colour},format=yuv420p,setparams=colorspace=unknown", "in.mp4")
    assert "color_space" not in header("in.mp4")["streams"][0]
    restore(stream, "in.mp4", "out.mp4")
    shown = ffmpeg("-i", "out.mp4", "-pix_fmt", "rgb24", "-f", "rawvideo", "-")
    assert list(shown[:3]) == pytest.approx([0x20, 0xC0, 0x40], abs=4)


@pytest.mark.parametrize(
    ("bits", "lost"), [(10, ""), (12, "12-bit depth (the picture is now 10-bit)")]
)
def test_hdr_keeps_its_tags_and_ten_bits(stream, bits, lost):
    tags = ("-color_trc", "arib-std-b67", "-color_primaries", "bt2020", "-colorspace", "bt2020nc")
    green = "color=0x20C040:s=96x64:d=0.1,format=rgb24,scale=out_color_matrix=bt2020"
    ffmpeg(
        "-f", "lavfi", "-i", green, "-pix_fmt", f"yuv420p{bits}le", "-c:v", "ffv1", *tags, "in.mkv"
    )
    assert restore(stream, "in.mkv", "out.mp4") == lost
    track = header("out.mp4")["streams"][0]
    assert (track["color_transfer"], track["color_space"]) == ("arib-std-b67", "bt2020nc")
    assert track["pix_fmt"] == "yuv420p10le"
    before, after = (read_video(name)[0][0].astype(int) for name in ("in.mkv", "out.mp4"))
    assert np.abs(before - after).max() <= 2


@pytest.mark.parametrize("tier", ["tone", "video"])
def test_ten_bits_are_lifted_before_they_are_rounded(stream, monkeypatch, tier):
    monkeypatch.setattr(controls, "Restorer", Restorer)
    ramp = "color=s=256x64:d=0.12,format=yuv420p10le,geq=lum=100+X/4:cb=512:cr=512"
    ffmpeg("-f", "lavfi", "-i", ramp, "-c:v", "ffv1", "in.mkv")
    lifted, encode = [], PictureTrack.encode

    def note(self, picture, pts):
        lifted.append(picture.yuv(Coding(bits=10)).luma[32].astype(int))
        return encode(self, picture, pts)

    monkeypatch.setattr(PictureTrack, "encode", note)
    forced = ["--factor=low_light=on", f"--factor=noise={'on' if tier == 'video' else 'off'}"]
    assert stream("--input", "in.mkv", "--output", "out.mp4", "--tier", tier, *forced).code == 0
    assert header("out.mp4")["streams"][0]["pix_fmt"] == "yuv420p10le"
    assert lifted[-1].mean() > 150  # from 132
    assert len(set(lifted[-1])) > 48  # of the ramp's 64 levels; in 8 bits it has 17


def test_data_inside_the_video_stream_is_named(stream):
    message = "h264_metadata=sei_user_data=086f3693-b7b3-4f2c-9653-21492feee5b8+altitude"
    ffmpeg(*PICTURES, "-frames:v", 2, "-bsf:v", message, "in.mp4")
    assert restore(stream, "in.mp4", "out.mp4") == "data inside the video stream (SEI)"


@pytest.mark.parametrize("output", ["out.mp4", "out.mkv", "out.ts"])
def test_codec_view_and_bitrate_apply(stream, output):
    noise = np.random.default_rng(0).integers(0, 256, (20, 64, 96, 3), np.uint8)
    write_video(Path("in.mp4"), list(noise), rate=10)
    flags = ("--codec", "h265", "--view", "side-by-side", "--bitrate-kbps", 100)
    restore(stream, "in.mp4", output, *flags)
    found = ffprobe(output, "-show_streams", "-show_packets", "-count_frames")
    track = found["streams"][0]
    assert (track["codec_name"], track["nb_read_frames"]) == ("hevc", "20")
    assert track["width"] >= 2 * 96
    assert sum(int(packet["size"]) for packet in found["packets"]) * 8 / 2 < 140_000


def test_sidecars_follow_the_output_and_replace_nothing_of_the_users(stream, clip):
    for name in ("clip.SRT", "clip.en.srt", "clipM01.XML", "clip.gpx", "clip2.srt", "out.gpx"):
        Path(name).write_text(name)
    run = stream("--input", clip, "--output", "out.mp4")
    assert (run.code, "out.gpx would be lost" in run.error) == (1, True)
    assert {path.name: path.read_text() for path in Path().glob("out*")} == {"out.gpx": "out.gpx"}
    assert restore(stream, clip, "out.mp4", "--overwrite") == ""
    assert {
        path.name: path.read_text() for path in Path().glob("out*") if path.suffix != ".mp4"
    } == {
        "out.SRT": "clip.SRT",
        "out.en.srt": "clip.en.srt",
        "outM01.XML": "clipM01.XML",
        "out.gpx": "clip.gpx",
    }
    assert restore(stream, clip, "clip.mkv") == ""
