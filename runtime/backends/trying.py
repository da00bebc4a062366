"""Run each of a backend's graphs once, to see that it runs and gives numbers."""

import numpy as np

from damenet.errors import DamenetError
from damenet.runtime.backends.base import Backend
from damenet.runtime.model import Model, NotFiniteError, check_finite


def try_every_graph(backend: Backend) -> None:
    model, frame = Model(backend), np.full((64, 64, 3), 128, np.uint8)
    size_hw = backend.size.fixed_hw or backend.size.padded((64, 64))
    try:
        perception = model.perceive(frame)
        condition = model.condition(perception, np.ones_like(perception.scores), "photo")
        model.through("restorer", frame, condition.tensors)
        manifest = backend.manifest
        for network, graph in (
            manifest.all_graphs if backend.accelerated else manifest.graphs
        ).items():
            if network not in ("perceiver", "condition", "restorer"):
                ones = {n: np.ones(s.shape_at(size_hw), s.dtype) for n, s in graph.inputs.items()}
                check_finite(network, backend.run(network, ones))
    except NotFiniteError as error:
        raise DamenetError(f"{error}: export it again, in a higher --precision") from error
