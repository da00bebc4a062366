"""The video restorer, the watcher, and the one recipe that trains every part."""

import av
import numpy as np
import pytest
import torch
from skimage import data

from damenet.configs.training import load_config
from damenet.core import motion
from damenet.core.planes import to_planes
from damenet.errors import DamenetError
from damenet.train.checkpoint import Checkpoint
from damenet.train.data.flights import filmed
from damenet.train.data.material import gather
from damenet.train.models.edge.video import moved
from damenet.train.run import train
from damenet.train.stages.loop import Stage
from damenet.train.stages.video import VideoBatches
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
def test_changes_decide_rain_and_snow_only_when_there_are_some():
    perceiver, crops = video_model().perceiver, picture()[None]
    still = perceiver(crops, picture())
    unmoved, moving = (
        perceiver(crops, picture(), picture(channels=2)[None], torch.tensor([[bit]]))
        for bit in (0.0, 1.0)
    )
    assert torch.equal(unmoved.logits, still.logits)
    assert (moving.logits != still.logits)[0].tolist() == [True] * 2 + [False] * 7
    assert torch.equal(moving.embedding, still.embedding)


def test_a_flights_batch_does_not_depend_on_those_before_it(photo_folder):
    material = gather([photo_folder], None)[0]
    running, resumed = (VideoBatches(video_config(), material, 3, 0) for _ in range(2))
    batches = [running[step] for step in range(14)]
    assert all(torch.equal(value, batches[13][key]) for key, value in resumed[13].items())
    assert [int(batch["fresh"].sum()) for batch in batches[9:]] == [0, 1, 1, 1, 0]


def test_a_users_flight_video_gives_clips_with_their_motion(tmp_path):
    with av.open(str(tmp_path / "flight.mp4"), "w") as container:
        stream = container.add_stream("libx264", 30, {"crf": "12"})
        stream.height, stream.width = 192, 256
        for index in range(20):
            frame = av.VideoFrame.from_ndarray(PHOTO[:192, 3 * index :][:, :256].copy(), "bgr24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    first, *_, last = gather([tmp_path], None)[0].photos
    flight = filmed(first, (64, 64), 4, np.random.default_rng(0))
    assert np.median(flight.flows[2], (0, 1)) == pytest.approx([3, 0], abs=0.4)
    assert filmed(last, (64, 64), 15, np.random.default_rng(0)) is None


def test_the_recipe_trains_every_part_and_resumes_inside_the_video_stage(
    photo_folder, init, tmp_path, monkeypatch
):
    (tmp_path / "real").mkdir()
    for factor in ("haze", "low_light"):
        (tmp_path / "real" / factor).symlink_to(photo_folder)
    material = gather([photo_folder], None, tmp_path / "real")
    config = video_config("save_minutes=0", "data.camera_share=0.9")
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
    [("edge", "power", True), ("edge-full", "haze_map", False), ("shipped", "table", False)],
)
def test_a_profile_names_its_curve_or_takes_the_checkpoints(profile, curve, inherits):
    config = load_config(profile)
    assert (config.restorer.curve, "restorer.curve" in config.inherit) == (curve, inherits)
    assert config.settled(load_config("shipped")).restorer.curve == ("table" if inherits else curve)
