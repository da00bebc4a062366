"""`damenet stream` on the fake backend: python -m tests.runtime.launch FAKE_AS_JSON FLAGS...

The fake's keys are FakeBackend's arguments, and
    pretend_camera: PretendCamera's pause, to use that as the source;
    real_model: true for the shipped bundle in the fake's place;
    fault_every_s: how often the backend raises, returns NaN or hangs, in turn;
    max_file_bytes: the size at which a file meets a full disk.
"""

import itertools
import json
import resource
import sys
import time

import numpy as np

from damenet.cli import stream
from damenet.cli.main import main
from damenet.runtime import model
from damenet.runtime.app import controls
from damenet.runtime.backends.choose import open_backend
from damenet.runtime.live.outputs import outlet
from damenet.runtime.restorer import SHIPPED_BUNDLE, Restorer
from tests.runtime.fakes import FakeBackend
from tests.runtime.rig import PretendCamera

_HANG_S = 3


def inject_faults(backend, every_s):
    run, kinds, due_s = backend.run, itertools.cycle(["raise", "nan", "hang"]), [None]

    def run_with_faults(network, inputs):
        due_s[0] = due_s[0] or time.monotonic() + every_s
        if time.monotonic() < due_s[0]:
            return run(network, inputs)
        kind, due_s[0] = next(kinds), None
        if kind == "raise":
            raise RuntimeError("injected fault")
        if kind == "hang":
            time.sleep(_HANG_S)
        outputs = run(network, inputs)
        if kind == "nan":
            return {k: v * np.nan if v.dtype.kind == "f" else v * 0 for k, v in outputs.items()}
        return outputs

    backend.run = run_with_faults


if __name__ == "__main__":
    fake = json.loads(sys.argv[1])
    if pause_s := fake.pop("pretend_camera", None):
        stream.open_source = lambda *_: PretendCamera(pause_s)
    if limit := fake.pop("max_file_bytes", None):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
        outlet.RETRY_S = 0.1
    every_s = fake.pop("fault_every_s", None)
    backend = (
        open_backend(SHIPPED_BUNDLE, "auto") if fake.get("real_model") else FakeBackend(**fake)
    )
    if not fake.get("real_model"):
        model.is_scene = lambda *_: True  # the tests' numbered frames are flat
    if every_s:
        inject_faults(backend, every_s)
    controls.Restorer = lambda *_: Restorer(backend=backend)
    raise SystemExit(main(["stream", *sys.argv[2:]]))
