"""The names under which a folder's changed files wait in a bucket, beside the old ones."""

import re

from nextpick.versions.manifest import Manifest

STAGED_NAME_PATTERN = re.compile(r".+\.[0-9a-f]{64}")


def staged_name(file: str, manifest: Manifest) -> str:
    return f"{file}.{manifest.checksums[file]}"


def is_staged(name: str) -> bool:
    return STAGED_NAME_PATTERN.fullmatch(name) is not None


def resolve_current_objects(manifest: Manifest, objects: list[str]) -> dict[str, str]:
    """For each file among a folder's objects, the object that has the manifest's content."""
    current = {name: name for name in objects if not is_staged(name)}
    for file in manifest.checksums.keys() & current.keys():
        if staged_name(file, manifest) in objects:
            current[file] = staged_name(file, manifest)
    return current
