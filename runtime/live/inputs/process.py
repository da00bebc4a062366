"""Run the capture in a process of its own.

A read that hangs can then be killed, a decoder that crashes takes nothing with it, and what
OpenCV, FFmpeg and GStreamer print (URLs with their passwords) never reaches our stderr.
"""

import os
import pickle
import re
import subprocess
import sys
from contextlib import suppress
from threading import Thread
from typing import Any, NamedTuple

from damenet.runtime.live.inputs.address import LiveAddress
from damenet.runtime.live.inputs.base import Received

_PIPE_BYTES = 1 << 20
_STDERR_WAIT_S = 0.5
_DEFAULTS = {
    "GST_DEBUG": "GST_PIPELINE:1",  # OpenCV can hang in silence on a pipeline that half parses
}
# Only these phrases are passed on, so no spelling of a password can be.
_CAUSES = re.compile(
    r"401 Unauthorized|Unauthorized|403 Forbidden|404 Not Found|Connection refused|No route to host"
    r"|Network is unreachable|Failed to resolve hostname|timed out|timeout triggered|resource busy"
    r"|Permission denied|No cameras available|Internal data stream error|Could not open resource"
    r"|Resource not found|No module named '\w+'"
)
_BAD_PIPELINE = re.compile(
    r"(?:Error opening bin|ERROR.*GST_PIPELINE).*?"
    r'(no element "\w+"|no property "[\w-]+"'
    r"|could not (?:link|set property|parse caps)|syntax error)"
)


class Ended(NamedTuple):
    """The last message of a connection."""

    cause: str = ""
    refused: bool = False
    """Whether trying again would be of no use."""


def start_child(module: str, **streams: Any) -> "subprocess.Popen[bytes]":
    """Run `main` of one of our modules. `streams` are Popen's arguments."""
    # Not -m, which would let files in the working folder stand in for modules.
    start = f"import sys; del sys.path[0]; from {module} import main; main()"
    return subprocess.Popen(
        [sys.executable, "-c", start],
        env=_DEFAULTS | dict(os.environ) | {"PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,  # Ctrl-C is the parent's to handle
        **streams,
    )


class CaptureProcess:
    def __init__(self) -> None:
        self.cause = ""
        """Why the last attempt failed, as far as the libraries said."""
        self.pipeline_mistake = ""
        self._release_s = 0.0
        self._process = start_child(
            "damenet.runtime.live.inputs.worker",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pipesize=_PIPE_BYTES,
        )
        self._listener = Thread(target=self._read_stderr, name="capture-stderr", daemon=True)
        self._listener.start()

    def connect(self, address: LiveAddress) -> None:
        """The address goes through a pipe: a command line is visible to every user."""
        assert self._process.stdin
        self.cause, self._release_s = "", address.release_s
        with suppress(OSError, ValueError):  # `receive` reports a process that has gone
            pickle.dump(address, self._process.stdin)
            self._process.stdin.flush()

    def receive(self) -> Received | Ended | None:
        """None once the process has gone."""
        assert self._process.stdout
        try:
            message: Received | Ended = pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError):
            return None
        return message

    def stop(self) -> None:
        """Let the process release its camera, or else kill it. Any thread may call this."""
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(self._release_s)
        self._process.kill()

    def close(self) -> None:
        assert self._process.stdout
        self.stop()
        self._process.wait()
        self._process.stdout.close()
        self._listener.join(_STDERR_WAIT_S)

    def _read_stderr(self) -> None:
        assert self._process.stderr
        with self._process.stderr as lines:
            for line in lines:
                text = line.decode(errors="replace")
                if mistake := _BAD_PIPELINE.search(text):
                    self.pipeline_mistake = self.pipeline_mistake or mistake[1]
                    self._process.kill()
                elif cause := _CAUSES.search(text):
                    self.cause = self.cause or cause[0]
