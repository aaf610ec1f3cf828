"""Which users may be in a mailing."""

from collections.abc import Iterable
from itertools import chain

from nextpick.data.visitors import is_visitor
from nextpick.runtime.runtime import Runtime
from nextpick.users.identity import is_stand_in


def list_recipients(runtime: Runtime, among: Iterable[str] | None = None) -> list[str]:
    """Return the users whom the version or the store knows, or those of them who are `among`.

    Guests and the public key's visitors are left out, and so is anyone who was merged into an
    account, even if they have gone on browsing. The IDs are sorted.
    """
    state = runtime.state
    users_with_events = (event.user for events in runtime.store.all_events() for event in events)
    stored_users = set(chain(users_with_events, runtime.store.all_users()))
    version_users = chain(state.version.data.users.ids, state.version.earlier.users)
    candidates = chain(version_users, stored_users) if among is None else among
    guest_prefix = state.version.watermark.stand_in
    identity_log = runtime.identity_log

    def is_recipient(user: str) -> bool:
        # A user who has been erased has no rows.
        has_rows = bool(state.user_rows.rows(user) or state.earlier_rows.rows(user))
        is_known = user in stored_users or has_rows
        is_guest = guest_prefix is not None and user.startswith(guest_prefix)
        is_account = not is_guest and not is_visitor(user) and not is_stand_in(user)
        return is_known and is_account and not identity_log.is_merged_away(user)

    return sorted(filter(is_recipient, set(candidates)))
