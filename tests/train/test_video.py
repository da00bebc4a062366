"""The video restorer, the watcher, and the one recipe that trains every part."""

import os
from collections import Counter

import numpy as np
import pytest
import torch
from skimage import data

from damenet.configs.training import load_config
from damenet.core import motion
from damenet.core.factors import FACTORS
from damenet.core.planes import to_planes
from damenet.errors import DamenetError
from damenet.mdur.clips import benchmark_clip
from damenet.train.checkpoint import Checkpoint
from damenet.train.data.material import gather
from damenet.train.models.edge.motion import follow, moved
from damenet.train.models.edge.watcher import GRAIN_FLOOR, Gauge
from damenet.train.run import train
from damenet.train.stages.loop import Stage
from damenet.train.stages.perceiver import PerceiverObjective
from damenet.train.stages.video import VideoBatches, VideoObjective
from damenet.train.start import starting_state
from damenet.train.state import RunState
from tests.train.tiny import FULL_BASE, condition, picture, tiny_model, video_config, video_model

PHOTO = np.ascontiguousarray(data.chelsea()[:288, :448, ::-1])


@pytest.fixture
def init(tmp_path):
    Checkpoint(video_model()).save(tmp_path / "init.safetensors")
    return tmp_path / "init.safetensors"


def test_history_is_moved_in_pytorch_as_in_opencv():
    planes = to_planes(PHOTO)
    flow = np.stack(np.meshgrid(np.linspace(-5, 3, 112), np.linspace(2, 6, 72)), 2, dtype="f4")
    x = torch.tensor(planes)[None].float()
    pairs = zip(
        moved(x, x, torch.tensor(flow)[None]), motion.moved(planes, planes, flow), strict=True
    )
    for exact, quick in pairs:
        assert np.abs(exact[0].numpy() - quick).mean() < 0.35


@pytest.mark.parametrize("task", [("snow",), ("low_light", "noise")])
def test_motion_is_found_in_pytorch_as_in_opencv(task):
    frames = benchmark_clip([PHOTO[:256, 9:393], PHOTO[5:261, :384]], task, "a")
    earlier, now = map(to_planes, frames)
    exact = follow(*(torch.tensor(x)[None].float() for x in (now, earlier)))[0].numpy()
    assert np.abs(exact - motion.follow(now, earlier)).mean() < 0.05


@torch.no_grad()
def test_only_the_experts_in_the_mask_work():
    video = video_model().video
    inputs = picture(channels=6), picture(channels=6, seed=1), picture(channels=4, seed=2)
    masks, level = [condition(factor).mask for factor in ("rain", "snow")], torch.tensor([[0.4]])
    before = [video(*inputs, mask, level) for mask in masks]
    video.experts.expand[0].bias[2:4] += 5  # snow's
    assert torch.equal(video(*inputs, masks[0], level), before[0])
    assert not torch.allclose(video(*inputs, masks[1], level), before[1])


@torch.no_grad()
def test_changes_decide_rain_snow_and_grain_only_when_there_are_some():
    perceiver, crops = video_model().perceiver, picture()[None]
    still = perceiver(crops, picture())
    unmoved, moving = (
        perceiver(crops, picture(), picture(channels=2)[None], torch.tensor([[bit]]))
        for bit in (0.0, 1.0)
    )
    assert torch.equal(unmoved.logits, still.logits)
    changed = ~moving.logits.isclose(still.logits)[0]
    assert changed.nonzero().flatten().tolist() == [0, 1, FACTORS.index("noise")]
    assert unmoved.grain == 0 < moving.grain
    assert torch.equal(moving.embedding, still.embedding)


@pytest.mark.parametrize(
    ("grains", "level", "is_named"),
    [
        ([0.2] * 4, 0.5, True),
        ([0.8, 0, 0, 0], 0.5, False),  # twigs flicker in one place, and grain in all
        ([0.07] * 4, 0.5, False),
        ([0.07] * 4, 0.05, True),  # a night is lifted, and its grain too
    ],
)
def test_grain_is_named_if_it_is_everywhere_and_will_show(grains, level, is_named):
    gauge = Gauge()
    gauge.forward = lambda _: (torch.tensor([grains]) + GRAIN_FLOOR).log()
    _, logit = gauge.of_frame(torch.zeros(1, 4, 2, 8, 8), torch.full((1, 3, 8, 8), level))
    assert (logit > 0) == is_named


@torch.no_grad()
@pytest.mark.parametrize(("factor", "matters"), [("noise", False), ("snow", True)])
def test_how_bright_a_flash_was_matters_only_in_falling_weather(factor, matters):
    video, dark = video_model().video, 0.1 * picture(channels=6)
    told = condition(factor).mask, torch.tensor([[0.05]]), torch.tensor([[0.2]])
    dim, bright = (video(dark, x, x[:, :4], *told) for x in (dark + 0.3, dark + 0.9))
    assert torch.equal(dim, bright) != matters


