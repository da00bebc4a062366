"""The interface of a backend. docs/bundle.md lists each graph's inputs and outputs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from damenet.bundle.manifest import Manifest, Network, SizeRule
from damenet.bundle.tensors import LAST

Tensors: TypeAlias = Mapping[str, NDArray[Any]]
State: TypeAlias = Any
"""A stream's `last_` tensors: arrays by name, or a handle to where its backend keeps them.

It never changes, so a frame that fails cannot spoil it, and it is freed when dropped.
"""
OPTIONAL_INPUTS = {"frame", "luma", "chroma", "tone"}
"""A chain is given only those that its switches tell it to read."""
BackendT = TypeVar("BackendT", bound="Backend")


class Chain(NamedTuple):
    """Graphs to run in turn on one padded frame. Each reads the others' outputs by name."""

    graphs: tuple[Network, ...]
    fetch: tuple[str, ...]
    """The outputs that are wanted."""
    size_hw: tuple[int, int]


class Runner(Protocol):
    """One graph, loaded."""

    def run(self, inputs: Tensors) -> Tensors: ...
    def interrupt(self) -> None: ...


class Backend(ABC):
    name: str
    manifest: Manifest
    size: SizeRule
    """The frame sizes that this backend's restorer takes; an engine's is fixed."""
    device = "CPU"
    """What the graphs really run on."""
    precision = "fp32"
    """The precision that they really run in."""
    slow_s_per_megapixel = 3.0
    """What the watchdog expects of a call until it has timed one. This suits a weak CPU."""
    reason = ""
    """Why this backend runs where engines were expected; empty if it is the one that was wanted."""
    accelerated = False
    """Whether it runs the manifest's `device_graphs`. If not, OpenCV does their work."""
    thread_safe = False
    """Whether two threads may be in `run` at once."""

    @abstractmethod
    def run(self, network: Network, inputs: Tensors) -> Tensors:
        """Run one graph, ignoring inputs that it does not declare. The caller owns the outputs."""

    def run_chain(self, chain: Chain, inputs: Tensors, state: State) -> tuple[Tensors, State]:
        """Gives the chain's outputs, and the state for the next frame."""
        tensors = {**inputs, **state}
        for graph in chain.graphs:
            taken = self.manifest.all_graphs[graph].inputs
            for name in (taken.keys() & OPTIONAL_INPUTS) - tensors.keys():
                tensors[name] = np.zeros(taken[name].shape_at(chain.size_hw), taken[name].dtype)
            tensors |= self.run(graph, tensors)
        kept = {name: tensors[name.removeprefix(LAST)] for name in state}
        return {name: tensors[name] for name in chain.fetch}, kept

    def interrupt(self) -> None:  # noqa: B027
        """From any thread: make every running `run` raise soon, where that is possible."""

    def close(self) -> None:  # noqa: B027
        """Release whatever the backend holds."""

    def __enter__(self: BackendT) -> BackendT:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
