import sys
from types import ModuleType

import onnx
import onnx.parser
import pytest

from damenet.bundle.manifest import Graphs, describe_file
from tests.core.fake_cuda import Gpu, fake_cuda
from tests.core.fake_tensorrt import fake_tensorrt
from tests.core.fakes import fake_manifest

# Always sees low light, and doubles the picture when that is in the mask.
_GRAPHS = {
    "perceiver": """
        perceiver (uint8[12,64,64,3] crops) => (float[1,8] scores, float[1,4] embedding) {
            scores = Constant <value = float[1,8] {0, 0, 0, 0.9, 0, 0, 0, 0}> ()
            pixels = Cast <to = 1> (crops)
            mean = ReduceMean <keepdims = 0> (pixels)
            ones = Constant <value = float[1,4] {1, 1, 1, 1}> ()
            embedding = Mul (ones, mean)
        }""",
    "restorer": """
        restorer (uint8[1,H,W,3] frame, float[1,8] mask)
            => (uint8[1,H,W,3] restored, float[1] health) {
            pixels = Cast <to = 1> (frame)
            on = ReduceMax <keepdims = 0> (mask)
            added = Mul (pixels, on)
            sum = Add (pixels, added)
            restored = Cast <to = 2> (sum)
            mean = ReduceMean <keepdims = 0> (sum)
            one = Constant <value = float[1] {1}> ()
            health = Mul (mean, one)
        }""",
}


@pytest.fixture
def bundle(tmp_path):
    """A real bundle of two tiny graphs, in a folder whose name needs quoting."""
    folder = tmp_path / "my bundle"
    folder.mkdir()
    graphs = {}
    for network, text in _GRAPHS.items():
        path = folder / f"{network}.onnx"
        onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 19]> {text}'), path)
        graphs[network] = Graphs(graph=describe_file(path), master=describe_file(path))
    fake_manifest(graphs=graphs).save(folder)
    return folder


@pytest.fixture
def gpu(request, monkeypatch):
    """Installs fake TensorRT and pycuda. Parametrise it indirectly for another TensorRT version."""
    gpu = Gpu()
    version = getattr(request, "param", "10.3.0")
    monkeypatch.setitem(sys.modules, "tensorrt", fake_tensorrt(gpu, version))
    monkeypatch.setitem(sys.modules, "pycuda", ModuleType("pycuda"))
    monkeypatch.setitem(sys.modules, "pycuda.driver", fake_cuda(gpu))
    yield gpu
    assert not gpu.misuses


@pytest.fixture
def no_gpu(monkeypatch):
    for module in ("tensorrt", "pycuda", "pycuda.driver"):
        monkeypatch.setitem(sys.modules, module, None)
