"""Read YAML and JSON into typed, frozen settings, naming the file and key of any mistake."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from damenet.errors import DamenetError

MAX_CONFIG_BYTES = 256 * 1024
MAX_DEPTH = 32
MAX_VALUES = 20_000
_MAX_PROBLEMS = 8
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x85\u2028\u2029]")
_QUOTED_TEXT = re.compile(r""" (['"])(?!<[a-z ]+>)(?!.\1).+\1""")  # but not one mark, or <scalar>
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
        problem = _QUOTED_TEXT.sub("", str(error.problem))
        raise DamenetError(f"{origin}, line {line}: {problem}{hint}") from None
    except yaml.YAMLError:
        raise DamenetError(f"{origin} is not YAML text in UTF-8 or UTF-16") from None
    except (ValueError, OverflowError, KeyError):  # as from `!!int x`; its text quotes the value
        raise DamenetError(f"{origin} holds a number that cannot be read") from None
    if not isinstance(values, dict | None):
        raise DamenetError(f"{origin} must hold `key: value` lines")
    return values or {}


def parse_json(data: bytes | str, origin: str) -> Any:
    try:
        return json.loads(data)
    except RecursionError as error:
        raise DamenetError(f"{origin} is nested too deeply") from error
    except ValueError as error:
        raise DamenetError(f"{origin} is not valid JSON: {error}") from error


def validated(kind: type[SettingsT], values: Mapping[str, Any], origin: str) -> SettingsT:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            key = ".".join(map(_shown_key, problem["loc"]))
            if problem["type"] == "extra_forbidden":
                problems.append(f"unknown key {key}")
            else:
                reason = problem["msg"].removeprefix("Value error, ")
                problems.append(reason if reason.startswith(key) else f"{key}: {reason}")
        if len(problems) > _MAX_PROBLEMS:
            problems[_MAX_PROBLEMS:] = [f"and {len(problems) - _MAX_PROBLEMS} more"]
        text = _CONTROL_CHARACTER.sub(" ", "; ".join(problems))
        raise DamenetError(f"{origin}: {text}") from None  # pydantic's text quotes the values


def _shown_key(key: object) -> str:
    """On a mistyped line, the key can take in a value."""
    return re.sub(r"[^\w.-].*", "...", str(key), flags=re.DOTALL)


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, where PyYAML would keep the last one without a word.

    It also bounds the depth and size of what it builds. An alias counts as all that it stands for,
    since a few lines of aliases to aliases stand for millions of values.
    """

    def __init__(self, stream: bytes | str) -> None:
        super().__init__(stream)
        self._depth = self._values = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        is_alias = isinstance(event, yaml.AliasEvent)
        self._count(self._depth, event.start_mark)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        if is_alias:
            self._count_inside(node, self._depth + 1, event.start_mark)
        return node

    def _count_inside(self, node: Any, depth: int, mark: Any) -> None:
        if node.end_mark is None:  # it is still being read, so it holds this alias to itself
            self._count(MAX_DEPTH, mark)
        for item in node.value if isinstance(node, yaml.CollectionNode) else ():
            for child in item if isinstance(item, tuple) else [item]:
                self._count(depth, mark)
                self._count_inside(child, depth + 1, mark)

    def _count(self, depth: int, mark: Any) -> None:
        self._values += 1
        if depth >= MAX_DEPTH or self._values > MAX_VALUES:
            limit = (
                f"{MAX_DEPTH} levels of nesting" if depth >= MAX_DEPTH else f"{MAX_VALUES} values"
            )
            raise yaml.MarkedYAMLError(problem=f"past the limit of {limit}", problem_mark=mark)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                problem = f"{_shown_key(key.value)} is given twice"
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
