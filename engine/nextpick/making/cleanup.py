"""After a run: old versions go, and the store gives up what every kept version holds."""

from itertools import chain

from nextpick.config import Settings
from nextpick.stores.base import Store
from nextpick.terminal import note
from nextpick.users.ledger import Ledger
from nextpick.versions.archive import Archive
from nextpick.versions.registry import Registry


def tidy(registry: Registry, store: Store, settings: Settings) -> dict[str, int]:
    # Workers may still be serving the version that was live a moment ago, even if it goes now.
    earlier = [name for name in registry.state().earlier[-1:] if name in registry.names()]
    origins = [registry.origin(name) for name in earlier]
    pruned = registry.prune(settings.keep_versions, settings.versions_on_trial)
    origins += map(registry.origin, registry.names())

    archive, trimmed = Archive(registry.place), 0
    # Someone may have been erased after this run had read their events.
    ledger = Ledger(store.feed(max(origin.position for origin in origins)))
    archive.settle(ledger, {}, list(ledger.moves))
    held = min(origin.archive_part for origin in origins)
    for events in archive.among(chain.from_iterable(store.all_events()), held):
        store.remove_events(events)
        trimmed += len(events)
    if pruned or trimmed:
        note(f"Pruned {len(pruned):,} old versions, and {trimmed:,} archived events from the store")
    return {"pruned": len(pruned), "trimmed": trimmed}
