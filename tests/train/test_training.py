import json
import shutil
from types import SimpleNamespace

import cv2
import filelock
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from damenet.cli.main import main
from damenet.core.photos import Photo, find_photos
from damenet.errors import DamenetError
from damenet.train.checkpoint import Checkpoint, load_checkpoint
from damenet.train.data.aligned import PerceiverBatches
from damenet.train.data.batches import PhotoPool, Turns
from damenet.train.data.material import Material, gather
from damenet.train.monitor import Monitor, validation_batches
from damenet.train.pretrained import new_model
from damenet.train.run import train
from damenet.train.stages.loop import Stage
from damenet.train.state import RunState
from tests.train.tiny import SHORT_RUN, SMALL_NETWORKS, tiny_config, tiny_model


@pytest.fixture
def start(tmp_path):
    path = tmp_path / "start.safetensors"
    Checkpoint(tiny_model()).save(path)
    return path


@pytest.fixture
def material(photo_folder):
    return Material(find_photos(photo_folder))


def arguments(source, run, start, *overrides):
    settings = [f"--set={value}" for value in (*SMALL_NETWORKS, *SHORT_RUN, *overrides)]
    return [
        "train",
        "--config=edge",
        "--no-verdict",
        f"--input={source}",
        f"--output={run}",
        f"--init={start}",
        *settings,
    ]


def same_weights(first, second):
    return all(
        torch.equal(value, second.state_dict()[name]) for name, value in first.state_dict().items()
    )


def test_both_stages_train_and_leave_curves_and_pictures(photo_folder, start, tmp_path):
    assert main(arguments(photo_folder, tmp_path / "run", start, "data.workers=1")) == 0
    trained, initial = load_checkpoint(tmp_path / "run"), load_checkpoint(start).model
    assert [(r.network, r.steps, r.photos) for r in trained.history] == [
        ("perceiver", 2, 4),
        ("restorer", 3, 4),
    ]
    assert not same_weights(trained.model.perceiver, initial.perceiver)
    assert not same_weights(trained.model.restorer, initial.restorer)
    tags = EventAccumulator(str(tmp_path / "run/tensorboard/restorer")).Reload().Tags()
    assert "validation/gain_db" in tags["scalars"]
    assert tags["images"] == ["degraded, restored, clean"]


def test_pairs_teach_the_restorer_and_leave_the_perceiver_frozen(photo_folder, start, tmp_path):
    shutil.copytree(photo_folder, tmp_path / "pairs/target")
    (tmp_path / "pairs/input").mkdir()
    for path in photo_folder.iterdir():
        cv2.imwrite(str(tmp_path / "pairs/input" / path.name), cv2.imread(str(path)) // 3)
    longer = "stage2={steps: 25, learning_rate: 0.01}"
    assert main(arguments(tmp_path / "pairs", tmp_path / "run", start, longer)) == 0
    assert same_weights(
        load_checkpoint(tmp_path / "run").model.perceiver, load_checkpoint(start).model.perceiver
    )
    curves = EventAccumulator(str(tmp_path / "run/tensorboard/restorer")).Reload()
    assert curves.Scalars("validation/gain_db")[-1].value > 3


def test_a_run_killed_mid_write_ends_with_the_weights_of_an_unbroken_one(
    material, start, tmp_path, monkeypatch
):
    config = tiny_config("save_minutes=0", "stage2.steps=5")
    unbroken = train(config, material, material, tmp_path / "unbroken", start)
    writes = []

    def dying(partial, path):
        writes.append(partial)
        if len(writes) == 11:  # the state after the restorer's third step
            raise KeyboardInterrupt
        partial.replace(path)

    monkeypatch.setattr("damenet.core.files.put_in_place", dying)
    with pytest.raises(KeyboardInterrupt):
        train(config, material, material, tmp_path / "run", start)
    writes[-1].write_bytes(b"half a file")  # a kill would not have tidied it away
    state = RunState.load(tmp_path / "run")
    assert (state.stage, state.step) == ("stage2", 2)
    resumed = train(config, material, material, tmp_path / "run", start)
    assert same_weights(resumed.model, unbroken.model)
    assert [record.steps for record in resumed.history] == [2, 5]


def test_a_time_budget_ends_each_stage_early(photo_folder, start, tmp_path):
    command = arguments(
        photo_folder, tmp_path / "run", start, "stage1.steps=999", "stage2.steps=999"
    )
    assert main([*command, "--minutes", "1e-9"]) == 0
    assert [record.steps for record in load_checkpoint(tmp_path / "run").history] == [1, 1]


def test_the_budget_holds_over_stages_validation_and_a_resume(
    material, start, tmp_path, monkeypatch, caplog
):
    now, step, kills = [0.0], Stage._step, [KeyboardInterrupt]

    def slow(stage, *arguments):
        now[0] += 1
        if now[0] == 14:
            raise kills.pop()
        return step(stage, *arguments)

    def validate(monitor, step, objective):
        now[0] += validation_batches(step)

    for module in ("run", "stages.loop", "monitor"):
        clock = SimpleNamespace(monotonic=lambda: now[0])
        monkeypatch.setattr(f"damenet.train.{module}.time", clock)
    monkeypatch.setattr(Stage, "_step", slow)
    monkeypatch.setattr(Monitor, "validate", validate)
    config = tiny_config("stage1.steps=1", "stage2.steps=999", "save_minutes=0.1")
    with pytest.raises(KeyboardInterrupt):
        train(config, material, material, tmp_path / "run", start, deadline=20)
    spent, restarted = RunState.load(tmp_path / "run"), now[0]
    with caplog.at_level("INFO", "damenet"):
        train(config, material, material, tmp_path / "run", deadline=restarted + 20)
    # Stage I needs less than its share, and stage II gets the rest.
    assert 18 <= spent.earlier_seconds + spent.seconds + now[0] - restarted <= 20
    assert "2.0 samples/s, 0% of the time waiting for data" in caplog.text


def test_a_checkpoint_is_as_readable_as_any_file(start):
    start.with_name("plain").touch()
    assert start.stat().st_mode == start.with_name("plain").stat().st_mode


def test_mixed_precision_trains(material, start, tmp_path):
    from accelerate.state import AcceleratorState

    AcceleratorState._reset_state(reset_partial_state=True)
    try:
        trained = train(
            tiny_config("mixed_precision=bf16"), material, material, tmp_path / "run", start
        )
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)
    assert all(value.isfinite().all() for value in trained.model.state_dict().values())
    assert not same_weights(trained.model.restorer, load_checkpoint(start).model.restorer)


