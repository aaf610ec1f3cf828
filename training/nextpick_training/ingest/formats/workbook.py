"""Converts the sheets of an .xlsx workbook to CSV files.

The conversion is a process of its own with limits on its memory and its output. The library holds
a sheet as a full grid, so two cells in far corners would take all the memory and abort it.
"""

import json
import subprocess
import sys
from pathlib import Path

from nextpick.errors import InputError
from nextpick_training.ingest.formats.compressed import open_zip, unpacked_size

CONVERTER = Path(__file__).with_name("workbook_to_csv.py")
BASE_LIMIT_BYTES = 2**28
LIMIT_PER_UNPACKED_BYTE = 10


def convert_sheets(source_name: str, path: Path, folder: Path) -> dict[str, Path]:
    """Write each visible sheet that has cells into `folder`. Return the files by sheet name."""
    with open_zip(source_name, path) as archive:
        limit = BASE_LIMIT_BYTES + LIMIT_PER_UNPACKED_BYTE * unpacked_size(archive)
    folder.mkdir()
    command = [sys.executable, "-P", str(CONVERTER), str(path), str(folder), str(limit)]
    result = subprocess.run(command, capture_output=True, check=False)
    if result.returncode:
        raise InputError(
            f"Cannot read {source_name}: the workbook is damaged, or a sheet spans far more cells "
            "than it fills. Delete any stray cells, or save the sheet as CSV."
        )
    sheet_names: list[str] = json.loads(result.stdout)
    return {name: folder / str(number) for number, name in enumerate(sheet_names)}
