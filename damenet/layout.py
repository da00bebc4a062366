"""Find the five sub-packages that a checkout keeps as top-level folders."""

from collections.abc import Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

TOP_LEVEL = ("calibration", "configs", "export", "runtime", "train")
_PACKAGE = Path(__file__).parent


class Finder(MetaPathFinder):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, name = fullname.partition(".")
        is_outside = name in TOP_LEVEL and not (_PACKAGE / name / "__init__.py").is_file()
        if package == "damenet" and is_outside:
            return PathFinder.find_spec(fullname, [str(_PACKAGE.parent)])
        return None
