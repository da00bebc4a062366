"""A bundle's `manifest.json`: what its graphs are, what they take, and where they came from."""

import hashlib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt, model_validator

from damenet.bundle.tensors import Specs, describe_tensors
from damenet.core.curve import TABLE_SHAPE
from damenet.core.factors import FACTORS
from damenet.core.files import replacing
from damenet.core.settings import MAX_CONFIG_BYTES, Settings, parse_json, validated
from damenet.errors import DamenetError

BUNDLE_VERSION = 3
MANIFEST_NAME = "manifest.json"

Precision = Literal["fp32", "fp16", "int8"]
Network = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$")]
"""A graph's name."""
NETWORKS: tuple[Network, ...] = ("perceiver", "restorer")
"""The graphs that every bundle has. Formats 1 and 2 have no others."""
FileName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]

CONDITION_INPUTS = {"mask", "scores", "embedding", "thumbnail", "spectrum"}
_FROM_RUNTIME = {
    "perceiver": {"crops", "thumbnail", "changes", "moving"},
    "condition": CONDITION_INPUTS,
    "tone": {"frame", "window"},
    "restorer": {"frame", "window"},
    "sharpen": {"frame"},
    "video": {"planes", "earlier_output", "earlier_input"},
    "warp": {"last_output", "last_input", "flow"},
}
"""The inputs that the runtime makes. A graph's others must be outputs of `condition`."""


class TrainingRecord(Settings):
    """One stage of one run."""

    network: Network
    part: str | None = None
    """The one part of the restorer that the stage trained; None for the whole network."""
    tasks: Literal["seen", "all"]
    steps: int
    minutes: float
    photos: int
    pairs: int
    unpaired: int = 0


class GraphFile(Settings):
    file: FileName
    sha256: str


class Graphs(Settings):
    """One network's graph in the bundle's precision, and its FP32 master. They may be one file."""

    graph: GraphFile
    master: GraphFile
    inputs: Specs = Field(default_factory=dict)
    outputs: Specs = Field(default_factory=dict)

    @property
    def tensors(self) -> Specs:
        return self.inputs | self.outputs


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
    """The padded frame size; None for a graph that takes no frame."""
    tensorrt: str
    gpu: str | None
    """None for a check built by TensorRT for RTX without a GPU, which cannot be run."""
    power_mode: str | None = None
    """A Jetson's, which decides how much of its GPU is on."""


class Manifest(Settings):
    format_version: Literal[1, 2, 3] = 2
    """Format 1 lacks only `training[].part` and the graphs' `spectrum`, so it loads as 2."""
    profile: str
    precision: Precision
    factors: tuple[str, ...] = FACTORS
    thresholds: dict[str, Annotated[float, Field(gt=0, lt=1)]]
    views: Views
    size: SizeRule
    curve: Literal["power", "table"] | None = None
    """The form of the `tone` that the condition graph gives; None if it gives none."""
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
        if not self.graphs.keys() >= set(NETWORKS):
            raise ValueError("graphs must name the perceiver and the restorer")
        if self.format_version >= 3:
            self._check_wiring()
        elif len(self.graphs) > len(NETWORKS):
            raise ValueError("only format 3 has graphs besides the perceiver and the restorer")
        return self

    def _check_wiring(self) -> None:
        for network, graph in self.graphs.items():
            if not (graph.inputs and graph.outputs):
                raise ValueError(f"graphs.{network} must list its inputs and outputs")
        if "condition" not in self.graphs:
            raise ValueError("graphs must name the condition graph")
        given = self.graphs["condition"].outputs
        if len({"tone" in self.graphs, "tone" in given, self.curve is not None}) > 1:
            raise ValueError("curve, the tone graph and the condition's tone come together")
        if self.curve and (given["tone"].shape[1:] == TABLE_SHAPE) != (self.curve == "table"):
            raise ValueError(f"the condition's tone is not a {self.curve} curve")
        if ("video" in self.graphs) != ("warp" in self.graphs):
            raise ValueError("the video and warp graphs come together")
        for network in self.graphs.keys() & _FROM_RUNTIME.keys():
            for name, spec in self.graphs[network].inputs.items():
                if name not in _FROM_RUNTIME[network] and given.get(name) != spec:
                    raise ValueError(f"{network} takes a {name} that no graph gives")
        views, size = self.views, self.size
        sides = {
            "crops": (views.crop_count, views.crop_size, views.crop_size, 3),
            "thumbnail": (1, views.thumbnail_size, views.thumbnail_size, 3),
            "frame": (1, *(size.fixed_hw or ("height", "width")), 3),
        }
        for network, graph in self.graphs.items():
            for name in sides.keys() & graph.inputs.keys():
                if graph.inputs[name].shape != sides[name]:
                    raise ValueError(f"views or size do not fit the {name} that {network} takes")

    def save(self, bundle: Path) -> None:
        """A bundle of format 2 is written as format 2, which the release that made it can read."""
        newer: Any = {
            "curve": True,
            "training": {"__all__": {"unpaired"}},
            "graphs": {"__all__": {"inputs", "outputs"}},
            "engines": {"__all__": {"power_mode"}},
        }
        text = self.model_dump_json(indent=2, exclude=newer if self.format_version < 3 else None)
        with replacing(bundle / MANIFEST_NAME) as partial:
            partial.write_text(text + "\n", encoding="utf-8")


