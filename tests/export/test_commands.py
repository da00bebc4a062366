import json
import shutil
import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest

from damenet import DamenetError, Restorer
from damenet.bundle.manifest import describe_file, load_manifest
from damenet.calibration.harm import Loss, RestorerHarm
from damenet.cli.main import main
from damenet.export.staging import staged_bundle
from damenet.weights import SHIPPED_BUNDLE

WITHOUT_TORCH_OR_TENSORRT = """
import sys
sys.modules.update(dict.fromkeys(["torch", "tensorrt", "tensorrt_rtx", "cuda", "pycuda"]))
import damenet.evaluation.parity
from damenet.cli.main import main
damenet.evaluation.parity._FRAME_HW = 96, 128
sys.exit(main(sys.argv[1:]))
"""


@pytest.fixture(autouse=True)
def small_frames(monkeypatch):
    monkeypatch.setattr("damenet.evaluation.parity._FRAME_HW", (96, 128))


@pytest.fixture
def bundle(fp16_bundle, tmp_path):
    folder = shutil.copytree(fp16_bundle, tmp_path / "my bundle")
    (folder / "notes.txt").write_text("mine")
    return folder


def contents(folder):
    return {path: path.read_bytes() for path in folder.parent.rglob("*") if path.is_file()}


def test_without_torch_or_tensorrt_it_writes_the_bundle_and_says_what_to_run(tmp_path):
    command = [
        sys.executable,
        "-c",
        WITHOUT_TORCH_OR_TENSORRT,
        "export",
        "--output",
        tmp_path / "b",
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert f"damenet export --model {tmp_path / 'b'}" in done.stdout
    manifest = load_manifest(tmp_path / "b")
    assert (manifest.precision, manifest.engines) == ("fp16", ())


def test_a_bundle_is_rebuilt_in_place_and_keeps_the_users_files(bundle, monkeypatch):
    monkeypatch.setattr("damenet.export.pipeline.build_engines", lambda *_: ())
    assert main(["export", f"--model={bundle}", f"--output={bundle}", "--precision=fp32"]) == 0
    names = {"notes.txt", *(p.name for p in SHIPPED_BUNDLE.iterdir() if ".integer" not in p.name)}
    assert {path.name for path in contents(bundle)} == names


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--precision=int8"], "--calibration"),
        pytest.param(
            ["--precision=int8", "--calibration={photos}", "--loss-budget=0.5"],
            "cannot stay within",
            marks=pytest.mark.slow,
        ),
        (["--checkpoint={photos}"], "no checkpoint"),
        (["--model={photos}"], "not a bundle"),
    ],
)
def test_a_failed_export_leaves_the_old_bundle_alone(
    bundle, photo_folder, capsys, monkeypatch, flags, cause
):
    monkeypatch.setattr("damenet.calibration.frames.FRAME_HW", (64, 64))
    monkeypatch.setattr("damenet.calibration.frames.TASKS", ((), ("rain",), ("noise",)))
    # On so few frames a real loss can be zero by chance, so every trial is made to lose 1 dB.
    monkeypatch.setattr(RestorerHarm, "_measure", lambda *_: Loss(1.0, 1.0, 0.0, 0.0))
    before = contents(bundle)
    assert (
        main(["export", f"--output={bundle}", *(f.format(photos=photo_folder) for f in flags)]) == 1
    )
    assert cause in capsys.readouterr().err
    assert contents(bundle) == before


def test_a_terminated_export_leaves_nothing_behind(bundle, monkeypatch):
    terminate = lambda *_: signal.raise_signal(signal.SIGTERM)  # noqa: E731
    monkeypatch.setattr("damenet.export.pipeline.build_engines", terminate)
    before = contents(bundle)
    assert main(["export", f"--output={bundle}"]) != 0
    assert contents(bundle) == before


def test_a_folder_of_other_things_is_never_replaced(tmp_path, capsys):
    (tmp_path / "manifest.json").write_text("{}")
    assert main(["export", f"--output={tmp_path}"]) == 1
    assert "is not a bundle" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["manifest.json"]


