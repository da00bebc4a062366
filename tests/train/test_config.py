import pytest
import yaml

from damenet.configs.training import PROFILES, load_config
from damenet.errors import DamenetError

TEXT = "# vol d'été\nseed: 7\nmixed_precision: no\nstage2:\n  learning_rate: 1e-3\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_yaml_loads_as_any_editor_saves_it(tmp_path, encoding, newline):
    path = tmp_path / "run.yaml"
    path.write_bytes(TEXT.replace("\n", newline).encode(encoding))
    config = load_config(path)
    assert (config.seed, config.mixed_precision, config.stage2.learning_rate) == (7, "no", 0.001)
    assert config.restorer == load_config("edge").restorer


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("stage2:\n  learnin_rate: 0.1\n", "unknown key stage2.learnin_rate"),
        ("ablations: [no_gates]\n", "ablations.0"),
        ("stage1:\n  batch: 0\n", "stage1.batch"),
        ("stage2:\n  learning_rate: .nan\n", "stage2.learning_rate"),
        ("stage2:\n  crop_size: 50\n", "multiple of 32"),
        ("seed: 1\nseed: 2\n", "line 2: seed is given twice"),
        ("stage2:\n\tsteps: 1\n", "line 2"),
        ("data:\n  emphasis: {fog: 2}\n", "data.emphasis: fog"),
        ("extends: egde\n", "egde"),
        ("version: 4\n", "version"),
        ("- a list\n", "key: value"),
        ("#" * 300_000, "limit"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_names_its_file_and_cause(tmp_path, text, named):
    path = tmp_path / "run.yaml"
    path.write_text(text)
    with pytest.raises(DamenetError, match=r"run\.yaml") as caught:
        load_config(path)
    assert named in str(caught.value)


def test_a_stored_file_that_names_no_profile_keeps_its_model_and_is_told_so(tmp_path, caplog):
    (tmp_path / "run.yaml").write_text("seed: 1")
    assert not load_config(tmp_path / "run.yaml").settled().restorer.video
    assert "extends: shipped" in caplog.text


def test_a_fine_tune_takes_its_parts_from_the_checkpoint_unless_it_names_them():
    config = load_config("finetune", ["restorer.frame_filter=true"])
    old = config.settled(load_config("edge"))
    assert (old.restorer.curve, old.own_stages) == ("power", ("filter_stage",))
    assert config.settled(load_config("shipped")).own_stages == load_config("shipped").own_stages


def test_shorthands_mean_what_they_say(tmp_path):
    text = "profile: paper\nablations: no_gate\nstage2.steps: 2e5\n"
    text += "stage1.steps: 7\ndata:\n  # workers: 9\n"
    (tmp_path / "run.yaml").write_text(text)
    expected = load_config(
        "paper", ["ablations=[no_gate]", "stage2.steps=200000", "stage1.steps=7"]
    )
    assert load_config(tmp_path / "run.yaml") == expected
    assert load_config("finetune", ["data.emphasis={}"]).data.emphasis == {}


@pytest.mark.parametrize("profile", sorted(path.stem for path in PROFILES.rglob("*.yaml")))
def test_a_resolved_config_loads_back_the_same(tmp_path, profile):
    config = load_config(profile, ["stage2.steps=5"])
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config.model_dump(mode="json")))
    assert load_config(tmp_path / "config.yaml") == config
    assert config.stage2.steps == 5
