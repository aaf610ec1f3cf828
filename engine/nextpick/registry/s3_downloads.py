"""Downloading a sealed folder from a bucket, while another machine may be replacing its files."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from nextpick.errors import BucketUnavailableError
from nextpick.registry.manifest import (
    MANIFEST_FILE,
    DamagedFolderError,
    Manifest,
    damaged_file_error,
)
from nextpick.registry.staged_files import resolve_current_objects
from nextpick.util.s3 import download, open_bucket

FETCH_ATTEMPTS = 5


class _FolderListing(NamedTuple):
    """A sealed folder in the bucket, as it was seen at one time."""

    manifest_text: bytes
    objects: list[str]
    """The names of its objects other than the manifest."""


def list_objects(registry_url: str, parent: str) -> list[str]:
    """Return the names of all objects under `parent`, relative to it."""
    prefix = f"{registry_url}/{parent}/".removeprefix("s3://")
    with open_bucket(registry_url) as files, suppress(FileNotFoundError):
        return [path[len(prefix) :] for path in files.find(f"{registry_url}/{parent}")]
    return []


def fetch_folder(
    registry_url: str, name: str, target: Path, local_manifest: Manifest | None = None
) -> None:
    """Download and verify a folder, or only its files that differ from `local_manifest`.

    It starts again if the folder was being replaced meanwhile.
    """
    url = f"{registry_url}/{name}"
    listing = _list_sealed_folder(registry_url, name)
    for _ in range(FETCH_ATTEMPTS):
        shutil.rmtree(target, ignore_errors=True)
        try:
            _download(registry_url, name, listing, local_manifest, target)
        except (DamagedFolderError, FileNotFoundError) as error:
            shutil.rmtree(target, ignore_errors=True)
            previous_listing = listing
            listing = _list_sealed_folder(registry_url, name)
            if listing == previous_listing:
                message = str(error).replace(str(target), url)
                raise DamagedFolderError(message) from error
        else:
            return
    raise BucketUnavailableError(f"{url} keeps changing. Try again.")


def _download(
    registry_url: str,
    name: str,
    listing: _FolderListing,
    local_manifest: Manifest | None,
    target: Path,
) -> None:
    url = f"{registry_url}/{name}"
    manifest = Manifest.parse(listing.manifest_text, f"{url}/{MANIFEST_FILE}")
    wanted = resolve_current_objects(manifest, listing.objects)
    if local_manifest is not None:
        changed = dict(manifest.checksums.items() - local_manifest.checksums.items())
        wanted = {file: source for file, source in wanted.items() if file in changed}
        manifest = manifest.model_copy(update={"checksums": changed})
    sources = [f"{url}/{source}" for source in wanted.values()]
    with open_bucket(registry_url) as files:  # It also reports a full disk.
        target.mkdir(parents=True)
        (target / MANIFEST_FILE).write_bytes(listing.manifest_text)
        if wanted:
            download(files, sources, [str(target / file) for file in wanted])
    manifest.verify(target)


def _list_sealed_folder(registry_url: str, name: str) -> _FolderListing:
    """Read a folder's manifest, and only then list its other objects."""
    manifest_url = f"{registry_url}/{name}/{MANIFEST_FILE}"
    try:
        with open_bucket(registry_url) as files:
            manifest_text = bytes(files.cat_file(manifest_url))
    except FileNotFoundError as error:
        raise damaged_file_error(manifest_url) from error
    # A name with `..` in it would be downloaded to somewhere outside the folder.
    objects = {path for path in list_objects(registry_url, name) if ".." not in path.split("/")}
    return _FolderListing(manifest_text, sorted(objects - {MANIFEST_FILE}))
