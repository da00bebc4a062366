"""A stand-in for `tensorrt`. An engine is the ONNX graph, run by ONNX Runtime on fake GPU memory.

Public names are those of the real module, which test_bindings.py checks; the rest start with `_`.
"""

import enum
import json
import weakref
from types import ModuleType

import numpy as np
import onnx
import onnxruntime


def fake_tensorrt(gpu, version="10.3.0"):
    strongly_typed = 1 if version.startswith("10.") else 0
    flags = {
        "NetworkDefinitionCreationFlag": {"STRONGLY_TYPED": strongly_typed},
        "BuilderFlag": {"TF32": 6},
        "TensorIOMode": {"INPUT": 1, "OUTPUT": 2},
    }
    trt = ModuleType("tensorrt")
    vars(trt).update({name: enum.IntEnum(name, members) for name, members in flags.items()})
    vars(trt).update(__version__=version, nptype=lambda trt_type: trt_type)

    class ILogger:
        Severity = enum.IntEnum("Severity", {"ERROR": 1, "WARNING": 2})

        def log(self, severity, msg):
            raise NotImplementedError

    class IProgressMonitor:
        def phase_start(self, phase_name, parent_phase, num_steps):
            raise NotImplementedError

        def step_complete(self, phase_name, step):
            raise NotImplementedError

        def phase_finish(self, phase_name):
            raise NotImplementedError

    classes = {"ILogger": ILogger, "IProgressMonitor": IProgressMonitor}
    vars(trt).update(classes | _building(gpu, trt) | _running(gpu, trt))
    return trt


def _shape(value):
    return tuple(dim.dim_value or -1 for dim in value.type.tensor_type.shape.dim)


def _building(gpu, trt):
    class ITensor:
        def __init__(self, value):
            self._value = value

        name = property(lambda self: self._value.name)
        shape = property(lambda self: _shape(self._value))

    class INetworkDefinition:
        _model = None
        num_inputs = property(lambda self: len(self._model.graph.input))

        def get_input(self, index):
            return ITensor(self._model.graph.input[index])

    class OnnxParser:
        num_errors = property(lambda self: int("parse" in gpu.failing))

        def __init__(self, network, logger):
            self._network = network

        def parse(self, model):
            self._network._model = onnx.load_from_string(model)
            return not self.num_errors

        def get_error(self, index):
            return "In node 3\nwith operator DFT: unsupported"

    class IOptimizationProfile:
        def __init__(self):
            self._shapes = {}

        def set_shape(self, input, min, opt, max):
            assert min == opt == max
            self._shapes[input] = max

    class ITimingCache:
        def __init__(self, content):
            self._content = content

        def serialize(self):
            return memoryview(self._content)

    class IBuilderConfig:
        __slots__ = ("_cache", "_shapes", "_tf32", "progress_monitor")

        def __init__(self):
            self._cache, self._shapes, self._tf32 = None, {}, True

        def add_optimization_profile(self, profile):
            self._shapes = profile._shapes

        def clear_flag(self, flag):
            self._tf32 &= flag != trt.BuilderFlag.TF32

        def create_timing_cache(self, serialized_timing_cache):
            return (
                None
                if serialized_timing_cache.strip(b"+")
                else ITimingCache(serialized_timing_cache)
            )

        def set_timing_cache(self, cache, ignore_mismatch):
            self._cache = cache
            return True

    class Builder:
        def __init__(self, logger):
            self._logger = logger

        def create_network(self, flags):
            assert flags == 1 << trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED
            return INetworkDefinition()

        def create_builder_config(self):
            return IBuilderConfig()

        def create_optimization_profile(self):
            return IOptimizationProfile()

        def build_serialized_network(self, network, config):
            gpu.builds.append(config)
            config.progress_monitor.phase_start("Timing", None, 1)
            gpu.during_build()
            going = config.progress_monitor.step_complete("Timing", 0)
            config.progress_monitor.phase_finish("Timing")
            if "build" in gpu.failing or not going:
                self._logger.log(trt.ILogger.Severity.ERROR, "out of\nmemory")
                return None
            if config._cache:
                config._cache._content += b"+"  # one mark for each build that it has served
            header = json.dumps(config._shapes).encode()
            return memoryview(header + b"\n" + network._model.SerializeToString())

    classes = (ITensor, INetworkDefinition, OnnxParser, IOptimizationProfile, ITimingCache)
    return {kind.__name__: kind for kind in (*classes, IBuilderConfig, Builder)}


