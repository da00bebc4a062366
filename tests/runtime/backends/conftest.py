import sys

import onnx
import onnx.parser
import pytest

from damenet.bundle.manifest import Graphs, describe_file
from damenet.bundle.tensors import describe_tensors
from tests.runtime.backends.fake_cuda import Gpu, fake_cuda_python, fake_pycuda
from tests.runtime.backends.fake_tensorrt import fake_tensorrt
from tests.runtime.fakes import fake_manifest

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
        restorer (uint8[1,height,width,3] frame, float[1,8] mask)
            => (uint8[1,height,width,3] restored, float[1] health) {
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
        graph, file = onnx.load(path).graph, describe_file(path)
        inputs, outputs = describe_tensors(graph.input), describe_tensors(graph.output)
        graphs[network] = Graphs(graph=file, master=file, inputs=inputs, outputs=outputs)
    fake_manifest(graphs=graphs).save(folder)
    return folder


@pytest.fixture
def bindings():
    """Override or parametrise it for "pycuda"."""
    return "cuda-python"


@pytest.fixture
def gpu(request, monkeypatch, bindings):
    """Installs fake TensorRT and CUDA. Parametrise it indirectly for another TensorRT version."""
    gpu = Gpu()
    version = getattr(request, "param", "10.3.0")
    monkeypatch.setitem(sys.modules, "tensorrt", fake_tensorrt(gpu, version))
    drivers = {"cuda-python": None, "pycuda": None}
    drivers[bindings] = (fake_pycuda if bindings == "pycuda" else fake_cuda_python)(gpu)
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", drivers["cuda-python"])
    monkeypatch.setitem(sys.modules, "pycuda.driver", drivers["pycuda"])
    yield gpu
    assert not gpu.misuses


@pytest.fixture
def no_gpu(monkeypatch):
    for module in ("tensorrt", "cuda.bindings.driver", "pycuda.driver"):
        monkeypatch.setitem(sys.modules, module, None)