def test_aligned_views_show_the_same_windows(material):
    batch = PerceiverBatches(tiny_config("stage1.views=22", "data.wide_share=0"), material, 1, 0)[0]
    assert len(set(batch["mix"][0].tolist())) == 22
    clean, bright = (
        batch["crops"][0][batch["label"][0, :, bit] == batch["label"][0].sum(1)] for bit in (8, 3)
    )
    assert np.corrcoef(clean.flatten(), bright.flatten())[0, 1] > 0.95


def test_the_photos_held_in_memory_do_not_grow_with_the_collection():
    class Blank:
        def read(self):
            return np.zeros((4, 4, 3), np.uint8)

    pool, rng = PhotoPool([Blank()] * 5000, 0), np.random.default_rng(0)
    for position in range(4000):
        pool.draw(position, rng)
    assert len(pool.decoded) <= 48


def test_loaders_that_take_turns_share_out_the_decoding():
    reads = []

    class Counted:
        def read(self):
            reads.append(self)
            return np.zeros((4, 4, 3), np.uint8)

    photos, rng = [Counted() for _ in range(5000)], np.random.default_rng(0)
    pools = [PhotoPool(photos, 0, Turns(4, turn)) for turn in range(4)]
    for position in range(8000):
        pools[position % 4].draw(position, rng)
    assert len(reads) < 1.2 * 8000 / PhotoPool.uses


def test_prompts_come_from_a_sentence_encoder_in_a_folder(tmp_path):
    from transformers import BertConfig, BertModel, BertTokenizerFast

    words = "[PAD] [UNK] [CLS] [SEP] [MASK] rain snow haze low over blur noise artifact clean"
    (tmp_path / "vocab.txt").write_text("\n".join(words.split()))
    BertTokenizerFast.from_pretrained(tmp_path).save_pretrained(tmp_path)
    sizes = {
        "hidden_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "intermediate_size": 8,
    }
    BertModel(BertConfig(vocab_size=14, **sizes)).save_pretrained(tmp_path)
    prompts = new_model(tiny_config(f"perceiver.prompt_encoder={tmp_path}")).prompts
    assert prompts.shape[1] == 8
    assert len(prompts.unique(dim=0)) == len(prompts)


