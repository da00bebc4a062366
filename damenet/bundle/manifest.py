"""A bundle's `manifest.json`: what its graphs are, what they take, and where they came from."""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PositiveInt, model_validator

from damenet.core.factors import FACTORS
from damenet.core.files import replacing
from damenet.core.settings import MAX_CONFIG_BYTES, Settings, validated
from damenet.errors import DamenetError

BUNDLE_VERSION = 2  # format 1 lacks only `training[].part` and the graphs' `spectrum`
MANIFEST_NAME = "manifest.json"

Precision = Literal["fp32", "fp16", "int8"]
Network = Literal["perceiver", "restorer"]
NETWORKS: tuple[Network, ...] = ("perceiver", "restorer")
FileName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]


class TrainingRecord(Settings):
    """One stage of one run."""

    network: Network
    part: Literal["tone", "filter"] | None = None
    """The one part of the restorer that the stage trained; None for the whole network."""
    tasks: Literal["seen", "all"]
    steps: int
    minutes: float
    photos: int
    pairs: int


class GraphFile(Settings):
    file: FileName
    sha256: str


class Graphs(Settings):
    """One network's graph in the bundle's precision, and its FP32 master. They may be one file."""

    graph: GraphFile
    master: GraphFile


class Views(Settings):
    """Arguments for `damenet.core.views`."""

    crop_size: PositiveInt
    crop_count: PositiveInt
    thumbnail_size: PositiveInt


class SizeRule(Settings):
    """The restorer takes exactly `fixed_hw`, or else any multiples of `multiple` from `minimum`."""

    multiple: PositiveInt
    minimum: PositiveInt
    fixed_hw: tuple[PositiveInt, PositiveInt] | None = None

    def padded(self, size_hw: tuple[int, int]) -> tuple[int, int]:
        """The smallest size that keeps the multiple and the minimum, and holds `size_hw`."""
        height, width = (-(-max(s, self.minimum) // self.multiple) * self.multiple for s in size_hw)
        return height, width


class EngineRecord(Settings):
    """What an engine was built from and for. It runs nowhere else."""

    network: Network
    file: FileName
    sha256: str
    graph_sha256: str
    precision: Precision
    size_hw: tuple[PositiveInt, PositiveInt] | None
    """The padded frame size; None for the perceiver."""
    tensorrt: str
    gpu: str | None
    """None for a check built by TensorRT for RTX without a GPU, which cannot be run."""


class Manifest(Settings):
    format_version: Literal[1, 2] = 2
    profile: str
    precision: Precision
    factors: tuple[str, ...] = FACTORS
    thresholds: dict[str, Annotated[float, Field(gt=0, lt=1)]]
    views: Views
    size: SizeRule
    graphs: dict[Network, Graphs]
    engines: tuple[EngineRecord, ...] = ()
    ablations: tuple[str, ...] = ()
    training: tuple[TrainingRecord, ...] = ()
    calibration: dict[str, float] = Field(default_factory=dict)
    """Figures measured while quantising."""

    @model_validator(mode="after")
    def _is_whole(self) -> "Manifest":
        if self.factors != FACTORS or set(self.thresholds) != set(FACTORS):
            raise ValueError(f"factors and thresholds must cover exactly {', '.join(FACTORS)}")
        if set(self.graphs) != set(NETWORKS):
            raise ValueError("graphs must name the perceiver and the restorer")
        return self

    def save(self, bundle: Path) -> None:
        with replacing(bundle / MANIFEST_NAME) as partial:
            partial.write_text(self.model_dump_json(indent=2) + "\n", encoding="utf-8")


def load_manifest(bundle: Path) -> Manifest:
    path = bundle / MANIFEST_NAME
    if not path.is_file():
        raise DamenetError(f"{bundle} is not a bundle: it has no {MANIFEST_NAME}")
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise DamenetError(f"{path} is past the limit of {MAX_CONFIG_BYTES // 1024} KiB")
    try:
        values = json.loads(path.read_bytes())
    except ValueError as error:
        raise DamenetError(f"{path} is not valid JSON: {error}") from error
    version = values.get("format_version") if isinstance(values, dict) else None
    if version not in range(1, BUNDLE_VERSION + 1):
        raise DamenetError(
            f"{path} has format {version}, and this release reads formats up to {BUNDLE_VERSION}: "
            "upgrade damenet, or export the bundle again"
        )
    return validated(Manifest, values | {"format_version": BUNDLE_VERSION}, str(path))


def describe_file(path: Path) -> GraphFile:
    return GraphFile(file=path.name, sha256=hashlib.sha256(path.read_bytes()).hexdigest())


def verified_path(bundle: Path, graph: GraphFile) -> Path:
    """The graph's path, once its content is known to be what the manifest lists."""
    path = bundle / graph.file
    if not path.is_file() or describe_file(path) != graph:
        raise DamenetError(f"{path} is missing or damaged: copy or export the bundle again")
    return path
