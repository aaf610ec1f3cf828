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
    """Closes an SQLite store before a fork, and reopens it afterwards. Redis is left alone."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._sqlite_file = settings.store_file
        self._settings = settings.model_copy(update={"store": f"sqlite:///{self._sqlite_file}"})
        self.is_open = True

    def open(self) -> None:
        """Reopen the store if a fork has closed it.

        The store object is updated in place, since the history reader and the sync of every
        serving state refer to it.
        """
        if not self.is_open:
            reopened = open_store_unchecked(self._settings)
            vars(self._store).update(vars(reopened))
            self.is_open = True

    def before_fork(self) -> None:
        """Close the store if it is an SQLite file."""
        if self._sqlite_file is not None:
            self.is_open = False
            self._store.close()

    def after_fork_in_parent(self) -> None:
        """Reopen the store. If that fails, the next request tries again."""
        with suppress(StoreUnavailableError):
            self.open()
