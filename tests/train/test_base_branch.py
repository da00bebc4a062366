"""The haze map and the frame filter, and the stages that train them."""

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from damenet.cli.main import main
from damenet.core.photos import find_photos
from damenet.errors import DamenetError
from damenet.mdur.fields import line_kernel
from damenet.train.checkpoint import Checkpoint, load_checkpoint
from damenet.train.data.material import Material
from damenet.train.models.base import apply_tone
from damenet.train.models.edge.spectrum import RADIUS, SPECTRUM_FEATURES, Cepstrum, inside_border
from damenet.train.models.legacy.light import LightEstimator
from damenet.train.models.tokens import Condition
from damenet.train.run import train
from damenet.train.stages.filter import FilterBatches
from damenet.train.stages.tone import OverviewBatches
from damenet.train.start import starting_state
from tests.train.tiny import (
    FULL_BASE,
    SHORT_RUN,
    SMALL_NETWORKS,
    condition,
    picture,
    tiny_config,
    tiny_model,
)

OWN_STAGES = [
    f"{name}={{steps: 2, batch: 2, optimizer: muon, learning_rate: 1e-3, warmup_steps: 0}}"
    for name in ("tone_stage", "filter_stage")
]


@pytest.fixture(scope="module")
def restorer():
    return tiny_model(*FULL_BASE).restorer.requires_grad_(False)


@pytest.fixture
def material(photo_folder):
    return Material(find_photos(photo_folder))


def saved(model, folder):
    Checkpoint(model).save(folder / "start.safetensors")
    return folder / "start.safetensors"


def with_spectrum(*factors, seed=0):
    told = condition(*factors, seed=seed)
    spectrum = picture(1, SPECTRUM_FEATURES, 1, seed).flatten(1)
    return told._replace(spectrum=spectrum)


def detail(restorer, grey, *factors):
    told = with_spectrum(*factors)
    return restorer.filter(grey, told.spectrum, told.mask)


def test_the_curve_is_the_identity_without_a_global_factor(restorer):
    tone = restorer.tone(picture(), condition("rain", "noise"))
    torch.testing.assert_close(apply_tone(picture(), tone), picture())


@pytest.mark.parametrize(("factor", "uneven"), [("haze", True), ("over_exposure", False)])
def test_only_uneven_light_gets_an_uneven_curve(restorer, factor, uneven):
    tone = restorer.tone(picture(), condition(factor))
    assert (tone.std((2, 3)).max() > 1e-5) == uneven


@pytest.mark.parametrize("level", [0.0, 1.0])
def test_a_black_or_white_frame_stays_finite(restorer, level):
    flat = torch.full((1, 3, 32, 32), level)
    assert restorer.tone(flat, condition("haze", "low_light")).isfinite().all()
    assert Cepstrum(32)(flat[None]).isfinite().all()


def test_the_filter_acts_only_on_the_cameras_faults_and_leaves_flat_areas(restorer):
    assert detail(restorer, picture(channels=1), "blur").abs().max() > 1e-3
    assert detail(restorer, picture(channels=1), "rain", "haze").abs().max() == 0
    assert detail(restorer, torch.ones(1, 1, 32, 32), "blur").abs().max() < 1e-5


@given(across=st.integers(-9, 9), down=st.integers(6, 9))
def test_the_cepstrum_dips_at_the_length_and_direction_of_motion(across, down):
    scene = np.random.default_rng(0).random((64, 64 * 12), np.float32)
    blurred = cv2.filter2D(scene, -1, line_kernel(np.hypot(across, down), np.arctan2(down, across)))
    crops = torch.from_numpy(np.stack(np.split(blurred, 12, 1)))[None, :, None]
    lags = Cepstrum(64)(crops.expand(-1, -1, 3, -1, -1))[0, :-1].view(15, 29)
    row, column = divmod(int(lags[4:].argmin()), 29)
    assert np.hypot(row + 4 - down, column - 14 - across) < 2


def test_a_bordered_crop_is_filtered_as_it_would_be_inside_the_frame(restorer):
    grey = picture(80, 80, 1)
    part = detail(restorer, grey[..., 16 : 48 + 2 * RADIUS, 16 : 48 + 2 * RADIUS], "noise")
    torch.testing.assert_close(part, detail(restorer, grey, "noise")[..., 16:48, 16:48])


