"""`nextpick copy-store`."""

from contextlib import closing
from typing import Annotated

from typer import Option

from nextpick.cli.options import Common
from nextpick.data.events import HOUR
from nextpick.stores.copying import copy
from nextpick.stores.opening import open_store


def copy_store(
    to: Annotated[str, Option(metavar="URL", help="An empty store, written as for --store.")],
    common: Common,
) -> None:
    """Copy live events, edits, merges and erasures to another store. Stop all writers first."""
    settings = common.settings()
    with (
        closing(open_store(settings)) as source,
        closing(open_store(settings.model_copy(update={"store": to}))) as target,
    ):
        copied = copy(source, target, settings.trending.half_life_hours * HOUR)
    counts = {"events": copied.events, "users": len(copied.users), "changes": len(copied.changes)}
    text = "Copied and checked {events:,} events, {users:,} users' records, and {changes:,} edits, "
    common.show(counts, f"{text}merges and erasures".format(**counts))
