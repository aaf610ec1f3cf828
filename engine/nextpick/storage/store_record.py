"""The home's record of which store its site uses.

A command that is given another store would miss the site's live events, erasures and hidden items.
"""

import logging
import secrets
from contextlib import closing, suppress
from pathlib import Path

from pydantic import ValidationError

from nextpick.config.settings import Settings
from nextpick.data.arrays import JsonModel
from nextpick.errors import InputError, StoreUnavailableError
from nextpick.formats import STORE_FORMAT, check_format
from nextpick.storage.base import Store
from nextpick.storage.factory import SQLITE_URL_PREFIX, canonical_store_url, open_store

STORE_RECORD_FILE = "store.json"

log = logging.getLogger("nextpick")


class StoreRecord(JsonModel, frozen=True):
    format: int = STORE_FORMAT
    store: str
    """Its URL without a password. The path of a file inside the home is relative to the home."""
    identity: str | None = None
    """It tells that another address leads to the same Redis."""


def record_store(settings: Settings, store: Store) -> None:
    """Note that the home uses the store that the settings name, which is the one given."""
    identity = None
    with suppress(StoreUnavailableError):
        identity = store.stamp().identity
    record = StoreRecord(store=canonical_store_url(settings), identity=identity)
    earlier = None
    with suppress(InputError):
        earlier = _read_record(settings.home)
    if (
        earlier is not None
        and earlier.store == record.store
        and identity in (None, earlier.identity)
    ):
        return
    pending = settings.home / f"{STORE_RECORD_FILE}.{secrets.token_hex(4)}.pending"
    try:
        settings.home.mkdir(parents=True, exist_ok=True)
        record.save(pending)
        pending.replace(settings.home / STORE_RECORD_FILE)
    except OSError as error:
        log.warning(
            "Cannot write %s: %s. Make the home writable.", settings.home / STORE_RECORD_FILE, error
        )
    if earlier is not None and earlier.store != record.store:
        names = (_in_full(each.store, settings.home) for each in (record, earlier))
        log.warning("The home's store is %s from here on, and was %s.", *names)


def require_recorded_store(settings: Settings) -> None:
    """Refuse a store other than the one that the home is known to use."""
    record = _read_record(settings.home)
    given = canonical_store_url(settings)
    if record is None or record.store == given or _is_same_redis(record, given, settings):
        return
    raise InputError(
        f"The site in {settings.home} keeps its live events in "
        f"{_in_full(record.store, settings.home)}, but this command was given "
        f"{_in_full(given, settings.home)}{'' if settings.store else ' by default'}. It would miss "
        "erasures and hidden items. Name the site's store with --store. If the site has moved, "
        "start `nextpick serve` with its new store first."
    )


def _read_record(home: Path) -> StoreRecord | None:
    try:
        record = StoreRecord.load(home / STORE_RECORD_FILE)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValidationError as error:
        raise InputError(
            f"{home / STORE_RECORD_FILE} is damaged. Start `nextpick serve`, which writes it again."
        ) from error
    check_format(str(home / STORE_RECORD_FILE), record.format, STORE_FORMAT)
    return record


def _is_same_redis(record: StoreRecord, given: str, settings: Settings) -> bool:
    """A copy of an SQLite file has the same identity, so a file is known by its path alone."""
    if (
        record.identity is None
        or record.store.startswith(SQLITE_URL_PREFIX)
        or given.startswith(SQLITE_URL_PREFIX)
    ):
        return False
    with suppress(StoreUnavailableError), closing(open_store(settings)) as store:
        return store.stamp().identity == record.identity
    return False


def _in_full(name: str, home: Path) -> str:
    """Give a store's name as --store takes it."""
    return (
        f"{SQLITE_URL_PREFIX}{home / name.removeprefix(SQLITE_URL_PREFIX)}"
        if name.startswith(SQLITE_URL_PREFIX)
        else name
    )
