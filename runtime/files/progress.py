"""Record how and when a batch began, so that resuming it never mixes two runs' settings."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, JsonValue

from damenet.configs.stream import StreamConfig
from damenet.core.files import replacing
from damenet.errors import DamenetError
from damenet.runtime.app.controls import read_controls
from damenet.runtime.files.writable import named_write_errors
from damenet.runtime.restorer import Restorer

RECORD_NAME = ".damenet-run.json"
AFRESH = "run without --resume to restore every file again"
_COMPARED = {"survey", "size", "view", "codec", "bitrate_kbps"}


def settings_of(config: StreamConfig, restorer: Restorer) -> dict[str, JsonValue]:
    """All that decides what an output looks like, by the name of each flag."""
    controls = read_controls(restorer) | {"strength": float(restorer.strength)}
    del controls["min_fps"]
    compared = config.model_dump(mode="json", include=_COMPARED)
    return controls | compared | {"model_id": restorer.model_id}


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    format_version: Literal[1] = 1
    settings: dict[str, JsonValue]
    """Version 0.1.0 wrote no `model_id`."""
    replaces_older: bool
    """Whether outputs older than this file are another run's, and so still to be done."""


class Progress:
    def __init__(self, folder: Path, settings: dict[str, JsonValue], resume: bool) -> None:
        """Refuses to resume with other settings. Writes nothing."""
        self._path, self._resumes = folder / RECORD_NAME, resume
        self._is_recorded = resume and self._path.exists()
        self._record = _Record(settings=settings, replaces_older=not resume)
        if self._is_recorded:
            self._record = self._read(settings)

    def begin(self) -> None:
        if not self._is_recorded:
            with named_write_errors(self._path), replacing(self._path) as partial:
                partial.write_text(self._record.model_dump_json(), "utf-8")

    def is_stale(self, target: Path) -> bool:
        """Whether it was there before the batch began. Both times are by the disk's own clock."""
        if not (self._is_recorded and self._record.replaces_older):
            return False
        return target.stat().st_mtime_ns < self._path.stat().st_mtime_ns

    def end(self) -> None:
        """Every file is done. A plain run leaves only its outputs, for others to list."""
        if not self._resumes:
            self._path.unlink(missing_ok=True)

    def _read(self, settings: dict[str, JsonValue]) -> _Record:
        try:
            record = _Record.model_validate_json(self._path.read_bytes())
        except ValueError as error:
            raise DamenetError(f"{self._path} is damaged: {AFRESH}") from error
        begun = {"model_id": settings["model_id"]} | record.settings
        if changed := [name for name in settings if begun.get(name) != settings[name]]:
            flags = (f"--{name.removesuffix('_id').replace('_', '-')}" for name in sorted(changed))
            raise DamenetError(
                f"{self._path.parent} was begun with a different {', '.join(flags)}: "
                f"use the same settings, or {AFRESH}"
            )
        return record
