"""Record how and when a batch began, so that resuming it never mixes two runs' settings."""

import hashlib
import logging
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, JsonValue

from damenet.configs.stream import StreamConfig
from damenet.core.files import replacing
from damenet.errors import DamenetError
from damenet.runtime.restorer import Restorer

logger = logging.getLogger(__name__)

RECORD_NAME = ".damenet-run.json"
_COMPARED = {"bypass", "tier", "strength", "protect", "survey", "view", "codec", "bitrate_kbps"}
_AFRESH = "run without --resume to restore every file again"


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    format_version: Literal[1] = 1
    settings: dict[str, JsonValue]
    """By the name of each flag."""
    replaces_older: bool
    """Whether outputs older than this file are another run's, and so still to be done."""


class Progress:
    def __init__(self, config: StreamConfig, restorer: Restorer, folder: Path) -> None:
        """Refuses to resume with other settings. Writes nothing."""
        self._path = folder / RECORD_NAME
        manifest = restorer.backend.manifest.model_dump_json()
        settings: dict[str, JsonValue] = {
            **config.model_dump(mode="json", include=_COMPARED),
            "model": hashlib.sha256(manifest.encode()).hexdigest()[:12],
            "factor": dict(restorer.factors),
        }
        self._record = _Record(settings=settings, replaces_older=not config.resume)
        self._resumes = config.resume
        self._is_recorded = config.resume and self._path.exists()
        self._needed = False
        if self._is_recorded:
            self._record = self._read(settings)

    def begin(self) -> None:
        if self._is_recorded:
            return
        if self._resumes and any(self._path.parent.glob("[!.]*")):
            logger.warning(
                "%s has no record of its settings, so its finished files stay as they are: "
                "if the settings have changed, %s",
                self._path.parent,
                _AFRESH,
            )
        try:
            with replacing(self._path) as partial:
                partial.write_text(self._record.model_dump_json(), "utf-8")
        except OSError as error:
            raise DamenetError(f"cannot write {self._path}: {error.strerror}") from error

    def is_stale(self, target: Path) -> bool:
        """Whether it was there before the batch began. Both times are by the disk's own clock."""
        try:
            older = target.stat().st_mtime_ns < self._path.stat().st_mtime_ns
        except OSError:
            return False
        return older and self._record.replaces_older

    def failed(self, target: Path) -> None:
        self._needed = self._needed or self.is_stale(target)

    def end(self) -> None:
        """Every file has had its turn. A plain run leaves only its outputs, for others to list."""
        if not (self._resumes or self._needed):
            self._path.unlink(missing_ok=True)

    def _read(self, settings: dict[str, JsonValue]) -> _Record:
        try:
            record = _Record.model_validate_json(self._path.read_bytes())
        except ValueError as error:
            raise DamenetError(f"{self._path} is damaged: {_AFRESH}") from error
        if changed := [name for name in settings if record.settings.get(name) != settings[name]]:
            flags = ", ".join(f"--{name.replace('_', '-')}" for name in sorted(changed))
            raise DamenetError(
                f"{self._path.parent} was begun with a different {flags}: "
                f"use the same settings, or {_AFRESH}"
            )
        return record
