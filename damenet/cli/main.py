"""The `damenet` command: picks a sub-command, and turns a user's mistake into one line."""

import argparse
import importlib
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import NoReturn

from damenet import __version__
from damenet.core.files import printable
from damenet.core.memory import is_out_of_memory, keep_frame_buffers
from damenet.errors import DamenetError, hide_secrets
from damenet.runtime.app.console import unblocked_console

COMMANDS = {
    "stream": "restore a camera, videos, photos or folders",
    "ros": "restore a ROS 2 image topic",
    "export": "write an ONNX bundle and build its TensorRT engines",
    "train": "train both networks on clean photos",
    "evaluate": "score a model on the 43 tasks",
    "synthesize": "write the benchmark's pictures, a folder per task",
    "parity": "compare PyTorch, ONNX and engines on real frames",
    "benchmark": "time each stage, backend and precision",
    "doctor": "check this machine, and say how to fix what is missing",
}
_IN_FLIGHT = ("stream", "ros")
_EXTRAS = {
    **dict.fromkeys(["torch", "accelerate", "filelock", "safetensors", "tensorboard"], "train"),
    **dict.fromkeys(["onnxslim", "open_clip", "transformers", "huggingface_hub"], "train"),
    "pycuda": "tensorrt",
    **dict.fromkeys(["pymavlink", "serial"], "mavlink"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {printable(hide_secrets(message))} (see --help)\n")


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(record.message)


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    listing = "\n".join(f"  {name:<12}{summary}" for name, summary in COMMANDS.items())
    parser = _Parser(
        "damenet",
        description=f"Restore drone video on board.\n\ncommands:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument(
        "command", choices=COMMANDS, metavar="COMMAND", help="each has its own --help"
    )
    command = parser.parse_args(argv[:1]).command
    return run_command(command, argv[1:], f"damenet {command}")


def run_command(command: str, argv: Sequence[str] | None = None, prog: str | None = None) -> int:
    """Run `damenet.cli.<command>`, a module with `add_arguments(parser)` and `run(arguments)`."""
    if command in _IN_FLIGHT:
        keep_frame_buffers()
    with unblocked_console() if command in _IN_FLIGHT else nullcontext(), _logging_to_stderr():
        return _run(command, argv, prog)


@contextmanager
def _logging_to_stderr() -> Iterator[None]:
    """Unless the program that called has set logging up itself."""
    root, handler = logging.getLogger(), logging.StreamHandler()
    handler.setFormatter(_Formatter())
    logging.getLogger("damenet").setLevel(logging.INFO)
    if not root.handlers:
        root.addHandler(handler)
    try:
        yield
    finally:
        root.removeHandler(handler)


def _run(command: str, argv: Sequence[str] | None, prog: str | None) -> int:
    try:
        module = importlib.import_module(f"damenet.cli.{command}")
        parser = _Parser(prog, description=module.__doc__)
        module.add_arguments(parser)
        return int(module.run(parser.parse_args(argv)))
    except DamenetError as error:
        message = str(error)
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except ModuleNotFoundError as error:
        extra = _EXTRAS.get((error.name or "").partition(".")[0])
        if extra is None:
            raise
        message = f"this needs {error.name}, of the {extra} extra: pip install '.[{extra}]'"
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        message = "there is not enough memory"
    except KeyboardInterrupt:
        return 130
    print(f"error: {printable(hide_secrets(message).replace(os.linesep, ' '))}", file=sys.stderr)
    return 1
