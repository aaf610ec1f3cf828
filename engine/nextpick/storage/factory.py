"""Opening the store, the impression store and the checkpoint that the settings name.

Each back end is imported only when its kind of URL is used.
"""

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
REDIS_SCHEMES = ("redis", "rediss", "redis+cluster", "rediss+cluster")

WRITE_TIMEOUT_FACTOR = 10
"""A write may take this many times as long as a read."""


def open_store(settings: Settings) -> Store:
    """Open the store, and check that it answers and is of a readable format."""
    store = open_store_unchecked(settings)
    with ExitStack() as on_failure:
        on_failure.callback(store.close)
        store.check()
        on_failure.pop_all()
    return store


def open_store_unchecked(settings: Settings) -> Store:
    """Open the store without checking that it answers."""
    half_life = settings.trending.half_life_hours * HOUR
    file = _sqlite_file(settings.store_url)
    if file is not None:
        from nextpick.storage.sqlite.store import SqliteStore

        return SqliteStore(
            file, _timeouts(settings), half_life, survive_power_cuts=settings.sqlite_fsync
        )
    from nextpick.storage.redis.store import RedisStore

    return RedisStore(settings.store_url, _timeouts(settings), half_life)


def open_impression_store(settings: Settings) -> ImpressionStore:
    """Open the impression store, which is in the store's Redis or in a file beside the store's."""
    retention = Retention(
        impressions=int(settings.impressions.retention_days * DAY),
        counts=int(settings.impressions.results_days * DAY),
    )
    store_file = _sqlite_file(settings.store_url)
    if store_file is not None:
        from nextpick.storage.sqlite.impressions import SqliteImpressionStore

        impressions_file = store_file.with_stem(f"{store_file.stem}-impressions")
        return SqliteImpressionStore(impressions_file, _timeouts(settings), retention)
    from nextpick.storage.redis.impressions import RedisImpressionStore

    return RedisImpressionStore(settings.store_url, _timeouts(settings), retention)


def open_checkpoint(settings: Settings) -> Checkpoint:
    """Open the home's local copy of the feed of the store that the settings name."""
    store_address = canonical_store_url(settings).partition("://")[2]
    return Checkpoint(settings.home, store_address)


def canonical_store_url(settings: Settings) -> str:
    """Return the store's URL in one standard spelling, without its password or options.

    The path of a file inside the home is relative to the home, so that the home can be moved.
    """
    file = _sqlite_file(settings.store_url)
    if file is not None:
        home = settings.home.resolve()
        file = file.parent.resolve() / file.name
        if file.is_relative_to(home):
            file = file.relative_to(home)
        return f"{SQLITE_URL_PREFIX}{file}"
    from nextpick.storage.redis.factory import open_redis_connection

    scheme = settings.store_url.partition("://")[0]
    breaker = CircuitBreaker(_timeouts(settings))
    # This only parses the URL: no socket is opened until the first command.
    with closing(open_redis_connection(settings.store_url, breaker)) as connection:
        return f"{scheme}://{connection.address}/{connection.database}"


def _timeouts(settings: Settings) -> StoreTimeouts:
    seconds = settings.store_timeout_ms / 1000
    return StoreTimeouts(
        read=seconds,
        write=WRITE_TIMEOUT_FACTOR * seconds,
        missing_replica=settings.redis_failover_seconds,
    )


def _sqlite_file(url: str) -> Path | None:
    """Return the file of an SQLite URL, or None for a Redis URL. Any other URL is an error."""
    scheme, _, rest = url.partition("://")
    if scheme == "sqlite" and rest.startswith("/") and rest.strip("/"):
        return Path(rest[1:]).absolute()
    if scheme in REDIS_SCHEMES:
        return None
    raise InputError(
        "The store's URL is of an unknown kind. Write --store as sqlite:///relative/path, "
        "sqlite:////absolute/path, redis://HOST:PORT or redis+cluster://HOST:PORT; "
        "rediss means TLS."
    )
