"""From a store's URL to the store, and to its journal."""

from contextlib import ExitStack, closing
from pathlib import Path

from nextpick.config.settings import Settings
from nextpick.data.events import DAY, HOUR
from nextpick.errors import InputError
from nextpick.storage.base import Store
from nextpick.storage.checkpoint import Checkpoint
from nextpick.storage.health import CircuitBreaker, StoreTimeouts
from nextpick.storage.impressions import ImpressionStore, Retention

SQLITE_URL_PREFIX = "sqlite:///"


def open_store(settings: Settings) -> Store:
    """A store that has answered."""
    store = open_store_unchecked(settings)
    with ExitStack() as on_failure:
        on_failure.callback(store.close)
        store.check()
        on_failure.pop_all()
    return store


def open_store_unchecked(settings: Settings) -> Store:
    half_life = settings.trending.half_life_hours * HOUR
    if file := _sqlite_file(settings.store_url):
        from nextpick.storage.sqlite.store import SqliteStore

        return SqliteStore(file, _timeouts(settings), half_life, settings.sqlite_fsync)
    from nextpick.storage.redis.store import RedisStore

    return RedisStore(settings.store_url, _timeouts(settings), half_life)


def open_impression_store(settings: Settings) -> ImpressionStore:
    days = settings.impressions.retention_days, settings.impressions.results_days
    retention = Retention._make(int(each * DAY) for each in days)
    if file := _sqlite_file(settings.store_url):
        from nextpick.storage.sqlite.impressions import SqliteImpressionStore

        beside = file.with_stem(f"{file.stem}-impressions")
        return SqliteImpressionStore(beside, _timeouts(settings), retention)
    from nextpick.storage.redis.impressions import RedisImpressionStore

    return RedisImpressionStore(settings.store_url, _timeouts(settings), retention)


def open_checkpoint(settings: Settings) -> Checkpoint:
    return Checkpoint(settings.home, canonical_store_url(settings).partition("://")[2])


def canonical_store_url(settings: Settings) -> str:
    """Give the store's URL in one spelling, and without its password or options.

    The path of a file inside the home is relative to the home, so that the home can be moved.
    """
    if file := _sqlite_file(settings.store_url):
        home = settings.home.resolve()
        file = file.parent.resolve() / file.name
        return f"{SQLITE_URL_PREFIX}{file.relative_to(home) if file.is_relative_to(home) else file}"
    from nextpick.storage.redis.factory import open_redis_connection

    # A link connects only when it is first used.
    with closing(
        open_redis_connection(settings.store_url, CircuitBreaker(_timeouts(settings)))
    ) as connection:
        return (
            f"{settings.store_url.partition('://')[0]}://{connection.address}/{connection.database}"
        )


def _timeouts(settings: Settings) -> StoreTimeouts:
    seconds = settings.store_timeout_ms / 1000
    return StoreTimeouts(read=seconds, write=10 * seconds)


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
