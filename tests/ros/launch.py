"""`damenet ros` on the fake backend: python -m tests.ros.launch FLAGS..."""

import sys

from damenet import Restorer
from damenet.cli import ros
from damenet.cli.main import main
from tests.core.fakes import FakeBackend

if __name__ == "__main__":
    ros.Restorer = lambda *_: Restorer(backend=FakeBackend())
    raise SystemExit(main(["ros", *sys.argv[1:]]))
