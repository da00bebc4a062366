"""Read YAML into typed, frozen settings, naming the file and key of any mistake."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from damenet.errors import DamenetError

MAX_CONFIG_BYTES = 256 * 1024
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x85\u2028\u2029]")
_QUOTES_HINT = "put a Windows path in 'single quotes'"


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


SettingsT = TypeVar("SettingsT", bound=Settings)


def read_yaml(path: Path, numbers_as_text: bool = False) -> dict[str, Any]:
    """`numbers_as_text` keeps a name such as 007, 1.10 or 2024_05_01 as it is spelt."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise DamenetError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > MAX_CONFIG_BYTES:
        raise DamenetError(
            f"{path} is past the limit of {MAX_CONFIG_BYTES // 1024} KiB for a config"
        )
    return parse_yaml(data, str(path), numbers_as_text)


def parse_yaml(data: bytes | str, origin: str, numbers_as_text: bool = False) -> dict[str, Any]:
    try:
        values = yaml.load(data, _TextLoader if numbers_as_text else _Loader)
    except yaml.MarkedYAMLError as error:
        # The error's own text quotes the line, which may hold a camera's password.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = f": {_QUOTES_HINT}" if "escape" in str(error.problem) else ""
        raise DamenetError(f"{origin}, line {line}: {error.problem}{hint}") from error
    except yaml.YAMLError as error:
        raise DamenetError(f"{origin} is not YAML text in UTF-8 or UTF-16") from error
    if not isinstance(values, dict | None):
        raise DamenetError(f"{origin} must hold `key: value` lines")
    return values or {}


def validated(kind: type[SettingsT], values: Mapping[str, Any], origin: str) -> SettingsT:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            key = ".".join(str(part) for part in problem["loc"])
            if problem["type"] == "extra_forbidden":
                problems.append(f"unknown key {key}")
            else:
                reason = problem["msg"].removeprefix("Value error, ")
                problems.append(f"{key}: {reason}" if key else reason)
        raise DamenetError(f"{origin}: {'; '.join(problems)}") from error


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, where PyYAML would keep the last one without a word."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                problem = f"{key.value} is given twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)

    def construct_scalar(self, node: Any) -> Any:
        """PyYAML finds no fault in "C:\\temp\\new", and reads a tab and a line break."""
        text = super().construct_scalar(node)
        one_line = node.start_mark.line == node.end_mark.line
        if node.style == '"' and one_line and _CONTROL_CHARACTER.search(text):
            problem = "a backslash in double quotes starts an escape"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
        return text


class _TextLoader(_Loader):
    """Leaves numbers for the settings to convert, as they do those of a command line."""


# No setting is a date, but many a folder is named for one.
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_scalar)
# PyYAML follows YAML 1.1, in which 1e-3 and 2e5 are text.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), list("-+0123456789")
)
_TextLoader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_scalar)
_TextLoader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_scalar)
