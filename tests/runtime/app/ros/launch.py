"""`damenet ros` on the fake backend: python -m tests.runtime.app.ros.launch FLAGS..."""

import sys

from damenet import Restorer
from damenet.cli.main import main
from damenet.runtime.app import controls
from tests.runtime.fakes import FakeBackend

if __name__ == "__main__":
    controls.Restorer = lambda *_: Restorer(backend=FakeBackend())
    raise SystemExit(main(["ros", *sys.argv[1:]]))