def set_aside(bundle: Path) -> Path:
    """Where export puts a bundle for the instant that it takes to move the new one in."""
    bundle = bundle.resolve()
    return bundle.parent / f".{bundle.name}.old"


def located(bundle: Path) -> Path:
    """The bundle's folder, or the old one if an export was killed in that instant."""
    return set_aside(bundle) if not bundle.exists() and set_aside(bundle).is_dir() else bundle


def load_manifest(bundle: Path) -> Manifest:
    path = located(bundle) / MANIFEST_NAME
    if not path.is_file():
        raise DamenetError(f"{bundle} is not a bundle: it has no {MANIFEST_NAME}")
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise DamenetError(f"{path} is past the limit of {MAX_CONFIG_BYTES // 1024} KiB")
    values = parse_json(path.read_bytes(), str(path))
    version = values.get("format_version") if isinstance(values, dict) else None
    if not isinstance(version, int) or version not in range(1, BUNDLE_VERSION + 1):
        raise DamenetError(
            f"{path} has format {version!r:.20}, and this release reads formats up to "
            f"{BUNDLE_VERSION}: upgrade damenet, or export the bundle again"
        )
    manifest = validated(Manifest, values | {"format_version": max(version, 2)}, str(path))
    return manifest if version >= 3 else _described(manifest, bundle)


def _described(manifest: Manifest, bundle: Path) -> Manifest:
    """Formats 1 and 2 do not list their tensors, so they are read from the graphs."""
    import onnx

    graphs = dict(manifest.graphs)
    for network, files in manifest.graphs.items():
        try:
            graph = onnx.load(verified_path(bundle, files.graph)).graph
            inputs, outputs = describe_tensors(graph.input), describe_tensors(graph.output)
        except (DamenetError, ValueError):
            continue  # engines run without the graphs, and whatever needs one names the fault
        graphs[network] = files.model_copy(update={"inputs": inputs, "outputs": outputs})
    curve = "power" if "tone" in graphs["restorer"].outputs else None
    return manifest.model_copy(update={"graphs": graphs, "curve": curve})


def describe_file(path: Path) -> GraphFile:
    return GraphFile(file=path.name, sha256=hashlib.sha256(path.read_bytes()).hexdigest())


def verified_path(bundle: Path, graph: GraphFile) -> Path:
    """The graph's path, once its content is known to be what the manifest lists."""
    path = located(bundle) / graph.file
    if not path.is_file() or describe_file(path) != graph:
        raise DamenetError(f"{path} is missing or damaged: copy or export the bundle again")
    return path
