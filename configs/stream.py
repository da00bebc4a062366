"""The settings of `damenet stream`: one field for each flag, from YAML and the command line."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, get_args

from pydantic import AfterValidator, Field, PositiveInt, field_validator, model_validator

from damenet.core.factors import FACTORS
from damenet.core.settings import Settings, read_yaml, validated
from damenet.core.sizes import NAMED_SIZES_HW as NAMED_SIZES_HW
from damenet.core.sizes import parse_size_hw
from damenet.errors import DamenetError


def _from_home(text: str) -> str:
    return os.path.expanduser(text)  # noqa: PTH111 (Path's raises on a name such as ~draft.mp4)


def _some_text(text: str) -> str:
    """Not a length constraint, for which pydantic refuses a file name that is not UTF-8."""
    if not text:
        raise ValueError("it is empty")
    return _from_home(text)


View = Literal["restored", "overlay", "side-by-side"]
TierChoice = Literal["auto", "tone", "video", "photo"]
Switch = Literal["off", "auto", "on"]
Codec = Literal["h264", "h265"]
Kbps = Annotated[int, Field(ge=50, le=500_000)]
HomePath = Annotated[Path, AfterValidator(lambda path: Path(_from_home(str(path))))]
Text = Annotated[str, AfterValidator(_some_text)]

_SOURCES = ("camera", "input", "demo")
_PREVIEW_HOST, _PREVIEW_PORT = "127.0.0.1", 8080


class Endpoint(NamedTuple):
    host: str
    port: int


class ControlConfig(Settings):
    """The model and what a pilot may change of it: all that `damenet ros` shares with a stream."""

    model: HomePath | None = None
    backend: Literal["auto", "tensorrt", "onnxruntime"] = "auto"
    bypass: bool = False
    tier: TierChoice = "auto"
    min_fps: Annotated[float, Field(ge=0, le=240)] = 20
    factor: tuple[tuple[str, Switch], ...] = ()
    """Pairs of a factor and its switch. Those left out are "auto"."""
    strength: Annotated[float, Field(ge=0, le=1)] = 1
    protect: Annotated[tuple[tuple[int, int, int, int], ...], Field(max_length=64)] = ()
    """X, Y, width and height of each region, in pixels."""

    @field_validator("factor", mode="before")
    @classmethod
    def _named_switches(cls, value: Any) -> Any:
        if value is None or value is False:
            return ()
        if isinstance(value, Mapping):
            value = list(value.items())
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(dict(map(_named_switch, items)).items())

    @field_validator("protect", mode="before")
    @classmethod
    def _regions(cls, value: Any) -> Any:
        if value is None or value is False:
            return ()
        items = value if isinstance(value, list | tuple) else [value]
        if items and all(isinstance(item, int | str) and "," not in str(item) for item in items):
            items = [items]  # YAML's [0, 0, 320, 40]
        return tuple(map(_region, items))


def _named_switch(item: Any) -> tuple[str, str]:
    if isinstance(item, Mapping) and len(item) == 1:
        (item,) = item.items()
    parts = item.split("=") if isinstance(item, str) else item
    if not isinstance(parts, list | tuple) or len(parts) != 2:
        raise ValueError("expected NAME=off, NAME=auto or NAME=on, such as snow=off")
    name, switch = parts
    name = name.strip().replace("-", "_") if isinstance(name, str) else ""
    if name not in FACTORS:
        raise ValueError(f"no factor is named {name!r}: choose from {', '.join(FACTORS)}")
    if isinstance(switch, bool):  # YAML reads a bare on or off as true or false
        switch = "on" if switch else "off"
    if switch not in get_args(Switch):
        raise ValueError(f"set {name} to off, auto or on")
    return name, switch


def _region(item: Any) -> tuple[int, ...]:
    parts = item.split(",") if isinstance(item, str) else item
    if isinstance(parts, list | tuple) and len(parts) == 4:
        texts = [str(part).strip() if isinstance(part, int | str) else "" for part in parts]
        if all(re.fullmatch(r"[0-9]{1,6}", text) for text in texts):
            region = tuple(map(int, texts))
            if min(region[2:]) > 0:
                return region
    raise ValueError("expected X,Y,WIDTH,HEIGHT in whole pixels, such as 0,0,320,40")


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
    mavlink_component: Annotated[int, Field(ge=100, le=105)] = 100
    """MAVLink has these six for cameras."""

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
