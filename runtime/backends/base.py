"""The interface of a backend. docs/bundle.md lists each graph's inputs and outputs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, TypeAlias, TypeVar

from numpy.typing import NDArray

from damenet.bundle.manifest import Manifest, Network, SizeRule

Tensors: TypeAlias = Mapping[str, NDArray[Any]]
BackendT = TypeVar("BackendT", bound="Backend")


class Backend(ABC):
    name: str
    manifest: Manifest
    size: SizeRule
    """The frame sizes that this backend's restorer takes; an engine's is fixed."""
    slow_s_per_megapixel = 3.0
    """What the watchdog expects of a call until it has timed one. This suits a weak CPU."""

    @abstractmethod
    def run(self, network: Network, inputs: Tensors) -> Tensors:
        """Run one graph, ignoring inputs that it does not declare. The caller owns the outputs."""

    def interrupt(self) -> None:  # noqa: B027
        """From any thread: make a running `run` raise soon, where that is possible."""

    def close(self) -> None:  # noqa: B027
        """Release whatever the backend holds."""

    def __enter__(self: BackendT) -> BackendT:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
