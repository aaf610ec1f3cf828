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
    """The contents of `store.json`, which names the store that a home uses."""

    format: int = STORE_FORMAT
    store: str
    """Its URL without a password. The path of a file inside the home is relative to the home."""
    identity: str | None = None
    """The identity from the store's stamp, which shows when two addresses reach the same Redis."""


def record_store(settings: Settings, store: Store) -> None:
    """Record in the home that it uses `store`, which must be the one that the settings name."""
    identity = None
    with suppress(StoreUnavailableError):
        identity = store.stamp().identity
    record = StoreRecord(store=canonical_store_url(settings), identity=identity)
    earlier = None
    with suppress(InputError):
        earlier = _read_record(settings.home)
    if earlier is None:
        _write_record(settings.home, record)
    elif earlier.store != record.store:
        _write_record(settings.home, record)
        log.warning(
            "The home's store is %s from here on, and was %s.",
            _full_url(record.store, settings.home),
            _full_url(earlier.store, settings.home),
        )
    elif identity is not None and identity != earlier.identity:
        _write_record(settings.home, record)


def require_recorded_store(settings: Settings) -> None:
    """Refuse a store other than the one that the home is known to use."""
    record = _read_record(settings.home)
    given_url = canonical_store_url(settings)
    if record is None or record.store == given_url or _is_same_redis(record, given_url, settings):
        return
    default_note = "" if settings.store else " by default"
    raise InputError(
        f"The site in {settings.home} keeps its live events in "
        f"{_full_url(record.store, settings.home)}, but this command was given "
        f"{_full_url(given_url, settings.home)}{default_note}. It would miss "
        "erasures and hidden items. Name the site's store with --store. If the site has moved, "
        "start `nextpick serve` with its new store first."
    )


def _write_record(home: Path, record: StoreRecord) -> None:
    """Replace the record atomically. A home that cannot be written only causes a warning."""
    path = home / STORE_RECORD_FILE
    pending = home / f"{STORE_RECORD_FILE}.{secrets.token_hex(4)}.pending"
    try:
        home.mkdir(parents=True, exist_ok=True)
        record.save(pending)
        pending.replace(path)
    except OSError as error:
        log.warning("Cannot write %s: %s. Check its permissions and free space.", path, error)
        with suppress(OSError):
            pending.unlink()


def _read_record(home: Path) -> StoreRecord | None:
    path = home / STORE_RECORD_FILE
    try:
        record = StoreRecord.load(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValidationError as error:
        raise InputError(
            f"{path} is damaged. Start `nextpick serve`, which writes it again."
        ) from error
    check_format(str(path), record.format, STORE_FORMAT)
    return record


def _is_same_redis(record: StoreRecord, given_url: str, settings: Settings) -> bool:
    """Return whether the given URL is another address of the recorded Redis.

    SQLite files are compared by path alone, since a copy of one has the same identity.
    """
    if (
        record.identity is None
        or record.store.startswith(SQLITE_URL_PREFIX)
        or given_url.startswith(SQLITE_URL_PREFIX)
    ):
        return False
    with suppress(StoreUnavailableError), closing(open_store(settings)) as store:
        return store.stamp().identity == record.identity
    return False


def _full_url(url: str, home: Path) -> str:
    """Expand a canonical URL, whose path may be relative to the home, to what --store takes."""
    if not url.startswith(SQLITE_URL_PREFIX):
        return url
    file = home / url.removeprefix(SQLITE_URL_PREFIX)
    return f"{SQLITE_URL_PREFIX}{file}"
