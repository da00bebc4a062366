"""A user's own video: how it is sorted, and what it teaches with no clean twin."""

from pathlib import Path

import numpy as np
import pytest

from damenet.cli.main import main
from damenet.core.factors import FACTORS
from damenet.mdur.clips import benchmark_clip
from damenet.mdur.metrics import psnr
from damenet.train.data.aligned import GrainBatches
from damenet.train.data.flights import filmed
from damenet.train.data.material import gather
from damenet.train.data.shots import Reel, Shot, stacked
from damenet.train.stages.watcher import WatcherBatches
from tests.train.footage import banded, flight, grainy, saved
from tests.train.tiny import video_config


def reel(frames, *task):
    return Reel(Shot(Path(), 0, task), frames)


def test_video_is_sorted_by_its_weather_and_the_end_of_each_kind_is_held_out(tmp_path, caplog):
    black = [np.zeros((128, 160, 3), np.uint8)] * 16
    saved(tmp_path / "a.mp4", [*flight(48), *black, *grainy(flight(32))])
    with caplog.at_level("INFO", "damenet"):
        material, held_out = gather([tmp_path], None)
    assert "(160x128): 3 good, 2 noise, 1 left out as black or blank" in caplog.text
    assert [(s.start, s.task) for s in held_out.shots] == [(32, ()), (80, ("noise",))]
    assert [photo.video_index for photo in material.photos] == [0, 8, 16, 24, None]
    assert material.speckled_shots[0].grain == pytest.approx(10, rel=0.25)


@pytest.mark.parametrize(
    ("folder", "scores", "task"),
    [
        ("day", {"rain": 0.9, "snow": 0.85, "haze": 0.6, "blur": 1, "noise": 1}, ("rain",)),
        ("day", {"low_light": 0.9}, ("low_light",)),
        ("snow", {}, ("snow",)),
        ("clean", {"haze": 1.0}, ()),
    ],
)
def test_a_sure_perceiver_or_the_folder_names_the_weather(tmp_path, folder, scores, task):
    saved(tmp_path / folder / "a.mp4", flight())
    material, _ = gather([tmp_path], None, None, lambda *frames: scores)
    assert [shot.task for shot in material.shots] == [task]
    assert ("low_light" in material.unpaired) == ("low_light" in task) == (not material.photos)


def cut_short(path):
    data = saved(path.with_suffix(".mkv"), grainy(flight(48))).read_bytes()
    path.with_suffix(".mkv").write_bytes(data[: len(data) // 2])


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda path: saved(path, flight(10)), "a.mp4 is too short"),
        (lambda path: saved(path, flight(20)), "too little footage"),
        (lambda path: saved(path, [np.zeros((64, 64, 3), "u1")] * 32), "2 left out as black"),
        (lambda path: path.write_text("no video"), "a.mp4 is not a readable video"),
        (cut_short, "a.mkv is damaged or cut short"),
    ],
    ids=["short", "one shot", "black", "unreadable", "cut short"],
)
def test_footage_that_cannot_be_used_is_refused_before_the_run(tmp_path, capsys, make, words):
    make(tmp_path / "a.mp4")
    assert main(["train", "--init=shipped", f"--input={tmp_path}", f"--output={tmp_path}/run"]) == 1
    assert words in capsys.readouterr().err.splitlines()[-1]
    assert not (tmp_path / "run").exists()


