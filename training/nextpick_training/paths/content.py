"""Content similarity learns nothing from events but how much to favour popular items."""

from typing import Any

from nextpick_training.job import Job
from nextpick_training.learning.counts import log_counts
from nextpick_training.tuning.options import fit_counted

TIME_SHARE = 0.01
GRID = {"popularity": (0.01, 0.0, 0.03), "decay": (0.7, 0.4, 0.9)}


def fit(job: Job) -> dict[str, Any]:
    arrays = {"log_counts": log_counts(job.events)}
    return fit_counted(job, GRID, lambda _: arrays)
