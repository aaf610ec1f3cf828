"""Event, item and user files, read into a Dataset. The rules are in docs/input.md."""

from nextpick_training.reading.dataset import read_dataset, read_table
from nextpick_training.reading.report import ReadReport

__all__ = ["ReadReport", "read_dataset", "read_table"]
