"""Makes Arrow batches of text from the rows of a driver that has no Arrow interface."""

from collections.abc import Iterator, Sequence
from itertools import islice

import pyarrow as pa

from nextpick_training.ingest.databases.reader import BINARY_PREFIX
from nextpick_training.ingest.raw_table import sql_column_names

BATCH_ROWS = 20_000


def text_batches(
    rows: Iterator[Sequence[object]], binary_columns: set[int]
) -> Iterator[pa.RecordBatch]:
    """Yield the rows in batches, and add each column that has bytes to `binary_columns`."""
    while batch_rows := list(islice(rows, BATCH_ROWS)):
        arrays = []
        for index, values in enumerate(zip(*batch_rows, strict=True)):
            value_types = set(map(type, values))
            if bytes in value_types:
                binary_columns.add(index)
            is_text = value_types <= {str, type(None)}
            texts = values if is_text else [_as_text(value) for value in values]
            arrays.append(pa.array(texts, pa.large_string()))
        yield pa.record_batch(arrays, names=sql_column_names(len(arrays)))


def _as_text(value: object) -> str | None:
    if isinstance(value, bytes):
        return BINARY_PREFIX + value.hex()
    return None if value is None else str(value)