def test_a_bundle_caught_between_two_renames_comes_back(bundle):
    before = contents(bundle)
    bundle.rename(bundle.with_name(f".{bundle.name}.old"))
    with pytest.raises(KeyboardInterrupt), staged_bundle(bundle):
        raise KeyboardInterrupt
    assert contents(bundle) == before


def test_a_bundle_caught_between_two_renames_is_still_found(bundle):
    expected = load_manifest(bundle)
    bundle.rename(bundle.with_name(f".{bundle.name}.old"))
    with Restorer(bundle, backend="onnxruntime") as restorer:
        assert restorer.backend.manifest == expected


@pytest.mark.parametrize("damaged", [False, True])
def test_files_that_only_look_like_the_bundles_own_are_kept(bundle, damaged):
    mine = ["restorer-backup.onnx", "perceiver.fp32.old.onnx", "restorer_v1.engine"]
    for name in mine:
        (bundle / name).write_text("mine")
    if damaged:
        (bundle / "manifest.json").write_text("[" * 100_000)
    with staged_bundle(bundle) as staging:
        (staging / "manifest.json").write_text("new")
    assert {path.name for path in bundle.iterdir()} == {"manifest.json", "notes.txt", *mine}


def test_a_users_file_is_not_replaced_by_one_of_the_same_name(bundle):
    (bundle / "restorer.int8.onnx").write_text("mine")
    before = contents(bundle)
    with pytest.raises(DamenetError, match="move it"), staged_bundle(bundle) as staging:
        (staging / "restorer.int8.onnx").write_text("new")
    assert contents(bundle) == before


def test_parity_compares_the_shipped_model_with_pytorch(tmp_path):
    assert main(["parity", f"--model={SHIPPED_BUNDLE}", f"--json={tmp_path / 'rows.json'}"]) == 0
    rows = json.loads((tmp_path / "rows.json").read_text())["rows"]
    tiers = Restorer().tiers
    assert [row["hop"] for row in rows if row["tier"] == "photo"] == ["PyTorch"] * 10
    assert [(row["hop"], row["tier"]) for row in rows if row["factor"] == "clip"] == [
        *(("PyTorch", tier) for tier in tiers),
        *(("OpenCV", tier) for tier in tiers[:-1]),
    ]


@pytest.mark.parametrize(("offset", "finite"), [(4, True), (np.nan, False)])
def test_parity_fails_on_a_tinted_or_non_finite_graph(bundle, tmp_path, offset, finite):
    manifest, path = load_manifest(bundle), bundle / "restorer.fp16.onnx"
    model = onnx.load(path)
    *_, last = [node for node in model.graph.node if node.name.endswith("output/Conv")]
    bias = next(weight for weight in model.graph.initializer if weight.name == last.input[2])
    bias.CopyFrom(
        onnx.numpy_helper.from_array(
            onnx.numpy_helper.to_array(bias) + np.float16(offset), bias.name
        )
    )
    onnx.save(model, path)
    manifest.graphs["restorer"] = manifest.graphs["restorer"].model_copy(
        update={"graph": describe_file(path)}
    )
    manifest.save(bundle)
    assert main(["parity", f"--model={bundle}", f"--json={tmp_path / 'rows.json'}"]) == 1
    rows = [
        row
        for row in json.loads((tmp_path / "rows.json").read_text())["rows"]
        if (row["hop"], row["tier"]) == ("FP16 ONNX", "photo")
    ]
    assert {(row["passed"], row["finite"]) for row in rows} == {(False, finite)}


@pytest.mark.parametrize("name", ["photo.jpg", "manifest.json"])
def test_results_never_replace_a_photo_or_a_manifest(tmp_path, capsys, name):
    (tmp_path / name).write_text("mine")
    assert main(["parity", f"--json={tmp_path / name}"]) == 1
    assert name in capsys.readouterr().err
    assert (tmp_path / name).read_text() == "mine"
