"""What a frame costs, counted from the graphs, and the bound that this puts on each Jetson."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from damenet.bundle.manifest import Network, load_manifest, verified_path
from damenet.calibration.costs import graph_costs
from damenet.evaluation.speed.tiers import tier_graphs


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
    roofline_bound: dict[str, Bound]
    """For the photo tier, by board."""
    tiers: dict[str, dict[str, Bound]] = field(default_factory=dict)
    """The same for each tier."""


def frame_cost(bundle: Path, size_hw: tuple[int, int]) -> FrameCost:
    manifest = load_manifest(bundle)
    padded_hw = manifest.size.fixed_hw or manifest.size.padded(size_hw)
    networks = {}
    for network in manifest.graphs:
        costs = graph_costs(verified_path(bundle, manifest.graphs[network].graph), padded_hw)
        networks[network] = Counts(
            costs.multiply_adds, costs.int8_multiply_adds, costs.layers, costs.bytes_moved
        )
    tiers = {
        tier: {
            name: roofline([networks[g] for g in graphs], board) for name, board in BOARDS.items()
        }
        for tier, graphs in tier_graphs(manifest).items()
    }
    return FrameCost(manifest.precision, padded_hw, networks, tiers["photo"], tiers)


def roofline(networks: list[Counts], board: Board) -> Bound:
    """FP32 is given the FP16 rate, which it cannot beat. A multiply-add is two operations."""
    int8 = sum(counts.int8_multiply_adds for counts in networks)
    floating = sum(counts.multiply_adds for counts in networks) - int8
    compute_ms = 2 * (floating / board.fp16_tflops + int8 / board.int8_tops) / 1e9
    memory_ms = sum(counts.bytes_moved for counts in networks) / board.memory_gb_per_s / 1e6
    return Bound(compute_ms, memory_ms, 1000 / max(compute_ms, memory_ms))
