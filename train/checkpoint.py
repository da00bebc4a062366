"""Checkpoints: one safetensors file with both networks, their config and how they were trained."""

import hashlib
import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch.nn.functional as F
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from damenet.bundle.manifest import TrainingRecord
from damenet.bundle.verdict import Verdict
from damenet.configs.training import TrainConfig
from damenet.core.files import replacing
from damenet.core.settings import parse_json, validated
from damenet.errors import DamenetError
from damenet.train.folder import CHECKPOINT_NAME
from damenet.train.models.damenet import DameNet

log = logging.getLogger(__name__)

CHECKPOINT_VERSION = 4  # `TrainConfig` and `RunState` migrate what earlier formats held
_WIPED_VALUES = 1024  # one 4 KiB block of a disk


@dataclass
class Checkpoint:
    model: DameNet
    history: tuple[TrainingRecord, ...] = ()
    verdict: Verdict | None = None

    def save(self, path: Path) -> None:
        write_tensors(path, "checkpoint", self.model.state_dict(), self.facts())

    def facts(self) -> dict[str, Any]:
        history = [record.model_dump(mode="json") for record in self.history]
        verdict = self.verdict and self.verdict.model_dump(mode="json")
        config = self.model.config.model_dump(mode="json")
        return {"config": config, "history": history, "verdict": verdict}

    @classmethod
    def assemble(
        cls, weights: dict[str, Tensor], facts: dict[str, Any], path: Path
    ) -> "Checkpoint":
        prompts, records = weights.get("prompts"), facts.get("history")
        if (
            "config" not in facts
            or not isinstance(records, list)
            or prompts is None
            or prompts.ndim != 2
        ):
            raise DamenetError(f"{path} is damaged: it lacks its config, history or prompts")
        model = DameNet(validated(TrainConfig, facts["config"], str(path)), prompts.shape[1])
        if "sha256" not in facts and (name := _wiped(weights, model)):
            raise DamenetError(f"{path} is damaged: {name} is wiped with zeros, so copy it again")
        try:
            model.load_state_dict(weights)
        except RuntimeError as error:
            raise DamenetError(f"{path}: its weights do not fit its own config") from error
        history = tuple(validated(TrainingRecord, record, str(path)) for record in records)
        verdict = validated(Verdict, facts["verdict"], str(path)) if facts.get("verdict") else None
        return cls(model.eval(), history, verdict)


def checkpoint_path(source: Path) -> Path:
    return source / CHECKPOINT_NAME if source.is_dir() else source


def load_checkpoint(source: Path) -> Checkpoint:
    """Open a checkpoint file, or the one in a run's folder, in eval mode on the CPU."""
    path = checkpoint_path(source)
    checkpoint = Checkpoint.assemble(*read_tensors(path, "checkpoint"), path)
    history = [record for record in checkpoint.history if record.part not in ("watcher", "video")]
    if history and history[-1].network == "perceiver":
        log.warning("%s needs stage II: its restorer has not been trained with its perceiver", path)
    elif history and history[-1].part:
        log.warning("%s needs stage II: its backbone has not been trained with its base", path)
    return checkpoint


def write_tensors(path: Path, kind: str, tensors: dict[str, Tensor], facts: dict[str, Any]) -> None:
    packed = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    stamp = {"kind": kind, "version": CHECKPOINT_VERSION, "sha256": _digest(packed)}
    header = json.dumps(stamp | facts)
    with replacing(path) as partial:
        partial.write_bytes(save(packed, {"damenet": header}))  # `save_file` ignores the umask


def read_tensors(path: Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    if not path.is_file():
        raise DamenetError(f"there is no {kind} at {path}")
    try:
        with safe_open(path, "pt") as file:
            facts = parse_json((file.metadata() or {}).get("damenet", "{}"), f"{path}'s header")
            if not isinstance(facts, dict) or facts.get("kind") != kind:
                raise DamenetError(f"{path} is not a damenet {kind}")
            if facts.get("version") not in range(1, CHECKPOINT_VERSION + 1):
                raise DamenetError(
                    f"{path} has format {facts.get('version')}, and this release reads "
                    f"formats up to {CHECKPOINT_VERSION}: upgrade damenet"
                )
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise DamenetError(f"{path} is damaged, or is not a safetensors file: {error}") from error
    if "sha256" in facts and facts["sha256"] != _digest(tensors):
        raise DamenetError(
            f"{path} is damaged: its weights do not match their hash, so copy it again"
        )
    return tensors, facts


def _digest(tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(tensors[name].numpy().tobytes())
    return digest.hexdigest()


def _wiped(weights: dict[str, Tensor], untrained: DameNet) -> str | None:
    """Formats 1 and 2 have no hash. But no training turns a long run of random weights to zero."""
    for name, start in untrained.state_dict().items():
        if name in weights and start.all():
            kept = F.pad(weights[name].flatten(), (1, 1), value=1).nonzero()[:, 0]
            if kept.diff().max() > _WIPED_VALUES:
                return name
    return None
