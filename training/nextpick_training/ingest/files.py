"""Loads a file into a raw table, telling its format from its content."""

import gzip
import io
import re
import shutil
import zlib
from pathlib import Path

import duckdb

from nextpick.errors import InputError
from nextpick_training.ingest import movielens
from nextpick_training.ingest.csv import load_csv
from nextpick_training.ingest.csv_dialect import detect_dialect
from nextpick_training.ingest.raw_table import HeaderScorer, RawTable
from nextpick_training.ingest.staging import StagingDatabase
from nextpick_training.ingest.structured import load_json, load_parquet

SIGNATURE_BYTES = 8
PARQUET_SIGNATURE = b"PAR1"
GZIP_SIGNATURE = b"\x1f\x8b"
UNSUPPORTED_SIGNATURES = {
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): "a spreadsheet (.xlsx, .xls) or a zip archive",
    (b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"): "compressed with something other than gzip",
}
SUPPORTED_FORMATS = "CSV, TSV, JSON Lines or Parquet"

HEAD_LENGTH = 2**18
"""The format of a text file is told from this many characters at its start."""

BYTE_ORDER_MARK = "\ufeff"
JSON_OBJECT_START = r"""\{\s*["'}]"""
JSON_ARRAY_START = rf"\[\s*(?:{JSON_OBJECT_START}|\]\s*\Z)"
JSON_LINE_AFTER_TITLE = r'.*\n\{".*\}\n'
JSON_OPENING = re.compile(
    rf"\s*+(?:{JSON_OBJECT_START}|(?P<array>{JSON_ARRAY_START})|{JSON_LINE_AFTER_TITLE})"
)


def load_file(
    staging: StagingDatabase,
    source_name: str,
    path: Path,
    encoding: str | None,
    score_header: HeaderScorer,
) -> RawTable:
    """Load a Parquet, JSON or CSV file. Text may be gzipped.

    A bad file raises an `InputError`. Messages call it `source_name`, since `path` may be a copy.
    """
    try:
        return _detect_format_and_load(staging, source_name, path, encoding, score_header)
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
        cause = re.sub(staged_path_pattern, path.stem, str(error)).splitlines()[0]
        raise InputError(
            f"Cannot read {source_name}: {cause} "
            f"If the file is damaged or cut short, export it again as {SUPPORTED_FORMATS}."
        ) from error


def _detect_format_and_load(
    staging: StagingDatabase,
    source_name: str,
    path: Path,
    encoding: str | None,
    score_header: HeaderScorer,
) -> RawTable:
    # DuckDB sees only this name, so it never takes the user's for a glob or a URL.
    staged = staging.folder / staging.new_name()
    with path.open("rb") as file:
        signature = file.peek(SIGNATURE_BYTES)
        if signature.startswith(PARQUET_SIGNATURE):
            staged.symlink_to(path.resolve())
            return load_parquet(staging, source_name, staged)
        _check_supported(source_name, signature)
        stream = gzip.GzipFile(fileobj=file) if signature.startswith(GZIP_SIGNATURE) else file
        encoding = encoding or movielens.default_encoding(path)
        head = _copy_as_utf8(source_name, stream, encoding, staged)

    if not head.strip():
        raise InputError(f"{source_name} is empty. Check the export that made it.")
    json_opening = JSON_OPENING.match(head)
    if json_opening:
        return load_json(staging, source_name, staged, is_array=json_opening["array"] is not None)
    dialect = movielens.detect_headerless_dialect(path, head) or detect_dialect(head, score_header)
    return load_csv(staging, source_name, staged, dialect)


def _check_supported(source_name: str, signature: bytes) -> None:
    for signatures, description in UNSUPPORTED_SIGNATURES.items():
        if signature.startswith(signatures):
            raise InputError(
                f"{source_name} is {description}. Unpack it, or save it as {SUPPORTED_FORMATS}."
            )


def _copy_as_utf8(
    source_name: str, stream: io.BufferedReader | gzip.GzipFile, encoding: str, staged: Path
) -> str:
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
