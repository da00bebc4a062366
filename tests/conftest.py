import hashlib
import os
import sys

import cv2
import pytest
from hypothesis import settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # some tests import onnxruntime themselves
pytest_plugins = ["tests.browser"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

LONGEST_GROUPS = ("export", "test_install", "test_finetune", "test_released_formats")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Under pytest-xdist, tests that share an export or a module's fixtures share a worker.

    The longest groups start first, so that no worker is left to finish one alone.
    """

    def group(item):
        return "export" if item.path.parent.name == "export" else item.path.stem

    items.sort(key=lambda item: group(item) not in LONGEST_GROUPS)
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group(item)))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """A worker can send only UTF-8, and a logged file name need not be."""
    report = yield
    report.sections = [
        (title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections
    ]
    return report


@pytest.fixture(scope="session", autouse=True)
def each_graph_slimmed_once(tmp_path_factory):
    """The device graphs have no weights, so every export traces the same ones, and slimming them
    is half of its time. Each worker finds what the others have slimmed."""
    bundle = sys.modules.get("damenet.export.bundle")  # it needs PyTorch, which may be missing
    if bundle is None:
        yield
        return
    slim, folder = bundle._slimmed, tmp_path_factory.getbasetemp()
    folder = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder

    def slimmed(model):
        path = folder / f"{hashlib.sha256(model.SerializeToString()).hexdigest()}.onnx"
        if not path.exists():
            partial = path.with_suffix(f".{os.getpid()}")
            partial.write_bytes(slim(model).SerializeToString())
            partial.replace(path)
        return type(model).FromString(path.read_bytes())

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bundle, "_slimmed", slimmed)
        yield


@pytest.fixture(scope="session")
def photo_folder(tmp_path_factory):
    """Four real photos that scikit-image ships."""
    from skimage import data

    folder = tmp_path_factory.mktemp("photos")
    for name in ("astronaut", "chelsea", "coffee", "rocket"):
        cv2.imwrite(str(folder / f"{name}.png"), getattr(data, name)()[..., ::-1])
    return folder
