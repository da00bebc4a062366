"""The default fine-tune from end to end, and its verdict."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from damenet.bundle.manifest import load_manifest
from damenet.cli.main import main
from damenet.configs.training import TimeShares
from damenet.evaluation.quality.targets.contrast import TargetRow
from damenet.evaluation.quality.verdict import _weakest
from damenet.train.checkpoint import Checkpoint, load_checkpoint
from damenet.weights import SHIPPED_CHECKPOINT
from tests.train.footage import flight, grainy, saved
from tests.train.tiny import tiny_model

EACH_PROCESS = """
import os, sys
from pathlib import Path
from damenet.cli.main import main
from damenet.train import run
train = run.train
def keeping(*arguments):
    checkpoint = train(*arguments)
    checkpoint.save(Path(os.environ["RANK"]))
    return checkpoint
run.train = keeping
sys.exit(main())
"""


@pytest.fixture(scope="module")
def tuned(tmp_path_factory, photo_folder):
    """In two processes, on good and bad weather and on unpaired photos."""
    folder = tmp_path_factory.mktemp("tuned")
    by_day = [frame - frame // 8 + 30 for frame in flight()]  # its dark table is like a night
    saved(folder / "footage/flight.mp4", [*by_day, *grainy(by_day, 20)])
    (folder / "real").mkdir()
    (folder / "real/haze").symlink_to(photo_folder)
    (folder / "script.py").write_text(EACH_PROCESS)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = ["--master_addr=127.0.0.1", f"--master_port={probe.getsockname()[1]}"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2", *address]
    command = [
        "script.py",
        "train",
        "--init",
        "shipped",
        "--input",
        "footage",
        "--unpaired",
        "real",
        "--output",
        "run",
    ]
    short = [f"--set={stage}={{steps: 2, batch: 2}}" for stage in TimeShares.model_fields]
    ended = subprocess.run(
        [*torchrun, *command, *short],
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])},
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert ended.returncode == 0, ended.stderr
    return folder, ended.stdout + ended.stderr


def test_two_processes_train_every_part_to_the_same_weights(tuned):
    first, second, shipped = (
        load_checkpoint(path).model.state_dict()
        for path in (tuned[0] / "0", tuned[0] / "1", SHIPPED_CHECKPOINT)
    )
    assert all(value.equal(second[name]) for name, value in first.items())
    changed = [name for name, value in first.items() if not value.equal(shipped[name])]
    parts = (
        "perceiver.encoder perceiver.watcher video restorer.tone restorer.filter restorer.backbone"
    )
    assert all(any(name.startswith(part) for name in changed) for part in parts.split())
    assert not any("running_" in name for name in changed)
    assert load_checkpoint(tuned[0] / "run").history[-1].unpaired == 4


def test_the_run_says_how_it_sorted_and_ends_with_one_verdict(tuned):
    folder, said = tuned
    verdict = load_checkpoint(folder / "run").verdict
    assert {"rain", "artifact", "your weather"} <= verdict.gains_db.keys()
    assert verdict.target_kept.after == pytest.approx(verdict.target_kept.before, abs=0.05)
    assert verdict.gains_db["your weather"].after > 1
    assert said.count("flight.mp4 (160x128): 2 good, 2 noise") == 1
    assert said.count(f"Verdict against model {verdict.against}: {verdict.outcome}") == 1
    assert "Your weather" in (folder / "run/verdict/report.html").read_text()


def test_export_refuses_a_model_that_lost_its_targets_unless_told(
    tuned, tmp_path, capsys, monkeypatch
):
    verdict = load_checkpoint(tuned[0] / "run").verdict
    kept = verdict.target_kept.model_copy(update={"after": 0.5, "outcome": "worse"})
    checkpoint = Checkpoint(tiny_model(), (), verdict.model_copy(update={"target_kept": kept}))
    checkpoint.save(tmp_path / "lost")
    command = ["export", f"--checkpoint={tmp_path / 'lost'}", f"--output={tmp_path / 'bundle'}"]
    assert main(command) == 1
    assert "keeps 50% of its contrast" in capsys.readouterr().err
    assert not (tmp_path / "bundle").exists()
    monkeypatch.setattr("damenet.export.pipeline.build_engines", lambda *arguments: ())
    monkeypatch.setattr("damenet.cli.export.check_bundle", lambda *arguments: [])
    assert main([*command, "--accept-lost-targets", "--precision=fp32"]) == 0
    assert load_manifest(tmp_path / "bundle").verdict == checkpoint.verdict


@pytest.mark.parametrize(
    ("before", "after", "lost_before", "is_lost"),
    [
        (0.99, 0.5, False, True),
        (0.81, 0.79, False, True),
        (0.99, 0.81, False, False),
        (0.7, 0.68, False, False),
        (0.7, 0.6, False, True),
        (0.5, 0.5, True, True),
    ],
)
def test_a_target_is_lost_if_tuning_took_it_below_80_percent(before, after, lost_before, is_lost):
    rows = {
        "wire": TargetRow(5, {"input": 0.3, "beside": 0.3, "restored": 0.3}),
        "walker": TargetRow(5, {"input": 1.0, "beside": before, "restored": after}),
    }
    name, kept = _weakest({"snow": rows}, lost_before)
    assert (kept.outcome == "worse") == is_lost
    assert name == ("walker in snow" if is_lost else "wire in snow")
