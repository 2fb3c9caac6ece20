"""`materialize`: from a source to a finished dataset."""

import errno
import os
import time
from dataclasses import replace
from typing import Unpack

from augpipe.errors import AugpipeError
from augpipe.job.claim import record_to_join
from augpipe.job.ranks import find_share
from augpipe.job.result import Result
from augpipe.job.run import Run
from augpipe.job.state import OtherJobError
from augpipe.options import JobOptions
from augpipe.options.keywords import JobKeywords
from augpipe.options.signatures import takes
from augpipe.policy import Policy
from augpipe.sources import Source
from augpipe.sources.dataset import CACHE_FOLDER
from augpipe.storage import ChangedError, Location, Store, open_store


@takes(JobOptions)
def materialize(
    source: Source,
    out: Location,
    *,
    config: str | os.PathLike[str] | None = None,
    dry_run: bool = False,
    overwrite: bool = False,
    **options: Unpack[JobKeywords],
) -> Result:
    """Write augmented WebDataset shards. The same call again resumes or repairs them, or adds more `copies`.

    Args:
        source: A folder, file, glob or brace pattern, here or in a bucket; or images and labels in memory.
        out: A new or empty folder, or one that holds this job.
        config: A TOML file of options, which keywords override.
        dry_run: Only say how the source is read and what would be written.
        overwrite: Replace another dataset that augpipe wrote at `out`, once the new one is whole.
    """
    started, settings = time.perf_counter(), JobOptions.parse(options, config)
    Policy.load(settings.policy)  # a mistyped one fails before any indexing
    share, store = find_share(settings.rank, settings.world_size), open_store(out)

    def attempt(device: str) -> Result:
        run = Run(source, store, settings.model_copy(update={"device": device}), share, overwrite)
        return run.rehearse() if dry_run else run.write()

    try:
        device = _device(settings, store, overwrite)
        try:
            result = attempt(device)
        except OtherJobError:
            if _device(settings, store, overwrite) == device:
                raise
            result = attempt("cpu")  # on which another rank began a moment earlier
        except ChangedError as error:
            if not error.name.startswith(CACHE_FOLDER):
                raise
            result = attempt(device)  # another rank has finished, and cleared what was unpacked
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise AugpipeError(
            f"Cannot write to {store.location}: {error.strerror}. Finished shards are kept: make room and run again."
        ) from None
    return replace(result, seconds=round(time.perf_counter() - started, 3))


def _device(settings: JobOptions, out: Store, overwrite: bool) -> str:
    """Under "auto", a job that began on the CPU goes on there. One that began on a GPU refuses a CPU."""
    record = record_to_join(out, overwrite)
    return "cpu" if settings.device == "auto" and record and record["options"]["device"] == "cpu" else settings.device
