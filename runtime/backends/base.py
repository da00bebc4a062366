"""The interface of a backend. docs/bundle.md lists each graph's inputs and outputs."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any, TypeAlias, TypeVar

from numpy.typing import NDArray

from damenet.bundle.manifest import Manifest, Network, SizeRule
from damenet.core import motion
from damenet.core.frames import Floats
from damenet.core.planes import Planes

Tensors: TypeAlias = Mapping[str, NDArray[Any]]
Resident: TypeAlias = Any
"""A tensor that stays where its backend computes. It never changes, and is freed when dropped."""
BackendT = TypeVar("BackendT", bound="Backend")


class Backend(ABC):
    name: str
    manifest: Manifest
    size: SizeRule
    """The frame sizes that this backend's restorer takes; an engine's is fixed."""
    slow_s_per_megapixel = 3.0
    """What the watchdog expects of a call until it has timed one. This suits a weak CPU."""
    reason = ""
    """Why this backend runs where engines were expected; empty if it is the one that was wanted."""
    on_gpu = False
    """Whether the `tone` and `warp` graphs beat their OpenCV twins here."""
    thread_safe = False
    """Whether two threads may be in `run` at once."""

    @abstractmethod
    def run(self, network: Network, inputs: Tensors) -> Tensors:
        """Run one graph, ignoring inputs that it does not declare. The caller owns the outputs."""

    def run_resident(
        self, name: Network, inputs: Tensors, keep: Collection[str], fetch: Collection[str]
    ) -> tuple[Tensors, Mapping[str, Resident]]:
        """As `run`, for state that need not leave the device. Any input may be a `Resident`.

        Gives the outputs named in `fetch` as arrays, and the inputs and outputs named in `keep`.
        """
        outputs = self.run(name, inputs)
        kept = {key: outputs[key] if key in outputs else inputs[key].copy() for key in keep}
        return {key: outputs[key] for key in fetch}, kept

    def follow(self, planes: Planes, last_output: Planes) -> Floats:
        """The flow by which a stream's history is moved."""
        return motion.follow(planes, last_output)

    def interrupt(self) -> None:  # noqa: B027
        """From any thread: make every running `run` raise soon, where that is possible."""

    def close(self) -> None:  # noqa: B027
        """Release whatever the backend holds."""

    def __enter__(self: BackendT) -> BackendT:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
