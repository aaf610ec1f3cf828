"""From a store's URL to the store."""

from contextlib import ExitStack
from pathlib import Path

from nextpick.config import Settings
from nextpick.errors import InputError
from nextpick.stores.base import Store


def open_store(settings: Settings) -> Store:
    """A store that has answered."""
    store = unchecked_store(settings)
    with ExitStack() as on_failure:
        on_failure.callback(store.close)
        store.check()
        on_failure.pop_all()
    return store


def unchecked_store(settings: Settings) -> Store:
    scheme, _, rest = settings.store_url.partition("://")
    if scheme == "sqlite" and rest.startswith("/") and rest.strip("/"):
        from nextpick.stores.sqlite import SqliteStore

        return SqliteStore(Path(rest[1:]).absolute(), settings.sqlite_fsync)
    if scheme in ("redis", "rediss"):
        from nextpick.stores.redis import RedisStore

        return RedisStore(settings.store_url)
    raise InputError(
        "The store's URL is of an unknown kind. Write --store as sqlite:///relative/path, "
        "sqlite:////absolute/path, redis://HOST:PORT or rediss://HOST:PORT."
    )
