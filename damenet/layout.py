"""Find the sub-packages that are not where Python looks.

A checkout keeps five of them as top-level folders. And a module that has moved still imports under
the name that a release gave it.
"""

import importlib
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

TOP_LEVEL = ("calibration", "configs", "export", "runtime", "train")
MOVED = {
    "configs.loading": "core.settings",
    "configs.manifest": "bundle.manifest",
    "evaluation.benchmark": "evaluation.speed.benchmark",
    "evaluation.classical": "evaluation.quality.classical",
    "evaluation.gallery": "evaluation.quality.gallery",
    "evaluation.machine": "evaluation.speed.machine",
    "evaluation.report": "evaluation.quality.report",
    "evaluation.roofline": "evaluation.speed.roofline",
    "evaluation.samples": "evaluation.quality.samples",
    "evaluation.score_tables": "evaluation.quality.score_tables",
    "evaluation.scores": "evaluation.quality.scores",
    "evaluation.scoring": "evaluation.quality.scoring",
    "evaluation.speed_tables": "evaluation.speed.speed_tables",
    "evaluation.speeds": "evaluation.speed.speeds",
    "evaluation.stopwatch": "evaluation.speed.stopwatch",
    "evaluation.streaming": "evaluation.speed.streaming",
    "evaluation.synthesis": "evaluation.quality.synthesis",
    "evaluation.tally": "evaluation.quality.tally",
    "evaluation.workloads": "evaluation.speed.workloads",
    "files": "core.files",
    "mdur.arrays": "core.frames",
    "mdur.photos": "core.photos",
    "mdur.views": "core.views",
    "runtime.cuts": "runtime.session.cuts",
    "runtime.demo": "runtime.app.demo",
    "runtime.mavlink": "runtime.app.mavlink",
    "runtime.monitor": "runtime.app.monitor",
    "runtime.pipeline": "runtime.app.pipeline",
    "runtime.preview": "runtime.app.preview",
    "runtime.steadiness": "runtime.session.steadiness",
    "train.base_objectives": "train.stages",
    "train.objectives": "train.stages",
    "train.overviews": "train.stages.tone",
    "train.spectra": "train.stages.filter",
    "train.material": "train.data.material",
    "train.models.light": "train.models.legacy.light",
    "train.models.shell": "train.models.edge.shell",
    "train.models.spectrum": "train.models.edge.spectrum",
    "train.models.statistics": "train.models.edge.statistics",
    "train.scenes": "train.data.scenes",
    "train.stage": "train.stages.loop",
}
_PACKAGE = Path(__file__).parent


class Finder(MetaPathFinder):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, name = fullname.partition(".")
        if package != "damenet":
            return None
        if name in TOP_LEVEL and not (_PACKAGE / name / "__init__.py").is_file():
            return PathFinder.find_spec(fullname, [str(_PACKAGE.parent)])
        for old, new in MOVED.items():
            if name == old or name.startswith(f"{old}."):
                return ModuleSpec(fullname, _Alias(f"damenet.{new}{name.removeprefix(old)}"))
        return None


class _Alias(Loader):
    """Both names give one module, so that its classes are the same under either."""

    def __init__(self, name: str) -> None:
        self._name = name

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(self._name)
