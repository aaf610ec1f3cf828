"""Input files in a bucket, which are read from copies."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nextpick.errors import InputError
from nextpick.util.s3 import bucket_url, open_bucket
from nextpick.util.temporary import temporary_folder


class InputDownloader:
    """A copy's path ends in its bucket and key, so that messages about it name them."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def fetch_all(self, path: Path) -> list[Path]:
        """No shell has expanded a pattern in a URL."""
        if (url := bucket_url(path)) is None:
            return [path]
        with open_bucket(url) as files, suppress(FileNotFoundError):
            if keys := [key for key in sorted(files.glob(url)) if ".." not in key.split("/")]:
                for key in keys:
                    files.get(key, str(self._folder / key), recursive=True)
                return [self._folder / key for key in keys]
        raise InputError(f"There is nothing at {url}. Check the path.")

    def fetch_one(self, path: Path) -> Path:
        first, *others = self.fetch_all(path)
        if others:
            raise InputError(f"{bucket_url(path)} matches {len(others) + 1} files. Name one.")
        return first


@contextmanager
def open_downloader() -> Iterator[InputDownloader]:
    with temporary_folder() as folder:
        yield InputDownloader(folder)