def test_each_crop_of_a_batch_gets_its_own_scenes_condition(restorer):
    scenes = [with_spectrum("haze", "blur"), with_spectrum("rain", seed=1)]
    crops, thumbnails = ([picture(side, side, seed=i) for i in range(4)] for side in (48, 32))
    both = Condition(*map(torch.cat, zip(*scenes, strict=True)))
    together = restorer(torch.cat(crops), both, torch.cat(thumbnails[:2]), bordered=True).restored
    for index, crop in enumerate(crops):
        alone = restorer(crop, scenes[index // 2], thumbnails[index // 2], bordered=True).restored
        assert alone.shape == inside_border(crop).shape
        torch.testing.assert_close(together[index], alone[0], atol=1e-4, rtol=0)


def only(batches, *task):
    batches.tasks, batches.task_shares = [task], np.ones(1)
    return batches[0]


def test_a_twin_has_the_light_of_its_thumbnail_and_none_of_the_weather(material):
    config = tiny_config("data.wide_share=0")
    dark = only(OverviewBatches(config, material, 3, 0), "low_light")
    assert torch.equal(dark["twin"], dark["thumbnail"][:, 1::3, 1::3])
    assert dark["twin"].float().mean() < 0.6 * dark["clean"].float().mean()
    snowy = only(OverviewBatches(config, material, 3, 0), "snow")
    assert torch.equal(snowy["twin"], snowy["clean"])
    assert (snowy["thumbnail"][:, 1::3, 1::3] > snowy["clean"]).any()


def test_the_filters_twin_keeps_the_weather_and_loses_the_noise(material):
    config = tiny_config("data.wide_share=0")
    rainy = only(FilterBatches(config, material, 3, 0), "rain")
    assert (rainy["grey"] - rainy["twin"]).abs().max() < 1 / 255
    noisy = only(FilterBatches(config, material, 3, 0), "noise")
    assert (noisy["grey"] - noisy["twin"]).std() > 3 / 255


@torch.no_grad()
def test_adding_the_filter_to_a_trained_model_leaves_its_picture_as_it_was(tmp_path):
    old = tiny_model()
    config = tiny_config("restorer.frame_filter=true")
    new = starting_state(config, tmp_path / "run", saved(old, tmp_path)).checkpoint.model.eval()
    frame, factors = picture(64, 64), ("haze", "blur")
    torch.testing.assert_close(
        new.restorer(frame, with_spectrum(*factors), picture()).restored,
        old.restorer(frame, condition(*factors), picture()).restored,
    )


def test_a_config_that_names_neither_part_trains_and_resumes_with_the_checkpoints(
    material, tmp_path
):
    start, run = saved(tiny_model(*FULL_BASE), tmp_path), tmp_path / "run"
    for _ in range(2):
        model = train(tiny_config(), material, material, run, start).model
        assert model.config.restorer == tiny_config(*FULL_BASE).restorer
    before = load_checkpoint(start).model.restorer.filter.response.weight
    assert not torch.equal(model.restorer.filter.response.weight, before)


def test_the_parts_train_alone_and_stage_two_can_hold_them(photo_folder, tmp_path):
    start = saved(tiny_model(), tmp_path)
    weights = []
    for steps in (0, 2):
        run = tmp_path / f"run{steps}"
        settings = [*SMALL_NETWORKS, *SHORT_RUN, *OWN_STAGES, f"stage2.steps={steps}"]
        flags = [f"--input={photo_folder}", f"--output={run}", f"--init={start}"]
        assert (
            main(
                [
                    "train",
                    "--config=edge-full",
                    "--no-verdict",
                    *flags,
                    *(f"--set={s}" for s in settings),
                ]
            )
            == 0
        )
        weights.append(load_checkpoint(run).model.restorer.state_dict())
    assert [record.part for record in load_checkpoint(run).history] == [
        None,
        "tone",
        "filter",
        None,
    ]
    alone, held = weights
    assert alone["tone.overall.weight"].any()
    assert alone["filter.response.weight"].any()
    changed = {name.split(".")[0] for name in held if not torch.equal(held[name], alone[name])}
    assert changed == {"tokens", "backbone"}


def test_without_the_dual_branch_there_is_no_base_to_train(material, tmp_path):
    config = tiny_config(*FULL_BASE, *OWN_STAGES, "ablations=[no_dual_branch]")
    result = train(config, material, material, tmp_path / "run", saved(tiny_model(), tmp_path))
    assert [record.part for record in result.history] == [None, None]


def test_the_parts_need_the_tone_base():
    with pytest.raises(DamenetError, match="base: tone"):
        tiny_config(*FULL_BASE, "restorer.base=layer")


@pytest.mark.parametrize(("off", "parts"), [("haze_map", ["filter"]), ("frame_filter", ["tone"])])
def test_a_part_that_is_switched_off_takes_its_stage_with_it(material, tmp_path, off, parts):
    config = tiny_config(*OWN_STAGES, f"restorer.{off}=false")
    start = saved(tiny_model(*FULL_BASE), tmp_path)
    result = train(config, material, material, tmp_path / "run", start)
    assert [record.part for record in result.history if record.part] == parts


@pytest.mark.parametrize("part", ["tone", "filter"])
def test_a_new_part_that_nothing_would_train_is_refused(material, tmp_path, part):
    config = tiny_config(*FULL_BASE, *OWN_STAGES, "stage2.hold_base=true", f"{part}_stage.steps=0")
    with pytest.raises(DamenetError, match=f"{part} is untrained"):
        train(config, material, material, tmp_path / "run", saved(tiny_model(), tmp_path))
    assert not (tmp_path / "run").exists()


def test_a_caller_that_gives_no_spectrum_gets_the_picture_without_the_filter(restorer):
    frame = picture(64, 64)
    bare, full = (
        [restorer(frame, told(factor), picture()).restored for factor in ("rain", "blur")]
        for told in (condition, with_spectrum)
    )
    assert torch.equal(bare[0], full[0])
    assert not torch.equal(bare[1], full[1])


def test_a_hazy_sky_keeps_its_colour_under_a_curve_that_tints_the_ground():
    estimator = LightEstimator(32)
    with torch.no_grad():
        estimator.overall.bias[5] = -2  # less blue
    frame = 0.3 * picture() + 0.3
    frame[:, :, :16] = 0.8
    corrected = apply_tone(frame, estimator(frame, condition("haze")))
    blue_lost = (corrected[0, 1] - corrected[0, 0]) - (frame[0, 1] - frame[0, 0])
    assert blue_lost[:12].abs().max() < 1e-3
    assert blue_lost[20:].min() > 0.04
