import itertools
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from damenet.core.picture import Picture
from damenet.runtime.live.inputs.decoding import Decoder
from damenet.runtime.live.inputs.network import Arrival, CameraClock
from damenet.runtime.live.outputs.h264 import X264, X265
from damenet.runtime.live.transport.assembly import Assembler, Piece
from damenet.runtime.live.transport.bitstream import (
    TICKS_PER_S,
    Packet,
    ParameterSets,
    is_key,
    units,
)
from tests.runtime.rig import frame_number, numbered_frame

FULL = 1000


def pieces_of(sizes, key, cut=lambda size: FULL):
    """An H.264 picture with slices of these sizes, as FFmpeg hands on its RTP packets."""
    for number, size in enumerate(sizes):
        body = bytes([0x65 if key else 0x41, 0x40 if number else 0x9A]) + b"x" * size
        parts = [body[at : at + cut(size)] for at in range(0, len(body), cut(size))]
        yield from [b"\0\0\0\1" + parts[0], *parts[1:]]


def assemble(pictures, **how):
    """What was sent, what was decoded and recorded, and which came before the next picture."""
    assembler, sent, joined, early = Assembler("h264"), [], [], []
    for number, sizes in enumerate(pictures):
        pieces = list(pieces_of(sizes, number % 10 == 0, **how))
        sent.append(b"".join(pieces))
        joined += [j for data in pieces for j in assembler.add(Piece(data, number * 3000, 0))]
        early.append(bool(joined) and joined[-1].picture.pts == number * 3000)
    joined += assembler.finish()
    decoded = [each.picture.data for each in joined if each.to_decode]
    return sent, decoded, [each.picture.data for each in joined if each.to_record], early


@pytest.mark.parametrize("slices", [1, 4])
def test_a_steady_camera_s_pictures_do_not_wait_for_the_next(slices):
    sizes = np.random.default_rng(0).integers(20, 9000, (200, slices))
    sent, decoded, recorded, early = assemble(sizes)
    assert sent == decoded == recorded
    assert np.mean(early[20:]) > 0.95


def test_a_camera_that_cuts_its_pictures_in_other_ways_is_not_guessed_at():
    rng = np.random.default_rng(0)
    by_size = [[900] * rng.integers(1, 6) for _ in range(300)]
    sent, decoded, *_ = assemble(by_size)
    assert sent == decoded
    even = rng.integers(20, 9000, (300, 1))
    sent, decoded, *_ = assemble(even, cut=lambda size: size // (size // FULL + 1) + 2)
    assert sum(a != b for a, b in zip(sent, decoded, strict=True)) <= 1


@settings(max_examples=30)
@given(st.lists(st.lists(st.integers(3, 3500), min_size=1, max_size=3), max_size=10))
def test_a_wrong_guess_never_reaches_the_recording(surprises):
    sent, decoded, recorded, _ = assemble([[2500]] * 25 + surprises)
    assert recorded == sent
    assert sum(a != b for a, b in zip(sent, decoded, strict=True)) <= 1


def encoded(kind, count):
    with closing(kind((64, 96), 30, True, 500)) as encoder:
        return [encoder.encode(numbered_frame(n), n * TICKS_PER_S // 10) for n in range(count)]


@pytest.mark.parametrize(("kind", "codec"), [(X264, "h264"), (X265, "hevc")])
def test_a_key_gets_the_parameter_sets_that_came_only_once(kind, codec):
    pictures = encoded(kind, 12)
    assert [n for n, (data, _) in enumerate(pictures) if is_key(codec, data)] == [0, 10]
    key = pictures[10][0]
    start = next(unit.offset for unit in units(codec, key) if unit.is_slice)
    sets = ParameterSets(codec, key[:start])
    assert sets.complete(key) == key
    assert sets.complete(pictures[11][0]) == pictures[11][0]
    decoder = Decoder()
    picture = Packet(sets.complete(key[start:]), True, 0, 0, 1, codec, (96, 64))
    decoder.arrivals.put(Arrival(picture, 0, True, True))
    decoder.arrivals.close()
    assert [frame_number(Picture.from_av(each.frame).bgr) for each in decoder] == [10]


def test_a_decoder_that_is_far_behind_jumps_to_the_newest_key():
    decoder = Decoder()
    for number, (data, key) in enumerate(encoded(X264, 25)):
        picture = Packet(data, key, number, number, 1, "h264", (96, 64))
        decoder.arrivals.put(Arrival(picture, number / 10, True, True))
    decoder.arrivals.close()
    shown = [(frame_number(Picture.from_av(each.frame).bgr), each.skipped) for each in decoder]
    assert (shown[0], shown[-1][0]) == ((20, 20), 24)
    assert sum(1 + skipped for _, skipped in shown) == 25


@pytest.mark.parametrize(
    ("pts", "arrived_s", "steps"),
    [
        ([0, 3000, 6000], [5, 8, 8], [3000, 3000]),  # a stall, and then a burst
        ([0, 9000, 3000], [5, 5.03, 5.06], [9000, -6000]),  # B-frames
        ([900_000, 0, 3000], [5, 7, 7.1], [180_000, 3000]),  # the camera restarts
        ([0, 10**9, 10**9], [5, 5.1, 5.2], [9000, 9000]),  # a jump, and a clock that stands
        ([None, None, None], [5, 5.1, 5.1], [9000, 90]),
    ],
)
def test_the_camera_s_clock_is_followed_where_it_can_be_true(pts, arrived_s, steps):
    clock, ticks = CameraClock(), []
    for each in zip(pts, arrived_s, strict=True):
        clock.advance(*each)
        ticks.append(clock.ticks)
    assert [after - before for before, after in itertools.pairwise(ticks)] == steps
