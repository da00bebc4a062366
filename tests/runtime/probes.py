"""Make clips as cameras do, and look at clips with programs that are not ours."""

import json
import subprocess
from fractions import Fraction
from functools import cache
from pathlib import Path

import av
import numpy as np

from tests.runtime.rig import EXACT, numbered_frame

KLV_KEY = bytes.fromhex("060e2b34020b01010e01030101000000")
POSITIONS = "".join(
    f"{n + 1}\n00:00:0{n},000 --> 00:00:0{n + 1},000\nGPS(20.000{n}, 10.0000)\n\n" for n in range(2)
)


def ffprobe(path, *flags):
    command = ["ffprobe", "-v", "error", "-of", "json", *flags, path]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def header(path):
    return _probed(Path(path).read_bytes(), path)


@cache  # by content, since starting ffprobe takes longer than restoring these clips
def _probed(_, path):
    parts = ("-show_streams", "-show_format", "-show_chapters", "-show_packets")
    return ffprobe(path, *parts, "-show_data_hash", "crc32")


def packets(path, selector):
    """The times of a track's packets, counted from the first picture, and their checksums."""
    kind, _, number = selector.partition(":")
    found = header(path)
    tracks = {k: [s for s in found["streams"] if s["codec_type"][0] == k] for k in ("v", kind)}
    start_s, index = float(tracks["v"][0]["start_time"]), tracks[kind][int(number or 0)]["index"]
    own = [packet for packet in found["packets"] if packet["stream_index"] == index]
    return [float(p["pts_time"]) - start_s for p in own], [p["data_hash"] for p in own]


def exiftool(path):
    command = ["exiftool", "-json", "-n", path]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)[0]


def write_flight(path, count=20, start_s=2.0, first=0, rate=10, sound_lead_s=0.0):
    """MPEG-TS with sound, and for each frame a KLV packet that holds its number."""
    with av.open(str(path), "w", "mpegts") as container:
        video = container.add_stream("libx264", rate, {"preset": "ultrafast", "bf": "0"})
        video.width, video.height = 96, 64
        sound = container.add_stream("mp2", 48000, layout="mono", bit_rate=32000)
        data = container.add_data_stream("klv")
        data.time_base = Fraction(1, 90000)
        samples = round((start_s - sound_lead_s) * 48000)
        noise = np.random.default_rng(first)
        for n in range(count):
            time_s = start_s + n / rate
            frame = av.VideoFrame.from_ndarray(numbered_frame(first + n), "bgr24")
            frame = frame.reformat(format="yuv420p", interpolation=EXACT)
            frame.pts = round(time_s * rate)
            container.mux(video.encode(frame))
            packet = av.Packet(KLV_KEY + b"\x04" + (first + n).to_bytes(4, "big"))
            packet.stream, packet.time_base = data, Fraction(1, 90000)
            packet.pts = packet.dts = round(time_s * 90000)
            container.mux(packet)
            while samples + 1152 <= (time_s + 1 / rate) * 48000:
                values = noise.integers(-999, 999, (1, 1152), np.int16)
                piece = av.AudioFrame.from_ndarray(values, "s16", "mono")
                piece.sample_rate, piece.pts = 48000, samples
                container.mux(sound.encode(piece))
                samples += 1152
        container.mux(video.encode(None))
    return path


def restamp(path, kind, change):
    """Set the PTS of each packet of one kind in MPEG-TS to `change(its number, its seconds)`."""
    with av.open(str(path)) as container:
        pid = getattr(container.streams, kind)[0].id
    data, number = bytearray(path.read_bytes()), 0
    for at in range(0, len(data), 188):
        if int.from_bytes(data[at + 1 : at + 3], "big") != 0x4000 | pid:
            continue
        pes = at + 4 + (data[at + 4] + 1 if data[at + 3] & 0x20 else 0)
        old = int.from_bytes(data[pes + 9 : pes + 14], "big")
        ticks = (old >> 33 & 7) << 30 | (old >> 17 & 0x7FFF) << 15 | old >> 1 & 0x7FFF
        ticks = round(change(number, ticks / 90000) * 90000)
        new = (ticks >> 30) << 33 | (ticks >> 15 & 0x7FFF) << 17 | (ticks & 0x7FFF) << 1
        data[pes + 9 : pes + 14] = (new | old & 0xF100010001).to_bytes(5, "big")
        number += 1
    path.write_bytes(data)


def crc(data):
    value = 0xFFFFFFFF
    for bit in np.unpackbits(np.frombuffer(data, np.uint8)).tolist():
        value = (value << 1 & 0xFFFFFFFF) ^ (0x04C11DB7 * (value >> 31 ^ bit))
    return value.to_bytes(4, "big")


def payloads(path, pid):
    """Of each packet in which something starts."""
    data = Path(path).read_bytes()
    starts = (data[at : at + 188] for at in range(0, len(data), 188))
    starts = (each for each in starts if int.from_bytes(each[1:3], "big") == 0x4000 | pid)
    return [each[5 + each[4] :] if each[3] & 0x20 else each[4:] for each in starts]


def write_synchronous_klv(path, frames):
    """MPEG-TS of 128x96 frames, with a track of type 0x15. Returns its program table."""
    with av.open(str(path), "w") as container:
        video = container.add_stream("libx264", 10, {"tune": "zerolatency"}, width=128, height=96)
        data = container.add_data_stream("klv")
        for n, picture in enumerate(frames):
            container.mux(video.encode(av.VideoFrame.from_ndarray(picture, "bgr24")))
            cell = KLV_KEY + bytes([0x81, 1, n])
            packet = av.Packet((bytes([7, n, 0xDF, 0, len(cell)]) + cell) * (1 + n % 2))
            packet.stream, packet.time_base, packet.pts = data, Fraction(1, 10), n
            container.mux(packet)
        container.mux(video.encode(None))
    entry = bytes.fromhex("15e101f016 26090100ff4b4c5641070f 2709c00000c00000c00000")
    old = payloads(path, 0x1000)[0]
    body = old[4 : old.index(b"\x06\xe1\x01")] + entry
    table = bytes([2, 0xB0, len(body) + 4]) + body
    table = (b"\0" + table + crc(table)).ljust(184, b"\xff")
    made = Path(path).read_bytes().replace(old, table)
    Path(path).write_bytes(made.replace(b"\0\0\1\xbd", b"\0\0\1\xfc"))
    return table
