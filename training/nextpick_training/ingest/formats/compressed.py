"""Unpacks gzip files and zip archives, and refuses those that grow out of proportion."""

import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from nextpick.errors import InputError

GZIP_SIGNATURE = b"\x1f\x8b"
ZIP_SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")
WORKBOOK_MEMBER = "xl/workbook.xml"

MAX_RATIO = 200
ALWAYS_ALLOWED_BYTES = 20_000_000
MAX_MEMBERS = 1_000
MAX_RATIO_OF_PACKED_MEMBER = 10
"""A file that is compressed already shrinks little in an archive, unless it is a bomb."""

DOCUMENT_NAME = re.compile(r"(?i)readme|licen[cs]e")
TABLE_SUFFIXES = frozenset(
    {".csv", ".tsv", ".tab", ".txt", ".dat", ".json", ".jsonl", ".ndjson"}
    | {".parquet", ".xml", ".xlsx", ".gz"}
)


class _CountingReader(io.RawIOBase):
    """Reads another stream, and calls `check` with the number of bytes read so far."""

    def __init__(
        self, stream: io.BufferedIOBase, check: Callable[[int], None] | None = None
    ) -> None:
        self.count = 0
        self._stream = stream
        self._check = check

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._stream.readinto(buffer)
        self.count += size
        if self._check:
            self._check(self.count)
        return size


def open_gzip(source_name: str, file: io.BufferedReader) -> io.BufferedReader:
    """Return a gzip file's content, as a stream that raises an `InputError` if it is a bomb."""
    packed = _CountingReader(file)
    unpacked = _CountingReader(
        gzip.GzipFile(fileobj=packed), lambda size: _check_ratio(source_name, packed.count, size)
    )
    return io.BufferedReader(unpacked, buffer_size=2**18)


def is_archive(source_name: str, path: Path) -> bool:
    """Tell whether a file is a zip archive of other files, which a workbook is not."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        if not file.peek().startswith(ZIP_SIGNATURES):
            return False
    with open_zip(source_name, path) as archive:
        return WORKBOOK_MEMBER not in archive.namelist()


@contextmanager
def open_zip(source_name: str, path: Path) -> Iterator[zipfile.ZipFile]:
    """Open a zip archive or a workbook, once its sizes are found to be within the limits.

    The sizes that it declares are enough, because `zipfile` never unpacks more than those.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            _check_ratio(source_name, path.stat().st_size, unpacked_size(archive))
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeError) as error:
        raise InputError(
            f"{source_name} is a damaged or truncated .zip or .xlsx file ({error}). "
            "Copy or export it again."
        ) from error


def unpacked_size(archive: zipfile.ZipFile) -> int:
    return sum(member.file_size for member in archive.infolist())


def unpack_archive(source_name: str, path: Path, folder: Path) -> list[Path]:
    """Unpack an archive into `folder`, and return its files in the order of their names."""
    with open_zip(source_name, path) as archive:
        members = [member for member in archive.infolist() if _is_visible_file(member)]
        if len(members) > MAX_MEMBERS:
            raise InputError(
                f"{source_name} holds {len(members):,} files, and may hold {MAX_MEMBERS:,}. "
                "Unpack it, and name the files to read."
            )
        paths = {_unpack_member(source_name, archive, member, folder) for member in members}
    return sorted(paths, key=_natural_order)


def choose_table_files(paths: list[Path]) -> list[Path]:
    """Return an archive's only file, or else those whose names suggest a table."""
    if len(paths) == 1:
        return paths
    return [
        path
        for path in paths
        if path.suffix.lower() in TABLE_SUFFIXES and not DOCUMENT_NAME.search(path.name)
    ]


def _is_visible_file(member: zipfile.ZipInfo) -> bool:
    """Leave out folders, hidden files, macOS's metadata and Excel's lock files."""
    path = PurePosixPath(member.filename)
    is_hidden = not path.name or path.name.startswith((".", "~$")) or "__MACOSX" in path.parts
    return not is_hidden and not member.is_dir()


def _unpack_member(
    source_name: str, archive: zipfile.ZipFile, member: zipfile.ZipInfo, folder: Path
) -> Path:
    is_encrypted = member.flag_bits & 1
    # `zipfile` cannot unpack the other methods in bounded steps.
    if is_encrypted or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError(
            f"{source_name} has a password or an unusual kind of compression. "
            "Unpack it, and name the files to read."
        )
    with archive.open(member) as file:
        is_packed = file.read(4).startswith((GZIP_SIGNATURE, *ZIP_SIGNATURES))
    if is_packed and member.file_size > MAX_RATIO_OF_PACKED_MEMBER * member.compress_size:
        raise _too_compressed(source_name)
    try:
        # `extract` drops any `..` and any leading slash, so the file stays in the folder.
        return Path(archive.extract(member, folder))
    except OSError as error:
        raise InputError(f"Cannot unpack {source_name}: {error.strerror}.") from error


def _natural_order(path: Path) -> str:
    """Return a key by which `part-2` sorts before `part-10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))


def _check_ratio(source_name: str, packed_size: int, size: int) -> None:
    if size > max(ALWAYS_ALLOWED_BYTES, MAX_RATIO * packed_size):
        raise _too_compressed(source_name)


def _too_compressed(source_name: str) -> InputError:
    return InputError(
        f"{source_name} unpacks to over {MAX_RATIO} times its size, as a decompression bomb does. "
        "If you trust it, unpack it or save it as CSV, and name the result."
    )
