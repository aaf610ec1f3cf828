"""The program that `workbook` runs. Its arguments are a workbook, a folder and a limit in bytes.

It writes the sheets to the files `0`, `1` and so on, and prints their names as a JSON list.
"""

import csv
import json
import resource
import sys
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path

from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

MAX_EXACT_INTEGER = 2**53


def main(workbook_path: Path, folder: Path, limit: int) -> None:
    limits = {resource.RLIMIT_CORE: 0, resource.RLIMIT_FSIZE: limit, resource.RLIMIT_DATA: limit}
    for kind, value in limits.items():
        # This fails if a lower limit is in force already.
        with suppress(ValueError):
            resource.setrlimit(kind, (value, value))

    names: list[str] = []
    # Given a path, the library would choose the format by the file's suffix.
    with workbook_path.open("rb") as file:
        workbook = CalamineWorkbook.from_filelike(file)
    for metadata in workbook.sheets_metadata:
        if metadata.visible != SheetVisibleEnum.Visible or metadata.typ != SheetTypeEnum.WorkSheet:
            continue
        sheet = workbook.get_sheet_by_name(metadata.name)
        if sheet.start is not None:
            _write_csv(sheet, folder / str(len(names)))
            names.append(metadata.name)
    print(json.dumps(names))


def _write_csv(sheet: CalamineSheet, path: Path) -> None:
    # The library gives a time at midnight as a date, which must be spelled as its neighbours are.
    columns_with_times = {
        index
        for row in sheet.iter_rows()
        for index, cell in enumerate(row)
        if isinstance(cell, datetime)
    }
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(
            [_as_text(cell, index in columns_with_times) for index, cell in enumerate(row)]
            for row in sheet.iter_rows()
        )


def _as_text(cell: object, is_among_times: bool) -> str:
    """Spell a cell as a CSV export does: the number 17850 is `17850`, and a date is ISO 8601."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, float):
        is_exact_integer = cell.is_integer() and abs(cell) < MAX_EXACT_INTEGER
        return str(int(cell)) if is_exact_integer else f"{cell:.15G}"
    if type(cell) is date and is_among_times:
        return f"{cell} 00:00:00"
    return str(cell).lower()


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
