"""Opening a file, and telling its format from its content."""

import gzip
import io
import re
import shutil
import zlib
from pathlib import Path

import duckdb

from nextpick.errors import InputError
from nextpick_training.ingest import movielens
from nextpick_training.ingest.csv import HeaderScorer, detect_dialect, load_csv
from nextpick_training.ingest.raw_table import RawTable
from nextpick_training.ingest.staging import StagingDatabase
from nextpick_training.ingest.structured import load_json, load_parquet

HEAD_LENGTH = 2**18
JSON_OBJECT_START = r"""\{\s*["'}]"""
JSON_OPENING = re.compile(
    rf'\s*+(?:{JSON_OBJECT_START}|(?P<array>\[\s*(?:{JSON_OBJECT_START}|\]\s*\Z))|.*\n\{{".*\}}\n)'
)
SUPPORTED_FORMATS = "CSV, TSV, JSON Lines or Parquet"
NOT_TEXT_MESSAGE = (
    "{} is not {} text. Name its encoding with --encoding, such as cp1252 or utf-16; "
    f"if it is not text at all, export it as {SUPPORTED_FORMATS}."
)
UNSUPPORTED_SIGNATURES = {
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): "a spreadsheet (.xlsx, .xls) or a zip archive",
    (b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"): "compressed with something other than gzip",
}


def load_file(
    staging: StagingDatabase, path: Path, encoding: str | None, score: HeaderScorer
) -> RawTable:
    try:
        return _load(staging, path, encoding, score)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(
            f"{path} is a damaged or truncated gzip file ({error}). Copy or export it again."
        ) from error
    except OSError as error:
        if error.filename != str(path):
            raise
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except duckdb.Error as error:
        cause = re.sub(re.escape(str(staging.folder)) + r"/\w+", path.stem, str(error))
        raise InputError(
            f"Cannot read {path}: {cause.splitlines()[0]} "
            f"If the file is damaged or cut short, export it again as {SUPPORTED_FORMATS}."
        ) from error


def _load(
    staging: StagingDatabase, path: Path, encoding: str | None, score: HeaderScorer
) -> RawTable:
    # DuckDB sees only this name, so it never takes the user's for a glob or a URL.
    staged = staging.folder / staging.new_name()
    with path.open("rb") as file:
        start = file.peek(8)
        if start.startswith(b"PAR1"):
            staged.symlink_to(path.resolve())
            return load_parquet(staging, path, staged)
        for signatures, kind in UNSUPPORTED_SIGNATURES.items():
            if start.startswith(signatures):
                raise InputError(f"{path} is {kind}. Unpack it, or save it as {SUPPORTED_FORMATS}.")
        data = gzip.GzipFile(fileobj=file) if start.startswith(b"\x1f\x8b") else file
        head = _copy_text(path, data, encoding or movielens.default_encoding(path), staged)
    if not head.strip():
        raise InputError(f"{path} is empty. Check the export that made it.")
    if opening := JSON_OPENING.match(head):
        return load_json(staging, path, staged, is_array=opening["array"] is not None)
    dialect = movielens.detect_headerless_dialect(path, head) or detect_dialect(head, score)
    return load_csv(staging, path, staged, dialect)


def _copy_text(path: Path, data: io.BufferedReader | gzip.GzipFile, encoding: str, to: Path) -> str:
    """Write the one form that DuckDB parses strictly, UTF-8 with LF, and return how it begins."""
    try:
        with io.TextIOWrapper(data, encoding) as text, to.open("w", encoding="utf-8") as copy:
            head = text.read(HEAD_LENGTH).lstrip("\ufeff")
            if "\0" in head:
                raise InputError(
                    f"{NOT_TEXT_MESSAGE.format(path, encoding)} It has NUL characters."
                )
            copy.write(head)
            shutil.copyfileobj(text, copy)
    except UnicodeError as error:
        raise InputError(NOT_TEXT_MESSAGE.format(path, encoding)) from error
    except (LookupError, ValueError) as error:
        raise InputError(
            f"There is no text encoding called {encoding!r}. "
            "Give --encoding a name such as cp1252, latin-1 or utf-16."
        ) from error
    return head
