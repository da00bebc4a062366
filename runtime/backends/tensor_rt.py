"""Run a bundle's engines with TensorRT 10.3 or later.

A CUDA context is current only on the thread that pushed it. So one thread makes, uses and frees
everything on the GPU, and any other thread may call the backend. Ctrl-C reaches only the main
thread, and therefore never lands between a copy and its synchronisation.
"""

import logging
import weakref
from pathlib import Path

from damenet.bundle.manifest import Network, load_manifest, located
from damenet.bundle.tensors import require_agreement
from damenet.errors import DamenetError
from damenet.runtime.backends import nvidia
from damenet.runtime.backends.base import Backend, Chain, State, Tensors
from damenet.runtime.backends.device import Device
from damenet.runtime.backends.engine_files import rebuild_advice, usable_engines
from damenet.runtime.backends.worker import Worker

_CLOSE_WAIT_S = 1.0

_log = logging.getLogger(__name__)


class TensorRTBackend(Backend):
    name = "tensorrt"
    slow_s_per_megapixel = 0.2
    thread_safe = True

    def __init__(self, bundle: Path) -> None:
        self.manifest = load_manifest(bundle)
        trt, cuda = nvidia.import_tensorrt(), nvidia.import_cuda()
        self.gpu = self.device = cuda.gpu
        self.precision = self.manifest.precision
        records = usable_engines(bundle, self.manifest, trt.__version__, self.gpu)
        self.accelerated = records.keys() == self.manifest.all_graphs.keys()
        if not self.accelerated:
            advice = rebuild_advice(bundle, self.manifest)
            _log.warning(
                "%s lacks engines for motion and the curve, which is slow: %s", bundle, advice
            )
        self.size = self.manifest.size.model_copy(update={"fixed_hw": records["restorer"].size_hw})
        plans = {network: located(bundle) / record.file for network, record in records.items()}

        self._device = device = Device(trt, cuda)
        self._worker = Worker("damenet-gpu")
        # A context that is still pushed when its thread ends aborts the process.
        self._release = weakref.finalize(self, _release, self._worker, device)
        try:
            self._worker.submit(lambda: device.load(plans)).result()
            for network, path in plans.items():
                listed = self.manifest.all_graphs[network].tensors
                require_agreement(path, listed, device.tensors(network), self.size.fixed_hw)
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
        fetch = tuple(self.manifest.all_graphs[network].outputs)
        return self.run_chain(Chain((network,), fetch, self.size.fixed_hw or (0, 0)), inputs, {})[0]

    def run_chain(self, chain: Chain, inputs: Tensors, state: State) -> tuple[Tensors, State]:
        if not self._release.alive:
            raise DamenetError("the TensorRT backend is closed")
        device = self._device
        return self._worker.submit(lambda: device.run(chain, inputs, state)).result()

    def close(self) -> None:
        self._release()


def _release(worker: Worker, device: Device) -> None:
    worker.submit(device.release)
    worker.stop(_CLOSE_WAIT_S)
