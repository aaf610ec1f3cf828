"""Closing an SQLite store for a fork, and opening it again.

SQLite keeps one record of a file's locks for a whole process, and a child inherits the record but
not the locks. Even a new connection in the child would rely on it, and could then miss writes or
damage the file. So no connection is open at a fork. redis-py reconnects in a child by itself.
"""

from contextlib import suppress

from nextpick.config.settings import Settings
from nextpick.errors import StoreUnavailableError
from nextpick.storage.base import Store
from nextpick.storage.factory import open_store_unchecked


class ForkSafeStore:
    """Keeps track of whether a store is open, across forks."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._file = settings.store_file
        self._settings = settings.model_copy(update={"store": f"sqlite:///{self._file}"})
        self.is_open = True

    def open(self) -> None:
        """The store is renewed in place, since every view's reader and follower refer to it."""
        if not self.is_open:
            vars(self._store).update(vars(open_store_unchecked(self._settings)))
            self.is_open = True

    def before_fork(self) -> None:
        if self._file is not None:
            self.is_open = False
            self._store.close()

    def after_fork_in_parent(self) -> None:
        """If this fails, the next request tries again."""
        with suppress(StoreUnavailableError):
            self.open()
