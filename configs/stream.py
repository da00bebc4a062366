"""The settings of `damenet stream`: one field for each flag, from YAML and the command line."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, Field, PositiveInt, field_validator, model_validator

from damenet.configs.controls import ControlConfig, HomePath
from damenet.core.settings import read_yaml, validated
from damenet.core.sizes import parse_size_hw
from damenet.errors import DamenetError


def _some_text(text: str) -> str:
    """Not a length constraint, for which pydantic refuses a file name that is not UTF-8."""
    if not text:
        raise ValueError("it is empty")
    return os.path.expanduser(text)  # noqa: PTH111


View = Literal["restored", "overlay", "side-by-side"]
Codec = Literal["h264", "h265"]
Kbps = Annotated[int, Field(ge=50, le=500_000)]
Text = Annotated[str, AfterValidator(_some_text)]

CAMERA_COMPONENTS, _COMPUTER_COMPONENTS = range(100, 106), range(191, 195)  # MAVLink's IDs
_SOURCES = ("camera", "input", "demo")
_PREVIEW_HOST, _PREVIEW_PORT = "127.0.0.1", 8080


class Endpoint(NamedTuple):
    host: str
    port: int


class StreamConfig(ControlConfig):
    version: Literal[1] = 1

    camera: Text | None = None
    input: Text | tuple[Text, ...] | None = None
    """A tuple only if there are several. `inputs` is always one."""
    demo: Literal[True] | HomePath | None = None
    """True for the photo that ships with the package."""
    size: tuple[PositiveInt, PositiveInt] | None = None
    """Width, then height."""
    fps: Annotated[float, Field(ge=0.01, le=240)] | None = None
    max_frames: PositiveInt | None = None
    survey: bool = False
    resume: bool = False
    overwrite: bool = False

    output: tuple[Text, ...] = ()
    raw_output: Text | None = None
    telemetry: HomePath | None = None
    view: View | None = None
    codec: Codec = "h264"
    bitrate_kbps: Kbps | None = None
    link_kbps: Kbps | None = None
    segment_seconds: Annotated[float, Field(ge=1)] | None = None
    max_disk_gb: Annotated[float, Field(gt=0)] | None = None

    window: bool = False
    preview: Endpoint | None = None
    mavlink: Text | None = None
    mavlink_system: Annotated[int, Field(ge=1, le=255)] = 1
    mavlink_component: int = CAMERA_COMPONENTS[0]

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.input,) if isinstance(self.input, str) else self.input or ()

    @field_validator("input", mode="before")
    @classmethod
    def _one_is_text(cls, value: Any) -> Any:
        items = value if isinstance(value, list | tuple) else [value]
        if value is None or not items:
            return None
        if not all(isinstance(item, str) and item for item in items):
            raise ValueError("expected a path or an address, or a list of paths")
        return items[0] if len(items) == 1 else items

    @field_validator("version", mode="before")
    @classmethod
    def _version_number(cls, value: Any) -> Any:
        return 1 if value == "1" else value

    @field_validator("camera", mode="before")
    @classmethod
    def _camera_number(cls, value: Any) -> Any:
        if isinstance(value, bool):
            return "0" if value else None
        return str(value) if isinstance(value, int) else value

    @field_validator("demo", "raw_output", "telemetry", "mavlink", mode="before")
    @classmethod
    def _false_is_off(cls, value: Any) -> Any:
        return None if value is False else value

    @field_validator("output", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        if value is None or value is False:
            return ()
        return value if isinstance(value, list | tuple) else [value]

    @field_validator("size", mode="before")
    @classmethod
    def _width_x_height(cls, value: Any) -> Any:
        if value is None or isinstance(value, list | tuple):
            return value
        return parse_size_hw(str(value))[::-1]

    @field_validator("preview", mode="before")
    @classmethod
    def _host_and_port(cls, value: Any) -> Any:
        if value in (None, "off") or value is False:
            return None
        if value is True:
            return Endpoint(_PREVIEW_HOST, _PREVIEW_PORT)
        match = re.fullmatch(r"(?:([\w.-]+):)?(\d{1,5})", str(value))
        if match is None or int(match[2]) > 65535:
            raise ValueError("expected PORT or HOST:PORT, such as 0.0.0.0:8080")
        return Endpoint(match[1] or _PREVIEW_HOST, int(match[2]))

    @field_validator("mavlink_component")
    @classmethod
    def _camera_or_computer(cls, value: int) -> int:
        if value not in (*CAMERA_COMPONENTS, *_COMPUTER_COMPONENTS):
            raise ValueError("expected 100 to 105 for a camera, or 191 to 194 for a computer")
        return value

    @model_validator(mode="after")
    def _one_source_at_most(self) -> "StreamConfig":
        if sum(getattr(self, name) is not None for name in _SOURCES) > 1:
            raise ValueError("give only one of camera, input and demo")
        return self


def load_stream_config(
    path: Path | None, flags: Mapping[str, Any], origin: str = "command line"
) -> StreamConfig:
    """`flags` holds only what was typed, and wins over the file."""
    values: dict[str, Any] = {}
    if path is not None:
        for key, value in read_yaml(path, numbers_as_text=True).items():
            field = str(key).replace("-", "_")
            if field in values:
                raise DamenetError(f"{path}: {key} is given twice")
            values[field] = value
        in_file = validated(StreamConfig, values, str(path))
        if "factor" in flags:  # each factor is a setting of its own
            typed = validated(ControlConfig, {"factor": flags["factor"]}, origin)
            flags = {**flags, "factor": in_file.factor + typed.factor}
    if any(name in flags for name in _SOURCES):
        values = {key: value for key, value in values.items() if key not in _SOURCES}
    config = validated(StreamConfig, values | dict(flags), origin)
    if all(getattr(config, name) is None for name in _SOURCES):
        raise DamenetError("nothing to restore: give --camera, --input or --demo")
    return config
