"""Repairs CSV lines with an unquoted cell that starts with a quoted word: `"Big" oak tray`.

Programs that never quote cells write these, most often in TSV files.
"""

import re
from pathlib import Path

from nextpick_training.ingest.formats.csv_dialect import CsvDialect
from nextpick_training.ingest.formats.line_checks import RejectedLine


def restore_lines_with_quoted_words(
    staged: Path, dialect: CsvDialect, rejected: list[RejectedLine]
) -> list[RejectedLine]:
    """Write such lines back into the staged file, properly quoted. Return the other lines."""
    if dialect.quote != '"' or len(dialect.delimiter) > 1:
        return rejected
    repaired = {line.number: text for line in rejected if (text := _repair(line.text, dialect))}
    if not repaired:
        return rejected
    copy = staged.with_suffix(".repaired")
    with staged.open("rb") as source, copy.open("wb") as target:
        for number, line in enumerate(source, start=1):
            target.write(f"{repaired[number]}\n".encode() if number in repaired else line)
    copy.replace(staged)
    return [line for line in rejected if line.number not in repaired]


def _repair(line: str, dialect: CsvDialect) -> str | None:
    """Quote the cells that start with a quoted word. Return None if the line has another fault."""
    delimiter = re.escape(dialect.delimiter)
    escape = re.escape(dialect.escape)
    quoted = rf' *+"(?:[^"{escape}]|{escape}["{escape}])*+" *+'
    quoted_word_first = rf' *+"[^"{delimiter}]++"[^\w"{delimiter}][^{delimiter}]*+'
    plain = rf'(?! *+")[^{delimiter}]*+'
    cell_pattern = re.compile(rf"(?:{quoted}|(?P<literal>{quoted_word_first})|{plain}){delimiter}")

    line += dialect.delimiter
    cells: list[str] = []
    position = 0
    while position < len(line):
        match = cell_pattern.match(line, position)
        if match is None or len(cells) == len(dialect.column_names):
            return None
        cell = match[0].removesuffix(dialect.delimiter)
        if match["literal"]:
            escaped = re.sub(rf'["{escape}]', lambda found: dialect.escape + found[0], cell)
            cell = f'"{escaped}"'
        cells.append(cell)
        position = match.end()
    return dialect.delimiter.join(cells) if len(cells) == len(dialect.column_names) else None
