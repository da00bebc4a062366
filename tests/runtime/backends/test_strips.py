"""The video network gives the same picture in strips as it does whole."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from damenet.bundle.manifest import load_manifest, verified_path
from damenet.runtime.backends import strips
from damenet.runtime.backends.onnx_runtime import Session
from damenet.weights import SHIPPED_BUNDLE

GRAPHS = load_manifest(SHIPPED_BUNDLE).graphs["video"]


@pytest.fixture(scope="module")
def session():
    return Session(verified_path(SHIPPED_BUNDLE, GRAPHS.master), threads=1)


def inputs(height):
    rng, fed = np.random.default_rng(height), {}
    for name, spec in GRAPHS.inputs.items():
        low, high = (0.001, 0.02) if spec.role == "condition" else (60, 200)
        fed[name] = rng.uniform(low, high, spec.shape_at((height, 64))).astype(spec.dtype)
    return fed


@settings(max_examples=20, deadline=None)
@given(blocks=st.integers(2, 12), threads=st.integers(1, 8))
def test_strips_have_no_seams(session, blocks, threads):
    fed = inputs(32 * blocks)
    whole, joined = session.run(fed), strips.Strips(session, GRAPHS, threads).run(fed)
    np.testing.assert_array_equal(joined["output"], whole["output"])
    assert joined["health"].shape == whole["health"].shape


def test_too_short_a_reach_would_show(session):
    fed, short = inputs(256), GRAPHS.model_copy(update={"reach": 2})
    assert (strips.Strips(session, short, 4).run(fed)["output"] != session.run(fed)["output"]).any()


def test_a_fault_in_one_strip_is_the_frames():
    class Faulty:
        def run(self, fed):
            health = 0.0 if fed["planes"].all() else np.nan
            return {"output": fed["planes"], "health": np.float32([health])}

    fed = inputs(256)
    fed["planes"][..., -1, -1] = 0
    assert np.isnan(strips.Strips(Faulty(), GRAPHS, 4).run(fed)["health"]).all()
