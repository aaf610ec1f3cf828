"""`nextpick copy-store`."""

from contextlib import closing
from typing import Annotated

from typer import Option

from nextpick.cli.options import Common
from nextpick.cli.tables import text_table
from nextpick.config import Settings
from nextpick.data.events import HOUR
from nextpick.errors import InputError, StoreUnavailableError
from nextpick.stores.base import Store
from nextpick.stores.copying import copy
from nextpick.stores.opening import open_store


def copy_store(
    to: Annotated[str, Option(metavar="URL", help="An empty store, written as for --store.")],
    common: Common,
) -> None:
    """Copy live events, edits, merges and erasures to another store. Stop all writers first."""
    settings = common.settings()
    with closing(open_store(settings)) as source, closing(_target(settings, to)) as target:
        copied = copy(source, target, settings.trending.half_life_hours * HOUR)
    counts = {"events": copied.events, "users": len(copied.users), "changes": len(copied.changes)}
    names = "events", "users' records", "edits, merges and erasures"
    rows = [(name, f"{count:,}") for name, count in zip(names, counts.values(), strict=True)]
    common.show(counts, text_table(("copied and checked", "count"), rows))


def _target(settings: Settings, url: str) -> Store:
    if not url:
        raise InputError("--to is empty. Give it the new store's URL.")
    try:
        return open_store(settings.model_copy(update={"store": url}))
    except (InputError, StoreUnavailableError) as error:
        raise InputError(str(error).replace("--store", "--to")) from error