@pytest.mark.parametrize("content", [None, b"not a picture", "tiny"])
def test_bad_photos_stop_the_run_before_it_starts(tmp_path, start, capsys, content):
    folder = tmp_path / "photos"
    folder.mkdir()
    if content == "tiny":
        cv2.imwrite(str(folder / "bad.png"), np.zeros((8, 8, 3), np.uint8))
    elif content:
        (folder / "bad.png").write_bytes(content)
    assert main(arguments(folder, tmp_path / "run", start)) == 1
    assert str(folder / "bad.png" if content else folder) in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("change", ["perceiver.crop_size=64", "data.tasks=all"])
def test_a_run_resumes_only_as_it_was_started(photo_folder, start, tmp_path, capsys, change):
    nothing = "stage1.steps=0", "stage2.steps=0"
    assert main(arguments(photo_folder, tmp_path / "run", start, *nothing)) == 0
    assert main(arguments(photo_folder, tmp_path / "run", start, change)) == 1
    assert f"other values of {change.partition('=')[0]}:" in capsys.readouterr().err


@pytest.mark.parametrize(("ablation", "kept"), [("no_frequency_loss", True), ("soft_mask", False)])
def test_an_ablation_inherits_what_still_fits(material, start, tmp_path, ablation, kept):
    config = tiny_config(f"ablations={ablation}", "stage1.steps=0", "stage2.steps=0")
    model, source = train(config, material, material, tmp_path / "run", start).model, tiny_model()
    assert same_weights(model.perceiver, source.perceiver)
    assert same_weights(model.restorer, source.restorer) == kept


def test_fine_tuning_never_starts_from_random_weights(photo_folder, tmp_path, capsys):
    assert (
        main(["train", "--config=finetune", f"--input={photo_folder}", f"--output={tmp_path}"]) == 1
    )
    assert "--init" in capsys.readouterr().err


def test_a_second_command_is_kept_out_of_a_running_folder(material, start, tmp_path):
    with (
        filelock.FileLock(tmp_path / ".lock"),
        pytest.raises(DamenetError, match="another process"),
    ):
        train(tiny_config(), material, material, tmp_path, start)


def test_a_photo_lost_mid_run_is_named_in_one_line(start, tmp_path):
    lost = Material([Photo(tmp_path / "lost.png", "lost.png")])
    with pytest.raises(DamenetError) as caught:
        train(tiny_config("data.workers=1"), lost, lost, tmp_path / "run", start)
    assert str(caught.value).startswith(f"{tmp_path / 'lost.png'} is not a readable picture")


def test_a_held_out_scene_is_not_trained_on_under_another_task(tmp_path):
    for name in ("clear", "low", "haze"):
        (tmp_path / "set" / name).mkdir(parents=True)
        for index in range(12):
            cv2.imwrite(str(tmp_path / "set" / name / f"{index}.png"), np.zeros((64, 64), np.uint8))
    trained, held_out = gather([tmp_path / "set"], None)
    assert (len(trained.pairs), len(held_out.pairs)) == (22, 2)
    assert held_out.pairs[0].clean == held_out.pairs[1].clean
    with pytest.raises(DamenetError, match="set holds pairs"):
        gather([tmp_path], None)


def test_damaged_foreign_and_newer_checkpoints_are_named(start):
    tensors = load_file(start)
    tensors = {name: value.clone() for name, value in tensors.items()}
    start.write_bytes(start.read_bytes()[:-100])
    with pytest.raises(DamenetError, match="damaged"):
        load_checkpoint(start)
    save_file(tensors, start)
    with pytest.raises(DamenetError, match="not a damenet checkpoint"):
        load_checkpoint(start)
    save_file(tensors, start, {"damenet": '{"kind": "checkpoint", "version": 99}'})
    with pytest.raises(DamenetError, match="upgrade damenet"):
        load_checkpoint(start)


@pytest.mark.parametrize("header", ['{"kind": "checkpoint", "version": 2}', "[" * 10**5, "[]"])
def test_a_checkpoint_with_a_broken_header_is_refused(start, header):
    save_file({k: v.clone() for k, v in load_file(start).items()}, start, {"damenet": header})
    with pytest.raises(DamenetError, match=r"lacks its config|nested too deeply|not a damenet"):
        load_checkpoint(start)


@pytest.mark.parametrize("hashed", [True, False])
def test_a_checkpoint_with_a_wiped_stretch_is_refused(start, hashed):
    if not hashed:
        checkpoint = load_checkpoint(start)
        header = json.dumps({"kind": "checkpoint", "version": 2, **checkpoint.facts()})
        save_file(checkpoint.model.state_dict(), start, {"damenet": header})
        load_checkpoint(start)
    data = bytearray(start.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 10**5] = bytes(10**5)
    start.write_bytes(data)
    with pytest.raises(DamenetError, match="is damaged"):
        load_checkpoint(start)
