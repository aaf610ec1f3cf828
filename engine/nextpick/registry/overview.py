"""The versions with their figures, for `models list` and `GET /models`."""

from typing import Any

from nextpick.errors import InputError
from nextpick.registry.registry import Registry

SHOWN_METADATA_KEYS = ("trained", "reindexed_from", "data", "validation", "indexes", "gate")


def describe_versions(registry: Registry) -> dict[str, Any]:
    pointer, names = registry.pointer(), registry.version_names()
    live, earlier = pointer.live, [name for name in pointer.earlier if name in names]
    versions = [
        {"version": name, "live": name == live, **_describe(registry, name)} for name in names
    ]
    return {"live": live, "previous": earlier[-1] if earlier else None, "versions": versions}


def served_ndcg(validation: dict[str, Any]) -> float | None:
    """The validation NDCG@10 of the lists as they are served, in the mode that was trained for."""
    for mode in validation["modes"].values():
        ranker = mode.get("ranker", {})
        return float(ranker["ranked"] if ranker.get("kept") else mode["ndcg@10"]["rrf"])
    return None


def _describe(registry: Registry, name: str) -> dict[str, Any]:
    try:
        manifest = registry.manifest(name)
    except InputError as error:
        return {"error": str(error)}
    facts = {key: manifest.facts.get(key) for key in SHOWN_METADATA_KEYS}
    score = served_ndcg(manifest.facts["validation"])
    return {"created": manifest.created, "metrics": {"ndcg@10": score}, **facts}
