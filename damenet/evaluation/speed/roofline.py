"""What a frame costs, counted from the graphs, and the bound that this puts on each Jetson."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from damenet.bundle.manifest import Network, load_manifest, verified_path
from damenet.calibration.costs import graph_costs


class Board(NamedTuple):
    fp16_tflops: float
    int8_tops: float
    memory_gb_per_s: float


# NVIDIA's dense figures for the GPU alone, at top clocks: the headline TOPS add sparsity and DLA.
BOARDS = {
    "Orin Nano 8GB": Board(10, 20, 68),
    "Orin Nano 8GB Super": Board(17, 33, 102),
    "Orin NX 16GB": Board(15, 30, 102),
    "Orin NX 16GB Super": Board(19, 38, 102),
    "AGX Orin 64GB": Board(43, 85, 205),
}
_GPU_GRAPHS = {
    "tone": ("tone",),
    "video": ("motion", "video", "finish"),
    "video with blur": ("sharpen_motion", "video", "finish"),
    "photo": ("restorer",),
}


@dataclass(frozen=True)
class Counts:
    multiply_adds: int
    int8_multiply_adds: int
    layers: int
    bytes_moved: int


@dataclass(frozen=True)
class Bound:
    compute_ms: float
    memory_ms: float
    max_fps: float


@dataclass(frozen=True)
class FrameCost:
    precision: str
    size_hw: tuple[int, int]
    """The padded size that the restorer runs at."""
    networks: dict[Network, Counts]
    tiers: dict[str, dict[str, Bound]]
    """By board, for a frame that is also perceived."""


def frame_cost(bundle: Path, size_hw: tuple[int, int]) -> FrameCost:
    manifest = load_manifest(bundle)
    padded_hw = manifest.size.fixed_hw or manifest.size.padded(size_hw)
    networks = {}
    for network, graphs in manifest.all_graphs.items():
        costs = graph_costs(verified_path(bundle, graphs.graph), padded_hw)
        networks[network] = Counts(
            costs.multiply_adds, costs.int8_multiply_adds, costs.layers, costs.bytes_moved
        )
    judging = [networks[name] for name in ("perceiver", "condition") if name in networks]
    tiers = {
        tier: {
            name: roofline([*judging, *(networks[graph] for graph in graphs)], board)
            for name, board in BOARDS.items()
        }
        for tier, graphs in _GPU_GRAPHS.items()
        if networks.keys() >= set(graphs)
    }
    return FrameCost(manifest.precision, padded_hw, networks, tiers)


def roofline(networks: list[Counts], board: Board) -> Bound:
    """FP32 is given the FP16 rate, which it cannot beat. A multiply-add is two operations."""
    int8 = sum(counts.int8_multiply_adds for counts in networks)
    floating = sum(counts.multiply_adds for counts in networks) - int8
    compute_ms = 2 * (floating / board.fp16_tflops + int8 / board.int8_tops) / 1e9
    memory_ms = sum(counts.bytes_moved for counts in networks) / board.memory_gb_per_s / 1e6
    return Bound(compute_ms, memory_ms, 1000 / max(compute_ms, memory_ms))
