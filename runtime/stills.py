"""Restore one photo or a folder of them, keeping names, sub-folders and metadata."""

from collections.abc import Callable
from pathlib import Path

from damenet.configs.stream import StreamConfig
from damenet.runtime.files.jobs import Jobs
from damenet.runtime.files.runner import Runner
from damenet.runtime.restorer import Restorer, Result


def restore_photos(
    restorer: Restorer,
    source: Path,
    output: Path,
    on_result: Callable[[str, Result], None] | None = None,
    as_survey: bool = False,
    overwrite: bool = False,
) -> list[str]:
    """Returns one message for each photo that failed; nothing is written for those.

    `on_result` gets each decoded photo's name below `source`, and its upright result. With
    `as_survey`, all the photos get one decision and one tone curve. Unless `overwrite` is true, a
    file that would be lost raises `DamenetError` before the work starts.
    """
    jobs = Jobs.of_paths([source], str(output), photos_only=True)
    runner = Runner(StreamConfig(survey=as_survey, overwrite=overwrite), jobs, on_result)
    runner.run(restorer)
    return runner.failures
