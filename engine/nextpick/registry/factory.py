"""Choosing the backend for a registry's URL."""

import re
from pathlib import Path

from nextpick.data.ids import stable_hash
from nextpick.errors import InputError
from nextpick.registry.backend import RegistryBackend
from nextpick.registry.local import LocalBackend
from nextpick.registry.s3 import S3Backend

S3_URL_PATTERN = re.compile(r"s3://[\w.-]+(/[^/?*]+)*/?")


def open_backend(url: str, home: Path) -> RegistryBackend:
    """Return the backend for a folder or an `s3://` URL. A bucket keeps local copies in `home`."""
    if "://" not in url:
        return LocalBackend(Path(url).absolute())
    if not S3_URL_PATTERN.fullmatch(url):
        raise InputError("Give --registry a folder, or s3://BUCKET/PREFIX.")
    url_hash = stable_hash(url.rstrip("/")) % 2**32
    return S3Backend(url, cache=home.absolute() / f"copies-{url_hash:08x}")
