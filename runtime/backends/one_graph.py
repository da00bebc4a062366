"""Serve programs that call the restorer of a format 3 bundle as formats 1 and 2 were called."""

from damenet.bundle.manifest import Network
from damenet.runtime.backends.base import Backend, Tensors


def skips_condition(backend: Backend, network: Network, inputs: Tensors) -> bool:
    graphs = backend.manifest.graphs
    if network != "restorer" or "condition" not in graphs or "mask" not in inputs:
        return False
    return not inputs.keys() >= graphs[network].inputs.keys()


def run_as_one_graph(backend: Backend, inputs: Tensors) -> Tensors:
    given = dict(backend.run("condition", inputs))
    if "tone" in given and "keep" in inputs and (keep := inputs["keep"]).any():
        given["tone"] = given["tone"] * (1 - keep) + inputs["earlier_tone"] * keep
    feed = {**inputs, **given}
    outputs = backend.run(
        "restorer", {n: feed[n] for n in backend.manifest.graphs["restorer"].inputs}
    )
    return {**outputs, "tone": given["tone"]} if "tone" in given else outputs
