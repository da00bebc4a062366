"""A recording that is tried again and again on a full disk."""

from pathlib import Path

import numpy as np
import pytest

from damenet.runtime.sinks.h264 import X264, Picture
from damenet.runtime.sinks.recorder import Recorder, Recording


def held():
    return sum(each.resolve() == Path("/dev/full") for each in Path("/proc/self/fd").iterdir())


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux")
def test_a_file_that_cannot_be_started_is_not_left_open(tmp_path):
    (tmp_path / "out.mp4").symlink_to("/dev/full")
    data, key = X264((32, 32), 10, True, 100).encode(np.zeros((32, 32, 3), np.uint8), 0)
    recorder = Recorder(Recording(tmp_path / "out.mp4", overwrite=True))
    before = held()
    for _ in range(3):
        with pytest.raises(OSError, match="No space left"):
            recorder.write(Picture(data, key, 0, 0, 9000))
        recorder.close()
    assert held() <= before
