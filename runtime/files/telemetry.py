"""The telemetry of a run on files, which is held to the same rule as its other outputs."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from damenet.core.files import real_path
from damenet.runtime.files.outputs import Rule, holds_data
from damenet.runtime.files.receipts import Receipt, fingerprint, put_with_receipt
from damenet.runtime.files.writable import named_write_errors
from damenet.runtime.live.recording.telemetry import is_stream

logger = logging.getLogger(__name__)


@contextmanager
def telemetry_file(
    path: Path, rule: Rule, source: str, resume: bool, ending: Callable[[], tuple[bool, bool]]
) -> Iterator[Path]:
    """The file to append to. Where an earlier run's is in the way, that is a hidden one, which
    takes its place at the end. `ending` then says whether the run was whole, and finished."""
    if is_stream(path):
        with path.open("ab") if path.is_fifo() else nullcontext():  # or its reader would leave
            yield path
        return
    real = real_path(path)
    with rule.writing(path, source) as output:
        is_staged, is_ours = holds_data(path) and not resume, rule.is_free(path, source)
        if is_ours and not is_staged:
            with named_write_errors(path):
                real.touch()
                put_with_receipt(real, real, Receipt(source=source, content=None))
        try:
            yield output.partial if is_staged else path
        finally:
            if is_staged:
                lines = _count_lines(output.partial)
                if lines and not output.keep(lines, *ending()):
                    logger.warning("%s stays as it was, since this run's lines are not whole", path)
            elif is_ours and holds_data(real):
                receipt = Receipt(
                    source=source, content=fingerprint(real), frames=_count_lines(real)
                )
                put_with_receipt(real, real, receipt)
            elif is_ours:
                real.unlink(missing_ok=True)


def _count_lines(path: Path) -> int:
    with path.open("rb") as file:
        return sum(1 for _ in file)
