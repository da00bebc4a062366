"""Decide whether a bundle's engines can run here, before TensorRT reads a byte of them."""

import shlex
from pathlib import Path

from damenet.bundle.manifest import (
    EngineRecord,
    Manifest,
    Network,
    describe_file,
    located,
)
from damenet.errors import DamenetError
from damenet.runtime.backends.jetson import power_mode
from damenet.weights import SHIPPED_BUNDLE


def rebuild_advice(bundle: Path, manifest: Manifest) -> str:
    """The command that gives this bundle engines for this machine."""
    if bundle.resolve() == SHIPPED_BUNDLE.resolve():
        return "run damenet export --output bundle --precision fp16, then pass --model bundle"
    words = ["damenet", "export", "--model", str(bundle), "--output", str(bundle)]
    words += ["--precision", manifest.precision]
    sizes = [record.size_hw for record in manifest.engines if record.size_hw]
    if sizes:
        words += ["--size", f"{sizes[0][1]}x{sizes[0][0]}"]
    return f"on this machine, run {shlex.join(words)}"


def usable_engines(
    bundle: Path, manifest: Manifest, tensorrt_version: str, gpu: str
) -> dict[Network, EngineRecord]:
    """Each engine's record, if all are whole and were built here from the bundle's graphs.

    The networks' engines are enough to run, so the device graphs' may all be absent.
    """
    records = {record.network: record for record in manifest.engines}
    graphs = manifest.all_graphs if records.keys() & manifest.device_graphs else manifest.graphs
    for network in graphs:
        problem = (
            _problem(bundle, manifest, records[network], tensorrt_version, gpu)
            if network in records
            else f"{bundle} has no engine for the {network}"
        )
        if problem:
            raise DamenetError(f"{problem}: {rebuild_advice(bundle, manifest)}")
    return {network: records[network] for network in graphs}


def _problem(
    bundle: Path, manifest: Manifest, record: EngineRecord, tensorrt_version: str, gpu: str
) -> str | None:
    path = located(bundle) / record.file
    if record.gpu is None:
        return f"{path} is only a check, built by TensorRT for RTX without a GPU"
    if record.tensorrt != tensorrt_version:
        return f"{path} was built by TensorRT {record.tensorrt}, not {tensorrt_version}"
    if record.gpu != gpu:
        return f"{path} was built for {record.gpu}, not {gpu}{_power_advice(record)}"
    graph_sha256 = manifest.all_graphs[record.network].graph.sha256
    if (record.graph_sha256, record.precision) != (graph_sha256, manifest.precision):
        return f"{path} was built from another model"
    if not path.is_file() or describe_file(path).sha256 != record.sha256:
        return f"{path} is missing, cut short or replaced"
    return None


def _power_advice(record: EngineRecord) -> str:
    """A Jetson's power mode can switch multiprocessors off, which makes it another GPU."""
    now = power_mode()
    if now is None or now == record.power_mode:
        return ""
    then = f"power mode {record.power_mode}" if record.power_mode else "the mode it was built in"
    return f". The board is in power mode {now}. Go back to {then} with sudo nvpmodel -m NUMBER, or"
