"""The `paper` profile from end to end. CLIP has random weights, loaded as real ones would be."""

import json

import av
import cv2
import open_clip
import pytest
import torch
from safetensors.torch import save_file

from damenet.bundle.manifest import load_manifest
from damenet.cli.main import main
from damenet.configs.training import load_config
from damenet.core.photos import find_photos
from damenet.errors import DamenetError
from damenet.train.data.material import Material
from damenet.train.pretrained import new_model
from damenet.train.run import train
from damenet.train.stages.cached import CachedBatches
from tests.export.graph_tools import assert_tensorrt_10_3_parses

SMALL_CLIP = {
    "embed_dim": 512,
    "vision_cfg": {"image_size": 224, "layers": 1, "width": 64, "patch_size": 32},
    "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 16, "heads": 1, "layers": 1},
}


def clip_folder(tmp_path, name):
    (tmp_path / "small.json").write_text(json.dumps(SMALL_CLIP))
    open_clip.add_model_config(tmp_path / "small.json")
    torch.manual_seed(5)
    clip = open_clip.CLIP(**open_clip.get_model_config(name))
    save_file(clip.state_dict(), tmp_path / "open_clip_model.safetensors")
    return clip, [f"perceiver.clip_model={name}", f"perceiver.clip_weights={tmp_path}"]


def test_clip_weights_load_from_a_folder(tmp_path):
    clip, settings = clip_folder(tmp_path, "small")
    model = new_model(load_config("paper", settings))
    assert torch.equal(model.perceiver.encoder.visual.proj, clip.visual.proj)
    prompt = clip.encode_text(open_clip.tokenize(["This image is clean."]))[0]
    torch.testing.assert_close(model.prompts[0], prompt)


@pytest.mark.parametrize("weights", ["openai", "hf-hub:some/model", "no/such/folder"])
def test_missing_clip_weights_are_an_error_and_never_random(weights, monkeypatch):
    def offline(repository, name):
        raise OSError(f"cannot reach {repository}")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(DamenetError, match=f"cannot load CLIP weights '{weights}'"):
        new_model(load_config("paper", [f"perceiver.clip_weights={weights}"]))


@pytest.mark.parametrize("weights", ["openai", "hf-hub:timm/vit_base_patch32_clip_224.openai", ""])
def test_weights_that_were_trained_with_another_activation_are_refused(weights, tmp_path):
    (tmp_path / "open_clip_config.json").write_text('{"model_cfg": {"quick_gelu": true}}')
    settings = ["perceiver.clip_model=ViT-B-32", f"perceiver.clip_weights={weights or tmp_path}"]
    with pytest.raises(DamenetError, match="clip_model=ViT-B-32-quickgelu"):
        new_model(load_config("paper", settings))


@pytest.mark.parametrize(("version", "sees_whole"), [(2, False), (3, True)])
def test_clip_judges_the_whole_frame_but_under_a_stored_config(tmp_path, version, sees_whole):
    (tmp_path / "run.yaml").write_text(f"version: {version}\nextends: paper\n")
    config = load_config(tmp_path / "run.yaml", clip_folder(tmp_path, "small")[1])
    perceiver, crops = new_model(config).perceiver, torch.rand(1, 1, 3, 224, 224)
    dark, light = (perceiver(crops, torch.full((1, 3, 224, 224), x)).logits for x in (0.1, 0.9))
    assert torch.equal(dark, light) != sees_whole


def test_a_frozen_clip_encodes_each_scene_once_and_stays_as_it_was(photo_folder, tmp_path):
    clip, settings = clip_folder(tmp_path, "small")
    settings += ["data={workers: 0, frame_hw: [256, 256]}"]
    settings += ["stage1={steps: 30, cached_steps: 2, batch: 1, warmup_steps: 0}"]
    material, config = Material(find_photos(photo_folder)), load_config("paper-frozen", settings)
    model = train(config, material, material, tmp_path / "run").model
    assert torch.equal(model.perceiver.encoder.visual.proj, clip.visual.proj)
    assert model.perceiver.encoder.fuse.change.weight.any()
    batches = CachedBatches(config, material, 1, 0)
    assert ["crops" in batches[step] for step in range(3)] == [True, True, False]


@pytest.mark.slow
def test_it_trains_exports_builds_and_restores_a_clip(photo_folder, tmp_path):
    pytest.importorskip("tensorrt_rtx")
    _, settings = clip_folder(tmp_path, "ViT-B-32-quickgelu")
    settings += ["data={workers: 0, frame_hw: [224, 224]}", "stage1={steps: 2, batch: 1, views: 3}"]
    settings += ["stage2={steps: 2, batch: 1, crop_size: 64}"]
    run, bundle = tmp_path / "run", tmp_path / "bundle"
    assert (
        main(
            [
                "train",
                "--config=paper",
                f"--input={photo_folder}",
                f"--output={run}",
                *(f"--set={s}" for s in settings),
            ]
        )
        == 0
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("damenet.evaluation.parity._FRAME_HW", (64, 96))
        assert main(["export", f"--checkpoint={run}", f"--output={bundle}", "--size=96x64"]) == 0
    manifest = load_manifest(bundle)
    assert (manifest.size.fixed_hw, len(manifest.engines)) == ((64, 96), 3)
    assert_tensorrt_10_3_parses(bundle)

    # An untrained perceiver may call the clip clean, which would skip the restorer.
    manifest.model_copy(update={"thresholds": dict.fromkeys(manifest.factors, 1e-3)}).save(bundle)
    writer = cv2.VideoWriter(
        str(tmp_path / "in.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 10, (120, 80)
    )
    for shift in range(3):
        writer.write(cv2.imread(str(photo_folder / "coffee.png"))[shift : shift + 80, :120].copy())
    writer.release()
    files = [
        f"--input={tmp_path / 'in.avi'}",
        f"--output={tmp_path / 'out.mp4'}",
        f"--telemetry={tmp_path / 'out.jsonl'}",
    ]
    assert main(["stream", f"--model={bundle}", *files]) == 0
    assert [
        json.loads(line)["mode"] for line in (tmp_path / "out.jsonl").read_text().splitlines()
    ] == ["restored"] * 3
    with av.open(str(tmp_path / "out.mp4")) as video:
        assert [(frame.width, frame.height) for frame in video.decode(video=0)] == [(120, 80)] * 3