def test_mixed_sizes_are_used_and_a_damaged_file_among_them_is_named(tmp_path, caplog):
    parts = [saved(tmp_path / f"{n}.ts", flight(24, (n, 160))) for n in (96, 128)]
    (tmp_path / "in").mkdir()
    (tmp_path / "in/joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    cut_short(tmp_path / "in/b.mp4")
    material, held_out = gather([tmp_path / "in"], None)
    assert "(160x96, 160x128): 2 good, 1 left out as changing size" in caplog.text
    assert "b.mkv is damaged" in caplog.text
    shapes = [{frame.shape for frame in each.shots[0].read()} for each in (material, held_out)]
    assert shapes == [{(96, 160, 3)}, {(128, 160, 3)}]


def test_a_twin_is_nearer_the_scene_and_shares_no_grain_with_a_frame_that_was_seen():
    clean = flight(16)
    frames = grainy(clean)
    twin, trusted = reel(frames, "noise").twins[5]
    inside = trusted.astype(bool)
    error, grain = (x[inside].astype(float) - clean[5][inside] for x in (twin, frames[5]))
    earlier = frames[4][:, 3:].astype(float) - clean[4][:, 3:]
    assert trusted.mean() > 0.85 and not trusted[:, :8].any()
    assert error.std() < 0.75 * grain.std()
    for seen in grain, np.pad(earlier, ((0, 0), (0, 3), (0, 0)))[inside]:
        assert abs(np.corrcoef(error.ravel(), seen.ravel())[0, 1]) < 0.1


def test_bands_of_interference_over_plain_ground_are_measured_as_grain(tmp_path):
    saved(tmp_path / "a.mp4", banded([frame // 2 + 60 for frame in flight(48)]))
    material, held_out = gather([tmp_path], None)
    assert [shot.task for shot in (*material.shots, *held_out.shots)] == [("noise",)] * 3


@pytest.mark.parametrize("task", ["noise", "snow"])
def test_a_walker_is_left_out_of_the_twin_and_the_flakes_are_not(task):
    clean = flight(16)
    for index, frame in enumerate(clean):
        frame[40 + 2 * index :][:8, 120 - 3 * index :][:, :4] = 250
    frames = list(benchmark_clip(clean, (task,), "a")) if task == "snow" else grainy(clean, 6)
    twin, trusted = reel(frames, task).twins[5]
    assert not trusted[50:54, 105:109].any()
    before, after = (np.abs(x.astype(float) - clean[5])[trusted > 0] for x in (frames[5], twin))
    assert (after**2).mean() < 0.6 * (before**2).mean()
    assert (before**2).mean() > 0.5 * ((frames[5].astype(float) - clean[5]) ** 2).mean()


def test_a_stacked_still_is_nearly_clean():
    assert psnr(stacked(grainy(flight(7))), stacked(flight(7))) > 38


def test_a_window_follows_the_ground_and_its_small_things_keep_to_it():
    footage, seen = reel(flight(16, (128, 320), 5)), 0
    for seed in range(6):
        frames, flows, decoys = filmed(footage, (64, 64), 4, np.random.default_rng(seed)).flight
        across = round(float(np.median(flows[2][..., 0])))
        assert across in (5, -3)
        moved, bare = (
            np.roll(frames[1], -across, 1),
            np.roll(decoys[1], -across, 1) + decoys[2] == 0,
        )
        assert np.abs(frames[2] - moved)[:, 8:-8][bare[:, 8:-8]].max() < 1e-6
        seen += decoys[2].any()
    assert seen


def test_real_grain_reaches_the_perceiver_and_real_rain_the_watcher(tmp_path, photo_folder):
    saved(tmp_path / "a.mp4", grainy(flight()))
    material, config = gather([tmp_path, photo_folder], None)[0], video_config()
    batch = GrainBatches(config, material, 6, 0)[0]
    real = batch["strengths"][:, 0, 0].isnan()
    assert real.any() and batch["label"][real, 0, FACTORS.index("noise")].all()
    saved(
        tmp_path / "rain/b.mp4",
        [np.tile(np.uint8([[[9] * 3], [[9] * 3], [[199] * 3]]), (44, 160, 1))] * 32,
    )
    material = gather([tmp_path / "rain", photo_folder], None)[0]
    batch = WatcherBatches(config, material, 12, 0)[0]
    striped = batch["changes"][:, 1, 0, :, :, 0].float().diff(dim=1).abs().mean((1, 2)) > 115
    assert striped.any() and batch["label"][striped, 1, 0].all()
