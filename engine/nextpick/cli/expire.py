"""The `nextpick expire` command."""

from nextpick.cli.options import CommonOptions
from nextpick.config.settings import Settings
from nextpick.data.events import to_iso
from nextpick.errors import InputError, NextpickError
from nextpick.registry.archive import EventArchive
from nextpick.registry.registry import Registry
from nextpick.stages.retention import expire_stored_events, find_expiry_time
from nextpick.stages.run import exclusive_run
from nextpick.stages.scrubbing import Scrubber


def expire(common: CommonOptions) -> None:
    """Delete the live events that are older than the setting `event_retention_days`."""
    result = expire_events(common.settings())
    text = (
        f"No live event from before {result['before']} is left. Deleted {result['store']:,} "
        f"from the store and {result['archive']:,} from the archive."
    )
    common.print_result(result, text)


def expire_events(settings: Settings) -> dict[str, int | str]:
    """Apply the retention period, and return the result that `expire --json` prints.

    Unlike the clean-up of `train` and `index`, this fails if something could not be deleted.
    """
    if settings.event_retention_days is None:
        raise InputError(
            "No retention period is set. Set event_retention_days in the config file, "
            "or NEXTPICK_EVENT_RETENTION_DAYS."
        )
    Registry.from_settings(settings).require_live_version()
    with exclusive_run(settings) as run:
        before = find_expiry_time(settings, run.store)
        from_store = expire_stored_events(run.store, before)
        from_archive = EventArchive(run.registry.backend).remove_before(before)
        scrubber = Scrubber(run.registry, run.feed.identity_log(), run.store.all_users, before)
        if not scrubber.run():
            raise NextpickError("A version may still hold expired events. See the warnings above.")
    return {"before": to_iso(before), "store": from_store, "archive": from_archive}
