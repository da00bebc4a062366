"""The fakes may offer nothing that NVIDIA's real bindings lack."""

import enum
import inspect
import json
import os
import re
import subprocess
import sys

import pytest

from tests.runtime.backends.fake_cuda import CUDA_ENUMS, Gpu, fake_cuda_python
from tests.runtime.backends.fake_tensorrt import fake_tensorrt
from tests.runtime.backends.install_bindings import FOLDER, REQUIREMENTS, is_installed

# Prints each dotted name's enum value or docstring. The two versions cannot share a process.
_DESCRIBE = """
import functools, json, sys, tensorrt_bindings as trt
found = {"version": trt.__version__}
for name in sys.argv[1:]:
    try:
        thing = functools.reduce(getattr, name.split("."), trt)
    except AttributeError:
        continue
    found[name] = int(thing) if name.rpartition(".")[2].isupper() else thing.__doc__
print(json.dumps(found))
"""


def public_names(owner, prefix=""):
    is_enum = isinstance(owner, enum.EnumMeta)
    for name, thing in (owner.__members__ if is_enum else vars(owner)).items():
        if not name.startswith("_"):
            yield prefix + name, thing
            if inspect.isclass(thing):
                yield from public_names(thing, f"{prefix}{name}.")


def takes(docstring, parameters):
    """Whether some overload starts with these parameters, and needs no others."""
    for listed in re.findall(r"\w+\((self: .*)\) ->", docstring):
        real = re.findall(r"(?:^|, )(\w+): ((?:(?!, \w+: ).)*)", listed)
        given, rest = real[: len(parameters)], real[len(parameters) :]
        if [name for name, _ in given] == parameters and all(" = " in kind for _, kind in rest):
            return True
    return False


@pytest.mark.parametrize("major", REQUIREMENTS)
def test_the_fakes_names_parameters_and_flags_are_nvidias(major):
    if not is_installed(major):
        pytest.skip(f"TensorRT {major}'s bindings are missing: run install_bindings.py")
    fake = dict(public_names(fake_tensorrt(Gpu(), f"{major}.0.0")))
    paths = dict.fromkeys(["PYTHONPATH", "LD_LIBRARY_PATH"], str(FOLDER / major))
    command = [sys.executable, "-c", _DESCRIBE, *fake]
    real = json.loads(subprocess.check_output(command, env=os.environ | paths))

    assert real["version"].startswith(f"{major}.")
    assert "IExecutionContext.execute_async_v3" in fake
    assert [name for name in fake if name not in real] == []
    for name, thing in fake.items():
        if isinstance(thing, enum.Enum):
            assert real[name] == thing.value, name
        elif inspect.isfunction(thing) and "." in name:
            assert takes(real[name], list(inspect.signature(thing).parameters)), name


def test_the_fake_cuda_has_cuda_pythons_names_values_and_numbers_of_arguments():
    real = pytest.importorskip("cuda.bindings.driver")
    for kind, members in CUDA_ENUMS.items():
        assert {name: int(getattr(getattr(real, kind), name)) for name in members} == members
    functions = {k: v for k, v in vars(fake_cuda_python(Gpu())).items() if k.startswith("cu")}
    assert "cuGraphLaunch" in functions
    for name, function in functions.items():
        counts = (len(inspect.signature(f).parameters) for f in (function, getattr(real, name)))
        assert next(counts) == next(counts), name
