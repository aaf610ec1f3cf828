"""A summary of the registry's versions and their metrics, for `models list` and `GET /models`."""

from typing import Any

from nextpick.errors import InputError
from nextpick.registry.registry import Registry

SHOWN_METADATA_KEYS = ("trained", "reindexed_from", "data", "validation", "indexes", "gate")


def describe_versions(registry: Registry) -> dict[str, Any]:
    """Describe every version, and name the live one and the one that a rollback would choose."""
    pointer = registry.pointer()
    names = registry.version_names()
    live = pointer.live
    earlier = [name for name in pointer.earlier if name in names]
    previous = earlier[-1] if earlier else None
    versions = [
        {"version": name, "live": name == live, **_describe_version(registry, name)}
        for name in names
    ]
    return {"live": live, "previous": previous, "versions": versions}


def _describe_version(registry: Registry, name: str) -> dict[str, Any]:
    try:
        manifest = registry.manifest(name)
    except InputError as error:
        return {"error": str(error)}
    stored = manifest.metadata.model_dump()
    shown = {key: stored.get(key) for key in SHOWN_METADATA_KEYS}
    validation = manifest.metadata.validation
    metrics = {"ndcg@10": validation.served_ndcg, "live_ndcg@10": validation.live_ndcg}
    gate = manifest.metadata.gate
    unchecked = None if gate is None else gate.skipped_checks
    return {"created": manifest.created, "metrics": metrics, **shown, "unchecked": unchecked}
