"""`damenet stream` on the fake backend: python -m tests.stream.launch FAKE_AS_JSON FLAGS...

The fake's keys are FakeBackend's arguments, and
    pretend_camera: PretendCamera's pause, to use that as the source;
    fault_every_s: how often the backend raises, returns NaN or hangs, in turn;
    max_file_bytes: the size at which a file meets a full disk.
"""

import itertools
import json
import resource
import sys
import threading
import time

from damenet.runtime.restorer import Restorer

from damenet.cli import stream
from damenet.cli.main import main
from tests.core.fakes import FakeBackend
from tests.stream.rig import PretendCamera

_HANG_S = 3


def inject_faults(backend, every_s):
    for kind in itertools.cycle(["raise", "nan", "hang"]):
        time.sleep(every_s)
        backend.fail_next(kind)
        if kind == "hang":
            backend.hanging.wait()
            time.sleep(_HANG_S)
            backend.wake()


if __name__ == "__main__":
    fake = json.loads(sys.argv[1])
    if pause_s := fake.pop("pretend_camera", None):
        stream.open_source = lambda *_: PretendCamera(pause_s)
    if limit := fake.pop("max_file_bytes", None):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    every_s = fake.pop("fault_every_s", None)
    backend = FakeBackend(**fake)
    if every_s:
        threading.Thread(target=inject_faults, args=(backend, every_s), daemon=True).start()
    stream.Restorer = lambda *_: Restorer(backend=backend)
    raise SystemExit(main(["stream", *sys.argv[2:]]))