def test_flights_are_split_among_workers_and_are_the_same_after_a_resume(
    photo_folder, tmp_path, monkeypatch
):
    material, clip = gather([photo_folder], None)[0], VideoBatches._clip

    def noted(batches, position, rng):
        (tmp_path / f"{os.getpid()}-{position}").touch()
        return clip(batches, position, rng)

    monkeypatch.setattr(VideoBatches, "_clip", noted)
    batches = list(VideoBatches(video_config(), material, 3, 0).loaded(range(14), 2))
    workers, flights = zip(*(path.name.split("-") for path in tmp_path.iterdir()), strict=True)
    assert list(Counter(workers).values()) == [3, 3] and len(set(flights)) == 6
    assert [int(batch["fresh"].sum()) for batch in batches[9:]] == [0, 1, 1, 1, 0]
    resumed = next(VideoBatches(video_config(), material, 3, 0).loaded(range(11, 14), 2))
    assert all(torch.equal(value, batches[11][key]) for key, value in resumed.items())


def test_the_recipe_trains_every_part_and_resumes_inside_the_video_stage(
    photo_folder, init, tmp_path, monkeypatch
):
    (tmp_path / "real").mkdir()
    for factor in ("haze", "low_light"):
        (tmp_path / "real" / factor).symlink_to(photo_folder)
    material = gather([photo_folder], None, tmp_path / "real")
    config = video_config("save_minutes=0", "data.camera_share=0.9", "anchor=1")
    whole = train(config, *material, tmp_path / "whole", init)
    assert [record.part for record in whole.history] == [
        None,
        "watcher",
        "tone",
        "filter",
        "video",
        None,
    ]
    assert whole.history[0].unpaired == 8

    step = Stage._step

    def failing(stage, *arguments):
        if stage.working.part == "video" and stage.state.step == 1:
            raise KeyboardInterrupt
        return step(stage, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Stage, "_step", failing)
        train(config, *material, tmp_path / "broken", init)
    assert RunState.load(tmp_path / "broken").stage == "video_stage"
    resumed = train(config, *material, tmp_path / "broken").model.state_dict()
    assert all(
        torch.equal(resumed[name], value) for name, value in whole.model.state_dict().items()
    )


@pytest.mark.parametrize(
    ("kind", "part"), [(PerceiverObjective, "perceiver"), (VideoObjective, "video")]
)
def test_an_anchor_costs_nothing_at_first_and_then_pulls_back(photo_folder, kind, part):
    material, losses = gather([photo_folder], None)[0], []
    batch = next(kind.batches(video_config(), material, 2, 0).loaded(range(1)))
    for anchor in (0, 1):
        objective = kind(video_model(f"anchor={anchor}")).eval()
        losses.append(objective(batch).loss.item())
        with torch.no_grad():
            for weight in getattr(objective, part).parameters():
                weight += 0.02
        losses.append(objective(batch).loss.item())
    free, free_moved, held, held_moved = losses
    assert held == pytest.approx(free) and held_moved > free_moved + 0.01


def test_an_unpaired_folder_must_name_its_factors(photo_folder):
    with pytest.raises(DamenetError, match="must hold a folder named haze or low_light"):
        gather([photo_folder], None, photo_folder)


def test_the_table_curve_starts_from_what_a_haze_map_has_learnt(tmp_path):
    old = tiny_model(*FULL_BASE)
    Checkpoint(old).save(tmp_path / "old.safetensors")
    new = starting_state(video_config(), tmp_path / "run", tmp_path / "old.safetensors")
    assert torch.equal(
        new.checkpoint.model.restorer.tone.maps.weight, old.restorer.tone.maps.weight
    )


@pytest.mark.parametrize(
    ("profile", "curve", "inherits"),
    [("edge", "power", True), ("edge-full", "haze_map", False), ("shipped", "local", False)],
)
def test_a_profile_names_its_curve_or_takes_the_checkpoints(profile, curve, inherits):
    config = load_config(profile)
    assert (config.restorer.curve, "restorer.curve" in config.inherit) == (curve, inherits)
    assert config.settled(load_config("shipped")).restorer.curve == ("local" if inherits else curve)


@pytest.mark.parametrize(("version", "attention"), [(2, True), (3, False)])
def test_a_stored_config_keeps_the_video_restorer_that_it_described(tmp_path, version, attention):
    (tmp_path / "run.yaml").write_text(f"version: {version}\nextends: shipped\n")
    assert load_config(tmp_path / "run.yaml").settled().video.attention == attention
