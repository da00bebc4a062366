"""Run a graph that looks only a few rows around each pixel in strips, one to a core at a time.

A strip's layers stay in the cache, and no thread waits for another between layers. The picture is
the one that a whole frame would give.
"""

import math

import numpy as np

from damenet.bundle.manifest import Graphs
from damenet.core.frames import Floats, Frame
from damenet.core.threads import share_out
from damenet.runtime.backends.base import Runner, Tensors

_STRIP_CELLS = 40_000


class Strips:
    """`runner` takes calls from several threads, and uses one core for each."""

    def __init__(self, runner: Runner, graphs: Graphs, threads: int) -> None:
        assert graphs.reach
        self._runner, self._reach, self._threads = runner, graphs.reach, threads
        self._pictures = [name for name, spec in graphs.inputs.items() if spec.role != "condition"]

    def run(self, inputs: Tensors) -> Tensors:
        height, width = inputs[self._pictures[0]].shape[2:]
        reach, threads = self._reach, self._threads
        count = threads * math.ceil(height * width / _STRIP_CELLS / threads)
        rows = max(2 * math.ceil(height / count / 2), 2 * reach)
        read = min(rows + 2 * reach, height)  # one size for all, so memory is planned once
        strips: dict[int, tuple[Frame, Floats]] = {}

        def work(top: int) -> None:
            first = min(max(top - reach, 0), height - read)
            cut = {name: inputs[name][:, :, first : first + read].copy() for name in self._pictures}
            given = self._runner.run({**inputs, **cut})
            strips[top] = given["output"][:, :, top - first :][:, :, :rows], given["health"]

        share_out(work, range(0, height, rows), threads)
        outputs, healths = zip(*(strips[top] for top in sorted(strips)), strict=True)
        return {"output": np.concatenate(outputs, 2), "health": np.mean(healths, 0)}

    def interrupt(self) -> None:
        self._runner.interrupt()
