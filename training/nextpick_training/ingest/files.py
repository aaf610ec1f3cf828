"""Loads a file into raw tables, telling its format from its content."""

import gzip
import io
import re
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import duckdb

from nextpick.errors import InputError
from nextpick_training.ingest.exports.snowplow import detect_snowplow_dialect
from nextpick_training.ingest.formats import compressed, feed, movielens
from nextpick_training.ingest.formats.choice import choose_tables
from nextpick_training.ingest.formats.csv import load_csv
from nextpick_training.ingest.formats.csv_dialect import detect_dialect
from nextpick_training.ingest.formats.structured import load_json, load_parquet
from nextpick_training.ingest.formats.workbook import convert_sheets
from nextpick_training.ingest.nested.flatten import flatten
from nextpick_training.ingest.raw_table import HeaderScorer, RawTable, quote_value
from nextpick_training.ingest.staging import StagingDatabase

PARQUET_SIGNATURE = b"PAR1"
UNSUPPORTED_SIGNATURES = {
    (b"\xd0\xcf\x11\xe0",): "an old spreadsheet (.xls) or one with a password",
    (b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"): "compressed with neither gzip nor zip",
}
SUPPORTED_FORMATS = "CSV, TSV, .xlsx, JSON Lines or Parquet"

QUOTED_CELL = re.compile(r'value ".*"(?= is not valid UTF8)', re.DOTALL)
"""Matches the cell that DuckDB's message quotes from a Parquet file, which may be personal."""

HEAD_LENGTH = 2**18
"""The format of a text file is told from this many characters at its start."""

BYTE_ORDER_MARK = "\ufeff"
JSON_OBJECT_START = r"""\{\s*["'}]"""
JSON_ARRAY_START = rf"\[\s*(?:\[\s*\[|{JSON_OBJECT_START}|\]\s*\Z)"
INDENTED_JSON_OPENING = re.compile(r"\s*+\{ *\n")
JSON_LINE_AFTER_TITLE = r'.*\n\{".*\}\n'
JSON_OPENING = re.compile(
    rf"\s*+(?:{JSON_OBJECT_START}|(?P<array>{JSON_ARRAY_START})|{JSON_LINE_AFTER_TITLE})"
)


@dataclass(frozen=True)
class InputFile:
    """A file to load, and the name that messages give it, since `path` may be a copy."""

    name: str
    path: Path


def unpack(staging: StagingDatabase, file: InputFile) -> list[InputFile]:
    """Return the files in a zip archive. Any other file is returned alone."""
    with _explaining_errors(staging, file):
        if not compressed.is_archive(file.name, file.path):
            return [file]
        folder = staging.folder / staging.new_name()
        paths = compressed.unpack_archive(file.name, file.path, folder)
    return [
        InputFile(f"{file.name}/{_printable(path.relative_to(folder))}", path) for path in paths
    ]


def load_files(
    staging: StagingDatabase,
    source_name: str,
    files: list[InputFile],
    encoding: str | None,
    score_header: HeaderScorer,
) -> list[RawTable]:
    """Load the files that `unpack` gave, and return those of their tables that fit best.

    There is at least one. A bad file raises an `InputError`.
    """
    table_paths = compressed.choose_table_files([file.path for file in files])
    tables = []
    for file in files:
        if file.path in table_paths:
            with _explaining_errors(staging, file):
                loaded = _detect_format_and_load(staging, file, encoding, score_header)
                tables += [flatten(staging, raw, score_header) for raw in loaded]
    return choose_tables(source_name, tables, score_header)


def _printable(path: Path) -> str:
    return "".join(character for character in str(path) if character.isprintable())


@contextmanager
def _explaining_errors(staging: StagingDatabase, file: InputFile) -> Iterator[None]:
    """Turn the errors that a bad file causes in a library into an `InputError`."""
    source_name = file.name
    path = file.path
    try:
        yield
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(
            f"{source_name} is a damaged or truncated gzip file ({error}). Copy or export it again."
        ) from error
    except OSError as error:
        if error.filename != str(path):
            raise
        raise InputError(f"Cannot read {source_name}: {error.strerror}. Check the path.") from error
    except duckdb.Error as error:
        # DuckDB's message names the staged copy, which would mean nothing to the user.
        staged_path_pattern = re.escape(str(staging.folder)) + r"/\w+"
        cause = re.sub(staged_path_pattern, path.stem, str(error))
        cause = QUOTED_CELL.sub("a value", cause).splitlines()[0]
        raise InputError(
            f"Cannot read {source_name}: {cause} "
            f"If the file is damaged or cut short, export it again as {SUPPORTED_FORMATS}."
        ) from error


def _detect_format_and_load(
    staging: StagingDatabase, file: InputFile, encoding: str | None, score_header: HeaderScorer
) -> list[RawTable]:
    # DuckDB sees only this name, so it never takes the user's for a glob or a URL.
    staged = staging.folder / staging.new_name()
    stream: io.BufferedReader
    with file.path.open("rb") as stream:
        signature = stream.peek()
        if signature.startswith(PARQUET_SIGNATURE):
            staged.symlink_to(file.path.resolve())
            return [load_parquet(staging, file.name, staged)]
        if signature.startswith(compressed.ZIP_SIGNATURES):
            return _load_workbook(staging, file, score_header)
        _check_supported(file.name, signature)
        is_gzip = signature.startswith(compressed.GZIP_SIGNATURE)
        content = compressed.open_gzip(file.name, stream) if is_gzip else stream
        if feed.is_xml(content.peek()):
            feed.convert_feed(file.name, content, staged)
            return [load_json(staging, file.name, staged)]
        encoding = encoding or movielens.default_encoding(file.path)
        head = _copy_as_utf8(file.name, content, encoding, staged)
    return [_load_text(staging, file, staged, head, score_header)]


def _load_workbook(
    staging: StagingDatabase, file: InputFile, score_header: HeaderScorer
) -> list[RawTable]:
    """Load each sheet as the CSV file that it would be saved as."""
    if compressed.is_archive(file.name, file.path):
        raise InputError(f"{file.name} is an archive within an archive. Unpack the outer one.")
    sheets = convert_sheets(file.name, file.path, staging.folder / staging.new_name())
    tables = []
    for sheet_name, path in sheets.items():
        name = f"{file.name} (sheet {quote_value(sheet_name)})" if len(sheets) > 1 else file.name
        staged = staging.folder / staging.new_name()
        with path.open("rb") as stream:
            head = _copy_as_utf8(name, stream, "utf-8", staged)
        dialect = detect_dialect(head, score_header, known_delimiter=",")
        if dialect.column_names:
            tables.append(load_csv(staging, name, staged, replace(dialect, quote='"', escape='"')))
    return tables


def _load_text(
    staging: StagingDatabase, file: InputFile, staged: Path, head: str, score_header: HeaderScorer
) -> RawTable:
    """Load the staged copy of a JSON or CSV file, which begins with `head`."""
    source_name = file.name
    if not head.strip():
        raise InputError(f"{source_name} is empty. Check the export that made it.")
    json_opening = JSON_OPENING.match(head)
    if json_opening:
        if json_opening["array"]:
            return load_json(staging, source_name, staged, "array")
        is_indented = INDENTED_JSON_OPENING.match(head)
        return load_json(staging, source_name, staged, "indented" if is_indented else "lines")
    dialect = movielens.detect_headerless_dialect(file.path, head) or detect_snowplow_dialect(head)
    return load_csv(staging, source_name, staged, dialect or detect_dialect(head, score_header))


def _check_supported(source_name: str, signature: bytes) -> None:
    for signatures, description in UNSUPPORTED_SIGNATURES.items():
        if signature.startswith(signatures):
            raise InputError(
                f"{source_name} is {description}. Unpack it, or save it as {SUPPORTED_FORMATS}."
            )


def _copy_as_utf8(source_name: str, stream: io.BufferedReader, encoding: str, staged: Path) -> str:
    """Copy a text to `staged` as UTF-8 with LF line ends, and return how it begins.

    That is the one form that DuckDB parses strictly.
    """
    not_text_message = (
        f"{source_name} is not {encoding} text. "
        "Name its encoding with --encoding, such as cp1252 or utf-16; "
        f"if it is not text at all, export it as {SUPPORTED_FORMATS}."
    )
    try:
        with io.TextIOWrapper(stream, encoding) as text, staged.open("w", encoding="utf-8") as copy:
            head = text.read(HEAD_LENGTH).lstrip(BYTE_ORDER_MARK)
            if "\0" in head:
                raise InputError(f"{not_text_message} It has NUL characters.")
            copy.write(head)
            shutil.copyfileobj(text, copy)
    except UnicodeError as error:
        raise InputError(not_text_message) from error
    except (LookupError, ValueError) as error:
        raise InputError(
            f"There is no text encoding called {encoding!r}. "
            "Give --encoding a name such as cp1252, latin-1 or utf-16."
        ) from error
    return head
