"""The Python API: restore a picture or a stream, and never lose a frame to a fault."""

import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import Any, cast

from numpy.typing import NDArray

from damenet.configs import controls
from damenet.core.factors import FACTORS
from damenet.core.frames import Floats, Frame
from damenet.core.picture import Picture
from damenet.errors import DamenetError, one_line
from damenet.runtime.backends.base import Backend
from damenet.runtime.backends.choose import open_backend
from damenet.runtime.capture import Capture, check_frame
from damenet.runtime.model import Tier
from damenet.runtime.restore import still
from damenet.runtime.restore.guard import Guard
from damenet.runtime.restore.result import Mode, Result
from damenet.runtime.restore.session import Session
from damenet.runtime.restore.still import Decision
from damenet.runtime.restore.watchdog import FILE_TIMEOUT, LIVE_TIMEOUT
from damenet.weights import SHIPPED_BUNDLE

__all__ = ["Decision", "Mode", "Restorer", "Result", "Session"]


class Restorer:
    """Restores frames with a bundle, by default the shipped one.

    `backend` is "auto", a backend's name, or an open Backend, which its owner closes.
    Any thread may call it or set a control. A bad value raises `DamenetError` and changes nothing.
    """

    def __init__(
        self,
        bundle: str | Path | None = None,
        backend: str | Backend = "auto",
        tier: str = "auto",
        min_fps: float = 20,
    ) -> None:
        folder = SHIPPED_BUNDLE if bundle is None else Path(bundle)
        self.backend = (
            backend
            if isinstance(backend, Backend)
            else open_backend(folder, cast(controls.BackendName, backend))
        )
        self._guard = Guard(self.backend, LIVE_TIMEOUT, FILE_TIMEOUT)
        self._release = weakref.finalize(self, self._guard.close, self.backend is not backend)
        self._setting = threading.Lock()
        try:
            self.tier, self.min_fps = tier, min_fps
        except BaseException:
            self.close()
            raise

    def restore(
        self, frame: Frame, valid: NDArray[Any] | None = None, decision: Decision | None = None
    ) -> Result:
        """Restore one (H, W, 3) uint8 BGR picture of any size, with no memory of others.

        Where `valid`, (H, W) bool, is false, pixels are not judged. A `decision` stands in for the
        picture's own.
        """
        check_frame(frame)
        still.check_valid(valid, frame)
        model = self._guard.file_model
        return self._guard.result(
            Capture(Picture(frame), 0, 0.0),
            lambda asked: still.restore_picture(model, frame, asked, valid, decision),
        )

    def decide(
        self, frame: Frame, valid: NDArray[Any] | None = None, scores: Floats | None = None
    ) -> Decision:
        """What `restore` would do, with `scores` in place of the picture's own. A fault raises."""
        check_frame(frame)
        still.check_valid(valid, frame)
        try:
            return still.decide(self._guard.file_model, frame, self._guard.controls, valid, scores)
        except DamenetError:
            raise
        except Exception as error:
            raise DamenetError(one_line(error)) from error

    def session(self, live: bool = False) -> Session:
        """A stream to feed a frame at a time. A `live` one keeps up `min_fps`."""
        return Session(self._guard, live, owner=self)

    def stream(
        self, frames: Iterable[Capture | Frame | Picture], live: bool | None = None
    ) -> Iterator[Result]:
        """One result for each frame, steady over time.

        Unless `live` is given, a source says whether it is. Bare arrays count as a 30 fps file, and
        captures of your own as live if the first bears the present time.
        """
        live = getattr(frames, "live", None) if live is None else live
        session = None
        for item in frames:
            if live is None:
                live = isinstance(item, Capture) and item.age_s() is not None
            session = session or self.session(live)
            yield session.step(item)

    def close(self) -> None:
        """Streams on other threads end at once, with a `DamenetError`."""
        self._release()

    def __enter__(self) -> "Restorer":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def faults(self) -> int:
        """How many frames have gone out raw because of a fault."""
        return self._guard.faults

    @faults.setter
    def faults(self, count: int) -> None:
        self._guard.faults = count

    @property
    def model_id(self) -> str:
        """A short hash of the weights."""
        return self.backend.manifest.model_id

    @property
    def device(self) -> str:
        """What the networks really run on: "CPU", or a GPU's name."""
        return self.backend.device

    @property
    def precision(self) -> str:
        """The precision that they really run in, such as "fp32" or "int8"."""
        return self.backend.precision

    @property
    def tiers(self) -> tuple[Tier, ...]:
        """The tiers that this bundle has, lightest first."""
        return self._guard.file_model.tiers

    @property
    def bypass(self) -> bool:
        """While true, frames go out raw and the backend is not called."""
        return self._guard.controls.bypass

    @bypass.setter
    def bypass(self, bypass: bool) -> None:
        self._set(bypass=controls.checked_bypass(bypass))

    @property
    def factors(self) -> Mapping[str, str]:
        """Each factor's switch: "off", "auto" or "on". Those left out of an assignment are auto."""
        return MappingProxyType(dict(zip(FACTORS, self._guard.controls.switches, strict=True)))

    @factors.setter
    def factors(self, factors: Mapping[str, str]) -> None:
        self._set(switches=controls.checked_factors(factors))

    @property
    def strength(self) -> float:
        """From 0, which gives the input, to 1."""
        return self._guard.controls.strength

    @strength.setter
    def strength(self, strength: float) -> None:
        self._set(strength=controls.checked_strength(strength))

    @property
    def protected(self) -> Sequence[tuple[int, int, int, int]]:
        """Regions (x, y, width, height) that are left as they came, and that are not judged."""
        return tuple((x, y, w, h) for x, y, w, h in self._guard.controls.protected)

    @protected.setter
    def protected(self, regions: Sequence[tuple[int, int, int, int]]) -> None:
        self._set(protected=controls.checked_regions(regions))

    @property
    def tier(self) -> str:
        """One of `tiers`, or "auto" for the lightest that removes all that is there."""
        return self._guard.controls.tier

    @tier.setter
    def tier(self, tier: str) -> None:
        self._set(tier=controls.checked_tier(tier, self.tiers))

    @property
    def min_fps(self) -> float:
        """A live stream falls back to the tone tier to keep up this rate. 0 turns that off."""
        return self._guard.controls.min_fps

    @min_fps.setter
    def min_fps(self, min_fps: float) -> None:
        self._set(min_fps=controls.checked_min_fps(min_fps))

    def _set(self, **changes: Any) -> None:
        with self._setting:
            self._guard.controls = replace(self._guard.controls, **changes)
