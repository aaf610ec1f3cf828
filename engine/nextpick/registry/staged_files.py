"""Staged files, by which several files of a folder in a bucket are replaced at once.

A bucket has no atomic rename. So each changed file is first uploaded beside the old one, under the
name `FILE.CHECKSUM`. Readers prefer the staged file whose checksum the manifest lists, so writing
the new manifest switches all files at once. Afterwards the staged files overwrite the old ones.
"""

import re

from nextpick.registry.manifest import Manifest

STAGED_NAME_PATTERN = re.compile(r".+\.[0-9a-f]{64}")


def staged_name(file: str, manifest: Manifest) -> str:
    """Return the name under which the manifest's content of a file is staged."""
    return f"{file}.{manifest.checksums[file]}"


def is_staged(name: str) -> bool:
    """Say whether an object's name is that of a staged file."""
    return STAGED_NAME_PATTERN.fullmatch(name) is not None


def resolve_current_objects(manifest: Manifest, objects: list[str]) -> dict[str, str]:
    """Map each file among a folder's objects to the object that has the manifest's content."""
    current = {name: name for name in objects if not is_staged(name)}
    for file in manifest.checksums.keys() & current.keys():
        staged = staged_name(file, manifest)
        if staged in objects:
            current[file] = staged
    return current
