"""A bundle's `manifest.json`: what its graphs are, what they take, and where they came from."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PositiveInt, model_validator

from damenet.bundle.tensors import Specs
from damenet.bundle.verdict import Verdict
from damenet.core.curve import TABLE_SHAPE
from damenet.core.factors import FACTORS
from damenet.core.files import replacing
from damenet.core.settings import MAX_CONFIG_BYTES, Settings, parse_json, validated
from damenet.errors import DamenetError

BUNDLE_VERSION = 4
MANIFEST_NAME = "manifest.json"

Precision = Literal["fp32", "fp16", "int8"]
Network = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$")]
"""A graph's name."""
NETWORKS: tuple[Network, ...] = ("perceiver", "restorer")
"""The graphs that every bundle has."""
FileName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]

CONDITION_INPUTS = {"mask", "scores", "embedding", "thumbnail", "spectrum", "grain"}
_FROM_RUNTIME = {
    "perceiver": {"crops", "thumbnail", "changes", "moving"},
    "condition": CONDITION_INPUTS,
    "restorer": {"frame", "window", *CONDITION_INPUTS},
    "sharpen": {"frame"},
    "video": {"planes", "earlier_output", "earlier_input"},
}
"""The inputs that the runtime makes. A graph's others must be outputs of `condition`."""

SUPPLIED: dict[str, Path] = {}
"""By hash, the graphs that old bundles were given as they loaded, and that lie elsewhere."""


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
    integer: GraphFile | None = None
    """The same graph for a CPU's integer kernels."""
    reach: Annotated[int, Field(gt=0, multiple_of=2)] | None = None
    """The rows on either side that a row of its output depends on; None if that may be all."""
    inputs: Specs = Field(default_factory=dict)
    outputs: Specs = Field(default_factory=dict)

    @property
    def files(self) -> set[GraphFile]:
        return {file for file in (self.graph, self.master, self.integer) if file}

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


class StoredManifest(Settings):
    """The fields of any format, before it is upgraded and checked as a whole."""

    format_version: int = BUNDLE_VERSION
    model_id: str = ""
    """A short hash of the weights, which stays the same in every precision and size."""
    profile: str
    precision: Precision
    factors: tuple[str, ...] = FACTORS
    thresholds: dict[str, Annotated[float, Field(gt=0, lt=1)]]
    views: Views
    size: SizeRule
    curve: Literal["power", "table"] | None = None
    """The form of the `tone` that the condition graph gives; None if it gives none."""
    light_tier: Literal["tone", "photo"] = "tone"
    """The tier that `auto` takes where only the light needs correcting."""
    graphs: dict[Network, Graphs]
    device_graphs: dict[Network, Graphs] = Field(default_factory=dict)
    """What an accelerator runs where a CPU uses OpenCV. They have no weights, and are FP32."""
    engines: tuple[EngineRecord, ...] = ()
    ablations: tuple[str, ...] = ()
    training: tuple[TrainingRecord, ...] = ()
    calibration: dict[str, float] = Field(default_factory=dict)
    """Figures measured while quantising."""
    verdict: Verdict | None = None

    @property
    def all_graphs(self) -> dict[Network, Graphs]:
        return self.graphs | self.device_graphs

    @model_validator(mode="after")
    def _has_its_parts(self) -> "StoredManifest":
        if self.factors != FACTORS or set(self.thresholds) != set(FACTORS):
            raise ValueError(f"factors and thresholds must cover exactly {', '.join(FACTORS)}")
        if not self.graphs.keys() >= set(NETWORKS):
            raise ValueError("graphs must name the perceiver and the restorer")
        return self


class Manifest(StoredManifest):
    @model_validator(mode="after")
    def _is_wired(self) -> "Manifest":
        for network, graph in self.all_graphs.items():
            if not (graph.inputs and graph.outputs):
                raise ValueError(f"graphs.{network} must list its inputs and outputs")
        given = self.graphs["condition"].outputs if "condition" in self.graphs else {}
        for network in self.graphs.keys() & _FROM_RUNTIME.keys():
            for name, spec in self.graphs[network].inputs.items():
                if name not in _FROM_RUNTIME[network] and given.get(name) != spec:
                    raise ValueError(f"{network} takes a {name} that no graph gives")
        if ("tone" in given) != (self.curve is not None):
            raise ValueError("curve and the condition's tone come together")
        if self.curve and (given["tone"].shape[1:] == TABLE_SHAPE) != (self.curve == "table"):
            raise ValueError(f"the condition's tone is not a {self.curve} curve")
        if not self.device_graphs.keys() >= needed_on_device(self):
            raise ValueError(f"video and {', '.join(sorted(needed_on_device(self)))} come together")
        self._check_sides()
        return self

    def _check_sides(self) -> None:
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
        with replacing(bundle / MANIFEST_NAME) as partial:
            partial.write_text(self.model_dump_json(indent=2) + "\n", encoding="utf-8")


def needed_on_device(manifest: StoredManifest) -> set[Network]:
    """The graphs between which an accelerator runs this bundle's video network."""
    needs = {"video": ("motion", "finish"), "sharpen": ("sharpen_motion",)}
    return {name for network in manifest.graphs for name in needs.get(network, ())}


def set_aside(bundle: Path) -> Path:
    """Where export puts a bundle for the instant that it takes to move the new one in."""
    bundle = bundle.resolve()
    return bundle.parent / f".{bundle.name}.old"


def located(bundle: Path) -> Path:
    """The bundle's folder, or the old one if an export was killed in that instant."""
    return set_aside(bundle) if not bundle.exists() and set_aside(bundle).is_dir() else bundle


def load_manifest(bundle: Path) -> Manifest:
    """In the current format, whichever the bundle is stored in."""
    stored = stored_manifest(bundle)
    if stored.format_version < BUNDLE_VERSION:
        from damenet.bundle.upgrade import upgraded  # loads onnx

        stored = upgraded(stored, bundle)
    return validated(Manifest, stored.model_dump(), str(located(bundle) / MANIFEST_NAME))


def stored_manifest(bundle: Path) -> StoredManifest:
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
    return validated(StoredManifest, values, str(path))


def describe_file(path: Path) -> GraphFile:
    return GraphFile(file=path.name, sha256=hashlib.sha256(path.read_bytes()).hexdigest())


def short_hash(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:8]


def verified_path(bundle: Path, graph: GraphFile) -> Path:
    """The graph's path, once its content is known to be what the manifest lists."""
    path = SUPPLIED.get(graph.sha256) or located(bundle) / graph.file
    if not path.is_file() or describe_file(path).sha256 != graph.sha256:
        raise DamenetError(f"{path} is missing or damaged: copy or export the bundle again")
    return path