def _running(gpu, trt):
    class IExecutionContext:
        def __init__(self, engine):
            gpu.use("execution context")
            self._session, self._inputs = engine._session, engine._inputs
            self._dtypes = {name: engine.get_tensor_dtype(name) for name in engine._values}
            self._shapes = {name: _shape(value) for name, value in engine._values.items()}
            self._addresses = {}

        def set_input_shape(self, name, shape):
            self._shapes[name] = tuple(shape)
            if any(-1 in self._shapes[name] for name in self._inputs):
                return True
            feed = {name: np.zeros(self._shapes[name], self._dtypes[name]) for name in self._inputs}
            self._shapes |= {name: value.shape for name, value in self._infer(feed).items()}
            return True

        def get_tensor_shape(self, name):
            return self._shapes[name]

        def set_tensor_address(self, name, memory):
            assert type(memory) is int
            self._addresses[name] = memory
            return True

        def execute_async_v3(self, stream_handle):
            gpu.use("launch")
            assert stream_handle == 7
            gpu.before_launch()
            if "launch" in gpu.failing:
                return False
            launch = weakref.WeakMethod(self._launch)  # a CUDA graph does not keep its context
            gpu.queue.append(lambda: launch()())
            return True

        def _launch(self):
            for name, value in self._infer(
                {name: self._view(name) for name in self._inputs}
            ).items():
                self._view(name)[:] = value

        def _view(self, name):
            memory = gpu.memory[self._addresses[name]]
            return np.ndarray(self._shapes[name], self._dtypes[name], buffer=memory)

        def _infer(self, feed):
            names = [output.name for output in self._session.get_outputs()]
            return dict(zip(names, self._session.run(names, feed), strict=True))

        def __del__(self):
            gpu.use("free execution context")

    class ICudaEngine:
        num_io_tensors = property(lambda self: len(self._values))

        def __init__(self, plan):
            gpu.use("engine")
            header, _, model = plan.partition(b"\n")
            graph = onnx.load_from_string(model).graph
            self._profile = json.loads(header)
            self._inputs = [value.name for value in graph.input]
            self._values = {value.name: value for value in (*graph.output, *graph.input)}
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = 1
            self._session = onnxruntime.InferenceSession(model, options)

        def get_tensor_name(self, index):
            return list(self._values)[index]

        def get_tensor_mode(self, name):
            return trt.TensorIOMode.INPUT if name in self._inputs else trt.TensorIOMode.OUTPUT

        def get_tensor_shape(self, name):
            return _shape(self._values[name])

        def get_tensor_dtype(self, name):
            return onnx.helper.tensor_dtype_to_np_dtype(
                self._values[name].type.tensor_type.elem_type
            )

        def get_tensor_profile_shape(self, name, profile_index):
            return [self._profile[name]] * 3

        def create_execution_context(self):
            return IExecutionContext(self)

        def __del__(self):
            gpu.use("free engine")

    class Runtime:
        def __init__(self, logger):
            gpu.use("runtime")
            self._logger = logger

        def deserialize_cuda_engine(self, serialized_engine):
            if "deserialize" in gpu.failing:
                self._logger.log(trt.ILogger.Severity.ERROR, "magic tag does not match")
                return None
            return ICudaEngine(serialized_engine)

        def __del__(self):
            gpu.use("free runtime")

    return {kind.__name__: kind for kind in (IExecutionContext, ICudaEngine, Runtime)}
