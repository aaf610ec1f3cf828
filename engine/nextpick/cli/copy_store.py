"""The `nextpick copy-store` command."""

from contextlib import closing
from typing import Annotated

from typer import Option

from nextpick.cli.options import CommonOptions
from nextpick.config.settings import Settings
from nextpick.errors import InputError, StoreUnavailableError
from nextpick.registry.registry import Registry
from nextpick.runtime.recovery import recover_store
from nextpick.storage.base import Store
from nextpick.storage.factory import open_checkpoint, open_store
from nextpick.storage.migrate import migrate_store
from nextpick.storage.store_record import record_store, require_recorded_store
from nextpick.util.console import text_table


def copy_store(
    to: Annotated[str, Option(metavar="URL", help="An empty store, written as for --store.")],
    common: CommonOptions,
) -> None:
    """Copy live events, edits, merges and erasures to another store. Stop all writers first."""
    settings = common.settings()
    target_settings = settings.model_copy(update={"store": to})
    require_recorded_store(settings)
    with closing(open_store(settings)) as source, closing(_open_target(target_settings)) as target:
        recover_store(source, open_checkpoint(settings), Registry.from_settings(settings))
        copied = migrate_store(source, target)
        open_checkpoint(target_settings).add(copied.feed_entries, target.stamp().identity)
        record_store(target_settings, target)
    counts = {
        "events": copied.event_count,
        "users": len(copied.users),
        "changes": len(copied.feed_entries),
    }
    rows = [
        ("events", f"{counts['events']:,}"),
        ("users' records", f"{counts['users']:,}"),
        ("edits, merges and erasures", f"{counts['changes']:,}"),
    ]
    common.print_result(counts, text_table(("copied and checked", "count"), rows))


def _open_target(settings: Settings) -> Store:
    """Open the target store. Errors name the flag --to, where they would name --store."""
    if not settings.store:
        raise InputError("--to is empty. Give it the new store's URL.")
    try:
        return open_store(settings)
    except (InputError, StoreUnavailableError) as error:
        raise InputError(str(error).replace("--store", "--to")) from error
