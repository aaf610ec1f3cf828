"""Downloads input files from an S3 bucket, so that they can be read as local files."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nextpick.errors import InputError
from nextpick.util.s3 import bucket_url, open_bucket
from nextpick.util.temporary import temporary_folder


class InputDownloader:
    """Copies files from buckets into a folder. A local path is returned as it is.

    A copy's path ends in its bucket and key, so that messages about it name them.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def fetch_all(self, path: Path) -> list[Path]:
        """Download all that a URL matches. It may hold wildcards, which no shell has expanded."""
        url = bucket_url(path)
        if url is None:
            return [path]
        with open_bucket(url) as bucket, suppress(FileNotFoundError):
            keys = [key for key in sorted(bucket.glob(url)) if ".." not in key.split("/")]
            for key in keys:
                bucket.get(key, str(self._folder / key), recursive=True)
            if keys:
                return [self._folder / key for key in keys]
        raise InputError(f"There is nothing at {url}. Check the path.")

    def fetch_one(self, path: Path) -> Path:
        """Download the one file that a URL matches."""
        copies = self.fetch_all(path)
        if len(copies) > 1:
            raise InputError(f"{bucket_url(path)} matches {len(copies)} files. Name one.")
        return copies[0]


@contextmanager
def open_downloader() -> Iterator[InputDownloader]:
    """Open a downloader whose copies are removed afterwards."""
    with temporary_folder() as folder:
        yield InputDownloader(folder)
