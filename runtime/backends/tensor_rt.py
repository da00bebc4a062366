"""Run a bundle's engines with TensorRT 10.3 or later and pycuda.

A CUDA context is current only on the thread that pushed it. So one thread makes, uses and frees
everything on the GPU, and any other thread may call the backend. Ctrl-C reaches only the main
thread, and therefore never lands between a copy and its synchronisation.
"""

import weakref
from collections.abc import Collection, Mapping
from pathlib import Path

from damenet.bundle.manifest import Network, load_manifest, located
from damenet.bundle.tensors import require_agreement
from damenet.errors import DamenetError
from damenet.runtime.backends import nvidia
from damenet.runtime.backends.base import Backend, Resident, Tensors
from damenet.runtime.backends.device import Device
from damenet.runtime.backends.engine_files import rebuild_advice, usable_engines
from damenet.runtime.backends.one_graph import run_as_one_graph, skips_condition
from damenet.runtime.backends.worker import Worker

_CLOSE_WAIT_S = 1.0


class TensorRTBackend(Backend):
    name = "tensorrt"
    slow_s_per_megapixel = 0.2
    on_gpu = True
    thread_safe = True

    def __init__(self, bundle: Path) -> None:
        self.manifest = load_manifest(bundle)
        trt, cuda = nvidia.import_tensorrt(), nvidia.import_cuda()
        self.gpu = nvidia.describe_gpu(cuda)
        records = usable_engines(bundle, self.manifest, trt.__version__, self.gpu)
        self.size = self.manifest.size.model_copy(update={"fixed_hw": records["restorer"].size_hw})
        plans = {network: located(bundle) / record.file for network, record in records.items()}

        self._device = device = Device(trt, cuda)
        self._worker = Worker("damenet-gpu")
        # A context that is still pushed when its thread ends aborts the process.
        self._release = weakref.finalize(self, _release, self._worker, device)
        try:
            self._worker.submit(lambda: device.load(plans)).result()
            for network, graph in self.manifest.graphs.items():
                if self.manifest.format_version >= 3:
                    found = device.tensors(network)
                    require_agreement(plans[network], graph.tensors, found, self.size.fixed_hw)
        except BaseException as error:
            self.close()
            if isinstance(error, DamenetError):
                raise DamenetError(f"{error}: {rebuild_advice(bundle, self.manifest)}") from error
            if isinstance(error, cuda.Error):
                raise DamenetError(
                    f"CUDA failed while loading {bundle} ({error}): free some GPU memory, or "
                    "export for a smaller --size"
                ) from error
            raise

    def run(self, network: Network, inputs: Tensors) -> Tensors:
        if skips_condition(self, network, inputs):
            return run_as_one_graph(self, inputs)
        return self._run(network, inputs, (), None)[0]

    def run_resident(
        self, name: Network, inputs: Tensors, keep: Collection[str], fetch: Collection[str]
    ) -> tuple[Tensors, Mapping[str, Resident]]:
        return self._run(name, inputs, keep, fetch)

    def _run(
        self, name: Network, inputs: Tensors, keep: Collection[str], fetch: Collection[str] | None
    ) -> tuple[Tensors, Mapping[str, Resident]]:
        if not self._release.alive:
            raise DamenetError("the TensorRT backend is closed")
        device = self._device
        return self._worker.submit(lambda: device.run(name, inputs, keep, fetch)).result()

    def close(self) -> None:
        self._release()


def _release(worker: Worker, device: Device) -> None:
    worker.submit(device.release)
    worker.stop(_CLOSE_WAIT_S)
