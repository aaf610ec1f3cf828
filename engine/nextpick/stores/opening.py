"""From a store's URL to the store, and to its journal."""

from contextlib import ExitStack
from pathlib import Path

from nextpick.config import Settings
from nextpick.data.events import DAY
from nextpick.errors import InputError
from nextpick.stores.base import Store
from nextpick.stores.health import Timeouts
from nextpick.stores.journal import Journal, Retention


def open_store(settings: Settings) -> Store:
    """A store that has answered."""
    store = unchecked_store(settings)
    with ExitStack() as on_failure:
        on_failure.callback(store.close)
        store.check()
        on_failure.pop_all()
    return store


def unchecked_store(settings: Settings) -> Store:
    if file := _sqlite_file(settings.store_url):
        from nextpick.stores.sqlite import SqliteStore

        return SqliteStore(file, _timeouts(settings), settings.sqlite_fsync)
    from nextpick.stores.redis import RedisStore

    return RedisStore(settings.store_url, _timeouts(settings))


def open_journal(settings: Settings) -> Journal:
    days = settings.impressions.retention_days, settings.impressions.results_days
    retention = Retention._make(int(each * DAY) for each in days)
    if file := _sqlite_file(settings.store_url):
        from nextpick.stores.sqlite_journal import SqliteJournal

        beside = file.with_stem(f"{file.stem}-impressions")
        return SqliteJournal(beside, _timeouts(settings), retention)
    from nextpick.stores.redis_journal import RedisJournal

    return RedisJournal(settings.store_url, _timeouts(settings), retention)


def _timeouts(settings: Settings) -> Timeouts:
    seconds = settings.store_timeout_ms / 1000
    return Timeouts(read=seconds, write=10 * seconds)


def _sqlite_file(url: str) -> Path | None:
    """None for Redis."""
    scheme, _, rest = url.partition("://")
    if scheme == "sqlite" and rest.startswith("/") and rest.strip("/"):
        return Path(rest[1:]).absolute()
    if scheme in ("redis", "rediss", "redis+cluster", "rediss+cluster"):
        return None
    raise InputError(
        "The store's URL is of an unknown kind. Write --store as sqlite:///relative/path, "
        "sqlite:////absolute/path, redis://HOST:PORT or redis+cluster://HOST:PORT; "
        "rediss means TLS."
    )
